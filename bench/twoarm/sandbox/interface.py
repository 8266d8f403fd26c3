"""What every sandbox offers. tests/sandbox/test_conformance.py holds each back end to it."""

import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Literal, Protocol

from twoarm.core.error_text import error_excerpt
from twoarm.core.errors import Unfinished
from twoarm.core.files import File, FileFilter, everything
from twoarm.core.storage import Record
from twoarm.core.work import Turns
from twoarm.sandbox.capacity import Capacity
from twoarm.sandbox.store import Store

WORKSPACE = "/workspace"
HOME = "/home/agent"
USER_ID = 1000
HOSTNAME = "sandbox"
DISK = 2 * 1024**3  # the default limit for agents and tests
LINK_PORT = 28417
_USERS = f"""\
root:x:0:0::/root:/bin/sh
agent:x:{USER_ID}:{USER_ID}::{HOME}:/bin/sh
nobody:x:65534:65534::/nonexistent:/bin/false
"""
BASE_VARIABLES = {"HOME": HOME, "USER": "agent", "LOGNAME": "agent", "LANG": "C.UTF-8", "TZ": "UTC"}

Kind = Literal["bubblewrap", "docker"]
Limit = Literal["time", "memory", "processes", "output", "disk", "link"]


class SandboxError(Unfinished):
    """The sandbox itself failed. A command that fails inside it is an `Exit`."""


class Killed(SandboxError):
    """Something outside twoarm ended the box. Nothing inside it can."""


class PreludeFailed(SandboxError):
    """A command's prelude failed, and so the command never started."""


class OutOfMemory(SandboxError):
    def __str__(self) -> str:
        return "The machine ran out of memory before the box reached its own limit. Free some, or use fewer --jobs."


class Platform(Record):
    """What about a sandbox can change a result."""

    sandbox: Kind
    system: str
    architecture: str
    image: str | None = None  # the base image's digest

    def __str__(self) -> str:
        image = f", image {self.image[:19]}" if self.image else ""
        return f"{self.sandbox} ({self.system}, {self.architecture}{image})"


@dataclass(frozen=True)
class Resources:
    """A box's limits. Sizes are in bytes."""

    memory: int = 4 * 1024**3
    processes: int = 1024  # threads count too
    output: int = 32 * 1024**2
    cpus: int | None = None
    disk: int | None = None  # what one command may add to the box's folders


@dataclass(frozen=True)
class Mount:
    """A volume, and where a box finds it."""

    volume: str
    path: str
    writable: bool = False
    hidden: tuple[str, ...] = ()  # paths in it that the box cannot read. A folder's ends in a slash


@dataclass(frozen=True)
class Recyclable:
    """A workspace's files, which a back end may make out of an earlier box's. Never for a box with an agent's work."""

    versions: Mapping[str, Hashable]  # by path, something that differs if the file does
    load: Callable[[Iterable[str]], Iterable[File]]
    kind: Hashable  # only a workspace of the same kind is used
    kept: Sequence[str] = ()  # paths that may stay as the earlier box left them
    further: Sequence[File] = ()  # written every time
    keeps_bytecode: bool = False  # Python's, of the files that stay

    def __iter__(self) -> Iterator[File]:
        return chain(self.load(self.versions), self.further)


@dataclass(frozen=True)
class BoxSpec:
    """What a box is to hold and may do."""

    # Private writable folders and their first content. The workspace, HOME and /tmp always exist.
    folders: Mapping[str, Iterable[File]] = field(default_factory=dict)
    mounts: Sequence[Mount] = ()
    resources: Resources = Resources()
    # The system's copies of these packages are hidden.
    hidden_modules: Sequence[str] = ()
    # Only for installing dependencies.
    network: bool = False
    # Further names for the loopback of a box with no network.
    hosts: Sequence[str] = ()

    def etc_files(self) -> list[File]:
        return [
            File("passwd", _USERS.encode()),
            File("hosts", f"127.0.0.1 {' '.join(['localhost', HOSTNAME, *self.hosts])}\n::1 localhost\n".encode()),
            File("group", f"root:x:0:\nagent:x:{USER_ID}:\nnogroup:x:65534:\n".encode()),
            # Some agents use login shells, and an image's own profile would take the task's tools off their PATH.
            File("profile", b""),
        ]

    def writable_folders(self) -> dict[str, Iterable[File]]:
        volumes = [mount.path for mount in self.mounts if mount.writable]
        return {**dict.fromkeys([WORKSPACE, HOME, *volumes], ()), **self.folders}


