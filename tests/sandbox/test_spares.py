"""A recycled workspace is just like a new one, whatever the last box did to it."""

import os
import random
import stat

import pytest

from helpers import write
from twoarm.core.files import File, Mode, write_folder
from twoarm.sandbox.interface import Recyclable
from twoarm.sandbox.spares import SpareWorkspaces

PATHS = ["a", "b", "d/a", "d/b", "d/e/a", "f/a"]


def some_tree(chance):
    # `d` is a file in some trees and a folder in others.
    paths = chance.sample(PATHS, 4) if chance.random() < 0.8 else ["a", "d"]
    return {path: File(path, chance.choice([b"one", b"two"]), chance.choice(list(Mode))) for path in paths}


def recyclable(tree, loaded, **more):
    def load(paths):
        loaded[:] = paths
        return [tree[path] for path in paths]

    return Recyclable(tree, load, "kind", **more)


def listing(root):
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (f"{folder}/{name}" for name in [*folders, *files]):
            mode = os.lstat(path).st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else stat.S_ISREG(mode) and (root / path).read_bytes()
            found[os.path.relpath(path, root)] = mode, content
    return found


def tamper(chance, root, outside):
    path = root / chance.choice(sorted(listing(root)))
    before, fault = path.lstat(), chance.choice(["edit", "mode", "swap", "litter", "delete"])
    # The file system's clock is coarse, and a real box takes longer to start than one of its ticks.
    while outside.stat().st_ctime_ns <= before.st_ctime_ns:
        outside.touch()
    if fault == "edit" and stat.S_ISREG(before.st_mode):
        path.write_bytes(b"six")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    elif fault == "mode" and not path.is_symlink():
        path.chmod(0o500)
    elif fault == "litter":
        (path.parent / "litter/empty").mkdir(parents=True)
    else:
        path.rename(root / "moved")
        if fault == "swap":
            path.symlink_to(outside)


@pytest.mark.parametrize("seed", range(5))
def test_nothing_of_the_last_box_is_left_and_nothing_is_written_through_its_links(tmp_path, seed):
    chance, spares, outside = random.Random(seed), SpareWorkspaces(None), tmp_path / "outside"
    outside.mkdir()
    further = [File(".git/info/exclude", b"")]
    for number in range(20):
        tree, place, new = some_tree(chance), tmp_path / f"box{number}", tmp_path / f"new{number}"
        write_folder(new, [*tree.values(), *further])
        with spares.lend(recyclable(tree, [], further=further), place):
            assert listing(place) == listing(new)
            tamper(chance, place, outside)
    assert not listing(outside)


def test_only_what_differs_is_written_and_a_box_that_failed_is_not_used_again(tmp_path):
    spares, loaded, tree = SpareWorkspaces(None), [], {path: File(path, b"one") for path in PATHS}
    with spares.lend(recyclable(tree, loaded, kept=["kept/index"]), tmp_path / "first"):
        write_folder(tmp_path / "first", [File("kept/index", b""), File("kept/config", b"")])
    changed = recyclable({**tree, "d/b": File("d/b", b"two")}, loaded, kept=["kept/index"])
    with pytest.raises(KeyError), spares.lend(changed, tmp_path / "second"):
        raise KeyError
    assert (loaded, os.listdir(tmp_path / "second/kept")) == (["d/b"], ["index"])
    with spares.lend(changed, tmp_path / "third"):
        assert loaded == PATHS


def test_only_pythons_own_bytecode_of_an_unchanged_file_stays(tmp_path):
    spares, tree = SpareWorkspaces(None), {path: File(path, b"one") for path in ("a.py", "d/a.py", "d/b.py", "d/c.py")}
    stays = ["__pycache__/a.cpython-312.pyc", "d/__pycache__/a.cpython-312.pyc"]
    goes = [
        f"d/__pycache__/{name}" for name in ("b.cpython-312.pyc", "c.cpython-312.pyc", "a.cpython-312-pytest-8.pyc")
    ]
    with spares.lend(recyclable(tree, []), tmp_path / "first"):
        write(tmp_path / "first", dict.fromkeys([*stays, *goes, "d/__pycache__/note"], ""))
    later = {"a.py": tree["a.py"], "d/a.py": tree["d/a.py"], "d/b.py": File("d/b.py", b"two")}
    for keeps_bytecode, expected in ((True, stays), (False, [])):
        with spares.lend(recyclable(later, [], keeps_bytecode=keeps_bytecode), tmp_path / "next"):
            assert sorted(path for path in listing(tmp_path / "next") if "__pycache__/" in path) == expected
