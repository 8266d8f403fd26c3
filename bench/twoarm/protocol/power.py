"""What a design can show, worked out before anything is spent."""

from dataclasses import dataclass, field

from twoarm.core.errors import BadInput
from twoarm.core.storage import Record
from twoarm.core.text import counted
from twoarm.protocol.schema import Plan, Protocol, check_sequential
from twoarm.scoring.outcomes import OUTCOMES, OutcomeName, Rate
from twoarm.stats.sequential import MAX_TASKS, SequentialDesign, sequential_design

_DIGITS = 6  # so that a lock has the same bytes on every machine


class Power(Record):
    """What a design can show. It is exact for one repeat of a yes-or-no outcome, and null for an amount."""

    effect: float
    discordance: float
    target: float
    power: float | None = None
    detectable_effect: float | None = None  # with one look. Also null if no effect has the target power
    tasks_needed: int | None = None  # also null if it is more than can be computed
    equivalence_power: float | None = None  # these two need a margin
    tasks_needed_for_equivalence: int | None = None
    can_answer: bool | None = None  # null if that cannot be computed


@dataclass(frozen=True)
class Design:
    """The numbers of a protocol that its power depends on."""

    tasks: int = 0  # 0 until it is known
    arms: int = 2
    repeats: int = 1
    alpha: float = 0.05
    margin: float | None = None
    primary: OutcomeName = "resolved"
    is_sequential: bool = False
    plan: Plan = field(default_factory=Plan)

    def __post_init__(self) -> None:
        if self.is_sequential:
            try:
                check_sequential(self.arms, self.repeats, self.primary, self.margin)
            except ValueError as error:
                raise BadInput(f"{error}.") from error

    @classmethod
    def of(cls, protocol: Protocol, tasks: int) -> "Design":
        return cls(
            tasks=tasks,
            arms=len(protocol.arms),
            repeats=protocol.repeats,
            alpha=protocol.alpha,
            margin=protocol.margin,
            primary=protocol.primary,
            is_sequential=protocol.sequential,
            plan=protocol.plan,
        )

    @property
    def trials(self) -> int:
        return self.tasks * self.arms * self.repeats

    def sequential(self) -> SequentialDesign | None:
        plan = self.plan
        return sequential_design(self.tasks, plan.effect, plan.discordance, self.alpha) if self.is_sequential else None

    def power(self, sequential: SequentialDesign | None) -> Power:
        from twoarm.stats import power as exact  # scipy is slow to load, and opening a lock does not need it

        plan, tasks, comparisons = self.plan, min(self.tasks, exact.MAX_TASKS), self.arms - 1
        # Even if every task favours one arm, p is no smaller than this.
        can_ever = 0.5 ** (tasks - 1) <= self.alpha / comparisons
        if not isinstance(OUTCOMES[self.primary], Rate):
            return Power(**plan_inputs(plan), can_answer=None if can_ever else False)
        terms = (plan.discordance, self.alpha, comparisons)
        chance = sequential.power if sequential else exact.power(tasks, plan.effect, *terms)
        alike = exact.equivalence_power(tasks, self.margin, *terms) if self.margin else None
        is_enough = chance >= plan.power and (alike is None or alike >= plan.power)
        return Power(
            **plan_inputs(plan),
            power=_rounded(chance),
            detectable_effect=_rounded(exact.detectable_effect(tasks, *terms, plan.power)),
            tasks_needed=self.tasks_needed(),
            equivalence_power=_rounded(alike),
            tasks_needed_for_equivalence=self.tasks_needed_for_equivalence(),
            can_answer=None if not is_enough and can_ever and self.repeats > 1 else is_enough,
        )

    def tasks_needed_for_equivalence(self) -> int | None:
        from twoarm.stats.power import tasks_needed_for_equivalence

        terms = (self.plan.discordance, self.alpha, self.arms - 1, self.plan.power)
        return tasks_needed_for_equivalence(self.margin, *terms) if self.margin else None

    def tasks_needed(self) -> int | None:
        from twoarm.stats.power import tasks_needed

        plan = self.plan
        tasks = tasks_needed(plan.effect, plan.discordance, self.alpha, self.arms - 1, plan.power)
        if not (tasks and self.is_sequential):
            return tasks
        step = max(1, tasks // 100)  # looking early costs a little power
        while tasks <= MAX_TASKS:
            if sequential_design(tasks, plan.effect, plan.discordance, self.alpha).power >= plan.power:
                return tasks
            tasks, step = tasks + step, step + step // 2
        return None


def plan_inputs(plan: Plan) -> dict[str, float]:
    """The plan's numbers, by their names in `Power`."""
    return {"effect": plan.effect, "discordance": plan.discordance, "target": plan.power}


def power_sentences(power: Power, tasks: int, repeats: int, margin: float | None) -> list[str]:
    """The power in words. The first sentence says whether the design can answer its hypothesis."""
    size, target = counted(tasks, "task"), _percent(power.target)
    sentences = [
        {
            True: f"This design has the planned power of {target}.",
            False: f"This design cannot answer its hypothesis with the planned power of {target}.",
            None: "Whether this design can answer its hypothesis is unknown.",
        }[power.can_answer]
    ]
    if power.power is None:
        if power.can_answer is False:
            return [*sentences, f"With {size}, no result can be significant."]
        return [*sentences, "Power is computed only for a yes-or-no outcome, and the primary outcome is an amount."]
    if power.power < 0.5 and repeats == 1 and (power.equivalence_power or 0) < 0.5:
        sentences.append("Unless the true difference is larger than planned, the likely result is inconclusive.")
    sentences.append(
        f"With {size}, the chance of showing a true difference of {_points(power.effect)} is {_percent(power.power)}, "
        f"if the arms disagree on {_percent(power.discordance)} of tasks. {_needs(power.tasks_needed, target)}"
    )
    sentences.append(
        f"At that disagreement, no difference is large enough to be shown with {target} power."
        if power.detectable_effect is None
        else f"The least difference that one look at all the tasks shows with {target} power is "
        f"{_points(power.detectable_effect)}."
    )
    if margin and power.equivalence_power is not None:
        sentences.append(
            f"If the arms are alike, the chance of showing that they lie within {_points(margin)} is "
            f"{_percent(power.equivalence_power)}. {_needs(power.tasks_needed_for_equivalence, target)}"
        )
    if repeats > 1:
        sentences.append("These figures are for one repeat. Repeats add some power, and less than more tasks would.")
    return sentences


def _needs(tasks: int | None, target: str) -> str:
    return f"A chance of {target} takes {counted(tasks, 'task') if tasks else 'thousands of tasks'}."


def _percent(share: float) -> str:
    return f"{round(100 * share, 1):g}%"


def _points(share: float) -> str:
    return f"{round(100 * share, 1):g} points"


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, _DIGITS)
