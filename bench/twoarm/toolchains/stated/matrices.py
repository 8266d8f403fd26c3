"""Chooses, from the rows of a job's matrix, the few that are worth following."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from itertools import islice, product
from typing import Any

from twoarm.toolchains.stated.job import Project
from twoarm.toolchains.stated.names import Purpose, purpose_of, words_in
from twoarm.toolchains.stated.servers import kind_in

Row = dict[str, Any]
_MOST_ROWS = 256  # as on GitHub
_MOST_FOLLOWED = 6


def combinations(axes: Mapping[str, list[Any]]) -> list[Row]:
    return [dict(zip(axes, values, strict=True)) for values in islice(product(*axes.values()), _MOST_ROWS)]


def plainest(rows: Iterable[Row], project: Project) -> list[Row]:
    """The plainest row first, and one for each other way of running. Rows that differ only in versions are one way."""

    def rank(row: Row) -> tuple[object, ...]:
        text = row_text(row)
        return (
            not (project.root and posixpath.basename(project.root) in re.split(r"[ /]", text)),
            purpose_of(text) >= Purpose.SPECIAL,
            bool(kind_in(text)),
            len(words_in(text)),
            project.python not in text.split(),
            [-int(number) for number in re.findall(r"\d{1,9}", text)],
        )

    ways: dict[tuple[str, ...], Row] = {}
    for row in sorted(rows, key=rank):
        ways.setdefault(tuple(words_in(row_text(row))), row)
    return list(ways.values())[:_MOST_FOLLOWED]


def row_text(row: Row) -> str:
    """Its values. A switch that is on counts by its name, and one that is off does not count."""
    pairs = [
        pair for key, value in row.items() for pair in (value.items() if isinstance(value, dict) else [(key, value)])
    ]
    texts = [(key, str(value)) for key, value in pairs if isinstance(value, str | bool) and key != "name"]
    return " ".join(key if text.lower() == "true" else text for key, text in texts if text.lower() != "false")
