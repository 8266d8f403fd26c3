"""A protocol with everything that it names read into memory, so that later edits cannot reach a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

from twoarm import scoring, stats
from twoarm.agents.gateway.session import GatewayConfig
from twoarm.agents.runner import Runner, load_runner
from twoarm.core.errors import BadInput
from twoarm.core.files import File, fingerprint
from twoarm.core.storage import digest
from twoarm.layer.arms import layer_in_folder
from twoarm.layer.parts import Refinement
from twoarm.protocol.lock import (
    RECORDED,
    Lock,
    LockedArm,
    LockedCheck,
    LockedEnvironment,
    LockedLayer,
    LockedProject,
    LockedStopCheck,
    LockedTask,
    Preflight,
    TreeSeals,
)
from twoarm.protocol.pins import Pins, locked_prices
from twoarm.protocol.power import Design, Power
from twoarm.protocol.schema import ArmSettings, CheckSettings, LayerChoice, Protocol, StepSettings, StopCheck
from twoarm.repository.git import Repository
from twoarm.repository.trees import Tree
from twoarm.sandbox.interface import Platform
from twoarm.scoring.outcomes import OUTCOMES
from twoarm.scoring.paths import PathRules
from twoarm.stats.sequential import SequentialDesign
from twoarm.study.study import FIRST_PROJECT, Project, Study
from twoarm.study.tasks import Task, TaskStore, Validation
from twoarm.toolchains.environment import Dependencies, Environment


@dataclass(frozen=True)
class Step:
    """One run of the agent."""

    prompt: str
    runner: Runner
    model: str | None = None


@dataclass(frozen=True)
class ArmLayer:
    """The layer that an arm gives to one project, with its revision pinned or its folder read."""

    choice: LayerChoice
    commit: str | None
    files: Sequence[File]


@dataclass(frozen=True)
class Arm:
    """One condition, with the protocol's settings filled in and its runner and layer files loaded."""

    name: str
    layers: Mapping[str, ArmLayer]  # by the project's id
    refinement: Refinement
    model: str | None
    effort: str | None
    steps: Sequence[Step]
    stop_check: StopCheck | None
    is_aa: bool

    @property
    def runner(self) -> Runner:
        """The first step's runner. Every step has the same program."""
        return self.steps[0].runner

    @property
    def models(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(step.model for step in self.steps if step.model))

    @property
    def conduct(self) -> tuple[object, ...]:
        """All that it does, apart from its tree."""
        return [(step.prompt, step.runner.digest) for step in self.steps], self.stop_check


@dataclass(frozen=True)
class Check:
    """A check, with the runner and model that answer it if it is an `ask`."""

    name: str
    settings: CheckSettings
    runner: Runner | None = None
    model: str | None = None

    @property
    def is_paid(self) -> bool:
        return bool(self.runner and self.runner.api)

    def gateway_config(self, lock: Lock) -> GatewayConfig | None:
        """What the gateway allows its runner, if that calls a model. This reads the key."""
        upstream, models = self.runner.upstream() if self.runner else None, (self.model,) if self.model else ()
        return GatewayConfig(upstream, models, lock.prices, retries=lock.retries) if upstream else None


@dataclass(frozen=True)
class TaskInstance:
    """An accepted task with its statement, reference fix and environment loaded, ready to be given to an agent."""

    task: Task
    validation: Validation
    statement: str
    reference_patch: bytes
    environment: Environment
    project_rules: PathRules

    @property
    def rules(self) -> PathRules:
        """Its project's rules, as they hold for this task."""
        return self.validation.path_rules(self.project_rules)

    def base_in(self, repository: Repository) -> Tree:
        return repository.tree(self.task.base, self.validation.submodules)


