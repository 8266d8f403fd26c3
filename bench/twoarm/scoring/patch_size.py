"""How large a change is, and whether it strays from where the reference fix was made."""

import posixpath
from collections.abc import Iterable

from twoarm.repository.git import Repository
from twoarm.repository.trees import Changes, Tree


def changed_lines(repository: Repository, tree: Tree, changes: Changes) -> int:
    """The lines added plus those deleted. A renamed file counts its edits, and a binary file nothing."""
    rows = repository.diff(tree, changes, "--numstat", "--find-renames").splitlines()
    return sum(int(count) for row in rows for count in row.split(b"\t")[:2] if count.isdigit())


def is_out_of_scope(paths: Iterable[str], reference_paths: Iterable[str]) -> bool:
    """Whether any path lies outside the reference's folders.

    A folder covers its subfolders, except the top one, which would cover everything.
    """
    folders = set(map(posixpath.dirname, reference_paths))
    prefixes = tuple(f"{folder}/" for folder in folders if folder)
    return any(posixpath.dirname(path) not in folders and not path.startswith(prefixes) for path in paths)
