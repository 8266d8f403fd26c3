"""The Node toolchain: installs from the lock file, and runs the test runner that the project's script starts."""

import json
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import Field

from twoarm.core.files import File, is_inside, pack
from twoarm.core.settings_file import Settings
from twoarm.core.storage import digest, sha256
from twoarm.repository.git import Repository
from twoarm.repository.trees import Changes, Tree
from twoarm.sandbox.interface import WORKSPACE, BoxSpec, Mount
from twoarm.toolchains.environment import RUNTIME, BuildRequest, Dependencies, Environment
from twoarm.toolchains.installer import ENVIRONMENT, BuildError, conda_package
from twoarm.toolchains.interface import (
    IMAGE_CONTEXT,
    UNPACK_WORKSPACE,
    ImageRecipe,
    Installation,
    TestPlan,
    TestRequest,
    Toolchain,
)
from twoarm.toolchains.node import project
from twoarm.toolchains.node.cheats import node_cheats
from twoarm.toolchains.node.install import (
    KEPT_COPIES,
    LINK_PACKAGES,
    LINKER,
    MANAGER,
    VARIABLES,
    install_packages,
    install_scripts,
    write_lock,
)
from twoarm.toolchains.node.runners import RUNNERS
from twoarm.toolchains.node.runs import pinned_config, plan_for, programs_path
from twoarm.toolchains.settings import ProjectSettings, Script

_TEMPLATE = """\
# node:
#   version: null       # such as 22; by default, that of .nvmrc, or one that suits each commit's date
#   before_tests: null  # such as `npm run build`, if the tests import built files
"""
_TEST_PATTERNS = """
    __tests__/ __mocks__/ __fixtures__/ *.test.[jt]s *.test.[cm][jt]s *.test.[jt]sx *.test-d.ts *.spec.[jt]s
    *.spec.[cm][jt]s *.spec.[jt]sx vitest.* jest.config.* jest.setup.* setupTests.*
"""
_EXTENSIONS = "js jsx cjs mjs ts tsx cts mts vue svelte"
_SCRIPT = re.compile(r"(?!.*(node_modules|fixtures|__mocks__)/).*(?<!-d)\.[cm]?[jt]sx?")
_NAMED_AS_TEST = re.compile(r"\.(test|spec)\.\w+$")
_DECLARES_TESTS = re.compile(r"^(describe|it|test|suite)[.(]", re.M)


