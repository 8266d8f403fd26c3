"""The sample's history holds real bug fixes, and is the same wherever it is built."""

import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from twoarm.sample.repository import load_history, write_repository

TITLES = [change.title for change in load_history().changes if change.script]


def git(repository, *arguments):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.check_output(["git", *arguments], cwd=repository, env=env, text=True).strip()


def run_tests(workspace, bytecode):
    """Each test's outcome: passed, failure (it ran and failed) or error (it could not run)."""
    report = workspace.with_suffix(".xml")
    env = {"PYTHONPATH": "src", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPYCACHEPREFIX": str(bytecode)}
    command = [sys.executable, "-m", "pytest", "--assert=plain", "--tb=no", f"--junitxml={report}"]
    subprocess.run(command, cwd=workspace, env=env, capture_output=True, check=False)
    cases = ElementTree.parse(report).iter("testcase")
    return {case.get("name"): case[0].tag if len(case) else "passed" for case in cases}


@pytest.fixture(scope="module")
def bytecode(tmp_path_factory):
    """Shared, so that pytest itself is compiled once and not on every run."""
    return tmp_path_factory.mktemp("bytecode")


@pytest.fixture
def repository(tmp_path):
    write_repository(tmp_path / "sample")
    return tmp_path / "sample"


@pytest.mark.parametrize("title", TITLES)
def test_a_fix_adds_a_test_that_fails_before_and_passes_after(repository, bytecode, title):
    (fix,) = git(repository, "rev-list", "--first-parent", "-F", f"--grep={title}", "main").split()
    git(repository, "checkout", "--quiet", fix)
    # A copy, since cached bytecode would hide an edit that keeps a file's size within the same second.
    unfixed = shutil.copytree(repository, repository.with_name("unfixed"), symlinks=True)
    git(unfixed, "checkout", f"{fix}^", "--", "src")
    before, after = run_tests(unfixed, bytecode), run_tests(repository, bytecode)

    assert set(after.values()) == {"passed"}
    assert before.keys() == after.keys()
    (failing,) = (name for name in before if before[name] != "passed")
    assert before[failing] == "failure"
    assert f"+def {failing}(" in git(repository, "diff", f"{fix}^", fix, "--", "tests")


def test_main_holds_twelve_fixes_and_four_other_changes(repository):
    assert len(set(TITLES)) == 12
    assert git(repository, "rev-list", "--first-parent", "--count", "--min-parents=1", "main") == "16"


def test_main_is_checked_out_with_its_layer(repository):
    assert git(repository, "status", "--short", "--branch") == "## main"
    assert os.readlink(repository / "CLAUDE.md") == "AGENTS.md"
    assert (repository / ".claude/skills/fix-bug/SKILL.md").is_file()


def test_two_builds_have_the_same_commit_ids(repository, tmp_path):
    write_repository(tmp_path / "again")
    assert git(tmp_path / "again", "rev-list", "--all") == git(repository, "rev-list", "--all")


def test_the_users_git_settings_change_nothing(repository, tmp_path, monkeypatch):
    home = tmp_path / "home"
    (home / "git").mkdir(parents=True)
    (home / "git/attributes").write_text("* text eol=crlf\n")
    (home / ".gitconfig").write_text(
        "[core]\nautocrlf = true\nsymlinks = false\n[commit]\ngpgsign = true\n[init]\ndefaultBranch = trunk\n"
    )
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(home / ".gitconfig"))
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "elsewhere"))
    monkeypatch.setenv("GIT_DEFAULT_HASH", "sha256")
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    again = tmp_path / "again"
    write_repository(again)

    assert git(again, "rev-list", "--all") == git(repository, "rev-list", "--all")
    assert git(again, "status", "--short", "--branch") == "## main"
    assert (again / "CLAUDE.md").is_symlink()
    assert b"\r" not in (again / "README.md").read_bytes()


def test_a_directory_with_files_is_left_alone(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(FileExistsError):
        write_repository(tmp_path)
    assert (tmp_path / "README.md").read_text() == "mine"
