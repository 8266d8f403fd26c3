"""Build constraints: which of a package's files Go compiles, by their names and their `//go:build` lines."""

import posixpath
import re
from collections.abc import Collection, Iterable
from itertools import combinations

_SYSTEMS = "aix android darwin dragonfly freebsd illumos ios js linux netbsd openbsd plan9 solaris wasip1 windows zos"
_PROCESSORS = "386 amd64 arm arm64 loong64 mips mipsle mips64 mips64le ppc64 ppc64le riscv64 s390x sparc64 wasm"
_PLATFORMS = frozenset([*_SYSTEMS.split(), *_PROCESSORS.split()])
# The toolchain sets these, or by custom nobody does.
_NOT_CHOSEN = _PLATFORMS | {"unix", "cgo", "gc", "gccgo", "race", "msan", "asan", "ignore"}
_GO_PROCESSORS = {"x86_64": "amd64", "aarch64": "arm64"}
_LINE = re.compile(r"^[ \t]*(?://go:build[ \t]+(.*)|package\s)", re.M)
_TOKEN = re.compile(r"[\w.]+|&&|\|\||[!()]")
_MOST_TAGS = 3


def platform_tags(architecture: str, runtime: str, has_cgo: bool) -> set[str]:
    """The tags that hold in a box without being asked for."""
    releases = (f"go1.{minor}" for minor in range(1, int(runtime.split(".")[1]) + 1))
    processor = _GO_PROCESSORS.get(architecture, architecture)
    return {"linux", "unix", "gc", processor, *releases, *(["cgo"] if has_cgo else [])}


def is_built(path: str, text: str, tags: Collection[str]) -> bool:
    words = posixpath.basename(path).partition(".")[0].removesuffix("_test").split("_")[1:]
    named = words[-2:] if words[-1:] and words[-1] in _PROCESSORS.split() else words[-1:]
    if any(word in _PLATFORMS and word not in tags for word in named):
        return False
    tokens = _tokens(text)
    return not tokens or _any_holds(tokens, tags)


def tags_to_build(files: Iterable[tuple[str, str]], tags: Collection[str]) -> list[str]:
    """The fewest further tags for each of these files, by path and text, that is not built without any."""
    added: list[str] = []
    built: list[tuple[str, str]] = []
    for file in files:
        names = sorted({word for word in _tokens(file[1]) if re.fullmatch(r"\w+", word)} - _NOT_CHOSEN)
        for choice in (choice for count in range(_MOST_TAGS + 1) for choice in combinations(names, count)):
            if all(is_built(*each, {*tags, *added, *choice}) for each in (*built, file)):
                added += choice
                built.append(file)
                break
    return added


def _tokens(text: str) -> list[str]:
    found = _LINE.search(text)
    return _TOKEN.findall(found[1] or "") if found else []


def _any_holds(tokens: list[str], tags: Collection[str]) -> bool:
    """Takes an expression from the start of the tokens, and gives its value."""
    alternatives = [_term_holds(tokens, tags)]
    while tokens and (operator := tokens.pop(0)) != ")":
        value = _term_holds(tokens, tags)
        alternatives.append(value if operator == "||" else alternatives.pop() and value)
    return any(alternatives)


def _term_holds(tokens: list[str], tags: Collection[str]) -> bool:
    match tokens.pop(0) if tokens else "":
        case "!":
            return not _term_holds(tokens, tags)
        case "(":
            return _any_holds(tokens, tags)
        case tag:
            return tag in tags
