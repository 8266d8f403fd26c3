"""Tells tests from source by how the project uses a file, where its name would mislead."""

import posixpath
import re
from collections.abc import Collection, Iterator
from functools import cached_property

from twoarm.core.files import parent_folders
from twoarm.mining.fix import without_comments
from twoarm.repository.git import Repository
from twoarm.repository.patterns import PathSet
from twoarm.repository.trees import Tree
from twoarm.scoring.paths import PathRules
from twoarm.study.study import PathChoice
from twoarm.toolchains.imports import Imports, reached
from twoarm.toolchains.test_files import CODE, LOADED_UNASKED, test_definitions

_NAMED_LIKE_SUPPORT = re.compile(
    r"(?:^|[/_.-])(?:test(?:ing|s)?[_-]?(?:utils?|helpers?|support|lib|kit|tools|data)?|fakes?|mocks?|fixtures?"
    r"|factories|stubs)[/_.-]",
    re.I,
)
_DEFINED = re.compile(r"^(?:export |async )*(?:def|class|func|function) (\w+)", re.M)
_OTHER_PEOPLES = PathSet(["vendor/", "node_modules/"])


class FileRoles:
    """How one tree's code uses its files."""

    def __init__(self, repository: Repository, tree: Tree, rules: PathRules, choice: PathChoice) -> None:
        self.repository, self.tree, self.rules, self.choice = repository, tree, rules, choice
        self._paths = [path for path in tree if path not in _OTHER_PEOPLES and path not in rules.layer]
        self._chosen = PathSet([*choice.add, *choice.exempt])  # the user's word stands
        self._imports = Imports(self._paths, rules.tests)
        self.code = repository.texts(tree, filter(CODE.fullmatch, self._paths))
        self._imported: dict[str, set[str]] = {}

    def imported_by(self, path: str) -> set[str]:
        if path not in self._imported:
            self._imported[path] = self._imports.of(path, self.code.get(path, ""))
        return self._imported[path]

    def shipped(self, changed: Collection[str] = ()) -> set[str]:
        """Files named like tests that the product imports or opens."""
        product = self._product(changed)
        found = {path for path in product if path in self.rules.tests}
        data: dict[str, list[str]] = {}
        for path in self._paths:
            if path not in self.code and path in self.rules.tests and self._may_be_source(path):
                data.setdefault(self._test_folder(path), []).append(path)
        with_code = set(map(self._test_folder, found))
        for folder in data.keys() - self._suites - {""}:
            readers = (path for path in product & self._used_by_tests if path in self.code)
            name = re.compile(rf"""["'/ ]{re.escape(posixpath.basename(folder))}["'/]""")
            opened = "".join(_opening(path, self.code[path]) for path in readers if name.search(self.code[path]))
            found.update(path for path in data[folder] if folder in with_code or posixpath.basename(path) in opened)
        return found

    def helpers(self, changed: Collection[str]) -> set[str]:
        """Code beside the product that only tests import, and whose name says that it serves them.

        A library's public module may have no importer but its tests, so one that is tested or documented is not here.
        """
        product = self._product(changed)
        found = set(filter(self._may_be_either, self._used_by_tests - product))
        if by_use := {path for path in found if path not in self.rules.tests}:
            documents = (path for path in self._paths if self.rules.is_scored(path) and path not in self.code)
            manual = "\n".join(self.repository.texts(self.tree, filter(_is_for_users, documents)).values())
            found -= {path for path in by_use if _is_named_in(manual, path) or self._has_own_tests(path)}
        return found

    def may_be_plugin(self, path: str) -> bool:
        """Whether the product could load this by a computed name, which no import shows."""
        return self._may_be_either(path) and not self._test_folder(path)

    def _may_be_either(self, path: str) -> bool:
        """Whether this is code that is named as if it served tests, but holds none and lies outside their suites."""
        is_beside_source = (
            path in self.code and self._may_be_source(path) and self._test_folder(path) not in self._suites
        )
        return is_beside_source and self._is_suspect(path) and path not in self._holding_tests

    def _product(self, changed: Collection[str]) -> set[str]:
        """What the project's own code reaches. Benchmarks and scripts import helpers too, so they do not count."""
        plain = {path for path in self.code if not self._is_suspect(path)}
        tested = plain & {*self._used_by_tests, *changed}
        homes = {_top(path) for path in tested} - {""}
        roots = (path for path in plain if path in tested or _top(path) in homes)
        by_maven = (path for path in self.code if "/src/main/" in f"/{path}" and self._may_be_source(path))
        return reached([*roots, *by_maven], self._product_imports)

    def _product_imports(self, path: str) -> Iterator[str]:
        for each in filter(self._may_be_source, self.imported_by(path)):
            # A self-test command imports from the suite too, but only when it is run.
            if self._test_folder(each) not in self._suites or (
                each not in self._holding_tests and each in self._imports.of(path, self.code[path], lazy=False)
            ):
                yield each

    @cached_property
    def _used_by_tests(self) -> set[str]:
        tests = (path for path in self.code if path in self.rules.tests)
        return reached((each for path in tests for each in self.imported_by(path)), self.imported_by)

    @cached_property
    def _holding_tests(self) -> set[str]:
        named = (path for path in self.code if path in self.rules.tests)
        return {path for path in named if any(test_definitions(path, self.code[path]))}

    @cached_property
    def _suites(self) -> set[str]:
        """The test folders that hold the project's own tests, as a shipped `testing` package does not."""
        tests = (path for path in self._holding_tests if posixpath.basename(path) in self.rules.tests)
        folders = {self._test_folder(path) for path in self.code if path in self.rules.tests}
        plain = (folder for folder in folders if folder == "test" or folder.lower().endswith("tests"))
        return {*map(self._test_folder, tests), *plain} - {""}

    def _test_folder(self, path: str) -> str:
        """The outermost folder whose name makes this a test, if any does."""
        return next((folder for folder in parent_folders(path) if f"{folder}/_" in self.rules.tests), "")

    def _is_suspect(self, path: str) -> bool:
        return path in self.rules.tests or (bool(_NAMED_LIKE_SUPPORT.search(path)) and path not in self._chosen)

    def _may_be_source(self, path: str) -> bool:
        return path not in self.rules.tests or (path not in LOADED_UNASKED and path not in self._chosen)

    def _has_own_tests(self, path: str) -> bool:
        if path.endswith(".go"):
            return any(posixpath.dirname(test) == posixpath.dirname(path) for test in self._holding_tests)
        stem = re.escape(_module(path)[-1].lstrip("_"))
        return any(re.search(rf"(^|/)(test_+{stem}|{stem}[_.](test|spec))\.", test) for test in self._holding_tests)


