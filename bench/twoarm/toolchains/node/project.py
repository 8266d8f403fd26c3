"""What a Node project's files say: its test script, test runner and package manager, and the Node that suits it.

Words are kept as they are written, quotes and all, so the shell in the box gives them their meaning.
"""

import fnmatch
import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from itertools import dropwhile, takewhile
from typing import Any

from twoarm.repository.patterns import PathSet

_WORD = re.compile(r"""&&|\|\|?|(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|\$\([^)]*\)|>&|[^\s;&|()])+|[;&()\n]""")
_SETS_VARIABLE = re.compile(r"[A-Za-z_]\w*=.*|env|cross-env", re.S)
_CHANGES_SHELL = ("cd", "export", "unset", "set", "source", ".", "ulimit", "umask")
_MANAGERS, _RUN_MANY = ("npm", "pnpm", "yarn"), ("npm-run-all", "run-s", "run-p")
_LAUNCHER = re.compile(r"npx|pnpx|npm|pnpm|yarn|exec|run|then|else|do|\{")
_RUNNER = re.compile(r"(?:\S*node_modules/\S*/|\$\(.* )?(vitest|jest)(?:\.[cm]?js|\))?")
# Linters, type checks and other runners decide nothing here, and the packages are already installed.
_NEEDLESS = re.compile(
    r"(^|[ /])(\w*lint(:\S*)?|prettier|biome|xo|standard|knip|tsd|flow|--noEmit|mocha|ava|tap|karma|playwright|cypress"
    r"|(npm|pnpm|yarn) (install|ci|i))( |$)"
)

# Options that choose the tests or the report, or that would let something other than the tests decide.
_OVERRIDDEN = re.compile(
    r"--(no-)?(watch(All)?|run|ci|json|bail|retry.*|reporters?|outputFile.*|testResultsProcessor|testFailureExitCode"
    r"|(collectC|c)overage.*|update(Snapshot)?|changed.*|only(Changed|Failures)|lastCommit|findRelatedTests|shard"
    r"|runTestsByPath|typecheck.*|ui|open)|-[buof]"
)
_TAKES_NO_VALUE = re.compile(
    r"--(no-.*|watch(All|man)?|run|ci|json|(collectC|c)overage|update(Snapshot)?|only(Changed|Failures)|lastCommit"
    r"|findRelatedTests|runTestsByPath|typecheck|ui|open|runInBand|forceExit|verbose|silent|colors?|cache|globals|dom"
    r"|detect\w+|passWithNoTests|logHeapUsage|noStackTrace|expand|\w+Mocks|resetModules|isolate|threads|allowOnly)"
    r"|-[iuofe]"
)
_TAKES_A_LIST = re.compile(r"--(\w*([pP]rojects|roots|[rR]eporters|Patterns)|setupFiles\w*|testMatch)")


@dataclass(frozen=True)
class Step:
    """One command of a script."""

    shell: tuple[str, ...]  # lines that give it its folder and variables
    words: tuple[str, ...]  # for a test runner, up to its name
    runner: str | None = None
    options: tuple[str, ...] = ()  # the runner's, less those that are overridden
    filters: tuple[str, ...] = ()  # with which the runner chooses test files

    def chooses(self, path: str) -> bool:
        # Regular expressions to Jest, and parts of a path to Vitest. Their plain parts do for both.
        parts = [re.findall(r"[\w-]+", each) for pattern in self.filters for each in pattern.split("|")]
        return not parts or any(all(part in path for part in each) for each in parts)

    def command(self, *arguments: str) -> str:
        """In a shell of its own, so that what it changes or gets wrong ends with it."""
        line = " ".join([*self.words, *self.options, *map(shlex.quote, arguments)])
        return shlex.join(["sh", "-c", "\n".join([*self.shell, line])])


def steps_of(package: Mapping[str, Any], name: str = "test") -> list[Step]:
    """What `npm run NAME` runs, less linters and their like."""
    scripts = package.get("scripts")
    texts = {key: str(text) for key, text in scripts.items()} if isinstance(scripts, dict) else {}
    return list(_script(texts, name, (), Step((), ())))


