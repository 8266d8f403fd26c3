"""The user's objects, read through a private scratch repository that none of their git settings reach."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from twoarm.core.cache import own_folder
from twoarm.core.errors import BadInput, Unfinished
from twoarm.core.files import LONGEST_PATH, File, Mode, read_file
from twoarm.repository.trees import Blob, Changes, Tree, in_the_way

_SUBMODULE = "160000"
_MOST_INDEXED = 1000  # beyond this many files, it pays to ask git first which ones a patch names
_LARGEST_PACK = "40m"  # forges warn of files over 50 MB
_SCRATCH_SETTINGS = """
[core]
    ignoreCase = false
    precomposeUnicode = false
    protectHFS = false
    protectNTFS = false
    symlinks = true
    compression = 0
    fsync = none
"""


class GitError(Unfinished):
    """Git failed, or lacks an object."""


@contextmanager
def open_repository(path: Path, stored: Path | None = None) -> Iterator["Repository"]:
    """Opens the user's repository, with the further objects in the folder `stored`."""
    with tempfile.TemporaryDirectory(dir=own_folder()) as scratch:
        yield Repository(path, Path(scratch), [stored] if stored else [])


@contextmanager
def open_objects(folders: Sequence[Path], hash_name: str) -> Iterator["Repository"]:
    """Opens folders of objects by themselves. Only ids resolve in them."""
    with tempfile.TemporaryDirectory(dir=own_folder()) as scratch:
        yield _ObjectsAlone(folders, hash_name, Path(scratch))


def as_user(directory: Path, *arguments: str, variables: Mapping[str, str] = {}) -> "subprocess.CompletedProcess[str]":
    """Runs git with the user's settings, which finding and cloning a repository need."""
    if not shutil.which("git"):
        raise Unfinished("git is not installed. Install it and try again.")
    # A hook that starts twoarm sets these for another repository.
    misleading = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_INDEX_FILE")
    variables = {name: value for name, value in {**os.environ, **variables}.items() if name not in misleading}
    command = ["git", "-C", str(directory), *arguments]
    return subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)


def is_repository(path: Path) -> bool:
    """Whether the folder is the top of a repository."""
    return as_user(path, "rev-parse", "--show-prefix").stdout == "\n"


class _Contents(NamedTuple):
    files: Tree
    submodules: Mapping[str, str]  # commits, by path


