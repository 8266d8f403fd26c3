"""Reads a package's `test` script into the commands that it runs, through the other scripts that it calls.

Words are kept as they are written, quotes and all, so the shell in the box gives them their meaning.
"""

import fnmatch
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, takewhile
from typing import Any

from twoarm.toolchains.node.runners import RUNNERS

_WORD = re.compile(r"""&&|\|\|?|(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|\$\([^)]*\)|>&|[^\s;&|()])+|[;&()\n]""")
_SETS_VARIABLE = re.compile(r"[A-Za-z_]\w*=.*|env|cross-env", re.S)
_CHANGES_SHELL = ("cd", "export", "unset", "set", "source", ".", "ulimit", "umask")
_MANAGERS, _RUN_MANY = ("npm", "pnpm", "yarn"), ("npm-run-all", "run-s", "run-p")
_LAUNCHER = re.compile(r"npx|pnpx|npm|pnpm|yarn|exec|run|then|else|do|\{")
_PROGRAM = re.compile(r"(?:\S*node_modules/\S*/|\$\(.* )?([\w-]+)(?:\.[cm]?js|\))?")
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
class ScriptStep:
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


def steps_of(package: Mapping[str, Any], name: str = "test") -> list[ScriptStep]:
    """What `npm run NAME` runs, less linters and their like."""
    scripts = package.get("scripts")
    texts = {key: str(text) for key, text in scripts.items()} if isinstance(scripts, dict) else {}
    return list(_script(texts, name, (), ScriptStep((), ())))


def _script(scripts: Mapping[str, str], name: str, arguments: Sequence[str], outer: ScriptStep) -> Iterator[ScriptStep]:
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


def _command(scripts: Mapping[str, str], words: Sequence[str], outer: ScriptStep) -> Iterator[ScriptStep]:
    variables = [f"export {word}" for word in takewhile(_SETS_VARIABLE.fullmatch, words) if "=" in word]
    words = list(dropwhile(_SETS_VARIABLE.fullmatch, words))
    step = ScriptStep((*outer.shell, *variables), (*outer.words, *words))
    first = list(takewhile(lambda word: not re.match(r"[|&]|\d?>", word), words))
    for place, word in enumerate(first):
        before, after = first[:place], first[place + 1 :]
        if calls := _calls(scripts, word, after):
            for name, arguments in calls:
                yield from _script(scripts, name, arguments, replace(step, words=(*outer.words, *before)))
            return
        runner = program[1] if (program := _PROGRAM.fullmatch(word)) else ""
        if runner in RUNNERS and "echo" not in before and not _NEEDLESS.search(" ".join(before)):
            launch = dropwhile(lambda each: _LAUNCHER.fullmatch(each) or each.startswith("-"), before)
            yield ScriptStep(step.shell, (*outer.words, *launch, word), runner, *_arguments(runner, after))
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
            is_command = word in RUNNERS[runner].commands
            filters += [unquoted(value)] if value and not is_command else []
        elif word != "--" and not _OVERRIDDEN.fullmatch(name):
            options.append(word)
        is_open = word == name and word != "--" and not has_value and not _TAKES_NO_VALUE.fullmatch(name)
        option = name if is_open or _TAKES_A_LIST.fullmatch(name) else ""
    return tuple(options), tuple(filters)


def unquoted(word: str) -> str:
    return re.sub(r"""["']""", "", word)
