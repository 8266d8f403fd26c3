"""Exact power of the paired test and interval, for a yes-or-no outcome with one trial for each task and arm.

`effect` is the true difference in rate, and `discordance` the share of tasks on which the arms disagree.
Under `these_tasks`, each repeat of a task counts as a task here.
With several comparisons, each is held to an equal share of alpha.
"""

from bisect import bisect_left
from collections.abc import Callable
from math import log1p, pi, sqrt

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import gammaln
from scipy.stats import binom, nbinom, nct, norm, t

from twoarm.core.errors import BadInput

MAX_TASKS = 10_000
DEFAULT_DISCORDANCE = 0.2
TARGET_POWER = 0.8
_NEGLIGIBLE = 1e-12


def power(
    tasks: int, effect: float, discordance: float = DEFAULT_DISCORDANCE, alpha: float = 0.05, comparisons: int = 1
) -> float:
    """The chance of showing a difference in the right direction."""
    check_tasks(tasks)
    check_effect(effect, discordance)
    shown = _chance_shown(tasks, effect, discordance, _level(alpha, comparisons))
    return min(1.0, float(binom.pmf(np.arange(tasks + 1), tasks, discordance) @ shown))


def detectable_effect(
    tasks: int,
    discordance: float = DEFAULT_DISCORDANCE,
    alpha: float = 0.05,
    comparisons: int = 1,
    target: float = TARGET_POWER,
) -> float | None:
    """The least effect with the target power. None if no effect has it: an effect cannot exceed the discordance."""
    _check_share("power", target)

    def shortfall(effect: float) -> float:
        return target - power(tasks, effect, discordance, alpha, comparisons)

    if shortfall(discordance) > 0:
        return None
    return float(brentq(shortfall, 0, discordance, xtol=1e-7)) if shortfall(0) > 0 else 0.0


def tasks_needed(
    effect: float,
    discordance: float = DEFAULT_DISCORDANCE,
    alpha: float = 0.05,
    comparisons: int = 1,
    target: float = TARGET_POWER,
) -> int | None:
    """The first number of tasks with the target power. None if that is over MAX_TASKS."""
    check_effect(effect, discordance)
    _check_share("power", target)
    shown = _chance_shown(MAX_TASKS, effect, discordance, _level(alpha, comparisons))
    # Power does not rise evenly, so every size is tried. Each step averages over whether one more task is discordant.
    for tasks in range(1, MAX_TASKS + 1):
        shown = (1 - discordance) * shown[:-1] + discordance * shown[1:]
        if shown[0] >= target:
            return tasks
    return None


def equivalence_power(
    tasks: int, margin: float, discordance: float = DEFAULT_DISCORDANCE, alpha: float = 0.05, comparisons: int = 1
) -> float:
    """The chance that the interval lies inside the margin, when the arms are truly alike."""
    chances, is_non_inferior = _tables(tasks, margin, 0, discordance, _level(alpha, comparisons))
    return min(1.0, float(chances[is_non_inferior & is_non_inferior.T].sum()))


def non_inferiority_power(
    tasks: int, margin: float, effect: float, discordance: float, alpha: float = 0.05, comparisons: int = 1
) -> float:
    """The chance that the interval rules out a loss of the margin."""
    chances, is_non_inferior = _tables(tasks, margin, effect, discordance, _level(alpha, comparisons))
    return min(1.0, float(chances[is_non_inferior].sum()))


def ratio_power(tasks: int, change: float, deviation: float, alpha: float = 0.05, comparisons: int = 1) -> float:
    """Roughly, the chance of showing a ratio of 1 + `change`, if a trial's logarithm has this standard deviation.

    On normal data, the signed-rank test does as well as a t test with 3/pi as many tasks.
    """
    level = _level(alpha, comparisons)
    if 0.5 ** (tasks - 1) > level:
        return 0.0
    shift = log1p(change) / deviation * sqrt(3 / pi * tasks / 2)
    return float(nct.sf(t.isf(level / 2, tasks - 1), tasks - 1, shift))


def with_missing(effect: float, discordance: float, share: float) -> tuple[float, float]:
    """The effect and the discordance, once this share of trials is missing and is filled in against the arm."""
    if not share:
        return effect, discordance
    wins, losses = (discordance + effect) / 2, (discordance - effect) / 2
    # One missing trial makes a tie of a win. In a tie, just one of the two trials can make it a loss.
    wins, losses = wins * (1 - share) ** 2, losses + (1 - discordance) * share + wins * share**2
    return wins - losses, wins + losses


def least(is_enough: Callable[[int], bool], start: int, most: int) -> int | None:
    """A number from `start` to `most` that is enough when one fewer is not. None if even `most` is not enough."""
    if start > most:
        return None
    low = enough = start
    while not is_enough(enough):
        if enough == most:
            return None
        low, enough = enough + 1, min(most, 2 * enough)
    return bisect_left(range(enough), True, lo=low, key=is_enough)


