"""A protocol with everything that it names read into memory, so that later edits cannot reach a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from twoarm import scoring, stats
from twoarm.core.errors import BadInput
from twoarm.core.files import File, fingerprint
from twoarm.environments.environment import Dependencies, Environment
from twoarm.layer.arms import layer_in_folder
from twoarm.protocol.lock import Lock, LockedArm, LockedEnvironment, LockedTask, Pins
from twoarm.protocol.schema import LayerChoice, Protocol
from twoarm.runners.definition import Runner, load_runner
from twoarm.sandbox.interface import Platform
from twoarm.study.study import Study
from twoarm.study.tasks import Task, TaskStore, Validation

ATTEMPTS = 3


@dataclass(frozen=True)
class Arm:
    name: str
    layer: LayerChoice
    layer_commit: str | None
    layer_files: Sequence[File]
    runner: Runner
    model: str | None
    prompt: str


@dataclass(frozen=True)
class Case:
    """An accepted task, ready to be given to an agent."""

    task: Task
    validation: Validation
    statement: str
    reference_patch: bytes
    environment: Environment


class Experiment:
    def __init__(self, study: Study, protocol: Protocol, pins: Pins, tasks: Sequence[Task]) -> None:
        self.study = study
        self.protocol = protocol
        self.rules = study.path_rules(pins.patterns)
        self.arms = _arms(study, protocol, pins)
        store = TaskStore(study)
        self.cases = {
            task.id: Case(
                task,
                task.validation,
                store.statement(task.id),
                store.reference_patch(task.id, task.validation),
                store.environment(task.id, task.validation),
            )
            for task in tasks
            if task.validation
        }

    def lock(self, platform: Platform, trees: Mapping[str, Mapping[str, str]], left_out: Mapping[str, str]) -> Lock:
        protocol, seal = self.protocol, self.study.seal
        cases = [case for case in self.cases.values() if case.task.id not in left_out]
        dependencies = {case.validation.dependencies for case in cases}
        return Lock(
            rules={"scoring": scoring.RULES_VERSION, "analysis": stats.RULES_VERSION},
            hypothesis=protocol.hypothesis,
            control=protocol.control,
            arms={name: self._locked_arm(arm) for name, arm in self.arms.items()},
            repeats=protocol.repeats,
            seed=protocol.seed,
            alpha=protocol.alpha,
            margin=protocol.margin,
            aa=protocol.aa,
            limits=protocol.limits,
            attempts=ATTEMPTS,
            task_selection=seal(sorted(protocol.tasks or ()), protocol.merged_after, protocol.statements),
            path_patterns=seal(self.rules.patterns),
            platform=platform,
            tasks={case.task.id: self._locked_task(case) for case in cases},
            environments={seal(each)[:16]: self._locked_environment(each) for each in dependencies},
            trees={task: by_arm for task, by_arm in trees.items() if task not in left_out},
            left_out=left_out,
        )

    def _locked_arm(self, arm: Arm) -> LockedArm:
        seal = self.study.seal
        return LockedArm(
            layer=arm.layer.kind,
            layer_source=seal(arm.layer_commit, fingerprint(arm.layer_files)) if arm.layer.source else None,
            runner=arm.runner.name,
            runner_content=seal(arm.runner.digest),
            scripted=arm.runner.is_scripted,
            model=arm.model,
            prompt=seal(arm.prompt),
        )

    def _locked_task(self, case: Case) -> LockedTask:
        task, checked, seal = case.task, case.validation, self.study.seal
        return LockedTask(
            conditions=task.conditions or "",
            base=seal(task.base),
            statement=seal(case.statement),
            reference=seal(checked.reference),
            hidden_tests=seal(checked.test_files, checked.fail_to_pass, checked.pass_to_pass, checked.hang_seconds),
            project_build=seal(checked.installed, checked.generated),
            environment=seal(checked.dependencies)[:16],
            statement_source=task.statement_source,
            fail_to_pass=len(checked.fail_to_pass),
            pass_to_pass=len(checked.pass_to_pass),
            validation_passes=checked.passes,
            flags=task.flags,
        )

    def _locked_environment(self, dependencies: Dependencies) -> LockedEnvironment:
        # A dependency given by its address may name a private host.
        packages = [self.study.seal(pin) if "://" in pin else pin for pin in dependencies.packages]
        return LockedEnvironment(python=dependencies.python, packages=tuple(packages))


def _arms(study: Study, protocol: Protocol, pins: Pins) -> dict[str, Arm]:
    runner = cache(lambda name: load_runner(study.runners, name))
    arms = {}
    for name, arm in sorted(protocol.arms.items()):
        kind, source = arm.layer.kind, arm.layer.source or ""
        folder = study.root / source
        if kind == "dir" and study.tasks.resolve().is_relative_to(folder.resolve()):
            raise BadInput(f"The layer folder of the arm `{name}` holds the study itself. Give it its own folder.")
        arms[name] = Arm(
            name=name,
            layer=arm.layer,
            layer_commit=pins.commits.get(source) if kind == "from" else None,
            layer_files=layer_in_folder(folder) if kind == "dir" else (),
            runner=runner(arm.runner or protocol.runner),
            model=arm.model or protocol.model,
            prompt=pins.prompt.template(arm.prompt or protocol.prompt),
        )
    return arms
