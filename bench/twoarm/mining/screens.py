"""The screens: the checks of one change and its statement that need no sandbox."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from twoarm.core.errors import Refused
from twoarm.mining.diffs import Diff, diff_between
from twoarm.mining.hindsight import Hindsight
from twoarm.mining.history import Change
from twoarm.mining.quotes import Texts, quote_in
from twoarm.mining.reasons import SOURCE_FLAGS, VALIDATION_SCREENS, Dropped
from twoarm.mining.sources import Account
from twoarm.mining.statement import is_empty, is_thin, solution_in
from twoarm.repository.git import Repository
from twoarm.repository.trees import Tree, changes_between
from twoarm.scoring.paths import PathRules
from twoarm.study.study import BuiltInPatterns, Study
from twoarm.study.tasks import Decisions, Task, TaskStore
from twoarm.study.workbench import Workbench
from twoarm.toolchains.test_files import is_inside


@dataclass(frozen=True)
class Screened:
    task: Task
    statement: str  # the user's, if they edited it
    dropped: Dropped | None


class Screens:
    def __init__(self, study: Study, repository: Repository, rules: PathRules, hindsight: Hindsight) -> None:
        self._repository, self._rules, self._hindsight = repository, rules, hindsight
        self._settings, self._folder = study.settings.mining, study.settings.folder
        self._store = store = TaskStore(study)
        self._decisions = Decisions(study)
        kept = store.edited() | store.frozen()
        self._kept = {task.id: task for task in store.all() if task.id in kept} if kept else {}

    def needs_diff(self, change: Change, kind: str, source: Sequence[str]) -> bool:
        """Reading diffs is the slow part. A feature's is not needed to judge the fixes before it."""
        is_excluded = len(source) > self._settings.max_files or (self._settings.fixes_only and kind == "feature")
        return bool(source) and (not is_excluded or bool(self._decisions.about(self._store.id_of(change.commit.id))))

    def shape(self, change: Change, paths: Sequence[str]) -> Dropped | None:
        """What no decision of the user's can mend."""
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

    def judge(self, change: Change, account: Account, paths: Sequence[str], diff: Diff) -> Screened:
        task_id = self._store.id_of(change.commit.id)
        text, source, evidence = account.statement.text, account.statement.source, dict(account.flags)
        if kept := self._kept.get(task_id):
            text, source = self._store.statement(task_id), kept.statement_source
            evidence = {flag: why for flag, why in kept.evidence.items() if flag in SOURCE_FLAGS}
        overruled = self._decisions.overruled(task_id)
        raised = {"duplicate", *VALIDATION_SCREENS}  # only validation shows these
        dropped = self.shape(change, paths)
        for found in () if dropped else self._rejections(change, account.kind, text, paths, diff, evidence):
            if found.reason not in overruled:
                dropped = found
                break
            raised.add(found.reason)
        if why := self._decisions.rejection(task_id):
            dropped = Dropped("rejected_by_user", why)
        if waived := sorted(overruled & {*raised, *evidence}):
            evidence = {flag: why for flag, why in evidence.items() if flag not in waived}
            evidence["overruled"] = ", ".join(waived)
        task = Task(
            id=task_id,
            commit=change.commit.id,
            base=change.base,
            merged_at=change.commit.date,
            title=account.title,
            statement_source=source,
            flags=tuple(sorted(evidence)),
            evidence=evidence,
            edits=() if dropped else diff.edits,
        )
        return Screened(task, text, dropped)

    def _rejections(
        self, change: Change, kind: str, text: str, paths: Sequence[str], diff: Diff, flags: dict[str, str]
    ) -> Iterator[Dropped]:
        """Hard evidence rejects. A guess goes into `flags`."""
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
        yield from screen_statement(text, diff, lambda: self._texts(change, source, paths), flags)
        if second := self._hindsight.second_fix_of(change, diff):
            flags["fixed_again"] = f"{second.id}: {second.subject}"

    def _texts(self, change: Change, source: Sequence[str], paths: Sequence[str]) -> Texts:
        repository = self._repository
        base, fixed = repository.tree(change.base), repository.tree(change.commit.id)
        tests = [path for path in paths if path in self._rules.tests]
        sides = ((base, source), (fixed, source), (fixed, tests))
        return Texts(*(list(repository.texts(tree, names).values()) for tree, names in sides))


def screen_statement(
    text: str, diff: Diff, read_texts: Callable[[], Texts], flags: dict[str, str]
) -> Iterator[Dropped]:
    if is_empty(text):
        yield Dropped("empty_statement")
    quote = quote_in(text, diff, read_texts)
    if quote and quote.is_certain:
        yield Dropped("statement_quotes_fix", quote.line)
    elif sign := f"`{quote.line}`, which the fix adds" if quote else solution_in(text):
        flags["statement_describes_fix"] = f"It has {sign}."
    if is_thin(text):
        flags["thin_statement"] = "It has only a few words."


WORDING_REASONS = ("empty_statement", "statement_quotes_fix")
_WORDING_FLAGS = ("statement_describes_fix", "thin_statement")


def screen_wording(
    repository: Repository, rules: PathRules, task: Task, text: str, trees: tuple[Tree, Tree], overruled: set[str]
) -> Screened:
    """`trees` are the base and the fixed one. What other screens found stays as it is."""
    (base, fixed), changes = trees, changes_between(*trees)
    source, tests = [path for path in changes if rules.is_counted(path)], [p for p in changes if p in rules.tests]
    diff, sides = diff_between(repository, base, fixed, source), ((base, source), (fixed, source), (fixed, tests))
    texts = Texts(*(list(repository.texts(*side).values()) for side in sides))
    evidence = {flag: why for flag, why in task.evidence.items() if flag not in _WORDING_FLAGS}
    rejections = list(screen_statement(text, diff, lambda: texts, evidence))
    if waived := overruled & {*evidence, *(each.reason for each in rejections)}:
        waived.update(filter(None, evidence.get("overruled", "").split(", ")))
        evidence = {flag: why for flag, why in evidence.items() if flag not in waived}
        evidence["overruled"] = ", ".join(sorted(waived))
    flags = {*task.flags} - {*task.evidence} | {*evidence}
    task = task.model_copy(
        update={"edits": task.edits or diff.edits, "evidence": evidence, "flags": tuple(sorted(flags))}
    )
    return Screened(task, text, next((each for each in rejections if each.reason not in overruled), None))


def screen_stored(workbench: Workbench, task: Task) -> Screened:
    study, repository, store = workbench.study, workbench.repository, TaskStore(workbench.study)
    base = repository.tree(task.base, task.validation.submodules if task.validation else ())
    fixed = repository.apply(base, (store.folder(task.id) / "reference.patch").read_bytes())
    rules, overruled = study.path_rules(BuiltInPatterns()), Decisions(study).overruled(task.id)
    rules = task.validation.path_rules(rules) if task.validation else rules
    return screen_wording(repository, rules, task, store.statement(task.id), (base, fixed), overruled)


def refuse_unfair_edits(workbench: Workbench, tasks: Iterable[Task]) -> None:
    store = TaskStore(workbench.study)
    edited = store.edited()
    for task in tasks:
        if task.id in edited and (dropped := screen_stored(workbench, task).dropped):
            found = f" It has `{dropped.detail}`." if dropped.detail else ""
            keeping = f" To keep it as it is, run `twoarm mine`, then `twoarm tasks accept {task.id} --reason TEXT`."
            raise Refused(
                f"{store.folder(task.id) / 'statement.md'} was edited, and now fails the screen {dropped.reason}."
                f"{found} Reword it.{keeping * (task.id not in store.frozen())}"
            )
