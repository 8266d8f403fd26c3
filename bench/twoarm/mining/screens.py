"""The screens: the checks of a change and its statement that need no sandbox. They turn history into candidates."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from twoarm.core.errors import Refused
from twoarm.core.files import is_inside
from twoarm.mining.candidate import Candidate, mined_source
from twoarm.mining.changelog import CHANGELOG, ChangelogEntry, added_entries
from twoarm.mining.diffs import Diff, changed_paths, diff_between, read_diffs
from twoarm.mining.file_roles import FileRoles
from twoarm.mining.fix import Versions, versions, versions_at
from twoarm.mining.hindsight import HORIZON, Hindsight
from twoarm.mining.history import Change, PullRequests, RevisionRange, joined, list_changes
from twoarm.mining.kind import only_adds
from twoarm.mining.quotes import Texts
from twoarm.mining.reasons import SOURCE_FLAGS, VALIDATION_SCREENS, Dropped
from twoarm.mining.remedy import Remedy
from twoarm.mining.sources import Description, Sources
from twoarm.mining.statement import REPORTED, Statement, is_empty
from twoarm.mining.wording import Wording, is_thin, worded
from twoarm.repository.git import Repository
from twoarm.repository.trees import Tree, changes_between
from twoarm.scoring.paths import PathRules
from twoarm.study.context import StudyContext
from twoarm.study.study import BuiltInPatterns, Project
from twoarm.study.tasks import Decisions, Task, TaskStore

# Small at first, so that `mine --limit` asks GitHub for little more than it needs.
_FIRST_BATCH, _LARGEST_BATCH = 50, 400
_WORDING_FLAGS = ("statement_describes_fix", "thin_statement")


class _Batch(NamedTuple):
    changes: Sequence[Change]
    descriptions: Mapping[str, Description]
    paths: Mapping[str, list[str]]
    diffs: Future[dict[str, Diff]]


class HistoryScan:
    """A range's candidates, newest first, screened as they are asked for. It stores only GitHub's answers."""

    def __init__(
        self, project: Project, repository: Repository, sources: Sources, span: RevisionRange, only_tip: bool = False
    ) -> None:
        self._repository, self._sources = repository, sources
        by_name = project.path_rules(BuiltInPatterns())
        # The newest tree speaks for all of history. Validation asks each candidate's own.
        roles = FileRoles(repository, repository.tree(span.tip), by_name, project.settings.tests)
        self._rules = by_name.corrected(roles.shipped(), ())
        changes = list_changes(repository, span.tip, span.excluded)
        in_range = [change for change in changes if not only_tip or change.commit.id == span.tip]
        self.changes = list(filter(span.is_in_period, in_range))
        self._wanted = {change.commit.id for change in self.changes}
        self._too_old = {change.commit.id for change in in_range} - self._wanted
        is_everything = span.latest == span.tip and not span.excluded
        self._history = changes if is_everything else joined(in_range, list_changes(repository, span.latest))
        self._hindsight = Hindsight(repository, self._history)
        self._pull_requests = PullRequests(sources.github, {change.commit.id: change for change in self._history})
        self._screens = _Screens(project, repository, self._rules, self._hindsight)

    def __iter__(self) -> Iterator[Candidate]:
        if not self.changes:
            return
        oldest, newest = self.changes[-1].commit.date, self.changes[0].commit.date
        # What came after the range is read too, since it may take a fix back.
        pending = [change for change in self._history if oldest <= change.commit.date <= newest + HORIZON]
        size, started = _FIRST_BATCH, deque[_Batch]()
        with ThreadPoolExecutor(1) as pool:
            while pending or started:
                # Once mining goes deep, git works on the next batch while this one is judged.
                while pending and len(started) < (2 if size == _LARGEST_BATCH else 1):
                    started.append(self._start(pending[:size], pool))
                    pending, size = pending[size:], min(2 * size, _LARGEST_BATCH)
                yield from self._judge(started.popleft())

    def _start(self, changes: Sequence[Change], pool: ThreadPoolExecutor) -> _Batch:
        wanted = [c for c in changes if c.commit.id in self._wanted and not c.joins_branches]
        # A pull request may have begun to land before the period, and its base is then in doubt.
        older_bases = [c.base for c in wanted if c.base in self._too_old]
        self._sources.github.fetch_pull_requests([*(c.commit.id for c in wanted), *older_bases])
        changes = [self._pull_requests.applied_to(change) for change in changes]
        whole = [change for change in changes if not (change.joins_branches or change.part_of)]
        paths = defaultdict(list, changed_paths(self._repository, whole))
        self._sources.fetch_issues(
            c for c in whole if c.commit.id in self._wanted and not self._screens.shape(c, paths[c.commit.id])
        )
        descriptions = {change.commit.id: self._sources.describe(change) for change in changes}
        source = {commit: list(filter(self._rules.is_counted, each)) for commit, each in paths.items()}
        read = [
            change
            for change in whole
            if self._screens.needs_diff(change, descriptions[change.commit.id].kind, source.get(change.commit.id, []))
        ]
        read_paths = {path for change in read for path in source[change.commit.id]}
        return _Batch(changes, descriptions, paths, pool.submit(read_diffs, self._repository, read, read_paths))

    def _judge(self, batch: _Batch) -> Iterator[Candidate]:
        diffs = batch.diffs.result()
        for change in batch.changes:
            commit = change.commit.id
            description, diff = batch.descriptions[commit], diffs.pop(commit, Diff())
            if commit in self._wanted:
                yield self._screens.judge(change, description, batch.paths[commit], diff)
            self._hindsight.add(change, diff, is_fix=description.kind in ("fix", "revert"))


class _Screens:
    """Judges one change at a time."""

    def __init__(self, project: Project, repository: Repository, rules: PathRules, hindsight: Hindsight) -> None:
        self._repository, self._rules, self._hindsight = repository, rules, hindsight
        self._settings, self._folder = project.settings.mining, project.settings.folder
        self._store = store = TaskStore(project.study)
        self._project, self._decisions = project, Decisions(project.study)
        kept = store.replaced() | store.frozen()
        self._kept = {task.id: task for task in store.all() if task.id in kept} if kept else {}

    def needs_diff(self, change: Change, kind: str, source: Sequence[str]) -> bool:
        """Whether to read a change's diff, which is slow. A feature's is not needed to judge earlier fixes."""
        is_excluded = len(source) > self._settings.max_files or (self._settings.fixes_only and kind == "feature")
        return bool(source) and (not is_excluded or bool(self._decisions.about(self._task_id(change))))

    def _task_id(self, change: Change) -> str:
        return self._store.id_of(self._project, change.commit.id)

    def shape(self, change: Change, paths: Sequence[str]) -> Dropped | None:
        """Why a change cannot be a task whatever the user decides, if it cannot."""
        rules = self._rules
        tests = [path for path in paths if path in rules.tests and path not in rules.layer]
        if not change.base:
            return Dropped("no_parent")
        if change.joins_branches:
            return Dropped("branch_merge")
        if change.part_of:
            return Dropped("part_of_pull_request", f"The candidate is {change.part_of}.")
        if not any(map(rules.is_counted, paths)):
            return Dropped("no_source_change")
        if not tests:
            return Dropped("no_test_change")
        return None if any(is_inside(path, self._folder) for path in tests) else Dropped("outside_folder")

    def judge(self, change: Change, description: Description, paths: Sequence[str], diff: Diff) -> Candidate:
        """The change as a candidate, with the first screen that drops it and that the user has not overruled."""
        task_id, written = self._task_id(change), description.statement
        overruled, kept = self._decisions.overruled(task_id), self._kept.get(task_id)
        found = kept.evidence if kept else description.flags
        evidence = {flag: why for flag, why in found.items() if flag in SOURCE_FLAGS}
        raised = {"duplicate", *VALIDATION_SCREENS}  # only validation shows these

        def first_standing(rejections: Iterable[Dropped]) -> Dropped | None:
            for each in rejections:
                if each.reason not in overruled:
                    return each
                raised.add(each.reason)
            return None

        dropped = self.shape(change, paths) or first_standing(self._rejections(change, description.kind, paths, diff))
        wording = (
            Wording(self._store.statement(task_id), mined_source(kept))
            if kept
            else Wording(written.text, written.source)
        )
        if not dropped:  # wording reads files, so a change that is dropped keeps its own words
            read = partial(versions_at, self._repository, change.base, change.commit.id)
            remedy = Remedy(diff, partial(_texts, read, self._rules, paths))
            if not kept:
                changelogs = [] if written.source in REPORTED else list(filter(CHANGELOG.fullmatch, paths))
                entries = added_entries(read(changelogs)) if changelogs else []
                wording = worded(written, entries, remedy)
                dropped = first_standing(self._no_bug(written, entries, wording))
            dropped = dropped or first_standing(_screen_statement(wording.text, bool(kept), remedy, evidence))
            if second := self._hindsight.second_fix_of(change, diff):
                evidence["fixed_again"] = f"{second.id}: {second.subject}"
        if why := self._decisions.rejection(task_id):
            dropped = Dropped("rejected_by_user", why)
        return Candidate(
            id=task_id,
            project=self._project.id,
            commit=change.commit.id,
            base=change.base,
            merged_at=change.commit.date,
            title=description.title,
            statement=wording.text,
            statement_source=wording.source,
            original=wording.original,
            is_kept=bool(kept),
            additions=kept.additions if kept else {},
            edits=() if dropped else diff.edits,
            evidence=_after_overruling(evidence, raised, overruled),
            overruled=frozenset(overruled),
            dropped=dropped,
        )

    def _rejections(self, change: Change, kind: str, paths: Sequence[str], diff: Diff) -> Iterator[Dropped]:
        source = [path for path in paths if self._rules.is_counted(path)]
        if self._settings.fixes_only and kind != "fix":
            yield Dropped("not_a_fix", f"It reads as a {kind}.")
        if change.doubt:
            yield Dropped("unclear_base", change.doubt)
        if len(source) > self._settings.max_files:
            yield Dropped("too_large", f"It changes {len(source)} source files.")
        elif diff.size > self._settings.max_lines:
            yield Dropped("too_large", f"It changes {diff.size} lines of source.")
        if revert := self._hindsight.revert_of(change, diff):
            yield Dropped("reverted", f"{revert.id} takes it back: {revert.subject}")

    def _no_bug(self, written: Statement, entries: Sequence[ChangelogEntry], wording: Wording) -> Iterator[Dropped]:
        if self._settings.fixes_only and only_adds(written.title, entries):
            yield Dropped("not_a_fix", "Its changelog has it as a feature.")
        if is_empty(wording.text) and written.says_nothing:
            yield Dropped("empty_statement")


def _texts(read: Callable[[Sequence[str]], Versions], rules: PathRules, changed: Sequence[str]) -> Texts:
    return Texts(read(list(filter(rules.is_counted, changed))), read([path for path in changed if path in rules.tests]))


def _screen_statement(text: str, is_kept: bool, remedy: Remedy, flags: dict[str, str]) -> Iterator[Dropped]:
    """Hard evidence rejects. A guess goes into `flags`."""
    if is_kept and is_empty(text):  # validation may yet add to any other
        yield Dropped("empty_statement")
    quote = remedy.quote_in(text)
    if quote and quote.is_certain:
        yield Dropped("statement_quotes_fix", quote.line)
    elif quote:
        flags["statement_describes_fix"] = f"It has `{quote.line}`, which the fix adds."
    elif is_kept and (sign := remedy.sign_in(text)):  # from any other, the remedy has been taken out
        flags["statement_describes_fix"] = f"It has {sign}."
    if is_thin(text):
        flags["thin_statement"] = "It has only a few words, and they name no symptom."


def _after_overruling(evidence: Mapping[str, str], raised: Iterable[str], overruled: Set[str]) -> dict[str, str]:
    """The evidence, with the flag `overruled` in place of each flag or `raised` reason that the user set aside."""
    if not (waived := {*evidence, *raised} & overruled):
        return dict(evidence)
    waived.update(filter(None, evidence.get("overruled", "").split(", ")))
    return {flag: why for flag, why in evidence.items() if flag not in waived} | {
        "overruled": ", ".join(sorted(waived))
    }


def screen_wording(
    repository: Repository, rules: PathRules, candidate: Candidate, base: Tree, fixed: Tree
) -> Candidate:
    """Screens only the statement, for a fix that is not being read from history. What other screens found stays."""
    changed = list(changes_between(base, fixed))
    diff = diff_between(repository, base, fixed, filter(rules.is_counted, changed))
    evidence = {flag: why for flag, why in candidate.evidence.items() if flag not in _WORDING_FLAGS}
    remedy = Remedy(diff, partial(_texts, partial(versions, repository, base, fixed), rules, changed))
    found = list(_screen_statement(candidate.statement, candidate.is_kept, remedy, evidence))
    return replace(
        candidate,
        edits=candidate.edits or diff.edits,
        evidence=_after_overruling(evidence, (each.reason for each in found), candidate.overruled),
        dropped=next((each for each in found if each.reason not in candidate.overruled), None),
    )


def screen_stored(context: StudyContext, task: Task, statement: str | None = None) -> Candidate:
    """Screens a stored task's statement, or another that is proposed for it, against its stored patch."""
    study, repository, store = context.study, context.repository, TaskStore(context.study)
    base = repository.tree(task.base, task.validation.submodules if task.validation else ())
    has_patch = task.validation or task.is_imported  # a candidate that a screen dropped has only its commit
    fixed = repository.apply(base, store.stored_patch(task.id)) if has_patch else repository.tree(task.commit)
    rules = study.project(task.project).path_rules(BuiltInPatterns())
    rules = task.validation.path_rules(rules) if task.validation else rules
    candidate = stored_candidate(store, Decisions(study), task, statement)
    return screen_wording(repository, rules, candidate, base, fixed)


def stored_candidate(store: TaskStore, decisions: Decisions, task: Task, statement: str | None = None) -> Candidate:
    """A stored task as a candidate, with this statement or its own, and the user's decisions as they are now."""
    patch = store.stored_patch(task.id) if task.is_imported else None
    text = store.statement(task.id) if statement is None else statement
    return Candidate.of(task, text, patch, decisions.overruled(task.id), is_kept=statement is not None)


def refuse_unfair_edits(context: StudyContext, tasks: Iterable[Task]) -> None:
    """Raises if the user has edited a statement so that it fails a screen."""
    store = TaskStore(context.study)
    edited = store.replaced()
    for task in tasks:
        if task.id in edited and (dropped := screen_stored(context, task).dropped):
            found = f" It has `{dropped.detail}`." if dropped.detail else ""
            keeping = f" To keep it as it is, run `twoarm mine`, then `twoarm tasks accept {task.id} --reason TEXT`."
            raise Refused(
                f"{store.folder(task.id) / 'statement.md'} was edited, and now fails the screen {dropped.reason}."
                f"{found} Reword it.{'' if task.id in store.frozen() else keeping}"
            )
