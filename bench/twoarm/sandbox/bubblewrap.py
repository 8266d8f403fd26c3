"""Boxes made with bubblewrap: Linux namespaces over a read-only view of this machine, with no daemon."""

import json
import os
import platform
import select
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from io import BufferedReader
from itertools import pairwise
from pathlib import Path

from twoarm.core.cache import cache_folder, own_folder, regain_access, remove_tree, size_of
from twoarm.core.files import File, FileFilter, everything, read_folder, write_folder
from twoarm.core.storage import write_durably
from twoarm.sandbox import host
from twoarm.sandbox.confinement import Cgroups, CpuShares, Exceeded, kills_for_memory, remove_cgroups, watchdog
from twoarm.sandbox.installed import TOOLS, system_name
from twoarm.sandbox.interface import (
    BASE_VARIABLES,
    HOSTNAME,
    USER_ID,
    WORKSPACE,
    Box,
    BoxSpec,
    Exit,
    Killed,
    Link,
    OutOfMemory,
    Platform,
    Recyclable,
    Resources,
    Sandbox,
    SandboxError,
    System,
)
from twoarm.sandbox.links import accepting, helper_command
from twoarm.sandbox.load import CpuWait, Sample, lines_of_tree
from twoarm.sandbox.spares import SpareWorkspaces
from twoarm.sandbox.store import COMPLETE, Store
from twoarm.sandbox.supervision import DiskWatch, Supervisor, launched

_SWITCH_USER = ["/usr/bin/setpriv", f"--reuid={USER_ID}", f"--regid={USER_ID}", "--clear-groups", "--inh-caps=-all"]
# The command waits for twoarm's word. Had twoarm died during set-up, nothing would ever end it.
_HANDSHAKE = "echo >&0; read -r _ || exit"
_SET_UP_SECONDS = 60
_LEAST_FREE_BYTES = 1024**2
_ISOLATION = [
    *("--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try", "--hostname", HOSTNAME),
    *("--die-with-parent", "--new-session", "--proc", "/proc", "--dev", "/dev", "--cap-drop", "ALL"),
    *("--dir", "/var", "--symlink", "/run", "/var/run"),
]
_USER_NAMESPACE = ["--unshare-user", "--uid", str(USER_ID), "--gid", str(USER_ID)]
# In a user namespace, root would still own every file of root's that a box can see, such as /dev/null.
_MAY_SWITCH_USER = ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]


class FolderStore(Store):
    """Volumes as folders in the cache."""

    def __init__(self, switch_user: bool) -> None:
        # The two ways of running give files different owners.
        self.root = cache_folder("twoarm-volumes-as-root" if switch_user else "twoarm-volumes")
        super().__init__(str(self.root))

    def path(self, volume: str) -> Path:
        return self.root / volume

    def holds(self, volume: str) -> bool:
        return self.path(volume).is_dir() and self.path(volume + COMPLETE).exists()

    def _mark_complete(self, volume: str) -> None:
        self.path(volume + COMPLETE).touch()

    def stamp(self, volume: str) -> str:
        return f"{self.root} {self.path(volume + COMPLETE).stat().st_mtime_ns}"

    def remove(self, volume: str) -> None:
        self.path(volume + COMPLETE).unlink(missing_ok=True)
        remove_tree(self.path(volume))

    def sizes(self) -> dict[str, int]:
        return {path.name: self._size_of(path.name) for path in self.root.iterdir() if path.is_dir()}

    def _size_of(self, volume: str) -> int:
        """A complete volume is measured once, since a large cache has a million files."""
        if not self.holds(volume):
            return size_of(self.path(volume))
        note = self.note(f"{volume} {self.stamp(volume)}", "size")
        if not note.exists():
            write_durably(note, b"%d" % size_of(self.path(volume)))
        return int(note.read_bytes())

    def remove_leftovers(self, owner: str) -> None:
        remove_cgroups(owner)
        for folder in self.root.glob(f"{owner}-*"):
            remove_tree(folder)


