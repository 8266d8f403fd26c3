"""Finds the error in what a build or a test runner printed."""

import re
from collections.abc import Sequence

_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
# The surest first. Of a chain of errors, the first is the cause.
_SIGNS = (
    re.compile(
        r"^\W*(E\s+)?(?![\w.]*Assertion)[\w.]*(Error|Exception|Configured|NotFound)( \[\w+\])?: \S|fatal error: "
        r"|^panic: |: (command )?not found$|\bERR_(?!ASSERTION|TEST_FAILURE)[A-Z_]+|\.\w+:\d+:\d+: (?!warning|note)"
        r"|was not found in|\berror TS\d+"
    ),
    re.compile(r"(?i)\b(errors?|fatal|cannot|could not|refused|no such|not found|not set|because|skipped)\b.*[^:]$"),
)
_LONGEST_LINE = 400
_BEFORE, _AFTER = 6, 5


def _lines_of(text: str) -> list[str]:
    # Half an address would no longer show that it holds a password.
    return [
        line if len(line) <= _LONGEST_LINE else re.sub(r"\S*://\S*$", "", line[:_LONGEST_LINE]) + "..."
        for line in _COLOUR.sub("", text).strip().splitlines()
    ]


def _place_of_error(lines: Sequence[str], signs: Sequence[re.Pattern[str]]) -> int | None:
    return next((place for sign in signs for place, line in enumerate(lines) if sign.search(line)), None)


def error_line(text: str) -> str:
    """The one line that best says what went wrong. Failing that, the last."""
    lines = _lines_of(text) or [""]
    place = _place_of_error(lines, _SIGNS)
    return re.sub(r"^E\s+", "", lines[-1 if place is None else place].strip())


def error_excerpt(text: str, last: int) -> str:
    """The last lines of the text. If the error came before them, the lines around it are kept too."""
    lines = _lines_of(text)
    start, place = max(0, len(lines) - last), _place_of_error(lines, _SIGNS)
    if place is None or place >= start:
        return "\n".join(lines[start:])
    end = min(place + 1 + _AFTER, start)
    return "\n".join([*lines[max(0, place - _BEFORE) : end], *["..."] * (end < start), *lines[start:]])
