"""The settings that every toolchain shares, and those of the custom one, which each of its tasks stores."""

import posixpath
from itertools import combinations
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from twoarm.core.settings_file import Settings, expecting
from twoarm.repository.patterns import Pattern

Scope = Literal["changed", "package", "suite"]
_BUILD_FILES = """
    Makefile GNUmakefile *.mk CMakeLists.txt *.cmake meson.build BUILD BUILD.bazel pom.xml .mvn/ mvnw *.gradle
    *.gradle.kts gradlew Cargo.toml .cargo/ nextest.toml *.csproj Rakefile .rspec phpunit.xml*
"""
Script = Annotated[
    str,
    StringConstraints(strip_whitespace=True, pattern=r"^[^\x00]+$"),
    expecting("a command for the shell. Join several with &&"),
]
Variables = dict[
    Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$"), expecting("NAME: value, with only letters, digits and _ in NAME")],
    Annotated[str, Field(pattern=r"^[^\x00]*$"), expecting('a value. Put it in quotes, or write "" for an empty one')],
]
ServiceKind = Literal["postgresql", "mysql", "mariadb", "redis"]
CondaSpec = Annotated[
    str,
    StringConstraints(strip_whitespace=True, pattern=r"^\w[\w.-]*[\w .*<>=!~,|+]*$"),
    expecting("a package such as libpq or nodejs=22, with no channel or address"),
]
HostName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$"), expecting("a host name such as db")]
_Word = Annotated[str, Field(pattern=r"^[^\x00-\x1f]{0,128}$"), expecting("one line of up to 128 characters")]
_Option = Annotated[str, Field(pattern=r"^\w[\w.-]*=[^\x00-\x1f]*$"), expecting("name=value, such as local_infile=1")]
SectionT = TypeVar("SectionT", bound=Settings)


def _checked_folder(folder: str) -> str:
    folder = posixpath.normpath(folder.replace("\\", "/"))
    if folder.split("/")[0] in ("", ".."):
        raise ValueError("expected a folder inside the repository, such as services/api")
    return "" if folder == "." else folder


class Service(Settings):
    kind: ServiceKind
    """The server. A key that is left out takes what the project states, or else the server's usual value."""
    version: Annotated[str, Field(pattern=r"^(\d+(\.\d+)*)?$"), expecting("a version such as 16 or 8.0")] = ""
    """Such as `16`. If conda-forge lacks it, the nearest is taken."""
    port: Annotated[int, Field(ge=1024, le=65535)] | None = None
    """Its port on loopback."""
    user: _Word = ""
    """A user with every right, beside the usual ones."""
    password: _Word = ""
    """That user's password. It is stored with the tasks and shown to agents, so never give a real one."""
    root_password: _Word = ""
    """The password of MySQL's or MariaDB's `root`."""
    databases: tuple[_Word, ...] = ()
    """Empty databases to create."""
    extensions: tuple[CondaSpec, ...] = ()
    """Packages from conda-forge to install with the server, such as `pgvector` or `postgis`."""
    hosts: tuple[HostName, ...] = ()
    """Names that lead to it, beside `localhost`."""
    options: tuple[_Option, ...] = Field(default=(), exclude_if=lambda options: not options)
    """The server's own settings, such as `local_infile=1` or `max_prepared_transactions=10`."""


def _service_by_name(given: Any) -> Any:
    """Reads `postgresql`, `postgresql:16`, and `postgresql: 16`, which to YAML is a key with its value."""
    if isinstance(given, dict) and len(given) == 1:
        ((key, value),) = given.items()
        if key in (*get_args(ServiceKind), "postgres") and isinstance(value, str):
            given = f"{key}:{value}"
    if not isinstance(given, str):
        return given
    kind, _, version = given.lower().partition(":")
    return {"kind": "postgresql" if kind == "postgres" else kind, "version": version}


def _can_run_together(services: tuple[Service, ...]) -> tuple[Service, ...]:
    for one, other in combinations(services, 2):
        is_same_server = one.kind == other.kind or {one.kind, other.kind} == {"mysql", "mariadb"}
        if one.port == other.port and (one.port or is_same_server):
            raise ValueError(f"{one.kind} and {other.kind} would share a port. Give each its own `port`")
        if one.kind == other.kind and other.version not in ("", one.version):
            raise ValueError(f"a box holds one version of {one.kind}. Give it to the first of them")
    return services


_Services = Annotated[
    tuple[Annotated[Service, BeforeValidator(_service_by_name, json_schema_input_type=Service | str)], ...],
    AfterValidator(_can_run_together),
]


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
    variables: Variables = Field(default_factory=dict)
    """Environment variables for builds, the tests and the agent, over those that the project states. `$PATH` and
    `$HOME` are expanded."""
    packages: tuple[CondaSpec, ...] = ()
    """Programs and libraries from conda-forge, such as `libpq` or `nodejs=22`, for builds, the tests and the agent."""
    services: _Services | None = None
    """Servers that run beside the tests and the agent, such as `[postgresql:16, redis]`. By default, those that the
    project states. `[]` starts none."""
    before_tests: Script | None = None
    """A command such as `npm run build`, in place of any that the project states. It runs offline in the project's
    folder, once the services are up: before each run of the hidden tests, and before the agent starts."""

    def section(self, model: type[SectionT]) -> SectionT:
        """A toolchain's own section of study.yaml. The registry adds a field for each."""
        return next(value for _, value in self if isinstance(value, model))
