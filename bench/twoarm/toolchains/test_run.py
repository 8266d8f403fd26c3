"""One run of a task's tests in a fresh box."""

import os
import secrets
from dataclasses import dataclass
from itertools import chain

from twoarm.core.files import File
from twoarm.sandbox.interface import Exit, Resources
from twoarm.toolchains.environment import JOB, REPORTS
from twoarm.toolchains.interface import TestRequest
from twoarm.toolchains.manager import Environments
from twoarm.toolchains.reports import TestReport, read_report

_MAX_REPORT_BYTES = 256 * 1024**2


@dataclass
class TestRun(TestReport):
    """A report, with how the run ended and the files that it wrote."""

    exit: Exit = Exit(None, None, b"", b"", 0)  # noqa: RUF009
    report: bytes = b""


def new_canary() -> str:
    """A name for the canaries: new in every run, and never shown to an agent."""
    return f"z{secrets.token_hex(6)}"


def run_tests(
    environments: Environments, request: TestRequest, resources: Resources, seconds: float, seed: int
) -> TestRun:
    """Runs the tests in a fresh box, and reads their reports. `seed` is Python's hash seed."""
    environment = request.environment
    plan = environments.toolchain_of(environment).plan(request)
    replaced = {file.path for file in plan.overlay}
    tree = {
        path: blob for path, blob in environments.workspace(environment, request.tree).items() if path not in replaced
    }
    # A file, since a long list of tests would not fit in one argument.
    script = File("test.sh", os.fsencode(f"mkdir {REPORTS}\n{plan.script}"))
    room = _MAX_REPORT_BYTES

    def is_report(path: str, size: int) -> bool:
        nonlocal room
        if not f"{JOB}/{path}".startswith(f"{REPORTS}/"):
            return False
        room -= size
        return room >= 0

    workspace = chain(environments.repository.files(tree), plan.overlay)
    with environments.open(environment, workspace, [*plan.job, script], resources) as held:
        variables = {"PYTHONHASHSEED": str(seed), **held.variables, **plan.variables}
        result = held.box.run(["sh", f"{JOB}/{script.path}"], seconds, variables)
        files = [file.content for file in sorted(held.box.read(JOB, is_report), key=lambda file: file.path)]
    report = read_report(plan.report_format, files if room >= 0 else [], result.status, request.canary)
    return TestRun(**vars(report), exit=result, report=b"\n".join(files))
