"""Programs that only start another one, such as `uv run`, `npx` and `sudo`."""

import posixpath
import re
from collections.abc import Sequence

from twoarm.toolchains.stated.model import UNKNOWN

_UV = (
    r"--(with(-\w+)?|(no-)?extra|(only-|no-)?group|python(-\w+)?|package|directory|project|env-file|from|resolution"
    r"|(default-|extra-)?index(-\w+)?|prerelease|exclude-newer|\w+-package|config-\w+|find-links|link-mode|color)|-[pwPCf]"
)
_COVERAGE = (
    r"--(reporter|include|exclude|lines|branches|functions|statements|require|extension|\w+-dir\w*|config)|-[rxnioec]"
)
# Each with its options that take a value.
_LAUNCHERS = {
    "uv run|uv tool run|uvx": _UV,
    "(poetry|pipenv|pdm|rye|pixi|pipx|conda|mamba|micromamba) run": r"-[nepC]|--(name|environment|spec|python|venv)",
    "npx|pnpx|bunx|(npm|pnpm|yarn|bundle) (exec|dlx)|corepack": r"-p|--package",
    "c8|nyc": _COVERAGE,
    "sudo|env|cross-env|exec|time|nice|nohup|stdbuf|catchsegv|dbus-run-session": r"-[un]|--user",
    "xvfb-run": r"-[sne]|--server-(args|num)",
    "timeout": r"-[sk]|--signal|--kill-after",
    "dotenv( run)?|env-cmd": r"-[efvc]",
}
_PYTHON = re.compile(r"(python|pypy)[\d.]*")
_ALSO_PROGRAMS = ("tox", "nox", "hatch", "uv", "poetry", "pipenv", "pdm", "pipx", "coverage")


def launched(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The outermost launcher with its options, and the command that it starts. With no launcher, the first is empty."""
    program = posixpath.basename(words[0])
    if UNKNOWN in program and "--" in words:
        return list(words[: words.index("--") + 1]), list(words[words.index("--") + 1 :])
    if UNKNOWN in program and words[1:2] == ["-m"]:
        return [program], ["python", *words[1:]]
    if UNKNOWN in words[0] and UNKNOWN not in program:  # a folder of programs
        return [posixpath.dirname(words[0])], [program, *words[1:]]
    if program == UNKNOWN:
        return [program], list(words[1:])
    words = [program, *words[1:]]
    if _PYTHON.fullmatch(program) and "-m" in words[:-1]:
        place = words.index("-m")
        if words[place + 1 : place + 3] == ["coverage", "run"]:
            return _measured(words[:place], words[place + 3 :])
        if words[place + 1] in _ALSO_PROGRAMS:
            return words[: place + 1], words[place + 1 :]
    if words[:2] == ["coverage", "run"]:
        return _measured(["python"], words[2:])
    for pattern, takes_value in _LAUNCHERS.items():
        for length in (3, 2, 1):
            if re.fullmatch(pattern, " ".join(words[:length])):
                end = length + count_options(words[length:], takes_value) + (program == "timeout")
                if program == "uv" and words[end - 1] in ("-m", "--module"):
                    return words[: end - 1], ["python", "-m", *words[end:]]
                return words[:end], words[end:]
    return [], words


def _measured(python: list[str], words: list[str]) -> tuple[list[str], list[str]]:
    """`coverage run` stands in for Python itself."""
    end = count_options(words, r"--(source|rcfile|include|omit|data-file|context|concurrency|debug)")
    is_module = "-m" in words[:end] or "--module" in words[:end]
    own = [word for word in words[:end] if word not in ("-m", "--module")]
    return ["coverage", "run", *own], [*python, *["-m"] * is_module, *words[end:]]


def count_options(words: Sequence[str], takes_value: str) -> int:
    """How many of the first words are options, or their values."""
    place = 0
    while place < len(words) and words[place].startswith("-"):
        if words[place] == "--":
            return place + 1
        place += 2 if re.fullmatch(takes_value, words[place]) else 1
    return min(place, len(words))


def values_of(words: Sequence[str], option: str) -> list[str]:
    """What the options that match are given, as `--name value` or `--name=value`."""
    found = []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, has_value, value = word.partition("=")
        if re.fullmatch(option, name):
            found.append(value if has_value else following)
    return found


def operands(words: Sequence[str], takes_value: str) -> list[str]:
    """The words that are neither options nor their values."""
    pairs = zip(["", *words], words, strict=False)
    return [word for before, word in pairs if not word.startswith("-") and not re.fullmatch(takes_value, before or " ")]
