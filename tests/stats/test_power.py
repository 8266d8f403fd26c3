"""Power and the sequential design, against reference values and against enumeration."""

from collections import Counter

import numpy as np
import pytest
from scipy.stats import binom, multinomial

from twoarm.core.errors import BadInput
from twoarm.stats import power as exact
from twoarm.stats.boundaries import StoppingRule
from twoarm.stats.paired import chance_by_race, lower_limit
from twoarm.stats.sequential import decide, sequential_design

WIN, LOSS, TIE, LOST = (True, False), (False, True), (True, True), (None, False)


@pytest.mark.parametrize(
    ("effect", "discordance", "powers", "needed"),
    [
        (0.05, 0.1, (0.0019, 0.0644, 0.5433), 337),
        (0.1, 0.1, (0.0113, 0.3839, 1), 78),
        (0.1, 0.2, (0.0318, 0.2411, 0.8753), 168),
        (0.1, 0.3, (0.0452, 0.1785, 0.7034), 249),
        (0.2, 0.3, (0.1956, 0.6993, 0.9998), 61),
    ],
)
def test_reference_powers(effect, discordance, powers, needed):
    assert [exact.power(tasks, effect, discordance) for tasks in (20, 50, 200)] == pytest.approx(powers, abs=6e-5)
    assert exact.tasks_needed(effect, discordance) == exact.tasks_needed(-effect, discordance) == needed


def test_detectable_effects():
    assert [exact.detectable_effect(tasks) for tasks in (20, 50, 200)] == pytest.approx(
        [None, 0.1757, 0.0912], abs=6e-5
    )
    assert exact.power(20, 0.3664, 0.3664) < 0.8 < exact.power(20, 0.3666, 0.3666)


def test_size_at_200_tasks():
    assert max(2 * exact.power(200, 0, share) for share in np.linspace(0.01, 1, 100)) == pytest.approx(0.0434, abs=1e-4)


def test_coverage_at_200_tasks():
    """For each number of wins, bisection finds the losses at which the real interval leaves the truth."""
    tasks, least = 200, 1
    for effect in (0.1, 0.4):
        wins, losses = np.ogrid[: tasks + 1, : tasks + 1]
        too_high = losses <= _last_above(tasks, effect)[wins]
        too_low = wins <= _last_above(tasks, -effect)[losses]
        for share in np.linspace(effect, 1, 30):
            least = min(least, exact.table_chances(tasks, wins, losses, effect, share)[~too_high & ~too_low].sum())
    assert 0.95 <= least < 0.96


def _last_above(tasks, mean):
    last, found = -1, []
    for wins in range(tasks + 1):
        while (
            wins + last < tasks
            and chance_by_race(np.repeat([1.0, -1, 0], (wins, last + 2, tasks - wins - last - 1)), mean) < 0.025
        ):
            last += 1
        found.append(last)
    return np.array(found)


def test_several_comparisons_share_alpha():
    assert exact.power(90, 0.1, comparisons=2) == exact.power(90, 0.1, alpha=0.025) < exact.power(90, 0.1)


def test_tasks_for_equivalence():
    assert [exact.tasks_needed_for_equivalence(0.1, share) for share in (0.05, 0.1, 0.2)] == [85, 135, 233]
    assert exact.equivalence_power(35, 0.1, 1e-9) == 0
    assert exact.equivalence_power(36, 0.1, 1e-9) == pytest.approx(1)


def test_equivalence_power_is_that_of_the_real_interval():
    tables = [(wins, losses, 14 - wins - losses) for wins in range(15) for losses in range(15 - wins)]
    above = {cells[:2] for cells in tables if lower_limit(np.repeat([1, -1, 0], cells), 0.025) > -0.55}
    inside = [cells for cells in tables if cells[:2] in above and cells[1::-1] in above]
    for share in (0.3, 1):
        expected = multinomial.pmf(inside, 14, [share / 2, share / 2, 1 - share]).sum()
        assert exact.equivalence_power(14, 0.55, share) == pytest.approx(expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda: exact.power(10**12, 0.1),
        lambda: exact.power(0, 0.1),
        lambda: exact.power(20, 0.3, 0.2),
        lambda: exact.power(20, float("nan")),
        lambda: exact.power(20, 0.1, alpha=5),
        lambda: exact.equivalence_power(20, 10),
        lambda: sequential_design(10**6, 0.1, 0.2),
    ],
)
def test_impossible_figures_are_refused(call):
    with pytest.raises(BadInput):
        call()


