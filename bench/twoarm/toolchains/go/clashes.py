"""A package's tests share its namespace, so a fix's own helper may take a name that the hidden tests also declare."""

import re
from collections.abc import Iterable, Mapping

_TEXT = r"""//[^\n]*|/\*.*?\*/|`[^`]*`|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_DECLARED = re.compile(r"^(?:func|var|const|type) +([a-z]\w*)", re.M)
_GROUP = re.compile(r"^(?:var|const|type) \(\n(.*?)^\)", re.M | re.S)
_OUTSIDE = re.compile(r"^package \w+_test\b", re.M)
_TYPE_BODY = re.compile(r"\b(?:struct|interface) *\{(?:[^{}]|\{[^{}]*\})*\}")


def clashes_in(package: Mapping[str, str]) -> set[str]:
    """The names that both the tests and the source among one folder's Go files declare.

    Exported names are left out: other packages' tests would get the agent's in place of their own.
    """
    taken = {name for text in _source(package) for name in _names(text)}
    return {name for text in _tests(package).values() for name in _names(text)} & taken - {"init"}


def renamed(package: Mapping[str, str], names: Iterable[str], suffix: str) -> dict[str, str]:
    """The tests, with their side of each clash renamed."""
    tests, source = _tests(package), _code("\n".join(_source(package)))
    for name in names:
        # Fields and methods are renamed along with the helper, unless the source has one by that name too.
        is_shared = bool(_as_member(name, source))
        for path, text in tests.items():
            code = _code(text)
            ends = {found.end() for found in re.finditer(rf"\b{name}\b", code)}
            for end in sorted(ends - _as_member(name, code) if is_shared else ends, reverse=True):
                text = text[:end] + suffix + text[end:]
            tests[path] = text
    return tests


def _as_member(name: str, code: str) -> set[int]:
    """Where the name ends, each time that it is selected, is a literal's key, or is declared as a field or method."""
    uses = re.finditer(rf"(?:(?<!\.)\.\s*|^func \([^)]*\) ){name}\b|[{{,]\s*{name}(?=:(?!=))", code, re.M)
    member = re.compile(rf"[{{;\n]\s*(?:\w+, *)*{name}(?=[,(]| +[^\s;}}])")
    declared = (found for body in _TYPE_BODY.finditer(code) for found in member.finditer(code, *body.span()))
    return {found.end() for found in (*uses, *declared)}


def _tests(package: Mapping[str, str]) -> dict[str, str]:
    return {path: text for path, text in package.items() if path.endswith("_test.go") and not _OUTSIDE.search(text)}


def _source(package: Mapping[str, str]) -> list[str]:
    return [text for path, text in package.items() if not path.endswith("_test.go")]


def _code(text: str) -> str:
    """With blanks for its comments and strings."""
    return re.sub(_TEXT, lambda found: " " * len(found[0]), text, flags=re.S)


def _names(text: str) -> list[str]:
    code = _code(text)
    grouped = [name for group in _GROUP.findall(code) for name in re.findall(r"^\t([a-z]\w*)", group, re.M)]
    return _DECLARED.findall(code) + grouped
