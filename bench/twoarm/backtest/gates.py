"""The built-in gates. They read trees and messages and run nothing, so they need no sandbox."""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path

from twoarm.backtest.results import PASS, GateResult
from twoarm.core.errors import BadInput
from twoarm.core.files import File, parent_folders
from twoarm.core.settings_file import MAX_BYTES
from twoarm.repository.git import Repository
from twoarm.repository.mainline import Entry, Landed, trailer
from twoarm.repository.patterns import PathSet, is_valid_pattern

_MOST_INCIDENTS = 2000
# The first word, as a list, a spreadsheet, `git log` or a forge's address has it.
_FIRST_WORD = re.compile(
    r"""(?:[-*]\s+|commit\s+(?=[0-9a-f]{7,}\b))?["'`]?(?:https?://\S+/commits?/)?([^\s,;:"'`#]*)["'`]?(.*)"""
)
_ID = re.compile(r"[0-9a-f]{7,64}", re.I)
_HEADERS = {"commit", "commits", "commit_id", "commit id", "sha", "hash", "rev", "revision"}
ChangedFiles = Mapping[str, Entry | None]  # None for a deleted file
Messages = Callable[[], Iterable[str]]  # lazy, since a merge's take a call to git
_LEAST_RETURNED = 3
_PATHS_SHOWN = 20
_GIT_REVERT = re.compile(r'\A(?:Revert|Reapply) "|^[ \t]*This reverts commit [0-9a-f]{7}', re.M)


def list_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line that is neither blank nor a comment, with its number."""
    if not path.is_file():
        raise BadInput(f"{path} is not a file.")
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"{path} is larger than 1 MB, which is the limit for a list.")
    text = path.read_text("utf-8-sig", errors="surrogateescape")
    if "\0" in text:
        raise BadInput(f"{path} is not plain UTF-8 text. Save it as that.")
    for number, line in enumerate(text.split("\n"), start=1):
        if (line := line.strip().strip("\u200b\ufeff")).strip(",; \t") and not line.startswith("#"):
            yield number, line


def read_incidents(path: Path, repository: Repository) -> list[str]:
    """The full ids of the commits that a file lists. Whatever follows an id on its line is a note."""
    try:
        lines = _commit_column(list(list_lines(path)))
    except csv.Error as error:
        raise BadInput(f"{path} cannot be read as a list ({error}).") from error
    names = [(number, match[1], match[2]) for number, line in lines if (match := _FIRST_WORD.match(line))]
    if not 0 < len(names) <= _MOST_INCIDENTS:
        raise BadInput(f"{path} names {len(names)} commits. Give from 1 to {_MOST_INCIDENTS}, one a line.")
    commits = []
    for number, name, rest in names:
        try:
            _require_one_commit(name, rest)
            commits.append(repository.commit(name))
        except BadInput as error:
            advice = "Start each line with the id of the commit that caused an incident, or with # for a comment."
            raise BadInput(f"{path}, line {number}: {error} {advice}") from error
    return list(dict.fromkeys(commits))


def _commit_column(lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """The cells of the column of commits, if the lines are a table whose header names one. Else the lines."""
    if not lines:
        return lines
    for delimiter in ",;\t":
        rows = csv.reader((line for _, line in lines), delimiter=delimiter)
        header = [cell.strip().lower() for cell in next(rows)]
        if columns := [index for index, cell in enumerate(header) if cell in _HEADERS]:
            return [(lines[rows.line_num - 1][0], "".join(row[columns[0] :][:1]).strip()) for row in rows]
    return lines


def _require_one_commit(name: str, rest: str) -> None:
    """Refuses a line that git would misread: "main broke" as a branch, or "2024 outage" as a short id."""
    note = re.findall(r"[^\s,;\"']+", rest.partition("#")[0])
    if _ID.fullmatch(name):
        if note and all(map(_ID.fullmatch, note)) and not "".join(note).isdigit():
            raise BadInput("It lists several commits.")
    elif note or re.fullmatch(r"[0-9a-f]*", name, re.I):
        raise BadInput(f"`{name}` is not a commit's id of 7 or more characters.")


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
