"""The free half of an attempt: scores its saved patch, so that a resumed run scores just what a fresh one would."""

from twoarm.environments.pytest_run import PytestRun
from twoarm.repository.trees import changes_between
from twoarm.scoring.hidden_tests import HiddenTests
from twoarm.trials.attempt import PATCH, Attempt
from twoarm.trials.records import AgentStopped, Scored


def score(attempt: Attempt, stopped: AgentStopped) -> Scored:
    validation, limits, start = attempt.case.validation, attempt.limits, attempt.tree.files
    patched = attempt.repository.apply(start, attempt.artifacts.read(PATCH, stopped.artifacts))
    tests = HiddenTests(
        attempt.environments,
        attempt.case.environment,
        attempt.rules,
        attempt.base,
        attempt.reference,
        validation.test_files,
    )
    required = {*validation.fail_to_pass, *validation.pass_to_pass}
    seconds = min(limits.test_seconds, validation.hang_seconds or limits.test_seconds)
    run = tests.run(attempt.without_layer(changes_between(start, patched)), limits.resources, seconds)
    seals = attempt.artifacts.save({"tests.jsonl": run.report, "tests.log": run.exit.stdout + run.exit.stderr})
    resolved: bool | None = run.completed and required <= run.passed
    reason = None if resolved else _why_unresolved(run)
    if not (run.completed and run.outcomes):
        # A hang or crash is the agent's loss only if the reference fix does not meet it too.
        control = tests.run(tests.reference_fix, limits.resources, seconds)
        seals |= attempt.artifacts.save({"reference-tests.log": control.exit.stdout + control.exit.stderr})
        if not (control.completed and required <= control.passed):
            resolved, reason = None, "reference_fails_too"
    return Scored(
        trial=attempt.trial,
        attempt=attempt.number,
        resolved=resolved,
        reason=reason,
        not_passed=None if resolved is None else len(required - run.passed),
        artifacts=seals,
    )


def _why_unresolved(run: PytestRun) -> str:
    if run.exit.limit:
        return f"tests_{run.exit.limit}_limit"
    return "tests_failed" if run.completed else "tests_crashed"
