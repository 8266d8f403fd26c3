"""Tells one failure of a hidden test as a reporter would: the few lines that lead to it, and the error.

It leaves out the test's name, its comments, its other cases and all that comes after the line that fails.
"""

import posixpath
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import pairwise
from textwrap import dedent
from typing import NamedTuple

from twoarm.core.text import printable
from twoarm.mining.fix import indent_of, names_in, strings, without_comments
from twoarm.mining.validation.written_tests import WrittenTests

_LONGEST_CODE, _LONGEST_ERROR, _MOST_ERROR_LINES = 1500, 700, 12
_FEW_LINES = 15
_OPENS_TEST = re.compile(
    r"(?:@(?s:.*?)\n)?\s*(?:(?:\w+ )*(?:def|func|fn|fun|void) |TEST\w*\(|(?:await )?(?:t\.)?(?:it|test)[.(])"
)
_OPENS_BLOCK = re.compile(r"\s*(?:(?:async )?(?:for|if|with|while|try|switch)\b|t\.Run\(|.*\.forEach\()")
_OPENS_LOOP = re.compile(r"^\s*(?:async )?for\b|\.forEach\(", re.M)
_NAMES_CASE = re.compile(r"\s*(?:t\.Run\(|with \w+\.(?:subTest|test)\()")
_GOES_ON = re.compile(r"\s*(?:[)\]}.]|(?:else|elif|except|finally)\b)")
_ASSERTION = re.compile(r"(?m)^\s*(?:await )?(?:assert|self\.assert|expect|require\.|t\.assert)")
_PLAIN_CHECK = re.compile(r"\s*if [^;]*\{\s*t\.(?:Error|Fatal)f?\(.*\)\s*\}\s*|\s*t\.(?:Parallel|plan)\(.*")
_ASSIGNED = re.compile(
    r"(?m)^\s*(?:(?:const|let|var) )?([\w, {}]+?)(?:: [^=\n]+)? :?= |\b(?:as|def|class|function|var|let) (\w+)"
)
_ROW = re.compile(r"""\s*[({\["'`]""")
_SHOWS_CALL = re.compile(r"\A.*\w\([^)\n]")  # an error that tells its input needs no code
_VALUE = re.compile(r"""(["'`])(.+?)\1|(\d+)""")
_CASE_VALUE = re.compile(r"^    with (\w+ = .*)", re.M)
# The error ends where a stack, the next error or the runner's advice begins.
_AFTER_ERROR = re.compile(
    r"\n\s*(?:at \S|goroutine \d|\w+_test\.go:\d+|Use -v+ to|\.\.\.Full output|Full diff:|Test:\s|Diff:|--- FAIL)"
)
_BEFORE_ERROR = re.compile(
    r"\A(?:(?:\s*(?:=== |--- FAIL|# |Error Trace:).*\n)+|\s*\S+\.go:\d+(?::\d+)?:|\s+)+"
    r"|\A(?s:.*)Traceback(?s:.*)\n(?:E +)?(?=[\w.]+(?:Error|Exception)\b)"
)


class _Clues(NamedTuple):
    """What tells which row of a table failed."""

    name: str
    error: str


def observed_failure(tests: WrittenTests, test: str, message: str, has_hung: bool = False) -> str | None:
    """A paragraph for a statement, from a test's message on the base. None if it would be long or say nothing."""
    message = re.sub(r" at 0x[0-9a-f]+| \[recovered.*?\]", "", message)
    error = "It never returns, or it ends the process." if has_hung and "panic" not in message else _error_in(message)
    code = _code_of(tests, test, message)
    for name in {each.name for each in tests.definitions_of(test)}:
        code, error = (
            re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "example", text) if "est" in name else text
            for text in (code, error)
        )
    if not error or len(code) > _LONGEST_CODE:
        return None
    if not code:
        return f"One way in which it goes wrong today:\n\n{_fenced(error)}" if _SHOWS_CALL.search(error) else None
    return f"One case in which it goes wrong:\n\n{_fenced(code)}\n\nToday that gives:\n\n{_fenced(error)}"


def _error_in(message: str) -> str:
    error = _AFTER_ERROR.split(_BEFORE_ERROR.sub("", message), maxsplit=1)[0]
    error = "\n".join([line.rstrip() for line in error.split("\n") if line.strip()][:_MOST_ERROR_LINES])
    return error if len(error) <= _LONGEST_ERROR else f"{error[:_LONGEST_ERROR]}..."


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{printable(text)}\n{fence}"


