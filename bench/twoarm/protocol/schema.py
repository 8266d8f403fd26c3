"""protocols/NAME.yaml."""

import difflib
import re
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from twoarm.agents.gateway.session import Retries
from twoarm.agents.gateway.usage import Price
from twoarm.core.settings_file import Bytes, Count, FormatVersion, Seconds, Settings
from twoarm.layer.parts import EVERYTHING, Part, Parts
from twoarm.protocol.prompt import PLACEHOLDER, PREVIOUS
from twoarm.sandbox.interface import DISK, Resources
from twoarm.scoring.outcomes import Outcome
from twoarm.study.study import NAME
from twoarm.toolchains.settings import Script

LayerKind = Literal["keep", "remove", "from", "dir"]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_LAYER_FORMS = "expected keep, remove, {from: REV} or {dir: PATH}"


def _checked_name(name: str) -> str:
    # Names become folder names and spreadsheet cells.
    if not NAME.fullmatch(name):
        raise ValueError("a name has up to 64 letters, digits and `_ . -`, and starts with a letter or digit")
    return name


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


Name = Annotated[str, AfterValidator(_checked_name)]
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


class StepSettings(Settings):
    prompt: Prompt | None = None
    model: Model | None = None
    effort: Name | None = None


class StopCheck(Settings):
    command: Script
    turns: int = Field(ge=0, le=20)  # further ones, each after a failure

    @staticmethod
    def could_not_run(status: int | None) -> bool:
        """The shell's statuses for a program that is not executable, or not there."""
        return status in (126, 127)


def _all_or_some(given: Any) -> Any:
    return {"true": EVERYTHING, "false": ()}.get(given.lower(), given) if isinstance(given, str) else given


class ArmSettings(Settings):
    layer: Annotated[LayerChoice, BeforeValidator(_layer_choice, json_schema_input_type=_WrittenLayer)] | None = None
    keep: Parts = ()
    remove: Parts = ()
    sham: Annotated[Parts, BeforeValidator(_all_or_some, json_schema_input_type=bool | Parts)] = ()
    aa: bool = False  # a second copy of the control
    runner: Name | None = None
    model: Model | None = None
    effort: Name | None = None
    prompt: Prompt | None = None
    steps: tuple[StepSettings, ...] = Field((), max_length=20)
    stop_check: StopCheck | None = None

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.aa and self.model_fields_set != {"aa"}:
            raise ValueError("an arm with `aa: true` is a copy of the control, and takes no other key")
        if not (self.aa or self.layer):
            raise ValueError(f"`layer` is required: {_LAYER_FORMS}")
        if self.layer and self.layer.kind == "remove" and (self.keep or self.remove or self.sham):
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

    def _removes(self, part: Part) -> bool:
        return any(removed.covers(part) for removed in self.remove)


def _iso_date(value: object) -> object:
    if isinstance(value, str) and not re.fullmatch(r"\d{4}-\d\d-\d\d", value):
        raise ValueError("expected a date as year-month-day, such as 2026-01-31")
    return value


class Limits(Settings):
    agent_seconds: Seconds = 1800
    test_seconds: Seconds = 600
    memory: Bytes = Resources.memory
    cpus: int | None = Field(None, ge=1, le=1024)
    processes: int = Field(Resources.processes, ge=16, le=1_000_000)
    output: Bytes = Resources.output
    disk: Bytes = DISK
    patch: Bytes = 64 * 1024**2
    tokens: Count | None = None
    spend: float | None = Field(None, gt=0)

    @property
    def resources(self) -> Resources:
        return Resources(self.memory, self.processes, self.output, self.cpus, self.disk)


class Plan(Settings):
    """What power is computed for."""

    effect: float = Field(0.1, gt=0, le=1)
    discordance: float = Field(0.2, gt=0, le=1)
    power: float = Field(0.8, gt=0, lt=1)

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.effect > self.discordance:
            raise ValueError(
                f"an effect of {self.effect} needs a discordance of at least as much, and that is {self.discordance}"
            )
        return self


def check_sequential(arms: int, repeats: int, primary: Outcome, margin: float | None) -> None:
    if (arms, repeats, primary) != (2, 1, "resolved"):
        raise ValueError("A sequential design needs two arms, one repeat, and `resolved` as its primary outcome")
    if margin is not None:
        raise ValueError(
            "A sequential design cannot have a margin: when the arms are alike it mostly stops for futility, which "
            "shows neither equivalence nor non-inferiority. Use a fixed design, or leave out the margin"
        )


class Protocol(Settings):
    version: FormatVersion = 1
    hypothesis: Text
    runner: Name | None = None
    model: Model | None = None
    effort: Name | None = None
    prompt: Prompt | None = None
    control: Name
    arms: dict[Name, ArmSettings] = Field(min_length=2)
    tasks: tuple[str, ...] | None = Field(None, min_length=1)
    merged_after: Annotated[date, BeforeValidator(_iso_date)] | None = None
    statements: Literal["issue", "any"] = "any"
    repeats: int = Field(1, ge=1, le=1000)
    seed: int = 0
    alpha: float = Field(0.05, gt=0, lt=0.5)
    margin: float | None = Field(None, gt=0, lt=1)
    primary: Outcome = "resolved"
    sequential: bool = False
    plan: Plan = Plan()
    aa: bool = False
    limits: Limits = Limits()
    other_models: tuple[Model, ...] = ()
    prices: dict[Model, Price] = Field(default_factory=dict)
    retries: Retries = Retries()

    @model_validator(mode="after")
    def _arms_are_complete(self) -> Self:
        if self.control not in self.arms:
            raise ValueError(f"`control` is `{self.control}`, but the arms are: {', '.join(self.arms)}")
        if len({name.casefold() for name in self.arms}) < len(self.arms):
            raise ValueError("two arms have names that differ only in letter case")
        for name, arm in self.arms.items():
            if not (arm.runner or self.runner or arm.aa):
                raise ValueError(f"the arm `{name}` has no runner. Set `runner` for the protocol or for the arm")
        if self.sequential:
            check_sequential(len(self.arms), self.repeats, self.primary, self.margin)
        if self.arms[self.control].aa:
            raise ValueError("the control cannot have `aa: true`, which makes another arm a copy of it")
        models = {arm.model or self.model for arm in self.arms.values() if not arm.aa} | {*self.other_models}
        models |= {step.model for arm in self.arms.values() for step in arm.steps if step.model}
        if None not in models and (unused := sorted(self.prices.keys() - models)):
            raise ValueError(f"`prices` lists {unused[0]}, which no arm uses")
        return self
