"""Commands that register, run and check a protocol."""

from typing import Annotated

import typer

from twoarm.cli.app import JOBS, ClusterJobs, Jobs, Json, Name, Scheduler, app
from twoarm.cli.terminal import Terminal
from twoarm.core.errors import BadInput

Timestamp = Annotated[str | None, typer.Option(metavar="URL", help="Have this RFC 3161 authority timestamp the hash.")]
Tag = Annotated[bool, typer.Option("--tag", help="Put the hash in a tag of the git repository that holds the study.")]
Posted = Annotated[list[str] | None, typer.Option(metavar="WHERE", help="Record where you posted it. May be repeated.")]


@app.command()
def freeze(
    context: typer.Context,
    name: Name,
    timestamp: Timestamp = None,
    tag: Tag = False,
    posted: Posted = None,
    jobs: Jobs = JOBS,
    _json: Json = False,
) -> None:
    """Lock a protocol, write its registration and print its hash, to be posted before the run."""
    from twoarm.cli.protocol_steps import freeze_step, witness_step
    from twoarm.protocol.frozen import ProtocolFiles
    from twoarm.registration.witnesses import Wanted
    from twoarm.study.study import Study

    terminal: Terminal = context.obj.terminal
    files, wanted = ProtocolFiles(Study(context.obj.root), name), Wanted(timestamp, tag, posted or ())
    if wanted.is_empty or not files.lock.exists():  # a witness needs only the lock
        freeze_step(terminal, files, jobs)
    witness_step(terminal, files, wanted)


@app.command()
def amend(
    context: typer.Context,
    name: Name,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why. It is published with the lock.")],
    new_name: Annotated[str | None, typer.Option("--as", metavar="NAME", help="Default: NAME-v2, then -v3.")] = None,
    rescore: Annotated[
        bool, typer.Option("--replace-verdicts", help="Drop every verdict, so that `run` scores each saved patch anew.")
    ] = False,
    new_tasks: Annotated[bool, typer.Option("--new-tasks", help="Add the tasks mined since the freeze.")] = False,
    set_aside: Annotated[
        bool, typer.Option("--set-aside", help="Go on even if some results cannot be carried over.")
    ] = False,
    timestamp: Timestamp = None,
    tag: Tag = False,
    jobs: Jobs = JOBS,
    _json: Json = False,
) -> None:
    """Freeze your edits to a frozen protocol under a new name, and keep the results that they cannot affect."""
    from twoarm.cli.protocol_steps import amend_step, witness_step
    from twoarm.protocol.frozen import ProtocolFiles
    from twoarm.registration.amend import Request
    from twoarm.registration.witnesses import Wanted
    from twoarm.study.study import Study

    request, wanted = Request(reason, new_name, rescore, new_tasks, set_aside), Wanted(timestamp, tag)
    frozen = amend_step(context.obj.terminal, ProtocolFiles(Study(context.obj.root), name), request, jobs)
    witness_step(context.obj.terminal, frozen.files, wanted)


@app.command()
def run(
    context: typer.Context,
    name: Name,
    jobs: ClusterJobs = None,
    scheduler: Scheduler = None,
    rescore: Annotated[
        bool,
        typer.Option("--rescore", help="Score saved patches again, to fill missing verdicts. Replaces none."),
    ] = False,
    pilot: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Try a protocol that is not frozen on N tasks.")
    ] = None,
    _json: Json = False,
) -> None:
    """Run and score the trials that are pending."""
    from twoarm.cli.plan_steps import pilot_step
    from twoarm.cli.protocol_steps import run_step
    from twoarm.protocol.frozen import ProtocolFiles, open_frozen
    from twoarm.study.study import Study

    terminal: Terminal = context.obj.terminal
    files = ProtocolFiles(Study(context.obj.root), name)
    if pilot:
        if rescore:
            raise BadInput("--rescore is for a frozen protocol, and --pilot for one that is not. Give one of them.")
        terminal.document(pilot_step(terminal, files, pilot, jobs, scheduler))
        return
    frozen = open_frozen(files)
    terminal.document(run_step(terminal, frozen, jobs, scheduler, rescore))
    terminal.say(f"Next: `twoarm report {frozen.files.name}`.")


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
    from twoarm.cli.protocol_steps import controls_step
    from twoarm.study.study import Study

    controls_step(context.obj.terminal, Study(context.obj.root), name, only or [], jobs)
