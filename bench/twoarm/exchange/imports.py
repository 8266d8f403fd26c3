"""`twoarm import`: turns SWE-bench instances into tasks, by the screens and validation that mined ones get."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from twoarm.core.errors import BadInput
from twoarm.core.files import is_inside
from twoarm.core.work import exclusively
from twoarm.mining.candidate import Candidate
from twoarm.mining.miner import ACTIVITY, Miner
from twoarm.mining.reasons import Dropped
from twoarm.mining.screens import screen_wording
from twoarm.repository.git import GitError
from twoarm.repository.mainline import read_log
from twoarm.repository.trees import changes_between
from twoarm.study.context import ProjectContext, StudyContext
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
    elsewhere: list[str] = field(default_factory=list)  # instances whose base no project's repository has


def import_instances(context: StudyContext, instances: Sequence[Instance], jobs: int) -> Imported:
    """Gives each instance to its project. One imported before keeps its outcome, unless its cause may have gone."""
    imported = Imported()
    with exclusively(context.study.tasks, ACTIVITY):
        importers = [_Importer(context.of(project), jobs) for project in context.study.projects]
        for instance in instances:
            if known := next(filter(None, (each.settled(instance) for each in importers)), None):
                imported.tasks.append(known)
            elif bases := {each: base for each in importers if (base := each.base_of(instance))}:
                importer = max(bases, key=lambda each: each.fit(instance))
                importer.take(instance, bases[importer])
            else:
                imported.elsewhere.append(instance.instance_id)
        if len(imported.elsewhere) == len(instances):
            places = " with ".join(dict.fromkeys(str(project.repository) for project in context.study.projects))
            raise BadInput(f"{places} has none of the base commits. Fetch them, or check the file.")
        for importer in importers:
            imported.tasks += importer.validate()
    return imported


class _Importer:
    """Screens and validates one project's instances."""

    def __init__(self, context: ProjectContext, jobs: int) -> None:
        self._project, self._repository = context.project, context.repository
        self._store, self._miner = TaskStore(context.study), Miner(context, jobs)
        self._edited, self._records = self._store.replaced(), self._miner.records()
        self._candidates: list[Candidate] = []

    def settled(self, instance: Instance) -> Task | None:
        return self._records.settled_import(self._store.id_of(self._project, instance.instance_id))

    def base_of(self, instance: Instance) -> str | None:
        try:
            return self._repository.commit(instance.base_commit)
        except BadInput:
            return None

    def fit(self, instance: Instance) -> int:
        """Of projects that share a repository, an instance is of the innermost that holds one of its tests."""
        folder, tests = self._project.settings.folder, re.findall(r'^\+\+\+ "?b/(.*)', instance.test_patch, re.M)
        return len(folder) if any(is_inside(path, folder) for path in tests) else -1

    def take(self, instance: Instance, base: str) -> None:
        self._candidates.append(self._screen(instance, base))

    def validate(self) -> list[Task]:
        return self._miner.add_imported(self._candidates, self._records) if self._candidates else []

    def _screen(self, instance: Instance, commit: str) -> Candidate:
        repository, project = self._repository, self._project
        text = instance.problem_statement.replace("\r\n", "\n").replace("\0", "").strip()
        text = text.encode(errors="replace")[: MAX_STATEMENT_BYTES - 4].decode(errors="ignore") + "\n"
        task_id = self._store.id_of(project, instance.instance_id)
        text = self._store.statement(task_id) if task_id in self._edited else text
        committed = read_log(repository, "--max-count=1", commit)[0].date
        candidate = Candidate(
            id=task_id,
            project=project.id,
            instance_id=instance.instance_id,
            commit="",
            base=commit,
            merged_at=max(instance.created_at or committed, committed),
            title=text.partition("\n")[0][:200],
            statement=text,
            statement_source="imported",
            is_kept=True,
            patch=b"",
            overruled=frozenset(Decisions(project.study).overruled(task_id)),
        )
        base = repository.tree(commit)
        try:
            tested = repository.apply(base, instance.test_patch.encode(errors="surrogateescape"))
            fixed = repository.apply(tested, instance.patch.encode(errors="surrogateescape"))
        except GitError as error:
            return replace(candidate, dropped=Dropped("patch_does_not_apply", str(error)))
        candidate = replace(candidate, patch=repository.diff(base, changes_between(base, fixed)))
        return screen_wording(repository, project.path_rules(BuiltInPatterns()), candidate, base, fixed)
