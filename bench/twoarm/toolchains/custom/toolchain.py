"""Any other toolchain: the user's set-up command, and a test command that writes JUnit XML."""

import os
import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from string import Template
from typing import ClassVar

from twoarm.core.files import File
from twoarm.core.storage import digest
from twoarm.repository.patterns import IgnoreFiles, PathSet, is_ignore_file
from twoarm.repository.trees import Changes, Tree
from twoarm.sandbox.interface import HOME, WORKSPACE, BoxSpec, Mount
from twoarm.toolchains.custom.indexes import user_indexes
from twoarm.toolchains.custom.kept import GENERATED, KEEP, RESTORE, job_files
from twoarm.toolchains.custom.starts import EXAMPLE
from twoarm.toolchains.environment import INIT_REPOSITORY, JOB, REPORTS, BuildRequest, Dependencies, Environment, Setup
from twoarm.toolchains.installer import ENVIRONMENT, UV, open_installer
from twoarm.toolchains.interface import (
    UNPACK_WORKSPACE,
    ImageRecipe,
    Installation,
    TestPlan,
    TestRequest,
    Toolchain,
)
from twoarm.toolchains.settings import CustomSettings, ProjectSettings
from twoarm.toolchains.setup.pinning import pinned, stated_setup
from twoarm.toolchains.setup.variables import with_setup
from twoarm.toolchains.stated.model import StatedCommand
from twoarm.toolchains.stated.reader import read_stated

_TEST_PATTERNS = "*_test.go *_test.c *_test.cc *_test.cpp test_*.c test_*.cc test_*.cpp *_test.rb *_spec.rb *.Tests/"
_TESTS = re.compile(r"test|check|verify|spec|phpunit")
_BUILD_TOOLS = re.compile(r"cargo|mvnw?|gradlew?|ctest|dotnet|sbt|mix|swift|bazel|meson|rake|rspec|phpunit")


