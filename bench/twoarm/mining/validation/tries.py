"""Builds a candidate's environment. Its toolchain may run the tests with the fix on the way, to settle its doubts."""

from collections.abc import Callable
from dataclasses import replace

from twoarm.scoring.hidden_tests import HiddenTests
from twoarm.study.study import ProjectEntry
from twoarm.toolchains.environment import BuildRequest, Environment
from twoarm.toolchains.manager import Environments
from twoarm.toolchains.test_run import TestRun


def settle_environment(
    environments: Environments,
    toolchain: str,
    request: BuildRequest,
    settings: ProjectEntry,
    tests_in: Callable[[Environment], HiddenTests],
    log: list[str],
) -> tuple[Environment, TestRun | None]:
    """The environment that the toolchain settles on, and the run with the fix if it has been tried."""
    tries: list[tuple[Environment, TestRun]] = []

    def try_tests(proposed: Environment) -> TestRun:
        if tries:
            last = tries[-1][1]
            log.append(f"== Try {len(tries)}: {len(last.passed)} tests passed\n{last.exit.summary(lines=25)}")
        environment = environments.copies.checked(environments.with_settings(proposed, settings, []), request)
        tests, seconds = tests_in(environment), settings.validation.test_seconds
        run = tests.run(tests.reference_fix, settings.validation.resources, seconds, stall_seconds=seconds / 10)
        tries.append((environment, run))
        return run

    built = environments.build(toolchain, replace(request, try_tests=try_tests), settings, log)
    environment = environments.copies.checked(built, request)
    return environment, next((run for tried, run in tries if tried == environment), None)
