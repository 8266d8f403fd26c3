"""Finds the fix's own code in a statement."""

import html
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from twoarm.mining.diffs import Diff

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


@dataclass(frozen=True)
class Texts:
    source_before: list[str]
    source_after: list[str]
    tests: list[str]


@dataclass(frozen=True)
class Quote:
    line: str
    is_certain: bool


def quote_in(statement: str, diff: Diff, read_texts: Callable[[], Texts]) -> Quote | None:
    """A line that the base or the tests also have is a traceback or a reproducer."""
    statement = _as_typed(statement)
    lines = sorted(line for file, added in diff.added.items() if not _EXAMPLES.match(file) for line in added)
    code = code_among(lines)
    quoted = {each: line for each, line in lines_in(statement, code).items() if len(each) >= _SHORT_LINE}
    names = [found[1] for line in lines if (found := _PRIVATE_NAME.match(line)) and found[1] in statement]
    if not quoted and not names:
        return None
    texts = read_texts()
    known = squeezed("\n".join([*texts.source_before, *texts.tests]))
    runs = squeezed("\n".join(_LONG_COMMENT.sub("", text) for text in texts.source_after))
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


def core_of(line: str) -> str:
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
    whole, bare = squeezed(_TRAILING.sub("", line)), squeezed(core_of(line))
    is_formula = len(bare) >= _SHORT_FORMULA and _OPERATOR.search(bare)
    is_long_call = len(bare) >= _LONG_LINE and re.search(r"\w[(\[]", bare)
    return bare if (is_formula or is_long_call) and whole not in told and bare in told else whole


def _stands_alone(part: str, statement: str) -> bool:
    """`x = limit` is not in `max = limits`."""
    start, end = (r"\b" if re.match(r"\w", edge) else "" for edge in (part[0], part[-1]))
    return bool(re.search(start + r"\s*".join(map(re.escape, part)) + end, statement))


def squeezed(text: str) -> str:
    return "".join(_as_typed(text).split())


def _as_typed(text: str) -> str:
    """Undoes what a rich-text editor does to code that is pasted outside a code block."""
    text = html.unescape(text).replace("\\", "")
    for mark in "'\u2018\u2019\u201c\u201d":
        text = text.replace(mark, '"')
    return text
