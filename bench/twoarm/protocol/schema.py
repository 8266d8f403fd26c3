"""protocols/NAME.yaml."""

import difflib
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from twoarm.agents.gateway.session import Retries
from twoarm.agents.gateway.usage import Price
from twoarm.core.settings_file import Bytes, Count, Date, FormatVersion, Seconds, Settings
from twoarm.layer.parts import EVERYTHING, Part, Parts
from twoarm.protocol.prompt import PLACEHOLDER, PREVIOUS
from twoarm.repository.patterns import Pattern
from twoarm.sandbox.interface import DISK, Resources
from twoarm.scoring.outcomes import OUTCOMES
from twoarm.stats.criteria import Population
from twoarm.study.study import Name, Project, Study
from twoarm.toolchains.settings import Script

LayerKind = Literal["keep", "remove", "from", "dir"]
CheckKind = Literal["changed", "command", "ran", "skill", "builtin", "ask"]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
MAX_REPEATS = 1000
_LAYER_FORMS = "expected keep, remove, {from: REV} or {dir: PATH}"


def _checked_prompt(prompt: str) -> str:
    for found in re.findall(r"\$?\{+\s*\w+\s*\}+", prompt):
        for meant in difflib.get_close_matches(found.lower(), [PLACEHOLDER, PREVIOUS], n=1, cutoff=0.75):
            if found != meant:
                raise ValueError(f"`{found}` is not a placeholder. Did you mean `{meant}`?")
    return prompt


def _checked_model(model: str) -> str:
    if not re.fullmatch(r"\w[\w.:/@+-]{0,199}", model, re.ASCII):
        raise ValueError("expected a model's id, as its provider spells it")
    return model


Prompt = Annotated[Text, AfterValidator(_checked_prompt)]
Model = Annotated[str, AfterValidator(_checked_model)]


class LayerChoice(Settings):
    kind: LayerKind
    source: str | None = None  # the revision or the folder


_WrittenLayer = (
    Literal["keep", "remove"] | Annotated[dict[Literal["from", "dir"], str], Field(min_length=1, max_length=1)]
)


def _layer_choice(given: Any) -> LayerChoice:
    match given:
        case "keep" | "remove":
            return LayerChoice(kind=given)
        case {"from": str(revision)} if len(given) == 1:
            return LayerChoice(kind="from", source=revision)
        case {"dir": str(folder)} if len(given) == 1:
            return LayerChoice(kind="dir", source=folder)
    raise ValueError(_LAYER_FORMS)


_Layer = Annotated[LayerChoice, BeforeValidator(_layer_choice, json_schema_input_type=_WrittenLayer)]


class StepSettings(Settings):
    prompt: Prompt | None = None
    """This step's prompt, if not the arm's. `{previous}` is the final message of the step before."""
    model: Model | None = None
    """This step's model, if not the arm's."""
    effort: Name | None = None
    """This step's reasoning effort, if not the arm's."""


class StopCheck(Settings):
    command: Script
    """A shell command that runs in the agent's sandbox when the agent stops."""
    turns: int = Field(ge=0, le=20)
    """How many more times the agent may be started, each time after the command has failed."""

    @staticmethod
    def could_not_run(status: int | None) -> bool:
        """The shell's statuses for a program that is not executable, or not there."""
        return status in (126, 127)


def _all_or_some(given: Any) -> Any:
    return {"true": EVERYTHING, "false": ()}.get(given.lower(), given) if isinstance(given, str) else given


