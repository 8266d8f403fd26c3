"""A branch as a list of the changes that landed on it: its commits along first parents."""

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
class Landed:
    """A commit of the mainline. A merge stands for its whole branch, and is compared with its first parent."""

    id: str
    parents: tuple[str, ...]
    date: datetime
    message: str
    files: dict[str, Entry | None]  # None deletes, and a rename is a deletion and a new file

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0].strip()


def mainline(repository: Repository, *revisions: str) -> list[Landed]:
    """The commits along first parents, oldest first. `revisions` are ids and limits as `git log` takes them."""
    options = ["--first-parent", "--diff-merges=first-parent", "--reverse", "--root", "--raw", "--no-renames"]
    log = repository.git("log", *options, "--no-abbrev", "-z", "--format=%H%n%P%n%ct%n%B", *revisions, "--")
    commits: list[Landed] = []
    fields = iter(log.split(b"\0")[:-1])
    for field in fields:
        if field.startswith((b":", b"\n:")):
            old_mode, mode, _, blob, _ = field.decode().lstrip("\n:").split()
            entry = None if mode == _NO_FILE else Entry(mode, blob, is_new=old_mode == _NO_FILE)
            commits[-1].files[os.fsdecode(next(fields))] = entry
        else:
            name, parents, seconds, message = field.decode(errors="replace").split("\n", 3)
            date = datetime.fromtimestamp(int(seconds or 0), UTC)
            commits.append(Landed(name, tuple(parents.split()), date, message.strip(), {}))
    return commits


def messages_in(repository: Repository, commit: Landed) -> dict[str, str]:
    """By commit id: its own message and, for a merge, those of the commits that it brings in."""
    if len(commit.parents) < 2:
        return {commit.id: commit.message}
    log = repository.git("log", "-z", "--format=%H%n%B", commit.id, f"^{commit.parents[0]}", "--")
    entries = (entry.partition("\n") for entry in log.decode(errors="replace").split("\0")[:-1])
    return {name: message for name, _, message in entries}


def trailer(message: str, key: str) -> str | None:
    """A trailer's value. It may be anywhere below the subject, since a squash moves trailers into the body."""
    found = re.search(rf"\n[ \t]*{re.escape(key)}[ \t]*:[^\S\n]*(\S.*)", message, re.I)
    return found[1].strip() if found else None


def cut_commits(repository: Repository) -> set[str]:
    """The commits whose parents a shallow clone lacks."""
    path = repository.git_folder / "shallow"
    listed = path.read_text().split() if path.exists() else []
    return {name for name in listed if b"\nparent " in repository.git("cat-file", "commit", name).partition(b"\n\n")[0]}
