"""Go's volumes: the modules, and build caches that hold nothing newer than the base."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext

from twoarm.core.files import File, fingerprint
from twoarm.core.storage import digest
from twoarm.environments.conda import conda_package
from twoarm.environments.environment import RUNTIME, Environment
from twoarm.environments.go.downloads import downloaded
from twoarm.environments.go.versions import conda_spec
from twoarm.environments.installer import BUILD_RESOURCES, ENVIRONMENT, Installer
from twoarm.environments.toolchain import Kit
from twoarm.repository.git import Repository
from twoarm.repository.patterns import PathSet
from twoarm.repository.trees import Tree
from twoarm.sandbox.interface import HOME, WORKSPACE, BoxSpec, Mount, Sandbox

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


class Volumes:
    def __init__(self, sandbox: Sandbox, repository: Repository, environment: Environment, log: list[str]) -> None:
        self._sandbox, self._repository, self._environment, self._log = sandbox, repository, environment, log
        self._dependencies = environment.dependencies
        self._go = conda_package(sandbox, conda_spec(self._dependencies.runtime), RUNTIME, log)
        self._variables = {"PATH": f"{RUNTIME}/bin:{sandbox.system.path}", **VARIABLES, **self._dependencies.variables}

    def kit(self) -> Kit:
        standard, modules = self._standard_cache(), self._modules()
        mounts = [self._go, standard, modules, self._base_cache([standard, modules])]
        return Kit(mounts, self._variables, _LINK_CACHE.format(_BASE_CACHE), probe="go version >/dev/null")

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
            with downloaded(self._dependencies.runtime, projects) if is_needed else nullcontext(()) as modules:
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


VARIABLES = {
    "GOCACHE": _CACHE,
    "GOMODCACHE": f"{ENVIRONMENT}/modules",
    "GOPROXY": "off",
    "GOSUMDB": "off",
    "GOTOOLCHAIN": "local",
    "CC": "gcc",
    "CXX": "g++",
}
