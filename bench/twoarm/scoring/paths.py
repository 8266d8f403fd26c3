"""Sorts a repository's paths into layer, tests, documents and the rest, and measures a change by those that count."""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass

from twoarm.core.storage import Record
from twoarm.repository.git import Repository
from twoarm.repository.patterns import PathSet
from twoarm.repository.trees import Changes, Tree

_DOCUMENTS = PathSet(
    [
        *("/docs/", "/doc/", "*.md", "*.mdx", "*.rst", "*.adoc"),
        *("changelog.d/", "newsfragments/", "/changelog/", "/changes/", "/news/", "/releasenotes/"),
        *(
            f"{name}{suffix}"
            for name in ("CHANGELOG", "CHANGES", "HISTORY", "NEWS", "README")
            for suffix in ("", ".txt")
        ),
        *("ChangeLog", "changelog.txt", "/AUTHORS*", "/CONTRIBUTORS*"),
    ],
    exempt=["/news/**/*.py", "/changes/**/*.py", "/changelog/**/*.py"],
)


class Patterns(Record):
    """A set of paths, as patterns in the syntax of .gitignore."""

    include: tuple[str, ...]
    exempt: tuple[str, ...]


@dataclass(frozen=True)
class TestPaths:
    """The paths that are named like tests, corrected by how the project uses them."""

    __test__ = False

    by_name: PathSet
    shipped: frozenset[str] = frozenset()
    support: frozenset[str] = frozenset()

    def __contains__(self, path: object) -> bool:
        return path in self.support or (str(path) in self.by_name and path not in self.shipped)


class PathRules:
    """Which paths are layer and which are tests, and so which of an agent's changes are scored."""

    def __init__(self, layer: Patterns, tests: Patterns) -> None:
        self.patterns = (layer, tests)
        self.layer = PathSet(layer.include, layer.exempt)
        self.tests = TestPaths(PathSet(tests.include, tests.exempt))

    def __reduce__(self) -> tuple[type["PathRules"], tuple[Patterns, Patterns]]:
        """Only a study's rules are sent to a worker, which corrects them for each task."""
        return PathRules, self.patterns

    def corrected(self, shipped: Iterable[str], support: Iterable[str]) -> "PathRules":
        """The rules for one tree, in which `shipped` files are source and `support` files go with the tests."""
        rules = PathRules(*self.patterns)
        rules.layer = self.layer  # shared for its cache, as the tests' names are
        rules.tests = TestPaths(self.tests.by_name, frozenset(shipped), frozenset(support))
        return rules

    def is_scored(self, path: str) -> bool:
        """Whether an agent's change to this path reaches the tests."""
        return path not in self.layer and path not in self.tests

    def is_counted(self, path: str) -> bool:
        """Whether it counts towards a patch's size and scope."""
        return self.is_scored(path) and path not in _DOCUMENTS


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
