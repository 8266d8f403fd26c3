"""Which twoarm this is. Two builds with one version number may differ, so the code itself is the measure."""

import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path

from twoarm.core.files import read_folder
from twoarm.core.storage import digest, sha256


@cache
def code_digest() -> str:
    """A digest of every file of this package."""
    package = read_folder(Path(__file__).parents[1], lambda path, _: "__pycache__" not in path)
    return digest({file.path: sha256(file.content) for file in package})[:16]


def software() -> dict[str, str]:
    """The versions that the bytes of a page or a figure depend on."""
    versions = {name: version(name) for name in ("matplotlib", "numpy", "pillow")}
    ours = f"{version('twoarm')} {code_digest()}"
    return {"twoarm": ours, **versions, "system": f"{platform.system()} {platform.machine()}"}
