"""Scores an attempt's saved patch, so that a resumed run scores just what a fresh one would."""

import json
from functools import cached_property, partial

from twoarm.protocol.experiment import TaskInstance
from twoarm.protocol.schema import Limits
from twoarm.repository.trees import Changes, Tree
from twoarm.scoring.hidden_tests import HiddenTests
from twoarm.scoring.verdict import Verdict, decisive_tests, judge_with_run_once
from twoarm.toolchains.manager import Environments
from twoarm.toolchains.test_run import TestRun
from twoarm.trials.attempt import Attempt
from twoarm.trials.events import AgentStopped, Scored
from twoarm.trials.ledger import checked_content


class Crowded(Exception):
    """The tests failed while other jobs kept them from the processors."""


class TaskScorer:
    """A task's hidden tests under a protocol's limits."""

    def __init__(
        self,
        environments: Environments,
        instance: TaskInstance,
        limits: Limits,
        base: Tree,
        reference: Tree,
    ) -> None:
        checked = instance.validation
        self._tests = HiddenTests(
            environments, instance.environment, instance.rules, base, reference, checked.test_files
        )
        self._resources, self._turns = limits.resources, environments.sandbox.test_turns
        self._seconds = min(limits.test_seconds, checked.hang_seconds or limits.test_seconds)
        self.reference_fix = self._tests.reference_fix
        self._fail_to_pass = frozenset(checked.fail_to_pass)
        self._required = frozenset({*checked.fail_to_pass, *checked.pass_to_pass})
        self._run_once, self._passes = frozenset(checked.run_once), checked.settings.passes
        load_on_base = "tests_do_not_load_on_base" not in instance.task.flags
        self._decisive = decisive_tests(checked.fail_to_pass, checked.pass_to_pass, load_on_base)

    def judge(self, changes: Changes) -> Verdict:
        """Build files are put back. A change that loses so is tried with its own, if the bug still shows under them."""
        verdict = self._judge(self._tests, changes)
        if not verdict.resolved and (tests := self._tests.with_build_files_of(changes)):
            unfixed = self._in_turn(tests, tests.new_files_of(changes))
            if self._fail_to_pass <= unfixed.outcomes.keys() - unfixed.passed:
                return min(verdict, self._judge(tests, changes), key=lambda each: not each.resolved)
        return verdict

    def judge_reference(self, beside: Verdict) -> Verdict:
        """The control for a loss. If the change was built again, so is the reference: the build may be at fault."""
        tests = self._tests.always_rebuilding() if beside.runs[-1].was_rebuilt else self._tests
        if self._run_once and beside.lost_in and not beside.lost_in.completed:
            # One of those tests may hang or crash now and then, which its later passes would have shown.
            for seed in range(1, self._passes):
                if not (run := self._in_turn(tests, self.reference_fix, seed)).completed:
                    return Verdict([run], self._required, lost_in=run)
        return self._judge(tests, self.reference_fix)

    def _judge(self, tests: HiddenTests, changes: Changes) -> Verdict:
        run = partial(self._run, tests, changes)
        return judge_with_run_once(run, self._required, self._decisive, self._run_once, lambda: self._unstable)

    @cached_property
    def _unstable(self) -> set[str]:
        with self._turns:
            return self._tests.unstable_among(self._run_once, self._passes, self._resources, self._seconds)

    def doubts(self, changes: Changes, lost_in: TestRun) -> tuple[str, ...]:
        """The flags of a loss that may not be the fault of the change."""
        flags = {"build_change_untested": self._tests.untested(changes), "command_failed": lost_in.only_command_failed}
        return tuple(flag for flag, applies in flags.items() if applies)

    def _run(self, tests: HiddenTests, changes: Changes) -> TestRun:
        run = self._in_turn(tests, changes)
        if run.stray_failures and run.satisfies(self._decisive):
            strays = run.stray_failures.items()
            run.stray_failures = {place: why for place, why in strays if place not in self._references_strays}
        return run

    @cached_property
    def _references_strays(self) -> set[str]:
        """Where the runner reports a failure with the reference fix too, so that it is not the change's doing."""
        return self._in_turn(self._tests, self.reference_fix).stray_places

    def _in_turn(self, tests: HiddenTests, changes: Changes, hash_seed: int = 0) -> TestRun:
        with self._turns:
            return tests.run(changes, self._resources, self._seconds, hash_seed)


def score(attempt: Attempt, stopped: AgentStopped, number: int = 0, may_wait: bool = False) -> Scored:
    """Decides whether the attempt resolved its task. A loss stands only if the reference fix passes after it.

    `number` counts the scores that the trial already has. With `may_wait`, a loss under load raises `Crowded`.
    """
    scorer, changes = _scorer(attempt), attempt.without_layer(attempt.saved_changes(stopped.artifacts))
    verdict = scorer.judge(changes)
    if verdict.was_disturbed:
        verdict = scorer.judge(changes)
    if may_wait and verdict.lost_in and verdict.lost_in.exit.was_crowded:
        raise Crowded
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
        control = scorer.judge_reference(verdict)
        logs[f"reference-tests{suffix}.log"] = b"".join(run.exit.stdout + run.exit.stderr for run in control.runs)
        if not control.resolved:
            resolved, reason = None, "reference_fails_too"
        elif verdict.is_unexplained:
            resolved, reason = None, "only_command_failed"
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
        flags=scorer.doubts(changes, verdict.lost_in) if verdict.lost_in and resolved is False else (),
        artifacts=attempt.artifacts.save(logs),
    )


def reference_passes(attempt: Attempt) -> bool:
    scorer = _scorer(attempt)
    return scorer.judge(scorer.reference_fix).resolved


def _scorer(attempt: Attempt) -> TaskScorer:
    return TaskScorer(attempt.environments, attempt.instance, attempt.limits, attempt.base, attempt.reference)
