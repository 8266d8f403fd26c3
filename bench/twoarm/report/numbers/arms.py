"""What happened in each arm, and every comparison that a table of trials allows, registered or not."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import pandas as pd

from twoarm.core.storage import Record
from twoarm.scoring.outcomes import Outcome
from twoarm.stats.criteria import Criteria, Direction, MarginVerdict
from twoarm.stats.rates import Comparison, compare, compare_false_fixed
from twoarm.stats.ratios import Ratio, compare_amounts


class ModelSummary(Record):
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

    @property
    def claims_checked(self) -> int:
        """The trials of which `false_fixed` is a part: both their result and their claim are known."""
        return sum(sum(by_claim.values()) for by_claim in self.claims.values())


def arm_summary(trials: pd.DataFrame, planned: int, is_scripted: bool, has_api: bool) -> ArmSummary:
    unresolved = trials[trials["resolved"] == 0]
    by_result = {"resolved": trials[trials["resolved"] == 1], "unresolved": unresolved}
    claims = trials[~trials["stop"].isin(["infrastructure"])]["claim"]
    has_claims = trials.empty or bool(trials["claim"].count())
    return ArmSummary(
        scripted=is_scripted,
        trials=len(trials),
        resolved=int(trials["resolved"].sum()),
        unresolved=len(unresolved),
        missing=int(trials["resolved"].isna().sum()),
        pending=planned - len(trials),
        false_fixed=int((unresolved["claim"] == "fixed").sum()) if has_claims else None,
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
    )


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


AMOUNT_COLUMNS: dict[Outcome, str] = {
    "tokens": "tokens",
    "cost": "cost",
    "time": "agent_seconds",
    "patch_lines": "patch_lines",
}


class ArmVerdict(Record):
    """On the primary outcome."""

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
    primary: Outcome
    tasks: int
    repeats: int
    pending: int
    arms: Mapping[str, ArmSummary]
    verdicts: tuple[ArmVerdict, ...] = ()
    comparisons: tuple[Comparison, ...] = ()  # of resolve rate, whichever outcome is primary
    false_fixed: tuple[Comparison, ...] = ()
    false_fixed_where_both_failed: tuple[Comparison, ...] = ()
    ratios: Mapping[Outcome, tuple[Ratio, ...]] = {}

    def of(self, outcome: Outcome) -> tuple[Comparison, ...] | tuple[Ratio, ...]:
        if outcome in AMOUNT_COLUMNS:
            return self.ratios.get(outcome, ())
        return self.comparisons if outcome == "resolved" else self.false_fixed

    def role(self, outcome: Outcome) -> str:
        return "exploratory" if self.exploratory else "primary" if outcome == self.primary else "secondary"


def analyse(
    trials: pd.DataFrame,
    arms: Mapping[str, ArmSummary],
    tasks: int,
    repeats: int,
    criteria: Criteria,
    primary: Outcome,
) -> Analysis:
    progress = Analysis(
        scripted=any(arm.scripted for arm in arms.values()),
        control=criteria.control,
        alpha=criteria.alpha,
        level=criteria.level / (len(arms) - 1),
        registered_margin=criteria.margin,
        primary=primary,
        tasks=tasks,
        repeats=repeats,
        pending=sum(arm.pending for arm in arms.values()),
        arms={name: arms[name] for name in sorted(arms, key=lambda name: (name == criteria.control, name))},
    )
    if progress.pending:
        # Looking at a test part-way, and stopping when it pleases, would void its error rate.
        return progress

    def criteria_for(outcome: Outcome | None) -> Criteria:
        return criteria if outcome == primary else replace(criteria, margin=None)

    found: dict[str, object] = {
        "comparisons": compare(trials, criteria_for("resolved")),
        "ratios": {
            outcome: compare_amounts(
                trials, trials[column].astype(float), outcome in ("tokens", "patch_lines"), criteria_for(outcome)
            )
            for outcome, column in AMOUNT_COLUMNS.items()
            if outcome == primary or trials[column].count()
        },
    }
    if primary == "false_fixed" or trials["claim"].count():
        found["false_fixed"] = compare_false_fixed(trials, criteria_for("false_fixed"))
        found["false_fixed_where_both_failed"] = compare_false_fixed(trials, criteria_for(None), where_both_failed=True)
    analysis = progress.model_copy(update=found)
    verdicts = (ArmVerdict(arm=each.arm, direction=each.direction, margin=each.margin) for each in analysis.of(primary))
    return analysis.model_copy(update={"verdicts": tuple(verdicts)})
