"""A reference fix as text, and how code and prose are cut into comments, strings and words."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from twoarm.core.files import File
from twoarm.mining.diffs import GENERATED
from twoarm.repository.git import Repository
from twoarm.repository.trees import Changes, Tree

_QUOTED = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_LONG = r"""\"\"\".*?\"\"\"|'''.*?'''"""
_WITH_HASHES = re.compile(
    rf"(?P<comment>#[^\n]*|(?:\A|(?<=[:\n]\n)|(?<=[:\n]\r\n))\s*[rR]?(?:{_LONG}))|(?:\b[a-zA-Z]{{1,2}})?(?P<string>{_LONG}|{_QUOTED})",
    re.S,
)
_WITH_SLASHES = re.compile(rf"(?P<comment>//[^\n]*|/\*.*?\*/)|(?P<string>`(?:\\.|[^`\\])*`|{_QUOTED})", re.S)
_OF_GO = re.compile(rf"(?P<comment>//[^\n]*|/\*.*?\*/)|(?P<string>`[^`]*`|{_QUOTED})", re.S)  # no escapes in `raw`
_FUNCTION = re.compile(
    r"(?:\bdef |\bfunction |^[ \t]*(?:(?:async|private|static) )*(?=_))(\w+)"
    r"\(((?:[^()]|\([^()]*\))*)\)\s*(?:->|:|\{)",
    re.M,
)
_HAS_HASH_COMMENTS = (".py", ".pyi", ".sh", ".rb", ".toml", ".yaml", ".yml", ".cfg", ".po")

_COMMON_WORDS = """
    about after all also and any are assert async await before bug but can case class const def does else equal err
    error expect false fix for from func function get has have import into issue its let new nil none not now null
    one only raise return self src test than that the then there they this true use value var was were when
    which while will with would should once
"""


class Hunk(NamedTuple):
    """Lines that a change replaces, as slices of the two versions' lines."""

    old: slice
    new: slice


@dataclass(frozen=True)
class Versions:
    """Some files' text before and after a change, by path. A file that one side lacks is not in it."""

    before: Mapping[str, str]
    after: Mapping[str, str]
    _hunks: dict[str, list[Hunk]] = field(default_factory=dict)

    def lines(self, path: str) -> tuple[list[str], list[str]]:
        """A file's old lines and its new ones."""
        return self.before.get(path, "").splitlines(True), self.after.get(path, "").splitlines(True)

    def hunks(self, path: str) -> list[Hunk]:
        if path not in self._hunks:
            steps = SequenceMatcher(None, *self.lines(path)).get_opcodes()
            self._hunks[path] = [Hunk(slice(a, b), slice(c, d)) for kind, a, b, c, d in steps if kind != "equal"]
        return self._hunks[path]

    def added(self, path: str) -> str:
        """The text of a file's new lines."""
        new = self.lines(path)[1]
        return "".join(line for hunk in self.hunks(path) for line in new[hunk.new])


@dataclass(frozen=True)
class Fix:
    """A reference fix with its trees and its statement."""

    repository: Repository
    base: Tree
    reference: Tree
    statement: str
    source: Versions  # the files that it changes
    tests: Versions

    def edited(self, texts: Mapping[str, str]) -> Changes:
        """Changes that give these files this text."""
        modes = {**self.base, **self.reference}
        return self.repository.store(File(path, text.encode(), modes[path].mode) for path, text in texts.items())

    def not_in_base(self, texts: Iterable[str]) -> set[str]:
        """The names or phrases that no file of the base holds."""
        left = set(texts)
        for file in self.repository.files(self.base) if left else ():
            held = (text for text in left if text.encode() in file.content)
            left -= {text for text in held if re.search(rb"(?<!\w)%b(?!\w)" % re.escape(text.encode()), file.content)}
            if not left:
                break
        return left


