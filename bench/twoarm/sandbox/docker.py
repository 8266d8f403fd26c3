"""Boxes made with Docker. Everything passes through the engine's API, so the engine may be anywhere."""

import tarfile
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property

import docker
from docker.errors import APIError, DockerException, ImageNotFound, NotFound
from docker.models.images import Image
from docker.types import LogConfig

from twoarm.core.files import File, Wanted, add_to_tar, everything, read_tar
from twoarm.core.work import Progress
from twoarm.sandbox.docker_stream import Attachment
from twoarm.sandbox.installed import DESCRIBE_PYTHON, TOOLS, InstalledPackages, find_command, system_name
from twoarm.sandbox.interface import (
    ACCOUNTS,
    BASE_VARIABLES,
    HOSTNAME,
    USER_ID,
    WORKSPACE,
    Box,
    BoxSpec,
    Exit,
    Limit,
    Platform,
    Resources,
    Sandbox,
    SandboxError,
    System,
)
from twoarm.sandbox.supervision import Supervisor, limit_hits

LABEL = "twoarm"
_API_SECONDS = 300
# The container's main process. It belongs to root, so commands cannot touch it, and it uses only
# shell built-ins, so it works when no process can be started. When twoarm dies its input closes,
# which ends and removes the container.
_KEEPER = """
show() {
  for file; do [ -r $file ] && while read -r line; do echo "$line"; done <$file; done
  echo ---
}
cd /sys/fs/cgroup
while read -r order; do
  [ "$order" = kill ] && while kill -9 -1 2>/dev/null; do :; done
  show memory.events memory/memory.oom_control
  show pids.events pids/pids.events
done
"""
# Waits for a line, because the SDK loses output that arrives together with the response's headers.
_START = ["sh", "-c", 'read -r _; umask 022; exec "$@" </dev/null', "sh"]
_SURVEY = """
. /etc/os-release; echo "ID $ID"; echo "VERSION_ID $VERSION_ID"; echo "machine $(uname -m)"; echo "PATH $PATH"
describe=$1; shift
for tool; do command -v $tool >/dev/null || echo "missing $tool"; done
IFS=:
for folder in $PATH; do for python in $folder/python3 $folder/python3.[0-9] $folder/python3.[0-9][0-9]; do
  found=$("$python" -I -S -c "$describe" 2>/dev/null) && echo "python $found"
done; done
true
"""


@contextmanager
def _engine_errors(action: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, OSError, tarfile.TarError) as error:
        cause = error.explanation if isinstance(error, APIError) else error
        raise SandboxError(f"Docker could not {action}: {cause}") from error


