"""The Go toolchain: runs `go test` with the flags and variables that the project gives it."""

import json
import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from string import Template
from typing import Annotated, ClassVar

from pydantic import Field

from twoarm.core.files import File, is_inside, pack
from twoarm.core.settings_file import Settings
from twoarm.core.storage import sha256
from twoarm.repository.trees import Changes, Tree, changes_between
from twoarm.sandbox.interface import WORKSPACE, BoxSpec
from twoarm.toolchains.checkout import recyclable
from twoarm.toolchains.environment import (
    JOB,
    REPORTS,
    RUNTIME,
    BuildRequest,
    Dependencies,
    Environment,
    Setup,
    TestCommand,
)
from twoarm.toolchains.go import commands, crashes
from twoarm.toolchains.go.build_caches import LINK_STANDARD, OWN_CACHE, BuildCaches, compile_script, standard_cache
from twoarm.toolchains.go.cheats import go_cheats
from twoarm.toolchains.go.clashes import clashes_in, renamed
from twoarm.toolchains.go.constraints import is_built, platform_tags, tags_to_build
from twoarm.toolchains.go.modules import MANIFESTS, install_modules
from twoarm.toolchains.go.releases import Release, choose_release, go_in_a_box
from twoarm.toolchains.installer import ENVIRONMENT, BuildError
from twoarm.toolchains.interface import (
    UNPACK_WORKSPACE,
    BuildCache,
    Builds,
    ImageRecipe,
    Installation,
    TestPlan,
    TestRequest,
    Toolchain,
)
from twoarm.toolchains.reports import function_of
from twoarm.toolchains.settings import ProjectSettings
from twoarm.toolchains.setup.pinning import stated_setup
from twoarm.toolchains.stated.reader import read_stated

