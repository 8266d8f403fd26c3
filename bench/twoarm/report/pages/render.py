"""Turns a report's content into its files: data, pages and figures. The same content always gives the same bytes."""

import io
import textwrap
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import matplotlib.style
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from twoarm.core.pages.environment import templates
from twoarm.core.storage import write_durably
from twoarm.core.text import markdown_text, printable
from twoarm.report.numbers.arms import Analysis
from twoarm.report.numbers.trials import as_csv
from twoarm.report.pages.parts import Bars, Content, Plot
from twoarm.report.pages.plain_text import text_plot
from twoarm.report.pages.task_index import TaskIndex
from twoarm.report.pages.wording import SCRIPTED, html_with_code, markdown_with_code

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = {"resolved": "#0072B2", "false": "#D55E00", "unresolved": "#767676", "missing": "#DDDDDD"}
_STYLE = {
    "svg.hashsalt": "twoarm",
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_METADATA = {
    "png": {"Software": None},
    "svg": {"Date": None, "Creator": None},
    "pdf": {"CreationDate": None, "Creator": None, "Producer": None},
}
_FIGURES = [f"{name}.{kind}" for name in ("figure", "figure-ratios") for kind in _METADATA]
_PAGES = templates("twoarm.report.pages")
_PAGES.filters |= {
    "text": markdown_text,
    "markdown": markdown_with_code,
    "code": html_with_code,
    "text_plot": text_plot,
    "place": lambda place: f"{100 * min(1, max(0, place)):.2f}%",
}


@dataclass(frozen=True)
class Report:
    """A finished report: its numbers, what it says, and its files."""

    summary: Analysis
    content: Content
    files: Mapping[str, bytes]  # by name
    task_pages: Mapping[str, str] = field(default_factory=dict)  # their digests, since they can outgrow memory

    def save(self, folder: Path) -> None:
        """Writes the files, and removes any figure that only an earlier report had."""
        for name, content in self.files.items():
            write_durably(folder / name, content)
        for stale in {*_FIGURES} - self.files.keys():
            (folder / stale).unlink(missing_ok=True)


def render(summary: Analysis, content: Content, trials: pd.DataFrame, index: TaskIndex) -> Report:
    page = _PAGES.get_template("report.html.jinja").render(content=content, index=index)
    outputs = {
        "summary.json": summary.to_json(),
        "trials.csv": as_csv(trials),
        "report.html": page.encode(),
        "report.md": _PAGES.get_template("report.md.jinja").render(content=content).encode(),
        **_figure_files(content),
    }
    return Report(summary, content, outputs)


def _figure_files(content: Content) -> dict[str, bytes]:
    """By name: `figure`, with the deciding outcomes and each arm's results, and `figure-ratios`, with the amounts."""
    if not content.plots:
        return {}
    figures: dict[str, list[Plot | Bars]] = {
        "figure": [*content.plots, *(section.bars for section in content.sections if section.bars)],
        "figure-ratios": [section.plot for section in content.sections if section.plot],
    }
    files = {}
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the font lacks a letter of an arm's name
        for name, panels in figures.items():
            if not panels:
                continue
            figure = _figure(panels, content.banner.startswith(SCRIPTED))
            for kind, metadata in _METADATA.items():
                figure.savefig(buffer := io.BytesIO(), format=kind, dpi=160, metadata=metadata)
                figure.set_layout_engine(None)  # laying it out is slow, and once serves for all
                files[f"{name}.{kind}"] = buffer.getvalue()
    return files


def _figure(panels: list[Plot | Bars], is_scripted: bool) -> Figure:
    heights = [len(panel.rows) + 0.5 for panel in panels]
    figure = Figure(figsize=(7, 0.3 + 1.0 * len(panels) + 0.42 * sum(heights)), layout="constrained")
    for axes, panel in zip(
        figure.subplots(len(panels), height_ratios=heights, squeeze=False).flat, panels, strict=True
    ):
        if isinstance(panel, Plot):
            _draw_plot(axes, panel)
        else:
            _draw_bars(axes, panel)
    if is_scripted:
        figure.suptitle(
            f"{SCRIPTED}: not the results of a model", color=_COLOURS["false"], fontweight="bold", fontsize=10
        )
    return figure


def _label(text: str) -> str:
    return printable(text if len(text) <= 32 else f"{text[:15]}\N{HORIZONTAL ELLIPSIS}{text[-16:]}")


def _draw_bars(axes: Axes, bars: Bars) -> None:
    places = range(len(bars.rows))
    for index, (kind, label) in enumerate(bars.kinds):
        counts, starts = [row[index] for _, row in bars.rows], [sum(row[:index]) for _, row in bars.rows]
        drawn = axes.barh(places, counts, left=starts, color=_COLOURS[kind], label=label, height=0.7)
        labels = [str(row[index]) if row[index] > sum(row) / 25 else "" for _, row in bars.rows]
        axes.bar_label(drawn, labels, label_type="center", color="black" if kind == "missing" else "white")
    axes.set_yticks(places, [_label(name) for name, _ in bars.rows])
    axes.invert_yaxis()
    axes.set_xlabel("Trials")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, fontsize=9, columnspacing=1)


def _draw_plot(axes: Axes, plot: Plot) -> None:
    colour = _COLOURS["resolved"]
    if plot.band:
        axes.axvspan(*plot.band, color=_COLOURS["missing"])
    axes.axvline(0.5, color="black", linewidth=0.8)
    for place, row in enumerate(plot.rows):
        low, high = max(0, row.low), min(1, row.high)
        axes.plot([low, high], [place, place], color=colour, linewidth=2)
        axes.plot(low, place, "<" if row.low < 0 else "|", high, place, ">" if row.high > 1 else "|", color=colour)
        if row.estimate is not None:
            axes.plot(row.estimate, place, "o", color=colour, markersize=8)
    axes.set_yticks(range(len(plot.rows)), [_label(row.label) for row in plot.rows])
    axes.set_ylim(len(plot.rows) - 0.25, -0.75)
    axes.set_xticks([index / (len(plot.ticks) - 1) for index in range(len(plot.ticks))], plot.ticks)
    axes.set_xlim(-0.02, 1.02)
    axes.set_xlabel(textwrap.fill(printable(plot.caption), 72, max_lines=3), fontsize=9)
