"""The Node toolchain: installs from the lock file, and runs the test runner that the project's script starts."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Annotated, ClassVar

from pydantic import Field

from twoarm.core.files import is_inside
from twoarm.core.settings_file import Settings
from twoarm.core.storage import digest
from twoarm.repository.git import Repository
from twoarm.repository.trees import Changes, Tree
from twoarm.sandbox.interface import WORKSPACE, BoxSpec, Mount, Sandbox
from twoarm.toolchains.environment import RUNTIME, BuildRequest, Dependencies, Environment, Setup, TestCommand
from twoarm.toolchains.installer import ENVIRONMENT, BuildError, conda_package
from twoarm.toolchains.interface import (
    IMAGE_CONTEXT,
    UNPACK_WORKSPACE,
    BuildCache,
    Builds,
    ImageRecipe,
    Installation,
    TestPlan,
    TestRequest,
    Toolchain,
)
from twoarm.toolchains.node import project
from twoarm.toolchains.node.builds import KEPT_BUILDS
from twoarm.toolchains.node.cheats import node_cheats
from twoarm.toolchains.node.install import (
    KEPT_COPIES,
    LINK_PACKAGES,
    LINKER,
    MANAGER,
    install_packages,
    install_scripts,
    manager_variables,
)
from twoarm.toolchains.node.packages import Pinner, packages_in
from twoarm.toolchains.node.runners import TYPE_TEST, runners_imported_by
from twoarm.toolchains.node.runs import pinned_config, plan_for, programs_path
from twoarm.toolchains.node.scripts import TESTS_OF_PACKAGES, steps_of, unquoted
from twoarm.toolchains.node.tries import WaysToRun
from twoarm.toolchains.node.workspace import TEST_FILE, Workspace
from twoarm.toolchains.settings import ProjectSettings, Script
from twoarm.toolchains.setup.pinning import pinned, stated_setup
from twoarm.toolchains.stated.model import StatedCommand
from twoarm.toolchains.stated.reader import read_stated

_TEMPLATE = """\
# node:
#   version: null  # such as 22; by default, one that the project states, or that suits each commit's date
"""
_TEST_PATTERNS = """
    __tests__/ __mocks__/ __fixtures__/ *[._-]test.[jt]s *[._-]test.[cm][jt]s *.test.[jt]sx *[._-]spec.[jt]s
    *.spec.[cm][jt]s *.spec.[jt]sx test.[jt]s test.[cm][jt]s *.test-d.ts *.spec-d.ts *.tst.ts test-d/ *test.[jt]s.snap
    *test.[jt]s.md vitest.* jest.config.* jest.setup.* setupTests.*
"""
_EXTENSIONS = "js jsx cjs mjs ts tsx cts mts vue svelte"
_WORKSPACE_TOOLS = ("turbo", "lerna", "nx", "npm", "pnpm", "yarn")
_SCRIPT = re.compile(r"(?!.*(node_modules|fixtures|__mocks__)/).*\.[cm]?[jt]sx?")
_NAMED_AS_TEST = re.compile(r"\.(test|spec)\.\w+$")
_DECLARATION = r"(await )?((describe|it|test|suite)[.(]|context\(|\w*[tT]ester\.run\()"
_EXPORTS = re.compile(r"^(export |(module\.)?exports\b)", re.M)


class NodeSettings(Settings):
    version: Annotated[str, Field(pattern=r"^\d+(\.\d+\.\d+)?$")] | None = None
    """The Node.js to use, such as `22`. By default it is that of `.nvmrc` and its like, or else the one among CI's that
    is nearest to the long-term release of the commit's date, and at least 16."""
    before_tests: Script | None = None
    """The same as the project's own `before_tests`, which comes first."""


