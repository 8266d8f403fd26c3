"""Works out a task's Python environment from its commit, with no configuration."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Annotated

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version
from pydantic import AfterValidator, Field

from twoarm.core.files import File
from twoarm.core.settings_file import Settings
from twoarm.core.storage import digest
from twoarm.core.text import without_credentials
from twoarm.repository.git import Repository, is_storable
from twoarm.repository.patterns import PathSet
from twoarm.repository.trees import Tree, subtree
from twoarm.sandbox.interface import WORKSPACE, Sandbox
from twoarm.toolchains.environment import INIT_REPOSITORY, PROJECT, BuildRequest, Dependencies, Environment
from twoarm.toolchains.installer import ENVIRONMENT, BuildError, IndexUnreachable, Installer, open_installer
from twoarm.toolchains.python.commands import find_command
from twoarm.toolchains.python.requirements import Needs, PythonProject, modules_in, project_at, project_folders
from twoarm.toolchains.python.venvs import PYTHON, ensure_venv, make_venv

_OLDEST_MINOR = 8
_YEARS_OF_SUPPORT = 5
_LITTER = PathSet(["/.lock", "uv_cache.json", "uv_build.json", "__pycache__/"])
_METADATA_AND_SCRIPTS = PathSet(["/*.dist-info/", "/bin/"])
# Many builds take the version from the nearest tag.
_IN_REPOSITORY = f'cd "$0"\nif [ ! -d .git ]; then {INIT_REPOSITORY}[ -z "$1" ] || git tag -- "$1"; fi\nshift; '
# An ordinary build leaves copies of the source behind.
_IN_A_COPY = 'copy=$(mktemp -d); cp -RP . "$copy"; cd "$copy"; '
Pins = dict[str, tuple[str, ...]]  # each with the hashes that its files may have
# Answers that came wholly from the project's lock file. Only those are the same on every commit's date.
LockedPins = dict[tuple[str, ...], Pins]
_COMPILE = f"""
cd /tmp
printf '%s\\n' "$1" >project.txt
printf '%s\\n' "$2" >wanted.txt
# uv keeps to the versions that are already in its output file, where they fit.
printf '%s\\n' "$3" >pins.txt
uv pip compile wanted.txt --python {PYTHON} --excludes project.txt --output-file pins.txt \
  --no-header --no-annotate --generate-hashes --quiet
cat pins.txt
"""
_FIXED_TREE, _FIXED_PROJECT = "/opt/fixed", "/opt/fixed-project"
_PYTEST = "pytest>=4.6"  # the first to run on Python 3.8
_EDITABLE_SINCE = datetime(2022, 9, 1, tzinfo=UTC)  # setuptools learnt editable installs a month before
# An egg-info folder lists every tracked file, and so would name a removed layer.
_BUILD_LITTER = PathSet(["*.egg-info/", ".eggs/", "__pycache__/", "*.o", ".venv/"])
# An agent's program needs its own home, its own model, and its way there.
_STEERS_AN_AGENT = re.compile(r"(?i)HOME|XDG_.*|.*_PROXY|(ANTHROPIC|CLAUDE|OPENAI|CODEX|GEMINI|OPENCODE)_(?!API_KEY).*")


class PythonSettings(Settings):
    version: Annotated[str, Field(pattern=r"^3\.\d+(\.\d+)?$")] | None = None
    """The Python to use, such as `3.11`. By default, each commit gets one that suits its date."""
    requirements: tuple[Annotated[str, AfterValidator(lambda text: str(Requirement(text)))], ...] = ()
    """Packages that the tests need and the project does not declare."""
    as_of_commit: bool = True
    """Install packages as they were on the commit's date. Use `false` for an index that gives no upload dates."""


