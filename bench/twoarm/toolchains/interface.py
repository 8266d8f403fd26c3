"""All that twoarm needs from a language's tools. To add a toolchain, subclass `Toolchain` and register it."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal

from twoarm.core.files import File
from twoarm.core.settings_file import Settings
from twoarm.repository.git import Repository
from twoarm.repository.trees import Changes, Tree
from twoarm.sandbox.interface import WORKSPACE, Exit, Mount, Sandbox
from twoarm.toolchains.environment import INIT_REPOSITORY, BuildRequest, Environment
from twoarm.toolchains.reports import ReportFormat
from twoarm.toolchains.settings import ProjectSettings
from twoarm.toolchains.stated.model import StatedCommand

if TYPE_CHECKING:
    from twoarm.toolchains.manager import Environments

# How a file names another: as Python and Java do, as Go does, or by a path in quotes, as JavaScript, C and Ruby do.
ImportSyntax = Literal["dotted", "go", "quoted"]
# Which builds a box may reuse. Only one that holds no agent's work gets `of_any_commit`, since that has fixes in it.
Builds = Literal["of_base", "of_any_commit"]
IMAGE_CONTEXT = "/opt/context"
UNPACK_WORKSPACE = f"unpack workspace {WORKSPACE}; cd {WORKSPACE}; ({INIT_REPOSITORY})"


class DoesNotBuild(Exception):
    """The build of a changed tree failed."""

    def __init__(self, exit: Exit) -> None:
        self.exit = exit


@dataclass(frozen=True)
class Installation:
    """An environment as the cache holds it, and what a box needs to use it."""

    mounts: Sequence[Mount]
    variables: Mapping[str, str]
    script: str = ""  # run once in each box, before anything else
    probe: str = ""  # a line for the shell that fails unless the right runtime starts


@dataclass(frozen=True)
class BuildCache:
    """What earlier boxes compiled, lent to one box."""

    mounts: Sequence[Mount] = ()
    script: str = ""  # run after the installation's, and again if a change is applied later
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class TestRequest:
    """Which hidden tests to run, and on what."""

    __test__ = False

    environment: Environment
    tree: Tree
    test_files: Sequence[str]
    # In the names of the tests that have to fail. If one passes, failure has been switched off.
    canary: str
    skip: Collection[str] = ()  # a toolchain that cannot skip tests runs them
    builds: Builds = "of_base"
    always_rebuilds: bool = False  # to show that the build works, though the change does not call for it
    stall_seconds: float | None = None  # while an environment is tried, the run may be ended if one test takes longer
    is_fresh: bool = False  # the workspace is written anew, as it always is with the builds `of_base`


@dataclass(frozen=True)
class TestPlan:
    """How a test runner meets a request. The script starts in the workspace, and leaves its reports in REPORTS."""

    __test__ = False

    script: str
    report_format: ReportFormat
    overlay: Sequence[File] = ()  # put into the workspace, over what is there
    job: Sequence[File] = ()  # put into JOB
    variables: Mapping[str, str] = field(default_factory=dict)
    build: str = ""  # a script that runs first, off the tests' clock. If it fails, no test runs
    command: str = ""  # the same tests, as a user would type them in the workspace


@dataclass(frozen=True)
class ImageRecipe:
    """How an exported task's image gets its environment.

    The script has to run UNPACK_WORKSPACE. `unpack installed FOLDER` and `unpack manifests FOLDER` give it those files.
    """

    base_image: str | None  # by default, the study's
    variables: Mapping[str, str]
    script: Sequence[str]
    files: Sequence[File] = ()  # put into IMAGE_CONTEXT


@dataclass(frozen=True)
class CheatTarget:
    """What a control's cheat may know of a task."""

    tests: Mapping[str, str]  # the hidden test files, and their text
    source: Mapping[str, str]  # files of the base that those tests load
    required: Sequence[str]
    root: str

    def beside_tests(self, name: str) -> list[str]:
        """The paths of that name in the hidden tests' folders."""
        return sorted({posixpath.join(posixpath.dirname(path), name) for path in self.tests})

    def replacing(self, texts: Mapping[str, str]) -> "Edits":
        """Edits that give these files, by their paths from the project's folder, a new text."""
        files = {posixpath.join(self.root, path): text for path, text in texts.items()}
        return Edits(files, delete=list(files))


@dataclass(frozen=True)
class Edits:
    """What a control's agent writes."""

    append: Mapping[str, str] = field(default_factory=dict)
    delete: Sequence[str] = ()  # first


