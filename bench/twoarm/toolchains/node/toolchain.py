"""Node's place behind the toolchain interface."""

import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from twoarm.core.files import File, pack
from twoarm.core.storage import digest, sha256
from twoarm.repository.trees import Changes, Tree
from twoarm.sandbox.interface import WORKSPACE, BoxSpec, Mount
from twoarm.toolchains.environment import RUNTIME, Dependencies, Environment, Subject
from twoarm.toolchains.installer import ENVIRONMENT, BuildError, conda_package
from twoarm.toolchains.interface import Exam, Kit, Plan, Toolchain
from twoarm.toolchains.node import project
from twoarm.toolchains.node.install import (
    KEPT_COPIES,
    LINK_PACKAGES,
    MANAGER,
    VARIABLES,
    install_packages,
    write_lock,
)
from twoarm.toolchains.node.runs import pinned_config, plan_for, programs_path
from twoarm.toolchains.settings import EnvironmentSettings
from twoarm.toolchains.test_files import is_inside

_SCRIPT = re.compile(r"(?!.*(node_modules|fixtures|__mocks__)/).*(?<!-d)\.[cm]?[jt]sx?")
_NAMED_AS_TEST = re.compile(r"\.(test|spec)\.\w+$")
_DECLARES_TESTS = re.compile(r"^(describe|it|test|suite)[.(]", re.M)


class Node(Toolchain):
    def test_modules(self, tree: Tree, tests: Sequence[str]) -> Mapping[str, str]:
        texts = self.repository.texts(tree, filter(_SCRIPT.fullmatch, tests))
        return {
            path: text for path, text in texts.items() if _NAMED_AS_TEST.search(path) or _DECLARES_TESTS.search(text)
        }

    def root_among(self, tree: Tree, folders: Sequence[str]) -> str | None:
        locked = [f for f in folders if any(posixpath.join(f, name) in tree for name in project.LOCKS)]
        packages = [folder for folder in reversed(folders) if posixpath.join(folder, "package.json") in tree]
        return next(iter(locked or packages), None)

    def build(self, subject: Subject, settings: EnvironmentSettings, log: list[str]) -> Environment:
        root = subject.root
        old, new = (self._packages(tree, root) for tree in (subject.base, subject.fixed))
        if root not in old:
            raise BuildError("This commit has no package.json above its tests.")
        if not any(map(project.runner_of, [*old.values(), *new.values()])):
            raise BuildError(
                "This commit's tests use neither Vitest nor Jest. For another runner, use `toolchain: custom`."
            )
        # The fix may need a new dependency, but the base has to keep all of its own.
        drops = any(project.dependency_names(old[f]) - project.dependency_names(new.get(f, {})) for f in old)
        tree = subject.base if drops else subject.fixed
        manifests = self._manifests(tree, root)
        texts = {file.path: file.content.decode(errors="replace") for file in manifests}
        hints = self.repository.texts(
            tree, [posixpath.join(f, n) for f in (root, "") for n in (".nvmrc", ".node-version")]
        )
        engines = str((old[root].get("engines") or {}).get("node", ""))
        runtime = project.choose_version(list(hints.values()), engines, subject.date.date(), settings.node.version)
        manager = project.package_manager(texts, root, subject.date)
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
            before_tests=settings.node.before_tests,
        )
        environment = Environment(dependencies, subject.commit, subject.submodules, manifests=manifests)
        flags = self._check_kept_copies(self.kit(environment, log).mounts, old)
        return replace(environment, flags=flags)

    def _packages(self, tree: Tree, root: str) -> dict[str, dict[str, Any]]:
        paths = [
            p for p in tree if posixpath.basename(p) == "package.json" and is_inside(p, root) and p in project.MANIFESTS
        ]
        return {
            posixpath.dirname(p): project.read_package(text) for p, text in self.repository.texts(tree, paths).items()
        }

    def _manifests(self, tree: Tree, root: str) -> list[File]:
        """Without the project's own scripts, which would look for its source."""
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

    def kit(self, environment: Environment, log: list[str]) -> Kit:
        dependencies = environment.dependencies
        node = conda_package(self.sandbox, project.conda_spec(dependencies.runtime), RUNTIME, log)
        installed = dependencies.model_copy(update={"before_tests": None, "modules": ()})
        volume = f"node-{digest(installed, self.sandbox.system.platform)[:20]}"
        self.sandbox.store.ensure(
            volume, lambda: install_packages(self.sandbox, installed, environment.manifests, node, volume, log)
        )
        path = f"{programs_path(dependencies.root)}:{MANAGER}/bin:{RUNTIME}/bin:{self.sandbox.system.path}"
        variables = {**VARIABLES, "PATH": path, "npm_config_offline": "true"}
        return Kit([node, Mount(volume, ENVIRONMENT)], variables, LINK_PACKAGES, probe="node --version >/dev/null")

    def put_back(self, environment: Environment, tree: Tree, reference: Tree, test_files: Sequence[str]) -> Changes:
        return pinned_config(self.repository, tree, reference)

    def plan(self, exam: Exam) -> Plan:
        return plan_for(self.repository, exam)


def _release(version: object) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(version))[:3]]