def _script(scripts: Mapping[str, str], name: str, arguments: Sequence[str], outer: Step) -> Iterator[Step]:
    others = {key: text for key, text in scripts.items() if key != name}  # so that a loop ends
    for each, added in ((f"pre{name}", ()), (name, arguments), (f"post{name}", ())):
        scopes = [(*outer.shell, f"export npm_lifecycle_event={shlex.quote(each)}")]
        words: list[str] = []
        for word in [*_WORD.findall(scripts.get(each, "")), *added, ";"]:
            if word not in ("&&", ";", "&", "\n", "(", ")"):
                words.append(word)
                continue
            if words and words[0] in _CHANGES_SHELL:
                scopes[-1] += (" ".join(words),)
            elif words:
                yield from _command(others, [*words, "&"] if word == "&" else words, replace(outer, shell=scopes[-1]))
            words = []
            if word == "(":
                scopes.append(scopes[-1])
            elif word == ")" and len(scopes) > 1:
                scopes.pop()


def _command(scripts: Mapping[str, str], words: Sequence[str], outer: Step) -> Iterator[Step]:
    variables = [f"export {word}" for word in takewhile(_SETS_VARIABLE.fullmatch, words) if "=" in word]
    words = list(dropwhile(_SETS_VARIABLE.fullmatch, words))
    step = Step((*outer.shell, *variables), (*outer.words, *words))
    first = list(takewhile(lambda word: not re.match(r"[|&]|\d?>", word), words))
    for place, word in enumerate(first):
        before, after = first[:place], first[place + 1 :]
        if calls := _calls(scripts, word, after):
            for name, arguments in calls:
                yield from _script(scripts, name, arguments, replace(step, words=(*outer.words, *before)))
            return
        if (runner := _RUNNER.fullmatch(word)) and "echo" not in before and not _NEEDLESS.search(" ".join(before)):
            launch = dropwhile(lambda each: _LAUNCHER.fullmatch(each) or each.startswith("-"), before)
            yield Step(step.shell, (*outer.words, *launch, word), runner[1], *_arguments(runner[1], after))
            return
    if words and not _NEEDLESS.search(" ".join(words)):
        yield step


def _calls(scripts: Mapping[str, str], program: str, words: Sequence[str]) -> list[tuple[str, Sequence[str]]]:
    """The scripts that a program is asked to run, each with its arguments."""
    if program in _RUN_MANY:
        return [(name, ()) for word in words for name in fnmatch.filter(scripts, unquoted(word))]
    rest = list(dropwhile(lambda word: word in ("run", "run-script", "--run", "-s", "--silent", "--if-present"), words))
    is_call = program in _MANAGERS or (program == "node" and "--run" in words)
    if not (is_call and rest and unquoted(rest[0]) in scripts):
        return []
    # npm keeps for itself the options that come before `--`.
    own = list(takewhile(lambda word: word != "--", rest[1:]))
    passed = [word for word in own if not (program == "npm" and word.startswith("-"))]
    return [(unquoted(rest[0]), [*passed, *rest[len(own) + 2 :]])]


