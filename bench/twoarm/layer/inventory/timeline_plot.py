"""The timeline's plot: bytes by kind, bytes loaded at start, and counts."""

import io
from collections.abc import Mapping, Sequence
from datetime import timedelta
from itertools import accumulate

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from twoarm.layer.inventory.measure import AT_START
from twoarm.layer.inventory.timeline import Timeline, TimelinePoint
from twoarm.layer.kinds import Kind

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#8C8C8C")
_DASHES = ("-", "--", "-.", ":", "-")
_COUNTS = ("files", "skills", "dead_references")


def draw_timeline(timeline: Timeline, file_type: str) -> bytes:
    """The plot, as the bytes of a png, svg or pdf file."""
    points = timeline.points
    # A rebased commit can be dated before its parent.
    dates = list(accumulate((point.date for point in points), max))
    margin = max((dates[-1] - dates[0]) / 40, timedelta(hours=1))
    days = [float(day) for day in date2num([*dates, dates[-1] + margin])]  # type: ignore[no-untyped-call]
    points += points[-1:]  # so that the last step has a width
    style = {"svg.hashsalt": "twoarm", "font.size": 10, "axes.spines.top": False, "axes.spines.right": False}
    with matplotlib.style.context(["default", style]):
        figure = Figure(figsize=(8, 7.5), layout="constrained")
        sizes, starts, counts = figure.subplots(3, 1, sharex=True)
        _draw_kinds(sizes, days, points)
        series = {name: [point.figures[name] for point in points] for name in points[0].figures}
        _draw_lines(starts, days, {n.removeprefix(AT_START): v for n, v in series.items() if n.startswith(AT_START)})
        _draw_lines(counts, days, {name.replace("_", " "): series[name] for name in _COUNTS})
        for axes, title in [(sizes, "Bytes in the layer"), (starts, "Bytes loaded at start"), (counts, "Counts")]:
            axes.set_title(title, loc="left", fontweight="bold", fontsize=10)
            top = max(1, axes.get_ylim()[1])
            axes.set_ylim(-top / 50, top * 1.05)
            axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
            axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
            if axes.get_legend_handles_labels()[0]:
                axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
        locator = AutoDateLocator()  # type: ignore[no-untyped-call]
        counts.xaxis.set_major_locator(locator)
        counts.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        buffer = io.BytesIO()
        figure.savefig(buffer, format=file_type, dpi=150)
        return buffer.getvalue()


def _draw_kinds(axes: Axes, days: Sequence[float], points: Sequence[TimelinePoint]) -> None:
    """Stacks the bytes of each kind."""
    below = [0] * len(points)
    for kind, colour in zip(Kind, _COLOURS, strict=False):
        above = [low + point.bytes_by_kind[kind] for low, point in zip(below, points, strict=True)]
        if above != below:
            axes.fill_between(days, below, above, step="post", color=colour, label=kind.value, linewidth=0)
        below = above


def _draw_lines(axes: Axes, days: Sequence[float], series: Mapping[str, Sequence[int]]) -> None:
    """Draws a line for each series. Equal series share a line, since one would hide the other."""
    names: dict[tuple[int, ...], list[str]] = {}
    for name, values in series.items():
        names.setdefault(tuple(values), []).append(name)
    for (values, labels), colour, dashes in zip(names.items(), _COLOURS, _DASHES, strict=False):
        axes.step(days, values, where="post", color=colour, linestyle=dashes, label=",\n".join(labels))
