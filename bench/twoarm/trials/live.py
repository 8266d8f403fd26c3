"""What a run is doing this moment, which the ledger cannot say. The run posts it in a file for other terminals.

The run holds a lock on that file, which the system frees if it dies. Each version is locked before it gets the name
that readers open, so no reader can ever be in the run's way.
"""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from twoarm.core.storage import Record
from twoarm.trials.events import Trial

_FILE = ".running"


class RunningTrial(Record):
    """A trial whose agent is working, or whose work is being scored or checked."""

    trial: Trial
    since: datetime


class Activity(Record):
    format: Literal[1] = 1
    jobs: int
    is_rescoring: bool = False
    running: tuple[RunningTrial, ...] = ()
    waits: tuple[str, ...] = ()


class LiveFile:
    """Keeps a run's activity posted. Only the run that has the folder to itself may make one."""

    def __init__(self, folder: Path, activity: Activity) -> None:
        self.activity = activity
        self._path = folder / _FILE
        self._held = ExitStack()
        self._lock = threading.RLock()
        self.update()

    def update(self, **changes: object) -> None:
        with self._lock, suppress(OSError), ExitStack() as opened:  # a full disk must not cost a trial here
            self.activity = self.activity.model_copy(update=changes)
            draft = self._path.with_suffix(".new")
            stream = opened.enter_context(draft.open("wb"))
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            stream.write(self.activity.to_json())
            stream.flush()
            draft.replace(self._path)
            self._held.close()
            self._held = opened.pop_all()

    @contextmanager
    def running(self, trial: Trial) -> Iterator[None]:
        with self._lock:
            self.update(running=(*self.activity.running, RunningTrial(trial=trial, since=datetime.now(UTC))))
        try:
            yield
        finally:
            with self._lock:
                self.update(running=tuple(each for each in self.activity.running if each.trial != trial))

    def close(self) -> None:
        with self._held, suppress(OSError):
            self._path.unlink()


def read_activity(folder: Path) -> Activity | None:
    """What the run in this folder is doing, or None if no run is alive there."""
    path = folder / _FILE
    with suppress(FileNotFoundError):
        while True:
            with path.open("rb") as stream:
                try:
                    fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return Activity.from_json(stream.read(), path)
                if os.path.samestat(os.fstat(stream.fileno()), path.stat()):  # or the run has just replaced it
                    break
    return None
