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
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from io import BufferedReader
from pathlib import Path

from twoarm.core.cache import own_folder, regain_access, remove_tree, size_of
from twoarm.core.files import File, Wanted, everything, read_folder, write_folder
from twoarm.sandbox import host
from twoarm.sandbox.confinement import Cgroups, CpuShares, Exceeded, watchdog
from twoarm.sandbox.disk import DiskWatch
from twoarm.sandbox.folder_store import FolderStore
from twoarm.sandbox.installed import TOOLS, system_name
from twoarm.sandbox.interface import (
    BASE_VARIABLES,
    ETC_FILES,
    HOSTNAME,
    USER_ID,
    WORKSPACE,
    Box,
    BoxSpec,
    Exit,
    Link,
    Platform,
    Resources,
    Sandbox,
    SandboxError,
    System,
)
from twoarm.sandbox.links import accepting, helper_command
from twoarm.sandbox.supervision import Supervisor

_ISOLATION = [
    *("--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try", "--hostname", HOSTNAME),
    *("--die-with-parent", "--new-session", "--proc", "/proc", "--dev", "/dev", "--cap-drop", "ALL"),
]
_USER_NAMESPACE = ["--unshare-user", "--uid", str(USER_ID), "--gid", str(USER_ID)]
# In a user namespace, root would still own every file of root's that a box can see, such as /dev/null.
_MAY_SWITCH_USER = ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
_SWITCH_USER = ["setpriv", f"--reuid={USER_ID}", f"--regid={USER_ID}", "--clear-groups", "--inh-caps=-all"]
# Through a shell, so that a missing program is the command's failure and not bubblewrap's.
_START = ["sh", "-c", 'umask 022; exec "$@"', "sh"]
_LEAST_FREE_BYTES = 1024**2
_HOSTS = File("hosts", f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n".encode())


class Bubblewrap(Sandbox):
    store: FolderStore

    def __init__(self, private: Sequence[Path] = (), switch_user: bool = False, cgroups: bool = True) -> None:
        """`private` folders stay hidden even under a system folder. `switch_user` needs root."""
        super().__init__(FolderStore(switch_user))
        program = shutil.which("bwrap")
        if not program:
            raise SandboxError("bubblewrap is not installed (the package is `bubblewrap`, on Linux only).")
        self.program = program
        self.switch_user = switch_user
        self.cgroups = Cgroups.find() if cgroups else None
        self.cpus = CpuShares()
        self._view = host.HostView([*private, self.store.root.parent])

    def _inspect(self) -> System:
        version = subprocess.run([self.program, "--version"], capture_output=True, text=True, check=False)
        name = system_name(platform.freedesktop_os_release())
        return System(
            platform=Platform(sandbox="bubblewrap", system=name, architecture=platform.machine()),
            version=version.stdout.strip(),
            limits_by="cgroups" if self.cgroups else "a watchdog",
            path=host.PATH,
            pythons=self._view.pythons,
            missing_tools=[tool for tool in TOOLS if not host.has_tool(tool)],
        )

    @contextmanager
    def open(self, spec: BoxSpec) -> Iterator[Box]:
        # A box can read its mounts' host paths, so this name says nothing about the trial.
        scratch = Path(tempfile.mkdtemp(dir=own_folder()))
        try:
            folders = {"/tmp": (), "/var/tmp": (), "/dev/shm": (), **spec.writable_folders()}
            sources = {path: scratch / str(index) for index, path in enumerate(folders)}
            sources |= {mount.path: self.store.path(mount.volume) for mount in spec.mounts}
            try:
                for path, files in folders.items():
                    write_folder(sources[path], files, USER_ID if self.switch_user else None)
                write_folder(scratch / "etc", [*ETC_FILES, _HOSTS])
            except OSError as error:
                raise SandboxError(f"The sandbox's files could not be written: {error}") from error
            yield _BubblewrapBox(
                self, self._arguments(spec, sources, scratch / "etc"), sources, scratch, spec.resources
            )
        finally:
            remove_tree(scratch)

    def _arguments(self, spec: BoxSpec, sources: Mapping[str, Path], etc: Path) -> list[str]:
        with self._first_use:
            view = self._view.arguments(spec.hidden_modules)
        arguments = [*_ISOLATION, *(_MAY_SWITCH_USER if self.switch_user else _USER_NAMESPACE)]
        read_only = {mount.path for mount in spec.mounts if not mount.writable}
        for path, source in sources.items():
            arguments += [*host.make_parents(path), "--ro-bind" if path in read_only else "--bind"]
            arguments += [str(source), path]
        arguments += view
        system_files = {name: etc / name for name in ("passwd", "group", "hosts")}
        if spec.network:
            system_files |= {name: Path("/etc", name) for name in ("hosts", "resolv.conf")}
        else:
            arguments.append("--unshare-net")
        for name, source in system_files.items():
            arguments += ["--ro-bind-try", str(source), f"/etc/{name}"]
        return [*arguments, "--remount-ro", "/", "--chdir", WORKSPACE]


class _BubblewrapBox:
    def __init__(
        self,
        sandbox: Bubblewrap,
        arguments: list[str],
        folders: Mapping[str, Path],
        scratch: Path,
        resources: Resources,
    ) -> None:
        self._sandbox = sandbox
        self._arguments = arguments
        self._folders = folders
        self._scratch = scratch
        self._resources = resources

    def run(
        self, command: Sequence[str], seconds: float, variables: Mapping[str, str] = {}, link: Link | None = None
    ) -> Exit:
        try:
            return self._run(command, seconds, {**BASE_VARIABLES, "PATH": host.PATH, **variables}, link)
        except OSError as error:
            raise SandboxError(f"bubblewrap could not run a command: {error}") from error

    def _run(self, command: Sequence[str], seconds: float, variables: Mapping[str, str], link: Link | None) -> Exit:
        disk = DiskWatch(self._resources.disk, partial(size_of, self._scratch), self._is_disk_full)
        supervisor = Supervisor(seconds, self._resources.output, link)
        limit = None
        with ExitStack() as running:
            if link:
                helper = shlex.join(helper_command(self._sandbox.system, "hand_out_listener.py"))
                command = ["sh", "-c", f'{helper} && exec "$@" </dev/null', "sh", *command]
            ours, theirs = map(running.enter_context, socket.socketpair())
            with theirs:
                stdin = theirs.fileno() if link else subprocess.DEVNULL
                process, status_lines, release = self._start(command, variables, stdin, running)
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
                with (
                    suppress(ProcessLookupError, BrokenPipeError),
                    self._confined(json.loads(started)["child-pid"]) as exceeded,
                ):
                    os.write(release, b"\n")
                    if link:
                        running.enter_context(accepting(_receive_listener(ours), link))
                    limit = supervisor.watch(partial(_is_readable, ended), exceeded, disk)
            process.wait()
            statuses = [json.loads(line).get("exit-code") for line in status_lines]
        result = supervisor.exit(next((status for status in statuses if status is not None), None), limit)
        if result.status is None and not result.limit:
            raise SandboxError(f"bubblewrap failed: {result.output[-500:].strip() or 'it was killed'}")
        return result

    def _start(
        self, command: Sequence[str], variables: Mapping[str, str], stdin: int, running: ExitStack
    ) -> tuple["subprocess.Popen[bytes]", BufferedReader, int]:
        """Returns bubblewrap, its status messages, and a pipe to write to when the command may start."""
        status_in, status_out = os.pipe()
        hold, release = os.pipe()
        status_lines = running.enter_context(open(status_in, "rb"))  # noqa: SIM115
        running.callback(os.close, release)
        arguments = [*self._arguments, "--json-status-fd", str(status_out), "--block-fd", str(hold)]
        for name, value in variables.items():
            arguments += ["--setenv", name, value]
        switch = _SWITCH_USER if self._sandbox.switch_user else []
        # Through a file, since the box can read bubblewrap's command line.
        with tempfile.TemporaryFile() as listed, open(status_out, "wb"), open(hold, "rb"):
            listed.write(b"".join(os.fsencode(argument) + b"\0" for argument in arguments))
            listed.seek(0)
            process = subprocess.Popen(
                [self._sandbox.program, "--args", str(listed.fileno()), *switch, *_START, *command],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={},
                pass_fds=(listed.fileno(), status_out, hold),
                # Or Ctrl-C would reach the agent first, and be recorded as its crash.
                start_new_session=True,
            )
        return running.enter_context(process), status_lines, release

    @contextmanager
    def _confined(self, pid: int) -> Iterator[Exceeded]:
        """Limits the box's first process. On leaving, kills it, which kills every other, and waits."""
        confine = self._sandbox.cgroups.confine if self._sandbox.cgroups else watchdog
        handle = os.pidfd_open(pid)
        with ExitStack() as limits:
            try:
                limits.enter_context(self._sandbox.cpus.pin(pid, self._resources.cpus))
                yield limits.enter_context(confine(pid, self._resources))
            finally:
                with suppress(ProcessLookupError):
                    signal.pidfd_send_signal(handle, signal.SIGKILL)
                _is_readable(handle, None)
                os.close(handle)

    def _is_disk_full(self) -> bool:
        return shutil.disk_usage(self._scratch).free < _LEAST_FREE_BYTES

    def read(self, folder: str, wanted: Wanted = everything) -> Iterator[File]:
        regain_access(self._folders[folder])
        return read_folder(self._folders[folder], wanted)


def _receive_listener(channel: socket.socket) -> socket.socket:
    channel.settimeout(60)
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
