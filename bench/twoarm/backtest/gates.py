"""The built-in gates. They read trees and messages and run nothing, so they need no sandbox."""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal

from twoarm.core.errors import BadInput
from twoarm.core.files import File, parent_folders
from twoarm.core.settings_file import MAX_BYTES
from twoarm.core.storage import Record
from twoarm.repository.git import Repository
from twoarm.repository.mainline import Entry, Landed, trailer
from twoarm.repository.patterns import PathSet, is_valid_pattern

Outcome = Literal["pass", "fail", "could_not_run"]


class Verdict(Record):
    outcome: Outcome
    reason: str | None = None  # a stable code, for could-not-run
    detail: str = ""  # the files at fault, or the end of the command's output


PASS = Verdict(outcome="pass")


def could_not_run(reason: str, detail: str = "") -> Verdict:
    return Verdict(outcome="could_not_run", reason=reason, detail=detail)


_MOST_INCIDENTS = 2000
# The first word, as a list, a spreadsheet, `git log` or a forge's address has it.
_FIRST_WORD = re.compile(
    r"""(?:[-*]\s+|commit\s+(?=[0-9a-f]{7,}\b))?["'`]?(?:https?://\S+/commits?/)?([^\s,;:"'`#]*)["'`]?(.*)"""
)
_ID = re.compile(r"[0-9a-f]{7,64}", re.I)
_HEADERS = {"commit", "commits", "commit_id", "commit id", "sha", "hash", "rev", "revision"}


def entries(path: Path) -> Iterator[tuple[int, str]]:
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


def _commit_column(lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Of a table whose header names one. Other lines stay whole."""
    for delimiter in ",;\t" if lines else "":
        rows = csv.reader((line for _, line in lines), delimiter=delimiter)
        header = [cell.strip().lower() for cell in next(rows)]
        if columns := [index for index, cell in enumerate(header) if cell in _HEADERS]:
            return [(lines[rows.line_num - 1][0], "".join(row[columns[0] :][:1]).strip()) for row in rows]
    return lines


def _require_one_commit(name: str, rest: str) -> None:
    """Git would take the first word of "main broke" for a branch, and that of "2024 outage" for a short id."""
    note = re.findall(r"[^\s,;\"']+", rest.partition("#")[0])
    if _ID.fullmatch(name):
        if note and all(map(_ID.fullmatch, note)) and not "".join(note).isdigit():
            raise BadInput("It lists several commits.")
    elif note or re.fullmatch(r"[0-9a-f]*", name, re.I):
        raise BadInput(f"`{name}` is not a commit's id of 7 or more characters.")


def read_incidents(path: Path, repository: Repository) -> list[str]:
    """Full commit ids. Whatever follows an id on its line is a note."""
    try:
        lines = _commit_column(list(entries(path)))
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


Files = Mapping[str, Entry | None]
Messages = Callable[[], Iterable[str]]  # lazy, since a merge's take a call to git

_LEAST_RETURNED = 3
_GIT_REVERT = re.compile(r'\A(?:Revert|Reapply) "|^[ \t]*This reverts commit [0-9a-f]{7}', re.M)


class SilentRevert:
    """Fails a change that returns three or more files to older contents, and does not say so."""

    def __init__(self, repository: Repository) -> None:
        self._empty = repository.blob_of(File("", b"")).id
        self._held: defaultdict[str, set[str]] = defaultdict(set)
        self._current: dict[str, str | None] = {}

    def remember(self, commit: Landed) -> None:
        for path, entry in commit.files.items():
            self._current[path] = entry.id if entry else None
            self._held[path].update([entry.id] if entry else [])

    def judge(self, files: Files, messages: Messages) -> Verdict:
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
        lines = [*allowed, *(line for _, line in (entries(listed_in) if listed_in else ()))]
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
        """An entry that matches nothing is most likely a slip, which would skew every rate."""
        names = {*paths, *(folder + end for path in paths for folder in parent_folders(path) for end in ("", "/"))}
        for line, signed in self._entries.items():
            pattern = signed.removeprefix("!")
            if pattern.removeprefix("/") not in names and not any(map(PathSet([pattern]).__contains__, paths)):
                raise BadInput(
                    f"`{line}` matches no path in the repository or in the changes. Correct it or leave it out. Write "
                    "each path from the top of the repository, such as src/, with an --allow or a line of its own."
                )

    def judge(self, files: Files, messages: Messages) -> Verdict:
        outside = [p for p in files if p not in self._patterns and self._names.isdisjoint([p, *parent_folders(p)])]
        return _failure("outside the scope", outside) if outside else PASS


def _from_top(line: str) -> str:
    """In a list of files, README.md is the one at the top. In .gitignore it would be any."""
    sign = "!" * line.startswith("!")
    path = re.sub(r"\s+#.*", "", line.removeprefix(sign)).strip("\"'").replace("\\", "/").removeprefix("./")
    return sign + (path if path.startswith(("*", "/")) else f"/{path}")


def _failure(what: str, paths: list[str]) -> Verdict:
    more = f" and {len(paths) - 20} more" * (len(paths) > 20)
    return Verdict(outcome="fail", detail=f"{len(paths)} {what}: {', '.join(sorted(paths)[:20])}{more}")
