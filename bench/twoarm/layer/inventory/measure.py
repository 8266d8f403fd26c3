"""Takes the inventory of a layer at one commit."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from twoarm.core.errors import BadInput
from twoarm.core.storage import Record
from twoarm.layer.inventory.references import DeadReference, dead_references
from twoarm.layer.inventory.snapshot import Snapshot
from twoarm.layer.inventory.startup import Skill, StartupContext, all_skills, loaded_at_start
from twoarm.layer.kinds import Kind, layer_kinds
from twoarm.layer.paths import DEFAULT_PATTERNS
from twoarm.repository.git import Repository, as_user
from twoarm.repository.patterns import PathSet, is_valid_pattern
from twoarm.repository.trees import Tree

Figures = dict[str, int]
AT_START = "start_bytes."  # and an agent's name


class LayerFile(Record):
    path: str
    kind: Kind
    bytes: int
    links: tuple[str, ...]  # the symlinks that lead to it


class KindTotal(Record):
    files: int
    bytes: int


class Inventory(Record):
    """What a layer holds at one commit, as --json gives it."""

    format: Literal[1] = 1
    commit: str
    files: int
    bytes: int
    kinds: dict[Kind, KindTotal]
    paths: tuple[LayerFile, ...]
    agents: dict[str, StartupContext]
    skills: tuple[Skill, ...]
    description_bytes: int
    dead_references: tuple[DeadReference, ...]

    def figures(self) -> Figures:
        """The numbers that the ratchet holds. Not bytes by kind: moving advice into a skill should cost nothing."""
        return {
            "files": self.files,
            "bytes": self.bytes,
            "skills": len(self.skills),
            "description_bytes": self.description_bytes,
            "dead_references": len(self.dead_references),
            **{AT_START + name: start.bytes for name, start in self.agents.items()},
        }


class LayerMeter:
    """Takes inventories of one repository, and reads each version of a file once."""

    def __init__(self, repository: Repository, patterns: PathSet) -> None:
        self.repository, self.patterns = repository, patterns
        self.paths_read: set[str] = set()  # by the latest inventory
        self._contents: dict[str, bytes] = {}

    def snapshot(self, tree: Tree) -> Snapshot:
        return Snapshot(self.repository, tree, self.patterns, self._contents)

    def inventory(self, commit: str, tree: Tree | None = None) -> Inventory:
        """The inventory of a commit. Giving its tree saves a call to git."""
        snapshot = self.snapshot(self.repository.tree(commit) if tree is None else tree)
        kinds = layer_kinds(self.repository, snapshot.layer)
        names: dict[str, list[str]] = {}
        for path in snapshot.layer:
            if file := snapshot.file(path):
                names.setdefault(file, []).append(path)
        files = [
            LayerFile(
                path=file,
                kind=kinds.get(file, kinds[paths[0]]),
                bytes=len(snapshot.content(file)),
                links=tuple(path for path in paths if path != file),
            )
            for file, paths in sorted(names.items())
        ]
        sizes = {kind: [file.bytes for file in files if file.kind is kind] for kind in Kind}
        skills = all_skills(snapshot)
        self.paths_read = snapshot.paths_read
        return Inventory(
            commit=commit,
            files=len(files),
            bytes=sum(file.bytes for file in files),
            kinds={kind: KindTotal(files=len(each), bytes=sum(each)) for kind, each in sizes.items()},
            paths=tuple(files),
            agents=loaded_at_start(snapshot),
            skills=tuple(skills),
            description_bytes=sum(skill.description_bytes for skill in skills),
            dead_references=tuple(dead_references(snapshot, kinds)),
        )

    def uncommitted(self) -> list[str]:
        """The changed paths of the checkout that are layer, or that the latest inventory read."""
        options = ("--no-optional-locks", "-c", "core.quotePath=true")
        status = as_user(self.repository.path, *options, "status", "--porcelain", "--no-renames", "-uall")
        paths = [line[3:].strip('"') for line in status.stdout.splitlines()]
        return [path for path in paths if path in self.patterns or path in self.paths_read]


def meter_for(repository: Repository, add: list[str], exempt: list[str], baselines: Iterable[Path]) -> LayerMeter:
    """A meter that counts the default layer with `add`, and leaves out `exempt` and the baselines."""
    for pattern in (*add, *exempt):
        if not pattern.strip() or not is_valid_pattern(pattern):
            raise BadInput(f"`{pattern}` is not a pattern as in .gitignore.")
    # A baseline kept in a tool's folder must not count itself.
    top = repository.path.resolve()
    own = [f"/{path.resolve().relative_to(top)}" for path in baselines if path.resolve().is_relative_to(top)]
    counted = [*DEFAULT_PATTERNS, *map(_as_gitignore, add)]
    left_out = [*map(_as_gitignore, exempt), *filter(is_valid_pattern, own)]
    return LayerMeter(repository, PathSet(counted, left_out))


def _as_gitignore(pattern: str) -> str:
    return pattern.removeprefix(".") if pattern.startswith("./") else pattern
