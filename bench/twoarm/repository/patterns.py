"""Sets of paths, written as in .gitignore."""

import posixpath
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import Annotated

from pathspec import GitIgnoreSpec
from pydantic import AfterValidator

from twoarm.core.files import parent_folders


class PathSet:
    """The paths that match some patterns, less those that match the `exempt` ones."""

    def __init__(self, patterns: Iterable[str], exempt: Iterable[str] = ()) -> None:
        self.patterns = tuple(patterns)
        # Every trial asks about every path of a tree, and the trees of one repository hardly differ.
        self._matches = cache(GitIgnoreSpec.from_lines(self.patterns).match_file)
        self.is_exempt = cache(GitIgnoreSpec.from_lines(exempt).match_file)

    def __contains__(self, path: str) -> bool:
        return self._matches(path) and not self.is_exempt(path)


def unmatched(patterns: Iterable[str], paths: Collection[str]) -> list[str]:
    """The patterns that match none of the paths."""
    return [each for each in patterns if not any(map(PathSet([each.removeprefix("!")]).__contains__, paths))]


def is_ignore_file(path: str) -> bool:
    return posixpath.basename(path) == ".gitignore"


class IgnoreFiles:
    """The paths that a tree's .gitignore files leave out."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self._specs = {
            posixpath.dirname(path): GitIgnoreSpec.from_lines(filter(is_valid_pattern, text.splitlines()))
            for path, text in texts.items()
        }

    def __contains__(self, path: str) -> bool:
        for folder in reversed(["", *parent_folders(path)]):
            if folder in self._specs:
                ignored = self._specs[folder].check_file(path[len(folder) :].lstrip("/")).include
                if ignored is not None:
                    return ignored
        return False


def is_valid_pattern(pattern: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([pattern])
    except ValueError:
        return False
    return True


def _checked_pattern(pattern: str) -> str:
    pattern = pattern.removeprefix(".") if pattern.startswith("./") else pattern
    if not pattern.strip() or not is_valid_pattern(pattern):
        raise ValueError("expected a pattern as in .gitignore")
    return pattern


Pattern = Annotated[str, AfterValidator(_checked_pattern)]
