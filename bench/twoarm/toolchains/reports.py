"""Reads each test runner's report into the same form. A test's id is `PLACE::NAME`.

Exported tasks carry this file, so it uses only the standard library of Python 3.8.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal
from xml.etree import ElementTree

# `events` is open to any test runner; see `_read_events`. `junit` is the only one that needs no canaries.
ReportFormat = Literal["pytest", "go", "events", "junit"]
# `error` is a failure around the test, as in a fixture. `unfinished` is a hang or a crash.
TestOutcome = Literal["passed", "skipped", "failed", "error", "unfinished"]
_BEST_TO_WORST: tuple[TestOutcome, ...] = ("passed", "skipped", "failed", "error", "unfinished")
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, RecursionError, ElementTree.ParseError)
_LONGEST_MESSAGE = 4000
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# The test cases that Surefire, Gradle, TestNG, Mocha and jest-junit make up for a failure outside any test.
_NOT_A_TEST = re.compile(r'|executionError|classMethod|.*"after (all|each)" hook.*|.*Test execution failure.*')
_KILLED = 128  # a shell adds this to a signal's number
_FAILED = ("failed", "error")
_STATUS = "the test command's status"


@dataclass
class TestReport:
    """What a test runner said of one run."""

    __test__ = False

    outcomes: dict[str, TestOutcome] = field(default_factory=dict)
    messages: dict[str, str] = field(default_factory=dict)  # why each test did not pass
    seconds: dict[str, float] = field(default_factory=dict)  # by test, where the runner tells and can skip tests
    # By how their tests' ids begin: what could not be loaded or was skipped whole, and why.
    unloaded: dict[str, str] = field(default_factory=dict)
    skipped_files: dict[str, str] = field(default_factory=dict)
    # By place: failures that the runner reports and no single test carries, as of a hook or an unhandled error.
    stray_failures: dict[str, str] = field(default_factory=dict)
    # Tests that the project marks as expected to fail, and that its runner therefore calls passed when they do.
    known_failures: set[str] = field(default_factory=set)
    completed: bool = False  # the runner came to its own end
    can_fail: bool = False
    tells_unloaded: bool = True  # JUnit has no word for it

    @property
    def passed(self) -> set[str]:
        return {test for test, outcome in self.outcomes.items() if outcome == "passed"}

    @property
    def failed(self) -> list[str]:
        return [test for test, outcome in self.outcomes.items() if outcome in _FAILED]

    def satisfies(self, required: Iterable[str]) -> bool:
        """Whether these tests passed, in a whole run in which tests could fail."""
        return self.completed and self.can_fail and self.passed.issuperset(required)

    @property
    def stray_places(self) -> set[str]:
        """Where there is a stray failure, or a failed test could hide one: Go and JUnit have one status for both."""
        places = {*self.stray_failures, *map(_status_of, self.failed)}
        return places | {_STATUS} if places else places

    @property
    def only_command_failed(self) -> bool:
        """Whether a command that writes JUnit XML failed, and its report does not say why."""
        return _STATUS in self.stray_failures

    def unloaded_beside(self, whole: TestReport) -> dict[str, str]:
        """`unloaded`. In JUnit it shows as tests of a whole run that are missing, and a failure that is no test's."""
        if self.tells_unloaded or whole.passed <= self.outcomes.keys():
            return self.unloaded
        why = [self.why_not_passed(test) for test in self.failed if test not in whole.outcomes]
        why += self.stray_failures.values()
        return {"": "\n".join(why)} if why else {}

    def why_not_passed(self, test: str) -> str:
        unloaded = (message for place, message in self.unloaded.items() if test.startswith(place))
        return self.messages.get(test) or self.outcomes.get(test) or next(unloaded, "It did not run.")

    def add(self, test: str, outcome: TestOutcome, message: str = "") -> None:
        """Of two results for one test, the worse stands."""
        self.outcomes[test] = max(outcome, self.outcomes.get(test, "passed"), key=_BEST_TO_WORST.index)
        if message and outcome != "passed":
            self.messages.setdefault(test, message[:_LONGEST_MESSAGE])


def read_report(report_format: ReportFormat, files: Sequence[bytes], status: int | None, canary: str) -> TestReport:
    """One report from a run's files and its status, which is None if it was stopped. Canaries are taken out."""
    report = TestReport(completed=bool(files) and status is not None)
    readers = {"pytest": _read_pytest, "go": _read_go, "events": _read_events, "junit": _read_junit}
    for content in files:
        try:
            readers[report_format](content, report, canary)
        except _MALFORMED:
            report.completed = False
    if report_format == "junit":
        # Each runner has its own status for a failed test. With none failed, it has to be 0.
        if status and not report.stray_places:
            report.stray_failures[_STATUS] = f"The test command ended with status {status}, though no test failed."
            report.completed &= status < _KILLED and bool(report.outcomes)
        report.can_fail = True  # no canary can be written for a language that is not known
        report.tells_unloaded = False
        return report
    report.completed &= status in (0, 1) and "unfinished" not in report.outcomes.values()
    canaries = [report.outcomes.pop(test) for test in list(report.outcomes) if canary in test]
    report.can_fail = bool({*_FAILED} & {*canaries}) and "passed" not in canaries
    return report


def function_of(test: str) -> str:
    """The name in a test's id, without its place, class, parameters or subtest."""
    return test.partition("[")[0].rpartition("::")[2].partition("/")[0]


def _status_of(test: str) -> str:
    return f"{test.partition('::')[0]}::(status)"


def _json_lines(content: bytes) -> Iterator[Any]:
    for line in content.splitlines():
        with suppress(ValueError):  # a line cut short by a kill
            yield json.loads(line)


