"""Room set aside on the results' disk, so that a finished agent's work can be saved even when that disk fills."""

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from twoarm.core.errors import Unfinished
from twoarm.core.storage import write_durably

_BYTES = 2 * 1024**2
_FULL = (errno.ENOSPC, errno.EDQUOT)


class Reserve:
    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, path: Path, content: bytes) -> None:
        try:
            write_durably(path, content)
        except OSError as error:
            if error.errno not in _FULL:
                raise
            self._path.unlink(missing_ok=True)
            write_durably(path, content)


@contextmanager
def reserved(folder: Path) -> Iterator[Reserve]:
    """Raises before anything is spent if there is no room."""
    path = folder / f".reserve-{threading.get_ident()}"
    try:
        try:
            path.write_bytes(os.urandom(_BYTES))  # random, or a compressing disk would set nothing aside
        except OSError as error:
            if error.errno not in _FULL:
                raise
            raise Unfinished(
                f"The disk that holds {folder} is full. Free some, and the same command continues."
            ) from error
        yield Reserve(path)
    finally:
        path.unlink(missing_ok=True)


def discard_reserves(folder: Path) -> None:
    """Those that a killed run left."""
    for path in folder.glob(".reserve-*"):
        path.unlink()