class Node(Toolchain):
    """A package or workspace whose tests run under one of RUNNERS."""

    name = "node"
    settings_model = NodeSettings
    settings_template = _TEMPLATE
    test_paths = r"(\.(test|spec)|(^|/)(__tests__|tests?)/[^/]*)\.[cm]?[jt]sx?$"
    source_paths = r"\.[cm]?[jt]sx?$"
    test_patterns = _TEST_PATTERNS.split()
    loaded_by_name = (
        "vitest.*",
        "jest.*",
        "setupTests.*",
        "__tests__/",
        "__mocks__/",
        "__fixtures__/",
        "__snapshots__/",
    )
    extensions: ClassVar = dict.fromkeys(_EXTENSIONS.split(), "quoted")
    load_command = "npm run && for tool in pnpm yarn; do if command -v $tool; then $tool --version || exit; fi; done"
    remedy = (
        "Set `node.version` if the tests need another Node.js, and `before_tests` if they need a build that was not "
        "found. For a runner other than Vitest, Jest, Mocha, AVA and node:test, use `toolchain: custom`."
    )
    cheats = staticmethod(node_cheats)

    def __init__(self, sandbox: Sandbox, repository: Repository) -> None:
        super().__init__(sandbox, repository)
        self._pinner = Pinner(sandbox, repository, self.install)

    @staticmethod
    def can_test(repository: Repository, tree: Tree) -> bool:
        workspace = Workspace(repository, tree)
        if any(project.runner_of(each) or workspace.test_scripts(f) for f, each in workspace.packages.items()):
            return True
        return any(map(runners_imported_by, repository.texts(tree, filter(TEST_FILE.fullmatch, tree)).values()))

    @staticmethod
    def is_test_run(command: StatedCommand) -> bool:
        line = shlex.join(command.words)
        is_for_packages = command.words[0] in _WORKSPACE_TOOLS and TESTS_OF_PACKAGES.search(line)
        return bool(is_for_packages) or any(step.runner for step in steps_of({}, line))

    def test_modules(self, tree: Tree, tests: Sequence[str]) -> Mapping[str, str]:
        texts = self.repository.texts(tree, filter(_SCRIPT.fullmatch, tests))
        named = Workspace(self.repository, tree).named_tests()  # a helper may declare all of their tests
        return {path: text for path, text in texts.items() if path in named or _holds_tests(path, text)}

    def root_among(self, tree: Tree, folders: Sequence[str]) -> str | None:
        locked = [f for f in folders if any(posixpath.join(f, name) in tree for name in project.LOCKS)]
        packages = [folder for folder in reversed(folders) if posixpath.join(folder, "package.json") in tree]
        return next(iter(locked or packages), None)

    def build(self, request: BuildRequest, settings: ProjectSettings, log: list[str]) -> Environment:
        if not self.can_test(self.repository, request.fixed):
            raise BuildError(
                "This commit's tests use none of Vitest, Jest, Mocha, AVA and node:test. For another runner, use "
                "`toolchain: custom`."
            )
        asked = settings.section(NodeSettings)
        _, setup = self._stated(request.base, request, asked)
        stated, fixed_setup = self._stated(request.fixed, request, asked)
        setup = pinned(self.sandbox, setup, settings, log)  # an addon may need its packages
        environment = self._pinner.environment(request, asked.version, setup, stated.runtimes if stated else {}, log)
        own = packages_in(self.repository, request.base, request.root)
        installs = [self.install(each, log) for each in (environment, self.for_agent(environment))]
        flags = {flag for each in installs for flag in self._check_kept_copies(each.mounts, own)}
        environment = replace(environment, flags=sorted(flags))

        def under(command: TestCommand) -> Environment:
            update = {"setup": setup, "fixed_setup": fixed_setup, "command": command}
            return replace(environment, dependencies=environment.dependencies.model_copy(update=update))

        choices = WaysToRun(self.repository, request, stated)
        if not (try_tests := request.try_tests):
            return under(choices.first())
        may_build = not (settings.before_tests or asked.before_tests)
        return under(choices.settled(lambda command: try_tests(under(command)), may_build))

    def _stated(self, tree: Tree, request: BuildRequest, asked: NodeSettings) -> tuple[StatedCommand | None, Setup]:
        """The command with which a tree says that the task's tests run, and the set-up that goes with it."""
        stated = read_stated(self.repository, tree, request.root)
        runs, paths = stated.test_runs(self.is_test_run), [f"{WORKSPACE}/{path}" for path in request.test_files]
        nearby = [run for run in runs if any(is_inside(path, run.folder) for path in paths)]
        command = next(iter(nearby or runs), None)
        setup, workspace = stated_setup(command, stated.services), Workspace(self.repository, tree)
        # A script sets its own variables, for itself alone.
        scripts = workspace.test_scripts(command.folder.removeprefix(WORKSPACE).strip("/")) if command else []
        own = {unquoted(line) for script in scripts for step in workspace.steps(script) for line in step.shell}
        variables = {name: value for name, value in setup.variables.items() if f"export {name}={value}" not in own}
        return command, setup.model_copy(update={"variables": variables, "before_tests": asked.before_tests})

    def _check_kept_copies(self, mounts: Sequence[Mount], own: Mapping[str, Mapping[str, object]]) -> list[str]:
        with self.sandbox.open(BoxSpec(mounts=mounts)) as box:
            copies = json.loads(box.run(["cat", KEPT_COPIES], 60).stdout)
        for copy in copies:
            base = own.get(copy["own"].removeprefix(WORKSPACE).strip("/"), {}).get("version")
            if _release(copy.get("version")) > _release(base):
                raise BuildError(
                    f"The test runner needs release {copy.get('version')} of this very project. That is later than "
                    f"the base ({base}), so the agent could read the fix in it."
                )
        return ["older_release_installed"] if copies else []

    def install(self, environment: Environment, log: list[str]) -> Installation:
        dependencies = environment.dependencies
        node = conda_package(self.sandbox, project.conda_spec(dependencies.runtime), RUNTIME, log)
        pins = dependencies.model_dump(include={"toolchain", "runtime", "root", "packages", "modules", "manifests"})
        installed = Dependencies(**pins, setup=dependencies.setup.for_build)
        volume = f"node-{digest(installed, self.sandbox.system.platform)[:20]}"
        self.sandbox.store.ensure_environment(
            volume, lambda: install_packages(self.sandbox, installed, environment.manifests, node, volume, log)
        )
        path = f"{programs_path(dependencies.root)}:{MANAGER}/bin:{RUNTIME}/bin:{self.sandbox.system.path}"
        variables = {**manager_variables(dependencies), "PATH": path, "npm_config_offline": "true"}
        if dependencies.base_manifests:  # now, while the registry is sure to be there
            self.install(self.for_agent(environment), log)
        mounts = [node, Mount(volume, ENVIRONMENT)]
        return Installation(mounts, variables, LINK_PACKAGES, probe="node --version >/dev/null")

    def build_cache(
        self, environment: Environment, installation: Installation, builds: Builds
    ) -> AbstractContextManager[BuildCache]:
        return self.between_passes(f"node-{environment.base[:20]}", KEPT_BUILDS, builds)

    def for_agent(self, environment: Environment) -> Environment:
        return environment.with_base_packages()

    def put_back(self, environment: Environment, tree: Tree, reference: Tree, test_files: Sequence[str]) -> Changes:
        command = environment.dependencies.command or TestCommand()
        return pinned_config(self.repository, tree, reference, command.checks_types)

    def plan(self, request: TestRequest) -> TestPlan:
        return plan_for(self.repository, request, self.base_tree(request.environment))

    def declared_releases(self, package: str, environment: Environment, base: Tree) -> Iterable[str]:
        manifests = self.repository.texts(base, [path for path in base if path.endswith("package.json")])
        packages = map(project.read_package, manifests.values())
        return [str(each.get("version")) for each in packages if each.get("name") == package]

    def image_recipe(self, environment: Environment) -> ImageRecipe:
        needs = environment.dependencies
        download, finish = install_scripts(needs, f"{IMAGE_CONTEXT}/{LINKER.path}")
        script = [f"unpack manifests {WORKSPACE}; mkdir -p {ENVIRONMENT}", f"({download})", f"({finish})"]
        script += [f"cd /; rm -rf {WORKSPACE}", UNPACK_WORKSPACE, LINK_PACKAGES]
        path = f"{programs_path(needs.root)}:{MANAGER}/bin:$PATH"
        return ImageRecipe(
            f"node:{needs.runtime}-bookworm", {**manager_variables(needs), "PATH": path}, script, [LINKER]
        )


def _holds_tests(path: str, text: str) -> bool:
    if TYPE_TEST.fullmatch(path):  # other tools name their tests so too
        return "expectTypeOf" in text or "vitest" in text
    if _NAMED_AS_TEST.search(path) or re.search(f"^{_DECLARATION}", text, re.M):
        return True
    # Its tests may all be in a loop. A helper exports what it declares.
    return bool(re.search(rf"^[ \t]+{_DECLARATION}", text, re.M)) and not _EXPORTS.search(text)


def _release(version: object) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(version))[:3]]
