"""One trial from start to end: run the agent, measure, score and check its work. Each step is written to the ledger."""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from twoarm.agents.gateway.session import RunState
from twoarm.agents.gateway.usage import ModelUse, parse_calls
from twoarm.agents.launch import runner_mounts
from twoarm.core.errors import Unfinished
from twoarm.core.work import Result, raise_if_cancelled
from twoarm.protocol.experiment import Arm, Check, TaskInstance, gateway_config, runners_with_keys
from twoarm.protocol.frozen import Frozen
from twoarm.protocol.lock import Controls, Lock
from twoarm.protocol.trees import ArmTrees
from twoarm.sandbox.interface import OutOfMemory, SandboxError
from twoarm.study.context import StudyContext
from twoarm.toolchains.manager import Environments
from twoarm.trials.agent import ENDING, Ending, run_agent, saved_ending
from twoarm.trials.artifacts import CALLS, Artifacts, Write, reserved
from twoarm.trials.attempt import Attempt
from twoarm.trials.blame import AttemptFault, FaultWatch, RepeatedFaults, ScoringWatch, fault_of, is_general
from twoarm.trials.checks.ask import ask
from twoarm.trials.checks.change import Answer
from twoarm.trials.checks.checker import CheckTry, answer_in_sandbox
from twoarm.trials.events import AgentStopped, AttemptBegan, Fault, Incident, Scored, Trial
from twoarm.trials.ledger import Ledger, checked_content
from twoarm.trials.measure import measure
from twoarm.trials.pace import Pace
from twoarm.trials.score import Crowded, reference_passes, score

if TYPE_CHECKING:
    from twoarm.trials.remote import RemoteSteps


