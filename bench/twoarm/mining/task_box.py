"""`twoarm shell`: the box in which a candidate's tests run, opened for a user, as far as its environment builds."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from twoarm.core.work import doing
from twoarm.mining.candidate import Candidate
from twoarm.mining.validation.tries import settle_environment
from twoarm.mining.validation.validator import ValidationRequest, Validator, build_request_of
from twoarm.scoring.hidden_tests import HiddenTests
from twoarm.study.context import ProjectContext
from twoarm.study.tasks import Task, TaskStore
from twoarm.toolchains.custom.toolchain import Custom
from twoarm.toolchains.environment import JOB, REPORTS, Dependencies, Environment
from twoarm.toolchains.installer import BuildError
from twoarm.toolchains.interface import DoesNotBuild, TestPlan, TestRequest
from twoarm.toolchains.manager import PreparedBox, set_up
from twoarm.toolchains.settings import CustomSettings
from twoarm.toolchains.test_run import open_for_tests

_NO_TESTS = CustomSettings(test="true")


@dataclass(frozen=True)
class TaskBox:
    """An open box, with what would be tested in it."""

    held: PreparedBox
    request: TestRequest
    plan: TestPlan | None  # None if it has no tests that could run


@contextmanager
def open_task_box(context: ProjectContext, task: Task, with_fix: bool) -> Iterator[TaskBox]:
    """The base with the hidden tests, and perhaps the fix. The settings are those of study.yaml as it is now."""
    environments, store, validator = context.environments, TaskStore(context.study), Validator(context)
    patch = store.stored_patch(task.id) if task.is_imported else None
    request = validator.request_for(Candidate.of(task, task.title, patch, (), is_kept=True), [])
    (subject, rules), settings = build_request_of(environments, request), request.settings

    def tests_in(environment: Environment) -> HiddenTests:
        return HiddenTests(
            environments, environment, rules, subject.base, subject.fixed, subject.test_files, builds="of_any_commit"
        )

    if (validated := store.under(task.id, validator.conditions)) and validated.validation:
        environment = store.environment(validated, validated.validation)
    else:
        try:
            with doing("Building the environment"):
                environment, _ = settle_environment(environments, request.toolchain, subject, settings, tests_in, [])
        except BuildError as error:
            context.progress.note(f"{error}\nThe box lacks the project's dependencies.")
            environment = _without_dependencies(context, request, subject.root)
    tests = tests_in(environment)
    # What a user builds in the box must reach no other.
    asked = replace(tests.request(tests.reference_fix if with_fix else {}), builds="of_base")
    toolchain = environments.toolchain_of(environment)
    try:
        asked = replace(asked, environment=toolchain.rebuilt(environments, environment, asked.tree, False))
    except DoesNotBuild as failure:
        context.progress.note(f"The project does not build, so the box has the base's build.\n{failure.exit.summary()}")
    has_tests = bool(subject.test_files) and environment.dependencies.custom != _NO_TESTS
    plan = toolchain.plan(asked) if has_tests else TestPlan("", "junit")
    # A command for users needs no canaries in the workspace. Without one, they get the scorer's own script.
    plan = replace(plan, overlay=()) if plan.command else replace(plan, command=f"sh {JOB}/test.sh")
    with open_for_tests(environments, asked, plan, settings.validation.resources) as held:
        set_up(held.box, f"mkdir {REPORTS}", {})
        yield TaskBox(held, asked, plan if has_tests else None)


def _without_dependencies(context: ProjectContext, request: ValidationRequest, root: str) -> Environment:
    """With the user's variables, packages and services, unless it is those that fail."""
    bare = Environment(
        Dependencies(toolchain=Custom.name, root=root, custom=_NO_TESTS), request.base, request.submodules
    )
    try:
        return context.environments.with_settings(bare, request.settings, [])
    except BuildError:
        only_variables = request.settings.model_copy(update={"packages": (), "services": ()})
        return context.environments.with_settings(bare, only_variables, [])
