"""Go's volumes: the release that suits a commit, its modules, and build caches that hold nothing newer than the base.

`go mod download` runs none of the project's code.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from datetime import date
from pathlib import Path

from filelock import FileLock
from packaging.version import Version
from uv import find_uv_bin

from twoarm.core.cache import cache_folder, own_folder, remove_tree
from twoarm.core.files import File, fingerprint, read_folder, write_folder
from twoarm.core.storage import digest
from twoarm.core.text import without_credentials
from twoarm.repository.git import Repository
from twoarm.repository.patterns import PathSet
from twoarm.repository.trees import Tree
from twoarm.sandbox.interface import HOME, WORKSPACE, BoxSpec, Mount, Sandbox
from twoarm.toolchains.environment import RUNTIME, Environment
from twoarm.toolchains.installer import (
    BUILD_RESOURCES,
    CONDA_INSTALLER,
    ENVIRONMENT,
    STEP_SECONDS,
    BuildError,
    IndexUnreachable,
    Installer,
    conda_package,
    install_command,
)
from twoarm.toolchains.interface import Installation

# Go keeps old code building, so commits older than the first of these get that one.
_RELEASES = ("1.22.12", "1.23.12", "1.24.13", "1.25.10", "1.26.3")
_DIRECTIVE = re.compile(r"^(?:go[ \t]+|toolchain[ \t]+go)(1\.\d+(?:\.\d+)?)", re.M)
_UNREACHABLE = re.compile(
    r"no such host|connection refused|i/o timeout|server misbehaving|40[13] (Unauthorized|Forbidden)"
)
MANIFESTS = PathSet(["go.mod", "go.sum", "go.work", "go.work.sum"], exempt=["testdata/", "vendor/"])
_STANDARD_CACHE, _BASE_CACHE, _PROXY = "/opt/go-standard", "/opt/go-base", "/opt/proxy"
_CACHE = f"{HOME}/.cache/go-build"
# Compiles the project's packages and their tests, and runs nothing.
_COMPILE = "go list -e -test -deps -export $(go list -m -f '{{.Path}}/...') >/dev/null || true"
# Go has to write to its cache, so a box gets a folder of links. A fresh trim.txt keeps Go from pruning them.
_LINK_CACHE = 'mkdir -p "$GOCACHE"; cp -Rs {}/?? "$GOCACHE"; date +%s >"$GOCACHE/trim.txt"\n'
_UNPACK = f"""
cd {_PROXY}
find . -name '*.zip' | sed -e 's,^./,,' -e 's,/@v/,@,' -e 's,.zip$,,' -e 's,!\\(.\\),\\U\\1,g' >/tmp/modules
find . -name '*.mod' | while read -r file; do
  printf '{{"Version":"%s"}}' "$(basename "$file" .mod | sed 's,!\\(.\\),\\U\\1,g')" >"${{file%.mod}}.info"