class TrialExecutor:
    """Takes trials as far as they can go. One serves all the threads of a run."""

    def __init__(
        self, context: StudyContext, frozen: Frozen, trees: ArmTrees, ledger: Ledger, jobs: int | None
    ) -> None:
        self._context, self._frozen, self._trees, self._ledger = context, frozen, trees, ledger
        self._steps = _steps_on(context, lambda: self.jobs)
        self._checked: set[tuple[str, str]] = set()  # runners, and environments that they were seen to suit
        self.crowded: set[Trial] = set()  # whose scoring has been put off, until nothing runs beside it
        self._close_interrupted_attempts()
        uses = [use for state in ledger.trials.values() for use in state.model_uses]
        spent = sum(use.budget_cost for use in uses)
        dearest_call = max((use.budget_cost / use.calls for use in uses if use.calls), default=None)
        self._run_state = RunState(frozen.lock.limits.spend, spent, context.progress.note, dearest_call)
        capacity = (context.cluster or context.sandbox).capacity
        self._pace = Pace(capacity, frozen.lock.limits, jobs, (state.agent for state in ledger.trials.values()))
        self._agent_faults = FaultWatch()
        self._scoring_faults = ScoringWatch(frozen.lock, ledger, self._reference_passes)
        self._rebuilds = context.environments.rebuilds
        self._lock = threading.Lock()

    @property
    def jobs(self) -> int:
        """How many trials may be under way now."""
        return self._pace.jobs(self._run_state.spent)

    def keep_jobs_within(self, most: int) -> None:
        self._pace.keep_within(most)

    @property
    def waits(self) -> tuple[str, ...]:
        return self._run_state.waits

    def prepare(self, arms: Sequence[Arm], checks: Sequence[Check], instances: Iterable[TaskInstance]) -> None:
        """Tries, before anything is spent, whatever could fail for every trial."""
        self._steps.prepare(arms, checks, instances, self._frozen.lock)

    def advance(self, trial: Trial, again: bool = False) -> tuple[str, int]:
        """Runs the trial's next attempt, or goes on with its saved one. Returns the news, and 1 if it is now settled.

        With `again`, it scores a trial that has a score, and tries the checks that were left empty.
        The news never gives the outcome.
        """
        state, label = self._ledger.trials[trial], f"{trial.task} {trial.arm}"
        attempt = self._attempt(trial, state.agent.attempt if state.agent else state.attempts)
        self._record_rebuilds()
        try:
            stopped = self._as_measured_now(attempt, state.agent) if state.agent else self._run_agent(attempt)
            scored = state.score if state.score and not again else self._score(attempt, stopped)
        except AttemptFault as fault:
            is_settled = state.is_settled(self._frozen.lock)
            return f"{label}: {'missing' if is_settled else 'to be tried again'}. {str(fault)[:200]}", is_settled
        except Crowded:
            self.crowded.add(trial)
            return "", 0  # any news would hint at a loss
        finally:
            self._record_rebuilds()
        if scored is not state.score:
            if scored.resolved is not None:
                self._scoring_faults.passed()
            elif not state.scores and self._will_score_again(attempt, scored):
                return f"{label}: to be scored again ({scored.reason})", 0
            self._ledger.append(scored)
        self._check(attempt, stopped, again)
        if not state.is_settled(self._frozen.lock):
            return f"{label}: a check is to be tried again", 0
        return (f"{label}: missing ({scored.reason})" if scored.resolved is None else f"{label}: done"), 1

    def _run_agent(self, attempt: Attempt) -> AgentStopped:
        self._raise_if_halted()
        trial, jobs, cuts, upsets = attempt.trial, self.jobs, self._pace.cuts, self._agent_faults.upsets
        pairing = (attempt.arm.runner.name, self._frozen.lock.tasks[trial.task].environment)
        with reserved(self._frozen.files.results) as write:
            self._ledger.append(AttemptBegan(trial=trial, attempt=attempt.number))
            step = partial(self._steps.run_agent, attempt, self._run_state, write, pairing not in self._checked)
            try:
                ending = self._on_a_working_sandbox(attempt, step)
            except AttemptFault as fault:
                attempt.artifacts.save({"fault.txt": f"{fault}\n".encode(errors="replace")})
                recorded = self._record_fault(trial, attempt.number, fault)
                self._pace.attempt_ended(recorded, cuts)
                self._raise_if_halted()
                if fault.cause != "memory" or jobs == 1:  # or fewer jobs may yet mend it
                    self._agent_faults.failed(trial, fault, recorded.uses_an_attempt, upsets)
                raise
        self._checked.add(pairing)
        stopped = measure(attempt, ending)
        self._ledger.append(stopped)
        self._pace.attempt_ended(stopped, cuts)
        self._agent_faults.passed(trial)
        return stopped

    def _as_measured_now(self, attempt: Attempt, stopped: AgentStopped) -> AgentStopped:
        """Measures carried work again, since an amendment may change what is a test, a claim or a patch."""
        if not self._frozen.lock.amendment or self._ledger.trials[attempt.trial].scores:
            return stopped
        artifacts = attempt.artifacts
        ending = Ending.from_json(artifacts.read(ENDING, stopped.artifacts), artifacts.folder / ENDING)
        now = measure(attempt, ending).with_model_use(stopped.model_use)
        if now != stopped:
            self._ledger.append(now)
        return now

    def _score(self, attempt: Attempt, stopped: AgentStopped) -> Scored:
        number = len(self._ledger.trials[stopped.trial].scores)
        put_off = stopped.trial in self.crowded
        step = partial(self._steps.score, attempt, stopped, number, not put_off)
        try:
            return self._on_a_working_sandbox(attempt, step).model_copy(update={"put_off": put_off})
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

    def _check(self, attempt: Attempt, stopped: AgentStopped, again: bool) -> None:
        """Tries each check that is open. Those that cost nothing come first, since the run's money may be gone."""
        state = self._ledger.trials[attempt.trial]
        for check in sorted(self._frozen.experiment.checks.values(), key=lambda check: check.is_paid):
            if not (state.has_answer(check.name) if again else state.check(check.name)):
                this_try = CheckTry(
                    attempt=attempt,
                    stopped=stopped,
                    check=check,
                    earlier=[each for each in state.checks if each.check == check.name],
                    run_state=self._run_state,
                    seal=self._context.study.seal,
                    in_sandbox=partial(self._answer_in_sandbox, attempt, stopped, check),
                    ask=partial(self._ask, attempt, check),
                )
                self._ledger.append(this_try.record())

    def _answer_in_sandbox(
        self, attempt: Attempt, stopped: AgentStopped, check: Check, at_freeze: Controls | None
    ) -> Answer:
        step = partial(self._steps.answer_in_sandbox, attempt, stopped, check, at_freeze)
        answer = self._on_a_working_sandbox(attempt, step)
        if answer.passed is None:
            self._steps.repair_environment(attempt)
        return answer

    def _ask(self, attempt: Attempt, check: Check, prompt: str, prefix: str) -> None:
        if check.is_paid:
            self._raise_if_halted()
        self._on_a_working_sandbox(attempt, partial(self._steps.ask, attempt, check, prompt, prefix, self._run_state))

    def _will_score_again(self, attempt: Attempt, scored: Scored) -> bool:
        """Deals with a scoring that gave no verdict."""
        self._ledger.append(Incident(cause="scoring_fault" if scored.reason == "sandbox_fault" else "control_failed"))
        self._steps.repair_environment(attempt)
        return self._scoring_faults.failed(scored, attempt.artifacts.folder)

    def _reference_passes(self, task: str) -> bool:
        attempt = self._attempt(Trial(task=task, arm=self._frozen.lock.control, repeat=0), 0)
        with suppress(AttemptFault):
            return self._on_a_working_sandbox(attempt, partial(self._steps.reference_passes, attempt))
        return False

    def _on_a_working_sandbox(self, attempt: Attempt, step: Callable[[], Result]) -> Result:
        """Runs a step. A sandbox that is down stops the run, and any lesser trouble is a fault of this attempt."""
        cuts = self._pace.cuts
        try:
            return step()
        except SandboxError as error:
            raise_if_cancelled(within=1)  # at a reboot, the signal that stops twoarm may reach a box first
            self._context.sandbox.check()
            if self._steps.repair_environment(attempt):
                raise AttemptFault("environment", str(error)) from error
            if isinstance(error, OutOfMemory) and self._pace.memory_ran_out(cuts):
                self._ledger.append(Incident(cause="jobs_lowered"))
                self._context.progress.note(f"The machine ran out of memory. Going on with --jobs {self.jobs}.")
            raise fault_of(error) from error

    def _record_rebuilds(self) -> None:
        with self._lock:
            while self._rebuilds < self._context.environments.rebuilds:
                self._rebuilds += 1
                self._ledger.append(Incident(cause="environment_rebuilt"))

    def _record_fault(self, trial: Trial, number: int, fault: AttemptFault) -> Fault:
        artifacts = Artifacts.of(self._frozen, trial, number)
        log = artifacts.folder / CALLS
        recorded = Fault(
            trial=trial,
            attempt=number,
            cause=fault.cause,
            is_general=is_general(fault, trial, self._frozen.lock, self._ledger),
            model_use=ModelUse.of(parse_calls(log.read_bytes(), log)) if log.exists() else None,
            artifacts=artifacts.seals_of(artifacts.names()),
        )
        self._ledger.append(recorded)
        return recorded

    def _raise_if_halted(self) -> None:
        run_state = self._run_state
        if run_state.halt == "dead_key":
            raise RepeatedFaults("the provider refuses every call", run_state.dead_key or "")
        if run_state.halt == "spend":
            files = self._frozen.files
            step = "run the pilot again" if files.pilot else f"use `twoarm amend {files.name} --reason TEXT`"
            raise Unfinished(
                f"The run has spent {run_state.spent:.4g}, and `limits.spend` is {run_state.limit:g}. "
                f"The remaining trials stay pending. To finish them, raise the limit in {files.source}, then {step}."
            )

    def _close_interrupted_attempts(self) -> None:
        """Records the attempts that an earlier run left open. Work that was saved counts."""
        for trial, state in list(self._ledger.trials.items()):
            if state.is_open:
                number = state.attempts - 1
                if ending := saved_ending(Artifacts.of(self._frozen, trial, number)):
                    self._ledger.append(measure(self._attempt(trial, number), ending))
                else:
                    self._record_fault(trial, number, AttemptFault("interrupted", ""))

    def _attempt(self, trial: Trial, number: int) -> Attempt:
        return Attempt.of(self._context, self._frozen, self._trees, trial, number)