class Docker(Sandbox):
    def __init__(self, image: str, progress: Progress | None = None) -> None:
        super().__init__()
        try:
            self.client = docker.from_env(timeout=_API_SECONDS, max_pool_size=64)
            self._engine = self.client.info()
        except (DockerException, OSError) as error:
            raise SandboxError(f"No Docker engine answers. Start one, or point DOCKER_HOST at it. ({error})") from error
        self._image = self._find_image(image, progress or Progress())

    def _find_image(self, name: str, progress: Progress) -> Image:
        with _engine_errors(f"look up the image {name}"), suppress(ImageNotFound):
            return self.client.images.get(name)
        progress.note(f"Pulling the image {name}.")
        try:
            return self.client.images.pull(name)
        except (DockerException, OSError) as error:
            raise SandboxError(
                f"The engine does not have the image {name}, and could not pull it. Set `image` in "
                "study.yaml, or TWOARM_IMAGE, to one that it has, with Python, git "
                f"and make. ({error})"
            ) from error

    def _inspect(self) -> System:
        with self._open(BoxSpec(), hidden=[]) as box:
            survey = box.run(["sh", "-c", _SURVEY, "sh", DESCRIBE_PYTHON, *TOOLS], 120)
        if not survey.ok:
            raise SandboxError(f"The image lacks a shell or basic commands: {survey.summary()}")
        rows = [line.partition(" ")[::2] for line in survey.stdout.decode().splitlines()]
        facts = dict(rows)
        # A registry's digest, unlike an image's id, is the same on every engine and can be pulled.
        digests = sorted(name.partition("@")[2] for name in self._image.attrs.get("RepoDigests") or [])
        return System(
            platform=Platform(
                sandbox="docker",
                system=system_name(facts),
                architecture=facts["machine"],
                image=digests[0] if digests else self._image.id,
            ),
            version=f"Docker {self._engine['ServerVersion']}",
            limits_by="cgroups",
            path=facts["PATH"],
            pythons=dict(value.partition(" ")[::2] for key, value in reversed(rows) if key == "python"),
            missing_tools=[value for key, value in rows if key == "missing"],
        )

    @cached_property
    def _packages(self) -> InstalledPackages:
        with self._open(BoxSpec(), hidden=[]) as box:
            listing = box.run(find_command(["/"]), 600)
        # Status 1 means that some folders were unreadable, and those are closed to every box.
        if listing.status not in (0, 1):
            raise SandboxError(f"The image's files could not be listed: {listing.summary()}")
        return InstalledPackages(listing.stdout)

    @contextmanager
    def open(self, spec: BoxSpec) -> Iterator[Box]:
        if not (self._engine.get("MemoryLimit") and self._engine.get("PidsLimit")):
            raise SandboxError("This Docker engine cannot limit memory and processes. Enable its cgroups.")
        with self._first_use:
            hidden = self._packages.folders_to_hide(spec.hidden_modules)
        with self._open(spec, hidden) as box:
            yield box

    @contextmanager
    def _open(self, spec: BoxSpec, hidden: Sequence[str]) -> Iterator["_DockerBox"]:
        api = self.client.api
        with ExitStack() as cleanup:
            with _engine_errors("start a container"):
                container = self._create(spec, hidden)
                cleanup.callback(self._remove_container, container)
                self._upload(container, spec)
                streams = {"stdin": 1, "stdout": 1, "stream": 1}
                keeper = Attachment(api.attach_socket(container, streams), _API_SECONDS)
                cleanup.enter_context(closing(keeper))
                api.start(container)
            yield _DockerBox(api, container, keeper, spec.resources)

    def _create(self, spec: BoxSpec, hidden: Sequence[str]) -> str:
        api, resources = self.client.api, spec.resources
        for mount in spec.mounts:
            if mount.writable:
                api.create_volume(_volume_name(mount.volume), labels={LABEL: "volume"})
            else:
                # Docker would quietly mount an empty volume in place of a pruned one.
                api.inspect_volume(_volume_name(mount.volume))
        host = api.create_host_config(
            auto_remove=True,
            init=True,
            # An engine with no bridge, or an index on the engine's own loopback, needs the host's network.
            network_mode="host" if spec.network else "none",
            extra_hosts=None if spec.network else {HOSTNAME: "127.0.0.1"},
            cap_drop=["ALL"],
            cap_add=["KILL"],
            security_opt=["no-new-privileges"],
            mem_limit=resources.memory,
            memswap_limit=resources.memory,
            pids_limit=resources.processes,
            nano_cpus=min(resources.cpus, self._engine["NCPU"]) * 10**9 if resources.cpus else None,
            binds=[f"{_volume_name(m.volume)}:{m.path}:{'rw' if m.writable else 'ro'},nocopy" for m in spec.mounts],
            tmpfs=dict.fromkeys(hidden, "ro"),
            log_config=LogConfig(type="none"),
        )
        created = api.create_container(
            self._image.id or "",
            entrypoint=["sh", "-c", _KEEPER],
            user="0:0",
            hostname=HOSTNAME,
            stdin_open=True,
            healthcheck={"test": ["NONE"]},
            labels={LABEL: "box"},
            host_config=host,
            use_config_proxy=False,
        )
        return str(created["Id"])

    def _upload(self, container: str, spec: BoxSpec) -> None:
        with tempfile.TemporaryFile() as spool:
            with tarfile.open(fileobj=spool, mode="w:") as archive:
                add_to_tar(archive, "/etc", ACCOUNTS)
                for path, files in spec.writable_folders().items():
                    add_to_tar(archive, path, files, USER_ID)
            spool.seek(0)
            self.client.api.put_archive(container, "/", spool)

    def _remove_container(self, container: str) -> None:
        # It may have removed itself. If the engine is down, it does so when the engine returns.
        with suppress(DockerException, OSError):
            self.client.api.remove_container(container, v=True, force=True)
        with suppress(DockerException, OSError):
            self.client.api.wait(container, timeout=_API_SECONDS, condition="removed")

    def _store(self) -> str:
        return str(self._engine["ID"])

    def _is_complete(self, volume: str) -> bool:
        with _engine_errors("look up a volume"), suppress(NotFound):
            return all(self.client.api.inspect_volume(_volume_name(v)) for v in (volume, f"{volume}.complete"))
        return False

    def _mark_complete(self, volume: str) -> None:
        with _engine_errors("make a volume"):
            self.client.api.create_volume(_volume_name(f"{volume}.complete"), labels={LABEL: "volume"})

    def remove_volume(self, volume: str) -> None:
        for name in (f"{volume}.complete", volume):
            with _engine_errors("remove a volume"), suppress(NotFound):
                self.client.api.remove_volume(_volume_name(name))


