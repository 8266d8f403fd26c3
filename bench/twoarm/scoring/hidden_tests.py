"""Runs a task's hidden tests on a change. Validation and trials both come through here."""

import posixpath
from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import replace

from twoarm.repository.git import GitError
from twoarm.repository.patterns import PathSet
from twoarm.repository.trees import Blob, Changes, Tree, changes_between, with_changes
from twoarm.sandbox.interface import Resources
from twoarm.scoring.paths import PathRules
from twoarm.toolchains.environment import Environment
from twoarm.toolchains.imports import Imports, reached
from twoarm.toolchains.interface import Builds, TestRequest
from twoarm.toolchains.manager import Environments
from twoarm.toolchains.test_files import CODE, LOADED_UNASKED
from twoarm.toolchains.test_run import TestRun, new_canary, run_tests


class HiddenTests:
    """One task's hidden tests, ready to run on any change to its base."""

    def __init__(
        self,
        environments: Environments,
        environment: Environment,
        rules: PathRules,
        base: Tree,
        reference: Tree,
        test_files: Sequence[str],
        builds: Builds = "of_base",
    ) -> None:
        self._builds: Builds = builds
        self._always_rebuilds = False
        self._environments = environments
        self._environment = environment
        self._rules = rules
        self._base = base
        self._test_files = test_files
        self.reference_fix = changes_between(base, reference)
        self._reference = reference
        self._put_back = {
            path: reference.get(path) for path in {*base, *reference} if path in rules.tests or _steers_checkout(path)
        }

    def request(self, changes: Changes, skip: Collection[str] = ()) -> TestRequest:
        """What to test: the base, plus the change, with the reference's tests. It is the same for every arm."""
        scored = {
            path: blob for path, blob in changes.items() if self._rules.is_scored(path) and not _steers_checkout(path)
        }
        tree = with_changes(with_changes(self._base, scored | self._new_source(changes, scored)), self._put_back)
        toolchain = self._environments.toolchain_of(self._environment)
        tree = with_changes(tree, toolchain.put_back(self._environment, tree, self._reference, self._test_files))
        return TestRequest(
            self._environment, tree, self._test_files, new_canary(), skip, self._builds, self._always_rebuilds
        )

    def _new_source(self, changes: Changes, scored: Changes) -> dict[str, Blob | None]:
        """The change's new files that are named like tests, but lie beside source and are imported by its own."""
        new = {path for path, blob in changes.items() if blob and path in self._rules.tests}
        new = {path for path in new - self._put_back.keys() if path not in LOADED_UNASKED and CODE.fullmatch(path)}
        if not new:
            return {}
        tree = with_changes(self._base, changes)
        source = (path for path in self._reference if self._rules.is_counted(path) and CODE.fullmatch(path))
        folders = set(map(posixpath.dirname, source))
        new = {path for path in new if posixpath.dirname(path) in folders}
        code = self._environments.repository.texts(tree, filter(CODE.fullmatch, [*scored, *new])) if new else {}
        imports = Imports(tree, self._rules.tests)
        used = reached(code.keys() - new, lambda path: imports.of(path, code[path]) & new)
        return {path: changes[path] for path in used & new}

    def untested(self, changes: Changes) -> list[str]:
        """The changed files of the build, which are put back, or whose products are still the base's."""
        tree, toolchain = self.request(changes).tree, self._environments.toolchain_of(self._environment)
        return [
            path
            for path in sorted(filter(self._rules.is_counted, changes))
            if tree.get(path) != changes[path]
            or (posixpath.basename(path) in toolchain.read_by_build and not self._environment.dependencies.build)
            or self._environment.is_stale_after(path)
        ]

    def with_build_files_of(self, changes: Changes) -> "HiddenTests | None":
        """The same tests, with a change's edits to a custom toolchain's build files, if they fit the reference's."""
        custom, repository = self._environment.dependencies.custom, self._environments.repository
        build_files = PathSet(custom.build_files if custom else ())
        edits = {path: blob for path, blob in changes.items() if path in build_files and self._rules.is_scored(path)}
        if not edits:
            return None
        try:
            reference = repository.apply(self._reference, repository.diff(self._base, edits))
        except GitError:
            return None
        return HiddenTests(
            self._environments, self._environment, self._rules, self._base, reference, self._test_files, self._builds
        )

    def new_files_of(self, changes: Changes) -> Changes:
        return {path: blob for path, blob in changes.items() if path not in self._base}

    def always_rebuilding(self) -> "HiddenTests":
        """The same tests, for which the project is built again whatever the change."""
        tests = copy(self)
        tests._always_rebuilds = True
        return tests

    def paths_put_back(self) -> set[str]:
        """The paths that are tested as the reference has them, whatever a change does to them."""
        toolchain = self._environments.toolchain_of(self._environment)
        return {*self._put_back, *toolchain.put_back(self._environment, self._base, self._reference, self._test_files)}

    def run(
        self,
        changes: Changes,
        resources: Resources,
        seconds: float,
        hash_seed: int = 0,
        skip: Collection[str] = (),
        stall_seconds: float | None = None,
        is_fresh: bool = False,
    ) -> TestRun:
        request = replace(self.request(changes, skip), stall_seconds=stall_seconds, is_fresh=is_fresh)
        return run_tests(self._environments, request, resources, seconds, hash_seed)

    def unstable_among(self, tests: Collection[str], passes: int, resources: Resources, seconds: float) -> set[str]:
        """Makes up the later passes that validation spared these pass-to-pass tests. Returns those that fail one."""
        unstable: set[str] = set()
        for seed in range(1, passes) if tests else ():
            for changes in (self.reference_fix, {}):
                run = self.run(changes, resources, seconds, seed)
                if run.exit.was_disturbed:
                    run = self.run(changes, resources, seconds, seed)
                if run.exit.was_disturbed:  # a failure would be the machine's, and must excuse no regression
                    continue
                # The bug may hang or crash the run on the base, which says nothing of the tests that it cuts off.
                unstable |= set(tests) - run.passed if run.completed else set(tests).intersection(run.failed)
        return unstable


def _steers_checkout(path: str) -> bool:
    """Whether the file could change the tests' own bytes as they are checked out."""
    return posixpath.basename(path) == ".gitattributes"
