"""`twoarm run`: runs and scores every trial that the ledger does not have yet."""

import time
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version

import psutil

from twoarm.core.work import exclusively, in_parallel
from twoarm.protocol.frozen import Frozen
from twoarm.study.context import StudyContext
from twoarm.trials.artifacts import discard_reserves
from twoarm.trials.blame import RepeatedFaults
from twoarm.trials.carry import carry_over
from twoarm.trials.events import Incident, RunBegan, Trial
from twoarm.trials.ledger import Ledger, open_ledger
from twoarm.trials.schedule import required_trials
from twoarm.trials.trial import TrialExecutor

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 30


def jobs_that_fit(most: int, memory_limit: int) -> int:
    """How many boxes can all reach their memory limit before the machine runs out."""
    return max(1, min(most, psutil.virtual_memory().total // memory_limit))


def run_pending(context: StudyContext, frozen: Frozen, jobs: int) -> Ledger:
    with exclusively(frozen.files.results, f"running `{frozen.files.name}`"):
        return _Run(context, frozen, jobs).finish()


def rescore_saved(context: StudyContext, frozen: Frozen, jobs: int) -> Ledger:
    """Scores every saved patch again, and tries each empty check. Each new record is added beside the old ones."""
    with exclusively(frozen.files.results, f"running `{frozen.files.name}`"):
        return _Run(context, frozen, jobs, is_rescoring=True).rescore()


class _Run:
    def __init__(self, context: StudyContext, frozen: Frozen, jobs: int, is_rescoring: bool = False) -> None:
        self._context = context
        self._frozen = frozen
        self._jobs = jobs
        files, lock = frozen.files, frozen.lock
        files.refuse_if_amended(frozen.sha256)
        carry_over(files, lock, frozen.sha256)
        self._ledger = open_ledger(frozen)
        self._ledger.drop_torn_line()
        discard_reserves(files.results)
        self._required = required_trials(lock, self._ledger)
        tasks = lock.tasks.keys() if is_rescoring else {trial.task for trial in self._required.pending}
        trees = frozen.check_against(context, tasks)
        if tasks:
            frozen.require_rules("scoring")
            if lock.sequential:
                frozen.require_rules("analysis")
        self._executor = TrialExecutor(context, frozen, trees, self._ledger, jobs)

    def finish(self) -> Ledger:
        required = self._required
        if required.pending:
            self._prepare(required.pending)
            total = len(required.trials)
            self._context.progress.start("Trials", total, total - len(required.pending))
            try:
                while required.due:  # once, or once for each look of a sequential design
                    self._settle(required.due)
                    required = required_trials(self._frozen.lock, self._ledger)
            except RepeatedFaults:
                self._ledger.append(Incident(cause="run_stopped"))
                raise
        return self._ledger

    def rescore(self) -> Ledger:
        if saved := [trial for trial, state in self._ledger.trials.items() if state.agent]:
            self._prepare(saved)
            self._context.progress.start("Scoring again", len(saved))
            self._advance([trial for trial in saved if self._ledger.trials[trial].scores], again=True)
            self._settle(saved)
        return self._ledger

    def _settle(self, trials: Sequence[Trial]) -> None:
        """Runs rounds until every trial is settled. One that meets a fault waits for the next round."""
        states, lock = self._ledger.trials, self._frozen.lock
        pause = 0.0
        while pending := [trial for trial in trials if not states[trial].is_settled(lock)]:
            time.sleep(pause)
            unrun = [trial for trial in pending if not states[trial].agent]
            # Saved work comes first: if it cannot be scored, no more agents should be paid for.
            self._advance([trial for trial in pending if states[trial].agent])
            self._advance(sorted(unrun, key=lambda trial: len(states[trial].faults)))
            pause = min(max(2 * pause, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)

    def _advance(self, trials: Sequence[Trial], again: bool = False) -> None:
        progress, advance = self._context.progress, partial(self._executor.advance, again=again)
        in_parallel(advance, trials, lambda: self._executor.jobs, lambda news: progress.advance(*news))

    def _prepare(self, pending: Sequence[Trial]) -> None:
        experiment, context = self._frozen.experiment, self._context
        unrun = [trial for trial in pending if not self._ledger.trials[trial].agent]
        arms = [experiment.arms[name] for name in sorted({trial.arm for trial in unrun})]
        instances = {
            self._frozen.lock.tasks[trial.task].environment: experiment.instances[trial.task] for trial in pending
        }
        states = [self._ledger.trials[trial] for trial in pending]
        checks = [check for name, check in experiment.checks.items() if not all(s.has_answer(name) for s in states)]
        self._executor.prepare(arms, checks, instances.values())
        system = context.sandbox.system
        self._ledger.append(
            RunBegan(
                twoarm=version("twoarm"),
                sandbox=system.version,
                limits_by=system.limits_by,
                jobs=self._jobs,
                upstreams={arm.name: context.study.seal(arm.runner.address) for arm in arms if arm.runner.api},
            )
        )
