"""The limit on what a box writes, and the difference between a box that fills the disk and one that finds it full."""

import time
from collections.abc import Callable

from twoarm.sandbox.interface import SandboxError

_LEAST_PAUSE_SECONDS, _PAUSE_PER_SECOND_MEASURING = 0.5, 10
# A box that has written this much when the disk runs out is taken to be the cause.
_BLAME_BYTES = 64 * 1024**2


class DiskWatch:
    def __init__(self, limit: int | None, used: Callable[[], int], is_full: Callable[[], bool]) -> None:
        self._limit = limit
        self._used = used
        self._is_full = is_full
        self._at_first = used() if limit else 0
        self._next_look = time.monotonic() + _LEAST_PAUSE_SECONDS

    def is_exceeded(self, has_ended: bool) -> bool:
        is_full, started = self._is_full(), time.monotonic()
        if self._limit and (is_full or has_ended or started >= self._next_look):
            written = self._used() - self._at_first
            now = time.monotonic()
            self._next_look = now + max(_LEAST_PAUSE_SECONDS, _PAUSE_PER_SECOND_MEASURING * (now - started))
            if written > (min(self._limit, _BLAME_BYTES) if is_full else self._limit):
                return True
        if is_full:
            raise SandboxError("The disk that holds the sandbox's files is full. Free some, as with `twoarm clean`.")
        return False
