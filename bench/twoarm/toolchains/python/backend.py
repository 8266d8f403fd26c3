"""Builds a project with its own build backend: once on the base, and again offline for a patch that calls for it.

Both go through inside/build_project.py with the same pinned tools.
"""

import os
import posixpath
import re
import shlex
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import TYPE_CHECKING

from twoarm.core.files import File, is_inside
from twoarm.core.storage import digest
from twoarm.core.text import without_credentials
from twoarm.core.work import doing
from twoarm.repository.git import Repository, is_storable
from twoarm.repository.patterns import PathSet
from twoarm.repository.trees import Changes, Tree, changes_between, subtree, with_changes
from twoarm.sandbox.interface import DISK, WORKSPACE, Box, Mount, Sandbox
from twoarm.toolchains.environment import (
    COMPILED,
    INIT_REPOSITORY,
    JOB,
    PROJECT,
    Dependencies,
    Environment,
    ProjectBuild,
    inside_file,
)
from twoarm.toolchains.installer import BUILD_RESOURCES, STEP_SECONDS, BuildError, Installer
from twoarm.toolchains.interface import DoesNotBuild
from twoarm.toolchains.python.requirements import DECLARES_BUILD, Needs, PythonProject, is_in, name_of, project_at
from twoarm.toolchains.python.resolver import Pins, Resolver
from twoarm.toolchains.python.venvs import BUILD_TOOLS, ensure_venv, make_venv

if TYPE_CHECKING:
    from twoarm.toolchains.manager import Environments

SCRIPT = inside_file("build_project.py")
_STEERS_BUILD = (*DECLARES_BUILD, "build.py", "hatch_build.py", "pdm_build.py", "hatch.toml", "meson.build")
_LITTER = PathSet(["__pycache__/"])
# An egg-info folder lists every tracked file, and so would name a removed layer.
_BUILD_LITTER = PathSet(["*.egg-info/", ".eggs/", "__pycache__/", "*.o", ".venv/", "/target/", "node_modules/"])
_NOT_BUILT_FROM = PathSet(["*.md", "*.rst", "*.pyi", "*.lock", "tests/", "test/", "testing/", "/docs/", "/.*"])
# Many builds take the version from the nearest tag.
_IN_REPOSITORY = f'[ -d .git ] || {{ {INIT_REPOSITORY}}}\n[ -z "$tag" ] || git tag --force -- "$tag" >/dev/null\n'
_POINTER = re.compile(r"workspace(-.*)?\.pth")
_MOST_REMEMBERED = 8


class ProjectDoesNotBuild(BuildError):
    """The project's own build failed, as opposed to that of a dependency."""


@dataclass(frozen=True)
class Built:
    """What building one project gave."""

    installed: Sequence[File]
    generated: Sequence[File] = ()

    @property
    def metadata(self) -> bytes | None:
        return next((file.content for file in self.installed if file.path.endswith(".dist-info/METADATA")), None)


def pointer_to(root: str) -> Built:
    """What stands in for the install of a project that has no build."""
    folder = posixpath.join(WORKSPACE, root).rstrip("/")
    return Built([File(f"{folder.strip('/').replace('/', '-')}.pth", f"{folder}\n{folder}/src\n".encode())])


