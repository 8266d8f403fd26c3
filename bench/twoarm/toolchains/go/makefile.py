"""Finds the flags and variables that `make test` gives `go test`, by running it with a `go` that only takes notes."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile, zip_longest

from twoarm.core.files import File, Mode
from twoarm.sandbox.interface import WORKSPACE, BoxSpec, Mount, Sandbox
from twoarm.toolchains.environment import JOB, RUNTIME
from twoarm.toolchains.go.volumes import VARIABLES

MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_SECONDS = 120
# The first run of the tests is the one that counts, so make is ended there.
_NOTE = f"env -0 >{JOB}/variables; printf '%s\\0' \"$@\" >{JOB}/arguments; kill -KILL 0"
_STAND_INS = {
    "go": f'case $1 in env|version) exec {RUNTIME}/bin/go "$@" ;; list) echo ./... ;; test) {_NOTE} ;; esac',
    "gotestsum": _NOTE,
}
# Those that change what is built or how a test behaves. The others choose tests, repeat them or measure them.
_SWITCHES, _WITH_VALUE = ("race", "short", "trimpath"), ("tags", "ldflags", "gcflags", "p", "parallel")
_NOT_OWN = re.compile(r".*\W.*|MAKE.*|MFLAGS|(OLD)?PWD|SHLVL|_|PATH|HOME|TMPDIR|GO(PATH|BIN|ROOT|WORK|COVERDIR)")


def make_test_settings(
    sandbox: Sandbox, go: Mount, workspace: Iterable[File], root: str
) -> tuple[dict[str, str], dict[str, str]]:
    """The variables, and the flags by name. Both are empty if `make test` never gets to run any tests."""
    programs = [File(name, f"#!/bin/sh\n{text}\n".encode(), Mode.EXECUTABLE) for name, text in _STAND_INS.items()]
    script = f'cd "$0"; env -0 >{JOB}/before; setsid -w make --ignore-errors --keep-going test'
    with sandbox.open(BoxSpec({WORKSPACE: workspace, JOB: programs}, [go])) as box:
        box.run(["sh", "-c", script, f"{WORKSPACE}/{root}"], _SECONDS, {"PATH": f"{JOB}:{sandbox.system.path}"})
        notes = {file.path: os.fsdecode(file.content).split("\0")[:-1] for file in box.read(JOB)}
    added = dict(line.split("=", 1) for line in sorted({*notes.get("variables", ())} - {*notes.get("before", ())}))
    words = [*shlex.split(added.pop("GOFLAGS", "")), *notes.get("arguments", ())]
    own = {name: value for name, value in added.items() if name not in VARIABLES and not _NOT_OWN.fullmatch(name)}
    return own, _flags(words)


def as_goflags(flags: Mapping[str, str]) -> str:
    """The flags as a value for GOFLAGS, which knows no escapes, only quotes around a whole flag."""
    words = (f"-{name}={value}" for name, value in flags.items())
    return " ".join(word if " " not in word else f'"{word}"' if "'" in word else f"'{word}'" for word in words)


def _flags(words: Sequence[str]) -> dict[str, str]:
    flags = {}
    for word, following in zip_longest(takewhile(lambda word: word != "-args", words), words[1:], fillvalue=""):
        name, has_value, value = word.lstrip("-").removeprefix("test.").partition("=")
        if word.startswith("-") and name in (*_SWITCHES, *_WITH_VALUE):
            flags[name] = value if has_value else "true" if name in _SWITCHES else following
    return flags
