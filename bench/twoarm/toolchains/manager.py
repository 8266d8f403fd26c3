"""Builds a task's environment with the right toolchain, checks that it is undamaged, and opens boxes that hold it."""

import os
import posixpath
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from twoarm.core.errors import BadInput
from twoarm.core.files import File, parent_folders
from twoarm.core.storage import write_durably
from twoarm.core.work import doing
from twoarm.repository.git import Repository
from twoarm.repository.trees import Blob, Tree, with_changes
from twoarm.sandbox.interface import (
    WORKSPACE,
    Box,
    BoxSpec,
    Exit,
    Link,
    Mount,
    PreludeFailed,
    Recyclable,
    Resources,
    Sandbox,
    SandboxError,
)
from twoarm.sandbox.store import CONTENTS
from twoarm.toolchains.copies import Copies
from twoarm.toolchains.environment import (
    INIT_REPOSITORY,
    JOB,
    PROJECT,
    UNTRACKED,
    BuildRequest,
    Dependencies,
    Environment,
    Setup,
)
from twoarm.toolchains.installer import BuildError, package_mounts
from twoarm.toolchains.interface import BuildCache, Builds, Installation, Toolchain
from twoarm.toolchains.registry import TOOLCHAINS
from twoarm.toolchains.settings import ProjectSettings
from twoarm.toolchains.setup.pinning import keeping, pinned
from twoarm.toolchains.setup.servers import FOLDERS, copy_script, server_mounts, start_script
from twoarm.toolchains.setup.variables import safe_for_agents, with_setup

_LISTING_SECONDS = 900
# As git does, it goes by each file's size, time and mode, since reading gigabytes at every start would take too long.
_LIST = """
for folder; do
  cd "$folder"
  find . ! -type d -exec stat -c '%n %s %y %a' {} + >/tmp/listing
  LC_ALL=C sort -o /tmp/listing /tmp/listing
  sha256sum /tmp/listing
done
"""
_SET_UP_SECONDS = 900
BUILD_SECONDS = 600  # the least that a build in a box is given
_STARTS = 2
_LIST_THE_REST = "git ls-files -z --others --exclude-standard"
_IGNORE_THE_REST = rf"""
git -c core.quotePath=false ls-files --others --exclude-standard --directory |
  sed 's/[][*? ]/\\&/g; s,^,/,' >>{UNTRACKED}
"""


@dataclass
class PreparedBox:
    """An open box with a checkout and its environment."""

    box: Box
    variables: Mapping[str, str]  # for every command
    start_services: str = ""  # a script, since no process outlasts a command
    fit_builds: str = ""  # a script that fits the lent builds to the workspace as it now is
    is_trusted: bool = True  # until it has run anything that an agent wrote

    def run(
        self, command: Sequence[str], seconds: float, variables: Mapping[str, str] = {}, link: Link | None = None
    ) -> Exit:
        """Runs a command beside the services. If they do not start, the fault is the sandbox's.

        Once an agent's code has run here it may be the cause, and must gain nothing by it: the command runs alone.
        """
        run = partial(self.box.run, command, seconds, {**self.variables, **variables}, link)
        was_trusted, self.is_trusted = self.is_trusted, False
        for _ in range(_STARTS):
            try:
                return run(self.start_services)
            except PreludeFailed as error:
                failure = SandboxError(f"The project's services did not start:\n{error}")
        if was_trusted:
            raise failure
        return replace(run(), lacked_services=True)

    def run_before_tests(self, dependencies: Dependencies) -> set[str]:
        """Runs `before_tests`, whatever comes of it. Returns the new files, which git ignores from then on."""
        if not (command := dependencies.scoring_setup.before_tests):
            return set()
        self.run(["sh", "-c", dependencies.in_folder(command)], BUILD_SECONDS)
        listed = self.box.run(["sh", "-c", f"{_LIST_THE_REST}{_IGNORE_THE_REST}"], _SET_UP_SECONDS)
        return set(os.fsdecode(listed.stdout).split("\0")[:-1])

    def prepare_for_agent(self, dependencies: Dependencies) -> list[File]:
        """Runs `before_tests` on the base. Returns its products, which are no part of the agent's change."""
        products = self.run_before_tests(dependencies)
        if not self.is_trusted:
            set_up(self.box, "git reset --quiet --hard", {})
            self.is_trusted = True
        return list(self.box.read(WORKSPACE, lambda path, _: path in products)) if products else []


