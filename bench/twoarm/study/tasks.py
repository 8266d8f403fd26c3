"""The tasks/ folder: each candidate, its statement, and what the user has decided about it.

This file has the formats, and reads and writes them. mining/records.py decides what is written, and when.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field

from twoarm.core.errors import BadInput, Refused
from twoarm.core.files import pack, unpack
from twoarm.core.storage import Record, sha256, write_durably
from twoarm.sandbox.interface import Platform
from twoarm.scoring.paths import PathRules
from twoarm.study.study import FIRST_PROJECT, Project, Study, ValidationSettings
from twoarm.toolchains.environment import Dependencies, Environment

MAX_STATEMENT_BYTES = 100_000

Status = Literal["accepted", "rejected", "error"]
Origin = Literal["issue", "tracker", "imported", "pull_request", "commit"]
ProjectId = Annotated[str, Field(exclude_if=lambda project: project == FIRST_PROJECT)]
# A `statement_source` is where the text came from, and then each step that changed it: `commit+changelog+failure`.
SOURCE_PARTS = {
    "issue": "from issues",
    "tracker": "from tracker tickets",
    "imported": "imported",
    "pull_request": "from the commit messages of pull requests",
    "commit": "from commit messages",
    "changelog": "with the changelog's lines",
    "failure": "with an observed failure",
    "wording": "with a wording that the tests need",
    "model": "written by a model",
}
_DRAFTED = "+model"
_EDITED = "statement_edited"
_DROPPED = "dropped.json"


class StatementFile:
    """A task's statement.md. Copies of the mined text and of a model's draft lie beside it, to show whose it is."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "statement.md"
        self._mined = folder / "statement.mined.md"
        self._draft = folder / "statement.draft.md"
        self._original = folder / "statement.original.md"

    def read(self) -> str:
        path = self.path
        if not path.is_file():
            raise Refused(f"{path} is missing. Restore it.")
        if path.stat().st_size > MAX_STATEMENT_BYTES:
            raise BadInput(f"{path} is larger than 100 kB, which is the limit for a statement.")
        try:
            text = path.read_text(encoding="utf-8-sig").strip()
        except UnicodeDecodeError as error:
            raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
        if not text or "\0" in text:
            raise BadInput(f"{path} is empty or is not UTF-8 text. Write what the agent should be told.")
        return text

    @property
    def original(self) -> str:
        """The issue or the messages that the statement was made from, with nothing left out."""
        return _text_of(self._original) or _text_of(self._mined) or ""

    @property
    def is_replaced(self) -> bool:
        """Whether the text is a user's or a model's. Saving it with other line ends changes nothing."""
        return self.path.is_file() and _text_of(self.path) != _text_of(self._mined)

    @property
    def is_edited(self) -> bool:
        """Whether the user wrote or changed the text."""
        return self.is_replaced and _text_of(self.path) != _text_of(self._draft)

    @property
    def is_drafted(self) -> bool:
        """Whether the text is a model's draft, or the user's edit of one."""
        return self._draft.is_file() and self.is_replaced

    def offer(self, text: str, original: str = "") -> None:
        """Writes a mined statement, unless the one that is there is a user's or a model's."""
        if original and _text_of(self._original) != original.strip():
            write_durably(self._original, original.encode())
        if self.is_replaced or _text_of(self.path) == text.strip():
            return
        # A crash between the two writes must not look like an edit.
        self.path.unlink(missing_ok=True)
        for path in (self._mined, self.path):
            write_durably(path, text.encode())

    def offer_draft(self, text: str) -> None:
        """Writes a model's statement, unless the one that is there is the user's."""
        if self.is_edited:
            return
        # A crash must not leave an earlier draft looking like an edit.
        write_durably(self.path, self._mined.read_bytes())
        for path in (self._draft, self.path):
            write_durably(path, text.encode())

    def edit(self, text: str) -> None:
        """Writes the user's statement."""
        write_durably(self.path, text.encode())


def _text_of(path: Path) -> str | None:
    return path.read_text("utf-8-sig", errors="replace").strip() if path.is_file() else None


class Decision(Record):
    """The user's word on one task."""

    task: str
    verdict: Literal["accept", "reject"]
    reason: str  # in the user's words
    overruled: tuple[str, ...] = ()  # the codes of screens
    at: datetime


