"""Reporting, with what it prints."""

from typing import TYPE_CHECKING

from twoarm.cli.terminal import Terminal
from twoarm.core.errors import Unfinished

if TYPE_CHECKING:
    from twoarm.protocol.frozen import Frozen
    from twoarm.report.pages.parts import Content


def report_step(terminal: Terminal, frozen: "Frozen") -> None:
    from twoarm.report.write import write_report

    report = write_report(frozen)
    terminal.document(report.summary.model_dump(mode="json"))
    if not terminal.as_json:
        show_content(terminal, report.content)
        terminal.say(f"\nWrote {frozen.files.analysis / 'report.html'} and the files beside it.")
    if report.summary.pending:
        (progress,) = report.content.verdicts
        raise Unfinished(f"{progress.headline} {progress.plain}")


def show_content(terminal: Terminal, content: "Content") -> None:
    """The verdict comes last, where a terminal leaves the eye."""
    terminal.say(f"\n{content.title} ({content.standing.lower()})", "bold")
    for section in (each for each in content.sections if each.has_text):
        terminal.say(f"\n{section.title}", "bold underline")
        if section.lead:
            terminal.say(section.lead)
        for step in section.steps:
            terminal.say(f"{step.count:,} {step.label}" + f". Left out: {step.lost}" * bool(step.lost))
        for name, value in section.facts:
            terminal.say(f"{name}: {value}")
        for table in section.tables:
            terminal.table(table.header, table.rows, table.title, table.text_columns)
            if table.note:
                terminal.say(table.note, "dim")
    terminal.say()
    for name, value in content.beside:
        terminal.say(f"{name}: {value}")
    for warning in filter(None, [content.banner, *content.warnings]):
        terminal.say(f"\n{warning}", "yellow")
    for verdict in content.verdicts:
        terminal.say(f"\n{verdict.headline}", "bold")
        terminal.say(f"{verdict.plain}\n{verdict.detail}")
