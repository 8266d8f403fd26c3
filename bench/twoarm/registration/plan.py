"""`twoarm plan`: what a design can show, and what it should cost."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import ValidationError

from twoarm.core.errors import BadInput
from twoarm.core.text import counted, rough_duration
from twoarm.protocol.frozen import Frozen
from twoarm.protocol.lock import Lock, LockedArm
from twoarm.protocol.power import Design, Power, is_amount, percent, power_sentences
from twoarm.protocol.schema import Limits, Plan
from twoarm.registration.questions import QuestionPlan, answers, chance_of_answer
from twoarm.sandbox.capacity import Capacity
from twoarm.stats.sequential import SequentialDesign
from twoarm.trials.carry import repriced
from twoarm.trials.events import Trial
from twoarm.trials.pace import Pace
from twoarm.trials.past_runs import PastRun, past_runs

_PILOT = "`twoarm run NAME --pilot 3` measures it"
_MISSING = (0.01, 0.02)  # shares of trials
_EVEN_EFFECT = (
    "Power on these tasks takes the effect to be the same on each. If it is uneven, a high power is higher than shown, "
    "and one near or under 50% can be lower."
)


@dataclass(frozen=True)
class Forecast:
    """The mean time and cost of one trial, over all the arms. Unknown is None."""

    seconds: float | None = None  # set-up, scoring and checks included
    cost: float | None = None
    measured_trials: int = 0
    sources: tuple[str, ...] = ()
    at_once: int | None = None  # how many such trials this machine, or the cluster that ran them, would run
    at_first: int | None = None  # and how many, until the first have been measured
    least_seconds: float = 0  # that each adds to a run, since it keeps processors busy


@dataclass(frozen=True)
class PowerPlan:
    """What `twoarm plan` says of a design: its power, the time and spend to expect, and what else could be asked."""

    design: Design
    power: Power
    sequential: SequentialDesign | None
    forecast: Forecast
    jobs: int
    spend_limit: float | None = None
    answers: Sequence[QuestionPlan] = ()

    @property
    def seconds(self) -> float | None:
        """The time that running every trial takes."""
        return self._seconds(self.design)

    @property
    def spend(self) -> float | None:
        return self._spend(self.design)

    def document(self) -> dict[str, object]:
        design = self.design
        return {
            **{name: getattr(design, name) for name in ("tasks", "arms", "repeats", "trials", "alpha", "margin")},
            "primary": design.primary,
            "population": design.population,
            **self.power.model_dump(),
            "adoption_power": self.power.adoption,
            "power_if_missing": _power_if_missing(design),
            "sequential": self.sequential and self.sequential.model_dump(),
            "jobs": self.jobs,
            "expected_seconds": self.seconds,
            "expected_spend": self.spend,
            "per_trial": asdict(self.forecast),
            "questions": [self._answer_document(answer) for answer in self.answers],
        }

    def power_sentences(self) -> list[str]:
        design = self.design
        sentences = power_sentences(self.power, design.tasks, design.repeats, design.margin)
        if design.rounds > 1 and self.power.power is not None:
            sentences.append(_EVEN_EFFECT)
        if looks := self.sequential:
            if design.no_worse:
                stops = "It stops early only for futility, or once the arm can be adopted or rejected."
            else:
                size, digits = (looks.round_size, 1) if looks.round_size else (1, 0)
                stops = (
                    f"On average it stops after {looks.expected_tasks / size:.{digits}f} at the planned difference, "
                    f"and {looks.expected_tasks_if_alike / size:.{digits}f} at none."
                )
            sentences.append(f"It looks after {', '.join(map(str, looks.steps))} {looks.unit}s. {stops}")
        if left := _power_if_missing(design):
            sentences.append(
                "A result has to hold however the missing trials would have gone, so they cost power: from "
                f"{percent(chance_of_answer(design))} with none missing to {_left(left)}."
            )
        return sentences

    def cost_sentences(self) -> list[str]:
        known, trials = self.forecast, counted(self.design.trials, "trial")
        time = (
            f"unknown. {_PILOT}"
            if self.seconds is None
            else f"about {rough_duration(self.seconds)}, with {min(self.jobs, self.design.trials)} at once"
        )
        spend = f"unknown. With `prices`, {_PILOT}" if self.spend is None else f"about {self.spend:,.2f}"
        sentences = [f"Time for {trials}: {time}.", f"Spend for {trials}: {spend}."]
        if known.sources:
            sentences.append(f"That goes by {counted(known.measured_trials, 'trial')} of {', '.join(known.sources)}.")
        if self.spend and self.spend_limit and self.spend > self.spend_limit:
            sentences.append(f"`limits.spend` is {self.spend_limit:g}, so the run is likely to stop with no verdict.")
        return sentences

    def answer_sentences(self, answer: QuestionPlan) -> list[str]:
        """What a question takes, in words."""
        tasks = counted(answer.similar_tasks, "task") if answer.similar_tasks else "thousands of tasks"
        if not (design := answer.design):
            return [f"Out of reach, with any number of repeats. It takes {tasks}."]
        takes = [counted(design.trials, "trial")]
        takes += [] if (seconds := self._seconds(design)) is None else [f"about {rough_duration(seconds)}"]
        takes += [] if (spend := self._spend(design)) is None else [f"a spend of about {spend:,.2f}"]
        where, wider = "For similar tasks", ""
        if design.population == "these_tasks":
            where, wider = "For these tasks only", f" For similar tasks it takes {tasks}."
        chance, left = percent(chance_of_answer(design)), _power_if_missing(design)
        return [
            f"{where}, with {counted(design.repeats, 'repeat')}: {', '.join(takes)}.{wider}",
            f"Power {chance}, or {_left(left)}." if left else f"Power about {chance}, if runs vary as public ones do.",
        ]

    def _answer_document(self, answer: QuestionPlan) -> dict[str, object]:
        design = answer.design
        return {
            "question": answer.question,
            **{name: design and getattr(design, name) for name in ("population", "repeats", "trials")},
            "power": design and round(chance_of_answer(design), 6),
            "power_if_missing": design and _power_if_missing(design),
            "expected_seconds": design and self._seconds(design),
            "expected_spend": design and self._spend(design),
            "tasks_needed_for_similar_tasks": answer.similar_tasks,
            "lines": answer.lines,
        }

    def _seconds(self, design: Design) -> float | None:
        if (each := self.forecast.seconds) is None:
            return None
        later = max(0, design.trials - (self.forecast.at_first or self.jobs))
        waves = 1 + later / min(self.jobs, design.trials)
        return round(max(each * waves, self.forecast.least_seconds * design.trials), 1)

    def _spend(self, design: Design) -> float | None:
        return None if self.forecast.cost is None else round(self.forecast.cost * design.trials, 4)


def _power_if_missing(design: Design) -> dict[float, float]:
    """By the share of trials that is missing. It is empty for an amount."""
    return {} if is_amount(design.primary) else {each: round(chance_of_answer(design, each), 6) for each in _MISSING}


def _left(power_if_missing: Mapping[float, float]) -> str:
    return " and ".join(
        f"{percent(chance)} with {percent(share)} missing" for share, chance in power_if_missing.items()
    )


def power_plan(frozen: Frozen | None, given: Mapping[str, Any], jobs: int | None) -> PowerPlan:
    """The plan for a frozen protocol, a draft or neither. The options in `given` replace the protocol's numbers."""
    given = {name: value for name, value in given.items() if value is not None}
    design = Design()
    known = Forecast()
    if frozen:
        design = Design.of(frozen.experiment.protocol, len(frozen.lock.tasks))
        known = _forecast(frozen.files.root, frozen.lock)
    design = _changed(design, given)
    per_trial = {name: given[name] for name in ("seconds", "cost") if name in given}
    if not all(0 <= value < 1e9 for value in per_trial.values()):
        raise BadInput("--seconds and --cost are for one trial, and lie between 0 and a billion.")
    sequential = design.sequential()
    limit = frozen.lock.limits.spend if frozen else None
    power, asked = design.power(sequential), []
    if frozen:
        checks = {name: check.kind for name, check in frozen.experiment.protocol.checks.items()}
        # The lines go into the protocol's file, which has none of the options.
        written = Design.of(frozen.experiment.protocol, design.tasks)
        asked = answers(design, written, checks, all(arm.api for arm in frozen.lock.arms.values()))
    elif "tasks" in given:
        asked = answers(design, Design(), {}, has_api=True)
    if "seconds" in given:  # which may be those of another machine
        known = replace(known, least_seconds=0)
    first = jobs or known.at_first or Pace(Capacity.local(), frozen.lock.limits if frozen else Limits(), None).jobs()
    known = replace(known, at_first=first, **per_trial)
    return PowerPlan(design, power, sequential, known, jobs or known.at_once or first, limit, asked)


