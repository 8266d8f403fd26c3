"""Watches a running command and says which limit, if any, ends it."""

import threading
import time
from collections.abc import Callable

from twoarm.core.work import raise_if_cancelled
from twoarm.sandbox.disk import DiskWatch
from twoarm.sandbox.interface import Exit, Limit, Link

POLL_SECONDS = 0.2


class Supervisor:
    def __init__(self, seconds: float, output_limit: int, link: Link | None) -> None:
        self._link = link
        self._started = time.monotonic()
        self._seconds = seconds
        self._elapsed = 0.0
        self._room = output_limit
        self._streams = (bytearray(), bytearray())
        self._lock = threading.Lock()

    def record(self, is_stderr: bool, data: bytes) -> None:
        with self._lock:
            self._streams[is_stderr].extend(data[: max(0, self._room)])
            self._room -= len(data)

    def watch(
        self, ended_within: Callable[[float], bool], exceeded: Callable[[], Limit | None], disk: DiskWatch
    ) -> Limit | None:
        """Returns once the command has ended or has to be ended."""
        while True:
            ended = ended_within(min(POLL_SECONDS, max(0, self._seconds - self._elapsed)))
            self._elapsed = time.monotonic() - self._started - (self._link.paused_seconds() if self._link else 0)
            limit = exceeded() or ("disk" if disk.is_exceeded(ended) else None)
            if limit or ended:
                return limit
            if self._link and self._link.wants_end():
                return "link"
            if self._room < 0:
                return "output"
            if self._elapsed >= self._seconds:
                return "time"
            raise_if_cancelled()

    def exit(self, status: int | None, limit: Limit | None) -> Exit:
        limit = limit or ("output" if self._room < 0 else None)
        stdout, stderr = map(bytes, self._streams)
        return Exit(None if limit else status, limit, stdout, stderr, self._elapsed)


def limit_hits(memory_events: str, process_events: str) -> dict[Limit, int]:
    """How often a cgroup's limits were hit, from its event files (version 1 or 2)."""

    def count(events: str, name: str) -> int:
        return sum(int(line.split()[1]) for line in events.splitlines() if line.startswith(f"{name} "))

    return {"memory": count(memory_events, "oom_kill"), "processes": count(process_events, "max")}
