"""`backtest`, which tries a gate on history or on saved patches."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from twoarm.backtest.command import CommandGate
from twoarm.backtest.commits import CommitRange, HistoryBacktest, replay_command, replay_gate, summarize_history
from twoarm.backtest.gates import Scope, SilentRevert, read_incidents
from twoarm.backtest.patches import SavedPatches, TrialsBacktest, try_command, try_gate
from twoarm.backtest.results import FailRate, GateResult
from twoarm.cli.commands import BacktestOptions
from twoarm.cli.terminal import Terminal
from twoarm.core.errors import BadInput, Unfinished
from twoarm.core.text import counted
from twoarm.protocol.files import ProtocolFiles
from twoarm.protocol.frozen import open_frozen
from twoarm.repository.git import open_repository
from twoarm.study.context import open_context
from twoarm.study.repositories import find_repository, open_repositories
from twoarm.study.study import Study

_MOST_ROWS = 30
_GROUPS = {
    "false_fixed": 'False "fixed", to be stopped',
    "other_unresolved": "Other unresolved",
    "resolved": "Right fixes, to be let through",
    "reference": "Reference fixes, to be let through",
}
_REASONS = {
    "fails_on_base": "the command fails without the change too",
    "command_missing": "the command, or a program that it calls, is missing",
    "no_base": "the command fails on the first commit, which has no base to compare with",
    "environment_failed": "the environment could not be built (--bare needs none)",
    "time_limit": "the command ran out of time (--seconds sets the limit)",
}


def backtest_command(terminal: Terminal, root: Path, options: BacktestOptions) -> None:
    _check_usage(options)
    scope = Scope(options.allow or [], options.files) if options.gate == "scope" else None
    if options.trials:
        checked = _backtest_trials(terminal, root, options, scope).checked
    else:
        checked = _backtest_history(terminal, root, options, scope).checked
    if not checked:
        raise Unfinished("The gate could not run on any change, so nothing is known about it.")


def _check_usage(options: BacktestOptions) -> None:
    has_command = bool("".join(options.command or []).strip())
    if bool(options.gate) == has_command:
        raise BadInput("Give either `--gate NAME`, or a command after `--`.")
    if bool(options.rev) == bool(options.trials):
        raise BadInput("Give either `--rev RANGE` or `--trials NAME`.")
    if options.trials and (options.incidents or options.limit or options.repo or options.project or options.bare):
        raise BadInput("--incidents, --limit, --repo, --project and --bare go with --rev.")
    if options.gate != "scope" and (options.allow or options.files):
        raise BadInput("--allow and --files go with `--gate scope`.")


def _backtest_history(terminal: Terminal, root: Path, options: BacktestOptions, scope: Scope | None) -> HistoryBacktest:
    path, project = find_repository(root, options.repo, options.project, terminal)
    with open_repository(path) as repository:
        commit_range = CommitRange(repository, options.rev or "", options.limit)
        incidents = read_incidents(options.incidents, repository) if options.incidents else None
        if options.gate:
            verdicts = replay_gate(commit_range, scope or SilentRevert(repository))
        elif project:
            with open_context(project.study, terminal, opening=open_repositories(project.study, [project])) as context:
                command = CommandGate(options.command or [], options.seconds)
                verdicts = replay_command(context.of(project), commit_range, command, options.bare, options.jobs)
        else:
            raise BadInput(
                "A command needs a study, whose settings choose its sandbox and environment. "
                f"Run `twoarm -C STUDY init {path}`, and then this with `-C STUDY`."
            )
        result = summarize_history(commit_range, verdicts, incidents)
    terminal.document(result.model_dump(mode="json"))
    _show_history(terminal, result)
    return result


def _backtest_trials(terminal: Terminal, root: Path, options: BacktestOptions, scope: Scope | None) -> TrialsBacktest:
    study = Study(root)
    saved = SavedPatches(open_frozen(ProtocolFiles(study, options.trials or "")))
    if options.gate:
        projects = saved.frozen.experiment.projects
        with saved.frozen.stored_objects() if scope else open_repositories(study, projects) as repositories:
            result = try_gate(saved, repositories, scope, terminal)
    else:
        with saved.frozen.context(terminal) as context:
            result = try_command(saved, context, CommandGate(options.command or [], options.seconds), options.jobs)
    terminal.document(result.model_dump(mode="json"))
    _show_trials(terminal, result)
    return result


def _show_history(terminal: Terminal, result: HistoryBacktest) -> None:
    notable = [each for each in result.commits if each.outcome == "fail" or each.is_incident]
    rows = [
        [
            each.commit[:10],
            f"{each.date:%Y-%m-%d}",
            each.outcome.replace("_", " ") + (", incident" if each.is_incident else ""),
            each.subject[:50],
            " ".join(each.detail.splitlines()[-2:])[:70],
        ]
        for each in notable[:_MOST_ROWS]
    ]
    if rows:
        terminal.table(["Commit", "Date", "Gate", "Subject", "Why"], rows)
    terminal.rows_left_out(len(notable) - _MOST_ROWS)
    rates = {"All commits": result.flag_rate}
    if known := result.incidents:
        rates |= {"Known incidents": known.caught, "Other commits": known.others_flagged}
    _show_rates(terminal, rates, by_task=False)
    if known and known.outside:
        names = ", ".join(name[:10] for name in known.outside[:10])
        terminal.say(
            f"Not in this range, so not counted: {counted(len(known.outside), 'incident')} ({names}).", "yellow"
        )
    if result.is_shallow:
        terminal.say("This clone is shallow, so older commits and older contents are unknown.", "yellow")
    _show_errors(terminal, result.commits)
    terminal.say(f"The gate flagged {len(result.flagged)} of {counted(result.checked, 'commit')} checked.", "bold")


def _show_trials(terminal: Terminal, result: TrialsBacktest) -> None:
    _show_rates(terminal, {_GROUPS[group]: rate for group, rate in result.groups.items()}, by_task=True)
    if result.unscored:
        terminal.say(f"Left out, for want of a verdict of the hidden tests: {counted(result.unscored, 'trial')}.")
    _show_errors(terminal, result.patches)
    wrong, right, reference = (
        f"{rate.failed} of {rate.failed + rate.passed}"
        for rate in (result.groups["false_fixed"], result.groups["resolved"], result.groups["reference"])
    )
    terminal.say(
        f'The gate would have stopped {wrong} false "fixed", and blocked {right} right fixes and {reference} '
        f"reference fixes.{' The agent is a script.' if result.scripted else ''}",
        "bold",
    )


def _show_rates(terminal: Terminal, rates: Mapping[str, FailRate], by_task: bool) -> None:
    rows = [
        [
            name,
            *map(str, (rate.failed, rate.passed, rate.could_not_run)),
            *([str(rate.units)] if by_task else []),
            "" if rate.rate is None else f"{rate.rate:.1%}",
            " to ".join(f"{limit:.1%}" for limit in rate.interval or ()),
        ]
        for name, rate in rates.items()
    ]
    header = ["", "Failed", "Passed", "Could not run", *(["Tasks"] if by_task else []), "Fail rate", "95% interval"]
    terminal.table(header, rows, text_columns=1)
    assumed = "Each task counts once in a rate." if by_task else "Intervals take commits to be independent."
    terminal.say(f"\n{assumed} An interval holds however the changes that could not be run would have gone.")


def _show_errors(terminal: Terminal, verdicts: Sequence[GateResult]) -> None:
    for reason, count in Counter(each.reason for each in verdicts if each.reason).most_common():
        example = next(each.detail for each in verdicts if each.reason == reason)
        why = _REASONS.get(reason, reason.replace("_", " "))
        terminal.say(f"Could not run on {counted(count, 'change')}: {why}.", "yellow")
        terminal.say("\n".join(f"    {line}" for line in example.splitlines()[-6:]))
