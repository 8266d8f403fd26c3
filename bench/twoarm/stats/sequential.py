"""The optional sequential design: two arms, and five looks at their pairs of trials in a registered order.

With one repeat, a pair is a task. Under `these_tasks`, looks fall on whole rounds, each a further repeat of every task.
"""

from collections.abc import Sequence
from functools import cache
from operator import not_
from typing import Literal

from pydantic import Field

from twoarm.core.storage import Record
from twoarm.stats.criteria import Direction, Interval
from twoarm.stats.decision import decision_of, no_worse_verdict

MAX_TASKS = 3_000  # or pairs
# An outcome in the arm and in the control. None is a trial that ended and could not be checked.
Pair = tuple[bool | None, bool | None]
Action = Literal["continue", "stop_for_difference", "stop_for_futility", "finished"]


class SequentialDesign(Record):
    """When the looks come, what stops the run at each, and how the design then behaves."""

    looks: tuple[int, ...]  # pairs done by each look; the last is all of them
    levels: tuple[float, ...]  # stop for a difference when the exact p is at most this
    alpha: float
    effect: float  # as planned; with `discordance`, it sets the futility rule
    discordance: float
    size: float  # at the worst discordance, and even if no futility stop is obeyed
    power: float  # at the planned effect, with futility stops
    expected_tasks: float  # pairs, at the planned effect. Like `power`, it leaves `no_worse` out of account
    expected_tasks_if_alike: float
    round_size: int | None = Field(None, exclude_if=not_)  # tasks, if looks fall on rounds

    def power_at(self, effect: float, discordance: float) -> float:
        """The chance of showing the arm ahead, at another effect than the planned one."""
        from twoarm.stats.boundaries import StoppingRule

        rule = StoppingRule(self.looks, self.levels, self.alpha, self.effect, self.discordance)
        return rule.power_and_tasks(effect, discordance)[0]

    @property
    def unit(self) -> str:
        """What the looks come after."""
        return "round" if self.round_size else "task"

    @property
    def steps(self) -> tuple[int, ...]:
        """The looks, in that unit."""
        return tuple(pairs // (self.round_size or 1) for pairs in self.looks)


class LookDecision(Record):
    """What the design says to do, given the results so far."""

    action: Action
    look: int  # counts from 1. With `continue`, it is the look to reach next
    tasks: int  # the design requires the first this many tasks, and so far no others
    level: float
    rounds: int | None = Field(None, exclude_if=not_)  # and this many repeats of them, if looks fall on rounds

    @property
    def pairs(self) -> int:
        return self.tasks * (self.rounds or 1)


@cache
def sequential_design(
    tasks: int, effect: float, discordance: float, alpha: float = 0.05, rounds: int = 1, *, has_no_worse: bool = False
) -> SequentialDesign:
    """The design for this many rounds of this many tasks, and the planned effect."""
    # Every lock holds a design, so scipy loads only when one is made or used.
    from twoarm.stats import boundaries, power

    power.check_tasks(tasks, MAX_TASKS // rounds)
    power.power(tasks, effect, discordance, alpha)  # refuses impossible figures
    round_size = tasks if rounds > 1 else None
    looks, levels, size = boundaries.looks_and_levels(
        tasks * rounds, alpha, round_size or 1, in_the_limit=has_no_worse or rounds > 1
    )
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
        round_size=round_size,
    )


def decide(
    design: SequentialDesign, pairs: Sequence[Pair], no_worse: Sequence[tuple[Sequence[Pair], float]] = ()
) -> LookDecision:
    """Whether to go on or stop. `pairs` has the primary outcome in the registered order, up to the first pair with a
    trial to run. `no_worse` has the same pairs on each of those outcomes, with its margin.

    The run stops for a difference only once an arm can be adopted or rejected. A stop must hold however the missing
    trials would have gone. The last look is `finished`, whatever it shows.
    """
    from twoarm.stats.boundaries import StoppingRule

    rule = StoppingRule(design.looks, design.levels, design.alpha, design.effect, design.discordance)
    for look, (done, level) in enumerate(zip(design.looks, design.levels, strict=True)):
        if len(pairs) < done:
            return _decision(design, look, "continue")
        if done == design.looks[-1]:
            break
        worst, best = _wins_and_losses(pairs[:done], arm_fill=False), _wins_and_losses(pairs[:done], arm_fill=True)
        direction: Direction = "not_shown"
        if rule.leads(look, *worst):
            direction = "better"
        elif rule.leads(look, *best[::-1]):
            direction = "worse"
        others = [no_worse_verdict(_interval(each[:done], level), margin) for each, margin in no_worse]
        if decision_of(direction, None, others, "similar_tasks") != "undecided":
            return _decision(design, look, "stop_for_difference")
        if direction == "not_shown" and rule.is_futile(look, *worst) and rule.is_futile(look, *best):
            return _decision(design, look, "stop_for_futility")
    return _decision(design, len(design.looks) - 1, "finished")


def _decision(design: SequentialDesign, look: int, action: Action) -> LookDecision:
    step = design.steps[look]
    tasks, rounds = (design.round_size, step) if design.round_size else (step, None)
    return LookDecision(action=action, look=look + 1, tasks=tasks, level=design.levels[look], rounds=rounds)


def _differences(pairs: Sequence[Pair], arm_fill: bool) -> list[int]:
    """Arm minus control, if the arm's missing trials had gone as `arm_fill`, and the control's the other way."""
    return [
        (arm_fill if arm is None else arm) - (not arm_fill if control is None else control) for arm, control in pairs
    ]


def _wins_and_losses(pairs: Sequence[Pair], arm_fill: bool) -> tuple[int, int]:
    differences = _differences(pairs, arm_fill)
    return differences.count(1), differences.count(-1)


def _interval(pairs: Sequence[Pair], level: float) -> Interval:
    from twoarm.stats.paired import lower_limit, upper_limit

    worst, best = _differences(pairs, arm_fill=False), _differences(pairs, arm_fill=True)
    return lower_limit(worst, level / 2), upper_limit(best, level / 2)
