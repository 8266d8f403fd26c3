"""The command that says what a design can show, before anything is spent."""

from enum import StrEnum
from typing import Annotated

import typer

from twoarm.cli.app import JOBS, Jobs, Json, Name, app


@app.command()
def plan(
    context: typer.Context,
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="A protocol. Options change its numbers.")
    ] = None,
    tasks: Annotated[int | None, typer.Option(min=1, metavar="N", help="With no NAME: as many as it takes.")] = None,
    effect: Annotated[float | None, typer.Option(metavar="X", help="The difference to look for. [0.1]")] = None,
    discordance: Annotated[
        float | None, typer.Option(metavar="X", help="The share of tasks on which two arms disagree. [0.2]")
    ] = None,
    power: Annotated[float | None, typer.Option(metavar="X", help="The power to aim for. [0.8]")] = None,
    alpha: Annotated[float | None, typer.Option(metavar="X", help="Two-sided. [0.05]")] = None,
    margin: Annotated[float | None, typer.Option(metavar="X", help="Also plan for equivalence within this.")] = None,
    arms: Annotated[int | None, typer.Option(min=2, max=1000, metavar="N", help="With the control. [2]")] = None,
    repeats: Annotated[int | None, typer.Option(min=1, max=1000, metavar="N", help="Of each trial. [1]")] = None,
    sequential: Annotated[bool | None, typer.Option("--sequential/--fixed", help="Whether it may stop early.")] = None,
    seconds: Annotated[float | None, typer.Option(metavar="X", help="The time that one trial takes.")] = None,
    cost: Annotated[float | None, typer.Option(metavar="X", help="What one trial costs.")] = None,
    jobs: Jobs = JOBS,
    _json: Json = False,
) -> None:
    """Show power, detectable effect, tasks needed, time and spend. With no NAME, it needs no study."""
    from twoarm.cli.plan_steps import frozen_or_draft, plan_step
    from twoarm.protocol.frozen import ProtocolFiles
    from twoarm.study.study import Study

    terminal = context.obj.terminal
    frozen = frozen_or_draft(terminal, ProtocolFiles(Study(context.obj.root), name), jobs) if name else None
    terminal.document(plan_step(terminal, frozen, context.params, jobs))


class Unit(StrEnum):
    kind = "kind"
    file = "file"
    section = "section"


@app.command("leave-one-out")
def leave_one_out(
    context: typer.Context,
    source: Name,
    by: Annotated[Unit, typer.Option(help="What each arm lacks one of.")] = Unit.section,
    level: Annotated[
        int, typer.Option(min=1, max=6, metavar="N", help="The level of heading that makes a section.")
    ] = 2,
    sham: Annotated[bool, typer.Option("--sham", help="Put neutral text of the same length in its place.")] = False,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NEW", help="Default: NAME-by-section, and so on.")
    ] = None,
    _json: Json = False,
) -> None:
    """Write a copy of a protocol with one arm for each part of its layer, which lacks that part."""
    from twoarm.protocol.frozen import ProtocolFiles
    from twoarm.registration.leave_one_out import write_leave_one_out
    from twoarm.study.study import Study

    terminal, files = context.obj.terminal, ProtocolFiles(Study(context.obj.root), source)
    target = ProtocolFiles(files.study, name or f"{files.name}-by-{by}")
    arms = write_leave_one_out(files, target, by.value, level, sham)
    listed = [{"arm": each.arm, "bytes": each.size, **each.part.model_dump(exclude_defaults=True)} for each in arms]
    terminal.document({"protocol": target.name, "arms": listed})
    rows = [[each.arm, each.lacks, f"{each.size:,}"] for each in arms]
    terminal.table(["Arm", "Lacks", "Bytes"], rows, text_columns=2)
    terminal.say(
        f"\nWrote {target.source}. Each arm costs power: see `twoarm plan {target.name}` before you freeze it."
    )
