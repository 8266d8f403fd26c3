"""Spots tests that ask for the very words of a message that the fix made up. No agent could guess them."""

import re
from collections.abc import Iterable, Mapping

from twoarm.core.files import File

# By path: a file's text before and after the fix.
Versions = tuple[Mapping[str, str], Mapping[str, str]]

_COMMENT = re.compile(r'""".*?"""|/\*.*?\*/|(?:^|\s)(?:#|//) [^\n]*', re.S)
_LITERAL = re.compile(r"""(["'`])((?:\\.|(?!\1)[^\\\n])*)\1""")
_PLACEHOLDER = re.compile(r"\$?\{[^}]*\}|%(?:\(\w+\))?[-+#\d.]*[a-zA-Z]|\\[nt]")
_TEST_TITLE = re.compile(r"""\b(?:it|test|describe|Run)(?:\.\w+)*\(\s*(["'`]).*?\1""")
_PHRASE_WORDS, _LOWER_CASE_WORDS = 4, 3  # keywords, as of SQL, are no prose


class NewMessages:
    def __init__(self, source: Versions, tests: Versions, statement: str, base: Iterable[File]) -> None:
        told = _spaced(statement)
        shared = _new_phrases(source) & _new_phrases(tests)
        # The fix may have changed only what stands between these words, so they are merely suspect.
        self.suspects = {phrase for phrase in shared if f" {phrase} " not in told}
        self._made_up = sorted(self.suspects)
        for file in base if self._made_up else ():
            known = _spaced(file.content.decode(errors="replace"))
            self._made_up = [phrase for phrase in self._made_up if f" {phrase} " not in known]
            if not self._made_up:
                break

    def asked_for_in(self, failure: str, test_source: str) -> str | None:
        if not self._made_up:
            return None
        text = _spaced("\n".join([failure, *_literals(test_source)]))
        return next((phrase for phrase in self._made_up if f" {phrase} " in text), None)


def _new_phrases(versions: Versions) -> set[str]:
    before, after = ({literal for text in each.values() for literal in _literals(text)} for each in versions)
    phrases = set()
    for fragment in (part for literal in after - before for part in _PLACEHOLDER.split(literal)):
        words = [word for word in re.findall(r"\w+", fragment) if not word.isdigit()]
        for start in range(len(words) - _PHRASE_WORDS + 1) if fragment.strip().count(" ") >= _PHRASE_WORDS - 1 else ():
            phrase = words[start : start + _PHRASE_WORDS]
            if sum(word.islower() for word in phrase) >= _LOWER_CASE_WORDS:
                phrases.add(" ".join(phrase).lower())
    return phrases


def _literals(code: str) -> list[str]:
    return [text for _, text in _LITERAL.findall(_TEST_TITLE.sub("", _COMMENT.sub("", code)))]


def _spaced(text: str) -> str:
    words = re.findall(r"\w+", re.sub(r"\\[nt]", " ", text.lower()))
    return f" {' '.join(word for word in words if not word.isdigit())} "
