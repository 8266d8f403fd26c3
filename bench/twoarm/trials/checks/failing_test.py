"""The check `added_failing_test`: a test of the agent's fails on the base, and passes with its change."""

import math
from collections.abc import Collection, Sequence

from twoarm.agents.gateway.dialect import MALFORMED
from twoarm.core.files import is_inside
from twoarm.mining.fix import versions
from twoarm.mining.validation.flips import HANG_FACTOR, HANG_SECONDS
from twoarm.mining.validation.private_details import NewNames
from twoarm.repository.trees import Changes, Tree
from twoarm.scoring.hidden_tests import HiddenTests
from twoarm.toolchains.test_files import choose_test_files
from twoarm.toolchains.test_run import TestRun
from twoarm.trials.checks.change import Answer, Change
from twoarm.trials.score import TaskScorer

_FAILING = ("failed", "error", "unfinished")


def check_failing_test(change: Change) -> Answer:
    """The answer on the change. If none of its tests passes, that stands only if the reference's tests do."""
    rules, environment = change.rules, change.instance.environment
    tests = [path for path in change.tree if path in rules.tests and is_inside(path, environment.dependencies.root)]
    changed = [path for path in tests if path in change.files]
    modules = change.environments.toolchain_of(environment).test_modules(change.tree, tests) if changed else {}
    if not (files := choose_test_files(modules, changed, {})):
        return Answer(False, "no_test_added")
    runs = _Runs(change, files)
    reason = runs.why_none_flips()
    if reason and runs.was_disturbed:
        reason = runs.why_none_flips()
    if reason == "test_does_not_pass":
        scorer = TaskScorer(change.environments, change.instance, change.limits, change.base, change.reference.tree)
        if not scorer.judge(scorer.reference_fix).resolved:
            return Answer(None, "control_fails_too", runs.log)
    return Answer(not reason, reason, runs.log)


class _Runs:
    """Runs the test files that a change touches, by the same means as the hidden tests."""

    def __init__(self, change: Change, files: Sequence[str]) -> None:
        self._change, self._files = change, files
        self.log, self.was_disturbed = "", False
        source = [path for path in change.files if change.rules.is_counted(path)]
        # A test of the changelog shows no bug, so only the source is taken back.
        self._without_fix = {path: blob for path, blob in change.files.items() if path not in source}
        fix = versions(change.repository, change.base, change.tree, source)
        self._new_names = NewNames(fix, change.repository.texts(change.tree, files), change.instance.statement)

    def why_none_flips(self) -> str | None:
        """The code for why no test of the agent's shows the bug, or None if one does."""
        change, flipping = self._change, set[str]()
        # Twice, so that a test which fails by chance seldom counts.
        for seed in range(2):
            fixed = self._run("With the change", change.tree, change.files, change.limits.test_seconds, seed)
            passed = fixed.passed - fixed.known_failures if fixed.satisfies(()) else set()
            if not (passed := passed & flipping if seed else passed):
                return "test_does_not_pass"
            seconds = min(change.limits.test_seconds, max(HANG_SECONDS, math.ceil(HANG_FACTOR * fixed.exit.seconds)))
            unfixed = self._run("On the base", change.tree, self._without_fix, seconds, seed)
            if not (flipping := self._shown_to_fail(unfixed, passed)):
                return "test_passes_on_base" if unfixed.passed >= passed else "test_cannot_run_on_base"
        if any(path in change.base for path in self._files):
            before = self._run("As the base has them", change.base, {}, seconds, 0)
            if not (flipping := {test for test in flipping if before.outcomes.get(test) not in _FAILING}):
                return "test_failed_already"
        self.log += f"== These fail on the base and pass with the change: {', '.join(sorted(flipping))}\n"
        return None

    def _shown_to_fail(self, run: TestRun, tests: Collection[str]) -> set[str]:
        """The tests that failed by what the base does, and not for want of a name that the change makes up."""
        failed = {test for test in tests if run.outcomes.get(test) in _FAILING}
        if "tests_do_not_load_on_base" in self._change.instance.task.flags:  # then that is the bug
            failed |= {test for test in tests if test.startswith(tuple(run.unloaded))}
        return {test for test in failed if not self._new_names.missing_in(run.why_not_passed(test))}

    def _run(self, label: str, tests_from: Tree, changes: Changes, seconds: float, seed: int) -> TestRun:
        """Runs the base with these changes, and with the tests and test settings that `tests_from` has."""
        change, files = self._change, [path for path in self._files if path in tests_from]
        environment = change.instance.environment
        tests = HiddenTests(change.environments, environment, change.rules, change.base, tests_from, files)
        try:
            run = tests.run(changes, change.limits.resources, seconds, seed)
        except MALFORMED as error:  # the settings are the agent's
            self.log += f"== {label}: the test settings cannot be read ({error!r})\n"
            return TestRun()
        self.log += f"== {label}: {len(run.passed)} of {len(run.outcomes)} passed\n{run.exit.summary(25)}\n"
        self.was_disturbed |= run.exit.was_disturbed
        return run
