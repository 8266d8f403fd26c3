"""Go's build caches. Go names each entry by all that went into it, so neighbouring commits can share most of them.

standard  the standard library. Every box has it
shared    all that validation has compiled so far. No agent's work is ever in a box with it, and it is not kept
pool      what was compiled for the latest bases. Only a box that runs none of the project's code has it
base      a copy of the pool's entries that one base uses. It is all that an agent and its scorer get
"""

import shlex
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from twoarm.core.storage import digest
from twoarm.core.work import doing
from twoarm.repository.git import Repository
from twoarm.repository.trees import Tree
from twoarm.sandbox.interface import HOME, WORKSPACE, BoxSpec, Mount, Sandbox
from twoarm.toolchains.environment import RUNTIME, Environment
from twoarm.toolchains.go.commands import for_the_compiler
from twoarm.toolchains.installer import BUILD_RESOURCES, ENVIRONMENT, Installer
from twoarm.toolchains.interface import BuildCache, Installation

OWN_CACHE = f"{HOME}/.cache/go-build"
_STANDARD, _SHARED, _POOL, _BASE = "/opt/go-standard", "/opt/go-shared", "/opt/go-pool", "/opt/go-base"
_BASES_PER_SHARED_CACHE = 100  # after which a new one is begun, or it would grow without end
_BASES_PER_POOL = 8  # its size, beyond which the entries that were used longest ago go
# What C or assembly can include from another folder. Go does not notice when such a file changes.
_INCLUDED = (".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".ipp", ".def", ".c", ".cc", ".cpp", ".cxx", ".a")
_NAMES = " -o ".join(f"-name '*{suffix}'" for suffix in _INCLUDED)
_INCLUDED_NOW = f"find {WORKSPACE} -type f \\( {_NAMES} \\) -exec sha256sum {{}} + | sort | sha256sum"
# Go's index of a folder goes by its files' sizes and times, which an edit can leave as they were.
_NO_INDEX = "goindex=0"
# Go has to write to its cache, so that gets links. A fresh trim.txt keeps Go from pruning them.
_LINK = 'mkdir -p "{cache}"; cp -Rsn {source}/?? "{cache}" 2>/dev/null || true\n'
LINK_STANDARD = f"""
if [ -d {_STANDARD} ]; then  # an exported image has none
  mkdir -p "$GOCACHE"; date +%s >"$GOCACHE/trim.txt"
  [ -d {_SHARED} ] || {{ {_LINK.format(cache="$GOCACHE", source=_STANDARD)} }}
fi
"""
# Removes a cache's oldest entries, until so many bytes are left.
SHRINK = """
room=$1
find . -path './??/*' -type f -exec stat -c '%Y %s %n' {} + | sort -rn |
  while read -r _ size name; do room=$((room - size)); [ $room -ge 0 ] || echo "$name"; done | xargs -r rm
"""
# Go dates an entry anew when it uses one that is over an hour old, which shows the entries of this base.
_COMPILE_BASE = f"""
{_LINK.format(cache=_POOL, source=_STANDARD)}
find {_POOL} -type f -mmin -120 -exec touch -d "@$(($(date +%s) - 7200))" {{}} +
{_INCLUDED_NOW} >{_BASE}/included
export GOCACHE={_POOL} GODEBUG={_NO_INDEX}
go list -e -test -deps -f '{{{{if not .ForTest}}}}{{{{.ImportPath}}}}{{{{end}}}}' $(go list -m -f '{{{{.Path}}}}/...') |
  grep -v '[.]test$' | xargs -r go list -e -export >/dev/null || true
cd {_POOL}; find . -path './??/*' -type f -mmin -60 | xargs -r cp --parents -t {_BASE}
set -- $(($(du -sk {_BASE} | cut -f1) * 1024 * {_BASES_PER_POOL}))
{SHRINK}
"""
_LINK_BASE = f"""
if [ "$({_INCLUDED_NOW})" = "$(cat {_BASE}/included)" ]; then
  {_LINK.format(cache="$GOCACHE", source=_BASE)}
else
  go clean -cache; {LINK_STANDARD}
fi
"""


def standard_cache(sandbox: Sandbox, go: Mount, version: str, variables: Mapping[str, str], log: list[str]) -> Mount:
    """A release that stands in for a later one has the same compiler, and so shares every cache."""
    volume = f"go-{digest(_STANDARD, version, for_the_compiler(variables))[:20]}"

    @doing("Compiling Go's standard library")
    def fill() -> None:
        mounts = [go, Mount(volume, _STANDARD, writable=True)]
        with sandbox.open(BoxSpec(mounts=mounts, resources=BUILD_RESOURCES)) as box:
            script = f"GOCACHE={_STANDARD} GODEBUG={_NO_INDEX} go build testing/internal/testdeps encoding/json"
            Installer(box, variables, log).run(["sh", "-ec", script], "compile the standard library")

    sandbox.store.ensure(volume, fill)
    return Mount(volume, _STANDARD)


def compile_script(arguments: str, tree: Tree) -> str:
    """A script that compiles the packages' tests, so that `go test` has only to link and run them."""
    shared = f"{_SHARED}/{_included(tree)}"
    # The shared cache may be written to, so a link to each of its folders will do.
    return f"""
        if [ -d {_SHARED} ]; then
          [ -e {shared}/ready ] || {{ {_LINK.format(cache=shared, source=_STANDARD)} touch {shared}/ready; }}
          ln -s {shared}/?? "$GOCACHE"
        fi
        go list -e -test -deps -export {arguments} >/dev/null 2>&1 || true
    """


class BuildCaches:
    """Lends a box the shared cache, or its base's."""

    def __init__(self, sandbox: Sandbox, repository: Repository) -> None:
        self._sandbox, self._repository = sandbox, repository
        self._validated: dict[str, int] = {}  # bases, numbered
        self._lock = threading.Lock()

    @contextmanager
    def shared(self, environment: Environment, installation: Installation) -> Iterator[BuildCache]:
        with self._lock:
            number = self._validated.setdefault(environment.base, len(self._validated))
        name = f"go-{digest(_SHARED, _tools(installation), number // _BASES_PER_SHARED_CACHE)[:20]}"
        with self._sandbox.store.temporary.borrow(name, lambda _: None) as volume:
            debug = ",".join(filter(None, [installation.variables.get("GODEBUG"), _NO_INDEX]))
            yield BuildCache([Mount(volume, _SHARED, writable=True)], variables={"GODEBUG": debug})

    @contextmanager
    def of_base(self, environment: Environment, installation: Installation) -> Iterator[BuildCache]:
        store, base = self._sandbox.store, self._repository.tree(environment.base, environment.submodules)
        folder, tools = environment.dependencies.folder, _tools(installation)

        @doing("Compiling a task's base")
        def fill(volume: str) -> None:
            pool = f"go-{digest(_POOL, tools, environment.dependencies.modules, _included(base))[:20]}"
            store.will_add_to(pool)
            mounts = [*installation.mounts, Mount(pool, _POOL, writable=True), Mount(volume, _BASE, writable=True)]
            with self._sandbox.open(BoxSpec({WORKSPACE: self._repository.files(base)}, mounts, BUILD_RESOURCES)) as box:
                # One base at a time, or each would take the other's entries for its own.
                command = ["flock", _POOL, "sh", "-ec", f"cd {shlex.quote(folder)}\n{_COMPILE_BASE}"]
                Installer(box, installation.variables, []).attempt(command)  # a box can do without it

        name = f"go-{digest(_BASE, tools, environment.base, environment.submodules, folder)[:20]}"
        with store.temporary.borrow(name, fill) as volume:
            yield BuildCache([Mount(volume, _BASE)], _LINK_BASE)


def _tools(installation: Installation) -> str:
    """A digest of what Go's names for entries leave out, such as a C library's headers."""
    volumes = [mount.volume for mount in installation.mounts if mount.path not in (ENVIRONMENT, RUNTIME)]
    return digest(volumes, for_the_compiler(installation.variables))


def _included(tree: Tree) -> str:
    return digest({path: blob.id for path, blob in tree.items() if path.endswith(_INCLUDED)})[:20]
