"""Decides whether the tests that flip are tests of the reported bug, and not of something else that the fix does.

Taking parts of the fix back shows which of them those tests check. The statement's words tell which it reports.
"""

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from twoarm.mining.fix import Fix, content_words, names_in, stems, without_comments
from twoarm.mining.validation.fix_parts import FixPart, FixParts
from twoarm.mining.validation.written_tests import WrittenTests
from twoarm.mining.wording import entries_in

_MOST_PARTS = 8
# A test that passes on the base is an everyday thing, so beside such tests the flips get the benefit of the doubt.
_BENEFIT = 2
_SPELLED = {
    stem: str(n) for n, stem in enumerate(stems("two three four five six seven eight nine ten eleven twelve"), 2)
}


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

    def __init__(self, fix: Fix, tests: WrittenTests, parts: FixParts) -> None:
        self._fix, self._tests, self._parts = fix, tests, parts
        self._reported = content_words(fix.statement)

    def nearest_first(self, tests: Collection[str]) -> list[str]:
        """The fix's own tests before others, and then by how many of the statement's words they have."""

        def distance(test: str) -> tuple[bool, int, str]:
            return not self._tests.is_own(test), -len(self._words(test)) - len(self._words_of_test(test)), test

        return sorted(tests, key=distance)

    def unproven(self, roles: Mapping[str, str]) -> list[Unproven]:
        """The fix's own tests that were left out or never ran, those nearest to the statement first."""
        tests = self._tests
        found = [
            Unproven(test, tests.text_of(test), role)
            for test, role in roles.items()
            if not role.startswith(("fail_to_pass", "pass_to_pass", "tests_private_function"))  # the last flips too
            and (role.startswith("needs_new_name") or tests.is_own(test))
        ]
        ran = {each for test in roles for each in tests.definitions_of(test)}
        found += [Unproven(f"{each.path}::{each.name}", each.text, "not_run") for each in tests.changed - ran]
        with_tests = tests.modules.keys() & {each.path for each in tests.definitions}
        silent = with_tests - {each.path for each in ran | tests.changed}
        found += [Unproven(f"{path}::", tests.added_cases, "not_run") for path in silent]
        return sorted(found, key=lambda each: (-len(self._words(each.text)), each.name))

    def doubt(self, roles: Mapping[str, str]) -> Doubt | None:
        """Why the flips seem to test something else, if they do."""
        flips = {test for test, role in roles.items() if role == "fail_to_pass"}
        return self._unchecked_part(flips, roles) or self._nearer_test(flips, roles)

    def second_changes(self, flips: Collection[str], told: str) -> dict[str, FixPart]:
        """The tests that need a part of the fix which the statement omits. `told` is a test that it does speak of."""
        parts = self._parts.all
        if len(parts) == 1:  # two changes to one function
            parts = [parts[0]._replace(hunks=[hunk]) for hunk in parts[0].hunks]
        spoken_of = {test for test in flips if self._is_like(test, told) or self._has_own_words(test, told)}
        unnamed = self._called_but_unnamed(parts)
        found: dict[str, FixPart] = {}
        for part in parts[:_MOST_PARTS] if len(parts) > 1 else ():
            if part in unnamed or len(spoken_of) < len(flips):
                run = self._parts.run_without(part)
                failed = (
                    run.outcomes.keys() & flips
                ) - run.passed  # a hang or a broken build keeps others from running
                if part in unnamed or failed.isdisjoint(spoken_of):
                    found |= dict.fromkeys(failed, part)
        # A changelog may tell a further bug in other words than its test has.
        return found if len(set(map(repr, found.values()))) >= entries_in(self._fix.statement) else {}

    def unstated_revisions(self, flips: Collection[str], told: str) -> list[str]:
        """The old tests whose expectation the fix changes, and of which the statement says nothing."""
        others = (test for test in flips if not self._is_like(test, told) and not self._has_own_words(test, told))
        return list(filter(self._tests.is_revised, others))

    def _is_like(self, test: str, other: str) -> bool:
        """Whether two tests are cases of one definition. Those that a loop names have none."""
        return self._tests.definitions_of(test) == self._tests.definitions_of(other)

    def _has_own_words(self, test: str, other: str) -> bool:
        """Whether the statement has words of this test that the other lacks."""
        own = self._words_of_test(test) - self._words_of_test(other)
        called = re.findall(r"\w+(?=\()", self._tests.text_of(test))
        named = set(called) & names_in(self._fix.statement) - names_in(self._tests.text_of(other))
        return bool(named) or len(own) > 1 or not own.isdisjoint(self._words(test.partition("::")[2], *called))

    def _called_but_unnamed(self, parts: Sequence[FixPart]) -> list[FixPart]:
        """Where the statement names one changed function that the new tests call, the others that they call."""
        called = [part for part in parts if part.function in re.findall(r"(\w+)\(", self._tests.added)]
        named = [
            part for part in called if part.function in names_in(self._fix.statement) or self._words(part.function)
        ]
        return [part for part in called if named and part not in named]

    def _nearer_test(self, flips: set[str], roles: Mapping[str, str]) -> Doubt | None:
        """Two changes to the same lines cannot be taken back apart, so the statement's words and numbers decide."""

        def evidence(*texts: str) -> set[str]:
            return self._words(*texts) | (_numbers("\n".join(texts)) & _numbers(self._fix.statement))

        if not all(map(self._tests.definitions_of, flips)):  # then one that seems not to have run may be one of them
            return None
        shown = evidence(*map(self._tests.text_of, flips))
        nearer = [each for each in self.unproven(roles) if len(evidence(each.text) - shown) >= max(2, len(shown))]
        return (
            Doubt("The tests that flip have less to do with the statement than this one.", nearer) if nearer else None
        )

    def _unchecked_part(self, flips: set[str], roles: Mapping[str, str]) -> Doubt | None:
        """A part of the fix that the statement speaks of, and that no flipping test checks."""
        tests, unproven = self._tests, self.unproven(roles)
        benefit = 1 if unproven else _BENEFIT
        passing = (test for test, role in roles.items() if role == "pass_to_pass" and tests.is_own(test))
        rivals = self._words(*([each.text for each in unproven] or map(tests.text_of, passing)))
        # Where a module does not load on the base, its old tests flip too, and say nothing.
        shown = self._words(*map(tests.text_of, list(filter(tests.is_own, flips)) or flips))
        parts = sorted(((self._words_of(part), part) for part in self._parts.all), key=lambda each: -len(each[0]))
        everything = rivals.union(*(words for words, _ in parts))
        if len(parts) < 2 or (benefit * len(shown) >= len(everything) and (shown or not unproven)):
            return None

        unchecked: list[FixPart] = []
        for index, (words, part) in enumerate(parts[:_MOST_PARTS]):
            if not flips <= self._parts.run_without(part).passed:
                shown |= words
                if not unchecked and all(len(words) > len(other) for other, _ in parts[index + 1 :]):
                    return None
            else:
                unchecked.append(part)
                rivals |= words
        if not unchecked or (benefit * len(shown) >= len(rivals) and (shown or not unproven)):
            return None
        return Doubt(f"The tests that flip pass without the change to {unchecked[0]}", unproven)

    def _words_of(self, part: FixPart) -> set[str]:
        old, new = self._fix.source.lines(part.path)
        lines = [line for hunk in part.hunks for line in old[hunk.old] + new[hunk.new]]
        return self._words(posixpath.basename(part.path), part.place, without_comments(part.path, "".join(lines)))

    def _words_of_test(self, test: str) -> set[str]:
        return self._words(self._tests.text_of(test))

    def _words(self, *texts: str) -> set[str]:
        """Those of the statement's words that the texts have."""
        return self._reported.intersection(stems("\n".join(texts)))


def _numbers(text: str) -> set[str]:
    """In digits or in words. 0 and 1 are everywhere."""
    spelled = (_SPELLED[stem] for stem in stems(text) if stem in _SPELLED)
    return {*re.findall(r"(?<![\w.])\d+(?:\.\d+)*", text), *spelled} - {"0", "1"}
