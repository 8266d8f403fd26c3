"""Where a back end keeps its volumes: named folders that outlast a box."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from twoarm.core.cache import cache_folder, own_folder
from twoarm.core.storage import digest

COMPLETE = ".complete"  # the suffix of a volume's marker
CONTENTS = "contents"  # the kind of note that says what a volume was filled with


class Store(ABC):
    """A back end's volumes. Each is filled once, under a lock."""

    def __init__(self, place: str) -> None:
        own_folder()  # from here on, `clean` knows that the volumes are in use
        self._place = place
        self._complete: set[str] = set()

    @abstractmethod
    def holds(self, volume: str) -> bool:
        """Whether the volume is there, and was filled to the end."""

    @abstractmethod
    def _mark_complete(self, volume: str) -> None: ...

    @abstractmethod
    def stamp(self, volume: str) -> str:
        """Differs each time that the volume is filled."""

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
        with FileLock(self.note(volume, "lock")):
            if not self.holds(volume):
                self.remove(volume)
                self.note(volume, CONTENTS).unlink(missing_ok=True)
                try:
                    fill()
                except Exception:
                    self.remove(volume)
                    raise
                self._mark_complete(volume)
        self.note(volume, "used").touch()
        self._complete.add(volume)

    @property
    def in_use(self) -> set[str]:
        """The volumes that this process has asked for."""
        return self._complete.copy()

    def discard(self, volume: str) -> None:
        """The next call of `ensure` fills it again."""
        with FileLock(self.note(volume, "lock")):
            self._complete.discard(volume)
            self.remove(volume)

    def last_used(self, volume: str) -> float:
        note = self.note(volume, "used")
        return note.stat().st_mtime if note.exists() else 0

    def note(self, volume: str, kind: str) -> Path:
        """A file on this machine about the volume."""
        return cache_folder("locks") / f"{digest(self._place, volume)[:32]}.{kind}"
