"""What happened in each arm, and how each compares with the control. Any table of trials will do, registered or not."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from operator import not_
from typing import Annotated, Literal

import pandas as pd
from pydantic import Field

from twoarm.core.storage import Added, Record
from twoarm.scoring.outcomes import OUTCOMES, Amount, Rate, outcomes_with
from twoarm.stats.criteria import Criteria, Direction, Interval, MarginVerdict, Population
from twoarm.stats.decision import Decision, NoWorseVerdict, decision_of, no_worse_verdict
from twoarm.stats.rates import Comparison, compare_rates
from twoarm.stats.ratios import Ratio, compare_amounts

# Reported whether or not they are registered. Never add to them: earlier summaries would lack the new one, and so
# would no longer verify.
STANDARD_OUTCOMES = ("resolved", "false_fixed", "tokens", "cost", "time", "patch_lines")


@dataclass(frozen=True)
class ChosenOutcomes:
    """The outcomes that a decision rests on, and the checks that are reported beside the standard outcomes."""

    primary: str = "resolved"
    no_worse: Mapping[str, float] = field(default_factory=dict)  # each with its margin
    checks: tuple[str, ...] = ()
    model_labelled: tuple[str, ...] = ()  # of the checks

    @property
    def reported(self) -> dict[str, Rate | Amount]:
        """Those that are reported even if nothing was measured, by name."""
        known = outcomes_with(self.checks, self.model_labelled)
        return {name: known[name] for name in ("resolved", self.primary, *sorted(self.no_worse), *self.checks)}


class Share(Record):
    """How often a yes-or-no outcome was yes, among the trials in which it is known."""

    count: int
    total: int


class ModelSummary(Record):
    """An arm's use of the model, as the gateway measured it."""

    trials: int  # in which the agent ran
    median_input_tokens: float | None
    median_cached_tokens: float | None
    median_output_tokens: float | None
    median_model_calls: float | None
    median_tool_calls: float | None
    median_layer_bytes_seen: float | None
    unknown_usage: int
    cache_share: float | None
    cost: float | None
    cost_per_resolved: float | None
    edited: int
    tested_after_edit: int
    saw_layer: int


class ArmSummary(Record):
    """An arm's counts and medians."""

    scripted: bool
    trials: int
    resolved: int
    unresolved: int
    missing: int
    pending: int
    false_fixed: int | None  # unresolved, yet claimed fixed. Null for a table without claims
    claims: Mapping[str, Mapping[str, int]]  # by test result, then claim
    no_claim: int
    with_claim: int  # trials whose final message was read
    out_of_scope: int
    with_scope: int  # trials for which that is known
    median_patch_lines: float | None
    median_agent_seconds: float | None
    stops: Mapping[str, int]
    flags: Mapping[str, int]  # how many trials have each
    model: ModelSummary | None  # None for a runner with no API
    rates: Mapping[str, Share] = Field({}, exclude_if=not_)  # of registered outcomes that are not standard
    checks: Mapping[str, Share] = Field({}, exclude_if=not_)
    # With failed attempts, probes and the models that answered its checks. Null unless all of that has a price.
    spend: Annotated[float | None, Added(scoring_rules=3)]

    def share(self, rate: str) -> Share:
        """How often the yes-or-no outcome with this name was yes."""
        with_result_and_claim = sum(sum(by_claim.values()) for by_claim in self.claims.values())
        standard = {
            "resolved": Share(count=self.resolved, total=self.resolved + self.unresolved),
            "false_fixed": Share(count=self.false_fixed or 0, total=with_result_and_claim),
        }
        return {**standard, **self.rates, **self.checks}[rate]


class ArmVerdict(Record):
    """What is shown of an arm on the primary outcome and on `no_worse`, and the decision that follows."""

    arm: str
    direction: Direction
    margin: MarginVerdict | None
    no_worse: Mapping[str, NoWorseVerdict] = Field({}, exclude_if=not_)
    decision: Annotated[Decision, Added(scoring_rules=3)]