class NodeSettings(Settings):
    version: Annotated[str, Field(pattern=r"^\d+(\.\d+\.\d+)?$")] | None = None
    """The Node.js to use, such as `22`. By default it is that of `.nvmrc`, or else the long-term release of the
    commit's date, and at least 16."""
    before_tests: Script | None = None
    """A command to run offline before each scoring, such as `npm run build` if the tests import built files."""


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
    cheats = staticmethod(node_cheats)

    @staticmethod
    def can_test(repository: Repository, tree: Tree) -> bool:
        manifests = repository.texts(tree, [path for path in tree if path.endswith("package.json")])
        return any(runner in text for text in manifests.values() for runner in RUNNERS)

    def test_modules(self, tree: Tree, tests: Sequence[str]) -> Mapping[str, str]:
        texts = self.repository.texts(tree, filter(_SCRIPT.fullmatch, tests))
        return {
            path: text for path, text in texts.items() if _NAMED_AS_TEST.search(path) or _DECLARES_TESTS.search(text)
        }

    def root_among(self, tree: Tree, folders: Sequence[str]) -> str | None:
        locked = [f for f in folders if any(posixpath.join(f, name) in tree for name in project.LOCKS)]
        packages = [folder for folder in reversed(folders) if posixpath.join(folder, "package.json") in tree]
        return next(iter(locked or packages), None)

    def build(self, request: BuildRequest, settings: ProjectSettings, log: list[str]) -> Environment:
        root, asked = request.root, settings.section(NodeSettings)
        old, new = (self._packages(tree, root) for tree in (request.base, request.fixed))
        if root not in old:
            raise BuildError("This commit has no package.json above its tests.")
        if not any(map(project.runner_of, [*old.values(), *new.values()])):
            raise BuildError(
                "This commit's tests use neither Vitest nor Jest. For another runner, use `toolchain: custom`."
            )
        # The fix may need a new dependency, but the base has to keep all of its own.
        drops = any(project.dependency_names(old[f]) - project.dependency_names(new.get(f, {})) for f in old)
        tree = request.base if drops else request.fixed
        manifests = self._manifests(tree, root)
        texts = {file.path: file.content.decode(errors="replace") for file in manifests}
        hints = self.repository.texts(
            tree, [posixpath.join(f, n) for f in (root, "") for n in (".nvmrc", ".node-version")]
        )
        engines = str((old[root].get("engines") or {}).get("node", ""))
        runtime = project.choose_version(list(hints.values()), engines, request.date.date(), asked.version)
        manager = project.package_manager(texts, root, request.date)
        if manager.startswith("unlocked@"):
            node = conda_package(self.sandbox, project.conda_spec(runtime), RUNTIME, log)
            manifests.append(write_lock(self.sandbox, root, manager.partition("@")[2], manifests, node, log))
            manager = "npm@"
        dependencies = Dependencies(
            toolchain="node",
            runtime=runtime,
            root=root,
            packages=(manager,),
            modules=tuple(sorted({str(package["name"]) for package in old.values() if "name" in package})),
            manifests=sha256(pack(manifests)),
            before_tests=asked.before_tests,
        )
        environment = Environment(dependencies, request.commit, request.submodules, manifests=manifests)
        flags = self._check_kept_copies(self.install(environment, log).mounts, old)
        return replace(environment, flags=flags)

    def _packages(self, tree: Tree, root: str) -> dict[str, dict[str, Any]]:
        paths = [
            p for p in tree if posixpath.basename(p) == "package.json" and is_inside(p, root) and p in project.MANIFESTS
        ]
        return {
            posixpath.dirname(p): project.read_package(text) for p, text in self.repository.texts(tree, paths).items()
        }

    def _manifests(self, tree: Tree, root: str) -> list[File]:
        """The files that pin the packages, less the project's own scripts, which would look for its source."""
        paths = {path: blob for path, blob in tree.items() if is_inside(path, root) and path in project.MANIFESTS}
        manifests = {file.path: file for file in self.repository.files(paths)}
        for folder, package in self._packages(tree, root).items():
            path = posixpath.join(folder, "package.json")
            manifests[path] = File(path, json.dumps({k: v for k, v in package.items() if k != "scripts"}).encode())
        return list(manifests.values())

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
        installed = dependencies.model_copy(update={"before_tests": None, "modules": ()})
        volume = f"node-{digest(installed, self.sandbox.system.platform)[:20]}"
        self.sandbox.store.ensure(
            volume, lambda: install_packages(self.sandbox, installed, environment.manifests, node, volume, log)
        )
        path = f"{programs_path(dependencies.root)}:{MANAGER}/bin:{RUNTIME}/bin:{self.sandbox.system.path}"
        variables = {**VARIABLES, "PATH": path, "npm_config_offline": "true"}
        return Installation(
            [node, Mount(volume, ENVIRONMENT)], variables, LINK_PACKAGES, probe="node --version >/dev/null"
        )

    def put_back(self, environment: Environment, tree: Tree, reference: Tree, test_files: Sequence[str]) -> Changes:
        return pinned_config(self.repository, tree, reference)

    def plan(self, request: TestRequest) -> TestPlan:
        return plan_for(self.repository, request)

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
        return ImageRecipe(f"node:{needs.runtime}-bookworm", {**VARIABLES, "PATH": path}, script, [LINKER])


def _release(version: object) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(version))[:3]]
