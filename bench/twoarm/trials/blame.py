"""Decides whose fault the end of an attempt was, and whether faults have become a reason to stop the run.

An attempt that meets no fault is scored, and score.py decides whether it is a loss. Two other files also see that an
agent is charged only with what it caused: sandbox/supervision.py takes time that was not its own off its clock, and
agents/gateway/probes.py tests a provider that refuses or stalls.
"""

import threading
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from twoarm.agents.gateway.session import Session
from twoarm.agents.launch import AgentRun
from twoarm.agents.runner import Runner
from twoarm.core.errors import Unfinished
from twoarm.protocol.lock import Lock
from twoarm.sandbox.interface import Killed, OutOfMemory, SandboxError
from twoarm.trials.events import Cause, Scored, Trial
from twoarm.trials.ledger import Ledger

_ALIASES = "Agents turn a model's alias into another id, and `model` has to be that id."
_IN_A_ROW, _IN_A_ROW_IN_ONE_ARM = 3, 8
_OTHER_TASKS_ASKED = 3
_UPSETS = ("paused", "interrupted", "environment")  # each meets many running attempts at once, and counts as one


class AttemptFault(Exception):
    """The attempt says nothing about the agent. A general fault would have met any trial."""

    def __init__(self, cause: Cause, message: str, is_general: bool = False) -> None:
        super().__init__(message)
        self.cause, self.is_general = cause, is_general

    def __reduce__(self) -> tuple[type["AttemptFault"], tuple[Cause, str, bool]]:
        return AttemptFault, (self.cause, str(self), self.is_general)


class RepeatedFaults(Unfinished):
    def __init__(self, what: str, cause: str) -> None:
        super().__init__(
            f"The run has stopped, since {what}. {cause}\n"
            "No finished work is lost, and the rest stays pending. Once that is mended, the same command continues."
        )


def fault_in(runner: Runner, run: AgentRun, session: Session, first_call: int = 0) -> AttemptFault | None:
    """The fault that ended a run, or None if the agent had a working provider. Its calls begin at `first_call`."""
    address = session.config.upstream.address
    calls = [call for call in session.calls[first_call:] if not call.is_probe]
    if session.ending == "dead_key":
        return AttemptFault("dead_key", session.run_state.dead_key or "")
    if session.ending == "spend":
        return AttemptFault("spend", "The run reached `limits.spend`.")
    if run.crashed_in_pause:
        return AttemptFault("paused", "twoarm was paused, and the agent crashed before it was seen to go on.")
    if call := run.unanswered:
        message = {"provider": f"{address} failed: {call.why}", "runner": f"{address} {call.why}"}
        return AttemptFault(call.cause, message.get(call.cause, call.why), run.is_outage)
    if session.ending == "provider":
        return AttemptFault("provider", f"{address} kept failing.")
    # Otherwise a wrong option or model name would be scored as the agent failing every task.
    # A later step may just have run out of tokens or time.
    is_cut_short = first_call and (session.ending == "tokens" or run.exit.limit == "time")
    was_served = any(call.outcome in ("answered", "overflow") or call.detail in session.own_errors for call in calls)
    if not (is_cut_short or was_served):
        for each in calls:
            if each.outcome == "rejected":
                return AttemptFault("runner", f"{address} rejected the first call: {each.summary}")
        if runner.builtin and not any(each.budget_tokens for each in calls):
            refusals = [f"The gateway refused a call: {c.detail}. {_ALIASES}" for c in calls if c.outcome == "refused"]
            problem = refusals[-1] if refusals else f"It wrote:\n{run.exit.summary(6)}"
            return AttemptFault("runner", f"{runner.builtin.name} got no answer from a model. {problem}")
    return None


def fault_of(error: SandboxError) -> AttemptFault:
    if isinstance(error, OutOfMemory):
        return AttemptFault("memory", str(error))
    return AttemptFault("interrupted" if isinstance(error, Killed) else "sandbox", str(error))


