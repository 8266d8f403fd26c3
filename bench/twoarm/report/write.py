"""`twoarm report`: writes analysis/NAME/."""

import base64
from dataclasses import dataclass

import jinja2

from twoarm.core.storage import write_durably
from twoarm.core.text import markdown_text, printable
from twoarm.protocol.frozen import Frozen
from twoarm.report.content import Content, content_of
from twoarm.report.figure import draw
from twoarm.report.summary import Summary, summarise
from twoarm.report.table import as_csv, read_evidence, trial_table
from twoarm.trials.ledger import open_ledger

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("twoarm.report"),
    autoescape=jinja2.select_autoescape(["html.jinja"]),
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: printable(value) if isinstance(value, str) else value,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_PAGES.filters["text"] = markdown_text


@dataclass(frozen=True)
class Report:
    summary: Summary
    content: Content


def write_report(frozen: Frozen) -> Report:
    ledger = open_ledger(frozen)
    evidence = read_evidence(frozen, ledger)
    trials = trial_table(frozen.lock, ledger, evidence)
    summary = summarise(frozen.files.name, frozen.lock, frozen.sha256, ledger, trials)
    content = content_of(summary, frozen.lock, evidence)
    images = draw(summary) if summary.comparisons else {}
    figure = base64.b64encode(images.get("svg", b"")).decode()
    outputs = {
        "summary.json": summary.to_json(),
        "trials.csv": as_csv(trials),
        **{f"figure.{kind}": image for kind, image in images.items()},
        **{
            page: _PAGES.get_template(f"{page}.jinja").render(content=content, figure=figure).encode()
            for page in ("report.md", "report.html")
        },
    }
    for stale in frozen.files.analysis.glob("figure.*"):
        stale.unlink()
    for name, data in outputs.items():
        write_durably(frozen.files.analysis / name, data)
    return Report(summary, content)
