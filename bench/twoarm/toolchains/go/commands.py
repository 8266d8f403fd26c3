"""The variables and flags with which a project runs `go test`."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import takewhile, zip_longest

from twoarm.core.files import File, Mode
from twoarm.sandbox.interface import WORKSPACE, BoxSpec, Mount, Sandbox
from twoarm.toolchains.environment import JOB, RUNTIME
from twoarm.toolchains.stated.model import UNKNOWN, StatedCommand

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
_FOR_THE_COMPILER = ("race", "trimpath", "tags", "gcflags")
_NOT_OWN = re.compile(
    r".*\W.*|MAKE.*|MFLAGS|(OLD)?PWD|SHLVL|_|PATH|HOME|(GO)?TMPDIR|GO(PATH|BIN|ROOT|WORK|COVERDIR|OS|ARCH|ARM|386|FLAGS)"
)
# GOFLAGS knows no escapes, only quotes around a whole flag.
_GOFLAG = re.compile(r"""'([^']*)'|"([^"]*)"|(\S+)""")


def is_test_run(command: StatedCommand) -> bool:
    return command.program == "gotestsum" or (command.program == "go" and "test" in command.words[1:4])


def run_by_make(sandbox: Sandbox, go: Mount, workspace: Iterable[File], root: str) -> tuple[dict[str, str], list[str]]:
    """The variables that `make test` sets, and its words for `go`. Both are empty if it never gets to any tests."""
    programs = [File(name, f"#!/bin/sh\n{text}\n".encode(), Mode.EXECUTABLE) for name, text in _STAND_INS.items()]
    script = f'cd "$0"; env -0 >{JOB}/before; setsid -w make --ignore-errors --keep-going test'
    with sandbox.open(BoxSpec({WORKSPACE: workspace, JOB: programs}, [go])) as box:
        box.run(["sh", "-c", script, f"{WORKSPACE}/{root}"], _SECONDS, {"PATH": f"{JOB}:{sandbox.system.path}"})
        notes = {file.path: os.fsdecode(file.content).split("\0")[:-1] for file in box.read(JOB)}
    added = dict(line.split("=", 1) for line in sorted({*notes.get("variables", ())} - {*notes.get("before", ())}))
    return added, notes.get("arguments", [])


def own_variables(variables: Mapping[str, str], reserved: Collection[str]) -> dict[str, str]:
    """Those that are the project's to set."""
    return {name: value for name, value in variables.items() if name not in reserved and not _NOT_OWN.fullmatch(name)}


def flags_in(variables: Mapping[str, str], arguments: Sequence[str]) -> dict[str, str]:
    """The flags that are kept, by name, from GOFLAGS and the arguments."""
    words, flags = [*map("".join, _GOFLAG.findall(variables.get("GOFLAGS", ""))), *arguments], {}
    for word, following in zip_longest(takewhile(lambda word: word != "-args", words), words[1:], fillvalue=""):
        name, has_value, value = word.lstrip("-").removeprefix("test.").partition("=")
        if word.startswith("-") and name in (*_SWITCHES, *_WITH_VALUE):
            flags[name] = value if has_value else "true" if name in _SWITCHES else following
    return {name: value for name, value in flags.items() if UNKNOWN not in value}


def as_goflags(flags: Mapping[str, str]) -> str:
    """The flags as a value for GOFLAGS, less any that it cannot hold."""
    words = []
    for name, value in flags.items():
        quotes = [quote for quote in "'\"" if quote not in value] if re.search(r"\s", value) else [""]
        if quotes:
            words.append(f"{quotes[0]}-{name}={value}{quotes[0]}")
    return " ".join(words)


def for_the_compiler(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables that change what is compiled. The linker's flags are left out, since they often hold the time."""
    flags = {name: value for name, value in flags_in(variables, ()).items() if name in _FOR_THE_COMPILER}
    kept = {name for name in variables if name.startswith(("GO", "CGO_"))} - {"GOWORK", "GOFLAGS"}
    return {name: variables[name] for name in sorted(kept)} | ({"GOFLAGS": as_goflags(flags)} if flags else {})


def tags_in(flags: Mapping[str, str]) -> list[str]:
    return flags.get("tags", "").replace(",", " ").split()


def with_tags(variables: Mapping[str, str], tags: Sequence[str]) -> dict[str, str]:
    """The variables, with these build tags beside those that GOFLAGS has."""
    if not tags:
        return dict(variables)
    every = ",".join([*tags_in(flags_in(variables, ())), *tags])
    # Of two such flags, Go takes the later.
    return {**variables, "GOFLAGS": f"{variables.get('GOFLAGS', '')} -tags={every}".strip()}
