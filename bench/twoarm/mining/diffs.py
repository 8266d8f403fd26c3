"""What many changes do to their files, from one call of git."""

import hashlib
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from twoarm.mining.history import Change
from twoarm.repository.git import Repository
from twoarm.repository.trees import Tree

Lines = Mapping[str, set[str]]  # by file, without their indentation

_SIGNS = (re.compile(r"\n\+(.*)"), re.compile(r"\n-(.*)"))
# Otherwise git spends a third of its time giving memory back to the system and asking for it again.
_KEEP_MEMORY = {"MALLOC_TOP_PAD_": str(64 * 1024**2)}
GENERATED = (".lock", "-lock.json", "-lock.yaml", "go.sum", "go.work.sum")


@dataclass(frozen=True)
class Diff:
    """A change's edits to its source files."""

    patch: str = ""  # with no lines of context

    @cached_property
    def _files(self) -> list[tuple[str, str]]:
        """Each file's name and its hunks."""
        parts = (part.partition("\n@@") for part in self.patch.split("\ndiff --git ")[1:])
        return [(header.partition("\n")[0].rpartition(" b/")[2], mark + hunks) for header, mark, hunks in parts]

    @property
    def size(self) -> int:
        """The number of lines added and removed."""
        return sum(hunks.count("\n+") + hunks.count("\n-") for _, hunks in self._files)

    @cached_property
    def _net(self) -> tuple[Lines, Lines]:
        added, removed = (
            {file: set(map(str.strip, sign.findall(hunks))) for file, hunks in self._files} for sign in _SIGNS
        )
        moved = {""}.union(*added.values()) & {""}.union(*removed.values())
        return {file: each - moved for file, each in added.items()}, {
            file: each - moved for file, each in removed.items()
        }

    @property
    def added(self) -> Lines:
        """The added lines, without those that only move."""
        return self._net[0]

    @property
    def removed(self) -> Lines:
        """The removed lines, without those that only move."""
        return self._net[1]

    @cached_property
    def net_sizes(self) -> dict[str, int]:
        """By file, how many different lines are added or removed."""
        return {file: len(lines) + len(self.removed[file]) for file, lines in self.added.items()}

    @property
    def edits(self) -> tuple[str, ...]:
        """A short digest of each changed line with its file and function, but not its line number."""
        edits = set()
        for file, hunks in self._files:
            for hunk in hunks.split("\n@@ "):
                place, *lines = hunk.split("\n")
                where = f"{file}\n{place.partition('@@')[2]}\n"
                edits |= {where + line for line in lines if line.startswith(("+", "-")) and line[1:].strip()}
        return tuple(sorted(hashlib.sha256(edit.encode()).hexdigest()[:10] for edit in edits))


def changed_paths(repository: Repository, changes: Iterable[Change]) -> dict[str, list[str]]:
    """By commit, the paths in which each change differs from its base."""
    output = repository.git("diff-tree", "--stdin", "-r", "-z", "--always", "--no-renames", stdin=_pairs(changes))
    fields = iter(os.fsdecode(output).split("\0")[:-1])
    paths: dict[str, list[str]] = {}
    current: list[str] = []
    for field in fields:
        if field.startswith(":"):
            path = next(fields)
            # A submodule that moves stands for the files in it.
            current.append(f"{path}/" if "160000" in field[1:].split()[:2] else path)
        else:
            current = paths.setdefault(field, [])
    return paths


def read_diffs(repository: Repository, changes: Sequence[Change], paths: Collection[str]) -> dict[str, Diff]:
    """Each commit with its edits to these paths. Lock files are left out, since nobody wrote them."""
    wanted = [f":(literal){path}" for path in paths if not path.endswith(GENERATED)]
    if not changes or not wanted:
        return {}
    options = ("--stdin", "-r", "--always", "--patch", "--unified=0", "--find-renames")
    output = repository.git("diff-tree", *options, "--", *wanted, stdin=_pairs(changes), variables=_KEEP_MEMORY)
    _, *parts = re.split(r"\n([0-9a-f]{40,64})(?=\n)", "\n" + output.decode(errors="replace"))
    return dict(zip(parts[::2], map(Diff, parts[1::2]), strict=True))


def diff_between(repository: Repository, base: Tree, fixed: Tree, paths: Iterable[str]) -> Diff:
    """The diff of these paths, for a fix that is a patch and no commit."""
    patch = repository.diff(base, {path: fixed.get(path) for path in paths}, "--patch", "--unified=0")
    return Diff("\n" + patch.decode(errors="replace"))


def _pairs(changes: Iterable[Change]) -> bytes:
    return "".join(f"{change.commit.id} {change.base}\n" for change in changes if change.base).encode()
