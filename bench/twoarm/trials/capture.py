"""Finds what an agent changed by reading its files. Its .git is never used: that could run its code."""

import heapq
import posixpath
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass

from twoarm.core.files import File, parent_folders
from twoarm.environments.test_files import python_packages
from twoarm.repository.git import Repository
from twoarm.repository.listings import is_storable
from twoarm.repository.patterns import IgnoreFiles, PathSet, is_ignore_file
from twoarm.repository.trees import Changes, Tree
from twoarm.sandbox.interface import WORKSPACE, Box
from twoarm.trials.attempt import Attempt

# What running tests and linters leaves behind, whether or not the project ignores it.
_LITTER = PathSet(
    [
        *("__pycache__/", "*.py[co]", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/"),
        *(".tox/", ".nox/", "*.egg-info/", ".coverage", ".coverage.*", "/htmlcov/"),
        *("node_modules/", ".eslintcache", "*.tsbuildinfo", "/coverage/", "/coverage.out"),
    ]
)
_BYTES_PER_FILE = 4096  # so that a flood of empty files meets the limit too
_MAX_IGNORE_FILE_BYTES = 100_000


@dataclass(frozen=True)
class Captured:
    changes: Changes
    is_whole: bool  # False if the largest files were left out to keep within the limit


@dataclass(frozen=True)
class Work:
    patch: bytes
    flags: tuple[str, ...]
    files: Mapping[str, bytes]  # further artifacts, by name


def capture_work(attempt: Attempt, box: Box, workspace: Tree, is_disk_full: bool) -> Work:
    """`workspace` is what the box began with."""
    limit, builtin = attempt.limits.patch, attempt.arm.runner.builtin
    if is_disk_full:
        shed_bulk(box, limit)
    expected = attempt.reference.keys() - attempt.base.keys()
    captured = capture(box, attempt.repository, attempt.tree.files, workspace, expected, limit)
    dropped = PathSet(builtin.drops if builtin else ())
    changes = {path: blob for path, blob in captured.changes.items() if path not in dropped}
    return Work(attempt.repository.diff(attempt.tree.files, changes), () if captured.is_whole else ("patch_limit",), {})


def capture(
    box: Box, repository: Repository, tree: Tree, generated: Container[str], expected: Container[str], limit: int
) -> Captured:
    """`expected` paths, which the reference adds, are kept even where the project ignores them."""
    is_litter = _litter_in(box, tree)
    present: set[str] = set()
    is_whole = True

    def wanted(path: str, size: int) -> bool:
        nonlocal is_whole
        present.add(path)
        is_known = path in tree or path in expected
        if not is_known and (not is_storable(path) or path in generated or is_litter(path)):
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


def shed_bulk(box: Box, limit: int) -> None:
    """After the disk limit, removes files too large for any patch, which would take long to copy out."""
    box.run(["find", WORKSPACE, "-type", "f", "-size", f"+{limit}c", "-delete"], 300)


def _litter_in(box: Box, tree: Tree) -> Callable[[str], bool]:
    """Goes by the ignore files as the agent left them."""

    def is_telling(path: str, size: int) -> bool:
        return f"/{path}".endswith(("/.gitignore", "/pyvenv.cfg")) and size <= _MAX_IGNORE_FILE_BYTES

    telling = {file.path: file.content.decode(errors="replace") for file in box.read(WORKSPACE, is_telling)}
    ignored = IgnoreFiles({path: text for path, text in telling.items() if is_ignore_file(path)})
    environments = {posixpath.dirname(path) for path in telling if path.endswith("pyvenv.cfg")}
    packages = python_packages(tree)

    def is_litter(path: str) -> bool:
        folders = parent_folders(path)
        # A new module is work even if a pattern such as `build/` happens to cover it.
        is_module = path.endswith(".py") and not packages.isdisjoint(folders)
        return path in _LITTER or not environments.isdisjoint(folders) or (path in ignored and not is_module)

    return is_litter
