"""Reads `git log`: any commits, or the changes that landed on a branch, which are those along first parents."""

import os
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from twoarm.repository.git import Repository

_NO_FILE = "000000"


class Entry(NamedTuple):
    """What a path now holds."""

    mode: str  # git's number, which may be a submodule's
    id: str
    is_new: bool


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    date: datetime
    authored: datetime  # in the author's time zone
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0].strip()


@dataclass(frozen=True)
class Landed(Commit):
    """A commit of the mainline. A merge stands for its whole branch, and is compared with its first parent."""

    files: dict[str, Entry | None]  # None deletes, and a rename is a deletion and a new file


def read_log(repository: Repository, *revisions: str) -> list[Commit]:
    """The commits, newest first. `revisions` are ids and limits as `git log` takes them."""
    return list(map(_commit, _log(repository, *revisions)))


def mainline(repository: Repository, *revisions: str) -> list[Landed]:
    """The commits along first parents, oldest first, with their files."""
    options = ["--first-parent", "--diff-merges=first-parent", "--reverse", "--root", "--raw", "--no-renames"]
    commits: list[Landed] = []
    fields = iter(_log(repository, *options, "--no-abbrev", *revisions))
    for field in fields:
        if field.startswith((b":", b"\n:")):
            old_mode, mode, _, blob, _ = field.decode().lstrip("\n:").split()
            entry = None if mode == _NO_FILE else Entry(mode, blob, is_new=old_mode == _NO_FILE)
            commits[-1].files[os.fsdecode(next(fields))] = entry
        else:
            commits.append(Landed(**vars(_commit(field)), files={}))
    return commits


def _log(repository: Repository, *arguments: str) -> list[bytes]:
    return repository.git("log", "-z", "--format=%H%n%P%n%ct%n%aI%n%B", *arguments, "--").split(b"\0")[:-1]


def _commit(field: bytes) -> Commit:
    name, parents, seconds, written, message = field.decode(errors="replace").split("\n", 4)
    date = datetime.fromtimestamp(int(seconds or 0), UTC)
    try:
        authored = datetime.fromisoformat(written)
    except ValueError:  # old commits can hold impossible time zones
        authored = date
    return Commit(name, tuple(parents.split()), date, authored, re.sub(r"\r\n?", "\n", message).strip())


def messages_in(repository: Repository, commit: Landed) -> dict[str, str]:
    """By commit id: its own message and, for a merge, those of the commits that it brings in."""
    if len(commit.parents) < 2:
        return {commit.id: commit.message}
    return {each.id: each.message for each in read_log(repository, commit.id, f"^{commit.parents[0]}")}


def trailer(message: str, key: str) -> str | None:
    """A trailer's value. It may be anywhere below the subject, since a squash moves trailers into the body."""
    found = re.search(rf"\n[ \t]*{re.escape(key)}[ \t]*:[^\S\n]*(\S.*)", message, re.I)
    return found[1].strip() if found else None


def cut_commits(repository: Repository) -> set[str]:
    """The commits whose parents a shallow clone lacks."""
    path = repository.git_folder / "shallow"
    listed = path.read_text().split() if path.exists() else []
    return {name for name in listed if b"\nparent " in repository.git("cat-file", "commit", name).partition(b"\n\n")[0]}
