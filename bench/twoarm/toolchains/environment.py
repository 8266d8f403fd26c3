"""What a task's environment is made from. It holds enough to build it again once the cache is gone."""

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from importlib.resources import files
from typing import TYPE_CHECKING

from pydantic import Field

from twoarm.core.files import File
from twoarm.core.storage import Record
from twoarm.repository.trees import Tree
from twoarm.sandbox.interface import WORKSPACE
from twoarm.toolchains.settings import CustomSettings, Service

if TYPE_CHECKING:
    from twoarm.toolchains.test_run import TestRun

PROJECT = "/opt/project"
JOB = "/opt/job"
REPORTS = f"{JOB}/reports"
RUNTIME = "/opt/runtime"
UNTRACKED = ".git/info/exclude"
COMPILED = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".pyx", ".pxd", ".pxi", ".rs", ".f90")
# Git's pathspecs for the files that a checkout converts. One list cannot say both.
CONVERTED_FILES = ((":(attr:eol=crlf)", ":(attr:ident)"), (".", ":(exclude,attr:!working-tree-encoding)"))
# Turns a folder of blobs into a checkout of a new repository, whose one commit says nothing about the task or the arm.
# The settings for `add` make it write one pack, not a compressed file for each object.
INIT_REPOSITORY = f"""
export GIT_AUTHOR_DATE=2000-01-01T00:00:00Z GIT_COMMITTER_DATE=2000-01-01T00:00:00Z
git -c init.defaultBranch=main init --quiet
printf '[user]\\n\\tname = Developer\\n\\temail = developer@localhost\\n[gc]\\n\\tauto = 0\\n' >>.git/config
mkdir -p .git/info
echo '* !text !crlf !eol !ident !working-tree-encoding' >.git/info/attributes
git -c core.protectNTFS=false -c core.compression=0 -c core.bigFileThreshold=1 add --all --force
touch {UNTRACKED}
git ls-files -z --cached --ignored --exclude-from={UNTRACKED} | git update-index -z --force-remove --stdin
git -c maintenance.auto=false commit --quiet --allow-empty --message 'Initial commit'
rm .git/info/attributes
({"; ".join(f"git ls-files -z -- {shlex.join(patterns)}" for patterns in CONVERTED_FILES)}) |
  xargs -0r sh -ec 'rm -f -- "$@"; git checkout-index --force --index -- "$@"' sh
"""


class TestCommand(Record):
    """How the project starts its test runner."""

    __test__ = False

    folder: str | None = None  # in a box, if it is not the project's
    python_options: tuple[str, ...] = ()
    # A script or `-m MODULE` that runs unittest's cases, in place of pytest.
    program: tuple[str, ...] = Field(default=(), exclude_if=lambda program: not program)
    options: tuple[str, ...] = ()
    skipped: tuple[str, ...] = Field(default=(), exclude_if=lambda tests: not tests)  # which hang or crash with the fix
    variables: Mapping[str, str] = {}
    # Node's. A line for the shell comes after its folder in the repository.
    start: tuple[str, str] | None = Field(default=None, exclude_if=lambda start: not start)  # if not the likeliest
    builds: tuple[tuple[str, str], ...] = Field(default=(), exclude_if=lambda builds: not builds)
    checks_types: bool = Field(default=False, exclude_if=lambda checks: not checks)


class Setup(Record):
    """What a box gets beside its toolchain. A toolchain says what the project states; `setup.pinning` does the rest."""

    variables: Mapping[str, str] = {}  # in which `$PATH` stands for the box's
    system_packages: tuple[str, ...] = ()  # by apt's names. Those that conda-forge cannot stand in for are left out
    packages: tuple[str, ...] = ()  # specs for conda-forge, which have to resolve
    services: tuple[Service, ...] = ()
    before_tests: str | None = None  # for the shell, in the project's folder
    own_variables: Mapping[str, str] = {}  # the user's
    pins: Mapping[str, tuple[str, ...]] = {}  # every conda package, under `packages` or a service's kind

    @property
    def for_build(self) -> "Setup":
        """The part that a build sees, and so the part that belongs in the name of its volume."""
        pins = {"packages": self.pins["packages"]} if "packages" in self.pins else {}
        return Setup(own_variables=self.own_variables, pins=pins)


class ProjectBuild(Record):
    """What it takes to build the project again offline, once a patch has changed what its build reads."""

    folders: tuple[str, ...]  # the project's, and those of the siblings that it needs
    tools: tuple[str, ...]  # pins
    tag: str = ""  # the base's nearest, from which many builds take the version


