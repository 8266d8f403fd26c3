"""Lays out the sample study."""

import tempfile
from importlib.resources import files
from pathlib import Path

from twoarm.core.errors import Refused
from twoarm.core.storage import write_durably
from twoarm.sample.playbook import playbook
from twoarm.sample.repository import write_repository
from twoarm.study.init import prepare_folders
from twoarm.study.study import SETTINGS_FILE, Study

STUDY_FILES = (SETTINGS_FILE, "runners/scripted.yaml", "protocols/ablation.yaml", "protocols/prose-or-check.yaml")
_REPOSITORY = "sample-repository"


def create_sample_study(root: Path) -> Study:
    """Writes the sample study. Only what is missing is written, so a second demo continues the first."""
    if (root / SETTINGS_FILE).exists() and Study(root).settings.repository != _REPOSITORY:
        raise Refused(f"{root} already holds another study. Give the demo a new folder.")
    package = files(__package__)
    contents = {
        **{name: package.joinpath("study", name).read_bytes() for name in STUDY_FILES},
        "runners/scripted/agent.py": package.joinpath("agent.py").read_bytes(),
        "runners/scripted/playbook.json": playbook().to_json(),
    }
    for name, content in contents.items():
        if not (root / name).exists():
            write_durably(root / name, content)
    if not (root / _REPOSITORY).exists():
        with tempfile.TemporaryDirectory(dir=root) as partial:
            write_repository(Path(partial, _REPOSITORY))
            Path(partial, _REPOSITORY).rename(root / _REPOSITORY)
    prepare_folders(root)
    return Study(root)
