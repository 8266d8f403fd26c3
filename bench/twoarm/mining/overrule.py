"""`twoarm tasks accept` and `twoarm tasks reject`."""

from datetime import UTC, datetime

from twoarm.core.errors import BadInput, Refused
from twoarm.core.work import exclusively
from twoarm.mining.miner import ACTIVITY, Miner
from twoarm.mining.reasons import GUESSES, REASONS, Dropped
from twoarm.study.study import Study
from twoarm.study.tasks import Decision, Decisions, Task, TaskStore
from twoarm.study.workbench import Workbench


def accept(workbench: Workbench, name: str, reason: str) -> Task:
    """Overrules only what the user was shown, so another screen, or its tests, may still drop the task."""
    study, store = workbench.study, TaskStore(workbench.study)
    with exclusively(study.tasks, ACTIVITY):
        task = store.find(name, store.all())
        if task.reason and not REASONS[task.reason].can_overrule:
            _, meaning, remedy, _ = REASONS[task.reason]
            advice = f" What may change it: {remedy}." if remedy else ""
            raise Refused(f"{task.id} has the outcome {task.reason}, which cannot be overruled. {meaning}{advice}")
        codes = {task.reason} - {"rejected_by_user"} if task.reason else GUESSES.intersection(task.flags)
        if codes and task.id in store.frozen():
            raise Refused(f"A frozen protocol rests on {task.id} as it is, so it cannot take the flag `overruled`.")
        decision = Decision(
            task=task.id, verdict="accept", reason=_given(reason), overruled=tuple(sorted(codes)), at=_now()
        )
        Decisions(study).add(decision)
        Miner(workbench, jobs=1).mine_one(task)
        return store.find(task.id, store.all())


def reject(study: Study, name: str, reason: str) -> Task:
    """Keeps it out of protocols that are frozen from now on."""
    store = TaskStore(study)
    with exclusively(study.tasks, ACTIVITY):
        task = store.find(name, store.all())
        Decisions(study).add(Decision(task=task.id, verdict="reject", reason=_given(reason), at=_now()))
        task = task.model_copy(update=Dropped("rejected_by_user", _given(reason)).outcome)
        store.update(task)
        return task


def _given(reason: str) -> str:
    if not reason.strip():
        raise BadInput("--reason is empty. Say why, since it is kept with the decision.")
    return reason.strip()


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