def _read_pytest(content: bytes, report: TestReport, canary: str) -> None:
    """A test passes only if it was called, every phase passed, and it finished each time it started."""
    phases: dict[str, list[str]] = {}
    began: dict[str, float] = {}
    for event in _json_lines(content):
        test, phase, outcome, message = (str(event[key]) for key in ("test", "phase", "outcome", "message"))
        if phase == "stray":
            report.stray_failures.setdefault(test, message)
            continue
        if phase == "collect":
            place = "" if test in ("", ".") else f"{test}::" if ".py" in test else f"{test}/"
            (report.unloaded if outcome == "failed" else report.skipped_files)[place] = message
            continue
        phases.setdefault(test, []).append(phase)
        time = float(event.get("time", 0))
        report.seconds[test] = time - began.setdefault(test, time)
        if outcome != "passed":
            report.add(test, "skipped" if outcome == "skipped" else "failed" if phase == "call" else "error", message)
    for test, seen in phases.items():
        is_finished = 0 < seen.count("start") <= seen.count("finish")
        report.add(test, "unfinished" if not is_finished else "passed" if "call" in seen else "skipped")
    report.completed &= bool(content)


def _read_go(content: bytes, report: TestReport, canary: str) -> None:
    results: dict[str, TestOutcome] = {"pass": "passed", "fail": "failed", "skip": "skipped"}
    output: dict[str, list[str]] = {}
    running: set[str] = set()
    began: set[str] = set()
    ended: set[str] = set()
    failing: set[str] = set()
    # Before Go 1.24, the compiler's errors are plain text.
    compiler = [line for line in content.decode(errors="replace").splitlines(True) if not line.startswith("{")]
    for event in _json_lines(content):
        if not isinstance(event, dict):
            continue
        action, place = event["Action"], f"{event.get('Package')}::"
        test = place + event.get("Test", "")
        if action == "build-output":
            compiler.append(event["Output"])
        elif action == "output":
            output.setdefault(test, []).append(event["Output"])
        elif action == "run":
            running.add(test)
            began.add(place)
        elif action in results and test != place:
            running.discard(test)
            report.seconds[test] = float(event.get("Elapsed", 0))
            report.add(test, results[action], "".join(output.pop(test, [])))
            if canary in test:
                ended.add(place)
            elif action == "fail":
                failing.add(place)
        elif action == "fail" and place not in began:
            report.unloaded[place] = "".join([*compiler, *output.get(place, [])])[:_LONGEST_MESSAGE]
        elif action == "fail" and place not in failing:
            report.stray_failures[_status_of(place)] = "".join(output.get(place, []))[:_LONGEST_MESSAGE]
    for line in compiler:
        report.unloaded.update((f"{name}::", "".join(compiler)) for name in re.findall(r"^FAIL\t(\S+) \[", line))
    for test in running:
        report.add(test, "unfinished", "".join(output.get(test, [])))
    # A panic ends its package's run, and so the canary, which comes last, never reports.
    report.completed &= began <= ended and bool(began or report.unloaded)


def _read_events(content: bytes, report: TestReport, canary: str) -> None:
    """Reads JSON lines, such as inside/node_reporter.cjs writes. Each may have a `message`.

    {"test": ID, "outcome": OUTCOME}, with "known": true for a known failure, and "seconds" if it could be skipped;
    {"stray": PLACE}; {"unloaded": START_OF_IDS}; {"began": START_OF_IDS}, for tests that a crash or a hang may keep
    from reporting; and at last {"ended": true}.
    """
    has_ended, began = False, []
    for event in _json_lines(content):
        message = _COLOUR.sub("", event.get("message") or "")[:_LONGEST_MESSAGE]
        if "test" in event:
            report.add(event["test"], event["outcome"], message)
            report.seconds[event["test"]] = float(event.get("seconds") or 0)
            if event.get("known") or f"::{canary} known: " in event["test"]:
                report.known_failures.add(event["test"].replace(f"{canary} known: ", ""))
        elif "unloaded" in event:
            report.unloaded[event["unloaded"]] = message or "The file could not be loaded."
        elif "stray" in event:
            report.stray_failures.setdefault(event["stray"], message)
        elif "began" in event:
            began.append(event["began"])
        has_ended |= "ended" in event
    for place in () if has_ended else began:
        report.unloaded.setdefault(place, "The run crashed or hung before these tests had all ended.")
    report.completed &= has_ended


def _read_junit(content: bytes, report: TestReport, canary: str) -> None:
    results: dict[str, TestOutcome] = {"skipped": "skipped", "error": "error", "failure": "failed"}
    # A test that passed only when it was tried again has not passed.
    results.update(dict.fromkeys(["flakyFailure", "flakyError", "rerunFailure", "rerunError"], "failed"))
    for suite in ElementTree.fromstring(content).iter():
        if suite.tag in ("testsuite", "testsuites"):
            for child in (child for child in suite if child.tag in ("error", "failure")):
                report.stray_failures.setdefault(f"{suite.get('name', '')}::", _message_of(child))
        for case in suite.findall("testcase"):
            test = f"{case.get('classname') or suite.get('name', '')}::{case.get('name')}"
            report.add(test, "skipped" if case.get("status") in ("notrun", "disabled", "skipped") else "passed")
            for child in (child for child in case if child.tag in results):
                # CTest, for one, gives only the word "Failed" there.
                printed = "" if child.text else case.findtext("system-out", "")
                report.add(test, results[child.tag], f"{_message_of(child)}\n{printed[-2000:]}".strip())
            if report.outcomes[test] in _FAILED and _NOT_A_TEST.fullmatch(case.get("name", "")):
                report.stray_failures[test] = report.why_not_passed(test)


def _message_of(element: ElementTree.Element) -> str:
    return f"{element.get('message', '')}\n{element.text or ''}".strip()[:_LONGEST_MESSAGE]
