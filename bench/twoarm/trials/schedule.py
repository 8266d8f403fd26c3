"""The order of trials, and which of them a design requires, given the results so far."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from twoarm.core.storage import digest
from twoarm.protocol.lock import Lock
from twoarm.stats.sequential import LookDecision, Pair, decide
from twoarm.trials.events import Trial
from twoarm.trials.ledger import Ledger, TrialState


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
    order = list(dict.fromkeys((trial.task, trial.repeat) for trial in trials))
    done = order[: order.index((pending[0].task, pending[0].repeat))] if pending else order
    no_worse = [(_pairs(lock, ledger, done, name), margin) for name, margin in lock.no_worse.items()]
    decision = decide(lock.sequential, _pairs(lock, ledger, done, lock.primary), no_worse)
    reached = set(order[: decision.pairs])
    if decision.action != "continue":
        return Required(tuple(t for t in trials if (t.task, t.repeat) in reached), (), (), decision)
    return Required(tuple(trials), tuple(pending), tuple(t for t in pending if (t.task, t.repeat) in reached), decision)


def answer_of(lock: Lock, state: TrialState, outcome: str) -> bool | None:
    """Whether a trial passed the check with this name. For any other outcome, whether it is resolved."""
    if outcome in lock.registered_checks:
        return answer.passed if (answer := state.check(outcome)) else None
    return state.score.resolved if state.score else None


def _pairs(lock: Lock, ledger: Ledger, order: Sequence[tuple[str, int]], outcome: str) -> list[Pair]:
    """The arm's and the control's results on `resolved` or a check, for each task and repeat."""

    def result(task: str, arm: str, repeat: int) -> bool | None:
        return answer_of(lock, ledger.trials[Trial(task=task, arm=arm, repeat=repeat)], outcome)

    (arm,) = lock.arms.keys() - {lock.control}
    return [(result(task, arm, repeat), result(task, lock.control, repeat)) for task, repeat in order]
