"""Finds what a box has installed, and above all the packages, in any form, that may be copies of the project."""

import io
import json
import lzma
import os
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from twoarm.core.files import File, parent_folders
from twoarm.core.storage import parse_json
from twoarm.sandbox.interface import WORKSPACE, Box, SandboxError

TOOLS = ("git", "make", "bash")
_SITE_FOLDERS = ("site-packages", "dist-packages")
_MANIFESTS = ("package.json", "go.mod", "modules.txt")
_ARCHIVES = (".whl", ".egg", ".zip", ".pyz", ".pex", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_MOST_ARCHIVE_BYTES, _MOST_NESTING = 128 * 1024**2, 3
_UNREADABLE = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
)
_STANDARD_LIBRARY = re.compile(r"/lib(64)?/(python|pypy)\d[\d.]*t?/(?!site-packages/)")
_GO_TEST_ARCHIVES = "/src/archive/tar/testdata/"  # Go's own, of which one is made to stall a reader
_HOLDS_PACKAGES = re.compile(r"_*(vendor(ed)?|extern(als?)?|third_?party|bundled|deps|(site-|dist-)?packages)")
_NODE_FOLDER = re.compile(r".*/(?:node_modules|nodejs)/((?:@[^/]+/)?[^/]+)$")
_GO_CACHE = re.compile(r".*?/(?:mod|modules)/(?:cache/download/)?([^@]+?)(?:@(v[^/]+)|/@v/(v[^/]+)\.zip)")
# A zipapp among programs is a line for the interpreter, and then a zip file.
_ZIPAPPS = r"""
is_zipapp() { read -r line && case $line in '#!'*) read -r line; [ "${line#PK}" != "$line" ] ;; *) false; esac; }
for file; do
  # The shell reads a line byte by byte, and a large program's first one may have millions.
  if [ "$0" = large ]; then head -c 4096 "$file" | is_zipapp; else is_zipapp <"$file"; fi && printf '%s\0' "$file"
done; true"""

# Prints "VERSION EXECUTABLE" for a usable interpreter. The venv that may wrap it is looked through.
DESCRIBE_PYTHON = (
    "import os, platform, sys, sysconfig;"
    "assert sys.version_info >= (3, 8) and sys.version_info[3] == 'final';"
    "assert sys.implementation.name == 'cpython' and not sysconfig.get_config_var('Py_GIL_DISABLED');"
    "print(platform.python_version(), os.path.realpath(getattr(sys, '_base_executable', sys.executable)))"
)


def system_name(os_release: dict[str, str]) -> str:
    return f"{os_release.get('ID', 'linux')} {os_release.get('VERSION_ID', '')}".strip()


class FoundPackage(NamedTuple):
    language: str
    name: str
    path: str  # that holds it. A folder's ends in a slash
    release: str = ""
    is_certain: bool = True  # or else it may be another package's own module of that name


def find_command(roots: Iterable[str], enters_site_folders: bool = False) -> list[str]:
    """Lists every path that can show a package. A survey is remembered by this command, so change the two together."""

    def any_of(patterns: Iterable[str]) -> list[str]:
        return ["(", *[word for pattern in patterns for word in ("-o", "-name", pattern)][1:], ")"]

    closed = ("__pycache__",) if enters_site_folders else ("__pycache__", *_SITE_FOLDERS)
    programs = ("-o", "-type", "f", "-path", "*/bin/*")
    return [
        *("find", *roots, "-xdev"),
        *("-type", "d", *any_of(closed), "-prune", "-print0"),
        # The last test fails, so that a caller's further alternatives are tried on these folders too.
        *("-o", "-type", "d", "(", "-name", "*@v[0-9]*", "-o", "-path", "*/vendor/*", ")", "-print0", "-type", "f"),
        *("-o", "-type", "f", *any_of(["*.py", *_MANIFESTS]), "-print0"),
        *("-o", "-type", "f", *any_of(f"*{end}" for end in _ARCHIVES), "-size", f"-{_MOST_ARCHIVE_BYTES}c", "-print0"),
        *(*programs, "-size", "+1024k", "-exec", "sh", "-c", _ZIPAPPS, "large", "{}", "+"),
        *(*programs, "-exec", "sh", "-c", _ZIPAPPS, "small", "{}", "+"),
    ]


def survey(paths: Sequence[str], read: Callable[[Sequence[str]], Iterable[File]]) -> list[FoundPackage]:
    """The packages that these paths show. `read` gives the content of some of them."""
    found = [FoundPackage("python", "*", f"{path}/") for path in paths if posixpath.basename(path) in _SITE_FOLDERS]
    closed = []
    for path in (path for path in paths if _GO_TEST_ARCHIVES not in path):
        if cached := _GO_CACHE.fullmatch(path):
            name = re.sub(r"!(.)", lambda letter: letter[1].upper(), cached[1])  # as Go's cache spells capitals
            found.append(FoundPackage("go", name, f"{path}/" if cached[2] else path, cached[2] or cached[3]))
        elif path.endswith((*_ARCHIVES, *_MANIFESTS)) or ("/bin/" in path and not path.endswith(".py")):
            closed.append(path)
    found += _python_modules([path for path in paths if not _STANDARD_LIBRARY.search(path)], is_archive=False)
    found += (package for file in read(closed) for package in _packages_in(file, depth=0))
    # Go's modules come with their list of vendored modules, and without those.
    listed = set(paths)
    return [package for package in found if "/vendor/" not in package.path or package.path.rstrip("/") in listed]


