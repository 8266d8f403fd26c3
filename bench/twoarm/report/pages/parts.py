"""The parts that a report is made of, as plain text. The terminal, Markdown and HTML each show some of these."""

from collections.abc import Sequence
from dataclasses import dataclass

from twoarm.report.pages.wording import quoted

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

    title: str
    interval: str  # as in `95% interval`
    note: str
    rows: Sequence[PlotRow]
    ticks: Sequence[str]  # evenly spaced
    sides: tuple[str, str]
    band: tuple[float, float] | None  # the places between which a difference is within the margin

    @property
    def caption(self) -> str:
        return f"{self.title}, with its {self.interval}.{' The shaded band is the margin.' * bool(self.band)}"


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
    is_open: bool = False  # the others are folded


@dataclass(frozen=True)
class Concern:
    """Something that a reader should know. One that undermines the result stands above it."""

    text: str
    undermines: bool = False


@dataclass(frozen=True)
class VerdictText:
    """The decision on an arm, or on several of which the same was shown, in words."""

    kind: str  # the decision's code, or `copy` or `pending`
    action: str  # goes before the arms' names
    arms: Sequence[str]
    grounds: str  # go on from the heading
    limits: str  # what the decision does not show

    @property
    def heading(self) -> str:
        return f"{self.action} {quoted(self.arms)}".strip()

    @property
    def sentence(self) -> str:
        return f"{self.heading}: {self.grounds}"


@dataclass(frozen=True)
class Content:
    """Everything that a report says, in the order of its page. A part with nothing to say is empty."""

    title: str
    standing: str  # registered or exploratory
    banner: str
    warnings: Sequence[str]  # which undermine the result
    verdicts: Sequence[VerdictText]
    compared: str
    plots: Sequence[Plot]  # of the outcomes that decide, the primary one first
    result: str
    cost: str
    next_step: str
    test: str
    notes: Sequence[str]  # the lesser warnings
    sections: Sequence[ReportSection]
    # Only a registered study has these.
    hypothesis: str = ""
    statements: str = ""
    origin: str = ""
