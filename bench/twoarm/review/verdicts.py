"""`tasks accept` and `tasks reject`: the user's word on one task."""

from datetime import UTC, datetime

from twoarm.core.errors import BadInput, Refused
from twoarm.core.work import exclusively
from twoarm.mining.miner import ACTIVITY, Miner
from twoarm.mining.reasons import GUESSES, REASONS, Dropped
from twoarm.mining.records import drop_stored
from twoarm.study.context import StudyContext
from twoarm.study.study import Study
from twoarm.study.tasks import Decision, Decisions, Task, TaskStore


def accept(context: StudyContext, name: str, reason: str) -> Task:
    """Overrules the screens that the user was shown. Another screen, or its tests, may still drop the task."""
    study, store = context.study, TaskStore(context.study)
    with exclusively(study.tasks, ACTIVITY):
        task = store.find(name, store.all())
        codes = screens_against(task)
        check_overruling(task, codes, task.id in store.frozen())
        Decisions(study).add(
            Decision(task=task.id, verdict="accept", reason=_given(reason), overruled=codes, at=_now())
        )
        Miner(context.of(study.project(task.project)), jobs=1).mine_one(task)
        return store.find(task.id, store.all())


def reject(study: Study, name: str, reason: str) -> Task:
    """Keeps a task out of protocols that are frozen from now on."""
    store = TaskStore(study)
    with exclusively(study.tasks, ACTIVITY):
        task = store.find(name, store.all())
        Decisions(study).add(Decision(task=task.id, verdict="reject", reason=_given(reason), at=_now()))
        return drop_stored(store, task, Dropped("rejected_by_user", _given(reason)))


def screens_against(task: Task) -> tuple[str, ...]:
    """The codes that accepting the task sets aside: the reason that dropped it, or else the guesses that flag it."""
    return tuple(sorted({task.reason} - {"rejected_by_user"} if task.reason else GUESSES.intersection(task.flags)))


def check_overruling(task: Task, codes: tuple[str, ...], is_frozen: bool) -> None:
    """Refuses unless these codes can be set aside."""
    if task.reason in codes and not (reason := REASONS[task.reason]).can_overrule:
        advice = f" What may change it: {reason.remedy}." if reason.remedy else ""
        raise Refused(f"{task.id} has the outcome {task.reason}, which cannot be overruled. {reason.meaning}{advice}")
    if codes and is_frozen:
        raise Refused(f"A frozen protocol rests on {task.id} as it is, so it cannot take the flag `overruled`.")


def _given(reason: str) -> str:
    if not reason.strip():
        raise BadInput("--reason is empty. Say why, since it is kept with the decision.")
    return reason.strip()


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
