"""Tells how hidden tests fail on the base as a reporter would: the few lines that lead to a failure, and its error.

Tests' names and comments stay hidden, and so do the cases that differ from a shown one only in their numbers and words.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from twoarm.core.text import printable
from twoarm.mining.fix import strings, without_text
from twoarm.mining.validation.excerpts import Clues, TestText
from twoarm.mining.validation.written_tests import WrittenTests

_LONGEST_CODE, _LONGEST_ERROR, _MOST_ERROR_LINES = 1500, 700, 12
_MOST_CASES, _LONGEST_WHOLE = 8, 4000
_HANGS = "It never returns, or it ends the process."
_DIFFERS_BY_RUN = re.compile(r" at 0x[0-9a-f]+|\b0x(?:c0|7f)[0-9a-f]{8,10}\b| id='\d{9,}'| \[recovered.*?\]")
_SHOWS_CALL = re.compile(r"\A.*\w\([^)\n]")  # an error that tells its input needs no code
_CASE_VALUE = re.compile(r"^    with (\w+ = .*)", re.M)
_NEXT_ERROR = re.compile(r"^(?= *\w+_test\.go:\d+: )", re.M)  # a Go test goes on after one
_USED = re.compile(r"\w+(?=\(|: |=[^=])|(?<=\.)[A-Za-z]\w*")  # what is called, read or given by name
# The error ends where a stack or the runner's advice begins.
_AFTER_ERROR = re.compile(r"\n\s*(?:at \S|goroutine \d|Use -v+ to|\.\.\.Full output|Full diff:|Test:\s|Diff:|--- FAIL)")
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

    @cached_property
    def _essence(self) -> tuple[str, str]:
        """Its file's path, and its check with what it works on: its values, or else its set-up."""
        if not (file := self.file):
            return "", self.error
        own = file.check_at(self.line)
        lines = own if self.values else [n for n in self.lines if n in own or not file.is_check(n)]
        return file.path, "\n".join([*self.values, file.text(lines)])

    @cached_property
    def uses(self) -> set[str]:
        """The functions, attributes and options that it uses."""
        return set(_USED.findall(without_text(*self._essence)))

    @cached_property
    def form(self) -> str:
        """Its code, less which numbers and words it has."""
        path, code = self._essence
        for found in reversed(list(strings(path, code))):
            code = code[: found.start()] + re.sub(r"[^\W\d]+", "a", found[0]) + code[found.end() :]
        return re.sub(r"(.+?)\1+", r"\1", re.sub(r"\d+", "9", " ".join(code.split()))[:_LONGEST_CODE])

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

    def covers(self, case: Case) -> bool:
        return any(case.form == each.form for each in self.cases)

    def knows(self, case: Case) -> bool:
        """Whether the case uses nothing new."""
        return bool(self.cases) and case.uses <= set().union(*(each.uses for each in self.cases))


def observe(tests: WrittenTests, failures: Sequence[tuple[str, str | None]]) -> Observation:
    """One case of each form, from tests with their messages on the base. One that hung has None."""
    found, hides_one = Observation(), False
    for test, message in failures:
        cases, before = list(_cases_of(tests, test, message)), len(found.cases)
        for case in cases:
            hides_one |= found.covers(case)
            found.cases += [] if found.covers(case) else [case]
        if before and (len(found.cases) > _MOST_CASES or len(told(tests, found.cases)) > _LONGEST_WHOLE):
            del found.cases[before:]
            cases = []
        found.unshown += [] if cases else [test]
    del found.cases[_MOST_CASES:]
    # An answer should not pass by copying the examples, so one that uses nothing new stays hidden.
    if not hides_one and len(found.cases) > 1 and Observation(found.cases[:-1]).knows(found.cases[-1]):
        found.cases.pop()
    return found


def told(tests: WrittenTests, cases: Sequence[Case]) -> str:
    """The cases as paragraphs of a statement."""
    paragraphs, defined = [], set[str]()
    for index, case in enumerate(cases):
        earlier = [each for each in cases[:index] if case.is_beside(each)]
        seen = {n for each in earlier for n in each.lines}
        code = (
            "\n".join([*case.values, case.file.text([n for n in case.lines if n not in seen])]).strip("\n")
            if case.file
            else ""
        )
        definitions = [case.file.text(each) for each in case.file.definitions_for(code, case.line)] if case.file else []
        code = "\n\n".join([*(each for each in definitions if each not in defined), code])
        defined.update(definitions)
        lead = "In the same way" if earlier else "Another case" if index else "One case in which it goes wrong"
        lead = lead if case.error else "This should hold too"
        paragraphs += [f"{lead}:", _fenced(code)] if code else []
        paragraphs += ["Today that gives:" if code else f"{lead} today:", _fenced(case.error)] if case.error else []
    text = "\n\n".join(paragraphs)
    # A title is prose, which the code may well have. A function's name is not.
    names = {
        each.name
        for case in cases
        for each in tests.definitions_of(case.test)
        if re.fullmatch(r"(?i)test\w+", each.name)
    }
    return re.sub(rf"\b(?:{'|'.join(names)})\b", "example", text) if names else text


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
    clues = Clues(re.sub(r"\A\w+/", "", test.partition("::")[2]), error)
    lines = file.with_one_row(file.leading_to(line), clues)
    if len(file.text(lines)) > _LONGEST_CODE and not _SHOWS_CALL.search(error) and re.search(r"[\"'].*[\"']", error):
        lines = file.check_at(line)  # the error has the values
    if not values and file.is_in_loop(line) and (row := file.row_around(line, clues)):
        opening = file.lines[file.table_of(row).start].strip()
        # A helper that makes the tests is given what they test.
        values = [f"// In {opening}"] * bool(re.match(r"\w+\(", opening))
        values += [f"// With the case {' '.join(file.text(row).split()).rstrip(',')}"]
    return Case(test, error, file, line, lines, values) if lines and len(file.text(lines)) <= _LONGEST_CODE else None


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
    # A helper's frame is of use only if the test's own is missing.
    yield from sorted(
        frames, key=lambda frame: not any(frame[0].lines[frame[1]].strip() in each.text for each in written)
    )
    for each in written[:1]:  # a hang has no frame, nor has every runner's report
        file, start = tests.text_in(each.path), tests.files[each.path].partition(each.text)[0].count("\n")
        lines = [n for n in range(start, start + each.text.count("\n") + 1) if file.lines[n]]
        checks = list(filter(file.is_check, lines))
        likely = [n for n in checks if n in file.added] or checks or lines[-1:]
        if len(likely) == 1 or not message:
            yield file, likely[0]