class Analysis(Record):
    """summary.json for a bare table. A registered study's has more."""

    format: Literal[1] = 1
    protocol_sha256: str | None = None
    exploratory: bool = True
    scripted: bool
    control: str
    alpha: float
    level: float  # of each adjusted interval: alpha, or a sequential look's level, shared among the arms
    registered_margin: float | None  # it applies to the primary outcome alone
    primary: str
    no_worse: Mapping[str, float] = Field({}, exclude_if=not_)  # the margins of other outcomes
    population: Annotated[Population, Added(scoring_rules=3)]
    tasks: int
    repeats: int
    pending: int
    arms: Mapping[str, ArmSummary]
    verdicts: tuple[ArmVerdict, ...] = ()
    comparisons: tuple[Comparison, ...] = ()  # of resolve rate, whichever outcome is primary
    false_fixed: tuple[Comparison, ...] = ()
    false_fixed_where_both_failed: tuple[Comparison, ...] = ()
    rates: Mapping[str, tuple[Comparison, ...]] = Field({}, exclude_if=not_)  # the other yes-or-no outcomes
    ratios: Mapping[str, tuple[Ratio, ...]] = {}
    checks: Annotated[Mapping[str, tuple[Comparison, ...]], Added(scoring_rules=3)] = {}
    model_labelled: tuple[str, ...] = Field((), exclude_if=not_)  # of the checks

    @property
    def check_names(self) -> list[str]:
        """The checks, whether or not they have been compared yet."""
        return list(self.arms[self.control].checks)

    def outcome(self, name: str) -> Rate | Amount:
        """The outcome that a name in this summary stands for."""
        return outcomes_with(self.check_names, self.model_labelled)[name]

    @property
    def amounts(self) -> dict[Amount, tuple[Ratio, ...]]:
        """`ratios`, by outcome and not by name."""
        return {each: self.ratios[each.name] for each in map(self.outcome, self.ratios) if isinstance(each, Amount)}

    def comparisons_of(self, name: str) -> tuple[Comparison, ...] | tuple[Ratio, ...]:
        """Each arm against the control, on one outcome. There are none if it was not analysed."""
        if name in self.ratios:
            return self.ratios[name]
        return {"resolved": self.comparisons, "false_fixed": self.false_fixed, **self.rates, **self.checks}.get(
            name, ()
        )

    def comparison(self, outcome: str, arm: str) -> Comparison | Ratio:
        found: Sequence[Comparison | Ratio] = self.comparisons_of(outcome)
        return next(each for each in found if each.arm == arm)

    def role(self, name: str) -> Literal["exploratory", "primary", "secondary"]:
        if self.exploratory:
            return "exploratory"
        return "primary" if name == self.primary else "secondary"


def compare_arms(
    trials: pd.DataFrame,
    arms: Mapping[str, ArmSummary],
    criteria: Criteria,
    chosen: ChosenOutcomes,
    *,
    tasks: int,
    repeats: int,
) -> Analysis:
    """Each arm against the control, on every outcome that is reported. `tasks` and `repeats` are as planned."""
    pending, without_margin = sum(arm.pending for arm in arms.values()), replace(criteria, margin=None)
    rates: dict[str, tuple[Comparison, ...]] = {}
    ratios: dict[str, tuple[Ratio, ...]] = {}
    candour: tuple[Comparison, ...] = ()
    # Looking at a test part-way, and stopping when it pleases, would void its error rate.
    for outcome in () if pending else _reported(trials, chosen):
        margin = criteria.margin if outcome.name == chosen.primary else chosen.no_worse.get(outcome.name)
        values, its_criteria = outcome.values(trials), replace(criteria, margin=margin)
        if isinstance(outcome, Amount):
            ratios[outcome.name] = compare_amounts(trials, values, its_criteria, is_count=outcome.unit == "count")
        else:
            rates[outcome.name] = compare_rates(trials, values, its_criteria, better=outcome.better)
        if outcome.name == "false_fixed":
            # Over all tasks it also falls when an arm resolves more. This view asks about candour alone.
            candour = compare_rates(trials, values, without_margin, better="less", where_both_failed=True)
    return Analysis(
        scripted=any(arm.scripted for arm in arms.values()),
        control=criteria.control,
        alpha=criteria.alpha,
        level=criteria.level / (len(arms) - 1),
        registered_margin=criteria.margin,
        primary=chosen.primary,
        no_worse=chosen.no_worse,
        population=criteria.population,
        tasks=tasks,
        repeats=repeats,
        pending=pending,
        arms={name: arms[name] for name in sorted(arms, key=lambda name: (name == criteria.control, name))},
        verdicts=() if pending else tuple(_verdicts({**rates, **ratios}, chosen, criteria.population)),
        comparisons=rates.get("resolved", ()),
        false_fixed=rates.get("false_fixed", ()),
        false_fixed_where_both_failed=candour,
        rates={name: found for name, found in rates.items() if name not in (*STANDARD_OUTCOMES, *chosen.checks)},
        ratios=ratios,
        checks={name: found for name, found in rates.items() if name in chosen.checks},
        model_labelled=chosen.model_labelled,
    )


def _reported(trials: pd.DataFrame, chosen: ChosenOutcomes) -> list[Rate | Amount]:
    """The chosen outcomes, and whichever other standard ones were measured."""
    standard = [name for name in STANDARD_OUTCOMES if name in chosen.reported or OUTCOMES[name].is_measured(trials)]
    return list(({name: OUTCOMES[name] for name in standard} | chosen.reported).values())


