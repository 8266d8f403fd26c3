"""Makes the patch of an agent's work, wherever it left it. The host reads only files: the agent's .git could run code.

If the workspace's files edit the project's code, they are the patch. If not, one other version is merged in: the one
with the latest commit among those that edit code, or else among all. No test is run to choose.
"""

import heapq
import json
import posixpath
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from twoarm.core.files import File, FileFilter, folders_of, parent_folders
from twoarm.core.work import cancelled_by
from twoarm.repository.git import is_storable
from twoarm.repository.patterns import IgnoreFiles, PathSet, is_ignore_file
from twoarm.repository.trees import Changes, Tree, changes_between, with_changes
from twoarm.sandbox.interface import WORKSPACE, Box
from twoarm.toolchains.checkout import as_committed, checked_out
from twoarm.toolchains.test_files import python_packages
from twoarm.trials.attempt import Attempt
from twoarm.trials.places import Kind, Place, copy_out, find_places, read_copy, shed_bulk

# What running tests and linters leaves behind, whether or not the project ignores it.
_LITTER = PathSet(
    [
        *("__pycache__/", "*.py[co]", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/"),
        *(".tox/", ".nox/", "*.egg-info/", ".coverage", ".coverage.*", "/htmlcov/"),
        *("node_modules/", ".eslintcache", "*.tsbuildinfo", "/coverage/", "/coverage.out"),
    ]
)
# Setting up a worktree, or keeping notes, can change these in a workspace that holds none of the work.
_NOT_CODE = PathSet([".*", "*.json", "*.jsonl", "*.toml", "*.yaml", "*.yml", "*.txt", "*.lock", "*.sum", "*.log"])
_REPOSITORY = re.compile(r"(.+)/\.git(?:/HEAD)?|(.+\.git)/HEAD", re.DOTALL)
_SET_ASIDE = ("stash", "lost")
_BYTES_PER_FILE = 4096  # so that a flood of empty files meets the limit too
_MAX_IGNORE_FILE_BYTES = 100_000
_MOST_VERSIONS, _MOST_LISTED = 20, 200

Reader = Callable[[FileFilter], Iterator[File]]


@dataclass(frozen=True)
class Work:
    patch: bytes
    flags: tuple[str, ...]
    files: Mapping[str, bytes]  # further artifacts, by name


@dataclass(frozen=True)
class Version:
    """What one place changes."""

    place: Place
    changes: Changes
    left_out: Mapping[str, str]  # why, by path


def capture_work(attempt: Attempt, box: Box, workspace: Tree, is_disk_full: bool) -> Work:
    """`workspace` is what the box began with."""
    with cancelled_by(threading.Event()):  # Ctrl-C must not cut short the saving of paid work
        shed = shed_bulk(box, attempt.limits.patch, attempt.limits.disk) if is_disk_full else []
        return _Capture(attempt, box, workspace, shed).work()


class _Capture:
    def __init__(self, attempt: Attempt, box: Box, workspace: Tree, shed: Sequence[str]) -> None:
        self._attempt, self._box, self._shed = attempt, box, shed
        self._repository, self._tree, self._limit = attempt.repository, attempt.tree.files, attempt.limits.patch
        self._untouched = checked_out(attempt.repository, self._tree)
        self._generated = {path: blob for path, blob in workspace.items() if path not in self._tree}
        self._expected = attempt.reference.keys() - attempt.base.keys()  # kept even where the project ignores them
        self._dropped = PathSet(attempt.arm.runner.drops)
        self._is_search_whole = True

    def work(self) -> Work:
        # Before any git runs, so that nothing which the agent left in its way can cost these files.
        read_workspace = partial(self._box.read, WORKSPACE)
        own = self._version(Place("checkout", WORKSPACE), read_workspace)
        places, self._is_search_whole = find_places(self._box)
        for place in [place for place in places if (place.kind, place.folder) == ("checkout", WORKSPACE)]:
            places.remove(place)
            if any(path in own.left_out or path in _LITTER for path in place.forced):
                again = self._version(place, read_workspace)
                own = replace(again, changes={**again.changes, **own.changes})
        others = self._versions(places, "checkout", "branch")
        set_aside = self._versions(places, "stash")
        if not any(map(self._edits_code, [own, *others])):
            # Otherwise these are only earlier states of that work.
            others += filter(self._edits_code, self._versions(places, "index", "head"))
            set_aside += self._versions(places, "lost")
        return self._described(self._chosen(own, others), [own, *others, *set_aside])

    def _chosen(self, own: Version, others: Sequence[Version]) -> list[Version]:
        """Where two change the same file, the later one wins."""
        others = [other for other in others if not other.changes.items() <= own.changes.items()]
        if self._edits_code(own) or not others:
            return [own]
        best = max(others, key=self._edits_code)
        return [own, best] if self._edits_code(best) else [best, own]

    def _described(self, chosen: Sequence[Version], versions: Sequence[Version]) -> Work:
        merged = self._tree
        for version in chosen:
            merged = with_changes(merged, version.changes)
        changes = changes_between(self._tree, merged)
        unused = [version for version in versions if not version.changes.items() <= changes.items()]
        rivals = {
            version.place.kind
            for version in unused
            if any(self._is_source(path) for path, _ in version.changes.items() - changes.items())
        }
        left_out = {path: why for version in chosen for path, why in version.left_out.items()}
        flags = {
            "work_elsewhere": len(chosen) > 1,
            "rival_versions": not rivals.issubset(_SET_ASIDE),
            "work_set_aside": not rivals.isdisjoint(_SET_ASIDE),
            "ignored_source": "ignored_source" in left_out.values(),
            "patch_limit": "too_large" in left_out.values(),
            "git_unreadable": not self._is_search_whole,
        }
        saved = {f"other-{number}.diff": version for number, version in enumerate(unused, start=1)}
        files = {name: self._repository.diff(self._tree, version.changes) for name, version in saved.items()}
        if left_out or saved or len(chosen) > 1:
            listed = sorted(left_out.items(), key=lambda item: (item[1] == "ignored", item[0]))[:_MOST_LISTED]
            account = {
                "format": 1,
                "patch_from": [str(version.place) for version in chosen],
                "other_versions": {name: str(version.place) for name, version in saved.items()},
                "left_out": dict(listed),
                "left_out_count": len(left_out),
            }
            files["work.json"] = json.dumps(account, indent=1).encode()
        patch = self._repository.diff(self._tree, changes)
        return Work(patch, tuple(flag for flag in flags if flags[flag]), files)

    def _is_source(self, path: str) -> bool:
        return self._attempt.rules.is_counted(path) and not self._attempt.tree.is_layer(path)

    def _is_code(self, path: str) -> bool:
        return self._is_source(path) and path not in _NOT_CODE

    def _edits_code(self, version: Version) -> bool:
        """A new file alone may be a scratch file."""
        return any(path in self._tree and self._is_code(path) for path in version.changes)

    def _versions(self, places: Sequence[Place], *kinds: Kind) -> list[Version]:
        wanted = [place for place in places if place.kind in kinds]
        copied = (place for place in wanted[:_MOST_VERSIONS] if copy_out(self._box, place))
        versions = [self._version(place, partial(read_copy, self._box)) for place in copied]
        self._is_search_whole &= len(versions) == len(wanted)
        return [self._without_gaps(version) for version in versions]

    def _without_gaps(self, version: Version) -> Version:
        """A sparse checkout or an orphan branch lacks most files, and means to delete none."""
        written = {path: blob for path, blob in version.changes.items() if blob}
        return (
            replace(version, changes=written) if len(version.changes) - len(written) > len(self._tree) / 2 else version
        )

    def _version(self, place: Place, read: Reader) -> Version:
        why_left_out, prefix = self._screen(place, read), f"{place.folder}/"
        left_out = {path.removeprefix(prefix): "too_large" for path in self._shed if path.startswith(prefix)}
        present = set(left_out)

        def wanted(path: str, size: int) -> bool:
            present.add(path)
            if path not in self._tree and path not in self._expected and (why := why_left_out(path)):
                left_out.update([why] if why[1] != "litter" or place.tracks(path) else [])
            elif self._cost(path, size) > self._limit:
                left_out[path] = "too_large"
            else:
                return path not in self._dropped
            return False

        largest_first: list[tuple[int, str, File]] = []
        total = 0
        for file in read(wanted):
            blob = self._repository.blob_of(file)
            if file.path in self._generated and file.path not in self._expected and not place.tracks(file.path):
                left_out |= {file.path: "generated"} if blob != self._generated[file.path] else {}
            elif blob != self._untouched.get(file.path):
                cost = self._cost(file.path, len(file.content)) + _BYTES_PER_FILE
                heapq.heappush(largest_first, (-cost, file.path, file))
                total += cost
                while total > self._limit:
                    refund, path, _ = heapq.heappop(largest_first)
                    total += refund
                    left_out[path] = "too_large"
        deleted = dict.fromkeys(path for path in self._tree if path not in present and path not in self._dropped)
        changes = {**deleted, **self._repository.store(file for _, _, file in largest_first)}
        return Version(place, as_committed(self._repository, self._tree, changes), left_out)

    def _cost(self, path: str, size: int) -> int:
        """Of a file that is larger than the limit in the project itself, only its growth counts."""
        if size <= self._limit or path not in self._tree:
            return size
        old_size = int(self._repository.git("cat-file", "-s", self._untouched[path].id))
        return max(0, size - old_size) if old_size > self._limit else size

    def _screen(self, place: Place, read: Reader) -> Callable[[str], tuple[str, str] | None]:
        """Gives, for a new file that is no work, the path to list and why. It goes by the agent's own ignore files."""
        repositories: set[str] = set()

        def is_telling(path: str, size: int) -> bool:
            if ".git" in path and (found := _REPOSITORY.fullmatch(path)):
                repositories.add(found[1] or found[2])
            return f"/{path}".endswith(("/.gitignore", "/pyvenv.cfg")) and size <= _MAX_IGNORE_FILE_BYTES

        telling = {file.path: file.content.decode(errors="replace") for file in read(is_telling)}
        ignored = IgnoreFiles({path: text for path, text in telling.items() if is_ignore_file(path)})
        environments = {posixpath.dirname(path) for path in telling if path.endswith("pyvenv.cfg")}
        packages, known_folders = python_packages(self._tree), folders_of(self._tree)
        repositories -= known_folders
        suffixes = {posixpath.splitext(path)[1] for path in self._tree} - {""}

        def why_left_out(path: str) -> tuple[str, str] | None:
            folders = parent_folders(path)
            # A folder that the project tracks is its own, even if it is called `coverage`.
            known = next((folder for folder in reversed(folders) if folder in known_folders), "")
            is_litter = (f"_{path.removeprefix(known)}" if known else path) in _LITTER
            if not is_storable(path) or is_litter or not environments.isdisjoint(folders):
                return path, "litter"
            if inner := repositories.intersection(folders):
                return min(inner), "repository"
            # A new module is work even if a pattern such as `build/` happens to cover it.
            is_module = path.endswith(".py") and not packages.isdisjoint(folders)
            if is_module or place.tracks(path) or path in self._generated or path not in ignored:
                return None
            is_at_home = posixpath.splitext(path)[1] in suffixes and known_folders.issuperset(folders[:1])
            return path, "ignored_source" if is_at_home and self._is_code(path) else "ignored"

        return why_left_out