class ArmSettings(Settings):
    layer: _Layer | None = None
    """The arm's instruction layer: `keep` for the task's own, `remove` for none, `{from: REV}` for a revision's, or
    `{dir: PATH}` for a folder's. Every arm needs it, unless it has `aa`."""
    layer_by_project: dict[Name, _Layer] = Field(default_factory=dict)
    """For each project named here, the layer that it gets in place of `layer`, such as `{web: {dir: web-layer}}`."""
    keep: Parts = ()
    """Keeps only these parts of the layer."""
    remove: Parts = ()
    """Takes these parts out of what is kept."""
    sham: Annotated[Parts, BeforeValidator(_all_or_some, json_schema_input_type=bool | Parts)] = ()
    """Puts neutral text of the same length in place of these parts. `true` means all that is kept."""
    aa: bool = False
    """Makes this arm a copy of the control, to measure noise. It then takes no other key."""
    runner: Name | None = None
    """This arm's agent, if not the protocol's."""
    model: Model | None = None
    """This arm's model, if not the protocol's."""
    effort: Name | None = None
    """This arm's reasoning effort, if not the protocol's."""
    prompt: Prompt | None = None
    """This arm's prompt, if not the protocol's."""
    steps: tuple[StepSettings, ...] = Field((), max_length=20)
    """Up to 20 runs of the agent, one after another in the same workspace, that make up one trial."""
    stop_check: StopCheck | None = None
    """A command that has to pass when the agent stops, or the agent is started again."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.aa and self.model_fields_set != {"aa"}:
            raise ValueError("an arm with `aa: true` is a copy of the control, and takes no other key")
        if not (self.aa or self.layer):
            raise ValueError(f"`layer` is required: {_LAYER_FORMS}")
        kinds = {each.kind for each in (self.layer, *self.layer_by_project.values()) if each}
        if kinds == {"remove"} and (self.keep or self.remove or self.sham):
            raise ValueError("`keep`, `remove` and `sham` work on a layer, and `layer: remove` leaves none")
        if "keep" in self.model_fields_set and not self.keep:
            raise ValueError("`keep` lists no part. Use `layer: remove` to keep nothing, or drop `keep` to keep all")
        for part in filter(self._removes, self.sham):
            raise ValueError(f"`remove` takes out {part}, which leaves nothing for `sham`. List it under one of them")
        if self.keep and all(map(self._removes, self.keep)):
            raise ValueError("`remove` takes out all that `keep` lists. For an arm with no layer, use `layer: remove`")
        if PREVIOUS in ((self.steps[0].prompt if self.steps else None) or self.prompt or ""):
            raise ValueError(f"`{PREVIOUS}` is the message of the step before, and the first step has none")
        return self

    def layer_in(self, project_name: str | None) -> LayerChoice:
        """The layer that the arm gives to the tasks of this project."""
        assert self.layer
        return self.layer_by_project.get(project_name or "", self.layer)

    def _removes(self, part: Part) -> bool:
        return any(removed.covers(part) for removed in self.remove)


def _checked_expression(expression: str) -> str:
    try:
        matches_anything = re.search(expression, "")
    except (re.error, OverflowError) as error:
        raise ValueError(f"expected a regular expression, with a backslash before a plain symbol: {error}") from error
    if matches_anything:
        raise ValueError("this matches every command. Look for a `|` with nothing beside it")
    if "&&" in expression:
        raise ValueError("each command is matched by itself, so `&&` never matches. Give each its own check")
    return expression


def _checked_check_name(name: str) -> str:
    if name in OUTCOMES:
        raise ValueError("that is the name of a built-in outcome. Give the check another")
    return name


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


CheckName = Annotated[Name, AfterValidator(_checked_check_name)]
_Patterns = Annotated[tuple[Pattern, ...], BeforeValidator(_as_list, json_schema_input_type=str | list[str])]


class CheckSettings(Settings):
    changed: _Patterns = ()
    """Passes if the agent's change touches a path that matches this pattern, or this list of them."""
    command: Script | None = None
    """Passes if this shell command exits with 0 on the agent's whole change. It runs offline, with the base's layer."""
    ran: Annotated[Text, AfterValidator(_checked_expression)] | None = None
    """Passes if the agent ran a command that matches this regular expression. Every runner needs an `api`."""
    skill: Text | None = None
    """Passes if the agent opened the skill with this name. Every runner needs an `api`."""
    builtin: Literal["added_failing_test"] | None = None
    """Passes if a test of the agent's fails on the base and passes with its change."""
    ask: Text | None = None
    """Passes if a model answers yes to this question. It sees only the statement and the change."""
    runner: Name | None = None
    """The agent that answers `ask`, if not the protocol's."""
    model: Model | None = None
    """The model that answers `ask`, if not the protocol's."""
    rule: Text | None = None
    """The sentence of the layer that this check watches. Your own report shows it, and it changes no result."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if sum(bool(getattr(self, kind)) for kind in get_args(CheckKind)) != 1:
            raise ValueError(f"a check has exactly one of these keys: {', '.join(get_args(CheckKind))}")
        if (self.runner or self.model) and not self.ask:
            raise ValueError("`runner` and `model` say who answers `ask`, and no other check takes them")
        return self

    @property
    def kind(self) -> CheckKind:
        kinds: tuple[CheckKind, ...] = get_args(CheckKind)
        return next(kind for kind in kinds if getattr(self, kind))

    @property
    def description(self) -> str:
        """The check as it was written, such as `ran: pytest`. It is private."""
        return f"{self.kind}: {', '.join(self.changed) or getattr(self, self.kind)}"


class Limits(Settings):
    agent_seconds: Seconds = 1800
    """The agent's time in one trial. When it is up, the agent is stopped and its work is scored."""
    test_seconds: Seconds = 600
    """The time for one run of the hidden tests. A trial that exceeds it is unresolved, or missing if the reference fix
    exceeds it too."""
    memory: Bytes = Resources.memory
    """The memory of an agent, or of a run of the tests. Reaching it has the same effect as running out of time."""
    cpus: int | None = Field(None, ge=1, le=1024)
    """How many processors an agent or a run of the tests may use. By default it may use all."""
    processes: int = Field(Resources.processes, ge=16, le=1_000_000)
    """The most processes at once, with each thread counted as one. It is enforced like `memory`."""
    output: Bytes = Resources.output
    """The most that an agent or a run of the tests may print. It is enforced like `memory`."""
    disk: Bytes = DISK
    """The most that an agent or a run of the tests may write to disk. It is enforced like `memory`."""
    patch: Bytes = 64 * 1024**2
    """The largest patch to keep. Beyond it, the largest changed files are left out and the trial is flagged."""
    tokens: Count | None = None
    """The input, cached and output tokens of one trial. At the limit, the agent is stopped and its work is scored."""
    spend: float | None = Field(None, gt=0)
    """The cost of the whole run, with failed attempts and probes. At the limit, the run stops and its other trials stay
    pending. It needs `prices`."""

    @property
    def resources(self) -> Resources:
        return Resources(self.memory, self.processes, self.output, self.cpus, self.disk)


