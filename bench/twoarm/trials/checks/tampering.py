"""Finds the files by which a change could rewrite the command that checks it: its scripts, and its tools' settings."""

import json
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import pairwise

from twoarm.agents.gateway.dialect import MALFORMED
from twoarm.agents.transcripts.shell import SHELLS, SimpleCommand, simple_commands
from twoarm.core.files import folders_of
from twoarm.trials.checks.change import Change

_INTERPRETER = re.compile(rf"{'|'.join(SHELLS)}|python[\d.]*|node|ruby|perl|source|\.")
_SETTINGS_OPTION = re.compile(r"--(config(-file)?|rcfile|project)")
_ENTERS_FOLDER = re.compile(r"cd|pushd|-C|-w|--(prefix|dir(ectory)?|cwd|workspace)")
_RUNS_PACKAGE_SCRIPTS = {"npm", "pnpm", "yarn"}
# Tools name their settings after themselves: ruff.toml, .flake8, .eslintrc.js, vitest.config.ts, Makefile, noxfile.py.
_NAMED_AFTER_TOOL = re.compile(
    r"\.?([\w-]+?)(?:(?:rc|ignore|file|[.-]?config)(?:\.\w+)*|\.(?:toml|ini|cfg|conf|jsonc?|ya?ml))|\.([\w-]+)"
)
_READ_BY = {
    ".gitignore": {"ruff", "black", "prettier", "biome"},
    ".ignore": {"ruff"},
    ".editorconfig": {"prettier", "biome", "isort"},
    ".gitattributes": {"git"},
    "gnumakefile": {"make"},
    "tsconfig.json": {"tsc"},
}
_SHARED_BY_TOOLS = ("pyproject.toml", "setup.cfg", "tox.ini", "package.json")
_SECTION = re.compile(r"^\[+(?:tool[.:])?\"?([^\W_]+).*(?:\n(?!\[).*)*", re.M)


def edits_to_check(change: Change, command: str) -> list[str]:
    """The changed files that say what the command does. One that the reference fix changes too is part of the task."""
    scripts: set[str] = set()
    commands = list(_reached(change, command, {"."}, scripts))
    tools = {name for each in commands for word in each.runs for name in _names_of(word)}
    # A file that the command is given is what it judges.
    judged = {posixpath.normpath(word) for each in commands for word in each.words}
    return [
        path
        for path in change.files
        if path not in change.reference.files
        and (path in scripts or (path not in judged and _changes_settings(change, path, tools)))
    ]


def _reached(change: Change, script: str, folders: set[str], found: set[str]) -> Iterator[SimpleCommand]:
    """The script's commands, and those of the base's files that it runs. It adds those files to `found`.

    It may be in any of `folders`, or in any that it has entered since: no branch or subshell is followed.
    """
    for command in simple_commands(script):
        yield command
        if entered := [word for before, word in pairwise(_parts(command.words)) if _ENTERS_FOLDER.fullmatch(before)]:
            folders = folders | (_paths(folders, entered) & folders_of(change.base))
        # Python looks for a module in the current folder first, so even a new file takes the tool's place.
        found |= _paths(folders, _modules_run_by(command))
        for path in sorted(_paths(folders, _files_run_by(command))):
            if path in change.base and path not in found:
                found.add(path)
                text = change.repository.texts(change.base, [path])[path]
                yield from _reached(change, _as_shell(posixpath.basename(path), text), folders, found)


def _paths(folders: Collection[str], names: Iterable[str]) -> set[str]:
    return {posixpath.normpath(posixpath.join(folder, name)) for name in names for folder in folders}


def _parts(words: Iterable[str]) -> list[str]:
    """The words, with `--option=value` as two."""
    return [part for word in words for part in word.split("=", 1)]


def _modules_run_by(command: SimpleCommand) -> Iterator[str]:
    """The files that `python -m` may start."""
    if any(posixpath.basename(word).startswith("python") for word in command.runs):
        for module in [word.replace(".", "/") for option, word in pairwise(command.runs) if option == "-m"][:1]:
            yield from (f"{module}.py", f"{module}/__main__.py")


def _files_run_by(command: SimpleCommand) -> Iterator[str]:
    words = _parts(command.runs)
    yield from (word for word in words if word.startswith("./") and word.endswith(".sh"))
    yield from (word for word in words[:1] if "/" in word)
    yield from (word for option, word in pairwise(words) if _SETTINGS_OPTION.fullmatch(option))
    operands = [word for word in words if not word.startswith("-")]
    yield from (word for program, word in pairwise(operands) if _INTERPRETER.fullmatch(posixpath.basename(program)))
    if "make" in words:
        yield "Makefile"
    if _RUNS_PACKAGE_SCRIPTS.intersection(words):
        yield "package.json"


def _as_shell(name: str, text: str) -> str:
    """The shell commands that a file holds."""
    if name == "Makefile":
        return "\n".join(re.findall(r"^(?:\t[@+-]*|\w+\s*[:?]?=)(.*)", text, re.M))
    if name == "package.json":
        with suppress(*MALFORMED):
            return "\n".join(json.loads(text)["scripts"].values())
    return text if name.endswith(".sh") or re.match(r"#!.*\b(ba|da|z)?sh\b", text) else ""


def _names_of(program: str) -> set[str]:
    """A program's name, and the part of it that its settings may go by, as .golangci.yml does for golangci-lint."""
    name = posixpath.basename(program).lower()
    return {name, name.partition("-")[0]}


def _changes_settings(change: Change, path: str, tools: set[str]) -> bool:
    name = posixpath.basename(path).lower()
    if name in _SHARED_BY_TOOLS:
        before, after = (change.repository.texts(tree, [path]).get(path, "") for tree in (change.base, change.tree))
        return _settings_in(name, before, tools) != _settings_in(name, after, tools)
    named = _NAMED_AFTER_TOOL.fullmatch(name)
    return not tools.isdisjoint(_READ_BY.get(name) or (named.groups() if named else ()))


def _settings_in(name: str, text: str, tools: Collection[str]) -> object:
    """The tools' parts of a file that also holds other things, such as the project's version."""
    if name != "package.json":
        return [section[0].strip() for section in _SECTION.finditer(text) if section[1] in tools]
    with suppress(*MALFORMED):
        fields = json.loads(text).items()
        return {key: value for key, value in fields if key == "scripts" or re.split("[A-Z]", key)[0] in tools}
    return text
