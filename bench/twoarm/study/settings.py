"""study.yaml."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from twoarm.core.settings_file import FormatVersion, Settings
from twoarm.core.units import Bytes, Seconds
from twoarm.environments.settings import EnvironmentSettings, Scope
from twoarm.forge.location import checked_setting
from twoarm.repository.patterns import Pattern
from twoarm.sandbox.choice import Choice, default_image
from twoarm.sandbox.interface import DISK, Resources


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