class Plan(Settings):
    """What power is computed for."""

    effect: float = Field(0.1, gt=0, le=1)
    """The true difference in the primary outcome's rate to look for. 0.1 is ten percentage points."""
    discordance: float = Field(0.2, gt=0, le=1)
    """The share of pairs of trials in which two arms differ on the primary outcome. It is at least `effect`."""
    no_worse_discordance: float = Field(0.2, gt=0, le=1)
    """The same share for each outcome in `no_worse`, on which the arms are taken to be alike."""
    power: float = Field(0.8, gt=0, lt=1)
    """The chance that you want of showing the effect, if it is real."""

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.effect > self.discordance:
            raise ValueError(
                f"an effect of {self.effect} needs a discordance of at least as much, and that is {self.discordance}"
            )
        return self


def check_sequential(
    arms: int, repeats: int, outcomes: Iterable[str], margin: float | None, population: Population
) -> None:
    """Refuses a design that cannot be sequential. `outcomes` are those that its decision rests on."""
    if arms != 2 or (repeats > 1) != (population == "these_tasks"):
        raise ValueError(
            "A sequential design needs two arms, one repeat and the default `population`, "
            "or two arms, several repeats and `population: these_tasks`"
        )
    if others := [name for name in outcomes if name in OUTCOMES and name != "resolved"]:
        raise ValueError(f"A sequential design can rest on `resolved` and on checks, but not on `{others[0]}`")
    if margin is not None:
        raise ValueError(
            "A sequential design cannot have a margin: when the arms are alike it mostly stops for futility, which "
            "shows neither equivalence nor non-inferiority. Use a fixed design, or leave out the margin"
        )


