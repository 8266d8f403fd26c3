"""Pins a commit's packages: finds the manifests, the package manager and the Node with which they install."""

import json
import posixpath
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from twoarm.core.files import File, is_inside, pack
from twoarm.core.storage import digest, sha256
from twoarm.core.text import without_credentials
from twoarm.repository.git import Repository
from twoarm.repository.trees import Tree
from twoarm.sandbox.interface import Sandbox
from twoarm.toolchains.environment import RUNTIME, BuildRequest, Dependencies, Environment, Setup
from twoarm.toolchains.installer import BuildError, IndexUnreachable, conda_package
from twoarm.toolchains.node import outside, project
from twoarm.toolchains.node.install import write_lock
from twoarm.toolchains.node.workspace import Workspace

_FOR_SHOW = re.compile(r"(^|/)((example|sample|demo|playground|benchmark|website|doc)s?|bench|site|www)/")


def packages_in(repository: Repository, tree: Tree, root: str) -> dict[str, dict[str, Any]]:
    """The content of each package.json that may take part in installing, by its folder."""
    paths = [
        p for p in tree if posixpath.basename(p) == "package.json" and is_inside(p, root) and p in project.MANIFESTS
    ]
    return {posixpath.dirname(p): project.read_package(text) for p, text in repository.texts(tree, paths).items()}


class Pinner:
    """Pins the packages of one repository's commits, and remembers what it has learned on the way."""

    def __init__(
        self, sandbox: Sandbox, repository: Repository, install: Callable[[Environment, list[str]], object]
    ) -> None:
        self._sandbox, self._repository, self._install = sandbox, repository, install
        self._locks: dict[str, File] = {}  # those that npm has made
        self._unavailable: set[str] = set()  # addresses of dependencies

    def environment(
        self, request: BuildRequest, version: str | None, setup: Setup, runtimes: Mapping[str, str], log: list[str]
    ) -> Environment:
        """An installed environment. `version` is the Node that the user asks for, and `runtimes` are CI's."""
        old, new = (packages_in(self._repository, tree, request.root) for tree in (request.base, request.fixed))
        if request.root not in old:
            raise BuildError("This commit has no package.json above its tests.")
        own = self._pinned(request, request.base, version, setup, runtimes, log)
        # The fix may need a new dependency, but the base has to keep all of its own.
        if any(project.dependency_names(old[f]) - project.dependency_names(new.get(f, {})) for f in old):
            return own
        fixed = self._pinned(request, request.fixed, version, setup, runtimes, log)
        if fixed.manifests == own.manifests:
            return fixed
        pins = {"base_packages": own.dependencies.packages, "base_manifests": own.dependencies.manifests}
        return replace(fixed, dependencies=fixed.dependencies.model_copy(update=pins), base_manifests=own.manifests)

    def _pinned(
        self,
        request: BuildRequest,
        tree: Tree,
        version: str | None,
        setup: Setup,
        runtimes: Mapping[str, str],
        log: list[str],
    ) -> Environment:
        """The environment that one tree's manifests give."""
        root, day = request.root, request.date.date()
        old, packages = (packages_in(self._repository, each, root) for each in (request.base, tree))
        texts = self._repository.texts(tree, [posixpath.join(root, name) for name in ("package.json", *project.LOCKS)])
        files = [posixpath.join(folder, name) for folder in (root, "") for name in project.VERSION_FILES]
        versions = project.stated_versions(self._repository.texts(tree, files), packages.get(root, {}))
        engines, names = project.field_of(old[root], "engines", "node"), project.published_names(old, root)
        choices = []
        for manager in project.package_managers(texts, root, day, runtimes.get("pnpm", "")):
            usual = project.choose_version(versions, runtimes.get("node", ""), engines, manager, day)
            runtime = project.exact_version(version or usual)
            needs = Dependencies(
                toolchain="node", runtime=runtime, root=root, packages=(manager,), modules=names, setup=setup
            )
            choices.append(Environment(needs, request.commit, request.submodules))

        if choices[0].dependencies.packages[0].startswith(("pnpm", "yarn", "@yarnpkg")):  # npm installs its whole lock
            unneeded = _only_for_show(Workspace(self._repository, tree), packages, request)
            packages = {folder: package for folder, package in packages.items() if folder not in unneeded}

        manifests = self._manifests(tree, root, packages)

        def without(addresses: Collection[str]) -> Environment:
            log.extend(f"== Going without {without_credentials(each)}." for each in sorted(addresses))
            return self._first_to_install(choices, [outside.without(addresses, file) for file in manifests], log)

        # No box has credentials for git, and most tests can do without a tool that comes from there.
        addresses = outside.addresses_in(manifests)
        try:
            return without(addresses & self._unavailable)
        except BuildError:
            if not addresses <= self._unavailable:
                with suppress(BuildError):
                    environment = without(addresses)
                    self._unavailable |= addresses
                    return environment
            raise

    def _first_to_install(self, choices: Sequence[Environment], manifests: list[File], log: list[str]) -> Environment:
        errors = []
        for choice in choices:
            try:
                self._install(environment := self._locked(choice, manifests, log), log)
            except IndexUnreachable:
                raise
            except BuildError as error:
                errors.append(error)
            else:
                return environment
        raise errors[0]

    def _locked(self, environment: Environment, manifests: Sequence[File], log: list[str]) -> Environment:
        """The environment with its manifests, and among them a lock file of npm's making if it needs one."""
        needs = environment.dependencies
        packages = needs.packages
        if packages[0].startswith("unlocked@"):
            if (key := digest(packages, needs.runtime, needs.root, sha256(pack(manifests)))) not in self._locks:
                node = conda_package(self._sandbox, project.conda_spec(needs.runtime), RUNTIME, log)
                self._locks[key] = write_lock(self._sandbox, needs, manifests, node, log)
            lock = self._locks[key]
            packages, manifests = ("npm@",), [*(file for file in manifests if file.path != lock.path), lock]
        update = {"packages": packages, "manifests": sha256(pack(manifests))}
        return replace(environment, dependencies=needs.model_copy(update=update), manifests=manifests)

    def _manifests(self, tree: Tree, root: str, packages: Mapping[str, Mapping[str, Any]]) -> list[File]:
        """The files that pin the packages, less the project's own scripts, which would look for its source."""
        paths = {path: blob for path, blob in tree.items() if is_inside(path, root) and path in project.MANIFESTS}
        paths = {path: blob for path, blob in paths.items() if posixpath.basename(path) != "package.json"}
        manifests = {file.path: file for file in self._repository.files(paths)}
        # npm refuses to run under any release but the one that `devEngines` names. pnpm's lock depends on it.
        needless = ("scripts",) if posixpath.join(root, "pnpm-lock.yaml") in manifests else ("scripts", "devEngines")
        for folder, package in packages.items():
            kept = {key: value for key, value in package.items() if key not in needless}
            path = posixpath.join(folder, "package.json")
            manifests[path] = File(path, json.dumps(kept).encode())
        return list(manifests.values())


def _only_for_show(workspace: Workspace, folders: Collection[str], request: BuildRequest) -> set[str]:
    """The examples and websites that the tests do not need. They can have more packages than all the rest."""
    shown = {folder for folder in folders if _FOR_SHOW.search(f"{folder.removeprefix(request.root)}/")}
    tested = {folder for folder in shown for path in request.test_files if is_inside(path, folder)}
    return shown.difference(workspace.with_dependencies(tested | ({*folders} - shown)))
