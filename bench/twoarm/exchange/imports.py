"""`twoarm import`: turns SWE-bench instances into tasks, by the screens and validation that mined ones get."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from twoarm.core.errors import BadInput
from twoarm.core.work import exclusively, in_parallel
from twoarm.mining.miner import ACTIVITY
from twoarm.mining.reasons import TRANSIENT, Dropped
from twoarm.mining.screens import WORDING_REASONS, screen_wording
from twoarm.mining.twins import Twins
from twoarm.mining.validate import Candidate, Validator
from twoarm.repository.git import GitError
from twoarm.repository.trees import changes_between
from twoarm.study.tasks import MAX_STATEMENT_BYTES, Decisions, Task, TaskStore
from twoarm.study.workbench import Workbench

MAX_BYTES = 1024**3


def _as_patch(text: str) -> str:
    return text if not text or text.endswith("\n") else f"{text}\n"  # many files have lost the last newline


class Instance(BaseModel):
    """Its lists of tests are not read: they may be cut short or be docstrings, so the tests are run again."""

    instance_id: Annotated[str, Field(pattern=r"^\w[\w.-]{0,199}$")]
    base_commit: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{7,64}$")]
    problem_statement: str
    patch: Annotated[str, AfterValidator(_as_patch)]
    test_patch: Annotated[str, AfterValidator(_as_patch)]
    created_at: Annotated[datetime, AfterValidator(lambda at: at if at.tzinfo else at.replace(tzinfo=UTC))] | None = (
        None
    )


def read_instances(path: Path) -> list[Instance]:
    """A JSON list, one object, or an object on each line."""
    if not path.is_file():
        raise BadInput(f"{path} is not a file. Name a .json or .jsonl file of SWE-bench instances.")
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"{path} is larger than 1 GB, which is the limit. Keep only this repository's instances.")
    rows: list[object] = []
    try:
        text, position, decoder = path.read_text("utf-8-sig").rstrip(), 0, json.JSONDecoder()
        while position < len(text):
            position = json.decoder.WHITESPACE.match(text, position).end()  # type: ignore[attr-defined]
            value, position = decoder.raw_decode(text, position)
            rows += value if isinstance(value, list) else [value]
    except (ValueError, RecursionError) as error:
        raise BadInput(
            f"{path} is not JSON or JSON Lines in UTF-8 ({error}). Convert Parquet to JSON Lines first."
        ) from error
    instances: dict[str, Instance] = {}
    for number, row in enumerate(rows, start=1):
        try:
            instance = Instance.model_validate(row)
        except ValidationError as error:
            first = error.errors()[0]
            raise BadInput(
                f"{path}, instance {number}: `{'.'.join(map(str, first['loc']))}`: {first['msg']}."
            ) from error
        if instances.setdefault(instance.instance_id, instance) != instance:
            raise BadInput(f"{path} has two different instances named {instance.instance_id}. Keep one.")
    if not instances:
        raise BadInput(f"{path} holds no instance.")
    return list(instances.values())


_MET_BY_REWORDING = (*WORDING_REASONS, "needs_new_name")


@dataclass
class Imported:
    tasks: list[Task] = field(default_factory=list)
    elsewhere: list[str] = field(default_factory=list)  # instances whose base this repository lacks


class Importer:
    def __init__(self, workbench: Workbench) -> None:
        self._workbench, self._repository = workbench, workbench.repository
        self._store = TaskStore(workbench.study)
        self._validator = Validator(workbench)
        self._edited = self._store.edited()

    def add(self, instances: Sequence[Instance], jobs: int) -> Imported:
        """An instance that was imported before keeps its outcome, unless its cause may have gone."""
        imported, progress = Imported(), self._workbench.progress
        with exclusively(self._workbench.study.tasks, ACTIVITY):
            stored = {task.id: task for task in self._store.validated()}
            screened = []
            for instance in instances:
                known = stored.get(self._store.id_of(instance.instance_id))
                if known and not self._is_open(known):
                    imported.tasks.append(known)
                elif base := self._base(instance):
                    screened.append(self._screen(instance, base))
                else:
                    imported.elsewhere.append(instance.instance_id)
            if len(imported.elsewhere) == len(instances):
                raise BadInput(f"{self._repository.path} has none of the base commits. Fetch them, or check the file.")
            twins = Twins((task for task in stored.values() if task.status == "accepted"), self._repository)

            def settle(candidate: Candidate, dropped: Dropped | None) -> "partial[Task]":
                def save(task: Task) -> Task:
                    if task.conditions is None:  # it never reached validation
                        self._store.save(task, candidate.statement or "\n", candidate.patch or b"", "")
                    return task

                if dropped:
                    return partial(save, dropped.applied_to(candidate.task))
                work = twins.unless_duplicate(candidate.task, partial(self._validator.validate, candidate))
                return partial(lambda: save(work()))

            def done(task: Task) -> None:
                imported.tasks.append(task)
                progress.advance(f"{task.instance_id} {task.reason or task.status}")

            progress.start("Validating instances", len(screened))
            in_parallel(lambda work: work(), [settle(*each) for each in screened], lambda: jobs, done)
        return imported

    def _is_open(self, task: Task) -> bool:
        is_stale = task.status == "error" and task.conditions != self._validator.conditions
        is_reworded = task.reason in _MET_BY_REWORDING and task.id in self._edited
        return is_stale or is_reworded or task.reason in (*TRANSIENT, "patch_does_not_apply")

    def _base(self, instance: Instance) -> str | None:
        try:
            return self._repository.commit(instance.base_commit)
        except BadInput:
            return None

    def _screen(self, instance: Instance, commit: str) -> tuple[Candidate, Dropped | None]:
        repository, rules = self._repository, self._validator.rules
        text = instance.problem_statement.replace("\r\n", "\n").replace("\0", "").strip()
        text = text.encode(errors="replace")[: MAX_STATEMENT_BYTES - 4].decode(errors="ignore") + "\n"
        task_id = self._store.id_of(instance.instance_id)
        text = self._store.statement(task_id) if task_id in self._edited else text
        committed = datetime.fromtimestamp(int(repository.git("log", "-1", "--format=%ct", commit)), UTC)
        task = Task(
            id=task_id,
            instance_id=instance.instance_id,
            commit="",
            base=commit,
            merged_at=max(instance.created_at or committed, committed),
            title=text.partition("\n")[0][:200],
            statement_source="imported",
        )
        base = repository.tree(commit)
        try:
            tested = repository.apply(base, instance.test_patch.encode(errors="surrogateescape"))
            fixed = repository.apply(tested, instance.patch.encode(errors="surrogateescape"))
        except GitError as error:
            return Candidate(task, text, b""), Dropped("patch_does_not_apply", str(error))
        overruled = Decisions(self._workbench.study).overruled(task_id)
        screened = screen_wording(repository, rules, task, text, (base, fixed), overruled)
        return Candidate(screened.task, text, repository.diff(base, changes_between(base, fixed))), screened.dropped
