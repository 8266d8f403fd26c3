"""Which files are tests, which of them to run, and which file configures pytest."""

import posixpath
import re
from collections.abc import Iterable, Sequence

from twoarm.core.files import File, parent_folders
from twoarm.environments.requirements import read_ini, read_toml
from twoarm.repository.git import Repository
from twoarm.repository.trees import Tree

_ONLY_CONFIG = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")
_SHARED_CONFIG = ("pyproject.toml", "tox.ini", "setup.cfg")  # in pytest's order
TEST_PATTERNS = (
    *("tests/", "test/", "/testing/", "testdata/", "__snapshots__/", "test_*.py", "*_test.py", "tests.py"),
    *("conftest.py", "tox.ini", *_ONLY_CONFIG),
    # Python and pytest load these unasked.
    *("sitecustomize", "sitecustomize.*", "usercustomize", "usercustomize.*", "*.dist-info/", "*.egg-info/"),
)
_CODE = (".py", ".pyi", ".sh")
_TEST_MODULE = re.compile(r"test_.*\.py|.*_test\.py|tests\.py")
_TEST_FUNCTION = re.compile(r"^\s*(?:async\s+)?def\s+(test\w*)", re.M)


def test_functions(texts: Iterable[str]) -> set[str]:
    return {name for text in texts for name in _TEST_FUNCTION.findall(text)}


def choose_test_files(repository: Repository, tree: Tree, tests: Iterable[str], changed: Sequence[str]) -> list[str]:
    """The changed test modules, and those that mention a changed fixture or helper."""
    python = repository.texts(tree, [path for path in tests if path.endswith(".py")])
    modules = {
        path: text
        for path, text in python.items()
        if _TEST_MODULE.fullmatch(name := posixpath.basename(path))
        or (name not in ("conftest.py", "__init__.py") and _TEST_FUNCTION.search(text))
    }
    chosen = {path for path in changed if path in modules}
    support = [path for path in changed if path not in modules and path in tree]
    for path in support:
        stem = posixpath.basename(path).partition(".")[0]
        if stem and not path.endswith(".py"):
            quoted = re.compile(rf"""["'/]{re.escape(stem)}["'.]""")
            chosen.update(module for module, text in modules.items() if quoted.search(text))
    if not chosen:
        for path in support:
            for folder in reversed(parent_folders(path)):
                if nearby := [module for module in modules if module.startswith(f"{folder}/")]:
                    chosen.update(nearby)
                    break
    return sorted(chosen)


def pytest_config(repository: Repository, tree: Tree, test_files: Sequence[str]) -> File:
    """The file that pytest would pick in this tree, under a name that no change can have touched.

    pyproject.toml and setup.cfg also hold things that a fix may change, so they cannot just be put back.
    """
    common = posixpath.commonpath([posixpath.dirname(path) for path in test_files])
    for folder in reversed(["", *parent_folders(f"{common}/")]):
        for name in (*_ONLY_CONFIG, *_SHARED_CONFIG):
            path = posixpath.join(folder, name)
            for file in repository.files({path: tree[path]} if path in tree else {}):
                if name in _ONLY_CONFIG:
                    return file
                if _has_pytest_section(name, file.content.decode(errors="replace")):
                    return File(posixpath.join(folder, f".reference-{name}"), file.content)
    return File(".reference-pytest.ini", b"[pytest]\n")


def _has_pytest_section(name: str, text: str) -> bool:
    if name.endswith(".toml"):
        return "pytest" in read_toml(text).get("tool", {})
    return read_ini(text).has_section("tool:pytest" if name == "setup.cfg" else "pytest")


def find_test_data(
    repository: Repository, tree: Tree, changed: Sequence[str], test_files: Sequence[str], source: Iterable[str]
) -> list[str]:
    """Changed files outside the test folders that the tests name and the source does not. No agent could make them."""
    packages = {posixpath.dirname(path) for path in tree if path.endswith("/__init__.py")}
    data = [path for path in changed if path in tree and "/" in path and not path.endswith(_CODE)]
    data = [path for path in data if packages.isdisjoint(parent_folders(path))]
    if not data:
        return []
    tests = "\n".join(repository.texts(tree, test_files).values())
    code = "\n".join(repository.texts(tree, [path for path in source if path.endswith(".py")]).values())

    def names(text: str, path: str) -> bool:
        folder, name = path.split("/")[-2:]
        return name in text or bool(re.search(rf"""["'/]{re.escape(folder)}["'/]""", text))

    return [path for path in data if names(tests, path) and not names(code, path)]
