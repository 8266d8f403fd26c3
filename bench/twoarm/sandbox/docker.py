"""Boxes made with Docker. Everything passes through the engine's API, so the engine may be anywhere."""

import io
import json
import os
import re
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from docker.errors import BuildError, DockerException, ImageNotFound
from docker.models.images import Image
from docker.types import LogConfig, Mount

from twoarm.core.cache import own_folder
from twoarm.core.errors import BadInput
from twoarm.core.files import File, add_to_tar, fingerprint, read_limited
from twoarm.core.storage import digest
from twoarm.core.work import Progress
from twoarm.sandbox.capacity import Capacity
from twoarm.sandbox.docker_box import KEEPER, Attachment, DockerBox, engine_errors
from twoarm.sandbox.docker_store import API_SECONDS, LABEL, DockerStore
from twoarm.sandbox.installed import DESCRIBE_PYTHON, TOOLS, InstalledPackages, find_command, survey_in, system_name
from twoarm.sandbox.interface import (
    HOSTNAME,
    USER_ID,
    Box,
    BoxSpec,
    Platform,
    Sandbox,
    SandboxError,
    System,
)
from twoarm.sandbox.memo import remembered

_MAX_CONTEXT_MEGABYTES = 1024
_TAG_BEFORE_DIGEST = re.compile(r":[\w.-]+(?=@)")  # a digest is pulled without it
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


class Docker(Sandbox):
    """The back end that runs each box as a container of one image."""

    store: DockerStore

    def __init__(self, image: str | Path, progress: Progress) -> None:
        store = DockerStore()
        super().__init__(store, Capacity(store.engine["NCPU"], store.engine["MemTotal"]))
        self._image = obtain_image(self.store, image, progress)

    def _inspect(self) -> System:
        command = ["sh", "-c", _SURVEY, "sh", DESCRIBE_PYTHON, *TOOLS]

        def describe(box: Box) -> str:
            if not (result := box.run(command, 600)).ok:
                raise SandboxError(f"The image lacks a shell or basic commands: {result.summary()}")
            return os.fsdecode(result.stdout)

        survey = self._ask(command, describe)
        rows = [line.partition(" ")[::2] for line in survey.splitlines()]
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
            version=f"Docker {self.store.engine['ServerVersion']}",
            limits_by="cgroups",
            path=facts["PATH"],
            pythons=dict(value.partition(" ")[::2] for key, value in reversed(rows) if key == "python"),
            missing_tools=[value for key, value in rows if key == "missing"],
        )

    @cached_property
    def _packages(self) -> InstalledPackages:
        command = find_command(["/"])
        return InstalledPackages(self._ask(command, lambda box: json.dumps(survey_in(box, command))))

    def _ask(self, command: Sequence[str], answer: Callable[[Box], str]) -> str:
        """An image's id is a digest of its content, so an answer about it holds for good."""

        def run() -> tuple[str, list[str]]:
            with self._open(BoxSpec(), hidden=[]) as box:
                return answer(box), []

        return remembered((self._image.id, command), run)

    @contextmanager
    def open(self, spec: BoxSpec) -> Iterator[Box]:
        if not (self.store.engine.get("MemoryLimit") and self.store.engine.get("PidsLimit")):
            raise SandboxError("This Docker engine cannot limit memory and processes. Enable its cgroups.")
        with self._first_use:
            hidden = self._packages.to_hide(spec.hidden_modules)
        with self._open(spec, [*hidden, *(path for mount in spec.mounts for path in mount.hidden)]) as box:
            yield box

    @contextmanager
    def _open(self, spec: BoxSpec, hidden: Sequence[str]) -> Iterator[Box]:
        api = self.store.client.api
        with ExitStack() as cleanup:
            with engine_errors("start a container"):
                container = self._create(spec, hidden)
                cleanup.callback(self.store.remove_container, container)
                self._upload(container, spec)
                streams = {"stdin": 1, "stdout": 1, "stream": 1}
                keeper = Attachment(api.attach_socket(container, streams), API_SECONDS)
                cleanup.enter_context(closing(keeper))
                api.start(container)
            yield cleanup.enter_context(closing(DockerBox(self, api, container, keeper, spec.resources)))

    def _create(self, spec: BoxSpec, hidden: Sequence[str]) -> str:
        api, resources = self.store.client.api, spec.resources
        for mount in spec.mounts:
            if mount.writable:
                self.store.create(mount.volume)
            elif not self.store.exists(mount.volume):
                # Docker would quietly mount an empty one.
                raise SandboxError(f"The volume {self.store.name(mount.volume)} was removed while twoarm was running.")
        host = api.create_host_config(
            auto_remove=True,
            init=True,
            # An engine with no bridge, or an index on the engine's own loopback, needs the host's network.
            network_mode="host" if spec.network else "none",
            extra_hosts=None if spec.network else dict.fromkeys([HOSTNAME, *spec.hosts], "127.0.0.1"),
            cap_drop=["ALL"],
            cap_add=["KILL"],
            security_opt=["no-new-privileges"],
            mem_limit=resources.memory,
            memswap_limit=resources.memory,
            pids_limit=resources.processes,
            nano_cpus=min(resources.cpus, self.store.engine["NCPU"]) * 10**9 if resources.cpus else None,
            binds=[f"{self.store.name(m.volume)}:{m.path}:{'rw' if m.writable else 'ro'},nocopy" for m in spec.mounts],
            tmpfs={path.rstrip("/"): "ro" for path in hidden if path.endswith("/")},
            mounts=[Mount(path, "/dev/null", "bind", read_only=True) for path in hidden if not path.endswith("/")],
            log_config=LogConfig(type="none"),
        )
        created = api.create_container(
            self._image.id or "",
            entrypoint=["sh", "-c", KEEPER],
            user="0:0",
            hostname=HOSTNAME,
            # It still gets a loopback of its own. The engine's set-up of no network would double the time to start.
            network_disabled=not spec.network,
            stdin_open=True,
            healthcheck={"test": ["NONE"]},
            labels={LABEL: own_folder().name},
            host_config=host,
            use_config_proxy=False,
        )
        return str(created["Id"])

    def _upload(self, container: str, spec: BoxSpec) -> None:
        with tempfile.TemporaryFile() as spool:
            with tarfile.open(fileobj=spool, mode="w:") as archive:
                add_to_tar(archive, "/etc", spec.etc_files())
                for path, files in spec.writable_folders().items():
                    add_to_tar(archive, path, files, USER_ID)
            spool.seek(0)
            self.store.client.api.put_archive(container, "/", spool)


