"""A table with the columns task, arm and resolved, as a program or a spreadsheet saves it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeVar, get_args

from twoarm.core.errors import BadInput
from twoarm.core.text import counted
from twoarm.report.inputs.results import MAX_TRIALS, Result, Results, listed
from twoarm.report.numbers.trials import COLUMNS
from twoarm.scoring.outcomes import CHECK_PREFIX, OUTCOMES
from twoarm.trials.events import Stop

_REQUIRED = ("task", "arm", "resolved")
_TOKEN_PARTS = ("input_tokens", "cached_tokens", "output_tokens")
_ALWAYS_READ = (
    *("task", "arm", "repeat", "resolved", "out_of_scope", "scripted", "analysed", "claim", "stop"),
    *("tokens", *_TOKEN_PARTS, "patch_lines", "cost", "agent_seconds"),
)
_MOST_TITLE_LINES = 50
_UNKNOWN = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "missing", "-", "\N{EN DASH}", "\N{EM DASH}"}
# A spreadsheet saves TRUE and FALSE in its own language.
_YES = "1 true yes y t pass passed resolved wahr vrai verdadero verdadeiro vero waar"
_NO = "0 false no n f fail failed unresolved not_resolved falsch faux falso onwaar"
_TRUTHS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)
_CLAIMS = {"fixed": "fixed", "not_fixed": "not_fixed", "none": "none"}
_LARGEST = 1e15

_Value = TypeVar("_Value")
_Row = tuple[int, list[str]]  # with its line's number
csv.field_size_limit(2**31 - 1)  # a column that is not read may hold whole patches


class BadCell(ValueError):
    """A cell that cannot be read, with its place in the column."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


def read_sheet(path: Path, content: bytes, further_columns: Sequence[str]) -> Results:
    """The trials in a CSV file. Only the columns that are needed are read, since the rest may hold anything."""
    # Bytes that are not UTF-8 stay distinct, so names in an older encoding still pair up.
    text = content.decode("utf-8-sig", errors="backslashreplace")
    if "\0" in text:
        raise BadInput(f"{path} is not UTF-8 text. In a spreadsheet, save it as CSV UTF-8.")
    delimiter, header, rows = _table(path, text)
    lines = [line for line, _ in rows]
    columns, needed = {}, [*_ALWAYS_READ, *further_columns]
    checks = [name for name in sorted({*header}) if _is_check(name, header, rows, needed)]
    for name in (name for name in dict.fromkeys([*needed, *checks]) if name in header):
        if header.count(name) > 1:
            raise BadInput(f"{path} has two columns named `{name}`. Rename one.")
        index = header.index(name)
        column = [row[index] for _, row in rows]
        try:
            columns[name] = _read_column(name, column, has_decimal_point=delimiter == ",")
        except BadCell as error:
            found = f" (found {column[error.index][:60]!r})"
            raise BadInput(f"{path}, line {lines[error.index]}: `{name}`: {error}{found}.") from error
    trials = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    kept = {line: each for line, each in zip(lines, trials, strict=True) if each.pop("analysed", None) is not False}
    if not kept:
        raise BadInput(f"{path} has 0 for `analysed` in every row, so there is nothing to compare.")
    left_out = len(trials) - len(kept)
    notes = [f"Left out: {counted(left_out, 'trial')} with 0 for `analysed`."] if left_out else []
    return Results(_results(path, kept), notes, checks)


def _is_check(name: str, header: list[str], rows: Sequence[_Row], needed: Sequence[str]) -> bool:
    """Whether a column holds a check. One that was not asked for may be another program's, and hold anything."""
    if not name.startswith(CHECK_PREFIX) or name.removeprefix(CHECK_PREFIX) in ("", *OUTCOMES):
        return False
    cells = {row[header.index(name)] for _, row in rows}
    return name in needed or (header.count(name) == 1 and {*map(_word, cells)} <= {*_TRUTHS, *_UNKNOWN})


def _read_column(name: str, cells: Sequence[str], has_decimal_point: bool) -> Sequence[object]:
    match name, COLUMNS.get(name, "yes_no"):  # any other is a check
        case "task" | "arm", _:
            return _names(cells)
        case "repeat", _:
            return [_word(cell) for cell in cells]
        case "claim", _:
            return _looked_up(cells, _CLAIMS, "fixed, not_fixed or none, or nothing if it is unknown")
        case "stop", _:  # other programs use this name too, so their values are unknown and not wrong
            return [each if each in get_args(Stop) else None for each in map(_word, cells)]
        case _, "yes_no":
            return _looked_up(cells, _TRUTHS, "1 or 0, TRUE or FALSE, or nothing if it is unknown")
        case _, "count" | "real" as kind:
            return amounts(cells, kind == "count", has_decimal_point)
    return cells


def _table(path: Path, text: str) -> tuple[str, list[str], list[_Row]]:
    """The delimiter, the header and the rows. The header is the first line that names the required columns."""
    start = list(islice(io.StringIO(text, newline=None), _MOST_TITLE_LINES))
    headers = [
        (number, delimiter, _column_names(line, delimiter))
        for number, line in enumerate(start)
        for delimiter in ",;\t|"
    ]
    number, delimiter, header = max(
        headers, key=lambda each: (len({*_REQUIRED} & {*each[2]}), -each[0], len(each[2])), default=(0, ",", [])
    )
    if absent := [name for name in _REQUIRED if name not in header]:
        raise BadInput(
            f"{path} has no column named {listed(absent)}. It has {listed([name for name in header if name])}. "
            "It needs a row for each trial, with the columns task, arm and resolved, and repeat if there are several."
        )
    rows = list(islice(_rows(path, text, number + 1, delimiter, header), MAX_TRIALS + 1))
    if not 0 < len(rows) <= MAX_TRIALS:
        raise BadInput(f"{path} must have from 1 to {MAX_TRIALS:,} rows under its header.")
    return delimiter, header, rows


