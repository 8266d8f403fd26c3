"""The demo, from each kind of install, outside the checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from helpers import Repo
from twoarm.sample.demo import STUDY_FILES

ROOT = Path(__file__).parents[2]


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True)


def installed_from(source, folder):
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, *source)
    (package,) = folder.glob("lib/*/site-packages/twoarm")
    return {path.relative_to(package): path.read_bytes() for path in package.rglob("*") if path.is_file()}


def test_the_demo_runs_from_a_wheel_and_a_git_url_installs_the_same(usable, tmp_path):
    usable("auto")
    uv("build", "--wheel", "--out-dir", tmp_path, ROOT)
    # The files as they are now, committed or not, less what .gitignore leaves out.
    repo = Repo(tmp_path / "clone")
    shutil.copytree(ROOT / "bench", repo.path / "bench")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, repo.path)
    repo.git("add", "-A")
    repo.git("commit", "-qm", "Copy")
    from_git = installed_from(["--no-deps", f"git+{repo.path.as_uri()}"], tmp_path / "other")
    assert installed_from(list(tmp_path.glob("*.whl")), tmp_path / "venv") == from_git
    shown = subprocess.check_output([tmp_path / "venv/bin/twoarm", "demo", "sample"], cwd=tmp_path, text=True)
    assert "SCRIPTED AGENT" in shown
    summary = json.loads((tmp_path / "sample/analysis/ablation/summary.json").read_text())
    arms = {name: (arm["trials"], arm["resolved"], arm["false_fixed"]) for name, arm in summary["arms"].items()}
    assert arms == {"with": (12, 9, 1), "without": (12, 6, 5)}
    assert summary["comparisons"][0]["p"] == 0.375


@pytest.mark.parametrize("name", STUDY_FILES)
def test_the_checkouts_sample_study_is_the_bundled_one(name):
    assert (ROOT / name).read_text() == (ROOT / "bench/twoarm/sample/study" / name).read_text()