def versions(repository: Repository, base: Tree, reference: Tree, paths: Iterable[str]) -> Versions:
    """These files before and after a fix, but for generated ones."""
    paths = [path for path in paths if not path.endswith(GENERATED)]
    return Versions(repository.texts(base, paths), repository.texts(reference, paths))


def versions_at(repository: Repository, base: str, commit: str, paths: Sequence[str]) -> Versions:
    """The same for two commits, from one call of git and with no tree listed."""
    sides = [(side, path) for side in (base, commit) for path in paths if not path.endswith(GENERATED)]
    sides = [(side, path) for side, path in sides if path.isprintable()]
    asked = "".join(f"{side}:{path}\n" for side, path in sides).encode()
    answers, texts = (
        io.BytesIO(repository.git("cat-file", "--batch", stdin=asked)),
        defaultdict[str, dict[str, str]](dict),
    )
    for side, path in sides:
        if found := re.fullmatch(rb"\w+ \w+ (\d+)\n", answers.readline()):
            texts[side][path] = answers.read(int(found[1]) + 1)[:-1].decode("utf-8-sig", errors="replace")
    return Versions(texts[base], texts[commit])


def strings(path: str, code: str) -> Iterator[re.Match[str]]:
    """The string literals. Each has its quotes and text in the group `string`."""
    return (found for found in _lexer(path).finditer(code) if found["string"])


# Each screen and experiment asks for the same whole files, and so does the next candidate.
@lru_cache(maxsize=128)
def without_comments(path: str, code: str) -> str:
    """The code with blanks for its comments and docstrings."""
    return _lexer(path).sub(lambda found: found[0] if found["string"] else _blank(found[0]), code)


@lru_cache(maxsize=128)
def without_text(path: str, code: str) -> str:
    """The code with blanks for its comments and strings."""
    return _lexer(path).sub(lambda found: _blank(found[0]), code)


def names_in(*texts: str) -> set[str]:
    return {name for text in texts for name in re.findall(r"\w+", text)}


def parameters(texts: Iterable[str]) -> dict[str, list[str]]:
    """By function, the names of its parameters, once for each definition."""
    found: dict[str, list[str]] = {}
    for name, listed in (each for text in texts for each in _signatures(text)):
        found.setdefault(name, []).append(listed)
    return found


@lru_cache(maxsize=32)
def _signatures(code: str) -> Sequence[tuple[str, str]]:
    flat = ((name, re.sub(r"#.*|\[[^=]*\]|\(.*?\)", "", listed)) for name, listed in _FUNCTION.findall(code))
    return [(name, " ".join(re.findall(r"(?:^|,)[\s*.]*(\w+)", listed))) for name, listed in flat]


def reshaped_functions(source: Versions, told: set[str]) -> set[str]:
    """The functions whose parameters a change alters, unless they and their new parameters are `told`."""
    old, new = parameters(source.before.values()), parameters(source.after.values())
    return {
        name
        for name in old.keys() & new.keys()
        if old[name] != new[name] and not told >= {name, *names_in(*new[name]) - names_in(*old[name])}
    }


def stems(text: str) -> list[str]:
    """The words of prose or of names, in order, such that `lastPages` and `last page` are alike."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", re.sub(r"\\[nt]", " ", text))
    return [re.sub(r"(?<=...)(?:ing|ed|es|e|(?<!s)s)$", "", word.lower()) for word in words]


def content_words(text: str) -> set[str]:
    """The stems of a text that tell what it is about."""
    return {stem for stem in stems(text) if len(stem) > 2} - _COMMON


def indent_of(line: str) -> int:
    return len(line) - len(line.lstrip())


def _lexer(path: str) -> re.Pattern[str]:
    return _WITH_HASHES if path.endswith(_HAS_HASH_COMMENTS) else _OF_GO if path.endswith(".go") else _WITH_SLASHES


def _blank(text: str) -> str:
    return re.sub(r"\S", " ", text)


_COMMON = frozenset(stems(_COMMON_WORDS))
