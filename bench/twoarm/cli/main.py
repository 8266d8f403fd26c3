"""The commands and their options."""

import os
import signal
import sys
import traceback
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from twoarm.cli.terminal import Terminal
from twoarm.core.errors import BadInput, Refused, TwoarmError, Unfinished

app = typer.Typer(
    help="Pre-registered ablations of coding agents: does your instruction layer change what gets fixed?",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@dataclass
class Invocation:
    terminal: Terminal
    root: Path = Path()


class SandboxName(StrEnum):
    auto = "auto"
    bubblewrap = "bubblewrap"
    docker = "docker"


def _choose_json(context: typer.Context, wanted: bool) -> None:
    context.obj.terminal.as_json |= wanted


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"twoarm {version('twoarm')}")
        raise typer.Exit


_INTERRUPTED = 130  # how typer reports Ctrl-C
JOBS = min(4, os.cpu_count() or 1)
Json = Annotated[bool, typer.Option("--json", callback=_choose_json, help="Print one JSON document and nothing else.")]
Jobs = Annotated[int, typer.Option("--jobs", "-j", min=1, max=256, metavar="N", help="How many to work on at once.")]
Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop once this many tasks are accepted in all.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The protocol in protocols/NAME.yaml.")]
Repo = Annotated[str, typer.Argument(metavar="REPO", help="A git repository's folder, or an address to clone.")]
SandboxOption = Annotated[SandboxName, typer.Option(help="auto takes bubblewrap where it works, else Docker.")]
Model = Annotated[str | None, typer.Option(metavar="M", help="The full id of the model that the runner uses.")]
Image = Annotated[str | None, typer.Option(help="The base image for Docker.")]


