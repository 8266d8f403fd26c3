"""The part of study.yaml that says how the project is built and tested."""

import posixpath
from typing import Annotated, Literal, Self

from packaging.requirements import Requirement
from pydantic import AfterValidator, Field, StringConstraints, model_validator

from twoarm.core.settings_file import Settings
from twoarm.repository.patterns import Pattern

ToolchainName = Literal["python", "go", "node", "custom"]
Scope = Literal["changed", "package", "suite"]
_BUILD_FILES = """
    Makefile GNUmakefile *.mk CMakeLists.txt *.cmake meson.build BUILD BUILD.bazel pom.xml .mvn/ mvnw *.gradle
    *.gradle.kts gradlew Cargo.toml .cargo/ nextest.toml *.csproj Rakefile .rspec phpunit.xml*
"""


def _checked_folder(folder: str) -> str:
    folder = posixpath.normpath(folder.replace("\\", "/"))
    if folder.split("/")[0] in ("", ".."):
        raise ValueError("expected a folder inside the repository, such as services/api")
    return "" if folder == "." else folder


Script = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^\x00]+$")]
Variables = dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], Annotated[str, Field(pattern=r"^[^\x00]*$")]]


class PythonSettings(Settings):
    version: Annotated[str, Field(pattern=r"^3\.\d+(\.\d+)?$")] | None = None
    requirements: tuple[Annotated[str, AfterValidator(lambda text: str(Requirement(text)))], ...] = ()
    as_of_commit: bool = True


class GoSettings(Settings):
    version: Annotated[str, Field(pattern=r"^1\.(2\d|[3-9]\d)(\.\d+)?$")] | None = None
    tags: tuple[Annotated[str, Field(pattern=r"^[\w.]+$")], ...] = ()


class NodeSettings(Settings):
    version: Annotated[str, Field(pattern=r"^\d+(\.\d+\.\d+)?$")] | None = None
    before_tests: Script | None = None


class CustomSettings(Settings):
    setup: Script | None = None
    setup_needs: tuple[Pattern, ...] = ("*",)
    test: Script
    reports: tuple[Pattern, ...] = ()
    build_files: tuple[Pattern, ...] = tuple(_BUILD_FILES.split())
    variables: Variables = Field(default_factory=dict)


class EnvironmentSettings(Settings):
    toolchain: Literal["auto", "python", "go", "node", "custom"] = "auto"
    folder: Annotated[str, AfterValidator(_checked_folder)] = ""
    python: PythonSettings = PythonSettings()
    go: GoSettings = GoSettings()
    node: NodeSettings = NodeSettings()
    custom: CustomSettings | None = None

    @model_validator(mode="after")
    def _custom_is_used(self) -> Self:
        if self.custom and self.toolchain not in ("custom", "auto"):
            raise ValueError(f"there is a `custom` section, but `toolchain` is {self.toolchain}. Set it to custom")
        return self
