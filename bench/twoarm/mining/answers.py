"""Finds a fix in its own base, where an agent could read it."""

import posixpath
import re
from typing import NamedTuple

from twoarm.mining.fix import Fix, without_comments
from twoarm.mining.quotes import code_among, core_of, lines_in, squeezed
from twoarm.repository.patterns import PathSet
from twoarm.toolchains.test_files import CODE

# In characters, without spaces.
_SHORTEST_QUOTE, _SHORTEST_ANSWER = 12, 24
_MOST_LINES = 40
_SAME_FILE, _LIKE_FILE = 0.9, 0.6  # the share of a fixed file's lines that another has
_BUILT = PathSet(["dist/", "build/", "*.min.js", "*.bundle.js"])
_NOT_IN_NAMES = bytes(byte for byte in range(256) if not bytes([byte]).isalnum())


class Answer(NamedTuple):
    is_certain: bool
    path: str
    line: str

    def __str__(self) -> str:
        return f"{self.path} has `{self.line}`."


def answer_in_base(fix: Fix) -> Answer | None:
    """A document, comment, patch or copy with the fix's code. A line that runs elsewhere is only an idiom."""
    added = _added_code(fix)
    lines = sorted((line for line in added if len(squeezed(line)) >= _SHORTEST_QUOTE), key=lambda line: -len(line))
    keys = {line: _key(core_of(line).encode()) for line in lines[:_MOST_LINES]}  # quick to look for
    answers: list[Answer] = []
    idioms: set[str] = set()
    quotes: dict[str, set[str]] = {}
    for file in fix.repository.files(fix.base) if keys else ():
        content = _key(file.content)
        if not (likely := [line for line, key in keys.items() if key in content]):
            continue
        text = file.content.decode(errors="replace")
        found = quotes[file.path] = set(lines_in(text, likely).values())
        if found and _is_running_code(fix, file.path):
            if file.path not in fix.source.before and (likeness := _likeness(fix, text, added)) >= _LIKE_FILE:
                answers.append(Answer(likeness >= _SAME_FILE, file.path, max(sorted(found), key=len)))
            idioms.update(lines_in(without_comments(file.path, text), found).values())
    for path, found in quotes.items():
        size = _size(found - idioms)
        is_long, is_most = size >= _SHORTEST_ANSWER, 2 * size >= _size(added)
        if is_long or is_most:
            answers.append(Answer(is_long and is_most, path, max(sorted(found - idioms), key=len)))
    return max(answers, default=None)


def _size(lines: set[str]) -> int:
    return len(squeezed("".join(lines)))


def _added_code(fix: Fix) -> set[str]:
    sides = (fix.source.before, fix.source.after)
    old, new = (
        {line.strip() for each in side.items() for line in without_comments(*each).split("\n")} for side in sides
    )
    return set(code_among(new - old))


def _is_running_code(fix: Fix, path: str) -> bool:
    changed = fix.source.after
    is_code = CODE.fullmatch(path) or posixpath.splitext(path)[1] in {posixpath.splitext(each)[1] for each in changed}
    return bool(is_code) and (path not in _BUILT or any(each in _BUILT for each in changed))


def _likeness(fix: Fix, text: str, added: set[str]) -> float:
    """How much a text that has most of the added lines also has of a file as the fix leaves it."""
    held = squeezed(text)
    files = ({line.strip() for line in fixed.split("\n")} - {""} for fixed in fix.source.after.values())
    kept = ((lines, {line for line in lines if squeezed(line) in held}) for lines in files if lines & added)
    return max(
        (
            len(has) / len(lines)
            for lines, has in kept
            if lines & added <= has and 2 * _size(has & added) >= _size(added)
        ),
        default=0,
    )


def _key(content: bytes) -> bytes:
    return re.sub(rb"&\w+;", b"", content).translate(None, _NOT_IN_NAMES)
