"""The cache, and who is using it. Locks tell a live twoarm's files from those that a killed one left."""

import atexit
import fcntl
import os
import secrets
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

import platformdirs

_PREFIX = "twoarm-"
_first_use = threading.Lock()


def cache_folder(name: str) -> Path:
    """A folder whose content can be rebuilt. Only its owner may enter: it holds private code."""
    root = Path(os.environ.get("TWOARM_CACHE") or platformdirs.user_cache_dir("twoarm")).resolve()
    root.mkdir(parents=True, exist_ok=True)
    (root / name).mkdir(mode=0o700, exist_ok=True)
    return root / name


def own_folder() -> Path:
    """This process's scratch folder. Its name also marks the process's containers and cgroups."""
    with _first_use:
        return _claim(cache_folder("running"))[0]


@cache
def _claim(running: Path) -> tuple[Path, IO[bytes]]:
    folder = running / f"{_PREFIX}{secrets.token_hex(6)}"
    # Under the gate, so that nobody sees the folder before it is locked.
    with _gate(running):
        folder.mkdir()
        held = (folder / "alive").open("wb")
        fcntl.flock(held, fcntl.LOCK_EX)
    atexit.register(_leave, folder, held)
    return folder, held


def _leave(folder: Path, held: IO[bytes]) -> None:
    remove_tree(folder)
    held.close()


@contextmanager
def _gate(running: Path) -> Iterator[None]:
    with (running / "gate").open("ab") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        yield


@contextmanager
def other_processes() -> Iterator[dict[Path, bool]]:
    """Each other twoarm's folder, and whether it is alive. No new one starts until this is left."""
    own = own_folder()
    with _gate(own.parent):
        yield {folder: _is_alive(folder) for folder in own.parent.glob(f"{_PREFIX}{'[0-9a-f]' * 12}") if folder != own}


def _is_alive(folder: Path) -> bool:
    with suppress(FileNotFoundError), (folder / "alive").open("rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def regain_access(folder: Path) -> None:
    """A box can take away its owner's permissions, which only root can ignore."""
    if os.geteuid() != 0:
        subprocess.run(["chmod", "-R", "u+rwX", folder], capture_output=True, check=False, start_new_session=True)


def remove_tree(folder: Path) -> None:
    regain_access(folder)
    # Unlike shutil, rm copes with folders nested to any depth.
    subprocess.run(["rm", "-rf", folder], capture_output=True, check=False, start_new_session=True)


def size_of(folder: Path) -> int:
    """Sparse files count in full, and every name as a block."""
    total, pending = 0, [str(folder)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                with suppress(OSError):  # it may be changing
                    total += max(4096, entry.stat(follow_symlinks=False).st_size)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
    return total