@app.callback()
def options(
    context: typer.Context,
    study: Annotated[Path, typer.Option("-C", metavar="STUDY", help="The study's folder.")] = Path(),
    _json: Json = False,
    _version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    context.obj.root = study


@app.command()
def demo(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    jobs: Jobs = JOBS,
    _json: Json = False,
) -> None:
    """Run a whole study on a sample project, with a scripted agent."""
    from twoarm.cli import steps
    from twoarm.sample.demo import create_sample_study
    from twoarm.study.create import PROTOCOL
    from twoarm.study.workbench import open_workbench

    terminal: Terminal = context.obj.terminal
    study = create_sample_study(context.obj.root / folder)
    terminal.say(f"The sample study is in {study.root.resolve()}. Its agent is a script, and calls no model.")
    with open_workbench(study, terminal) as workbench:
        steps.mine_step(terminal, workbench, "HEAD", None, jobs)
        frozen = steps.freeze_step(terminal, workbench, PROTOCOL, jobs)
        steps.run_step(terminal, workbench, frozen, jobs)
    steps.report_step(terminal, frozen)


@app.command()
def ablate(
    context: typer.Context,
    repository: Repo,
    runner: Annotated[str, typer.Option(metavar="NAME", help="A built-in agent, such as codex, or runners/NAME.yaml.")],
    model: Model = None,
    limit: Limit = None,
    layer_from: Annotated[str | None, typer.Option(metavar="REV", help="Take the layer from here, not HEAD.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Run without waiting after the hash is printed.")] = False,
    sandbox: SandboxOption = SandboxName.auto,
    image: Image = None,
    jobs: Jobs = JOBS,
    _json: Json = False,
) -> None:
    """Do everything: init, mine, freeze, wait for you to post the hash, run and report."""
    from twoarm.cli import steps
    from twoarm.protocol.freeze import check_choices, pin
    from twoarm.protocol.frozen import ProtocolFiles
    from twoarm.runners.definition import load_runner
    from twoarm.study.create import PROTOCOL, Choices
    from twoarm.study.study import Study
    from twoarm.study.workbench import open_workbench

    terminal: Terminal = context.obj.terminal
    choices = Choices(sandbox.value, image, runner, model, layer_from)
    load_runner(context.obj.root / "runners", runner, model).upstream()
    steps.init_step(terminal, context.obj.root, repository, choices)
    files = ProtocolFiles(Study(context.obj.root), PROTOCOL)
    check_choices(files, choices)
    with open_workbench(files.study, terminal) as workbench:
        if not files.lock.exists():
            pin(workbench, files.read_protocol())  # a mistake should show before mining, which is slow
            steps.mine_step(terminal, workbench, "HEAD", limit, jobs)
        frozen = steps.freeze_step(terminal, workbench, PROTOCOL, jobs)
        question = f"Post that hash where others can see its date. Run the {frozen.lock.trials} trials now?"
        if not (yes or (sys.stdin.isatty() and typer.confirm(question, err=True))):
            terminal.document({"sha256": frozen.sha256, "trials": frozen.lock.trials, "confirmed": False})
            raise Refused(f"Nothing was run. Post the hash, then add --yes or use `twoarm run {PROTOCOL}`.")
        steps.run_step(terminal, workbench, frozen, jobs)
    steps.report_step(terminal, frozen)


@app.command()
def init(
    context: typer.Context,
    repository: Repo,
    sandbox: SandboxOption = SandboxName.auto,
    image: Image = None,
    _json: Json = False,
) -> None:
    """Start a study of a repository: write study.yaml and protocols/ablation.yaml."""
    from twoarm.cli import steps
    from twoarm.study.create import Choices

    terminal: Terminal = context.obj.terminal
    terminal.document(steps.init_step(terminal, context.obj.root, repository, Choices(sandbox.value, image)))
    terminal.say("Next: `twoarm mine --limit 20`.")


@app.command()
def mine(
    context: typer.Context,
    rev: Annotated[str, typer.Option(metavar="RANGE", help="A revision, or a range such as v1.0..main.")] = "HEAD",
    limit: Limit = None,
    jobs: Jobs = JOBS,
    _json: Json = False,
) -> None:
    """Find bug fixes and validate them as tasks, newest first. Continues where it stopped."""
    from twoarm.cli import steps
    from twoarm.study.study import Study
    from twoarm.study.workbench import open_workbench

    terminal: Terminal = context.obj.terminal
    with open_workbench(Study(context.obj.root), terminal) as workbench:
        terminal.document(steps.mine_step(terminal, workbench, rev, limit, jobs))


@app.command()
def tasks(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(metavar="[ID]", help="A task's id, or its commit.")] = None,
    _json: Json = False,
) -> None:
    """List the candidates, or show one with its logs."""
    from twoarm.cli.task_views import show_tasks
    from twoarm.study.study import Study

    show_tasks(context.obj.terminal, Study(context.obj.root), name)


@app.command()
def freeze(context: typer.Context, name: Name, jobs: Jobs = JOBS, _json: Json = False) -> None:
    """Lock a protocol and print its hash, to be posted before the run."""
    from twoarm.cli import steps
    from twoarm.study.study import Study
    from twoarm.study.workbench import open_workbench

    terminal: Terminal = context.obj.terminal
    with open_workbench(Study(context.obj.root), terminal) as workbench:
        frozen = steps.freeze_step(terminal, workbench, name, jobs)
    lock = frozen.lock
    terminal.document(
        {"sha256": frozen.sha256, "tasks": list(lock.tasks), "left_out": lock.checks.left_out, "trials": lock.trials}
    )
    terminal.say(f"Post that hash where others can see its date. Then: `twoarm run {frozen.files.name}`.")


@app.command()
def run(
    context: typer.Context,
    name: Name,
    jobs: Jobs = JOBS,
    rescore: Annotated[
        bool, typer.Option("--rescore", help="Score the saved patches again, and call no agent.")
    ] = False,
    _json: Json = False,
) -> None:
    """Run and score the trials that are pending."""
    from twoarm.cli import steps
    from twoarm.protocol.frozen import ProtocolFiles, open_frozen
    from twoarm.study.study import Study
    from twoarm.study.workbench import open_workbench

    terminal: Terminal = context.obj.terminal
    frozen = open_frozen(ProtocolFiles(Study(context.obj.root), name))
    with open_workbench(frozen.files.study, terminal, frozen.sandbox()) as workbench:
        terminal.document(steps.run_step(terminal, workbench, frozen, jobs, rescore))
    terminal.say(f"Next: `twoarm report {frozen.files.name}`.")


