"""The Go toolchain: runs `go test` with the flags and variables that the project's `make test` gives it."""

import json
import os
import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import takewhile, zip_longest
from string import Template
from typing import Annotated, ClassVar

from pydantic import Field

from twoarm.core.files import File, Mode, is_inside, pack
from twoarm.core.settings_file import Settings
from twoarm.core.storage import sha256
from twoarm.repository.trees import Changes, Tree, changes_between
from twoarm.sandbox.interface import WORKSPACE, BoxSpec, Mount, Sandbox
from twoarm.toolchains.environment import JOB, REPORTS, RUNTIME, BuildRequest, Dependencies, Environment, TestCommand
from twoarm.toolchains.go.cheats import go_cheats
from twoarm.toolchains.go.clashes import clashes_in, renamed
from twoarm.toolchains.go.volumes import MANIFESTS, VARIABLES, Volumes, choose_version, conda_spec
from twoarm.toolchains.installer import BuildError, conda_package
from twoarm.toolchains.interface import (
    UNPACK_WORKSPACE,
    ImageRecipe,
    Installation,
    TestPlan,
    TestRequest,
    Toolchain,
)
from twoarm.toolchains.reports import function_of
from twoarm.toolchains.settings import ProjectSettings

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
_TEMPLATE = """\
# go:
#   version: null  # such as 1.24; by default, one that suits each commit's date and go.mod
#   tags: []       # build tags
"""
_PACKAGE = re.compile(r"^package\s+(\w+?)(?:_test)?\b", re.M)
_MODULE = re.compile(r"""^module\s+"?([^\s"]+)""", re.M)
_TEST = re.compile(r"^func (Test|Example|Fuzz)", re.M)
# The canary fails in a run of its own inside a skipped test, so the package's status stays what it would have been.
# Leak checks and the race detector look only at a run that has passed.
_CANARY = Template("""package ${package}_test

import (
	${name}os "os"
	${name}regexp "regexp"
	${name}testing "testing"
)

var ${name}stdout = ${name}os.Stdout

func Test_$name(t *${name}testing.T) {
	if left := ${name}os.Stdout; left != ${name}stdout {
		${name}os.Stdout = ${name}stdout
		defer func() { ${name}os.Stdout = left }()
	}
	fail := func(t *${name}testing.T) { t.Error("This test has to fail.") }
	tests := []${name}testing.InternalTest{{Name: "Test_${name}_fails", F: fail}}
	${name}testing.RunTests(${name}regexp.MatchString, tests)
	t.SkipNow()
}
""")
# The sandbox keeps the time. What vet says differs between releases, and is no test's result.
_OPTIONS = f"-json -count=1 -vet=off -timeout=0 -overlay={JOB}/overlay.json"
_AS_TEXT = r"""sed -n -e '/^[^{]/p' -e 's/.*"Output":"\(.*\)\\n".*/\1/p'"""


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


class GoSettings(Settings):
    version: Annotated[str, Field(pattern=r"^1\.(2\d|[3-9]\d)(\.\d+)?$")] | None = None
    """The Go to use, such as `1.24`. By default it is the release of the commit's date, or a later one if `go.mod`
    needs it, and at least 1.22."""
    tags: tuple[Annotated[str, Field(pattern=r"^[\w.]+$")], ...] = ()
    """Build tags for the tests."""


