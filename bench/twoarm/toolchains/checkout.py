"""A tree as it lies in a checkout, where .gitattributes can make a file differ from its blob, and the way back."""

import os
import posixpath
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from twoarm.core.cache import own_folder
from twoarm.core.files import File, Mode, read_file, write_folder
from twoarm.repository.git import GitError, Repository, parse_listing
from twoarm.repository.trees import Blob, Changes, Tree, with_changes
from twoarm.sandbox.interface import Recyclable
from twoarm.toolchains.environment import CONVERTED_FILES

_LARGE_TREE = 500  # files


def recyclable(
    repository: Repository, tree: Tree, further: Sequence[File] = (), keeps_git: bool = True
) -> Iterable[File]:
    """A workspace for a box with no agent's work in it. A large one is made out of an earlier box's."""

    def load(paths: Iterable[str]) -> Iterator[File]:
        return repository.files({path: tree[path] for path in paths})

    # With these, git reads only the files that differ.
    kept = (".git/index", ".git/objects") if keeps_git else ()
    tracks_bytecode = any("__pycache__" in path for path in tree)
    files = Recyclable(tree, load, (repository.path, kept), kept, further, keeps_git and not tracks_bytecode)
    return files if len(tree) >= _LARGE_TREE else iter(files)


def checked_out(repository: Repository, tree: Tree) -> Tree:
    """The tree with each file as git writes it to a working tree."""
    if not _attribute_files(tree):
        return tree
    with _work_tree(repository, tree) as (git, folder):
        written = git("checkout-index", "--temp", "-z", "--stdin", stdin=os.fsencode("\0".join(_converted(git))))
        names = dict(line.split("\t", 1) for line in os.fsdecode(written).split("\0")[:-1])
        files = (replace(read_file(folder, name), path=path, mode=tree[path].mode) for name, path in names.items())
        return {**tree, **repository.store(files)}


def as_committed(repository: Repository, tree: Tree, changes: Changes) -> Changes:
    """Changes to a checkout of the tree, as `git add` would store them under the tree's own attributes."""
    if not (attributes := _attribute_files(tree)):
        return changes
    edited = {
        path: blob for path, blob in changes.items() if blob and blob.mode != Mode.SYMLINK and path not in attributes
    }
    with _work_tree(repository, {**edited, **attributes}) as (git, _):
        converted = _converted(git)
    stored = dict(changes)
    for file in repository.files(edited):
        if file.path in converted or b"\r\n" in file.content:
            # Git also goes by the old blob. A file that is not in the encoding named for it stays as it is.
            known = with_changes(attributes, {file.path: tree.get(file.path)})
            with suppress(GitError), _work_tree(repository, known) as (git, folder):
                write_folder(folder, [file])
                git("update-index", "--add", "--", file.path)
                stored[file.path] = parse_listing(git("ls-files", "--stage", "-z"), id_column=1)[file.path]
    return {path: blob for path, blob in stored.items() if blob != tree.get(path)}


def _attribute_files(tree: Tree) -> dict[str, Blob]:
    return {path: blob for path, blob in tree.items() if posixpath.basename(path) == ".gitattributes"}


def _converted(git: Callable[..., bytes]) -> set[str]:
    listed = b"".join(git("ls-files", "-z", "--", *patterns) for patterns in CONVERTED_FILES)
    return set(os.fsdecode(listed).split("\0")[:-1])


@contextmanager
def _work_tree(repository: Repository, tree: Tree) -> Iterator[tuple[Callable[..., bytes], Path]]:
    """Git in an empty folder, with the tree as its index. No filter is configured there, so no program can run."""
    with repository.index(tree) as variables, tempfile.TemporaryDirectory(dir=own_folder()) as folder:

        def git(*arguments: str, stdin: bytes = b"") -> bytes:
            return repository.git("-C", folder, *arguments, stdin=stdin, variables={**variables, "GIT_WORK_TREE": "."})

        yield git, Path(folder)
