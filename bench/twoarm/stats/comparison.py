"""Compares each arm with the control, with the task as the unit."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd
from statsmodels.stats.multitest import multipletests

from twoarm.core.storage import Record
from twoarm.stats.paired import lower_limit, sign_flip_p, upper_limit

Direction = Literal["better", "worse", "better_on_these_tasks", "worse_on_these_tasks", "not_shown"]
MarginVerdict = Literal["equivalent", "non_inferior", "not_shown"]
Interval = tuple[float, float]


class Comparison(Record):
    arm: str
    control: str
    test: Literal["exact McNemar", "exact sign-flip"]
    tasks: int  # complete ones; these alone give the counts, `difference` and `p`
    incomplete_tasks: int
    wins: int
    losses: int
    both: int  # ties in which both arms resolved every repeat
    neither: int
    difference: float | None
    p: float
    p_adjusted: float
    interval: Interval  # the intervals and verdicts hold however the missing trials would have gone
    interval_adjusted: Interval
    direction: Direction
    margin: MarginVerdict | None


@dataclass(frozen=True)
class _Paired:
    """Per task, the arm's resolved count minus the control's."""

    repeats: int
    worst: "pd.Series[int]"  # the arm failed its missing trials, and the control resolved its own
    best: "pd.Series[int]"
    arm_resolved: "pd.Series[int]"

    @property
    def complete(self) -> "pd.Series[int]":
        return self.worst[self.worst == self.best]

    def interval(self, alpha: float) -> Interval:
        return lower_limit(self.worst / self.repeats, alpha / 2), upper_limit(self.best / self.repeats, alpha / 2)

    def cautious_p(self) -> float:
        if self.worst.sum() * self.best.sum() <= 0:
            return 1.0
        return max(sign_flip_p(self.worst.tolist()), sign_flip_p(self.best.tolist()))


def compare(trials: pd.DataFrame, control: str, alpha: float, margin: float | None) -> list[Comparison]:
    """`trials` has a row for every task, arm and repeat, with `resolved` as 1, 0 or missing."""
    repeats = int(trials["repeat"].nunique())
    by_cell = trials.groupby(["task", "arm"])["resolved"]
    resolved = by_cell.sum().astype(int).unstack()
    missing = repeats - by_cell.count().astype(int).unstack()
    pairs = {
        str(arm): _Paired(
            repeats,
            worst=resolved[arm] - resolved[control] - missing[control],
            best=resolved[arm] + missing[arm] - resolved[control],
            arm_resolved=resolved[arm],
        )
        for arm in resolved.columns
        if arm != control
    }
    p_values = [sign_flip_p(paired.complete.tolist()) for paired in pairs.values()]
    cautious = _holm([paired.cautious_p() for paired in pairs.values()])
    comparisons = []
    for (arm, paired), p, p_adjusted, cautious_p in zip(
        pairs.items(), p_values, _holm(p_values), cautious, strict=True
    ):
        complete = paired.complete
        tied_at = paired.arm_resolved[complete[complete == 0].index]
        interval = paired.interval(alpha)
        adjusted = paired.interval(alpha / len(pairs)) if len(pairs) > 1 else interval
        comparisons.append(
            Comparison(
                arm=arm,
                control=control,
                test="exact McNemar" if repeats == 1 else "exact sign-flip",
                tasks=len(complete),
                incomplete_tasks=len(paired.worst) - len(complete),
                wins=int((complete > 0).sum()),
                losses=int((complete < 0).sum()),
                both=int((tied_at == repeats).sum()),
                neither=int((tied_at == 0).sum()),
                difference=float(complete.mean() / repeats) if len(complete) else None,
                p=p,
                p_adjusted=p_adjusted,
                interval=interval,
                interval_adjusted=adjusted,
                direction=_direction(adjusted, cautious_p <= alpha, int(paired.worst.sum())),
                margin=_margin_verdict(adjusted, margin) if margin else None,
            )
        )
    return comparisons


def _holm(p_values: list[float]) -> list[float]:
    return [float(p) for p in multipletests(p_values, method="holm")[1]]


def _direction(interval: Interval, is_significant: bool, total_difference: int) -> Direction:
    if interval[0] > 0:
        return "better"
    if interval[1] < 0:
        return "worse"
    if is_significant:
        return "better_on_these_tasks" if total_difference > 0 else "worse_on_these_tasks"
    return "not_shown"


def _margin_verdict(interval: Interval, margin: float) -> MarginVerdict:
    if interval[0] <= -margin:
        return "not_shown"
    return "equivalent" if interval[1] < margin else "non_inferior"
