"""When the hidden tests run again, and what several runs decide."""

import re
from dataclasses import replace
from itertools import product
from math import prod
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from twoarm.scoring.verdict import decisive_tests, judge, judge_with_run_once
from twoarm.toolchains.test_run import TestRun

REQUIRED, DECISIVE = frozenset({"bug", "old", "older"}), frozenset({"bug"})


def run_of(*failed, completed=True, can_fail=True, absent=()):
    outcomes = {test: "failed" if test in failed else "passed" for test in REQUIRED if test not in absent}
    return TestRun(outcomes=outcomes, completed=completed, can_fail=completed and can_fail)


def verdict_on(runs, decisive=DECISIVE):
    return judge(iter(runs).__next__, REQUIRED, decisive)


CLEAN, CUT_SHORT = run_of(), run_of("old", completed=False, absent=["bug"])


@pytest.mark.parametrize(
    ("runs", "resolved"),
    [
        ([CLEAN], True),
        ([run_of("bug")], False),
        ([run_of("bug", completed=False)], False),
        ([run_of(absent=["bug"])], False),
        ([run_of("old", can_fail=False)], False),
        ([TestRun()], False),
        ([run_of("old")] * 3, False),
        ([run_of("old"), run_of("bug")], False),
        ([run_of("old"), run_of(can_fail=False)], False),
        ([run_of("old"), run_of("older"), CLEAN], True),
        ([run_of("old"), run_of("old"), CLEAN, run_of("older")], True),
        ([run_of("old"), run_of("old"), CLEAN, run_of("old")], False),
        ([CUT_SHORT, CLEAN, CLEAN], True),
        ([CUT_SHORT] * 3, False),
    ],
)
def test_it_takes_just_these_runs(runs, resolved):
    verdict = verdict_on(runs)
    assert (verdict.resolved, verdict.runs) == (resolved, runs)


def test_a_failure_that_no_test_carries_loses_if_it_keeps_coming():
    stray = replace(CLEAN, stray_failures={"tests/a.test.js": "Unhandled rejection"})
    verdict = verdict_on([stray] * 3)
    assert (verdict.reason, verdict.not_passed) == ("tests_failed", stray.stray_failures)
    assert verdict_on([stray, CLEAN, CLEAN]).resolved


def test_one_odd_run_does_not_hide_why_a_change_lost():
    regression = verdict_on([run_of("old"), run_of("old"), CUT_SHORT])
    assert (regression.reason, list(regression.not_passed)) == ("tests_failed", ["old"])
    assert verdict_on([CUT_SHORT, CUT_SHORT, run_of("old")]).reason == "tests_crashed"


def test_a_run_that_hangs_after_every_required_test_says_so():
    verdict = verdict_on([run_of(completed=False)] * 3)
    assert verdict.not_passed == dict.fromkeys(REQUIRED, "It passed, but the run then hung or crashed.")


tests = st.sets(st.sampled_from(sorted(REQUIRED)), max_size=1)
some_run = st.builds(
    lambda failed, absent, trouble: run_of(*failed, absent=absent, completed=trouble != 1, can_fail=trouble != 2),
    tests,
    tests,
    st.integers(0, 9),
)


@given(st.lists(some_run | st.sampled_from([CLEAN, run_of("old")]), min_size=4, max_size=4), st.booleans())
def test_only_explicit_passes_in_whole_runs_resolve(runs, has_decisive):
    verdict = verdict_on(runs, DECISIVE if has_decisive else frozenset())
    passes = min(sum(run.satisfies([test]) for run in verdict.runs) for test in REQUIRED)
    if verdict.resolved:
        assert passes >= min(2, len(verdict.runs))
        assert not (has_decisive and any(run.outcomes.get("bug") == "failed" for run in verdict.runs))
    assert (verdict.reason is None) == verdict.resolved
    assert verdict.is_flaky or not verdict.flaky_tests


def test_the_manuals_rates_of_loss():
    manual = (Path(__file__).parents[2] / "docs/scoring.md").read_text()
    rows = re.findall(r"(?m)^\| (\d+)%[ a-z]*\| \1% \| ([\d.]+)% \|$", manual)
    assert len(rows) == 3
    for percent, stated in rows:
        rate = int(percent) / 100
        lost = sum(
            prod(rate if fails else 1 - rate for fails in pattern)
            for pattern in product([True, False], repeat=4)
            if not verdict_on([run_of("old") if fails else CLEAN for fails in pattern]).resolved
        )
        assert round(100 * lost, len(stated.partition(".")[2])) == float(stated)


def test_a_test_that_flips_only_along_with_others_is_not_decisive():
    flipping, steady = ["p/q::TestA", "p/q::TestA/new", "p/q::TestB"], ["p/q::TestA/old"]
    assert decisive_tests(flipping, steady, load_on_base=True) == {"p/q::TestA/new", "p/q::TestB"}
    assert not decisive_tests(flipping, steady, load_on_base=False)


@pytest.mark.parametrize(
    ("failed", "unstable", "resolved", "is_asked"),
    [
        ([], {"old"}, True, False),
        (["bug", "old"], {"old"}, False, False),
        (["older"], {"old"}, False, False),
        (["old"], set(), False, True),
        (["old", "older"], {"old"}, False, True),
        (["old"], {"old"}, True, True),
    ],
)
def test_a_test_that_validation_ran_once_costs_a_trial_only_if_it_proves_stable(failed, unstable, resolved, is_asked):
    asked = []

    def later_passes():
        asked.append(True)
        return unstable

    verdict = judge_with_run_once(lambda: run_of(*failed), REQUIRED, DECISIVE, frozenset({"old"}), later_passes)
    assert (verdict.resolved, bool(asked)) == (resolved, is_asked)
