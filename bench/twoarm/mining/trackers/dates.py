"""A column of dates, as trackers and spreadsheets write them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from dateutil import parser

from twoarm.core.errors import BadInput

_SLASHED = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2(\d{4}|\d{1,2})\b")
_SERIAL = re.compile(r"\d{5}([.,]\d+)?")
_HAS_TIME = re.compile(r"\d:\d|\dT\d|\d ?[ap]m\b|^\d{5}[.,]", re.I)
_REMEDY = "Write dates as 2024-01-31 14:30, or export the issues as JSON."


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
