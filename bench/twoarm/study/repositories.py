"""Where a study's git objects come from: each project's clone, and what the study has stored."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from twoarm.core.errors import BadInput, Refused
from twoarm.core.text import without_credentials
from twoarm.core.work import Progress, doing
from twoarm.repository.git import Repository, as_user, open_objects, open_repository
from twoarm.study.objects import ObjectStore
from twoarm.study.study import SETTINGS_FILE, Project, Study


@dataclass(frozen=True)
class Repositories:
    """An id means the same in every repository, so whatever goes by ids need not know the project."""

    objects: Repository  # of all projects together. No name resolves in it
    clones: Mapping[str, Repository]  # by the project's id, those that are open

    def of(self, project_id: str) -> Repository:
        """The project's own clone, with its branches, tags and history. With none open, only the objects."""
        return self.clones.get(project_id, self.objects)


@contextmanager
def open_repositories(
    study: Study, projects: Sequence[Project], hash_name: str | None = None
) -> Iterator[Repositories]:
    """Opens these projects' clones with the study's objects, which they may have lost. With none, give `hash_name`."""
    stored = ObjectStore(study)
    stored.check()
    with ExitStack() as stack:
        clones = {}
        for project in projects:
            restore_clone(project)
            clones[project.id] = stack.enter_context(open_repository(project.repository, stored.folder))
        hash_names = {each.hash_name for each in clones.values()} | ({hash_name} if hash_name else set())
        if len(hash_names) > 1:
            raise BadInput("A study cannot mix repositories whose ids are SHA-1 with ones whose ids are SHA-256.")
        folders = [stored.folder, *(folder for each in clones.values() for folder in each.object_folders)]
        yield Repositories(stack.enter_context(open_objects(list(dict.fromkeys(folders)), *hash_names)), clones)


def find_repository(
    root: Path, named: Path | None, project_name: str | None, progress: Progress
) -> tuple[Path, Project | None]:
    """The repository named, else the study's, else the one around `root`. Its project comes, if the study has one."""
    study = Study(root) if project_name or (root / SETTINGS_FILE).is_file() else None
    projects = study.projects if study else []
    if study and project_name:
        projects = [study.project_named(project_name)]
    if named:
        path = named.expanduser()
        if not path.is_dir():
            raise BadInput(f"{named} is not a folder. Name the top folder of a git clone.")
        if not (projects := [each for each in projects if each.repository.resolve() == path.resolve()]):
            if project_name:
                raise BadInput(f"{named} is not the repository of the project `{project_name}`. Name one of the two.")
            return path, None
    if len(projects) > 1:
        progress.note(f"This is of the project `{projects[0].name}`. --project NAME chooses another.")
    if projects:
        restore_clone(projects[0])
        return projects[0].repository, projects[0]
    found = as_user(root, "rev-parse", "--show-cdup")
    if found.returncode:
        raise BadInput(f"{root.resolve()} is neither a study nor in a git repository ({found.stderr.strip()}).")
    return root / found.stdout.strip(), None


def clone_name(project_name: str | None) -> str:
    """The folder in a study for a project's clone. The first project's has no name in it."""
    return f"repository-{project_name}.git" if project_name else "repository.git"


def restore_clone(project: Project) -> None:
    """Puts back the clone, or the clone's empty folders, which a committed study comes without."""
    settings = project.settings
    if settings.cloned_from and not project.repository.exists():
        clone(project.repository, settings.cloned_from)
    elif settings.repository in (clone_name(None), clone_name(project.name)) and project.repository.is_dir():
        _put_back_folders(project.repository)


def _put_back_folders(target: Path) -> None:
    (target / "refs").mkdir(exist_ok=True)


def clone(target: Path, url: str) -> Path:
    """Clones the address, unless that is done. No credentials in it are stored."""
    address, target = without_credentials(url), target.resolve()
    origin = ("config", "--file", str(target / "config"), "remote.origin.url")
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists():
        if without_credentials(as_user(target.parent, *origin).stdout.strip()) != address:
            raise Refused(f"{target} is a clone of another repository. Use a new folder.")
        as_user(target.parent, *origin, address)  # an earlier release kept the credentials
        _put_back_folders(target)
        return target
    # Git records the address that it is given, and not what it has rewritten that to.
    rewriting = [f"--config-env=url.{url}.insteadOf=TWOARM_ADDRESS"] if url != address else []
    arguments = (*rewriting, "clone", "--bare", "--", address, target.name)
    with doing(f"Cloning {address}"):
        cloned = as_user(target.parent, *arguments, variables={"TWOARM_ADDRESS": address})
    if cloned.returncode:
        raise BadInput(
            f"The repository could not be cloned: {without_credentials(cloned.stderr.strip())}\n"
            "If it needs a token, give `twoarm init` or `add` the address with the token in it, which is not stored."
        )
    return target
