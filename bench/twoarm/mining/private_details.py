"""Writes the reference fix again as somebody else might have: in other words, and with other private names.

A test that such a variant fails asks for something that only the reference could know.
"""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from twoarm.mining.fix import (
    Fix,
    names_in,
    parameters,
    reshaped_functions,
    stems,
    strings,
    without_comments,
    without_text,
)
from twoarm.toolchains.test_files import CODE

# What a message holds besides its wording: values, escapes and markup.
_NOT_WORDING = re.compile(
    r"(\$?\{[^}]*\}?|^[^{]*\}|%(?:\(\w+\)|\[\d\])?[-+#\d.*]*[a-zA-Z]|\$\w+|\\(?:N\{.*?\}|[xuU]\w+|.)|<[^>]*>)", re.S
)
_WORD = re.compile(r"(?<![\w./@-])[A-Za-z][a-z]*(?![\w=(/]|\.\w)")
_PROSE = re.compile(r"[A-Za-z][a-z]*[,:;.]? +[a-z]{2,}\b")
_VALUE = re.compile(r"^(?:[^\n:=]*[:=] |msg\w+ )?(.+)", re.M)  # a line, less its key
# By the code just before a string: it is told to a person, it is all that an error says, or it is matched or run.
_TELLS = re.compile(r"raise|throw|err|exception|panic|warn|\blog|print|echo|fail|msg|message|reason|hint", re.I)
_IS_ERROR = re.compile(r"(?:Error|Errorf|Exception|errors\.New|panic)$")
_IS_INPUT = re.compile(
    r"(?:[=!]=|\bin|\bcase|\b(?:startswith|endswith|includes|contains|hasprefix|hassuffix|execute|exec|query|sql"
    r"|compile|mustcompile|match|search|replace|split|strftime|strptime)\b(?:\([^()]*,)?)$",
    re.I,
)
_IS_SOUGHT = re.compile(r"\s*(?:(?:not )?in\b|[=!]=)")
_NEARLY_ALIKE = 0.8

_DEFINED = re.compile(
    r"\b(?:def|class|function)\s+(_?[a-zA-Z]\w*?(?:_|[a-z][A-Z])\w+)"  # a single word may belong to a protocol
    r"|(?:\b(?:def|class|function|const|let|private|self\.|this\.|cls\.)\s*|^[ \t]*)(_\w*[^\W_])\s*[(:=]"
    r"""|["'](_\w*[^\W_])["']""",
    re.M,
)
_PRIVATE = re.compile(r"_\w*[^\W_]")
_HAS_PRIVATE_NAMES = re.compile(r".*\.(py|[cm]?[jt]sx?|rb)")  # elsewhere, the base's compiler names what it lacks


class Variant(NamedTuple):
    detail: str  # what a test that it fails must need
    texts: Mapping[str, str]  # by path
    may_not_load: bool  # a test module may import the detail


def variants(fix: Fix, tests: Mapping[str, str], code: Mapping[str, str]) -> Iterator[Variant]:
    """`tests` is the text of the hidden tests and their data, and `code` that of the reference's source."""
    tests = {path: without_comments(path, text) if CODE.fullmatch(path) else text for path, text in tests.items()}
    for variant in (_reworded(fix, "\n".join(tests.values())), _renamed(fix, tests, code)):
        if variant:
            yield variant


class _Message(NamedTuple):
    path: str
    start: int
    text: str
    is_told: bool  # it is plainly meant for a person

    @property
    def fragments(self) -> list[str]:
        return [part.strip() for part in _NOT_WORDING.split(self.text)[::2] if _WORD.search(part)]


def _reworded(fix: Fix, tests: str) -> Variant | None:
    old = [each for path, text in fix.source.before.items() for each in _messages(path, text)]
    new = [each for path, text in fix.source.after.items() for each in _messages(path, text)]
    gained = Counter(each.text for each in new)
    gained.subtract(each.text for each in old)
    # An agent can read the statement, and keeps the words of a message that it edits.
    known = _terms(fix.statement) | _terms(" ".join(each.text for each in old if gained[each.text] < 0))
    in_tests = _terms(tests)

    def pinned(message: _Message) -> int:
        return sum(" " in term for each in message.fragments for term in (_terms(each) - known) & in_tests)

    added = [each for each in new if gained[each.text] > 0 and _reword(each.text, known) != each.text]
    added = [each for each in added if each.is_told or pinned(each)]
    made_up = fix.not_in_base(fragment for each in added for fragment in each.fragments)
    old_texts = {each.text for each in old}
    added = [
        each for each in added if not made_up.isdisjoint(each.fragments) or _is_worded_two_ways(each.text, old_texts)
    ]
    if not added:
        return None
    texts = {each.path: fix.source.after[each.path] for each in added}
    for path, start, text, _ in reversed(added):
        texts[path] = texts[path][:start] + _reword(text, known) + texts[path][start + len(text) :]
    return Variant(f"the words “{' '.join(max(added, key=pinned).text.split())[:80]}”", texts, may_not_load=False)


