"""study.yaml."""

from typing import Annotated

from pydantic import AfterValidator, Field

from twoarm.core.settings_file import FormatVersion, Settings
from twoarm.core.units import Bytes, Seconds
from twoarm.environments.settings import PythonSettings
from twoarm.repository.patterns import is_valid_pattern
from twoarm.sandbox.choice import Choice, default_image
from twoarm.sandbox.interface import DISK, Resources


def _checked_pattern(pattern: str) -> str:
    pattern = pattern.removeprefix(".") if pattern.startswith("./") else pattern
    if not pattern.strip() or not is_valid_pattern(pattern):
        raise ValueError("expected a pattern as in .gitignore")
    return pattern


class PathChoice(Settings):
    add: tuple[Annotated[str, AfterValidator(_checked_pattern)], ...] = ()
    exempt: tuple[Annotated[str, AfterValidator(_checked_pattern)], ...] = ()


class MiningSettings(Settings):
    fixes_only: bool = True
    max_files: int = Field(20, ge=1)
    max_lines: int = Field(1000, ge=1)


class ValidationSettings(Settings):
    passes: int = Field(3, ge=1, le=100)
    test_seconds: Seconds = 600
    memory: Bytes = Resources.memory

    @property
    def resources(self) -> Resources:
        return Resources(memory=self.memory, disk=DISK)


class StudySettings(Settings):
    version: FormatVersion = 1
    repository: str
    sandbox: Choice = "auto"
    image: str = Field(default_factory=default_image)
    layer: PathChoice = PathChoice()
    tests: PathChoice = PathChoice()
    mining: MiningSettings = MiningSettings()
    validation: ValidationSettings = ValidationSettings()
    python: PythonSettings = PythonSettings()