def obtain_image(store: DockerStore, source: str | Path, progress: Progress) -> Image:
    """The image of that name, pulled if need be, or the one that a Dockerfile builds."""
    context = _context(source) if isinstance(source, Path) else []
    name = f"twoarm-built:{digest(source.name, fingerprint(context))[:20]}" if isinstance(source, Path) else source
    with engine_errors(f"look up the image {name}"), suppress(ImageNotFound):
        return _local(store, name)
    if isinstance(source, Path):
        progress.note(f"Building an image from {source}.")
        return _build(store, source, context, name)
    progress.note(f"Pulling the image {name}.")
    try:
        store.client.images.pull(_TAG_BEFORE_DIGEST.sub("", name))
        return _local(store, name)
    except (DockerException, OSError) as error:
        raise SandboxError(
            f"The engine does not have the image {name}, and could not pull it. Set `image` in "
            f"study.yaml, or TWOARM_IMAGE, to one that it has, with Python, git and make. ({error})"
        ) from error


def at_digest(name: str, frozen: str, progress: Progress) -> str:
    """NAME@DIGEST if that image can be had, and else the name, which may show as drift."""
    if "@" in name or name.startswith("sha256:"):  # the user has chosen an exact one
        return name
    with suppress(SandboxError):
        obtain_image(DockerStore(), f"{name}@{frozen}", progress)
        return f"{name}@{frozen}"
    return name


def _local(store: DockerStore, name: str) -> Image:
    """An image that the engine has. A digest is found under any name, and as the id of an image from no registry."""
    if not (wanted := name.partition("@")[2]):
        return store.client.images.get(name)
    for row in store.client.api.images(all=True):
        if wanted in (row["Id"], *(each.partition("@")[2] for each in row.get("RepoDigests") or ())):
            image = store.client.images.get(row["Id"])
            image.attrs["RepoDigests"] = [name]  # it gains another with each registry that it is pushed to
            return image
    raise ImageNotFound(name)


def _context(dockerfile: Path) -> list[File]:
    """The Dockerfile's folder, unless that is the study or a repository: the image could then hold the fix."""
    if not dockerfile.is_file():
        raise BadInput(f"`dockerfile` names {dockerfile}, which is not a file. Its path is relative to the study.")
    folder = dockerfile.parent.resolve()
    if (folder / "study.yaml").exists() or (folder / ".git").exists():
        return [File(dockerfile.name, dockerfile.read_bytes())]
    return read_limited(folder, _MAX_CONTEXT_MEGABYTES, "a Dockerfile's folder")


def _build(store: DockerStore, dockerfile: Path, context: list[File], name: str) -> Image:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:") as archive:
        add_to_tar(archive, ".", context)
    buffer.seek(0)
    try:
        return store.client.images.build(
            fileobj=buffer, custom_context=True, dockerfile=dockerfile.name, tag=name, network_mode="host", forcerm=True
        )[0]
    except (DockerException, OSError) as error:
        log = "".join(str(line.get("stream", "")) for line in error.build_log) if isinstance(error, BuildError) else ""
        raise BadInput(
            f"{dockerfile} could not be built: {error}\n{log[-1500:]}"
            "COPY reaches only the Dockerfile's own folder, and never the study or a repository's top."
        ) from error
