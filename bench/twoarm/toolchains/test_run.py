"""One run of a task's tests in a fresh box."""

import os
import secrets
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import chain

from twoarm.core.files import File
from twoarm.sandbox.interface import Exit, Resources
from twoarm.toolchains.checkout import recyclable
from twoarm.toolchains.environment import JOB, REPORTS, guarded
from twoarm.toolchains.interface import DoesNotBuild, TestPlan, TestRequest
from twoarm.toolchains.manager import BUILD_SECONDS, Environments, PreparedBox
from twoarm.toolchains.reports import TestReport, read_report

_MAX_REPORT_BYTES = 256 * 1024**2
BEFORE_TESTS_FAILED = "The command `before_tests` failed."
_SHOWN_BYTES, _SHOWN_FAILURES = 2000, 10


@dataclass
class TestRun(TestReport):
    """A report, with how the run ended and the files that it wrote."""

    exit: Exit = Exit(None, None, b"", b"", 0)  # noqa: RUF009
    report: bytes = b""
    was_rebuilt: bool = False  # the project was built again for it, or that was tried


def new_canary() -> str:
    """A name for the canaries: new in every run, and never shown to an agent."""
    return f"z{secrets.token_hex(6)}"


def run_tests(
    environments: Environments, request: TestRequest, resources: Resources, seconds: float, seed: int
) -> TestRun:
    """Runs the tests in a fresh box, and reads their reports. `seed` is Python's hash seed."""
    toolchain = environments.toolchain_of(request.environment)
    try:
        environment = toolchain.rebuilt(environments, request.environment, request.tree, request.always_rebuilds)
    except DoesNotBuild as failure:
        why = {"": f"The project does not build.\n{failure.exit.summary(40)}"}
        return TestRun(unloaded=why, completed=not failure.exit.limit, exit=failure.exit, was_rebuilt=True)
    run = _run(environments, replace(request, environment=environment), resources, seconds, seed)
    return replace(run, was_rebuilt=environment is not request.environment)


def _run(environments: Environments, request: TestRequest, resources: Resources, seconds: float, seed: int) -> TestRun:
    plan = environments.toolchain_of(request.environment).plan(request)
    room = _MAX_REPORT_BYTES

    def is_report(path: str, size: int) -> bool:
        nonlocal room
        if not f"{JOB}/{path}".startswith(f"{REPORTS}/"):
            return False
        room -= size
        return room >= 0

    with open_for_tests(environments, request, plan, resources) as held:
        variables = {"PYTHONHASHSEED": str(seed), **held.variables, **plan.variables}
        built = build_for_tests(held, plan, request, variables, seconds)
        if not built.ok:
            return TestRun(exit=built)
        result = _after(built, held.run(["sh", f"{JOB}/test.sh"], seconds, variables))
        files = [file.content for file in sorted(held.box.read(JOB, is_report), key=lambda file: file.path)]
    report = read_report(plan.report_format, files if room >= 0 else [], result.status, request.canary)
    if plan.report_format == "junit" and not report.only_command_failed:
        result = _with_messages(result, report)
    return TestRun(**vars(report), exit=result, report=b"\n".join(files))


def open_for_tests(
    environments: Environments, request: TestRequest, plan: TestPlan, resources: Resources
) -> AbstractContextManager[PreparedBox]:
    """A box with the request's tree, and the plan's scripts in JOB."""
    environment = request.environment
    replaced = {file.path for file in plan.overlay}
    tree = {
        path: blob for path, blob in environments.workspace(environment, request.tree).items() if path not in replaced
    }
    # Files, since a long list of tests would not fit in one argument.
    build = File("build.sh", os.fsencode(build_script(plan, request)))
    script = File("test.sh", os.fsencode(f"rm -rf {REPORTS}; mkdir {REPORTS}\n{plan.script}"))
    if request.builds == "of_any_commit" and not request.is_fresh:
        workspace = recyclable(environments.repository, tree, plan.overlay)
    else:
        workspace = chain(environments.repository.files(tree), plan.overlay)
    return environments.open(environment, workspace, [*plan.job, build, script], resources, builds=request.builds)


def build_for_tests(
    held: PreparedBox, plan: TestPlan, request: TestRequest, variables: Mapping[str, str], seconds: float = 0
) -> Exit:
    """Runs what comes before the tests in such a box, if anything does."""
    if not build_script(plan, request):
        return Exit(0, None, b"", b"", 0)
    return held.run(["sh", f"{JOB}/build.sh"], max(seconds, BUILD_SECONDS), variables)


def build_script(plan: TestPlan, request: TestRequest) -> str:
    """The toolchain's build, and then `before_tests`. If only that fails, the tests still have the last word.

    Not so for a custom toolchain, whose tests could then run on the products that its set-up made of the base.
    """
    dependencies = request.environment.dependencies
    lines = [f"({plan.build}\n) || exit"] if plan.build else []
    if command := dependencies.scoring_setup.before_tests or dependencies.before_tests:
        ending = "exit 1" if dependencies.custom else "true"
        step = f"{dependencies.in_folder(command)} || {{ echo {BEFORE_TESTS_FAILED!r} >&2; {ending}; }}"
        lines += guarded([step], request.test_files)
    return "\n".join(lines)


def _after(built: Exit, result: Exit) -> Exit:
    """The tests' exit, with what may explain it: a failure of `before_tests`, or a disturbance during the build."""
    shown = built.stdout[-_SHOWN_BYTES:] + built.stderr[-_SHOWN_BYTES:] if BEFORE_TESTS_FAILED in built.output else b""
    return replace(
        result,
        stderr=result.stderr + shown,
        paused_seconds=result.paused_seconds + built.paused_seconds,
        was_short_of_memory=result.was_short_of_memory or built.was_short_of_memory,
    )


def _with_messages(result: Exit, report: TestReport) -> Exit:
    """The exit, with the first failures of a report whose runner may have printed none of them."""
    why = {**{test: report.why_not_passed(test) for test in report.failed[:_SHOWN_FAILURES]}, **report.stray_failures}
    shown = "".join(f"\nFAILED {test}\n{message[:_SHOWN_BYTES]}\n" for test, message in why.items())
    return replace(result, stderr=result.stderr + shown.encode(errors="replace"))
