"""The error rates of the decision, of `these_tasks` and of looks on rounds, and the power that `plan` gives for them.

Tasks here are unequal, and an arm may gain on some while it loses on others.
"""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.signal import convolve2d
from scipy.stats import norm, wilcoxon

from twoarm.protocol.power import Design
from twoarm.protocol.schema import Plan
from twoarm.registration.plan import power_plan
from twoarm.registration.questions import chance_of_answer
from twoarm.report.numbers.arms import ChosenOutcomes, arm_summary, compare_arms
from twoarm.report.numbers.trials import table_of
from twoarm.stats.boundaries import StoppingRule
from twoarm.stats.criteria import Criteria
from twoarm.stats.decision import decision_of, no_worse_verdict
from twoarm.stats.paired import chance_by_race, lower_limit
from twoarm.stats.sequential import decide, sequential_design

TAIL, MARGIN = 0.025, 0.3
HERE = Criteria("control", population="these_tasks")
UNEVEN = {"effect": 0.1, "discordance": 0.25}
WIN, LOSS, TIE = (True, False), (False, True), (True, True)


@pytest.mark.parametrize(
    ("direction", "margin", "no_worse", "similar", "these"),
    [
        ("better", None, [], "adopt", "adopt"),
        ("better", "equivalent", ["holds", "holds"], "adopt", "adopt"),
        ("better", None, ["holds", "not_shown"], "undecided", "undecided"),
        ("better", None, ["not_shown", "fails"], "reject", "reject"),
        ("better_on_these_tasks", None, ["holds"], "undecided", "adopt"),
        ("worse_on_these_tasks", None, ["holds"], "undecided", "reject"),
        ("worse", "equivalent", ["holds"], "reject", "reject"),
        ("not_shown", "equivalent", ["holds"], "no_difference", "no_difference"),
        ("not_shown", "equivalent", ["not_shown"], "undecided", "undecided"),
        ("not_shown", "non_inferior", ["holds"], "undecided", "undecided"),
    ],
)
def test_the_rule(direction, margin, no_worse, similar, these):
    assert [decision_of(direction, margin, no_worse, each) for each in ("similar_tasks", "these_tasks")] == [
        similar,
        these,
    ]


def test_an_interval_that_touches_the_margin_shows_nothing():
    gains = [(-0.099, 1), (-0.1, 1), (-1, -0.1), (-1, -0.101)]
    assert [no_worse_verdict(gain, 0.1) for gain in gains] == ["holds", "not_shown", "not_shown", "fails"]


@cache
def limit(wins, losses):
    """The real lower limit, for 20 pairs."""
    return lower_limit(np.repeat([1, -1, 0], (wins, losses, 20 - wins - losses)), TAIL)


@cache
def most_losses(pairs, mean, tail):
    """For each count of wins, the most losses with which the real lower limit is above `mean`, or -1."""
    last, found = -1, []
    for wins in range(pairs + 1):
        while wins + last < pairs and (
            chance_by_race(np.repeat([1.0, -1, 0], (wins, last + 2, pairs - wins - last - 1)), mean) < tail
        ):
            last += 1
        found.append(last)
    return np.array(found)


def one_round(arm, control):
    """The exact chance of each count of wins and losses, given each task's chance of a pass in either arm."""
    chances = np.ones((1, 1))
    for win, loss in zip(arm * (1 - control), control * (1 - arm), strict=True):
        chances = convolve2d(chances, [[1 - win - loss, loss], [win, 0]])
    return chances


def test_coverage_on_unequal_tasks_by_enumeration():
    limits = np.array([[limit(w, n) if w + n <= 20 else -1 for n in range(21)] for w in range(21)])
    misses = []
    for arm, control in np.random.default_rng(0).choice([0, 0.1, 0.3, 0.5, 0.7, 0.9, 1], (500, 2, 4)):
        chances, truth = one_round(np.tile(arm, 5), np.tile(control, 5)), np.mean(arm - control)
        misses += [chances[limits > truth].sum(), chances[truth > -limits.T].sum()]
    assert 0.01 < max(misses) <= TAIL


