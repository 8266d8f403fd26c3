"""The report's figure: each arm's outcomes, and each difference with its interval."""

import io

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from twoarm.report.content import confidence
from twoarm.report.summary import Summary
from twoarm.report.wording import SCRIPTED

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_BLUE, _VERMILION, _GREY, _PALE = "#0072B2", "#D55E00", "#8C8C8C", "#DDDDDD"


def draw(summary: Summary) -> dict[str, bytes]:
    """The figure by file type. The same summary always gives the same bytes."""
    style = {"svg.hashsalt": "twoarm", "font.size": 10, "axes.spines.top": False, "axes.spines.right": False}
    with matplotlib.style.context(["default", style]):
        rows = (len(summary.arms) + 0.5, len(summary.comparisons) + 0.5)
        figure = Figure(figsize=(7, 2.2 + 0.42 * sum(rows)), layout="constrained")
        outcomes, differences = figure.subplots(2, 1, height_ratios=rows)
        _draw_outcomes(outcomes, summary)
        _draw_differences(differences, summary)
        if summary.scripted:
            figure.suptitle(f"{SCRIPTED}: not the results of a model", color=_VERMILION, fontweight="bold", fontsize=10)
        images = {}
        for kind, metadata in {"png": {"Software": None}, "svg": {"Date": None, "Creator": None}}.items():
            figure.savefig(buffer := io.BytesIO(), format=kind, dpi=200, metadata=metadata)
            images[kind] = buffer.getvalue()
        return images


def _draw_outcomes(axes: Axes, summary: Summary) -> None:
    arms = list(summary.arms.values())
    parts = [
        ("Resolved", _BLUE, [arm.resolved for arm in arms]),
        ('Unresolved, said "fixed"', _VERMILION, [arm.false_fixed for arm in arms]),
        ("Other unresolved", _GREY, [arm.unresolved - arm.false_fixed for arm in arms]),
        ("Not checked", _PALE, [arm.missing for arm in arms]),
    ]
    starts = [0] * len(arms)
    for label, colour, counts in parts:
        if any(counts):
            bars = axes.barh(list(summary.arms), counts, left=starts, color=colour, label=label, height=0.7)
            labels = [str(count or "") for count in counts]
            axes.bar_label(bars, labels, label_type="center", color="black" if colour == _PALE else "white")
            starts = [start + count for start, count in zip(starts, counts, strict=True)]
    axes.invert_yaxis()
    axes.set_xlabel("Trials")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, fontsize=9, columnspacing=1)


def _draw_differences(axes: Axes, summary: Summary) -> None:
    if margin := summary.registered_margin:
        axes.axvspan(-100 * margin, 100 * margin, color=_PALE)
    axes.axvline(0, color="black", linewidth=0.8)
    for row, comparison in enumerate(summary.comparisons):
        axes.plot([100 * limit for limit in comparison.interval_adjusted], [row, row], "|-", color=_BLUE, linewidth=2)
        if comparison.difference is not None:
            axes.plot(100 * comparison.difference, row, "o", color=_BLUE, markersize=8)
    axes.set_yticks(range(len(summary.comparisons)), [comparison.arm for comparison in summary.comparisons])
    axes.set_ylim(len(summary.comparisons) - 0.25, -0.75)
    axes.set_xlim(-104, 104)
    axes.set_xlabel(
        f'Resolve rate minus that of "{summary.control}", in points, with its {confidence(summary)} interval'
    )
