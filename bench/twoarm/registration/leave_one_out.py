"""`twoarm leave-one-out`: writes a protocol with an arm for each part of the layer, which lacks that part."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Literal

import yaml

from twoarm.core.errors import BadInput, Refused
from twoarm.core.storage import write_durably
from twoarm.layer.arms import layer_at, layer_in_folder
from twoarm.layer.kinds import Kind
from twoarm.layer.parts import Layer, Part, Refinement
from twoarm.protocol.files import ProtocolFiles
from twoarm.protocol.schema import LayerChoice
from twoarm.study.repositories import open_repositories
from twoarm.study.study import BuiltInPatterns, Project

By = Literal["kind", "file", "section"]
MOST_ARMS = 30
_CONTROL = "whole"


@dataclass(frozen=True)
class LeftOutPart:
    """An arm of the new protocol, and the part that it lacks."""

    arm: str
    part: Part
    size: int

    @property
    def lacks(self) -> str:
        if self.part.section is None:
            return self.part.path or str(self.part.kind)
        return self.part.section or "(an empty heading)"


def write_leave_one_out(
    source: ProtocolFiles, target: ProtocolFiles, by: By, level: int, sham: bool, project_name: str | None = None
) -> list[LeftOutPart]:
    """Writes `target`, with the layer and all other settings of the source's first arm that has a layer."""
    protocol, study = source.read_protocol(), source.study
    if target.source.exists():
        raise Refused(f"{target.source} exists. Give the new protocol another name with --name.")
    names = [project_name] if project_name else protocol.projects or [each.name for each in study.projects]
    projects = list(map(study.project_named, names))
    layered = (name for name, arm in protocol.arms.items() if arm.layer and arm.layer_in(names[0]).kind != "remove")
    if not (name := next(layered, None)):
        raise BadInput(f"No arm of `{source.name}` has a layer to take parts from{projects[0].in_words}.")
    arm = protocol.arms[name]
    own = Refinement(arm.keep, arm.remove, arm.sham)
    left_out, *others = (_parts_of(_layer_of(each, arm.layer_in(each.name)), own, by, level) for each in projects)
    # An arm that lacks a part which a project never had would equal the control there, and cost it all its tasks.
    if any({each.part for each in other} != {each.part for each in left_out} for other in others):
        raise Refused(f"By {by}, the projects' layers have different parts. Choose one project with --project NAME.")
    if not 2 <= len(left_out) <= MOST_ARMS:
        raise Refused(
            f"By {by}, that layer has {len(left_out)} parts, and this takes 2 to {MOST_ARMS}. "
            "Try another --by or --level, or write the arms yourself."
        )
    # As text, so that a revision such as 0123 stays what the user wrote.
    written = yaml.load(source.read_source(), yaml.BaseLoader)
    rest = {key: value for key, value in _filled(written["arms"][name]).items() if key not in vars(own)}
    whole = rest | _written(own)
    arms = {each.arm: rest | _written(_without(own, each.part, sham)) for each in left_out}
    settings = {key: value for key, value in _filled(written).items() if key != "sequential"}
    if project_name:
        settings["projects"] = [project_name]
    hypothesis = f"Taking any one {by} out of the instruction layer changes the result."
    text = yaml.safe_dump(
        settings | {"hypothesis": hypothesis, "control": _CONTROL, "arms": {_CONTROL: whole, **arms}},
        sort_keys=False,
        default_flow_style=None,
        allow_unicode=True,
        width=120,
    )
    write_durably(target.source, re.sub(r"(?m)(?<=[: ] )'([\d.]+|true|false)'(?=[,}\]]|$)", r"\1", text).encode())
    return left_out


def _layer_of(project: Project, choice: LayerChoice) -> Layer:
    with open_repositories(project.study, [project]) as repositories:
        repository, patterns = repositories.of(project.id), project.path_rules(BuiltInPatterns()).layer
        if choice.kind == "remove":
            return Layer(repository, {})
        if choice.kind == "dir":
            return Layer(repository, repository.store(layer_in_folder(project.study.root / (choice.source or ""))))
        return Layer(repository, layer_at(repository, repository.commit(choice.source or "HEAD"), patterns))


def _parts_of(layer: Layer, own: Refinement, by: By, level: int) -> list[LeftOutPart]:
    """The parts that the source arm keeps as they are, each with its arm."""
    kept = layer.kept(own)
    real = kept - layer.matching(own.sham)
    return _named(layer, [part for part in _parts(layer, by, level) if layer.matching([part]) & real], kept)


def _filled(written: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in written.items() if value not in ("", "null", "~")}


def _without(own: Refinement, part: Part, sham: bool) -> Refinement:
    if sham:
        return replace(own, sham=[*own.sham, part])
    return replace(own, remove=[*own.remove, part], sham=[each for each in own.sham if not part.covers(each)])


def _written(refinement: Refinement) -> dict[str, object]:
    return {
        how: [part.model_dump(mode="json", exclude_defaults=True) for part in parts]
        for how, parts in vars(refinement).items()
        if parts
    }


def _parts(layer: Layer, by: By, level: int) -> list[Part]:
    if by == "kind":
        return [Part(kind=kind) for kind in Kind if any(piece.kind == kind for piece in layer.pieces)]
    if by == "file":
        # A skill is its whole folder, and a link goes with what it leads to.
        skills = {piece.path.removesuffix("SKILL.md") for piece in layer.pieces if piece.path.endswith("/SKILL.md")}
        folders = sorted(skills)  # a folder comes before those inside it
        paths = (
            next((f for f in folders if piece.path.startswith(f)), piece.path)
            for piece in layer.pieces
            if not layer.is_link(piece.path)
        )
        return [Part(path="/" + re.sub(r"([\[\]*?\\]| $)", r"\\\1", path), exact=True) for path in dict.fromkeys(paths)]
    # With no path, so that a copy in another file goes too.
    sections = (piece.section for piece in layer.pieces if piece.kind == Kind.INSTRUCTIONS and piece.section)
    return [
        Part(kind=Kind.INSTRUCTIONS, section=name, level=level, exact=True)
        for name in dict.fromkeys(each.name for each in sections if each.level == level)
    ]


def _named(layer: Layer, parts: list[Part], kept: set[int]) -> list[LeftOutPart]:
    """An arm for each part. Arms' names are published, and a heading or path is private, so only a kind is named."""
    numbers = Counter[str]()
    named = []
    for part in parts:
        noun = "file" if part.path else "section"
        numbers[noun] += 1
        size = sum(len(layer.pieces[position].content) for position in layer.matching([part]) & kept)
        named.append(LeftOutPart(f"no-{noun}-{numbers[noun]}" if part.exact else f"no-{part.kind}", part, size))
    return named
