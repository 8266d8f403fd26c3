"""The built-in gates. They read trees and messages and run nothing, so they need no sandbox."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from twoarm.backtest.lists import list_lines
from twoarm.backtest.results import PASS, GateResult
from twoarm.core.errors import BadInput
from twoarm.core.files import File, parent_folders
from twoarm.repository.git import Repository
from twoarm.repository.mainline import Entry, Landed, trailer
from twoarm.repository.patterns import PathSet, is_valid_pattern

ChangedFiles = Mapping[str, Entry | None]  # None for a deleted file
Messages = Callable[[], Iterable[str]]  # lazy, since a merge's take a call to git

_LEAST_RETURNED = 3
_PATHS_SHOWN = 20
_GIT_REVERT = re.compile(r'\A(?:Revert|Reapply) "|^[ \t]*This reverts commit [0-9a-f]{7}', re.M)


class SilentRevert:
    """Fails a change that returns three or more files to older contents, and does not say so."""

    def __init__(self, repository: Repository) -> None:
        self._empty = repository.blob_of(File("", b"")).id
        self._held: defaultdict[str, set[str]] = defaultdict(set)
        self._current: dict[str, str | None] = {}

    def remember(self, commit: Landed) -> None:
        """Notes the contents that a commit left. Call it for each commit, oldest first."""
        for path, entry in commit.files.items():
            self._current[path] = entry.id if entry else None
            if entry:
                self._held[path].add(entry.id)

    def judge(self, files: ChangedFiles, messages: Messages) -> GateResult:
        returned = [path for path, entry in files.items() if entry and self._is_older(path, entry)]
        if len(returned) < _LEAST_RETURNED:
            return PASS
        if any(trailer(message, "Reverts") or _GIT_REVERT.search(message) for message in messages()):
            return PASS
        return _failure("back to older contents", returned)

    def _is_older(self, path: str, entry: Entry) -> bool:
        # A change of mode alone returns nothing, and every new empty file is like every old one.
        is_news = entry.id != self._current.get(path) and not (entry.is_new and entry.id == self._empty)
        return is_news and entry.id in self._held.get(path, ())


class Scope:
    """Fails a change that touches a path outside a list. A rename touches two."""

    def __init__(self, allowed: Iterable[str], listed_in: Path | None) -> None:
        lines = list(allowed)
        if listed_in:
            lines += [line for _, line in list_lines(listed_in)]
        if not lines:
            raise BadInput("The gate `scope` needs the paths that may change: --allow PATH, or --files LIST.")
        patterns = [_from_top(line) for line in lines]
        for line, pattern in zip(lines, patterns, strict=True):
            if not is_valid_pattern(pattern) or ".." in pattern.split("/") or not pattern.strip("!/."):
                raise BadInput(f"`{line}` is not a path or pattern within the repository. Use `*` for everything.")
        self._entries = dict(zip(lines, patterns, strict=True))
        self._patterns = PathSet(patterns)
        # `app/[id]/page.tsx` is a file's name as well as a pattern.
        self._names = {pattern.strip("/") for pattern in patterns if "[" in pattern}

    def require_matches(self, paths: Collection[str]) -> None:
        """Refuses an entry that matches none of the paths. It is most likely a slip, which would skew every rate."""
        names = {*paths, *(folder + end for path in paths for folder in parent_folders(path) for end in ("", "/"))}
        for line, signed in self._entries.items():
            pattern = signed.removeprefix("!")
            matched = PathSet([pattern])
            if pattern.removeprefix("/") not in names and not any(path in matched for path in paths):
                raise BadInput(
                    f"`{line}` matches no path in the repository or in the changes. Correct it or leave it out. Write "
                    "each path from the top of the repository, such as src/, with an --allow or a line of its own."
                )

    def judge(self, files: ChangedFiles, messages: Messages) -> GateResult:
        outside = [p for p in files if p not in self._patterns and self._names.isdisjoint([p, *parent_folders(p)])]
        return _failure("outside the scope", outside) if outside else PASS


def _from_top(line: str) -> str:
    """The pattern for a line. In a list of files, README.md is the one at the top, while in .gitignore it is any."""
    sign = "!" if line.startswith("!") else ""
    path = re.sub(r"\s+#.*", "", line.removeprefix(sign)).strip("\"'").replace("\\", "/").removeprefix("./")
    return sign + (path if path.startswith(("*", "/")) else f"/{path}")


def _failure(what: str, paths: list[str]) -> GateResult:
    more = f" and {len(paths) - _PATHS_SHOWN} more" if len(paths) > _PATHS_SHOWN else ""
    return GateResult(outcome="fail", detail=f"{len(paths)} {what}: {', '.join(sorted(paths)[:_PATHS_SHOWN])}{more}")