def _column_names(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [column_name(cell) for cell in cells]


def column_name(text: str) -> str:
    """The one spelling in which a header's names are matched."""
    return _word(_tidy(text))


def _rows(path: Path, text: str, skipped: int, delimiter: str, header: list[str]) -> Iterator[_Row]:
    lines = islice(io.StringIO(text, newline=None), skipped, None)
    # Strict, or a quote left open would silently swallow the rows after it.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for row in reader:
            row = [_tidy(cell) for cell in row] + [""] * (len(header) - len(row))
            if any(row[len(header) :]):
                raise BadInput(
                    f"{path}, line {line} has more cells than the header. Quote those that hold {delimiter!r}."
                )
            # Files joined end to end repeat their header.
            if any(row) and any(row[header.index(name)].casefold() != name for name in _REQUIRED):
                yield line, row
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{path}, line {line}: a quote is left open or out of place ({error}).") from error


def _tidy(cell: str) -> str:
    visible = cell.replace("\N{ZERO WIDTH SPACE}", "").replace("\N{ZERO WIDTH NO-BREAK SPACE}", "")
    return " ".join(unicodedata.normalize("NFKC", visible).split())


def _names(column: Sequence[str]) -> Sequence[str]:
    spellings: dict[str, str] = {}
    for index, name in enumerate(column):
        if not name:
            raise BadCell(index, "every row needs one. Fill it in, or remove the row if it is no trial")
        if (first := spellings.setdefault(name.casefold(), name)) != name:
            raise BadCell(index, f"an earlier row has {first[:60]!r}. Spell them alike, or plainly apart")
    return column


def _results(path: Path, trials: Mapping[int, dict[str, object]]) -> list[Result]:
    results: dict[tuple[str, str, str], tuple[int, Result]] = {}
    for line, trial in trials.items():
        task, arm, repeat = key = (str(trial.pop("task")), str(trial.pop("arm")), str(trial.pop("repeat", "")))
        if key in results:
            remedy = "correct its `repeat`" if repeat else "number the trials in a column named `repeat`"
            raise BadInput(
                f"{path}, lines {results[key][0]} and {line} are the same trial of `{task}` in `{arm}`. "
                f"Remove the duplicate, or {remedy}."
            )
        parts = [trial[name] for name in _TOKEN_PARTS if name in trial]
        if parts and "tokens" not in trial and None not in parts:
            trial["tokens"] = sum(part for part in parts if isinstance(part, int))
        results[key] = line, Result(task, arm, trial, repeat)
    return [results[key][1] for key in sorted(results, key=lambda key: (len(key[2]), key))]


def _word(text: str) -> str:
    """One spelling for `Not fixed` and `not-fixed`, or for `1`, `1.0` and `1,00`."""
    return re.sub(r"(?<=\w)[\s-]+(?=\w)", "_", re.sub(r"^(\d+)[.,]0{1,2}$|^([01])\.0+$", r"\1\2", text)).casefold()


def _looked_up(cells: Sequence[str], meanings: Mapping[str, _Value], expected: str) -> list[_Value | None]:
    words = [_word(cell) for cell in cells]
    for index, each in enumerate(words):
        if each not in meanings and each not in _UNKNOWN:
            raise BadCell(index, f"expected {expected}")
    return [meanings.get(each) for each in words]


def amounts(cells: Sequence[str], is_count: bool, has_decimal_point: bool) -> list[float | None]:
    """The numbers in a column, all of which must fit one decimal mark.

    If they fit both, `has_decimal_point` settles only a point.
    """
    readings, failures = [], []
    for mark, group in ((".", ","), (",", ".")):
        try:
            readings.append(_numbers(cells, is_count, mark, group))
        except BadCell as failure:
            failures.append(failure)
    if not readings:
        raise max(failures, key=lambda failure: failure.index)
    for index, (first, last) in enumerate(zip(readings[0], readings[-1], strict=True)):
        # A spreadsheet with decimal commas may put commas between the columns too, and quote the numbers.
        if first != last and ("," in cells[index] or not has_decimal_point):
            remedy = "Save it with a decimal point, no separator for thousands, and commas between the columns"
            raise BadCell(index, f"this could be {first:g} or {last:g}. {remedy}")
    return readings[0]


def _numbers(cells: Sequence[str], is_count: bool, mark: str, group: str) -> list[float | None]:
    groups = rf"[{group}\s'\N{{RIGHT SINGLE QUOTATION MARK}}]"
    form = re.compile(rf"\+?(?=[{mark}]?\d)([1-9]\d{{0,2}}({groups}\d{{3}})+|\d*)([{mark}]\d*)?([eE][-+]?\d+)?")
    values: list[float | None] = []
    for index, cell in enumerate(cells):
        text = cell.strip("$€£¥ \N{NO-BREAK SPACE}")
        if cell.casefold() in _UNKNOWN:
            values.append(None)
            continue
        value = float(re.sub(groups, "", text).replace(mark, ".")) if form.fullmatch(text) else -1.0
        if not 0 <= value <= _LARGEST or (is_count and not value.is_integer()):
            kind = "whole number" if is_count else "number"
            raise BadCell(index, f"expected a {kind} from 0 to 1e15, written like the others")
        values.append(int(value) if is_count else value)
    return values
