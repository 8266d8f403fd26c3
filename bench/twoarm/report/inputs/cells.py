"""What the cells of a column mean, as people and spreadsheets write them."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeVar, get_args

from twoarm.trials.events import Stop

_Value = TypeVar("_Value")
_UNKNOWN = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "missing", "-", "\N{EN DASH}", "\N{EM DASH}"}
# A spreadsheet saves TRUE and FALSE in its own language.
_YES = "1 true yes y t pass passed resolved wahr vrai verdadero verdadeiro vero waar"
_NO = "0 false no n f fail failed unresolved not_resolved falsch faux falso onwaar"
_TRUTHS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)
_CLAIMS = {"fixed": "fixed", "not_fixed": "not_fixed", "none": "none"}
_LARGEST = 1e15


class BadCell(ValueError):
    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


def word(text: str) -> str:
    """One spelling for `Not fixed` and `not-fixed`, or for `1`, `1.0` and `1,00`."""
    return re.sub(r"(?<=\w)[\s-]+(?=\w)", "_", re.sub(r"^(\d+)[.,]0{1,2}$|^([01])\.0+$", r"\1\2", text)).casefold()


def truths(cells: Sequence[str]) -> list[bool | None]:
    return _looked_up(cells, _TRUTHS, "1 or 0, TRUE or FALSE, or nothing if it is unknown")


def claims(cells: Sequence[str]) -> list[str | None]:
    return _looked_up(cells, _CLAIMS, "fixed, not_fixed or none, or nothing if it is unknown")


def stops(cells: Sequence[str]) -> list[str | None]:
    """Other programs use this column's name too, so their values are unknown and not wrong."""
    return [each if each in get_args(Stop) else None for each in map(word, cells)]


def _looked_up(cells: Sequence[str], meanings: Mapping[str, _Value], expected: str) -> list[_Value | None]:
    words = [word(cell) for cell in cells]
    for index, each in enumerate(words):
        if each not in meanings and each not in _UNKNOWN:
            raise BadCell(index, f"expected {expected}")
    return [meanings.get(each) for each in words]


def amounts(cells: Sequence[str], is_count: bool, has_decimal_point: bool) -> list[float | None]:
    """The whole column must fit one decimal mark. If it fits both, `has_decimal_point` settles only a point."""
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
            raise BadCell(index, f"expected a {'whole ' * is_count}number from 0 to 1e15, written like the others")
        values.append(int(value) if is_count else value)
    return values
