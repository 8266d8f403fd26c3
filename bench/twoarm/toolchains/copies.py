"""Other copies of the project in a box's volumes. Each is hidden, unless the tests or their tools need it."""

import json
import posixpath
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC
from functools import cache
from typing import TYPE_CHECKING

from packaging.version import InvalidVersion, Version

from twoarm.repository.trees import Tree
from twoarm.sandbox.installed import FoundPackage, find_command, named, outermost, survey_in
from twoarm.sandbox.interface import Box, BoxSpec, Mount, Resources
from twoarm.sandbox.memo import remembered
from twoarm.toolchains.environment import BuildRequest, Environment
from twoarm.toolchains.installer import ENVIRONMENT, BuildError

if TYPE_CHECKING:
    from twoarm.toolchains.manager import Environments

_SECONDS = 600
_NODE_TREE = f"{ENVIRONMENT}/tree/"
_DEFINITION = re.compile(r"^(?:async def|def|class) (\w+)", re.M)
_DECLARED_RELEASE = re.compile(r"""^(?:__version__|VERSION)\b.*= *["']([^"']+)""", re.M)
_PSEUDO_VERSION = re.compile(r"[.-](\d{14})-[0-9a-f]{12}")


class Copies:
    """Finds the copies in an environment's volumes, and by experiment which of them are needed."""

    def __init__(self, environments: "Environments") -> None:
        self._environments = environments
        self._sandbox, self._repository = environments.sandbox, environments.repository
        self._namesakes = cache(self._find_namesakes)

    def within(self, environment: Environment, mount: Mount) -> list[FoundPackage]:
        """The copies of the project in one volume."""
        needs = environment.dependencies
        names = tuple(needs.modules)
        namesakes = self._namesakes(Mount(mount.volume, mount.path), names) if names else []
        return [
            package
            for package, defined in namesakes
            if package.language == needs.toolchain
            and (package.is_certain or self._resembles(environment, package.name, defined))
            # The linker has put the workspace in the place of these, where the test runner can do without them.
            and not (package.path.startswith(_NODE_TREE) and package.path.endswith(f"/node_modules/{package.name}/"))
        ]

    def hidden(self, environment: Environment, mounts: Sequence[Mount], shown: Sequence[str] | None) -> list[Mount]:
        """The mounts, with every copy hidden but those `shown`, which are by default those that are needed."""
        shown = self._needed(environment, mounts) if shown is None else shown
        return [
            replace(mount, hidden=tuple(p for p in self._paths(environment, [mount]) if p not in shown))
            for mount in mounts
        ]

    def checked(self, environment: Environment, request: BuildRequest) -> Environment:
        """Flags an environment that needs a copy, and refuses it if that copy may have the fix."""
        mounts = self._environments.ensure(environment).mounts
        needed = self._needed(environment, mounts)
        for copy in (each for mount in mounts for each in self.within(environment, mount) if each.path in needed):
            if not self._is_older(copy, environment, request):
                raise BuildError(
                    f"The tests or their tools need {copy.path}, a copy of this very project. Its release "
                    f"({copy.release or 'unknown'}) may be later than the base, so the agent could read the fix in it."
                )
        flags = {*environment.flags, "older_release_installed"} if needed else environment.flags
        return replace(environment, flags=sorted(flags))

    def _paths(self, environment: Environment, mounts: Sequence[Mount]) -> list[str]:
        return outermost(copy.path for mount in mounts for copy in self.within(environment, mount))

    def _needed(self, environment: Environment, mounts: Sequence[Mount]) -> list[str]:
        """By experiment: the copies without which the tests of the base load otherwise."""
        if not (paths := self._paths(environment, mounts)):
            return []
        load = self._environments.toolchain_of(environment).load_command
        command = ["sh", "-c", f'cd "$0" && {load}', environment.dependencies.folder]

        def status(shown: Sequence[str]) -> int | None:
            files = self._repository.files(self._environments.workspace(environment, self._base(environment)))
            with self._environments.open(environment, files, (), Resources(), shown=shown, builds=None) as held:
                return held.run(command, _SECONDS).status

        def experiment() -> tuple[str, list[str]]:
            shown = []
            if (without := status(())) and (whole := status(paths)) not in (without, None):
                shown = paths
                for path in paths:
                    fewer = [other for other in shown if other != path]
                    shown = fewer if fewer and status(fewer) in (whole, None) else shown
            return json.dumps(shown), []

        volumes = [mount.volume for mount in mounts]
        return list(json.loads(remembered((command, environment.base, volumes, paths), experiment)))

    def _find_namesakes(self, mount: Mount, modules: tuple[str, ...]) -> list[tuple[FoundPackage, list[str]]]:
        """The packages that have one of these names, each with what it defines."""
        command = find_command([mount.path], enters_site_folders=True)

        def search() -> tuple[str, list[str]]:
            with self._sandbox.open(BoxSpec(mounts=[mount])) as box:
                return json.dumps([_examined(box, each) for each in named(survey_in(box, command), modules)]), []

        question = (command, modules, mount.volume, self._sandbox.store.stamp(mount.volume))
        return [(FoundPackage(*row), defined) for row, defined in json.loads(remembered(question, search))]

    def _resembles(self, environment: Environment, name: str, defined: Collection[str]) -> bool:
        """Many packages have a `utils` or an `agents` of their own. A copy defines most of what the project does."""
        base, own = self._base(environment), re.compile(rf"(.*/)?{re.escape(name)}(/.*)?\.py")
        texts = self._repository.texts(base, [path for path in base if own.fullmatch(path) and "tests/" not in path])
        ours = {each for text in texts.values() for each in _DEFINITION.findall(text)}
        return len(ours.intersection(defined)) > len(ours) / 2

    def _base(self, environment: Environment) -> Tree:
        return self._environments.toolchain_of(environment).base_tree(environment)

    def _is_older(self, copy: FoundPackage, environment: Environment, request: BuildRequest) -> bool:
        if made := _PSEUDO_VERSION.search(copy.release):  # Go's name for a commit, with its time
            return made[1] < f"{request.date.astimezone(UTC):%Y%m%d%H%M%S}"
        tag = re.search(r"\d+\.\d.*", self._repository.nearest_tag(request.commit) or "")
        declared = self._environments.toolchain_of(environment).declared_releases(copy.name, environment, request.base)
        releases = _versions([tag[0], *declared] if tag else list(declared))
        return bool(releases) and any(release <= min(releases) for release in _versions([copy.release]))


def _examined(box: Box, package: FoundPackage) -> tuple[FoundPackage, list[str]]:
    """With its release, and the functions and classes that it defines. Only Python needs its source read."""
    if package.language != "python":
        return package, []
    source = box.run(["find", package.path, "-name", "*.py", "-exec", "cat", "{}", "+"], _SECONDS).output
    # Whoever vendors a package mostly notes its release beside it. Its own source may give others, such as Unicode's.
    beside = box.run(["sh", "-c", 'ls "$0"; cat "$0"/vendor*.txt', posixpath.dirname(package.path.rstrip("/"))], 60)
    noted = re.findall(rf"^\s*{re.escape(package.name)}(?:==|-)(\d\S*?)(?:\.dist-info)?\s", beside.output, re.M | re.I)
    release = str(max(_versions(noted or _DECLARED_RELEASE.findall(source)), default=""))
    return package._replace(release=release), sorted(set(_DEFINITION.findall(source)))


def _versions(texts: Sequence[str]) -> list[Version]:
    versions = []
    for text in texts:
        with suppress(InvalidVersion):
            versions.append(Version(text))
    return versions