def is_general(fault: AttemptFault, trial: Trial, lock: Lock, ledger: Ledger) -> bool:
    """Whether any trial would have met the fault. An agent that has never got through one may be set up wrongly."""
    if fault.is_general or fault.cause not in ("sandbox", "runner"):
        return fault.is_general
    alike = {name for name, arm in lock.arms.items() if arm.runner_content == lock.arms[trial.arm].runner_content}
    return not any(state.agent for other, state in list(ledger.trials.items()) if other.arm in alike)


class FaultWatch:
    """Stops a run whose attempts keep meeting faults. A trial that fails by itself is left to use up its attempts."""

    def __init__(self) -> None:
        self.upsets = 0
        self._in_a_row = 0
        self._in_a_row_by_arm: Counter[str] = Counter()
        self._failed: set[Trial] = set()
        self._lock = threading.Lock()

    def passed(self, trial: Trial) -> None:
        with self._lock:
            self._in_a_row = self._in_a_row_by_arm[trial.arm] = 0

    def failed(self, trial: Trial, fault: AttemptFault, used_an_attempt: bool, upsets: int) -> None:
        """Counts a fault, and raises if the run is to stop. `upsets` is from the attempt's start."""
        with self._lock:
            if used_an_attempt and trial in self._failed:
                return
            self._failed.add(trial)
            if fault.cause in _UPSETS:
                if upsets != self.upsets:
                    return
                self.upsets += 1
            self._in_a_row_by_arm[trial.arm] += 1
            # A pause or a signal passes by itself, and a provider that answered a probe is not down.
            if fault.cause not in ("paused", "interrupted") and not (fault.cause == "provider" and used_an_attempt):
                self._in_a_row += 1
            if self._in_a_row >= _IN_A_ROW:
                raise RepeatedFaults(f"{self._in_a_row} attempts in a row met a fault", str(fault))
            if (count := self._in_a_row_by_arm[trial.arm]) >= _IN_A_ROW_IN_ONE_ARM:
                raise RepeatedFaults(f"{count} attempts in a row of the arm `{trial.arm}` met a fault", str(fault))


class ScoringWatch:
    """Stops a run in which nothing can be scored. A trial goes missing only while other tasks' tests still pass."""

    def __init__(self, lock: Lock, ledger: Ledger, reference_passes: Callable[[str], bool]) -> None:
        self._tasks, self._attempts, self._ledger = lock.tasks, lock.retries.attempts, ledger
        self._reference_passes = reference_passes
        self._failures: Counter[Trial] = Counter()  # scorings in this run that gave no verdict
        self._since_a_verdict: set[Trial] = set()
        self._lock = threading.Lock()

    def passed(self) -> None:
        with self._lock:
            self._since_a_verdict.clear()

    def failed(self, scored: Scored, logs: Path) -> bool:
        """Counts a scoring with no verdict, and says whether to score that trial again."""
        with self._lock:
            self._failures[scored.trial] += 1
            self._since_a_verdict.add(scored.trial)
            in_a_row, is_last = len(self._since_a_verdict), self._failures[scored.trial] >= self._attempts
        if (is_last or in_a_row >= _IN_A_ROW) and self._is_scoring_broken(in_a_row):
            what = f"no task's tests pass even with its reference fix ({scored.reason})"
            raise RepeatedFaults(what, f"{logs} has the logs.")
        return not is_last

    def _is_scoring_broken(self, in_a_row: int) -> bool:
        """Finds out by trying the reference fix of a few other tasks."""
        failing = {trial.task for trial in list(self._failures) if not self._ledger.trials[trial].has_verdict}
        others = [task for task in self._tasks if task not in failing][:_OTHER_TASKS_ASKED]
        if any(map(self._reference_passes, others)):
            self.passed()
            return False
        return bool(others) or len(failing) > 1 or in_a_row >= _IN_A_ROW
