"""A study: its settings in study.yaml, its projects, and where everything in it lives."""

import hashlib
import hmac
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from twoarm.core.errors import BadInput, Refused
from twoarm.core.settings_file import Bytes, FormatVersion, Seconds, Settings, read_settings
from twoarm.core.storage import Record, digest
from twoarm.layer.paths import DEFAULT_PATTERNS
from twoarm.repository.github import checked_setting
from twoarm.repository.patterns import Pattern
from twoarm.sandbox.choice import Choice, default_image
from twoarm.sandbox.interface import DISK, Resources
from twoarm.scoring.paths import PathRules, Patterns
from twoarm.toolchains.registry import EnvironmentSettings
from twoarm.toolchains.settings import Scope
from twoarm.toolchains.test_files import TEST_PATTERNS

SETTINGS_FILE = "study.yaml"
SALT_FILE = "study.salt"
FOLDERS = ("tasks", "runners", "protocols", "results", "analysis")
NAME = re.compile(r"\w[\w.-]{0,63}")
FIRST_PROJECT = "p0"  # the id of the project that `init` made. What is stored of it does not name it


def _checked_name(name: str) -> str:
    # Names become folder names and spreadsheet cells.
    if not NAME.fullmatch(name):
        raise ValueError("a name has up to 64 letters, digits and `_ . -`, and starts with a letter or digit")
    return name


Name = Annotated[str, AfterValidator(_checked_name)]


def default_name(repository: str, folder: str) -> str:
    """The name for a project that was given none: its folder's, or else that of its repository's path or address."""
    last = re.split(r"[/:]", (folder or repository).rstrip("/").removesuffix(".git").rstrip("/"))[-1]
    found = NAME.search(re.sub(r"[^\w.-]+", "-", last))
    return found[0] if found else "project"


class PathChoice(Settings):
    add: tuple[Pattern, ...] = ()
    """Patterns for paths to count, beyond the built-in ones."""
    exempt: tuple[Pattern, ...] = ()
    """Patterns for paths not to count, even if a built-in pattern matches them."""


class MiningSettings(Settings):
    fixes_only: bool = True
    """Take only bug fixes. `false` also takes features, refactorings and chores."""
    max_files: int = Field(20, ge=1)
    """The most source files that a fix may change."""
    max_lines: int = Field(1000, ge=1)
    """The most source lines that a fix may change."""


class ValidationSettings(Settings):
    passes: int = Field(3, ge=1, le=100)
    """How many times the tests run, both before and after the fix."""
    test_seconds: Seconds = 600
    """The time limit for each of those runs."""
    memory: Bytes = Resources.memory
    """The memory limit for each of those runs."""
    scope: Scope = "changed"
    """Which tests run. `changed` is the fix's own test files, or their packages in Go. `package` adds the tests in the
    same folders as those files or the changed source. `suite` is all of the project's tests."""

    @property
    def resources(self) -> Resources:
        return Resources(memory=self.memory, disk=DISK)


class ProjectEntry(EnvironmentSettings):
    """A project as study.yaml describes it."""

    repository: str
    """The folder of the git repository, absolute or relative to the study."""
    cloned_from: str | None = None
    """The address that `init` or `add` cloned, without any token. A study that lacks the clone makes it again."""
    github: Annotated[str, AfterValidator(checked_setting)] = "auto"
    """Where pull requests and issues come from: `auto` for the git remote, `OWNER/NAME`, `https://HOST/OWNER/NAME`, or
    `off`."""
    layer: PathChoice = PathChoice()
    """Changes which paths count as the instruction layer."""
    tests: PathChoice = PathChoice()
    """Changes which paths count as tests, which are put back before scoring."""
    mining: MiningSettings = MiningSettings()
    """Which changes become candidates for tasks."""
    validation: ValidationSettings = ValidationSettings()
    """How each candidate's tests are tried before it is accepted."""


