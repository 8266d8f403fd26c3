"""Interpreters, and the virtual environments that tasks with the same pins share."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from twoarm.core.files import File
from twoarm.core.storage import digest
from twoarm.core.text import without_credentials
from twoarm.sandbox.interface import WORKSPACE, Mount, Sandbox
from twoarm.toolchains.environment import PROJECT, RUNTIME, Dependencies, inside_file
from twoarm.toolchains.installer import (
    CACHE,
    ENVIRONMENT,
    BuildError,
    Installer,
    conda_package,
    open_installer,
    solve_conda,
)

PYTHON = f"{ENVIRONMENT}/bin/python"
BUILD_TOOLS = "/opt/build"
_OLDEST_MINOR = 8
_YEARS_OF_SUPPORT = 5
# A package of another name may still ship the project's modules, so those are deleted.
LINK_PROJECT = f"""
cd {ENVIRONMENT}/lib/python*/site-packages
echo 'import site; site.addsitedir("{PROJECT}")' >project.pth
for name; do
  rm -f "$name.py" "$name".*.so __pycache__/"$name".*.pyc
  if [ -f "$name/__init__.py" ]; then rm -rf "./$name"; fi
done
"""


def settled_minor(day: date) -> int:
    """The newest Python 3.N that had been out for a year. Since 3.8, 3.N is from October of 2011 + N."""
    return max(_OLDEST_MINOR, day.year - 2012 - (day.month < 10))


def first_usable(version: str) -> datetime:
    """When packages had caught up with this Python. An older pytest may crash on it."""
    return datetime(2011 + Version(version).minor, 12, 1, tzinfo=UTC)


def preferences(installed: Iterable[str], requires: str, day: date, asked: str | None) -> list[str]:
    """Versions to try in turn. One that is not installed has to be downloaded."""
    versions = sorted(map(Version, installed), reverse=True)
    if asked:
        return [*(str(v) for v in versions if f"{v}.".startswith(f"{asked}.")), asked]
    try:
        allowed = SpecifierSet(requires)
    except InvalidSpecifier:
        allowed = SpecifierSet()
    settled = settled_minor(day)
    minors = [m for m in range(_OLDEST_MINOR, settled + 3) if f"3.{m}.0" in allowed or f"3.{m}.99" in allowed]
    if not minors:
        return []
    ideal = min(minors, key=lambda minor: (minor > settled, abs(minor - settled)))
    usable = sorted((v for v in versions if v in allowed), key=lambda v: (v.minor > ideal, abs(v.minor - ideal)))
    suited = [v for v in usable if ideal - _YEARS_OF_SUPPORT < v.minor <= ideal]
    return [*map(str, suited), f"3.{ideal}", *(str(v) for v in usable if v not in suited)]


def downloaded_python(sandbox: Sandbox, version: str, log: list[str]) -> str:
    """Gets a Python such as 3.14 from conda-forge, and returns its exact version."""
    pins = solve_conda(sandbox, [[f"python={version}"]], log)
    runtime = next(pin.split()[1].lstrip("=") for pin in pins if pin.startswith("python "))
    interpreter(sandbox, runtime, log)
    return runtime


def interpreter(sandbox: Sandbox, runtime: str, log: list[str]) -> tuple[str, list[Mount]]:
    """Where a box finds this Python, and the volume that it needs for that if it is not installed."""
    if installed := sandbox.system.pythons.get(runtime):
        return installed, []
    try:
        return f"{RUNTIME}/bin/python3", [conda_package(sandbox, f"python={runtime}", RUNTIME, log)]
    except BuildError as error:
        advice = f"The tasks need Python {runtime}, which the sandbox does not have. Install that version."
        raise BuildError(f"{advice}\n{error}") from error


def ensure_venv(
    sandbox: Sandbox, needs: Dependencies, log: list[str], declared: Callable[[], str] = str, path: str = ENVIRONMENT
) -> Mount:
    """The volume with the packages. `declared` gives the project's own list, for any passwords that they need."""
    lists, setup = pin_lists(needs.packages, needs.hashes), needs.scoring_setup.for_build
    contents = [file.content.decode() for file in lists]
    volume = f"env-{digest(path, needs.runtime, contents, needs.modules, setup, sandbox.system.platform)[:20]}"

    def fill() -> None:
        text, (python, mounts) = declared(), interpreter(sandbox, needs.runtime, log)
        private = [File(file.path, _with_credentials(file.content.decode(), text).encode()) for file in lists]
        mounts.append(Mount(volume, path, writable=True))
        with open_installer(sandbox, {WORKSPACE: private}, mounts, log, setup) as installer:
            make_venv(installer, python, path)
            install = ["uv", "pip", "install", "--python", f"{path}/bin/python", "--no-deps", "--verify-hashes"]
            if lists:
                installer.run([*install, *(f"--requirement={file.path}" for file in lists)], "install the dependencies")
            if path == ENVIRONMENT:
                installer.run(["sh", "-ec", LINK_PROJECT, "sh", *needs.modules], "link the project")
            script = inside_file("compile_packages.py").content.decode()
            installer.run([python, "-I", "-S", "-c", script, path, f"{CACHE}/bytecode"], "compile the packages")

    sandbox.store.ensure_environment(volume, fill)
    return Mount(volume, path)


def make_venv(installer: Installer, python: str, path: str) -> None:
    installer.run(
        ["uv", "venv", "--quiet", "--no-project", "--allow-existing", path, "--python", python], "start Python"
    )


def pin_lists(pins: Sequence[str], hashes: Mapping[str, Sequence[str]], prefix: str = "") -> list[File]:
    """Requirements files. pip takes hashes for all of a file's packages or none, and one from git has none."""
    lists: dict[str, list[str]] = {}
    for pin in pins:
        options = [f"--hash={each}" for each in hashes.get(pin, ())]
        lists.setdefault("hashed.txt" if options else "unhashed.txt", []).append(" ".join([pin, *options]))
    return [File(prefix + name, "\n".join(lines).encode()) for name, lines in lists.items()]


def _with_credentials(pins: str, declared: str) -> str:
    for address in set(re.findall(r"://[^\s\"'#]+", declared)):
        # A pin from git ends in its commit, where the project may name a branch.
        address = re.sub(r"(://[^/]*/[^@?]*)@.*", r"\1", address)
        parts = re.split(re.escape(without_credentials(address)) + r"(?=[@#\s]|$)", pins)
        pins = address.join(parts)
    return pins
