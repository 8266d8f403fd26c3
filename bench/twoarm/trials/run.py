"""`twoarm run`: runs and scores every trial that the ledger does not have yet."""

from importlib.metadata import version
from itertools import count

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from twoarm.core.storage import write_durably
from twoarm.core.work import exclusively, in_parallel
from twoarm.protocol.frozen import Frozen
from twoarm.sandbox.interface import SandboxError
from twoarm.study.workbench import Workbench
from twoarm.trials.attempt import Attempt, attempt_folder
from twoarm.trials.ledger import Ledger
from twoarm.trials.records import AgentStopped, AttemptBegan, Fault, RunBegan, Scored, Trial
from twoarm.trials.schedule import schedule


class _PassingFault(Exception):
    """The sandbox failed once but still works, so it is worth another try."""


def run_pending(workbench: Workbench, frozen: Frozen, jobs: int) -> Ledger:
    with exclusively(frozen.files.results, f"running `{frozen.files.name}`"):
        return _Run(workbench, frozen).finish(jobs)


class _Run:
    def __init__(self, workbench: Workbench, frozen: Frozen) -> None:
        self._workbench = workbench
        self._frozen = frozen
        self._trees = frozen.check_against(workbench)
        self._ledger = Ledger(frozen.files.ledger, frozen.sha256)

    def finish(self, jobs: int) -> Ledger:
        lock, ledger, progress = self._frozen.lock, self._ledger, self._workbench.progress
        trials = schedule(lock.tasks, lock.arms, lock.repeats, lock.seed)
        pending = [trial for trial in trials if not ledger.trials[trial].is_settled(lock.attempts)]
        if pending:
            # Before anything is spent.
            for dependencies in {self._frozen.experiment.cases[t.task].validation.dependencies for t in pending}:
                self._workbench.environments.ensure(dependencies, [])
            system = self._workbench.sandbox.system
            ledger.append(
                RunBegan(twoarm=version("twoarm"), sandbox=system.version, limits_by=system.limits_by, jobs=jobs)
            )
            progress.start("Trials", len(trials), len(trials) - len(pending))
            in_parallel(self._settle, pending, lambda: jobs, progress.advance)
        return ledger

    def _settle(self, trial: Trial) -> str:
        state, attempts = self._ledger.trials[trial], self._frozen.lock.attempts
        if not state.agent and state.attempts and (saved := self._attempt(trial, state.attempts - 1).saved_stop()):
            self._ledger.append(saved)
        if not state.agent:
            _retrying(attempts - state.faults)(self._run_agent, trial)
        label = f"{trial.task} {trial.arm}"
        if not state.agent:
            return f"{label}: missing (the sandbox kept failing)"
        score = _retrying(attempts)(self._score, state.agent) or Scored(
            trial=trial,
            attempt=state.agent.attempt,
            resolved=None,
            reason="sandbox_failed",
            not_passed=None,
            artifacts={},
        )
        self._ledger.append(score)
        outcome = {True: "resolved", False: "unresolved", None: f"missing ({score.reason})"}[score.resolved]
        return f"{label}: {outcome}, agent {state.agent.stop}"

    def _run_agent(self, trial: Trial) -> None:
        # A folder that the ledger does not know may still hold paid work.
        numbers = count(self._ledger.trials[trial].attempts)
        number = next(n for n in numbers if not attempt_folder(self._frozen, trial, n).exists())
        attempt = self._attempt(trial, number)
        self._ledger.append(AttemptBegan(trial=trial, attempt=number))
        try:
            self._ledger.append(attempt.run_agent())
        except SandboxError as error:
            self._note_fault(attempt, error)
            self._ledger.append(Fault(trial=trial, attempt=number))
            raise _PassingFault from error

    def _score(self, stopped: AgentStopped) -> Scored:
        attempt = self._attempt(stopped.trial, stopped.attempt)
        try:
            return attempt.score(stopped)
        except SandboxError as error:
            self._note_fault(attempt, error)
            raise _PassingFault from error

    def _note_fault(self, attempt: Attempt, error: SandboxError) -> None:
        write_durably(attempt.folder / "fault.txt", f"{error}\n".encode(errors="replace"))
        # A sandbox that is down stops the run and leaves trials pending, instead of losing them one by one.
        self._workbench.sandbox.check()

    def _attempt(self, trial: Trial, number: int) -> Attempt:
        return Attempt(self._workbench, self._frozen, self._trees, trial, number)


def _retrying(attempts: int) -> Retrying:
    return Retrying(
        retry=retry_if_exception_type(_PassingFault),
        stop=stop_after_attempt(attempts),
        wait=wait_exponential(multiplier=0.5),
        retry_error_callback=lambda _: None,
    )