_VARIABLES = {
    "GOCACHE": OWN_CACHE,
    "GOMODCACHE": f"{ENVIRONMENT}/modules",
    "GOPROXY": "off",
    "GOSUMDB": "off",
    "GOTOOLCHAIN": "local",
    "CC": "gcc",
    "CXX": "g++",
}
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
_OPTIONS = "-json -count=1 -vet=off -timeout=0"
_AS_TEXT = r"""sed -n -e '/^[^{]/p' -e 's/.*"Output":"\(.*\)\\n".*/\1/p' | sed -e 's/\\t/\t/g' -e 's/\\"/"/g'"""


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
    is_test_run = staticmethod(commands.is_test_run)
    remedy = "Set `go.version` or `go.tags`, or name the C libraries that cgo needs under `packages`."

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
        manifests = self._manifests(request.base, request.fixed)
        own = [f.content.decode(errors="replace") for f in manifests if is_inside(f.path.partition("/")[2], root)]
        release = choose_release(self.sandbox, own, request.date.date(), asked.version, log)
        variables, setup = self._as_stated(request.base, root, release, settings, log)
        may_differ = not all(path.endswith(".go") for path in changes_between(request.base, request.fixed))
        with_fix, fixed_setup = (
            self._as_stated(request.fixed, root, release, settings, log) if may_differ else (variables, setup)
        )
        workspace = {} if posixpath.join(root, "go.work") in request.base else {"GOWORK": "off"}
        is_vendored = posixpath.join(root, "vendor/modules.txt") in request.base
        manifests = [] if is_vendored else manifests
        # What a fix that left them alone would have, so that the two share a volume.
        base_manifests = self._manifests(request.base, request.base) if manifests else []
        base_manifests = base_manifests if base_manifests != manifests else []
        dependencies = Dependencies(
            toolchain="go",
            runtime=release.version,
            root=root,
            packages=release.packages,
            modules=tuple(sorted({name for text in own for name in _MODULE.findall(text)})),
            manifests=sha256(pack(manifests)) if manifests else "",
            base_manifests=sha256(pack(base_manifests)) if base_manifests else "",
            variables=variables | workspace,
            setup=setup,
            fixed_setup=fixed_setup if fixed_setup != setup else None,
        )
        # A hidden test may lie behind a build tag that `make test` does not give.
        tests = self.repository.texts(request.fixed, request.test_files).items()
        variables, with_fix = variables | settings.variables, with_fix | settings.variables  # the user's win
        with_fix = commands.with_tags(with_fix, tags_to_build(tests, self._tags(release.version, with_fix)))
        for_tests = dict.fromkeys(variables, "") | with_fix
        changed = {name: value for name, value in for_tests.items() if variables.get(name) != value}

        def given(*options: str) -> Environment:
            command = TestCommand(variables=changed, options=options) if changed or options else None
            needs = dependencies.model_copy(update={"command": command})
            return Environment(
                needs, request.commit, request.submodules, manifests=manifests, base_manifests=base_manifests
            )

        self.install(given(), log)
        if base_manifests:  # now, while the proxy is sure to be there
            self.install(self.for_agent(given()), log)
        try_tests = request.try_tests
        return given(*crashes.skips(lambda options: try_tests(given(*options)), log)) if try_tests else given()

    def _manifests(self, base: Tree, fixed: Tree) -> list[File]:
        return [
            File(f"{side}/{file.path}", file.content)
            for side, tree in (("base", base), ("fixed", fixed))
            for file in self.repository.files({path: blob for path, blob in tree.items() if path in MANIFESTS})
        ]

    def _as_stated(
        self, tree: Tree, root: str, release: Release, settings: ProjectSettings, log: list[str]
    ) -> tuple[dict[str, str], Setup]:
        """Go's variables and the set-up, from what `make test` is seen to run, or else from the project's CI."""
        stated = read_stated(self.repository, tree, root)
        command = next(iter(stated.test_runs(commands.is_test_run)), None)
        setup = stated_setup(command, stated.services)
        made, words = dict[str, str](), list[str]()
        if any(posixpath.join(root, name) in tree for name in commands.MAKEFILES):
            go = go_in_a_box(self.sandbox, release, log)
            workspace = recyclable(self.repository, tree, keeps_git=False)
            made, words = commands.run_by_make(self.sandbox, go, workspace, root)
        flags = commands.flags_in({**setup.variables, **made}, words or (command.words if command else ()))
        variables = {"CGO_ENABLED": setup.variables.get("CGO_ENABLED") or "1"}
        variables |= commands.own_variables(made, _VARIABLES)
        if not (self._has_c_compiler or any("compiler" in package for package in settings.packages)):
            variables["CGO_ENABLED"] = "0"
        if variables["CGO_ENABLED"] == "0" or not self._has_c_compiler:
            flags.pop("race", None)
        variables |= {"GOFLAGS": commands.as_goflags(flags)} if flags else {}
        setup = setup.model_copy(update={"variables": commands.own_variables(setup.variables, _VARIABLES)})
        return commands.with_tags(variables, settings.section(GoSettings).tags), setup

    def _tags(self, runtime: str, variables: Mapping[str, str]) -> set[str]:
        """Every build tag that holds under these variables."""
        has_cgo, flags = variables.get("CGO_ENABLED") != "0", commands.flags_in(variables, ())
        given = {*commands.tags_in(flags), *(["race"] if flags.get("race") == "true" else [])}
        return platform_tags(self.sandbox.system.platform.architecture, runtime, has_cgo) | given

    @cached_property
    def _has_c_compiler(self) -> bool:
        with self.sandbox.open(BoxSpec()) as box:
            return box.run(["sh", "-c", "command -v gcc"], 60).ok

    def install(self, environment: Environment, log: list[str]) -> Installation:
        needs = environment.dependencies
        go = go_in_a_box(self.sandbox, Release.of(needs), log)
        variables = {"PATH": f"{RUNTIME}/bin:{self.sandbox.system.path}", **_VARIABLES, **needs.variables}
        standard = standard_cache(self.sandbox, go, needs.runtime, variables, log)
        modules = install_modules(self.sandbox, environment, go, variables, log)
        return Installation([go, standard, modules], variables, LINK_STANDARD, probe="go version >/dev/null")

    def build_cache(
        self, environment: Environment, installation: Installation, builds: Builds
    ) -> AbstractContextManager[BuildCache]:
        return (self._caches.of_base if builds == "of_base" else self._caches.shared)(environment, installation)

    @cached_property
    def _caches(self) -> BuildCaches:
        return BuildCaches(self.sandbox, self.repository)

    def for_agent(self, environment: Environment) -> Environment:
        return environment.with_base_packages()

    def put_back(self, environment: Environment, tree: Tree, reference: Tree, test_files: Sequence[str]) -> Changes:
        """The manifests and vendor/, where an edit could swap the tests' assertions for ones that never fail."""
        paths = (path for path in {*tree, *reference} if path in MANIFESTS or "/vendor/" in f"/{path}")
        return {path: reference.get(path) for path in paths}

    def plan(self, request: TestRequest) -> TestPlan:
        texts = self.repository.texts(request.tree, request.test_files)
        names = {posixpath.dirname(path): found[1] for path, text in texts.items() if (found := _PACKAGE.search(text))}
        needs, overlay = request.environment.dependencies, dict[str, str]()
        settled = needs.command or TestCommand()
        tags = self._tags(needs.runtime, {**needs.variables, **needs.scoring_setup.own_variables, **settled.variables})
        for folder, name in names.items():
            # Files are taken in the order of their names, so this runs last.
            canary = posixpath.join(folder, f"zzzz{request.canary}_test.go")
            overlay[canary] = _CANARY.substitute(package=name, name=request.canary)
            package = self._package(request.tree, folder, tags)
            if clashes := clashes_in(package):
                overlay |= renamed(package, clashes, "_ofTheTests")
        # Only the compiler sees these files, so the tests find the tree as it is.
        job = [File(f"{number}.go", text.encode()) for number, text in enumerate(overlay.values())]
        replace = {f"{WORKSPACE}/{path}": f"{JOB}/{file.path}" for path, file in zip(overlay, job, strict=True)}
        job.append(File("overlay.json", json.dumps({"Replace": replace}).encode()))
        options = shlex.join(crashes.arguments(settled.options, map(function_of, request.skip)))
        job += [crashes.ONE_BY_ONE] if crashes.APART in settled.options else []
        arguments = shlex.join([f"-overlay={JOB}/overlay.json", *(f"{WORKSPACE}/{folder}" for folder in names)])
        enter, report = f"cd {shlex.quote(needs.folder)} || exit", f"{REPORTS}/go.jsonl"
        command = f"go test {_OPTIONS} {options} {arguments} >{report} 2>&1"
        # For people. The canaries are left out, since they would be taken for real failures.
        log = f"grep -v -e {request.canary} -e '=== RUN' -e '--- PASS' {report} | {_AS_TEXT}"
        script = "\n".join([enter, command, "status=$?", log, "exit $status"])
        build = f"{enter}\n{compile_script(arguments, request.tree)}"
        relative = (f"./{posixpath.relpath(folder or '.', needs.root or '.')}" for folder in names)
        typed = shlex.join(["go", *(["-C", needs.root] if needs.root else []), "test", *relative])
        return TestPlan(script, "go", job=job, variables=settled.variables, build=build, command=typed)

    def _package(self, tree: Tree, folder: str, tags: set[str]) -> dict[str, str]:
        """The text of each file that is compiled in a folder."""
        paths = [path for path in tree if path.endswith(".go") and path.rpartition("/")[0] == folder]
        return {path: text for path, text in self.repository.texts(tree, paths).items() if is_built(path, text, tags)}

    def image_recipe(self, environment: Environment) -> ImageRecipe:
        needs = environment.dependencies
        script = [f"mkdir -p {ENVIRONMENT}", "unpack manifests /tmp/manifests"]
        if needs.manifests:
            root = shlex.quote(needs.root)
            script.append(f"for side in base fixed; do (cd /tmp/manifests/$side/{root} && go mod download); done")
        script += ["rm -r /tmp/manifests", UNPACK_WORKSPACE]
        variables = {**{name: _VARIABLES[name] for name in ("GOTOOLCHAIN", "GOMODCACHE")}, **needs.variables}
        return ImageRecipe(f"golang:{Release.of(needs).stands_in_for or needs.runtime}-bookworm", variables, script)
