"""How long a command waited for a processor that others were using, from the scheduler's own counts."""

import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

_TICKS_PER_SECOND, _NANOSECONDS = 100, 1e9


@dataclass
class Sample:
    """Running totals, in seconds."""

    threads: dict[str, tuple[float, float]] = field(default_factory=dict)  # by id: running, and waiting to run
    box: float = 0  # the box's processor time, that of ended processes included
    machine: float = 0  # everyone's
    memory: int = 0  # in bytes, and no total: what the box's processes hold now

    @classmethod
    def of(cls, lines: Iterable[str]) -> "Sample":
        """From lines of /proc, each after its kind. A process's line starts after its name."""
        sample = cls()
        for line in lines:
            with suppress(ValueError):  # a process chooses its name, and can put a line break in it
                match line.split():
                    case ["thread", name, running, waiting, *_]:
                        sample.threads[name] = int(running) / _NANOSECONDS, int(waiting) / _NANOSECONDS
                    case ["process", *fields]:
                        sample.box += sum(map(int, fields[11:15])) / _TICKS_PER_SECOND
                        sample.memory += sum(map(int, fields[21:22])) * mmap.PAGESIZE
                    case ["machine", _, user, nice, system, _, _, irq, softirq, stolen, *_]:
                        sample.machine = sum(map(int, (user, nice, system, irq, softirq, stolen))) / _TICKS_PER_SECOND
        return sample


def lines_of_tree(pid: int) -> Iterator[str]:
    """What `Sample.of` reads, for a process of this machine and all below it."""
    yield f"machine {_first_line('/proc/stat')}"
    pending = [str(pid)]
    while pending:
        folder = f"/proc/{pending.pop()}"
        with suppress(OSError):  # it has ended
            yield f"process {_first_line(f'{folder}/stat').rpartition(') ')[2]}"
            for thread in os.listdir(f"{folder}/task"):
                yield f"thread {thread} {_first_line(f'{folder}/task/{thread}/schedstat')}"
                pending += _first_line(f"{folder}/task/{thread}/children").split()


def _first_line(path: str) -> str:
    with open(path, errors="replace") as stream:
        return stream.readline()


class CpuWait:
    """Adds up samples. A command with more threads than processors waits for itself, and that is its own time."""

    def __init__(self, cpus: int, first: Sample) -> None:
        self.cpus = cpus
        self._first = self._last = first
        self._at = self._share = 0.0
        self._ran = self._worked = self._waited = 0.0  # of the threads that samples caught

    def add(self, at: float, sample: Sample) -> None:
        """`at` counts from the command's start."""
        spent = [_since(self._last.threads.get(name, (0, 0)), totals) for name, totals in sample.threads.items()]
        ran, wanted = sum(running for running, _ in spent), [running + waiting for running, waiting in spent]
        span = max(at - self._at, *wanted, 1e-6)
        threads = max(1, sum(wanted) / span)  # how many wanted a processor at once
        worked = ran / min(threads, self.cpus)
        waited = sum(wanted) / threads - worked
        self._ran, self._worked, self._waited = self._ran + ran, self._worked + worked, self._waited + waited
        self._last, self._at, self._share = sample, at, waited / span

    def waited(self, at: float) -> float:
        """Since the last sample, things are taken to have gone on as before it."""
        others = self._last.machine - self._first.machine - self.used
        seen = max(0, min(self._waited * self._scale, others, self._at - self.worked))
        return seen + max(0, self._share) * (at - self._at) if seen else 0

    @property
    def worked(self) -> float:
        """How long its computing would have taken on an idle machine."""
        return self._worked * self._scale

    @property
    def used(self) -> float:
        """Its processor time."""
        return self._last.box - self._first.box

    @property
    def _scale(self) -> float:
        """Processes that came and went between two samples are taken to have fared like those that were caught."""
        return max(1, self.used / self._ran) if self._ran else 1


def _since(before: tuple[float, float], now: tuple[float, float]) -> tuple[float, float]:
    if now < before:  # a new thread has the id
        return now
    return now[0] - before[0], max(0, now[1] - before[1])
