"""Keeps a closed box's workspace, so that the next box for nearly the same tree writes only what differs."""

import os
import re
import stat
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from twoarm.core.cache import own_folder, remove_tree
from twoarm.core.files import folders_of, write_folder
from twoarm.sandbox.interface import Recyclable

_MOST_USES = 50  # since what is kept only grows
# Python's own, which follows from the source alone. What pytest or another import hook rewrites has a longer name.
_BYTECODE = re.compile(r"((?:.*/)?)__pycache__/([^/.]+)\.cpython-\d+\.pyc")


@dataclass
class _Spare:
    home: Path  # where it waits
    # Each file's version, and its ctime, which any change to the file moves and no program can set back.
    written: dict[str, tuple[Hashable, int]] = field(default_factory=dict)
    uses: int = 0


class SpareWorkspaces:
    """The workspaces that are waiting for another box. They are removed with this object."""

    def __init__(self, owner: int | None) -> None:
        self._owner = owner
        self._waiting: defaultdict[Hashable, list[_Spare]] = defaultdict(list)
        self._lock = threading.Lock()

    @contextmanager
    def lend(self, files: Recyclable, place: Path) -> Iterator[None]:
        """Puts the files in a new folder at `place`, and takes that away again unless there was an error."""
        with self._lock:
            waiting = self._waiting[files.kind]
            spare = waiting.pop() if waiting else self._new()
        spare.home.rename(place)
        intact, folders = _prune(place, spare, files)
        stale = [path for path in files.versions if path not in intact]
        write_folder(place, chain(files.load(stale), files.further), self._owner, folders)
        spare.written = intact | {
            path: (files.versions[path], os.lstat(f"{place}/{path}").st_ctime_ns) for path in stale
        }
        yield
        spare.uses += 1
        if spare.uses < _MOST_USES:
            place.chmod(0o755)
            place.rename(spare.home)
            with self._lock:
                waiting.append(spare)

    def _new(self) -> _Spare:
        spare = _Spare(Path(tempfile.mkdtemp(dir=own_folder())))
        weakref.finalize(spare, remove_tree, spare.home)
        return spare


def _prune(root: Path, spare: _Spare, files: Recyclable) -> tuple[dict[str, tuple[Hashable, int]], set[str]]:
    """Takes out all that is not wanted as it is. Returns the files and the folders that are left."""
    wanted_folders, trash = folders_of([*files.versions, *files.kept]), tempfile.mkdtemp(dir=root.parent)
    sources = (path.rpartition("/") for path in files.versions if files.keeps_bytecode and path.endswith(".py"))
    wanted_folders |= {f"{folder}{slash}__pycache__" for folder, slash, _ in sources}
    intact, folders, pending = dict[str, tuple[Hashable, int]](), set(), [""]
    while pending:
        prefix = pending.pop()
        for entry in list(os.scandir(root / prefix)):
            path, status = prefix + entry.name, entry.stat(follow_symlinks=False)
            if path in files.kept:
                continue
            if not stat.S_ISDIR(status.st_mode):
                if spare.written.get(path) == (files.versions.get(path), status.st_ctime_ns):
                    intact[path] = spare.written[path]
                elif not (files.keeps_bytecode and stat.S_ISREG(status.st_mode) and _source_of(path) in intact):
                    os.unlink(entry)
            elif path in wanted_folders and stat.S_IMODE(status.st_mode) == 0o755:
                folders.add(path)
                pending.append(f"{path}/")
            else:
                os.chmod(entry, 0o755)  # or only root could move it
                os.rename(entry, f"{trash}/{status.st_ino}")
    remove_tree(Path(trash))
    return intact, folders


def _source_of(path: str) -> str | None:
    """The file that this one is the bytecode of."""
    found = _BYTECODE.fullmatch(path)
    return f"{found[1]}{found[2]}.py" if found else None
