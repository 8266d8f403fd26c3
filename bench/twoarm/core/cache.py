"""The cache, and who is using it. Locks tell a live twoarm's files from those that a killed one left."""

import atexit
import os
import secrets
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import platformdirs
from filelock import BaseFileLock, FileLock, Timeout

_PREFIX, _GATE, _ALIVE = "twoarm-", "gate", "alive"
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
        return _claim(cache_folder("running"))


@cache
def _claim(running: Path) -> Path:
    folder = running / f"{_PREFIX}{secrets.token_hex(6)}"
    alive = FileLock(folder / _ALIVE, thread_local=False)
    # Under the gate, so that nobody sees the folder before it is locked.
    with FileLock(running / _GATE):
        folder.mkdir()
        alive.acquire()
    atexit.register(_leave, folder, alive)
    return folder


def _leave(folder: Path, alive: BaseFileLock) -> None:
    remove_tree(folder)
    alive.release()


@contextmanager
def other_processes() -> Iterator[dict[Path, bool]]:
    """Each other twoarm's folder, and whether it is alive. No new one starts until this is left."""
    own = own_folder()
    with FileLock(own.parent / _GATE):
        yield {folder: _is_alive(folder) for folder in own.parent.glob(f"{_PREFIX}{'[0-9a-f]' * 12}") if folder != own}


def _is_alive(folder: Path) -> bool:
    try:
        with suppress(FileNotFoundError), FileLock(folder / _ALIVE, timeout=0):
            pass
    except Timeout:
        return True
    return False


def regain_access(*folders: Path) -> None:
    """Gives the owner back the permissions that a box may have taken away. Root needs none."""
    if os.geteuid() != 0:
        subprocess.run(["chmod", "-R", "u+rwX", *folders], capture_output=True, check=False, start_new_session=True)


def remove_tree(*folders: Path) -> None:
    regain_access(*folders)
    # Unlike shutil, rm copes with folders nested to any depth.
    subprocess.run(["rm", "-rf", *folders], capture_output=True, check=False, start_new_session=True)


def size_of(folder: Path) -> int:
    """The bytes in a folder. Sparse files count in full, and every name as a block."""
    total, pending = 0, [str(folder)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                with suppress(OSError):  # it may be changing
                    total += max(4096, entry.stat(follow_symlinks=False).st_size)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
    return total
