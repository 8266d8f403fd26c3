"""Decides from runs of the hidden tests whether a change resolves its task.

Validation cannot catch a test that fails once in fifty runs, so one failure of a regression test is not yet a loss.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from twoarm.core.files import parent_folders
from twoarm.toolchains.test_run import TestRun

# A test that fails one run in ten then costs a right fix 0.3% of its trials. Best of three would cost it 1.9%.
_MOST_RUNS, _PASSES_NEEDED = 4, 2
_CUT_SHORT = "It passed, but the run then hung or crashed."


@dataclass(frozen=True)
class Verdict:
    """Whether a change resolved its task, with the runs of the hidden tests that decided it."""

    runs: Sequence[TestRun]
    required: frozenset[str]
    lost_in: TestRun | None  # the run that best shows why
    excused: frozenset[str] = frozenset()  # tests that it was not held to, since they proved unstable

    @property
    def resolved(self) -> bool:
        return self.lost_in is None

    @property
    def reason(self) -> str | None:
        """The code for why it lost, or None if it did not."""
        if not (run := self.lost_in):
            return None
        if run.exit.limit:
            return f"tests_{run.exit.limit}_limit"
        if not run.completed:
            return "tests_crashed"
        if run.can_fail:
            return "tests_failed"
        return "tests_did_not_load" if run.unloaded and not run.outcomes else "failure_disabled"

    @property
    def not_passed(self) -> dict[str, str]:
        """The tests that it lost by, each with why."""
        if not (run := self.lost_in):
            return {}
        missed = self.required - run.passed or (() if run.completed else self.required)
        why = {test: _CUT_SHORT if test in run.passed else run.why_not_passed(test) for test in sorted(missed)}
        return {**why, **run.stray_failures}

    @property
    def is_unexplained(self) -> bool:
        """Whether every test passed and only a custom command's status says otherwise, as under a coverage floor."""
        return all(run.only_command_failed and run.satisfies(self.required) for run in self.runs)

    @property
    def was_disturbed(self) -> bool:
        """Whether it lost while paused, or short of processors or memory. Any of these can fail a sound test."""
        return bool(self.lost_in and self.lost_in.exit.was_disturbed)

    @property
    def is_flaky(self) -> bool:
        return bool(self.excused) or len({_missed(run, self.required) for run in self.runs}) > 1

    @property
    def flaky_tests(self) -> dict[str, str]:
        """The tests that passed in one run and not in another, each with why not."""
        passed = self.excused.union(*(run.passed for run in self.runs))
        return {test: run.why_not_passed(test) for run in self.runs for test in sorted(_failed(run) & passed)}


def decisive_tests(fail_to_pass: Collection[str], pass_to_pass: Collection[str], load_on_base: bool) -> frozenset[str]:
    """The tests that show the bug. They get no second run, which would favour half a fix for a race."""
    if not load_on_base:  # then every test of the module seems to flip
        return frozenset()
    # In Go, a test fails with any of its subtests.
    return frozenset(fail_to_pass).difference(*map(parent_folders, pass_to_pass))


def judge(run_tests: Callable[[], TestRun], required: frozenset[str], decisive: frozenset[str]) -> Verdict:
    """Runs the tests until the verdict is clear.

    Each run is whole, since a test may fail only after another that the change made leave something behind.
    """
    runs, misses = list[TestRun](), Counter[str]()
    while True:
        runs.append(run := run_tests())
        misses.update(_missed(run, required))
        most_misses = max(misses.values(), default=0)
        if _loses_outright(run, decisive):
            return Verdict(runs, required, lost_in=run)
        if _MOST_RUNS - most_misses < _PASSES_NEEDED:
            ((worst, _),) = misses.most_common(1)
            bad = [each for each in runs if worst in _missed(each, required)]
            mostly_whole = 2 * sum(each.completed for each in bad) > len(bad)
            return Verdict(runs, required, lost_in=next(each for each in bad if each.completed == mostly_whole))
        if not most_misses or len(runs) - most_misses >= _PASSES_NEEDED:
            return Verdict(runs, required, lost_in=None)


def judge_with_run_once(
    run_tests: Callable[[], TestRun],
    required: frozenset[str],
    decisive: frozenset[str],
    run_once: frozenset[str],
    unstable: Callable[[], Collection[str]],
) -> Verdict:
    """As `judge`. If a loss rests on tests that validation ran only once, those that prove `unstable` are excused."""
    verdict = judge(run_tests, required, decisive)
    if verdict.resolved or any(_loses_outright(run, decisive) for run in verdict.runs):
        return verdict
    if not any(run_once - run.passed for run in verdict.runs) or not (excused := frozenset(unstable())):
        return verdict
    runs = chain(verdict.runs, iter(run_tests, None))
    return replace(judge(partial(next, runs), required - excused, decisive), excused=excused)


def _loses_outright(run: TestRun, decisive: frozenset[str]) -> bool:
    if not run.outcomes:
        return True
    return not run.satisfies(decisive) if run.completed else bool(_failed(run) & decisive)


def _missed(run: TestRun, required: frozenset[str]) -> frozenset[str]:
    """The required tests that did not pass, and the places of stray failures.

    A run cut short misses them all: it never reached its canaries, so it proves nothing.
    """
    return (required - run.passed).union(run.stray_failures) if run.completed else required


def _failed(run: TestRun) -> set[str]:
    return run.outcomes.keys() - run.passed
