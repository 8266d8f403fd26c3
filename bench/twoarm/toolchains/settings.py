"""The settings that every toolchain shares, and those of the custom one, which each of its tasks stores."""

import posixpath
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, Field, StringConstraints

from twoarm.core.settings_file import Settings
from twoarm.repository.patterns import Pattern

Scope = Literal["changed", "package", "suite"]
_BUILD_FILES = """
    Makefile GNUmakefile *.mk CMakeLists.txt *.cmake meson.build BUILD BUILD.bazel pom.xml .mvn/ mvnw *.gradle
    *.gradle.kts gradlew Cargo.toml .cargo/ nextest.toml *.csproj Rakefile .rspec phpunit.xml*
"""
Script = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^\x00]+$")]
Variables = dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], Annotated[str, Field(pattern=r"^[^\x00]*$")]]
SectionT = TypeVar("SectionT", bound=Settings)


def _checked_folder(folder: str) -> str:
    folder = posixpath.normpath(folder.replace("\\", "/"))
    if folder.split("/")[0] in ("", ".."):
        raise ValueError("expected a folder inside the repository, such as services/api")
    return "" if folder == "." else folder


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


class ProjectSettings(Settings):
    toolchain: str = "auto"
    """How the project is built and tested. `auto` picks the toolchain that has the most test files."""
    folder: Annotated[str, AfterValidator(_checked_folder)] = ""
    """Keeps the project to one folder of a large repository, such as `services/api`."""

    def section(self, model: type[SectionT]) -> SectionT:
        """A toolchain's own section of study.yaml. The registry adds a field for each."""
        return next(value for _, value in self if isinstance(value, model))
