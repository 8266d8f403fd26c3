"""The parts that a report is made of, as plain text. The terminal, Markdown and HTML all show these."""

from collections.abc import Sequence
from dataclasses import dataclass

Fact = tuple[str, str]


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # the rest hold numbers
    note: str = ""


@dataclass(frozen=True)
class PlotRow:
    """An estimate and its interval, as places on the axis.

    Places run from 0 to 1, with no difference at 0.5. One outside that range runs off the axis.
    """

    label: str
    text: str
    estimate: float | None
    low: float
    high: float


@dataclass(frozen=True)
class Plot:
    """Estimates with their intervals, on one axis."""

    caption: str
    rows: Sequence[PlotRow]
    ticks: Sequence[str]  # evenly spaced
    sides: tuple[str, str]
    margin: float | None  # how far its band reaches from 0.5


@dataclass(frozen=True)
class Bars:
    """A stacked bar for each arm, with a count for each kind of result."""

    kinds: Sequence[tuple[str, str]]  # each a code and its label
    rows: Sequence[tuple[str, Sequence[int]]]


@dataclass(frozen=True)
class FlowStep:
    """A step on the way from candidates to analysed pairs."""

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
        """Whether it has more than bars, which only HTML shows."""
        return bool(self.lead or self.steps or self.facts or self.tables)


@dataclass(frozen=True)
class VerdictText:
    """An arm's verdict, in words."""

    headline: str
    plain: str  # for anyone
    detail: str  # for a reviewer
    decision: str = ""  # leads the rest
    limits: str = ""  # what the decision does not show
    no_worse: Sequence[str] = ()  # the figures of each such outcome


@dataclass(frozen=True)
class Content:
    """Everything that a report says."""

    title: str
    standing: str  # registered or exploratory
    banner: str
    verdicts: Sequence[VerdictText]
    warnings: Sequence[str]
    plot: Plot | None  # of the primary outcome
    beside: Sequence[Fact]  # what the verdict has to be read with
    sections: Sequence[ReportSection]
