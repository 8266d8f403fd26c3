"""Compares each arm's tokens, cost, time or patch size with the control's, as a ratio. Less is better."""

from dataclasses import dataclass
from functools import cache
from math import exp, floor, inf, log1p, sqrt
from typing import Literal

import numpy as np
import pandas as pd
from scipy.stats import norm, rankdata, wilcoxon

from twoarm.core.storage import Record
from twoarm.stats.criteria import Criteria, Direction, Interval, MarginVerdict, direction_of, holm, portable
from twoarm.stats.paired import Floats, chances_of_totals

MOST_EXACT = 500  # tasks. The cost grows with the cube, and by here the normal approximation is as good


def is_exact(values: Floats) -> bool:
    """Among many zeros, a few other values are far from normal, and are cheap to enumerate."""
    return int(np.count_nonzero(values)) ** 2 * values.size <= MOST_EXACT**3


def signed_rank_p(values: Floats) -> float:
    """Two-sided. Ties share their mean rank, and zeros take ranks but no side (Pratt's method).
    scipy's exact method allows for neither."""
    if not values.any():
        return 1.0
    if not is_exact(values):
        return float(wilcoxon(values, zero_method="pratt", correction=True, method="approx").pvalue)
    ranks = (2 * rankdata(np.abs(values))).astype(int)
    smaller_side = int(min(ranks[values > 0].sum(), ranks[values < 0].sum()))
    return min(1.0, 2 * float(chances_of_totals(ranks[values != 0], smaller_side).sum()))


def hodges_lehmann(values: Floats) -> float:
    """The median of the means of all pairs of values, each value also paired with itself."""
    pairs = values.size * (values.size + 1) // 2
    return (_pair_mean(values, (pairs + 1) // 2) + _pair_mean(values, pairs // 2 + 1)) / 2


def lower_limit(values: Floats, tail: float) -> float:
    """With ties it covers at least as often as without, provided that the limit itself counts as inside."""
    place = _place_of_limit(values.size, tail)
    return _pair_mean(values, place) if place else -inf


@cache
def _place_of_limit(count: int, tail: float) -> int:
    """0 if there are too few values for any limit."""
    middle = count * (count + 1) / 4
    if count > MOST_EXACT:
        return floor(middle + 0.5 - norm.isf(tail) * sqrt(middle * (2 * count + 1) / 6))
    return int((chances_of_totals(range(1, count + 1), int(middle)).cumsum() <= tail).sum())


def _pair_mean(values: Floats, place: int) -> float:
    """The `place`th smallest, found by counting, since there are too many pairs to list."""
    ordered = np.sort(values)
    low, high = float(ordered[0]), float(ordered[-1])
    for _ in range(64):
        middle = (low + high) / 2
        partners = np.searchsorted(ordered, 2 * middle - ordered, side="right") - np.arange(ordered.size)
        low, high = (low, middle) if partners[partners > 0].sum() >= place else (middle, high)
    return round(high, 10)


RatioInterval = tuple[float, float | None]  # 0 and null stand for no limit
_UNKNOWN = 1e4  # a log ratio beyond any real one, even when averaged with a real one
_LARGEST_LOG = 700


class Ratio(Record):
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


@dataclass(frozen=True)
class _Savings:
    """Per task, the control's mean log minus the arm's. NaN if an amount is unknown."""

    logs: Floats

    @property
    def known(self) -> Floats:
        return self.logs[~np.isnan(self.logs)]

    def filled(self, sign: int) -> Floats:
        return np.nan_to_num(self.logs, nan=sign * _UNKNOWN)

    def interval(self, alpha: float) -> Interval:
        return lower_limit(self.filled(-1), alpha / 2), -lower_limit(-self.filled(1), alpha / 2)

    def cautious_p(self, p: float) -> float:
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
    amounts = amounts.astype(float)
    cells = [trials["task"], trials["arm"]]
    is_known = amounts.notna().groupby(cells).all().unstack()
    logs = _logs(amounts, is_count).groupby(cells).mean().unstack().where(is_known)
    totals, zeros = amounts.groupby(cells).sum().unstack(), (amounts == 0).groupby(cells).sum().unstack()
    control = criteria.control
    # Rounded, so that equal ratios tie.
    savings = {str(arm): _Savings((logs[control] - logs[arm]).round(12).to_numpy()) for arm in logs if arm != control}
    p_values = [signed_rank_p(each.known) for each in savings.values()]
    cautious = holm([each.cautious_p(p) for each, p in zip(savings.values(), p_values, strict=True)])
    ratios = []
    for (arm, each), p, p_adjusted, cautious_p in zip(savings.items(), p_values, holm(p_values), cautious, strict=True):
        known, both = each.known, is_known[arm] & is_known[control]
        total, control_total = (float(totals[name][both].sum()) for name in (arm, control))
        adjusted = each.interval(criteria.level / len(savings))
        ratios.append(
            Ratio(
                arm=arm,
                control=control,
                test="exact signed-rank" if is_exact(known) else "signed-rank",
                tasks=known.size,
                incomplete_tasks=each.logs.size - known.size,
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
                direction=direction_of(adjusted, True, each.is_ahead) if cautious_p <= criteria.level else "not_shown",
                margin=criteria.margin_verdict(adjusted, log1p),
            )
        )
    return tuple(ratios)


def _logs(amounts: "pd.Series[float]", is_count: bool) -> "pd.Series[float]":
    if is_count:
        return pd.Series(np.log1p(amounts))
    # Adding 1 to money or time would make the ratio depend on the unit.
    positive = amounts[amounts > 0]
    return pd.Series(np.log(amounts.clip(lower=positive.min() / 2 if len(positive) else 1)))


def _ratio(saving: float) -> float | None:
    if abs(saving) > _LARGEST_LOG:
        return 0.0 if saving > 0 else None
    return portable(exp(-saving))


def _ratios(savings: Interval) -> RatioInterval:
    return _ratio(savings[1]) or 0.0, _ratio(savings[0])
