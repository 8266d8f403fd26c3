"""`report` and `analyze`, which print a verdict and write its pages."""

from dataclasses import replace
from pathlib import Path

from twoarm.cli.commands import AnalyzeOptions, ReportOptions
from twoarm.cli.terminal import Terminal
from twoarm.core.errors import BadInput, Unfinished
from twoarm.core.text import counted
from twoarm.protocol.files import ProtocolFiles
from twoarm.protocol.frozen import Frozen, open_frozen
from twoarm.report.analyze import analyze
from twoarm.report.pages.parts import Content
from twoarm.report.pages.plain_text import Paragraph, paragraphs
from twoarm.report.write import write_report
from twoarm.stats.criteria import Criteria
from twoarm.study.study import Study

_MOST_LINES = 30
_CUT = " ..."


def report_command(terminal: Terminal, root: Path, options: ReportOptions) -> None:
    report_results(terminal, open_frozen(ProtocolFiles(Study(root), options.name)))


def report_results(terminal: Terminal, frozen: Frozen) -> None:
    """Writes a protocol's report and prints it. Raises `Unfinished` while trials are pending."""
    report = write_report(frozen)
    terminal.document(report.summary.model_dump(mode="json"))
    if not terminal.as_json:
        show_verdict(terminal, report.content, f"Wrote {frozen.files.analysis / 'report.html'}")
    if report.summary.pending:
        (progress,) = report.content.verdicts
        raise Unfinished(f"{progress.sentence} {report.content.next_step}")


def analyze_command(terminal: Terminal, root: Path, options: AnalyzeOptions) -> None:
    criteria = Criteria(options.control, options.alpha, options.margin, population=options.population)
    analysed = analyze(options.files, criteria, options.outcome, options.tasks, _margins(options.no_worse or []))
    if options.out:
        analysed.save(options.out)
    terminal.document(analysed.summary.model_dump(mode="json"))
    wrote = f"Wrote {options.out / 'report.html'}" if options.out else ""
    if terminal.as_json:
        for message in filter(None, [*analysed.content.warnings, *analysed.content.notes, wrote]):
            terminal.note(message)
    else:
        show_verdict(terminal, analysed.content, wrote or "`--out DIR` writes the whole report.")


def _margins(given: list[str]) -> dict[str, float]:
    """Each `--no-worse`, as an outcome and its margin."""
    try:
        margins = {name.strip(): float(margin) for name, margin in (each.split("=") for each in given)}
    except ValueError as error:
        raise BadInput("--no-worse takes an outcome and its margin, such as resolved=0.1.") from error
    if len(margins) < len(given):
        raise BadInput("--no-worse names an outcome twice. Give each one margin.")
    return margins


def show_verdict(terminal: Terminal, content: Content, closing: str) -> None:
    """Prints as much of the first screen as fits in 30 lines, and then where the rest is."""
    parts = [_clipped(terminal, each) for each in paragraphs(content) if each.text]
    # One line is kept for the count of warnings that did not fit.
    room, kept = _MOST_LINES - len(terminal.lines_of(f"\n{closing}")) - 1, set()
    for each in sorted(parts, key=lambda each: each.rank):
        if (lines := len(terminal.lines_of(each.text))) <= room:
            room -= lines
            kept.add(each)
    for each in (each for each in parts if each in kept):
        terminal.say_prose(each.text, each.style)
    terminal.say()
    if unsaid := sum(each.is_warning and each not in kept for each in parts):
        terminal.say(f"The report has {counted(unsaid, 'more warning')}.", "yellow")
    terminal.say(closing)


def _clipped(terminal: Terminal, paragraph: Paragraph) -> Paragraph:
    lines = terminal.lines_of(paragraph.text)
    if len(lines) <= paragraph.most_lines:
        return paragraph
    *whole, last = lines[: paragraph.most_lines]
    return replace(paragraph, text="\n".join([*whole, last[: -len(_CUT)].rpartition(" ")[0] + _CUT]))
