"""Which of a layer's text reached the model. It is matched by content: file names turn up without their files."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from twoarm.agents.gateway.dialect import Item
from twoarm.core.storage import Record
from twoarm.layer.kinds import is_prose, kind_of
from twoarm.layer.markdown import split_sections

_WORD = re.compile(r"\w+")
# A long line is matched in parts, so that a cut in the middle of it shows.
_PIECE = re.compile(r"[^\n]{0,240}(?:\n|\Z)|[^\n]{120,240} |[^\n]{240}")
# Agents pass on a skill's description without its key, remove comments, and expand imports.
_DESCRIPTION = re.compile(r"""description:\s*["']?(.*?)["']?""")
_OPTIONAL = re.compile(r"\A---\r?\n.*?\n---|<!--.*?-->|^[^\n]*(?<!\S)@[\w./~-]+[^\n]*", re.S | re.M)
_MODELS_OWN = ("assistant", "tool_call")
_DISTINCTIVE_LENGTH, _SHORTEST = 20, 8
_LONGEST_GAP = 1000  # between two lines, where a tool may put a path and a line number
_FEW_MARKS = 300  # up to here, a search for each is quicker than one pass for all
_MOST_PLACES = 200


class FileSeen(Record):
    """How much of one file of a layer reached the model."""

    path: str
    copies: tuple[str, ...]  # other files with the same text; which of them was read cannot be told
    size: int
    bytes_seen: int
    bytes_at_start: int  # before the first tool result
    is_truncated: bool
    is_foreign: bool  # it is not in this arm's layer

    @property
    def name(self) -> str:
        return " or ".join([self.path, *self.copies[:3]])


class PartSeen(NamedTuple):
    """A file of prose in the arm's own layer, or one section of a file that arrived."""

    file: str
    section: str
    size: int
    bytes_seen: int | None  # None if it has no line by which it could be recognised
    bytes_at_start: int | None


class Arrival(NamedTuple):
    """Text of one layer file, in one item of a transcript."""

    position: int  # of the item
    file: str
    size: int
    bytes_seen: int
    sections: tuple[str, ...]  # none if all of them are there
    is_foreign: bool


class LayerSeen(NamedTuple):
    files: list[FileSeen]  # those that arrived, and the top-level instruction files that did not
    parts: list[PartSeen]
    arrivals: list[Arrival]


@dataclass(frozen=True)
class _Piece:
    """A line of a file, or a part of a long one."""

    text: str
    size: int  # with the space around it
    is_optional: bool


class _LayerFile:
    """A file's pieces, and its marks: the pieces by which it can be recognised."""

    def __init__(self, paths: Sequence[str], text: str, is_foreign: bool) -> None:
        # Identical copies count once, under the name nearest the top.
        self.path, *self.copies = sorted(set(paths), key=lambda path: (path.count("/"), path))
        self.is_foreign = is_foreign
        self.text = text
        self.pieces = list(_pieces(text))
        longest = max((len(piece.text) for piece in self.pieces), default=0)
        least = max(_SHORTEST, min(_DISTINCTIVE_LENGTH, longest))
        self.marks = {piece.text for piece in self.pieces if len(piece.text) >= least and _is_telling(piece)}


def _layer_files(files: Iterable[tuple[str, str]], is_foreign: bool) -> list[_LayerFile]:
    paths_by_text: dict[str, list[str]] = {}
    for path, text in sorted(files):
        paths_by_text.setdefault(text, []).append(path)
    return [_LayerFile(paths, text, is_foreign) for text, paths in paths_by_text.items()]


def _is_telling(piece: _Piece) -> bool:
    """Whether it could identify a file, which a rule of dashes, a common word or a bare import cannot."""
    if len(piece.text) >= _DISTINCTIVE_LENGTH:
        return bool(_WORD.search(piece.text))
    return bool(_WORD.search(piece.text)) and not piece.text.isalpha() and not piece.is_optional


def _pieces(text: str) -> Iterator[_Piece]:
    optional = [match.span() for match in _OPTIONAL.finditer(text)]
    ends = [end for _, end in optional]
    for match in _PIECE.finditer(text):
        line = match[0].strip()
        described = _DESCRIPTION.fullmatch(line)
        is_optional = (at := bisect_right(ends, match.start())) < len(ends) and optional[at][0] < match.end()
        yield _Piece(described[1] if described else line, len(match[0].encode()), is_optional)


class Exposure:
    """Looks for the text of an arm's layer, and of the other arms' layers, in a transcript."""

    def __init__(self, own: Mapping[str, str], foreign: Iterable[tuple[str, str]], prompt: str) -> None:
        """Each file is a path and its text. `foreign` holds the layers that this arm should not see."""
        self._files = _layer_files(own.items(), is_foreign=False)
        own_marks = {mark for file in self._files for mark in file.marks}
        self._files += _layer_files(foreign, is_foreign=True)
        self._by_opening: dict[tuple[str, ...], set[int]] = {}
        for index, file in enumerate(self._files):
            file.marks = {mark for mark in file.marks - (own_marks if file.is_foreign else set()) if mark not in prompt}
            for mark in file.marks:
                self._by_opening.setdefault(tuple(_WORD.findall(mark)[:3]), set()).add(index)
        self._marks = Marks(mark for file in self._files for mark in file.marks)

    @property
    def has_text(self) -> bool:
        """Whether the arm's layer has anything that could be recognised."""
        return any(file.marks for file in self._files if not file.is_foreign)

    def measure(self, transcript: Sequence[Item], elsewhere: Callable[[set[str]], set[str]]) -> LayerSeen:
        """What the transcript shows of each file and section.

        `elsewhere` picks the lines that the repository also has outside the layer. Reading those proves nothing.
        """
        positions = [position for position, item in enumerate(transcript) if item.role not in _MODELS_OWN]
        told = [(transcript[position].role, with_unescaped(transcript[position].text)) for position in positions]
        matches = [self._marks_in(text) for _, text in told]
        read = [found for (role, _), found in zip(told, matches, strict=True) if role == "tool_result"]
        common = elsewhere({mark for found in read for marks in found.values() for mark in marks})
        seen: dict[int, set[int]] = {}
        at_start: dict[int, set[int]] = {}
        arrivals, has_started = [], False
        for position, (role, text), found in zip(positions, told, matches, strict=True):
            has_started |= role == "tool_result"
            # Files share boilerplate, so a line is credited to the file that matches best.
            credited = set(common if role == "tool_result" else ())
            for index in sorted(found, key=lambda i: (-len(found[i]) / len(self._files[i].marks), -len(found[i]), i)):
                if fresh := {mark: starts for mark, starts in found[index].items() if mark not in credited}:
                    credited.update(fresh)
                    pieces = _shown([piece.text for piece in self._files[index].pieces], fresh, text)
                    seen.setdefault(index, set()).update(pieces)
                    at_start.setdefault(index, set()).update(() if has_started else pieces)
                    arrivals.append(_arrival(position, self._files[index], pieces))
        own = ((index, file) for index, file in enumerate(self._files) if not file.is_foreign)
        parts = [
            part for index, file in own for part in _parts(file, seen.get(index, set()), at_start.get(index, set()))
        ]
        arrived = {mark for found in matches for marks in found.values() for mark in marks}
        for index, file in enumerate(self._files):
            # One instruction file can hide another, as CLAUDE.md hides AGENTS.md. A near copy is not missed.
            is_instructions = not file.is_foreign and "/" not in file.path and file.path.endswith(".md")
            if is_instructions and index not in seen and len(file.marks - arrived) > len(file.marks) / 2:
                seen[index], at_start[index] = set(), set()
        files = [_summary(self._files[index], seen[index], at_start[index]) for index in sorted(seen)]
        return LayerSeen(files, parts, arrivals)

    def _marks_in(self, text: str) -> dict[int, dict[str, list[int]]]:
        """By file, its marks in the text and where each starts."""
        words = _WORD.findall(text)
        openings = {tuple(words[start : start + length]) for length in (1, 2, 3) for start in range(len(words))}
        candidates = {index for opening in openings & self._by_opening.keys() for index in self._by_opening[opening]}
        starts = self._marks.starts_in(text) if candidates else {}
        return {
            index: {mark: starts[mark] for mark in starts.keys() & self._files[index].marks} for index in candidates
        }


def with_unescaped(text: str) -> str:
    """The text and its unescaped form, since a tool's output often comes as a JSON string inside it."""
    if "\\n" not in text:
        return text
    escapes = {"n": "\n", "t": "\t", "r": "\r"}
    unescaped = re.sub(
        r"\\u([0-9a-fA-F]{4})|\\(.)", lambda m: chr(int(m[1], 16)) if m[1] else escapes.get(m[2], m[2]), text
    )
    return f"{text}\n{unescaped}"


def _summary(file: _LayerFile, seen: set[int], at_start: set[int]) -> FileSeen:
    body = [i for i, piece in enumerate(file.pieces) if piece.text in file.marks and not piece.is_optional]
    return FileSeen(
        path=file.path,
        copies=tuple(file.copies),
        size=sum(piece.size for piece in file.pieces),
        bytes_seen=sum(file.pieces[position].size for position in seen),
        bytes_at_start=sum(file.pieces[position].size for position in at_start),
        is_truncated=bool(body) and body[0] in at_start and body[-1] not in at_start,
        is_foreign=file.is_foreign,
    )


def _arrival(position: int, file: _LayerFile, pieces: set[int]) -> Arrival:
    sections = [part for part in _parts(file, pieces, set()) if part.section and part.bytes_seen is not None]
    shown = tuple(part.section for part in sections if part.bytes_seen)
    seen = _summary(file, pieces, set())
    names = shown if len(shown) < len(sections) else ()
    return Arrival(position, seen.name, seen.size, seen.bytes_seen, names, file.is_foreign)


def _parts(file: _LayerFile, seen: set[int], at_start: set[int]) -> Iterator[PartSeen]:
    def part(name: str, positions: Sequence[int]) -> PartSeen:
        size = sum(file.pieces[at].size for at in positions)
        marked = {at for at in positions if file.pieces[at].text in file.marks}
        if not marked:
            return PartSeen(file.path, name, size, None, None)
        # A blank line or a bare heading beside another section's text does not show that this one arrived.
        sizes = [
            sum(file.pieces[at].size for at in positions if at in each) if marked & each else 0
            for each in (seen, at_start)
        ]
        return PartSeen(file.path, name, size, *sizes)

    if not is_prose(file.path, kind_of(file.path)):
        return
    yield part("", range(len(file.pieces)))
    sections = split_sections(file.text.encode()) if seen else []
    if len(sections) < 2:
        return
    ends = list(accumulate(len(section.content) for section in sections))
    members: dict[str, list[int]] = {}
    starts = accumulate((piece.size for piece in file.pieces), initial=0)
    for position, start in zip(range(len(file.pieces)), starts, strict=False):
        members.setdefault(sections[min(bisect_right(ends, start), len(ends) - 1)].name, []).append(position)
    for name, positions in members.items():
        if any(file.pieces[position].text for position in positions):
            yield part(name, positions)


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


def _shown(lines: Sequence[str], starts: Mapping[str, Sequence[int]], text: str) -> set[int]:
    """The positions in `lines` that the text shows. A sighting of a mark counts for one place and the run around it."""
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
