"""A running container: its commands, their limits, and its files."""

import secrets
import socket
import struct
import tarfile
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from typing import IO, Any

import docker
from docker.errors import APIError, DockerException

from twoarm.core.files import File, FileFilter, everything, read_tar
from twoarm.sandbox.interface import (
    BASE_VARIABLES,
    USER_ID,
    WORKSPACE,
    Exit,
    Killed,
    Limit,
    Link,
    Resources,
    Sandbox,
    SandboxError,
)
from twoarm.sandbox.links import RelayEnd, helper_command
from twoarm.sandbox.load import CpuWait, Sample
from twoarm.sandbox.supervision import CGROUP_FILES, DiskWatch, Supervisor, cgroup_counts, cgroup_limit, launched

_FRAME_HEADER = struct.Struct(">BxxxL")
_STDERR = 2
# The container's main process. It belongs to root, so commands cannot touch it. It counts and kills with
# shell built-ins, so that works when no process can be started. When twoarm dies its input closes,
# which ends and removes the container.
KEEPER = """
show() {
  for file in $1 ${1%%.*}/$1; do [ -r $file ] && while read -r line; do echo "$1 $line"; done <$file; done
}
sample() {
  read -r line </proc/stat && echo "machine $line"
  for process in /proc/[0-9]*; do
    [ $process != /proc/$$ ] && read -r line <$process/stat || continue
    printf 'process %s\\n' "${line##*) }"
    for thread in $process/task/*; do read -r line <$thread/schedstat && echo "thread ${thread##*/} $line"; done
  done
} 2>/dev/null
cd /sys/fs/cgroup
while read -r order folder end; do
  if [ "$order" = pack ]; then
    TAR_OPTIONS= tar -cf - -C "${folder%/*}/" "${folder##*/}" 2>/dev/null </dev/null
    printf '%s%03d' "$end" $?
    continue
  fi
  [ "$order" = open ] && chmod 1777 /
  [ "$order" = kill ] && while kill -9 -1 2>/dev/null; do :; done
  [ "$order" = kill ] && [ ! -d /workspace ] && rm -f /workspace && mkdir -m 777 /workspace
  for name in FILES; do show $name; done
  sample
  printf '%65536s' '' 2>/dev/null >/etc/.room || echo 'disk full'
  echo ---
done
""".replace("FILES", " ".join(CGROUP_FILES))
_NOBODY = 65534
_DAY = 24 * 3600


class Attachment:
    """The streams of a process in a container. The SDK's own reader polls the socket, which stalls over TLS."""

    def __init__(self, connection: Any, timeout: float | None) -> None:
        self._connection = connection
        self._socket: socket.socket = getattr(connection, "_sock", connection)
        self._socket.settimeout(timeout)
        if self._socket.family != socket.AF_UNIX:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = self._socket.makefile("rb")

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def frames(self) -> Iterator[tuple[bool, bytes]]:
        """Each piece of output, and whether it came from stderr."""
        while len(header := self._reader.read(_FRAME_HEADER.size)) == _FRAME_HEADER.size:
            stream, size = _FRAME_HEADER.unpack(header)
            yield stream == _STDERR, self._reader.read(size)

    def close(self) -> None:
        with suppress(OSError):  # the other end may have closed already
            self._socket.shutdown(socket.SHUT_RDWR)
        self._reader.close()
        self._connection._response.close()
        self._socket.close()


