"""Follows npm, pnpm, Yarn and their helpers into the scripts of a package.json."""

import fnmatch
import json
import re
import shlex
from collections.abc import Sequence

from twoarm.toolchains.stated.documents import line_with, table
from twoarm.toolchains.stated.launchers import count_options, operands, values_of
from twoarm.toolchains.stated.shell import Shell

_FOLDER = "-C|--dir|--prefix|--cwd"
_TAKES_VALUE = f"{_FOLDER}|-F|--filter|--workspace|--workspace-concurrency|--reporter|--loglevel"
_ACROSS_PACKAGES = re.compile(r"-r|--recursive|-F|--filter(=.*)?|--workspaces?(=.*)?|-ws")
# What pnpm and Yarn do themselves. Any other word is a script, or a program that a package installed.
_OWN_COMMANDS = re.compile(
    r"i|install|ci|add|remove|up|update|upgrade|exec|dlx|config|set|cache|store|link|pack|publish|version|info|list|why"
    r"|audit|dedupe|rebuild|prune|fetch|global|workspaces?|recursive|env|init|create|policies|plugin|constraints"
)


def _scripts(shell: Shell) -> dict[str, str]:
    return table(json.loads(shell.text("package.json") or "{}").get("scripts"))


def follow_manager(shell: Shell, words: Sequence[str]) -> bool:
    """A call for several packages of a workspace is left as it is, for the toolchain to place."""
    manager, end = words[0], 1 + count_options(words[1:], _TAKES_VALUE)
    if is_run := words[end] in ("run", "run-script"):
        end += 1 + count_options(words[end + 1 :], _TAKES_VALUE)
    name, arguments = "test" if words[end] == "t" else words[end], list(words[end + 1 :])
    own = list(words[:end])
    if manager == "npm":  # which keeps for itself the options that come before `--`
        kept = arguments[: arguments.index("--")] if "--" in arguments else arguments
        own, arguments = own + kept, [*operands(kept, f"{_TAKES_VALUE}|-w"), *arguments[len(kept) :]]
    is_script = {"npm": is_run or name in ("test", "start"), "node": "--run" in own, "bun": is_run}
    if not is_script.get(manager, is_run or not _OWN_COMMANDS.fullmatch(name)):
        return False
    if any(map(_ACROSS_PACKAGES.fullmatch, own)) or (manager == "npm" and "-w" in own):
        return False
    shell.folder = shell.place("".join(values_of(own, _FOLDER)[:1]))
    if "--" in arguments:
        arguments.remove("--")
    if name in _scripts(shell):
        _run_script(shell, name, arguments)
    elif manager in ("pnpm", "yarn") and shell.exists("package.json"):
        shell.child(launcher=(*shell.launcher, *own)).run([name, *arguments])
    else:
        return False
    return True


def follow_many(shell: Shell, words: Sequence[str]) -> bool:
    """npm-run-all and concurrently."""
    for word in operands(words[1:], "-[ncmp]|--(names|prefix.*|max-.*|success)" if words[0] == "concurrently" else ""):
        if words[0] == "concurrently" and not re.match(r"(npm|pnpm|yarn):", word):
            shell.child().script(word)
            continue
        pattern, *arguments = shlex.split(re.sub(r"^(npm|pnpm|yarn):", "", word))
        for name in fnmatch.filter(_scripts(shell), pattern):
            _run_script(shell, name, [each for each in arguments if each != "--"])
    return True


def _run_script(shell: Shell, name: str, arguments: Sequence[str]) -> None:
    scripts = _scripts(shell)
    for each, added in ((f"pre{name}", ()), (name, arguments), (f"post{name}", ())):
        line = line_with(shell.text("package.json"), rf'^\s*"{re.escape(each)}"\s*:\s*"')
        if each in scripts and (inner := shell.enter(each, "package.json", line)):
            inner.script(f"{scripts[each]} {shlex.join(added)}")
