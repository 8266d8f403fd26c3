"""Tells how hidden tests fail on the base as a reporter would: the few lines that lead to a failure, and its error.

Tests' names and comments stay hidden, and so does each case that is the twin of a shown one: it has the same form, and
its other numbers and words mean nothing to the fix.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath

from twoarm.core.text import printable
from twoarm.mining.fix import names_in, strings
from twoarm.mining.validation.excerpts import Clues, TestText
from twoarm.mining.validation.written_tests import WrittenTests

_LONGEST_CODE, _LONGEST_ERROR, _MOST_ERROR_LINES = 1500, 700, 12
_MOST_CASES, _LONGEST_WHOLE = 16, 6000
_MOST_ROWS, _LONGEST_FILE = 12, 600
_HANGS = "It never returns, or it ends the process."
_DIFFERS_BY_RUN = re.compile(
    r" at 0x[0-9a-f]+|\b0x(?:c0|7f)[0-9a-f]{8,10}\b| id='\d{9,}'| \[recovered.*?\]|/pytest-of-\w+/pytest-\d+/\w+"
    r"|\x1b\[[\d;]*m"
)
_SHOWS_CALL = re.compile(r"\A.*\w\([^)\n]")  # an error that tells its input needs no code
_CASE_VALUE = re.compile(r"^    with (\w+ = .*)", re.M)
_NEXT_ERROR = re.compile(r"^(?= *\w+_test\.go:\d+: )", re.M)  # a Go test goes on after one
_LONG_NUMBER = re.compile(r"\d{10,}")  # near some limit, as a rule
# The error ends where a stack or the runner's advice begins.
_AFTER_ERROR = re.compile(
    r"\n\s*(?:at \S|goroutine \d|Use -v+ to|\.\.\.Full output|Full diff:|Test:\s|Diff:|--- FAIL|Error\n)"
)
_BEFORE_ERROR = re.compile(
    r"\A(?:(?:\s*(?:=== |--- FAIL|# |Error Trace:).*\n)+|\s*\S+\.go:\d+(?::\d+)?:|\s+)+"
    r"|\A(?s:.*)Traceback(?s:.*)\n(?:E +)?(?=[\w.]+(?:Error|Exception)\b)"
)


@dataclass(frozen=True)
class Case:
    """One check of a test, with the lines that lead to it. One that the base never reached has no error."""

    test: str
    error: str
    file: TestText | None = None
    line: int = 0
    lines: Sequence[int] = ()
    values: Sequence[str] = ()  # of its row or its parameters
    row: range | None = None  # in its table

    @cached_property
    def _essence(self) -> tuple[str, str]:
        """Its file's path, and its check with what it works on: its values, or else its set-up."""
        if not (file := self.file):
            return "", self.error
        own = file.check_at(self.line)
        lines = own if self.values else [n for n in self.lines if n in own or not file.is_check(n)]
        return file.path, "\n".join([*self.values, file.text(lines)])

    @cached_property
    def words(self) -> set[str]:
        return {word.lower() for word in names_in(self._essence[1])}

    @cached_property
    def form(self) -> str:
        """Its code, less which letters and digits it has. Capitals, zeros and very long numbers still count."""
        path, code = self._essence
        for found in reversed(list(strings(path, code))):
            code = code[: found.start()] + re.sub("[A-Z]", "A", re.sub("[a-z]", "a", found[0])) + code[found.end() :]
        code = re.sub(r"[1-9]\d*", "9", _LONG_NUMBER.sub("long", " ".join(code.split())))
        return re.sub(r"(.+?)\1+", r"\1", code[:_LONGEST_CODE])

    def is_beside(self, other: "Case") -> bool:
        """Whether both are in the same test as it is written."""
        if not self.file or not other.file or self.file.path != other.file.path:
            return False
        return other.line in (self.file.test_around(self.line) or ())


@dataclass
class Observation:
    """The cases that a statement shows, and the tests of which it could not show enough."""

    cases: list[Case] = field(default_factory=list)
    unshown: list[str] = field(default_factory=list)


