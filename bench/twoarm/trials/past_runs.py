"""The pilots and runs that a study already holds, and what a new lock has to disclose of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from twoarm.protocol.files import PublicFiles, frozen_protocols, pilots_of
from twoarm.protocol.lock import EarlierRun, Lock, Pilot
from twoarm.sandbox.capacity import Capacity
from twoarm.trials.events import AgentStopped, AttemptBegan, Checked, RunBegan, Scored, Trial
from twoarm.trials.ledger import Ledger


@dataclass(frozen=True)
class PastRun:
    """A lock and its ledger. Reading these needs nothing else of the study."""

    paths: PublicFiles
    lock: Lock
    sha256: str
    ledger: Ledger

    @classmethod
    def at(cls, paths: PublicFiles) -> "PastRun":
        lock, sha256 = paths.read_lock()
        return cls(paths, lock, sha256, Ledger(paths.ledger, sha256))

    @property
    def results(self) -> set[Trial]:
        """Trials with anything to look at. An agent's work can be read before it is scored."""
        return {trial for trial, state in self.ledger.trials.items() if state.agent or state.is_settled(self.lock)}

    @property
    def own_trials(self) -> set[Trial]:
        """The trials begun under this lock, and not carried over."""
        lines = (line for line in self.ledger.lines if not line.carried)
        return {line.event.trial for line in lines if isinstance(line.event, AttemptBegan)}

    def trial_seconds(self) -> dict[Trial, float]:
        """How long each of its own trials took, from the start of its last attempt to its score and checks."""
        began: dict[Trial, datetime] = {}
        seconds: dict[Trial, float] = {}
        for line in (line for line in self.ledger.lines if not line.carried):
            match line.event:
                case RunBegan():
                    began.clear()  # a trial that spans two runs also spans the pause between them
                case AttemptBegan(trial=trial):
                    began[trial] = line.at
                case Scored(trial=trial, put_off=True):
                    began.pop(trial, None)  # it spans the rest of the run
                case Scored(trial=trial) | Checked(trial=trial) if trial in began:
                    seconds[trial] = max(0.0, (line.at - began[trial]).total_seconds())
        return seconds

    @property
    def capacity(self) -> Capacity:
        """That of the cluster which it last ran on, or else of this machine."""
        runs = [line.event for line in self.ledger.lines if isinstance(line.event, RunBegan)]
        return (runs[-1].cluster if runs else None) or Capacity.local()

    def processor_seconds(self) -> float:
        """What the trials of `trial_seconds` took of the processors, all together.

        Set-up and scoring take turns, so each counts as one processor, but never more at once than there are.
        """
        taken, began = self.trial_seconds(), dict[Trial, float]()
        steps: list[tuple[float, int]] = []  # in the number of trials that are being set up or scored
        total = 0.0
        for line in (line for line in self.ledger.lines if not line.carried):
            match line.event:
                case AttemptBegan(trial=trial):
                    began[trial] = line.at.timestamp()
                case AgentStopped(trial=trial) as agent if trial in taken and trial in began:
                    start, stop = began[trial], line.at.timestamp()
                    set_up = max(0.0, stop - start - agent.seconds - sum(agent.excused.values()))
                    steps += [(start, 1), (start + set_up, -1), (stop, 1), (max(stop, start + taken[trial]), -1)]
                    total += agent.footprint.cpu_seconds if agent.footprint else 0
        busy, cpus = 0, self.capacity.cpus
        for (at, step), (until, _) in pairwise(sorted(steps)):
            busy += step
            total += min(busy, cpus) * (until - at)
        return total


def past_runs(root: Path) -> Iterator[PastRun]:
    """Every protocol and pilot of the study that has a ledger."""
    pilots = (
        pilot for folder in sorted(root.glob("results/*/pilots")) for pilot in pilots_of(root, folder.parent.name)
    )
    return (PastRun.at(paths) for paths in (*pilots, *frozen_protocols(root)) if paths.ledger.exists())


def with_disclosures(paths: PublicFiles, lock: Lock) -> Lock:
    ancestors = {amendment.parent for amendment in lock.amendment.history} if lock.amendment else set()
    pilots, runs = [], []
    for past in past_runs(paths.root):
        name, shared = past.paths.name, past.lock.tasks.keys() & lock.tasks.keys()
        identity = {"protocol": name, "sha256": past.sha256, "ledger_head": past.ledger.head}
        if past.paths.pilot:
            if (trials := past.own_trials) and (shared or name in {paths.name, *ancestors}):
                counts = {"tasks": len(past.lock.tasks), "registered_tasks": len(shared), "trials": len(trials)}
                pilots.append(Pilot(number=past.paths.pilot, **identity, **counts))
        elif name not in ancestors and (tasks := [trial.task for trial in past.results if trial.task in shared]):
            runs.append(EarlierRun(**identity, shared_tasks=len(set(tasks)), results=len(tasks)))
    return lock.model_copy(update={"pilots": tuple(pilots), "earlier_runs": tuple(runs)})