def _code_of(tests: WrittenTests, test: str, message: str) -> str:
    """The test's lines up to the one that fails, after the values of its case."""
    if not (place := next(_places(tests, test, message), None)):
        return ""
    file, line = place
    clues = _Clues(re.sub(r"\A\w+/", "", test.partition("::")[2]), _error_in(message))
    shown = file.leading_to(line)
    if _OPENS_LOOP.search(file.text(shown)):
        shown = file.with_one_row(shown, clues)
    values = _CASE_VALUE.findall(message)
    if not values and file.is_in_loop(line):  # its table is outside it
        row = file.row_around(line, clues)
        values = [f"// With the case {' '.join(file.text(row).split()).rstrip(',')}"] if row else []
    return "\n".join([*values, file.text(shown)])


def _places(tests: WrittenTests, test: str, message: str) -> Iterator[tuple["_TestFile", int]]:
    """The lines at which the test may have failed, the likeliest first."""
    written = tests.definitions_of(test)
    paths = [each.path for each in written] or sorted(tests.modules, key=lambda path: not test.startswith(path))
    files = {path: _TestFile(path, tests.files[path], tests.added_lines(path)) for path in paths if path in tests.files}
    frames = [
        (file, int(number) - 1)
        for path, file in files.items()
        for number in re.findall(rf'(?<![\w.-]){re.escape(posixpath.basename(path))}(?::|", line )(\d+)', message)
        if 0 < int(number) <= len(file.lines) and file.lines[int(number) - 1].strip()
    ]
    # A helper's frame is of use only if the test's own is missing.
    yield from sorted(
        frames, key=lambda frame: not any(frame[0].lines[frame[1]].strip() in each.text for each in written)
    )
    for each in written[:1]:  # a hang has no frame, nor has every runner's report
        start = tests.files[each.path].partition(each.text)[0].count("\n")
        lines = [n for n in range(start, start + each.text.count("\n") + 1) if files[each.path].lines[n].strip()]
        checks = [n for n in lines if _ASSERTION.match(files[each.path].lines[n])]
        new = [n for n in checks if n in files[each.path].added]
        if len(new or checks) <= 1 or not message:
            yield files[each.path], (new or checks or lines[-1:])[0]


def _note_use(statement: str, needed: set[str]) -> None:
    """Adds the names that a statement uses. One that it only sets is not needed before it."""
    target, _, value = statement.partition(" = ")
    needed |= names_in(statement)
    needed -= {target} - names_in(value)


