"""Each kind of install holds the same program. The fixture `demo` runs the one from a wheel."""

import shutil

import pytest

from demo import ROOT, install
from helpers import Repo
from twoarm.sample.demo import STUDY_FILES


def installed_in(folder):
    (package,) = folder.glob("lib/*/site-packages/twoarm")
    files = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(package): path.read_bytes() for path in files}


def test_a_git_url_installs_the_same_as_the_wheel_that_ran_the_demo(demo, tmp_path):
    # The files as they are now, committed or not, less what .gitignore leaves out.
    repo = Repo(tmp_path / "clone")
    shutil.copytree(ROOT / "bench", repo.path / "bench")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, repo.path)
    repo.git("add", "-A")
    repo.git("commit", "-qm", "Copy")
    install(tmp_path / "other", "--no-deps", f"git+{repo.path.as_uri()}")
    assert installed_in(demo.venv) == installed_in(tmp_path / "other")


@pytest.mark.parametrize("name", STUDY_FILES)
def test_the_checkouts_sample_study_is_the_bundled_one(name):
    assert (ROOT / name).read_text() == (ROOT / "bench/twoarm/sample/study" / name).read_text()
