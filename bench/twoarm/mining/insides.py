"""Tells the names and words of a fix's inside from those that a user of the project could know.

The tests stand for that user. What the changed source has and the tests never use, a reporter would not have seen.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Literal

from twoarm.mining.diffs import Diff
from twoarm.mining.fix import content_words, names_in, parameters, stems, without_comments, without_text
from twoarm.mining.quotes import SHORTEST_QUOTE, Texts, code_among, lines_in, squeezed

# Whose words a text is. A reporter had not seen the fix, a changelog speaks to users, and a title often names the
# public function that is broken. The `author` of a message, or of a `step` of a branch, speaks to other authors.
Voice = Literal["reporter", "changelog", "title", "author", "step"]

CODE_SPAN = re.compile(r"`+([^`]+)`+")
QUOTED = re.compile(r"\"[^\"]*\"|“[^”]*”|https?://\S+")
_CODE_NAME = re.compile(r"\b\w*_\w*|\b[A-Za-z]*[a-z][A-Z]\w*|\b\w+(?=\()|(?<=\w\.)[A-Za-z]\w+")
_SPECIAL = re.compile(r"__\w+__")  # the language gives these names
_EXPORTED = re.compile(
    r"^(?:export (?:\w+ )+|(?:async )?def |class |(?:func (?:\(.*?\) )?|type )(?=[A-Z])|pub \w+ )(\w+)", re.M
)
_FIELD = re.compile(r"^\t([A-Z]\w+) +[\w*\[]|^\s*(\w+)\?: ", re.M)  # in Go, and of options in TypeScript


class Insides:
    """One fix's names and words. Its files are read only for a text that seems to name code."""

    def __init__(self, diff: Diff, read_texts: Callable[[], Texts]) -> None:
        self._diff, self._read_texts = diff, read_texts

    def named_in(self, text: str, voice: Voice) -> set[str]:
        """The private names, the changed files and the names from inside the fix that a text has."""
        files = () if voice == "reporter" else map(posixpath.basename, self._diff.added)
        found = {name for name in files if "." in name and name in text}
        return found | {name for name in _written_as_code(text) if self._is_inside(name, voice)}

    def made_up_in(self, text: str) -> set[str]:
        """The private names that a text has and the base does not."""
        return {name for name in _written_as_code(text) if name.startswith("_") and self._is_new(name)}

    def public_in(self, text: str) -> list[str]:
        """The names in a text that the changed files export and the tests use."""
        names = (
            name for name in _written_as_code(text) | names_in(*re.findall(r"^\w+\((.*?)\)", text)) if name[0] != "_"
        )
        return sorted((name for name in names if name in self._exported and self._is_tested(name)), key=text.index)

    def offers_in(self, text: str) -> set[str]:
        """The public names in a text that the fix brings and its tests use. An agent has to be told of them."""
        return {name for name in _written_as_code(text) if name in self._new_public and self._is_tested(name)}

    def tells_swap(self, text: str) -> bool:
        """Whether a text names both what the fix takes out and what it puts in its place."""
        names, removed = set(_CODE_NAME.findall(text)), names_in(*_code_of(self._diff.removed, without_comments))
        return bool(names & (self._added - removed)) and bool(names & (removed - self._added))

    def points_at_fault(self, text: str) -> bool:
        """Whether a text quotes a line that the fix takes out, and that the tests do not have as well."""
        gone = set[str]().union(*self._diff.removed.values()).difference(*self._diff.added.values())
        quoted = [each for each in lines_in(text, code_among(gone)) if len(each) >= SHORTEST_QUOTE]
        return any(each not in squeezed(self._tests) for each in quoted)

    def is_tested_word(self, word: str) -> bool:
        return self._tested_words.issuperset(stems(word))

    def words_in(self, prose: str) -> set[str]:
        """The plain words that tell of the changed lines or their comments, as in "the payload keeps the array"."""
        words = content_words(prose) & self._changed_words
        return words and words - self._tested_words

    def _is_inside(self, name: str, voice: Voice) -> bool:
        if name.startswith("_"):
            return name in self._old or self._is_new(name)
        if self._is_new(name):
            return not self._is_tested(name)
        is_code = _CODE_NAME.fullmatch(name) or (name in self._added and voice != "title")
        if voice in ("reporter", "changelog") or not is_code or name not in self._old:
            return False
        if voice == "title":
            return not self._is_tested(name) and name not in self._exported
        # A large test module has most of the inner names somewhere.
        return name not in (self._tests if name in self._exported else self._new_tests)

    def _is_new(self, name: str) -> bool:
        if name not in self._added or any(name in text for text in self._read_texts().source.before.values()):
            return False
        return any(name in without_comments(*file) for file in self._read_texts().source.after.items())

    def _is_tested(self, name: str) -> bool:
        return name in self._tests

    @cached_property
    def _added(self) -> set[str]:
        return names_in(*_code_of(self._diff.added, without_comments))

    @cached_property
    def _changed_words(self) -> set[str]:
        sides = (self._diff.added, self._diff.removed)
        code = (line for side in sides for line in _code_of(side, without_text))
        comments = (line for lines in self._diff.added.values() for line in lines if line.startswith(("#", "//")))
        return set(stems("\n".join([*code, *comments])))

    @cached_property
    def _old(self) -> set[str]:
        return names_in(*(without_text(*file) for file in self._read_texts().source.before.items()))

    @cached_property
    def _new_public(self) -> set[str]:
        source = self._read_texts().source
        return {name for name in _declared(source.after) - _declared(source.before) if name[0] != "_"}

    @cached_property
    def _exported(self) -> set[str]:
        return set(_EXPORTED.findall("\n".join(self._read_texts().source.before.values())))

    @cached_property
    def _tests(self) -> str:
        return "\n".join(without_comments(*file) for file in self._read_texts().tests.after.items())

    @cached_property
    def _new_tests(self) -> str:
        tests = self._read_texts().tests
        return "\n".join(without_comments(path, tests.added(path)) for path in tests.after)

    @cached_property
    def _tested_words(self) -> set[str]:
        return set(stems(" ".join(names_in(self._tests))))


def _declared(files: Mapping[str, str]) -> set[str]:
    """The names of functions, types, fields and parameters."""
    code = "\n".join(without_text(*file) for file in files.items())
    functions = parameters([code])
    listed = (each for lists in functions.values() for each in lists)
    return names_in(*functions, *listed, *_EXPORTED.findall(code), *map("".join, _FIELD.findall(code)))


def _code_of(lines: Mapping[str, set[str]], blanked: Callable[[str, str], str]) -> Iterable[str]:
    """A diff's lines, as far as a single line shows that it is code."""
    code = ((path, line) for path, each in lines.items() for line in each if re.search(r"[=({\[]|\w\.\w|^return", line))
    return (blanked(path, line) for path, line in code if not line.startswith(("*", "/*", ":", ">>>")))


def _written_as_code(text: str) -> set[str]:
    text = QUOTED.sub("", text)
    names = {*_CODE_NAME.findall(text), *names_in(*CODE_SPAN.findall(text))}
    names = {name for name in names if len(name) > 2 and not name.endswith(("Error", "Exception", "Warning"))}
    return {name for name in names if not _SPECIAL.fullmatch(name)}
