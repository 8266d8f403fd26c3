"""Files in transit between git, sandboxes and archives. They never touch a disk on the way."""

import hashlib
import io
import os
import stat
import tarfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import accumulate
from pathlib import Path
from typing import IO

from twoarm.core.errors import BadInput

LONGEST_PATH = 2048  # in bytes; the system cannot open a path much longer
_LITTER = {"__pycache__", ".DS_Store", ".git"}
FileFilter = Callable[[str, int], bool]  # given a path and a size, says whether to load the file


class Mode(StrEnum):
    """The three kinds of file that git records, by git's own numbers."""

    REGULAR = "100644"
    EXECUTABLE = "100755"
    SYMLINK = "120000"

    @classmethod
    def of_permissions(cls, permissions: int) -> "Mode":
        return cls.EXECUTABLE if permissions & 0o100 else cls.REGULAR

    @property
    def permissions(self) -> int:
        return 0o644 if self is Mode.REGULAR else 0o755


@dataclass(frozen=True)
class File:
    path: str
    content: bytes  # a symlink's content is its target
    mode: Mode = Mode.REGULAR


def everything(path: str, size: int) -> bool:
    return True


def is_litter(path: str) -> bool:
    """Whether a tool or the system left it in a folder of the user's."""
    return not _LITTER.isdisjoint(path.split("/"))


def is_inside(path: str, folder: str) -> bool:
    """Whether a path lies in the folder, which is empty for the top."""
    return not folder or path.startswith(f"{folder}/")


def parent_folders(path: str) -> list[str]:
    """`a/b/c` gives `a` and `a/b`."""
    return list(accumulate(path.split("/")[:-1], "{}/{}".format))


def folders_of(paths: Iterable[str]) -> set[str]:
    """Every folder that holds one of the paths, at any depth."""
    nearest = {path[: path.rfind("/") + 1] for path in paths}
    return {folder for path in nearest for folder in parent_folders(path)}


def read_folder(root: Path, wanted: FileFilter = everything) -> Iterator[File]:
    """A folder's files. Symlinks are returned, never followed. Sockets, pipes and devices are passed over."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        for entry in sorted(os.scandir(root / prefix), key=lambda entry: entry.name):
            path = prefix + entry.name
            if entry.is_symlink():
                if wanted(path, 0):
                    yield read_file(root, path)
            elif entry.is_dir():
                if len(os.fsencode(path)) <= LONGEST_PATH:
                    pending.append(f"{path}/")
            elif entry.is_file() and wanted(path, entry.stat().st_size):
                yield read_file(root, path)


def read_limited(root: Path, megabytes: int, purpose: str, wanted: FileFilter = everything) -> list[File]:
    """The wanted files of a folder that the user named, unless they are too large for the `purpose`."""
    total = 0

    def counting(path: str, size: int) -> bool:
        nonlocal total
        if not wanted(path, size):
            return False
        total += size
        if total > megabytes * 1024**2:
            limit = f"{megabytes} MB" if megabytes % 1024 else f"{megabytes // 1024} GB"
            raise BadInput(f"{root} holds more than {limit}, which is the limit for {purpose}.")
        return True

    return list(read_folder(root, counting))


def read_file(root: Path, path: str) -> File:
    """A regular file or a symlink."""
    permissions = os.lstat(place := f"{root}/{path}").st_mode
    if stat.S_ISLNK(permissions):
        return File(path, os.fsencode(os.readlink(place)), Mode.SYMLINK)
    with open(place, "rb", buffering=0) as stream:
        return File(path, stream.readall(), Mode.of_permissions(permissions))


def write_folder(root: Path, files: Iterable[File], owner: int | None = None, existing: Iterable[str] = ()) -> None:
    """Adds files to a folder in which only the `existing` folders lie on their way. The user's umask has no effect."""

    def finish(path: Path | str, permissions: int | None) -> None:
        if permissions:
            os.chmod(path, permissions)
        if owner is not None:
            os.lchown(path, owner, owner)

    root.mkdir(parents=True, exist_ok=True)
    finish(root, 0o755)
    made = set(existing)
    for file in files:
        for folder in parent_folders(file.path):
            if folder not in made:
                # Fails on an existing name, so nothing is ever written through a symlink.
                (root / folder).mkdir()
                finish(root / folder, 0o755)
                made.add(folder)
        target = f"{root}/{file.path}"
        if file.mode is Mode.SYMLINK:
            os.symlink(file.content, target)
            finish(target, None)
        else:
            with open(target, "xb") as stream:
                stream.write(file.content)
            finish(target, file.mode.permissions)


def add_to_tar(archive: tarfile.TarFile, root: str, files: Iterable[File], owner: int = 0) -> None:
    """Adds a folder named `root` with these files. The same files always give the same bytes."""

    def member(path: str, kind: bytes, permissions: int) -> tarfile.TarInfo:
        info = tarfile.TarInfo(f"{root}/{path}".strip("/"))
        info.type, info.mode, info.uid, info.gid = kind, permissions, owner, owner
        # Fixed, so that archives are reproducible, and after 1980, which zip files require.
        info.mtime = 946684800
        return info

    archive.addfile(member("", tarfile.DIRTYPE, 0o755))
    made: set[str] = set()
    for file in files:
        for folder in parent_folders(file.path):
            if folder not in made:
                archive.addfile(member(folder, tarfile.DIRTYPE, 0o755))
                made.add(folder)
        if file.mode is Mode.SYMLINK:
            link = member(file.path, tarfile.SYMTYPE, 0o777)
            link.linkname = os.fsdecode(file.content)
            archive.addfile(link)
        else:
            regular = member(file.path, tarfile.REGTYPE, file.mode.permissions)
            regular.size = len(file.content)
            archive.addfile(regular, io.BytesIO(file.content))


def read_tar(stream: IO[bytes], wanted: FileFilter = everything) -> Iterator[File]:
    """The files of an archive that holds one folder, relative to that folder."""
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        sizes: dict[str, int] = {}
        for member in archive:
            path = member.name.partition("/")[2]
            sizes[member.name] = sizes[member.linkname] if member.islnk() else member.size
            if member.issym():
                if wanted(path, 0):
                    yield File(path, os.fsencode(member.linkname), Mode.SYMLINK)
            elif (member.isfile() or member.islnk()) and wanted(path, sizes[member.name]):
                content = archive.extractfile(member)
                if content:
                    yield File(path, content.read(), Mode.of_permissions(member.mode))


def pack(files: Iterable[File]) -> bytes:
    """The files as a tar archive, which `unpack` reads."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:") as archive:
        add_to_tar(archive, "files", sorted(files, key=lambda file: file.path))
    return buffer.getvalue()


def unpack(archive: bytes) -> list[File]:
    return list(read_tar(io.BytesIO(archive)))


def fingerprint(files: Iterable[File]) -> dict[str, str]:
    """Each file's mode and SHA-256, by its path."""
    return {file.path: f"{file.mode} {hashlib.sha256(file.content).hexdigest()}" for file in files}
