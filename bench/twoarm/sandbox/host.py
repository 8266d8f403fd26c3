"""The part of this machine that a bubblewrap box may see: system programs and Python interpreters."""

import glob
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from twoarm.core.files import File
from twoarm.sandbox.installed import DESCRIBE_PYTHON, InstalledPackages, find_command, survey
from twoarm.sandbox.memo import remembered

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
# Not all of /usr: people keep checkouts in /usr/src and /usr/local.
_USR = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share")
_SYSTEM = [Path(root, name) for root in ("/usr", "/") for name in _USR]
# Not all of /etc: it holds the machine's git, pip and agent settings.
_ETC = ("alternatives", "ld.so.cache", "mime.types", "os-release", "protocols", "services", "terminfo")
# Debian's Java does not start without these. Its proxy settings and Maven's settings.xml may hold passwords.
_JAVA = ("java-*/security", "java-*/jvm*.cfg", "java-*/logging.properties", "maven/m2.conf", "maven/logging")
_CERTIFICATES = ("ssl/certs", "ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust", "ca-certificates")


class HostView:
    """bubblewrap's arguments that show the system, less the `private` folders and any copies of the project."""

    def __init__(self, private: Sequence[Path]) -> None:
        self._private = [path.resolve() for path in private]
        self._arguments: dict[tuple[str, ...], list[str]] = {}

    @cached_property
    def pythons(self) -> dict[str, str]:
        candidates = list(dict.fromkeys(str(path.resolve()) for path in _python_candidates()))

        def describe() -> tuple[str, list[str]]:
            commands = [[candidate, "-I", "-S", "-c", DESCRIBE_PYTHON] for candidate in candidates]
            answers = [subprocess.run(command, capture_output=True, text=True, check=False) for command in commands]
            return "".join(answer.stdout for answer in answers if answer.returncode == 0), candidates

        found: dict[str, str] = {}
        for line in remembered((DESCRIBE_PYTHON, candidates), describe).splitlines():
            found.setdefault(*line.split(" ", 1))
        return found

    @cached_property
    def _folders(self) -> list[Path]:
        folders = [path for path in _SYSTEM if path.is_dir() and not path.is_symlink()]
        for executable in map(Path, self.pythons.values()):
            if not any(map(executable.is_relative_to, folders)):
                # Not the whole prefix: conda keeps other environments and downloads in it.
                parts = [executable.parent.parent / name for name in ("lib", "lib64", "include")]
                folders += [path for path in parts if path.is_dir() and path not in folders]
        return folders

    @cached_property
    def _packages(self) -> InstalledPackages:
        command = find_command(map(str, self._folders))

        def search() -> tuple[str, list[str]]:
            # A file cannot appear without a change to its folder. These are listed with a closing slash.
            listing = subprocess.run(
                [*command, "-o", "-type", "d", "-printf", "%p/\\0"], capture_output=True, check=False
            )
            paths = os.fsdecode(listing.stdout).split("\0")[:-1]
            packages = survey([path for path in paths if not path.endswith("/")], _readable)
            return json.dumps(packages), [path for path in paths if path.endswith("/")]

        return InstalledPackages(remembered(command, search))

    def arguments(self, hidden_modules: Sequence[str]) -> list[str]:
        if (key := tuple(hidden_modules)) not in self._arguments:
            self._arguments[key] = self._find_arguments(hidden_modules)
        return self._arguments[key]

    def _find_arguments(self, hidden_modules: Sequence[str]) -> list[str]:
        visible = [*self._folders, *(Path("/etc", name) for name in (*_ETC, *_CERTIFICATES))]
        visible += [path for pattern in _JAVA for path in sorted(Path("/etc").glob(pattern))]
        visible += [p for p in map(Path, self.pythons.values()) if not any(map(p.is_relative_to, visible))]
        arguments: list[str] = []
        for link in filter(Path.is_symlink, _SYSTEM):
            arguments += ["--symlink", os.readlink(link), str(link)]
        for path in filter(Path.exists, visible):
            arguments += [*make_parents(str(path)), "--ro-bind", str(path), str(path)]
        private = [f"{p}/" for p in self._private if p.is_dir() and any(map(p.is_relative_to, self._folders))]
        return [*arguments, *hiding(self._packages.to_hide(hidden_modules, also=private))]


def _readable(paths: Iterable[str]) -> Iterator[File]:
    for path in paths:
        with suppress(OSError):
            yield File(path, Path(path).read_bytes())


def hiding(paths: Iterable[str]) -> list[str]:
    """The arguments that cover these paths. A folder's ends in a slash."""
    arguments = []
    for path in paths:
        arguments += ["--tmpfs", path, "--remount-ro", path] if path.endswith("/") else ["--ro-bind", os.devnull, path]
    return arguments


def make_parents(path: str) -> list[str]:
    """Left to itself, bubblewrap makes a mount's parent folders readable by their owner only."""
    return ["--dir", str(Path(path).parent)]


def has_tool(name: str) -> bool:
    return shutil.which(name, path=PATH) is not None


def _python_candidates() -> Iterator[Path]:
    home = Path.home()
    stores = [
        Path(os.environ.get("UV_PYTHON_INSTALL_DIR", home / ".local/share/uv/python")),
        Path(os.environ.get("PYENV_ROOT", home / ".pyenv"), "versions"),
    ]
    for store in stores:
        yield from _matching(store, "*/bin/python3")
    yield Path(sys.executable)
    for folder in map(Path, [*os.get_exec_path(), "/usr/local/bin", "/usr/bin"]):
        if folder.is_absolute() and folder.name != "shims":
            programs = _matching(folder, "python3*")
            yield from (p for p in programs if re.fullmatch(r"python3[.\d]*", p.name))


def _matching(folder: Path, pattern: str) -> list[Path]:
    """Variables may name another user's folders, which this one cannot enter."""
    return [folder / name for name in sorted(glob.glob(pattern, root_dir=folder)) if os.access(folder / name, os.X_OK)]
