"""What the plots show. The page and the figure files both draw these."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from twoarm.report.numbers.arms import Analysis
from twoarm.report.pages.wording import OUTCOMES, TIMES, confidence, estimate_of, interval_of
from twoarm.scoring.outcomes import RATE_OUTCOMES, Outcome
from twoarm.stats.rates import Comparison
from twoarm.stats.ratios import Ratio

# How far an axis may reach each way, with a tick halfway.
_POINTS = (2, 4, 10, 20, 30, 40, 60, 80, 100)
_RATIOS = (1.1**2, 1.25**2, 1.5**2, 4, 9, 25, 100)


@dataclass(frozen=True)
class Row:
    """Places run from 0 to 1 along the axis, with no difference at 0.5. One outside that range runs off it."""

    label: str
    text: str
    estimate: float | None
    low: float
    high: float


@dataclass(frozen=True)
class Plot:
    caption: str
    rows: Sequence[Row]
    ticks: Sequence[str]  # evenly spaced
    sides: tuple[str, str]
    margin: float | None  # how far its band reaches from 0.5


@dataclass(frozen=True)
class Bars:
    kinds: Sequence[tuple[str, str]]  # each a code and its label
    rows: Sequence[tuple[str, Sequence[int]]]


def outcome_bars(analysis: Analysis) -> Bars:
    arms = analysis.arms.values()
    has_claims = any(arm.false_fixed for arm in arms)
    parts = {
        ("resolved", "Resolved"): [arm.resolved for arm in arms],
        ("false", 'Unresolved, but said "fixed"'): [arm.false_fixed or 0 for arm in arms],
        ("unresolved", "Other unresolved" if has_claims else "Unresolved"): [
            arm.unresolved - (arm.false_fixed or 0) for arm in arms
        ],
        ("missing", "Not checked"): [arm.missing for arm in arms],
        ("pending", "Pending"): [arm.pending for arm in arms],
    }
    shown = {kind: counts for kind, counts in parts.items() if any(counts)}
    return Bars(list(shown), list(zip(analysis.arms, zip(*shown.values(), strict=True), strict=True)))


def effect_plot(analysis: Analysis, outcomes: Sequence[Outcome]) -> Plot | None:
    """The outcomes are one rate, or any amounts."""
    found = [(outcome, each) for outcome in outcomes for each in analysis.of(outcome)]
    if not found:
        return None
    is_rate, name = (
        outcomes[0] in RATE_OUTCOMES,
        OUTCOMES[outcomes[0]] if len(outcomes) == 1 else "The typical task's amount",
    )
    margin = analysis.registered_margin if list(outcomes) == [analysis.primary] else None
    band = 0 if not margin else 100 * margin if is_rate else math.log1p(margin)
    widest = max(
        [band, *(abs(value) for _, each in found for value in _values(each) if value and math.isfinite(value))]
    )
    reaches = _POINTS if is_rate else [math.log(ratio) for ratio in _RATIOS]
    reach = next((each for each in reaches if each >= 1.02 * widest), reaches[-1])
    ticks = [reach * step / 2 for step in range(-2, 3)]
    rows = []
    for outcome, each in found:
        estimate, low, high = _values(each)
        labels = [OUTCOMES[outcome]] * (len(outcomes) > 1) + [each.arm] * (len(outcomes) == 1 or len(analysis.arms) > 2)
        rows.append(
            Row(
                label=", ".join(labels),
                text=f"{estimate_of(each)} ({interval_of(each).removesuffix(' points')})",
                estimate=None if estimate is None or abs(estimate) > reach else 0.5 + estimate / reach / 2,
                low=min(1, 0.5 + low / reach / 2),
                high=max(0, 0.5 + high / reach / 2),
            )
        )
    relation = (
        f'minus that of "{analysis.control}", in points'
        if is_rate
        else f'as a multiple of that of "{analysis.control}"'
    )
    shaded = f" The shaded band is the margin of {100 * margin:g}{' points' if is_rate else '%'}." if margin else ""
    return Plot(
        caption=f"{name} {relation}, with its {confidence(analysis.level)} interval.{shaded}",
        rows=rows,
        ticks=[
            f"{tick:+g}".replace("+0", "0")
            if is_rate
            else f"{math.exp(tick):.3g}{TIMES}"
            if tick > 0
            else f"{math.exp(tick):.2g}{TIMES}"
            for tick in ticks
        ],
        sides=("worse", "better")
        if outcomes[0] == "resolved"
        else ("better", "worse")
        if is_rate
        else ("less", "more"),
        margin=band / reach / 2 if margin else None,
    )


def _values(found: Comparison | Ratio) -> tuple[float | None, float, float]:
    """The estimate and the limits, in points or as logarithms."""
    if isinstance(found, Comparison):
        low, high = found.interval_adjusted
        return None if found.difference is None else 100 * found.difference, 100 * low, 100 * high
    least, most = found.interval_adjusted
    estimate = math.log(found.ratio) if found.ratio else None
    return estimate, math.log(least) if least else -math.inf, math.log(most) if most else math.inf