class Repository:
    """Reads commits, trees and files, and makes and applies patches. What it writes goes to a scratch folder."""

    def __init__(self, path: Path, scratch: Path, further: Sequence[Path] = ()) -> None:
        found = as_user(path, "rev-parse", "--show-object-format", "--git-common-dir", "--show-prefix")
        if found.returncode:
            raise BadInput(
                f"{path} is not a git repository that can be read ({found.stderr.strip()}). "
                "If it has moved, correct `repository` in study.yaml."
            )
        self.hash_name, common, prefix = found.stdout.split("\n")[:3]
        if prefix:
            raise BadInput(f"{path} is a folder inside a git repository. Name the repository's top folder.")
        self.path = path
        self.git_folder = (path / common).resolve()
        self._scratch = scratch
        # Only ids resolve in the scratch repository, so none of these can go stale.
        self._contents = lru_cache(8)(self._read_contents)
        self._tree_id = lru_cache(16)(self._write_tree)
        self._stored: set[str] = set()
        self.object_folders = list(_object_folders(self.git_folder))
        self._variables = {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(scratch),
            "GIT_DIR": str(scratch),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "LC_ALL": "C",
        }
        self.git("init", "--quiet", "--bare", "--template=", f"--object-format={self.hash_name}")
        with (scratch / "config").open("a") as config:
            config.write(_SCRATCH_SETTINGS)
        self._folders = folders = [*(each.resolve() for each in further if each.is_dir()), *self.object_folders]
        (scratch / "objects/info/alternates").write_bytes(b"".join(bytes(folder) + b"\n" for folder in folders))
        if (self.git_folder / "shallow").exists():
            shutil.copy(self.git_folder / "shallow", scratch)

    def git(self, *arguments: str, stdin: bytes = b"", variables: Mapping[str, str] = {}) -> bytes:
        """The output of a git command in the scratch repository, where only ids resolve."""
        result = subprocess.run(
            ["git", *arguments],
            input=stdin,
            env={**self._variables, **variables},
            cwd=self._scratch,
            capture_output=True,
            start_new_session=True,  # Ctrl-C must not cut short the saving of a patch
            check=False,
        )
        if result.returncode:
            raise self._error(f"git {arguments[0]} failed: {result.stderr.decode(errors='replace').strip()}")
        return result.stdout

    def _error(self, message: str) -> GitError:
        # Many partial clones have all that is needed, so one is not refused until something is missing.
        for folder in self._folders:
            if any(folder.glob("pack/*.promisor")):
                message += f"\n{folder.parent} is a partial clone, which may lack old files. Clone it without --filter."
        return GitError(message)

    def commit(self, revision: str) -> str:
        """The id of the commit that a revision names."""
        found = as_user(self.path, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        if found.returncode:
            raise BadInput(f"{self.path} has no commit named `{revision}`. Check the name, or fetch it.")
        return found.stdout.strip()

    def is_ancestor(self, commit: str, of: str) -> bool:
        try:
            return not self.git("rev-list", "--max-count=1", commit, f"^{of}")
        except GitError:
            # A study stores commits without their history, and then only their dates are left to tell.
            return self._committed(commit) < self._committed(of) or commit == of

    def _committed(self, commit: str) -> int:
        header = self.git("cat-file", "commit", commit).partition(b"\ncommitter ")[2].partition(b"\n")[0]
        return int(header.split()[-2])

    def is_in_history(self, commit: str) -> bool:
        """Whether any branch or tag leads to it."""
        return bool(as_user(self.path, "for-each-ref", "--count=1", f"--contains={commit}").stdout)

    def lacking(self, objects: Iterable[str]) -> list[str]:
        """Those of these objects that it does not have."""
        rows = self.git("cat-file", "--batch-check", "--buffer", stdin=_lines(objects)).decode().splitlines()
        return [row.removesuffix(" missing") for row in rows if row.endswith(" missing")]

    def objects(self, roots: Iterable[str], whole: bool = True) -> dict[str, str]:
        """These commits or trees and all that they hold, by id, each with its path. History is left out."""
        roots = sorted(set(roots))
        if not whole:
            roots = sorted({*roots} - {*self.lacking(roots)})
        missing = f"--missing={'error' if whole else 'allow-any'}"
        listed = self.git("rev-list", "--objects", missing, "--stdin", stdin=_lines(f"{r}^{{tree}}" for r in roots))
        return dict.fromkeys(roots, "") | dict(row.partition(" ")[::2] for row in os.fsdecode(listed).split("\n")[:-1])

    def packs(self, objects: Mapping[str, str]) -> Iterator[File]:
        """Each pack, then its index. The paths tell git which objects are alike."""
        if not objects:
            return
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            options = ["--quiet", "--compression=6", "--delta-base-offset", f"--max-pack-size={_LARGEST_PACK}"]
            listed = _lines(f"{name} {path}" for name, path in objects.items())
            for name in self.git("pack-objects", *options, f"{folder}/pack", stdin=listed).decode().split():
                yield from (read_file(Path(folder), f"pack-{name}.{kind}") for kind in ("pack", "idx"))

    def nearest_tag(self, commit: str) -> str | None:
        """The last tag before the commit that looks like a version."""
        found = as_user(self.path, "describe", "--tags", "--abbrev=0", "--match=*[0-9].[0-9]*", commit)
        return found.stdout.strip() or None

    def tree(self, commit: str, submodules: Collection[str] = ()) -> dict[str, Blob]:
        """A commit's files, with those of the submodules at these paths."""
        tree = dict(self._contents(commit).files)
        for path, inner in self.submodule_commits(commit, submodules).items():
            tree |= {f"{path}/{name}": blob for name, blob in self._contents(inner).files.items()}
        return tree

    def submodule_commits(self, commit: str, submodules: Collection[str]) -> dict[str, str]:
        """The commits of the submodules at these paths, at any depth."""
        found: dict[str, str] = {}
        if not submodules:
            return found
        for path, inner in self._contents(commit).submodules.items():
            if path in submodules:
                nested = [name.removeprefix(f"{path}/") for name in submodules if name.startswith(f"{path}/")]
                found[path] = inner
                found |= {f"{path}/{name}": each for name, each in self.submodule_commits(inner, nested).items()}
        return found

    def submodules(self, commit: str) -> dict[str, bool]:
        """Each submodule's path, and whether this clone has its commit."""
        found = {}
        for path, inner in self._contents(commit).submodules.items():
            found[path] = not self.lacking([inner])
            if found[path]:
                found |= {f"{path}/{name}": has for name, has in self.submodules(inner).items()}
        return found

    def _read_contents(self, commit: str) -> _Contents:
        listing = self._listing(commit)
        return _Contents(parse_listing(listing, id_column=2), _submodules_in(listing))

    def _listing(self, commit: str) -> bytes:
        try:
            return self.git("ls-tree", "-r", "-z", commit)
        except GitError as error:
            raise GitError(f"The repository lacks the commit {commit}. Fetch it. ({error})") from error

    def files(self, tree: Tree) -> Iterator[File]:
        """A tree's files, streamed, so that a large tree is never in memory at once."""
        if not tree:
            return
        with tempfile.TemporaryFile() as requests:
            requests.writelines(f"{blob.id}\n".encode() for blob in tree.values())
            requests.seek(0)
            with subprocess.Popen(
                ["git", "cat-file", "--batch", "--buffer"],
                stdin=requests,
                stdout=subprocess.PIPE,
                env=self._variables,
                start_new_session=True,
            ) as process:
                assert process.stdout
                for path, blob in tree.items():
                    header = process.stdout.readline().split()
                    if len(header) != 3:
                        raise self._error(f"The repository lacks the content of {path}.")
                    yield File(path, process.stdout.read(int(header[2]) + 1)[:-1], blob.mode)

    def size_of(self, tree: Tree) -> int:
        """The bytes in a tree's files."""
        sizes = self.git(
            "cat-file", "--batch-check=%(objectsize)", "--buffer", stdin=_lines(b.id for b in tree.values())
        )
        return sum(int(line) for line in sizes.splitlines() if line.isdigit())

    def texts(self, tree: Tree, paths: Iterable[str]) -> dict[str, str]:
        """The text of each of these paths that the tree has."""
        files = self.files({path: tree[path] for path in paths if path in tree})
        return {file.path: file.content.decode("utf-8-sig", errors="replace") for file in files}

    def blob_of(self, file: File) -> Blob:
        header = b"blob %d\0" % len(file.content)
        return Blob(file.mode, hashlib.new(self.hash_name, header + file.content).hexdigest())

    def store(self, files: Iterable[File]) -> dict[str, Blob]:
        """The tree of these files, which are kept until this repository is closed."""
        blobs = [(file, self.blob_of(file)) for file in files]
        if new := {blob.id: file.content for file, blob in blobs if blob.id not in self._stored}:
            stream = b"".join(b"blob\ndata %d\n%s\n" % (len(content), content) for content in new.values())
            self.git("fast-import", "--quiet", stdin=stream)
            self._stored.update(new)
        return {file.path: blob for file, blob in blobs}

    def diff(self, tree: Tree, changes: Changes, *options: str) -> bytes:
        """The changes as a patch that `apply` and `git apply` take, or in the form that `options` ask for."""
        if not changes:
            return b""
        sides = [
            self._tree_id(frozenset((path, blob) for path in changes if (blob := source.get(path))))
            for source in (tree, changes)
        ]
        return self.git("diff-tree", "-r", *(options or ("--patch", "--binary", "--full-index")), *sides)

    def apply(self, tree: Tree, patch: bytes) -> dict[str, Blob]:
        if not patch:
            return dict(tree)
        part = self._concerned(tree, patch) if len(tree) > _MOST_INDEXED else tree
        with self.index(part) as index:
            self.git("apply", "--cached", "--whitespace=nowarn", stdin=patch, variables=index)
            patched = parse_listing(self.git("ls-files", "--stage", "-z", variables=index), id_column=1)
        result = {**tree, **patched}
        for path in part.keys() - patched.keys():
            del result[path]
        return result if result.keys() == tree.keys() else dict(sorted(result.items()))

    def _concerned(self, tree: Tree, patch: bytes) -> Tree:
        """The files that decide how a patch applies. Read in reverse, it names what it renames or copies."""
        rows = b"".join(self.git("apply", "--numstat", "-z", *way, stdin=patch) for way in ([], ["--reverse"]))
        paths = {row.split("\t", 2)[2] for row in os.fsdecode(rows).split("\0")[:-1]}
        return {path: tree[path] for path in (*paths, *in_the_way(tree, paths)) if path in tree}

    def tree_id(self, tree: Tree) -> str:
        return self._tree_id(frozenset(tree.items()))

    def _write_tree(self, files: frozenset[tuple[str, Blob]]) -> str:
        with self.index(dict(files)) as index:
            return self.git("write-tree", variables=index).decode().strip()

    @contextmanager
    def index(self, tree: Tree) -> Iterator[dict[str, str]]:
        """The variables under which git has the tree as its index."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            variables = {"GIT_INDEX_FILE": f"{folder}/index"}
            entries = "".join(f"{blob.mode} {blob.id}\t{path}\0" for path, blob in sorted(tree.items()))
            self.git("update-index", "-z", "--index-info", stdin=os.fsencode(entries), variables=variables)
            yield variables


class _ObjectsAlone(Repository):
    """Folders of objects by themselves, with no branch or tag."""

    def __init__(self, folders: Sequence[Path], hash_name: str, scratch: Path) -> None:
        as_user(scratch, "init", "--quiet", "--bare", "--template=", f"--object-format={hash_name}", "empty")
        super().__init__(scratch / "empty", scratch, folders)

    def commit(self, revision: str) -> str:
        raise BadInput(f"`{revision}` can only be looked up in the repository. Correct `repository` in study.yaml.")


def parse_listing(listing: bytes, id_column: int) -> dict[str, Blob]:
    """The tree in the output of `git ls-tree -z` or `git ls-files --stage -z`."""
    tree = {}
    for row in os.fsdecode(listing).split("\0")[:-1]:
        details, path = row.split("\t", 1)
        columns = details.split()
        # Old histories can hold names that git itself now refuses to check out.
        if columns[0] != _SUBMODULE and is_storable(path):
            tree[path] = Blob(Mode(columns[0]), columns[id_column])
    return tree


def is_storable(path: str) -> bool:
    """Whether git can hold a file at this path, and the system can write it."""
    return len(os.fsencode(path)) <= LONGEST_PATH and {"", ".", "..", ".git"}.isdisjoint(path.lower().split("/"))


def _submodules_in(listing: bytes) -> dict[str, str]:
    rows = re.findall(rb"(?:^|\0)160000 commit (\w+)\t([^\0]+)", listing)
    return {os.fsdecode(path): commit.decode() for commit, path in rows}


def _lines(rows: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{row}\n" for row in rows))


def _object_folders(git_folder: Path) -> Iterator[Path]:
    """The repository's own, and those of the submodules that have been checked out."""
    yield git_folder / "objects"
    for folder, children, files in os.walk(git_folder / "modules"):
        if "HEAD" in files and "objects" in children:
            children.clear()
            yield from _object_folders(Path(folder))
