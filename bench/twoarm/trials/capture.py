"""Finds what an agent changed by reading its files. Its .git is never used: that could run its code."""

import heapq
import posixpath
from collections.abc import Container
from dataclasses import dataclass

from twoarm.core.files import File
from twoarm.repository.git import Repository, is_storable
from twoarm.repository.patterns import IgnoreFiles, PathSet
from twoarm.repository.trees import Changes, Tree
from twoarm.sandbox.interface import WORKSPACE, Box

# What running tests and linters leaves behind, whether or not the project ignores it.
_LITTER = PathSet(
    [
        *("__pycache__/", "*.py[co]", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/"),
        *(".tox/", ".nox/", ".venv/", "*.egg-info/", ".coverage", ".coverage.*", "/htmlcov/"),
    ]
)
_BYTES_PER_FILE = 4096  # so that a flood of empty files meets the limit too


@dataclass(frozen=True)
class Captured:
    changes: Changes
    is_whole: bool  # False if the largest files were left out to keep within the limit


def capture(
    box: Box, repository: Repository, tree: Tree, generated: Container[str], expected: Container[str], limit: int
) -> Captured:
    """`expected` paths, which the reference adds, are kept even where the project ignores them."""
    ignored = IgnoreFiles(repository.texts(tree, [path for path in tree if posixpath.basename(path) == ".gitignore"]))
    present: set[str] = set()
    is_whole = True

    def wanted(path: str, size: int) -> bool:
        nonlocal is_whole
        present.add(path)
        is_known = path in tree or path in expected
        if not is_known and (not is_storable(path) or path in generated or path in _LITTER or path in ignored):
            return False
        is_whole = is_whole and (size <= limit or path in tree)
        return size <= limit

    largest_first: list[tuple[int, str, File]] = []
    total = 0
    for file in box.read(WORKSPACE, wanted):
        if repository.blob_of(file) != tree.get(file.path):
            cost = len(file.content) + _BYTES_PER_FILE
            heapq.heappush(largest_first, (-cost, file.path, file))
            total += cost
            while total > limit:
                total += heapq.heappop(largest_first)[0]
                is_whole = False
    deleted = dict.fromkeys(path for path in tree if path not in present)
    return Captured({**deleted, **repository.store(file for _, _, file in largest_first)}, is_whole)
