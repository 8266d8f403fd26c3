"""Watches a running command and says which limit, if any, ends it."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import ClassVar
from weakref import WeakSet

from twoarm.core import clock
from twoarm.core.work import raise_if_cancelled
from twoarm.sandbox.interface import Exit, Limit, Link, OutOfMemory, PreludeFailed, SandboxError
from twoarm.sandbox.load import CpuWait, Sample

_LEAST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS, _PAUSE_PER_SECOND_MEASURING = 0.5, 30, 30
# When the disk runs out, a box is taken to be the cause if it has written this much, and more than all the others.
_BLAME_BYTES = 64 * 1024**2
POLL_SECONDS = 0.2
_SHORTEST_POLL_SECONDS = 0.02
_CATCH_UP_SECONDS = 1
# Of both versions of cgroups, each under its controller's folder in version 1.
CGROUP_FILES = ("memory.events", "memory.oom_control", "memory.max_usage_in_bytes", "pids.events")
_NEARLY = 0.98
_PRELUDE_SECONDS = 300
# One byte on stdout says that the prelude has succeeded.
_PRELUDE = 'said=$(/usr/bin/env -i /bin/sh -ec "$0" 2>&1) || { printf %s "$said" >&2; exit 1; }; echo; exec "$@"'
_LOADS_CODE = ("LD_", "GCONV_PATH")


class DiskWatch:
    """Tells when a command has written more than its limit."""

    _all: ClassVar[WeakSet["DiskWatch"]] = WeakSet()  # together they measure for a thirtieth of the time at most
    _lock = threading.Lock()

    def __init__(self, limit: int | None, used: Callable[[], int], is_full: Callable[[], bool]) -> None:
        self._written = 0
        with self._lock:
            self._all.add(self)
        self._limit = limit
        self._used = used
        self._is_full = is_full
        self._at_first = used() if limit else 0
        self._next_look = time.monotonic() + _LEAST_PAUSE_SECONDS

    def is_exceeded(self, has_ended: bool) -> bool:
        is_full, started = self._is_full(), time.monotonic()
        if self._limit and (is_full or has_ended or started >= self._next_look):
            self._written = self._used() - self._at_first
            now = time.monotonic()
            pause = _PAUSE_PER_SECOND_MEASURING * (now - started) * len(self._all)
            self._next_look = now + min(max(_LEAST_PAUSE_SECONDS, pause), _LONGEST_PAUSE_SECONDS)
            if self._written > self._limit or (is_full and self._has_written_most()):
                return True
        if is_full:
            raise SandboxError("The disk that holds the sandbox's files is full. Free some, as with `twoarm clean`.")
        return False

    def _has_written_most(self) -> bool:
        with self._lock:
            return self._written > max(_BLAME_BYTES, sum(each._written for each in self._all if each is not self))


def launched(command: Sequence[str], variables: Mapping[str, str], prelude: str) -> tuple[list[str], dict[str, str]]:
    """The command with its prelude, and the variables to start it with.

    A variable may name a folder of the workspace, from which the sandbox's own steps must load nothing.
    """
    late = [f"{name}={value}" for name, value in variables.items() if name.startswith(_LOADS_CODE)]
    words = [*(["/bin/sh", "-c", _PRELUDE, prelude] if prelude else []), *(["/usr/bin/env", *late] if late else [])]
    return [*words, *command], {name: value for name, value in variables.items() if not name.startswith(_LOADS_CODE)}


class Supervisor:
    """One command's output and clock. The clock leaves out pauses, waits for a processor, and what the link excuses."""

    def __init__(self, seconds: float, output_limit: int, link: Link | None, has_prelude: bool = False) -> None:
        self._link = link
        self._has_prelude = has_prelude
        self._seconds = seconds
        self._started = self._paused_before = self._elapsed = self._paused = self._waited = 0.0
        self._peak_memory, self._cpu_seconds = 0, 0.0
        self._room = output_limit
        self._streams = (bytearray(), bytearray())
        self._lock = threading.Lock()

    def start(self) -> None:
        self._started, self._paused_before = clock.now(), clock.paused_seconds()

    def record(self, is_stderr: bool, data: bytes) -> None:
        with self._lock:
            self._streams[is_stderr].extend(data[: max(0, self._room)])
            self._room -= len(data)

    def watch(
        self,
        ended_within: Callable[[float], bool],
        exceeded: Callable[[], Limit | None],
        disk: DiskWatch,
        cpu: CpuWait,
        sample: Callable[[], Sample],
    ) -> Limit | None:
        """Returns once the command has ended or has to be ended."""
        if self._has_prelude:
            self._await_prelude(ended_within)
            exceeded()  # under Docker, this takes the sample
            cpu = CpuWait(cpu.cpus, sample())
            self.start()
        passed = excused = waited = 0.0
        while True:
            ended = ended_within(min(POLL_SECONDS, max(_SHORTEST_POLL_SECONDS, self._seconds - self._elapsed)))
            clock.catch_up(_CATCH_UP_SECONDS)
            self._paused = clock.paused_seconds() - self._paused_before
            passed_before, excused_before, waited_before = passed, excused, waited
            passed = clock.now() - self._started + self._paused
            limit = exceeded()
            if not ended and (taken := sample()).threads:
                cpu.add(passed, taken)
                self._peak_memory = max(self._peak_memory, taken.memory)
                self._cpu_seconds = max(self._cpu_seconds, cpu.used)
            waited, excused = cpu.waited(passed), self._link.excused_seconds() if self._link else 0
            # A wait for a processor during time that is excused anyway must not come off twice.
            if excused - excused_before < (passed - passed_before) / 2:
                self._waited = max(0, self._waited + waited - waited_before)
            # A box goes on while twoarm is stopped, and what it computes then is its own time.
            own = min(passed, max(passed - self._paused - self._waited, cpu.worked))
            self._elapsed = max(0, own - excused)
            limit = limit or ("disk" if disk.is_exceeded(ended) else None)
            if limit or ended:
                return limit
            if self._link and self._link.wants_end():
                return "link"
            if self._room < 0:
                return "output"
            if self._elapsed >= self._seconds:
                return "time"
            raise_if_cancelled()

    def _await_prelude(self, ended_within: Callable[[float], bool]) -> None:
        while not self._streams[0] and not ended_within(_SHORTEST_POLL_SECONDS):
            raise_if_cancelled()
            if clock.now() - self._started > _PRELUDE_SECONDS:
                raise PreludeFailed(f"It took more than {_PRELUDE_SECONDS} seconds.")

    def exit(self, status: int | None, limit: Limit | None) -> Exit:
        limit = limit or ("output" if self._room < 0 else None)
        stdout, stderr = map(bytes, self._streams)
        if self._has_prelude:
            if not stdout:
                raise PreludeFailed(stderr.decode(errors="replace"))
            stdout = stdout[1:]
        return Exit(
            status=None if limit else status,
            limit=limit,
            stdout=stdout,
            stderr=stderr,
            seconds=self._elapsed,
            paused_seconds=self._paused,
            waited_seconds=self._waited,
            peak_memory=self._peak_memory,
            cpu_seconds=self._cpu_seconds,
        )


def cgroup_counts(lines: Iterable[str]) -> dict[str, int]:
    """From the lines of CGROUP_FILES, each after its file's name."""
    rows = (line.rpartition(" ") for line in lines if line.startswith(CGROUP_FILES))
    return {name: int(count) for name, _, count in rows}


def cgroup_limit(counts: Mapping[str, int], earlier: Mapping[str, int], memory: int) -> Limit | None:
    """The limit that was hit since `earlier`. The kernel counts a kill alike whoever's memory ran out."""
    risen = {name for name, count in counts.items() if count > earlier.get(name, 0)}
    if risen & {"memory.events oom_kill", "memory.oom_control oom_kill"}:
        if counts.get("memory.events oom") or counts.get("memory.max_usage_in_bytes", 0) >= _NEARLY * memory:
            return "memory"
        raise OutOfMemory
    return "processes" if "pids.events max" in risen else None