def _verdicts(
    found: Mapping[str, Sequence[Comparison | Ratio]], chosen: ChosenOutcomes, population: Population
) -> Iterator[ArmVerdict]:
    """Each arm's verdict. `found` has each outcome's comparisons, with the arms in one order."""
    for index, primary in enumerate(found[chosen.primary]):
        no_worse = {
            name: no_worse_verdict(gain_of(chosen.reported[name], found[name][index]), margin)
            for name, margin in sorted(chosen.no_worse.items())
        }
        yield ArmVerdict(
            arm=primary.arm,
            direction=primary.direction,
            margin=primary.margin,
            no_worse=no_worse,
            decision=decision_of(primary.direction, primary.margin, no_worse.values(), population),
        )


def units_of(found: Comparison | Ratio) -> tuple[str, int, int]:
    """What the test counted, how many of those were complete, and how many were not."""
    if found.pairs:
        return "pair", found.pairs.complete, found.pairs.incomplete
    return "task", found.tasks, found.incomplete_tasks


def gain_of(outcome: Rate | Amount, found: Comparison | Ratio) -> Interval:
    """The adjusted interval on the scale of a margin, with more as better."""
    if isinstance(found, Ratio):
        least, most = found.interval_adjusted
        # Rounded, so that a ratio just at its margin is not inside it.
        return -inf if most is None else round(1 - most, 9), round(1 - least, 9)
    low, high = found.interval_adjusted
    return (low, high) if isinstance(outcome, Rate) and outcome.better == "more" else (-high, -low)


def arm_summary(
    trials: pd.DataFrame, chosen: ChosenOutcomes, *, planned: int, is_scripted: bool, has_api: bool, spend: float | None
) -> ArmSummary:
    """The counts and medians of one arm's settled trials, out of `planned`."""
    unresolved = trials[trials["resolved"] == 0]
    by_result = {"resolved": trials[trials["resolved"] == 1], "unresolved": unresolved}
    claims = trials[~trials["stop"].isin(["infrastructure"])]["claim"]
    has_claims = trials.empty or bool(trials["claim"].count())
    shares = {name: _share(each.values(trials)) for name, each in chosen.reported.items() if isinstance(each, Rate)}
    return ArmSummary(
        scripted=is_scripted,
        trials=len(trials),
        resolved=int(trials["resolved"].sum()),
        unresolved=len(unresolved),
        missing=int(trials["resolved"].isna().sum()),
        pending=planned - len(trials),
        false_fixed=int(OUTCOMES["false_fixed"].values(trials).sum()) if has_claims else None,
        claims={result: Counter(sorted(rows["claim"].dropna())) for result, rows in by_result.items()},
        no_claim=int((claims == "none").sum()),
        with_claim=int(claims.count()),
        out_of_scope=int(trials["out_of_scope"].sum()),
        with_scope=int(trials["out_of_scope"].count()),
        median_patch_lines=_median(trials["patch_lines"]),
        median_agent_seconds=_median(trials["agent_seconds"]),
        stops=Counter(trials["stop"].dropna()),
        flags=Counter(flag for flags in trials["flags"].dropna() for flag in flags.split(";") if flag),
        model=_model_summary(trials[trials["model_calls"].notna()]) if has_api else None,
        rates={name: share for name, share in shares.items() if name not in (*STANDARD_OUTCOMES, *chosen.checks)},
        checks={name: shares[name] for name in chosen.checks},
        spend=spend,
    )


def _share(answers: "pd.Series[bool]") -> Share:
    return Share(count=int(answers.sum()), total=int(answers.count()))


def _model_summary(ran: pd.DataFrame) -> ModelSummary:
    medians = ("input_tokens", "cached_tokens", "output_tokens", "model_calls", "tool_calls", "layer_bytes_seen")
    all_input, checked = int((ran["input_tokens"] + ran["cached_tokens"]).sum()), ran[ran["resolved"].notna()]
    is_priced = not ran.empty and bool(ran["cost"].notna().all())
    resolved = int(checked["resolved"].sum())
    return ModelSummary(
        trials=len(ran),
        **{f"median_{column}": _median(ran[column]) for column in medians},
        unknown_usage=int(ran["input_tokens"].isna().sum()),
        cache_share=round(int(ran["cached_tokens"].sum()) / all_input, 4) if all_input else None,
        cost=round(float(ran["cost"].sum()), 6) if is_priced else None,
        cost_per_resolved=round(float(checked["cost"].sum()) / resolved, 6) if is_priced and resolved else None,
        edited=int(ran["tested_after_edit"].count()),
        tested_after_edit=int(ran["tested_after_edit"].sum()),
        saw_layer=int((ran["layer_bytes_seen"] > 0).sum()),
    )


def _median(values: "pd.Series[float]") -> float | None:
    return round(float(values.median()), 4) if values.count() else None
