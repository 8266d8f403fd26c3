"""Every comparison that a table of trials allows, whether or not it was registered."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import pandas as pd

from twoarm.core.storage import Record
from twoarm.report.arms import ArmSummary
from twoarm.stats.comparison import Comparison, compare, compare_false_fixed
from twoarm.stats.outcomes import Outcome
from twoarm.stats.ratios import Ratio, compare_amounts
from twoarm.stats.verdicts import Direction, MarginVerdict, Terms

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
    terms: Terms,
    primary: Outcome,
) -> Analysis:
    progress = Analysis(
        scripted=any(arm.scripted for arm in arms.values()),
        control=terms.control,
        alpha=terms.alpha,
        level=terms.level / (len(arms) - 1),
        registered_margin=terms.margin,
        primary=primary,
        tasks=tasks,
        repeats=repeats,
        pending=sum(arm.pending for arm in arms.values()),
        arms={name: arms[name] for name in sorted(arms, key=lambda name: (name == terms.control, name))},
    )
    if progress.pending:
        # Looking at a test part-way, and stopping when it pleases, would void its error rate.
        return progress

    def terms_for(outcome: Outcome | None) -> Terms:
        return terms if outcome == primary else replace(terms, margin=None)

    found: dict[str, object] = {
        "comparisons": compare(trials, terms_for("resolved")),
        "ratios": {
            outcome: compare_amounts(
                trials, trials[column].astype(float), outcome in ("tokens", "patch_lines"), terms_for(outcome)
            )
            for outcome, column in AMOUNT_COLUMNS.items()
            if outcome == primary or trials[column].count()
        },
    }
    if primary == "false_fixed" or trials["claim"].count():
        found["false_fixed"] = compare_false_fixed(trials, terms_for("false_fixed"))
        found["false_fixed_where_both_failed"] = compare_false_fixed(trials, terms_for(None), where_both_failed=True)
    analysis = progress.model_copy(update=found)
    verdicts = (ArmVerdict(arm=each.arm, direction=each.direction, margin=each.margin) for each in analysis.of(primary))
    return analysis.model_copy(update={"verdicts": tuple(verdicts)})
