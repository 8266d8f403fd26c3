"""Reads a package's script into the commands that it runs, through the other scripts that it calls.

Words are kept as they are written, quotes and all, so the shell in the box gives them their meaning.
"""

import fnmatch
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, takewhile
from typing import Any

from twoarm.repository.patterns import PathSet, is_valid_pattern
from twoarm.toolchains.node.runners import RUNNERS, runner_started_by

_WORD = re.compile(r"""&&|\|\|?|(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|\$\([^)]*\)|>&|[^\s;&|()])+|[;&()\n]""")
_SETS_VARIABLE = re.compile(r"[A-Za-z_]\w*=.*|env|cross-env", re.S)
_CHANGES_SHELL = ("cd", "export", "unset", "set", "source", ".", "ulimit", "umask")
_MANAGERS, _RUN_MANY = ("npm", "pnpm", "yarn", "bun"), ("npm-run-all", "npm-run-all2", "run-s", "run-p", "concurrently")
_LAUNCHER = re.compile(r"npx|pnpx|npm|pnpm|yarn|exec|run|then|else|do|\{")
_FOR_PACKAGES = r"(turbo|lerna|nx|-r|--recursive|-ws?|--workspaces?(=\S*)?|workspaces?|-F|--filter\S*)"
# Starts each package's own script, which is read by itself.
TESTS_OF_PACKAGES = re.compile(rf"((^|[ /]){_FOR_PACKAGES} (.*[ =,])?test\S*|npm (run )?test\S* {_FOR_PACKAGES})( |$)")
# Linters, type checks and other runners decide nothing here, and the packages are already installed.
_NEEDLESS = re.compile(
    r"(^|[ /])(\w*lint(:\S*)?|prettier|biome|oxfmt|dprint|cspell|xo|standard|knip|tsd|tstyche|attw|flow|--noEmit|husky"
    r"|tape?|uvu|jasmine|karma|playwright|cypress|--browser\S*|codecov|size-limit|docker(-compose)?"
    r"|(npm|pnpm|yarn) (install|ci|i|add|link|audit))( |$)"
    f"|{TESTS_OF_PACKAGES.pattern}"
)
_ALTERNATIVES = re.compile(r"\{.*?\}|[@+?*!]?\$?\(.*?\)")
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
        """Whether its filters let this path through, which is from its folder."""
        if self.runner and RUNNERS[self.runner].takes_globs:
            globs = (_ALTERNATIVES.sub("*", unquoted(each)).removeprefix("./") for each in self.filters)
            return not self.filters or path in PathSet(filter(is_valid_pattern, (f"/{each}" for each in globs)))
        # Regular expressions to Jest, and parts of a path to Vitest. Their plain parts do for both.
        parts = [re.findall(r"[\w-]+", each) for pattern in self.filters for each in pattern.split("|")]
        return not parts or any(all(part in path for part in each) for each in parts)

    def command(self, *files: str) -> str:
        """In a shell of its own, so that what it changes or gets wrong ends with it. A runner runs the files."""
        words = list(self.words)
        if runner := RUNNERS.get(self.runner or ""):
            words[-1] = runner.program.format(words[-1])
            words += [*self.options, runner.options, *(self.filters if runner.keeps_filters else ()), '"$@"']
        return shlex.join(["sh", "-c", "\n".join([*self.shell, " ".join(words)]), "sh", *files])

    def as_typed(self, folder: str, files: Sequence[str]) -> str:
        """As a user would run it on these files, from the workspace."""
        shell = [line for line in self.shell if "npm_lifecycle_event" not in line]
        line = " ".join([*self.words, *self.options, *map(shlex.quote, files)])
        return f"(cd {shlex.quote(folder or '.')} && {' && '.join([*shell, line])})"


def scripts_of(package: Mapping[str, Any]) -> dict[str, str]:
    scripts = package.get("scripts")
    return {name: str(text) for name, text in scripts.items()} if isinstance(scripts, dict) else {}


def steps_of(package: Mapping[str, Any], line: str = "npm test") -> list[ScriptStep]:
    """What a line for the shell runs in a package's folder, less linters and their like."""
    return list(_line(scripts_of(package), _WORD.findall(line), ScriptStep((), ())))


