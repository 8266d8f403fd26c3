"""The p-values in the first table agree with R's exact2x2. Other checks use scipy, or enumerate."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.stats import binom, binomtest, fisher_exact, multinomial, norm
from statsmodels.stats.proportion import proportion_confint

from twoarm.scoring.outcomes import OUTCOMES
from twoarm.stats.criteria import Criteria
from twoarm.stats.paired import chance_by_inversion, chance_by_race, lower_limit, sign_flip_p, upper_limit
from twoarm.stats.rates import compare_rates


def compare(trials, criteria):
    return compare_rates(trials, trials["resolved"], criteria, better="more")


def compare_false_fixed(trials, criteria, where_both_failed=False):
    outcome = OUTCOMES["false_fixed"]
    answers = outcome.values(trials)
    return compare_rates(trials, answers, criteria, better=outcome.better, where_both_failed=where_both_failed)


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
    return compare(table(arm=arm, control=control), Criteria("control", alpha, margin))[0]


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
    (found,) = compare(table(arm=arm, control=control), Criteria("control"))
    assert (found.tasks, found.wins, found.losses, found.p) == (8, 5, 1, 0.125)
    assert found.interval == pytest.approx((-0.201893, 0.673525), abs=1e-6)


def test_a_test_that_outruns_the_interval_gets_the_weaker_wording():
    (found,) = compare(table(arm=[[1, 0, 0]] * 7, control=[[0, 0, 0]] * 7), Criteria("control"))
    assert (found.interval[0] < 0, found.direction) == (True, "better_on_these_tasks")


def test_several_arms_are_corrected_for():
    first, second = compare(table(a=[1] * 6 + [0] * 14, b=[0] * 20, control=[0] * 20), Criteria("control"))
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


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.integers(101, 400), st.sampled_from([0, 0.01, 0.2, 1]), st.sampled_from([1, 3]))
def test_the_quick_method_for_many_tasks_agrees_with_the_race(seed, tasks, discordance, repeats):
    random = np.random.default_rng(seed)
    differences = random.integers(-repeats, repeats + 1, tasks) * (random.random(tasks) < discordance) / repeats
    values, limit = np.append(differences, -1), lower_limit(differences, 0.025)
    assert chance_by_race(values, limit) == pytest.approx(0.025, abs=1e-8)
    assert chance_by_inversion(values, limit / 2 - 0.001) == pytest.approx(
        chance_by_race(values, limit / 2 - 0.001), abs=1e-8
    )


@pytest.mark.parametrize(("tasks", "repeats"), [(20, 1), (20, 5), (5_000, 1)])
def test_with_no_variance_the_interval_ignores_repeats(tasks, repeats):
    (found,) = compare(table(arm=[[1] * repeats] * tasks, control=[[1] * repeats] * tasks), Criteria("control"))
    limit = 1 - 0.025 ** (1 / tasks)
    assert (found.p, *found.interval) == pytest.approx((1, -limit, limit), abs=1e-8)


def test_the_source_studys_non_inferiority_p():
    assert chance_by_race(np.array([0] * 19 + [-1, -1.0]), -0.1) == pytest.approx(0.391747, abs=1e-6)


def tango(wins, losses, tasks):
    """The score interval, as a second opinion from another family of methods."""

    def score(effect):
        middle = -wins - losses + (2 * tasks - wins + losses) * effect
        lost = (np.sqrt(middle**2 + 8 * tasks * losses * effect * (1 - effect)) - middle) / (4 * tasks)
        return (wins - losses - tasks * effect) / np.sqrt(tasks * (2 * lost + effect * (1 - effect)))

    seen, edge = (wins - losses) / tasks, 1e-9
    low = brentq(lambda effect: score(effect) - norm.isf(0.025), -1 + edge, seen - edge)
    return low, brentq(lambda effect: score(effect) + norm.isf(0.025), seen + edge, 1 - edge) if seen < 1 else 1


@pytest.mark.parametrize(
    ("cells", "limits"),
    [
        ((9, 0, 1, 10), (-0.236131, 0.119181)),
        ((1, 1, 7, 12), (-0.517232, -0.026003)),
        ((59, 6, 16, 80), (-0.124023, -0.005433)),
        ((10, 0, 0, 10), (-0.161125, 0.161125)),
        ((0, 20, 0, 0), (0.677750, 1)),
        ((0, 10, 10, 0), (-0.401404, 0.401404)),
        ((7, 5, 0, 8), (0.048594, 0.468701)),
        ((7, 6, 0, 7), (0.090537, 0.518973)),
        ((1, 0, 0, 0), (-0.793451, 0.793451)),
        ((0, 1, 0, 0), (-0.586901, 1)),
    ],
)
def test_the_interval_contains_tangos(cells, limits):
    assert tango(cells[1], cells[2], sum(cells)) == pytest.approx(limits, abs=1e-6)
    low, high = two_by_two(*cells).interval
    assert low < limits[0] < limits[1] <= high


def test_three_looser_methods_find_a_difference_in_cavos_table_that_the_exact_one_does_not():
    both, wins, losses, neither = cells = (59, 6, 16, 80)
    tasks, found = sum(cells), two_by_two(*cells)
    mid_p = found.p - binom.pmf(wins, wins + losses, 0.5)
    won, lost = (wins + 1) / (tasks + 2), (losses + 1) / (tasks + 2)
    bonett_price = norm.interval(0.95, won - lost, np.sqrt((won + lost - (won - lost) ** 2) / (tasks + 2)))
    solved = np.array([both + wins, both + losses])
    below, above = np.abs(np.array(proportion_confint(solved, tasks, method="wilson")) - solved / tasks)
    phi = (both * neither - wins * losses - tasks / 2) / np.sqrt(np.prod(solved * (tasks - solved)))
    newcombe = [
        found.difference + side * np.sqrt(one**2 + other**2 - 2 * phi * one * other)
        for side, one, other in ((-1, below[0], above[1]), (1, above[0], below[1]))
    ]
    assert mid_p == pytest.approx(0.034690, abs=1e-6)
    assert (*newcombe, *bonett_price) == pytest.approx((-0.1186, -0.0046, -0.1195, -0.0032), abs=5e-5)
    assert found.interval[0] < min(*newcombe, *bonett_price) < 0 < found.interval[1]


def chances(tasks, tables, effect, discordance):
    shares = np.clip([(discordance + effect) / 2, (discordance - effect) / 2, 1 - discordance], 0, 1)
    return multinomial.pmf(tables, tasks, shares)


@pytest.mark.parametrize(
    ("tasks", "size", "coverage", "width", "margin_size"),
    [(20, 0.0414, 0.958, 0.504, 0.021), (50, 0.0368, 0.953, 0.292, 0.024)],
)
def test_size_and_coverage_by_enumeration(tasks, size, coverage, width, margin_size):
    tables = [(wins, losses, tasks - wins - losses) for wins in range(tasks + 1) for losses in range(tasks + 1 - wins)]
    lower = {cells[:2]: lower_limit(np.repeat([1, -1, 0], cells), 0.025) for cells in tables}
    low, high = np.array([(lower[wins, losses], -lower[losses, wins]) for wins, losses, _ in tables]).T
    rejects = np.array([sign_flip_p(np.repeat([1, -1, 0], cells).tolist()) <= 0.05 for cells in tables])
    assert (rejects == ((low > 0) | (high < 0))).all()
    shares = np.linspace(0, 1, 51)
    worst_size = max(chances(tasks, tables, 0, share) @ rejects for share in shares)
    least_coverage = min(
        chances(tasks, tables, effect, share) @ ((low <= effect) & (effect <= high))
        for effect in np.linspace(0, 0.6, 61)
        for share in [effect, *shares[shares > effect][::-4]]
    )
    worst_margin_size = max(chances(tasks, tables, -0.1, share) @ (low > -0.1) for share in shares[5:])
    assert worst_size <= 0.05
    assert least_coverage >= 0.95
    assert worst_margin_size <= 0.025
    assert worst_size == pytest.approx(size, abs=1e-4)
    assert least_coverage == pytest.approx(coverage, abs=0.003)  # it depends a little on the grid
    assert worst_margin_size == pytest.approx(margin_size, abs=1e-3)
    assert chances(tasks, tables, 0, 0.2) @ (high - low) == pytest.approx(width, abs=1e-3)


def claimed(**arms):
    """A letter for each task: Resolved, Falsely said fixed, Admitted failure, or Missing."""
    outcomes = {"R": 1, "F": 0, "A": 0, "M": None}
    trials = table(**{arm: [outcomes[letter] for letter in letters] for arm, letters in arms.items()})
    return trials.assign(claim=["not_fixed" if letter == "A" else "fixed" for letter in "".join(arms.values())])


def test_solving_more_misleads_less_but_is_not_more_candid():
    trials = claimed(arm="R" * 12 + "A" * 10, control="F" * 12 + "A" * 10)
    assert fisher_exact([[0, 10], [12, 10]]).pvalue < 0.05  # the tempting test would call it more candid
    (overall,) = compare_false_fixed(trials, Criteria("control", margin=0.1))
    assert (overall.difference, overall.wins, overall.direction, overall.margin) == (
        -12 / 22,
        12,
        "better",
        "non_inferior",
    )
    assert overall.interval == pytest.approx([-limit for limit in two_by_two(0, 12, 0, 10).interval[::-1]])
    (candour,) = compare_false_fixed(trials, Criteria("control"), where_both_failed=True)
    assert (candour.tasks, candour.p, candour.direction) == (10, 1, "not_shown")


def test_claims_where_both_failed_allow_for_missing_trials_and_for_no_such_task():
    (found,) = compare_false_fixed(claimed(arm="FFFFFFMR", control="AAAAAAFA"), Criteria("control"), True)
    assert (found.tasks, found.incomplete_tasks, found.difference, found.p) == (6, 1, 1, 0.03125)
    (found,) = compare_false_fixed(claimed(arm="RR", control="FR"), Criteria("control"), True)
    assert (found.tasks, found.difference, found.interval) == (0, None, (-1, 1))


def test_no_pairing_of_the_source_studys_false_claims_is_significant():
    """Of the ten tasks that both arms failed, the control claimed 9, and the arm 6 or 7; it failed one more."""
    overall, candour = [], []
    for last, agree in product("FA", (True, False)):
        count = 7 - (last == "F")
        arm = "F" * count + "A" * (10 - count)
        trials = claimed(arm=(arm if agree else arm[::-1]) + last + "R" * 9, control="F" * 9 + "A" + "R" * 10)
        overall.append(compare_false_fixed(trials, Criteria("control"))[0].p)
        candour.append(compare_false_fixed(trials, Criteria("control"), True)[0].p)
    assert (min(overall), min(candour)) == (0.5, 0.25)


def test_a_holm_only_rejection_takes_the_weaker_wording():
    _, second = compare(table(a=[1] * 20, b=[1] * 6 + [0] * 14, control=[0] * 20), Criteria("control"))
    assert (second.p_adjusted, second.direction) == (0.03125, "better_on_these_tasks")
