"""Ratios of tokens, cost, time and patch size, against scipy and against enumeration."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata, wilcoxon

from twoarm.stats.criteria import Criteria
from twoarm.stats.paired import hodges_lehmann, signed_rank_limit, signed_rank_p
from twoarm.stats.ratios import compare_amounts


def ratios(is_count=False, margin=None, **arms):
    rows = [
        (task, arm, amount)
        for arm, tasks in arms.items()
        for task, amounts in enumerate(tasks)
        for amount in (amounts if isinstance(amounts, list) else [amounts])
    ]
    trials = pd.DataFrame(rows, columns=["task", "arm", "amount"]).astype({"amount": float})
    return compare_amounts(trials, trials["amount"], Criteria("control", margin=margin), is_count=is_count)


@pytest.mark.parametrize("tasks", [6, 9, 40])
def test_the_interval_is_where_scipys_exact_test_changes_its_mind(tasks):
    arm, control = np.random.default_rng(tasks).lognormal(size=(2, tasks))
    (found,), logs = ratios(arm=arm, control=control), np.log(arm / control)
    assert found.p == pytest.approx(wilcoxon(logs, method="exact").pvalue)
    assert found.ratio_of_totals == pytest.approx(arm.sum() / control.sum())
    for limit, outward in zip(np.log(found.interval), (-1e-7, 1e-7), strict=True):
        assert wilcoxon(logs - limit - outward).pvalue <= 0.05 < wilcoxon(logs - limit + outward).pvalue


@given(st.lists(st.integers(-4, 4), min_size=1, max_size=9))
def test_ties_and_zeros_against_enumeration(values):
    values = np.array(values, dtype=float)
    signed = np.sign(values) * rankdata(np.abs(values))
    totals = np.array(list(product((1, -1), repeat=len(values)))) @ signed
    assert signed_rank_p(values) == pytest.approx(np.mean(np.abs(totals) >= abs(signed.sum())))
    means = np.add.outer(values, values)[np.triu_indices(len(values))] / 2
    assert hodges_lehmann(values) == np.median(means)


@pytest.mark.parametrize("sizes", [range(1, 10), [1] * 9, [0, 0, 1, 1, 1, 2, 2, 5, 5]])
def test_size_and_coverage_over_every_choice_of_signs(sizes):
    samples = np.array(list(product((1.0, -1.0), repeat=9))) * np.array(sizes)
    assert 0 < np.mean([signed_rank_p(sample) <= 0.05 for sample in samples]) <= 0.05
    assert 0 < np.mean([signed_rank_limit(sample, 0.025) > 0 for sample in samples]) <= 0.025


def test_past_the_exact_limit_little_changes_and_the_test_is_named_so(monkeypatch):
    values = np.random.default_rng(1).normal(0.1, 1, 501)
    near = signed_rank_p(values), signed_rank_limit(values, 0.025)
    assert ratios(arm=np.exp(values), control=[1] * 501)[0].test == "signed-rank"
    monkeypatch.setattr("twoarm.stats.paired.MOST_EXACT", 501)
    tail = 0.025 + 1e-12  # or the limit's place would come from the cache
    assert near == pytest.approx((signed_rank_p(values), signed_rank_limit(values, tail)), abs=2e-4)


@pytest.mark.parametrize(
    ("factor", "direction", "margin"),
    [
        (0.5, "better", "non_inferior"),
        (2, "worse", "not_shown"),
        (1, "not_shown", "equivalent"),
        (1.05, "worse", "equivalent"),
    ],
)
def test_less_is_better_and_the_margin_is_a_share(factor, direction, margin):
    (found,) = ratios(margin=0.1, arm=[factor * size for size in range(1, 8)], control=range(1, 8))
    assert (found.ratio, found.interval, found.direction, found.margin) == (factor, (factor, factor), direction, margin)


def test_five_tasks_put_no_limit_on_a_ratio():
    (found,) = ratios(margin=0.1, arm=[1] * 5, control=[9] * 5)
    assert (found.interval, found.direction, found.margin) == ((0, None), "not_shown", "not_shown")


def test_one_large_task_moves_the_total_and_not_the_typical_ratio():
    (found,) = ratios(arm=[1] * 19 + [381], control=[2] * 20)
    assert (found.ratio, found.ratio_of_totals) == (0.5, 10)


def test_repeats_are_averaged_as_logs_within_a_task():
    (found,) = ratios(arm=[[1, 16]] * 3, control=[[2, 2]] * 3)
    assert (found.tasks, found.ratio, found.p) == (3, 2, 0.25)


def test_an_unknown_amount_is_not_zero_and_a_verdict_must_survive_it():
    (found,) = ratios(arm=[1] * 7 + [None], control=[2] * 8)
    assert (found.tasks, found.incomplete_tasks, found.ratio, found.ratio_of_totals) == (7, 1, 0.5, 0.5)
    assert (found.p < 0.05, found.interval, found.direction) == (True, (0, None), "not_shown")
    assert ratios(arm=[1] * 20 + [None], control=[2] * 21)[0].direction == "better"
    (nothing,) = ratios(arm=[None] * 9, control=[None] * 9)
    assert (nothing.ratio, nothing.ratio_of_totals, nothing.interval, nothing.p) == (None, None, (0, None), 1)


def test_zeros_are_kept_and_the_unit_of_money_does_not_matter():
    (counts,) = ratios(is_count=True, arm=[0] * 6, control=[3] * 6)
    assert (counts.ratio, counts.zeros, counts.ratio_of_totals) == (0.25, 6, 0)
    arm, control = np.array([0, 0, 1, 2, 3, 4, 5.0]), np.array([0, 2, 2, 5, 1, 9, 9.0])
    (cents,), (dollars,) = ratios(arm=arm, control=control), ratios(arm=arm / 100, control=control / 100)
    assert (cents.ratio, cents.p, cents.interval, cents.wins) == (dollars.ratio, dollars.p, dollars.interval, 5)
    assert ratios(arm=[0] * 6, control=[0] * 6)[0].ratio_of_totals is None


def test_several_arms_are_corrected_for():
    first, _ = ratios(a=[1] * 6, b=[2] * 6, control=[2] * 6)
    assert (first.p, first.p_adjusted, first.interval_adjusted, first.direction) == (
        0.03125,
        0.0625,
        (0, None),
        "not_shown",
    )
