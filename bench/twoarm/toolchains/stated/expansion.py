"""Gives a shell's words their values, and decides its tests, as far as that can be done on paper."""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase

from twoarm.toolchains.stated.model import UNKNOWN
from twoarm.toolchains.stated.syntax import BRACES, DOUBLE_QUOTED, SUBSTITUTION

_DOLLAR = rf"{SUBSTITUTION}|{BRACES}|\$(?:[A-Za-z_]\w*|[\d@*#?!$])"
_PART = re.compile(rf"\\.|'[^']*'|{DOUBLE_QUOTED}|{_DOLLAR}|.", re.S)
# Variables that are there to be added to, and are empty unless someone does.
_OPTIONAL = re.compile(r"\d|[@*]|\w*(ARGS|OPTS|OPTIONS|FLAGS|PREFIX|PYTHONPATH|LIBRARY_PATH|NODE_PATH)", re.I)
_LONGEST = 10_000
_BETWEEN_WORDS = "\1"


def bounded(text: str) -> str:
    """The text, unless it has grown as only variables that feed on each other make it grow."""
    return text if len(text) <= _LONGEST else UNKNOWN


def positional(arguments: Sequence[str]) -> dict[str, str]:
    """The variables by which a script reads its arguments."""
    numbered = {str(number): "".join(arguments[number - 1 : number]) for number in range(1, 10)}
    return {**numbered, "@": _BETWEEN_WORDS.join(arguments), "*": " ".join(arguments), "#": str(len(arguments))}


def expanded(text: str, known: Mapping[str, str], unset: str = UNKNOWN) -> str:
    """The text as it would be between double quotes."""

    def value(match: re.Match[str]) -> str:
        return match[0][1:].strip("\n") if match[0][0] == "\\" else _value(match[0], known, unset)

    return bounded(re.sub(rf'\\[$`"\\\n]|{_DOLLAR}', value, text, flags=re.S))


def words_of(word: str, known: Mapping[str, str], unset: str = UNKNOWN, splits: bool = True) -> list[str]:
    """What one written word becomes. Patterns for files stay as they are."""
    text, is_quoted = "", False
    for part in _PART.findall(word):
        if len(part) == 1:
            text += part
        elif part[0] in "'\"":
            text += part[1:-1] if part[0] == "'" else expanded(part[1:-1], known, unset)
            is_quoted = is_quoted or not re.fullmatch(r'"\$\{?@\}?"', part)
        elif part[0] == "\\":
            text += part[1:].strip("\n")
        else:
            value = _value(part, known, unset)
            text += re.sub(r"\s+", _BETWEEN_WORDS, value) if splits else value
    if not splits:
        return [bounded(text.replace(_BETWEEN_WORDS, " "))]
    return [each for each in bounded(text).split(_BETWEEN_WORDS) if each] or [""] * is_quoted


def _value(dollar: str, known: Mapping[str, str], unset: str) -> str:
    if dollar.startswith(("$(", "`")):
        return _output(dollar.removeprefix("$")[1:-1].strip(), known)
    parts = re.fullmatch(r"\$\{?(\w+|[@*#])(?:\[[@*0]\])?(?:(:?)([-=+?])(.*))?\}?", dollar.removesuffix("}"), re.S)
    if not parts:
        return UNKNOWN
    name, needs_text, operator, other = parts.groups()
    is_set = bool(known.get(name)) if needs_text else name in known
    if operator == "+" and not is_set:
        return ""
    if operator == "+" or (operator in ("-", "=") and not is_set):
        return words_of(other, known, unset, splits=False)[0]
    return known.get(name, "" if _OPTIONAL.fullmatch(name) else unset)


def _output(command: str, known: Mapping[str, str]) -> str:
    """What a command prints, if it is one of those by which scripts find their way."""

    def path(word: str) -> str:
        return words_of(word, known, splits=False)[0]

    if command in ("pwd", "pwd -P"):
        return known.get("PWD", UNKNOWN)
    if command == "git rev-parse --show-toplevel":
        return known.get("GITHUB_WORKSPACE", UNKNOWN)
    if match := re.fullmatch(r"dirname (?:-- )?(.*)", command):
        return UNKNOWN if UNKNOWN in (inner := path(match[1])) else posixpath.dirname(inner) or "."
    if match := re.fullmatch(
        r"(?:realpath|readlink -f) (.*)|cd (?:-- )?(.*?)(?: *[&\d]?>.*)? *(?:&&|;) *pwd.*", command
    ):
        inner = posixpath.join(known.get("PWD", UNKNOWN), path(match[1] or match[2]))
        return UNKNOWN if UNKNOWN in inner else posixpath.normpath(inner)
    return {"uname": "Linux", "uname -s": "Linux"}.get(command, UNKNOWN)


def holds(test: Sequence[str], exists: Callable[[str], bool]) -> bool | None:
    """The result of `[ ... ]`, or None if it cannot be told."""
    if UNKNOWN in "".join(test):
        return None
    match test:
        case ["!", *rest]:
            return None if (result := holds(rest, exists)) is None else not result
        case [] | ["-z" | "-n"]:
            return bool(test)
        case ["-z", text]:
            return not text
        case ["-n", text] | [text]:
            return bool(text)
        case ["-e" | "-f" | "-d" | "-x" | "-r", path]:
            return exists(path) or None  # an earlier command may have made it
        case [left, "=" | "==" | "-eq" | "!=" | "-ne" as operator, right]:
            return fnmatchcase(left, right) == (operator in ("=", "==", "-eq"))
    return None