def observe(tests: WrittenTests, failures: Sequence[tuple[str, str | None]]) -> Observation:
    """The cases that are no twins, from tests with their messages on the base. One that hung has None."""
    found, failing = Observation(), list[Case]()

    def show(cases: Sequence[Case]) -> bool:
        """Adds the cases of one test, if there is room for them all. The first test takes what room there is."""
        shown = list(found.cases)
        for case in cases:
            alike = [each.words for each in shown if each.form == case.form]
            shown += [case] if not alike or (case.words & tests.telling_words).difference(*alike) else []
        while len(shown) > max(1, len(found.cases)) and _is_too_much(tests, shown):
            if found.cases:
                return False
            shown.pop()
        found.cases = shown
        return True

    for test, message in failures:
        cases = list(_cases_of(tests, test, message))
        failing += cases
        found.unshown += [] if cases and show(cases) else [test]
    # A loop stops at its first failure, and a row that passes today may rule out a fix that fits the others.
    for case in {(each.test.partition("::")[0], each.line): each for each in found.cases if each.error}.values():
        for other in _other_rows(case, failing):
            show([other])
    return found


def told(tests: WrittenTests, cases: Sequence[Case]) -> str:
    """The cases as paragraphs of a statement."""
    paragraphs, defined, cases = list[str](), set[str](), _joined(cases)
    for index, case in enumerate(cases):
        earlier = [each for each in cases[:index] if case.is_beside(each)]
        seen = {n for each in earlier for n in each.lines}
        own = case.file.text([n for n in case.lines if n not in seen]) if case.file else ""
        is_same = bool(earlier) and not case.error and earlier[-1].values == case.values
        code = "\n".join([*(() if is_same else case.values), own]).strip("\n")
        definitions = case.file.definitions_for(code, case.line) if case.file else []
        code = "\n\n".join([*(each for each in definitions if each not in defined), code])
        defined.update(definitions)
        if case.error:
            lead = "In the same way" if earlier else "Another case" if index else "One case in which it goes wrong"
            paragraphs += [f"{lead}:", _fenced(code), "Today that gives:"] if code else [f"{lead} today:"]
            paragraphs.append(_fenced(case.error))
        elif code:
            paragraphs += ["This should hold too:", _fenced(code)]
    text = "\n\n".join(paragraphs)
    for path, content in tests.data.items():
        if len(content) <= _LONGEST_FILE and _is_named(path, text):
            text += f"\n\nThe file `{'/'.join(path.split('/')[-2:])}` holds:\n\n{_fenced(content.rstrip())}"
    # A title is prose, which the code may well have. A function's name is not.
    names = {
        each.name
        for case in cases
        for each in tests.definitions_of(case.test)
        if re.fullmatch(r"(?i)test\w+", each.name)
    }
    return re.sub(rf"\b(?:{'|'.join(names)})\b", "example", text) if names else text


def _is_too_much(tests: WrittenTests, cases: Sequence[Case]) -> bool:
    return len(_joined(cases)) > _MOST_CASES or len(told(tests, cases)) > _LONGEST_WHOLE


def _joined(cases: Sequence[Case]) -> list[Case]:
    """The cases, with one in place of each run of further checks in the same test."""
    joined: list[Case] = []
    for case in cases:
        last = joined[-1] if joined else None
        if last and not (last.error or case.error) and case.is_beside(last) and case.values == last.values:
            joined[-1] = replace(last, lines=sorted({*last.lines, *case.lines}))
        else:
            joined.append(case)
    return joined


def _is_named(path: str, code: str) -> bool:
    """Whether code has a file's name, or imports it or its folder."""
    file = PurePosixPath(path)
    imported = rf"""\./(?:\S*/)?(?:{re.escape(file.stem)}|{re.escape(file.parent.name)}/?)["']"""
    return file.name in code or bool(re.search(imported, code))


def _other_rows(case: Case, failing: Sequence[Case]) -> Iterator[Case]:
    """The rows that the fix adds to a case's table, and that were not seen to fail."""
    if not (file := case.file) or not case.row:
        return
    failed = {each.row for each in failing if each.file is file}
    rows = [row for row in file.rows_beside(case.row) if file.is_new(row) and row not in failed]
    if case.row.start in case.lines:
        others = [n for n in case.lines if n not in case.row]
        yield from (replace(case, error="", lines=sorted([*others, *row]), row=row) for row in rows)
    elif rows:  # each runs by itself, so these pass today, and there is no failure to keep hidden
        yield replace(case, error="", values=[_as_value(file, row) for row in rows[:_MOST_ROWS]])


