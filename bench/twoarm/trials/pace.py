"""How many trials run at once. Agents mostly wait for a model, so that can be many more than there are processors."""

import threading
from collections.abc import Iterable

from twoarm.protocol.schema import Limits
from twoarm.sandbox.capacity import Capacity
from twoarm.trials.events import AgentStopped, Fault

_FIRST_JOBS = 4  # until an agent has been measured
_MOST_PER_CPU, _MOST_JOBS = 16, 64
# Of the memory and the processors. The rest is for scoring, and for agents that all want more at the same moment:
# their own tools have time limits, which no clock of ours can stop.
_AGENTS_SHARE = 0.5
_LEAST_MEMORY = 256 * 1024**2  # a peak can fall between two samples
_UNSEEN_SECONDS = 0.2  # before a command's first sample. They count as busy
_TOLERABLE_WAIT = 0.1  # for the provider, as a share of an agent's own time


class Pace:
    """The number of jobs: fixed, or else what measured agents, the provider and the spend limit allow."""

    def __init__(
        self, capacity: Capacity, limits: Limits, fixed: int | None, earlier: Iterable[AgentStopped | None] = ()
    ) -> None:
        self.cuts = 0  # trials that began before the latest one say nothing about the present number
        self._capacity, self._limits, self._fixed = capacity, limits, fixed
        # The first falls and rises with the provider's faults, up to the second.
        self._ceiling = self._highest = fixed or max(_MOST_JOBS, capacity.cpus)
        self._peak_memory = self._measured = 0
        self._busy_seconds = self._seconds = self._cost = 0.0
        self._lock = threading.Lock()
        for stopped in filter(None, earlier):
            self._measure(stopped)

    def jobs(self, spent: float = 0) -> int:
        if self._fixed:
            return self._ceiling
        jobs = min(self._ceiling, self._that_fit())
        if self._limits.spend is not None and self._cost:
            # Every agent that is running when the money runs out is paid for in vain.
            jobs = min(jobs, int((self._limits.spend - spent) * self._measured / self._cost))
        return max(1, jobs)

    def keep_within(self, most: int) -> None:
        """Lowers the number for good, unless it is fixed."""
        if not self._fixed:
            self._ceiling, self._highest = min(self._ceiling, most), min(self._highest, most)

    def attempt_ended(self, ending: AgentStopped | Fault, cuts: int) -> None:
        """Halves the number if the provider held the attempt up, and else adds one. `cuts` is from its start."""
        with self._lock:
            if isinstance(ending, AgentStopped):
                is_held_up = ending.excused.get("provider", 0) > max(1, _TOLERABLE_WAIT * ending.seconds)
            else:
                is_held_up = ending.cause == "provider"
            if cuts == self.cuts and not self._fixed:
                if is_held_up:
                    self._halve()
                elif isinstance(ending, AgentStopped):
                    self._ceiling = min(self._ceiling + 1, self._highest)
            if isinstance(ending, AgentStopped):
                self._measure(ending)

    def memory_ran_out(self, cuts: int) -> bool:
        """Halves the number for good, once for all the boxes that ran out together. Returns whether it did."""
        with self._lock:
            if cuts != self.cuts or self.jobs() == 1:
                return False
            self._halve()
            self._highest = self._ceiling
            return True

    def _halve(self) -> None:
        self._ceiling = max(1, self.jobs() // 2)
        self.cuts += 1

    def _measure(self, stopped: AgentStopped) -> None:
        if used := stopped.footprint:
            self._measured += 1
            self._peak_memory = max(self._peak_memory, used.peak_memory, _LEAST_MEMORY)
            self._busy_seconds += used.cpu_seconds + _UNSEEN_SECONDS
            self._seconds += stopped.seconds + _UNSEEN_SECONDS
            self._cost += stopped.model_use.budget_cost if stopped.model_use else 0

    def _that_fit(self) -> int:
        cpus, memory = self._capacity.cpus, self._capacity.memory
        at_their_limit = memory // self._limits.memory
        if not self._measured:
            return min(max(_FIRST_JOBS, cpus), at_their_limit)
        by_memory = max(at_their_limit, _AGENTS_SHARE * memory / self._peak_memory)
        by_cpu = max(cpus, _AGENTS_SHARE * cpus * self._seconds / self._busy_seconds)
        by_evidence = max(_FIRST_JOBS, cpus) * (1 + 2 * self._measured)  # the first to finish are the lightest
        return int(min(by_memory, by_cpu, by_evidence, _MOST_PER_CPU * cpus))
