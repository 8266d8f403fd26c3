"""The order of trials, and which of them a design requires, given the results so far."""

from collections.abc import Collection
from dataclasses import dataclass

from twoarm.core.storage import digest
from twoarm.protocol.lock import Lock
from twoarm.stats.sequential import LookDecision, Pair, decide
from twoarm.trials.events import Trial
from twoarm.trials.ledger import Ledger


def schedule(tasks: Collection[str], arms: Collection[str], repeats: int, seed: int) -> list[Trial]:
    """A task's arms run back to back, so that drift in a model or machine meets all arms alike.

    Digests do the shuffling, since `random` does not promise one order across Python versions.
    """

    def shuffled(names: Collection[str], *context: object) -> list[str]:
        return sorted(names, key=lambda name: digest(seed, context, name))

    return [
        Trial(task=task, arm=arm, repeat=repeat)
        for repeat in range(repeats)
        for task in shuffled(tasks, repeat)
        for arm in shuffled(arms, repeat, task)
    ]


@dataclass(frozen=True)
class Required:
    trials: tuple[Trial, ...]  # in the registered order: all, or those up to a sequential stop. Only these are analysed
    pending: tuple[Trial, ...]  # of those, the ones that are not settled. With none left, the run is over
    due: tuple[Trial, ...]  # of the pending, those that may be run before the next look
    decision: LookDecision | None  # None unless the design is sequential


def required_trials(lock: Lock, ledger: Ledger) -> Required:
    trials = schedule(lock.tasks, lock.arms, lock.repeats, lock.seed)
    pending = [trial for trial in trials if not ledger.trials[trial].is_settled(lock)]
    if not lock.sequential:
        return Required(tuple(trials), tuple(pending), tuple(pending), None)
    order = list(dict.fromkeys(trial.task for trial in trials))
    done = order[: order.index(pending[0].task)] if pending else order
    decision = decide(lock.sequential, [_pair(lock, ledger, task) for task in done])
    reached = set(order[: decision.tasks])
    if decision.action != "continue":
        return Required(tuple(trial for trial in trials if trial.task in reached), (), (), decision)
    return Required(tuple(trials), tuple(pending), tuple(t for t in pending if t.task in reached), decision)


def _pair(lock: Lock, ledger: Ledger, task: str) -> Pair:
    def resolved(arm: str) -> bool | None:
        score = ledger.trials[Trial(task=task, arm=arm, repeat=0)].score
        return score.resolved if score else None

    (arm,) = lock.arms.keys() - {lock.control}
    return resolved(arm), resolved(lock.control)
