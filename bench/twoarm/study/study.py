"""A study: its settings in study.yaml, and where everything in it lives."""

import hashlib
import hmac
import re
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


class StudySettings(EnvironmentSettings):
    version: FormatVersion = 1
    """The version of this file's format."""
    repository: str
    """The folder of the git repository, absolute or relative to the study."""
    cloned_from: str | None = None
    """The address that `init` cloned, without any token. A study that lacks the clone makes it again."""
    github: Annotated[str, AfterValidator(checked_setting)] = "auto"
    """Where pull requests and issues come from: `auto` for the git remote, `OWNER/NAME`, `https://HOST/OWNER/NAME`, or
    `off`."""
    sandbox: Choice = "auto"
    """What isolates agents, tests and builds. `auto` takes bubblewrap where it works, and Docker otherwise."""
    image: str = Field(default_factory=default_image)
    """Docker's base image. By default it is `$TWOARM_IMAGE`, or else `python:3.12-bookworm`."""
    dockerfile: str | None = None
    """A Dockerfile in the study to build in place of `image`. It needs the Docker sandbox."""
    layer: PathChoice = PathChoice()
    """Changes which paths count as the instruction layer."""
    tests: PathChoice = PathChoice()
    """Changes which paths count as tests, which are put back before scoring."""
    mining: MiningSettings = MiningSettings()
    """Which changes become candidates for tasks."""
    validation: ValidationSettings = ValidationSettings()
    """How each candidate's tests are tried before it is accepted."""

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


class Study:
    """A study's folder, with its settings."""

    def __init__(self, root: Path) -> None:
        if not (root / SETTINGS_FILE).is_file():
            raise BadInput(
                f"{root.resolve()} has no {SETTINGS_FILE}. Start a study with `twoarm init REPO`, "
                "or name one with `twoarm -C STUDY`."
            )
        self.root = root
        self.settings = read_settings(root / SETTINGS_FILE, StudySettings)
        self.repository = root / Path(self.settings.repository).expanduser()
        self.tasks, self.runners, self.protocols, self.results, self.analysis = (root / n for n in FOLDERS)

    @property
    def image(self) -> str | Path:
        """Docker's base image: a name, or a Dockerfile."""
        return self.root / self.settings.dockerfile if self.settings.dockerfile else self.settings.image

    def path_rules(self, built_in: BuiltInPatterns) -> PathRules:
        """The built-in patterns with the study's corrections."""
        layer, tests = self.settings.layer, self.settings.tests
        return PathRules(
            Patterns(include=(*built_in.layer, *layer.add), exempt=layer.exempt),
            Patterns(include=(*built_in.tests, *tests.add), exempt=tests.exempt),
        )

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
