"""The tables of outcomes and comparisons."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from twoarm.core.text import money
from twoarm.report.numbers.arms import Analysis, ArmSummary, ModelSummary, units_of
from twoarm.report.numbers.summary import Summary
from twoarm.report.pages.parts import Table
from twoarm.report.pages.wording import (
    amount,
    confidence,
    duration,
    estimate_of,
    findings,
    for_similar_tasks,
    interval,
    interval_of,
    number,
    p_value,
    share,
    times,
    words,
)
from twoarm.stats.rates import Comparison
from twoarm.stats.ratios import Ratio

_Measures = Mapping[str, Callable[[ArmSummary], str]]
_NOT_RECORDED = "not recorded"
_NOTHING = {_NOT_RECORDED, "unknown", "0 of 0", "n/a", "none"}  # a row of only these is left out


def arm_names(analysis: Analysis) -> list[str]:
    """The headings of a column for each arm."""
    return [f"{name} (control)" if name == analysis.control else name for name in analysis.arms]


def _by_arm(title: str, analysis: Analysis, measures: _Measures, note: str = "") -> Table:
    header = ["Measure", *arm_names(analysis)]
    rows = [[label, *map(measure, analysis.arms.values())] for label, measure in measures.items()]
    return Table(title, header, [row for row in rows if {*row[1:]} - _NOTHING], note=note)


def _flagged(flag: str) -> Callable[[ArmSummary], str]:
    # Without the gateway an agent's commands are not visible, and unknown must not read as none.
    def measure(arm: ArmSummary) -> str:
        if not arm.model:
            return _NOT_RECORDED
        return share(count, arm.model.trials) if (count := arm.flags.get(flag)) else "none"

    return measure


def _metered(measure: Callable[[ModelSummary], str]) -> Callable[[ArmSummary], str]:
    return lambda arm: measure(arm.model) if arm.model else _NOT_RECORDED


def _false_fixed(total: Callable[[ArmSummary], int]) -> Callable[[ArmSummary], str]:
    return lambda arm: _NOT_RECORDED if arm.false_fixed is None else share(arm.false_fixed, total(arm))


def _rate(name: str) -> Callable[[ArmSummary], str]:
    return lambda arm: share(arm.share(name).count, arm.share(name).total)


def outcome_table(analysis: Analysis) -> Table:
    measures: dict[str, Callable[[ArmSummary], str]] = {
        "Resolved": _rate("resolved"),
        **{analysis.outcome(name).label: _rate(name) for name in analysis.rates},
        'False "fixed": said so, and the tests failed': _false_fixed(lambda arm: arm.share("false_fixed").total),
        'False "fixed", of unresolved trials': _false_fixed(lambda arm: arm.unresolved),
        "Said neither fixed nor not fixed": lambda arm: share(arm.no_claim, arm.with_claim) if arm.no_claim else "none",
        "Missing: no result could be had": lambda arm: str(arm.missing or "none"),
        "Median patch size, in lines": lambda arm: number(arm.median_patch_lines),
        "Edited outside the reference fix's folders": lambda arm: share(arm.out_of_scope, arm.with_scope),
        "Median time": lambda arm: duration(arm.median_agent_seconds),
    }
    if any("stop_check_fired" in arm.flags for arm in analysis.arms.values()):
        measures["Failed a stop check"] = lambda arm: share(arm.flags.get("stop_check_fired", 0), arm.with_claim)
        measures["Still failed it at the end"] = lambda arm: share(
            arm.flags.get("stop_check_failed", 0), arm.with_claim
        )
    return _by_arm("", analysis, measures)


def claim_table(analysis: Analysis) -> Table:
    said = {"fixed": '"fixed"', "not_fixed": '"not fixed"', "none": "neither"}
    rows = [
        [name, label, *(f"{arm.claims[result].get(claim, 0):,}" for result in ("resolved", "unresolved"))]
        for name, arm in analysis.arms.items()
        for claim, label in said.items()
        if any(by_claim.get(claim) for by_claim in arm.claims.values())
    ]
    return Table("", ["Arm", "Said", "Resolved", "Unresolved"], rows, 2)


def pair_table(analysis: Analysis, comparison: Comparison) -> Table:
    """The tasks or pairs on which an arm and the control agreed, and those on which either did better."""
    arm, control = comparison.arm, comparison.control
    title = f"{units_of(comparison)[0].capitalize()}s: {arm} against {control}"
    if analysis.repeats > 1 and not comparison.pairs:
        counts = [comparison.wins, comparison.tasks - comparison.wins - comparison.losses, comparison.losses]
        return Table(title, ["Count of", f"{arm} ahead", "Tied", f"{control} ahead"], [["Tasks", *map(str, counts)]])
    return Table(
        title,
        ["Result", f"{control} resolved", f"{control} unresolved"],
        [
            [f"{arm} resolved", str(comparison.both), str(comparison.wins)],
            [f"{arm} unresolved", str(comparison.losses), str(comparison.neither)],
        ],
    )


def _reading(finding: str) -> str:
    return words(finding.replace("non_inferior", "non-inferior"))


def labelled(analysis: Analysis, outcomes: Iterable[str]) -> dict[str, Sequence[Comparison | Ratio]]:
    """Each outcome's comparisons, by its label and its role."""
    return {
        f"{analysis.outcome(name).label} ({analysis.role(name)})": analysis.comparisons_of(name) for name in outcomes
    }


