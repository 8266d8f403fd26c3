"""Finds tests that ask for a name, signature or wording that only the reference fix could know.

`NewNames` reads how a test fails on the base. `reworded` and `renamed` write the fix again as somebody else might
have, in other words and with other private names, for the tests to be run on.
"""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import PurePosixPath
from typing import NamedTuple

from twoarm.mining.fix import (
    Fix,
    Versions,
    names_in,
    parameters,
    reshaped_functions,
    stems,
    strings,
    without_comments,
    without_text,
)
from twoarm.toolchains.test_files import CODE

# A bug can cause these too, so they count only for a name that the fix introduces.
_MISSING_AT_RUN_TIME = re.compile(
    r"(?:cannot import name|No module named|has no attribute|does not have the attribute"
    r"|unexpected keyword argument|does not provide an export named|has no exported member) '([\w.]+)'"
    r"|([\w$]+)[)']? is not (?:a function|a constructor|defined)"
    r"""|(?:Cannot find module|Failed to (?:resolve import|load url)) ['"]?\.[./\w-]*?(\w+)(?:\.\w+)?['" ]"""
    r"|Property '(\w+)' does not exist on type"
)
# Go, C and C++, Java, Rust.
_MISSING_AT_COMPILE_TIME = re.compile(
    r"undefined: ([\w.]+)|has no field or method (\w+)|unknown field '?(\w+)|no required module provides package (\S+);"
    r"|(?:undefined (?:reference to|symbol)|implicit declaration of function|no member named) \W(\w+)"
    r"|(\w+)\W (?:undeclared|was not declared|is not a member)"
    r"|symbol:\s+(?:method|class|variable) (\w+)"
    r"|(?:cannot find \w+|no (?:method|field|variant|function or associated item)(?: named)?|unresolved import)"
    r" `(?:\w+::)*(\w+)`"
)
_OTHER_SIGNATURE = re.compile(
    r"(?:too many|not enough) arguments in call to ([\w.]+)|assignment mismatch: .* but ([\w.]+) returns"
    r"|cannot use .* in argument to ([\w.]+)|too (?:many|few) arguments to function \W(\w+)"
    r"|method (\w+) in class \S+ cannot be applied|no matching function for call to \W([\w:]+)"
)
# The same, from compilers that do not say whose signature it is.
_OTHER_TYPES = re.compile(
    r"mismatched types|cannot use .* as .* value in|error: incompatible types|TS255[45]|requires \d type argument"
    r"|error\[E0061\]"
)
# Python says this as well where a wrong call is the bug, so it counts only for a function that the tests call.
_OTHER_ARITY = re.compile(r"(?:(\w+)\.(?=__init__))?(\w+)\(\) (?:takes [\w ]+ positional|missing \d+ required)")
_NEW_OPTION = re.compile(r"(\w+)\(\) got an unexpected keyword argument '(\w+)'")  # whose word the base may well have
_SPEAKS_OF_ARITY = re.compile(r"\b(?:arguments?|parameters?|signature|TypeError)\b", re.I)
# The build files are the reference's, so they may list a file that it adds.
_MISSING_FILE = re.compile(
    r"(?:Cannot find source file:\s+|No rule to make target \W|ERROR: File |fatal error: \W?)(?:[\w.-]*/)*([\w-]+)\.\w"
)
_MOCKED = re.compile(
    r"""\b(?:patch(?:\.object)?|setattr|spyOn|stub|mock\.method)\(\s*(?:[\w.]+,\s*)?["'][\w.]*?(\w+)["']"""
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")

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
_PLACEHOLDER = re.compile(r"\$?\{[^}]*\}|%[-+#\d.]*[a-z]|\\(?:[xuU]\w+|.)")
_OPTION = re.compile(r"\b(?:opt(?:ion)?s|config|settings|env)\??\.(\w+)\b(?!\()")
_LETTERS = re.compile(r"[A-Za-z]{2,}")
_MARKUP = re.compile(r"</\w+>|<!?\w+>.*<")
_SHORTEST_LITERAL, _LONGEST_FACT = 4, 500

_DEFINED = re.compile(
    r"\b(?:def|class|function)\s+(_?[a-zA-Z]\w*?(?:_|[a-z][A-Z])\w+)"  # a single word may belong to a protocol
    r"|\bclass\s+(\w+)(?:\(| extends )[\w.]*(?:Error|Exception|Warning)\b"
    r"|(?:\b(?:def|class|function|const|let|private|self\.|this\.|cls\.)\s*|^[ \t]*)(_\w*[^\W_])\s*[(:=]"
    r"""|["'](_[a-zA-Z]+_\w*[^\W_])["']""",
    re.M,
)
_PRIVATE = re.compile(r"_\w*[^\W_]")
_HAS_PRIVATE_NAMES = re.compile(r".*\.(py|[cm]?[jt]sx?|rb)")  # elsewhere, the base's compiler names what it lacks


class NewNames:
    """The names that a fix makes up, and that its statement does not tell."""

    def __init__(self, source: Versions, tests: Mapping[str, str], statement: str) -> None:
        """`source` holds the files that the fix changes, and `tests` its tests' text, by path."""
        self._told = names_in(statement)
        self._names = (_words(source.after) - _words(source.before) - self._told) & _words(tests)
        self._files = {PurePosixPath(path).stem: path for path in source.after if path not in source.before}
        self._statement = statement
        self._reshaped = set() if _SPEAKS_OF_ARITY.search(statement) else reshaped_functions(source, self._told)
        old, new = parameters(source.before.values()), parameters(source.after.values())
        self._options = {name: names_in(*new[name]) - names_in(*old.get(name, ())) - self._told for name in new}
        self._called = set(re.findall(r"(\w+)\(", "\n".join(tests.values())))

    def missing_in(self, failure: str) -> str | None:
        """The name or signature that a failure on the base is for want of, if any."""
        failure = _COLOUR.sub("", failure)
        missing = [name for name in _found(_MISSING_AT_RUN_TIME, failure) if name in self._names]
        missing += [name for name in _found(_MISSING_AT_COMPILE_TIME, failure) if name not in self._told]
        missing += [f"the new signature of {name}" for name in _found(_OTHER_SIGNATURE, failure)]
        missing += [
            f"the new signature of {owner or name}"
            for owner, name in _OTHER_ARITY.findall(failure)
            if name in self._reshaped and (owner or name) in self._called
        ]
        missing += [name for function, name in _NEW_OPTION.findall(failure) if name in self._options.get(function, ())]
        missing += ["a new signature"] if _OTHER_TYPES.search(failure) else []
        files = (self._files[stem] for stem in _MISSING_FILE.findall(failure) if stem in self._files)
        missing += [path for path in files if PurePosixPath(path).name not in self._statement]
        return missing[0] if missing else None


def mocked_in(fix: Fix, test: str, is_any_call: bool = False) -> str | None:
    """A function that a test replaces and that only the reference calls, or that any of its new lines does."""
    called = {name for path in fix.source.after for name in re.findall(r"(\w+)\(", fix.source.added(path))}
    mocked = names_in(*_MOCKED.findall(test)) & called
    known = () if is_any_call else fix.source.before.values()
    return min(mocked - names_in(fix.statement, *known), default=None) if mocked else None


def private_state_in(fix: Fix, test: str) -> str | None:
    """A private variable that the reference's new lines use, and whose value a test asserts."""
    checks = "\n".join(re.findall(r"(?m)^\s*(?:self\.)?assert.*", test))
    asserted = set(re.findall(r"\b_[a-z]\w*[^\W_]\b(?![(.\"'])", checks))
    used = names_in(*(without_text(path, fix.source.added(path)) for path in fix.source.after))
    return min(asserted & used - names_in(fix.statement), default=None)


def only_rewords(fix: Fix) -> bool:
    """Whether a fix changes the words of its messages, and besides them only how the code is laid out."""

    def parted(files: Mapping[str, str]) -> tuple[list[str], list[str]]:
        messages, code = [], []
        for path, text in sorted(files.items()):
            for _, start, message, _ in reversed([each for each in _messages(path, text) if each.is_told]):
                messages.append(message)
                text = text[:start] + "".join(_NOT_WORDING.split(message)[1::2]) + text[start + len(message) :]
            code.append(re.sub(r"""[\s(),;'"]""", "", without_comments(path, text)))
        return messages, code

    (old_messages, old_code), (new_messages, new_code) = parted(fix.source.before), parted(fix.source.after)
    return old_code == new_code and old_messages != new_messages


def _found(pattern: re.Pattern[str], text: str) -> list[str]:
    return [re.split(r"[./]", "".join(groups))[-1] for groups in pattern.findall(text)]


def _words(texts: Mapping[str, str]) -> set[str]:
    return names_in(*texts, *texts.values())


class Variant(NamedTuple):
    """The reference fix with a detail changed that is free for an agent to choose."""

    detail: str  # what a test that it fails must need
    texts: Mapping[str, str]  # by path
    may_not_load: bool = False  # a test module may import the detail
    fact: str = ""  # what a statement could say of it, unless that would give the fix away


def reworded(fix: Fix, tests: Mapping[str, str]) -> list[Variant]:
    """The fix with other messages, and with other options, keys and formats. `tests` is the hidden tests' text."""
    text = "\n".join(_without_comments(tests).values())
    found = [variant for variant in (_with_other_messages(fix, text), _with_other_literals(fix, text)) if variant]
    before, after = (
        {path: without_text(path, text).split() for path, text in side.items()}
        for side in (fix.source.before, fix.source.after)
    )
    # Where the words are all of the fix, to tell them is to hand it over.
    return [variant._replace(fact="") for variant in found] if before == after else found


def _without_comments(files: Mapping[str, str]) -> dict[str, str]:
    return {path: without_comments(path, text) if CODE.fullmatch(path) else text for path, text in files.items()}


class _Message(NamedTuple):
    path: str
    start: int
    text: str
    is_told: bool  # it is plainly meant for a person

    @property
    def fragments(self) -> list[str]:
        return [part.strip() for part in _NOT_WORDING.split(self.text)[::2] if _WORD.search(part)]


def _with_other_messages(fix: Fix, tests: str) -> Variant | None:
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
    needed = [each.text for each in added if pinned(each)] or [each.text for each in added]
    detail = f"the words “{' '.join(max(added, key=pinned).text.split())[:80]}”"
    return Variant(detail, texts, fact=_fact("Messages should have this exact wording", needed))


def _with_other_literals(fix: Fix, tests: str) -> Variant | None:
    """Alters each piece of a string, and each option's name, that only the fix and its tests have."""
    found: dict[str, set[str]] = {}
    for path in filter(CODE.fullmatch, fix.source.after):
        added = without_comments(path, fix.source.added(path))
        literals = (each["string"].strip(each["string"][0]) for each in strings(path, added))
        pieces = (piece.strip() for each in literals if not _PROSE.search(each) for piece in _PLACEHOLDER.split(each))
        found[path] = {*pieces, *_OPTION.findall(added)}
    told = fix.statement.lower()
    shared = {piece for pieces in found.values() for piece in pieces if piece in tests and piece.lower() not in told}
    spelled = {piece for piece in shared if len(piece) >= _SHORTEST_LITERAL and _LETTERS.search(piece)}
    if not (
        made_up := sorted(fix.not_in_base(each for each in spelled if not each.startswith("_")), key=len, reverse=True)
    ):
        return None
    use = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, made_up))})(?!\w)")
    texts = {
        path: use.sub(lambda piece: _LETTERS.sub(r"\g<0>x", piece[0], 1), fix.source.after[path]) for path in found
    }
    fact = _fact("These should be spelled exactly so", made_up)
    return Variant(", ".join(f"`{piece[:80]}`" for piece in made_up[:5]), texts, fact=fact)


def _fact(lead: str, texts: Sequence[str]) -> str:
    listed = "".join(f"\n- `{' '.join(text.split())}`" for text in dict.fromkeys(texts))
    return f"{lead}:{listed}" if len(listed) <= _LONGEST_FACT and not _MARKUP.search(listed) else ""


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


def renamed(fix: Fix, tests: Mapping[str, str], code: Mapping[str, str]) -> Variant | None:
    """The fix with other names and signatures. `tests` is the hidden tests' text, and `code` that of the source."""
    tests = _without_comments(tests)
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
    changed = names | reshaped
    use = re.compile(rf"\b({'|'.join(changed)})\b")
    texts = {path: use.sub(r"\1_other", text) for path, text in code.items() if use.search(text)}
    for path, before in fix.repository.texts(fix.base, [path for path in texts if path.endswith(".py")]).items():
        texts[path] = _with_old_functions(texts[path], before, changed)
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
