"""The optional sequential design: two arms, one repeat, and five looks at the tasks in a registered order."""

from collections.abc import Sequence
from typing import Literal

from twoarm.core.storage import Record

MAX_TASKS = 3_000
# A task's outcome in the arm and in the control. None is a trial that ended and could not be checked.
Pair = tuple[bool | None, bool | None]
Action = Literal["continue", "stop_for_difference", "stop_for_futility", "finished"]


class SequentialDesign(Record):
    """When the looks come, what stops the run at each, and how the design then behaves."""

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
    """What the design says to do, given the results so far."""

    action: Action
    look: int  # counts from 1. With `continue`, it is the look to reach next
    tasks: int  # the design requires the first this many tasks, and so far no others
    level: float


def sequential_design(tasks: int, effect: float, discordance: float, alpha: float = 0.05) -> SequentialDesign:
    """The design for this many tasks and the planned effect."""
    # Every lock holds a design, so scipy loads only when one is made or used.
    from twoarm.stats import boundaries, power

    power.check_tasks(tasks, MAX_TASKS)
    power.power(tasks, effect, discordance, alpha)  # refuses impossible figures
    looks, levels, size = boundaries.looks_and_levels(tasks, alpha)
    rule = boundaries.StoppingRule(looks, levels, alpha, abs(effect), discordance)
    chance, expected_tasks = rule.power_and_tasks(abs(effect), discordance)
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
        expected_tasks_if_alike=round(rule.power_and_tasks(0, discordance)[1], 2),
    )


def decide(design: SequentialDesign, pairs: Sequence[Pair]) -> LookDecision:
    """Whether to go on or stop. `pairs` follows the registered order, up to the first task with a trial to run.

    A stop must hold however the missing trials would have gone. The last look is `finished`, whatever it shows.
    """
    from twoarm.stats.boundaries import StoppingRule

    rule = StoppingRule(design.looks, design.levels, design.alpha, design.effect, design.discordance)
    for look, tasks in enumerate(design.looks):
        if len(pairs) < tasks:
            return _decision(design, look, "continue")
        if tasks == design.looks[-1]:
            break
        worst, best = _wins_and_losses(pairs[:tasks], arm_fill=False), _wins_and_losses(pairs[:tasks], arm_fill=True)
        if rule.leads(look, *worst) or rule.leads(look, *best[::-1]):
            return _decision(design, look, "stop_for_difference")
        if rule.is_futile(look, *worst) and rule.is_futile(look, *best):
            return _decision(design, look, "stop_for_futility")
    return _decision(design, len(design.looks) - 1, "finished")


def _decision(design: SequentialDesign, look: int, action: Action) -> LookDecision:
    return LookDecision(action=action, look=look + 1, tasks=design.looks[look], level=design.levels[look])


def _wins_and_losses(pairs: Sequence[Pair], arm_fill: bool) -> tuple[int, int]:
    """The counts if the arm's missing trials had gone as `arm_fill`, and the control's the other way."""
    differences = [
        (arm_fill if arm is None else arm) - (not arm_fill if control is None else control) for arm, control in pairs
    ]
    return differences.count(1), differences.count(-1)
