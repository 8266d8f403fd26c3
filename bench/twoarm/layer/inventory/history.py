"""The layer's figures at each commit that changed them."""

import math
from datetime import datetime

from twoarm.core.files import Mode
from twoarm.core.storage import Record
from twoarm.layer.inventory.inventory import Figures, Surveyor
from twoarm.layer.paths import Kind
from twoarm.repository.git import is_storable
from twoarm.repository.mainline import Landed, cut_commits, mainline
from twoarm.repository.trees import Blob

_MOST_POINTS = 300
_MODES = {mode.value: mode for mode in Mode}


class Point(Record):
    commit: str
    date: datetime
    subject: str
    figures: Figures
    bytes_by_kind: dict[Kind, int]


class History(Record):
    commits: int
    every: int  # above 1, only one in this many of the commits that could change a figure was measured
    is_shallow: bool
    points: tuple[Point, ...]  # oldest first, from the first layer; the last is always the newest commit


def layer_history(surveyor: Surveyor, tip: str) -> History:
    commits = mainline(surveyor.repository, tip)
    patterns = surveyor.patterns

    def may_matter(commit: Landed) -> bool:
        # Any file that comes or goes can revive or kill a reference.
        return any(not entry or entry.is_new or path in patterns for path, entry in commit.files.items())

    first = next((n for n, commit in enumerate(commits) if any(path in patterns for path in commit.files)), None)
    every = max(1, math.ceil(sum(map(may_matter, commits[first:])) / _MOST_POINTS)) if first is not None else 1
    tree: dict[str, Blob] = {}
    points: list[Point] = []
    due = 0
    for position, commit in enumerate(commits):
        for path, entry in commit.files.items():
            if entry and entry.mode in _MODES and is_storable(path):
                tree[path] = Blob(_MODES[entry.mode], entry.id)
            else:
                tree.pop(path, None)
        if first is not None and position >= first:
            due += may_matter(commit) or not surveyor.paths_read.isdisjoint(commit.files)
        if due >= every or position == first or commit.id == tip:
            due = 0
            inventory = surveyor.inventory(commit.id, tree)
            point = Point(
                commit=commit.id,
                date=commit.date,
                subject=commit.subject,
                figures=inventory.figures(),
                bytes_by_kind={kind: amount.bytes for kind, amount in inventory.kinds.items()},
            )
            last = points[-1] if points else None
            if (
                commit.id == tip
                or not last
                or (last.figures, last.bytes_by_kind) != (point.figures, point.bytes_by_kind)
            ):
                points.append(point)
    is_shallow = commits[0].id in cut_commits(surveyor.repository)
    return History(commits=len(commits), every=every, is_shallow=is_shallow, points=tuple(points))