class Experiment:
    """A protocol's arms and tasks, loaded from the study as its pins say. `projects` are by default the tasks' own."""

    def __init__(
        self, study: Study, protocol: Protocol, pins: Pins, tasks: Sequence[Task], projects: Sequence[Project] = ()
    ) -> None:
        self.study = study
        self.protocol = protocol
        self.pins = pins
        self.projects = projects or study.projects_with(task.project for task in tasks)
        # Every lock describes the first project.
        self.rules_in = {each.id: each.path_rules(pins.patterns) for each in (study.projects[0], *self.projects)}
        self.arms = _load_arms(study, protocol, pins, list(self.rules_in))
        self.checks = {name: self._load_check(name) for name in sorted(protocol.checks)}
        store = TaskStore(study)
        self.instances = {
            task.id: load_instance(store, task, task.validation, self.rules_in[task.project])
            for task in tasks
            if task.validation
        }

    def instances_in(self, project: Project) -> list[TaskInstance]:
        return [instance for instance in self.instances.values() if instance.task.project == project.id]

    @property
    def runners(self) -> list[Runner]:
        """Every program that is started: the arms' agents, and those that answer checks."""
        runners = [*(arm.runner for arm in self.arms.values()), *(check.runner for check in self.checks.values())]
        return list({runner.name: runner for runner in runners if runner}.values())

    def _load_check(self, name: str) -> Check:
        protocol, pins, settings = self.protocol, self.pins, self.protocol.checks[name]
        unseen = [arm.name for arm in self.arms.values() if not arm.runner.api]
        if unseen and (settings.ran or settings.skill):
            raise BadInput(
                f"The check `{name}` cannot run. `{settings.kind}` reads the agent's model calls, and the runner of "
                f"the arm `{unseen[0]}` has no `api`. Give it one, or use a check that reads the change."
            )
        if not (settings.ask and (runner_name := settings.runner or protocol.runner)):
            return Check(name, settings)
        model = settings.model or protocol.model
        runner = load_runner(self.study.runners, runner_name, model, builtins=pins.builtins, folders=pins.folders)
        if protocol.limits.spend and runner.api and model not in protocol.prices:
            raise BadInput(f"`limits.spend` cannot be kept unless `prices` lists the `model` of the check `{name}`.")
        return Check(name, settings, runner, model)

    def lock(self, platform: Platform, trees: TreeSeals, checks: Preflight) -> Lock:
        """A new lock, without the tasks that `checks` leaves out."""
        design = Design.of(self.protocol, len(self.instances.keys() - checks.left_out.keys()))
        sequential = design.sequential()
        return self._lock(platform, trees, checks, sequential, design.power(sequential))

    def lock_again(self, frozen: Lock, platform: Platform, trees: TreeSeals) -> Lock:
        """The lock as it would be now. It keeps what `frozen` only recorded or computed, so any difference is drift."""
        design = Design.of(self.protocol, len(self.instances.keys() - frozen.checks.left_out.keys()))
        sequential = frozen.sequential if frozen.sequential and design.is_sequential else design.sequential()
        power = frozen.power.model_copy(update=design.plan_inputs)
        lock = self._lock(platform, trees, frozen.checks, sequential, power)
        return lock.model_copy(update={name: getattr(frozen, name) for name in RECORDED})

    def _lock(
        self, platform: Platform, trees: TreeSeals, checks: Preflight, sequential: SequentialDesign | None, power: Power
    ) -> Lock:
        protocol, seal = self.protocol, self.study.seal
        instances = [instance for instance in self.instances.values() if instance.task.id not in checks.left_out]
        dependencies = [instance.validation.dependencies for instance in instances]
        further = {instance.task.project for instance in instances} - {FIRST_PROJECT}
        only = [sorted(set(protocol.projects))] if protocol.projects else []
        return Lock(
            rules=current_rules(),
            hypothesis=protocol.hypothesis,
            control=protocol.control,
            arms={name: self._locked_arm(arm) for name, arm in self.arms.items()},
            repeats=protocol.repeats,
            seed=protocol.seed,
            alpha=protocol.alpha,
            margin=protocol.margin,
            primary=protocol.primary,
            no_worse=protocol.no_worse,
            population=protocol.population,
            sequential=sequential,
            power=power,
            aa=protocol.aa,
            limits=protocol.limits,
            other_models=tuple(sorted(protocol.other_models)),
            prices=locked_prices(protocol.prices, self.pins.defaults),
            retries=protocol.retries,
            task_selection=seal(sorted(protocol.tasks or ()), protocol.merged_after, protocol.statements, *only),
            path_patterns=self._locked_project(FIRST_PROJECT).path_patterns,
            projects={project: self._locked_project(project) for project in sorted(further)},
            platform=platform,
            tasks={instance.task.id: self._locked_task(instance) for instance in instances},
            environments={seal(each)[:16]: self._locked_environment(each) for each in dependencies},
            trees={task: by_arm for task, by_arm in trees.items() if task not in checks.left_out},
            checks=checks,
            registered_checks={name: self._locked_check(check) for name, check in self.checks.items()},
        )

    def _locked_project(self, project: str) -> LockedProject:
        return LockedProject(
            path_patterns=self.study.seal(self.rules_in[project].patterns),
            layers={name: self._locked_layer(arm.layers[project]) for name, arm in self.arms.items()},
        )

    def _locked_layer(self, layer: ArmLayer) -> LockedLayer:
        source = self.study.seal(layer.commit, fingerprint(layer.files)) if layer.choice.source else None
        return LockedLayer(kind=layer.choice.kind, source=source)

    def _locked_arm(self, arm: Arm) -> LockedArm:
        seal, builtin, check = self.study.seal, arm.runner.builtin, arm.stop_check
        layer = self._locked_layer(arm.layers[FIRST_PROJECT])
        return LockedArm(
            layer=layer.kind,
            layer_source=layer.source,
            runner=arm.runner.name,
            runner_content=seal([step.runner.digest for step in arm.steps]),
            agent=builtin and f"{builtin.name} {builtin.package.release}",
            api=arm.runner.api,
            scripted=arm.runner.is_scripted,
            model=arm.model,
            effort=arm.effort,
            prompt=seal([step.prompt for step in arm.steps]),
            parts={how: seal(parts) for how, parts in vars(arm.refinement).items() if parts},
            steps=len(arm.steps),
            step_models=tuple(model for model in arm.models if model != arm.model),
            stop_check=check
            and LockedStopCheck(command=seal(check.command, self.pins.prompt.check_failed), turns=check.turns),
            aa=arm.is_aa,
        )

    def _locked_check(self, check: Check) -> LockedCheck:
        kind, runner = check.settings.kind, check.runner
        asked = getattr(check.settings, kind)
        if not runner:
            return LockedCheck(kind=kind, content=self.study.seal(kind, asked))
        return LockedCheck(
            kind=kind,
            content=self.study.seal(kind, asked, self.pins.prompt.ask, runner.digest),
            agent=runner.builtin and f"{runner.builtin.name} {runner.builtin.package.release}",
            model=check.model,
            scripted=runner.is_scripted,
        )

    def _locked_task(self, instance: TaskInstance) -> LockedTask:
        task, checked, seal = instance.task, instance.validation, self.study.seal
        return LockedTask(
            project=task.project,
            conditions=task.conditions or "",
            base=seal(task.base, checked.submodules),
            statement=seal(instance.statement),
            reference=seal(checked.reference),
            hidden_tests=seal(*checked.hidden_tests),
            project_build=seal(checked.installed, checked.generated),
            environment=seal(checked.dependencies)[:16],
            statement_source=task.statement_source,
            fail_to_pass=len(checked.fail_to_pass),
            pass_to_pass=len(checked.pass_to_pass),
            flags=task.flags,
            scope="command" if checked.dependencies.custom else checked.settings.scope,
        )

    def _locked_environment(self, dependencies: Dependencies) -> LockedEnvironment:
        # A dependency given by its address may name a private host.
        shown = {
            pin: self.study.seal(pin) if "://" in pin else pin for pin in (*dependencies.packages, *dependencies.hashes)
        }
        return LockedEnvironment(
            toolchain=dependencies.toolchain,
            runtime=dependencies.runtime,
            packages=tuple(shown.values()),
            hashes={shown[pin]: digest(*hashes) for pin, hashes in dependencies.hashes.items()},
            conda=dependencies.scoring_setup.pins,
        )


