"""The size of a new study that would decide an undecided arm, by the noise that this one has shown."""

from dataclasses import dataclass
from math import ceil, log, pi, prod, sqrt

from scipy.stats import norm

from twoarm.protocol.schema import Plan
from twoarm.report.numbers.arms import Analysis, ArmVerdict, gain_of, units_of
from twoarm.scoring.outcomes import Amount, Rate
from twoarm.stats import power as exact
from twoarm.stats.rates import Comparison
from twoarm.stats.ratios import Ratio

# Round numbers, since more digits would claim more than is known.
_SIZES = (*range(2, 20), *range(20, 100, 5), *range(100, 300, 10), *range(300, 1000, 50), *range(1000, 10_001, 500))
_SMALL_RATE, _SMALL_AMOUNT = 0.1, 0.2  # differences that matter, where no margin says so
_LARGE = 0.2  # a greater difference is not taken on trust from a study that could not show it
_USUAL_DEVIATION, _LEAST_DEVIATION = 0.5, 0.05  # of the logarithm of an amount


@dataclass(frozen=True)
class NextStudy:
    """A study of one arm and the control. It has the planned power if the true difference is `effect`."""

    effect: float  # on the primary outcome, as a margin is given
    margin: float | None  # with one, it also has that power if there is no difference
    alike_on: tuple[str, ...]  # the outcomes in `no_worse`, on which the arms are taken to be alike
    units: int | None  # tasks, or under `these_tasks` pairs. None if it takes more than can be computed
    repeats: int  # in each unit

    def repeats_on(self, tasks: int) -> int:
        """How many repeats of these tasks make as many trials."""
        return ceil((self.units or 0) * self.repeats / tasks)


def next_study(analysis: Analysis, verdict: ArmVerdict, plan: Plan) -> NextStudy:
    """It looks for the difference that was seen. If that is too small to matter, it also looks for none."""
    found, alpha = analysis.comparison(analysis.primary, verdict.arm), analysis.alpha
    small = analysis.registered_margin or (_SMALL_AMOUNT if isinstance(found, Ratio) else min(plan.effect, _SMALL_RATE))
    outcome = analysis.outcome(analysis.primary)
    seen = _estimated_gain(outcome, found)
    if abs(seen) >= small:
        shown = round(max(0, gain_of(outcome, found)[0]), 2)
        effect, margin = min(abs(seen), max(plan.effect, small, _LARGE, shown)), None
    else:
        effect, margin = small, small
    # An arm that is shown worse is rejected, whatever `no_worse` shows.
    alike_on = tuple(name for name in verdict.no_worse if name != analysis.primary and (margin or seen > 0))
    others = [(analysis.comparison(name, verdict.arm), analysis.no_worse[name]) for name in alike_on]

    def chance(units: int) -> float:
        holds = prod(_chance_no_worse(each, units, its_margin, alpha) for each, its_margin in others)
        return holds * _chance_on_primary(found, units, effect, margin, alpha)

    index = exact.least(lambda index: chance(_SIZES[index]) >= plan.power, 1, len(_SIZES) - 1)
    # An amount's noise is known only for a task with all its repeats.
    keeps_repeats = not found.pairs and any(isinstance(each, Ratio) for each in (found, *(each for each, _ in others)))
    return NextStudy(effect, margin, alike_on, index and _SIZES[index], analysis.repeats if keeps_repeats else 1)


def _estimated_gain(outcome: Rate | Amount, found: Comparison | Ratio) -> float:
    """To a whole point or percent, with more as better."""
    if isinstance(found, Ratio):
        ratio = found.ratio or 1
        return round(1 / ratio - 1 if ratio < 1 else 1 - ratio, 2)
    return round((found.difference or 0) * (1 if isinstance(outcome, Rate) and outcome.better == "more" else -1), 2)


def _chance_on_primary(
    found: Comparison | Ratio, units: int, effect: float, margin: float | None, alpha: float
) -> float:
    if isinstance(found, Ratio):
        shown = exact.ratio_power(units, effect, _deviation(found, alpha), alpha)
        return 2 * shown - 1 if margin else shown  # both limits have to lie within a margin
    discordance = min(1, effect + _noise(found))
    shown = exact.power(units, effect, discordance, alpha)
    return min(shown, exact.equivalence_power(units, margin, discordance, alpha)) if margin else shown


def _chance_no_worse(found: Comparison | Ratio, units: int, margin: float, alpha: float) -> float:
    if isinstance(found, Ratio):
        return exact.ratio_power(units, margin, _deviation(found, alpha), alpha)
    discordance = (found.wins + found.losses + 1) / (units_of(found)[1] + 2)
    return exact.non_inferiority_power(units, margin, 0, discordance, alpha)


def _noise(found: Comparison) -> float:
    """The share of units on which the arms disagree, less their difference. A few ties do not make it nothing."""
    return (2 * min(found.wins, found.losses) + 1) / (units_of(found)[1] + 2)


def _deviation(found: Ratio, alpha: float) -> float:
    """The deviation that would give this interval, in the terms of `ratio_power`."""
    low, high = found.interval
    if not (low and high):
        return _USUAL_DEVIATION
    error = log(high / low) / 2 / float(norm.isf(alpha / 2))
    return max(_LEAST_DEVIATION, error * sqrt(3 / pi * units_of(found)[1] / 2))
