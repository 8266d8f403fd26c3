"""A fix on its way from history or an import to the tasks/ folder."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from twoarm.core.storage import digest
from twoarm.mining.reasons import SCREEN_FLAGS, VALIDATION_SCREENS, Dropped
from twoarm.study.tasks import Status, Task, Validation

_LATER_STEPS = ("failure", "wording", "model")  # of a `statement_source`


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
    statement: str  # as it was mined, or the whole of one that is kept
    statement_source: str  # without the steps that come after the screens
    original: str = ""  # what the statement was made from
    is_kept: bool = False  # it is frozen or imported, or a user's or a model's, so nothing may be added to it
    additions: Mapping[str, str] = field(default_factory=dict)  # those that a kept statement was mined with
    patch: bytes | None = None  # for a fix that is not a commit of the repository
    edits: tuple[str, ...] = ()  # digests of its changed lines
    evidence: Mapping[str, str] = field(default_factory=dict)  # by flag
    overruled: frozenset[str] = frozenset()  # the screens that the user has set aside
    dropped: Dropped | None = None  # by a screen

    @classmethod
    def of(cls, task: Task, statement: str, patch: bytes | None, overruled: Iterable[str], is_kept: bool) -> Self:
        """A stored task, as a candidate again. `statement` is the whole of it."""
        is_kept = is_kept or task.is_edited or task.is_drafted or task.is_imported
        return cls(
            id=task.id,
            project=task.project,
            instance_id=task.instance_id,
            commit=task.commit,
            base=task.base,
            merged_at=task.merged_at,
            title=task.title,
            statement=statement if is_kept else statement.strip().removesuffix(_appended(task.additions)),
            statement_source=mined_source(task),
            is_kept=is_kept,
            additions=task.additions if is_kept else {},
            patch=patch,
            edits=task.edits,
            evidence={flag: why for flag, why in task.evidence.items() if flag in SCREEN_FLAGS},
            overruled=frozenset(overruled),
        )

    @property
    def basis(self) -> str:
        """The digest of what a validation rests on, beyond its conditions. The statement tells which names are fair."""
        return digest(self.base, self.statement.strip(), sorted(self.overruled & VALIDATION_SCREENS))[:16]

    def statement_for(self, task: Task) -> str:
        """The whole statement, with what the task's validation added."""
        return self.statement if self.is_kept else f"{self.statement.strip()}{_appended(task.additions)}\n"

    def as_dropped(self, dropped: Dropped) -> Task:
        return self.rescreened(dropped.applied_to(self._as_task(dropped.status)))

    def as_accepted(self, validation: Validation, evidence: Mapping[str, str], additions: Mapping[str, str]) -> Task:
        found = {"validation": validation, "flags": tuple(evidence), "evidence": evidence, "additions": additions}
        return self.rescreened(self._as_task("accepted").model_copy(update=found))

    def rescreened(self, stored: Task) -> Task:
        """Its stored task, with what the screens found this time."""
        additions = self.additions if self.is_kept else stored.additions
        evidence = {flag: why for flag, why in stored.evidence.items() if flag not in SCREEN_FLAGS} | {**self.evidence}
        if "failure" in additions and not self.is_kept:
            evidence.pop("thin_statement", None)
        found = {
            "flags": tuple(sorted(set(stored.flags) - SCREEN_FLAGS | evidence.keys())),
            "evidence": evidence,
            "additions": additions,
            "statement_source": "+".join([self.statement_source, *sorted(additions)]),
        }
        return stored.model_copy(update=found)

    def _as_task(self, status: Status) -> Task:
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
            edits=self.edits,
        )


def mined_source(task: Task) -> str:
    """How a task's statement had been made when it met the screens."""
    return "+".join(step for step in task.statement_source.split("+") if step not in _LATER_STEPS)


def _appended(additions: Mapping[str, str]) -> str:
    return "".join(f"\n\n{text}" for _, text in sorted(additions.items()))
