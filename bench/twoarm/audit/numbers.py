"""Checks a stored report by computing it again."""

import csv
import io
import json
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from twoarm.audit.findings import Finding
from twoarm.core.errors import Refused, Unfinished
from twoarm.core.storage import Added, parse_json
from twoarm.protocol.experiment import current_rules
from twoarm.report.analysis import Analysis
from twoarm.report.pages import Report
from twoarm.report.write import MADE_WITH
from twoarm.trials.history import Past

SUMMARY = "summary.json"


class _Difference(NamedTuple):
    text: str
    breaks_format: bool  # which no other analysis rules can explain


def check_report(
    past: Past, report: Report, may_differ: Collection[str], unknown_columns: Collection[str] = ()
) -> Iterator[Finding]:
    """The files in `may_differ` may be written otherwise. Even so, each has to be there, with the same values."""
    folder, name = past.paths.analysis, past.paths.name
    remedy = f"If the run has gone on since, or the file was edited, `twoarm report {name}` writes a study's again."
    stored = {path.name: path.read_bytes() for path in folder.glob("[!.]*") if path.is_file()}
    differing = [file for file in report.files if stored.get(file) != report.files[file]]
    found = []
    for file in differing:
        if file not in stored:
            found.append(_Difference(f"{folder / file} is missing.", breaks_format=True))
        elif file == SUMMARY:
            found += _summary_differences(folder / file, stored[file], report.summary, past.lock.rules["scoring"])
        elif file.endswith(".csv"):
            found += _table_differences(folder / file, stored[file], report.files[file], unknown_columns)
    is_same_rules = past.lock.rules["analysis"] == current_rules()["analysis"]
    for each in found:
        if is_same_rules or each.breaks_format:
            raise Refused(f"{each.text} {remedy}")
    if found:
        raise Unfinished(
            f"The lock and the records hold, but this twoarm has other analysis rules, and by those {found[0].text} "
            "To check the numbers, use the release that the ledger names."
        )
    for file in differing:
        if file not in may_differ:
            raise Refused(f"{folder / file} is not what the lock and the ledger give. {remedy}")
    same = {file for file in report.files if file not in differing or file == SUMMARY or file.endswith(".csv")}
    yield Finding(name, "report", "ok", f"Computed again, and the same: {', '.join(sorted(same))}.")
    if unchecked := sorted(stored.keys() - same - {MADE_WITH}):
        verdict = " ".join(each.headline for each in report.content.verdicts)
        detail = f"Do not rely on {', '.join(unchecked)}, which this twoarm does not write so. Its verdict: {verdict}"
        yield Finding(name, "pages", "not_checked", detail)


def _summary_differences(path: Path, content: bytes, summary: Analysis, scoring_rules: int) -> list[_Difference]:
    try:
        stored = parse_json(content)
    except ValueError as error:
        return [_Difference(f"{path} cannot be read as JSON ({error}).", breaks_format=True)]
    # It is in the form of this release, or of one that can have run the lock. The nearest says best what is wrong.
    now = current_rules()["scoring"]
    forms = (_as_written(summary, rules) for rules in range(max(1, min(scoring_rules, now)), now + 1))
    nearest = min((list(_differences("", stored, form)) for form in forms), key=len)
    return [each._replace(text=f"{path} {each.text}.") for each in nearest]


def _as_written(summary: Analysis, scoring_rules: int) -> Any:
    """The summary's JSON, as the release with these scoring rules wrote it."""

    def prune(value: object, written: Any) -> None:
        if isinstance(value, BaseModel):
            for name, field in type(value).model_fields.items():
                if any(isinstance(mark, Added) and mark.scoring_rules > scoring_rules for mark in field.metadata):
                    written.pop(name, None)
            value = dict(value)
        for key in _children(written):
            prune(value[key] if isinstance(value, Mapping | list | tuple) else getattr(value, key), written[key])

    prune(summary, written := summary.model_dump(mode="json"))
    return written


def _children(value: Any) -> Mapping[Any, Any]:
    return dict(enumerate(value)) if isinstance(value, list) else value if isinstance(value, dict) else {}


def _differences(key: str, stored: Any, expected: Any) -> Iterator[_Difference]:
    is_same_type = type(stored) is type(expected)
    if is_same_type and isinstance(expected, list | dict):
        stored, expected = _children(stored), _children(expected)
        for name in {**expected, **stored}:
            inner = f"{key}.{name}".lstrip(".")
            if name not in stored:
                yield _Difference(f"lacks `{inner}`", breaks_format=True)
            elif name not in expected:
                yield _Difference(f"has `{inner}`, which the lock and the ledger do not give", breaks_format=False)
            else:
                yield from _differences(inner, stored[name], expected[name])
    elif not is_same_type or not (math.isclose(stored, expected) if type(stored) is float else stored == expected):
        text = f"gives `{key or '.'}` as {_shown(stored)}, and the lock and the ledger give {_shown(expected)}"
        yield _Difference(text, breaks_format=not is_same_type and None not in (stored, expected))


def _shown(value: object) -> str:
    words: dict[type, str] = {list: "a list", dict: "an object"}
    return words.get(type(value)) or json.dumps(value)[:80]


def _table_differences(path: Path, stored: bytes, expected: bytes, unknown: Collection[str]) -> list[_Difference]:
    def rows(content: bytes) -> list[list[str]]:
        with suppress(csv.Error, ValueError):
            header, *body = csv.reader(io.StringIO(content.decode(), newline=""))
            return [header, *([c for name, c in zip(header, row, strict=True) if name not in unknown] for row in body)]
        return []

    given, due = rows(stored), rows(expected)
    if given and given == due:
        return []
    is_other_shape = not given or (given[0], len(given)) != (due[0], len(due))
    return [_Difference(f"{path} is not the table that the lock and the ledger give.", breaks_format=is_other_shape)]
