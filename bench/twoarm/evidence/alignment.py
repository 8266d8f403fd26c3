"""Finds which places of a file a text shows. A line that the file repeats is told apart by its neighbours."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence

_LONGEST_GAP = 1000  # between two lines, where a tool may put a path and a line number
_FEW_MARKS = 300  # up to here, a search for each is quicker than one pass for all
_MOST_PLACES = 200


class Marks:
    """Lines to look for. A search takes time by the length of the text, however many they are."""

    def __init__(self, marks: Iterable[str]) -> None:
        self._sorted = sorted(set(marks))
        self._shortest = min(map(len, self._sorted), default=0)
        self._longest = max(map(len, self._sorted), default=0)
        self._openings = {mark[: self._shortest] for mark in self._sorted}
        # For each mark, the marks that it starts with.
        self._prefixes: list[list[str]] = [[]]
        for mark in self._sorted:
            self._prefixes.append([*filter(mark.startswith, self._prefixes[-1]), mark])

    def starts_in(self, text: str) -> dict[str, list[int]]:
        """Where the text has each mark. A mark's sightings do not overlap."""
        if len(self._sorted) <= _FEW_MARKS:
            return {mark: starts for mark in self._sorted if (starts := list(_starts(mark, text)))}
        found: dict[str, list[int]] = {}
        for at in (at for at in range(len(text)) if text[at : at + self._shortest] in self._openings):
            ahead = text[at : at + self._longest]
            # Any mark that starts here also starts the last one that sorts before what lies ahead.
            for mark in filter(ahead.startswith, self._prefixes[bisect_right(self._sorted, ahead)]):
                starts = found.setdefault(mark, [])
                if not starts or starts[-1] + len(mark) <= at:
                    starts.append(at)
        return found


def shown(lines: Sequence[str], starts: Mapping[str, Sequence[int]], text: str) -> set[int]:
    """Positions in `lines`, which are stripped. A sighting of a mark counts for one place and the run around it."""
    places: dict[str, list[int]] = {}
    for position, line in enumerate(lines):
        if line in starts:
            places.setdefault(line, []).append(position)
    sightings = sorted((start, -len(mark), mark) for mark in places for start in starts[mark])
    seen: set[int] = set()
    used, last = 0, -1
    for (start, _, mark), (_, _, following) in zip(sightings, sightings[1:] + sightings[-1:], strict=True):
        if start + len(mark) <= used:
            continue
        runs = []
        for position in _likely(places[mark], last, places[following]):
            runs.append(_run(lines, position, text, start, used))
            if len(runs[-1][0]) == len(lines):
                break
        # Where neighbours do not decide, a file is read from the top down.
        run, used = max(runs, key=lambda each: (sum(len(lines[at]) for at in each[0]), each[0][-1] > last))
        seen.update(run)
        last = run[-1]
    return seen


def _likely(places: Sequence[int], last: int, following: Sequence[int]) -> list[int]:
    """All places of a line. Of very many, those after the last run and those just before the text's next mark."""
    first = max(0, min(bisect_right(places, last), len(places) - _MOST_PLACES))
    before = (places[bisect_left(places, place) - 1] for place in following[:_MOST_PLACES])
    return sorted({*places[first : first + _MOST_PLACES], *before})


def _starts(mark: str, text: str) -> Iterator[int]:
    start = text.find(mark)
    while start >= 0:
        yield start
        start = text.find(mark, start + len(mark))


def _run(lines: Sequence[str], position: int, text: str, start: int, floor: int) -> tuple[range, int]:
    """The lines around `position` that the text has next to each other and in order, and where they end in it."""
    first, last, end = position, position, start + len(lines[position])
    breaks = 1
    for at in range(position + 1, len(lines)):
        found = text.find(lines[at], end, end + _LONGEST_GAP + len(lines[at]))
        if found < 0 or _line_breaks(text[end:found]) > breaks:
            break
        last, end, breaks = at, found + len(lines[at]), 1 if lines[at] else breaks + 1
    breaks = 1
    for at in reversed(range(position)):
        found = text.rfind(lines[at], max(floor, start - _LONGEST_GAP - len(lines[at])), start)
        if found < 0 or _line_breaks(text[found + len(lines[at]) : start]) > breaks:
            break
        first, start, breaks = at, found, 1 if lines[at] else breaks + 1
    return range(first, last + 1), end


def _line_breaks(gap: str) -> int:
    return gap.count("\n") + gap.count("\\n")