@pytest.mark.parametrize("truth", [0, -0.2])
def test_looks_on_rounds_keep_their_error_rate_by_enumeration(truth):
    """At 0 this is the chance of a false `better`, and at -0.2 that of a false `no_worse`, at any look."""
    design, random, sizes = sequential_design(10, 0.2, 0.3, rounds=5), np.random.default_rng(1), []
    assert (design.steps, design.levels[-1] < 0.045, design.size <= 0.05) == ((1, 2, 3, 4, 5), True, True)
    for coins, _ in product(range(4, 11), range(4)):
        control = np.where(np.arange(10) < coins, 0.5, 1)
        shifts = random.permutation(np.linspace(-0.2, 0.2, coins)) * random.integers(2)
        arm = control + truth + np.pad(shifts, (0, 10 - coins))
        step, going, shown = one_round(arm, control), np.ones((1, 1)), 0
        for pairs, level in zip(design.looks, design.levels, strict=True):
            going = convolve2d(going, step)
            is_above = np.arange(pairs + 1) <= most_losses(pairs, truth, level / 2)[:, None]
            shown += going[is_above].sum()
            going[is_above] = 0
        sizes.append(shown)
    assert 0.005 < max(sizes) <= TAIL


@pytest.mark.parametrize(("rounds", "steps"), [(2, (1, 2)), (3, (1, 2, 3)), (7, (2, 3, 5, 6, 7))])
def test_looks_fall_on_whole_rounds(rounds, steps):
    design = sequential_design(13, 0.2, 0.3, rounds=rounds)
    assert (design.looks, design.size <= 0.05) == (tuple(13 * step for step in steps), True)


@pytest.mark.parametrize(
    ("primary", "other", "action", "rounds"),
    [
        ([WIN] * 40, [TIE] * 40, "continue", 3),  # it is better, and not yet shown no worse
        ([WIN] * 60, [TIE] * 60, "stop_for_difference", 3),
        ([WIN] * 60, [TIE] * 56 + [(None, True)] * 4, "continue", 4),
        ([WIN] * 20, [LOSS] * 20, "stop_for_difference", 1),  # to reject it
        ([LOSS] * 20, [TIE] * 20, "stop_for_difference", 1),
        ([WIN, LOSS] * 20, [TIE] * 40, "stop_for_futility", 2),
    ],
)
def test_a_run_stops_for_a_difference_only_with_a_decision(primary, other, action, rounds):
    found = decide(sequential_design(20, 0.2, 0.3, rounds=5, has_no_worse=True), primary, [(other, 0.1)])
    assert (found.action, found.tasks, found.rounds) == (action, 20, rounds)


def counts(arm, control):
    """Wins and losses along the last axis, with the missing trials, which are NaN, filled in against the arm."""
    differences = np.nan_to_num(arm, nan=0) - np.nan_to_num(control, nan=1)
    return (differences > 0).sum(-1), (differences < 0).sum(-1)


def drawn(random, chances, studies, rounds):
    """Results by study, arm and pair, in rounds. The control is the last arm."""
    chances = np.tile(chances, rounds)
    return (random.random((studies, *chances.shape)) < chances).astype(float)


def decisions(check, resolved):
    """By study and arm. It is the real rule on the real limits, without the cost of a table for each study."""

    @cache
    def decided(*tables):
        gain, other = ((limit(*tables[at : at + 2]), -limit(*tables[at + 2 : at + 4])) for at in (0, 4))
        return decision_of(HERE.direction(gain, True, True), None, [no_worse_verdict(other, MARGIN)], "these_tasks")

    sides = [(each[:, :-1], each[:, -1:]) for each in (check, resolved)]
    tables = [count for arms, control in sides for count in (*counts(arms, control), *counts(control, arms))]
    return np.vectorize(decided, otypes=[object])(*tables)


