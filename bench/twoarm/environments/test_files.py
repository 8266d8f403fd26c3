"""Which files are tests, and which of them to run."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from twoarm.core.files import parent_folders
from twoarm.environments.settings import Scope
from twoarm.repository.git import Repository
from twoarm.repository.trees import Tree

_ANY = "tests/ test/ /testing/ testdata/ __snapshots__/"
_PYTHON = "test_*.py *_test.py tests.py conftest.py tox.ini pytest.toml .pytest.toml pytest.ini .pytest.ini"
_LOADED_BY_PYTHON_UNASKED = "sitecustomize sitecustomize.* usercustomize usercustomize.* *.dist-info/ *.egg-info/"
_NODE = """
    __tests__/ __mocks__/ __fixtures__/ *.test.[jt]s *.test.[cm][jt]s *.test.[jt]sx *.test-d.ts *.spec.[jt]s
    *.spec.[cm][jt]s *.spec.[jt]sx vitest.* jest.config.* jest.setup.* setupTests.*
"""
_OTHERS = "*_test.go *_test.c *_test.cc *_test.cpp test_*.c test_*.cc test_*.cpp *_test.rb *_spec.rb *.Tests/"
TEST_PATTERNS = tuple(" ".join([_ANY, _PYTHON, _LOADED_BY_PYTHON_UNASKED, _NODE, _OTHERS]).split())
_CODE = re.compile(r".*\.(pyi?|sh|go|[cm]?[jt]sx?|vue|svelte|c|cc|cpp|h|hpp|rs|java|kt|scala|cs|rb|php|swift)")
_TEST_FUNCTION = re.compile(r"^\s*(?:(?:async\s+)?def|func)\s+([tT]est\w*)", re.M)
_TEST_BODY = re.compile(r"^([ \t]*)(?:(?:async\s+)?def|func)\s+([tT]est\w*).*(?:\n(?:\1[ \t)].*|[ \t]*$))*", re.M)


def test_functions(texts: Iterable[str]) -> set[str]:
    return {name for text in texts for name in _TEST_FUNCTION.findall(text)}


def test_bodies(texts: Mapping[str, str]) -> dict[str, str]:
    """Each test function's text, by its name. One whose name is not unique is left out."""
    found = [(each[2], each[0]) for text in texts.values() for each in _TEST_BODY.finditer(text)]
    counts = Counter(name for name, _ in found)
    return {name: body for name, body in found if counts[name] == 1}


def function_of(test: str) -> str:
    """The name in a test's id, without its place, class, parameters or subtest."""
    return test.partition("[")[0].rpartition("::")[2].partition("/")[0]


def choose_test_files(modules: Mapping[str, str], changed: Sequence[str]) -> list[str]:
    """The changed test modules, and those that mention a changed fixture or helper."""
    chosen = {path for path in changed if path in modules}
    support = [path for path in changed if path not in modules]
    for path in support:
        name = posixpath.basename(path)
        if (stem := name.partition(".")[0]) and not name.endswith((".py", ".go")):
            quoted = re.compile(rf"""["'/`]{re.escape(stem)}["'.`]""")
            for module, text in modules.items():
                if quoted.search(text) or f"{posixpath.basename(module)}.snap" == name:
                    chosen.add(module)
    if not chosen:
        for path in support:
            for folder in reversed(["", *parent_folders(path)]):
                nearby = [m for m in modules if (m.startswith(f"{folder}/") if folder else "/" not in m)]
                if nearby:
                    chosen.update(nearby)
                    break
    return sorted(chosen)


def widened(chosen: Sequence[str], modules: Iterable[str], scope: Scope, source: Sequence[str], root: str) -> list[str]:
    folders = {posixpath.dirname(path) for path in (*chosen, *source)} if scope == "package" else set()
    inside = [path for path in modules if is_inside(path, root)]
    return sorted({*chosen, *(path for path in inside if scope == "suite" or posixpath.dirname(path) in folders)})


def is_inside(path: str, folder: str) -> bool:
    return not folder or path.startswith(f"{folder}/")


def python_packages(tree: Tree) -> set[str]:
    return {posixpath.dirname(path) for path in tree if path.endswith("/__init__.py")}


def find_test_data(
    repository: Repository, tree: Tree, changed: Sequence[str], test_files: Sequence[str], source: Iterable[str]
) -> list[str]:
    """Changed files outside the test folders that the tests name and the source does not. No agent could make them."""
    packages = python_packages(tree)
    data = [path for path in changed if path in tree and "/" in path and not _CODE.fullmatch(path)]
    # Both of these are shipped with the code.
    data = [path for path in data if packages.isdisjoint(parent_folders(path)) and "/src/main/" not in f"/{path}"]
    if not data:
        return []
    tests = "\n".join(repository.texts(tree, test_files).values())
    code = "\n".join(repository.texts(tree, filter(_CODE.fullmatch, source)).values())

    return [path for path in data if _is_named_by_tests(path, tests) and not _may_be_read_by(path, code)]


def _is_named_by_tests(path: str, tests: str) -> bool:
    """By its name, or by its whole folder. A path to another file in a folder of that name is neither."""
    folder, name = path.split("/")[-2:]
    return name in tests or bool(re.search(rf"""["'/]{re.escape(folder)}(["']|/["'*{{$%])""", tests))


def _may_be_read_by(path: str, code: str) -> bool:
    folder, name = path.split("/")[-2:]
    parts = "|".join(map(re.escape, filter(None, [folder, name.partition(".")[0]])))
    return name in code or bool(re.search(rf"""["'/]({parts})["'/]""", code))
