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
from twoarm.toolchains.settings import EnvironmentSettings, Scope
from twoarm.toolchains.test_files import TEST_PATTERNS


class PathChoice(Settings):
    add: tuple[Pattern, ...] = ()
    exempt: tuple[Pattern, ...] = ()


class MiningSettings(Settings):
    fixes_only: bool = True
    max_files: int = Field(20, ge=1)
    max_lines: int = Field(1000, ge=1)


class ValidationSettings(Settings):
    passes: int = Field(3, ge=1, le=100)
    test_seconds: Seconds = 600
    memory: Bytes = Resources.memory
    scope: Scope = "changed"

    @property
    def resources(self) -> Resources:
        return Resources(memory=self.memory, disk=DISK)


class StudySettings(EnvironmentSettings):
    version: FormatVersion = 1
    repository: str
    cloned_from: str | None = None
    github: Annotated[str, AfterValidator(checked_setting)] = "auto"
    sandbox: Choice = "auto"
    image: str = Field(default_factory=default_image)
    dockerfile: str | None = None
    layer: PathChoice = PathChoice()
    tests: PathChoice = PathChoice()
    mining: MiningSettings = MiningSettings()
    validation: ValidationSettings = ValidationSettings()

    @model_validator(mode="after")
    def _dockerfile_is_used(self) -> Self:
        if self.dockerfile and self.sandbox == "bubblewrap":
            raise ValueError("`dockerfile` needs the sandbox docker. bubblewrap uses this machine's own programs")
        return self

    @property
    def sandbox_choice(self) -> Choice:
        return "docker" if self.dockerfile else self.sandbox


SETTINGS_FILE = "study.yaml"
SALT_FILE = "study.salt"
FOLDERS = ("tasks", "runners", "protocols", "results", "analysis")
NAME = re.compile(r"\w[\w.-]{0,63}")


class BuiltInPatterns(Record):
    """A frozen protocol keeps its own copy, so that a later release's additions do not change it."""

    layer: tuple[str, ...] = DEFAULT_PATTERNS
    tests: tuple[str, ...] = TEST_PATTERNS


class Study:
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
        """A name, or a Dockerfile."""
        return self.root / self.settings.dockerfile if self.settings.dockerfile else self.settings.image

    def path_rules(self, built_in: BuiltInPatterns) -> PathRules:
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