class Backends:
    """Runs projects' backends in an installer's box, which has the folders BUILD_TOOLS, PROJECT and JOB."""

    def __init__(self, installer: Installer, python: str, resolver: Resolver, tag: str) -> None:
        self._installer, self._python, self._resolver, self._tag = installer, python, resolver, tag
        self._required: tuple[str, ...] = ()
        self._targets = (f"{PROJECT}/{number}" for number in count())
        self.tools: Pins = {}
        self.printed = ""  # by the builds that succeeded

    def install(self, project: PythonProject, root: str, base: Tree) -> Built:
        """An editable install of the workspace's project, which holds none of its source."""
        installed = self._build("install", project, WORKSPACE, root)
        _refuse_copied_source(installed, subtree(base, root))
        built = Built(installed, _generated_in(self._installer.box, base))
        if any(file.path.endswith(".so") for file in (*built.installed, *built.generated)):
            self._provide(["pip"])  # with which an agent builds it
        return built

    def metadata(self, project: PythonProject, top: str, root: str) -> bytes | None:
        """That of a project in another tree, which is not compiled for it."""
        return Built(self._build("metadata", project, top, root)).metadata

    def _build(self, step: str, project: PythonProject, top: str, root: str) -> list[File]:
        def run(step: str, target: str, then: str = "") -> bytes:
            script = _script(self._tag, top, [_command(JOB, step, project, f"{top}/{root}", target), then])
            try:
                result = self._installer.run(["sh", "-ec", script], "build the project")
                self.printed += result.output
                return result.stdout
            except BuildError as error:
                if not (lacking := set(_imported_by_build(project, str(error))) - set(self._required)):
                    raise ProjectDoesNotBuild(str(error)) from error
            self._provide(lacking)
            return run(step, target, then)

        self._provide(project.build_requirements)
        self._provide(run("requires", "/tmp/requires", "cat /tmp/requires").decode().splitlines())
        target = next(self._targets)
        run(step, target)
        prefix = f"{posixpath.basename(target)}/"
        files = self._installer.box.read(PROJECT, lambda path, _: path.startswith(prefix) and path not in _LITTER)
        return [replace(file, path=file.path.removeprefix(prefix)) for file in files]

    def _provide(self, requirements: Iterable[str]) -> None:
        if not self._required:
            make_venv(self._installer, self._python, BUILD_TOOLS)
        wanted = Needs((), self._required, (), ()).joined(Needs((), tuple(requirements), (), tuple(self.tools)))
        if set(wanted.required) != set(self._required):
            self.tools, self._required = self._resolver.resolve(wanted), wanted.required
            install = [
                "uv",
                "pip",
                "install",
                "--quiet",
                "--exact",
                "--no-deps",
                "--python",
                f"{BUILD_TOOLS}/bin/python",
            ]
            if self.tools:
                self._installer.run([*install, "--", *self.tools], "install the project's build tools")


def _imported_by_build(project: PythonProject, error: str) -> list[str]:
    """What a setup.py imports without saying so, if the project lists it elsewhere."""
    listed = sorted({"cython", *(text for texts in project.needs(None).groups.values() for text in texts)}, key=len)
    modules = re.findall(r"No module named '(\w+)", error)
    return [text for text in listed if any(is_in(module, name_of(text)) for module in modules)][:1]


def tools_volume(sandbox: Sandbox, needs: Dependencies, build: ProjectBuild, log: list[str]) -> Mount:
    return ensure_venv(
        sandbox, needs.model_copy(update={"packages": build.tools, "modules": ()}), log, path=BUILD_TOOLS
    )


def in_place(repository: Repository, base: Tree, environment: Environment, build: ProjectBuild) -> str:
    """For an exported task: a script that replaces what the base's build made, and finds SCRIPT among the tools."""
    target = "/tmp/built-again"
    return "\n".join(
        [
            f"cd {WORKSPACE}; {shlex.join(['rm', '-rf', '--', target, *environment.libraries])}",
            _offline_script(repository, base, build, BUILD_TOOLS, target),
            f"rm -rf {PROJECT}/bin {PROJECT}/*.dist-info; cp -R {target}/. {PROJECT}",
        ]
    )


def _offline_script(repository: Repository, tree: Tree, build: ProjectBuild, job: str, target: str) -> str:
    """Builds the workspace's projects offline, with the copy of SCRIPT that is in the folder `job`."""
    projects = ((project_at(repository, tree, root), f"{WORKSPACE}/{root}") for root in build.folders)
    return _script(build.tag, WORKSPACE, [_command(job, "install", *each, target) for each in projects])


def _command(job: str, step: str, project: PythonProject, folder: str, target: str) -> str:
    return f"{shlex.join(['python', f'{job}/{SCRIPT.path}', step, folder, target, *project.backend])} >&2"


def _script(tag: str, top: str, commands: Sequence[str]) -> str:
    tools = f'export PATH={BUILD_TOOLS}/bin:"$PATH" VIRTUAL_ENV={BUILD_TOOLS}'
    return "\n".join([f"cd {top}; tag={shlex.quote(tag)}", _IN_REPOSITORY, tools, *commands])