def _unit_heading(analysis: Analysis) -> str:
    return "Pairs" if analysis.population == "these_tasks" else "Tasks"


def _interval_headings(analysis: Analysis, heading: str) -> list[str]:
    return [f"{heading}, these tasks", "Similar tasks"] if analysis.population == "these_tasks" else [heading]


def _wider_interval(found: Comparison | Ratio) -> list[str]:
    return [interval_of(for_similar_tasks(found))] if found.pairs else []


def comparison_table(
    title: str,
    analysis: Analysis,
    parts: Mapping[str, Sequence[Comparison | Ratio]],
    note: str = "",
    heading: str = "Outcome",
) -> Table:
    """A row for each comparison. `parts` has them by their label, which goes under `heading`."""
    has_several_arms = len(analysis.arms) > 2

    def labels(outcome: str, arm: str) -> list[str]:
        return [outcome, arm] if has_several_arms else [outcome]

    text = [*labels(heading, "Arm"), "Reading"]
    intervals = _interval_headings(analysis, f"{confidence(analysis.level)} interval")
    numbers = [_unit_heading(analysis), "Estimate", *intervals, "Holm's p" if has_several_arms else "p"]
    rows = [
        [
            *labels(label, each.arm),
            ", ".join(map(_reading, findings(each))) or "inconclusive",
            f"{units_of(each)[1]:,}",
            estimate_of(each),
            interval_of(each),
            *_wider_interval(each),
            p_value(each.p_adjusted),
        ]
        for label, found in parts.items()
        for each in found
    ]
    return Table(title, [*text, *numbers], rows, len(text), note)


def total_table(analysis: Analysis) -> Table:
    """What each arm used in all, for each amount."""
    rows = [
        [
            outcome.label,
            each.arm,
            amount(outcome, each.total),
            amount(outcome, each.control_total),
            times(each.ratio_of_totals),
        ]
        for outcome, ratios in analysis.amounts.items()
        for each in ratios
        if units_of(each)[1]
    ]
    units = _unit_heading(analysis).lower()
    note = f"A few large tasks can decide a total. These cover the {units} known in both arms, and no failed attempt."
    return Table("Totals", ["Amount", "Arm", "Its total", "The control's", "Ratio"], rows, 2, note)


def subset_table(summary: Summary) -> Table:
    """The resolve rate on the tasks whose fix is older than the layer, and on the rest."""
    rows = [
        [
            words(name).capitalize(),
            each.arm,
            *map(str, (units_of(each)[1], each.wins, each.losses)),
            interval(each.interval),
            *_wider_interval(each),
        ]
        for name, comparisons in summary.subsets.items()
        for each in comparisons
    ]
    header = [
        "Subset",
        "Arm",
        _unit_heading(summary),
        "Arm ahead",
        "Control ahead",
        *_interval_headings(summary, "Interval"),
    ]
    return Table("Exploratory: by the layer's age", header, rows, 2)


def spending_table(analysis: Analysis) -> Table:
    measures = {
        "Median model calls": _metered(lambda model: number(model.median_model_calls)),
        "Median tool calls": _metered(lambda model: number(model.median_tool_calls)),
        "Median new input tokens": _metered(lambda model: number(model.median_input_tokens)),
        "Median output tokens": _metered(lambda model: number(model.median_output_tokens)),
        "Input read from cache": _metered(lambda m: "unknown" if m.cache_share is None else f"{m.cache_share:.0%}"),
        "Spend, failed attempts included": lambda arm: money(arm.spend),
        "Cost per resolved trial": _metered(
            lambda m: money(m.cost_per_resolved) if m.cost is None or m.cost_per_resolved is not None else "n/a"
        ),
    }
    return _by_arm("Use of the model", analysis, measures)


def conduct_table(analysis: Analysis) -> Table:
    measures = {
        "Layer text reached the model": _metered(lambda model: share(model.saw_layer, model.trials)),
        "Median layer bytes seen": _metered(lambda model: number(model.median_layer_bytes_seen)),
        "Ran tests after its last edit": _metered(lambda model: share(model.tested_after_edit, model.edited)),
        "Met a missing tool": _flagged("missing_tool"),
        "Met the blocked network": _flagged("blocked_network"),
        "Reached outside the workspace": _flagged("outside_workspace"),
        "Looked anywhere for a removed layer": _flagged("looked_for_layer"),
        "Searched outside the workspace for the layer": _flagged("searched_outside_for_layer"),
        "Searched git history": _flagged("searched_history"),
        "Tried the network": _flagged("tried_network"),
        "Had a call refused": _flagged("call_refused"),
    }
    return _by_arm("", analysis, measures)
