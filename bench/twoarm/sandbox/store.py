"""Where a back end keeps its volumes: named folders that outlast a box."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from twoarm.core.cache import cache_folder, own_folder
from twoarm.core.storage import digest

COMPLETE = ".complete"  # the suffix of a volume's marker


class Store(ABC):
    def __init__(self, place: str) -> None:
        own_folder()  # from here on, `clean` knows that the volumes are in use
        self._place = place
        self._complete: set[str] = set()

    @abstractmethod
    def _is_complete(self, volume: str) -> bool: ...

    @abstractmethod
    def _mark_complete(self, volume: str) -> None: ...

    @abstractmethod
    def remove(self, volume: str) -> None: ...

    @abstractmethod
    def sizes(self) -> dict[str, int]:
        """Of every volume that twoarm made."""

    @abstractmethod
    def remove_leftovers(self, owner: str) -> None:
        """Whatever the back end still holds of a dead process, named by its folder."""

    def ensure(self, volume: str, fill: Callable[[], None]) -> None:
        """Call `fill` unless the volume was filled before. A half-filled one is never used."""
        if volume in self._complete:
            return
        with FileLock(self._note(volume, "lock")):
            if not self._is_complete(volume):
                self.remove(volume)
                try:
                    fill()
                except Exception:
                    self.remove(volume)
                    raise
                self._mark_complete(volume)
        self._note(volume, "used").touch()
        self._complete.add(volume)

    def last_used(self, volume: str) -> float:
        note = self._note(volume, "used")
        return note.stat().st_mtime if note.exists() else 0

    def _note(self, volume: str, kind: str) -> Path:
        return cache_folder("locks") / f"{digest(self._place, volume)[:32]}.{kind}"
