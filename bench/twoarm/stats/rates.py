"""Compares each arm's rate of a yes-or-no outcome with the control's."""

from dataclasses import dataclass
from operator import not_
from typing import Literal

import pandas as pd
from pydantic import Field

from twoarm.core.storage import Record
from twoarm.stats.criteria import Criteria, Direction, Interval, MarginVerdict, holm, portable
from twoarm.stats.paired import OverPairs, lower_limit, sign_flip_p, upper_limit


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
    pairs: OverPairs | None = Field(None, exclude_if=not_)  # under `these_tasks`


@dataclass(frozen=True)
class _Paired:
    """Per task or pair, the arm's count of good trials minus the control's."""

    repeats: int  # trials of each arm in one of them
    worst: "pd.Series[int]"  # the arm's missing trials were bad, and the control's good
    best: "pd.Series[int]"
    arm_good: "pd.Series[int]"

    @property
    def complete(self) -> "pd.Series[int]":
        return self.worst[self.worst == self.best]

    def only(self, tasks: "pd.Index[str]") -> "_Paired":
        is_kept = self.worst.index.get_level_values("task").isin(tasks)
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
    is_good, control = yes if better == "more" else 1 - yes, criteria.control
    by_task, by_unit = _paired(trials, is_good, control, ["task"]), _paired(trials, is_good, control, criteria.unit)
    if where_both_failed:
        failed = trials.groupby(["task", "arm"])["resolved"].sum().astype(int).unstack() == 0
        kept = {arm: failed.index[failed[arm] & failed[control]] for arm in by_task}
        by_task = {arm: paired.only(kept[arm]) for arm, paired in by_task.items()}
        by_unit = {arm: paired.only(kept[arm]) for arm, paired in by_unit.items()}
    return _compare(by_unit, by_task, criteria, sign=1 if better == "more" else -1)


def _paired(trials: pd.DataFrame, is_good: "pd.Series[int]", control: str, unit: list[str]) -> dict[str, _Paired]:
    repeats = 1 if "repeat" in unit else int(trials["repeat"].nunique())
    by_cell = is_good.groupby([trials[name] for name in (*unit, "arm")])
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


def _compare(
    by_unit: dict[str, _Paired], by_task: dict[str, _Paired], criteria: Criteria, sign: int
) -> tuple[Comparison, ...]:
    """The comparison of each arm. `sign` is -1 if the rate to report is that of bad trials."""

    def reported(gain: Interval) -> Interval:
        low, high = sorted(round(sign * limit, 9) + 0.0 for limit in gain)  # adding 0.0 turns -0.0 into 0.0
        return low, high

    p_values = [sign_flip_p(paired.complete.tolist()) for paired in by_unit.values()]
    cautious = holm([paired.cautious_p() for paired in by_unit.values()])
    level = criteria.level / len(by_unit)
    comparisons = []
    for (arm, paired), p, p_adjusted, cautious_p in zip(
        by_unit.items(), p_values, holm(p_values), cautious, strict=True
    ):
        complete, tasks = paired.complete, by_task[arm]
        tied_at = paired.arm_good[(paired.worst == 0) & (paired.best == 0)]
        gain = paired.interval(criteria.alpha)
        adjusted = gain if level == criteria.alpha else paired.interval(level)
        pairs = None
        if criteria.population == "these_tasks":
            pairs = OverPairs(
                complete=len(complete),
                incomplete=len(paired.worst) - len(complete),
                interval_for_similar_tasks=reported(tasks.interval(level)),
            )
        comparisons.append(
            Comparison(
                arm=arm,
                control=criteria.control,
                test="exact McNemar" if paired.repeats == 1 else "exact sign-flip",
                tasks=len(tasks.complete),
                incomplete_tasks=len(tasks.worst) - len(tasks.complete),
                wins=int((complete > 0).sum()),
                losses=int((complete < 0).sum()),
                both=int((tied_at == paired.repeats).sum()),
                neither=int((tied_at == 0).sum()),
                difference=sign * int(complete.sum()) / (len(complete) * paired.repeats) if len(complete) else None,
                p=portable(p),
                p_adjusted=portable(p_adjusted),
                interval=reported(gain),
                interval_adjusted=reported(adjusted),
                direction=criteria.direction(adjusted, cautious_p <= criteria.level, bool(paired.worst.sum() > 0)),
                margin=criteria.margin_verdict(adjusted),
                pairs=pairs,
            )
        )
    return tuple(comparisons)
