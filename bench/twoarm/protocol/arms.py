"""An arm with all that it names read into memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

from twoarm.core.errors import BadInput
from twoarm.core.files import File
from twoarm.gateway.session import Terms
from twoarm.layer.arms import layer_in_folder
from twoarm.layer.parts import Refinement
from twoarm.protocol.arm_settings import ArmSettings, LayerChoice, StepSettings, StopCheck
from twoarm.protocol.lock import Lock, Pins
from twoarm.protocol.schema import Protocol
from twoarm.runners.definition import Runner, load_runner
from twoarm.study.study import Study


@dataclass(frozen=True)
class Step:
    """One run of the agent."""

    prompt: str
    runner: Runner
    model: str | None = None


@dataclass(frozen=True)
class Arm:
    name: str
    layer: LayerChoice
    layer_commit: str | None
    layer_files: Sequence[File]
    refinement: Refinement
    model: str | None
    effort: str | None
    steps: Sequence[Step]
    stop_check: StopCheck | None
    is_aa: bool

    @property
    def runner(self) -> Runner:
        """Every step has this program."""
        return self.steps[0].runner

    @property
    def models(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(step.model for step in self.steps if step.model))

    @property
    def conduct(self) -> tuple[object, ...]:
        """All that it does, apart from its tree."""
        return [(step.prompt, step.runner.digest) for step in self.steps], self.stop_check


def load_arms(study: Study, protocol: Protocol, pins: Pins) -> dict[str, Arm]:
    load = cache(
        partial(
            load_runner,
            study.runners,
            builtins=pins.builtins,
            folders=pins.folders,
            has_other_models=bool(protocol.other_models),
        )
    )

    def arm_of(name: str, settings: ArmSettings, is_aa: bool) -> Arm:
        assert settings.layer
        kind, source = settings.layer.kind, settings.layer.source or ""
        folder = study.root / source
        if kind == "dir" and study.tasks.resolve().is_relative_to(folder.resolve()):
            raise BadInput(f"The layer folder of the arm `{name}` holds the study itself. Give it its own folder.")
        model, effort = settings.model or protocol.model, settings.effort or protocol.effort
        written = settings.steps or (StepSettings(),)
        steps = [
            Step(
                pins.prompt.template(
                    step.prompt or settings.prompt or protocol.prompt, number == 1, number == len(written)
                ),
                load(settings.runner or protocol.runner, step.model or model, step.effort or effort),
                step.model or model,
            )
            for number, step in enumerate(written, start=1)
        ]
        if len({step.runner.api for step in steps}) > 1:
            raise BadInput(f"The steps of the arm `{name}` use models of different APIs. Keep to one.")
        return Arm(
            name=name,
            layer=settings.layer,
            layer_commit=pins.commits.get(source) if kind == "from" else None,
            layer_files=(pins.folders.get(source) or layer_in_folder(folder)) if kind == "dir" else (),
            refinement=Refinement(settings.keep, settings.remove, settings.sham),
            model=model,
            effort=effort,
            steps=steps,
            stop_check=settings.stop_check,
            is_aa=is_aa,
        )

    arms = {}
    for name, settings in sorted(protocol.arms.items()):
        arms[name] = arm_of(name, protocol.arms[protocol.control] if settings.aa else settings, settings.aa)
        _check_measurable(protocol, arms[name])
    return arms


def _check_measurable(protocol: Protocol, arm: Arm) -> None:
    unpriced = {*(step.model for step in arm.steps), *protocol.other_models} - protocol.prices.keys()
    need = "`primary: cost` cannot be measured" if protocol.primary == "cost" else "`limits.spend` cannot be kept"
    if (protocol.limits.spend or protocol.primary == "cost") and arm.runner.api and unpriced:
        raise BadInput(
            f"{need} unless the arm `{arm.name}` names its `model`, and `prices` lists it and "
            "any `other_models`, such as `prices: {MODEL: {input: 3, cached: 0.3, output: 15}}`."
        )
    if protocol.primary in ("tokens", "cost") and not arm.runner.api:
        raise BadInput(f"`primary: {protocol.primary}` cannot be measured: the runner of `{arm.name}` has no `api`.")


def terms_of(arm: Arm, lock: Lock) -> Terms | None:
    """What the gateway allows the arm, if its runner calls a model. This reads the key."""
    upstream = arm.runner.upstream()
    models = (*arm.models, *lock.other_models) if all(step.model for step in arm.steps) else ()
    return Terms(upstream, models, lock.prices, lock.limits.tokens, lock.retries) if upstream else None