class Protocol(Settings):
    version: FormatVersion = 1
    """The version of this file's format."""
    hypothesis: Text
    """What you expect to find. It is published in the lock as you write it."""
    runner: Name | None = None
    """The agent for every arm that names none: a built-in one, or the NAME of `runners/NAME.yaml`."""
    model: Model | None = None
    """The model's full id, for every arm that names none. A built-in runner needs one."""
    effort: Name | None = None
    """The reasoning effort, such as `high`. By default it is the agent's own."""
    prompt: Prompt | None = None
    """What the agent is asked, with `{statement}` where the task's statement goes. By default it is a neutral request
    to fix the bug. A request for a STATUS line is added unless the prompt has both answers."""
    control: Name
    """The arm that the others are compared with. Every difference is arm minus control."""
    arms: dict[Name, ArmSettings] = Field(min_length=2)
    """The conditions to compare, by name. There are at least two."""
    tasks: tuple[str, ...] | None = Field(None, min_length=1)
    """The tasks to run, by id or commit. By default, all accepted tasks are run."""
    projects: tuple[Name, ...] | None = Field(None, min_length=1)
    """Keeps to the tasks of these projects. By default, those of all projects are pooled."""
    merged_after: Date | None = None
    """Keeps to fixes that were merged after this day in UTC, such as `2026-01-31`."""
    statements: Literal["issue", "any"] = "any"
    """`issue` keeps to tasks whose statement comes from an issue, a tracker or an import."""
    repeats: int = Field(1, ge=1, le=MAX_REPEATS)
    """The number of trials for each task and arm. Repeats help much only under `population: these_tasks`."""
    seed: int = 0
    """Sets the random order of the trials."""
    alpha: float = Field(0.05, gt=0, lt=0.5)
    """The two-sided significance level."""
    margin: float | None = Field(None, gt=0, lt=1)
    """The largest difference in the primary outcome that you would call unimportant, such as `0.1` for ten points.
    Without it, the report cannot show equivalence or non-inferiority there."""
    checks: dict[CheckName, CheckSettings] = Field(default_factory=dict)
    """Yes-or-no questions about what the agent did, by name. The names are published, and the rest is not."""
    primary: Name = Field("resolved", examples=list(OUTCOMES))
    """The outcome that the verdict is on: a check's name, `resolved`, `false_fixed`, `tokens`, `cost`, `time` or
    `patch_lines`. `tokens` needs a runner with an `api`, and `cost` also needs `prices`."""
    no_worse: dict[Name, Annotated[float, Field(gt=0, lt=1)]] = Field(default_factory=dict)
    """Outcomes that an arm must be shown no worse on before it is adopted, each with its margin. `{resolved: 0.1}`
    allows a loss of less than ten points, and `{cost: 0.2}` a rise of less than 20%."""
    population: Population = "similar_tasks"
    """Which tasks the result is about. `these_tasks` lets repeats stand in for more tasks, and then claims nothing
    about any other task."""
    sequential: bool = False
    """Lets the run stop early. It needs two arms, no `margin`, and only `resolved` or checks in `primary` and
    `no_worse`. It takes one repeat, or under `these_tasks` several."""
    plan: Plan = Plan()
    """The assumptions that power is computed for."""
    aa: bool = False
    """Declares that arms which equal the control are meant to, as in an A/A test."""
    limits: Limits = Limits()
    """What one trial, or the whole run, may use."""
    other_models: tuple[Model, ...] = ()
    """Further models that the agent may call, such as those of its sub-agents."""
    prices: dict[Model, Price] = Field(default_factory=dict)
    """Each model's prices for a million tokens, in any one currency. Without them, costs are unknown."""
    retries: Retries = Retries()
    """How often twoarm tries again after a fault that is not the agent's."""

    def projects_of(self, study: Study) -> list[Project]:
        """The study's projects whose tasks it may take."""
        return [project for project in study.projects if not self.projects or project.name in self.projects]

    @property
    def deciding_outcomes(self) -> list[tuple[str, str]]:
        """The outcomes that the decision rests on, each after the key that names it."""
        return [("primary", self.primary), *(("no_worse", name) for name in self.no_worse)]

    @model_validator(mode="after")
    def _arms_are_complete(self) -> Self:
        if self.control not in self.arms:
            raise ValueError(f"`control` is `{self.control}`, but the arms are: {', '.join(self.arms)}")
        if len({name.casefold() for name in self.arms}) < len(self.arms):
            raise ValueError("two arms have names that differ only in letter case")
        for name, arm in self.arms.items():
            if not (arm.runner or self.runner or arm.aa):
                raise ValueError(f"the arm `{name}` has no runner. Set `runner` for the protocol or for the arm")
        if self.arms[self.control].aa:
            raise ValueError("the control cannot have `aa: true`, which makes another arm a copy of it")
        models = {arm.model or self.model for arm in self.arms.values() if not arm.aa} | {*self.other_models}
        models |= {step.model for arm in self.arms.values() for step in arm.steps if step.model}
        models |= {check.model or self.model for check in self.checks.values() if check.ask} - {None}
        if None not in models and (unused := sorted(self.prices.keys() - models)):
            raise ValueError(f"`prices` lists {unused[0]}, which no arm uses")
        return self

    @model_validator(mode="after")
    def _decision_is_possible(self) -> Self:
        known = [*OUTCOMES, *self.checks]
        for key, name in self.deciding_outcomes:
            if name not in known:
                raise ValueError(f"`{key}` names `{name}`, but the outcomes and checks are: {', '.join(known)}")
        if self.sequential:
            outcomes = [self.primary, *self.no_worse]
            check_sequential(len(self.arms), self.repeats, outcomes, self.margin, self.population)
        return self

    @model_validator(mode="after")
    def _checks_are_complete(self) -> Self:
        if len({name.casefold() for name in self.checks}) < len(self.checks):
            raise ValueError("two checks have names that differ only in letter case")
        for name, check in self.checks.items():
            if check.ask and not (check.runner or self.runner):
                raise ValueError(f"the check `{name}` has no runner to ask. Set `runner` for the protocol or for it")
        return self
