"""What happened in each arm, and how each compares with the control. Any table of trials will do, registered or not."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from operator import not_
from typing import Literal

import pandas as pd
from pydantic import Field

from twoarm.core.storage import Record
from twoarm.scoring.outcomes import OUTCOMES, Amount, Outcome, OutcomeName, Rate
from twoarm.stats.criteria import Criteria, Direction, MarginVerdict
from twoarm.stats.rates import Comparison, compare_rates
from twoarm.stats.ratios import Ratio, compare_amounts

# Reported whether or not they are registered. Never add to them: earlier summaries would lack the new one, and so
# would no longer verify.
STANDARD_OUTCOMES = ("resolved", "false_fixed", "tokens", "cost", "time", "patch_lines")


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

    def share(self, rate: str) -> Share:
        """How often the yes-or-no outcome with this name was yes."""
        with_result_and_claim = sum(sum(by_claim.values()) for by_claim in self.claims.values())
        standard = {
            "resolved": Share(count=self.resolved, total=self.resolved + self.unresolved),
            "false_fixed": Share(count=self.false_fixed or 0, total=with_result_and_claim),
        }
        return {**standard, **self.rates}[rate]


class ArmVerdict(Record):
    """What is shown of an arm on the primary outcome."""

    arm: str
    direction: Direction
    margin: MarginVerdict | None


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
    primary: OutcomeName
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

    def outcome(self, name: str) -> Rate | Amount:
        """The outcome that a name in this summary stands for."""
        return OUTCOMES[name]

    @property
    def amounts(self) -> dict[Amount, tuple[Ratio, ...]]:
        """`ratios`, by outcome and not by name."""
        return {each: self.ratios[each.name] for each in map(self.outcome, self.ratios) if isinstance(each, Amount)}

    def comparisons_of(self, name: str) -> tuple[Comparison, ...] | tuple[Ratio, ...]:
        """Each arm against the control, on one outcome. There are none if it was not analysed."""
        if name in self.ratios:
            return self.ratios[name]
        return {"resolved": self.comparisons, "false_fixed": self.false_fixed, **self.rates}.get(name, ())

    def role(self, name: str) -> Literal["exploratory", "primary", "secondary"]:
        if self.exploratory:
            return "exploratory"
        return "primary" if name == self.primary else "secondary"


def compare_arms(
    trials: pd.DataFrame,
    arms: Mapping[str, ArmSummary],
    criteria: Criteria,
    primary: Rate | Amount,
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
    for outcome in () if pending else _reported(trials, primary):
        values, its_criteria = outcome.values(trials), criteria if outcome == primary else without_margin
        if isinstance(outcome, Amount):
            ratios[outcome.name] = compare_amounts(trials, values, its_criteria, is_count=outcome.unit == "count")
        else:
            rates[outcome.name] = compare_rates(trials, values, its_criteria, better=outcome.better)
        if outcome.name == "false_fixed":
            # Over all tasks it also falls when an arm resolves more. This view asks about candour alone.
            candour = compare_rates(trials, values, without_margin, better="less", where_both_failed=True)
    on_primary = rates.get(primary.name) or ratios.get(primary.name, ())
    return Analysis(
        scripted=any(arm.scripted for arm in arms.values()),
        control=criteria.control,
        alpha=criteria.alpha,
        level=criteria.level / (len(arms) - 1),
        registered_margin=criteria.margin,
        primary=primary.name,
        tasks=tasks,
        repeats=repeats,
        pending=pending,
        arms={name: arms[name] for name in sorted(arms, key=lambda name: (name == criteria.control, name))},
        verdicts=tuple(ArmVerdict(arm=each.arm, direction=each.direction, margin=each.margin) for each in on_primary),
        comparisons=rates.get("resolved", ()),
        false_fixed=rates.get("false_fixed", ()),
        false_fixed_where_both_failed=candour,
        rates={name: found for name, found in rates.items() if name not in STANDARD_OUTCOMES},
        ratios=ratios,
    )


def _reported(trials: pd.DataFrame, primary: Rate | Amount) -> list[Rate | Amount]:
    """The resolve rate, the primary outcome, and whichever other standard ones were measured."""
    standard = (OUTCOMES[name] for name in STANDARD_OUTCOMES)
    shown = [each for each in standard if each.name in ("resolved", primary.name) or each.is_measured(trials)]
    return shown if primary in shown else [*shown, primary]


def arm_summary(
    trials: pd.DataFrame, primary: Outcome, *, planned: int, is_scripted: bool, has_api: bool
) -> ArmSummary:
    """The counts and medians of one arm's settled trials, out of `planned`."""
    unresolved = trials[trials["resolved"] == 0]
    by_result = {"resolved": trials[trials["resolved"] == 1], "unresolved": unresolved}
    claims = trials[~trials["stop"].isin(["infrastructure"])]["claim"]
    has_claims = trials.empty or bool(trials["claim"].count())
    is_further_rate = isinstance(primary, Rate) and primary.name not in STANDARD_OUTCOMES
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
        rates={primary.name: _share(primary.values(trials))} if is_further_rate else {},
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