class DockerBox:
    """A container. Its main process, the keeper, counts and kills what commands leave running."""

    def __init__(
        self, sandbox: Sandbox, api: docker.APIClient, container: str, keeper: Attachment, resources: Resources
    ) -> None:
        self._sandbox = sandbox
        self._api = api
        self._container = container
        self._keeper = keeper
        self._resources = resources
        self._state: list[str] = []  # the keeper's last reply
        self._downloads: dict[str, IO[bytes]] = {}  # kept until the next command

    def close(self) -> None:
        while self._downloads:
            self._downloads.popitem()[1].close()

    def run(
        self,
        command: Sequence[str],
        seconds: float,
        variables: Mapping[str, str] = {},
        link: Link | None = None,
        prelude: str = "",
    ) -> Exit:
        command, variables = launched(command, variables, prelude)
        with engine_errors("run a command"), ExitStack() as running:
            self.close()
            earlier = cgroup_counts(self._order("count"))
            cpus = _processors(self._api)
            cpu = CpuWait(min(self._resources.cpus or cpus, cpus), Sample.of(self._state))
            disk = DiskWatch(self._resources.disk, self._size, lambda: "disk full" in self._state)
            relay = self._start_relay(link, running) if link else None

            def exceeded() -> Limit | None:
                limit = cgroup_limit(cgroup_counts(self._order("count")), earlier, self._resources.memory)
                if relay and not relay.is_alive and not limit:
                    raise ConnectionError("the relay to the model gateway was lost")
                return limit

            # Ends the command even if this machine drops off the network without a word. Its clock can stand still.
            backstop = ["/usr/bin/timeout", "-s", "KILL", str(int(seconds) + _DAY)]
            execution, attachment = self._start([*backstop, *command], USER_ID, variables, running)
            supervisor = Supervisor(seconds, self._resources.output, link, bool(prelude))
            drained = threading.Event()
            threading.Thread(target=_pump, args=(attachment, supervisor, drained), daemon=True).start()
            supervisor.start()
            attachment.send(b"\n")
            try:
                limit = supervisor.watch(drained.wait, exceeded, disk, cpu, lambda: Sample.of(self._state))
                status = None if limit else self._status(execution)
            finally:
                self._order("kill")
            drained.wait(10)
            return supervisor.exit(status, limit)

    def _start(
        self, command: Sequence[str], user: int, variables: Mapping[str, str], running: ExitStack
    ) -> tuple[str, Attachment]:
        """The command waits for a line. The SDK would lose output that came together with the response's headers."""
        # The relay goes on reading its input.
        gate = 'read -r _; umask 022; exec "$@"' + (" </dev/null" if user == USER_ID else "")
        execution = self._api.exec_create(
            self._container,
            ["/bin/sh", "-c", gate, "sh", *command],
            stdin=True,
            user=f"{user}:{user}",
            workdir=WORKSPACE if user == USER_ID else "/",
            environment={**BASE_VARIABLES, **variables},
        )["Id"]
        return execution, running.enter_context(closing(Attachment(self._api.exec_start(execution, socket=True), None)))

    def _start_relay(self, link: Link, running: ExitStack) -> RelayEnd:
        # As another user, so that an agent's `pkill python` does not cut it off from its model.
        _, attachment = self._start(helper_command(self._sandbox.system, "relay.py"), _NOBODY, {}, running)
        attachment.send(b"\n")
        return RelayEnd(link, (data for is_stderr, data in attachment.frames() if not is_stderr), attachment.send)

    def open_root(self) -> None:
        with engine_errors("prepare a container"):
            self._order("open")

    def _size(self) -> int:
        listed = self._api.containers(size=True, filters={"id": self._container})
        return sum(container.get("SizeRw", 0) for container in listed)

    def _status(self, execution: str) -> int:
        for _ in range(200):
            state = self._api.exec_inspect(execution)
            if not state["Running"] and state["ExitCode"] is not None:
                return int(state["ExitCode"])
            time.sleep(0.05)
        raise ConnectionError("the connection to a running command was lost")

    def _order(self, order: str) -> list[str]:
        self._keeper.send(f"{order}\n".encode())
        reply = b""
        for _, data in self._keeper.frames():
            reply += data
            if reply.endswith(b"\n---\n"):
                self._state = reply.decode(errors="replace").split("\n")
                return self._state
        raise Killed("The container was stopped from outside.")

    def read(self, folder: str, wanted: FileFilter = everything) -> Iterator[File]:
        with engine_errors("copy files out of a container"):
            if folder not in self._downloads:
                self._downloads[folder] = spool = tempfile.TemporaryFile()  # noqa: SIM115
                if not self._pack(folder, spool):
                    spool.seek(0)
                    spool.truncate()
                    spool.writelines(self._api.get_archive(self._container, folder)[0])
            self._downloads[folder].seek(0)
            yield from read_tar(self._downloads[folder], wanted)

    def _pack(self, folder: str, spool: IO[bytes]) -> bool:
        """Much quicker than the engine's copy, but it fails if the image has no tar or a file is closed to others."""
        end, tail = secrets.token_hex(16), b""
        self._keeper.send(f"pack {folder} {end}\n".encode())
        for _, data in self._keeper.frames():
            spool.write(data)  # what follows an archive's end is never read
            tail = (tail + data)[-len(end) - 3 :]
            if tail.startswith(end.encode()) and len(tail) == len(end) + 3:
                return tail.endswith(b"000")
        raise Killed("The container was stopped from outside.")


@contextmanager
def engine_errors(action: str) -> Iterator[None]:
    """Reports the engine's errors as the sandbox's. `action` completes "Docker could not ..."."""
    try:
        yield
    except (DockerException, OSError, tarfile.TarError) as error:
        cause = error.explanation if isinstance(error, APIError) else error
        raise SandboxError(f"Docker could not {action}: {cause}") from error


@cache
def _processors(api: docker.APIClient) -> int:
    return int(api.info()["NCPU"])


def _pump(attachment: Attachment, supervisor: Supervisor, drained: threading.Event) -> None:
    # A broken connection is reported by the thread that asks for the exit status.
    with suppress(OSError, ValueError):
        for is_stderr, data in attachment.frames():
            supervisor.record(is_stderr, data)
    drained.set()
