"""Which files are tests, and which of them to run."""

import posixpath
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from twoarm.core.files import is_inside, parent_folders
from twoarm.repository.patterns import PathSet
from twoarm.repository.trees import Tree
from twoarm.toolchains.registry import IMPORT_SYNTAX, TOOLCHAINS
from twoarm.toolchains.settings import Scope

_IN_ANY_LANGUAGE = ("tests/", "test/", "/testing/", "testdata/", "__snapshots__/")
TEST_PATTERNS = (*_IN_ANY_LANGUAGE, *(pattern for each in TOOLCHAINS.values() for pattern in each.test_patterns))
# What a test runner or an interpreter loads by its name alone, so that no import can make it source.
LOADED_UNASKED = PathSet([pattern for each in TOOLCHAINS.values() for pattern in each.loaded_by_name])
CODE = re.compile(rf".*\.({'|'.join(map(re.escape, IMPORT_SYNTAX))})")
# A test's first line, and then all that is indented under it or closes it.
_TEST_DEFINITION = re.compile(
    r"""^(?P<indent>[ \t]*)(?:
        (?:(?:async\ )?def\ (?=test)|func\ (?:\(.*?\)\ )?(?=Test(?!Main\b)|Example|Fuzz))(?P<function>\w+)
        | (?:@Test|\#\[(?:\w+::)?test\])(?s:.{0,300}?)\b(?:void|fn|fun)\ (?P<annotated>\w+)
        | TEST\w*\(\w+,\s*(?P<macro>\w+)
        | x?(?:it|test)(?:\.\w+)*?(?:\.(?:each|for|\w+If)\b(?s:.*?)[)`])?[(\ ]\s*
          (?P<quote>["'`])(?P<title>(?:\\.|[^\\\n])*?)(?P=quote)
    ).*(?:\n(?:(?P=indent)[ \t){}\]].*|[ \t]*$))*""",
    re.M | re.X,
)
_TITLE_PLACEHOLDER = re.compile(r"\$\{.*?\}|\$[\w.]+|%[a-z#$]|\\")
_LISTS_FILES = re.compile(r"glob(?!al)|listdir|iterdir|scandir|walk|read_?dir|go:embed|\*\.\w", re.I)
# For tsd and its like, which no test module reads.
_TESTS_TYPES = re.compile(r"(\.(test-d|tst)|(^|/)(test-d|tests?/types)/.*)\.[cm]?tsx?$")
_MOST_IMPORTERS = 10  # a helper that more modules import is plumbing, and holds no cases


class Definition(NamedTuple):
    """One test as it is written, with its decorators."""

    path: str
    name: str  # of its function, or its title
    text: str

    def is_run_as(self, name: str) -> bool:
        """Whether a test's id, less its place, is this test or one of its cases."""
        parts = _TITLE_PLACEHOLDER.split(self.name)
        pattern = ".*".join(map(re.escape, parts)) if parts[0] in name else None
        return pattern is not None and bool(re.search(rf"(?:^|::|[/.]|> ){pattern}(?:$|[\[/(])", name))


def test_definitions(path: str, text: str) -> Iterator[Definition]:
    """The tests that a file's text defines."""
    end = 0
    for found in _TEST_DEFINITION.finditer(text):
        decorators, end = text[end : found.start()].rpartition("\n\n")[2], found.end()
        if not re.search(r"@[\w.]*fixture\b", decorators):
            name = found["function"] or found["annotated"] or found["macro"] or found["title"]
            yield Definition(path, name, (decorators + found[0]).strip())


def choose_test_files(
    modules: Mapping[str, str], changed: Sequence[str], imported: Mapping[str, Container[str]]
) -> list[str]:
    """The changed test modules, and those that read a changed fixture or helper. `imported` is by module."""
    chosen = {path for path in changed if path in modules}
    support = [path for path in changed if path not in modules or not CODE.fullmatch(path)]
    support = [path for path in support if not _TESTS_TYPES.search(path)]
    for path in support:
        readers = [module for module, text in _able_to_read(modules, path).items() if _reads(module, text, path)]
        importers = [module for module in modules if path in imported.get(module, ())]
        chosen.update(readers, importers if len(importers) <= _MOST_IMPORTERS else ())
        is_data = not CODE.fullmatch(path) and posixpath.basename(path) not in LOADED_UNASKED and path not in modules
        if is_data and not readers and not importers:  # a helper or a hook finds it for them
            chosen.update(_nearby(modules, path))
    return sorted(chosen or {module for path in support for module in _nearby(modules, path)})


