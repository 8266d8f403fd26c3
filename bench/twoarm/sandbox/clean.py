"""Removes what killed runs left, and the parts of the cache that were used longest ago."""

import os
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from twoarm.core.cache import cache_folder, other_processes, own_folder, remove_tree, size_of
from twoarm.core.errors import BadInput, Unfinished
from twoarm.core.settings_file import to_bytes
from twoarm.core.work import doing
from twoarm.sandbox.store import Store

_DEFAULT_SIZE = "20GB"
_TRIM_SECONDS = 300  # between two looks, since a large cache takes seconds to measure
_stores_in_use: list[Store] = []  # by this process
_lock = threading.Lock()

# The cache's other folders, and the names that twoarm gives to what it keeps in them.
_SHELVES = {
    "answers": r"[0-9a-f]{32}\.(json|began)",
    "bytecode": r"[0-9a-f]{32}",  # left by earlier releases
    "downloads": r"go",
    "mirrors": r"sha(1|256)",
    "programs": r"go-\d[\w.]*(?<!\.lock)",
}


class _Shelf:
    def __init__(self, name: str) -> None:
        self._folder, self._names = cache_folder(name), re.compile(_SHELVES[name])

    def sizes(self) -> dict[str, int]:
        paths = [path for path in self._folder.iterdir() if self._names.fullmatch(path.name)]
        return {path.name: size_of(path) if path.is_dir() else path.lstat().st_size for path in paths}

    def last_used(self, name: str) -> float:
        return (self._folder / name).lstat().st_mtime

    def evict(self, name: str) -> None:
        # Moved away first, so that a half-removed one is never used.
        remove_tree((self._folder / name).rename(own_folder() / "removed"))


@dataclass(frozen=True)
class Cleaned:
    """What `clean` did."""

    dead_runs: int
    removed: int
    freed_bytes: int
    kept_bytes: int
    is_in_use: bool


def sweep(stores: Sequence[Store]) -> int:
    """Removes what dead runs left, and returns their number. It touches nothing of a twoarm that is still running."""
    with other_processes() as others:
        dead = [folder for folder, is_alive in others.items() if not is_alive]
    for folder in dead:
        for store in stores:
            store.remove_leftovers(folder.name)
        remove_tree(folder)
    return len(dead)


def clean(stores: Sequence[Store], most_bytes: int, only_own: bool = False) -> Cleaned:
    """Sweeps, and then shrinks the cache to `most_bytes` unless another twoarm is using it.

    `only_own` spares the volumes that this cache has never used. In a shared engine they may be another user's.
    It also spares the mirrors, which a worker holds open for as long as it lives.
    """
    dead_runs = sweep(stores)
    with other_processes() as others:
        volumes = _measured(stores, only_own)
        total = kept = sum(size for _, _, size in volumes)
        removed = 0
        for store, name, size in sorted(volumes, key=lambda volume: volume[0].last_used(volume[1])):
            if (kept > most_bytes or not most_bytes) and not any(others.values()):
                store.evict(name)
                kept, removed = kept - size, removed + 1
    return Cleaned(dead_runs, removed, total - kept, kept, any(others.values()))


def _measured(stores: Sequence[Store], only_own: bool) -> list[tuple[Store | _Shelf, str, int]]:
    shelves = [_Shelf(name) for name in _SHELVES if name != "mirrors" or not only_own]
    places: list[Store | _Shelf] = [*stores, *shelves]
    volumes = [(store, name, size) for store in places for name, size in store.sizes().items()]
    return [(store, name, size) for store, name, size in volumes if store.last_used(name) or not only_own]


@contextmanager
def within_size(store: Store) -> Iterator[None]:
    """Sweeps before the block. After it, a cache that has grown is cleaned down to its size limit."""
    _size_limit()  # a wrong one is refused before the work
    sweep([store])
    with _lock:
        _stores_in_use.append(store)
    try:
        yield
    except Unfinished:  # perhaps for want of room
        store.temporary.remove_idle()
        trim(store)
        raise
    else:
        store.temporary.remove_idle()  # or they would push out what is to stay
        _remove_unwanted(store)
        trim(store)
    finally:
        with _lock:
            _stores_in_use.remove(store)
        store.temporary.remove_idle()


@doing("Removing the environments of rejected candidates")
def _remove_unwanted(store: Store) -> None:
    """Only once the work has ended, since the next candidate often needs what the last one did."""
    if store.unwanted:
        with _lock, suppress(Unfinished), other_processes() as others:
            if _stores_in_use == [store] and not any(others.values()):
                for volume in store.unwanted:
                    store.discard(volume)


def is_trim_due(store: Store) -> bool:
    """Whether long work should pause for `trim`. A pause leaves processors idle, so the cache is measured first."""
    if not store.is_too_large and store.grown_at is not None and time.monotonic() - store.grown_at >= _TRIM_SECONDS:
        store.grown_at = time.monotonic()
        with suppress(Unfinished, OSError):  # work goes on meanwhile, and may remove a volume
            store.is_too_large = sum(size for _, _, size in _measured([store], only_own=True)) > _size_limit()
    return store.is_too_large


def trim(store: Store) -> None:
    """Cleans a cache that has grown down to its size limit, unless others use it. The store may have no box open."""
    with _lock, suppress(Unfinished):  # it must not fail the work
        store.is_too_large = False
        if store.grown_at is not None and _stores_in_use == [store]:
            store.begin_anew()
            _trim(store, _size_limit())
        elif store.grown_at is not None:
            store.grown_at = time.monotonic()  # it is due again later


def _size_limit() -> int:
    try:
        return to_bytes(os.environ.get("TWOARM_CACHE_SIZE") or _DEFAULT_SIZE)
    except ValueError as error:
        raise BadInput(f"TWOARM_CACHE_SIZE: {error}.") from error


@doing("Trimming the cache")
def _trim(store: Store, most_bytes: int) -> None:
    last = store.note(f"limit {most_bytes}", "trimmed")
    with other_processes() as others:
        if any(others.values()) or (last.exists() and time.time() - last.stat().st_mtime < _TRIM_SECONDS):
            return
    began = time.monotonic()
    clean([store], most_bytes, only_own=True)
    if time.monotonic() - began > 1:
        last.touch()
