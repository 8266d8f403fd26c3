"""Works out a task's environment from its commit, with no configuration."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from twoarm.core.files import File
from twoarm.environments.environment import INIT_REPOSITORY, PROJECT, Dependencies, Environment, Environments
from twoarm.environments.installer import (
    ENVIRONMENT,
    PYTHON,
    BuildError,
    IndexUnreachable,
    Installer,
    open_installer,
)
from twoarm.environments.interpreters import preferences
from twoarm.environments.requirements import DECLARING_FILES, Needs, Project
from twoarm.environments.settings import PythonSettings
from twoarm.repository.git import is_storable
from twoarm.repository.patterns import PathSet
from twoarm.repository.trees import Tree
from twoarm.sandbox.interface import WORKSPACE

_FIXED_TREE, _FIXED_PROJECT = "/opt/fixed", "/opt/fixed-project"
# An egg-info folder lists every tracked file, and so would name a removed layer.
_BUILD_LITTER = PathSet(["*.egg-info/", ".eggs/", "__pycache__/", "*.o", "/.venv/"])
_INSTALL_LITTER = PathSet(["/.lock", "uv_cache.json", "uv_build.json", "__pycache__/"])
_MODULE = re.compile(r"(?:src/|lib/)?(\w+)(?:/__init__)?\.py")
_NOT_THE_PROJECT = re.compile(r"setup|conftest|noxfile|tasks|docs?|examples?|scripts|tools|tests?(_.*)?|__\w+__")
_COMPILE = f"""
cd /tmp
printf '%s\\n' "$1" >project.txt
printf '%s\\n' "$2" >wanted.txt
# uv keeps to the versions that are already in its output file, where they fit.
printf '%s\\n' "$3" >pins.txt
uv pip compile wanted.txt --python {PYTHON} --excludes project.txt --output-file pins.txt \
  --no-header --no-annotate --quiet
