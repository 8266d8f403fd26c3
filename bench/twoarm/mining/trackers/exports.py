"""Reads the issues in a CSV or JSON export of GitLab, Jira or Linear, and keeps them in the study."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from dateutil import parser

from twoarm.core.errors import BadInput
from twoarm.core.storage import Record, write_durably
from twoarm.mining.trackers.issues import Issue

_SLASHED = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2(\d{4}|\d{1,2})\b")
_SERIAL = re.compile(r"\d{5}([.,]\d+)?")
_HAS_TIME = re.compile(r"\d:\d|\dT\d|\d ?[ap]m\b|^\d{5}[.,]", re.I)
_REMEDY = "Write dates as 2024-01-31 14:30, or export the issues as JSON."
_MARKS = {"code": "`", "strike": "~~"}  # the others do not change what the words say
MAX_BYTES = 200 * 1024**2
_HEADER_WITHIN = 20  # rows
# In order of preference: GitLab's `id` and Jira's `Issue id` are not what commits cite.
_COLUMNS = {
    "key": ("issuekey", "key", "identifier", "iid", "number", "issueid", "id"),
    "title": ("summary", "title"),
    "body": ("description", "body"),
    "created": ("createdatutc", "createdat", "created"),
}
_LABELS = ("labels", "issuetype", "type")
_NEEDED = "a key (`Issue key`, `Issue ID` or `ID`), a title (`Summary` or `Title`) and `Description`"
_Row = dict[str, list[str]]  # Jira repeats a column for each further value


def read_dates(cells: Mapping[str, str], are_utc: bool) -> dict[str, datetime]:
    """The dates in a column. `cells` and the result are by place in the file."""
    dates = {}
    for place, text in (dict(cells) | _with_iso_days(cells)).items():
        date = _date(place, text)
        if not _HAS_TIME.search(text):  # it may have been written that evening, after the fix
            date = date.replace(hour=23, minute=59, second=59)
        dates[place] = date.replace(tzinfo=UTC) if are_utc and not date.tzinfo else date
    return dates


def _with_iso_days(cells: Mapping[str, str]) -> dict[str, str]:
    """The cells that begin like 01/02/25. The whole column decides which number is the day, month and year."""
    slashed = {place: found for place, text in cells.items() if (found := _SLASHED.match(text))}
    readings = {place: _readings(found) for place, found in slashed.items()}
    orders = {"day", "month", "year"}
    for place, days in readings.items():
        if not days:
            raise BadInput(f"{place}: `{cells[place]}` is not a date, or lies in the future. {_REMEDY}")
        if not (orders := orders & days.keys()):
            raise BadInput(f"{place}: `{cells[place]}` has its parts in another order than the dates above. {_REMEDY}")
    for place, days in readings.items():
        if len(possible := sorted({days[order] for order in orders})) > 1:
            raise BadInput(
                f"{place}: the file does not show whether `{cells[place]}` is {' or '.join(possible)}. {_REMEDY}"
            )
    return {place: readings[place][min(orders)] + cells[place][found.end() :] for place, found in slashed.items()}


def _readings(found: re.Match[str]) -> dict[str, str]:
    """By what comes first: the day that it would then be."""
    first, separator, second, third = found.groups()
    orders = {"day": (third, second, first), "month": (third, first, second), "year": (first, second, third)}
    latest, days = datetime.now(UTC) + timedelta(days=1), {}
    for order, (year, month, day) in orders.items():
        if len(year) > 1 and (order, separator) != ("month", "."):
            with suppress(ValueError):
                date = datetime(int(f"20{year}" if len(year) == 2 else year), int(month), int(day), tzinfo=UTC)
                if date <= latest:
                    days[order] = str(date.date())
    return days


def _date(place: str, text: str) -> datetime:
    if _SERIAL.fullmatch(text):  # a spreadsheet's count of days
        return datetime.fromisoformat("1899-12-30") + timedelta(seconds=round(86400 * float(text.replace(",", "."))))
    # JavaScript's "GMT+0100 (CET)" is ahead of UTC, and dateutil would read it as behind.
    plain = re.sub(r"GMT(?=[+-])| \([^)]*\)$", "", text)
    try:
        date = parser.parse(plain, default=datetime.fromisoformat("0004-01-01"))
    except (ValueError, OverflowError):
        date = None
    if not date or date.year < 1970:  # with no year, it gets the default's
        raise BadInput(f"{place}: `{text[:60]}` is not a date in digits or in English. {_REMEDY}")
    return date


def read_export(path: Path) -> list[Issue]:
    if not path.is_file():
        raise BadInput(f"{path} is not a file. `--issues` takes a CSV or JSON export of issues.")
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"{path} is larger than 200 MB, which is the limit for an export. Export it in parts.")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel, `CSV UTF-8`).") from error
    is_json = {".json": True, ".csv": False}.get(path.suffix.lower(), text.lstrip().startswith(("[", "{")))
    rows = dict(_json_rows(path, text) if is_json else _csv_rows(path, text))
    if not rows:
        raise BadInput(f"{path} holds no issues.")
    created = {place: cell for place, row in rows.items() if (cell := _cell(row, "created"))}
    dates = read_dates(created, are_utc=any("createdatutc" in row for row in rows.values()))
    issues: dict[str, Issue] = {}
    for place, row in rows.items():
        labels = (label.strip() for name in _LABELS for cell in row.get(name, ()) for label in cell.split(","))
        issue = Issue(
            key=_key(place, _cell(row, "key")),
            title=_cell(row, "title"),
            body=_cell(row, "body"),
            created_at=dates.get(place),
            labels=tuple(filter(None, labels)),
        )
        if issues.setdefault(issue.key, issue) != issue:
            raise BadInput(f"{place}: an earlier, different issue also has the key {issue.key}. Export one project.")
    return list(issues.values())


def _key(place: str, cell: str) -> str:
    if found := re.fullmatch(r"#?(\d{1,3}(?:[,. \u00a0\u202f']\d{3})+|\d+)(?:[.,]0{1,2})?", cell):
        return f"#{int(re.sub(r'[^0-9]', '', found[1]))}"
    if not re.fullmatch(r"[A-Za-z]\w*-\d+", cell):
        raise BadInput(f"{place}: `{cell[:60]}` is not an issue's key, such as APP-12 or 12. Correct or remove it.")
    return cell.upper()


def _cell(row: _Row, what: str) -> str:
    return next((row[name][0].strip() for name in _COLUMNS[what] if name in row), "")


def _plain(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.lower())


def _is_complete(names: Iterable[str]) -> bool:
    given = set(names)
    return all(given.intersection(_COLUMNS[what]) for what in ("key", "title", "body"))


def _csv_rows(path: Path, text: str) -> Iterator[tuple[str, _Row]]:
    csv.field_size_limit(MAX_BYTES)
    lines = io.StringIO(text)
    for skipped, line in enumerate(islice(lines, _HEADER_WITHIN), start=1):
        for delimiter in ",;\t|":
            header = [_plain(name) for name in next(csv.reader([line], delimiter=delimiter), [])]
            if _is_complete(header):
                yield from _rows_under(header, lines, delimiter, path, skipped)
                return
    raise BadInput(f"{path} has no header row with {_NEEDED}. Export all fields, as UTF-8.")


def _rows_under(
    header: list[str], lines: Iterable[str], delimiter: str, path: Path, skipped: int
) -> Iterator[tuple[str, _Row]]:
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    place = f"{path}, line {skipped + 1}"
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise BadInput(f"{place} has more cells than the header. Put quotes around text with `{delimiter}`.")
            row: _Row = {}
            for name, cell in zip(header, cells, strict=False):
                row.setdefault(name, []).append(cell)
            is_header_again = [_plain(cell) for cell in cells] == header
            if (_cell(row, "title") or _cell(row, "body")) and not is_header_again:
                yield place, row
            place = f"{path}, line {skipped + reader.line_num + 1}"
    except csv.Error as error:
        raise BadInput(f"{place} is not valid CSV ({error}). Check its quotes, or export it again.") from error


def _json_rows(path: Path, text: str) -> Iterator[tuple[str, _Row]]:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON ({error}). It should hold one list of issues.") from error
    # Jira's search gives {issues: [...]}, and Linear's API {data: {issues: {nodes: [...]}}}.
    for name in ("data", "issues", "nodes"):
        found = found.get(name, found) if isinstance(found, dict) else found
    for number, item in enumerate(found if isinstance(found, list) else [found], start=1):
        place = f"{path}, issue {number}"
        if not isinstance(item, dict):
            raise BadInput(f"{place} should be an object with {_NEEDED}.")
        fields = item["fields"] if isinstance(item.get("fields"), dict) else {}
        row = {_plain(name): [_text(value)] for name, value in (fields | item).items()}
        # Some programs leave out what is empty.
        if not _is_complete([*row, "description"]):
            raise BadInput(f"{place} should have {_NEEDED}.")
        yield place, row


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_text, value))
    if isinstance(value, dict):
        return _as_markdown(value) if value.get("type") == "doc" else _text(value.get("name", value.get("nodes")))
    return "" if value is None else str(value)


class _Kept(Record):
    format: Literal[1] = 1
    issues: tuple[Issue, ...]


def kept_issues(path: Path) -> dict[str, Issue]:
    """The exported issues that a study keeps, by key."""
    return {issue.key: issue for issue in _Kept.load(path).issues} if path.exists() else {}


def keep_issues(path: Path, issues: Sequence[Issue]) -> list[str]:
    """Adds issues to those that a study keeps, since exports come in parts. Returns the keys of replaced texts."""
    kept = kept_issues(path)
    merged = kept | {issue.key: issue for issue in issues}
    write_durably(path, _Kept(issues=tuple(merged[key] for key in sorted(merged))).to_json())
    return [key for key, old in kept.items() if (old.title, old.body) != (merged[key].title, merged[key].body)]


def _as_markdown(node: dict[str, Any]) -> str:
    """The text of a document in Atlassian's format, which Jira's JSON has for descriptions."""
    inner = "".join(map(_as_markdown, _objects(node.get("content"))))
    match node:
        case {"type": "text"}:
            return _marked(str(node.get("text", "")), _objects(node.get("marks")))
        case {"type": "hardBreak"}:
            return "\n"
        case {"type": "codeBlock"}:
            return f"```\n{inner}\n```\n\n"
        case {"type": "listItem" | "taskItem" | "decisionItem"}:
            return f"- {inner.strip()}\n"
        case {"type": "tableCell" | "tableHeader"}:
            return f"{inner.strip()} | "
        case {"type": "paragraph" | "heading" | "bulletList" | "orderedList" | "taskList" | "tableRow"}:
            return f"{inner.strip()}\n\n"
        case {"type": "media" | "mediaInline"}:
            return "[attachment]\n\n" if node["type"] == "media" else "[attachment]"
        case {"type": "date", "attrs": {"timestamp": str(milliseconds)}} if (
            milliseconds.isdecimal() and len(milliseconds) <= 13
        ):
            return str(datetime.fromtimestamp(int(milliseconds) / 1000, UTC).date())
        case {"type": "blockCard" | "embedCard", "attrs": {"url": str(url)}}:
            return f"{url}\n\n"
        # A mention, a status, an emoji or a link card.
        case {"attrs": {"text": str(text)} | {"shortName": str(text)} | {"url": str(text)}}:
            return text
    return inner


def _marked(text: str, marks: list[dict[str, Any]]) -> str:
    for mark in marks:
        match mark:
            case {"type": "link", "attrs": {"href": str(address)}} if address != text:
                text = f"[{text}]({address})"
            case {"type": str(kind)} if kind in _MARKS:
                text = f"{_MARKS[kind]}{text}{_MARKS[kind]}"
    return text


def _objects(values: object) -> list[dict[str, Any]]:
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []
