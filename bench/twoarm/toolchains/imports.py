"""Which of a repository's files import which, read from their text."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator

from twoarm.toolchains.registry import IMPORT_SYNTAX

_PYTHON_IMPORT = re.compile(r"^([ \t]*)(?:from +([\w.]+) +)?import +(?:static +)?(\([^)]*\)|(?:\\\n|[^\n#])*)", re.M)
_DOTTED_STRING = re.compile(r"""["'](\.?\w+(?:\.\w+)+|\.\w+)[:"']""")
_GO_IMPORT = re.compile(r"^import\s*(?:\([^)]*\)|.*)", re.M)
# JavaScript, C and Ruby.
_QUOTED_IMPORT = re.compile(
    r"""^(?![ \t]*(?://|/?\*))[^\n]{0,200}?(?:\b(?:from|import|require|require_relative)|#\s*include)\s*\(?\s*"""
    r"""["']([^"'\n]+)["']""",
    re.M,
)
_STANDS_FOR_FOLDER = re.compile(r"__init__\.pyi?|index\.\w+|.*(?<!_test)\.go")


class Imports:
    """The import graph of a tree, read on demand."""

    def __init__(self, paths: Collection[str], tests: Container[str]) -> None:
        """`paths` are those that may be imported."""
        self._tests = tests
        self._packages = {posixpath.dirname(path) for path in paths if path.endswith("/__init__.py")}
        self._files: dict[str, set[str]] = defaultdict(set)  # by module: a path with no extension, or a folder
        for path in paths:
            folder, name = posixpath.split(path)
            if not name.endswith((".go", ".po", ".mo")):  # or `import django` would load every django.po
                self._files[posixpath.splitext(path)[0]].add(path)
            if _STANDS_FOR_FOLDER.fullmatch(name):
                self._files[folder].add(path)
        self._by_last_name: dict[str, list[str]] = defaultdict(list)
        for module in self._files:
            self._by_last_name[posixpath.basename(module)].append(module)

    def of(self, path: str, text: str, lazy: bool = True) -> set[str]:
        """The files that one imports. Without `lazy`, only those that loading it always loads."""
        match IMPORT_SYNTAX.get(path.rpartition(".")[2]):
            case "dotted":
                modules = self._dotted(path, text, lazy)
            case "go":
                modules = self._go(path, text)
            case _:
                modules = self._quoted(path, text)
        return {file for module in modules for file in self._files.get(module, ())} - {path}

    def _dotted(self, path: str, text: str, lazy: bool) -> Iterator[str]:
        names = _DOTTED_STRING.findall(text) if lazy else []
        for indent, source, imported in _PYTHON_IMPORT.findall(text):
            if lazy or not indent:
                prefix = f"{source}." if source.strip(".") else source
                names += [prefix + name for name in re.findall(r"(?:^|[,(\n])[\s\\]*([\w.*]+)", imported)]
        for name in set(names):
            parts, ups = name.lstrip(".").split("."), len(name) - len(name.lstrip("."))
            for module in ("/".join(parts[: end + 1]) for end in range(len(parts))):
                if ups:
                    yield _beside(path, "../" * (ups - 1) + module)
                else:
                    yield from self._ending_in(module, path)

    def _go(self, path: str, text: str) -> Iterator[str]:
        yield posixpath.dirname(path)
        for name in re.findall(r'"(.+?)"', "\n".join(_GO_IMPORT.findall(text))):
            # The standard library's `testing` is not the project's.
            folders = self._by_last_name.get(posixpath.basename(name), ()) if "/" in name else ()
            yield from (folder for folder in folders if name.endswith(f"/{folder}"))
            if "/" in name:
                yield from self._ending_in("/".join(name.split("/")[-2:]), path)

    def _quoted(self, path: str, text: str) -> Iterator[str]:
        for name in _QUOTED_IMPORT.findall(text):
            for module in {name, posixpath.splitext(name)[0]}:
                yield _beside(path, module)
                if not name.startswith(".") and (name[0] in "@~#" or "/" in name or "." in name):
                    yield from self._ending_in(re.sub(r"^[@~#][^/]*/", "", module), path)

    def _ending_in(self, name: str, importer: str) -> Iterable[str]:
        """Modules of that name under any folder that could be on the importer's search path."""
        for module in self._by_last_name.get(posixpath.basename(name), ()):
            if f"/{module}".endswith(f"/{name}"):
                root = module.removesuffix(name)
                if root[:-1] not in self._packages and (importer.startswith(root) or f"{root}_" not in self._tests):
                    yield module


def reached(start: Iterable[str], step: Callable[[str], Iterable[str]]) -> set[str]:
    """These files, and all that any number of steps lead to."""
    found = set(start)
    pending = list(found)
    while pending:
        new = set(step(pending.pop())) - found
        found |= new
        pending += new
    return found


def _beside(path: str, relative: str) -> str:
    module = posixpath.normpath(posixpath.join(posixpath.dirname(path), relative))
    return "" if module == "." else module