class _TestFile:
    """A test file without its comments, cut into statements by indentation. Lines are counted from 0."""

    def __init__(self, path: str, text: str, added: set[int]) -> None:
        self.added = added  # by the fix
        code = without_comments(path, text)
        self.lines = [line.rstrip() for line in code.split("\n")]
        self._in_string: set[int] = set()
        for found in (found for found in strings(path, code) if "\n" in found[0]):
            first = code.count("\n", 0, found.start())
            self._in_string.update(range(first + 1, first + 1 + found[0].count("\n")))

    def text(self, lines: Sequence[int]) -> str:
        return dedent("\n".join(self.lines[n] for n in lines if self.lines[n] or n in self._in_string))

    def leading_to(self, line: int) -> list[int]:
        """The lines of a test that set up a statement, and that statement."""
        test = self._test_around(line)
        if test is None or line not in self._inside(test, line):  # in a helper, an import or a test of one line
            return [] if test else [line]
        local = names_in(*("".join(found) for found in _ASSIGNED.findall(self.text(test))))
        # Any call may have an effect that its names do not show, so only a long test loses more than its idle checks.
        whole = self._pruned(self._inside(test, line), line, local, set(local))
        return whole if len(whole) <= _FEW_LINES else self._pruned(self._inside(test, line), line, local, set())

    def is_in_loop(self, line: int) -> bool:
        """Whether the line's test is made in a loop, or once for each row of a table."""
        test = self._test_around(line)
        return test is not None and any(
            _OPENS_LOOP.search(self.lines[each.start]) or ".each" in self.lines[each.start]
            for each in self._around(line)
            if each.start <= test.start
        )

    def with_one_row(self, shown: list[int], clues: _Clues) -> list[int]:
        """The lines, with only that row of a table which fails."""
        rows = [row for row in self.rows(range(shown[0], shown[-1] + 1)) if row.start in shown]
        loop = max(n for n in shown if _OPENS_LOOP.search(self.lines[n]))
        body = next((n for n in shown if n >= loop and self.lines[n].endswith((":", "{"))), loop)
        rows = [row for row in rows if row.start < body]
        best = self.best_row(rows, clues)
        others = {
            n
            for row in rows
            if best and row != best and self._indent(row.start) == self._indent(best.start)
            for n in row
        }
        return [n for n in shown if n not in others]

    def rows(self, lines: range) -> Iterator[range]:
        """The outermost items of lists."""
        for each in self._statements(lines):
            if _ROW.match(self.lines[each.start]) and self.text(each).endswith(","):
                yield each
            else:
                # A table may follow its type, as in Go, where a line at the statement's own depth parts the two.
                yield from self.rows(range(each.start + 1, each.stop))

    def row_around(self, line: int, clues: _Clues) -> range | None:
        """The failing row of a table outside the line's test. Of two that are alike, it is the nearer."""
        test = self._test_around(line) or range(0)
        scopes = [range(len(self.lines)), *(each for each in self._around(line) if each.start <= test.start)]
        rows = [row for scope in reversed(scopes) for row in self.rows(scope) if row.start < line]
        return self.best_row(rows, clues)

    def best_row(self, rows: Sequence[range], clues: _Clues) -> range | None:
        """The row with most values that the case's name has, or else a new one with most that the error has."""

        def likeness(row: range) -> tuple[int, bool, int]:
            is_new = not self.added.isdisjoint(row)
            values = {text or number for _, text, number in _VALUE.findall(self.text(row)) if text or is_new}
            # Go writes a case's name with underscores.
            wholes = [rf"(?<![\w.:/-]){'[ _]'.join(map(re.escape, each.split(' ')))}(?![\w/-])" for each in values]
            in_name, in_error = (sum(bool(re.search(whole, clue)) for whole in wholes) for clue in clues)
            return in_name, is_new, 0 if in_name else in_error

        return max((row for row in rows if any(likeness(row)[:2])), key=likeness, default=None)

    def _pruned(self, block: range, line: int, local: set[str], needed: set[str]) -> list[int]:
        """Goes back from the line, and adds to `needed` the names that the kept statements use."""
        *earlier, last = [each for each in self._statements(block) if each.start <= line] or [range(line, line + 1)]
        inside, kept = self._inside(last, line), list(last)
        if _OPENS_BLOCK.match(self.text(last)) and line in inside:
            header = range(last.start, inside.start)
            closing = [n for n in range(inside.stop, last.stop) if re.fullmatch(r"\s*[)}\];]+", self.lines[n])][-1:]
            body = self._pruned(inside, line, local, needed)
            kept = body if _NAMES_CASE.match(self.text(last)) else [*header, *body, *closing]
        _note_use(self.text(kept), needed)
        for each in reversed(earlier):
            text = self.text(each)
            names, is_set_up = names_in(text), not (_ASSIGNED.match(text) or _ASSERTION.search(text))
            if not _PLAIN_CHECK.fullmatch(text) and (is_set_up or names & local & needed):
                kept = [*each, *kept]
                _note_use(text, needed)
        return kept

    def _test_around(self, line: int) -> range | None:
        return next((each for each in self._around(line) if _OPENS_TEST.match(self.text(each))), None)

    def _around(self, line: int) -> Iterator[range]:
        """The statements that hold a line, outermost first."""
        block = range(len(self.lines))
        while around := next((each for each in self._statements(block) if line in each), None):
            yield around
            block = self._inside(around, line)

    def _inside(self, statement: range, line: int) -> range:
        """The indented lines of a statement that lie with this one, between two at the statement's own depth."""
        edges = [n for n in statement if self._indent(n) <= self._indent(statement.start)]
        if line in edges:
            return range(0)
        return range(max(n for n in edges if n < line) + 1, min((n for n in edges if n > line), default=statement.stop))

    def _statements(self, block: range) -> Iterator[range]:
        depth = min((self._indent(n) for n in block if not _GOES_ON.match(self.lines[n])), default=sys.maxsize)
        starts = [n for n in block if self._indent(n) == depth != sys.maxsize and not _GOES_ON.match(self.lines[n])]
        first, is_decorated = 0, False
        for start, stop in pairwise([*starts, block.stop]):
            first = first if is_decorated else start
            if not (is_decorated := self.lines[start].lstrip().startswith("@")):
                yield range(first, next((n for n in range(start, stop) if self._indent(n) < depth), stop))

    def _indent(self, line: int) -> int:
        return indent_of(self.lines[line]) if self.lines[line] and line not in self._in_string else sys.maxsize
