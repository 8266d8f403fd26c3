"""Finds where a test that ran is written, and what the fix did to it."""

import re
from collections.abc import Collection, Mapping
from functools import cached_property

from twoarm.mining.fix import Fix, names_in, stems, strings, without_comments, without_text
from twoarm.mining.quotes import squeezed
from twoarm.mining.validation.excerpts import TestText
from twoarm.toolchains.test_files import CODE, Definition, test_definitions

_MARK = re.compile(
    r"^\s*(?:@.*(?:xfail|expectedFailure|skip)|\w+\.(?:xfail|[sS]kip\w*)\((?!.*=>)).*|\.(?:skip|fails|failing)\b", re.M
)
_SNAPSHOT = re.compile(r"(?:match|inline|assert|compare)\w*snap|golden", re.I)
_SNAPSHOT_WORD = re.compile(r"snapshot\b", re.I)  # which may also be what the project is about
_LONG_LITERAL = 200  # in characters: it was recorded, and not written


class WrittenTests:
    """The hidden tests as text."""

    def __init__(self, fix: Fix, modules: Mapping[str, str]) -> None:
        """`modules` are the test modules that go with the fix, with their text."""
        self._fix = fix
        self.modules = modules
        self.files = {path: text for path, text in {**fix.tests.after, **modules}.items() if CODE.fullmatch(path)}
        self.definitions = [each for file in self.files.items() for each in test_definitions(*file)]
        self._written: dict[str, list[Definition]] = {}
        self._texts: dict[str, TestText] = {}
        self._old = [each for file in fix.tests.before.items() for each in test_definitions(*file)]
        old = {(each.path, squeezed(each.text)) for each in self._old}
        edited = (each for each in self.definitions if each.path in fix.tests.after)
        self.changed = {each for each in edited if (each.path, squeezed(each.text)) not in old}

    @cached_property
    def added(self) -> str:
        """All the lines that the fix adds to its tests."""
        return "\n".join(map(self._fix.tests.added, self._fix.tests.after))

    @cached_property
    def data(self) -> dict[str, str]:
        """The text of the fixtures that the fix adds or changes, by path."""
        with_tests = {each.path for each in self.definitions}
        return {path: text for path, text in self._fix.tests.after.items() if path not in with_tests}

    @cached_property
    def telling_words(self) -> set[str]:
        """What makes a case more than another example: the fix's code has it, or an expectation that the fix ends."""
        source, tests = self._fix.source, self._fix.tests
        added = "\n".join(without_comments(path, source.added(path)) for path in source.after)
        ended = (line for path in tests.before for hunk in tests.hunks(path) for line in tests.lines(path)[0][hunk.old])
        names = names_in(*(without_text(*file) for file in source.after.items()))
        words = {*names_in(added, *ended), *stems(" ".join(name for name in names if not name.isdigit()))}
        return {word.lower() for word in words if len(word) > 1}

    def text_in(self, path: str) -> TestText:
        if path not in self._texts:
            added = {n for hunk in self._fix.tests.hunks(path) for n in range(hunk.new.start, hunk.new.stop)}
            self._texts[path] = TestText(path, self.files[path], added)
        return self._texts[path]

    @cached_property
    def added_cases(self) -> str:
        """What the fix adds around its tests: tables, data files and helpers."""
        inside = {line for each in self.changed for line in map(str.strip, each.text.split("\n"))}
        added = [*self._fix.tests.after, *self.added.split("\n")]
        return "\n".join(line for line in added if line.strip() not in inside)

    def definitions_of(self, test: str) -> list[Definition]:
        """The definitions that a test's id may come from. Not every runner's ids name the file."""
        if test not in self._written:
            place, _, name = test.partition("::")
            there = (each for each in self.definitions if place == each.path or place not in self._fix.reference)
            self._written[test] = [each for each in there if each.is_run_as(name)]
        return self._written[test]

    def is_own(self, test: str) -> bool:
        """Whether the fix wrote or changed this test, or added this case of it."""
        name, written = test.partition("::")[2], self.definitions_of(test)
        if self.changed.intersection(written):
            return True
        case = name.rpartition(written[0].name)[2] if written else name
        words = set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])\d+\b", "", case)))
        return bool(words) and words <= self._words_of_cases

    @cached_property
    def _words_of_cases(self) -> set[str]:
        return set(re.findall(r"[^\W_]+", self.added_cases))

    def text_of(self, test: str) -> str:
        written = self.definitions_of(test)
        changed = [each.text for each in written if each in self.changed]
        # Where the test's own text is as it was, its cases come from elsewhere.
        return "\n".join([test, *(changed or [*(each.text for each in written), self.added_cases])])

    def marked_in_base(self, tests: Collection[str]) -> list[str]:
        """Those that the base already has, marked as skipped or as expected to fail."""

        def body(test: Definition) -> str:
            return squeezed(_MARK.sub("", test.text)).partition(squeezed(test.name))[2]

        marked = {(each.path, each.name, body(each)) for each in self._old if _MARK.search(each.text)}
        same = {each for each in self.changed if (each.path, each.name, body(each)) in marked}
        return [test for test in tests if same.intersection(self.definitions_of(test))]

    def is_revised(self, test: str) -> bool:
        """Whether the base has this test too, with lines that the fix takes out."""
        new = {
            (each.path, each.name): squeezed(each.text) for each in self.changed.intersection(self.definitions_of(test))
        }
        old = (each for each in self._old if (each.path, each.name) in new)
        lines = ((each, line) for each in old for line in _MARK.sub("", each.text).split("\n"))
        return any(squeezed(line) not in new[each.path, each.name] for each, line in lines)

    def is_snapshot(self, test: str) -> bool:
        """Whether a test compares with recorded output, or is an old one for which the fix only records other text."""
        written = self.definitions_of(test)
        is_subject = any(map(_SNAPSHOT_WORD.search, self._fix.source.after.values()))
        for each in written:
            if _SNAPSHOT.search(each.text) or (_SNAPSHOT_WORD.search(each.text) and not is_subject):
                return True
            if any(len(found[0]) >= _LONG_LITERAL for found in strings(each.path, each.text)):
                return True
        shapes = {_shape(each) for each in self._old}
        if changed := self.changed.intersection(written):
            return all(_shape(each) in shapes for each in changed)
        tests = self._fix.tests
        replaces_lines = any(hunk.old.start < hunk.old.stop for path in tests.after for hunk in tests.hunks(path))
        return bool(written) and replaces_lines and not self.is_own(test)


def _shape(test: Definition) -> tuple[str, str, str]:
    return test.path, test.name, squeezed(without_text(test.path, test.text))
