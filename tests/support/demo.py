"""A pytest plugin with the fixture `demo`: one run of `twoarm demo`, which all tests and all workers share."""

import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from uv import find_uv_bin

from helpers import StudyFolder

ROOT = Path(__file__).parents[2]


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True)


def install(folder, *source):
    uv("venv", "--clear", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, *source)


@pytest.fixture(scope="session")
def demo(usable, tmp_path_factory, worker_id):
    """The demo's study, run from a wheel outside the checkout. Copy it before changing it.

    `shown` is what the demo printed, and `venv` where the wheel is installed.
    """
    usable("auto")
    own = tmp_path_factory.getbasetemp()
    folder = (own if worker_id == "master" else own.parent) / "demo"
    study, printed = StudyFolder(folder / "study"), folder / "stdout.txt"
    study.venv = folder / "venv"
    with FileLock(folder.with_suffix(".lock")):
        if not printed.exists():
            uv("build", "--wheel", "--out-dir", folder, ROOT)
            install(study.venv, *folder.glob("*.whl"))
            printed.write_bytes(subprocess.check_output([study.venv / "bin/twoarm", "demo", "study"], cwd=folder))
    study.shown = printed.read_text()
    return study
