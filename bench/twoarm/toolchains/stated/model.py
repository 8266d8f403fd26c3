"""What a project states about running its tests, in terms that suit every language."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from twoarm.sandbox.interface import WORKSPACE

UNKNOWN = "\0"  # in a word, stands for what cannot be told without running the project's code


@dataclass(frozen=True)
class Source:
    """Where something is stated."""

    path: str  # in the repository
    line: int = 0  # 0 if it is not known

    def __str__(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path


@dataclass(frozen=True)
class StatedService:
    """A server that the tests expect on loopback. What the project leaves unsaid is empty."""

    kind: str  # postgresql, mysql, mariadb or redis; for any other, its image's name
    source: Source
    version: str = ""  # such as 16 or 8.0
    port: int | None = None
    user: str = ""
    password: str = ""
    databases: tuple[str, ...] = ()
    root_password: str = ""  # MySQL's and MariaDB's
    extensions: tuple[str, ...] = ()  # PostgreSQL's, as conda-forge names them
    options: tuple[str, ...] = ()  # each as name=value
    host: str = ""  # the name by which the project's other containers reach it


@dataclass(frozen=True)
class StatedCommand:
    """One program that the project runs, once its task runners and scripts have been followed."""

    words: tuple[str, ...]  # from the program on: `uv run coverage run -m pytest -x` gives python, -m, pytest, -x
    sources: tuple[Source, ...]  # from the job that leads to it, to the line that holds it
    launcher: tuple[str, ...] = ()  # what came before the program, such as uv, run, --extra, fast
    folder: str = WORKSPACE  # in a box
    # None is unknown or secret. Services' hosts are 127.0.0.1. PATH, if it is there, holds `$PATH`.
    variables: Mapping[str, str] = field(default_factory=dict)
    before: tuple["StatedCommand", ...] = field(default=(), repr=False)  # the job's earlier commands, in order
    services: tuple[StatedService, ...] = ()
    system_packages: tuple[str, ...] = ()  # by the names that apt and its like were given
    requirements: tuple[str, ...] = ()  # tox's, nox's and Hatch's, as for pip: pytest, -r dev.txt, .[fast], --group dev
    # The versions of python, node, go and pnpm that CI sets up. Those of a matrix are joined by spaces.
    runtimes: Mapping[str, str] = field(default_factory=dict)
    is_conditional: bool = False  # it may not run: a condition that cannot be decided guards it
    is_one_of_several: bool = False  # among which the tests may be shared out

    @property
    def program(self) -> str:
        """The program's name, without its folder."""
        return self.words[0].rpartition("/")[2]

    @property
    def is_sure(self) -> bool:
        """Whether every word is known."""
        return UNKNOWN not in "".join(self.words)


@dataclass(frozen=True)
class Stated:
    """All that one tree states."""

    commands: Sequence[StatedCommand] = ()  # the likeliest to run the ordinary tests come first
    services: Sequence[StatedService] = ()  # for a command that has none: those that some of the tests may well need
    example_variables: Mapping[str, str] = field(default_factory=dict)  # of .env.example and its like
    all_services: Sequence[StatedService] = ()  # one of each kind that is stated anywhere, even as an alternative

    def test_runs(self, is_test_run: Callable[[StatedCommand], bool]) -> list[StatedCommand]:
        """The commands that a toolchain takes for runs of its tests, the likeliest first."""
        return [command for command in self.commands if is_test_run(command)]