@dataclass(frozen=True)
class Exit:
    """How a command ended, and what it printed."""

    status: int | None  # None if a limit ended the command
    limit: Limit | None
    stdout: bytes
    stderr: bytes
    seconds: float  # that count against its limit
    paused_seconds: float = 0  # while twoarm was stopped
    waited_seconds: float = 0  # for a processor that others were using
    was_short_of_memory: bool = False  # the machine was, and may have killed one of its processes
    peak_memory: int = 0  # as far as samples show, and so is the next
    cpu_seconds: float = 0
    lacked_services: bool = False

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def was_disturbed(self) -> bool:
        """Whether it was paused, or short of processors, memory or services. Any of these can fail a sound command."""
        was_held_up = self.paused_seconds > 0 or self.was_crowded or self.was_short_of_memory
        return self.lacked_services or (was_held_up and not self.limit)

    @property
    def was_crowded(self) -> bool:
        """Whether it waited for processors that others were using for longer than it ran."""
        return not self.limit and self.waited_seconds > max(1, self.seconds)

    @property
    def output(self) -> str:
        return (self.stdout + self.stderr).decode(errors="replace")

    def summary(self, lines: int = 12) -> str:
        """The last lines of its output, any error before them, and how it ended."""
        ending = f"reached the {self.limit} limit" if self.limit else f"exit status {self.status}"
        return f"{error_excerpt(self.output, lines)}\n({ending})".lstrip()


class Link(Protocol):
    """A command's one way out: whatever connects to LINK_PORT on the box's loopback."""

    def serve(self, connection: socket.socket) -> None:
        """Called in a thread of its own for each connection."""

    def excused_seconds(self) -> float:
        """Time so far that does not count against the command. Called often, and only until the command is ended."""

    def wants_end(self) -> bool: ...


class Box(Protocol):
    """One private set of folders. Commands run in it one after another."""

    def run(
        self,
        command: Sequence[str],
        seconds: float,
        variables: Mapping[str, str] = ...,
        link: Link | None = None,
        prelude: str = "",
    ) -> Exit:
        """Start in the workspace. When this returns, every process of the command is dead.

        `prelude` is a script that runs first, off the clock and without the variables. What it leaves running lasts
        as long as the command.
        """

    def open_root(self) -> None:
        """Lets later commands make folders beside the workspace, as `git worktree add ../name` does."""

    def read(self, folder: str, wanted: FileFilter = everything) -> Iterator[File]:
        """What one of the writable folders now holds."""


@dataclass(frozen=True)
class System:
    """What a box finds installed."""

    platform: Platform
    version: str  # of bubblewrap or the engine
    limits_by: str
    path: str
    pythons: Mapping[str, str]  # version to executable
    missing_tools: Sequence[str]


class Sandbox(ABC):
    """A back end, which opens boxes and keeps their volumes."""

    def __init__(self, store: Store, capacity: Capacity | None = None) -> None:
        self.store = store
        self.capacity = capacity or Capacity.local()
        # For the parts of a trial that keep a processor busy. They are apart, so that slow tests hold up no agent.
        self.set_up_turns, self.test_turns = Turns(self.capacity.cpus), Turns(self.capacity.cpus)
        self._first_use = threading.RLock()

    @abstractmethod
    def open(self, spec: BoxSpec) -> AbstractContextManager[Box]:
        """A new box, which is removed with all its files on leaving."""

    @abstractmethod
    def _inspect(self) -> System: ...

    @cached_property
    def system(self) -> System:
        with self._first_use:
            return self.__dict__.get("system") or self._inspect()

    def check(self) -> None:
        """Raises unless a box can be started now."""
        with self.open(BoxSpec()) as box:
            result = box.run(["true"], 60)
        if not result.ok:
            raise SandboxError(f"A trivial command failed in the sandbox: {result.summary()}")

    def free_disk(self) -> int:
        """The bytes that boxes can still write. A box has to say, since an engine's disk may be another machine's."""
        with self.open(BoxSpec()) as box:
            result = box.run(["stat", "-f", "-c", "%a %S", WORKSPACE], 60)
        if not result.ok:
            raise SandboxError(f"The sandbox's disk could not be measured: {result.summary()}")
        blocks, block_size = map(int, result.stdout.split())
        return blocks * block_size

    def share(self, volume: str, path: str, files: Callable[[], Iterable[File]]) -> Mount:
        """A read-only folder that is copied into the back end once."""

        def fill() -> None:
            with self.open(BoxSpec(folders={path: files()}, mounts=[Mount(volume, path, writable=True)])):
                pass

        self.store.ensure(volume, fill)
        return Mount(volume, path)
