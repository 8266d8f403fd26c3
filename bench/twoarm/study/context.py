"""The repositories and sandbox that a study's long commands work with."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from twoarm.core.errors import BadInput, Unfinished
from twoarm.core.work import Progress
from twoarm.repository.git import Repository
from twoarm.repository.trees import Tree
from twoarm.sandbox.choice import Choice, open_sandbox
from twoarm.sandbox.clean import within_size
from twoarm.sandbox.interface import DISK, Sandbox
from twoarm.study.repositories import Repositories, open_repositories
from twoarm.study.study import Project, Study
from twoarm.toolchains.manager import Environments

if TYPE_CHECKING:
    from twoarm.cluster.coordinator import Cluster

_BUILD_BYTES = 256 * 1024**2  # a guess at what a box adds to its checkout
_BUILDS_PER_CHECKOUT = 128  # for all boxes and caches together: mining 100 candidates of containerd takes about that


@dataclass(frozen=True)
class StudyContext:
    """A study with its repositories, sandbox and environments open."""

    study: Study
    repositories: Repositories
    sandbox: Sandbox
    environments: Environments
    progress: Progress
    cluster: "Cluster | None"  # which then does all the work that needs a sandbox

    @property
    def repository(self) -> Repository:
        """Where trees and files are read by id. Names and history need the context `of` a project."""
        return self.environments.repository

    def of(self, project: Project) -> "ProjectContext":
        environments = Environments(self.sandbox, self.repositories.of(project.id))
        return ProjectContext(
            self.study, self.repositories, self.sandbox, environments, self.progress, self.cluster, project
        )

    def jobs(self, asked: int | None, default: int) -> int:
        """How many jobs that compute to run: as asked, else a cluster's threads, else the default."""
        return asked or (sum(self.cluster.threads.values()) if self.cluster else default)

    def check_disk(self, tree: Tree, boxes: int) -> int | None:
        """Refuses if the disk has no room for so many checkouts, and warns if it has little more.

        Returns how many boxes fit into half of it, or None on a cluster.
        """
        if self.cluster:
            return None
        checkout = 2 * self.repository.size_of(tree)  # as a repository, it holds each file twice
        free, needed = self.sandbox.free_disk(), boxes * checkout
        advice = "Free some, as with `twoarm clean`, or use fewer --jobs."
        if free < needed:
            raise Unfinished(f"The disk has {free >> 20} MB free, and the checkouts need {needed >> 20}. {advice}")
        if free < needed + max(DISK, _BUILDS_PER_CHECKOUT * checkout):
            self.progress.note(f"The disk has only {free >> 20} MB free, which builds may use up. {advice}")
        return max(1, free // 2 // (checkout + _BUILD_BYTES))


@dataclass(frozen=True)
class ProjectContext(StudyContext):
    """The context for work on one project's history. Its `repository` is that project's clone."""

    project: Project


@contextmanager
def open_context(
    study: Study,
    progress: Progress,
    choice: Choice | None = None,
    scheduler: str | None = None,
    image: str | Path | None = None,
    opening: AbstractContextManager[Repositories] | None = None,
) -> Iterator[StudyContext]:
    """Opens a study for work, by default with the sandbox, image and repositories that study.yaml names."""
    image = image or study.image
    with opening or open_repositories(study, study.projects) as repositories:
        private = [study.root, *(project.repository for project in study.projects), Path(__file__).parents[1]]
        private += [each.git_folder for each in repositories.clones.values()]
        sandbox = open_sandbox(choice or study.settings.sandbox_choice, image, private, progress)
        if missing := sandbox.system.missing_tools:
            progress.note(f"The sandbox lacks {' and '.join(missing)}. That handicaps an arm whose layer asks for it.")
        objects = repositories.objects
        with (
            within_size(sandbox.store),
            _connect(scheduler, image, objects, sandbox) if scheduler else nullcontext() as cluster,
        ):
            yield StudyContext(study, repositories, sandbox, Environments(sandbox, objects), progress, cluster)


def _connect(
    address: str, image: str | Path, repository: Repository, sandbox: Sandbox
) -> AbstractContextManager["Cluster"]:
    if not find_spec("distributed"):
        raise BadInput("--scheduler needs Dask. In twoarm's folder, run: pip install '.[dask]'")
    if isinstance(image, Path):
        raise BadInput("Workers would each build another image from `dockerfile`. Push it, and name it as `image`.")
    from twoarm.cluster.coordinator import connect

    return connect(address, repository, sandbox.system.platform, image)
