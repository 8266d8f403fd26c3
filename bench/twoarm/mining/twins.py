"""Spots a fix that is there twice, as after a backport or a rebase. Counting it twice would overstate the evidence."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future

from twoarm.core.text import counted
from twoarm.mining.reasons import Dropped
from twoarm.repository.git import Repository
from twoarm.study.tasks import Task, TaskStore
from twoarm.study.workbench import Workbench

# A backport often differs a little, in a version number or a comment.
_SHARED_EDITS = 0.7

_Entry = tuple[Task, Future[bool]]  # with whether it stands as a task


def lost_among(tasks: Sequence[Task], repository: Repository) -> list[Task]:
    """Those with a commit that git has pruned, and that no freeze has stored."""
    gone = set(repository.lacking(commit for task in tasks for commit in (task.base, task.commit) if commit))
    return [task for task in tasks if gone & {task.base, task.commit}]


def drop_lost(workbench: Workbench) -> None:
    """So that each fix can become a task again, under the commit that it has now."""
    store, repository = TaskStore(workbench.study), workbench.repository
    # A shallow clone has lost nothing. It has only not fetched it, and says so when a commit is asked for.
    lost = [] if (repository.git_folder / "shallow").exists() else lost_among(store.accepted(), repository)
    for task in lost:
        store.update(task.model_copy(update=Dropped("commit_gone").outcome))
    if lost:
        workbench.progress.note(
            f"Dropped {counted(len(lost), 'task')} whose commits the repository no longer has. "
            "`twoarm mine` finds their fixes again."
        )


class Twins:
    """A candidate gives way only to a twin that is accepted, so it waits for one that is still being validated."""

    def __init__(self, standing: Iterable[Task], repository: Repository | None = None) -> None:
        self._repository = repository
        self._entries: dict[str, _Entry] = {}
        self._ids_by_edit: dict[str, set[str]] = defaultdict(set)
        for task in standing:
            self._add(task).set_result(True)

    def unless_duplicate(self, task: Task, validate: Callable[[], Task]) -> Callable[[], Task]:
        """Work for a thread. Such works must start in the order in which they were made."""
        shared = Counter(other for edit in task.edits for other in self._ids_by_edit.get(edit, ()) if other != task.id)
        twins = [
            self._entries[other]
            for other, count in sorted(shared.items())
            if count >= _SHARED_EDITS * (len(task.edits) + len(self._entries[other][0].edits) - count)
        ]
        stands = self._add(task)

        def work() -> Task:
            outcome = task
            try:
                twin = next((other for other, other_stands in twins if other_stands.result()), None)
                outcome = self._giving_way_to(twin).applied_to(task) if twin else validate()
                return outcome
            finally:
                stands.set_result(outcome is not task and outcome.status == "accepted")

        return work

    def _giving_way_to(self, twin: Task) -> Dropped:
        """A rebased fix stays the task that it was, with its statement, and with the results that locks disclose."""
        if twin.commit and self._repository and not self._repository.is_in_history(twin.commit):
            return Dropped("rewritten", f"It is the task {twin.id}, which was mined as {twin.commit}.")
        return Dropped("duplicate", f"The other is {twin.commit or twin.instance_id}.")

    def _add(self, task: Task) -> Future[bool]:
        stands = Future[bool]()
        self._entries[task.id] = (task, stands)
        for edit in task.edits:
            self._ids_by_edit[edit].add(task.id)
        return stands