class Environments:
    """The toolchains at work on one repository, in one sandbox."""

    def __init__(self, sandbox: Sandbox, repository: Repository) -> None:
        self.sandbox = sandbox
        self.repository = repository
        self.toolchains = {name: kind(sandbox, repository) for name, kind in TOOLCHAINS.items()}
        self.copies = Copies(self)
        self.rebuilds = 0  # how often a check has found something damaged
        self._checking = threading.RLock()

    def toolchain_of(self, environment: Environment) -> Toolchain:
        name = environment.dependencies.toolchain
        if name not in self.toolchains:
            raise BadInput(f"The tasks need the toolchain `{name}`. Install the package that offers it.")
        return self.toolchains[name]

    def root_of(self, toolchain: str, tree: Tree, folder: str, *clues: Sequence[str]) -> str:
        """The project that holds the first group of paths to lie in one. Failing that, the one at `folder`."""
        for paths in (*filter(None, clues), [f"{folder}/"]):
            common = posixpath.commonpath([posixpath.dirname(path).strip("/") for path in paths])
            folders = list(dict.fromkeys(reversed(["", *parent_folders(f"{common}/")])))
            if (root := self.toolchains[toolchain].root_among(tree, folders)) is not None:
                return root
        return folder

    def build(self, toolchain: str, request: BuildRequest, settings: ProjectSettings, log: list[str]) -> Environment:
        """The environment that a toolchain builds for a change, with its set-up pinned."""
        return self.with_settings(self.toolchains[toolchain].build(request, settings, log), settings, log)

    def with_settings(self, environment: Environment, settings: ProjectSettings, log: list[str]) -> Environment:
        """The environment, with the user's settings over the set-up that it states, and all of that pinned."""
        needs = environment.dependencies
        stated = (needs.setup, keeping(needs.setup, needs.scoring_setup))
        setup, fixed = (pinned(self.sandbox, each, settings, log) for each in stated)
        update = {"setup": setup, "fixed_setup": fixed if fixed != setup else None}
        return replace(environment, dependencies=needs.model_copy(update=update))

    def for_agent(self, environment: Environment) -> Environment:
        """The environment as an agent gets it: with the base's set-up, and nothing that the fix adds to that."""
        environment = self.toolchain_of(environment).for_agent(environment)
        update = {"setup": safe_for_agents(environment.dependencies.setup), "fixed_setup": None}
        return replace(environment, dependencies=environment.dependencies.model_copy(update=update))

    def ensure(self, environment: Environment) -> Installation:
        """The environment's installation, which is made first if the cache lacks it."""
        installation = self._install(environment)
        _record_new(self.sandbox)
        return installation

    def _install(self, environment: Environment) -> Installation:
        needs = environment.dependencies
        with doing(f"Building the {needs.toolchain} environment"):
            installation = self.toolchain_of(environment).install(environment, [])
            return replace(installation, mounts=[*installation.mounts, *self._mounts_of(needs.scoring_setup)])

    def _mounts_of(self, setup: Setup) -> list[Mount]:
        return [*package_mounts(self.sandbox, setup, []), *server_mounts(self.sandbox, setup, [])]

    def check(self, environment: Environment) -> bool:
        """Proves that the cache holds the environment as it was built, or builds it again. Returns whether it did."""

        def fill() -> Sequence[Mount]:
            return [*self._install(environment).mounts, *self._install(self.for_agent(environment)).mounts]

        with self._checking:
            is_rebuilt = self.check_volumes(fill)
            if not self._why_it_does_not_start(self.ensure(environment)):
                return is_rebuilt
            self._discard({mount.volume for mount in fill()})
            self.check_volumes(fill)
            if problem := self._why_it_does_not_start(self.ensure(environment)):
                needs = environment.dependencies
                raise BuildError(
                    f"The tasks were validated on {needs.toolchain} {needs.runtime}, which does not start, even when "
                    f"built again. If it was removed or upgraded, install that version, and run again.\n{problem}"
                )
            return True

    def check_volumes(self, fill: Callable[[], Sequence[Mount]]) -> bool:
        """Calls `fill` until the volumes that it names are whole. Returns whether any had to be filled again."""
        discarded: set[str] = set()
        with self._checking:
            while True:
                try:
                    volumes, error = {mount.volume for mount in fill()}, None
                except BuildError as failure:  # a tool that it needs may be damaged too
                    volumes, error = self.sandbox.store.in_use, failure
                if not (damaged := _damaged_among(self.sandbox, volumes) - discarded):
                    break
                self._discard(damaged)
                discarded |= damaged
        if error:
            raise error
        return bool(discarded)

    def _discard(self, volumes: Iterable[str]) -> None:
        self.rebuilds += 1
        for volume in volumes:
            self.sandbox.store.discard(volume)

    def _why_it_does_not_start(self, installation: Installation) -> str | None:
        if not installation.probe:
            return None
        with self.sandbox.open(BoxSpec(mounts=installation.mounts)) as box:
            result = box.run(["sh", "-ec", installation.probe], _SET_UP_SECONDS, installation.variables)
        return None if result.ok else result.summary()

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
        shown: Sequence[str] | None = None,  # copies of the project; by default, those that the tests need
        builds: Builds | None = "of_base",
    ) -> Iterator[PreparedBox]:
        """A box with the environment, and a clean checkout of the workspace's blobs."""
        installation = self.ensure(environment)
        setup = environment.dependencies.scoring_setup
        variables = with_setup(installation.variables, setup, self.sandbox.system.path)
        if isinstance(workspace, Recyclable):
            kept = b"__pycache__/\n" if workspace.keeps_bytecode else b""  # or it would be committed
            untracked = File(UNTRACKED, environment.untracked.content + kept)
            workspace = replace(workspace, further=[*workspace.further, untracked])
        else:
            workspace = chain(workspace, [environment.untracked])
        folders = {WORKSPACE: workspace, PROJECT: environment.installed, JOB: job}
        mounts = [*self.copies.hidden(environment, installation.mounts, shown), *mounts]
        with ExitStack() as opened:
            cache = BuildCache()
            if builds:
                as_opened = replace(installation, variables=variables)
                cache = opened.enter_context(self.toolchain_of(environment).build_cache(environment, as_opened, builds))
            spec = BoxSpec(
                folders=folders | dict.fromkeys(FOLDERS if setup.services else (), ()),
                mounts=[*mounts, *cache.mounts],
                resources=resources,
                hidden_modules=environment.dependencies.modules,
                hosts=[host for service in setup.services for host in service.hosts],
            )
            box = opened.enter_context(self.sandbox.open(spec))
            steps = [
                copy_script(setup.services),
                installation.probe,
                INIT_REPOSITORY,
                installation.script,
                cache.script,
                _IGNORE_THE_REST,
            ]
            set_up(box, "".join(f"({step}\n)\n" for step in steps if step), installation.variables)
            yield PreparedBox(box, {**variables, **cache.variables}, start_script(setup.services), cache.script)


