"""Decides whether the tests that flip are tests of the reported bug, and not of something else that the fix does.

Taking parts of the fix back shows which of them those tests check. The statement's words tell which it reports.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from twoarm.mining.fix import Fix, Hunk, stems, without_comments
from twoarm.repository.trees import Changes
from twoarm.toolchains.test_files import CODE, Definition, test_definitions
from twoarm.toolchains.test_run import TestRun

_MOST_PARTS = 8
# A test that passes on the base is an everyday thing, so beside such tests the flips get the benefit of the doubt.
_BENEFIT = 2
_COMMON_WORDS = """
    about after all also and any are assert async await before bug but can case class const def does else equal err
    error expect false fix for from func function get has have import into issue its let new nil none not now null
    one only raise return self should src test than that the then there they this true use value var was were when
    which while will with would
"""
_COMMON = frozenset(stems(_COMMON_WORDS))
_SPELLED = {
    stem: str(n) for n, stem in enumerate(stems("two three four five six seven eight nine ten eleven twelve"), 2)
}
_IMPORT = re.compile(
    r"""\s*(?:(?:import|from|use|using|#include)\b.*|(?:\w+ )?"[^"]*"|[\w.]+,|[()]|.* from ["'].*|)\s*"""
)
_MARK = re.compile(
    r"^\s*(?:@.*(?:xfail|expectedFailure|skip)|\w+\.(?:xfail|[sS]kip\w*)\((?!.*=>)).*|\.(?:skip|fails|failing)\b", re.M
)
_HEADER = re.compile(r"\s*(?:(?:export|default|async|pub|public|private|static) )*(?:def|class|func|function|fn)\b")


class _FixPart(NamedTuple):
    """What a fix does to one function, or to the rest of one file."""

    path: str
    place: str  # the first lines of the definitions around it
    hunks: Sequence[Hunk]


class Unproven(NamedTuple):
    """A test that came with the fix, and is not one that flips."""

    name: str  # its id, or where it is written if it never ran
    text: str
    role: str


@dataclass(frozen=True)
class Doubt:
    """Evidence that the tests which flip are not tests of the reported bug."""

    finding: str
    tests: Sequence[Unproven]  # those that might be of the bug, the likeliest first


class ReportedBug:
    """A statement, matched with the parts of its fix and with its tests."""

    def __init__(self, fix: Fix, modules: Mapping[str, str]) -> None:
        """`modules` are the test modules that go with the fix, with their text."""
        self._fix = fix
        self._reported = {stem for stem in stems(fix.statement) if len(stem) > 2} - _COMMON
        texts = {**fix.tests.after, **modules}
        self._modules = modules
        self._written: dict[str, list[Definition]] = {}
        self._definitions = [
            each for path, text in texts.items() if CODE.fullmatch(path) for each in test_definitions(path, text)
        ]
        self._old = [each for path, text in fix.tests.before.items() for each in test_definitions(path, text)]
        old = {(each.path, _squeezed(each.text)) for each in self._old}
        edited = (each for each in self._definitions if each.path in fix.tests.after)
        self._changed = {each for each in edited if (each.path, _squeezed(each.text)) not in old}

    @cached_property
    def _added_cases(self) -> str:
        """What the fix adds around its tests: tables, data files and helpers."""
        inside = {line for each in self._changed for line in map(str.strip, each.text.split("\n"))}
        added = (line for path in self._fix.tests.after for line in [path, *self._fix.tests.added(path).split("\n")])
        return "\n".join(line for line in added if line.strip() not in inside)

    def unproven(self, roles: Mapping[str, str]) -> list[Unproven]:
        """The fix's own tests that were left out or never ran, those nearest to the statement first."""
        found = [
            Unproven(test, self._text_of(test), role)
            for test, role in roles.items()
            if role not in ("fail_to_pass", "pass_to_pass") and self._is_own(test, role)
        ]
        ran = {each for test in roles for each in self._written_as(test)}
        found += [Unproven(f"{each.path}::{each.name}", each.text, "not_run") for each in self._changed - ran]
        with_tests = self._modules.keys() & {each.path for each in self._definitions}
        silent = with_tests - {each.path for each in ran | self._changed}
        found += [Unproven(f"{path}::", self._added_cases, "not_run") for path in silent]
        return sorted(found, key=lambda each: (-len(self._words(each.text)), each.name))

    def doubt(self, roles: Mapping[str, str], run: Callable[[Changes], TestRun]) -> Doubt | None:
        """Why the flips seem to test something else, if they do. `run` runs the tests on the changed reference."""
        flips = {test for test, role in roles.items() if role == "fail_to_pass"}
        return self._unchecked_part(flips, roles, run) or self._nearer_test(flips, roles)

    def _nearer_test(self, flips: set[str], roles: Mapping[str, str]) -> Doubt | None:
        """Two changes to the same lines cannot be taken back apart, so the statement's words and numbers decide."""

        def evidence(*texts: str) -> set[str]:
            return self._words(*texts) | (_numbers("\n".join(texts)) & _numbers(self._fix.statement))

        if not all(map(self._written_as, flips)):  # then a test that seems not to have run may be one of them
            return None
        shown = evidence(*map(self._text_of, flips))
        nearer = [each for each in self.unproven(roles) if len(evidence(each.text) - shown) >= max(2, len(shown))]
        return (
            Doubt("The tests that flip have less to do with the statement than this one.", nearer) if nearer else None
        )

    def _unchecked_part(
        self, flips: set[str], roles: Mapping[str, str], run: Callable[[Changes], TestRun]
    ) -> Doubt | None:
        """A part of the fix that the statement speaks of, and that no flipping test checks."""
        unproven = self.unproven(roles)
        benefit = 1 if unproven else _BENEFIT
        passing = (test for test, role in roles.items() if role == "pass_to_pass" and self._is_own(test, role))
        rivals = self._words(*([each.text for each in unproven] or map(self._text_of, passing)))
        # Where a module does not load on the base, its old tests flip too, and say nothing.
        shown = self._words(*map(self._text_of, [test for test in flips if self._is_own(test, "")] or flips))
        parts = sorted(((self._words_of(part), part) for part in self._parts()), key=lambda each: -len(each[0]))
        everything = rivals.union(*(words for words, _ in parts))
        if len(parts) < 2 or (benefit * len(shown) >= len(everything) and (shown or not unproven)):
            return None

        unchecked: list[_FixPart] = []
        for index, (words, part) in enumerate(parts[:_MOST_PARTS]):
            if self._is_checked(part, flips, run):
                shown |= words
                if not unchecked and all(len(words) > len(other) for other, _ in parts[index + 1 :]):
                    return None
            else:
                unchecked.append(part)
                rivals |= words
        if not unchecked or (benefit * len(shown) >= len(rivals) and (shown or not unproven)):
            return None
        where = " ".join(f"{unchecked[0].path} {unchecked[0].place}".split())
        return Doubt(f"The tests that flip pass without the change to {where}", unproven)

    def marked_in_base(self, flips: Collection[str]) -> list[str]:
        """The flipping tests that the base already has, marked as skipped or as expected to fail."""

        def body(test: Definition) -> str:
            return _squeezed(_MARK.sub("", test.text)).partition(_squeezed(test.name))[2]

        marked = {(each.path, each.name, body(each)) for each in self._old if _MARK.search(each.text)}
        same = {each for each in self._changed if (each.path, each.name, body(each)) in marked}
        return [test for test in flips if same.intersection(self._written_as(test))]

    def _is_checked(self, part: _FixPart, flips: set[str], run: Callable[[Changes], TestRun]) -> bool:
        """Whether a flipping test fails without this part."""
        result = run(self._without(part.path, part.hunks))
        if result.unloaded and not flips <= result.passed:  # a compiler may refuse an import that is now unused
            imports = [hunk for hunk in self._fix.source.hunks(part.path) if self._is_imports(part.path, hunk)]
            result = run(self._without(part.path, [*part.hunks, *imports])) if imports else result
        return not flips <= result.passed

    def _without(self, path: str, hunks: Sequence[Hunk]) -> Changes:
        old, lines = self._fix.source.lines(path)
        for hunk in sorted(hunks, key=lambda hunk: -hunk.new.start):
            lines[hunk.new] = old[hunk.old]
        return self._fix.edited({path: "".join(lines)}) if lines else {path: self._fix.base.get(path)}

    def _parts(self) -> Iterator[_FixPart]:
        source = self._fix.source
        for path in sorted({*source.before, *source.after}):
            old, new = (without_comments(path, "".join(lines)).splitlines(True) for lines in source.lines(path))
            places: dict[str, list[Hunk]] = {}
            for hunk in source.hunks(path):
                is_code = _squeezed("".join(old[hunk.old])) != _squeezed("".join(new[hunk.new]))
                if is_code and not self._is_imports(path, hunk):
                    place = _place(new, hunk.new) if "".join(new[hunk.new]).strip() else _place(old, hunk.old)
                    places.setdefault(place, []).append(hunk)
            yield from (_FixPart(path, place, hunks) for place, hunks in places.items())

    def _is_imports(self, path: str, hunk: Hunk) -> bool:
        old, new = self._fix.source.lines(path)
        is_at_top = not any(map(_HEADER.match, new[: hunk.new.start]))
        return is_at_top and bool(CODE.fullmatch(path)) and all(map(_IMPORT.fullmatch, old[hunk.old] + new[hunk.new]))

    def _words_of(self, part: _FixPart) -> set[str]:
        old, new = self._fix.source.lines(part.path)
        lines = [line for hunk in part.hunks for line in old[hunk.old] + new[hunk.new]]
        return self._words(posixpath.basename(part.path), part.place, without_comments(part.path, "".join(lines)))

    def _words(self, *texts: str) -> set[str]:
        """Those of the statement's words that the texts have."""
        return self._reported.intersection(stems("\n".join(texts)))

    def _written_as(self, test: str) -> list[Definition]:
        """The definitions that a test's id may come from. Not every runner's ids name the file."""
        if test not in self._written:
            place, _, name = test.partition("::")
            there = (each for each in self._definitions if place == each.path or place not in self._fix.reference)
            self._written[test] = [each for each in there if each.is_run_as(name)]
        return self._written[test]

    def _is_own(self, test: str, role: str) -> bool:
        """Whether the fix wrote or changed this test, or added this case of it."""
        if role.startswith("needs_new_name"):
            return True
        name, written = test.partition("::")[2], self._written_as(test)
        if self._changed.intersection(written):
            return True
        case = name.rpartition(written[0].name)[2] if written else name
        words = set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])\d+\b", "", case)))
        return bool(words) and words <= self._words_of_cases

    @cached_property
    def _words_of_cases(self) -> set[str]:
        return set(re.findall(r"[^\W_]+", self._added_cases))

    def _text_of(self, test: str) -> str:
        written = self._written_as(test)
        changed = [each.text for each in written if each in self._changed]
        # Where the test's own text is as it was, its cases come from elsewhere.
        return "\n".join([test, *(changed or [*(each.text for each in written), self._added_cases])])


def _place(lines: Sequence[str], span: slice) -> str:
    """The lines that open the definitions around a hunk, down to the outermost function."""
    start = next(index for index in range(span.start, span.stop) if lines[index].strip())
    around: list[str] = []
    for line in reversed(lines[: start + 1]):
        if line.strip() and line.lstrip()[0] not in ")]}" and (not around or _indent(line) < _indent(around[0])):
            around.insert(0, line)
    headers = [line for line in around if _HEADER.match(line)] or around[:-1][:1]
    return "".join(headers[:2])


def _numbers(text: str) -> set[str]:
    """In digits or in words. 0 and 1 are everywhere."""
    spelled = (_SPELLED[stem] for stem in stems(text) if stem in _SPELLED)
    return {*re.findall(r"(?<![\w.])\d+(?:\.\d+)*", text), *spelled} - {"0", "1"}


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _squeezed(text: str) -> str:
    return "".join(text.split())