def _able_to_read(modules: Mapping[str, str], path: str) -> Mapping[str, str]:
    """The tests of a folder with no module, such as a port to another language, are only for modules that name it."""
    owner = re.match(r"(?!tests?/)(.+?)/tests?/", path)
    if not owner or any(is_inside(module, owner[1]) for module in modules):
        return modules
    named = re.compile(rf"""["'/`]({"|".join(map(re.escape, owner[1].split("/")))})["'./`]""")
    return {module: text for module, text in modules.items() if named.search(text)}


def _reads(module: str, text: str, path: str) -> bool:
    """Whether a module names a file, lists its folder, or lends it its own name, as to a snapshot."""
    *folders, name = posixpath.relpath(path, posixpath.dirname(module) or ".").split("/")
    stem, own_stem = name.partition(".")[0], posixpath.basename(module).partition(".")[0]
    if folders and ".." not in folders and own_stem in (stem, *folders):
        return True
    if re.search(r"\.[cm]?[jt]sx?\.snap$", name):  # its stem is that of the source, which many modules import
        return name in text
    if ".." in folders and module.endswith(".go"):
        # Every import names folders, and a script's stem is a common word. A Go test has to spell the way out.
        way = "".join(rf"""{re.escape(folder)}["/, ]+""" for folder in folders[: folders.count("..") + 1])
        is_data = not CODE.fullmatch(name) or "testdata" in folders
        is_named = name in text and not name.endswith(".go")
        return is_named or (is_data and folders[-1] != ".." and bool(re.search(way, text)))
    names = [stem] if stem and not name.endswith((".py", ".go")) else []
    if _LISTS_FILES.search(text):
        names += [folder for folder in folders if folder != ".."]
        if ".." not in folders and not CODE.fullmatch(name) and f"*{posixpath.splitext(name)[1] or name}" in text:
            return True
    return any(re.search(rf"""["'/`]{re.escape(each)}["'./`]""", text) for each in names)


def _nearby(modules: Iterable[str], path: str) -> list[str]:
    # No hook finds files for a Go package, so those outside its folder are not its own.
    modules = [each for each in modules if not each.endswith(".go") or is_inside(path, posixpath.dirname(each))]
    for folder in reversed(["", *parent_folders(path)]):
        if nearby := [m for m in modules if (m.startswith(f"{folder}/") if folder else "/" not in m)]:
            return nearby
    return []


def widened(chosen: Sequence[str], modules: Iterable[str], scope: Scope, source: Sequence[str], root: str) -> list[str]:
    """The chosen test files, and those that the scope adds as regression tests."""
    folders = {posixpath.dirname(path) for path in (*chosen, *source)} if scope == "package" else set()
    inside = [path for path in modules if is_inside(path, root)]
    return sorted({*chosen, *(path for path in inside if scope == "suite" or posixpath.dirname(path) in folders)})


def python_packages(tree: Tree) -> set[str]:
    """The folders that have an __init__.py."""
    return {posixpath.dirname(path) for path in tree if path.endswith("/__init__.py")}


def find_test_data(tree: Tree, changed: Sequence[str], modules: Mapping[str, str], source: Iterable[str]) -> list[str]:
    """Changed files outside the test folders that the tests name and the source does not. No agent could make them.

    `modules` are the test modules with their text, and `source` is the text of the project's code.
    """
    packages = python_packages(tree)
    data = [path for path in changed if path in tree and "/" in path and not CODE.fullmatch(path)]
    # Both of these are shipped with the code.
    data = [path for path in data if packages.isdisjoint(parent_folders(path)) and "/src/main/" not in f"/{path}"]
    if not data:
        return []
    tests = "\n".join(text for path, text in modules.items() if path in changed or _LISTS_FILES.search(text))
    code = "\n".join(source)
    return [path for path in data if _is_named_by_tests(path, tests) and not _may_be_read_by(path, code)]


def _is_named_by_tests(path: str, tests: str) -> bool:
    """By its name, or by its whole folder. A path to another file in a folder of that name is neither."""
    folder, name = path.split("/")[-2:]
    return name in tests or bool(re.search(rf"""["'/]{re.escape(folder)}(["']|/["'*{{$%])""", tests))


def _may_be_read_by(path: str, code: str) -> bool:
    folder, name = path.split("/")[-2:]
    parts = "|".join(map(re.escape, filter(None, [folder, name.partition(".")[0]])))
    return name in code or bool(re.search(rf"""["'/]({parts})["'/]""", code))