def survey_in(box: Box, command: Sequence[str]) -> list[FoundPackage]:
    """The packages that a `find_command` shows in a box."""

    def read(paths: Sequence[str]) -> Iterator[File]:
        for at in range(0, len(paths), 500):
            # What cannot be copied is closed to every box.
            run("cp", "--parents", *paths[at : at + 500], WORKSPACE)
        return (File(f"/{file.path}", file.content) for file in (box.read(WORKSPACE) if paths else ()))

    def run(*words: str) -> str:
        if (result := box.run(words, 600)).status not in (0, 1):
            raise SandboxError(f"The sandbox could not be searched for copies of the project: {result.summary()}")
        return os.fsdecode(result.stdout)

    return survey(run(*command).split("\0")[:-1], read)


def named(packages: Iterable[FoundPackage], modules: Collection[str]) -> list[FoundPackage]:
    """The packages that have these names, or are other major releases of these Go modules, which may have the fix."""
    plain = partial(re.sub, r"(?<=\.)(.*)[/.]v\d+$", r"\1")
    names = set(map(plain, modules))
    return [package for package in packages if package.name in names or plain(package.name) in names]


def outermost(paths: Iterable[str]) -> list[str]:
    """The paths that lie in no other of them."""
    every = set(paths)
    return sorted(p for p in every if every.isdisjoint(f"{folder}/" for folder in parent_folders(p.rstrip("/"))))


class InstalledPackages:
    """The operating system's packages. No task's tests rest on them, so whatever may be a copy is hidden."""

    def __init__(self, stored: str) -> None:
        self._packages = [FoundPackage(*row) for row in json.loads(stored)]

    def to_hide(self, modules: Collection[str], also: Iterable[str] = ()) -> list[str]:
        return outermost([*(package.path for package in named(self._packages, ["*", *modules])), *also])


def _python_modules(paths: Collection[str], is_archive: bool) -> Iterator[FoundPackage]:
    listed = set(paths)
    for path in (path for path in paths if path.endswith(".py")):
        module = path.removesuffix("/__init__.py")
        parent, name = posixpath.split(module.removesuffix(".py"))
        is_vendored = bool(_HOLDS_PACKAGES.fullmatch(posixpath.basename(parent)))
        is_outermost = "-packages/" not in path and not any(
            f"{f}/__init__.py" in listed for f in parent_folders(module)
        )
        is_certain = is_vendored or (is_outermost and (is_archive or module != path))
        places = [f"{module}/"] if module != path else [path, *(f"{f}/" for f in {f"{parent}/__pycache__"} & listed)]
        for place in places:
            for each in {name, name.lstrip("_") if is_vendored else name}:
                yield FoundPackage("python", each, place, is_certain=is_certain)


def _packages_in(file: File, depth: int) -> Iterator[FoundPackage]:
    """Those that a manifest declares, or an archive holds."""
    folder, name = posixpath.split(file.path)
    if name not in _MANIFESTS:
        if depth < _MOST_NESTING:
            yield from {each._replace(path=file.path) for each in _archived(file.content, depth) if each.is_certain}
        return
    text = file.content.decode("utf-8-sig", errors="replace")
    if name == "package.json":
        declared = {}
        with suppress(ValueError, TypeError):
            declared = dict(parse_json(text))
        # They differ where a package is installed under an alias, or bundled.
        for each in {str(declared.get("name", "")), *_NODE_FOLDER.findall(folder)}:
            yield FoundPackage("node", each, f"{folder}/", str(declared.get("version", "")))
    elif name == "go.mod":
        release = folder.rpartition("@")[2] if "@v" in posixpath.basename(folder) else ""
        yield from (
            FoundPackage("go", each, f"{folder}/", release) for each in re.findall(r'^module\s+"?([^\s"]+)', text, re.M)
        )
    else:
        for module, release in re.findall(r"^# (\S+) (v\S+)", text, re.M):
            yield FoundPackage("go", module, f"{folder}/{module}/", release)


def _archived(archive: bytes, depth: int) -> Iterator[FoundPackage]:
    paths = []
    with suppress(*_UNREADABLE):
        for path, size, read in _members(archive):
            paths.append(path := f"/{path}")
            if size < _MOST_ARCHIVE_BYTES and (path.endswith(_ARCHIVES) or posixpath.basename(path) in _MANIFESTS):
                yield from _packages_in(File(path, read()), depth + 1)
    yield from _python_modules(paths, is_archive=True)


def _members(archive: bytes) -> Iterator[tuple[str, int, Callable[[], bytes]]]:
    """Each file's path, its size, and a way to read it."""
    stream = io.BytesIO(archive)
    if tarfile.is_tarfile(stream):
        with tarfile.open(fileobj=stream) as tar:
            for member in tar:
                if member.isfile() and (content := tar.extractfile(member)):
                    yield member.name, member.size, content.read
    else:
        with zipfile.ZipFile(stream) as zipped:
            yield from ((each.filename, each.file_size, partial(zipped.read, each)) for each in zipped.infolist())
