"""A clock that stands still while this process does, as after Ctrl-Z or in a paused virtual machine."""

import math
import os
import threading
import time
from functools import cache

_TICK_SECONDS = 0.1
_SHORTEST_PAUSE_SECONDS = 1
_first_use = threading.Lock()


def now() -> float:
    """Seconds since some moment, without the pauses."""
    return _clock().read()


def paused_seconds() -> float:
    """The length of all pauses so far."""
    now()
    return _clock().paused


def resumed_at() -> float:
    """When the last pause ended, by `now`."""
    now()
    return _clock().resumed_at


def catch_up(seconds: float) -> None:
    """Waits until the last pause is this long over, so that other threads can take in what happened during it."""
    if (left := resumed_at() + seconds - now()) > 0:
        time.sleep(left)


class _Clock:
    """A thread reads it all the time, so a gap between two readings is a pause."""

    def __init__(self) -> None:
        self.paused = 0.0
        self.resumed_at = -math.inf
        self._read_at = time.monotonic()
        self._lock = threading.Lock()
        threading.Thread(target=self._tick, daemon=True).start()

    def read(self) -> float:
        with self._lock:
            real = time.monotonic()
            gap, self._read_at = real - self._read_at, real
            if gap >= _SHORTEST_PAUSE_SECONDS:
                self.paused += gap
                self.resumed_at = real - self.paused
            return real - self.paused

    def _tick(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            self.read()


def _clock() -> _Clock:
    with _first_use:
        return _clock_of(os.getpid())


@cache
def _clock_of(process: int) -> _Clock:
    """One for each process, since a fork has none of its parent's threads."""
    return _Clock()
