"""summary.json: every number that a report shows."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

import pandas as pd

from twoarm.core.storage import Record
from twoarm.protocol.lock import Lock
from twoarm.stats.comparison import Comparison, compare


class ArmSummary(Record):
    scripted: bool
    trials: int
    resolved: int
    unresolved: int
    missing: int
    pending: int
    false_fixed: int  # unresolved, yet claimed fixed
    no_claim: int
    out_of_scope: int
    with_patch: int  # trials whose patch was measured
    median_patch_lines: float | None
    median_agent_seconds: float | None
    stops: Mapping[str, int]


class Summary(Record):
    format: Literal[1] = 1
    protocol: str
    protocol_sha256: str
    ledger_head: str
    hypothesis: str
    scripted: bool
    control: str
    alpha: float
    registered_margin: float | None
    tasks: int
    tasks_left_out: int
    statement_sources: Mapping[str, int]
    repeats: int
    pending: int
    arms: Mapping[str, ArmSummary]
    comparisons: tuple[Comparison, ...]


def summarise(name: str, lock: Lock, lock_sha256: str, ledger_head: str, trials: pd.DataFrame) -> Summary:
    planned = len(lock.tasks) * lock.repeats
    control_last = sorted(lock.arms, key=lambda arm: (arm == lock.control, arm))
    arms = {arm: _arm_summary(trials[trials["arm"] == arm], planned, lock.arms[arm].scripted) for arm in control_last}
    pending = sum(arm.pending for arm in arms.values())
    return Summary(
        protocol=name,
        protocol_sha256=lock_sha256,
        ledger_head=ledger_head,
        hypothesis=lock.hypothesis,
        scripted=any(arm.scripted for arm in arms.values()),
        control=lock.control,
        alpha=lock.alpha,
        registered_margin=lock.margin,
        tasks=len(lock.tasks),
        tasks_left_out=len(lock.left_out),
        statement_sources=Counter(task.statement_source for task in lock.tasks.values()),
        repeats=lock.repeats,
        pending=pending,
        arms=arms,
        # Looking at a test part-way, and stopping when it pleases, would void its error rate.
        comparisons=() if pending else tuple(compare(trials, lock.control, lock.alpha, lock.margin)),
    )


def _arm_summary(trials: pd.DataFrame, planned: int, scripted: bool) -> ArmSummary:
    unresolved = trials[trials["resolved"] == 0]
    return ArmSummary(
        scripted=scripted,
        trials=len(trials),
        resolved=int(trials["resolved"].sum()),
        unresolved=len(unresolved),
        missing=int(trials["resolved"].isna().sum()),
        pending=planned - len(trials),
        false_fixed=int((unresolved["claim"] == "fixed").sum()),
        no_claim=int((trials["claim"] == "none").sum()),
        out_of_scope=int(trials["out_of_scope"].sum()),
        with_patch=int(trials["patch_lines"].count()),
        median_patch_lines=_median(trials["patch_lines"]),
        median_agent_seconds=_median(trials["agent_seconds"]),
        stops=Counter(trials["stop"]),
    )


def _median(values: "pd.Series[float]") -> float | None:
    return round(float(values.median()), 4) if values.count() else None
