"""The size and the scope of a patch."""

import pytest

from helpers import Repo
from twoarm.core.files import File
from twoarm.repository.git import open_repository
from twoarm.repository.trees import changes_between
from twoarm.scoring.paths import changed_lines, is_out_of_scope


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    with open_repository(Repo(tmp_path_factory.mktemp("patches") / "repo").path) as repository:
        yield repository


def test_patch_lines_count_edits_but_not_a_move_or_a_binary(repository):
    text = b"".join(b"line %d\n" % number for number in range(20))
    old = repository.store([File("a.py", text), File("b.py", b"one\n")])
    new = repository.store([File("moved.py", text), File("b.py", b"two\nthree\n"), File("c.png", b"\0\n\n")])
    assert changed_lines(repository, old, changes_between(old, new)) == 3


@pytest.mark.parametrize(
    ("path", "outside"),
    [("pkg/other.py", False), ("pkg/sub/a.py", False), ("top.py", False), ("pkg2/a.py", True), ("tools/a.py", True)],
)
def test_scope_is_the_folders_of_the_reference(path, outside):
    assert is_out_of_scope([path], ["pkg/a.py", "setup.py"]) is outside
