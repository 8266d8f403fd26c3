"""`twoarm clean`: removes what killed runs left, and the volumes that were used longest ago."""

from collections.abc import Sequence
from dataclasses import dataclass

from twoarm.core.cache import other_processes, remove_tree
from twoarm.sandbox.store import Store


@dataclass(frozen=True)
class Cleaned:
    dead_runs: int
    removed: int
    freed_bytes: int
    kept_bytes: int
    is_in_use: bool


def sweep(stores: Sequence[Store]) -> int:
    """Touches nothing of a twoarm that is still running."""
    with other_processes() as others:
        dead = [folder for folder, is_alive in others.items() if not is_alive]
    for folder in dead:
        for store in stores:
            store.remove_leftovers(folder.name)
        remove_tree(folder)
    return len(dead)


def clean(stores: Sequence[Store], most_bytes: int) -> Cleaned:
    dead_runs = sweep(stores)
    with other_processes() as others:
        volumes = [(store, name, size) for store in stores for name, size in store.sizes().items()]
        total = kept = sum(size for _, _, size in volumes)
        removed = 0
        for store, name, size in sorted(volumes, key=lambda volume: volume[0].last_used(volume[1])):
            if (kept > most_bytes or not most_bytes) and not any(others.values()):
                store.remove(name)
                kept, removed = kept - size, removed + 1
    return Cleaned(dead_runs, removed, total - kept, kept, any(others.values()))
