"""Cuts from a test file the few lines that a reader needs to follow one check, in any language that is indented."""

import re
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from textwrap import dedent
from typing import NamedTuple

from twoarm.mining.fix import indent_of, names_in, strings, without_comments

_FEW_LINES, _MANY_LINES = 15, 40
_OPENS_TEST = re.compile(
    r"(?:@(?s:.*?)\n)?\s*(?:(?:\w+ )*(?:def|func|fn|fun|void) |TEST\w*\(|(?:await )?(?:t\.)?(?:it|test)[.(])"
)
_OPENS_BLOCK = re.compile(r"\s*(?:(?:async )?(?:for|if|with|while|try|switch)\b|t\.Run\(|.*\.forEach\()")
_OPENS_LOOP = re.compile(r"^\s*(?:async )?for\b|\.forEach\(", re.M)
_NAMES_CASE = re.compile(r"\s*(?:t\.Run\(|with \w+\.(?:subTest|test)\()")
_GOES_ON = re.compile(r"\s*(?:[)\]}.]|(?:else|elif|except|finally)\b)")
_PLAIN_CHECK = re.compile(r"\s*if [^;]*\{\s*t\.(?:Error|Fatal)f?\(.*\)\s*\}\s*|\s*t\.(?:Parallel|plan)\(.*")
_ASSIGNED = re.compile(
    r"(?m)^\s*(?:(?:const|let|var) )?([\w, {}]+?)(?:: [^=\n]+)? :?= |\b(?:as|def|class|function|var|let) (\w+)"
)
_ROW = re.compile(r"""\s*(?:[({\["'`]|pytest\.param\()""")
_VALUE = re.compile(r"""(["'`])(.+?)\1|(\d+)""")
_ASSERTION = re.compile(
    r"(?m)^\s*(?:await )?(?:(?:[\w.]+\.)?_?(?:assert|check|verify(?=\w*\())\w*(?![\w,]* :?=)\b|expect(?!ed)|require\."
    r"|t\.(?:Error|Fatal|is|not|ok|true|false|same|match|throws|rejects|\w*[eE]qual|strictSame)|[\w.]+\(t, "
    r"|pytest\.(?:raises|fail)|\S.*\.should\.)"
)
_EXPECTS_ERROR = re.compile(r"\s*with .*(?:aises|arns)")
_DECLARED = re.compile(r"(\w+(?:, \w+)*) := |\b(?:const|let) (\w+)")
_DEFINES = re.compile(
    r"(?:@(?s:.*?)\n)?(?:(?:export|async) )*(?:(?:def|class|func|function|const|let|var|type) (\w+)|(\w+) = )"
    r"|(?:import|from) .*\bas (\w+)"
)


class Clues(NamedTuple):
    """What tells which row of a table failed."""

    name: str
    error: str


