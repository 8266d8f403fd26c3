"""What a model is asked about a task, in the words of templates/draft.md.jinja, and how its reply is read."""

import re
from collections.abc import Callable
from typing import NamedTuple

from twoarm.core.pages.environment import templates
from twoarm.core.storage import digest
from twoarm.core.text import printable
from twoarm.repository.trees import changes_between
from twoarm.study.context import StudyContext
from twoarm.study.study import BuiltInPatterns
from twoarm.study.tasks import Task, TaskStore, Validation
from twoarm.trials.checks.ask import fits, read_answer

_LINES_OF_CONTEXT = (25, 3)  # the first that fits
_MOST_TESTS = 20
_LONGEST_STATEMENT, _LONGEST_JUDGEMENT = 10_000, 1_500
_ANSWER_LINE = re.compile(r"^[ *_`#]*(?:final )?answer[ *_]*:.*", re.I | re.M)


class Prompt(NamedTuple):
    """A prompt, and the code that marks its parts. That is a digest of them, so none can hold it and close itself."""

    text: str
    code: str


def prompt_for(context: StudyContext, task: Task, checked: Validation) -> Prompt | None:
    """All that the model is told, or None if the task is too large to show whole."""
    template = templates("twoarm.review").get_template("draft.md.jinja")
    for lines in _LINES_OF_CONTEXT:
        material = _material(context, task, checked, lines)
        code = digest(material)[:16]
        if fits(text := template.render(material=material, code=code)):
            return Prompt(text, code)
    return None


def _material(context: StudyContext, task: Task, checked: Validation, lines: int) -> dict[str, str]:
    """What the model is shown, by title, with this many lines around each change."""
    repository, store = context.repository, TaskStore(context.study)
    base = repository.tree(task.base, checked.submodules)
    changes = changes_between(base, repository.apply(base, store.reference_patch(task.id, checked)))
    rules = checked.path_rules(context.study.project(task.project).path_rules(BuiltInPatterns()))

    def diff(is_wanted: Callable[[str], bool], lines: int) -> str:
        part = {path: blob for path, blob in changes.items() if is_wanted(path)}
        return repository.diff(base, part, f"--unified={lines}", "--find-renames").decode(errors="replace")

    failing = [f"{test}\n{checked.failures.get(test, '')}".strip() for test in checked.fail_to_pass[:_MOST_TESTS]]
    if more := checked.fail_to_pass[_MOST_TESTS:]:
        failing.append(f"And {len(more)} more.")
    material = {
        "WHAT ITS AUTHORS WROTE": store.statement_file(task.id).original,
        "THE CHANGE TO THE DOCUMENTS": diff(lambda path: rules.is_scored(path) and not rules.is_counted(path), 0),
        "THE FIX": diff(rules.is_counted, lines),
        "THE CHANGE TO THE TESTS": diff(lambda path: path in rules.tests, lines),
        "THE TESTS THAT FAIL BEFORE THE FIX": "\n\n".join(failing),
        "TESTS THAT DO NOT COUNT": "\n".join(sorted(checked.left_out)[:_MOST_TESTS]),
        "FACTS THAT THE REPORT MUST KEEP": task.additions.get("wording", ""),
    }
    return {title: text.replace("\r\n", "\n").strip() for title, text in material.items()}


class Reply(NamedTuple):
    """The parts of a model's answer. Those that it lacks are empty."""

    statement: str = ""
    is_fair: bool | None = None
    judgement: str = ""


def read_reply(text: str, code: str) -> Reply:
    """The last report that is marked with the prompt's code, which no quoted text can hold, and what follows it."""
    text = printable(text.replace("\r\n", "\n"))
    begin, end = (re.compile(rf"^[ *_`#]*{word} REPORT {code}[ *_`]*$", re.M) for word in ("BEGIN", "END"))
    *before, last = begin.split(text)
    report, *after = end.split(last, maxsplit=1)
    if not (before and after) or len(report) > _LONGEST_STATEMENT:
        return Reply()
    rest = after[0].strip().removeprefix("```\n")  # it may have put the report in a block of code
    return Reply(report.strip(), read_answer(rest), _ANSWER_LINE.sub("", rest).strip()[:_LONGEST_JUDGEMENT])
