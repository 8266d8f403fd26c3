"""A project's files, and what one job has done so far as it is followed through them."""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from twoarm.core.files import Mode, folders_of
from twoarm.repository.git import Repository
from twoarm.repository.trees import Tree
from twoarm.sandbox.interface import WORKSPACE
from twoarm.toolchains.stated.model import StatedCommand, StatedService
from twoarm.toolchains.stated.names import Purpose

_LARGEST_FILE = 500_000


class Project:
    """The only files that are read: those of one tree."""

    def __init__(self, repository: Repository, tree: Tree, root: str, python: str) -> None:
        self.repository, self.tree, self.root, self.python = repository, tree, root, python
        self.folder = posixpath.join(WORKSPACE, root).rstrip("/")
        self._texts: dict[str, str] = {}

    @cached_property
    def folders(self) -> set[str]:
        return {"", *folders_of(self.tree)}

    def load(self, paths: Iterable[str]) -> None:
        """Reads these files in one go."""
        self._texts |= self.repository.texts(self.tree, [path for path in paths if path not in self._texts])

    def text(self, path: str) -> str:
        """Empty if there is no such file. One link is followed, within the tree."""
        if path in self.tree and self.tree[path].mode == Mode.SYMLINK:
            path = posixpath.normpath(posixpath.join(posixpath.dirname(path), self._content(path)))
        return self._content(path)

    def _content(self, path: str) -> str:
        self.load([path])
        text = self._texts.get(path, "")
        return text.replace("\r\n", "\n") if len(text) <= _LARGEST_FILE else ""


@dataclass
class Job:
    """One job of CI, or one call of a task runner."""

    project: Project
    name: str = ""  # in CI, with the names of its file and its matrix's values
    purpose: Purpose = Purpose.PLAIN
    commands: list[tuple[StatedCommand, Purpose]] = field(default_factory=list)
    services: list[StatedService] = field(default_factory=list)
    hosts: set[str] = field(default_factory=set)  # the names of its other containers
    system_packages: list[str] = field(default_factory=list)
    runtimes: dict[str, str] = field(default_factory=dict)
    written: dict[str, str] = field(default_factory=dict)  # the files that it wrote, by their paths in a box
    checkout: str = WORKSPACE  # where it believes the repository to be
    steps_left: int = 5000  # so that no file can keep the reader busy
