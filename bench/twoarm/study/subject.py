"""The repository that a command means, when it can do without a study."""

from pathlib import Path

from twoarm.core.errors import BadInput
from twoarm.repository.git import as_user
from twoarm.study.create import restore_clone
from twoarm.study.study import SETTINGS_FILE, Study


def find_subject(root: Path, named: Path | None) -> tuple[Path, Study | None]:
    """The repository named, else the study's, else the one around `root`. The study comes if it is of that one."""
    study = Study(root) if (root / SETTINGS_FILE).is_file() else None
    if named:
        path = named.expanduser()
        if not path.is_dir():
            raise BadInput(f"{named} is not a folder. Name the top folder of a git clone.")
        return path, study if study and study.repository.resolve() == path.resolve() else None
    if study:
        restore_clone(study)
        return study.repository, study
    found = as_user(root, "rev-parse", "--show-cdup")
    if found.returncode:
        raise BadInput(f"{root.resolve()} is neither a study nor in a git repository ({found.stderr.strip()}).")
    return root / found.stdout.strip(), None
