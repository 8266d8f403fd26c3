"""Screens a statement against its task's stored patch, for when history is not being read."""

from collections.abc import Iterable

from twoarm.core.errors import Refused
from twoarm.mining.diffs import diff_between
from twoarm.mining.quotes import Texts
from twoarm.mining.screen import Screened, screen_statement
from twoarm.repository.git import Repository
from twoarm.repository.trees import Tree, changes_between
from twoarm.scoring.paths import PathRules
from twoarm.study.decisions import Decisions
from twoarm.study.study import BuiltInPatterns
from twoarm.study.tasks import Task, TaskStore
from twoarm.study.workbench import Workbench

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