done
mkdir -p "$GOMODCACHE/cache"; cp -R . "$GOMODCACHE/cache/download"
cd /tmp; GOFLAGS=-modcacherw GOPROXY=file://{_PROXY} xargs -r go mod download <modules
"""
VARIABLES = {
    "GOCACHE": _CACHE,
    "GOMODCACHE": f"{ENVIRONMENT}/modules",
    "GOPROXY": "off",
    "GOSUMDB": "off",
    "GOTOOLCHAIN": "local",
    "CC": "gcc",
    "CXX": "g++",
}


def choose_version(manifests: Iterable[str], day: date, asked: str | None) -> str:
    if asked:
        return next((release for release in _RELEASES if release.startswith(f"{asked}.")), asked)
    # Go 1.22 is from February 2024, and a new one follows every six months.
    current = Version(f"1.{22 + ((day.year - 2024) * 12 + day.month - 3) // 6}" if day.year >= 2024 else "1")
    needed = max((Version(found) for text in manifests for found in _DIRECTIVE.findall(text)), default=Version("1"))
    fitting = [release for release in _RELEASES if Version(release) >= needed]
    if not fitting:
        return f"{needed.major}.{needed.minor}.{needed.micro}"
    return next((release for release in fitting if Version(release) >= current), fitting[-1])


def conda_spec(version: str) -> str:
    # The other build of Go brings a whole C compiler along. This one uses the system's, if there is one.
    return f"go-nocgo=={version}" if version.count(".") == 2 else f"go-nocgo {version}.*"


class Volumes:
    """The volumes of one environment: Go itself, the modules, and two build caches."""

    def __init__(self, sandbox: Sandbox, repository: Repository, environment: Environment, log: list[str]) -> None:
        self._sandbox, self._repository, self._environment, self._log = sandbox, repository, environment, log
        self._dependencies = environment.dependencies
        self._go = conda_package(sandbox, conda_spec(self._dependencies.runtime), RUNTIME, log)
        self._variables = {"PATH": f"{RUNTIME}/bin:{sandbox.system.path}", **VARIABLES, **self._dependencies.variables}

    def install(self) -> Installation:
        standard, modules = self._standard_cache(), self._modules()
        mounts = [self._go, standard, modules, self._base_cache([standard, modules])]
        return Installation(mounts, self._variables, _LINK_CACHE.format(_BASE_CACHE), probe="go version >/dev/null")

    def _standard_cache(self) -> Mount:
        mount = self._mount(_STANDARD_CACHE, self._dependencies.runtime, self._dependencies.variables)
        script = "go build testing/internal/testdeps encoding/json"
        self._sandbox.store.ensure(mount.volume, lambda: self._warm(mount, [], (), script))
        return mount

    def _base_cache(self, others: Sequence[Mount]) -> Mount:
        environment = self._environment
        mount = self._mount(_BASE_CACHE, self._dependencies, environment.base, environment.submodules)
        script = f"cd {shlex.quote(self._dependencies.folder)}; {_COMPILE}"
        self._sandbox.store.ensure(
            mount.volume,
            lambda: self._warm(
                mount, others, self._repository.files(self._base()), _LINK_CACHE.format(_STANDARD_CACHE) + script
            ),
        )
        return mount

    def _warm(self, cache: Mount, others: Sequence[Mount], workspace: Iterable[File], script: str) -> None:
        # Go's index of a folder goes by its files' sizes and times, which an agent's edit can leave as they were.
        variables = {"GOCACHE": cache.path, "GODEBUG": "goindex=0"}
        self._run(cache, others, {WORKSPACE: workspace}, script, variables, "compile the base")

    def _modules(self) -> Mount:
        """The base's, and any that the fix adds."""
        mount = self._mount(
            ENVIRONMENT, self._dependencies.runtime, self._dependencies.root, self._dependencies.manifests
        )

        def fill() -> None:
            root, manifests = self._dependencies.root, self._environment.manifests
            sides = [
                [File(file.path.partition("/")[2], file.content) for file in manifests if file.path.startswith(side)]
                for side in ("base/", "fixed/")
            ]
            is_needed = any(re.search(rb"^require\b", file.content, re.M) for file in manifests)
            projects = list({digest(fingerprint(files)): (root, files) for files in sides if files}.values())
            with _downloaded(self._dependencies.runtime, projects) if is_needed else nullcontext(()) as modules:
                self._run(mount, [], {_PROXY: modules}, _UNPACK, {}, "unpack the modules")

        self._sandbox.store.ensure(mount.volume, fill)
        return mount

    def _run(
        self,
        target: Mount,
        others: Sequence[Mount],
        folders: Mapping[str, Iterable[File]],
        script: str,
        variables: Mapping[str, str],
        purpose: str,
    ) -> None:
        mounts = [self._go, *others, Mount(target.volume, target.path, writable=True)]
        with self._sandbox.open(BoxSpec(folders, mounts, BUILD_RESOURCES)) as box:
            Installer(box, {**self._variables, **variables}, self._log).run(["sh", "-ec", script], purpose)

    def _mount(self, path: str, *content: object) -> Mount:
        return Mount(f"go-{digest(path, content, self._sandbox.system.platform)[:20]}", path)

    def _base(self) -> Tree:
        return self._repository.tree(self._environment.base, self._environment.submodules)


@contextmanager
def _downloaded(version: str, projects: Sequence[tuple[str, Sequence[File]]]) -> Iterator[Iterator[File]]:
    """Takes each project's folder and manifests. Gives the modules laid out as a proxy serves them."""
    scratch = Path(tempfile.mkdtemp(dir=own_folder()))
    # The user's own cache is searched first, and is never written to.
    go, proxy = _go(version), scratch / "modules/cache/download"
    own_cache, proxies = _run([go, "env", "GOMODCACHE", "GOPROXY"], scratch, {}).splitlines()
    variables = {
        "GOPROXY": f"{Path(own_cache, 'cache/download').as_uri()},{proxies}",
        "GOMODCACHE": str(scratch / "modules"),
        "GOFLAGS": "-modcacherw",
        "GOWORK": "",
    }
    try:
        proxy.mkdir(parents=True)
        for number, (root, manifests) in enumerate(projects):
            write_folder(scratch / str(number), manifests)
            folder = scratch / str(number) / root
            _run(
                [go, "mod", "download"],
                folder,
                variables | ({} if (folder / "go.work").exists() else {"GOWORK": "off"}),
            )
        # A module's .info file may name the address that it came from.
        yield read_folder(proxy, lambda path, _: path.endswith((".mod", ".zip")) and not path.startswith("sumdb/"))
    finally:
        remove_tree(scratch)


def _run(command: Sequence[str], folder: Path, variables: dict[str, str]) -> str:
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


def _go(version: str) -> str:
    """The same release as the box has, for this machine's processor."""
    folder = cache_folder("programs") / f"go-{version}"
    with FileLock(f"{folder}.lock"):
        if not (folder / ".complete").exists():
            with tempfile.TemporaryDirectory() as scratch:
                write_folder(Path(scratch), [CONDA_INSTALLER])
                command = install_command(
                    find_uv_bin(), sys.executable, CONDA_INSTALLER.path, conda_spec(version), str(folder)
                )
                _run(command, Path(scratch), {"RATTLER_CACHE_DIR": f"{scratch}/cache"})
            (folder / ".complete").touch()
    return str(folder / "bin/go")