class _LocalSteps:
    """The steps that need a sandbox, run on this machine. remote.py runs the same ones on a cluster."""

    score = staticmethod(score)
    reference_passes = staticmethod(reference_passes)
    answer_in_sandbox = staticmethod(answer_in_sandbox)
    ask = staticmethod(ask)

    def __init__(self, environments: Environments) -> None:
        self._environments = environments

    def prepare(
        self, arms: Sequence[Arm], checks: Sequence[Check], instances: Iterable[TaskInstance], lock: Lock
    ) -> None:
        runners = runners_with_keys(arms, checks, lock)
        for instance in instances:
            self._environments.check(instance.environment)
        for runner in runners:
            self._environments.check_volumes(partial(runner_mounts, self._environments.sandbox, runner))

    def run_agent(self, attempt: Attempt, run_state: RunState, write: Write, check_runner: bool) -> Ending:
        return run_agent(attempt, gateway_config(attempt.arm, attempt.lock), run_state, write, check_runner)

    def repair_environment(self, attempt: Attempt) -> bool:
        """Builds it again if it is damaged, and says whether it was."""
        return self._environments.check(attempt.instance.environment)


def _steps_on(context: StudyContext, jobs: Callable[[], int]) -> "_LocalSteps | RemoteSteps":
    if not context.cluster:
        return _LocalSteps(context.environments)
    from twoarm.trials.remote import RemoteSteps  # Dask is optional

    return RemoteSteps(context.cluster, jobs)