class StudySettings(ProjectEntry):
    version: FormatVersion = 1
    """The version of this file's format."""
    sandbox: Choice = "auto"
    """What isolates agents, tests and builds. `auto` takes bubblewrap where it works, and Docker otherwise."""
    image: str = Field(default_factory=default_image)
    """Docker's base image. By default it is `$TWOARM_IMAGE`, or else `python:3.12-bookworm`."""
    dockerfile: str | None = None
    """A Dockerfile in the study to build in place of `image`. It needs the Docker sandbox."""
    name: Name | None = None
    """The name of the first project, which the keys at the top of the file describe. By default it is the name of its
    folder or repository."""
    projects: dict[Name, ProjectEntry] = Field(default_factory=dict)
    """Further projects, by name, as `twoarm add` writes them. Each has its own settings, and takes none from the first.
    Its tasks are tied to its name."""

    @model_validator(mode="after")
    def _dockerfile_is_used(self) -> Self:
        if self.dockerfile and self.sandbox == "bubblewrap":
            raise ValueError("`dockerfile` needs the sandbox docker. bubblewrap uses this machine's own programs")
        return self

    @property
    def sandbox_choice(self) -> Choice:
        return "docker" if self.dockerfile else self.sandbox


class BuiltInPatterns(Record):
    """What counts as layer and as tests. A lock keeps its own copy, which later releases do not change."""

    layer: tuple[str, ...] = DEFAULT_PATTERNS
    tests: tuple[str, ...] = TEST_PATTERNS


class Project:
    """One repository, or one folder of it, with its toolchain and settings."""

    def __init__(self, study: "Study", name: str, settings: ProjectEntry) -> None:
        self.study, self.name, self.settings = study, name, settings
        self.is_first = settings is study.settings
        self.repository = study.root / Path(settings.repository).expanduser()

    @cached_property
    def id(self) -> str:
        """The opaque id by which everything stored knows it."""
        return FIRST_PROJECT if self.is_first else f"p{self.study.seal('project', self.name)[:10]}"

    @property
    def notes(self) -> Path:
        """The folder for what mining keeps beside the tasks: dropped candidates, and what trackers have said."""
        return self.study.tasks if self.is_first else self.study.tasks / self.id

    @property
    def in_words(self) -> str:
        """The words that place a message in this project. A study of one project needs none."""
        return f" in the project `{self.name}`" if len(self.study.projects) > 1 else ""

    def path_rules(self, built_in: BuiltInPatterns) -> PathRules:
        """The built-in patterns with the project's corrections."""
        layer, tests = self.settings.layer, self.settings.tests
        return PathRules(
            Patterns(include=(*built_in.layer, *layer.add), exempt=layer.exempt),
            Patterns(include=(*built_in.tests, *tests.add), exempt=tests.exempt),
        )


class Study:
    """A study's folder, with its settings and projects."""

    def __init__(self, root: Path) -> None:
        if not (root / SETTINGS_FILE).is_file():
            raise BadInput(
                f"{root.resolve()} has no {SETTINGS_FILE}. Start a study with `twoarm init REPO`, "
                "or name one with `twoarm -C STUDY`."
            )
        self.root = root
        self.settings = settings = read_settings(root / SETTINGS_FILE, StudySettings)
        self.tasks, self.runners, self.protocols, self.results, self.analysis = (root / n for n in FOLDERS)
        place = settings.cloned_from or str((root / Path(settings.repository).expanduser()).resolve())
        first = settings.name or default_name(place, settings.folder)
        if first in settings.projects:
            raise BadInput(f"{root / SETTINGS_FILE} has two projects named `{first}`. Give the first another `name`.")
        self.projects = [Project(self, name, entry) for name, entry in {first: settings, **settings.projects}.items()]

    @property
    def image(self) -> str | Path:
        """Docker's base image: a name, or a Dockerfile."""
        return self.root / self.settings.dockerfile if self.settings.dockerfile else self.settings.image

    def project(self, project_id: str) -> Project:
        """The project with this id."""
        return next(project for project in self.projects if project.id == project_id)

    def projects_with(self, ids: Iterable[str]) -> list[Project]:
        """The projects with these ids, in the order of study.yaml."""
        wanted = set(ids)
        return [project for project in self.projects if project.id in wanted]

    def project_named(self, name: str) -> Project:
        for project in self.projects:
            if project.name == name:
                return project
        names = ", ".join(project.name for project in self.projects)
        raise BadInput(f"This study has no project `{name}`. Its projects are: {names}.")

    def seal(self, *values: object) -> str:
        """A digest that can be published: without the salt, nobody can test a guess against it."""
        return hmac.new(self._salt, digest(*values).encode(), hashlib.sha256).hexdigest()

    @cached_property
    def _salt(self) -> bytes:
        path = self.root / SALT_FILE
        if not path.is_file():
            raise Refused(
                f"{path} is missing, and task ids and locks depend on it. Restore it from a backup. "
                "For a study with no tasks yet, `twoarm init REPO` writes one."
            )
        return path.read_bytes().strip()
