"""Runs pytest and writes each event as it happens, so that a hang or crash loses no earlier result.

JUnit XML would not do: it is written only at the end, and a test's id cannot be recovered from it.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from typing import Any

import pytest


class Reporter:
    def __init__(self, path: str, skip: list[str], canaries: str) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        self._skip = set(skip)
        self._canaries = canaries
        self._pid = os.getpid()
        # Bound now, because tests patch these.
        self._write, self._dumps, self._getpid = os.write, json.dumps, os.getpid

    def _emit(self, test: str, phase: str, outcome: str, message: str = "") -> None:
        if self._getpid() == self._pid:  # not in a child that a test forked
            event = {"test": test, "phase": phase, "outcome": outcome, "message": message[-2000:]}
            self._write(self._descriptor, (self._dumps(event) + "\n").encode())

    def _is_canary(self, nodeid: str) -> bool:
        return nodeid.partition("::")[0] == self._canaries

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> Iterator[None]:
        # The canaries run last, when the project's code has had its chance, whatever the project deselects.
        canaries = [item for item in items if self._is_canary(item.nodeid)]
        yield
        items[:] = [item for item in items if item.nodeid not in self._skip and item not in canaries] + canaries

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._emit(report.nodeid, "collect", report.outcome, str(report.longrepr))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._emit(nodeid, "start", "passed")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> None:
        outcome = "skipped" if hasattr(report, "wasxfail") else report.outcome
        # A subtest that is skipped says nothing about its test. One that fails does.
        if outcome == "failed" or not hasattr(report, "context"):
            crash = getattr(report.longrepr, "reprcrash", None)
            self._emit(report.nodeid, report.when, outcome, crash.message if crash else str(report.longrepr or ""))
        if self._is_canary(report.nodeid) and outcome == "failed":
            report.outcome = "passed"  # in the log only, where people would take it for a real failure

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._emit(nodeid, "finish", "passed")


def main() -> int:
    with open(sys.argv[1], encoding="utf-8") as stream:
        request = json.load(stream)
    # As `python -m pytest` does, but after the import, so that a file named pytest.py cannot stand in.
    sys.path[0] = os.getcwd()
    sys.argv[1:] = request["arguments"]
    return int(pytest.main(plugins=[Reporter(request["report"], request["skip"], request["canaries"])]))


if __name__ == "__main__":
    sys.exit(main())