class Rebuilds:
    """Builds patched projects, each in an offline box of its own. The last few results are kept for further runs."""

    def __init__(self, sandbox: Sandbox, repository: Repository) -> None:
        self._sandbox, self._repository = sandbox, repository
        self._known: dict[str, Built] = {}
        self._lock = threading.Lock()

    def of(self, environments: "Environments", environment: Environment, tree: Tree, always: bool) -> Environment:
        if not (build := environment.dependencies.build):
            return environment
        base = self._repository.tree(environment.base, environment.submodules)
        inputs = self._inputs(environment, build, base, changes_between(base, tree))
        if not inputs and not always:
            return environment
        key = digest(environment.dependencies, environment.base, sorted(inputs.items()))
        with self._lock:
            built = self._known.pop(key, None)
        built = built or self._build(environments, environment, build, with_changes(base, inputs), inputs)
        with self._lock:
            self._known = dict([*self._known.items(), (key, built)][-_MOST_REMEMBERED:])
        kept = [file for file in environment.installed if _POINTER.fullmatch(file.path)]
        return replace(environment, installed=[*kept, *built.installed], generated=built.generated)

    def _inputs(self, environment: Environment, build: ProjectBuild, base: Tree, changes: Changes) -> Changes:
        """The changes that the build may read. Only those are in its box, so they alone decide what it gives."""
        if _steers(build, changes):
            return changes
        scripts = self._repository.texts(base, [posixpath.join(root, "setup.py") for root in build.folders])
        named = set(re.findall(r"[\w.-]+", "\n".join(scripts.values()))) - {"__init__.py"}
        compiled = {posixpath.basename(path).partition(".")[0] for path in environment.libraries}
        has_products = any("version" not in posixpath.basename(file.path) for file in environment.generated)

        def is_input(path: str) -> bool:
            name = posixpath.basename(path)
            if compiled and path.endswith(COMPILED):
                return True
            if path in _NOT_BUILT_FROM or not any(is_inside(path, root) for root in build.folders):
                return False
            if compiled and name.endswith(".py"):  # Cython and cffi compile some of these
                return name in named or name.removesuffix(".py") in compiled or "build" in name
            return name in named or bool(compiled) or has_products

        return {path: blob for path, blob in changes.items() if is_input(path)}

    @doing("Building the project again")
    def _build(
        self, environments: "Environments", environment: Environment, build: ProjectBuild, tree: Tree, inputs: Changes
    ) -> Built:
        needs = environment.dependencies
        setup = needs.scoring_setup.for_build
        bare = Environment(needs.model_copy(update={"setup": setup, "fixed_setup": None}), environment.base, ())
        # Cython goes by dates, where a project tracks the C that it makes.
        changed = File("changed", b"".join(os.fsencode(path) + b"\0" for path, blob in inputs.items() if blob))
        script = f"xargs -0r touch -ch -- <{JOB}/changed\n"
        script += _offline_script(self._repository, tree, build, JOB, PROJECT)
        files, mounts = self._repository.files(tree), [tools_volume(self._sandbox, needs, build, [])]
        with environments.open(bare, files, [SCRIPT, changed], replace(BUILD_RESOURCES, disk=DISK), mounts, ()) as held:
            if not (result := held.run(["sh", "-ec", script], STEP_SECONDS)).ok:
                raise DoesNotBuild(result)
            built = Built(
                list(held.box.read(PROJECT, lambda path, _: path not in _LITTER)), _generated_in(held.box, tree)
            )
        made = {file.path for file in (*built.installed, *built.generated)}
        # Many builds go on without an extension that does not compile.
        if not made.issuperset(environment.libraries) and not _steers(build, inputs):
            raise DoesNotBuild(result)
        return built


def _steers(build: ProjectBuild, changes: Changes) -> bool:
    """Whether the changes alter how the project is built, so that any file may be read."""
    return any(posixpath.join(root, name) in changes for root in build.folders for name in _STEERS_BUILD)


def _generated_in(box: Box, tree: Tree) -> list[File]:
    return list(
        box.read(WORKSPACE, lambda path, _: path not in tree and is_storable(path) and path not in _BUILD_LITTER)
    )


def public(file: File) -> File:
    """The file, without the password in a dependency's address."""
    if not file.path.endswith(".dist-info/METADATA"):
        return file
    text = re.sub(r"(?m)^Requires-Dist:.*", lambda line: without_credentials(line[0]), os.fsdecode(file.content))
    return replace(file, content=os.fsencode(text))


def _refuse_copied_source(installed: Iterable[File], base: Tree) -> None:
    for file in installed:
        if file.path.endswith(".py") and any(f"{root}{file.path}" in base for root in ("", "src/", "lib/")):
            raise ProjectDoesNotBuild(
                f"The project's build copies {file.path} even in an editable install, "
                "so tests would not see changes to the workspace."
            )