def sorted_by_use(roles: FileRoles, base: Tree, changed: Collection[str], statement: str) -> tuple[set[str], set[str]]:
    """The reference's files that are source although they are named like tests, and its helpers beside the product."""
    shipped, helpers = roles.shipped(changed), roles.helpers(changed)
    if any(path in roles.rules.tests and path not in roles.tree for path in changed):  # the fix may delete one
        shipped |= FileRoles(roles.repository, base, roles.rules, roles.choice).shipped(changed) - roles.tree.keys()
    # What the statement speaks of is for the agent to mend, and so is all that a fix changes.
    spoken_of = set(re.findall(r"(\w+)[(`]", statement)) | set(re.findall(r"\w+(?:_|[a-z][A-Z])\w+", statement))
    reported = {
        path
        for path in helpers
        if (path in changed or path not in roles.rules.tests)
        and (_is_named_in(statement, path) or not spoken_of.isdisjoint(_DEFINED.findall(roles.code[path])))
    }
    fixed = {path for path in changed if path in shipped or (roles.rules.is_counted(path) and path not in helpers)}
    fixed = fixed | reported if fixed else reported | helpers.intersection(changed)
    # The product may itself be a library of mocks.
    homes = tuple(f"{f}/" for path in fixed for f in parent_folders(path) if _NAMED_LIKE_SUPPORT.search(f"{f}/"))
    reported = {path for path in helpers if path in fixed or path.startswith(homes)}
    return shipped | {path for path in reported if path in roles.rules.tests}, helpers - reported


def _is_named_in(text: str, path: str) -> bool:
    """Whether a text names a module by its path or as it is imported."""
    return bool(re.search(r"\b" + "[./]".join(map(re.escape, _module(path)[-2:])) + r"\b", text)) or (
        posixpath.basename(path) in text
    )


def _opening(path: str, code: str) -> str:
    """The part of some code that can name a file for it to open. A Go program carries those that it embeds."""
    return "".join(re.findall("//go:embed.*", code)) if path.endswith(".go") else without_comments(path, code)


def _module(path: str) -> list[str]:
    *folders, name = posixpath.splitext(path)[0].split("/")
    return folders if folders and (name in ("__init__", "index") or path.endswith(".go")) else [*folders, name]


def _is_for_users(path: str) -> bool:
    return path.endswith((".md", ".mdx", ".rst")) and not re.search("contribut|develop|hacking", path, re.I)


def _top(path: str) -> str:
    return path.rpartition("/")[0].partition("/")[0]
