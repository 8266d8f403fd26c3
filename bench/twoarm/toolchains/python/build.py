"""Works out a task's Python environment from its commit, with no configuration."""

import posixpath
import re
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated

from packaging.requirements import Requirement
from pydantic import AfterValidator, Field

from twoarm.core.files import parent_folders
from twoarm.core.settings_file import Settings
from twoarm.core.storage import digest
from twoarm.repository.git import Repository
from twoarm.repository.trees import Tree
from twoarm.sandbox.interface import WORKSPACE, Sandbox
from twoarm.toolchains.environment import (
    JOB,
    PROJECT,
    BuildRequest,
    Dependencies,
    Environment,
    ProjectBuild,
    Setup,
    TestCommand,
)
from twoarm.toolchains.installer import BuildError, IndexUnreachable, PackageFails, open_installer
from twoarm.toolchains.python.backend import SCRIPT, Backends, Built, ProjectDoesNotBuild, pointer_to, public
from twoarm.toolchains.python.choices import Choices, Try, settle
from twoarm.toolchains.python.commands import Way, Ways
from twoarm.toolchains.python.mends import Mender, with_build_needs
from twoarm.toolchains.python.requirements import Needs, is_in, modules_in, name_of, project_at, project_folders
from twoarm.toolchains.python.resolver import LockedPins, Pins, Resolver
from twoarm.toolchains.python.venvs import (
    BUILD_TOOLS,
    downloaded_python,
    ensure_venv,
    first_usable,
    interpreter,
    preferences,
)
from twoarm.toolchains.settings import ProjectSettings
from twoarm.toolchains.setup.pinning import as_services, pinned, stated_setup
from twoarm.toolchains.stated.model import Stated
from twoarm.toolchains.stated.reader import read_stated

_FIXED_TREE = "/opt/fixed"
_PYTEST = "pytest>=4.6"  # the first to run on Python 3.8
_EDITABLE_SINCE = datetime(2022, 9, 1, tzinfo=UTC)  # setuptools learnt editable installs a month before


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
        self.sandbox, self.repository = sandbox, repository
        self.locked_pins: dict[str, LockedPins] = {}  # by Python
        self.unbuildable: dict[tuple[str, str], PackageFails] = {}  # by the Python and system packages, and the pin
        self._unobtainable_pythons: set[str] = set()

    def build(self, request: BuildRequest, settings: ProjectSettings, log: list[str]) -> Environment:
        with ExitStack() as boxes:
            return _Change(self, request, settings, log, boxes).settled()

    def choose_python(self, request: BuildRequest, asked: str | None, log: list[str]) -> str:
        installed = self.sandbox.system.pythons
        requires = project_at(self.repository, request.fixed, request.root).requires_python
        for version in preferences(installed, requires, request.date.date(), asked):
            if version in installed:
                return version
            if version not in self._unobtainable_pythons:
                with suppress(BuildError):
                    return downloaded_python(self.sandbox, version, log)
                self._unobtainable_pythons.add(version)
        raise BuildError(
            f"This commit needs Python {asked or requires}, which could not be had from conda-forge. "
            f"The sandbox has {', '.join(installed) or 'none'}. Install one that fits."
        )


