"""Settles, by running a task's tests with its fix, where they are started and what has to be built for them."""

import posixpath
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from twoarm.repository.git import Repository
from twoarm.repository.trees import changes_between
from twoarm.sandbox.interface import WORKSPACE
from twoarm.toolchains.environment import BuildRequest, TestCommand
from twoarm.toolchains.node.project import dependency_names
from twoarm.toolchains.node.runners import TYPE_TEST
from twoarm.toolchains.node.workspace import TEST_FILE, Line, Workspace
from twoarm.toolchains.reports import TestReport
from twoarm.toolchains.setup.pinning import stated_setup
from twoarm.toolchains.stated.model import StatedCommand

_MOST_STARTS = 3
_ASSERTS_TYPES = re.compile(r"expectTypeOf|assertType|@ts-expect-error")
_MISSING = re.compile(r"Cannot find|Could not (find|locate|resolve)|Failed to (resolve|load)|NOT_FOUND|ENOENT|TS2307")
_NO_PACKAGE = re.compile(r"Cannot find (?:module|package) '([^']+)'")
_AFTER_INSTALL = ("postinstall", "prepare")


class WaysToRun:
    """The ways to run one task's tests."""

    def __init__(self, repository: Repository, request: BuildRequest, stated: StatedCommand | None) -> None:
        """`stated` is how the fixed tree says that its tests run."""
        self._repository, self._request, self._stated = repository, request, stated
        self._workspace = workspace = Workspace(repository, request.fixed)
        self._tests = repository.texts(request.fixed, request.test_files)
        self._starts = {path: workspace.starts(path, text) for path, text in self._tests.items()}
        old = repository.texts(request.base, self._tests)
        self._changed_tests = [path for path, text in self._tests.items() if text != old.get(path)]
        self._added_lines = [line for path, text in self._tests.items() for line in _added(old.get(path, ""), text)]
        self._changed = list(changes_between(request.base, request.fixed))
        scripts = [path for path in self._changed if re.search(r"\.[cm]?[jt]sx?$", path)]
        self._own = list(dict.fromkeys(map(workspace.package_of, [*scripts, *self._tests])))
        # Where packages are hoisted, tests can import one that they do not declare.
        homes = set(map(workspace.package_of, self._tests))
        beside = [path for path in request.fixed if TEST_FILE.fullmatch(path) and workspace.package_of(path) in homes]
        imported = workspace.imported_by("\n".join(repository.texts(request.fixed, beside).values()))
        self._imported = sorted(imported.difference(self._own))
        self._packages = workspace.with_dependencies([*self._own, *self._imported])

    def first(self) -> TestCommand:
        """The likeliest command. Stale products would not fail, so committed ones are built without a try."""
        stale = [folder for folder in self._packages if self._uses_committed_output(folder)]
        has_script = any(self._workspace.test_scripts(starts[0].folder) for starts in self._starts.values())
        start = self._stated_start() if not has_script else None
        return TestCommand(start=start, builds=tuple(self._workspace.builds(stale)), checks_types=self._checks_types())

    def settled(self, run_tests: Callable[[TestCommand], TestReport], may_build: bool) -> TestCommand:
        """The simplest command under which the most tests pass."""
        command = self.first()
        run = run_tests(command)
        silent = self._silent(run)
        others = filter(None, [self._stated_start(), *(line for path in silent[:1] for line in self._starts[path][1:])])
        for start in list(dict.fromkeys(others))[:_MOST_STARTS]:
            if self._silent(run) and start != command.start:
                command, run = _better(run_tests, command, run, command.model_copy(update={"start": start}))
        tried = {command.builds}
        for builds, needs_evidence in self._builds(command.builds) if may_build else ():
            if self._lacks_package(run):
                break
            failures = [run.why_not_passed(test) for test, how in run.outcomes.items() if how in ("failed", "error")]
            is_missing = self._silent(run) or run.unloaded or any(map(_MISSING.search, failures))
            if builds not in tried and (is_missing or (failures and not (needs_evidence or self._new_tests_pass(run)))):
                tried.add(builds)
                command, run = _better(run_tests, command, run, command.model_copy(update={"builds": builds}))
        return command

    def _silent(self, run: TestReport) -> list[str]:
        """The test files of which the runner said nothing."""
        places = {test.partition("::")[0] for test in [*run.outcomes, *run.unloaded]}
        return [path for path in self._tests if path not in places]

    def _lacks_package(self, run: TestReport) -> bool:
        """Whether no test passes, for want of a dependency that could not be installed."""
        declared = set[str]().union(*map(dependency_names, self._workspace.packages.values()))
        missing = _NO_PACKAGE.findall("\n".join(run.unloaded.values()))
        return not run.passed and not (declared - self._workspace.by_name.keys()).isdisjoint(missing)

    def _new_tests_pass(self, run: TestReport) -> bool:
        """Whether the fix adds tests, and they pass. Older ones may want a network, which no build gives."""
        added = "\n".join(self._added_lines)
        new = {test for test in run.outcomes if re.split("::| > ", test)[-1] in added}
        return bool(new) and new <= run.passed

    def _builds(self, certain: Sequence[tuple[str, str]]) -> Iterator[tuple[tuple[Line, ...], bool]]:
        """Ever more of the project to build, and whether that is worth a try only when something is missing."""
        workspace, root = self._workspace, self._request.root
        always = {folder for folder, _ in certain}
        needed = {each for folder in self._own for each in workspace.with_dependencies([folder])[:-1]}
        needed.update(workspace.with_dependencies(self._imported))
        dependencies = {folder for folder in needed if workspace.is_unbuilt(folder)} | always
        for folders in (dependencies, dependencies.union(filter(self._is_not_built_by_script, self._own))):
            yield tuple(workspace.builds(folder for folder in self._packages if folder in folders)), False
        last = workspace.builds(folder for folder in self._packages if folder in always)
        before = [_line(each) for each in self._stated.before if each.is_sure] if self._stated else []
        installed = [line for name in _AFTER_INSTALL for line in workspace.builds([root], [name])]
        for lines in ([*installed, *before], [*installed, *workspace.builds([root])]):
            if any(map(workspace.steps, lines)):
                yield tuple(dict.fromkeys([*lines, *last])), True

    def _is_not_built_by_script(self, folder: str) -> bool:
        workspace = self._workspace
        starts = [lines[0] for lines in self._starts.values() if lines[0].folder == folder]
        done = {step.words for line in starts for step in workspace.steps(line)}
        return any(step.words not in done for line in workspace.builds([folder]) for step in workspace.steps(line))

    def _stated_start(self) -> Line | None:
        """The project's command, if it is one that no package's script holds, as in a Makefile."""
        stated = self._stated
        if not (stated and stated.is_sure) or "package.json" in stated.sources[-1].path:
            return None
        line = _line(stated)
        return line if any(step.runner for step in self._workspace.steps(line)) else None

    def _uses_committed_output(self, folder: str) -> bool:
        """Whether the tests may load files that a package's build writes and that are committed."""
        workspace, tree = self._workspace, self._request.fixed
        if not (outputs := workspace.committed_output(folder)):
            return False
        if any(workspace.package_of(path) != folder for path in self._tests):
            return True
        names = [
            *(f"/{posixpath.basename(each[:-1])}" for each in outputs),
            str(workspace.packages[folder].get("name")),
        ]
        imports = re.compile(rf"""({"|".join(map(re.escape, names))})["'/]|["'][./]+["']""")
        tests = [path for path in tree if TEST_FILE.fullmatch(path) and workspace.package_of(path) == folder]
        return any(map(imports.search, self._repository.texts(tree, tests).values()))

    def _checks_types(self) -> bool:
        """Whether the fix adds tests of types, which Vitest checks in this project. The check takes long."""
        if any(map(TYPE_TEST.fullmatch, self._changed_tests)):
            return True
        folders = {line.folder for starts in self._starts.values() for line in starts}
        workspace = self._workspace
        configs = [path for folder in folders for path in workspace.configs(folder, "vitest")]
        texts = [
            *self._repository.texts(workspace.tree, configs).values(),
            *(str(workspace.packages.get(f)) for f in folders),
        ]
        is_stated = any(re.search(r"\btypecheck: *\{|--typecheck", text) for text in texts)
        return is_stated and any(map(_ASSERTS_TYPES.search, self._added_lines))


def _added(old: str, new: str) -> Iterable[str]:
    return Counter(new.splitlines()) - Counter(old.splitlines())


def _line(command: StatedCommand) -> Line:
    """A variable that the box has keeps its value, which may be the user's."""
    stated = stated_setup(command).variables
    variables = [f"{name}=${{{name}-{shlex.quote(value)}}}" for name, value in stated.items()]
    return Line(command.folder.removeprefix(WORKSPACE).strip("/"), " ".join([*variables, shlex.join(command.words)]))


def _better(
    run_tests: Callable[[TestCommand], TestReport], command: TestCommand, run: TestReport, other: TestCommand
) -> tuple[TestCommand, TestReport]:
    """The other command and its run, if more tests pass under it, or a file that was not even found is."""

    def merit(report: TestReport) -> tuple[int, bool]:
        return len(report.passed), bool(report.outcomes or report.unloaded)

    again = run_tests(other)
    # If none passes either way, the error that is left after a build says more.
    says_more = not run.passed and merit(again) == merit(run) and other.builds != command.builds
    return (other, again) if merit(again) > merit(run) or says_more else (command, run)
