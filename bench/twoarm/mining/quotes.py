"""Finds a fix's own code where an agent could read it: in its statement, or in its base."""

import html
import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from twoarm.mining.diffs import Diff
from twoarm.mining.fix import Fix, Versions, without_comments
from twoarm.repository.patterns import PathSet
from twoarm.toolchains.test_files import CODE

# In characters, without spaces. A short line is a quote only if it is most of the fix.
_LONG_LINE, _SHORT_LINE, _SHORT_FORMULA = 24, 7, 12
# Comments, examples in documentation, messages, imports and signatures tell what to do, not how.
_NOT_THE_FIX = re.compile(
    r"""#(?!define|if)|//|/\*|\*[ /]|--\s|>>>|\.\.\. |:\w|[rbf]?(["'`])(?:(?!\1).)*\1+[,;)]*$|\"\"\""""
    r"|(?:import|from|package|use|using) |(?:(?:export|async|pub) )*(?:def|class|func|fn|function|type) .*[:{(]$"
)
_CODE = re.compile(r"[=<>+*/%|&\[{]|\w\(|\w\.\w| - |^(?:return|raise|throw|if|elif|while|except|del|yield) ")
_LEAD = re.compile(r"^(?:return|yield|(?:el|(?:} )?else )?if|while|(?:(?:const|let|var) )?[\w.]+(?:, \w+)* :?=) ")
_OPERATOR = re.compile(r"""^[^"]*[\w)\]][-+*/%<>|&]+[\w(]""")
_EXAMPLES = re.compile(r"(examples?|samples?)/")
_TRAILING = re.compile(r"""\s+(?:#|//) [^"']*$|[;,{:]$""")
_LONG_COMMENT = re.compile(r'""".*?"""|\'\'\'.*?\'\'\'|^\s*/\*.*?\*/', re.S | re.M)
_PRIVATE_NAME = re.compile(r"^(?:def |class |func (?:\([^)]*\) )?|function |const )?(_[A-Za-z]\w{3,}(?<!_))\s*[(=:]")

# In characters, without spaces.
SHORTEST_QUOTE, _SHORTEST_ANSWER = 12, 24
_MOST_LINES = 40
_SAME_FILE, _LIKE_FILE = 0.9, 0.6  # the share of a fixed file's lines that another has
_BUILT = PathSet(["dist/", "build/", "*.min.js", "*.bundle.js"])
_NOT_IN_NAMES = bytes(byte for byte in range(256) if not bytes([byte]).isalnum())


@dataclass(frozen=True)
class Texts:
    """The files that a fix changes."""

    source: Versions
    tests: Versions


@dataclass(frozen=True)
class Quote:
    """A line of the fix that its statement has."""

    line: str
    is_certain: bool


def quote_in(statement: str, diff: Diff, read_texts: Callable[[], Texts]) -> Quote | None:
    """The statement's longest quote of the fix. What the base or the tests also have is a traceback or a reproducer."""
    statement = _as_typed(statement)
    lines = sorted(line for file, added in diff.added.items() if not _EXAMPLES.match(file) for line in added)
    code = code_among(lines)
    quoted = {each: line for each, line in lines_in(statement, code).items() if len(each) >= _SHORT_LINE}
    names = [found[1] for line in lines if (found := _PRIVATE_NAME.match(line)) and found[1] in statement]
    if not quoted and not names:
        return None
    texts = read_texts()
    known = squeezed("\n".join([*texts.source.before.values(), *texts.tests.after.values()]))
    runs = squeezed("\n".join(_LONG_COMMENT.sub("", text) for text in texts.source.after.values()))
    quoted = {each: line for each, line in quoted.items() if each not in known and each in runs}
    if not quoted:
        name = min((name for name in names if name not in known), default=None)
        return Quote(name, is_certain=False) if name else None
    longest, total = max(sorted(quoted), key=len), sum(map(len, quoted))
    is_only_names = all(re.fullmatch(r"[\w.]+", each) for each in quoted)
    untold = sum(map(len, {squeezed(_TRAILING.sub("", line)) for line in set(code) - set(quoted.values())}))
    is_certain = len(longest) >= _LONG_LINE or total >= 2 * _LONG_LINE or 2 * total >= total + untold
    return Quote(quoted[longest], is_certain and not is_only_names)


def code_among(lines: Iterable[str]) -> list[str]:
    """The lines that tell how a fix works."""
    return [line for line in lines if _CODE.search(line) and not _NOT_THE_FIX.match(line)]


def _core_of(line: str) -> str:
    """A line without the `return`, `if` or assignment in front of it, and without what trails it."""
    return _LEAD.sub("", _TRAILING.sub("", line))


def lines_in(text: str, lines: Iterable[str]) -> dict[str, str]:
    """The lines of code that a text holds, each by the squeezed part of it that is there."""
    text = _as_typed(text)
    told = squeezed(re.sub(r"^[+>] ?", "", text, flags=re.M))
    parts = {_as_quoted(line, told): line for line in lines}
    return {part: line for part, line in parts.items() if part and part in told and _stands_alone(part, text)}


def _as_quoted(line: str, told: str) -> str:
    """People quote a formula or a long call by its core alone."""
    whole, bare = squeezed(_TRAILING.sub("", line)), squeezed(_core_of(line))
    is_formula = len(bare) >= _SHORT_FORMULA and _OPERATOR.search(bare)
    is_long_call = len(bare) >= _LONG_LINE and re.search(r"\w[(\[]", bare)
    return bare if (is_formula or is_long_call) and whole not in told and bare in told else whole


def _stands_alone(part: str, statement: str) -> bool:
    """`x = limit` is not in `max = limits`."""
    start, end = (r"\b" if re.match(r"\w", edge) else "" for edge in (part[0], part[-1]))
    return bool(re.search(start + r"\s*".join(map(re.escape, part)) + end, statement))


def squeezed(text: str) -> str:
    """The text with no white space."""
    return "".join(_as_typed(text).split())


def _as_typed(text: str) -> str:
    """Undoes what a rich-text editor does to code that is pasted outside a code block."""
    text = html.unescape(text).replace("\\", "")
    for mark in "'\u2018\u2019\u201c\u201d":
        text = text.replace(mark, '"')
    return text


class FixInBase(NamedTuple):
    """A line of the fix that a file of its base has."""

    is_certain: bool
    path: str
    line: str

    def __str__(self) -> str:
        return f"{self.path} has `{self.line}`."


def answer_in_base(fix: Fix) -> FixInBase | None:
    """A document, comment, patch or copy with the fix's code. A line that runs elsewhere is only an idiom."""
    added = _added_code(fix)
    lines = sorted((line for line in added if len(squeezed(line)) >= SHORTEST_QUOTE), key=lambda line: -len(line))
    keys = {line: _key(_core_of(line).encode()) for line in lines[:_MOST_LINES]}  # quick to look for
    answers: list[FixInBase] = []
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
                answers.append(FixInBase(likeness >= _SAME_FILE, file.path, max(sorted(found), key=len)))
            idioms.update(lines_in(without_comments(file.path, text), found).values())
    for path, found in quotes.items():
        size = _size(found - idioms)
        is_long, is_most = size >= _SHORTEST_ANSWER, 2 * size >= _size(added)
        if is_long or is_most:
            answers.append(FixInBase(is_long and is_most, path, max(sorted(found - idioms), key=len)))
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
