"""The repository and sandbox that a study's long commands work with."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from twoarm.core.errors import BadInput
from twoarm.core.work import Progress
from twoarm.repository.git import Repository, open_repository
from twoarm.sandbox.choice import Choice, open_sandbox
from twoarm.sandbox.clean import sweep
from twoarm.sandbox.interface import Sandbox
from twoarm.study.init import restore_clone
from twoarm.study.objects import ObjectStore
from twoarm.study.study import Study
from twoarm.toolchains.manager import Environments

if TYPE_CHECKING:
    from twoarm.cluster.coordinator import Cluster


@dataclass(frozen=True)
class StudyContext:
    """A study with its repository, sandbox and environments open."""

    study: Study
    repository: Repository
    sandbox: Sandbox
    environments: Environments
    progress: Progress
    cluster: "Cluster | None"  # which then does all the work that needs a sandbox

    def jobs(self, asked: int | None, default: int) -> int:
        """How many jobs to run: as asked, else a cluster's threads, else the default."""
        return asked or (sum(self.cluster.threads.values()) if self.cluster else default)


@contextmanager
def open_context(
    study: Study,
    progress: Progress,
    choice: Choice | None = None,
    scheduler: str | None = None,
    image: str | Path | None = None,
    opening: AbstractContextManager[Repository] | None = None,
) -> Iterator[StudyContext]:
    """Opens a study for work, by default with the sandbox, image and repository that study.yaml names."""
    image = image or study.image
    with opening or open_history(study) as repository:
        private = [study.root, study.repository, repository.git_folder, Path(__file__).parents[1]]
        sandbox = open_sandbox(choice or study.settings.sandbox_choice, image, private, progress)
        sweep([sandbox.store])
        if missing := sandbox.system.missing_tools:
            progress.note(f"The sandbox lacks {' and '.join(missing)}. That handicaps an arm whose layer asks for it.")
        with _connect(scheduler, image, repository, sandbox) if scheduler else nullcontext() as cluster:
            yield StudyContext(study, repository, sandbox, Environments(sandbox, repository), progress, cluster)


def open_history(study: Study) -> AbstractContextManager[Repository]:
    """The user's repository, together with the study's objects, which it may have lost."""
    restore_clone(study)
    objects = ObjectStore(study)
    objects.check()
    return open_repository(study.repository, objects.folder)


def _connect(
    address: str, image: str | Path, repository: Repository, sandbox: Sandbox
) -> AbstractContextManager["Cluster"]:
    if not find_spec("distributed"):
        raise BadInput("--scheduler needs Dask. In twoarm's folder, run: pip install '.[dask]'")
    if isinstance(image, Path):
        raise BadInput("Workers would each build another image from `dockerfile`. Push it, and name it as `image`.")
    from twoarm.cluster.coordinator import connect

    return connect(address, repository, sandbox.system.platform, image)
