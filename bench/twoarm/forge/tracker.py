"""The exported issues that a study keeps."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from twoarm.core.storage import Record, write_durably
from twoarm.forge.records import Issue


class _Kept(Record):
    format: Literal[1] = 1
    issues: tuple[Issue, ...]


def kept_issues(path: Path) -> dict[str, Issue]:
    return {issue.key: issue for issue in _Kept.load(path).issues} if path.exists() else {}


def keep_issues(path: Path, issues: Sequence[Issue]) -> list[str]:
    """Trackers export in parts, so these join the issues that are there. Returns the keys whose text they replace."""
    kept = kept_issues(path)
    merged = kept | {issue.key: issue for issue in issues}
    write_durably(path, _Kept(issues=tuple(merged[key] for key in sorted(merged))).to_json())
    return [key for key, old in kept.items() if (old.title, old.body) != (merged[key].title, merged[key].body)]