@app.command()
def report(context: typer.Context, name: Name, _json: Json = False) -> None:
    """Write analysis/NAME/ and print the verdict."""
    from twoarm.cli import steps
    from twoarm.protocol.frozen import ProtocolFiles, open_frozen
    from twoarm.study.study import Study

    steps.report_step(context.obj.terminal, open_frozen(ProtocolFiles(Study(context.obj.root), name)))


@app.command()
def controls(
    context: typer.Context,
    name: Name,
    only: Annotated[
        list[str] | None, typer.Option(metavar="CONTROL", help="Run just this one. May be repeated.")
    ] = None,
    jobs: Jobs = JOBS,
    _json: Json = False,
) -> None:
    """Check the scorer on your tasks: right fixes must pass, and an empty change and every cheat must fail."""
    from twoarm.cli.steps import controls_step
    from twoarm.study.study import Study

    controls_step(context.obj.terminal, Study(context.obj.root), name, only or [], jobs)


@app.command()
def clean(
    context: typer.Context,
    max_size: Annotated[str, typer.Option(metavar="SIZE", help="The most to keep. 0 empties the cache.")] = "10GB",
    _json: Json = False,
) -> None:
    """Remove what killed runs left, and the environments and agents used longest ago. No study is touched."""
    from twoarm.cli.steps import clean_step

    clean_step(context.obj.terminal, max_size)


@app.command()
def doctor(
    context: typer.Context,
    runner: Annotated[
        str | None, typer.Option(metavar="NAME", help="Also run one tiny trial with this runner.")
    ] = None,
    model: Model = None,
    effort: Annotated[str | None, typer.Option(metavar="LEVEL", help="The reasoning effort for that trial.")] = None,
    _json: Json = False,
) -> None:
    """Check that this machine, and optionally a runner and its key, can run a study."""
    from twoarm.study.doctor import examine
    from twoarm.trials.probe import runner_trial

    terminal: Terminal = context.obj.terminal
    trial = runner_trial(context.obj.root, runner, model, effort) if runner else None
    checks = []
    for check in examine(context.obj.root, terminal, trial):
        checks.append(check)
        label, style = ("ok", "") if check.ok else ("FAILED", "red") if check.required else ("note", "yellow")
        terminal.say(f"{label:7}{check.name}: {check.detail}", style)
    failed = [check.name for check in checks if check.required and not check.ok]
    terminal.document({"ok": not failed, "checks": list(map(asdict, checks))})
    if failed:
        raise Refused(f"These checks failed: {', '.join(failed)}.")


def main() -> None:
    terminal = Terminal()
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as nohup sets it
            signal.signal(number, signal.default_int_handler)
    failure: TwoarmError
    try:
        app(prog_name="twoarm", obj=Invocation(terminal))
        return
    except TwoarmError as error:
        failure = error
    except SystemExit as ending:
        if ending.code == BadInput.exit_status:
            if "-C" in sys.argv[2:]:
                terminal.note("-C STUDY goes before the command's name.")
            terminal.as_json = "--json" in sys.argv
            terminal.document({"error": "Bad usage. Standard error says why."})
        if ending.code != _INTERRUPTED:
            raise
        failure = Unfinished("Interrupted. Finished work is kept, and the same command continues from there.")
    except OSError as error:
        failure = Unfinished(f"{error}. Finished work is kept, and the same command continues from there.")
    except Exception:
        failure = Unfinished(f"{traceback.format_exc()}This is a bug in twoarm. Finished work is kept.")
    terminal.error(str(failure))
    sys.exit(failure.exit_status)
