"""Builds a project with its own backend: build_project.py STEP FOLDER TARGET BACKEND [FOLDER OF THE BACKEND...].

`requires` writes what else the backend needs to the file TARGET. `metadata` writes the project's to the folder TARGET.
`install` leaves an editable install there, and whatever is compiled or generated beside the source.
"""

from __future__ import annotations

import configparser
import json
import os
import re
import shutil
import sys
import tempfile
import zipfile
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any

SHEBANG = "#!/opt/env/bin/python\n"
SCRIPT = "import sys\nfrom {module} import {first}\nif __name__ == '__main__':\n    sys.exit({function}())\n"
SOURCE_FOLDERS = (".", "src", "lib", "python")


def is_editable(backend: Any) -> bool:
    """Meson's editable install compiles at each import, which would be on the tests' clock."""
    return hasattr(backend, "build_editable") and getattr(backend, "__name__", "") != "mesonpy"


def requires(backend: Any, target: Path) -> None:
    hook = getattr(backend, f"get_requires_for_build_{'editable' if is_editable(backend) else 'wheel'}", list)
    target.write_text("\n".join(hook()))


def metadata(backend: Any, target: Path) -> None:
    if hasattr(backend, "prepare_metadata_for_build_wheel"):
        target.mkdir()
        backend.prepare_metadata_for_build_wheel(str(target))
    else:
        install(backend, target)


def install(backend: Any, target: Path) -> None:
    folder, scratch = Path.cwd(), Path(tempfile.mkdtemp())
    if is_editable(backend):
        name = backend.build_editable(str(scratch))
    else:  # an ordinary build leaves copies of the source behind
        top = next(each for each in (folder, *folder.parents) if (each / ".git").exists())
        os.chdir(shutil.copytree(top, scratch / "copy", symlinks=True) / folder.relative_to(top))
        name = backend.build_wheel(str(scratch))
        pointer = "".join(f"{folder / each}\n" for each in SOURCE_FOLDERS)
        write(target / f"{name.partition('-')[0]}.pth", pointer.encode())
    with zipfile.ZipFile(scratch / name) as wheel:
        for entry in (entry for entry in wheel.infolist() if not entry.is_dir()):
            content, is_program = wheel.read(entry), bool(entry.external_attr >> 16 & 0o100)
            path = re.sub(r"^[^/]+\.data/\w+/", "", entry.filename)
            if path.startswith("__editable__"):
                # Or a folder named like the package, as in `core/core`, would be imported as an empty namespace.
                content = content.replace(b"sys.meta_path.append(", b"sys.meta_path.insert(0, ")
            if ".data/scripts/" in entry.filename:
                write(target / "bin" / path, re.sub(rb"^#!pythonw?\r?\n", SHEBANG.encode(), content), True)
            elif is_editable(backend) or not (home := source_folder(folder, path)):
                write(target / path, content, is_program)
            elif not (home / path).exists():
                write(home / path, content, is_program)
            if path.endswith(".dist-info/entry_points.txt"):
                write_scripts(content.decode(), target / "bin")
            elif path.endswith(".dist-info/METADATA"):
                origin = {"url": folder.as_uri(), "dir_info": {"editable": True}}
                write((target / path).with_name("direct_url.json"), json.dumps(origin).encode())


def source_folder(folder: Path, path: str) -> Path | None:
    """The folder that holds the package which a wheel's file belongs to."""
    return next((folder / each for each in SOURCE_FOLDERS if (folder / each / path.partition("/")[0]).exists()), None)


def write_scripts(entry_points: str, folder: Path) -> None:
    groups = configparser.RawConfigParser(delimiters="=", strict=False)
    vars(groups)["optionxform"] = str  # which keeps letter case
    groups.read_string(entry_points)
    for group in filter(groups.has_section, ("console_scripts", "gui_scripts")):
        for name, value in groups.items(group):
            module, _, function = map(str.strip, value.partition("[")[0].partition(":"))
            text = SCRIPT.format(module=module, first=function.partition(".")[0], function=function)
            write(folder / name, (SHEBANG + text).encode(), True)


def write(path: Path, content: bytes, is_program: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o755 if is_program else 0o644)


def main(step: str, folder: str, target: str, name: str, *backend_folders: str) -> None:
    os.chdir(folder)
    sys.path[:1] = map(os.path.abspath, backend_folders)
    module, _, attributes = name.partition(":")
    backend = reduce(getattr, filter(None, attributes.split(".")), import_module(module))
    {"requires": requires, "metadata": metadata, "install": install}[step](backend, Path(target))


if __name__ == "__main__":
    main(*sys.argv[1:])