class Dependencies(Record):
    """The pinned part of an environment, which tasks can share."""

    toolchain: str
    runtime: str = ""  # the version of Python, Go or Node
    root: str = ""  # the project's folder in the repository
    packages: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()  # the project's own packages, of which no other copy may be visible
    manifests: str = ""  # the digest of `Environment.manifests`
    variables: Mapping[str, str] = {}  # the toolchain's own, for agents too
    before_tests: str | None = None  # of older tasks, whose agents do not get it
    custom: CustomSettings | None = None
    # Older tasks lack these, and their digests must not change.
    hashes: Mapping[str, tuple[str, ...]] = Field(default={}, exclude_if=lambda hashes: not hashes)  # by package
    command: TestCommand | None = Field(default=None, exclude_if=lambda command: not command)  # the reference's
    build: ProjectBuild | None = Field(default=None, exclude_if=lambda build: not build)
    base_packages: tuple[str, ...] = Field(default=(), exclude_if=lambda pins: not pins)  # for agents, if not the same
    base_manifests: str = Field(default="", exclude_if=lambda digest: not digest)  # likewise
    setup: Setup = Field(default=Setup(), exclude_if=lambda setup: setup == Setup())  # the base's, for agents too
    fixed_setup: Setup | None = Field(default=None, exclude_if=lambda setup: setup is None)  # if the fix changes it

    @property
    def scoring_setup(self) -> Setup:
        return self.fixed_setup or self.setup

    @property
    def folder(self) -> str:
        """The project's folder in a box."""
        return f"{WORKSPACE}/{self.root}".rstrip("/")

    def in_folder(self, script: str) -> str:
        """A line for the shell that runs a script in the project's folder."""
        return f"(cd {shlex.quote(self.folder)} && sh -c {shlex.quote(script)})"


@dataclass(frozen=True)
class Environment:
    """One task's dependencies, with what the build made of its base."""

    dependencies: Dependencies
    base: str  # the commit
    submodules: Sequence[str]
    installed: Sequence[File] = ()  # metadata, scripts and a pointer to the workspace; no source
    generated: Sequence[File] = ()  # what the build adds to the workspace, such as _version.py
    manifests: Sequence[File] = ()  # the files that pin the dependencies. No agent sees this copy
    flags: Sequence[str] = ()  # for the task, when it has just been built
    base_manifests: Sequence[File] = ()  # those for agents, if they are not the same

    @property
    def libraries(self) -> list[str]:
        """The paths of what the build compiled."""
        return [file.path for file in (*self.generated, *self.installed) if file.path.endswith(".so")]

    def with_base_packages(self) -> "Environment":
        """With the base's own packages, since one that the fix adds or upgrades would hint at it."""
        needs = self.dependencies
        pins = {"packages": needs.base_packages or needs.packages, "manifests": needs.base_manifests or needs.manifests}
        needs = needs.model_copy(update={**pins, "base_packages": (), "base_manifests": ""})
        return replace(self, dependencies=needs, manifests=self.base_manifests or self.manifests, base_manifests=())

    def is_stale_after(self, path: str) -> bool:
        """Whether it holds a library that a change to this file would make stale, and that it cannot build again."""
        return path.endswith(COMPILED) and bool(self.libraries) and not self.dependencies.build

    @property
    def untracked(self) -> File:
        """The file that keeps what the build generated out of the workspace's commit and status."""
        patterns = (re.sub(r"[][*?\\ ]", r"\\\g<0>", file.path).replace("\n", "?") for file in self.generated)
        return File(UNTRACKED, os.fsencode("".join(f"/{pattern}\n" for pattern in patterns)))


@dataclass(frozen=True)
class BuildRequest:
    """A change for which an environment is wanted."""

    commit: str  # the base
    submodules: Sequence[str]
    base: Tree
    fixed: Tree  # only its list of dependencies is used, so that no part of the fix can leak
    date: datetime
    root: str
    test_files: Sequence[str] = ()
    # While mining, runs those tests with the fix. If the environment that is built has been tried, that run is reused.
    try_tests: "Callable[[Environment], TestRun] | None" = None


def guarded(commands: Sequence[str], paths: Sequence[str]) -> list[str]:
    """Lines for the shell that put these files back after the commands, which may run an agent's code."""
    if not (commands and paths):
        return list(commands)
    save = f"kept=$(tar -cf - -C {WORKSPACE} -- {shlex.join(paths)} | base64)"
    return [save, *commands, f'echo "$kept" | base64 -d | tar -xf - -C {WORKSPACE} --no-same-owner']


def inside_file(name: str) -> File:
    """One of the programs in the folder `inside`, which run in a box."""
    return File(name, files(__package__).joinpath("inside", name).read_bytes())
