"""What the comparisons of rates and of amounts share: the criteria, Holm's correction and the verdicts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

Population = Literal["similar_tasks", "these_tasks"]  # which tasks a claim is about
Direction = Literal["better", "worse", "better_on_these_tasks", "worse_on_these_tasks", "not_shown"]
MarginVerdict = Literal["equivalent", "non_inferior", "not_shown"]
Interval = tuple[float, float]


@dataclass(frozen=True)
class Criteria:
    """Which arm the others are compared with, and what it takes for a result to count as shown."""

    control: str
    alpha: float = 0.05
    margin: float | None = None
    look_level: float | None = None  # a sequential design's, which takes the place of alpha in a verdict
    population: Population = "similar_tasks"

    @property
    def level(self) -> float:
        return self.look_level or self.alpha

    @property
    def unit(self) -> list[str]:
        """The columns that name what a test counts: a task, or one of its repeats."""
        return ["task", "repeat"] if self.population == "these_tasks" else ["task"]

    def direction(self, gain: Interval, is_significant: bool, is_ahead: bool) -> Direction:
        """Which way an arm is shown to differ. `gain` is on a scale where 0 is no change and more is better."""
        is_one_sided = gain[0] > 0 or gain[1] < 0
        if self.population == "these_tasks":
            # Here the weaker wording is enough for a decision, so Holm's method alone must not earn it.
            if not is_one_sided:
                return "not_shown"
            return "better_on_these_tasks" if gain[0] > 0 else "worse_on_these_tasks"
        if is_one_sided:
            return "better" if gain[0] > 0 else "worse"
        if is_significant:
            return "better_on_these_tasks" if is_ahead else "worse_on_these_tasks"
        return "not_shown"

    def margin_verdict(self, gain: Interval, scale: Callable[[float], float] = float) -> MarginVerdict | None:
        """What an interval shows about the margin, which `scale` puts in its units. None without a margin."""
        if not self.margin:
            return None
        if gain[0] <= -scale(self.margin):
            return "not_shown"
        return "equivalent" if gain[1] < scale(self.margin) else "non_inferior"


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values, adjusted for their number by Holm's method."""
    if len(p_values) == 1:  # statsmodels collects garbage on each call, which is slow
        return list(p_values)
    from statsmodels.stats.multitest import multipletests  # slow to load, and reading a protocol does not need it

    return [float(p) for p in multipletests(p_values, method="holm")[1]]


def portable(value: float) -> float:
    """The value without its last digits, which differ between machines, so that anyone gets the same bytes."""
    return float(f"{value:.9g}")
