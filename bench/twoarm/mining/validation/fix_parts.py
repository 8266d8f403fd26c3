"""Takes a fix apart, to see which tests need which of its changes."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from twoarm.mining.fix import Fix, Hunk, indent_of, names_in, strings, without_comments, without_text
from twoarm.mining.quotes import squeezed
from twoarm.repository.trees import Changes
from twoarm.toolchains.test_files import CODE
from twoarm.toolchains.test_run import TestRun

_IMPORT = re.compile(
    r"""\s*(?:(?:import|from|use|using|#include)\b.*|(?:\w+ )?"[^"]*"|[\w.]+,|[()]|.* from ["'].*|)\s*"""
)
_HEADER = re.compile(r"\s*(?:(?:export|default|async|pub|public|private|static) )*(?:def|class|func|function|fn)\b")


class FixPart(NamedTuple):
    """What a fix does to one function, or to the rest of one file."""

    path: str
    place: str  # the first lines of the definitions around it
    hunks: Sequence[Hunk]

    def __str__(self) -> str:
        return " ".join(f"{self.path} {self.place}".split())

    @property
    def function(self) -> str:
        """Its function's name, or nothing."""
        names: list[str] = re.findall(r"\b(?!func\b|function\b)(\w+)(?:<.*?>)?\(", self.place)
        return names[0] if names else ""

    @property
    def is_private(self) -> bool:
        return bool(re.fullmatch(r"[a-z]\w*" if self.path.endswith(".go") else r"_\w*[^\W_]", self.function))


class FixParts:
    """A fix's parts. `run` runs the tests on the changed reference, and is asked once for each part."""

    def __init__(self, fix: Fix, run: Callable[[Changes], TestRun]) -> None:
        self._fix, self._run = fix, run
        self._runs: dict[str, TestRun] = {}
        self.all = list(self._parts())

    def run_without(self, part: FixPart) -> TestRun:
        """The tests' run on the fix, less this part."""
        if (key := repr(part)) not in self._runs:
            text = self._without(part.path, [*part.hunks, *self._imports_of(part)])
            self._runs[key] = self._run(self._fix.edited({part.path: text}) if text else {part.path: None})
        return self._runs[key]

    def _imports_of(self, part: FixPart) -> Iterator[Hunk]:
        """The changes to imports that go with a part. A compiler may refuse an import that is unused."""
        old, new = self._fix.source.lines(part.path)
        imports = [hunk for hunk in self._fix.source.hunks(part.path) if self._is_imports(part.path, hunk)]
        rest = without_text(part.path, self._without(part.path, part.hunks))
        used = names_in(*(line for line in rest.split("\n") if not _IMPORT.fullmatch(line)))
        for hunk in imports:
            before, after = names_in(*old[hunk.old]), names_in(*new[hunk.new])
            if used.isdisjoint(after - before) and (after - before or used & (before - after)):
                yield hunk

    def _without(self, path: str, hunks: Sequence[Hunk]) -> str:
        old, lines = self._fix.source.lines(path)
        for hunk in sorted(hunks, key=lambda hunk: -hunk.new.start):
            lines[hunk.new] = old[hunk.old]
        return "".join(lines)

    def _parts(self) -> Iterator[FixPart]:
        source = self._fix.source
        for path in sorted({*source.before, *source.after}):
            old, new = (without_comments(path, "".join(lines)).splitlines(True) for lines in source.lines(path))
            places: dict[str, list[Hunk]] = {}
            for hunk in source.hunks(path):
                is_code = _without_layout(path, old[hunk.old]) != _without_layout(path, new[hunk.new])
                if is_code and not self._is_imports(path, hunk):
                    place = _place(new, hunk.new) if "".join(new[hunk.new]).strip() else _place(old, hunk.old)
                    places.setdefault(place, []).append(hunk)
            yield from (FixPart(path, place, hunks) for place, hunks in places.items())

    def _is_imports(self, path: str, hunk: Hunk) -> bool:
        old, new = self._fix.source.lines(path)
        is_at_top = not any(map(_HEADER.match, new[: hunk.new.start]))
        return is_at_top and bool(CODE.fullmatch(path)) and all(map(_IMPORT.fullmatch, old[hunk.old] + new[hunk.new]))


def _without_layout(path: str, lines: Sequence[str]) -> tuple[str, list[int]]:
    """Code without its white space, and how much of that each string has."""
    code = "".join(lines)
    return squeezed(code), [found[0].count(" ") for found in strings(path, code)]


def _place(lines: Sequence[str], span: slice) -> str:
    """The lines that open the definitions around a hunk, down to the outermost function."""
    start = next(index for index in range(span.start, span.stop) if lines[index].strip())
    around: list[str] = []
    for line in reversed(lines[: start + 1]):
        if line.strip() and line.lstrip()[0] not in ")]}" and (not around or indent_of(line) < indent_of(around[0])):
            around.insert(0, line)
    headers = [line for line in around if _HEADER.match(line)] or around[:-1][:1]
    return "".join(headers[:2])
