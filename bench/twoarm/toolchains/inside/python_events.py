"""What Python's test runners share. Each event is written as it happens, so a hang or crash loses no earlier result.

JUnit XML would not do: it is written only at the end, and a test's id cannot be recovered from it.
"""

from __future__ import annotations

import json
import os
import sys
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import TracebackType

WORKSPACE = Path("/workspace")
LONGEST_MESSAGE, LONGEST_VALUE, MOST_FRAMES = 2000, 200, 10


class Events:
    """The report's file."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        self._pid = os.getpid()
        # Bound now, because tests patch these.
        self._write, self._dumps, self._getpid, self._clock = os.write, json.dumps, os.getpid, time.monotonic
        self.has_failure = False

    def emit(self, test: str, phase: str, outcome: str, message: str = "", whereabouts: str = "") -> None:
        if self._getpid() == self._pid:  # not in a child that a test forked
            # An error's own words come first, and those of a whole traceback last.
            message = message[:LONGEST_MESSAGE] if whereabouts else message[-LONGEST_MESSAGE:]
            event = {"test": test, "phase": phase, "outcome": outcome, "message": message + whereabouts}
            self._write(self._descriptor, (self._dumps({**event, "time": self._clock()}) + "\n").encode())

    def end(self, problem: str | None) -> int:
        """Reports any failure that came after the tests, and returns the exit status."""
        if problem:
            print(problem, file=sys.stderr)
            self.emit("session", "stray", "failed", problem)
        return int(self.has_failure or bool(problem))


@lru_cache(maxsize=None)
def from_top(path: Path | str) -> str:
    with suppress(ValueError):
        return str(Path(path).relative_to(WORKSPACE))
    return str(path)


def whereabouts(trace: TracebackType | None, file: Path | str, case: Mapping[str, object]) -> str:
    """The lines of a test's own file at which it failed, outermost first, and the values of its case."""
    numbers = [number for frame, number in traceback.walk_tb(trace) if frame.f_code.co_filename == str(file)]
    lines = [f"at {from_top(file)}:{number}" for number in numbers[:MOST_FRAMES]]
    for name, value in case.items():
        with suppress(Exception):
            lines.append(f"with {name} = {repr(value)[:LONGEST_VALUE]}")
    return "".join(f"\n    {line}" for line in lines)


def print_databases() -> None:
    """Says which servers Django's settings expect, since its errors do not. A server is started by these lines."""
    with suppress(Exception):
        for database in sys.modules["django.conf"].settings.DATABASES.values():
            if "sqlite" not in database["ENGINE"]:
                keys = ["ENGINE", "HOST", "PORT", "USER", "NAME", *["PASSWORD"] * ("mysql" in database["ENGINE"])]
                known = {key.lower(): str(database.get(key) or "") for key in keys}
                print(f"Django's database: {json.dumps(known)}", file=sys.__stderr__)
