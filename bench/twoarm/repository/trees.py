"""Trees as plain dictionaries, so that combining them needs neither git nor a disk."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from twoarm.core.files import Mode, folders_of


class Blob(NamedTuple):
    """A file's mode, and git's id for its content."""

    mode: Mode
    id: str


Tree = Mapping[str, Blob]
Changes = Mapping[str, Blob | None]  # None deletes


def changes_between(old: Tree, new: Tree) -> dict[str, Blob | None]:
    changed = [path for path, blob in new.items() if old.get(path) != blob]
    return {path: new.get(path) for path in sorted([*changed, *(old.keys() - new.keys())])}


def with_changes(tree: Tree, changes: Changes) -> dict[str, Blob]:
    """The tree after the changes. Where a file and a folder want the same name, the change wins."""
    written = {path: blob for path, blob in changes.items() if blob}
    if not tree:
        return written
    result = dict(tree)
    for path in (*changes, *in_the_way(tree, written)):
        result.pop(path, None)
    result.update(written)
    return result


def in_the_way(tree: Tree, paths: Collection[str]) -> list[str]:
    """The tree's files that files at these paths would displace, by needing a folder's name or taking one."""
    new_paths = {path for path in paths if path not in tree}
    taken = tuple(f"{folder}/" for folder in folders_of(tree) & new_paths) if new_paths else ()
    inside = [path for path in tree if path.startswith(taken)] if taken else []
    return [*inside, *(folder for folder in folders_of(new_paths) if folder in tree)]


def subtree(tree: Tree, folder: str) -> Tree:
    """What lies in the folder, by its path from there."""
    prefix = f"{folder}/"
    return {path[len(prefix) :]: blob for path, blob in tree.items() if path.startswith(prefix)} if folder else tree