def set_up(box: Box, script: str, variables: Mapping[str, str]) -> None:
    """Runs a script that prepares a box. If it fails, the fault is the sandbox's."""
    if not (result := box.run(["sh", "-ec", script], _SET_UP_SECONDS, variables)).ok:
        raise SandboxError(f"The workspace could not be set up:\n{result.summary()}")


def _record_new(sandbox: Sandbox) -> None:
    """Notes what is in each volume that has been filled since the last call."""
    _damaged_among(
        sandbox, [volume for volume in sandbox.store.in_use if not sandbox.store.note(volume, CONTENTS).exists()]
    )


@doing("Checking the cache")
def _damaged_among(sandbox: Sandbox, volumes: Collection[str]) -> set[str]:
    """The volumes that no longer hold what they were filled with. One with no note yet gets one."""
    damaged = {volume for volume in volumes if not sandbox.store.holds(volume)}
    mounts = [Mount(volume, f"/opt/volume-{number}") for number, volume in enumerate({*volumes} - damaged)]
    if not mounts:
        return damaged
    with sandbox.open(BoxSpec(mounts=mounts)) as box:
        result = box.run(["sh", "-ec", _LIST, "sh", *(mount.path for mount in mounts)], _LISTING_SECONDS)
    if not result.ok:
        raise SandboxError(f"The cache could not be read. Run `twoarm clean --max-size 0`.\n{result.summary()}")
    for mount, listing in zip(mounts, result.stdout.splitlines(), strict=True):
        note, stamp = sandbox.store.note(mount.volume, CONTENTS), f"{sandbox.store.stamp(mount.volume)}\n".encode()
        # Another twoarm, with another cache, may have filled it again.
        if not (note.exists() and note.read_bytes().startswith(stamp)):
            write_durably(note, stamp + listing)
        elif note.read_bytes() != stamp + listing:
            damaged.add(mount.volume)
    return damaged
