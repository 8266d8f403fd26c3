"""Node's test runners. To add one, give it an entry in RUNNERS."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from twoarm.core.files import File
from twoarm.toolchains.environment import JOB, inside_file

_REPORTER = inside_file("node_reporter.cjs")


@dataclass(frozen=True)
class NodeRunner:
    """What differs between test runners. Each is started as the project's script starts it."""

    # Added before the test files. They name the reporter, which appends events to the file in $TWOARM_REPORT.
    options: str
    reporter: File  # put into JOB
    canaries: Callable[[bytes, str], str]  # from a test file and the canaries' name, the code to append to the file
    config_files: Sequence[str] = ()  # patterns for those that are put back
    commands: Sequence[str] = ()  # words after its name that choose no test file


def _vitest_canaries(test_file: bytes, name: str) -> str:
    return _canaries(name, api=name, imported_from="vitest")


def _jest_canaries(test_file: bytes, name: str) -> str:
    if re.search(rb"""from ["']@jest/globals""", test_file):
        return _canaries(name, api=name, imported_from="@jest/globals")
    if re.search(rb"""require\(["']@jest/globals""", test_file):
        return _canaries(name, api='require("@jest/globals")')
    return _canaries(name, api="globalThis")


def _canaries(name: str, api: str, imported_from: str | None = None) -> str:
    """Lines for a file's end, which move no other, and which linters and type checks are told to pass over."""
    code = " ".join(re.sub(r"(?m)^\s*//.*", "", inside_file("node_canaries.cjs").content.decode()).split())
    lines = [f'import * as {api} from "{imported_from}";'] if imported_from else []
    lines.append(f'void ({code})({api}, "{name}");')
    return "\n/* eslint-disable */\n" + "".join(f"// prettier-ignore\n// @ts-ignore\n{line}\n" for line in lines)


# By the name of the program and its package. Coverage floors decide nothing, and a missing snapshot is not written.
RUNNERS = {
    "vitest": NodeRunner(
        options=f"--run --no-coverage --reporter={JOB}/{_REPORTER.path}",
        reporter=_REPORTER,
        canaries=_vitest_canaries,
        config_files=("vite.config.*", "vitest.config.*"),
        commands=("run", "watch", "dev"),
    ),
    "jest": NodeRunner(
        options=f"--reporters=default --reporters={JOB}/{_REPORTER.path} --testFailureExitCode=0 --bail=0 --ci"
        " --coverage=false --runTestsByPath",
        reporter=_REPORTER,
        canaries=_jest_canaries,
        config_files=("jest.config.*",),
    ),
}
