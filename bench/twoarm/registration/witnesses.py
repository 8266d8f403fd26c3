"""Who else has seen a lock's hash: an RFC 3161 authority, or a git tag. These come after the lock, so lie beside it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from twoarm.core.errors import BadInput, Refused
from twoarm.core.storage import Record, digest, sha256, write_durably
from twoarm.protocol.files import PublicFiles
from twoarm.repository.git import as_user

_LONGEST_PLACE = 500
_LOGIN = re.compile(r"://[^\s/]*@")  # a query stays, since it may be what names the post


class Witnesses(Record):
    """protocols/NAME.witnesses.json."""

    format: Literal[1] = 1
    lock_sha256: str
    timestamp_sha256: str | None = None
    tag: str | None = None
    posted: tuple[str, ...] = ()
    checksum: str = ""  # shows damage, and proves nothing

    def summed(self) -> "Witnesses":
        checksum = digest(self.lock_sha256, self.timestamp_sha256, self.tag, self.posted)
        return self.model_copy(update={"checksum": checksum})


@dataclass(frozen=True)
class WitnessRequest:
    """The witnesses that the options of `freeze` or `amend` ask for."""

    authority: str | None = None
    tag: bool = False
    posted: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.authority is not None and not re.match(r"https?://[^\s/]", self.authority, re.I):
            raise BadInput("--timestamp takes the address of an RFC 3161 authority, starting with http:// or https://.")
        if not all(0 < len(place.strip()) <= _LONGEST_PLACE for place in self.posted):
            raise BadInput(f"--posted takes an address or a few words, of at most {_LONGEST_PLACE} characters.")

    @property
    def is_empty(self) -> bool:
        return not (self.authority or self.tag or self.posted)


def read_witnesses(paths: PublicFiles, lock_sha256: str) -> Witnesses:
    if not paths.witnesses.exists():
        return Witnesses(lock_sha256=lock_sha256)
    witnesses = Witnesses.load(paths.witnesses)
    if witnesses.lock_sha256 != lock_sha256:
        raise Refused(f"{paths.witnesses} is for another lock than {paths.lock}.")
    if witnesses.summed().to_json() != paths.witnesses.read_bytes():
        raise Refused(f"{paths.witnesses} has changed since it was written. Restore it.")
    return witnesses


def add_witnesses(paths: PublicFiles, lock_sha256: str, request: WitnessRequest) -> Witnesses:
    """Gets and saves each witness in turn. The first timestamp stands, since an earlier one proves more."""
    witnesses = read_witnesses(paths, lock_sha256)

    def saved(**update: object) -> Witnesses:
        changed = witnesses.model_copy(update=update).summed()
        write_durably(paths.witnesses, changed.to_json())
        return changed

    if request.posted:
        places = (_LOGIN.sub("://", " ".join(place.split())) for place in request.posted)
        witnesses = saved(posted=tuple(dict.fromkeys([*witnesses.posted, *places])))
    if request.authority and not witnesses.timestamp_sha256:
        from twoarm.registration.timestamp import read_timestamp, request_timestamp  # slow to load

        if not paths.timestamp.exists():
            write_durably(paths.timestamp, request_timestamp(paths.lock.read_bytes(), request.authority))
        read_timestamp(paths.timestamp, lock_sha256)
        witnesses = saved(timestamp_sha256=sha256(paths.timestamp.read_bytes()))
    if request.tag:
        witnesses = saved(tag=_tag(paths, lock_sha256))
    return witnesses


def _tag(paths: PublicFiles, lock_sha256: str) -> str:
    """Tags the repository that holds the study's folder, and returns the tag's name."""
    tag = f"twoarm/{paths.name}"
    existing = as_user(paths.root, "cat-file", "tag", f"refs/tags/{tag}")
    if lock_sha256 not in existing.stdout:
        message = f"Register {paths.name}\n\nSHA-256 of {paths.lock.name}: {lock_sha256}"
        if (made := as_user(paths.root, "tag", "--annotate", "--message", message, tag)).returncode:
            raise Refused(
                f"The lock is frozen, but git could not make the tag {tag}: {made.stderr.strip()}\n"
                "The study's folder has to be in a git repository that has a commit, and no other tag of that name."
            )
    return tag
