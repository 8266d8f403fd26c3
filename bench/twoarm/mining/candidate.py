"""A fix on its way from history or an import to the tasks/ folder."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from twoarm.core.storage import digest
from twoarm.mining.reasons import SCREEN_FLAGS, VALIDATION_SCREENS, Dropped
from twoarm.study.tasks import Status, Task, Validation


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A fix and what the screens found. It becomes a `Task` once it is dropped or accepted."""

    id: str
    project: str  # its id
    instance_id: str | None = None  # of an imported fix, whose `commit` is empty
    commit: str
    base: str
    merged_at: datetime
    title: str
    statement: str  # the user's, if they edited it
    statement_source: str
    patch: bytes | None = None  # for a fix that is not a commit of the repository
    edits: tuple[str, ...] = ()  # digests of its changed lines
    evidence: Mapping[str, str] = field(default_factory=dict)  # by flag
    overruled: frozenset[str] = frozenset()  # the screens that the user has set aside
    dropped: Dropped | None = None  # by a screen

    @classmethod
    def of(cls, task: Task, statement: str, patch: bytes | None, overruled: Iterable[str]) -> Self:
        """A stored task, as a candidate again."""
        return cls(
            id=task.id,
            project=task.project,
            instance_id=task.instance_id,
            commit=task.commit,
            base=task.base,
            merged_at=task.merged_at,
            title=task.title,
            statement=statement,
            statement_source=task.statement_source,
            patch=patch,
            edits=task.edits,
            evidence=task.evidence,
            overruled=frozenset(overruled),
        )

    @property
    def basis(self) -> str:
        """The digest of what a validation rests on, beyond its conditions. The statement tells which names are fair."""
        return digest(self.base, self.statement.strip(), sorted(self.overruled & VALIDATION_SCREENS))[:16]

    def as_dropped(self, dropped: Dropped) -> Task:
        return self._as_task(dropped.status, reason=dropped.reason, detail=dropped.detail)

    def as_accepted(self, validation: Validation, flags: Iterable[str]) -> Task:
        return self._as_task("accepted", validation=validation, flags=flags)

    def rescreened(self, stored: Task) -> Task:
        """Its stored task, with what the screens found this time."""
        flags = sorted(set(stored.flags) - SCREEN_FLAGS | self.evidence.keys())
        found = {"flags": tuple(flags), "evidence": self.evidence, "statement_source": self.statement_source}
        return stored.model_copy(update=found)

    def _as_task(
        self,
        status: Status,
        reason: str | None = None,
        detail: str = "",
        validation: Validation | None = None,
        flags: Iterable[str] = (),
    ) -> Task:
        return Task(
            id=self.id,
            project=self.project,
            instance_id=self.instance_id,
            commit=self.commit,
            base=self.base,
            merged_at=self.merged_at,
            title=self.title,
            statement_source=self.statement_source,
            status=status,
            reason=reason,
            detail=detail,
            flags=tuple(sorted({*flags, *self.evidence})),
            evidence=self.evidence,
            edits=self.edits,
            validation=validation,
        )
