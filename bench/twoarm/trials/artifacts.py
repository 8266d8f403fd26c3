"""An attempt's folder of files, and the room that is set aside so that they can be saved on a disk that fills."""

import errno
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from twoarm.core.errors import Refused, Unfinished
from twoarm.core.storage import sha256, write_durably
from twoarm.protocol.frozen import Frozen
from twoarm.study.study import Study
from twoarm.trials.events import Trial

PATCH, FINAL_MESSAGE, TRANSCRIPT, CALLS = "patch.diff", "final-message.md", "transcript.jsonl", "calls.jsonl"
_RESERVE_BYTES = 2 * 1024**2
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)

Write = Callable[[Path, bytes], None]


class Artifacts:
    """The files of one attempt. The ledger holds a salted digest of each, which is called its seal."""

    def __init__(self, study: Study, folder: Path) -> None:
        self._study = study
        self.folder = folder

    @classmethod
    def of(cls, frozen: Frozen, trial: Trial, number: int) -> "Artifacts":
        return cls(frozen.files.study, frozen.files.results / trial.folder(number))

    def save(self, contents: Mapping[str, bytes], write: Write = write_durably) -> dict[str, str]:
        """Writes the files, and returns their seals."""
        for name, content in contents.items():
            write(self.folder / name, content)
        return {name: self._seal(content) for name, content in contents.items()}

    def append(self, name: str, content: bytes) -> None:
        """Adds to a file that is saved again, whole, at the end."""
        with suppress(OSError), (self.folder / name).open("ab") as stream:
            stream.write(content)

    def seals_of(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self._seal((self.folder / name).read_bytes()) for name in names if (self.folder / name).exists()}

    def names(self) -> list[str]:
        return sorted(path.name for path in self.folder.glob("[!.]*"))

    def read(self, name: str, seals: Mapping[str, str]) -> bytes:
        path = self.folder / name
        if not path.is_file():
            raise Refused(f"{path} is missing, and the ledger recorded it. Restore it.")
        if self._seal(content := path.read_bytes()) != seals[name]:
            raise Refused(f"{path} is not the file that the ledger recorded. Restore it.")
        return content

    def _seal(self, content: bytes) -> str:
        return self._study.seal(sha256(content))


@contextmanager
def reserved(folder: Path) -> Iterator[Write]:
    """Sets room aside, and gives a way to write that falls back on it. With no room, it raises before any spending."""
    reserve = folder / f".reserve-{threading.get_ident()}"

    def write(path: Path, content: bytes) -> None:
        try:
            write_durably(path, content)
        except OSError as error:
            if error.errno not in _DISK_FULL:
                raise
            reserve.unlink(missing_ok=True)
            write_durably(path, content)

    try:
        try:
            reserve.write_bytes(os.urandom(_RESERVE_BYTES))  # random, or a compressing disk would set nothing aside
        except OSError as error:
            if error.errno not in _DISK_FULL:
                raise
            raise Unfinished(
                f"The disk that holds {folder} is full. Free some, and the same command continues."
            ) from error
        yield write
    finally:
        reserve.unlink(missing_ok=True)


def discard_reserves(folder: Path) -> None:
    """Frees the room that a killed run had set aside."""
    for path in folder.glob(".reserve-*"):
        path.unlink()