class _Change:
    """One change's environments, under any choices."""

    def __init__(
        self, builder: Builder, request: BuildRequest, settings: ProjectSettings, log: list[str], boxes: ExitStack
    ) -> None:
        self._builder, self._request, self._settings, self._log, self._boxes = builder, request, settings, log, boxes
        self._sandbox, self._repository = builder.sandbox, builder.repository
        self._runtime = builder.choose_python(request, settings.section(PythonSettings).version, log)
        self._minor = self._runtime.rpartition(".")[0]
        self._old, self._new = self._ways(request.base), self._ways(request.fixed)
        self._workshops: dict[str, _Workshop] = {}
        self._needs = Needs((), (), (), ())  # of the last environment
        self._errors: dict[str, BuildError] = {}  # that were put up with, by package. The project's has no name

    def _ways(self, tree: Tree) -> Ways:
        stated = read_stated(self._repository, tree, self._request.root, self._minor)
        return Ways(self._repository, tree, stated, self._request.root, self._request.test_files)

    def settled(self) -> Environment:
        request, ways = self._request, self._new
        if not (try_tests := request.try_tests):
            return self._built(Choices(ways.likeliest_first[0]))[1]

        def attempt(choices: Choices) -> Try:
            choices, environment = self._built(choices)
            run = try_tests(environment)
            self._log.append(f"== Tried {choices}")
            return Try(choices, environment, run)

        mender = Mender(self._repository, request, ways.stated, ways.django_settings())
        order = ways.likeliest_first
        best = settle(mender.first(order[0]), order, attempt, lambda t: mender.mended(t, self._needs), mender.is_good)
        if not best.run.passed:  # then what did not build says more than the tests do
            missing = re.findall(r"No module named '(\w+)", best.run.exit.output)
            for name, error in self._errors.items():
                if not name or any(is_in(module, name) for module in missing):
                    raise error
        return best.environment

    def _built(self, choices: Choices) -> tuple[Choices, Environment]:
        """The environment, and the choices that it took to build it."""
        while True:
            try:
                environment = self._environment(choices)
                # Many builds go on without an extension that they cannot compile.
                printed = "".join(each.backends.printed for each in self._workshops.values())
                if environment.libraries or (better := with_build_needs(choices, printed)) == choices:
                    return choices, environment
            except IndexUnreachable:
                raise
            except BuildError as error:
                if (better := self._around(error, self._log[-1] if self._log else "", choices)) == choices:
                    raise
            choices = better

    def _around(self, error: BuildError, output: str, choices: Choices) -> Choices:
        """Choices under which a build that printed this may succeed. What does not build may well not be needed."""
        if isinstance(error, ProjectDoesNotBuild):
            if (better := with_build_needs(choices, output)) != choices:
                return better
            self._errors[""] = error
            self._log.append("== The project does not build, so its tests import it from its folder.")
            return replace(choices, is_installed=False)
        if not isinstance(error, PackageFails) or (name := error.package) in choices.left_out:
            return choices
        self._errors[name] = error
        self._log.append(f"== {name} cannot be fetched or built, so it is left out.")
        return replace(choices, left_out={**choices.left_out, name: error.output})

    def _environment(self, choices: Choices) -> Environment:
        request, own = self._request, self._settings.section(PythonSettings)
        on_base = choices.as_on_base(self._old, self._new)
        setup, fixed_setup = _setup(on_base, self._old.stated), _setup(choices, self._new.stated)
        runtime = downloaded_python(self._sandbox, self._minor, self._log) if choices.needs_headers else self._runtime
        libraries = pinned(self._sandbox, Setup(system_packages=fixed_setup.system_packages), self._settings, [])
        workshop = self._workshop(runtime, libraries.for_build)

        def needs_of(declared: Needs, way: Way) -> tuple[Needs, dict[str, Built]]:
            needs = declared.with_stated([*map(workshop.by_name, way.requirements), *sorted(choices.requirements)])
            needs, projects = workshop.with_siblings(needs, choices.is_installed)
            required = (*needs.required, *own.requirements, _PYTEST)
            return replace(needs, own=(*needs.own, *choices.left_out), required=required), projects

        old, new = workshop.declared(choices.is_installed)
        self._needs, projects = needs_of(old.joined(new), choices.way)
        pins = workshop.resolver.with_tools(self._needs, self._log)
        base_pins = self._base_pins(workshop.resolver, needs_of(old, on_base.way)[0], pins)
        folders = tuple(root for root, built in projects.items() if built.metadata)
        build = ProjectBuild(folders=folders, tools=tuple(workshop.backends.tools), tag=workshop.tag)
        hashes = {**pins, **base_pins, **(workshop.backends.tools if folders and choices.is_rebuilt else {})}
        command = choices.way.command.model_copy(update={"skipped": tuple(sorted(choices.skipped))})
        dependencies = Dependencies(
            toolchain="python",
            runtime=runtime,
            root=request.root,
            packages=tuple(pins),
            modules=tuple(sorted({name for root in projects for name in modules_in(request.base, root)})),
            hashes={pin: each for pin, each in hashes.items() if each},
            command=command if command != TestCommand() else None,
            build=build if folders and choices.is_rebuilt else None,
            base_packages=tuple(base_pins) if base_pins != pins else (),
            setup=setup,
            fixed_setup=fixed_setup,
        )
        self._install(dependencies.model_copy(update={"fixed_setup": libraries}))
        installed = {file.path: public(file) for built in projects.values() for file in built.installed}
        generated = {file.path: file for built in projects.values() for file in built.generated}
        return Environment(
            dependencies, request.commit, request.submodules, [*installed.values()], [*generated.values()]
        )

    def _base_pins(self, resolver: Resolver, needs: Needs, pins: Pins) -> Pins:
        """What agents get: the same versions, less the packages that only the fix asks for."""
        if needs.wanted == self._needs.wanted:
            return pins
        try:
            return resolver.with_tools(replace(needs, locked=tuple(pins)), [])
        except IndexUnreachable:
            raise
        except BuildError:  # then the fix mends the list itself
            return pins

    def _install(self, needs: Dependencies) -> None:
        """Makes the virtual environment. A pin that has failed to build before is not waited for again."""
        known, conditions = self._builder.unbuildable, digest(needs.runtime, needs.scoring_setup.for_build)
        if failure := next((known[conditions, pin] for pin in needs.packages if (conditions, pin) in known), None):
            self._log.append(failure.output)
            raise failure
        try:
            ensure_venv(self._sandbox, needs, self._log, lambda: "\n".join(self._needs.wanted))
        except PackageFails as error:
            known |= {(conditions, pin): error for pin in needs.packages if name_of(pin) == error.package}
            raise

    def _workshop(self, runtime: str, setup: Setup) -> "_Workshop":
        if (key := digest(runtime, setup)) not in self._workshops:
            as_of_commit = self._settings.section(PythonSettings).as_of_commit
            date = max(self._request.date, first_usable(runtime)) if as_of_commit else None
            self._workshops[key] = _Workshop(self._builder, self._request, runtime, setup, date, self._log, self._boxes)
        return self._workshops[key]


