"""A task's environment: pinned dependencies, shared between tasks, and the project's own small part."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from twoarm.core.files import File
from twoarm.core.storage import Record, digest
from twoarm.environments.installer import ENVIRONMENT, PYTHON, BuildError, Installer, open_installer
from twoarm.repository.git import Repository
from twoarm.repository.trees import Blob, Tree, with_changes
from twoarm.sandbox.interface import WORKSPACE, Box, BoxSpec, Mount, Resources, Sandbox

PROJECT = "/opt/project"
JOB = "/opt/job"
# A new repository with one commit, which says nothing about the task or the arm.
INIT_REPOSITORY = """
export GIT_AUTHOR_DATE=2000-01-01T00:00:00Z GIT_COMMITTER_DATE=2000-01-01T00:00:00Z
git -c init.defaultBranch=main init --quiet
git config user.name Developer
git config user.email developer@localhost
git config gc.auto 0
git add --all --force
git commit --quiet --allow-empty --message 'Initial commit'
"""
# A package of another name may still ship the project's modules, so those are deleted.
_LINK_PROJECT = f"""
cd {ENVIRONMENT}/lib/python*/site-packages
echo 'import site; site.addsitedir("{PROJECT}")' >project.pth
for name; do
  rm -f "$name.py" "$name".*.so __pycache__/"$name".*.pyc
  if [ -f "$name/__init__.py" ]; then rm -rf "./$name"; fi
done
"""


class Dependencies(Record):
    """All that it takes to build the shared part again."""

    python: str
    packages: tuple[str, ...]
    modules: tuple[str, ...]  # the project's own, of which no other copy may be visible


@dataclass(frozen=True)
class Environment:
    dependencies: Dependencies
    installed: Sequence[File]  # metadata, scripts and a pointer to the workspace; no source
    generated: Sequence[File]  # what the build adds to the workspace, such as _version.py


class Environments:
    def __init__(self, sandbox: Sandbox, repository: Repository) -> None:
        self.sandbox = sandbox
        self.repository = repository

    def ensure(self, dependencies: Dependencies, log: list[str]) -> Mount:
        volume = f"env-{digest(dependencies, self.sandbox.system.platform)[:20]}"

        def fill() -> None:
            with open_installer(self.sandbox, {}, [Mount(volume, ENVIRONMENT, writable=True)], log) as installer:
                if not self.make_venv(installer, dependencies.python):
                    raise BuildError(
                        f"The tasks were validated on Python {dependencies.python}, which the sandbox "
                        "no longer has and uv could not download. Install that version."
                    )
                install = ["uv", "pip", "install", "--python", PYTHON, "--no-deps", "--compile-bytecode"]
                installer.run([*install, "--", *dependencies.packages], "install the dependencies")
                installer.run(["sh", "-ec", _LINK_PROJECT, "sh", *dependencies.modules], "link the project")

        self.sandbox.store.ensure(volume, fill)
        return Mount(volume, ENVIRONMENT)

    def make_venv(self, installer: Installer, python: str) -> bool:
        installed = self.sandbox.system.pythons.get(python)
        which = [installed] if installed else [python, "--managed-python"]
        return installer.attempt(["uv", "venv", "--no-project", "--allow-existing", ENVIRONMENT, "--python", *which]).ok

    def open(
        self,
        environment: Environment,
        workspace: Iterable[File],
        job: Iterable[File],
        resources: Resources,
        mounts: Sequence[Mount] = (),
    ) -> AbstractContextManager[Box]:
        return self.sandbox.open(
            BoxSpec(
                folders={WORKSPACE: workspace, PROJECT: environment.installed, JOB: job},
                mounts=[self.ensure(environment.dependencies, []), *mounts],
                resources=resources,
                hidden_modules=environment.dependencies.modules,
            )
        )

    def workspace(self, environment: Environment, tree: Tree) -> dict[str, Blob]:
        """The tree, and what the build generated where the tree has nothing."""
        return with_changes(self.repository.store(environment.generated), tree)

    def variables(self) -> dict[str, str]:
        return {
            "PATH": f"{PROJECT}/bin:{ENVIRONMENT}/bin:{self.sandbox.system.path}",
            "VIRTUAL_ENV": ENVIRONMENT,
            # So that a layer's `uv run pytest` works without the network.
            "UV_PROJECT_ENVIRONMENT": ENVIRONMENT,
            "UV_NO_SYNC": "1",
            "UV_OFFLINE": "1",
        }