def _script(scripts: Mapping[str, str], name: str, arguments: Sequence[str], outer: ScriptStep) -> Iterator[ScriptStep]:
    others = {key: text for key, text in scripts.items() if key != name}  # so that a loop ends
    for each, added in ((f"pre{name}", ()), (name, arguments), (f"post{name}", ())):
        inner = replace(outer, shell=(*outer.shell, f"export npm_lifecycle_event={shlex.quote(each)}"))
        yield from _line(others, [*_WORD.findall(scripts.get(each, "")), *added], inner)


def _line(scripts: Mapping[str, str], line: Sequence[str], outer: ScriptStep) -> Iterator[ScriptStep]:
    scopes = [outer.shell]
    words: list[str] = []
    for word in [*line, ";"]:
        if word not in ("&&", ";", "&", "\n", "(", ")"):
            words.append(word)
            continue
        if words and words[0] in _CHANGES_SHELL:
            scopes[-1] += (" ".join(words),)
        elif words:
            yield from _command(scripts, [*words, "&"] if word == "&" else words, replace(outer, shell=scopes[-1]))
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
    for place, word in enumerate(takewhile(lambda word: word != "echo", first)):
        before, after = first[:place], first[place + 1 :]
        if calls := _calls(scripts, word, after):
            for name, arguments in calls:
                yield from _script(scripts, name, arguments, replace(step, words=(*outer.words, *before)))
            return
        if (runner := runner_started_by([word, *after])) and not _NEEDLESS.search(" ".join(before)):
            launch = dropwhile(lambda each: _LAUNCHER.fullmatch(each) or each.startswith("-"), before)
            if not any(each.startswith("--browser") for each in after):
                start = (*_without_coverage([*outer.words, *launch]), word)
                yield ScriptStep(step.shell, start, runner, *_arguments(runner, after))
            return
        # A wrapper, such as `glob -c "node --test"`, may have the command in quotes.
        quoted = _WORD.findall(word[1:-1].replace('\\"', '"')) if word[0] in "\"'" and " " in word else []
        inner = list(_line(scripts, quoted, replace(step, words=outer.words)))
        if any(each.runner for each in inner):
            yield from inner
            return
    if words and not _NEEDLESS.search(" ".join(words)):
        yield step


def _without_coverage(words: Sequence[str]) -> list[str]:
    """Less c8 and its options. nyc stays, since its configuration may name the loader that the tests need."""
    before = list(takewhile(lambda word: word != "c8", words))
    after = words[len(before) :]
    return [*before, *dropwhile(lambda word: not re.fullmatch(r"node|tsx|(cross-|dot)?env", word), after)]


def _calls(scripts: Mapping[str, str], program: str, words: Sequence[str]) -> list[tuple[str, Sequence[str]]]:
    """The scripts that a program is asked to run, each with its arguments."""
    if program in _RUN_MANY:
        patterns = [re.sub(r"^(npm|pnpm|yarn)(:| run | )", "", unquoted(word)) for word in words]
        return [(name, ()) for pattern in patterns for name in fnmatch.filter(scripts, pattern)]
    rest = list(dropwhile(lambda word: word in ("run", "run-script", "--run", "-s", "--silent", "--if-present"), words))
    is_call = program in _MANAGERS or (program == "node" and "--run" in words)
    if not (is_call and rest and unquoted(rest[0]) in scripts):
        return []
    # npm keeps for itself the options that come before `--`.
    own = list(takewhile(lambda word: word != "--", rest[1:]))
    passed = [word for word in own if not (program == "npm" and word.startswith("-"))]
    return [(unquoted(rest[0]), [*passed, *rest[len(own) + 2 :]])]


def _arguments(name_of_runner: str, words: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The options to keep, and the filters."""
    runner, options, filters = RUNNERS[name_of_runner], list[str](), list[str]()
    option = ""  # the one that the next word would belong to
    for word in words:
        name, has_value, value = word.partition("=") if word.startswith("-") else (option, "", word)
        if word == runner.mode:
            options.append(word)
        elif not name or re.fullmatch(runner.filtering, name):
            filters += [value] if value and word not in runner.commands else []
        elif word != "--" and not re.fullmatch(runner.overridden, name):
            options.append(word)
        is_open = word == name and word != "--" and not has_value and re.fullmatch(runner.with_value, name)
        option = name if is_open or _TAKES_A_LIST.fullmatch(name) else ""
    return tuple(options), tuple(filters)


def unquoted(word: str) -> str:
    return re.sub(r"""["']""", "", word)