class Custom(Toolchain):
    """A project that study.yaml gives commands for."""

    name = "custom"
    settings_template = EXAMPLE
    remedy = "Check `custom.setup` and `custom.test`."
    test_paths = r"(^|/)(tests?/.*|[^/]*[tT]est[^/]*)\.(c|cc|cpp|rs|java|kt|scala|cs|rb|php|swift)$"
    test_patterns = _TEST_PATTERNS.split()
    extensions: ClassVar = {
        **dict.fromkeys(["java", "kt", "scala"], "dotted"),
        **dict.fromkeys(["sh", "c", "cc", "cpp", "h", "hpp", "rs", "cs", "rb", "php", "swift"], "quoted"),
    }

    def test_modules(self, tree: Tree, tests: Sequence[str]) -> Mapping[str, str]:
        return dict.fromkeys(tests, "")

    @staticmethod
    def is_test_run(command: StatedCommand) -> bool:
        return bool(_BUILD_TOOLS.fullmatch(command.program) and _TESTS.search(" ".join(command.words)))

    def build(self, request: BuildRequest, settings: ProjectSettings, log: list[str]) -> Environment:
        own = settings.section(CustomSettings)
        setup, fixed_setup = (self._stated(tree, request.root, own.test) for tree in (request.base, request.fixed))
        dependencies = Dependencies(
            toolchain=self.name,
            root=request.root,
            custom=own,
            setup=pinned(self.sandbox, setup, settings, []),
            fixed_setup=fixed_setup,
        )
        installation = self.install(Environment(dependencies, request.commit, request.submodules), log)
        generated = []
        if installation.mounts:
            with self.sandbox.open(BoxSpec(mounts=installation.mounts)) as box:
                box.run(["cp", "-RP", f"{GENERATED}/.", WORKSPACE], 600)
                generated = list(box.read(WORKSPACE))
        return Environment(dependencies, request.commit, request.submodules, generated=generated)

    def _stated(self, tree: Tree, root: str, test: str) -> Setup:
        """The set-up of the project's own command that is most like the user's."""
        stated, words = (
            read_stated(self.repository, tree, root),
            {*test.split(), *map(posixpath.basename, test.split())},
        )

        def likeness(command: StatedCommand) -> tuple[bool, bool]:
            return command.program in words and self.is_test_run(command), not words.isdisjoint(command.words[1:])

        return stated_setup(max(stated.commands, key=likeness, default=None), stated.services)

    def install(self, environment: Environment, log: list[str]) -> Installation:
        settings, needs = _settings_of(environment), environment.dependencies
        variables = _variables_of(settings, self.sandbox.system.path)
        if not (script := settings.setup):
            return Installation([], variables)
        needed = PathSet(settings.setup_needs)
        tree = {
            path: blob for path, blob in self.base_tree(environment).items() if path in needed or is_ignore_file(path)
        }
        basis = (script, variables, needs.folder, tree, needs.setup.for_build, self.sandbox.system.platform)
        volume = f"custom-{digest(*basis)[:20]}"

        def fill() -> None:
            indexes, mounts = user_indexes(), [Mount(volume, ENVIRONMENT, writable=True)]
            folders = {WORKSPACE: self.repository.files(tree), HOME: indexes.files, JOB: job_files(indexes)}
            with open_installer(self.sandbox, folders, mounts, log, needs.setup) as installer:
                installer.secrets = indexes.secrets
                installer.run(["sh", "-ec", INIT_REPOSITORY], "make the workspace")
                plain = installer.variables
                own = with_setup(variables, needs.setup.for_build, self.sandbox.system.path)
                installer.variables = {**plain, **indexes.variables, **own, "PATH": f"{own['PATH']}:{UV}"}
                installer.run(["sh", "-ec", f'mkdir -p "$0"; cd "$0"\n{script}', needs.folder], "run `custom.setup`")
                installer.variables = plain
                installer.run(["sh", "-ec", KEEP], "keep what `custom.setup` made")

        self.sandbox.store.ensure_environment(volume, fill)
        return Installation([Mount(volume, ENVIRONMENT)], variables, RESTORE)

    def put_back(self, environment: Environment, tree: Tree, reference: Tree, test_files: Sequence[str]) -> Changes:
        build_files = PathSet(_settings_of(environment).build_files)
        # An agent that empties .gitignore has its build's products in its patch, where they could stand in for tests.
        ignored = IgnoreFiles(self.repository.texts(reference, filter(is_ignore_file, reference)))
        products = dict.fromkeys(path for path in tree if path not in reference and path in ignored)
        return products | {path: reference.get(path) for path in {*tree, *reference} if path in build_files}

    def plan(self, request: TestRequest) -> TestPlan:
        dependencies, settings = request.environment.dependencies, _settings_of(request.environment)
        files = [path.removeprefix(f"{dependencies.root}/") for path in request.test_files]
        # Only a report that this run wrote may count, so those that were there before are deleted.
        found = " -o ".join(f"-path {shlex.quote(_as_glob(pattern))}" for pattern in settings.reports) or "-false"
        reports = f"find . -type f \\( {found} \\)"
        # Products that a project does not ignore come with the patch. Dated before the sources, they are made again.
        base = self.base_tree(request.environment)
        added = "\0".join(path for path in request.tree if path not in base and path not in request.test_files)
        command = shlex.join(["sh", "-c", settings.test, "sh", *files])
        script = f"""
            cd {shlex.quote(dependencies.folder)} || exit
            {reports} -delete
            {command}
            status=$?
            {reports} -exec cp --parents -t {REPORTS} {{}} +
            find {REPORTS} -type f ! -name '*.xml' -delete
            exit $status
        """
        return TestPlan(
            script,
            "junit",
            job=[File("added", os.fsencode(added))],
            variables={"TWOARM_REPORTS": REPORTS},
            build=f"xargs -0r touch -h -t 199101010000 -- <{JOB}/added || true" if added else "",
            command=f"cd {shlex.quote(dependencies.folder)} && {command}",
        )

    def image_recipe(self, environment: Environment) -> ImageRecipe:
        settings = _settings_of(environment)
        script = [
            f"mkdir -p {ENVIRONMENT}",
            UNPACK_WORKSPACE,
            f"cd {shlex.quote(environment.dependencies.folder)}",
            settings.setup or "",
            f"cd {WORKSPACE}; git ls-files -z --others | xargs -0r touch -h -t 199001010000",
        ]
        return ImageRecipe(None, _variables_of(settings, "$PATH"), script)


def _settings_of(environment: Environment) -> CustomSettings:
    assert environment.dependencies.custom
    return environment.dependencies.custom


def _variables_of(settings: CustomSettings, system_path: str) -> dict[str, str]:
    known = {"PATH": f"{ENVIRONMENT}/bin:{system_path}", "HOME": HOME}
    return known | {name: Template(value).safe_substitute(known) for name, value in settings.variables.items()}


def _as_glob(pattern: str) -> str:
    pattern = re.sub(r"/+$", "/*", pattern.replace("**/", "*"))
    return f".{pattern}" if pattern.startswith("/") else f"*/{pattern}"
