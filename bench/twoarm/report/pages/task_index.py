"""The last section of report.html: every task with each arm's results, and the ways to filter and sort them."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import pandas as pd

from twoarm.core.text import counted
from twoarm.report.numbers.arms import Analysis
from twoarm.report.pages.wording import words

PAGES_FOLDER = "tasks"
Result = Literal["resolved", "false", "unresolved", "missing"]
RESULTS: dict[Result, tuple[str, str]] = {  # each with its sign and its name
    "resolved": ("\N{CHECK MARK}", "Resolved"),
    "false": ("!", 'False "fixed"'),
    "unresolved": ("\N{MULTIPLICATION SIGN}", "Unresolved"),
    "missing": ("?", "Missing"),
}
_FILTERS = ("outcome", "disagreement", "check", "flag", "project")


class TaskLabel(NamedTuple):
    """What the index says of a task, beside its results."""

    title: str = ""
    project: str = ""
    flags: Sequence[str] = ()


class TrialCell(NamedTuple):
    """One trial as the index shows it."""

    repeat: int
    result: Result
    is_analysed: bool
    checks: Mapping[str, bool | None]
    flags: Sequence[str]


class Tag(NamedTuple):
    """Something that is true of a task, and that one of the filters can ask for."""

    filter: str
    value: str  # in the page's address
    label: str


@dataclass
class TaskRow:
    """One task, with each arm's trials. The control comes last."""

    id: str
    label: TaskLabel
    arms: Mapping[str, list[TrialCell]]

    @property
    def page(self) -> str:
        """Its page, relative to the report."""
        return f"{PAGES_FOLDER}/{self.id}.html"

    @property
    def flags(self) -> list[str]:
        return sorted({*self.label.flags, *(flag for arm in self.arms for flag in self.flags_of(arm))})

    def flags_of(self, arm: str) -> list[str]:
        """Those on any of the arm's trials."""
        return sorted({flag for cell in self.arms[arm] for flag in cell.flags})

    def answers(self, arm: str, check: str | None = None) -> list[bool]:
        """For the arm's trials in which it is known, whether the task was resolved, or else a check passed."""
        if check:
            return [passed for cell in self.arms[arm] if (passed := cell.checks[check]) is not None]
        return [cell.result == "resolved" for cell in self.arms[arm] if cell.result != "missing"]

    def checks_in_words(self, arm: str) -> str:
        """How many of the arm's checks passed, in all of its repeats."""
        answers = [passed for cell in self.arms[arm] for passed in cell.checks.values()]
        unknown = f", {answers.count(None)} unknown" if None in answers else ""
        return f"{answers.count(True)} of {counted(len(answers), 'check')} passed{unknown}"

    def shares(self, check: str | None = None) -> dict[str, float]:
        """The share of `answers` that are yes, for each arm that has any."""
        return {arm: sum(answers) / len(answers) for arm in self.arms if (answers := self.answers(arm, check))}

    def gap(self, check: str | None = None) -> float:
        """How far the arms' shares lie apart."""
        shares = self.shares(check).values()
        return max(shares, default=0) - min(shares, default=0)