def _arguments(runner: str, words: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The options to keep, and the filters."""
    options, filters = list[str](), list[str]()
    option = ""  # the one that the next word would belong to
    for word in words:
        name, has_value, value = word.partition("=") if word.startswith("-") else (option, "", word)
        if name.startswith("--testPathPattern") or not name:
            is_command = runner == "vitest" and word in ("run", "watch", "dev")
            filters += [unquoted(value)] if value and not is_command else []
        elif word != "--" and not _OVERRIDDEN.fullmatch(name):
            options.append(word)
        is_open = word == name and word != "--" and not has_value and not _TAKES_NO_VALUE.fullmatch(name)
        option = name if is_open or _TAKES_A_LIST.fullmatch(name) else ""
    return tuple(options), tuple(filters)


def unquoted(word: str) -> str:
    return re.sub(r"""["']""", "", word)


LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "package-lock.json": "npm", "npm-shrinkwrap.json": "npm"}
MANIFESTS = PathSet(
    [
        *LOCKS,
        "package.json",
        "pnpm-workspace.yaml",
        ".pnpmfile.cjs",
        ".npmrc",
        ".yarnrc*",
        ".yarn/",
        "*.tgz",
        "**/patches/*.patch",
    ],
    exempt=["node_modules/", "fixtures/", "__fixtures__/", "testdata/"],
)
_RELEASES = {16: "16.20.2", 18: "18.20.5", 20: "20.20.2", 22: "22.22.3", 24: "24.16.0"}
_PNPM_BY_LOCK = {
    "5.1": "pnpm@5.18.11",
    "5.2": "pnpm@5.18.11",
    "5.3": "pnpm@6.35.1",
    "5.4": "pnpm@7.33.7",
    "6": "pnpm@8.15.9",
}
_PNPM, _YARN, _MODERN_YARN = "pnpm@9.15.9", "yarn@1.22.22", "@yarnpkg/cli-dist@4.9.2"
_KINDS_OF_DEPENDENCY = ("dependencies", "devDependencies", "optionalDependencies")


def read_package(text: str) -> dict[str, Any]:
    """A broken file declares nothing here. The package manager reports it."""
    with suppress(ValueError, RecursionError):
        if isinstance(package := json.loads(text), dict):
            return package
    return {}


def dependency_names(package: Mapping[str, Any]) -> set[str]:
    return {name for kind in _KINDS_OF_DEPENDENCY for name in package.get(kind) or ()}


def runner_of(package: Mapping[str, Any]) -> str | None:
    """What its test script starts, or else what it depends on."""
    started = [step.runner for step in steps_of(package) if step.runner]
    return next(iter([*started, *(name for name in ("vitest", "jest") if name in dependency_names(package))]), None)


def package_manager(texts: Mapping[str, str], root: str, day: datetime) -> str:
    """As npm would install it. npm itself comes with Node, and without a lock file it goes by the date."""
    declared = str(read_package(texts.get(posixpath.join(root, "package.json"), "")).get("packageManager", ""))
    locks = {manager: texts[path] for name, manager in LOCKS.items() if (path := posixpath.join(root, name)) in texts}
    if (found := re.match(r"(pnpm|yarn)@((\d+)\.\d+\.\d+(-[\w.]+)?)", declared)) and found[1] in locks:
        return f"@yarnpkg/cli-dist@{found[2]}" if found[1] == "yarn" and found[3] != "1" else found[0]
    if "npm" in locks and declared.startswith("npm@"):
        return "npm@"
    if "pnpm" in locks:
        version = re.match(r"lockfileVersion: '?(5\.\d|\d+)", locks.get("pnpm", ""))
        return _PNPM_BY_LOCK.get(version[1] if version else "", _PNPM)
    if "yarn" in locks:
        return _MODERN_YARN if "__metadata:" in locks["yarn"] else _YARN
    return "npm@" if locks else f"unlocked@{day.date()}"


def choose_version(hints: list[str], engines: str, day: date, asked: str | None) -> str:
    """A version, or only its first number. `hints` holds the text of .nvmrc and its kin."""
    if asked:
        return _RELEASES.get(int(asked), asked) if asked.isdigit() else asked
    named = [int(found[1]) for text in hints if (found := re.match(r"\s*v?(\d+)", text))]
    least = min(map(int, re.findall(r"(?:^|[>=^~|]\s*)(\d+)", re.sub(r"<=?\s*[\d.]+", "", engines))), default=0)
    # Node 16 got long-term support in October 2021, and each even number a year after the last.
    wanted = named[0] if named else max(least, min(max(_RELEASES), 16 + 2 * (day.year - 2021 - (day.month < 11))))
    return next((release for major, release in _RELEASES.items() if major >= wanted), str(wanted))


def conda_spec(version: str) -> str:
    return f"nodejs {version}.*" if version.isdigit() else f"nodejs=={version}"
