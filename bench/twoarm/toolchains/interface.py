"""What twoarm needs from each language's tools."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from twoarm.core.files import File
from twoarm.repository.git import Repository
from twoarm.repository.trees import Changes, Tree
from twoarm.sandbox.interface import Mount, Sandbox
from twoarm.toolchains.environment import Environment, Subject
from twoarm.toolchains.settings import EnvironmentSettings


@dataclass(frozen=True)
class Kit:
    """What makes a box hold an environment."""

    mounts: Sequence[Mount]
    variables: Mapping[str, str]
    script: str = ""  # run once, before anything else
    probe: str = ""  # a line for the shell that fails unless the right runtime starts


@dataclass(frozen=True)
class Exam:
    """One run of hidden tests, as it is asked for."""

    environment: Environment
    tree: Tree
    test_files: Sequence[str]
    # In the names of the tests that have to fail. If one passes, failure has been switched off.
    canary: str
    skip: Collection[str] = ()  # a toolchain that cannot skip tests runs them


@dataclass(frozen=True)
class Plan:
    """How to run an exam. The script starts in the workspace, and leaves its reports in REPORTS."""

    script: str
    overlay: Sequence[File] = ()  # put into the workspace, over what is there
    job: Sequence[File] = ()
    variables: Mapping[str, str] = field(default_factory=dict)


class Toolchain(ABC):
    def __init__(self, sandbox: Sandbox, repository: Repository) -> None:
        self.sandbox = sandbox
        self.repository = repository

    @abstractmethod
    def test_modules(self, tree: Tree, tests: Sequence[str]) -> Mapping[str, str]:
        """Of the test files, those that hold tests, with their text."""

    @abstractmethod
    def root_among(self, tree: Tree, folders: Sequence[str]) -> str | None:
        """Which of these folders, from the innermost outwards, is the project's."""

    @abstractmethod
    def build(self, subject: Subject, settings: EnvironmentSettings, log: list[str]) -> Environment: ...

    def rebuilt(
        self, subject: Subject, settings: EnvironmentSettings, environment: Environment, log: list[str]
    ) -> Environment | None:
        """The environment with the metadata and generated files of the fix, if those differ from the base's."""
        return None

    @abstractmethod
    def kit(self, environment: Environment, log: list[str]) -> Kit:
        """Fills the volumes that the cache lacks."""

    @abstractmethod
    def put_back(self, environment: Environment, tree: Tree, reference: Tree, test_files: Sequence[str]) -> Changes:
        """What it takes to give `tree` the reference's test configuration, beyond its test files."""

    @abstractmethod
    def plan(self, exam: Exam) -> Plan: ...

    def base_tree(self, environment: Environment) -> Tree:
        return self.repository.tree(environment.base, environment.submodules)
