"""Where a back end keeps its volumes: named folders that outlast a box."""

import atexit
import math
import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock

from twoarm.core.cache import cache_folder, own_folder
from twoarm.core.errors import Unfinished
from twoarm.core.storage import digest

COMPLETE = ".complete"  # the suffix of a volume's marker
CONTENTS = "contents"  # the kind of note that says what a volume was filled with
_IDLE_SECONDS, _MOST_IDLE = 120, 8  # of temporary volumes that nobody has borrowed


class Store(ABC):
    """A back end's volumes. Each is filled once, under a lock."""

    def __init__(self, place: str) -> None:
        own_folder()  # from here on, `clean` knows that the volumes are in use
        self.grown_at: float | None = None  # when it first grew since it was last trimmed, or when it was measured
        self.is_too_large = False  # when it was last measured
        self._place = place
        self._complete: set[str] = set()
        self._new_environments: set[str] = set()  # that this store has filled
        self._wanted: set[str] = set()  # the environments of work that did not fail
        self._provisional: dict[int, set[str]] = {}  # by thread, those of work that still may
        self.temporary = TemporaryVolumes(self)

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
        """Whatever the back end still holds of a process that has ended, named by its folder."""

    def ensure(self, volume: str, fill: Callable[[], None]) -> None:
        """Call `fill` unless the volume was filled before. A half-filled one is never used."""
        if volume not in self._complete:
            with FileLock(self.note(volume, "lock")):
                if not self.holds(volume):
                    self.note(volume, CONTENTS).unlink(missing_ok=True)
                    self.fill_anew(volume, fill)
                    self._mark_complete(volume)
                    self.grown_at = self.grown_at or time.monotonic()
            self._complete.add(volume)
        self.note(volume, "used").touch()

    def ensure_environment(self, volume: str, fill: Callable[[], None]) -> None:
        """As `ensure`, for a commit's packages. Unlike tools, they may be of no use to any other commit."""

        def fill_and_note() -> None:
            fill()
            self._new_environments.add(volume)

        self._provisional.get(threading.get_ident(), self._wanted).add(volume)
        self.ensure(volume, fill_and_note)

    @contextmanager
    def provisionally(self) -> Iterator[None]:
        """If the block fails, the environments that were made for it alone are `unwanted`."""
        self._provisional[threading.get_ident()] = used = set[str]()
        try:
            yield
            self._wanted |= used
        finally:
            del self._provisional[threading.get_ident()]

    @property
    def unwanted(self) -> set[str]:
        return self._new_environments - self._wanted

    def fill_anew(self, volume: str, fill: Callable[[], None]) -> None:
        """Empties the volume and calls `fill`. If that fails, nothing is left."""
        self.remove(volume)
        try:
            fill()
        except Exception:
            self.remove(volume)
            raise

    def will_add_to(self, volume: str) -> None:
        """Notes the use of a volume that is never complete, such as a download cache."""
        self.note(volume, "used").touch()
        self.grown_at = self.grown_at or time.monotonic()

    @property
    def in_use(self) -> set[str]:
        """The volumes that this process has asked for."""
        return self._complete.copy()

    def begin_anew(self) -> None:
        """Has `ensure` look for each volume again. No box may be open."""
        self._complete.clear()
        self.grown_at = None

    def discard(self, volume: str) -> None:
        """The next call of `ensure` fills it again."""
        with FileLock(self.note(volume, "lock")):
            self._complete.discard(volume)
            self.remove(volume)

    def evict(self, volume: str) -> None:
        """Removes a volume to make room. No box may be open."""
        self.temporary.forget(volume)
        self.remove(volume)

    def last_used(self, volume: str) -> float:
        note = self.note(volume, "used")
        return note.stat().st_mtime if note.exists() else self.temporary.last_used(volume)

    def note(self, volume: str, kind: str) -> Path:
        """A file on this machine about the volume."""
        return cache_folder("locks") / f"{digest(self._place, volume)[:32]}.{kind}"


class TemporaryVolumes:
    """Volumes that only one store uses. Each is removed once nobody has borrowed it for a while, or at exit."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._prefix = f"{own_folder().name}-{secrets.token_hex(4)}"  # a process may have several stores
        self._borrowers: Counter[str] = Counter()
        self._filled: dict[str, float] = {}  # with the time of its last use
        self._filling: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._lock = threading.Lock()
        atexit.register(self.remove_idle)

    @contextmanager
    def borrow(self, name: str, fill: Callable[[str], None]) -> Iterator[str]:
        """Gives the volume with this name, which is first passed to `fill` if it is not there."""
        volume = f"{self._prefix}-{name}"
        with self._lock:
            self._borrowers[volume] += 1
            filling = self._filling[volume]
        last_use = -math.inf  # after a failure it goes at once, since something else may have removed it
        try:
            with filling:
                if volume not in self._filled:
                    self._store.fill_anew(volume, partial(fill, volume))
                with self._lock:
                    self._filled[volume] = time.monotonic()
            self._store.grown_at = self._store.grown_at or time.monotonic()  # its borrower may add to it
            yield volume
            last_use = time.monotonic()
        finally:
            with self._lock:
                self._borrowers[volume] -= 1
                if volume in self._filled:
                    self._filled[volume] = last_use
            self.remove_idle(_MOST_IDLE)

    def last_used(self, volume: str) -> float:
        """By the wall clock, as for other volumes. 0 if it is not one of these."""
        last_use = self._filled.get(volume)
        return 0 if last_use is None else time.time() - time.monotonic() + last_use

    def forget(self, volume: str) -> None:
        with self._lock:
            self._filled.pop(volume, None)

    def remove_idle(self, most: int = 0) -> None:
        """Removes those that nobody has borrowed, but for so many that were used lately."""
        with self._lock:
            idle = [volume for volume in self._filled if not self._borrowers[volume]]
            for place, volume in enumerate(sorted(idle, key=self._filled.__getitem__, reverse=True)):
                if place >= most or time.monotonic() - self._filled[volume] > _IDLE_SECONDS:
                    del self._filled[volume]
                    with suppress(Unfinished):  # the engine is down; `clean` removes it later
                        self._store.remove(volume)
