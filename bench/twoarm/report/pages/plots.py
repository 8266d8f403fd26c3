"""Works out what the plots show. The page and the figure files both draw the result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from twoarm.report.numbers.arms import Analysis
from twoarm.report.pages.parts import Bars, Plot, PlotRow
from twoarm.report.pages.wording import TIMES, confidence, estimate_of, for_similar_tasks, interval_of, margin_size
from twoarm.scoring.outcomes import Outcome, Rate
from twoarm.stats.rates import Comparison
from twoarm.stats.ratios import Ratio

# How far an axis may reach each way, with a tick halfway.
_POINTS = (2, 4, 10, 20, 30, 40, 60, 80, 100)
_RATIOS = (1.1**2, 1.25**2, 1.5**2, 4, 9, 25, 100)


@dataclass(frozen=True)
class _Axis:
    """An axis of points, for a rate, or of logarithms, for a ratio. No difference is at 0."""

    relation: str  # to the control, for the caption
    sides: tuple[str, str]
    reaches: Sequence[float]
    scale: Callable[[float], float]  # from a margin to a distance on the axis
    tick: Callable[[float], str]


def outcome_bars(analysis: Analysis) -> Bars:
    """How each arm's trials ended. A kind of ending that no arm had is left out."""
    arms = analysis.arms.values()
    has_claims = any(arm.false_fixed for arm in arms)
    parts = {
        ("resolved", "Resolved"): [arm.resolved for arm in arms],
        ("false", 'Unresolved, with a false "fixed"'): [arm.false_fixed or 0 for arm in arms],
        ("unresolved", "Other unresolved" if has_claims else "Unresolved"): [
            arm.unresolved - (arm.false_fixed or 0) for arm in arms
        ],
        ("missing", "Missing"): [arm.missing for arm in arms],
    }
    shown = {kind: counts for kind, counts in parts.items() if any(counts)}
    by_arm = [(name, tuple(counts[place] for counts in shown.values())) for place, name in enumerate(analysis.arms)]
    return Bars(list(shown), by_arm)


def deciding_plots(analysis: Analysis) -> list[Plot]:
    """A plot of the primary outcome, and one of each other outcome in `no_worse`."""
    margins = {analysis.primary: analysis.registered_margin}
    margins |= {name: margin for name, margin in analysis.no_worse.items() if name not in margins}
    return [plot for name, margin in margins.items() if (plot := _plot(analysis, [name], margin))]


def amount_plot(analysis: Analysis) -> Plot | None:
    return _plot(analysis, list(analysis.ratios), None)


def _plot(analysis: Analysis, names: Sequence[str], margin: float | None) -> Plot | None:
    """Each arm's estimate and interval, for one rate or for any amounts. None if there are no comparisons."""
    outcomes = [analysis.outcome(name) for name in names]
    found = [(outcome, each) for outcome in outcomes for each in analysis.comparisons_of(outcome.name)]
    if not found:
        return None
    axis = _axis(outcomes[0], analysis.control)
    band = axis.scale(margin or 0)
    wider = [for_similar_tasks(each) for _, each in found if each.pairs]
    drawn = [*(each for _, each in found), *wider]
    shown = [abs(value) for each in drawn for value in _values(each) if value and math.isfinite(value)]
    reach = next((each for each in axis.reaches if each >= 1.02 * max([band, *shown])), axis.reaches[-1])
    notes = ["The dot is what was measured. The true value is probably somewhere on the line, which is the interval."]
    if wider:
        notes.append("The line for these tasks says nothing about any others.")
    low, high = 0.5 - band / reach / 2, 0.5 + band / reach / 2
    size = margin_size(outcomes[0], margin or 0)
    if margin and names[0] == analysis.primary:
        notes.append(f"In the shaded band, a difference is under {size}: too small to matter.")
    elif margin:
        notes = [f"To be adopted, an arm's line must stay in the shaded band: under {size} worse."]
        low, high = (low, 1) if axis.sides[0] == "worse" else (0, high)

    def label(outcome: Outcome, arm: str) -> str:
        if len(outcomes) == 1:
            return arm
        return f"{outcome.label}, {arm}" if len(analysis.arms) > 2 else outcome.label

    return Plot(
        title=f"{outcomes[0].label if len(outcomes) == 1 else 'Each amount'} {axis.relation}",
        interval=f"{confidence(analysis.level)} interval",
        note=" ".join(notes),
        rows=[row for outcome, each in found for row in _rows(label(outcome, each.arm), each, reach)],
        ticks=[axis.tick(reach * step / 2) for step in range(-2, 3)],
        sides=axis.sides,
        band=(low, high) if margin else None,
    )


def _axis(outcome: Outcome, control: str) -> _Axis:
    if isinstance(outcome, Rate):
        return _Axis(
            relation=f'against "{control}", in percentage points',
            sides=("worse", "better") if outcome.better == "more" else ("better", "worse"),
            reaches=_POINTS,
            scale=lambda margin: 100 * margin,
            tick=lambda points: f"{points:+g}" if points else "0",
        )
    return _Axis(
        relation=f'on the typical task, as a multiple of "{control}"',
        sides=("better", "worse"),
        reaches=[math.log(ratio) for ratio in _RATIOS],
        scale=math.log1p,
        tick=lambda log: f"{math.exp(log):.3g}{TIMES}" if log > 0 else f"{math.exp(log):.2g}{TIMES}",
    )


def _rows(label: str, found: Comparison | Ratio, reach: float) -> list[PlotRow]:
    """Its row, and under `these_tasks` one more for the wider interval."""
    if not found.pairs:
        return [_row(label, found, reach)]
    wider = for_similar_tasks(found)
    below = replace(_row(f"{label}, similar tasks", wider, reach), text=interval_of(wider), estimate=None)
    return [_row(f"{label}, these tasks", found, reach), below]


def _row(label: str, found: Comparison | Ratio, reach: float) -> PlotRow:
    estimate, low, high = _values(found)
    return PlotRow(
        label=label,
        text=f"{estimate_of(found)} ({interval_of(found).removesuffix(' points')})",
        estimate=None if estimate is None or abs(estimate) > reach else 0.5 + estimate / reach / 2,
        low=min(1, 0.5 + low / reach / 2),
        high=max(0, 0.5 + high / reach / 2),
    )


def _values(found: Comparison | Ratio) -> tuple[float | None, float, float]:
    """The estimate and the limits, in points or as logarithms."""
    if isinstance(found, Comparison):
        low, high = found.interval_adjusted
        return None if found.difference is None else 100 * found.difference, 100 * low, 100 * high
    least, most = found.interval_adjusted
    estimate = math.log(found.ratio) if found.ratio else None
    return estimate, math.log(least) if least else -math.inf, math.log(most) if most else math.inf
