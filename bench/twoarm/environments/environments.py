"""Builds a task's environment with the right toolchain, and opens boxes that hold it."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain

from twoarm.core.files import File, parent_folders
from twoarm.environments.custom import Custom
from twoarm.environments.environment import INIT_REPOSITORY, JOB, PROJECT, UNTRACKED, Environment
from twoarm.environments.go.toolchain import Go
from twoarm.environments.node.toolchain import Node
from twoarm.environments.python.toolchain import Python
from twoarm.environments.settings import ToolchainName
from twoarm.environments.toolchain import Kit, Toolchain
from twoarm.repository.git import Repository
from twoarm.repository.trees import Blob, Tree, with_changes
from twoarm.sandbox.interface import WORKSPACE, Box, BoxSpec, Mount, Resources, Sandbox, SandboxError

_SET_UP_SECONDS = 900
_IGNORE_THE_REST = rf"""
git -c core.quotePath=false ls-files --others --exclude-standard --directory |
  sed 's/[][*? ]/\\&/g; s,^,/,' >>{UNTRACKED}
"""
_TOOLCHAINS: dict[ToolchainName, type[Toolchain]] = {"python": Python, "go": Go, "node": Node, "custom": Custom}


@dataclass(frozen=True)
class Furnished:
    box: Box
    variables: Mapping[str, str]  # for every command


class Environments:
    def __init__(self, sandbox: Sandbox, repository: Repository) -> None:
        self.sandbox = sandbox
        self.repository = repository
        self.toolchains = {name: kind(sandbox, repository) for name, kind in _TOOLCHAINS.items()}

    def toolchain_of(self, environment: Environment) -> Toolchain:
        return self.toolchains[environment.dependencies.toolchain]

    def root_of(self, toolchain: ToolchainName, tree: Tree, folder: str, *clues: Sequence[str]) -> str:
        """The project that holds the first group of paths to lie in one. Failing that, the one at `folder`."""
        for paths in (*filter(None, clues), [f"{folder}/"]):
            common = posixpath.commonpath([posixpath.dirname(path).strip("/") for path in paths])
            folders = list(dict.fromkeys(reversed(["", *parent_folders(f"{common}/")])))
            if (root := self.toolchains[toolchain].root_among(tree, folders)) is not None:
                return root
        return folder

    def ensure(self, environment: Environment) -> Kit:
        return self.toolchain_of(environment).kit(environment, [])

    def workspace(self, environment: Environment, tree: Tree) -> dict[str, Blob]:
        """The tree, and what the build generated where the tree has nothing."""
        generated = self.repository.store(environment.generated)
        return with_changes(generated, tree) if generated else dict(tree)

    @contextmanager
    def open(
        self,
        environment: Environment,
        workspace: Iterable[File],
        job: Iterable[File],
        resources: Resources,
        mounts: Sequence[Mount] = (),
        with_git: bool = False,
        tree: Tree | None = None,
    ) -> Iterator[Furnished]:
        """The workspace's files are blobs, of which the box gets a clean checkout."""
        kit = self.ensure(environment)
        spec = BoxSpec(
            folders={WORKSPACE: chain(workspace, [environment.untracked]), PROJECT: environment.installed, JOB: job},
            mounts=[*kit.mounts, *mounts],
            resources=resources,
            hidden_modules=environment.dependencies.modules,
        )
        with self.sandbox.open(spec) as box:
            set_up(box, "\n".join([f"({INIT_REPOSITORY})", f"({kit.script}\n:)", _IGNORE_THE_REST]), kit.variables)
            yield Furnished(box, kit.variables)


def set_up(box: Box, script: str, variables: Mapping[str, str]) -> None:
    if not (result := box.run(["sh", "-ec", script], _SET_UP_SECONDS, variables)).ok:
        raise SandboxError(f"The workspace could not be set up:\n{result.summary()}")