class _Log(Record):
    format: Literal[1] = 1
    decisions: tuple[Decision, ...] = ()


class Decisions:
    """The user's decisions, oldest first."""

    def __init__(self, study: Study) -> None:
        self._path = study.tasks / "decisions.json"
        self.all = _Log.load(self._path).decisions if self._path.exists() else ()

    def about(self, task_id: str) -> list[Decision]:
        return [decision for decision in self.all if decision.task == task_id]

    def overruled(self, task_id: str) -> set[str]:
        """The codes of the screens that the user has set aside for a task."""
        return {code for decision in self.about(task_id) for code in decision.overruled}

    def rejection(self, task_id: str) -> str | None:
        """The user's reason, if their last word was to reject it."""
        made = self.about(task_id)
        return made[-1].reason if made and made[-1].verdict == "reject" else None

    def add(self, *decisions: Decision) -> None:
        self._save((*self.all, *decisions))

    def remove(self, *decisions: Decision) -> None:
        self._save(tuple(each for each in self.all if each not in decisions))

    def _save(self, decisions: tuple[Decision, ...]) -> None:
        write_durably(self._path, _Log(decisions=decisions).to_json())
        self.all = decisions


class Validation(Record):
    """How a task is scored, and the evidence that it can be."""

    platform: Platform
    dependencies: Dependencies
    installed: str  # the digests of the environment's archives
    generated: str
    submodules: tuple[str, ...]  # those whose files are in the base
    reference: str  # the digest of reference.patch
    test_files: tuple[str, ...]
    test_data: tuple[str, ...]  # data and helpers outside the test folders, which are put back with them
    shipped: tuple[str, ...] = Field((), exclude_if=lambda paths: not paths)  # source that is named like tests
    fail_to_pass: tuple[str, ...]
    pass_to_pass: tuple[str, ...]
    # Those of them that ran in the first pass only. They get the others before they can cost a trial.
    run_once: tuple[str, ...] = Field((), exclude_if=lambda tests: not tests)
    left_out: Mapping[str, str]  # test to reason
    failures: Mapping[str, str] = Field({}, exclude_if=lambda failures: not failures)  # some tests' own, on the base
    settings: ValidationSettings
    # Set where the tests hang on the base: given longer, an empty change might pass.
    hang_seconds: int | None

    def path_rules(self, rules: PathRules) -> PathRules:
        """The study's rules, as they hold for this task."""
        return rules.corrected(self.shipped, self.test_data)

    @property
    def hidden_tests(self) -> tuple[object, ...]:
        """What a lock seals of the tests. A part that older tasks lack is left out while it is empty."""
        parts = (self.test_files, self.test_data, self.fail_to_pass, self.pass_to_pass, self.hang_seconds)
        return (*parts, *filter(None, [self.shipped, self.run_once and (self.run_once, self.settings.passes)]))


class Task(Record):
    """A candidate with its outcome, as it is stored."""

    format: Literal[1] = 1
    id: str
    project: ProjectId = FIRST_PROJECT
    instance_id: str | None = None  # of an imported task, whose `commit` is empty
    commit: str
    base: str
    merged_at: datetime
    title: str
    statement_source: str  # keys of SOURCE_PARTS, joined by `+`
    # What validation added to the mined statement, by the step of `statement_source`.
    additions: Mapping[str, str] = Field({}, exclude_if=lambda additions: not additions)
    status: Status
    reason: str | None = None
    detail: str = ""
    flags: tuple[str, ...] = ()
    evidence: Mapping[str, str] = {}  # by flag
    edits: tuple[str, ...] = ()  # digests of its changed lines, by which a backport is known
    conditions: str | None = None  # the digest of the sandbox and settings that it was validated under
    basis: str | None = None  # the digest of the base and statement that it was validated with
    validation: Validation | None = None

    @property
    def is_imported(self) -> bool:
        return self.instance_id is not None

    @property
    def is_from_issue(self) -> bool:
        return self.statement_source.partition("+")[0] in ("issue", "tracker", "imported") and not self.is_drafted

    @property
    def is_drafted(self) -> bool:
        """Whether a model wrote its statement, which the user may have edited since."""
        return self.statement_source.endswith(_DRAFTED)

    @property
    def is_edited(self) -> bool:
        """Whether its statement is the user's."""
        return _EDITED in self.flags

    def with_outcome(self, status: Status, reason: str | None = None, detail: str = "") -> Self:
        return self.model_copy(update={"status": status, "reason": reason, "detail": detail})


