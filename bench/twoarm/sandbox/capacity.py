"""The processors and memory that boxes share."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

# Of both versions of cgroups. In a container, these are less than what the machine has.
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Capacity:
    cpus: int
    memory: int  # in bytes

    @classmethod
    def local(cls) -> Self:
        """Of this machine, as far as this process may use it."""
        memory, process = psutil.virtual_memory().total, psutil.Process()
        for path in _MEMORY_LIMITS:
            with suppress(OSError, ValueError):  # no limit reads "max"
                memory = min(memory, int(Path(path).read_text()))
        return cls(len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1, memory)
