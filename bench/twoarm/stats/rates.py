"""Compares each arm's rate of a yes-or-no outcome with the control's, with the task as the unit."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

from twoarm.core.storage import Record
from twoarm.stats.criteria import Criteria, Direction, Interval, MarginVerdict, direction_of, holm, portable
from twoarm.stats.paired import lower_limit, sign_flip_p, upper_limit


class Comparison(Record):
    """One arm against the control, on a yes-or-no outcome."""

    arm: str
    control: str
    test: Literal["exact McNemar", "exact sign-flip"]
    tasks: int  # complete ones; these alone give the counts, `difference` and `p`
    incomplete_tasks: int
    wins: int  # the arm did better, which for false "fixed" means fewer
    losses: int
    both: int  # ties in which both arms did well in every repeat
    neither: int
    difference: float | None  # the arm's rate minus the control's
    p: float
    p_adjusted: float
    interval: Interval  # the intervals and verdicts hold however the missing trials would have gone
    interval_adjusted: Interval
    direction: Direction
    margin: MarginVerdict | None


@dataclass(frozen=True)
class _Paired:
    """Per task, the arm's count of good trials minus the control's."""

    repeats: int
    worst: "pd.Series[int]"  # the arm's missing trials were bad, and the control's good
    best: "pd.Series[int]"
    arm_good: "pd.Series[int]"

    @property
    def complete(self) -> "pd.Series[int]":
        return self.worst[self.worst == self.best]

    def only(self, is_kept: "pd.Series[bool]") -> "_Paired":
        return _Paired(self.repeats, self.worst[is_kept], self.best[is_kept], self.arm_good[is_kept])

    def interval(self, alpha: float) -> Interval:
        return lower_limit(self.worst / self.repeats, alpha / 2), upper_limit(self.best / self.repeats, alpha / 2)

    def cautious_p(self) -> float:
        """The largest p that the missing trials could give."""
        if self.worst.sum() * self.best.sum() <= 0:
            return 1.0
        return max(sign_flip_p(self.worst.tolist()), sign_flip_p(self.best.tolist()))


def compare_rates(
    trials: pd.DataFrame,
    answers: "pd.Series[bool]",
    criteria: Criteria,
    *,
    better: Literal["more", "less"],
    where_both_failed: bool = False,
) -> tuple[Comparison, ...]:
    """Each arm against the control. `trials` has a row for every task, arm and repeat, and `answers` a yes, a no or
    a missing value for each row. `where_both_failed` keeps to the tasks that neither arm resolved in any repeat."""
    yes = answers.astype("Int64")
    pairs = _pairs(trials, yes if better == "more" else 1 - yes, criteria.control)
    if where_both_failed:
        failed = trials.groupby(["task", "arm"])["resolved"].sum().astype(int).unstack() == 0
        pairs = {arm: paired.only(failed[arm] & failed[criteria.control]) for arm, paired in pairs.items()}
    return _compare(pairs, criteria, sign=1 if better == "more" else -1)


def _pairs(trials: pd.DataFrame, is_good: "pd.Series[int]", control: str) -> dict[str, _Paired]:
    repeats = int(trials["repeat"].nunique())
    by_cell = is_good.groupby([trials["task"], trials["arm"]])
    good = by_cell.sum().astype(int).unstack()
    missing = repeats - by_cell.count().astype(int).unstack()
    return {
        str(arm): _Paired(
            repeats,
            worst=good[arm] - good[control] - missing[control],
            best=good[arm] + missing[arm] - good[control],
            arm_good=good[arm],
        )
        for arm in good.columns
        if arm != control
    }


def _compare(pairs: dict[str, _Paired], criteria: Criteria, sign: int) -> tuple[Comparison, ...]:
    """The comparison of each arm. `sign` is -1 if the rate to report is that of bad trials."""

    def reported(gain: Interval) -> Interval:
        low, high = sorted(round(sign * limit, 9) + 0.0 for limit in gain)  # adding 0.0 turns -0.0 into 0.0
        return low, high

    p_values = [sign_flip_p(paired.complete.tolist()) for paired in pairs.values()]
    cautious = holm([paired.cautious_p() for paired in pairs.values()])
    level = criteria.level / len(pairs)
    comparisons = []
    for (arm, paired), p, p_adjusted, cautious_p in zip(pairs.items(), p_values, holm(p_values), cautious, strict=True):
        complete = paired.complete
        tied_at = paired.arm_good[complete[complete == 0].index]
        gain = paired.interval(criteria.alpha)
        adjusted = gain if level == criteria.alpha else paired.interval(level)
        comparisons.append(
            Comparison(
                arm=arm,
                control=criteria.control,
                test="exact McNemar" if paired.repeats == 1 else "exact sign-flip",
                tasks=len(complete),
                incomplete_tasks=len(paired.worst) - len(complete),
                wins=int((complete > 0).sum()),
                losses=int((complete < 0).sum()),
                both=int((tied_at == paired.repeats).sum()),
                neither=int((tied_at == 0).sum()),
                difference=sign * int(complete.sum()) / (len(complete) * paired.repeats) if len(complete) else None,
                p=portable(p),
                p_adjusted=portable(p_adjusted),
                interval=reported(gain),
                interval_adjusted=reported(adjusted),
                direction=direction_of(adjusted, cautious_p <= criteria.level, bool(paired.worst.sum() > 0)),
                margin=criteria.margin_verdict(adjusted),
            )
        )
    return tuple(comparisons)