class Go(Toolchain):
    """A Go module or workspace."""

    name = "go"
    settings_model = GoSettings
    settings_template = _TEMPLATE
    test_paths = r"_test\.go$"
    source_paths = r"\.go$"
    loaded_by_name = ("*_test.go",)  # as a test pattern it is the custom toolchain's, since locks hash their order
    extensions: ClassVar = {"go": "go"}
    load_command = "go list -deps -test ./..."
    cheats = staticmethod(go_cheats)

    def test_modules(self, tree: Tree, tests: Sequence[str]) -> Mapping[str, str]:
        paths = [p for p in tests if p.endswith("_test.go") and {"testdata", "vendor"}.isdisjoint(p.split("/"))]
        return {path: text for path, text in self.repository.texts(tree, paths).items() if _TEST.search(text)}

    def root_among(self, tree: Tree, folders: Sequence[str]) -> str | None:
        module = next((folder for folder in folders if posixpath.join(folder, "go.mod") in tree), None)
        for path, text in self.repository.texts(
            tree, [posixpath.join(folder, "go.work") for folder in folders]
        ).items():
            top, words = posixpath.dirname(path), re.sub(r"//.*", "", text).replace('"', " ").split()
            if module is None or (module or ".") in (posixpath.normpath(posixpath.join(top, word)) for word in words):
                return top
        return module

    def build(self, request: BuildRequest, settings: ProjectSettings, log: list[str]) -> Environment:
        root, asked = request.root, settings.section(GoSettings)
        if not any(posixpath.join(root, name) in request.base for name in ("go.mod", "go.work")):
            raise BuildError("This commit has no go.mod above its tests. twoarm builds only Go modules.")
        manifests = [
            File(f"{side}/{file.path}", file.content)
            for side, tree in (("base", request.base), ("fixed", request.fixed))
            for file in self.repository.files({path: blob for path, blob in tree.items() if path in MANIFESTS})
        ]
        own = [f.content.decode(errors="replace") for f in manifests if is_inside(f.path.partition("/")[2], root)]
        runtime = choose_version(own, request.date.date(), asked.version)
        variables = self._variables(request.base, root, runtime, asked.tags, log)
        changed = changes_between(request.base, request.fixed)
        may_differ = not all(path.endswith(".go") for path in changed)
        with_fix = self._variables(request.fixed, root, runtime, asked.tags, log) if may_differ else variables
        workspace = {} if posixpath.join(root, "go.work") in request.base else {"GOWORK": "off"}
        is_vendored = posixpath.join(root, "vendor/modules.txt") in request.base
        manifests = [] if is_vendored else manifests
        dependencies = Dependencies(
            toolchain="go",
            runtime=runtime,
            root=root,
            modules=tuple(sorted({name for text in own for name in _MODULE.findall(text)})),
            manifests=sha256(pack(manifests)) if manifests else "",
            variables=variables | workspace,
            command=None if with_fix == variables else TestCommand(variables=dict.fromkeys(variables, "") | with_fix),
        )
        environment = Environment(dependencies, request.commit, request.submodules, manifests=manifests)
        self.install(environment, log)
        return environment

    def _variables(self, tree: Tree, root: str, runtime: str, tags: Sequence[str], log: list[str]) -> dict[str, str]:
        variables, flags = {"CGO_ENABLED": "1"}, dict[str, str]()
        if any(posixpath.join(root, name) in tree for name in MAKEFILES):
            go = conda_package(self.sandbox, conda_spec(runtime), RUNTIME, log)
            stated, flags = make_test_settings(self.sandbox, go, self.repository.files(tree), root)
            variables |= stated
        if not self._has_c_compiler:
            variables["CGO_ENABLED"] = "0"
        if variables["CGO_ENABLED"] == "0":
            flags.pop("race", None)
        if all_tags := [*flags.pop("tags", "").replace(",", " ").split(), *tags]:
            flags["tags"] = ",".join(all_tags)
        return variables | ({"GOFLAGS": as_goflags(flags)} if flags else {})

    @cached_property
    def _has_c_compiler(self) -> bool:
        with self.sandbox.open(BoxSpec()) as box:
            return box.run(["sh", "-c", "command -v gcc"], 60).ok

    def install(self, environment: Environment, log: list[str]) -> Installation:
        return Volumes(self.sandbox, self.repository, environment, log).install()

    def put_back(self, environment: Environment, tree: Tree, reference: Tree, test_files: Sequence[str]) -> Changes:
        """The manifests and vendor/, where an edit could swap the tests' assertions for ones that never fail."""
        paths = (path for path in {*tree, *reference} if path in MANIFESTS or "/vendor/" in f"/{path}")
        return {path: reference.get(path) for path in paths}

    def plan(self, request: TestRequest) -> TestPlan:
        texts = self.repository.texts(request.tree, request.test_files)
        names = {posixpath.dirname(path): found[1] for path, text in texts.items() if (found := _PACKAGE.search(text))}
        base, overlay = self.base_tree(request.environment), dict[str, str]()
        for folder, name in names.items():
            # Files are taken in the order of their names, so this runs last.
            canary = posixpath.join(folder, f"zzzz{request.canary}_test.go")
            overlay[canary] = _CANARY.substitute(package=name, name=request.canary)
            package = self._package(request.tree, folder)
            if clashes := clashes_in(package):
                # Those that the base has too are kept apart by build tags.
                overlay |= renamed(package, clashes - clashes_in(self._package(base, folder)), "_ofTheTests")
        # Only the compiler sees these files, so the tests find the tree as it is.
        job = [File(f"{number}.go", text.encode()) for number, text in enumerate(overlay.values())]
        replace = {f"{WORKSPACE}/{path}": f"{JOB}/{file.path}" for path, file in zip(overlay, job, strict=True)}
        job.append(File("overlay.json", json.dumps({"Replace": replace}).encode()))
        done = "|".join(sorted(set(map(function_of, request.skip))))
        options = _OPTIONS + (f" -skip {shlex.quote(f'^({done})$')}" if done else "")
        packages = shlex.join(f"{WORKSPACE}/{folder}" for folder in names)
        report = f"{REPORTS}/go.jsonl"
        command = (
            f"cd {shlex.quote(request.environment.dependencies.folder)} && go test {options} {packages} >{report} 2>&1"
        )
        # For people. The canaries are left out, since they would be taken for real failures.
        log = f"grep -v -e {request.canary} -e '=== RUN' -e '--- PASS' {report} | {_AS_TEXT}"
        script = "\n".join([command, "status=$?", log, "exit $status"])
        return TestPlan(
            script, "go", job=job, variables=(request.environment.dependencies.command or TestCommand()).variables
        )

    def _package(self, tree: Tree, folder: str) -> Mapping[str, str]:
        return self.repository.texts(tree, [p for p in tree if p.endswith(".go") and posixpath.dirname(p) == folder])

    def image_recipe(self, environment: Environment) -> ImageRecipe:
        needs = environment.dependencies
        script = ["unpack manifests /tmp/manifests"]
        if needs.manifests:
            root = shlex.quote(needs.root)
            script.append(f"for side in base fixed; do (cd /tmp/manifests/$side/{root} && go mod download); done")
        script += ["rm -r /tmp/manifests", UNPACK_WORKSPACE]
        variables = {"GOTOOLCHAIN": VARIABLES["GOTOOLCHAIN"], **needs.variables}
        return ImageRecipe(f"golang:{needs.runtime}-bookworm", variables, script)
