"""The optional sequential design: two arms, one repeat, and five looks at the tasks in a registered order."""

from collections.abc import Sequence
from typing import Literal

from twoarm.core.storage import Record

MAX_TASKS = 3_000
# A task's outcome in the arm and in the control. None is a trial that ended and could not be checked.
Pair = tuple[bool | None, bool | None]


class SequentialDesign(Record):
    looks: tuple[int, ...]  # tasks done by each look; the last is all of them
    levels: tuple[float, ...]  # stop for a difference when the exact p is at most this
    alpha: float
    effect: float  # as planned; with `discordance`, it sets the futility rule
    discordance: float
    size: float  # at the worst discordance, and even if no futility stop is obeyed
    power: float  # at the planned effect, with futility stops
    expected_tasks: float  # at the planned effect
    expected_tasks_if_alike: float


class LookDecision(Record):
    action: Literal["continue", "stop_for_difference", "stop_for_futility", "finished"]
    look: int  # counts from 1. With `continue`, it is the look to reach next
    tasks: int  # the design requires the first this many tasks, and so far no others
    level: float


def sequential_design(tasks: int, effect: float, discordance: float, alpha: float = 0.05) -> SequentialDesign:
    # Every lock holds a design, so scipy loads only when one is made or used.
    from twoarm.stats import boundaries, power

    power.check_tasks(tasks, MAX_TASKS)
    power.power(tasks, effect, discordance, alpha)  # refuses impossible figures
    looks, levels, size = boundaries.looks_and_levels(tasks, alpha)
    rule = boundaries.StoppingRule(looks, levels, alpha, abs(effect), discordance)
    chance, expected_tasks = rule.operate(abs(effect), discordance)
    return SequentialDesign(
        looks=looks,
        levels=levels,
        alpha=alpha,
        effect=abs(effect),
        discordance=discordance,
        # Rounded, so that a lock has the same bytes on every machine.
        size=round(size, 6),
        power=round(chance, 6),
        expected_tasks=round(expected_tasks, 2),
        expected_tasks_if_alike=round(rule.operate(0, discordance)[1], 2),
    )


def decide(design: SequentialDesign, pairs: Sequence[Pair]) -> LookDecision:
    """`pairs` follows the registered order, up to the first task that has a trial still to run.

    A stop must hold however the missing trials would have gone. The last look is `finished`, whatever it shows.
    """
    from twoarm.stats.boundaries import StoppingRule

    rule = StoppingRule(design.looks, design.levels, design.alpha, design.effect, design.discordance)
    for look, (tasks, level) in enumerate(zip(design.looks, design.levels, strict=True)):
        here = LookDecision(action="continue", look=look + 1, tasks=tasks, level=level)
        if len(pairs) < tasks:
            return here
        if tasks == design.looks[-1]:
            break
        worst, best = _wins_and_losses(pairs[:tasks], False), _wins_and_losses(pairs[:tasks], True)
        if rule.leads(look, *worst) or rule.leads(look, *best[::-1]):
            return here.model_copy(update={"action": "stop_for_difference"})
        if rule.is_futile(look, *worst) and rule.is_futile(look, *best):
            return here.model_copy(update={"action": "stop_for_futility"})
    return here.model_copy(update={"action": "finished"})


def _wins_and_losses(pairs: Sequence[Pair], arm_fill: bool) -> tuple[int, int]:
    differences = [
        (arm_fill if arm is None else arm) - (not arm_fill if control is None else control) for arm, control in pairs
    ]
    return differences.count(1), differences.count(-1)
