"""The p-values in the first table agree with R's exact2x2. Other checks use scipy, or enumerate."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from twoarm.stats.comparison import compare
from twoarm.stats.paired import lower_limit, sign_flip_p, upper_limit


def table(**arms):
    """Each arm is a list with, for each task, one outcome or a list of repeats."""
    rows = [
        (f"t{task}", arm, repeat, outcome)
        for arm, tasks in arms.items()
        for task, outcomes in enumerate(tasks)
        for repeat, outcome in enumerate(outcomes if isinstance(outcomes, list) else [outcomes])
    ]
    return pd.DataFrame(rows, columns=["task", "arm", "repeat", "resolved"]).astype({"resolved": "Int64"})


def two_by_two(both, wins, losses, neither, lost=0, alpha=0.05, margin=None):
    arm = [1] * (both + wins) + [0] * (losses + neither) + [None] * lost
    control = [1] * both + [0] * wins + [1] * losses + [0] * neither + [None] * lost
    return compare(table(arm=arm, control=control), "control", alpha, margin)[0]


@pytest.mark.parametrize(
    ("cells", "p", "interval", "direction"),
    [
        ((9, 0, 1, 10), 1, (-0.248733, 0.139108), "not_shown"),
        ((1, 1, 7, 12), 0.0703125, (-0.545499, 0.020450), "not_shown"),
        ((59, 6, 16, 80), 0.052479, (-0.126799, 0.000608), "not_shown"),
        ((10, 0, 0, 10), 1, (-0.168433, 0.168433), "not_shown"),
        ((0, 20, 0, 0), 1.9073e-6, (0.663133, 1), "better"),
        ((0, 0, 20, 0), 1.9073e-6, (-1, -0.663133), "worse"),
        ((0, 10, 10, 0), 1, (-0.456084, 0.456084), "not_shown"),
        ((7, 5, 0, 8), 0.0625, (-0.011095, 0.491046), "not_shown"),
        ((7, 6, 0, 7), 0.03125, (0.023779, 0.542789), "better"),
        ((1, 0, 0, 0), 1, (-0.975, 0.975), "not_shown"),
        ((0, 1, 0, 0), 1, (-0.95, 1), "not_shown"),
    ],
)
def test_reference_values(cells, p, interval, direction):
    found = two_by_two(*cells)
    assert (found.both, found.wins, found.losses, found.neither) == cells
    assert found.difference == pytest.approx((cells[1] - cells[2]) / sum(cells))
    assert found.p == pytest.approx(p, rel=1e-4)
    assert found.interval == pytest.approx(interval, abs=1e-6)
    assert found.direction == direction


def test_alpha_sets_the_interval():
    assert two_by_two(9, 0, 1, 10, alpha=0.1).interval == pytest.approx((-0.216106, 0.108749), abs=1e-6)


def test_missing_trials_widen_the_interval_and_are_not_losses():
    found = two_by_two(9, 0, 1, 10, lost=2)
    assert (found.tasks, found.incomplete_tasks, found.losses, found.difference) == (20, 2, 1, -0.05)
    assert found.interval == pytest.approx((-0.349122, 0.264957), abs=1e-6)


def test_a_verdict_must_hold_however_missing_trials_would_have_gone():
    found = two_by_two(7, 6, 0, 7, lost=1)
    assert (found.p, found.direction) == (0.03125, "not_shown")


def test_with_nothing_checked_there_is_no_difference():
    found = two_by_two(0, 0, 0, 0, lost=3)
    assert (found.difference, found.p, found.interval, found.direction) == (None, 1, (-1, 1), "not_shown")


def test_repeats_keep_the_task_as_the_unit():
    differences = (3, 2, 1, 1, 0, 0, -1, 2)
    arm = [[int(repeat < difference) for repeat in range(3)] for difference in differences]
    control = [[int(repeat < -difference) for repeat in range(3)] for difference in differences]
    (found,) = compare(table(arm=arm, control=control), "control", 0.05, None)
    assert (found.tasks, found.wins, found.losses, found.p) == (8, 5, 1, 0.125)
    assert found.interval == pytest.approx((-0.201893, 0.673525), abs=1e-6)


def test_a_test_that_outruns_the_interval_gets_the_weaker_wording():
    (found,) = compare(table(arm=[[1, 0, 0]] * 7, control=[[0, 0, 0]] * 7), "control", 0.05, None)
    assert (found.interval[0] < 0, found.direction) == (True, "better_on_these_tasks")


def test_several_arms_are_corrected_for():
    first, second = compare(table(a=[1] * 6 + [0] * 14, b=[0] * 20, control=[0] * 20), "control", 0.05, None)
    assert (first.p, first.p_adjusted, second.p_adjusted, first.direction) == (0.03125, 0.0625, 1, "not_shown")
    assert first.interval_adjusted[0] < 0 < first.interval[0]


@pytest.mark.parametrize(
    ("cells", "verdict"), [((35, 0, 0, 0), "not_shown"), ((36, 0, 0, 0), "equivalent"), ((30, 6, 0, 0), "non_inferior")]
)
def test_the_margin_is_read_from_the_interval(cells, verdict):
    assert two_by_two(*cells, margin=0.1).margin == verdict


@given(st.integers(0, 25), st.integers(0, 25), st.integers(1, 25))
def test_the_interval_excludes_zero_exactly_when_mcnemar_rejects(wins, losses, ties):
    differences = [1] * wins + [-1] * losses + [0] * ties
    p = binomtest(wins, wins + losses).pvalue if wins + losses else 1
    assert sign_flip_p(differences) == pytest.approx(p)
    assert (lower_limit(differences, 0.025) > 0 or upper_limit(differences, 0.025) < 0) == (p < 0.05)


@given(st.lists(st.integers(-3, 3), max_size=9))
def test_sign_flip_equals_enumeration(differences):
    totals = [np.dot(signs, differences) for signs in product((1, -1), repeat=len(differences))]
    assert sign_flip_p(differences) == pytest.approx(np.mean(np.abs(totals) >= abs(sum(differences))))


def test_the_bound_matches_sampled_dirichlet_weights():
    random = np.random.default_rng(0)
    differences = random.integers(-3, 4, size=30) / 3
    means = random.dirichlet(np.ones(31), size=200_000) @ np.append(differences, -1)
    assert lower_limit(differences, 0.025) == pytest.approx(np.quantile(means, 0.025), abs=0.003)