def current_rules() -> dict[str, int]:
    """The versions of this release's scoring and analysis rules."""
    return {"scoring": scoring.RULES_VERSION, "analysis": stats.RULES_VERSION}


def load_instance(store: TaskStore, task: Task, checked: Validation, project_rules: PathRules) -> TaskInstance:
    return TaskInstance(
        task,
        checked,
        store.statement(task.id),
        store.reference_patch(task.id, checked),
        store.environment(task, checked),
        project_rules,
    )


def gateway_config(arm: Arm, lock: Lock) -> GatewayConfig | None:
    """What the gateway allows the arm, if its runner calls a model. This reads the key."""
    upstream = arm.runner.upstream()
    models = (*arm.models, *lock.other_models) if all(step.model for step in arm.steps) else ()
    if not upstream:
        return None
    return GatewayConfig(upstream, models, lock.prices, lock.limits.tokens, lock.retries, arm.runner.digest)


def runners_with_keys(arms: Sequence[Arm], checks: Sequence[Check], lock: Lock) -> list[Runner]:
    """The runners of these arms and checks. Raises if one lacks its key."""
    for arm in arms:
        gateway_config(arm, lock)
    for check in checks:
        check.gateway_config(lock)
    return [*(arm.runner for arm in arms), *(check.runner for check in checks if check.runner)]


def _load_arms(study: Study, protocol: Protocol, pins: Pins, projects: Sequence[str]) -> dict[str, Arm]:
    load = cache(
        partial(
            load_runner,
            study.runners,
            builtins=pins.builtins,
            folders=pins.folders,
            has_other_models=bool(protocol.other_models),
        )
    )

    read_folder = cache(layer_in_folder)

    def layer_of(name: str, settings: ArmSettings, project: str) -> ArmLayer:
        choice = settings.layer_in(pins.project_names.get(project))
        source = choice.source or ""
        if choice.kind != "dir":
            return ArmLayer(choice, pins.commit_of(project, source) if choice.kind == "from" else None, ())
        if study.tasks.resolve().is_relative_to((study.root / source).resolve()):
            raise BadInput(f"The layer folder of the arm `{name}` holds the study itself. Give it its own folder.")
        return ArmLayer(choice, None, pins.folders.get(source) or read_folder(study.root / source))

    def arm_of(name: str, settings: ArmSettings, is_aa: bool) -> Arm:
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
            layers={project: layer_of(name, settings, project) for project in projects},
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
    # For each thing that is needed of the arm, what cannot be done without it.
    needs = {"prices": "`limits.spend` cannot be kept"} if protocol.limits.spend else {}
    for key, name in protocol.deciding_outcomes:
        if name in OUTCOMES:
            needs |= dict.fromkeys(OUTCOMES[name].needs, f"`{key}: {name}` cannot be measured")
    if "prices" in needs and arm.runner.api and unpriced:
        raise BadInput(
            f"{needs['prices']} unless the arm `{arm.name}` names its `model`, and `prices` lists it and "
            "any `other_models`, such as `prices: {MODEL: {input: 3, cached: 0.3, output: 15}}`."
        )
    if "api" in needs and not arm.runner.api:
        raise BadInput(f"{needs['api']}: the runner of `{arm.name}` has no `api`.")
