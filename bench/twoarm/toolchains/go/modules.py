"""A commit's modules. They are downloaded on this machine, since `go mod download` runs none of the project's code."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from twoarm.core.cache import cache_folder, own_folder, remove_tree
from twoarm.core.files import File, fingerprint, read_folder, write_folder
from twoarm.core.storage import digest
from twoarm.core.work import doing
from twoarm.repository.patterns import PathSet
from twoarm.sandbox.interface import BoxSpec, Mount, Sandbox
from twoarm.toolchains.environment import Environment
from twoarm.toolchains.go.releases import Release, go_on_this_machine, run_on_this_machine
from twoarm.toolchains.installer import BUILD_RESOURCES, ENVIRONMENT, BuildError, IndexUnreachable, Installer

MANIFESTS = PathSet(["go.mod", "go.sum", "go.work", "go.work.sum"], exempt=["testdata/", "vendor/"])
_PROXY = "/opt/proxy"
_UNPACK = f"""
cd {_PROXY}
find . -name '*.zip' | sed -e 's,^./,,' -e 's,/@v/,@,' -e 's,.zip$,,' -e 's,!\\(.\\),\\U\\1,g' >/tmp/modules
find . -name '*.mod' | while read -r file; do
  printf '{{"Version":"%s"}}' "$(basename "$file" .mod | sed 's,!\\(.\\),\\U\\1,g')" >"${{file%.mod}}.info"
done
mkdir -p "$GOMODCACHE/cache"; cp -R . "$GOMODCACHE/cache/download"
cd /tmp; GOFLAGS=-modcacherw GOPROXY=file://{_PROXY} xargs -r go mod download <modules
"""


def install_modules(
    sandbox: Sandbox, environment: Environment, go: Mount, variables: Mapping[str, str], log: list[str]
) -> Mount:
    """The volume with the base's modules, and any that the fix adds."""
    needs, manifests = environment.dependencies, environment.manifests
    volume = f"go-{digest(ENVIRONMENT, (needs.runtime, needs.root, needs.manifests), sandbox.system.platform)[:20]}"

    @doing("Downloading Go modules")
    def fill() -> None:
        sides = [
            [File(file.path.partition("/")[2], file.content) for file in manifests if file.path.startswith(side)]
            for side in ("base/", "fixed/")
        ]
        is_needed = any(re.search(rb"^require\b", file.content, re.M) for file in manifests)
        projects = list({digest(fingerprint(files)): files for files in sides if files}.values())
        mounts = [go, Mount(volume, ENVIRONMENT, writable=True)]
        with (
            _downloaded(Release.of(needs), needs.root, projects) if is_needed else nullcontext(()) as modules,
            sandbox.open(BoxSpec({_PROXY: modules}, mounts, BUILD_RESOURCES)) as box,
        ):
            Installer(box, variables, log).run(["sh", "-ec", _UNPACK], "unpack the modules")

    sandbox.store.ensure_environment(volume, fill)
    return Mount(volume, ENVIRONMENT)


@contextmanager
def _downloaded(release: Release, root: str, projects: Sequence[Sequence[File]]) -> Iterator[Iterator[File]]:
    """Takes each project's manifests. Gives the modules laid out as a proxy serves them."""
    scratch = Path(tempfile.mkdtemp(dir=own_folder()))
    # Earlier downloads are searched first, and then the user's own cache, which is never written to.
    earlier = cache_folder("downloads") / "go"
    go, proxy = go_on_this_machine(release), scratch / "modules/cache/download"
    own_cache, proxies = run_on_this_machine([go, "env", "GOMODCACHE", "GOPROXY"], scratch, {}).splitlines()
    sources = f"{Path(own_cache, 'cache/download').as_uri()},{proxies}"
    variables = {"GOMODCACHE": str(scratch / "modules"), "GOFLAGS": "-modcacherw"}
    try:
        proxy.mkdir(parents=True)
        for number, manifests in enumerate(projects):
            write_folder(scratch / str(number), manifests)
            folder = scratch / str(number) / root
            variables["GOWORK"] = "" if (folder / "go.work").exists() else "off"
            download = partial(run_on_this_machine, [go, "mod", "download"], folder)
            try:
                download(variables | {"GOPROXY": f"{earlier.as_uri()},{sources}"})
            except IndexUnreachable:
                raise
            except BuildError:  # an earlier download may be damaged, or its version tagged anew
                download(variables | {"GOPROXY": sources})
        _keep(proxy, earlier)
        # A module's .info file may name the address that it came from.
        yield read_folder(proxy, lambda path, _: path.endswith((".mod", ".zip")) and not path.startswith("sumdb/"))
    finally:
        remove_tree(scratch)


def _keep(proxy: Path, shelf: Path) -> None:
    """Adds the modules' files to those downloaded earlier. No box sees these, and Go checks each against go.sum."""
    for path in proxy.glob("**/@v/*"):
        if path.suffix in (".info", ".mod", ".zip"):
            kept = shelf / path.relative_to(proxy)
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.unlink(missing_ok=True)
            with suppress(FileExistsError):
                os.link(path, kept)
            shelf.touch()
