"""`report` and `analyze`, which print a verdict and write its pages."""

from pathlib import Path

from twoarm.cli.commands import AnalyzeOptions, ReportOptions
from twoarm.cli.terminal import Terminal
from twoarm.core.errors import BadInput, Unfinished
from twoarm.protocol.files import ProtocolFiles
from twoarm.protocol.frozen import Frozen, open_frozen
from twoarm.report.analyze import analyze
from twoarm.report.pages.parts import Content
from twoarm.report.write import write_report
from twoarm.stats.criteria import Criteria
from twoarm.study.study import Study


def report_command(terminal: Terminal, root: Path, options: ReportOptions) -> None:
    report_results(terminal, open_frozen(ProtocolFiles(Study(root), options.name)))


def report_results(terminal: Terminal, frozen: Frozen) -> None:
    """Writes a protocol's report and prints it. Raises `Unfinished` while trials are pending."""
    report = write_report(frozen)
    terminal.document(report.summary.model_dump(mode="json"))
    if not terminal.as_json:
        _show_content(terminal, report.content)
        terminal.say(f"\nWrote {frozen.files.analysis / 'report.html'} and the files beside it.")
    if report.summary.pending:
        (progress,) = report.content.verdicts
        raise Unfinished(f"{progress.headline} {progress.plain}")


def analyze_command(terminal: Terminal, root: Path, options: AnalyzeOptions) -> None:
    criteria = Criteria(options.control, options.alpha, options.margin, population=options.population)
    analysed = analyze(options.files, criteria, options.outcome, options.tasks, _margins(options.no_worse or []))
    if options.out:
        analysed.save(options.out)
    terminal.document(analysed.summary.model_dump(mode="json"))
    if terminal.as_json:
        for warning in analysed.content.warnings:
            terminal.note(warning)
    else:
        _show_content(terminal, analysed.content)
    if options.out:
        terminal.say(f"\nWrote {options.out / 'report.html'} and the files beside it.")


def _margins(given: list[str]) -> dict[str, float]:
    """Each `--no-worse`, as an outcome and its margin."""
    try:
        margins = {name.strip(): float(margin) for name, margin in (each.split("=") for each in given)}
    except ValueError as error:
        raise BadInput("--no-worse takes an outcome and its margin, such as resolved=0.1.") from error
    if len(margins) < len(given):
        raise BadInput("--no-worse names an outcome twice. Give each one margin.")
    return margins


def _show_content(terminal: Terminal, content: Content) -> None:
    """Prints a report. The decision comes last, where a terminal leaves the eye."""
    terminal.say(f"\n{content.title} ({content.standing.lower()})", "bold")
    for section in (each for each in content.sections if each.has_text):
        terminal.say(f"\n{section.title}", "bold underline")
        if section.lead:
            terminal.say(section.lead)
        for step in section.steps:
            lost = f". Left out: {step.lost}" if step.lost else ""
            terminal.say(f"{step.count:,} {step.label}{lost}")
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
        terminal.say("\n".join([verdict.plain, verdict.detail, *verdict.no_worse]))
    for verdict in (each for each in content.verdicts if each.decision):
        terminal.say(f"\n{verdict.decision}", "bold")
        if verdict.limits:
            terminal.say(verdict.limits)