def test_an_effect_too_small_for_any_study():
    assert (exact.tasks_needed(1e-4), exact.tasks_needed_for_equivalence(1e-4, 0.02)) == (None, None)


@pytest.mark.parametrize(
    ("effect", "discordance", "fixed", "most", "sizes", "powers", "saved"),
    [
        (0.1, 0.2, 168, 170, (0.0321, 0.0343), (0.8006, 0.8012), (24, 17, 21, 43)),
        (0.2, 0.3, 61, 63, (0.0294, 0.0285), (0.8052, 0.8024), (25, 17, 17, 43)),
    ],
)
def test_reference_sequential_designs(effect, discordance, fixed, most, sizes, powers, saved):
    design = sequential_design(most, effect, discordance)
    assert (design.levels, design.size <= 0.047) == ((0.001, 0.004, 0.01, 0.02, 0.045), True)
    rule = StoppingRule(design.looks, design.levels, 0.05, effect, discordance)
    operated = [rule.power_and_tasks(effect * times, discordance) for times in (0, 0.5, 1, 1.5 - 1e-12)]
    assert (2 * exact.power(fixed, 0, discordance), 2 * operated[0][0]) == pytest.approx(sizes, abs=6e-5)
    assert (exact.power(fixed, effect, discordance), design.power) == pytest.approx(powers, abs=6e-5)
    assert tuple(round(100 * (1 - tasks / fixed)) for _, tasks in operated) == saved


def test_the_worst_size_matches_a_plain_walk_through_every_table():
    design = sequential_design(30, 0.2, 0.3, alpha=0.2)

    def size(share):
        going = {(0, 0): 1.0}
        for done in range(1, 31):
            before, going = going, Counter()
            for (wins, losses), chance in before.items():
                going[wins + 1, losses] += chance * share / 2
                going[wins, losses + 1] += chance * share / 2
                going[wins, losses] += chance * (1 - share)
            if done in design.looks:
                p = 2 * binom.cdf([min(cells) for cells in going], [sum(cells) for cells in going], 0.5)
                level = design.levels[design.looks.index(done)]
                going = {cells: going[cells] for cells, each in zip(going, p, strict=True) if each > level}
        return 1 - sum(going.values())

    near = max(np.linspace(0.05, 1, 20), key=size)
    assert max(map(size, np.linspace(near - 0.05, min(1, near + 0.05), 21))) == pytest.approx(design.size, abs=2e-5)


def test_the_last_level_is_lowered_where_the_usual_one_would_exceed_alpha():
    design = sequential_design(1000, 0.05, 0.2)
    assert design.levels[-1] < 0.045
    assert 0.049 < design.size <= 0.05


@pytest.mark.parametrize(
    ("pairs", "action", "look"),
    [
        ([WIN] * 12, "continue", 1),
        ([WIN] * 11 + [TIE] * 2, "stop_for_difference", 1),
        ([LOSS] * 13 + [WIN] * 50, "stop_for_difference", 1),  # what ran past a stop does not undo it
        ([WIN] * 10 + [TIE] * 3, "continue", 2),
        ([WIN] * 11 + [(None, None)] * 2, "continue", 2),  # they might both have been losses
        ([TIE] * 51, "stop_for_futility", 4),
        ([TIE] * 45 + [LOST] * 6, "continue", 5),  # they might all have been wins
        (([TIE] * 8 + [WIN]) * 7, "finished", 5),
    ],
)
def test_decisions(pairs, action, look):
    design = sequential_design(63, 0.2, 0.3)
    found = decide(design, pairs)
    assert (found.action, found.look) == (action, look)
    assert (found.tasks, found.level) == (design.looks[look - 1], design.levels[look - 1])
