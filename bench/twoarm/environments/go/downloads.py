"""Downloads a project's modules on this machine, so that the user's proxy and credentials never enter a box.

`go mod download` runs none of the project's code.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

from twoarm.core.cache import cache_folder, own_folder, remove_tree
from twoarm.core.files import File, read_folder, write_folder
from twoarm.core.text import without_credentials
from twoarm.environments.conda import install_command, installer_script
from twoarm.environments.go.versions import conda_spec
from twoarm.environments.installer import STEP_SECONDS, BuildError, IndexUnreachable

_UNREACHABLE = re.compile(
    r"no such host|connection refused|i/o timeout|server misbehaving|40[13] (Unauthorized|Forbidden)"
)


@contextmanager
def downloaded(version: str, projects: Sequence[tuple[str, Sequence[File]]]) -> Iterator[Iterator[File]]:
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
                write_folder(Path(scratch), [script := installer_script()])
                command = install_command(find_uv_bin(), sys.executable, script.path, conda_spec(version), str(folder))
                _run(command, Path(scratch), {"RATTLER_CACHE_DIR": f"{scratch}/cache"})
            (folder / ".complete").touch()
    return str(folder / "bin/go")
