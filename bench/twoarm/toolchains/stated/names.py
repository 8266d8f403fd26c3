"""What the name of a job, step or task says about its purpose."""

import re
from enum import IntEnum

TEST_NAMES = ("tests", "test", "pytest", "unit")
_TESTING = re.compile(r"(unit|py|run)?test(s|ing|suite)?|unit|specs?")
_PLAIN = re.compile(
    r"ci|build|main|run|and|with|on|all|suite|matrix|checks?|linux|ubuntu|unix|os|latest|py|python|node|nodejs|js|go"
    r"|tox|nox|cov|coverage|core|backend|server|v|version|x|yml|yaml|workflow|pr|pull|request|push|app"
    r"|(python)?package|django|golang"
)
_NOT_TESTING = re.compile(
    r"\w*lint\w*|format\w*|fmt|style|prettier|ruff|flake|black|isort|mypy|pyright|typecheck\w*|typing|types?|precommit"
    r"|docs?|documentation|spell\w*|release|publish|deploy\w*|codeql|audit|bench\w*|clean|labeler|stale|website"
)
_OF_OTHERS = re.compile(r"downstream|third|ecosystem|citgm")  # such a job runs other projects' tests
_SPECIAL = re.compile(
    r"integration|e2e|acceptance|smoke|nightly|fuzz\w*|examples?|upstream|experimental|canary|slow|stress"
    r"|perf\w*|browsers?|playwright|cypress|selenium|wheels?|sdist|docker|pypy|pyodide|wasm|deno|bun|doctest\w*|legacy"
    r"|min|minimal|minimum|mindeps|lowest|oldest|compat\w*|dev|devel|prerelease|pre|beta|alpha|next|git|watch|update"
    r"|windows|win|macos|mac|osx|freebsd|android|ios|[atm]san|valgrind|ssl"
)


class Purpose(IntEnum):
    """From the likeliest to run the ordinary tests, to the least."""

    PLAIN = 0  # test, build, ci
    PARTICULAR = 1  # test-postgres
    SPECIAL = 2  # e2e, nightly, test-types
    OTHER = 3  # lint, docs, release


def words_in(name: str) -> list[str]:
    name = re.sub(r"\$\{\{.*?\}\}|continuous.integration", "", name.lower())
    return re.findall(r"e2e|[a-z]+", name.replace("pre-commit", "precommit"))


def is_about_others(name: str) -> bool:
    return any(map(_OF_OTHERS.fullmatch, words_in(name)))


def speaks_of_tests(name: str) -> bool:
    return any(map(_TESTING.fullmatch, words_in(name)))


def purpose_of(name: str) -> Purpose:
    words = words_in(name)
    is_joint = "and" in words or "&" in name or "unit" in words  # as in "lint and test"
    is_testing = speaks_of_tests(name)
    if is_about_others(name) or (any(map(_NOT_TESTING.fullmatch, words)) and not is_testing):
        return Purpose.OTHER
    if any(_SPECIAL.fullmatch(word) or _NOT_TESTING.fullmatch(word) for word in words):
        return Purpose.PARTICULAR if is_joint and is_testing else Purpose.SPECIAL
    is_plain = all(_TESTING.fullmatch(word) or _PLAIN.fullmatch(word) for word in words)
    return Purpose.PLAIN if is_plain else Purpose.PARTICULAR
