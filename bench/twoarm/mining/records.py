"""Keeps a study's tasks in step with what the screens find in one pass over history."""

from collections.abc import Iterable

from twoarm.mining.reasons import REASONS, TRANSIENT, VALIDATION_SCREENS, Dropped, is_from_validation, with_screen_flags
from twoarm.mining.screens import Screened
from twoarm.mining.validate import Candidate
from twoarm.study.study import Study
from twoarm.study.tasks import Decisions, Task, TaskStore


class Records:
    def __init__(self, study: Study, conditions: str) -> None:
        self._store = store = TaskStore(study)
        self._conditions = conditions
        self._decisions = Decisions(study)
        self._frozen = store.frozen()
        self.stored = {task.id: task for task in store.validated()}
        dropped = store.dropped()
        self._dropped = {task.id: task for task in dropped.candidates}
        self._statements = dict(dropped.statements)

    def take(self, screened: Screened) -> Candidate | None:
        """Returns it if it needs validating."""
        task, dropped = screened.task, screened.dropped
        stored = self.stored.get(task.id)
        if stored and stored.instance_id and not task.instance_id:  # an import has taken this commit's id
            return None
        is_frozen = task.id in self._frozen
        if stored and is_frozen:
            if stored.base != task.base and not dropped and "unclear_base" not in self._decisions.overruled(task.id):
                dropped = Dropped(
                    "unclear_base", f"Its base is {task.base}, but a frozen protocol rests on its parent."
                )
            task = stored
        if dropped:
            self.drop(task, screened.statement, dropped)
            return None
        candidate = self.candidate(task, screened.statement)
        if not stored or stored.conditions != self._conditions or stored.reason in TRANSIENT:
            return candidate
        if not is_from_validation(stored) or not (is_frozen or stored.basis == candidate.basis):
            return candidate
        self._update(with_screen_flags(stored, task).model_copy(update={"statement_source": task.statement_source}))
        self._store.offer_statement(task.id, screened.statement)
        return None

    def candidate(self, task: Task, statement: str) -> Candidate:
        path = self._store.folder(task.id) / "reference.patch"
        patch = path.read_bytes() if task.statement_source == "imported" else None
        return Candidate(task, statement, patch, VALIDATION_SCREENS & self._decisions.overruled(task.id))

    def stale(self, tasks: Iterable[Task]) -> list[Task]:
        """Those accepted under other conditions or other words. An edit may take out a name that the tests need."""

        def is_reworded(task: Task) -> bool:
            basis = self.candidate(task, self._store.statement(task.id)).basis
            return task.basis != basis and task.id not in self._frozen

        accepted = (task for task in tasks if task.status == "accepted")
        return [task for task in accepted if task.conditions != self._conditions or is_reworded(task)]

    def drop(self, task: Task, statement: str, dropped: Dropped) -> None:
        reason = REASONS[dropped.reason]
        if stored := self.stored.get(task.id):
            # Its validation stays, since a frozen protocol may rest on it.
            update = {**dropped.outcome, "statement_source": task.statement_source}
            self._update(with_screen_flags(stored, task).model_copy(update=update))
        else:
            self._dropped[task.id] = dropped.applied_to(task)
        # Features can run to thousands, so their statements share one file.
        if stored or (reason.can_overrule and dropped.reason != "not_a_fix") or self._store.has_statement(task.id):
            self._store.offer_statement(task.id, statement)
        elif reason.can_overrule:
            self._statements[task.id] = statement

    def validated(self, task: Task) -> None:
        self.stored[task.id] = task
        self._dropped.pop(task.id, None)
        self._statements.pop(task.id, None)

    def save(self) -> None:
        self._store.save_dropped(self._dropped.values(), self._statements)

    def _update(self, task: Task) -> None:
        if task != self.stored[task.id]:
            self._store.update(task)
            self.stored[task.id] = task
