"""Takes one trial as far as it can go, and records each step in the ledger."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

from twoarm.agents.gateway.session import Account
from twoarm.agents.gateway.usage import ModelUse, parse_calls
from twoarm.agents.launch import runner_mounts
from twoarm.core.errors import Unfinished
from twoarm.core.work import Result, raise_if_cancelled
from twoarm.protocol.experiment import Arm, Case, terms_of
from twoarm.protocol.frozen import Frozen
from twoarm.protocol.trees import ArmTrees
from twoarm.sandbox.interface import OutOfMemory, SandboxError
from twoarm.study.workbench import Workbench
from twoarm.trials.agent import ENDING, Ending, run_agent, saved_ending
from twoarm.trials.attempt import CALLS, Artifacts, Attempt, checked_content
from twoarm.trials.blame import IN_A_ROW, AttemptFault, FaultWatch, RepeatedFaults, fault_of
from twoarm.trials.events import AgentStopped, AttemptBegan, Fault, Incident, Scored, Trial
from twoarm.trials.ledger import Ledger
from twoarm.trials.measure import measure
from twoarm.trials.reserve import reserved
from twoarm.trials.score import reference_passes, score

_OTHER_TASKS_ASKED = 3


class Worker:
    """One serves all the threads of a run."""

    def __init__(self, workbench: Workbench, frozen: Frozen, trees: ArmTrees, ledger: Ledger, jobs: int) -> None:
        self._workbench, self._frozen, self._trees, self._ledger = workbench, frozen, trees, ledger
        self._attempts = frozen.lock.retries.attempts
        self._remote = None
        if workbench.cluster:
            from twoarm.trials.remote import Remote

            self._remote = Remote(workbench.cluster)
        self._checked: set[tuple[str, str]] = set()  # runners, and environments that they were seen to suit
        self._close_interrupted_attempts()
        spent = sum(use.budget_cost for state in ledger.trials.values() for use in state.model_uses)
        self._account = Account(frozen.lock.limits.spend, spent, workbench.progress.note)
        self.jobs = jobs
        self._watch = FaultWatch()
        self._scorings: Counter[Trial] = Counter()  # in this run, that gave no verdict
        self._unscored: set[Trial] = set()  # since the last verdict
        self._rebuilds = workbench.environments.rebuilds
        self._lock = threading.Lock()

    def prepare(self, arms: Sequence[Arm], cases: Iterable[Case]) -> None:
        """Whatever can fail for every trial is tried before anything is spent."""
        if self._remote:
            self._remote.prepare(arms, self._frozen.lock)
            return
        environments = self._workbench.environments
        for arm in arms:
            terms_of(arm, self._frozen.lock)
        for case in cases:
            environments.check(case.environment)
        for arm in arms:
            environments.check_volumes(partial(runner_mounts, self._workbench.sandbox, arm.runner))

    def advance(self, trial: Trial) -> tuple[str, int]:
        """Returns the news, and 1 if the trial is now settled."""
        state, label = self._ledger.trials[trial], f"{trial.task} {trial.arm}"
        attempt = self._attempt(trial, state.agent.attempt if state.agent else state.attempts)
        self._record_rebuilds()
        try:
            stopped = self._as_measured_now(attempt, state.agent) if state.agent else self._run_agent(attempt)
            scored = self._score(attempt, stopped)
        except AttemptFault as fault:
            is_settled = state.is_settled(self._attempts)
            return f"{label}: {'missing' if is_settled else 'to be tried again'}. {str(fault)[:200]}", is_settled
        finally:
            self._record_rebuilds()
        if scored.resolved is not None:
            self._unscored.clear()
        elif not state.scores and self._will_score_again(attempt, scored):
            return f"{label}: to be scored again ({scored.reason})", 0
        self._ledger.append(scored)
        outcome = {True: "resolved", False: "unresolved", None: f"missing ({scored.reason})"}[scored.resolved]
        return f"{label}: {outcome}, stop: {stopped.stop}", 1

    def _as_measured_now(self, attempt: Attempt, stopped: AgentStopped) -> AgentStopped:
        """An amendment may have changed what counts as a test, or the rules for claims and patches."""
        if not self._frozen.lock.amendment or self._ledger.trials[attempt.trial].scores:
            return stopped
        artifacts = attempt.artifacts
        ending = Ending.from_json(artifacts.read(ENDING, stopped.artifacts), artifacts.folder / ENDING)
        now = measure(attempt, ending).model_copy(update={"model_use": stopped.model_use})
        if now != stopped:
            self._ledger.append(now)
        return now

    def _run_agent(self, attempt: Attempt) -> AgentStopped:
        self._raise_if_halted()
        trial = attempt.trial
        setting = (attempt.arm.runner.name, self._frozen.lock.tasks[trial.task].environment)
        run = (
            partial(self._remote.run_agent, attempt)
            if self._remote
            else partial(run_agent, attempt, terms_of(attempt.arm, attempt.lock))
        )
        jobs = self.jobs
        with reserved(self._frozen.files.results) as reserve:
            self._ledger.append(AttemptBegan(trial=trial, attempt=attempt.number))
            try:
                step = partial(run, self._account, reserve.write, setting not in self._checked)
                ending = self._on_a_working_sandbox(attempt, step)
            except AttemptFault as fault:
                attempt.artifacts.save({"fault.txt": f"{fault}\n".encode(errors="replace")})
                self._ledger.append(recorded := self._fault(trial, attempt.number, fault))
                self._raise_if_halted()
                if fault.cause != "memory" or jobs == 1:  # or fewer jobs may yet mend it
                    self._watch.failed(trial, fault, recorded.uses_an_attempt)
                raise
        self._checked.add(setting)
        stopped = measure(attempt, ending)
        self._ledger.append(stopped)
        self._watch.passed(trial)
        return stopped

    def _score(self, attempt: Attempt, stopped: AgentStopped) -> Scored:
        number = len(self._ledger.trials[stopped.trial].scores)
        try:
            step = partial(self._remote.score if self._remote else score, attempt, stopped, number)
            return self._on_a_working_sandbox(attempt, step)
        except AttemptFault as fault:
            seals = attempt.artifacts.save({f"scoring-fault-{number}.txt": f"{fault}\n".encode(errors="replace")})
            return Scored(
                trial=stopped.trial,
                attempt=stopped.attempt,
                checked=checked_content(self._frozen.lock, stopped),
                resolved=None,
                reason="sandbox_fault",
                not_passed=None,
                artifacts=seals,
            )

    def _will_score_again(self, attempt: Attempt, scored: Scored) -> bool:
        """After a scoring with no verdict. A trial goes missing only where other tasks can still be scored."""
        self._ledger.append(Incident(cause="scoring_fault" if scored.reason == "sandbox_fault" else "control_failed"))
        if not self._remote:
            self._workbench.environments.check(attempt.case.environment)
        with self._lock:
            self._scorings[attempt.trial] += 1
            self._unscored.add(attempt.trial)
            unscored, is_last = set(self._unscored), self._scorings[attempt.trial] >= self._attempts
        if (is_last or len(unscored) >= IN_A_ROW) and self._is_scoring_broken(unscored):
            logs = f"{attempt.artifacts.folder} has the logs."
            raise RepeatedFaults(f"no task's tests pass even with its reference fix ({scored.reason})", logs)
        return not is_last

    def _is_scoring_broken(self, unscored: set[Trial]) -> bool:
        """Tries the reference fix of a few other tasks."""
        states = self._ledger.trials
        failing = {trial.task for trial in list(self._scorings) if not states[trial].has_verdict}
        others = [task for task in self._frozen.lock.tasks if task not in failing][:_OTHER_TASKS_ASKED]
        for task in others:
            other = self._attempt(Trial(task=task, arm=self._frozen.lock.control, repeat=0), 0)
            step = partial(self._remote.reference_passes if self._remote else reference_passes, other)
            with suppress(AttemptFault):
                if self._on_a_working_sandbox(other, step):
                    self._unscored.clear()
                    return False
        return bool(others) or len(failing) > 1 or len(unscored) >= IN_A_ROW

    def _on_a_working_sandbox(self, attempt: Attempt, step: Callable[[], Result]) -> Result:
        jobs = self.jobs
        try:
            return step()
        except SandboxError as error:
            raise_if_cancelled(within=1)  # at a reboot, the signal that stops twoarm may reach a box first
            # A sandbox or an environment that is down stops the run, and leaves trials pending.
            self._workbench.sandbox.check()
            if not self._remote and self._workbench.environments.check(attempt.case.environment):
                raise AttemptFault("environment", str(error)) from error
            if isinstance(error, OutOfMemory):
                self._lower_jobs(jobs)
            raise fault_of(error) from error

    def _lower_jobs(self, running: int) -> None:
        with self._lock:
            if self.jobs == running > 1:  # once for all that ran out together
                self.jobs = running // 2
                self._ledger.append(Incident(cause="jobs_lowered"))
                self._workbench.progress.note(f"The machine ran out of memory. Going on with --jobs {self.jobs}.")

    def _record_rebuilds(self) -> None:
        with self._lock:
            while self._rebuilds < self._workbench.environments.rebuilds:
                self._rebuilds += 1
                self._ledger.append(Incident(cause="environment_rebuilt"))

    def _attempt(self, trial: Trial, number: int) -> Attempt:
        return Attempt.of(self._workbench, self._frozen, self._trees, trial, number)

    def _fault(self, trial: Trial, number: int, fault: AttemptFault) -> Fault:
        artifacts = Artifacts.of(self._frozen, trial, number)
        log = artifacts.folder / CALLS
        return Fault(
            trial=trial,
            attempt=number,
            cause=fault.cause,
            is_general=fault.is_general or (fault.cause in ("sandbox", "runner") and not self._has_ever_run(trial)),
            model_use=ModelUse.of(parse_calls(log.read_bytes(), log)) if log.exists() else None,
            artifacts=artifacts.seals_of(artifacts.names()),
        )

    def _has_ever_run(self, trial: Trial) -> bool:
        """Whether this trial's agent and model have got through any trial."""
        arms = self._frozen.lock.arms
        alike = {name for name, arm in arms.items() if arm.runner_content == arms[trial.arm].runner_content}
        return any(state.agent for other, state in list(self._ledger.trials.items()) if other.arm in alike)

    def _raise_if_halted(self) -> None:
        account = self._account
        if account.halt == "dead_key":
            raise RepeatedFaults("the provider refuses every call", account.dead_key or "")
        if account.halt == "spend":
            files = self._frozen.files
            step = "run the pilot again" if files.pilot else f"use `twoarm amend {files.name} --reason TEXT`"
            raise Unfinished(
                f"The run has spent {account.spent:.4g}, and `limits.spend` is {account.limit:g}. "
                f"The remaining trials stay pending. To finish them, raise the limit in {files.source}, then {step}."
            )

    def _close_interrupted_attempts(self) -> None:
        for trial, state in list(self._ledger.trials.items()):
            if state.is_open:
                number = state.attempts - 1
                if ending := saved_ending(Artifacts.of(self._frozen, trial, number)):
                    self._ledger.append(measure(self._attempt(trial, number), ending))
                else:
                    self._ledger.append(self._fault(trial, number, AttemptFault("interrupted", "")))
