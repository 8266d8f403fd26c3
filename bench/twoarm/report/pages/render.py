"""Turns a report's content into its files."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2
import pandas as pd

from twoarm.core.storage import write_durably
from twoarm.core.text import markdown_text, printable
from twoarm.report.numbers.analysis import Analysis
from twoarm.report.numbers.trials import as_csv
from twoarm.report.pages.figure_files import draw
from twoarm.report.pages.grid import Details, grid_json
from twoarm.report.pages.parts import Content

_FIGURES = [f"{name}.{kind}" for name in ("figure", "figure-ratios") for kind in ("png", "svg", "pdf")]
_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("twoarm.report.pages"),
    autoescape=jinja2.select_autoescape(["html.jinja"]),
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: printable(value) if type(value) is str else value,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_PAGES.filters |= {"text": markdown_text, "place": lambda place: f"{100 * min(1, max(0, place)):.2f}%"}


@dataclass(frozen=True)
class Report:
    summary: Analysis
    content: Content
    files: Mapping[str, bytes]  # by name

    def save(self, folder: Path) -> None:
        for name, content in self.files.items():
            write_durably(folder / name, content)
        for stale in {*_FIGURES} - self.files.keys():
            (folder / stale).unlink(missing_ok=True)


def render(summary: Analysis, content: Content, trials: pd.DataFrame, details: Details) -> Report:
    script = (files("twoarm.report.pages") / "templates/report.js").read_text(encoding="utf-8")
    page = _PAGES.get_template("report.html.jinja").render(
        content=content,
        note=details.note,
        grid=grid_json(summary, trials, details),
        script=script,
        # The page's policy lets this script run, and no other.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    outputs = {
        "summary.json": summary.to_json(),
        "trials.csv": as_csv(trials),
        "report.html": page.encode(),
        "report.md": _PAGES.get_template("report.md.jinja").render(content=content).encode(),
        **draw(content),
    }
    return Report(summary, content, outputs)
