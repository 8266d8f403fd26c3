"""The image that Docker boxes start from: one that has a name, or one built from the study's Dockerfile."""

import io
import re
import tarfile
from contextlib import suppress
from pathlib import Path

from docker.errors import BuildError, DockerException, ImageNotFound
from docker.models.images import Image

from twoarm.core.errors import BadInput
from twoarm.core.files import File, add_to_tar, fingerprint, read_folder
from twoarm.core.storage import digest
from twoarm.core.work import Progress
from twoarm.sandbox.docker_box import engine_errors
from twoarm.sandbox.docker_store import DockerStore
from twoarm.sandbox.interface import SandboxError

_MAX_CONTEXT_BYTES = 1024**3
_TAG_BEFORE_DIGEST = re.compile(r":[\w.-]+(?=@)")  # a digest is pulled without it


def obtain_image(store: DockerStore, source: str | Path, progress: Progress) -> Image:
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
    """A digest is found under any name, and as an id: an image that came from no registry is frozen by that."""
    if not (wanted := name.partition("@")[2]):
        return store.client.images.get(name)
    for row in store.client.api.images(all=True):
        if wanted in (row["Id"], *(each.partition("@")[2] for each in row.get("RepoDigests") or ())):
            image = store.client.images.get(row["Id"])
            image.attrs["RepoDigests"] = [name]  # it gains another with each registry that it is pushed to
            return image
    raise ImageNotFound(name)


def _context(dockerfile: Path) -> list[File]:
    """Its folder, unless that is the study or a repository: the image would then be able to hold the fix."""
    if not dockerfile.is_file():
        raise BadInput(f"`dockerfile` names {dockerfile}, which is not a file. Its path is relative to the study.")
    folder = dockerfile.parent.resolve()
    if (folder / "study.yaml").exists() or (folder / ".git").exists():
        return [File(dockerfile.name, dockerfile.read_bytes())]
    size = 0

    def wanted(path: str, file_size: int) -> bool:
        nonlocal size
        size += file_size
        if size > _MAX_CONTEXT_BYTES:
            raise BadInput(f"{folder} holds more than 1 GB, which is the limit for a Dockerfile's folder.")
        return True

    return list(read_folder(folder, wanted))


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