@dataclass
class TaskIndex:
    """The tasks, first those on which the arms differ most. It is empty while trials are pending."""

    analysis: Analysis
    has_pages: bool
    rows: list[TaskRow] = field(default_factory=list)

    @classmethod
    def of(
        cls, analysis: Analysis, trials: pd.DataFrame, labels: Mapping[str, TaskLabel] = {}, has_pages: bool = False
    ) -> "TaskIndex":
        index = cls(analysis, has_pages)
        if analysis.pending:
            return index
        tasks = sorted({*labels, *trials["task"]})
        rows = {task: TaskRow(task, labels.get(task, TaskLabel()), {arm: [] for arm in index.arms}) for task in tasks}
        for task, arm, cell in _cells(trials, analysis.check_names):
            rows[task].arms[arm].append(cell)
        index.rows = sorted(rows.values(), key=index._disagreement, reverse=True)
        return index

    @property
    def arms(self) -> list[str]:
        return sorted(self.analysis.arms, key=lambda arm: arm == self.analysis.control)

    @property
    def legend(self) -> dict[Result, tuple[str, str]]:
        shown = {cell.result for row in self.rows for cells in row.arms.values() for cell in cells}
        return {result: RESULTS[result] for result in RESULTS if result in shown}

    @property
    def has_changed_tests(self) -> bool:
        return any("changed_tests" in row.flags for row in self.rows)

    @property
    def has_projects(self) -> bool:
        return len({row.label.project for row in self.rows}) > 1

    def choices(self) -> dict[str, Any]:
        """For the page's script: each filter's options with their rows, and each order's rows, as their numbers."""
        members: dict[Tag, list[int]] = {}
        has_projects = self.has_projects
        for number, row in enumerate(self.rows):
            projects = [Tag("project", row.label.project, row.label.project)] if has_projects else []
            for tag in {*self._tags(row), *projects}:
                members.setdefault(tag, []).append(number)
        tags = sorted(members, key=lambda tag: (_FILTERS.index(tag.filter), ":" in tag.value, tag.value))
        keys = [dict(self._sort_keys(row, has_projects)) for row in self.rows]
        orders = {order: sorted(range(len(keys)), key=[each[order] for each in keys].__getitem__) for order in keys[0]}
        return {"filters": [(*tag, members[tag]) for tag in tags], "orders": [(*at, orders[at]) for at in orders]}

    def _disagreement(self, row: TaskRow) -> tuple[float, float]:
        return row.gap(), sum(map(row.gap, self.analysis.check_names))

    def _tags(self, row: TaskRow) -> Iterator[Tag]:
        for arm, cells in row.arms.items():
            for result in {cell.result for cell in cells}:
                yield Tag("outcome", result, RESULTS[result][1])
                yield Tag("outcome", f"{arm}:{result}", f"{arm}: {RESULTS[result][1]}")
        shares, control = row.shares(), self.analysis.control
        if row.gap():
            yield Tag("disagreement", "differ", "The arms differ")
        elif len(shares) == len(row.arms):
            yield Tag("disagreement", "same", "The arms agree")
        for arm, share in shares.items():
            if share != shares.get(control, share):
                way = "more" if share > shares[control] else "less"
                yield Tag("disagreement", f"{arm}:{way}", f"{arm} resolved {way} than {control}")
            if 0 < share < 1:
                yield Tag("disagreement", "repeats", "An arm's repeats differ")
        for check in self.analysis.check_names:
            answers = Counter(answer for arm in row.arms for answer in row.answers(arm, check))
            applies = {"differs": row.gap(check), "failed": answers[False], "passed": answers[True]}
            labels = {"differs": "the arms differ", "failed": "failed in a trial", "passed": "passed in a trial"}
            yield from (Tag("check", f"{check}:{way}", f"{check}: {labels[way]}") for way in applies if applies[way])
        yield from (Tag("flag", flag, words(flag)) for flag in row.flags)

    def _sort_keys(self, row: TaskRow, has_projects: bool) -> Iterator[tuple[tuple[str, str], Any]]:
        """Each order's name in the address and its label, with the row's key. Rows with equal keys stay in place."""
        yield ("disagreement", "Disagreement"), 0
        yield ("task", "Task"), (row.label.title or row.id).casefold()
        shares = row.shares()
        for arm in row.arms:
            yield (f"outcome:{arm}", f"Outcome of {arm}"), shares.get(arm, math.inf)
        for check in self.analysis.check_names:
            passed = row.shares(check).values()
            yield (f"check:{check}", f"Check {check}"), sum(passed) / len(passed) if passed else math.inf
        yield ("flag", "Flags"), (-len(flags := row.flags), flags)
        if has_projects:
            yield ("project", "Project"), row.label.project


def _cells(trials: pd.DataFrame, checks: Sequence[str]) -> Iterator[tuple[str, str, TrialCell]]:
    columns = ["task", "arm", "repeat", "resolved", "claim", "analysed", "flags", *(f"check_{c}" for c in checks)]
    table = trials[columns].sort_values("repeat", kind="stable")
    values = table.astype(object).where(table.notna(), None).itertuples(index=False, name=None)
    for task, arm, repeat, resolved, claim, analysed, flags, *answers in values:
        passed = {check: None if each is None else bool(each) for check, each in zip(checks, answers, strict=True)}
        cell = TrialCell(repeat, _result(resolved, claim), analysed != 0, passed, flags.split(";") if flags else ())
        yield task, arm, cell


def _result(resolved: int | None, claim: str | None) -> Result:
    if resolved is None:
        return "missing"
    if resolved:
        return "resolved"
    return "false" if claim == "fixed" else "unresolved"
