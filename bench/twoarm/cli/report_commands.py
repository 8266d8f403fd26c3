"""Commands that analyse results."""

from pathlib import Path
from typing import Annotated

import typer

from twoarm.cli.app import Json, Name, app
from twoarm.scoring.outcomes import Outcome


@app.command()
def report(context: typer.Context, name: Name, _json: Json = False) -> None:
    """Write analysis/NAME/ and print the verdict."""
    from twoarm.cli.report_steps import report_step
    from twoarm.protocol.frozen import ProtocolFiles, open_frozen
    from twoarm.study.study import Study

    report_step(context.obj.terminal, open_frozen(ProtocolFiles(Study(context.obj.root), name)))


@app.command()
def analyze(
    context: typer.Context,
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="One CSV, or a SWE-bench result file for each arm.")
    ],
    control: Annotated[str, typer.Option(metavar="ARM", help="The arm that the others are compared with.")],
    margin: Annotated[float | None, typer.Option(metavar="M", help="For equivalence: 0.1 is 10 points.")] = None,
    alpha: Annotated[float, typer.Option(metavar="A", help="Two-sided.")] = 0.05,
    outcome: Annotated[Outcome, typer.Option(help="The outcome that gives the verdict.")] = "resolved",
    tasks: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The benchmark's size, for a leaderboard's results.json.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the report's pages and figures here.")] = None,
    _json: Json = False,
) -> None:
    """Analyse any table with the columns task, arm and resolved. The result is exploratory."""
    from twoarm.cli.report_steps import show_content
    from twoarm.report import analyze as tables
    from twoarm.stats.criteria import Criteria

    terminal = context.obj.terminal
    analysed = tables.analyze(files, Criteria(control, alpha, margin), outcome, tasks)
    if out:
        analysed.save(out)
    terminal.document(analysed.summary.model_dump(mode="json"))
    if terminal.as_json:
        for warning in analysed.content.warnings:
            terminal.note(warning)
    else:
        show_content(terminal, analysed.content)
    if out:
        terminal.say(f"\nWrote {out / 'report.html'} and the files beside it.")
