"""Workspaces are what `git clone` gives, and a converted file is no change."""

from dataclasses import replace

import pytest

from helpers import Link, Repo
from twoarm.core.files import File, read_folder
from twoarm.repository.git import open_repository
from twoarm.sandbox.interface import WORKSPACE, Resources
from twoarm.toolchains.checkout import as_committed, checked_out
from twoarm.toolchains.environment import Dependencies, Environment
from twoarm.toolchains.manager import Environments
from twoarm.toolchains.settings import CustomSettings

ATTRIBUTES = """
    * text=auto
    *.bat eol=crlf
    *.id ident
    *.ps1 text working-tree-encoding=UTF-16LE-BOM eol=crlf
    *.bin filter=lfs -text
"""
CUSTOM = Environment(Dependencies(toolchain="custom", custom=CustomSettings(test="true")), "", ())


def wide(text):
    return b"\xff\xfe" + text.encode("utf-16-le")


@pytest.fixture(scope="module")
def cloned(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("checkout") / "repo")
    repo.commit("Before there were attributes", {"old.txt": b"a\r\nb\r\n"})
    files = {"d/a b.bat": "a\nb\n", "a.id": "$Id$\n", "a.ps1": wide("é\r\n"), "a.bin": b"\0\r\n", "plain": "a\n"}
    commit = repo.commit("Start", {".gitattributes": ATTRIBUTES, "link.bat": Link("plain"), **files})
    repo.git("clone", "-q", ".", "../clone")
    with open_repository(repo.path) as repository:
        yield repository, repository.tree(commit), set(read_folder(repo.path.parent / "clone", outside_git))


def outside_git(path, size):
    return not path.startswith(".git/")


def test_a_workspace_is_a_clean_clone_with_one_commit_that_lacks_what_the_build_made(kind, usable, cloned):
    repository, tree, clone = cloned
    environments, generated = Environments(usable(kind), repository), File("d/made [1].py", b"")
    environment = replace(CUSTOM, generated=[generated])
    files = repository.files(environments.workspace(environment, tree))
    with environments.open(environment, files, [], Resources()) as held:
        assert set(held.box.read(WORKSPACE, outside_git)) == {*clone, generated}
        seen = held.box.run(["sh", "-c", "git status --short; git log --format=%T"], 60).output
    assert seen == repository.git("rev-parse", f"{repository.commit('HEAD')}^{{tree}}").decode()
    assert set(repository.files(checked_out(repository, tree))) == clone


def test_no_file_of_an_agents_keeps_the_scorers_box_from_opening(usable, cloned):
    repository, tree, _ = cloned
    odd = repository.store([File("a.ps1", b"\xff not UTF-8"), File("GIT~1/a.bat", b"\n"), File("-x\n.bat", b"\n")])
    with Environments(usable("auto"), repository).open(CUSTOM, repository.files(tree | odd), [], Resources()) as held:
        assert {file.path for file in held.box.read(WORKSPACE, outside_git)} == {*tree, *odd}


@pytest.mark.parametrize(
    ("path", "written", "stored"),
    [
        ("d/a b.bat", b"a\r\nc\r\n", b"a\nc\n"),
        ("d/a b.bat", b"a\nb\n", None),
        ("new.bat", b"a\r\n", b"a\n"),
        ("a.id", b"$Id: 12ab $\nmore\n", b"$Id$\nmore\n"),
        ("a.ps1", wide("è\r\n"), "è\n".encode()),
        ("a.ps1", b"odd", b"odd"),
        ("old.txt", b"a\r\nc\r\n", b"a\r\nc\r\n"),
        ("a.bin", b"\1\r\n", b"\1\r\n"),
    ],
)
def test_an_edit_is_stored_as_git_would_store_it(cloned, path, written, stored):
    repository, tree, _ = cloned
    changes = as_committed(repository, tree, repository.store([File(path, written)]))
    assert [file.content for file in repository.files(changes)] == ([stored] if stored else [])
