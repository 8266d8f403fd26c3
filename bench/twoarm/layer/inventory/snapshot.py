"""One commit's files as a program in a checkout would find them, through symlinks."""

import posixpath
from collections.abc import Iterator
from functools import cached_property

from twoarm.core.files import Mode, parent_folders
from twoarm.layer.paths import files_at, find_layer, link_targets
from twoarm.repository.git import Repository
from twoarm.repository.patterns import PathSet
from twoarm.repository.trees import Tree


class Snapshot:
    """A tree and its layer. `paths_read` gathers every path that was looked at."""

    def __init__(self, repository: Repository, tree: Tree, patterns: PathSet, contents: dict[str, bytes]) -> None:
        """`contents` is a cache by blob id, which snapshots of one repository can share."""
        self.repository, self.tree = repository, tree
        self.layer = find_layer(repository, tree, patterns)
        self.paths_read = set(self.layer)
        self._contents = contents
        self._targets = link_targets(repository, tree)
        self.fetch(list(self.layer))

    def fetch(self, paths: list[str]) -> None:
        """Reads many files into the cache, with one call to git."""
        self.paths_read.update(paths)
        if missing := {path: self.tree[path] for path in paths if self.tree[path].id not in self._contents}:
            self._contents.update((self.tree[file.path].id, file.content) for file in self.repository.files(missing))

    def content(self, path: str) -> bytes:
        self.fetch([path])
        return self._contents[self.tree[path].id]

    def text(self, path: str) -> str:
        return self.content(path).decode("utf-8-sig", errors="replace")

    def resolved(self, path: str) -> str:
        """The path that this one is once every symlink is followed."""
        path = posixpath.normpath(path)
        for _ in range(path.count("/") + 1):
            link = next((part for part in [*parent_folders(path), path] if part in self._targets), None)
            if link is None:
                break
            path = posixpath.normpath(self._targets[link] + path[len(link) :])
        return path

    def file(self, path: str) -> str | None:
        """The real file that this name leads to."""
        path = self.resolved(path)
        return path if path in self.tree and self.tree[path].mode is not Mode.SYMLINK else None

    def exists(self, path: str) -> bool:
        return bool(self.file(path)) or self.resolved(path) in self.folders

    @cached_property
    def folders(self) -> set[str]:
        direct = {path.rpartition("/")[0] for path in self.tree} - {""}
        return {".", *direct, *(parent for folder in direct for parent in parent_folders(folder))}

    def files_under(self, folder: str) -> Iterator[tuple[str, str]]:
        """Each file's name as reached from this folder, and the real file. No folder is entered twice."""
        pending, entered = [folder], set()
        while pending:
            name = pending.pop()
            if (real := self.resolved(name)) in self.folders and real not in entered:
                entered.add(real)
                for path in files_at(self.tree, real):
                    if file := self.file(path):
                        yield name + path[len(real) :], file
                    else:
                        pending.append(name + path[len(real) :])