def _setup(choices: Choices, stated: Stated) -> Setup:
    setup = stated_setup(choices.way.stated, stated.services)
    added = as_services(choices.services.values())
    kept = (each for each in setup.services if each.kind not in {other.kind for other in added})
    update = {
        "variables": {**choices.variables, **choices.way.variables, **setup.variables},
        "system_packages": tuple(sorted({*setup.system_packages, *choices.system_packages})),
        "services": (*kept, *added),
        "before_tests": choices.before_tests,
    }
    return setup.model_copy(update=update)


class _Workshop:
    """An open box in which a change's projects are built, each once, and its dependencies are resolved."""

    def __init__(
        self,
        builder: Builder,
        request: BuildRequest,
        runtime: str,
        setup: Setup,
        date: datetime | None,
        log: list[str],
        boxes: ExitStack,
    ) -> None:
        self._repository = repository = builder.repository
        self._request = request
        self._old, self._new = (project_at(repository, tree, request.root) for tree in (request.base, request.fixed))
        folders = {WORKSPACE: repository.files(request.base), BUILD_TOOLS: (), PROJECT: (), JOB: [SCRIPT]}
        if not self._old.has_build_of(self._new):
            folders[_FIXED_TREE] = repository.files(request.fixed)
        python, mounts = interpreter(builder.sandbox, runtime, log)
        installer = boxes.enter_context(open_installer(builder.sandbox, folders, mounts, log, setup))
        self.tag = repository.nearest_tag(request.commit) or ""
        self.resolver = Resolver(installer, python, date, builder.locked_pins.setdefault(runtime, {}))
        for_tools = Resolver(installer, python, date and max(date, _EDITABLE_SINCE), {})
        self.backends = Backends(installer, python, for_tools, self.tag)
        self._siblings = project_folders(repository, request.base)
        self._built: dict[str, Built] = {}
        self._declared: dict[bool, tuple[Needs, Needs]] = {}

    def declared(self, is_installed: bool) -> tuple[Needs, Needs]:
        """What the base needs, and what the fix does."""
        if is_installed not in self._declared:
            old = new = self._project(self._request.root, is_installed).metadata
            if old and not self._old.has_build_of(self._new):
                with suppress(ProjectDoesNotBuild):
                    new = self.backends.metadata(self._new, _FIXED_TREE, self._request.root)
            self._declared[is_installed] = (
                self._in_workspace(self._old.needs(old), self._request.base),
                self._in_workspace(self._new.needs(new), self._request.fixed),
            )
        return self._declared[is_installed]

    def _in_workspace(self, needs: Needs, tree: Tree) -> Needs:
        """A member's tests may rest on the lists of the folders above it."""
        for folder in reversed(["", *parent_folders(self._request.root)]) if self._request.root else ():
            needs = needs.with_groups_of("workspace", project_at(self._repository, tree, folder).needs(None))
        return needs

    def by_name(self, requirement: str) -> str:
        """A sibling that a job installs by its path, as in `pip install ./core[test]`, is known by its name."""
        path, bracket, extras = requirement.partition("[")
        folder = posixpath.normpath(posixpath.join(self._request.root, path)) if "/" in path else None
        named = (name for name, each in self._siblings.items() if each == folder)
        return next(named, path) + bracket + extras

    def with_siblings(self, needs: Needs, is_installed: bool) -> tuple[Needs, dict[str, Built]]:
        """A sibling in this repository comes from the workspace too, never from an index. Gives each by its folder."""
        root = self._request.root
        projects = {root: self._project(root, is_installed)}
        while name := next((each for each in needs.names if self._siblings.get(each, root) not in projects), None):
            folder = self._siblings[name]
            projects[folder] = self._project(folder, is_installed)
            sibling = project_at(self._repository, self._request.base, folder)
            needs = needs.with_sibling(name, sibling.needs(projects[folder].metadata))
        return needs, projects

    def _project(self, root: str, is_installed: bool) -> Built:
        project = project_at(self._repository, self._request.base, root)
        if root not in self._built and is_installed and project.is_installable:
            try:
                self._built[root] = self.backends.install(project, root, self._request.base)
            except ProjectDoesNotBuild:
                if not project.is_application:
                    raise
                self._built[root] = pointer_to(root)
        return self._built.get(root) or pointer_to(root)
