"""Spots a fix that history holds twice, as a backport does. Counting it twice would overstate the evidence."""

from collections import Counter
from collections.abc import Iterable, Iterator

from twoarm.core.storage import digest
from twoarm.study.tasks import Task

# A backport often differs a little, in a version number or a comment.
_SHARED_EDITS = 0.7


def edits_in(patch: bytes) -> tuple[str, ...]:
    """A short digest of each changed line with its file and function, but not its line number."""

    def edits() -> Iterator[tuple[bytes, ...]]:
        file = function = b""
        for line in patch.splitlines():
            if line.startswith(b"diff --git "):
                file = line
            elif line.startswith(b"@@"):
                function = line.split(b"@@", 2)[2]
            elif line[1:].strip() and not line.startswith((b"index ", b"--- ", b"+++ ")):
                yield file, function, line

    return tuple(sorted({digest(edit)[:10] for edit in edits()}))


class Twins:
    def __init__(self, tasks: Iterable[Task]) -> None:
        self._sizes: dict[str, int] = {}
        self._commits_by_edit: dict[str, set[str]] = {}
        for task in tasks:
            self.add(task)

    def add(self, task: Task) -> None:
        self._sizes[task.commit] = len(task.edits)
        for edit in task.edits:
            self._commits_by_edit.setdefault(edit, set()).add(task.commit)

    def of(self, task: Task) -> str | None:
        shared = Counter(commit for edit in task.edits for commit in self._commits_by_edit.get(edit, ()))
        for commit, count in sorted(shared.items()):
            if commit != task.commit and count >= _SHARED_EDITS * (len(task.edits) + self._sizes[commit] - count):
                return commit
        return None
