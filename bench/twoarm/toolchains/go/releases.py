"""The release of Go that suits a commit, in a box and on this machine."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from datetime import date
from pathlib import Path
from typing import NamedTuple, Self

from filelock import FileLock
from packaging.version import Version
from uv import find_uv_bin

from twoarm.core.cache import cache_folder
from twoarm.core.files import write_folder
from twoarm.core.storage import digest
from twoarm.core.text import without_credentials
from twoarm.core.work import doing
from twoarm.sandbox.interface import BoxSpec, Mount, Sandbox
from twoarm.toolchains.environment import RUNTIME, Dependencies
from twoarm.toolchains.installer import (
    BUILD_RESOURCES,
    CONDA_INSTALLER,
    STEP_SECONDS,
    BuildError,
    IndexUnreachable,
    Installer,
    conda_package,
    install_command,
    solve_conda,
)

# The other build of Go brings a whole C compiler along. This one uses the box's, if there is one.
_PACKAGE = "go-nocgo"
_OLDEST_MINOR = 22  # Go keeps old code building, so older commits get this one
_DIRECTIVE = re.compile(r"^(go|toolchain)[ \t]+(?:go)?(1\.\d+(?:\.\d+)?)", re.M)
_UNREACHABLE = re.compile(
    r"no such host|connection refused|i/o timeout|server misbehaving|40[13] (Unauthorized|Forbidden)"
)
_ORIGINAL = "/opt/go-original"


class Release(NamedTuple):
    """A release, and the later patch of it that go.mod demands if conda-forge lacks that one."""

    version: str
    stands_in_for: str = ""

    @classmethod
    def of(cls, dependencies: Dependencies) -> Self:
        return cls(dependencies.runtime, "".join(dependencies.packages).removeprefix("go>="))

    @property
    def packages(self) -> tuple[str, ...]:
        return (f"go>={self.stands_in_for}",) if self.stands_in_for else ()

    @property
    def spec(self) -> str:
        return f"{_PACKAGE}=={self.version}" if self.version.count(".") == 2 else f"{_PACKAGE} {self.version}.*"

    def stand_in_build(self, output: str) -> list[str]:
        """Arguments that build a `go` which takes itself for the last patch. Patches do not change the language."""
        last_patch = f"go1.{Version(self.version).minor}.99"
        return ["build", "-o", output, f"-ldflags=-X=cmd/go/internal/gover.TestVersion={last_patch}", "cmd/go"]


def wanted_versions(manifests: Iterable[str], day: date) -> tuple[str, Version]:
    """The minor release that suits the date and the manifests, and the oldest release that they allow."""
    stated = [(kind, Version(version)) for text in manifests for kind, version in _DIRECTIVE.findall(text)]
    # Go 1.22 is from February 2024, and a new one follows every six months.
    current = 22 + ((day.year - 2024) * 12 + day.month - 3) // 6
    minor = max(_OLDEST_MINOR, current, *(version.minor for _, version in stated))
    return f"1.{minor}", max((version for kind, version in stated if kind == "go"), default=Version("1.0"))


def choose_release(sandbox: Sandbox, manifests: Iterable[str], day: date, asked: str | None, log: list[str]) -> Release:
    def newest(*ranges: str) -> Version:
        pins = solve_conda(sandbox, [[f"{_PACKAGE} {each}"] for each in ranges], log)
        return next(Version(pin.split()[1].removeprefix("==")) for pin in pins if pin.split()[0] == _PACKAGE)

    minor, needed = wanted_versions(manifests, day)
    found = newest(f"{asked}.*") if asked else newest(f"{minor}.*", f">=1.{_OLDEST_MINOR}")
    if found < needed and not asked:
        found = newest(f">={needed}", f"1.{needed.minor}.*", f"=={found}")
    if found.minor < needed.minor:
        remedy = "Change `go.version`" if asked else "conda-forge has none later. Mine older commits with --rev"
        raise BuildError(f"This commit needs Go {needed}, and would get {found}. {remedy}.")
    return Release(str(found), str(needed) if found < needed else "")


def go_in_a_box(sandbox: Sandbox, release: Release, log: list[str]) -> Mount:
    original = conda_package(sandbox, release.spec, RUNTIME, log)
    if not release.stands_in_for:
        return original
    volume = f"go-{digest(original.volume, release.stand_in_build(''))[:20]}"

    @doing(f"Making Go {release.version} stand in for {release.stands_in_for}")
    def fill() -> None:
        mounts = [Mount(original.volume, _ORIGINAL), Mount(volume, RUNTIME, writable=True)]
        with sandbox.open(BoxSpec(mounts=mounts, resources=BUILD_RESOURCES)) as box:
            installer = Installer(box, {"CGO_ENABLED": "0"}, log)
            installer.run(["cp", "-RP", f"{_ORIGINAL}/.", RUNTIME], "copy Go")
            installer.run([f"{RUNTIME}/bin/go", *release.stand_in_build("/tmp/go")], "build Go")
            installer.run(["cp", "/tmp/go", f"{RUNTIME}/bin/go"], "copy Go")

    sandbox.store.ensure(volume, fill)
    return Mount(volume, RUNTIME)


def go_on_this_machine(release: Release) -> str:
    """The same release as a box has, for this machine's processor."""
    folder = cache_folder("programs") / f"go-{release.version}"
    go, stand_in = folder / "bin/go", folder / "bin/go-stand-in"
    with FileLock(f"{folder}.lock"), tempfile.TemporaryDirectory() as scratch:
        if not (folder / ".complete").exists():
            write_folder(Path(scratch), [CONDA_INSTALLER])
            command = install_command(find_uv_bin(), sys.executable, CONDA_INSTALLER.path, release.spec, str(folder))
            run_on_this_machine(command, Path(scratch), {"RATTLER_CACHE_DIR": f"{scratch}/cache"})
            (folder / ".complete").touch()
        if release.stands_in_for and not stand_in.exists():
            variables = {"GOCACHE": f"{scratch}/go", "GOFLAGS": "", "CGO_ENABLED": "0"}
            run_on_this_machine([str(go), *release.stand_in_build(f"{stand_in}.new")], Path(scratch), variables)
            Path(f"{stand_in}.new").rename(stand_in)
    return str(stand_in if release.stands_in_for else go)


def run_on_this_machine(command: Sequence[str], folder: Path, variables: dict[str, str]) -> str:
    """The output of a command that runs none of the project's code."""
    inherited = {name: value for name, value in os.environ.items() if name != "GOROOT"}
    try:
        result = subprocess.run(
            command,
            cwd=folder,
            env={**inherited, "GOTOOLCHAIN": "local", "GIT_TERMINAL_PROMPT": "0", **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=STEP_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise IndexUnreachable(f"Downloading Go modules took more than {STEP_SECONDS} seconds.") from error
    if not result.returncode:
        return result.stdout
    problem = without_credentials(result.stderr)[-2000:].strip()
    if _UNREACHABLE.search(problem):
        raise IndexUnreachable(f"Could not download Go modules. Check that `go mod download` works for you.\n{problem}")
    raise BuildError(f"Could not download Go or its modules:\n{problem}")
