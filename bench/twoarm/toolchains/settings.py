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
    """The Python to use, such as `3.11`. By default, each commit gets one that suits its date."""
    requirements: tuple[Annotated[str, AfterValidator(lambda text: str(Requirement(text)))], ...] = ()
    """Packages that the tests need and the project does not declare."""
    as_of_commit: bool = True
    """Install packages as they were on the commit's date. Use `false` for an index that gives no upload dates."""


class GoSettings(Settings):
    version: Annotated[str, Field(pattern=r"^1\.(2\d|[3-9]\d)(\.\d+)?$")] | None = None
    """The Go to use, such as `1.24`. By default it is the release of the commit's date, or a later one if `go.mod`
    needs it, and at least 1.22."""
    tags: tuple[Annotated[str, Field(pattern=r"^[\w.]+$")], ...] = ()
    """Build tags for the tests."""


class NodeSettings(Settings):
    version: Annotated[str, Field(pattern=r"^\d+(\.\d+\.\d+)?$")] | None = None
    """The Node.js to use, such as `22`. By default it is that of `.nvmrc`, or else the long-term release of the
    commit's date, and at least 16."""
    before_tests: Script | None = None
    """A command to run offline before each scoring, such as `npm run build` if the tests import built files."""


class CustomSettings(Settings):
    setup: Script | None = None
    """A command to run on each base, with the network on. What it leaves in `/opt/env`, HOME and the workspace is kept,
    and `/opt/env/bin` is on PATH."""
    setup_needs: tuple[Pattern, ...] = ("*",)
    """Patterns for the only files that `setup` sees. Tasks that agree in those files share its result."""
    test: Script
    """The command that runs the tests, offline and in the project's folder. `"$@"` is the task's test files. It writes
    JUnit `.xml` files to `$TWOARM_REPORTS`."""
    reports: tuple[Pattern, ...] = ()
    """Patterns for reports that `test` leaves in the workspace instead, such as `target/surefire-reports/*.xml`."""
    build_files: tuple[Pattern, ...] = tuple(_BUILD_FILES.split())
    """Patterns for the files that decide what `test` runs. They are put back to the reference's before scoring."""
    variables: Variables = Field(default_factory=dict)
    """Environment variables for `setup`, the tests and the agent. `$PATH` and `$HOME` are expanded."""


class EnvironmentSettings(Settings):
    toolchain: Literal["auto", "python", "go", "node", "custom"] = "auto"
    """How the project is built and tested. `auto` picks the toolchain that has the most test files."""
    folder: Annotated[str, AfterValidator(_checked_folder)] = ""
    """Keeps the study to one project of a large repository, such as `services/api`."""
    python: PythonSettings = PythonSettings()
    """Settings for the Python toolchain."""
    go: GoSettings = GoSettings()
    """Settings for the Go toolchain."""
    node: NodeSettings = NodeSettings()
    """Settings for the Node toolchain."""
    custom: CustomSettings | None = None
    """Your own commands, for any project whose tests can write JUnit XML."""

    @model_validator(mode="after")
    def _custom_is_used(self) -> Self:
        if self.custom and self.toolchain not in ("custom", "auto"):
            raise ValueError(f"there is a `custom` section, but `toolchain` is {self.toolchain}. Set it to custom")
        return self