def analysed(check, resolved, criteria):
    """The real analysis of one study of 4 tasks and 5 repeats."""
    names = [*"abc"[: len(check) - 1], "control"]
    columns = [("check_rule", check), ("resolved", resolved)]
    rows = [
        {"task": f"t{pair % 4}", "repeat": pair // 4, "arm": name}
        | {key: None if pd.isna(each[arm, pair]) else int(each[arm, pair]) for key, each in columns}
        for arm, name in enumerate(names)
        for pair in range(20)
    ]
    trials, chosen = table_of(rows, ["check_rule"]), ChosenOutcomes("rule", {"resolved": MARGIN}, ("rule",))
    terms = {"planned": 20, "is_scripted": True, "has_api": False, "spend": None}
    arms = {name: arm_summary(trials[trials["arm"] == name], chosen, **terms) for name in names}
    return compare_arms(trials, arms, criteria, chosen, tasks=4, repeats=5)


EVEN, RARE, USUAL, SURE = [0.3, 0.5, 0.5, 0.7], [0, 0, 0.1, 0.1], [0.9, 0.9, 1, 1], [1] * 4
# In each, `adopt` is wrong. These are the chances of the arms and of the control: on the check, and then of resolving.
NULLS = {
    "A/A": (EVEN, EVEN, SURE, SURE),
    "gains and harms cancel": ([0.7, 0.7, 0.3, 0.3], [0.3, 0.3, 0.7, 0.7], SURE, SURE),
    "obeyed, with a harm of just the margin": (USUAL, RARE, [0.2, 0.3, 0.4, 0.5], [0.5, 0.6, 0.7, 0.8]),
    "obeyed, with that harm on two tasks": (USUAL, RARE, [0.4, 0.4, 0.5, 0.5], [1, 1, 0.5, 0.5]),
}


@pytest.mark.parametrize("arms", [1, 3])
@pytest.mark.parametrize("null", NULLS)
def test_adopt_is_wrong_no_more_often_than_its_error_rate(null, arms):
    """Each arm has a tail of 0.025, so with three of them alpha is 0.15."""
    random, (arm, control, arm_resolves, control_resolves) = np.random.default_rng(2), NULLS[null]
    check = drawn(random, [arm] * arms + [control], 4000, 5)
    resolved = drawn(random, [arm_resolves] * arms + [control_resolves], 4000, 5)
    adopted = decisions(check, resolved) == "adopt"
    assert 0 < adopted.any(axis=1).mean() <= arms * TAIL
    # The trials that go missing are those that speak against the arm, which dropping them would hide.
    for results in (check, resolved):
        is_against = results == np.array([0] * arms + [1])[:, None]
        results[is_against & (random.random(results.shape) < 0.3)] = np.nan
    assert ((decisions(check, resolved) == "adopt") == adopted).all()


def test_the_analysis_decides_as_those_simulations_do_and_under_both_fills():
    random = np.random.default_rng(3)
    check = drawn(random, [USUAL, EVEN, USUAL, RARE], 3, 5)
    resolved = drawn(random, [SURE, USUAL, RARE, USUAL], 3, 5)
    for results in (check, resolved):
        results[random.random(results.shape) < 0.04] = np.nan
    expected = decisions(check, resolved)
    for study, decided in enumerate(expected):
        found = analysed(check[study], resolved[study], replace(HERE, alpha=0.15))
        assert [each.decision for each in found.verdicts] == list(decided)
    assert {*expected.flat} == {"adopt", "reject", "undecided"}
    for fill, opposite in ((0, 1), (1, 0)):
        fills = np.array([fill] * 3 + [opposite])[:, None]
        filled = decisions(*(np.where(np.isnan(each), fills, each) for each in (check, resolved)))
        assert (filled == expected)[expected != "undecided"].all()


def test_holms_method_alone_adopts_no_arm():
    check = np.array([[1] * 20, [1] * 6 + [0] * 14, [0] * 20])
    found = analysed(check, np.ones((3, 20)), HERE)
    assert found.checks["rule"][1].p_adjusted == 0.03125
    assert [(each.direction, each.decision) for each in found.verdicts] == [
        ("better_on_these_tasks", "adopt"),
        ("not_shown", "undecided"),
    ]


def planned(chances, **design):
    """The design for 40 tasks and 5 repeats whose plan has the true figures of these tasks."""
    (arm, control), *other = chances
    disagree = [float(np.mean(first * (1 - second) + second * (1 - first))) for first, second in chances]
    plan = Plan(effect=float(np.mean(arm - control)), discordance=disagree[0], no_worse_discordance=disagree[-1])
    no_worse = {"resolved": 0.1} if other else {}
    return Design(40, repeats=5, primary="rule", no_worse=no_worse, population="these_tasks", plan=plan, **design)


def is_above(results, mean, tail, pairs=200):
    wins, losses = counts(results[:, 0, :pairs], results[:, 1, :pairs])
    return losses <= most_losses(pairs, mean, tail)[wins]


@pytest.mark.parametrize("missing", [0, 0.02])
def test_plans_power_agrees_with_simulation(missing):
    random, ease = np.random.default_rng(4), 2 * norm.ppf((np.arange(40) + 0.5) / 40)
    gain, alike = norm.cdf([ease + 0.3, ease - 0.3]), norm.cdf([ease, ease])
    check, resolved = drawn(random, gain, 6000, 5), drawn(random, alike, 6000, 5)
    is_lost = random.random(check.shape) < missing
    check[is_lost] = resolved[is_lost] = np.nan

    def agrees(design, shown):
        assert 0.2 < shown.mean() < 0.95
        assert chance_of_answer(design, missing) == pytest.approx(shown.mean(), abs=0.03)

    agrees(planned([gain]), is_above(check, 0, TAIL))
    agrees(planned([gain, alike]), is_above(check, 0, TAIL) & is_above(resolved, -0.1, TAIL))
    # With so large an effect planned, equivalence is the harder part of the question.
    noise = planned([gain, alike]).plan.no_worse_discordance
    agrees(
        replace(planned([gain]), margin=0.1, plan=Plan(effect=noise, discordance=noise)),
        is_above(resolved, -0.1, TAIL) & is_above(resolved[:, ::-1], -0.1, TAIL),
    )

    design = planned([gain, alike], is_sequential=True)
    looks = design.sequential()
    rule = StoppingRule(looks.looks, looks.levels, 0.05, looks.effect, looks.discordance)
    going, adopted = np.ones(6000, bool), np.zeros(6000, bool)
    for look, (pairs, level) in enumerate(zip(looks.looks, looks.levels, strict=True)):
        worst, best = (counts(*np.moveaxis(each[..., :pairs], 1, 0)) for each in (check, check[:, ::-1]))
        leads = rule.leads(look, *worst)
        adopted |= going & leads & is_above(resolved, -0.1, level / 2, pairs)
        going &= leads | ~(rule.is_futile(look, *worst) & rule.is_futile(look, *best))
    agrees(design, adopted)


def test_where_the_effect_is_very_uneven_a_high_power_is_understated():
    random = np.random.default_rng(6)
    ease, own = random.normal(size=(2, 40))
    arm, control = 2.9 * (0.93 * ease + 0.37 * own), norm.cdf(2.9 * ease)
    shift = brentq(lambda shift: np.mean(norm.cdf(arm + shift) - control) - 0.1, -5, 5)
    chances = np.array([norm.cdf(arm + shift), control])
    shown = is_above(drawn(random, chances, 6000, 5), 0, TAIL).mean()
    assert 0.5 < chance_of_answer(planned([chances])) < shown < chance_of_answer(planned([chances])) + 0.05


@pytest.mark.parametrize(("repeats", "if_even", "if_uneven"), [(5, 0.79, 1), (2, 0.35, 0)])
def test_effect_and_discordance_do_not_settle_the_power_on_these_tasks(repeats, if_even, if_uneven):
    chances = np.repeat([[1, 0, 0], [0, 1, 0]], (7, 3, 30), axis=1)
    shown = is_above(drawn(np.random.default_rng(7), chances, 10, repeats), 0, TAIL, 40 * repeats).mean()
    plan = power_plan(None, {"tasks": 40, "repeats": repeats, "population": "these_tasks", **UNEVEN}, jobs=1)
    assert (planned([chances]).plan.model_dump(include={*UNEVEN}), shown) == (UNEVEN, if_uneven)
    assert plan.power.power == pytest.approx(if_even, abs=0.005)
    assert "If it is uneven" in " ".join(plan.power_sentences())


@pytest.mark.parametrize(("amount", "deviation", "tasks"), [("time", 0.34, 56), ("tokens", 0.49, 60)])
def test_the_power_for_an_amount_agrees_with_simulation(amount, deviation, tasks):
    logs = np.log(1.2) + np.random.default_rng(5).normal(0, deviation * np.sqrt(2), (4000, tasks))
    shown = wilcoxon(logs, axis=1, method="approx", correction=True).pvalue <= 0.05
    assert chance_of_answer(Design(tasks, primary=amount)) == pytest.approx(shown.mean(), abs=0.03)
