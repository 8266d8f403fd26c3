"""`twoarm import`: turns SWE-bench instances into tasks, by the screens and validation that mined ones get."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from twoarm.core.errors import BadInput
from twoarm.core.work import exclusively
from twoarm.mining.candidate import Candidate
from twoarm.mining.miner import ACTIVITY, Miner
from twoarm.mining.reasons import Dropped
from twoarm.mining.screens import screen_wording
from twoarm.repository.git import GitError
from twoarm.repository.mainline import read_log
from twoarm.repository.trees import changes_between
from twoarm.study.context import StudyContext
from twoarm.study.study import BuiltInPatterns
from twoarm.study.tasks import MAX_STATEMENT_BYTES, Decisions, Task, TaskStore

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


@dataclass
class Imported:
    tasks: list[Task] = field(default_factory=list)
    elsewhere: list[str] = field(default_factory=list)  # instances whose base this repository lacks


class Importer:
    def __init__(self, context: StudyContext) -> None:
        self._context, self._repository = context, context.repository
        self._store = TaskStore(context.study)
        self._edited = self._store.edited()

    def add(self, instances: Sequence[Instance], jobs: int) -> Imported:
        """An instance that was imported before keeps its outcome, unless its cause may have gone."""
        imported, miner = Imported(), Miner(self._context, jobs)
        with exclusively(self._context.study.tasks, ACTIVITY):
            records, candidates = miner.records(), []
            for instance in instances:
                if known := records.settled_import(self._store.id_of(instance.instance_id)):
                    imported.tasks.append(known)
                elif base := self._base(instance):
                    candidates.append(self._screen(instance, base))
                else:
                    imported.elsewhere.append(instance.instance_id)
            if len(imported.elsewhere) == len(instances):
                raise BadInput(f"{self._repository.path} has none of the base commits. Fetch them, or check the file.")
            imported.tasks += miner.add_imported(candidates, records)
        return imported

    def _base(self, instance: Instance) -> str | None:
        try:
            return self._repository.commit(instance.base_commit)
        except BadInput:
            return None

    def _screen(self, instance: Instance, commit: str) -> Candidate:
        repository, study = self._repository, self._context.study
        text = instance.problem_statement.replace("\r\n", "\n").replace("\0", "").strip()
        text = text.encode(errors="replace")[: MAX_STATEMENT_BYTES - 4].decode(errors="ignore") + "\n"
        task_id = self._store.id_of(instance.instance_id)
        text = self._store.statement(task_id) if task_id in self._edited else text
        committed = read_log(repository, "--max-count=1", commit)[0].date
        candidate = Candidate(
            id=task_id,
            instance_id=instance.instance_id,
            commit="",
            base=commit,
            merged_at=max(instance.created_at or committed, committed),
            title=text.partition("\n")[0][:200],
            statement=text,
            statement_source="imported",
            patch=b"",
            overruled=frozenset(Decisions(study).overruled(task_id)),
        )
        base = repository.tree(commit)
        try:
            tested = repository.apply(base, instance.test_patch.encode(errors="surrogateescape"))
            fixed = repository.apply(tested, instance.patch.encode(errors="surrogateescape"))
        except GitError as error:
            return replace(candidate, dropped=Dropped("patch_does_not_apply", str(error)))
        candidate = replace(candidate, patch=repository.diff(base, changes_between(base, fixed)))
        return screen_wording(repository, study.path_rules(BuiltInPatterns()), candidate, base, fixed)