class DroppedList(Record):
    """The candidates that never reached validation, which share one file."""

    format: Literal[1] = 1
    candidates: tuple[Task, ...] = ()
    statements: Mapping[str, str] = {}  # of those that have no statement.md


class _Lock(Record):
    model_config = ConfigDict(extra="ignore")
    tasks: Mapping[str, object]


class TaskStore:
    """The files of tasks/. Anything may read them, and only `mining.records` writes.

    The tasks of a project that was taken out of study.yaml stay on disk, and are not listed.
    """

    def __init__(self, study: Study) -> None:
        self._study = study

    def id_of(self, project: Project, commit: str) -> str:
        """The id of a project's task for a commit or an imported instance. Projects may share commits."""
        parts = (commit,) if project.is_first else (commit, project.id)
        # Opaque, since locks are published. The letter keeps spreadsheets from reading a number.
        return f"t{self._study.seal('task', *parts)[:10]}"

    def folder(self, task_id: str) -> Path:
        return self._study.tasks / task_id

    def validated(self) -> list[Task]:
        """The tasks that have a task.json, whatever their outcome, newest first."""
        tasks, projects = map(self._load, self._study.tasks.glob("*/task.json")), {p.id for p in self._study.projects}
        return _newest_first(task for task in tasks if task.project in projects)

    def accepted(self) -> list[Task]:
        return [task for task in self.validated() if task.status == "accepted"]

    def dropped(self, project: Project) -> DroppedList:
        path = project.notes / _DROPPED
        return DroppedList.load(path) if path.exists() else DroppedList()

    def all(self) -> list[Task]:
        """Every candidate, newest first."""
        replaced = self.replaced()
        listed = (task for project in self._study.projects for task in self.dropped(project).candidates)
        dropped = [_marked(task, self.statement_file(task.id)) if task.id in replaced else task for task in listed]
        return _newest_first({task.id: task for task in [*dropped, *self.validated()]}.values())

    def frozen(self) -> set[str]:
        """The ids of the tasks that a lock rests on. Their base, statement, flags and validation never change."""
        return {name for path in self._study.protocols.glob("*.lock.json") for name in _Lock.load(path).tasks}

    def replaced(self) -> set[str]:
        """The ids of the tasks whose statement is a user's or a model's."""
        folders = (path.parent for path in self._study.tasks.glob("*/statement.md"))
        return {folder.name for folder in folders if StatementFile(folder).is_replaced}

    def state(self) -> list[tuple[str, int, int]]:
        """A value that differs once a task or a statement has been written or removed."""
        names = (_DROPPED, f"*/{_DROPPED}", "*/task.json", "*/statement.md")
        paths = [path for name in names for path in self._study.tasks.glob(name)]
        return [(f"{p.parent.name}/{p.name}", p.stat().st_size, p.stat().st_mtime_ns) for p in sorted(paths)]

    def find(self, name: str, among: Iterable[Task]) -> Task:
        """The task with this id, this instance's id, or a commit that starts so."""
        found = [
            task
            for task in among
            if name in (task.id, task.instance_id) or (len(name) >= 4 and task.commit.startswith(name))
        ]
        if len({task.commit for task in found}) == 1:  # each project of a repository has a candidate for it
            own = [task for task in found if task.reason not in ("outside_folder", "duplicate")]
            found = [task for task in found if task.status == "accepted"] or own or found
        if len(found) != 1:
            problem = "More than one task matches" if found else "No task has the id or commit"
            raise BadInput(f"{problem} `{name}`. `twoarm tasks` lists them.")
        return found[0]

    def save_dropped(self, project: Project, tasks: Iterable[Task], statements: Mapping[str, str]) -> None:
        listed = DroppedList(candidates=tuple(_newest_first(tasks)), statements=statements)
        write_durably(project.notes / _DROPPED, listed.model_dump_json().encode())

    def save(self, task: Task, statement: str, patch: bytes, log: str, original: str = "") -> None:
        """Writes a task's whole folder."""
        folder = self.folder(task.id)
        self.offer_statement(task.id, statement, original)
        write_durably(folder / "reference.patch", patch)
        if log.strip() or not (folder / "validation.log").exists():
            write_durably(folder / "validation.log", log.encode(errors="replace"))
        self.update(task)

    def update(self, task: Task) -> None:
        """Writes a task.json. One that was validated under other conditions is kept beside it."""
        current = self.folder(task.id) / "task.json"
        if current.exists() and (old := Task.load(current)).validation and old.conditions != task.conditions:
            # A frozen protocol may rest on it.
            write_durably(current.with_name(f"task.{old.conditions}.json"), old.to_json())
        write_durably(current, _unmarked(task).to_json())

    def under(self, task_id: str, conditions: str) -> Task | None:
        """The task as it was validated under these conditions, if it passed. It may have been rejected since."""
        paths = [self.folder(task_id) / name for name in ("task.json", f"task.{conditions}.json")]
        tasks = (self._load(path) for path in paths if path.exists())
        return next((task for task in tasks if task.conditions == conditions and task.validation), None)

    def statement_file(self, task_id: str) -> StatementFile:
        return StatementFile(self.folder(task_id))

    def statement(self, task_id: str) -> str:
        return self.statement_file(task_id).read()

    def has_statement(self, task_id: str) -> bool:
        return self.statement_file(task_id).path.exists()

    def offer_statement(self, task_id: str, text: str, original: str = "") -> None:
        self.statement_file(task_id).offer(text, original)

    def _load(self, path: Path) -> Task:
        return _marked(Task.load(path), StatementFile(path.parent))

    def stored_patch(self, task_id: str) -> bytes:
        """The task's reference.patch, whether or not it was validated."""
        return (self.folder(task_id) / "reference.patch").read_bytes()

    def reference_patch(self, task_id: str, validation: Validation) -> bytes:
        """The task's reference.patch, checked against its validation."""
        return self._unchanged(self.folder(task_id) / "reference.patch", validation.reference)

    def save_environment(self, task_id: str, environment: Environment) -> tuple[str, str]:
        """Stores what the build made. Returns the digests of the installed and the generated files."""
        installed, generated = pack(environment.installed), pack(environment.generated)
        manifests = map(pack, filter(None, [environment.manifests, environment.base_manifests]))
        for archive in (installed, generated, *manifests):
            write_durably(self._archive(task_id, sha256(archive)), archive)
        return sha256(installed), sha256(generated)

    def environment(self, task: Task, validation: Validation) -> Environment:
        """The environment that a task was validated in."""
        needs = validation.dependencies
        digests = (validation.installed, validation.generated, needs.manifests, needs.base_manifests)
        installed, generated, manifests, of_base = (
            unpack(self._unchanged(self._archive(task.id, d), d)) if d else [] for d in digests
        )
        return Environment(
            needs, task.base, validation.submodules, installed, generated, manifests, base_manifests=of_base
        )

    def _archive(self, task_id: str, digest: str) -> Path:
        return self.folder(task_id) / "environment" / f"{digest[:16]}.tar"

    def _unchanged(self, path: Path, digest: str) -> bytes:
        content = self._existing(path).read_bytes()
        if sha256(content) != digest:
            raise Refused(f"{path} has changed since the task was validated. Restore it.")
        return content

    def _existing(self, path: Path) -> Path:
        if not path.is_file():
            raise Refused(f"{path} is missing. Restore it.")
        return path


def _marked(task: Task, file: StatementFile) -> Task:
    """The task, with who wrote its statement. That is never stored, since the user may edit the file at any time."""
    task = _unmarked(task)
    if not file.is_replaced:
        return task
    flags = sorted([*task.flags, _EDITED]) if file.is_edited else task.flags
    source = task.statement_source + (_DRAFTED if file.is_drafted else "")
    return task.model_copy(update={"flags": tuple(flags), "statement_source": source})


def _unmarked(task: Task) -> Task:
    flags = tuple(sorted(set(task.flags) - {_EDITED}))
    return task.model_copy(update={"flags": flags, "statement_source": task.statement_source.removesuffix(_DRAFTED)})


def source_in_words(source: str) -> str:
    """How statements with this `statement_source` were made, as in "3 from issues, with an observed failure"."""
    parts = ["model"] if source.endswith(_DRAFTED) else source.split("+")
    return ", ".join(SOURCE_PARTS.get(part, part) for part in parts)


def _newest_first(tasks: Iterable[Task]) -> list[Task]:
    return sorted(tasks, key=lambda task: (task.merged_at, task.commit, task.project), reverse=True)