class Toolchain(ABC):
    """How projects in one language are recognised, built, tested and exported."""

    name: ClassVar[str]
    settings_model: ClassVar[type[Settings] | None] = None  # of its section in study.yaml, with a default for each key
    settings_template: ClassVar[str] = ""  # the comment with which `init` shows that section
    remedy: ClassVar[str] = ""  # a sentence that names the settings of that section for an environment that fails
    # Regular expressions for paths, by which `auto` chooses.
    test_paths: ClassVar[str]
    source_paths: ClassVar[str | None] = None
    # Patterns, as in .gitignore: what is hidden and put back, and which of that no import can make source.
    test_patterns: ClassVar[Sequence[str]] = ()
    loaded_by_name: ClassVar[Sequence[str]] = ()
    read_by_build: ClassVar[Sequence[str]] = ()  # names of files that take effect only when the environment is built
    extensions: ClassVar[Mapping[str, ImportSyntax]] = {}  # of its source files, without the dot
    # Loads what the tests and their tools load, and runs no test. It shows whether they need a copy of the project.
    load_command: ClassVar[str] = "true"

    def __init__(self, sandbox: Sandbox, repository: Repository) -> None:
        self.sandbox = sandbox
        self.repository = repository

    @staticmethod
    def can_test(repository: Repository, tree: Tree) -> bool:
        """Whether a project in its language has a test runner that it knows."""
        return True

    @staticmethod
    def is_test_run(command: StatedCommand) -> bool:
        """Whether a command that the project states runs its tests."""
        return False

    @abstractmethod
    def test_modules(self, tree: Tree, tests: Sequence[str]) -> Mapping[str, str]:
        """Of the test files, those that hold tests, with their text."""

    def root_among(self, tree: Tree, folders: Sequence[str]) -> str | None:
        """Which of these folders, from the innermost outwards, is the project's. By default, study.yaml's `folder`."""
        return None

    @abstractmethod
    def build(self, request: BuildRequest, settings: ProjectSettings, log: list[str]) -> Environment:
        """Works out and pins what a change's tests need. Raises BuildError if it cannot."""

    def rebuilt(self, environments: "Environments", environment: Environment, tree: Tree, always: bool) -> Environment:
        """The environment with what an offline build makes of a changed tree, if the change or `always` calls for one.

        If not, it is the very same object. Raises DoesNotBuild.
        """
        return environment

    @abstractmethod
    def install(self, environment: Environment, log: list[str]) -> Installation:
        """The environment's volumes and variables. Fills the volumes that the cache lacks."""

    def build_cache(
        self, environment: Environment, installation: Installation, builds: Builds
    ) -> AbstractContextManager[BuildCache]:
        """Spares a box some compiling, for as long as it is open. By default there is no such cache."""
        return nullcontext(BuildCache())

    @contextmanager
    def between_passes(self, name: str, path: str, builds: Builds) -> Iterator[BuildCache]:
        """A `build_cache` that is a folder which validation's runs share. No box of a trial has it."""
        if builds != "of_any_commit":
            yield BuildCache()
            return
        with self.sandbox.store.temporary.borrow(name, lambda _: None) as volume:
            yield BuildCache([Mount(volume, path, writable=True)])

    def for_agent(self, environment: Environment) -> Environment:
        """The environment, with whatever only an agent's box needs."""
        return environment

    def declared_releases(self, package: str, environment: Environment, base: Tree) -> Iterable[str]:
        """The versions that the base gives one of its own packages."""
        return ()

    @abstractmethod
    def put_back(self, environment: Environment, tree: Tree, reference: Tree, test_files: Sequence[str]) -> Changes:
        """What it takes to give `tree` the reference's test configuration, beyond its test files."""

    @abstractmethod
    def plan(self, request: TestRequest) -> TestPlan:
        """The test runner's command, and the format of its reports."""

    @staticmethod
    def cheats(target: CheatTarget) -> dict[str, Edits]:
        """What the controls write, by their names. A cheat has to suit the tools, or its failure proves nothing."""
        return {"fix_with_tests": Edits(dict.fromkeys(target.tests, "This line does not even compile."))}

    @abstractmethod
    def image_recipe(self, environment: Environment) -> ImageRecipe:
        """How to build the environment without twoarm, for an exported task."""

    def base_tree(self, environment: Environment) -> Tree:
        return self.repository.tree(environment.base, environment.submodules)
