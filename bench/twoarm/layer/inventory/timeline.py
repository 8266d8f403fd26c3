"""The layer's figures at each commit that changed them."""

import math
from datetime import datetime

from twoarm.core.files import Mode
from twoarm.core.storage import Record
from twoarm.layer.inventory.measure import Figures, Inventory, LayerMeter
from twoarm.layer.kinds import Kind
from twoarm.repository.git import is_storable
from twoarm.repository.mainline import Landed, cut_commits, mainline
from twoarm.repository.trees import Blob

_MOST_POINTS = 300
_MODES = {mode.value: mode for mode in Mode}


class TimelinePoint(Record):
    commit: str
    date: datetime
    subject: str
    figures: Figures
    bytes_by_kind: dict[Kind, int]

    def has_figures_of(self, other: "TimelinePoint") -> bool:
        return self.figures == other.figures and self.bytes_by_kind == other.bytes_by_kind


class Timeline(Record):
    commits: int
    every: int  # above 1, only one in this many of the commits that could change a figure was measured
    is_shallow: bool
    points: tuple[TimelinePoint, ...]  # oldest first, from the first layer; the last is always the newest commit


def layer_timeline(meter: LayerMeter, tip: str) -> Timeline:
    """Measures the commits along first parents that could change a figure, or a sample of them if they are many."""
    commits = mainline(meter.repository, tip)
    patterns = meter.patterns

    def may_matter(commit: Landed) -> bool:
        # Any file that comes or goes can revive or kill a reference.
        return any(not entry or entry.is_new or path in patterns for path, entry in commit.files.items())

    with_layer = (at for at, commit in enumerate(commits) if any(path in patterns for path in commit.files))
    first = next(with_layer, len(commits))
    every = max(1, math.ceil(sum(map(may_matter, commits[first:])) / _MOST_POINTS))
    tree: dict[str, Blob] = {}
    points: list[TimelinePoint] = []
    unmeasured = 0
    for position, commit in enumerate(commits):
        _apply(commit, tree)
        if position >= first and (may_matter(commit) or not meter.paths_read.isdisjoint(commit.files)):
            unmeasured += 1
        if unmeasured >= every or position == first or commit.id == tip:
            unmeasured = 0
            point = _point(commit, meter.inventory(commit.id, tree))
            if commit.id == tip or not points or not point.has_figures_of(points[-1]):
                points.append(point)
    is_shallow = commits[0].id in cut_commits(meter.repository)
    return Timeline(commits=len(commits), every=every, is_shallow=is_shallow, points=tuple(points))


def _apply(commit: Landed, tree: dict[str, Blob]) -> None:
    """Turns the tree of a commit's parent into its own, which is far quicker than asking git for each."""
    for path, entry in commit.files.items():
        if entry and entry.mode in _MODES and is_storable(path):
            tree[path] = Blob(_MODES[entry.mode], entry.id)
        else:
            tree.pop(path, None)


def _point(commit: Landed, inventory: Inventory) -> TimelinePoint:
    return TimelinePoint(
        commit=commit.id,
        date=commit.date,
        subject=commit.subject,
        figures=inventory.figures(),
        bytes_by_kind={kind: amount.bytes for kind, amount in inventory.kinds.items()},
    )
