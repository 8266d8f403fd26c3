"""The sequential design's stopping rule, and its exact size and power."""

from dataclasses import dataclass
from math import ceil, sqrt

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.signal import fftconvolve
from scipy.stats import binom, norm

from twoarm.stats.power import most_against, table_chances

_SHARES_OF_ALPHA = (0.02, 0.08, 0.2, 0.4, 0.9)
_FUTILE_BELOW = 0.2  # the chance of still showing a difference, if the planned effect is real


@dataclass(frozen=True)
class StoppingRule:
    """When a sequential run stops, for a difference or for futility. Looks count from 0 here."""

    looks: tuple[int, ...]
    levels: tuple[float, ...]
    alpha: float
    effect: float
    discordance: float

    def leads(self, look: int, wins: ArrayLike, losses: ArrayLike) -> NDArray[np.bool_]:
        """Whether the wins outnumber the losses by enough to stop."""
        allowed = most_against(2 * self.looks[look], self.levels[look])
        return np.asarray(np.less_equal(losses, allowed[np.add(wins, losses)]))

    def is_futile(self, look: int, wins: ArrayLike, losses: ArrayLike) -> NDArray[np.bool_]:
        """Whether a difference is now unlikely to be shown, even if the planned effect is real."""
        left = self.looks[-1] - self.looks[look]
        needed = 1 + norm.isf(self.alpha / 2) * np.sqrt(np.add(wins, losses) + left * self.discordance)
        expected = np.abs(np.subtract(wins, losses)) + left * self.effect
        spread = sqrt(left * (self.discordance - self.effect**2))
        return np.asarray(expected - needed < norm.ppf(_FUTILE_BELOW) * spread)

    def power_and_tasks(self, effect: float, discordance: float) -> tuple[float, float]:
        """At a true effect: the chance of showing the arm ahead, and the mean number of tasks run."""
        going = np.ones((1, 1))  # by wins and losses
        shown, mean_tasks, done = 0.0, 0.0, 0
        for look, tasks in enumerate(self.looks):
            added = np.arange(tasks - done + 1)
            mean_tasks += (tasks - done) * float(going.sum())
            going = fftconvolve(going, table_chances(tasks - done, added[:, None], added, effect, discordance))
            wins, losses = np.ogrid[: tasks + 1, : tasks + 1]
            leads = self.leads(look, wins, losses)
            shown += float(going[leads].sum())
            going[leads | leads.T | self.is_futile(look, wins, losses)] = 0
            done = tasks
        return min(1.0, max(0.0, shown)), mean_tasks


def looks_and_levels(
    tasks: int, alpha: float, round_size: int = 1, *, in_the_limit: bool = False
) -> tuple[tuple[int, ...], tuple[float, ...], float]:
    """The tasks done by each look, the level of each, and their worst-case size. Looks fall on whole rounds.

    The last level is lowered until the size is at most alpha, which is always possible, since the earlier levels add
    up to less. Under five rounds, looks that coincide are one.

    The exact size is for a test of no difference on tasks that are alike. With `in_the_limit` the size must also hold
    for normal data, so that no level relies on how that one test's counts happen to fall.
    """
    count, rounds = len(_SHARES_OF_ALPHA), tasks // round_size
    levels = {
        round_size * ceil(look * rounds / count): _tidy(share * alpha) for look, share in enumerate(_SHARES_OF_ALPHA, 1)
    }
    # Tables are indexed by the smaller count and by the other's lead. Leads past these have a chance
    # under 1e-10, and count as rejections.
    behind, lead = np.ogrid[: tasks // 2 + 1, : min(tasks, 7 * ceil(sqrt(tasks))) + 2]
    discordant = np.minimum(2 * behind + lead, tasks + 1)
    kept = _share_not_stopped(levels, behind, lead) * binom.pmf(behind, discordant, 0.5) * np.where(lead, 2, 1)
    # Even steps in this angle are even steps in standard deviations, of which there are about 3 * sqrt(tasks).
    discordances = np.sin(np.linspace(0, np.pi / 2, 1000)) ** 2
    chances = binom.pmf(np.arange(tasks + 1), tasks, discordances[:, None])
    while True:
        survives = behind > most_against(tasks + 1, levels[tasks])[discordant]
        by_discordant = np.bincount(discordant.ravel(), (kept * survives).ravel())[: tasks + 1]
        size = max(_normal_size(levels) if in_the_limit else 0.0, float((chances @ (1 - by_discordant)).max()))
        if size <= alpha:
            return tuple(levels), tuple(levels.values()), size
        levels[tasks] = _tidy(levels[tasks] - alpha / 100)


def _normal_size(levels: dict[int, float]) -> float:
    """The chance that a sum of standard normals is significant at any look."""
    nodes, weights = np.polynomial.legendre.leggauss(64)
    sums, chances, done = np.zeros(1), np.ones(1), 0
    for tasks, level in levels.items():
        edge = norm.isf(level / 2) * sqrt(tasks)
        chances = edge * weights * (norm.pdf(edge * nodes[:, None], sums, sqrt(tasks - done)) @ chances)
        sums, done = edge * nodes, tasks
    return 1 - float(chances.sum())


def _share_not_stopped(
    levels: dict[int, float], behind: NDArray[np.int_], lead: NDArray[np.int_]
) -> NDArray[np.float64]:
    """Of the orders of wins, losses and ties that end in each table, the share that reach the last look.

    All those orders are equally likely whatever the discordance, so one pass serves for every value of it.
    """
    tasks = max(levels)
    share = np.zeros((behind.size, lead.size))
    share[0, 0] = 1
    ahead, discordant = (behind + lead).astype(float), 2 * behind + lead
    for done in range(1, tasks + 1):
        rows = done // 2 + 1
        before = share[:rows]
        after = np.maximum(done - discordant[:rows], 0) * before  # the latest task was a tie
        after[:, 1:] += ahead[:rows, 1:] * before[:, :-1]  # it went to the leader
        to_other = behind[1:rows] * before[:-1, 1:]
        after[1:, :-1] += to_other
        after[1:, 0] += to_other[:, 0]  # level now, so either side may have led
        share[:rows] = after / done
        if done in levels and done < tasks:
            share[behind <= most_against(done, levels[done])[np.minimum(discordant, done)]] = 0
    return share


def _tidy(level: float) -> float:
    return float(f"{level:.6g}")
