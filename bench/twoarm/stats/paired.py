"""Exact tests and intervals for per-task differences.

Rates take the sign-flip test and Gaffke's limits. Amounts take the signed-rank test and the Hodges-Lehmann estimate.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from math import floor, inf, sqrt

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import brentq
from scipy.stats import norm, rankdata, wilcoxon
from statsmodels.stats.contingency_tables import mcnemar

from twoarm.core.storage import Record

Floats = NDArray[np.float64]
_MOST_IN_A_RACE = 100  # its cost grows with the square
MOST_EXACT = 500  # tasks. The cost grows with the cube, and by here the normal approximation is as good


class OverPairs(Record):
    """What a comparison adds under `these_tasks`, where it counts pairs: two arms' trials of one task and repeat."""

    complete: int  # these, in place of the complete tasks, give the counts, the estimate and `p`
    incomplete: int
    interval_for_similar_tasks: tuple[float, float | None]  # the adjusted one, with the task as the unit


def sign_flip_p(differences: Sequence[int]) -> float:
    """The two-sided p for differences in counts. With one repeat it is that of the exact McNemar test."""
    sizes = [abs(difference) for difference in differences if difference]
    if len(set(sizes)) <= 1:
        wins = sum(difference > 0 for difference in differences)
        return min(1.0, float(mcnemar([[0, wins], [len(sizes) - wins, 0]], exact=True).pvalue))
    smaller_side = (sum(sizes) - abs(sum(differences))) // 2
    return min(1.0, 2 * float(_chances_of_totals(sizes, smaller_side).sum()))


def _chances_of_totals(sizes: Iterable[int], most: int) -> Floats:
    """If a coin decides whether each size counts, the chance of each total from 0 to `most`."""
    chances = np.zeros(most + 1)
    chances[0] = 1
    for size in sizes:
        chances[size:] += chances[: max(0, most + 1 - size)].copy()
        chances /= 2
    return chances


def lower_limit(differences: ArrayLike, tail: float) -> float:
    """Gaffke's bound on the mean of values in [-1, 1]: the `tail` quantile of their mean under flat
    Dirichlet weights, with one more value at -1."""
    values = np.append(np.asarray(differences, dtype=float), -1.0)
    if values.max() == -1:
        return -1.0
    chance_at_most = chance_by_race if values.size <= _MOST_IN_A_RACE else chance_by_inversion
    return float(brentq(lambda mean: chance_at_most(values, mean) - tail, -1, values.max(), xtol=1e-12))


def upper_limit(differences: ArrayLike, tail: float) -> float:
    return -lower_limit(-np.asarray(differences, dtype=float), tail)


def chance_by_race(values: Floats, mean: float) -> float:
    """The chance that the Dirichlet-weighted mean of `values` is at most `mean`.

    Such weights are normalised exponentials, so this is a race between two queues of exponential
    waits, whose means are the distances above and below `mean`. It asks whether the upper queue ends first.
    """
    above, below = values[values > mean] - mean, mean - values[values < mean]
    if not below.size or not above.size:
        return 1.0 if not above.size else 0.0
    # racing[i] is the chance that both queues are still going, with i of the ended waits in the upper one.
    racing = np.zeros(above.size)
    racing[0] = 1
    chance = 0.0
    for ended in range(above.size + below.size - 1):
        first, last = max(0, ended - below.size + 1), min(ended, above.size - 1) + 1
        upper, lower = above[first:last], below[ended - last + 1 : ended - first + 1][::-1]
        moved = racing[first:last] * lower / (upper + lower)
        racing[first:last] -= moved
        if last == above.size:
            chance, moved = chance + moved[-1], moved[:-1]
        racing[first + 1 : first + 1 + moved.size] += moved
    return float(chance)


def chance_by_inversion(values: Floats, mean: float) -> float:
    """The same chance for many values, few of them distinct, from the characteristic function of the
    difference between the two queues (Gil-Pelaez's formula, by the midpoint rule)."""
    distances, counts = np.unique(values - mean, return_counts=True)
    centre, reach = float(counts @ distances), 40 * float(np.sqrt(counts @ distances**2))
    if distances[0] >= 0 or distances[-1] <= 0 or abs(centre) > reach:
        return float(centre <= 0)
    steps = np.arange(8192) + 0.5
    points = steps * 2 * np.pi / (abs(centre) + reach)
    characteristic = np.exp(-(np.log(1 - 1j * np.outer(points, distances)) * counts).sum(axis=1))
    return 0.5 - float((characteristic.imag / steps).sum()) / np.pi


def is_exact(values: Floats) -> bool:
    """Whether the signed-rank p is enumerated. A few values among many zeros are: they are far from normal."""
    return int(np.count_nonzero(values)) ** 2 * values.size <= MOST_EXACT**3


def signed_rank_p(values: Floats) -> float:
    """The two-sided p of Wilcoxon's signed-rank test.

    Ties share their mean rank, and zeros take ranks but no side (Pratt's method).
    scipy's exact method allows for neither.
    """
    if not values.any():
        return 1.0
    if not is_exact(values):
        return float(wilcoxon(values, zero_method="pratt", correction=True, method="approx").pvalue)
    ranks = (2 * rankdata(np.abs(values))).astype(int)
    smaller_side = int(min(ranks[values > 0].sum(), ranks[values < 0].sum()))
    return min(1.0, 2 * float(_chances_of_totals(ranks[values != 0], smaller_side).sum()))


def hodges_lehmann(values: Floats) -> float:
    """The median of the means of all pairs of values, each value also paired with itself."""
    pairs = values.size * (values.size + 1) // 2
    return (_pair_mean(values, (pairs + 1) // 2) + _pair_mean(values, pairs // 2 + 1)) / 2


def signed_rank_limit(values: Floats, tail: float) -> float:
    """The lower confidence limit of the Hodges-Lehmann estimate.

    With ties it covers at least as often as without, provided that the limit itself counts as inside.
    """
    place = _place_of_limit(values.size, tail)
    return _pair_mean(values, place) if place else -inf


@cache
def _place_of_limit(count: int, tail: float) -> int:
    """The limit's place among the means of pairs, or 0 if there are too few values for any limit."""
    middle = count * (count + 1) / 4
    if count > MOST_EXACT:
        return floor(middle + 0.5 - norm.isf(tail) * sqrt(middle * (2 * count + 1) / 6))
    return int((_chances_of_totals(range(1, count + 1), int(middle)).cumsum() <= tail).sum())


def _pair_mean(values: Floats, place: int) -> float:
    """The `place`th smallest mean of a pair, found by counting, since there are too many pairs to list."""
    ordered = np.sort(values)
    low, high = float(ordered[0]), float(ordered[-1])
    for _ in range(64):
        middle = (low + high) / 2
        partners = np.searchsorted(ordered, 2 * middle - ordered, side="right") - np.arange(ordered.size)
        low, high = (low, middle) if partners[partners > 0].sum() >= place else (middle, high)
    return round(high, 10)
