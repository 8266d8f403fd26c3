"""How a run stands, as `status` and `run` show it. It holds no outcome, since a peek could decide when a run ends."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean

from twoarm.agents.gateway.usage import ModelUse, parse_calls
from twoarm.core.storage import Record
from twoarm.core.text import counted, money, rough_duration
from twoarm.protocol.files import ProtocolFiles, PublicFiles, pilots_of
from twoarm.protocol.frozen import read_frozen
from twoarm.sandbox.capacity import Capacity
from twoarm.trials.artifacts import CALLS
from twoarm.trials.events import Trial
from twoarm.trials.ledger import checked_ledger
from twoarm.trials.live import Activity, RunningTrial, read_activity
from twoarm.trials.pace import Pace
from twoarm.trials.past_runs import PastRun
from twoarm.trials.schedule import required_trials

_TRIALS_NAMED = 8
_SHORTEST_TIME_SHOWN = 120  # of a running trial, in seconds


class Status(Record):
    is_alive: bool
    scripted: bool
    trials: int
    settled: int
    running: int
    running_trials: tuple[RunningTrial, ...]  # the oldest first
    spend: float | None  # as `limits.spend` counts it. None with no prices
    spend_limit: float | None
    is_spend_partial: bool  # some call had no price or no token counts
    faults: dict[str, int]  # failed attempts and incidents, by cause
    waits: tuple[str, ...]
    seconds_left: float | None  # None until a trial has been timed
    may_stop_early: bool

    def sentences(self) -> list[str]:
        sentences = [f"{self.settled} of {self.trials} trials are done{' (scripted agent)' if self.scripted else ''}."]
        if self.running:
            names = [_label(each) for each in self.running_trials[:_TRIALS_NAMED]]
            more = f", and {self.running - len(names)} more" if self.running > len(names) else ""
            sentences.append(f"{self.running} running: {', '.join(names)}{more}.")
        sentences += [f"{wait.rstrip('.')}." for wait in self.waits]
        if self.spend is None:
            sentences.append("Spend: unknown, with no `prices`.")
        else:
            limit = f" of {money(self.spend_limit)}" if self.spend_limit else ", with no limit"
            doubt = " Some calls lack a price or token counts, so it may be more." if self.is_spend_partial else ""
            sentences.append(f"Spend: {money(self.spend)}{limit}.{doubt}")
        if self.faults:
            sentences.append(f"Faults: {', '.join(f'{count} {cause}' for cause, count in self.faults.items())}.")
        if pending := self.trials - self.settled:
            time = "not known yet" if self.seconds_left is None else f"about {rough_duration(self.seconds_left)}"
            early = ", unless the design stops early" if self.may_stop_early else ""
            sentences.append(f"Time left: {time} for {counted(pending, 'trial')}{early}.")
        return sentences


def read_status(files: ProtocolFiles) -> tuple[PastRun, Status]:
    """A frozen protocol's run and its status, or before the freeze its last pilot's. It writes nothing."""
    paths: PublicFiles = files
    if not files.lock.exists() and (pilots := pilots_of(files.root, files.name)):
        paths = pilots[-1]
    else:
        read_frozen(files)
    lock, sha256 = paths.read_lock()
    activity = read_activity(paths.results)
    run = PastRun(paths, lock, sha256, checked_ledger(paths, lock, sha256))
    return run, status_of(run, required_trials(lock, run.ledger).trials, activity)


def status_of(run: PastRun, trials: Sequence[Trial], activity: Activity | None = None) -> Status:
    """`trials` are those that the design requires, and `activity` is None unless the run is alive."""
    lock, ledger = run.lock, run.ledger
    with ledger.writing:  # or an attempt that ends now could be charged twice
        pending = {trial for trial in trials if not ledger.trials[trial].is_settled(lock)}
        uses = [use for state in ledger.trials.values() for use in state.model_uses]
        logs = set(_unrecorded_logs(run))
        causes: list[str] = [fault.cause for state in ledger.trials.values() for fault in state.faults]
        causes += [incident.cause for incident in ledger.incidents]
        timed = [seconds for trial, seconds in run.trial_seconds().items() if trial not in pending]
    uses += [ModelUse.of(parse_calls(log.read_bytes(), log)) for log in logs]
    running = [each for each in activity.running if activity.is_rescoring or each.trial in pending] if activity else []
    jobs = activity.jobs if activity else _jobs_once_resumed(run)
    return Status(
        is_alive=activity is not None,
        scripted=any(arm.scripted for arm in lock.arms.values()),
        trials=len(trials),
        settled=len(trials) - len(pending),
        running=len(running),
        running_trials=tuple(running),
        spend=round(math.fsum(use.budget_cost for use in uses), 6) if lock.prices else None,
        spend_limit=lock.limits.spend,
        is_spend_partial=any(use.cost is None for use in uses),
        faults=dict(Counter(causes).most_common()),
        waits=activity.waits if activity else (),
        seconds_left=_seconds_left(timed, pending, running, jobs),
        may_stop_early=bool(lock.sequential and pending),
    )


def _jobs_once_resumed(run: PastRun) -> int:
    runs, stopped = run.ledger.runs, (state.agent for state in run.ledger.trials.values())
    if runs and runs[-1].adapts_jobs:
        return Pace(Capacity.local(), run.lock.limits, None, stopped).jobs()
    return runs[-1].jobs if runs else 1


def _unrecorded_logs(run: PastRun) -> Iterator[Path]:
    """The logs of calls that are paid for and not yet in the ledger: of each open attempt, and each try at a check."""
    for trial, state in run.ledger.trials.items():
        if state.is_open:
            yield from (run.paths.results / trial.folder(state.attempts - 1)).glob(CALLS)
        for name in run.lock.registered_checks:
            if state.agent and not state.has_answer(name):
                tries = sum(each.check == name for each in state.checks)
                folder = run.paths.results / trial.folder(state.agent.attempt)
                yield from folder.glob(f"check-{name}-{tries}-*-{CALLS}")


def _seconds_left(
    timed: Sequence[float], pending: set[Trial], running: Sequence[RunningTrial], jobs: int
) -> float | None:
    """Each pending trial is expected to take the mean time of the finished ones, less what it has had."""
    if not (pending and timed):
        return None if pending else 0
    mean, elapsed = fmean(timed), {each.trial: _elapsed(each) for each in running}
    left = [max(0, mean - elapsed.get(trial, 0)) for trial in pending]
    return round(max(sum(left) / jobs, *left), 1)


def _elapsed(running: RunningTrial) -> float:
    return (datetime.now(UTC) - running.since).total_seconds()


def _label(running: RunningTrial) -> str:
    seconds = _elapsed(running)
    time = f" ({rough_duration(seconds)})" if seconds >= _SHORTEST_TIME_SHOWN else ""
    return f"{running.trial.task} {running.trial.arm}{time}"