class Bubblewrap(Sandbox):
    """The back end for Linux, which runs this machine's own programs."""

    store: FolderStore

    def __init__(self, private: Sequence[Path] = (), switch_user: bool = False, cgroups: bool = True) -> None:
        """`private` folders stay hidden even under a system folder. `switch_user` needs root."""
        super().__init__(FolderStore(switch_user))
        program = shutil.which("bwrap")
        if not program:
            raise SandboxError("bubblewrap is not installed (the package is `bubblewrap`, on Linux only).")
        self._launcher = _Launcher(
            program, switch_user, Cgroups.find() if cgroups else None, CpuShares(), lambda: self.system
        )
        self._view = host.HostView([*private, self.store.root.parent])
        self._owner = USER_ID if switch_user else None
        self._spares = SpareWorkspaces(self._owner)

    def _inspect(self) -> System:
        version = subprocess.run([self._launcher.program, "--version"], capture_output=True, text=True, check=False)
        name = system_name(platform.freedesktop_os_release())
        return System(
            platform=Platform(sandbox="bubblewrap", system=name, architecture=platform.machine()),
            version=version.stdout.strip(),
            limits_by="cgroups" if self._launcher.cgroups else "a watchdog",
            path=host.PATH,
            pythons=self._view.pythons,
            missing_tools=[tool for tool in TOOLS if not host.has_tool(tool)],
        )

    @contextmanager
    def open(self, spec: BoxSpec) -> Iterator[Box]:
        # A box can read its mounts' host paths, so this name says nothing about the trial.
        scratch = Path(tempfile.mkdtemp(dir=own_folder()))
        with ExitStack() as opened:
            opened.callback(remove_tree, scratch)
            folders = {"/tmp": (), "/var/tmp": (), "/dev/shm": (), **spec.writable_folders()}
            sources = {path: scratch / str(index) for index, path in enumerate(folders)}
            sources |= {mount.path: self.store.path(mount.volume) for mount in spec.mounts}
            try:
                for path, files in folders.items():
                    if isinstance(files, Recyclable):
                        opened.enter_context(self._spares.lend(files, sources[path]))
                    else:
                        write_folder(sources[path], files, self._owner)
                write_folder(scratch / "etc", spec.etc_files())
            except OSError as error:
                raise SandboxError(f"The sandbox's files could not be written: {error}") from error
            arguments = self._arguments(spec, sources, scratch)
            yield BubblewrapBox(self._launcher, arguments, sources, scratch, spec.resources)

    def _arguments(self, spec: BoxSpec, sources: Mapping[str, Path], scratch: Path) -> list[str]:
        with self._first_use:
            view = self._view.arguments(spec.hidden_modules)
        arguments = [*_ISOLATION, *(_MAY_SWITCH_USER if self._launcher.switch_user else _USER_NAMESPACE)]
        read_only = {mount.path for mount in spec.mounts if not mount.writable}
        for path, source in sources.items():
            arguments += [*host.make_parents(path), "--ro-bind" if path in read_only else "--bind", str(source), path]
        arguments += [*view, *host.hiding(path for mount in spec.mounts for path in mount.hidden)]
        system_files = {name: scratch / "etc" / name for name in ("passwd", "group", "hosts")}
        if spec.network:
            system_files |= {name: Path("/etc", name) for name in ("hosts", "resolv.conf")}
        else:
            arguments.append("--unshare-net")
        for name, source in system_files.items():
            arguments += ["--ro-bind-try", str(source), f"/etc/{name}"]
        return [*arguments, "--chdir", WORKSPACE]


@dataclass(frozen=True)
class _Launcher:
    """What all of a sandbox's boxes share."""

    program: str
    switch_user: bool
    cgroups: Cgroups | None
    cpus: CpuShares
    system: Callable[[], System]