def _volume_name(volume: str) -> str:
    return f"twoarm-{volume}"


class _DockerBox:
    def __init__(self, api: docker.APIClient, container: str, keeper: Attachment, resources: Resources) -> None:
        self._api = api
        self._container = container
        self._keeper = keeper
        self._resources = resources

    def run(self, command: Sequence[str], seconds: float, variables: Mapping[str, str] = {}) -> Exit:
        with _engine_errors("run a command"):
            earlier_hits = self._order("count")

            def exceeded() -> Limit | None:
                hits = self._order("count")
                return next((limit for limit in hits if hits[limit] > earlier_hits[limit]), None)

            # `timeout` ends the command even if this machine drops off the network without a word.
            execution = self._api.exec_create(
                self._container,
                [*_START, "timeout", "-s", "KILL", str(int(seconds) + 60), *command],
                stdin=True,
                user=f"{USER_ID}:{USER_ID}",
                workdir=WORKSPACE,
                environment={**BASE_VARIABLES, **variables},
            )["Id"]
            with closing(Attachment(self._api.exec_start(execution, socket=True), None)) as attachment:
                supervisor = Supervisor(seconds, self._resources.output)
                drained = threading.Event()
                threading.Thread(target=_pump, args=(attachment, supervisor, drained), daemon=True).start()
                attachment.send(b"\n")
                try:
                    limit = supervisor.watch(drained.wait, exceeded)
                    status = None if limit else self._status(execution)
                finally:
                    self._order("kill")
                drained.wait(10)
            return supervisor.exit(status, limit)

    def _status(self, execution: str) -> int:
        for _ in range(200):
            state = self._api.exec_inspect(execution)
            if not state["Running"] and state["ExitCode"] is not None:
                return int(state["ExitCode"])
            time.sleep(0.05)
        raise ConnectionError("the connection to a running command was lost")

    def _order(self, order: str) -> dict[Limit, int]:
        self._keeper.send(f"{order}\n".encode())
        reply = ""
        for _, data in self._keeper.frames():
            reply += data.decode()
            if reply.count("---\n") == 2:
                memory_events, process_events, _ = reply.split("---\n")
                return limit_hits(memory_events, process_events)
        raise ConnectionError("the container was stopped from outside")

    def read(self, folder: str, wanted: Wanted = everything) -> Iterator[File]:
        with _engine_errors("copy files out of a container"), tempfile.TemporaryFile() as spool:
            spool.writelines(self._api.get_archive(self._container, folder)[0])
            spool.seek(0)
            yield from read_tar(spool, wanted)


def _pump(attachment: Attachment, supervisor: Supervisor, drained: threading.Event) -> None:
    # A broken connection is reported by the thread that asks for the exit status.
    with suppress(OSError, ValueError):
        for is_stderr, data in attachment.frames():
            supervisor.record(is_stderr, data)
    drained.set()
