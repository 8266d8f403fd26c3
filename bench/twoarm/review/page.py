"""`tasks --html`: the page on which a maintainer judges the tasks. It needs no sandbox.

Each task's details lie in the page as text, which its script lays out only when that task is shown.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from twoarm.core.pages.diff import file_diffs
from twoarm.core.pages.environment import templates
from twoarm.core.storage import write_durably
from twoarm.mining.reasons import DOUBTS, REASONS, STATEMENT_REASONS, VALIDATION_FLAGS
from twoarm.repository.git import is_repository, open_repository
from twoarm.review.choices import AppliedChoice, fingerprint, last_entries, read_reviews, review_id
from twoarm.review.draft_files import Draft, latest_draft
from twoarm.scoring.paths import PathRules
from twoarm.study.study import BuiltInPatterns, Project, Study
from twoarm.study.tasks import Decision, Decisions, Task, TaskStore, source_in_words

_FILE_START = re.compile(r"^(?=diff --git )", re.M)
_MOST_CHARACTERS = 40_000  # of each of a task's patches, so that a large study stays quick


@dataclass(frozen=True)
class _Patch:
    """Some of a reference's files."""

    text: str
    left_out: list[str]  # the paths of those that are too large to show


@dataclass(frozen=True, kw_only=True)
class _Case:
    """A task with all that a reviewer is shown of it."""

    task: Task
    project: str
    statement: str
    original: str
    is_frozen: bool
    draft: Draft | None
    decision: Decision | None  # the user's last
    applied: AppliedChoice | None  # from a review, last
    fix: _Patch
    tests: _Patch

    @property
    def source(self) -> str:
        return source_in_words(self.task.statement_source) + (", and edited" if self.task.is_edited else "")

    @property
    def is_dropped(self) -> bool:
        """Whether twoarm rejected it, and not the user."""
        return self.task.reason not in (None, "rejected_by_user")

    @property
    def verdict(self) -> str | None:
        """The user's last, unless twoarm has dropped the task since, or it is no longer what a reviewer accepted."""
        if not self.decision or self.is_dropped:
            return None
        if self.applied and self.applied.decision == self.decision and self.decision.verdict == "accept":
            now = [fingerprint(self.task, self.statement, is_frozen) for is_frozen in (False, True)]
            return "accept" if self.applied.left_as in now else None
        return self.decision.verdict

    @property
    def flags(self) -> dict[str, str]:
        """Each flag with its evidence."""
        return {flag: self.task.evidence.get(flag) or VALIDATION_FLAGS.get(flag, "") for flag in self.task.flags}

    @property
    def doubts(self) -> list[str]:
        """What speaks against it, in a word each."""
        judged = ["judged unfair"] if self.draft and self.draft.is_fair is False else []
        return [*judged, *(flag for flag in self.task.flags if flag in DOUBTS)]

    @property
    def rank(self) -> tuple[bool, bool, bool, int]:
        """Undecided and doubtful tasks come first. A model that has read the tests counts for more than any flag."""
        is_judged_unfair = bool(self.draft and self.draft.is_fair is False)
        return self.is_dropped, bool(self.verdict), not is_judged_unfair, -len(self.doubts)

    @property
    def row(self) -> dict[str, object]:
        """What the page's script needs to list it and to take a choice."""
        task = self.task
        return {
            "id": task.id,
            "commit": task.instance_id or task.commit,
            "title": task.title,
            "project": self.project,
            "flags": task.flags,
            "doubts": self.doubts,
            "dropped": task.reason if self.is_dropped else None,
            "frozen": self.is_frozen,
            "statement": self.statement,
            "edited": task.is_edited,
            "decided": self.verdict,
            "applied": self.applied and self.applied.choice.model_dump(),
            "seen": fingerprint(task, self.statement, self.is_frozen),
        }


def review_folder(study: Study) -> Path:
    return study.analysis / "review"


def write_page(study: Study) -> tuple[Path, int]:
    """Writes the page. Returns its path and its number of tasks."""
    cases = sorted(_cases(study), key=lambda case: case.rank)
    data = {
        "study": review_id(study),
        # A copy of a study has the same id, and must not show the original's choices.
        "storage": f"twoarm-review/{study.seal(str(study.root.resolve()))[:12]}/",
        "tasks": [case.row for case in cases],
    }
    template = templates("twoarm.review").get_template("review.html.jinja")
    names = [project.name for project in study.projects]
    page = template.render(cases=cases, data=data, projects=names, doubts=DOUBTS, reasons=REASONS)
    write_durably(path := review_folder(study) / "index.html", page.encode())
    return path, len(cases)


def _cases(study: Study) -> Iterator[_Case]:
    """The tasks that a reviewer can decide on, newest first."""
    store, applied = TaskStore(study), last_entries(read_reviews(study))
    frozen, decisions = store.frozen(), {decision.task: decision for decision in Decisions(study).all}
    tasks = [task for task in store.all() if _can_be_kept(task) and store.has_statement(task.id)]
    rules = {project.id: project.path_rules(BuiltInPatterns()) for project in study.projects}
    references: dict[str, bytes] = {}
    for project in study.projects:
        references |= _references(project, [task for task in tasks if task.project == project.id])
    for task in tasks:
        own_rules = task.validation.path_rules(rules[task.project]) if task.validation else rules[task.project]
        fix, tests = _fix_and_tests(references.get(task.id, b"").decode(errors="replace"), own_rules)
        yield _Case(
            task=task,
            project=study.project(task.project).name,
            statement=store.statement(task.id),
            original=store.statement_file(task.id).original,
            is_frozen=task.id in frozen,
            draft=latest_draft(study, task.id),
            decision=decisions.get(task.id),
            applied=applied.get(task.id),
            fix=fix,
            tests=tests,
        )


def _can_be_kept(task: Task) -> bool:
    """Whether it is accepted, or a decision or a better statement might make it so."""
    return not task.reason or REASONS[task.reason].can_overrule or task.reason in STATEMENT_REASONS


def _references(project: Project, tasks: Sequence[Task]) -> dict[str, bytes]:
    """By task, its stored patch. One that was never validated has none, so git is asked, if it still has the fix."""
    paths = {task.id: TaskStore(project.study).folder(task.id) / "reference.patch" for task in tasks}
    references = {task_id: path.read_bytes() for task_id, path in paths.items() if path.exists()}
    unstored = [task for task in tasks if task.id not in references and task.reason != "too_large"]
    if unstored and is_repository(project.repository):
        with open_repository(project.repository) as repository:
            gone = set(repository.lacking(commit for task in unstored for commit in (task.base, task.commit)))
            for task in (task for task in unstored if gone.isdisjoint((task.base, task.commit))):
                references[task.id] = repository.git("diff-tree", "-r", "--patch", task.base, task.commit)
    return references


def _fix_and_tests(text: str, rules: PathRules) -> tuple[_Patch, _Patch]:
    """A reference in two parts, with source before documents."""
    files = {file_diffs(part.partition("\n")[0])[0].path: part for part in _FILE_START.split(text) if part.strip()}
    paths = sorted(files, key=lambda path: not rules.is_counted(path))
    fix, tests = ({p: files[p] for p in paths if (p in rules.tests) == are_tests} for are_tests in (False, True))
    return _shortened(fix), _shortened(tests)


def _shortened(files: dict[str, str]) -> _Patch:
    text, left_out = "", []
    for path, part in files.items():
        if len(text) + len(part) <= _MOST_CHARACTERS:
            text += part
        else:
            left_out.append(path)
    return _Patch(text, left_out)