class Builder:
    """Builds environments for one repository, and remembers what could not be had."""

    def __init__(self, sandbox: Sandbox, repository: Repository) -> None:
        self._sandbox = sandbox
        self._repository = repository
        self._unobtainable_pythons: set[str] = set()
        self._uninstallable: set[str] = set()
        self._locked_pins: dict[str, LockedPins] = {}  # by Python

    def build(self, request: BuildRequest, settings: PythonSettings, log: list[str]) -> Environment:
        base, root, repository = request.base, request.root, self._repository
        old, new = (project_at(repository, tree, root) for tree in (base, request.fixed))
        folders = {WORKSPACE: repository.files(base), ENVIRONMENT: (), PROJECT: ()}
        if old != new:
            folders |= {_FIXED_TREE: repository.files(request.fixed), _FIXED_PROJECT: ()}
        tag = repository.nearest_tag(request.commit)
        with open_installer(self._sandbox, folders, [], log) as installer:
            python = self._choose_python(installer, new, request.date, settings)
            date = max(request.date, first_usable(python)) if settings.as_of_commit else None
            _keep_to(installer, date and max(date, _EDITABLE_SINCE))
            installed = install_project(installer, old, WORKSPACE, root, PROJECT, tag)
            needs = old.needs(_metadata(installed))
            if old != new:
                later = install_project(installer, new, _FIXED_TREE, root, _FIXED_PROJECT, tag)
                needs = needs.joined(new.needs(_metadata(later)))
            # A sibling in this repository comes from the workspace too, never from an index.
            roots, siblings = [root], project_folders(repository, base)
            while name := next((n for n in needs.names if siblings.get(n, root) not in roots), None):
                roots.append(siblings[name])
                sibling = project_at(repository, base, siblings[name])
                files = install_project(installer, sibling, WORKSPACE, siblings[name], PROJECT, tag)
                added = [file for file in files if file not in installed]
                needs, installed = needs.with_sibling(name, sibling.needs(_metadata(added))), [*installed, *added]
            generated = list(installer.box.read(WORKSPACE, lambda path, _: _is_generated(path, base)))
            for folder in roots:
                _refuse_copied_source(installed, subtree(base, folder))
            needs = replace(needs, required=(*needs.required, *settings.requirements, _PYTEST))
            _keep_to(installer, date)
            resolver = Resolver(installer, needs, self._locked_pins.setdefault(python, {}))
            for_agents = find_command(repository, base, root, python)
            unpinned = Dependencies(
                toolchain="python",
                runtime=python,
                root=root,
                modules=tuple(sorted({name for folder in roots for name in modules_in(base, folder)})),
                variables=_safe_for_agents(for_agents.variables) if for_agents else {},
                command=find_command(repository, request.fixed, root, python),
            )
            dependencies, declared = (
                _pinned(unpinned, resolver.with_tools(log)),
                "\n".join(needs.required + needs.tools),
            )
            if not self._installs(dependencies, declared, has_fallback=bool(needs.tools), log=log):
                log.append("The development tools could not be installed, so all are left out.")
                dependencies = _pinned(unpinned, resolver.resolve(()))
                self._installs(dependencies, declared, has_fallback=False, log=log)
        return Environment(dependencies, request.commit, request.submodules, list(map(_public, installed)), generated)

    def _choose_python(
        self, installer: Installer, project: PythonProject, date: datetime, settings: PythonSettings
    ) -> str:
        installed = self._sandbox.system.pythons
        for version in preferences(installed, project.requires_python, date.date(), settings.version):
            if version not in self._unobtainable_pythons and make_venv(self._sandbox, installer, version):
                if version in installed:
                    return version
                return installer.run([PYTHON, "--version"], "start Python").output.split()[1]
            self._unobtainable_pythons.add(version)
        raise BuildError(
            f"This commit needs Python {settings.version or project.requires_python}, which uv could "
            f"not download. The sandbox has {', '.join(installed) or 'none'}. Install one that fits."
        )

    def _installs(self, dependencies: Dependencies, declared: str, has_fallback: bool, log: list[str]) -> bool:
        if has_fallback and digest(dependencies.runtime, dependencies.packages) in self._uninstallable:
            return False
        try:
            ensure_venv(self._sandbox, dependencies, log, lambda: declared)
        except BuildError as error:
            if not has_fallback or isinstance(error, IndexUnreachable):
                raise
            self._uninstallable.add(digest(dependencies.runtime, dependencies.packages))
            return False
        return True


def settled_minor(day: date) -> int:
    """The newest Python 3.N that had been out for a year. Since 3.8, 3.N is from October of 2011 + N."""
    return max(_OLDEST_MINOR, day.year - 2012 - (day.month < 10))


def first_usable(version: str) -> datetime:
    """When packages had caught up with this Python. An older pytest may crash on it."""
    return datetime(2011 + Version(version).minor, 12, 1, tzinfo=UTC)


