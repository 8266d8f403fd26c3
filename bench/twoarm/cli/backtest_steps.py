"""Backtesting on history or on saved patches, with a built-in gate or a command."""

from dataclasses import dataclass
from pathlib import Path

from twoarm.backtest.gates import Scope, SilentRevert, read_incidents
from twoarm.backtest.history import Span, replay_gate, summarize_history
from twoarm.cli.backtest_views import show_history, show_trials
from twoarm.cli.terminal import Terminal
from twoarm.core.errors import BadInput, Unfinished
from twoarm.repository.git import open_repository
from twoarm.study.init import find_subject
from twoarm.study.study import Study


@dataclass(frozen=True)
class BacktestRequest:
    command: list[str]
    gate: str | None
    rev: str | None
    trials: str | None
    incidents: Path | None
    limit: int | None
    repo: Path | None
    allow: list[str]
    files: Path | None
    bare: bool
    seconds: int
    jobs: int

    def __post_init__(self) -> None:
        mistakes = {
            "Give either `--gate NAME`, or a command after `--`.": bool(self.gate)
            == bool("".join(self.command).strip()),
            "Give either `--rev RANGE` or `--trials NAME`.": bool(self.rev) == bool(self.trials),
            "--incidents, --limit, --repo and --bare go with --rev.": self.trials
            and (self.incidents or self.limit or self.repo or self.bare),
            "--allow and --files go with `--gate scope`.": self.gate != "scope" and (self.allow or self.files),
        }
        for message, is_made in mistakes.items():
            if is_made:
                raise BadInput(message)


def backtest_step(terminal: Terminal, root: Path, request: BacktestRequest) -> None:
    scope = Scope(request.allow, request.files) if request.gate == "scope" else None
    step = _trials_step if request.trials else _history_step
    if not step(terminal, root, request, scope):
        raise Unfinished("The gate could not run on any change, so nothing is known about it.")


def _history_step(terminal: Terminal, root: Path, request: BacktestRequest, scope: Scope | None) -> int:
    path, study = find_subject(root, request.repo)
    with open_repository(path) as repository:
        span = Span(repository, request.rev or "", request.limit)
        incidents = read_incidents(request.incidents, repository) if request.incidents else None
        if request.gate:
            verdicts = replay_gate(span, scope or SilentRevert(repository))
        elif study:
            from twoarm.backtest.command import Command, replay_command
            from twoarm.study.workbench import open_workbench

            with open_workbench(study, terminal) as workbench:
                command = Command(request.command, request.seconds)
                verdicts = replay_command(workbench, span, command, request.bare, request.jobs)
        else:
            raise BadInput(
                "A command needs a study, whose settings choose its sandbox and environment. "
                f"Run `twoarm -C STUDY init {path}`, and then this with `-C STUDY`."
            )
        result = summarize_history(span, verdicts, incidents)
    terminal.document(result.model_dump(mode="json"))
    show_history(terminal, result)
    return result.checked


def _trials_step(terminal: Terminal, root: Path, request: BacktestRequest, scope: Scope | None) -> int:
    from twoarm.backtest.command import Command
    from twoarm.backtest.patches import SavedPatches, try_command, try_gate
    from twoarm.protocol.frozen import ProtocolFiles, open_frozen
    from twoarm.study.workbench import open_history

    study = Study(root)
    saved = SavedPatches(open_frozen(ProtocolFiles(study, request.trials or "")))
    if request.gate:
        with saved.frozen.stored_objects() if scope else open_history(study) as repository:
            result = try_gate(saved, repository, scope, terminal)
    else:
        with saved.frozen.workbench(terminal) as workbench:
            result = try_command(saved, workbench, Command(request.command, request.seconds), request.jobs)
    terminal.document(result.model_dump(mode="json"))
    show_trials(terminal, result)
    return result.checked
