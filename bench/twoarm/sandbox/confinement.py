"""Limits on a bubblewrap box's memory, processes and CPUs: by cgroup if possible, else by a watchdog."""

import os
import secrets
import subprocess
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from twoarm.core.cache import own_folder
from twoarm.sandbox.interface import Limit, Resources
from twoarm.sandbox.supervision import CGROUP_FILES, cgroup_counts, cgroup_limit

Exceeded = Callable[[], Limit | None]
_ROOT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Cgroups:
    """The parents under which this process may make cgroups. In version 2 they are one folder."""

    memory: Path
    processes: Path

    @classmethod
    def find(cls) -> "Cgroups | None":
        """Tries each candidate on a real process, since permissions alone do not tell."""
        for candidate in cls.candidates():
            with (
                suppress(OSError),
                ExitStack() as cleanup,
                subprocess.Popen(["cat"], stdin=subprocess.PIPE) as probe,
            ):
                cleanup.enter_context(candidate.confine(probe.pid, Resources()))
                return candidate
        return None

    @classmethod
    def candidates(cls) -> Iterator["Cgroups"]:
        rows = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
        own = {controller: path.lstrip("/") for _, controller, path in rows}
        if "memory" in own and "pids" in own:
            yield cls(_ROOT / "memory" / own["memory"], _ROOT / "pids" / own["pids"])
        elif "" in own and (_ROOT / "cgroup.controllers").exists():
            # A version 2 cgroup that holds processes cannot have limited children, so use its parent.
            parent = _ROOT / Path(own[""]).parent
            yield cls(parent, parent)

    @contextmanager
    def confine(self, pid: int, resources: Resources) -> Iterator[Exceeded]:
        name = f"{own_folder().name}-{secrets.token_hex(4)}"
        memory, processes = self.memory / name, self.processes / name
        if memory == processes:
            limit, swap = "memory.max", "memory.swap.max"
        else:
            limit, swap = "memory.limit_in_bytes", "memory.swappiness"

        def exceeded() -> Limit | None:
            paths = filter(Path.exists, (folder / name for folder in {memory, processes} for name in CGROUP_FILES))
            lines = (f"{path.name} {line}" for path in paths for line in path.read_text().splitlines())
            return cgroup_limit(cgroup_counts(lines), {}, resources.memory)

        with ExitStack() as cleanup:
            for folder in {memory, processes}:
                folder.mkdir()
                cleanup.callback(_remove_cgroup, folder)
            (memory / limit).write_text(str(resources.memory))
            if (memory / swap).exists():
                (memory / swap).write_text("0")
            (processes / "pids.max").write_text(str(resources.processes))
            for folder in {memory, processes}:
                (folder / "cgroup.procs").write_text(str(pid))
            yield exceeded


def remove_cgroups(owner: str) -> None:
    """Removes those that a dead process left."""
    for parents in Cgroups.candidates() if _ROOT.exists() else ():
        for folder in (*parents.memory.glob(f"{owner}-*"), *parents.processes.glob(f"{owner}-*")):
            _remove_cgroup(folder)


def _remove_cgroup(folder: Path) -> None:
    # An empty cgroup left behind costs nothing, and must not cost a finished trial.
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def watchdog(pid: int, resources: Resources) -> Iterator[Exceeded]:
    """Limits a process tree by summing over it. Limiting address space instead would break Go and Node."""

    def total(processes: list[psutil.Process], measure: Callable[[psutil.Process], int]) -> int:
        amount = 0
        for process in processes:
            with suppress(psutil.Error):
                amount += measure(process)
        return amount

    def exceeded() -> Limit | None:
        processes = []
        with suppress(psutil.Error):
            processes = psutil.Process(pid).children(recursive=True)
        if total(processes, psutil.Process.num_threads) > resources.processes:
            return "processes"
        # RSS is quick to read but counts shared pages many times, so PSS has to confirm it.
        if total(processes, lambda process: process.memory_info().rss) <= resources.memory:
            return None
        return "memory" if total(processes, _proportional_size) > resources.memory else None

    yield exceeded


def kills_for_memory() -> int:
    """How many processes the kernel has killed since the machine started, because memory ran out."""
    rows = (line.split() for line in Path("/proc/vmstat").read_text().splitlines())
    return sum(int(count) for name, count in rows if name == "oom_kill")


def _proportional_size(process: psutil.Process) -> int:
    try:
        return int(process.memory_full_info().pss)
    except psutil.AccessDenied:
        return int(process.memory_info().rss)


class CpuShares:
    """Pins each box to the least busy CPUs."""

    def __init__(self) -> None:
        self._boxes: Counter[int] = Counter()
        self._lock = threading.Lock()

    @contextmanager
    def pin(self, pid: int, count: int | None) -> Iterator[None]:
        chosen: list[int] = []
        if count:
            with self._lock:
                chosen = sorted(psutil.Process().cpu_affinity(), key=self._boxes.__getitem__)[:count]
                self._boxes.update(chosen)
            os.sched_setaffinity(pid, chosen)
        try:
            yield
        finally:
            with self._lock:
                self._boxes.subtract(chosen)