def preferences(installed: Iterable[str], requires: str, day: date, asked: str | None) -> list[str]:
    """Versions to try in turn. `3.N` with no patch number has to be downloaded."""
    versions = sorted(map(Version, installed), reverse=True)
    if asked:
        return [*(str(v) for v in versions if f"{v}.".startswith(f"{asked}.")), asked]
    try:
        allowed = SpecifierSet(requires)
    except InvalidSpecifier:
        allowed = SpecifierSet()
    settled = settled_minor(day)
    minors = [m for m in range(_OLDEST_MINOR, settled + 3) if f"3.{m}.0" in allowed or f"3.{m}.99" in allowed]
    if not minors:
        return []
    ideal = min(minors, key=lambda minor: (minor > settled, abs(minor - settled)))
    usable = sorted((v for v in versions if v in allowed), key=lambda v: (v.minor > ideal, abs(v.minor - ideal)))
    suited = [v for v in usable if ideal - _YEARS_OF_SUPPORT < v.minor <= ideal]
    return [*map(str, suited), f"3.{ideal}", *(str(v) for v in usable if v not in suited)]


def install_project(
    installer: Installer, project: PythonProject, top: str, root: str, target: str, tag: str | None
) -> list[File]:
    """The files of an install that points at the workspace, and holds no code."""

    def install(preparation: str, *options: str) -> list[File]:
        # uv knows a cached build by its path and a timestamp, and two commits built at once can share both.
        command = f"uv pip install --python {PYTHON} --target {target} --no-deps --no-sources --no-cache".split()
        script = f'{_IN_REPOSITORY}{preparation}exec "$@"'
        installer.run(["sh", "-ec", script, top, tag or "", *command, *options, f"./{root}"], "build the project")
        return list(installer.box.read(target, lambda path, _: path not in _LITTER))

    folder = posixpath.join(WORKSPACE, root).rstrip("/")
    pointer = File(f"{folder.strip('/').replace('/', '-')}.pth", f"{folder}\n{folder}/src\n".encode())
    if not project.is_installable:
        return [pointer]
    try:
        return install("", "--editable")
    except IndexUnreachable:
        raise
    except BuildError as error:
        if project.is_application:
            return [pointer]
        if "no attribute 'build_editable'" not in str(error):
            raise
    # The project asks for a backend from before editable installs.
    return [pointer, *(file for file in install(_IN_A_COPY) if file.path in _METADATA_AND_SCRIPTS)]


class Resolver:
    """Turns what a project needs into exact versions with their hashes."""

    def __init__(self, installer: Installer, needs: Needs, known: LockedPins) -> None:
        self._installer, self._needs, self._known = installer, needs, known

    def with_tools(self, log: list[str]) -> Pins:
        def resolved(tools: Sequence[str]) -> Pins | None:
            try:
                return self.resolve(tools)
            except IndexUnreachable:
                raise
            except BuildError:
                return None

        if self._needs.tools and (pins := resolved(self._needs.tools)):
            return pins
        pins = self.resolve(())
        kept: list[str] = []
        for tool in self._needs.tools:
            if wider := resolved([*kept, tool]):
                pins = wider
                kept.append(tool)
            else:
                log.append(f"The development tool {tool} does not resolve, so it is left out.")
        return pins

    def resolve(self, tools: Sequence[str]) -> Pins:
        needs = self._needs
        lists = ("\n".join(needs.own), "\n".join([*needs.required, *tools]), "\n".join(needs.locked))
        if lists in self._known:
            return self._known[lists]
        result = self._installer.run(["sh", "-ec", _COMPILE, "sh", *lists], "resolve the dependencies")
        lines = without_credentials(result.stdout.decode()).replace("\\\n", " ").splitlines()
        entries = (map(str.strip, line.split("--hash=")) for line in lines if line and not line.startswith("#"))
        pins = {pin: tuple(sorted(hashes)) for pin, *hashes in entries}
        if set(pins) <= set(needs.locked):
            self._known[lists] = pins
        return pins


def _pinned(dependencies: Dependencies, pins: Pins) -> Dependencies:
    hashes = {pin: hashes for pin, hashes in pins.items() if hashes}
    return dependencies.model_copy(update={"packages": tuple(pins), "hashes": hashes})


def _safe_for_agents(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if not _STEERS_AN_AGENT.fullmatch(name)}


def _public(file: File) -> File:
    """The file, without the password in a dependency's address."""
    if not file.path.endswith(".dist-info/METADATA"):
        return file
    text = re.sub(r"(?m)^Requires-Dist:.*", lambda line: without_credentials(line[0]), os.fsdecode(file.content))
    return replace(file, content=os.fsencode(text))


def _keep_to(installer: Installer, date: datetime | None) -> None:
    if date:
        installer.variables["UV_EXCLUDE_NEWER"] = date.astimezone(UTC).isoformat()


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