def tasks_needed_for_equivalence(
    margin: float,
    discordance: float = DEFAULT_DISCORDANCE,
    alpha: float = 0.05,
    comparisons: int = 1,
    target: float = TARGET_POWER,
) -> int | None:
    """A number of tasks that has the target power when one fewer has not. None if that is over MAX_TASKS."""
    check_effect(0, discordance)
    _check_share("margin", margin)
    _check_share("power", target)

    def is_enough(tasks: int) -> bool:
        return equivalence_power(tasks, margin, discordance, alpha, comparisons) >= target

    spread = norm.isf(_level(alpha, comparisons) / 2) + norm.isf((1 - target) / 2)
    enough = int(min(MAX_TASKS, (discordance * spread**2 / margin + 4) / margin))  # a guess, to shorten the search
    while not is_enough(enough):
        if enough == MAX_TASKS:
            return None
        enough = min(MAX_TASKS, 2 * enough)
    return bisect_left(range(enough), True, lo=1, key=is_enough)


def table_chances(
    tasks: int, wins: NDArray[np.int_], losses: NDArray[np.int_], effect: float, discordance: float
) -> NDArray[np.float64]:
    """The chance of each count of wins and losses in this many tasks."""
    discordant = wins + losses
    win_share = (discordance + effect) / (2 * discordance)
    return np.asarray(binom.pmf(discordant, tasks, discordance) * binom.pmf(wins, discordant, win_share))


def most_against(tasks: int, level: float) -> NDArray[np.int_]:
    """For 0 to `tasks` discordant pairs, the most that may go the other way with exact p <= level. -1 if none."""
    discordant = np.arange(tasks + 1)
    near = np.asarray(binom.ppf(level / 2, discordant, 0.5), dtype=int)
    return np.asarray(near - (binom.cdf(near, discordant, 0.5) > level / 2))


def check_tasks(tasks: int, most: int = MAX_TASKS) -> None:
    if not 1 <= tasks <= most:
        raise BadInput(f"The number of tasks must be from 1 to {most:,}, not {tasks}.")


def check_effect(effect: float, discordance: float) -> None:
    if not 0 < discordance <= 1:
        raise BadInput(f"The discordance must be a fraction above 0 and at most 1, such as 0.2, not {discordance}.")
    if not abs(effect) <= discordance:
        raise BadInput(
            f"An effect of {effect} is impossible if the arms disagree on only {discordance} of tasks. "
            "Give the effect as a fraction, such as 0.1, that is no larger than the discordance."
        )


def _check_share(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise BadInput(f"The {name} must be a fraction between 0 and 1, not {value}.")


def _level(alpha: float, comparisons: int) -> float:
    _check_share("alpha", alpha)
    if comparisons < 1:
        raise BadInput(f"There must be at least one comparison, not {comparisons}.")
    return alpha / comparisons


def _chance_shown(tasks: int, effect: float, discordance: float, level: float) -> NDArray[np.float64]:
    """Power, given each number of discordant pairs from 0 to `tasks`."""
    loss_share = (discordance - abs(effect)) / (2 * discordance)
    return np.asarray(binom.cdf(most_against(tasks, level), np.arange(tasks + 1), loss_share))


def _tables(
    tasks: int, margin: float, effect: float, discordance: float, level: float
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """By wins and losses, for all but negligible counts: their chance, and whether they show non-inferiority."""
    check_tasks(tasks)
    check_effect(effect, discordance)
    _check_share("margin", margin)
    fewest, most = binom.interval(1 - _NEGLIGIBLE, tasks, [(discordance + effect) / 2, (discordance - effect) / 2])
    counts = np.arange(int(np.min(fewest)), int(np.max(most)) + 1)
    wins, losses = counts[:, None], counts[None, :]
    blocks = np.array_split(counts, len(counts) // 64 + 1)  # all at once would take over 100 MB
    allowed = np.concatenate([_most_losses(tasks, block, counts, margin, level / 2) for block in blocks])
    return table_chances(tasks, wins, losses, effect, discordance), losses <= allowed[:, None]


def _most_losses(
    tasks: int, wins: NDArray[np.int_], counts: NDArray[np.int_], margin: float, tail: float
) -> NDArray[np.int_]:
    """For each of `wins`, the most of `counts` as losses that keeps the lower limit above -margin.

    With only wins, ties and losses, the race in `paired` has a closed form: the chance that one negative
    binomial for the wins and one for the ties add up to no more than the losses.
    """
    steps = np.arange(counts[-1] + 1)
    by_wins = np.where(wins[:, None] > 0, nbinom.cdf(steps, np.maximum(wins, 1)[:, None], (1 - margin) / 2), 1)
    log_gamma = gammaln(np.arange(tasks + len(steps) + 1))
    fits, fails = np.full(len(wins), counts[0] - 1), np.minimum(counts[-1], tasks - wins) + 1
    while (is_open := fails - fits > 1).any():
        losses = (fits + fails) // 2
        ties = (tasks - wins - losses)[:, None]
        some = np.maximum(ties, 1)
        ways = log_gamma[some + steps] - log_gamma[some] - log_gamma[steps + 1]
        by_ties = np.where(ties > 0, np.exp(ways + some * np.log1p(-margin) + steps * np.log(margin)), steps == 0)
        left = losses[:, None] - steps
        chance = (by_ties * np.take_along_axis(by_wins, np.maximum(left, 0), axis=1) * (left >= 0)).sum(axis=1)
        fits = np.where(is_open & (chance < tail), losses, fits)
        fails = np.where(is_open & (chance >= tail), losses, fails)
    return fits
