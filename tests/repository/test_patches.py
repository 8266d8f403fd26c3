"""Trees, patches and ignore files."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import Repo
from twoarm.core.files import File, Mode, pack, parent_folders, unpack
from twoarm.repository.git import GitError, open_repository
from twoarm.repository.patterns import IgnoreFiles
from twoarm.repository.trees import changes_between, with_changes

NAMES = st.sampled_from(["a", "A", "b c", "é", "-x", 'q"\\', "new\nline", "\udce9", ".gitattributes"])
PATHS = st.lists(NAMES, min_size=1, max_size=3).map("/".join)
CONTENTS = st.sampled_from([b"", b"x\n", b"x", b"x\r\ny\r\n", b"* text eol=crlf\n", b"x \n\n"]) | st.binary(max_size=20)
REGULAR = st.builds(File, PATHS, CONTENTS, st.sampled_from([Mode.REGULAR, Mode.EXECUTABLE]))
LINKS = st.builds(
    File, PATHS.filter(lambda p: ".git" not in p), st.sampled_from([b"a", b"../b"]), st.just(Mode.SYMLINK)
)
FILE_LISTS = st.lists(REGULAR | LINKS, max_size=6)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    with open_repository(Repo(tmp_path_factory.mktemp("patches") / "repo").path) as repository:
        yield repository


def bulk(repository, is_wanted):
    blob = repository.store([File("", b"bulk")])[""]
    return {f"bulk/{number}": blob for number in range(1001 * is_wanted)}


def tree_of(repository, files):
    tree = {}
    for file in files:
        tree = with_changes(tree, repository.store([file]))
    return tree


@given(FILE_LISTS, FILE_LISTS, st.booleans())
def test_any_change_survives_being_saved_as_a_patch(repository, old_files, new_files, is_large):
    old, new = (tree_of(repository, files) | bulk(repository, is_large) for files in (old_files, new_files))
    assert repository.apply(old, repository.diff(old, changes_between(old, new))) == new


@pytest.mark.parametrize("is_large", [False, True])
def test_a_foreign_patch_may_rename_and_copy_but_not_displace(repository, is_large):
    old = repository.store([File("a", b"1\n"), File("b", b"2\n"), File("c/d", b"3\n")]) | bulk(repository, is_large)

    def patch(verb, source, target):
        header = f"diff --git a/{source} b/{target}\nsimilarity index 100%\n"
        return f"{header}{verb} from {source}\n{verb} to {target}\n".encode()

    new = repository.apply(old, patch("rename", "a", "x") + patch("copy", "b", "y"))
    assert changes_between(old, new) == {"a": None, "x": old["a"], "y": old["b"]}
    for target in ("b", "b/under", "c"):
        with pytest.raises(GitError):
            repository.apply(old, patch("rename", "a", target))


@given(FILE_LISTS)
def test_no_path_is_both_a_file_and_a_folder_and_archives_keep_everything(repository, files):
    tree = tree_of(repository, files)
    assert not any(folder in tree for path in tree for folder in parent_folders(path))
    kept = set(repository.files(tree))
    assert set(files[-1:]) <= kept
    assert set(unpack(pack(kept))) == kept


def test_the_nearest_ignore_file_decides():
    ignored = IgnoreFiles({".gitignore": "*.log\n/build\n!\n", "logs/.gitignore": "!keep.log\n"})
    paths = ["a.log", "logs/a.log", "logs/keep.log", "build/a.py", "src/build/a.py"]
    assert [path for path in paths if path in ignored] == ["a.log", "logs/a.log", "build/a.py"]
