"""Reads the lists that a user gives a backtest: the paths of a scope, and the commits that did harm."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from twoarm.core.errors import BadInput
from twoarm.core.settings_file import MAX_BYTES
from twoarm.repository.git import Repository

_MOST_INCIDENTS = 2000
# The first word, as a list, a spreadsheet, `git log` or a forge's address has it.
_FIRST_WORD = re.compile(
    r"""(?:[-*]\s+|commit\s+(?=[0-9a-f]{7,}\b))?["'`]?(?:https?://\S+/commits?/)?([^\s,;:"'`#]*)["'`]?(.*)"""
)
_ID = re.compile(r"[0-9a-f]{7,64}", re.I)
_HEADERS = {"commit", "commits", "commit_id", "commit id", "sha", "hash", "rev", "revision"}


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