def _changed(design: Design, given: Mapping[str, Any]) -> Design:
    from twoarm.stats.power import check_tasks  # scipy is slow to load, and `run` does not need it

    numbers = {
        name: given[name] for name in ("tasks", "arms", "repeats", "alpha", "margin", "population") if name in given
    }
    design = replace(design, **numbers, is_sequential=given.get("sequential", design.is_sequential))
    if not (0 < design.alpha < 0.5 and (design.margin is None or 0 < design.margin < 1)):
        raise BadInput("--alpha is a fraction below 0.5, such as 0.05, and --margin is one below 1, such as 0.1.")
    try:
        plan = Plan.model_validate({name: given.get(name, value) for name, value in design.plan})
    except ValidationError as error:
        first = error.errors()[0]
        option = "".join(f"--{name}: " for name in first["loc"])
        raise BadInput(f"{option}{first['msg'].removeprefix('Value error, ')}. Give fractions, such as 0.1.") from error
    check_tasks(given.get("tasks", 1))
    design = replace(design, plan=plan)
    if design.tasks:
        return design
    if not (tasks := design.tasks_to_answer()):
        raise BadInput("That takes more tasks than can be computed. Give a larger --effect or --margin, or --tasks.")
    return replace(design, tasks=tasks)


def _forecast(root: Path, lock: Lock) -> Forecast:
    """The forecast from the trials that the study has already run with the same agents."""
    measured = [each for past in past_runs(root) for each in _measured(past)]
    by_arm = {name: _like(arm, measured) for name, arm in lock.arms.items()}
    if not all(by_arm.values()):
        return Forecast()
    costs = [
        [cost for each in like if (cost := each.cost(lock, name)) is not None]
        for name, like in by_arm.items()
        if lock.arms[name].api
    ]
    used = {(each.past.paths.title, each.trial) for like in by_arm.values() for each in like}
    agents = [each.past.ledger.trials[each.trial].agent for like in by_arm.values() for each in like]
    fullest = max((each.past for like in by_arm.values() for each in like), key=lambda past: len(past.ledger.trials))
    return Forecast(
        seconds=fmean(fmean(each.seconds for each in like) for like in by_arm.values()),
        cost=sum(map(fmean, costs)) / len(by_arm) if costs and all(costs) else None,
        measured_trials=len(used),
        sources=tuple(sorted({title for title, _ in used})),
        at_once=Pace(fullest.capacity, lock.limits, None, agents).jobs(),
        at_first=Pace(fullest.capacity, lock.limits, None).jobs(),
        least_seconds=fullest.processor_seconds() / len(fullest.trial_seconds()) / fullest.capacity.cpus,
    )


@dataclass(frozen=True)
class _Measured:
    """A finished trial of an earlier run."""

    past: PastRun
    trial: Trial
    seconds: float

    @property
    def arm(self) -> LockedArm:
        return self.past.lock.arms[self.trial.arm]

    def cost(self, lock: Lock, arm: str) -> float | None:
        """Its cost at the prices of `lock`, with failed attempts."""
        uses = self.past.ledger.trials[self.trial].model_uses
        costs = [cost for use in uses if (cost := repriced(use, self.past.lock, lock, arm).cost) is not None]
        return sum(costs) if uses and len(costs) == len(uses) else None


def _like(arm: LockedArm, measured: list[_Measured]) -> list[_Measured]:
    """Trials of the very same arm, or else of the same agent and model."""
    agent = (arm.runner_content, arm.model, arm.effort)
    similar = [each for each in measured if (each.arm.runner_content, each.arm.model, each.arm.effort) == agent]
    return [each for each in similar if each.arm == arm] or similar


def _measured(past: PastRun) -> Iterator[_Measured]:
    return (_Measured(past, trial, seconds) for trial, seconds in past.trial_seconds().items())
