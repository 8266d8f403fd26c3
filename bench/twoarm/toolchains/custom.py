"""Any other toolchain: the user's set-up command, and a test command that writes JUnit XML."""

import os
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
from twoarm.toolchains.environment import INIT_REPOSITORY, JOB, REPORTS, BuildRequest, Dependencies, Environment
from twoarm.toolchains.installer import ENVIRONMENT, open_installer
from twoarm.toolchains.interface import (
    UNPACK_WORKSPACE,
    ImageRecipe,
    Installation,
    TestPlan,
    TestRequest,
    Toolchain,
)
from twoarm.toolchains.settings import CustomSettings, ProjectSettings

_TEMPLATE = """\
# This section is needed. Its commands are examples; docs/toolchains.md says more.
# custom:
#   setup: make deps  # with the network on. It may write to /opt/env, HOME and the workspace
#   test: cmake -B build && cmake --build build && ctest --test-dir build --output-junit $TWOARM_REPORTS/all.xml
#   reports: []       # patterns, for JUnit XML that the command leaves in the workspace instead
#   variables: {}
"""
_TEST_PATTERNS = "*_test.go *_test.c *_test.cc *_test.cpp test_*.c test_*.cc test_*.cpp *_test.rb *_spec.rb *.Tests/"
_KEPT = f"{ENVIRONMENT}/.kept"
# What git ignores is kept in the volume. It is dated before any source file, so that a build that goes by
# dates never takes the base's products for those of an agent's change.
_KEEP = f"""
mkdir -p {_KEPT}/workspace {_KEPT}/generated
git ls-files -z --others --ignored --exclude-standard | xargs -0r cp -P --parents -t {_KEPT}/workspace
git ls-files -z --others --exclude-standard | xargs -0r cp -P --parents -t {_KEPT}/generated
cp -RP {HOME} {_KEPT}/home
find {_KEPT}/workspace -exec touch -h -t 199001010000 {{}} +
"""
_RESTORE = f"cp -RPn --preserve=timestamps,mode {_KEPT}/workspace/. {WORKSPACE} || true; cp -RP {_KEPT}/home/. {HOME}\n"


class Custom(Toolchain):
    """A project that study.yaml gives commands for."""

    name = "custom"
    settings_template = _TEMPLATE
    test_paths = r"(^|/)(tests?/.*|[^/]*[tT]est[^/]*)\.(c|cc|cpp|rs|java|kt|scala|cs|rb|php|swift)$"
    test_patterns = _TEST_PATTERNS.split()
    extensions: ClassVar = {
        **dict.fromkeys(["java", "kt", "scala"], "dotted"),
        **dict.fromkeys(["sh", "c", "cc", "cpp", "h", "hpp", "rs", "cs", "rb", "php", "swift"], "quoted"),
    }

    def test_modules(self, tree: Tree, tests: Sequence[str]) -> Mapping[str, str]:
        return dict.fromkeys(tests, "")

    def build(self, request: BuildRequest, settings: ProjectSettings, log: list[str]) -> Environment:
        dependencies = Dependencies(toolchain=self.name, root=request.root, custom=settings.section(CustomSettings))
        installation = self.install(Environment(dependencies, request.commit, request.submodules), log)
        generated = []
        if installation.mounts:
            with self.sandbox.open(BoxSpec(mounts=installation.mounts)) as box:
                box.run(["cp", "-RP", f"{_KEPT}/generated/.", WORKSPACE], 600)
                generated = list(box.read(WORKSPACE))
        return Environment(dependencies, request.commit, request.submodules, generated=generated)

    def install(self, environment: Environment, log: list[str]) -> Installation:
        settings, folder = _settings_of(environment), environment.dependencies.folder
        variables = _variables_of(settings, self.sandbox.system.path)
        if not settings.setup:
            return Installation([], variables)
        needed = PathSet(settings.setup_needs)
        tree = {
            path: blob for path, blob in self.base_tree(environment).items() if path in needed or is_ignore_file(path)
        }
        volume = f"custom-{digest(settings.setup, variables, folder, tree, self.sandbox.system.platform)[:20]}"

        def fill() -> None:
            mounts = [Mount(volume, ENVIRONMENT, writable=True)]
            with open_installer(self.sandbox, {WORKSPACE: self.repository.files(tree)}, mounts, log) as installer:
                installer.variables |= variables
                installer.run(["sh", "-ec", INIT_REPOSITORY], "make the workspace")
                installer.run(["sh", "-ec", f'mkdir -p "$0"; cd "$0"\n{settings.setup}', folder], "run `custom.setup`")
                installer.run(["sh", "-ec", _KEEP], "keep what `custom.setup` made")

        self.sandbox.store.ensure(volume, fill)
        return Installation([Mount(volume, ENVIRONMENT)], variables, _RESTORE)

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
        script = f"""
            xargs -0r touch -h -t 199101010000 -- <{JOB}/added
            cd {shlex.quote(dependencies.folder)} || exit
            {reports} -delete
            sh -c {shlex.quote(settings.test)} sh {shlex.join(files)}
            status=$?
            {reports} -exec cp --parents -t {REPORTS} {{}} +
            find {REPORTS} -type f ! -name '*.xml' -delete
            exit $status
        """
        return TestPlan(script, "junit", job=[File("added", os.fsencode(added))], variables={"TWOARM_REPORTS": REPORTS})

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
