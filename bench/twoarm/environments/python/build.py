"""Works out a task's Python environment from its commit, with no configuration."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime

from twoarm.core.files import File
from twoarm.core.storage import digest
from twoarm.core.text import without_credentials
from twoarm.environments.environment import PROJECT, Dependencies, Environment, Subject
from twoarm.environments.installer import ENVIRONMENT, BuildError, IndexUnreachable, Installer, open_installer
from twoarm.environments.python.commands import find_command
from twoarm.environments.python.editable import install_project
from twoarm.environments.python.interpreters import first_usable, preferences
from twoarm.environments.python.projects import modules_in, project_at, project_folders
from twoarm.environments.python.requirements import Project
from twoarm.environments.python.resolver import LockedPins, Pins, Resolver
from twoarm.environments.python.venvs import PYTHON, ensure_venv, make_venv
from twoarm.environments.settings import PythonSettings
from twoarm.repository.git import Repository
from twoarm.repository.listings import is_storable
from twoarm.repository.patterns import PathSet
from twoarm.repository.trees import Tree, subtree
from twoarm.sandbox.interface import WORKSPACE, Sandbox

_FIXED_TREE, _FIXED_PROJECT = "/opt/fixed", "/opt/fixed-project"
_PYTEST = "pytest>=4.6"  # the first to run on Python 3.8
_EDITABLE_SINCE = datetime(2022, 9, 1, tzinfo=UTC)  # setuptools learnt editable installs a month before
# An egg-info folder lists every tracked file, and so would name a removed layer.
_BUILD_LITTER = PathSet(["*.egg-info/", ".eggs/", "__pycache__/", "*.o", ".venv/"])
# An agent's program needs its own home, its own model, and its way there.
_STEERS_AN_AGENT = re.compile(r"(?i)HOME|XDG_.*|.*_PROXY|(ANTHROPIC|CLAUDE|OPENAI|CODEX|GEMINI|OPENCODE)_(?!API_KEY).*")


class Builder:
    def __init__(self, sandbox: Sandbox, repository: Repository) -> None:
        self._sandbox = sandbox
        self._repository = repository
        self._unobtainable_pythons: set[str] = set()
        self._uninstallable: set[str] = set()
        self._locked_pins: dict[str, LockedPins] = {}  # by Python

    def build(self, subject: Subject, settings: PythonSettings, log: list[str]) -> Environment:
        base, root, repository = subject.base, subject.root, self._repository
        old, new = (project_at(repository, tree, root) for tree in (base, subject.fixed))
        folders = {WORKSPACE: repository.files(base), ENVIRONMENT: (), PROJECT: ()}
        if old != new:
            folders |= {_FIXED_TREE: repository.files(subject.fixed), _FIXED_PROJECT: ()}
        tag = repository.nearest_tag(subject.commit)
        with open_installer(self._sandbox, folders, [], log) as installer:
            python = self._choose_python(installer, new, subject.date, settings)
            date = max(subject.date, first_usable(python)) if settings.as_of_commit else None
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
                command=find_command(repository, subject.fixed, root, python),
            )
            dependencies, declared = (
                _pinned(unpinned, resolver.with_tools(log)),
                "\n".join(needs.required + needs.tools),
            )
            if not self._installs(dependencies, declared, has_fallback=bool(needs.tools), log=log):
                log.append("The development tools could not be installed, so all are left out.")
                dependencies = _pinned(unpinned, resolver.resolve(()))
                self._installs(dependencies, declared, has_fallback=False, log=log)
        return Environment(dependencies, subject.commit, subject.submodules, list(map(_public, installed)), generated)

    def _choose_python(self, installer: Installer, project: Project, date: datetime, settings: PythonSettings) -> str:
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


def _pinned(dependencies: Dependencies, pins: Pins) -> Dependencies:
    hashes = {pin: hashes for pin, hashes in pins.items() if hashes}
    return dependencies.model_copy(update={"packages": tuple(pins), "hashes": hashes})


def _safe_for_agents(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if not _STEERS_AN_AGENT.fullmatch(name)}


def _public(file: File) -> File:
    """Without the password in a dependency's address."""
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
