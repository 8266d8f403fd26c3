"""The virtual environments that tasks with the same pins share."""

import re
from collections.abc import Callable

from twoarm.core.files import File
from twoarm.core.storage import digest
from twoarm.core.text import without_credentials
from twoarm.sandbox.interface import WORKSPACE, Mount, Sandbox
from twoarm.toolchains.environment import PROJECT, Dependencies, inside_file
from twoarm.toolchains.installer import CACHE, ENVIRONMENT, BuildError, Installer, open_installer

PYTHON = f"{ENVIRONMENT}/bin/python"
# A package of another name may still ship the project's modules, so those are deleted.
LINK_PROJECT = f"""
cd {ENVIRONMENT}/lib/python*/site-packages
echo 'import site; site.addsitedir("{PROJECT}")' >project.pth
for name; do
  rm -f "$name.py" "$name".*.so __pycache__/"$name".*.pyc
  if [ -f "$name/__init__.py" ]; then rm -rf "./$name"; fi
done
"""


def ensure_venv(
    sandbox: Sandbox, dependencies: Dependencies, log: list[str], declared: Callable[[], str] = str
) -> Mount:
    """The volume with these pins. `declared` gives the project's own list, for any passwords that they need."""
    installed = dependencies.model_copy(update={"variables": {}, "command": None})
    volume = f"env-{digest(installed, sandbox.system.platform)[:20]}"

    def fill() -> None:
        text = declared()
        lists = [File(f.path, _with_credentials(f.content.decode(), text).encode()) for f in pin_lists(dependencies)]
        with open_installer(sandbox, {WORKSPACE: lists}, [Mount(volume, ENVIRONMENT, writable=True)], log) as installer:
            if not make_venv(sandbox, installer, dependencies.runtime):
                raise BuildError(
                    f"The tasks were validated on Python {dependencies.runtime}, which the sandbox "
                    "no longer has and uv could not download. Install that version."
                )
            install = ["uv", "pip", "install", "--python", PYTHON, "--no-deps", "--verify-hashes"]
            installer.run([*install, *(f"--requirement={file.path}" for file in lists)], "install the dependencies")
            installer.run(["sh", "-ec", LINK_PROJECT, "sh", *dependencies.modules], "link the project")
            script = inside_file("compile_packages.py").content.decode()
            installer.run([PYTHON, "-I", "-S", "-c", script, ENVIRONMENT, f"{CACHE}/bytecode"], "compile the packages")

    sandbox.store.ensure(volume, fill)
    return Mount(volume, ENVIRONMENT)


def pin_lists(dependencies: Dependencies) -> list[File]:
    """Requirements files. pip takes hashes for all of a file's packages or none, and one from git has none."""
    lists: dict[str, list[str]] = {}
    for pin in dependencies.packages:
        hashes = [f"--hash={each}" for each in dependencies.hashes.get(pin, ())]
        lists.setdefault("hashed.txt" if hashes else "unhashed.txt", []).append(" ".join([pin, *hashes]))
    return [File(name, "\n".join(lines).encode()) for name, lines in lists.items()]


def _with_credentials(pins: str, declared: str) -> str:
    for address in set(re.findall(r"://[^\s\"'#]+", declared)):
        # A pin from git ends in its commit, where the project may name a branch.
        address = re.sub(r"(://[^/]*/[^@?]*)@.*", r"\1", address)
        parts = re.split(re.escape(without_credentials(address)) + r"(?=[@#\s]|$)", pins)
        pins = address.join(parts)
    return pins


def make_venv(sandbox: Sandbox, installer: Installer, python: str) -> bool:
    installed = sandbox.system.pythons.get(python)
    which = [installed] if installed else [python, "--managed-python"]
    return installer.attempt(["uv", "venv", "--no-project", "--allow-existing", ENVIRONMENT, "--python", *which]).ok
