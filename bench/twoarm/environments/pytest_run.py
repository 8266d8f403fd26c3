"""One run of a task's tests in a fresh box, and each test's outcome."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from itertools import chain
from typing import Literal

from pydantic import BaseModel

from twoarm.core.files import File
from twoarm.environments.canaries import canary_file
from twoarm.environments.environment import JOB, Environment, Environments
from twoarm.environments.installer import PYTHON
from twoarm.repository.trees import Tree
from twoarm.sandbox.interface import WORKSPACE, Exit, Resources

# `error` is a failure around the test, as in a fixture. `unfinished` is a hang or a crash.
Outcome = Literal["passed", "skipped", "failed", "error", "unfinished"]
_BEST_TO_WORST: tuple[Outcome, ...] = ("passed", "skipped", "failed", "error", "unfinished")
_REPORT = "report.jsonl"
_MAX_REPORT_BYTES = 256 * 1024**2
_OPTIONS = (
    *("--rootdir", WORKSPACE, "--continue-on-collection-errors", "--maxfail=0"),
    *("-p", "no:randomly", "--tb=short", "--color=no", "-q"),
)


@dataclass(frozen=True)
class PytestRun:
    outcomes: Mapping[str, Outcome]
    messages: Mapping[str, str]  # why each test did not pass
    unloaded: Mapping[str, str]  # the files that could not be collected, and why
    skipped_files: Mapping[str, str]
    can_fail: bool  # the canaries ran, and none passed
    exit: Exit
    report: bytes

    @property
    def completed(self) -> bool:
        """pytest came to its own end. Its status 1 means only that some test failed."""
        return self.exit.status in (0, 1) and bool(self.report) and "unfinished" not in self.outcomes.values()

    def satisfies(self, required: Iterable[str]) -> bool:
        return self.completed and self.can_fail and self.passed.issuperset(required)

    @property
    def passed(self) -> set[str]:
        return {test for test, outcome in self.outcomes.items() if outcome == "passed"}


def run_pytest(
    environments: Environments,
    environment: Environment,
    tree: Tree,
    config_path: str,
    test_files: Sequence[str],
    resources: Resources,
    seconds: float,
    hash_seed: int,
    skip: Iterable[str],
) -> PytestRun:
    canaries = canary_file(beside=test_files[0])
    arguments = [
        "-c",
        config_path,
        "--confcutdir",
        WORKSPACE,
        *_OPTIONS,
        *(f"./{path}" for path in (*test_files, canaries.path)),
    ]
    request = {"arguments": arguments, "report": f"{JOB}/{_REPORT}", "skip": sorted(skip), "canaries": canaries.path}
    job = [
        File("run_pytest.py", files(__package__).joinpath("inside/run_pytest.py").read_bytes()),
        File("request.json", json.dumps(request).encode()),
    ]
    workspace = chain(environments.repository.files(environments.workspace(environment, tree)), [canaries])
    variables = {**environments.variables(), "PYTHONHASHSEED": str(hash_seed), "PYTHONDONTWRITEBYTECODE": "1"}
    with environments.open(environment, workspace, job, resources) as box:
        result = box.run([PYTHON, f"{JOB}/run_pytest.py", f"{JOB}/request.json"], seconds, variables)
        reports = list(box.read(JOB, lambda path, size: path == _REPORT and size <= _MAX_REPORT_BYTES))
    return read_report(reports[0].content if reports else b"", result, canaries.path)


class _Event(BaseModel):
    test: str
    phase: str
    outcome: str
    message: str


def read_report(report: bytes, result: Exit, canary_path: str) -> PytestRun:
    """A test passes only if it was called, every phase passed, and it finished each time it started."""
    by_test: dict[str, list[_Event]] = {}
    collected: list[_Event] = []
    for line in report.splitlines():
        with suppress(ValueError):  # a line cut short by a kill
            event = _Event.model_validate(json.loads(line))
            (collected if event.phase == "collect" else by_test.setdefault(event.test, [])).append(event)
    canaries = [_outcome(by_test.pop(test)) for test in list(by_test) if test.startswith(f"{canary_path}::")]
    return PytestRun(
        can_fail=bool(canaries) and "passed" not in canaries,
        outcomes={test: _outcome(events) for test, events in by_test.items()},
        messages={e.test: e.message for events in by_test.values() for e in reversed(events) if e.message},
        unloaded={event.test: event.message for event in collected if event.outcome == "failed"},
        skipped_files={event.test: event.message for event in collected if event.outcome == "skipped"},
        exit=result,
        report=report,
    )


def _outcome(events: Sequence[_Event]) -> Outcome:
    phases = [event.phase for event in events]
    seen: set[Outcome] = {"passed" if "call" in phases else "skipped"}
    if not 0 < phases.count("start") <= phases.count("finish"):
        seen.add("unfinished")
    for event in events:
        if event.outcome == "skipped":
            seen.add("skipped")
        elif event.outcome != "passed":
            seen.add("failed" if event.phase == "call" else "error")
    return max(seen, key=_BEST_TO_WORST.index)
