"""What a design can show, worked out before anything is spent."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import ceil, prod
from operator import not_

from pydantic import Field

from twoarm.core.errors import BadInput
from twoarm.core.storage import Record
from twoarm.core.text import counted
from twoarm.protocol.schema import Plan, Protocol, check_sequential
from twoarm.scoring.outcomes import OUTCOMES, Amount
from twoarm.stats.criteria import Population
from twoarm.stats.sequential import MAX_TASKS, SequentialDesign, sequential_design

# The fields of `Power` that come from the protocol's `plan`. The rest are computed.
PLAN_INPUTS = ("effect", "discordance", "target", "no_worse_discordance")
_DIGITS = 6  # so that a lock has the same bytes on every machine


class Power(Record):
    """What a design can show. It is exact for a yes-or-no outcome, and null for an amount.

    It counts one repeat, or under `these_tasks` all of them.
    """

    effect: float
    discordance: float
    target: float
    power: float | None = None
    detectable_effect: float | None = None  # with one look. Also null if no effect has the target power
    tasks_needed: int | None = None  # with `no_worse` too. Also null if it is more than can be computed
    equivalence_power: float | None = None  # these two need a margin
    tasks_needed_for_equivalence: int | None = None
    can_answer: bool | None = None  # null if that cannot be computed
    pairs: int | None = Field(None, exclude_if=not_)  # under `these_tasks`
    no_worse_discordance: float | None = Field(None, exclude_if=not_)
    no_worse: Mapping[str, float | None] = Field({}, exclude_if=not_)  # the chance that each holds, if arms are alike

    @property
    def adoption(self) -> float | None:
        """The chance of `adopt` at the planned effect, if the outcomes are independent. None if one is an amount."""
        chances = [self.power, *self.no_worse.values()]
        return None if None in chances else prod(chance or 0 for chance in chances)


@dataclass(frozen=True)
class Design:
    """The numbers of a protocol that its power depends on. scipy is slow to load, so each method loads it itself."""

    tasks: int = 0  # 0 until it is known
    arms: int = 2
    repeats: int = 1
    alpha: float = 0.05
    margin: float | None = None
    primary: str = "resolved"
    no_worse: Mapping[str, float] = field(default_factory=dict)
    population: Population = "similar_tasks"
    is_sequential: bool = False
    plan: Plan = field(default_factory=Plan)

    def __post_init__(self) -> None:
        if self.is_sequential:
            try:
                check_sequential(self.arms, self.repeats, [self.primary, *self.no_worse], self.margin, self.population)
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
            no_worse=protocol.no_worse,
            population=protocol.population,
            is_sequential=protocol.sequential,
            plan=protocol.plan,
        )

    @property
    def trials(self) -> int:
        return self.tasks * self.arms * self.repeats

    @property
    def rounds(self) -> int:
        """The repeats that the test counts one by one."""
        return self.repeats if self.population == "these_tasks" else 1

    @property
    def pairs(self) -> int:
        """The pairs that the test counts, up to the most that power can be computed for."""
        from twoarm.stats import power as exact

        return min(self.tasks * self.rounds, exact.MAX_TASKS)

    @property
    def plan_inputs(self) -> dict[str, float | None]:
        """The plan's numbers, by their names in `Power`."""
        plan = self.plan
        values = (plan.effect, plan.discordance, plan.power, plan.no_worse_discordance if self.no_worse else None)
        return dict(zip(PLAN_INPUTS, values, strict=True))

    def sequential(self) -> SequentialDesign | None:
        if not self.is_sequential:
            return None
        if self.rounds > 1 and self.tasks * self.rounds > MAX_TASKS:
            raise BadInput(f"In a sequential design, tasks times repeats can be {MAX_TASKS:,} at most.")
        terms = (self.plan.effect, self.plan.discordance, self.alpha, self.rounds)
        return sequential_design(self.tasks, *terms, has_no_worse=bool(self.no_worse))

    def power(self, sequential: SequentialDesign | None) -> Power:
        from twoarm.stats import power as exact

        plan, comparisons = self.plan, self.arms - 1
        no_worse = self._no_worse_chances(sequential)
        known = {
            **self.plan_inputs,
            "pairs": self.tasks * self.repeats if self.population == "these_tasks" else None,
            "no_worse": {name: _rounded(chance) for name, chance in no_worse.items()},
        }
        # Even if every pair favours one arm, p is no smaller than this.
        can_ever = 0.5 ** (self.pairs - 1) <= self.alpha / comparisons
        if is_amount(self.primary):
            return Power(**known, can_answer=None if can_ever else False)
        terms = (plan.discordance, self.alpha, comparisons)
        alike = exact.equivalence_power(self.pairs, self.margin, *terms) if self.margin else None
        is_enough = self.chance(sequential) >= plan.power and (alike is None or alike >= plan.power)
        is_unknown = None in no_worse.values() if is_enough else can_ever and self.repeats > self.rounds
        return Power(
            **known,
            power=_rounded(sequential.power if sequential else exact.power(self.pairs, plan.effect, *terms)),
            detectable_effect=_rounded(exact.detectable_effect(self.pairs, *terms, plan.power)),
            tasks_needed=self.tasks_needed(),
            equivalence_power=_rounded(alike),
            tasks_needed_for_equivalence=self.tasks_needed_for_equivalence(),
            can_answer=None if is_unknown else is_enough,
        )

    def chance(self, sequential: SequentialDesign | None = None, missing: float = 0) -> float:
        """The chance of showing the planned effect and each rate in `no_worse`, if this share of trials is missing."""
        from twoarm.stats import power as exact

        effect, discordance = exact.with_missing(self.plan.effect, self.plan.discordance, missing)
        if not sequential:
            shown = exact.power(self.pairs, max(0, effect), discordance, self.alpha, self.arms - 1)
        else:
            shown = sequential.power_at(effect, discordance) if missing else sequential.power
        return shown * prod(each for each in self._no_worse_chances(sequential, missing).values() if each is not None)

    def tasks_needed(self) -> int | None:
        """The fewest tasks that have the planned power, at these repeats."""
        from twoarm.stats import power as exact

        plan, fixed = self.plan, replace(self, is_sequential=False)
        pairs = exact.tasks_needed(plan.effect, plan.discordance, self.alpha, self.arms - 1, plan.power)
        tasks = pairs and exact.least(
            lambda tasks: replace(fixed, tasks=tasks).chance() >= plan.power,
            ceil(pairs / self.rounds),
            exact.MAX_TASKS // self.rounds,
        )
        if not (tasks and self.is_sequential):
            return tasks
        step = max(1, tasks // 100)  # looking early costs a little power
        while tasks * self.rounds <= MAX_TASKS:
            if (larger := replace(self, tasks=tasks)).chance(larger.sequential()) >= plan.power:
                return tasks
            tasks, step = tasks + step, step + step // 2
        return None

    def tasks_needed_for_equivalence(self) -> int | None:
        from twoarm.stats.power import tasks_needed_for_equivalence

        terms = (self.plan.discordance, self.alpha, self.arms - 1, self.plan.power)
        pairs = tasks_needed_for_equivalence(self.margin, *terms) if self.margin else None
        return pairs and ceil(pairs / self.rounds)

    def tasks_to_answer(self) -> int | None:
        """The fewest tasks that have the planned power, for equivalence too if there is a margin."""
        needs = [self.tasks_needed(), self.tasks_needed_for_equivalence() if self.margin else 1]
        return None if None in needs else max(filter(None, needs))

    def _no_worse_chances(self, sequential: SequentialDesign | None, missing: float = 0) -> dict[str, float | None]:
        """The chance that each holds by the last look, if the arms are alike on it. None for an amount."""
        from twoarm.stats.power import non_inferiority_power, with_missing

        level = sequential.levels[-1] if sequential else self.alpha
        terms = (*with_missing(0, self.plan.no_worse_discordance, missing), level, self.arms - 1)
        return {
            name: None if is_amount(name) else non_inferiority_power(self.pairs, margin, *terms)
            for name, margin in sorted(self.no_worse.items())
            if name != self.primary  # which is no worse once it is better
        }


def is_amount(outcome: str) -> bool:
    return isinstance(OUTCOMES.get(outcome), Amount)


def power_sentences(power: Power, tasks: int, repeats: int, margin: float | None) -> list[str]:
    """The power in words. The first sentence says whether the design can answer its hypothesis."""
    size, target, unit, where = counted(tasks, "task"), percent(power.target), "tasks", ""
    if power.pairs:
        size, unit, where = f"{size} and {counted(repeats, 'repeat')}", "pairs", " on these tasks"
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

    def needs(tasks: int | None) -> str:
        at = f" at {counted(repeats, 'repeat')}" if power.pairs else ""
        return f"A chance of {target} takes {counted(tasks, 'task') if tasks else 'thousands of tasks'}{at}."

    counts_all_repeats = bool(power.pairs) or repeats == 1
    if power.power < 0.5 and counts_all_repeats and (power.equivalence_power or 0) < 0.5:
        sentences.append("Unless the true difference is larger than planned, the likely result is inconclusive.")
    shown = (
        f"With {size}, the chance of showing a true difference of {points(power.effect)}{where} is "
        f"{percent(power.power)}, if the arms disagree on {percent(power.discordance)} of {unit}."
    )
    sentences.append(" ".join([shown, *_no_worse_sentences(power, unit), needs(power.tasks_needed)]))
    sentences.append(
        f"At that disagreement, no difference is large enough to be shown with {target} power."
        if power.detectable_effect is None
        else f"The least difference that one look at all the {unit} shows with {target} power is "
        f"{points(power.detectable_effect)}."
    )
    if margin and power.equivalence_power is not None:
        sentences.append(
            f"If the arms are alike, the chance of showing that they lie within {points(margin)}{where} is "
            f"{percent(power.equivalence_power)}. {needs(power.tasks_needed_for_equivalence)}"
        )
    if not counts_all_repeats:
        sentences.append("These figures are for one repeat. Repeats add some power, and less than more tasks would.")
    return sentences


def _no_worse_sentences(power: Power, unit: str) -> Iterator[str]:
    for name, chance in sorted(power.no_worse.items()):
        if chance is None:
            yield f'The chance of showing "{name}" no worse is unknown, since it is an amount, and is left out here.'
        else:
            yield (
                f'If the arms are alike on "{name}", and disagree on {percent(power.no_worse_discordance or 0)} of '
                f"{unit}, the chance of showing it no worse is {percent(chance)}."
            )
    if power.no_worse and power.adoption is not None:
        yield f"The chance of showing all that adoption needs is then about {percent(power.adoption)}."


def percent(share: float) -> str:
    return f"{round(100 * share, 1):g}%"


def points(share: float) -> str:
    return f"{round(100 * share, 1):g} points"


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, _DIGITS)