def _as_value(file: TestText, row: range) -> str:
    mark = "#" if file.path.endswith(".py") else "//"
    return f"{mark} With the case {' '.join(file.text(row).split()).rstrip(',')}"


def _cases_of(tests: WrittenTests, test: str, message: str | None) -> Iterator[Case]:
    """A test's failures, and then its later new checks. There are none if the first cannot be told briefly."""
    whole = _DIFFERS_BY_RUN.sub("", message or "")
    parts = [part for part in _NEXT_ERROR.split(whole) if _error_in(part)] or [""]
    cases = []
    for part in parts[: 4 * _MOST_CASES]:
        error = _HANGS if message is None else _error_in(part)
        place = next(_places(tests, test, part), None)
        if not error:
            return
        if case := place and _case_at(test, error, *place, _CASE_VALUE.findall(part)):
            cases.append(case)
        elif _SHOWS_CALL.search(error):
            cases.append(Case(test, error))
    yield from cases
    if cases and (last := cases[-1]).file:
        later = (_case_at(test, "", last.file, line, last.values) for line in last.file.checks_after(last.line))
        yield from filter(None, later)


def _case_at(test: str, error: str, file: TestText, line: int, values: Sequence[str]) -> Case | None:
    clues = Clues("\n".join(values) or re.sub(r"\A\w+/", "", test.partition("::")[2]), error)
    lines = file.leading_to(line)
    row = file.failing_row(lines, line, clues)
    if row and row.start in lines:
        others = {n for each in file.rows_beside(row) if each != row for n in each}
        lines = [n for n in lines if n not in others]
    if len(file.text(lines)) > _LONGEST_CODE and not _SHOWS_CALL.search(error) and re.search(r"[\"'].*[\"']", error):
        lines = file.check_at(line)  # the error has the values
    if row and row.start not in lines and not values:
        opening = file.lines[file.table_of(row).start].strip()
        # A helper that makes the tests is given what they test.
        values = [*[f"// In {opening}"] * bool(re.match(r"\w+\(", opening)), _as_value(file, row)]
    is_brief = lines and len(file.text(lines)) <= _LONGEST_CODE
    return Case(test, error, file, line, lines, values, row) if is_brief else None


def _error_in(message: str) -> str:
    error = _AFTER_ERROR.split(_BEFORE_ERROR.sub("", message), maxsplit=1)[0]
    error = "\n".join([line.rstrip() for line in error.split("\n") if line.strip()][:_MOST_ERROR_LINES])
    return error if len(error) <= _LONGEST_ERROR else f"{error[:_LONGEST_ERROR]}..."


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{printable(text)}\n{fence}"


def _places(tests: WrittenTests, test: str, message: str) -> Iterator[tuple[TestText, int]]:
    """The lines at which the test may have failed, the likeliest first."""
    written = tests.definitions_of(test)
    paths = [each.path for each in written] or sorted(tests.modules, key=lambda path: not test.startswith(path))
    frames = [
        (file, int(number) - 1)
        for path in paths
        for number in re.findall(rf'(?<![\w.-]){re.escape(posixpath.basename(path))}(?::|", line )(\d+)', message)
        if path in tests.files and 0 < int(number) <= len((file := tests.text_in(path)).lines)
        if file.lines[int(number) - 1]
    ]
    own = [frame for frame in frames if any(frame[0].lines[frame[1]].strip() in each.text for each in written)]
    yield from own
    if message and not frames and re.match(r".+\.py::\w+::", test):
        return  # it may be inherited from another file, and what has its name here is another class's
    for each in written[:1]:  # a hang has no frame, nor has every runner's report, and Go's may be a helper's alone
        file, start = tests.text_in(each.path), tests.files[each.path].partition(each.text)[0].count("\n")
        lines = [n for n in range(start, start + each.text.count("\n") + 1) if file.lines[n]]
        checks = list(filter(file.is_check, lines))
        likely = [n for n in checks if n in file.added] or checks or ([] if frames else lines[-1:])
        if len(likely) == 1 or (likely and not message):
            yield file, likely[0]
        elif best := file.best_row([range(n, n + 1) for n in likely], Clues("", message)):
            yield file, best.start
    yield from frames
