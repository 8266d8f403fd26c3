"""Compares each arm's tokens, cost, time or patch size with the control's, as a ratio. Less is better."""

from dataclasses import dataclass
from math import exp, log1p
from operator import not_
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from twoarm.core.storage import Record
from twoarm.stats.criteria import Criteria, Direction, Interval, MarginVerdict, holm, portable
from twoarm.stats.paired import Floats, OverPairs, hodges_lehmann, is_exact, signed_rank_limit, signed_rank_p

RatioInterval = tuple[float, float | None]  # 0 and null stand for no limit
_UNKNOWN = 1e4  # a log ratio beyond any real one, even when averaged with a real one
_LARGEST_LOG = 700


class Ratio(Record):
    """One arm against the control, on an amount."""

    arm: str
    control: str
    test: Literal["exact signed-rank", "signed-rank"]
    tasks: int  # whose every trial has a known amount; these alone give the counts, the ratios and `p`
    incomplete_tasks: int
    wins: int  # the arm used less
    losses: int
    zeros: int  # trials
    ratio: float | None  # the typical task's, by Hodges and Lehmann
    total: float
    control_total: float
    ratio_of_totals: float | None
    p: float
    p_adjusted: float
    interval: RatioInterval  # the intervals and verdicts hold whatever the unknown amounts were
    interval_adjusted: RatioInterval
    direction: Direction
    margin: MarginVerdict | None
    pairs: OverPairs | None = Field(None, exclude_if=not_)  # under `these_tasks`


@dataclass(frozen=True)
class _Savings:
    """Per task or pair, the control's mean log minus the arm's. NaN if an amount is unknown."""

    logs: Floats

    @property
    def known(self) -> Floats:
        return self.logs[~np.isnan(self.logs)]

    def filled(self, sign: int) -> Floats:
        return np.nan_to_num(self.logs, nan=sign * _UNKNOWN)

    def interval(self, alpha: float) -> Interval:
        return signed_rank_limit(self.filled(-1), alpha / 2), -signed_rank_limit(-self.filled(1), alpha / 2)

    def cautious_p(self, p: float) -> float:
        """The largest p that the unknown amounts could give, where `p` is that of the known ones."""
        if self.known.size == self.logs.size:
            return p
        fills = [self.filled(-1), self.filled(1)]
        if hodges_lehmann(fills[0]) * hodges_lehmann(fills[1]) <= 0:
            return 1.0
        return max(map(signed_rank_p, fills))

    @property
    def is_ahead(self) -> bool:
        ranks = pd.Series(np.abs(self.known)).rank()
        return bool(np.sign(self.known) @ ranks > 0)


def compare_amounts(
    trials: pd.DataFrame, amounts: "pd.Series[float]", criteria: Criteria, *, is_count: bool
) -> tuple[Ratio, ...]:
    """Each arm against the control. `amounts` has a value for each row of `trials`, missing where it is unknown."""
    amounts, control = amounts.astype(float), criteria.control
    logs, cells = _logs(amounts, is_count), [trials[name] for name in (*criteria.unit, "arm")]
    is_known = amounts.notna().groupby(cells).all().unstack()
    totals, zeros = amounts.groupby(cells).sum().unstack(), (amounts == 0).groupby(cells).sum().unstack()
    savings, by_task = _savings(trials, logs, control, criteria.unit), _savings(trials, logs, control, ["task"])
    level = criteria.level / len(savings)
    p_values = [signed_rank_p(each.known) for each in savings.values()]
    cautious = holm([each.cautious_p(p) for each, p in zip(savings.values(), p_values, strict=True)])
    ratios = []
    for (arm, each), p, p_adjusted, cautious_p in zip(savings.items(), p_values, holm(p_values), cautious, strict=True):
        known, both = each.known, is_known[arm] & is_known[control]
        total, control_total = (float(totals[name][both].sum()) for name in (arm, control))
        adjusted, tasks, is_significant = each.interval(level), by_task[arm], cautious_p <= criteria.level
        pairs = None
        if criteria.population == "these_tasks":
            pairs = OverPairs(
                complete=known.size,
                incomplete=each.logs.size - known.size,
                interval_for_similar_tasks=_ratios(tasks.interval(level)),
            )
        ratios.append(
            Ratio(
                arm=arm,
                control=control,
                test="exact signed-rank" if is_exact(known) else "signed-rank",
                tasks=tasks.known.size,
                incomplete_tasks=tasks.logs.size - tasks.known.size,
                wins=int((known > 0).sum()),
                losses=int((known < 0).sum()),
                zeros=int((zeros[arm] + zeros[control])[both].sum()),
                ratio=_ratio(hodges_lehmann(known)) if known.size else None,
                total=portable(total),
                control_total=portable(control_total),
                ratio_of_totals=portable(total / control_total) if control_total else None,
                p=portable(p),
                p_adjusted=portable(p_adjusted),
                interval=_ratios(each.interval(criteria.alpha)),
                interval_adjusted=_ratios(adjusted),
                # With ties the interval and the test can differ at the edge, and a verdict needs the test.
                direction=criteria.direction(adjusted, True, each.is_ahead) if is_significant else "not_shown",
                margin=criteria.margin_verdict(adjusted, log1p),
                pairs=pairs,
            )
        )
    return tuple(ratios)


def _savings(trials: pd.DataFrame, logs: "pd.Series[float]", control: str, unit: list[str]) -> dict[str, _Savings]:
    cells = [trials[name] for name in (*unit, "arm")]
    means = logs.groupby(cells).mean().where(logs.notna().groupby(cells).all()).unstack()
    # Rounded, so that equal ratios tie.
    return {str(arm): _Savings((means[control] - means[arm]).round(12).to_numpy()) for arm in means if arm != control}


def _logs(amounts: "pd.Series[float]", is_count: bool) -> "pd.Series[float]":
    if is_count:
        return pd.Series(np.log1p(amounts))
    # Adding 1 to money or time would make the ratio depend on the unit.
    positive = amounts[amounts > 0]
    return pd.Series(np.log(amounts.clip(lower=positive.min() / 2 if len(positive) else 1)))


def _ratio(saving: float) -> float | None:
    """The arm's amount as a multiple of the control's. 0 or None if it rests on an unknown amount."""
    if abs(saving) > _LARGEST_LOG:
        return 0.0 if saving > 0 else None
    return portable(exp(-saving))


def _ratios(savings: Interval) -> RatioInterval:
    return _ratio(savings[1]) or 0.0, _ratio(savings[0])
