"""`twoarm run`: runs and scores every trial that the ledger does not have yet."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version

from twoarm.core.text import without_credentials
from twoarm.core.work import doing, exclusively, in_parallel, repeating, slow_activities
from twoarm.protocol.frozen import Frozen
from twoarm.study.context import StudyContext
from twoarm.trials.artifacts import discard_reserves
from twoarm.trials.blame import RepeatedFaults
from twoarm.trials.carry import carry_over
from twoarm.trials.events import Incident, RunBegan, Trial
from twoarm.trials.ledger import Ledger, open_ledger
from twoarm.trials.live import Activity, LiveFile
from twoarm.trials.past_runs import PastRun
from twoarm.trials.schedule import required_trials
from twoarm.trials.status import status_of
from twoarm.trials.trial import TrialExecutor

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 30
_STATUS_SECONDS = 1


def run_pending(context: StudyContext, frozen: Frozen, jobs: int | None) -> Ledger:
    """Runs the pending trials. With no `jobs`, pace.py finds the number as it goes."""
    with _started(context, frozen, jobs, is_rescoring=False) as run:
        return run.finish()


def rescore_saved(context: StudyContext, frozen: Frozen, jobs: int | None) -> Ledger:
    """Scores every saved patch again, and tries each empty check. Each new record is added beside the old ones."""
    with _started(context, frozen, jobs, is_rescoring=True) as run:
        return run.rescore()


@contextmanager
def _started(context: StudyContext, frozen: Frozen, jobs: int | None, is_rescoring: bool) -> Iterator["_Run"]:
    activity = Activity(jobs=jobs or 1, is_rescoring=is_rescoring)
    folder = frozen.files.results
    with exclusively(folder, f"running `{frozen.files.name}`"), closing(LiveFile(folder, activity)) as live:
        yield _Run(context, frozen, live, jobs)


class _Run:
    def __init__(self, context: StudyContext, frozen: Frozen, live: LiveFile, jobs: int | None) -> None:
        self._context = context
        self._frozen = frozen
        self._live = live
        self._fixed_jobs = jobs
        files, lock = frozen.files, frozen.lock
        files.refuse_if_amended(frozen.sha256)
        carry_over(files, lock, frozen.sha256)
        self._ledger = open_ledger(frozen)
        self._ledger.drop_torn_line()
        discard_reserves(files.results)
        self._required = required_trials(lock, self._ledger)
        tasks = lock.tasks.keys() if live.activity.is_rescoring else {trial.task for trial in self._required.pending}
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
                with repeating(self._show_status, _STATUS_SECONDS):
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
            with repeating(self._show_status, _STATUS_SECONDS):
                self._advance([trial for trial in saved if self._ledger.trials[trial].scores], again=True)
                self._settle(saved)
        return self._ledger

    def _settle(self, trials: Sequence[Trial]) -> None:
        """Runs rounds until every trial is settled. One that meets a fault waits for the next round."""
        states, lock = self._ledger.trials, self._frozen.lock
        pause = 0.0
        while pending := [trial for trial in trials if not states[trial].is_settled(lock)]:
            with doing("Waiting to try again after a fault"):
                time.sleep(pause)
            unrun = [trial for trial in pending if not states[trial].agent]
            # Saved work comes first: if it cannot be scored, no more agents should be paid for.
            self._advance([trial for trial in pending if states[trial].agent])
            self._advance(sorted(unrun, key=lambda trial: len(states[trial].faults)))
            pause = min(max(2 * pause, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)

    def _advance(self, trials: Sequence[Trial], again: bool = False) -> None:
        executor = self._executor

        def advance(trial: Trial) -> tuple[str, int]:
            with self._live.running(trial):
                return executor.advance(trial, again)

        def tell(news: tuple[str, int]) -> None:
            if any(news):
                self._context.progress.advance(*news)

        in_parallel(advance, (trial for trial in trials if trial not in executor.crowded), lambda: executor.jobs, tell)
        in_parallel(advance, [trial for trial in trials if trial in executor.crowded], lambda: 1, tell)

    def _post_activity(self) -> None:
        waits = (*self._executor.waits, *slow_activities())
        self._live.update(jobs=self._executor.jobs, waits=tuple(map(without_credentials, waits)))

    def _show_status(self) -> None:
        frozen, live = self._frozen, self._live
        self._post_activity()
        run = PastRun(frozen.files, frozen.lock, frozen.sha256, self._ledger)
        with suppress(OSError):  # the trials report a failing disk
            self._context.progress.show(status_of(run, self._required.trials, live.activity).sentences())

    def _prepare(self, pending: Sequence[Trial]) -> None:
        experiment, context = self._frozen.experiment, self._context
        unrun = [trial for trial in pending if not self._ledger.trials[trial].agent]
        arms = [experiment.arms[name] for name in sorted({trial.arm for trial in unrun})]
        instances = {
            self._frozen.lock.tasks[trial.task].environment: experiment.instances[trial.task] for trial in pending
        }
        states = [self._ledger.trials[trial] for trial in pending]
        checks = [check for name, check in experiment.checks.items() if not all(s.has_answer(name) for s in states)]
        newest = max(instances.values(), key=lambda instance: instance.task.merged_at)
        if room := context.check_disk(newest.base_in(context.repository), min(self._fixed_jobs or 1, len(pending))):
            self._executor.keep_jobs_within(room)
        with repeating(self._post_activity, _STATUS_SECONDS), doing("Making the environments and agents ready"):
            self._executor.prepare(arms, checks, instances.values())
        self._post_activity()
        system = context.sandbox.system
        self._ledger.append(
            RunBegan(
                twoarm=version("twoarm"),
                sandbox=system.version,
                limits_by=system.limits_by,
                jobs=self._executor.jobs,
                adapts_jobs=not self._fixed_jobs,
                cluster=context.cluster.capacity if context.cluster else None,
                upstreams={arm.name: context.study.seal(arm.runner.address) for arm in arms if arm.runner.api},
            )
        )
