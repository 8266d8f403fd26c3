"""A test that crashes even with the fix ends its whole package's run. Such tests are found by trying, and skipped."""

import re
from collections.abc import Callable, Iterable, Sequence

from twoarm.core.files import File, Mode
from twoarm.toolchains.environment import JOB
from twoarm.toolchains.reports import TestReport, function_of

# The options of a task's test command.
_SKIP, APART = "-skip=", "-apart"
# Go's own time limit makes a hang a panic. The race detector would wait a second at each exit.
_SCRIPT = r"""#!/bin/sh
export GORACE="$GORACE atexit_sleep_ms=0"
for name in $("$1" -test.list '^(Test|Example|Fuzz)'); do "$@" -test.timeout=60s -test.run "^$name\$"; done
"""
ONE_BY_ONE = File("one_by_one.sh", _SCRIPT.encode(), Mode.EXECUTABLE)
_MOST_ROUNDS = 3


def skips(run_with: Callable[[Sequence[str]], TestReport], log: list[str]) -> list[str]:
    """The options that skip each test which crashes. `run_with` runs the tests, with the fix and some options."""
    run, names = run_with(()), set[str]()
    for _ in range(_MOST_ROUNDS):
        if run.completed or not (crashed := _crashed_in(run) - names):
            break
        # One run shows only the first in each package. Later rounds find those that crash only among others.
        names |= crashed if names else crashed | _crashed_in(run_with([APART]))
        log.append(f"== With the fix, these crash or hang, and are left out: {', '.join(sorted(names))}")
        run = run_with([_SKIP + name for name in sorted(names)])
    return [_SKIP + name for name in sorted(names)]


def arguments(options: Sequence[str], also_skipped: Iterable[str]) -> list[str]:
    """What `go test` is given for these options."""
    if APART in options:
        return [f"-exec={JOB}/{ONE_BY_ONE.path}"]
    names = sorted({*also_skipped, *(option.removeprefix(_SKIP) for option in options)})
    return [f"{_SKIP}^({'|'.join(names)})$"] if names else []


def _crashed_in(run: TestReport) -> set[str]:
    """The test functions that panicked or never ended. A parallel one may only have been waiting."""
    crashed = set()
    for test, outcome in run.outcomes.items():
        output = run.messages.get(test, "")
        was_running = outcome == "unfinished" and output.count("=== PAUSE") <= output.count("=== CONT")
        if was_running or re.search("^(panic|fatal error): ", output, re.M):
            crashed.add(function_of(test))
    return crashed
