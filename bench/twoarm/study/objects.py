"""protocols/objects/: the study's own copy of the git objects that its frozen protocols need."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

from twoarm.core.errors import Refused
from twoarm.core.files import File, Mode, is_litter, read_folder
from twoarm.core.storage import Record, write_durably
from twoarm.repository.git import Repository, open_objects
from twoarm.repository.patterns import IgnoreFiles, is_ignore_file
from twoarm.study.study import SETTINGS_FILE, Study


class StoredObjects(Record):
    """What is stored for one lock. It is outside the hash, which already names each tree."""

    format: Literal[1] = 1
    hash_name: Literal["sha1", "sha256"]
    packs: tuple[str, ...]
    folders: Mapping[str, str]  # the tree of each layer's and runner's folder, by its path from the study
    image: str  # the name by which the frozen image was found


class ObjectStore:
    """The packs of a study's frozen trees, with a record of what each lock needs."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self.folder = study.protocols / "objects"
        self._packs = self.folder / "pack"

    def stored_for(self, lock_sha256: str) -> StoredObjects | None:
        path = self._record(lock_sha256)
        return StoredObjects.load(path) if path.exists() else None

    def open(self, hash_name: str) -> AbstractContextManager[Repository]:
        """A repository with nothing but the stored objects."""
        self.check()
        return open_objects([self.folder], hash_name)

    def check(self) -> None:
        """Raises if a pack or its index is missing or damaged. Each ends with the digest of its content."""
        listed = {name for record in self.folder.glob("*.json") for name in StoredObjects.load(record).packs}
        for name in sorted({*listed, *self._names()}):
            for path in (self._packs / f"{name}.pack", self._packs / f"{name}.idx"):
                content = path.read_bytes() if path.is_file() else b""
                algorithm = hashlib.sha256 if len(name.removeprefix("pack-")) == 64 else hashlib.sha1
                size = algorithm().digest_size
                if algorithm(content[:-size]).digest() != content[-size:]:
                    raise Refused(
                        f"{path} is {'damaged' if path.exists() else 'missing'}, and trials need it. Restore it from a "
                        f"backup. If the repository still has the tasks' commits, removing {self.folder} works too: "
                        "they are then stored again."
                    )

    def add(
        self,
        lock_sha256: str,
        repository: Repository,
        needed: Iterable[str],
        useful: Iterable[str],
        folders: Mapping[str, Sequence[File]],
    ) -> None:
        """Stores commits without their history: each that is `needed`, and as much as there is of the `useful`."""
        trees = {name: repository.tree_id(repository.store(files)) for name, files in folders.items()}
        objects = repository.objects([*needed, *trees.values()]) | repository.objects(useful, whole=False)
        with self.open(repository.hash_name) as stored:
            new = {name: objects[name] for name in stored.lacking(objects)}
        for file in repository.packs(new):
            write_durably(self._packs / file.path, file.content)
        held = StoredObjects.model_validate(
            {
                "hash_name": repository.hash_name,
                "packs": self._names(),
                "folders": trees,
                "image": self._study.settings.image,
            }
        )
        write_durably(self._record(lock_sha256), held.to_json())

    def unchanged_folders(self, lock_sha256: str) -> dict[str, tuple[File, ...]]:
        """The frozen files of each folder that nobody has changed, whatever copying the study has done to it."""
        held = self.stored_for(lock_sha256)
        if not held or not held.folders:
            return {}
        with self.open(held.hash_name) as stored:
            frozen = {name: tuple(stored.files(stored.tree(tree))) for name, tree in held.folders.items()}
        return {name: files for name, files in frozen.items() if _is_copy(self._study.root, name, files)}

    def _names(self) -> list[str]:
        return sorted(path.stem for path in self._packs.glob("pack-*.idx"))

    def _record(self, lock_sha256: str) -> Path:
        return self.folder / f"{lock_sha256[:16]}.json"


def _is_copy(root: Path, name: str, frozen: Sequence[File]) -> bool:
    """A clone or a copy may lose modes, links, line ends, ignored files and all that lay outside the study."""
    folder = root / name
    if not folder.is_dir():
        return not folder.resolve().is_relative_to(root.resolve())
    paths = {file.path for file in frozen}
    if any(read_folder(folder, lambda path, _: path not in paths and not is_litter(path))):
        return False
    ignored = IgnoreFiles({f.path: f.content.decode(errors="replace") for f in frozen if is_ignore_file(f.path)})
    has_modes = _mode(root / SETTINGS_FILE) is Mode.REGULAR  # some file systems call every file executable

    def is_kept(file: File) -> bool:
        place = folder / file.path
        if file.mode is Mode.SYMLINK and place.is_symlink():
            return os.path.realpath(place) == os.path.realpath(place.parent / os.fsdecode(file.content))
        if not place.is_file():
            return place.is_symlink() or file.path in ignored
        if has_modes and (file.mode, _mode(place)) == (Mode.REGULAR, Mode.EXECUTABLE):
            return False
        return place.read_bytes().replace(b"\r\n", b"\n") in _contents(place, file)

    return all(map(is_kept, frozen))


def _contents(place: Path, file: File) -> Iterator[bytes]:
    """What a copy of the file may hold. A link becomes its target's name, or its target."""
    yield file.content.replace(b"\r\n", b"\n")
    if file.mode is Mode.SYMLINK and (target := place.parent / os.fsdecode(file.content)).is_file():
        yield target.read_bytes().replace(b"\r\n", b"\n")


def _mode(path: Path) -> Mode:
    return Mode.of_permissions(path.stat().st_mode)