class TestText:
    """A test file without its comments, cut into statements by indentation. Lines are counted from 0."""

    __test__ = False

    def __init__(self, path: str, text: str, added: set[int]) -> None:
        self.path, self.added = path, added  # the lines that the fix adds
        code = without_comments(path, text)
        self.lines = [line.rstrip() for line in code.split("\n")]
        self._in_string: set[int] = set()
        for found in (found for found in strings(path, code) if "\n" in found[0]):
            first = code.count("\n", 0, found.start())
            self._in_string.update(range(first + 1, first + 1 + found[0].count("\n")))
        self._statements = cache(self._cut)  # every question about a line starts from the whole file

    def text(self, lines: Sequence[int]) -> str:
        return dedent("\n".join(self.lines[n] for n in lines if self.lines[n] or n in self._in_string))

    def leading_to(self, line: int) -> list[int]:
        """The lines of a test that set up a statement, and that statement."""
        test = self.test_around(line)
        if test is None or line not in self._inside(test, line):  # in a helper, an import or a test of one line
            return [] if test else [line]
        local = names_in(*("".join(found) for found in _ASSIGNED.findall(self.text(test))))
        # Any call may have an effect that its names do not show, so only a long test loses more than its idle checks.
        whole = self._pruned(self._inside(test, line), line, local, set(local))
        return whole if len(whole) <= _FEW_LINES else self._pruned(self._inside(test, line), line, local, set())

    def check_at(self, line: int) -> list[int]:
        """Only the innermost statement at a line that is no mere report of a failure."""
        around = [each for each in self._around(line) if not _OPENS_TEST.match(self.text(each))]
        whole = (
            each
            for each in around
            if each.start == line or _ASSERTION.match(self.text(each)) or _PLAIN_CHECK.fullmatch(self.text(each))
        )
        return list(next(whole, range(line, line + 1)))

    def _is_in_loop(self, line: int) -> bool:
        """Whether the line's test is made in a loop, or once for each row of a table."""
        test = self.test_around(line)
        return test is not None and any(
            _OPENS_LOOP.search(self.lines[each.start]) or ".each" in self.lines[each.start]
            for each in self._around(line)
            if each.start <= test.start
        )

    def failing_row(self, shown: Sequence[int], line: int, clues: Clues) -> range | None:
        """The row for which a check fails, of a table among the shown lines, in a decorator or around the test."""
        if loops := [n for n in shown if _OPENS_LOOP.search(self.lines[n])]:
            body = next((n for n in shown if n >= loops[-1] and self.lines[n].endswith((":", "{"))), loops[-1])
            if rows := [row for row in self.rows(range(shown[0], body)) if row.start in shown]:
                numbered = {f"#{number:02}": row for number, row in enumerate(rows)}  # Go's, for cases with no name
                return numbered.get(clues.name) or self.best_row(rows, clues)
        if not (test := self.test_around(line)):
            return None
        if not self._is_in_loop(line):
            opening = next(n for n in test if _OPENS_TEST.match(self.lines[n]) or n == line)
            lists = (n for n in range(test.start, opening) if self.lines[n].endswith("["))
            firsts = (next(m for m in test if m > n and self.lines[m]) for n in lists)  # a comment may come first
            tables = (self._inside(self.table_of(range(n, n + 1)), n) for n in firsts)
            return self.best_row([row for table in tables for row in self.rows(table)], clues)
        # Of two rows that are alike, it is the nearer.
        scopes = [range(len(self.lines)), *(each for each in self._around(line) if each.start <= test.start)]
        return self.best_row([row for scope in reversed(scopes) for row in self.rows(scope) if row.start < line], clues)

    def rows_beside(self, row: range) -> list[range]:
        """All the rows of a row's table."""
        table = self.table_of(row)
        depth = self._indent(row.start)
        around = self._inside(table, row.start) if table.start < row.start and depth else table
        return [each for each in self.rows(around) if self._indent(each.start) == depth]

    def table_of(self, row: range) -> range:
        """The statement that holds a row."""
        return [range(len(self.lines)), *self._around(row.start)][-2]

    def checks_after(self, line: int) -> list[int]:
        """The first lines of the later checks that the fix adds to the same test, or changes."""
        test = self.test_around(line) or range(0)
        return [n for n in test if n > line and self.is_check(n) and not self.added.isdisjoint(self.check_at(n))]

    def is_check(self, line: int) -> bool:
        return line not in self._in_string and any(
            each.match(self.lines[line]) for each in (_ASSERTION, _EXPECTS_ERROR)
        )

    def definitions_for(self, code: str, line: int) -> list[str]:
        """What the fix defines around a test for this code, directly or not. An agent can look up all that is older."""
        test = self.test_around(line)
        scopes = [
            range(len(self.lines)),
            *(self._inside(each, line) for each in self._around(line) if test and each.start < test.start),
        ]
        defined = {
            self.text(each): "".join(found.groups(""))
            for scope in scopes
            for each in self._statements(scope)
            if line not in each and self.is_new(each) and len(each) <= _MANY_LINES
            if (found := _DEFINES.match(self.text(each)))
            if not next(self.rows(each), None) or not self._is_in_loop(line)  # else a table, of which one row is shown
        }
        direct = [text for text, name in defined.items() if name in names_in(code)]
        return [text for text, name in defined.items() if name in names_in(code, *direct)]

    def is_new(self, lines: range) -> bool:
        return any(self.lines[n] and n in self.added for n in lines)

    def rows(self, lines: range) -> Iterator[range]:
        """The outermost items of lists."""
        for each in self._statements(lines):
            if _ROW.match(self.lines[each.start]) and self.text(each).endswith(","):
                yield each
            else:
                # A table may follow its type, as in Go, where a line at the statement's own depth parts the two.
                yield from self.rows(range(each.start + 1, each.stop))

    def best_row(self, rows: Sequence[range], clues: Clues) -> range | None:
        """The row with most values that the case's name has, or else a new one with most that the error has."""

        def likeness(row: range) -> tuple[int, bool, int]:
            is_new = self.is_new(row)
            values = [text or number for _, text, number in _VALUE.findall(self.text(row)) if text or is_new]
            in_name, in_error = (_found_of(values, clue) for clue in clues)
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

    def test_around(self, line: int) -> range | None:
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

    def _cut(self, block: range) -> Sequence[range]:
        depth = min((self._indent(n) for n in block if not _GOES_ON.match(self.lines[n])), default=sys.maxsize)
        starts = [n for n in block if self._indent(n) == depth != sys.maxsize and not _GOES_ON.match(self.lines[n])]
        statements, first, is_decorated = [], 0, False
        for start, stop in pairwise([*starts, block.stop]):
            first = first if is_decorated else start
            if not (is_decorated := self.lines[start].lstrip().startswith("@")):
                statements.append(range(first, next((n for n in range(start, stop) if self._indent(n) < depth), stop)))
        return statements

    def _indent(self, line: int) -> int:
        return indent_of(self.lines[line]) if self.lines[line] and line not in self._in_string else sys.maxsize


def _note_use(statement: str, needed: set[str]) -> None:
    """Adds the names that a statement uses. One that it sets or declares itself is not needed before it."""
    target, _, value = statement.partition(" = ")
    needed |= names_in(statement)
    needed -= {target} - names_in(value)
    needed -= names_in(*map("".join, _DECLARED.findall(statement)))


def _found_of(values: Sequence[str], text: str) -> int:
    """How many characters of a text these values account for."""
    found = 0
    for value in sorted(values, key=len, reverse=True):
        spelled = "[ _]".join(map(re.escape, value.split(" ")))  # Go writes a case's name with underscores
        text, count = re.subn(rf"(?<![\w.:/-]){spelled}(?![\w/-])", " ", text, count=1)
        found += count * len(value)
    return found