cat pins.txt
"""


class EnvironmentBuilder:
    def __init__(self, environments: Environments, settings: PythonSettings) -> None:
        self._environments = environments
        self._repository = environments.repository
        self._settings = settings
        self._unobtainable_pythons: set[str] = set()
        self._uninstallable: set[Dependencies] = set()

    def build(self, base: Tree, fixed: Tree, date: datetime, tag: str | None, log: list[str]) -> Environment:
        """Only the list of dependencies comes from the fixed tree, so no part of the fix can leak."""
        old, new = (self._repository.texts(t, [p for p in t if p in DECLARING_FILES]) for t in (base, fixed))
        folders = {WORKSPACE: self._repository.files(base), ENVIRONMENT: (), PROJECT: ()}
        if old != new:
            folders |= {_FIXED_TREE: self._repository.files(fixed), _FIXED_PROJECT: ()}
        with open_installer(self._environments.sandbox, folders, [], log) as installer:
            python = self._choose_python(installer, Project(new), date)
            if self._settings.as_of_commit:
                installer.variables["UV_EXCLUDE_NEWER"] = date.astimezone(UTC).isoformat()
            installed = _install_project(installer, Project(old), WORKSPACE, PROJECT, tag)
            generated = list(installer.box.read(WORKSPACE, lambda path, _: _is_generated(path, base)))
            needs = Project(old).needs(_metadata(installed))
            if old != new:
                later = _install_project(installer, Project(new), _FIXED_TREE, _FIXED_PROJECT, tag)
                needs = needs.joined(Project(new).needs(_metadata(later)))
            _refuse_copied_source(installed, base)
            needs = replace(needs, required=(*needs.required, *self._settings.requirements, "pytest"))
            with_tools = _resolve_with_tools(installer, needs, log)
            dependencies = Dependencies(python=python, packages=with_tools, modules=_modules(base))
            if not self._installs(dependencies, has_fallback=bool(needs.tools), log=log):
                log.append("The development tools could not be installed, so all are left out.")
                dependencies = dependencies.model_copy(update={"packages": _resolve(installer, needs, ())})
                self._environments.ensure(dependencies, log)
        return Environment(dependencies, installed, generated)

    def _choose_python(self, installer: Installer, project: Project, date: datetime) -> str:
        installed = self._environments.sandbox.system.pythons
        for version in preferences(installed, project.requires_python, date.date(), self._settings.version):
            if version not in self._unobtainable_pythons and self._environments.make_venv(installer, version):
                if version in installed:
                    return version
                return installer.run([PYTHON, "--version"], "start Python").output.split()[1]
            self._unobtainable_pythons.add(version)
        raise BuildError(
            f"This commit needs Python {self._settings.version or project.requires_python}, which uv could "
            f"not download. The sandbox has {', '.join(installed) or 'none'}. Install one that fits."
        )

    def _installs(self, dependencies: Dependencies, has_fallback: bool, log: list[str]) -> bool:
        if has_fallback and dependencies in self._uninstallable:
            return False
        try:
            self._environments.ensure(dependencies, log)
        except BuildError as error:
            if not has_fallback or isinstance(error, IndexUnreachable):
                raise
            self._uninstallable.add(dependencies)
            return False
        return True


def _install_project(installer: Installer, project: Project, source: str, target: str, tag: str | None) -> list[File]:
    """An editable install, which points at the workspace and holds no code."""
    if project.is_installable:
        # Many builds take the version from the nearest tag.
        script = f'cd "$0"\n{INIT_REPOSITORY}\n[ -z "$1" ] || git tag -- "$1"\nshift; exec "$@"'
        install = [
            "uv",
            "pip",
            "install",
            "--python",
            PYTHON,
            "--target",
            target,
            "--no-deps",
            "--no-sources",
        ]
        # uv knows a cached build by its path and a timestamp, and two commits built at once can share both.
        install.append("--no-cache")
        try:
            installer.run(["sh", "-ec", script, source, tag or "", *install, "--editable", "."], "build the project")
            return list(installer.box.read(target, lambda path, _: path not in _INSTALL_LITTER))
        except BuildError as error:
            if not project.is_application or isinstance(error, IndexUnreachable):
                raise
    return [File("workspace.pth", f"{WORKSPACE}\n{WORKSPACE}/src\n".encode())]


def _metadata(installed: Iterable[File]) -> bytes | None:
    return next((file.content for file in installed if file.path.endswith(".dist-info/METADATA")), None)


def _is_generated(path: str, base: Tree) -> bool:
    return path not in base and is_storable(path) and path not in _BUILD_LITTER


def _refuse_copied_source(installed: Iterable[File], base: Tree) -> None:
    for file in installed:
        if file.path.endswith(".py") and any(f"{root}{file.path}" in base for root in ("", "src/", "lib/")):
            raise BuildError(
                f"The project's build copies {file.path} even in an editable install, "
                "so tests would not see changes to the workspace."
            )


def _modules(base: Tree) -> tuple[str, ...]:
    """The top-level packages, or the top-level modules of a project that has no package."""
    found = [match for path in base if (match := _MODULE.fullmatch(path)) and not _NOT_THE_PROJECT.fullmatch(match[1])]
    packages = [match for match in found if match[0].endswith("/__init__.py")]
    return tuple(sorted({match[1] for match in packages or found}))


def _resolve_with_tools(installer: Installer, needs: Needs, log: list[str]) -> tuple[str, ...]:
    def resolved(tools: Sequence[str]) -> tuple[str, ...] | None:
        try:
            return _resolve(installer, needs, tools)
        except IndexUnreachable:
            raise
        except BuildError:
            return None

    if needs.tools and (pins := resolved(needs.tools)):
        return pins
    pins = _resolve(installer, needs, ())
    kept: list[str] = []
    for tool in needs.tools:
        if wider := resolved([*kept, tool]):
            pins = wider
            kept.append(tool)
        else:
            log.append(f"The development tool {tool} does not resolve, so it is left out.")
    return pins


def _resolve(installer: Installer, needs: Needs, tools: Sequence[str]) -> tuple[str, ...]:
    lists = [needs.project or "", "\n".join([*needs.required, *tools]), "\n".join(needs.locked)]
    result = installer.run(["sh", "-ec", _COMPILE, "sh", *lists], "resolve the dependencies")
    return tuple(line for line in result.stdout.decode().splitlines() if line and not line.startswith("#"))
