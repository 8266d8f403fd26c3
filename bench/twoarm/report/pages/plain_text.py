"""A report's first screen as plain text, for a terminal. report.md shares its plots."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from twoarm.report.pages.parts import Content, Plot, PlotRow, VerdictText
from twoarm.report.pages.wording import quoted

_TRACK, _LABEL = 25, 22  # in characters, which with a row's figures fit in 80
_MOST_ROWS, _MOST_VERDICTS = 6, 2


@dataclass(frozen=True, eq=False)
class Paragraph:
    """A part of the terminal's verdict. Where not all fit, those of the lowest rank are kept."""

    rank: int
    text: str
    style: str = ""
    most_lines: int = 4
    is_warning: bool = False


def paragraphs(content: Content) -> Iterator[Paragraph]:
    """In the order of the page. A line break at either end of one sets it apart."""
    yield Paragraph(0, f"\n{content.title} ({content.standing.lower()})", "bold", 2)
    yield Paragraph(7, _joined(content.hypothesis), most_lines=2)
    yield Paragraph(0, content.banner, "yellow", 3)
    for index, warning in enumerate(content.warnings):
        yield Paragraph(4 if index else 1, f"Warning: {warning}", "yellow", is_warning=True)
    for index, sentence in enumerate(_decisions(content.verdicts)):
        most = 5 if len(content.verdicts) <= _MOST_VERDICTS else 2
        yield Paragraph(0, sentence if index else f"\n{sentence}", "bold", most)
    yield Paragraph(5, content.verdicts[0].limits if len(content.verdicts) == 1 else "")
    for index, plot in enumerate(content.plots):
        lines = [*([] if index else [""]), *text_plot(plot, _MOST_ROWS), ""]
        yield Paragraph(4 if index else 2, "\n".join(lines), most_lines=2 * len(lines))
    yield Paragraph(5, content.result and f"Result: {_joined(content.result)}", most_lines=6)
    yield Paragraph(3, content.cost and f"Cost: {content.cost}")
    yield Paragraph(1, f"Next step: {_joined(content.next_step)}", "bold", 8)
    yield Paragraph(0, content.test, "dim")
    for note in content.notes:
        yield Paragraph(6, note, "dim", is_warning=True)
    yield Paragraph(8, content.statements, "dim")


def _joined(text: str) -> str:
    return " ".join(text.split())


def _decisions(verdicts: Sequence[VerdictText]) -> Iterator[str]:
    if len(verdicts) <= _MOST_VERDICTS:
        yield from (each.sentence for each in verdicts)
        return
    for action, alike in groupby(verdicts, lambda each: each.action):
        yield f"{action} {quoted([arm for each in alike for arm in each.arms])}."


def text_plot(plot: Plot, most_rows: int | None = None) -> list[str]:
    """The plot in ASCII: a title, a line for each row, and the sides of the axis."""
    rows = plot.rows[:most_rows]
    labels = [_joined(row.label) for row in rows]
    labels = [label if len(label) <= _LABEL else f"{label[:7]}..{label[9 - _LABEL :]}" for label in labels]
    width, half = max(map(len, labels)), _TRACK // 2
    more = f"  and {len(plot.rows) - len(rows)} more" if len(rows) < len(plot.rows) else ""
    return [
        _joined(f"{plot.title} ({plot.interval}):"),
        *(f"{label:{width}}  {_track(row)}  {row.text}" for label, row in zip(labels, rows, strict=True)),
        f"{'':{width}}  {f'< {plot.sides[0]}':{half}}|{f'{plot.sides[1]} >':>{half}}{more}",
    ]


def _track(row: PlotRow) -> str:
    middle = _TRACK // 2

    def column(place: float) -> int:
        nearest = round(min(1, max(0, place)) * (_TRACK - 1))
        # However near it is, a value stays on its own side of no difference.
        return nearest if nearest != middle or place == 0.5 else middle + (1 if place > 0.5 else -1)

    low, high = column(row.low), column(row.high)
    marks = dict.fromkeys(range(low, high), "-") | {middle: "|"}
    marks |= {low: "<" if row.low < 0 else "[", high: ">" if row.high > 1 else "]"}
    if row.estimate is not None:
        marks[column(row.estimate)] = "o"
    return "".join(marks.get(index, " ") for index in range(_TRACK))
