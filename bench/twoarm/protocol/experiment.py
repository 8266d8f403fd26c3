"""A protocol with everything that it names read into memory, so that later edits cannot reach a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from twoarm import scoring, stats
from twoarm.core.files import fingerprint
from twoarm.core.storage import digest
from twoarm.environments.environment import Dependencies, Environment
from twoarm.protocol.arms import Arm, load_arms
from twoarm.protocol.defaults import locked_prices
from twoarm.protocol.design import Design, plan_inputs
from twoarm.protocol.lock import RECORDED, Checks, Lock, LockedArm, LockedCheck, LockedEnvironment, LockedTask, Pins
from twoarm.protocol.schema import Protocol
from twoarm.repository.git import Repository
from twoarm.repository.trees import Tree
from twoarm.sandbox.interface import Platform
from twoarm.study.study import Study
from twoarm.study.tasks import Task, TaskStore, Validation


@dataclass(frozen=True)
class Case:
    """An accepted task, ready to be given to an agent."""

    task: Task
    validation: Validation
    statement: str
    reference_patch: bytes
    environment: Environment

    def base_in(self, repository: Repository) -> Tree:
        return repository.tree(self.task.base, self.validation.submodules)


def load_case(store: TaskStore, task: Task, checked: Validation) -> Case:
    return Case(
        task,
        checked,
        store.statement(task.id),
        store.reference_patch(task.id, checked),
        store.environment(task, checked),
    )


class Experiment:
    def __init__(self, study: Study, protocol: Protocol, pins: Pins, tasks: Sequence[Task]) -> None:
        self.study = study
        self.protocol = protocol
        self.pins = pins
        self.rules = study.path_rules(pins.patterns)
        self.arms = load_arms(study, protocol, pins)
        store = TaskStore(study)
        self.cases = {task.id: load_case(store, task, task.validation) for task in tasks if task.validation}

    def lock(
        self, platform: Platform, trees: Mapping[str, Mapping[str, str]], checks: Checks, frozen: Lock | None = None
    ) -> Lock:
        """Given the `frozen` lock, takes from it what was only recorded or computed then, to show drift alone."""
        protocol, seal = self.protocol, self.study.seal
        cases = [case for case in self.cases.values() if case.task.id not in checks.left_out]
        dependencies = [case.validation.dependencies for case in cases]
        design = Design.of(protocol, len(cases))
        sequential = frozen.sequential if frozen and frozen.sequential and protocol.sequential else design.sequential()
        power = frozen.power.model_copy(update=plan_inputs(protocol.plan)) if frozen else design.power(sequential)
        lock = Lock(
            rules=current_rules(),
            hypothesis=protocol.hypothesis,
            control=protocol.control,
            arms={name: self._locked_arm(arm) for name, arm in self.arms.items()},
            repeats=protocol.repeats,
            seed=protocol.seed,
            alpha=protocol.alpha,
            margin=protocol.margin,
            primary=protocol.primary,
            sequential=sequential,
            power=power,
            aa=protocol.aa,
            limits=protocol.limits,
            other_models=tuple(sorted(protocol.other_models)),
            prices=locked_prices(protocol.prices, self.pins.defaults),
            retries=protocol.retries,
            task_selection=seal(sorted(protocol.tasks or ()), protocol.merged_after, protocol.statements),
            path_patterns=seal(self.rules.patterns),
            platform=platform,
            tasks={case.task.id: self._locked_task(case) for case in cases},
            environments={seal(each)[:16]: self._locked_environment(each) for each in dependencies},
            trees={task: by_arm for task, by_arm in trees.items() if task not in checks.left_out},
            checks=checks,
        )
        return lock.model_copy(update={name: getattr(frozen, name) for name in RECORDED}) if frozen else lock

    def _locked_arm(self, arm: Arm) -> LockedArm:
        seal, builtin, check = self.study.seal, arm.runner.builtin, arm.stop_check
        return LockedArm(
            layer=arm.layer.kind,
            layer_source=seal(arm.layer_commit, fingerprint(arm.layer_files)) if arm.layer.source else None,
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
            and LockedCheck(command=seal(check.command, self.pins.prompt.check_failed), turns=check.turns),
            aa=arm.is_aa,
        )

    def _locked_task(self, case: Case) -> LockedTask:
        task, checked, seal = case.task, case.validation, self.study.seal
        return LockedTask(
            conditions=task.conditions or "",
            base=seal(task.base, checked.submodules),
            statement=seal(case.statement),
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
        shown = {pin: self.study.seal(pin) if "://" in pin else pin for pin in dependencies.packages}
        return LockedEnvironment(
            toolchain=dependencies.toolchain,
            runtime=dependencies.runtime,
            packages=tuple(shown.values()),
            hashes={shown[pin]: digest(*hashes) for pin, hashes in dependencies.hashes.items()},
        )


def current_rules() -> dict[str, int]:
    return {"scoring": scoring.RULES_VERSION, "analysis": stats.RULES_VERSION}
