"""The `python` section of study.yaml."""

from typing import Annotated

from packaging.requirements import Requirement
from pydantic import AfterValidator, Field

from twoarm.core.settings_file import Settings


class PythonSettings(Settings):
    version: Annotated[str, Field(pattern=r"^3\.\d+(\.\d+)?$")] | None = None
    requirements: tuple[Annotated[str, AfterValidator(lambda text: str(Requirement(text)))], ...] = ()
    as_of_commit: bool = True
