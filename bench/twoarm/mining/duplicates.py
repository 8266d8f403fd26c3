"""Spots a fix that is there twice, by a backport, a rebase or two projects. Counting both would overstate evidence."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import NamedTuple

from twoarm.mining.candidate import Candidate
from twoarm.mining.reasons import Dropped
from twoarm.repository.git import Repository
from twoarm.study.tasks import Task

# A backport often differs a little, in a version number or a comment.
_SHARED_EDITS = 0.7


class _Seen(NamedTuple):
    fix: Task | Candidate
    stands: Future[bool]  # as a task


class Duplicates:
    """The fixes seen so far. A candidate gives way only to an accepted twin, so it waits for one being validated."""

    def __init__(self, standing: Iterable[Task], repository: Repository) -> None:
        self._repository = repository
        self._seen: dict[str, _Seen] = {}
        self._ids_by_edit: dict[str, set[str]] = defaultdict(set)
        self._by_commit: dict[str, list[_Seen]] = defaultdict(list)
        for task in standing:
            self._add(task).set_result(True)

    def unless_duplicate(self, candidate: Candidate, validate: Callable[[], Task]) -> Callable[[], Task | Dropped]:
        """A job that validates the candidate, or says whom it gives way to. Jobs must start in the order made."""
        edits = candidate.edits
        shared = Counter(other for edit in edits for other in self._ids_by_edit.get(edit, ()) if other != candidate.id)
        twins = [
            self._seen[other]
            for other, count in sorted(shared.items())
            if count >= _SHARED_EDITS * (len(edits) + len(self._seen[other].fix.edits) - count)
        ]
        # Two projects may disagree on which of a commit's files are source, and so on its edits.
        twins += [seen for seen in self._by_commit[candidate.commit] if seen.fix.id != candidate.id]
        stands = self._add(candidate)

        def job() -> Task | Dropped:
            is_accepted = False
            try:
                if twin := next((each.fix for each in twins if each.stands.result()), None):
                    return self._giving_way(candidate, twin)
                task = validate()
                is_accepted = task.status == "accepted"
                return task
            finally:
                stands.set_result(is_accepted)

        return job

    def _giving_way(self, candidate: Candidate, twin: Task | Candidate) -> Dropped:
        """A rebased fix stays the task that it was, with its statement, and with the results that locks disclose."""
        if twin.project != candidate.project:
            return Dropped("duplicate", f"The other is the task {twin.id}, of another project.")
        if twin.commit and not self._repository.is_in_history(twin.commit):
            return Dropped("rewritten", f"It is the task {twin.id}, which was mined as {twin.commit}.")
        return Dropped("duplicate", f"The other is {twin.commit or twin.instance_id}.")

    def _add(self, fix: Task | Candidate) -> Future[bool]:
        stands = Future[bool]()
        self._seen[fix.id] = _Seen(fix, stands)
        if fix.commit:
            self._by_commit[fix.commit].append(self._seen[fix.id])
        for edit in fix.edits:
            self._ids_by_edit[edit].add(fix.id)
        return stands
