"""Scores an attempt's saved patch, so that a resumed run scores just what a fresh one would."""

import json

from twoarm.protocol.examiner import Examiner
from twoarm.trials.attempt import Attempt, checked_content
from twoarm.trials.records import AgentStopped, Scored


def score(attempt: Attempt, stopped: AgentStopped, number: int = 0) -> Scored:
    """A loss stands only if the reference fix passes after it. `number` counts the scores that the trial has."""
    examiner, changes = _examiner(attempt), attempt.without_layer(attempt.saved_changes(stopped.artifacts))
    verdict = examiner.judge(changes)
    if verdict.was_disturbed:
        verdict = examiner.judge(changes)
    suffix = f"-{number}" if number else ""
    logs = {f"not-passed{suffix}.json": json.dumps(verdict.not_passed, indent=1).encode()}
    if verdict.is_flaky:
        logs[f"flaky{suffix}.json"] = json.dumps(verdict.flaky_tests, indent=1).encode()
    for count, run in enumerate(verdict.runs, start=1):
        name = f"tests{suffix}" if count == 1 else f"tests{suffix}-run{count}"
        logs |= {f"{name}.report": run.report, f"{name}.log": run.exit.stdout + run.exit.stderr}
    resolved: bool | None = verdict.resolved
    reason = verdict.reason
    if not verdict.resolved:
        control = examiner.judge(examiner.reference_fix)
        logs[f"reference-tests{suffix}.log"] = b"".join(run.exit.stdout + run.exit.stderr for run in control.runs)
        if not control.resolved:
            resolved, reason = None, "reference_fails_too"
    elif not changes:
        resolved, reason = None, "passes_with_no_change"
    return Scored(
        trial=attempt.trial,
        attempt=attempt.number,
        checked=checked_content(attempt.lock, stopped),
        resolved=resolved,
        reason=reason,
        not_passed=None if resolved is None else len(verdict.not_passed),
        flaky=verdict.is_flaky,
        artifacts=attempt.artifacts.save(logs),
    )


def reference_passes(attempt: Attempt) -> bool:
    examiner = _examiner(attempt)
    return examiner.judge(examiner.reference_fix).resolved


def _examiner(attempt: Attempt) -> Examiner:
    return Examiner(attempt.environments, attempt.case, attempt.rules, attempt.limits, attempt.base, attempt.reference)