class BubblewrapBox:
    """Folders on this machine. Each command gets new namespaces over them."""

    def __init__(
        self,
        launcher: _Launcher,
        arguments: list[str],
        folders: Mapping[str, Path],
        scratch: Path,
        resources: Resources,
    ) -> None:
        self._launcher = launcher
        self._arguments = arguments
        self._folders = folders
        self._scratch = scratch
        self._resources = resources
        self._root = scratch / "root"

    def run(
        self,
        command: Sequence[str],
        seconds: float,
        variables: Mapping[str, str] = {},
        link: Link | None = None,
        prelude: str = "",
    ) -> Exit:
        command, variables = launched(command, {**BASE_VARIABLES, "PATH": host.PATH, **variables}, prelude)
        supervisor = Supervisor(seconds, self._resources.output, link, bool(prelude))
        try:
            return self._run(command, supervisor, variables, link)
        except OSError as error:
            raise SandboxError(f"bubblewrap could not run a command: {error}") from error

    def _run(
        self, command: Sequence[str], supervisor: Supervisor, variables: Mapping[str, str], link: Link | None
    ) -> Exit:
        disk = DiskWatch(self._resources.disk, partial(size_of, self._scratch), self._is_disk_full)
        limit, kills = None, kills_for_memory()
        with ExitStack() as running:
            helper = shlex.join(helper_command(self._launcher.system(), "hand_out_listener.py")) if link else ":"
            # Through a shell, so that a missing program is the command's failure and not bubblewrap's.
            command = ["/bin/sh", "-c", f'{_HANDSHAKE}; umask 022; {helper} && exec "$@" </dev/null', "sh", *command]
            ours, theirs = map(running.enter_context, socket.socketpair())
            ours.settimeout(_SET_UP_SECONDS)
            with theirs:
                process, status_lines, release = self._start(command, variables, theirs.fileno(), running)
            readers = [
                threading.Thread(target=_pump, args=(stream, is_stderr, supervisor), daemon=True)
                for is_stderr, stream in [(False, process.stdout), (True, process.stderr)]
            ]
            for reader in readers:
                reader.start()
                running.callback(reader.join)
            running.callback(process.kill)
            ended = os.pidfd_open(process.pid)
            running.callback(os.close, ended)
            # If set-up fails, the box's first process is never started or is soon gone.
            if started := status_lines.readline():
                pid = json.loads(started)["child-pid"]

                def sample() -> Sample:
                    return Sample.of(lines_of_tree(pid))

                with suppress(ProcessLookupError, ConnectionError), self._confined(pid) as exceeded:
                    os.write(release, b"\n")
                    ours.recv(1)
                    cpu = CpuWait(len(os.sched_getaffinity(pid)), sample())
                    supervisor.start()
                    ours.sendall(b"\n")
                    if link:
                        running.enter_context(accepting(_receive_listener(ours), link))
                    limit = supervisor.watch(partial(_is_readable, ended), exceeded, disk, cpu, sample)
            process.wait()
            statuses = [json.loads(line).get("exit-code") for line in status_lines]
        result = supervisor.exit(next((status for status in statuses if status is not None), None), limit)
        # With no cgroup to ask, we know only that the kernel killed something, somewhere, while the command ran.
        if not self._launcher.cgroups and kills_for_memory() > kills:
            if result.status == 128 + signal.SIGKILL:
                raise OutOfMemory
            result = replace(result, was_short_of_memory=True)
        if result.status is None and not result.limit:
            if process.returncode < 0:
                raise Killed(f"bubblewrap was ended from outside, by signal {-process.returncode}.")
            raise SandboxError(f"bubblewrap failed: {result.output[-500:].strip()}")
        return result

    def _start(
        self, command: Sequence[str], variables: Mapping[str, str], stdin: int, running: ExitStack
    ) -> tuple["subprocess.Popen[bytes]", BufferedReader, int]:
        """Returns bubblewrap, its status messages, and a pipe to write to when the command may start."""
        status_in, status_out = os.pipe()
        hold, release = os.pipe()
        status_lines = running.enter_context(open(status_in, "rb"))  # noqa: SIM115
        running.callback(os.close, release)
        arguments = [*self._layout(), "--json-status-fd", str(status_out), "--block-fd", str(hold)]
        for name, value in variables.items():
            arguments += ["--setenv", name, value]
        switch = _SWITCH_USER if self._launcher.switch_user else []
        # Through a file, since the box can read bubblewrap's command line.
        with tempfile.TemporaryFile() as listed, open(status_out, "wb"), open(hold, "rb"):
            listed.write(b"".join(os.fsencode(argument) + b"\0" for argument in arguments))
            listed.seek(0)
            process = subprocess.Popen(
                [self._launcher.program, "--args", str(listed.fileno()), *switch, *command],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={},
                pass_fds=(listed.fileno(), status_out, hold),
                # Or Ctrl-C would reach the agent first, and be recorded as its crash.
                start_new_session=True,
            )
        return running.enter_context(process), status_lines, release

    def open_root(self) -> None:
        self._root.mkdir()

    def _layout(self) -> list[str]:
        if not self._root.exists():
            return [*self._arguments, "--remount-ro", "/"]
        self._root.chmod(0o1777)
        # An option ends with its target. bubblewrap would follow a link that an earlier command left in its way.
        targets = (word for word, following in pairwise(self._arguments) if following.startswith("--"))
        ours = {target.split("/")[1] for target in targets if target.startswith("/")}
        left = [self._root / name for name in ours.intersection(os.listdir(self._root))]
        for link in filter(Path.is_symlink, left):
            link.unlink()
        remove_tree(*left)
        return ["--bind", str(self._root), "/", *self._arguments]

    @contextmanager
    def _confined(self, pid: int) -> Iterator[Exceeded]:
        """Limits the box's first process. On leaving, kills it, which kills every other, and waits."""
        confine = self._launcher.cgroups.confine if self._launcher.cgroups else watchdog
        handle = os.pidfd_open(pid)
        with ExitStack() as limits:
            try:
                limits.enter_context(self._launcher.cpus.pin(pid, self._resources.cpus))
                yield limits.enter_context(confine(pid, self._resources))
            finally:
                with suppress(ProcessLookupError):
                    signal.pidfd_send_signal(handle, signal.SIGKILL)
                _is_readable(handle, None)
                os.close(handle)

    def _is_disk_full(self) -> bool:
        return shutil.disk_usage(self._scratch).free < _LEAST_FREE_BYTES

    def read(self, folder: str, wanted: FileFilter = everything) -> Iterator[File]:
        regain_access(self._folders[folder])
        return read_folder(self._folders[folder], wanted)


def _receive_listener(channel: socket.socket) -> socket.socket:
    descriptors = socket.recv_fds(channel, 1, 1)[1]
    if not descriptors:
        raise SandboxError("The box could not open its port to the model gateway.")
    os.set_inheritable(descriptors[0], False)
    return socket.socket(fileno=descriptors[0])


def _pump(stream: BufferedReader, is_stderr: bool, supervisor: Supervisor) -> None:
    while data := stream.read1():
        supervisor.record(is_stderr, data)


def _is_readable(descriptor: int, seconds: float | None) -> bool:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(None if seconds is None else seconds * 1000))
