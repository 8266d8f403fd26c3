"""Commands that start a study, or take one from start to end."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from twoarm.cli.app import JOBS, Image, Jobs, Json, Limit, Model, Repo, SandboxName, SandboxOption, app
from twoarm.cli.terminal import Terminal
from twoarm.core.errors import Refused


@app.command()
def demo(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    jobs: Jobs = JOBS,
    _json: Json = False,
) -> None:
    """Run a whole study on a sample project, with a scripted agent."""
    from twoarm.cli.protocol_steps import freeze_step, run_step
    from twoarm.cli.report_steps import report_step
    from twoarm.cli.task_steps import mine_step
    from twoarm.protocol.frozen import ProtocolFiles
    from twoarm.sample.demo import create_sample_study
    from twoarm.study.init import PROTOCOL
    from twoarm.study.workbench import open_workbench

    terminal: Terminal = context.obj.terminal
    study = create_sample_study(context.obj.root / folder)
    terminal.say(f"The sample study is in {study.root.resolve()}. Its agent is a script, and calls no model.")
    with open_workbench(study, terminal) as workbench:
        mine_step(terminal, workbench, "HEAD", None, jobs)
    frozen = freeze_step(terminal, ProtocolFiles(study, PROTOCOL), jobs)
    run_step(terminal, frozen, jobs)
    report_step(terminal, frozen)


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
    """Do everything: init, mine, plan, freeze, wait for you to post the hash, run and report."""
    from twoarm.agents.runner import load_runner
    from twoarm.cli.protocol_steps import freeze_step, run_step
    from twoarm.cli.report_steps import report_step
    from twoarm.cli.study_steps import init_step
    from twoarm.cli.task_steps import mine_step
    from twoarm.protocol.frozen import ProtocolFiles
    from twoarm.registration.freeze import check_choices, pin
    from twoarm.study.init import PROTOCOL, Choices
    from twoarm.study.study import Study
    from twoarm.study.workbench import open_workbench

    terminal: Terminal = context.obj.terminal
    choices = Choices(sandbox.value, image, runner, model, layer_from)
    load_runner(context.obj.root / "runners", runner, model).upstream()
    init_step(terminal, context.obj.root, repository, choices)
    files = ProtocolFiles(Study(context.obj.root), PROTOCOL)
    check_choices(files, choices)
    if not files.lock.exists():
        with open_workbench(files.study, terminal) as workbench:
            pin(workbench, files.read_protocol())  # a mistake should show before mining, which is slow
            mine_step(terminal, workbench, "HEAD", limit, jobs)
    frozen = freeze_step(terminal, files, jobs, with_plan=True)
    question = f"Post that hash where others can see its date. Run the {frozen.lock.trials} trials now?"
    if not (yes or (sys.stdin.isatty() and typer.confirm(question, err=True))):
        terminal.document({"sha256": frozen.sha256, "trials": frozen.lock.trials, "confirmed": False})
        raise Refused(f"Nothing was run. Post the hash, then add --yes or use `twoarm run {PROTOCOL}`.")
    run_step(terminal, frozen, jobs)
    report_step(terminal, frozen)


@app.command()
def init(
    context: typer.Context,
    repository: Repo,
    sandbox: SandboxOption = SandboxName.auto,
    image: Image = None,
    _json: Json = False,
) -> None:
    """Start a study of a repository: write study.yaml and protocols/ablation.yaml."""
    from twoarm.cli.study_steps import init_step
    from twoarm.study.init import Choices

    terminal: Terminal = context.obj.terminal
    terminal.document(init_step(terminal, context.obj.root, repository, Choices(sandbox.value, image)))
    terminal.say("Next: `twoarm mine --limit 20`.")