def _messages(path: str, text: str) -> Iterator[_Message]:
    if not CODE.fullmatch(path):  # a template or a catalogue
        values = () if path.endswith(".sql") else _VALUE.finditer(text)
        yield from (_Message(path, each.start(1), each[1], False) for each in values if _PROSE.search(each[1]))
        return
    code = without_text(path, text)
    for found in strings(path, text):
        literal, lead = found["string"], code[max(0, found.start() - 2000) : found.start()]
        lead = lead.rstrip(" \t\r\n\\+(_").rpartition("\n")[2]
        if _IS_INPUT.search(lead) or _IS_SOUGHT.match(text, found.end()):
            continue
        if _PROSE.search(" ".join(_NOT_WORDING.split(literal)[::2])) or _IS_ERROR.search(lead):
            inner = literal.lstrip(literal[0])
            start = found.end() - len(inner)
            yield _Message(path, start, inner[: len(inner) - (len(literal) - len(inner))], bool(_TELLS.search(lead)))


def _terms(text: str) -> set[str]:
    """Each word, and each two in a row."""
    words = stems(text)
    return {*words, *map(" ".join, pairwise(words))}


def _reword(message: str, known: Collection[str]) -> str:
    """Replaces each word that is not known, and parts two that are not known to go together."""

    def reword(fragment: str) -> str:
        text, end, previous = "", 0, ""
        for found in _WORD.finditer(fragment):
            gap, (stem,) = fragment[end : found.start()], stems(found[0])
            is_new_pair = previous in known and gap.isspace() and f"{previous} {stem}" not in known
            text += gap + ("blah" if stem not in known else f"blah {found[0]}" if is_new_pair else found[0])
            end, previous = found.end(), stem
        return text + fragment[end:]

    return "".join(part if index % 2 else reword(part) for index, part in enumerate(_NOT_WORDING.split(message)))


def _is_worded_two_ways(message: str, others: Collection[str]) -> bool:
    """An agent may copy a message from the base, but cannot know which of two to take."""
    ratios = (SequenceMatcher(None, message.split(), other.split()).ratio() for other in others)
    return any(_NEARLY_ALIKE <= ratio < 1 for ratio in ratios)


def _renamed(fix: Fix, tests: Mapping[str, str], code: Mapping[str, str]) -> Variant | None:
    paths = list(filter(_HAS_PRIVATE_NAMES.fullmatch, fix.source.after))
    added = "".join(without_comments(path, fix.source.added(path)) for path in paths)
    told, in_tests = names_in(fix.statement), names_in(*tests.values())
    defined = {"".join(groups) for groups in _DEFINED.findall(added)}
    names = fix.not_in_base((defined & in_tests) - told)

    # Functions that the base has. Another fix might leave their parameters alone, or not call them.
    reshaped = set(filter(_PRIVATE.fullmatch, reshaped_functions(fix.source, told))) if paths else set()
    mocked = set(re.findall(r"""["'.](_\w*[^\W_])["']""", "".join(map(fix.tests.added, fix.tests.after)))) - told
    calls = Counter(re.findall(r"\b(_\w+)\(", "".join(fix.source.after[path] for path in paths)))
    calls.subtract(re.findall(r"\b(_\w+)\(", "".join(fix.source.before.values())))
    newly_called = {name for name in mocked if calls[name] > 0}
    names |= (reshaped & in_tests) | (newly_called & parameters(code.values()).keys() if newly_called else set())
    if not names:
        return None
    # An old function that is put back must call the old versions of the others.
    renamed = names | reshaped
    use = re.compile(rf"\b({'|'.join(renamed)})\b")
    texts = {path: use.sub(r"\1_other", text) for path, text in code.items() if use.search(text)}
    for path, before in fix.repository.texts(fix.base, [path for path in texts if path.endswith(".py")]).items():
        texts[path] = _with_old_functions(texts[path], before, renamed)
    details = (f"the new signature of {name}" if name in reshaped else name for name in sorted(names))
    return Variant(", ".join(details), texts, may_not_load=True)


def _with_old_functions(renamed: str, before: str, names: Collection[str]) -> str:
    """Puts the base's functions back beside their renamed selves, so that tests can still import them."""
    try:
        old, new = (
            [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
            for text in (before, renamed)
        )
    except SyntaxError:  # a later Python's
        return renamed
    lines, old_lines = renamed.split("\n"), before.split("\n")
    for node in sorted(new, key=lambda node: -node.lineno):
        twins = (each for each in old if each.name in names and f"{each.name}_other" == node.name)
        if twin := next((each for each in twins if each.col_offset == node.col_offset), None):
            start = min(each.lineno for each in (twin, *twin.decorator_list)) - 1
            lines[node.end_lineno : node.end_lineno] = old_lines[start : twin.end_lineno]
    return "\n".join(lines)
