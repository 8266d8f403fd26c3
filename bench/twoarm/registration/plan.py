"""`twoarm plan`: what a design can show, and what it should cost."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import ValidationError

from twoarm.core.errors import BadInput
from twoarm.core.text import counted
from twoarm.protocol.frozen import Frozen
from twoarm.protocol.lock import Lock, LockedArm
from twoarm.protocol.power import Design, Power, power_sentences
from twoarm.protocol.schema import Plan
from twoarm.stats.sequential import SequentialDesign
from twoarm.trials.carry import repriced
from twoarm.trials.events import AttemptBegan, RunBegan, Scored, Trial
from twoarm.trials.past_runs import PastRun, past_runs

_PILOT = "`twoarm run NAME --pilot 3` measures it"


@dataclass(frozen=True)
class Forecast:
    """The mean time and cost of one trial, over all the arms. Unknown is None."""

    seconds: float | None = None  # set-up and scoring included
    cost: float | None = None
    measured_trials: int = 0
    sources: tuple[str, ...] = ()


@dataclass(frozen=True)
class PowerPlan:
    """What `twoarm plan` says of a design: its power, and the time and spend to expect."""

    design: Design
    power: Power
    sequential: SequentialDesign | None
    forecast: Forecast
    jobs: int
    spend_limit: float | None = None

    @property
    def seconds(self) -> float | None:
        """The time that running every trial takes."""
        each, trials = self.forecast.seconds, self.design.trials
        return None if each is None else round(each * trials / min(self.jobs, trials), 1)

    @property
    def spend(self) -> float | None:
        return None if self.forecast.cost is None else round(self.forecast.cost * self.design.trials, 4)

    def document(self) -> dict[str, object]:
        design = self.design
        return {
            **{name: getattr(design, name) for name in ("tasks", "arms", "repeats", "trials", "alpha", "margin")},
            "primary": design.primary,
            **self.power.model_dump(),
            "sequential": self.sequential and self.sequential.model_dump(),
            "jobs": self.jobs,
            "expected_seconds": self.seconds,
            "expected_spend": self.spend,
            "per_trial": asdict(self.forecast),
        }

    def power_sentences(self) -> list[str]:
        design = self.design
        sentences = power_sentences(self.power, design.tasks, design.repeats, design.margin)
        if looks := self.sequential:
            sentences.append(
                f"It looks after {', '.join(map(str, looks.looks))} tasks. On average it stops after "
                f"{looks.expected_tasks:.0f} at the planned difference, "
                f"and {looks.expected_tasks_if_alike:.0f} at none."
            )
        return sentences

    def cost_sentences(self) -> list[str]:
        known, trials = self.forecast, counted(self.design.trials, "trial")
        time = (
            f"unknown. {_PILOT}" if self.seconds is None else f"about {_duration(self.seconds)} with --jobs {self.jobs}"
        )
        spend = f"unknown. With `prices`, {_PILOT}" if self.spend is None else f"about {self.spend:,.2f}"
        sentences = [f"Time for {trials}: {time}.", f"Spend for {trials}: {spend}."]
        if known.sources:
            sentences.append(f"That goes by {counted(known.measured_trials, 'trial')} of {', '.join(known.sources)}.")
        if self.spend and self.spend_limit and self.spend > self.spend_limit:
            sentences.append(f"`limits.spend` is {self.spend_limit:g}, so the run is likely to stop with no verdict.")
        return sentences


def power_plan(frozen: Frozen | None, given: Mapping[str, Any], jobs: int) -> PowerPlan:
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
    return PowerPlan(design, design.power(sequential), sequential, replace(known, **per_trial), jobs, limit)


def _changed(design: Design, given: Mapping[str, Any]) -> Design:
    from twoarm.stats.power import check_tasks  # scipy is slow to load, and `run` does not need it

    numbers = {name: given[name] for name in ("tasks", "arms", "repeats", "alpha", "margin") if name in given}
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
    needs = [design.tasks_needed(), design.tasks_needed_for_equivalence() if design.margin else 1]
    if None in needs:
        raise BadInput("That takes more tasks than can be computed. Give a larger --effect or --margin, or --tasks.")
    return replace(design, tasks=max(filter(None, needs)))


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
    return Forecast(
        seconds=fmean(fmean(each.seconds for each in like) for like in by_arm.values()),
        cost=sum(map(fmean, costs)) / len(by_arm) if costs and all(costs) else None,
        measured_trials=len(used),
        sources=tuple(sorted({title for title, _ in used})),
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
    began: dict[Trial, datetime] = {}
    for line in (line for line in past.ledger.lines if not line.carried):
        match line.event:
            case RunBegan():
                began.clear()  # a trial that spans two runs also spans the pause between them
            case AttemptBegan(trial=trial):
                began[trial] = line.at
            case Scored(trial=trial) if trial in began:
                yield _Measured(past, trial, max(0.0, (line.at - began.pop(trial)).total_seconds()))


def _duration(seconds: float) -> str:
    if seconds < 120:
        return counted(max(1, round(seconds)), "second")
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.1f} hours"
