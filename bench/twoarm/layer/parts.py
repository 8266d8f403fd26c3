"""Parts of a layer, by kind, path or Markdown section, and the layer that is left when some are changed."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from twoarm.core.files import File, Mode
from twoarm.core.settings_file import Settings
from twoarm.layer.kinds import Kind, is_prose, layer_kinds
from twoarm.layer.markdown import FRONT_MATTER, SEPARATOR, Section, split_sections
from twoarm.layer.paths import files_at, link_targets
from twoarm.layer.sham import neutral
from twoarm.repository.git import Repository
from twoarm.repository.patterns import PathSet, Pattern
from twoarm.repository.trees import Blob, Tree


class Part(Settings):
    """Whatever matches all of its keys."""

    kind: Kind | None = None
    """Matches the files of this kind. Hooks that are written inside a settings file count as `settings`."""
    path: Pattern | None = None
    """Matches paths, by a pattern as in `.gitignore`. A symlink stands for the file that it leads to."""
    section: str | None = None
    """Matches a Markdown heading, or `Outer > Inner`, with its subsections, in every file that has it. Letter case is
    ignored."""
    level: int | None = Field(None, ge=1, le=6)
    """Makes `section` match only a heading of this depth."""
    exact: bool = False
    """Makes `section` the whole name from the file's top heading down, letter for letter, and `path` follow no symlink.
    A name's second use in a file is `Name (2)`."""

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.kind or self.path or self.section):
            raise ValueError("expected `kind`, `path` or `section`")
        if self.level and self.section is None:
            raise ValueError("`level` goes with `section`")
        return self

    def __str__(self) -> str:
        return "{" + ", ".join(f"{key}: {value}" for key, value in self if value) + "}"

    def covers(self, other: "Part") -> bool:
        """Whether it matches all that `other` does, as far as their keys alone can show."""
        mine, theirs = (
            part.model_dump(exclude_defaults=True) | ({} if self.exact else {"section": _plain(part.section or "")})
            for part in (self, other)
        )
        return all(theirs.get(key) == value for key, value in mine.items() if value or self.exact)

    def names(self, section: Section) -> bool:
        """Whether its `section` and `level` match this section."""
        if self.section is None or self.level not in (None, section.level):
            return False
        if self.exact:
            return section.name == self.section
        wanted = SEPARATOR + _plain(self.section)
        return any((SEPARATOR + _plain(each)).endswith(wanted) for each in (section.name, section.heading))


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, dict) else given


Parts = Annotated[tuple[Part, ...], BeforeValidator(_as_list, json_schema_input_type=Part | list[Part])]
EVERYTHING = (Part(path="*"),)


@dataclass(frozen=True)
class Piece:
    """A section of a file of prose, or the whole of any other file."""

    path: str
    kind: Kind
    section: Section | None
    content: bytes


@dataclass(frozen=True)
class Refinement:
    """Which parts of a layer an arm keeps, removes, or replaces with neutral text. No `keep` keeps all."""

    keep: Sequence[Part] = ()
    remove: Sequence[Part] = ()
    sham: Sequence[Part] = ()

    @property
    def parts(self) -> list[Part]:
        return [*self.keep, *self.remove, *self.sham]


class Layer:
    """A layer divided into pieces, which parts select."""

    def __init__(self, repository: Repository, files: Tree) -> None:
        self._repository, self._files = repository, files
        self._links = link_targets(repository, files)
        kinds = layer_kinds(repository, files)
        self.pieces = [piece for file in repository.files(files) for piece in _pieces(file, kinds[file.path])]

    def matching(self, parts: Sequence[Part]) -> set[int]:
        """The positions in `pieces` that any of the parts matches."""
        return {position for part in parts for position in self._matching(part)}

    def kept(self, refinement: Refinement) -> set[int]:
        """The positions in `pieces` that a refinement leaves, as they are or as neutral text."""
        return self.matching(refinement.keep or EVERYTHING) - self.matching(refinement.remove)

    def is_link(self, path: str) -> bool:
        return path in self._links

    def hint(self, part: Part) -> str:
        """A sentence to end the error for a part that matches nothing."""
        headings = {piece.section.heading for piece in self.pieces if piece.section}
        close = difflib.get_close_matches(
            part.section or part.path or "", headings if part.section else self._files, n=1
        )
        return f" Did you mean `{close[0]}`?" if close else " `twoarm layer` lists what there is."

    def refined(self, refinement: Refinement) -> dict[str, Blob]:
        """The files of the layer after a refinement."""
        kept = self.kept(refinement)
        shammed = self.matching(refinement.sham)
        removed = self.matching(refinement.remove)
        paths = {self.pieces[position].path for position in kept}
        contents: dict[str, list[bytes]] = {}
        for position, piece in enumerate(self.pieces):
            # Front matter says when a file is loaded, so it stays with any part of its file.
            is_needed = piece.section and piece.section.name == FRONT_MATTER and piece.path in paths
            if piece.path in self._links or not (position in kept or (is_needed and position not in removed)):
                continue
            if position not in shammed:
                contents.setdefault(piece.path, []).append(piece.content)
            elif piece.section:  # a hook or a setting has no neutral form, and is left out
                contents.setdefault(piece.path, []).append(neutral(piece.path, piece.section, self._files))
        layer = self._repository.store(
            File(path, b"".join(each), self._files[path].mode) for path, each in contents.items()
        )
        links = {link: self._files[link] for link, target in self._links.items() if files_at(layer, target)}
        # A link out of the layer has no text of its own there, and goes by its own name.
        unchanged = [self.pieces[position].path for position in kept - shammed]
        outward = [path for path in unchanged if path in self._links and not files_at(self._files, self._links[path])]
        return layer | links | {path: self._files[path] for path in outward}

    def _matching(self, part: Part) -> Iterator[int]:
        patterns = PathSet([part.path or "*"])
        paths = {path for path in self._files if path in patterns}
        # A link stands for the text that it leads to.
        if not part.exact:
            for link, target in self._links.items():
                paths.update(file for file in files_at(self._files, target) if link + file[len(target) :] in patterns)
        inside = [
            (at, piece)
            for at, piece in enumerate(self.pieces)
            if piece.path in paths and part.kind in (None, piece.kind)
        ]
        named = {
            (piece.path, name)
            for _, piece in inside
            if piece.section and part.names(piece.section)
            for name in (piece.section.name, *piece.section.subsections)
        }
        return (
            at
            for at, piece in inside
            if part.section is None or (piece.section and (piece.path, piece.section.name) in named)
        )


def _pieces(file: File, kind: Kind) -> list[Piece]:
    has_sections = file.mode is not Mode.SYMLINK and is_prose(file.path, kind) and b"\0" not in file.content
    sections = split_sections(file.content) if has_sections else []
    if not sections:
        return [Piece(file.path, kind, None, file.content)]
    return [Piece(file.path, kind, each, each.content) for each in sections]


def _plain(heading: str) -> str:
    return " ".join(heading.lstrip("# ").replace("`", "").replace("*", "").casefold().split())
