"""The parts that a report is made of, as plain text. The terminal, Markdown and HTML all show these."""

from collections.abc import Sequence
from dataclasses import dataclass

from twoarm.report.pages.plots import Bars, Plot

Fact = tuple[str, str]


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # the rest hold numbers
    note: str = ""


@dataclass(frozen=True)
class FlowStep:
    """Of the flow from candidates to analysed pairs."""

    count: int
    label: str
    lost: str = ""  # on the way to the next step


@dataclass(frozen=True)
class ReportSection:
    key: str  # one word, for links
    title: str
    lead: str = ""
    bars: Bars | None = None
    plot: Plot | None = None
    steps: Sequence[FlowStep] = ()
    facts: Sequence[Fact] = ()
    tables: Sequence[Table] = ()

    @property
    def has_text(self) -> bool:
        """Bars are drawn only in HTML."""
        return bool(self.lead or self.steps or self.facts or self.tables)


@dataclass(frozen=True)
class VerdictText:
    headline: str
    plain: str  # for anyone
    detail: str  # for a reviewer


@dataclass(frozen=True)
class Content:
    title: str
    standing: str  # registered or exploratory
    banner: str
    verdicts: Sequence[VerdictText]
    warnings: Sequence[str]
    plot: Plot | None  # of the primary outcome
    beside: Sequence[Fact]  # what the verdict has to be read with
    sections: Sequence[ReportSection]
