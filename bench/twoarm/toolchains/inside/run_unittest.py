"""Runs a project's own program for unittest's cases, such as manage.py, on the task's test files and with canaries.

The program still makes its settings, its databases and its runner. Only the choice of tests is taken from it.
"""

# ruff: noqa: PT009, PT027
from __future__ import annotations

import json
import os
import re
import runpy
import sys
import traceback
import unittest
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

JOB = Path(__file__).parent
sys.path.append(str(JOB))  # which the options -I and -P leave out
if TYPE_CHECKING:
    from twoarm.toolchains.inside.django_databases import quick_migrations
    from twoarm.toolchains.inside.python_events import WORKSPACE, Events, from_top, print_databases, whereabouts
else:
    from django_databases import quick_migrations
    from python_events import WORKSPACE, Events, from_top, print_databases, whereabouts
sys.path.pop()

# How unittest names an error in the fixture of a class or a module.
FIXTURE = re.compile(r"(setUp|tearDown)\w+ \((.*)\)")
OUTCOMES = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
}


class Run:
    """Puts the task's tests in the place of those that the program would load, and reports on them."""

    def __init__(self, files: list[str], skip: list[str], canary: str, events: Events) -> None:
        self._files, self._skip, self._canary, self._events = files, set(skip), canary, events
        self._is_built_by_django = False
        self._tests: list[Any] = []
        self._with_passed_subtest = None
        self.is_running = self.has_run_all = False

    def install(self) -> None:
        """Comes before the project is on the path, so that none of its files can stand in for these modules."""
        self._intercept(unittest.TestSuite, "run", self._run)
        self._intercept(unittest.TestLoader, "discover", self._discover)
        with suppress(ImportError):
            runner = import_module("django.test.runner").DiscoverRunner
            self._intercept(runner, "build_suite", self._build_suite)
            self._intercept(runner, "setup_databases", set_up_databases)

    def _intercept(self, owner: type, name: str, ours: Callable[..., Any]) -> None:
        theirs = getattr(owner, name)

        def method(*arguments: Any, **options: Any) -> Any:
            # Tests may load and run suites of their own.
            return theirs(*arguments, **options) if self.is_running else ours(theirs, *arguments, **options)

        setattr(owner, name, method)

    @cached_property
    def _modules(self) -> list[ModuleType]:
        """Those of the test files that load."""
        modules = []
        for file in self._files:
            try:
                modules.append(import_module(module_name(Path(file))))
            except unittest.SkipTest as reason:
                self._events.emit(from_top(file), "collect", "skipped", f"Skipped: {reason}")
            except Exception:
                self._events.emit(from_top(file), "collect", "failed", traceback.format_exc())
                self._events.has_failure = True
                traceback.print_exc()
        return modules

    def _load(self, loader: unittest.TestLoader) -> unittest.TestSuite:
        return unittest.TestSuite(map(loader.loadTestsFromModule, self._modules))

    def _discover(self, _: Any, loader: Any, start_dir: str, pattern: str = "", top_level_dir: Any = None) -> Any:
        if os.path.isdir(top := top_level_dir or start_dir):
            sys.path.insert(0, os.path.abspath(top))
        return self._load(loader)

    def _build_suite(self, build: Callable[..., Any], runner: Any, *_: Any, **__: Any) -> Any:
        # Every test runs, in one process, since the canaries vouch only for their own.
        vars(runner).update(parallel=0, shuffle=False, failfast=False, interactive=False)
        # With no label at all, Django would search the project.
        labels = [module.__name__ for module in self._modules] or ["python_events"]
        self._is_built_by_django = self.is_running = True
        try:
            return build(runner, labels)
        finally:
            self.is_running = False

    def _run(self, run: Callable[..., Any], suite: Any, result: Any, debug: bool = False) -> Any:
        if self.has_run_all:  # the program has a further suite
            return result
        self.is_running = True
        suite = suite if self._is_built_by_django else self._load(unittest.TestLoader())
        self._tests = list(self._pruned(suite))
        self._listen_to(result)
        result.failfast = False
        run(unittest.TestSuite([suite, *canaries(self._canary, self._tests)]), result)
        self.has_run_all, self.is_running = not result.shouldStop, False
        return result

    def _pruned(self, suite: Any) -> Iterator[Any]:
        """Takes out the tests to skip, and gives the rest. A suite may be of the project's own class, so each stays."""
        # A doctest lies in the source, which is the agent's to change.
        kept = (each for each in suite if type(each).__module__ != "doctest")
        suite._tests = [each for each in kept if is_suite(each) or self._id(each) not in self._skip]
        for each in suite:
            yield from self._pruned(each) if is_suite(each) else [each]

    def _id(self, test: Any) -> str:
        kind = type(test)
        is_plain = test.id() == f"{kind.__module__}.{kind.__qualname__}.{test._testMethodName}"
        name = f"{kind.__name__}::{test._testMethodName}" if is_plain else test.id()
        return f"{from_top(file_of(kind)) if is_own(kind) else kind.__module__}::{name}"

    def _listen_to(self, result: Any) -> None:
        def listen(name: str) -> None:
            theirs = getattr(result, name)

            def method(test: Any, *details: Any) -> None:
                self._report(name, test, *details)
                if self._canary not in test.id():  # or the program would take it for a real failure
                    theirs(test, *details)

            setattr(result, name, method)

        for name in ("startTest", "stopTest", "addSubTest", *OUTCOMES):
            listen(name)

    def _report(self, event: str, test: Any, *details: Any) -> None:
        if event in ("startTest", "stopTest"):
            self._events.emit(self._id(test), "start" if event == "startTest" else "finish", "passed")
        elif event == "addSubTest":
            if details[1]:
                self._outcome(test, "call", "failed", details[1], details[0].params)
            elif test is not self._with_passed_subtest:  # once another is skipped, unittest reports no success
                self._with_passed_subtest = test
                self._outcome(test, "call", "passed", "", {})
        elif isinstance(test, unittest.TestCase):
            if not hasattr(test, "test_case"):  # a subtest that is skipped says nothing about its test
                self._outcome(test, "call", OUTCOMES[event], details[0] if details else "", {})
        elif fixture := FIXTURE.fullmatch(test.id()):
            self._fixture_ended(fixture[1], fixture[2], OUTCOMES[event], details[0])

    def _fixture_ended(self, phase: str, owner: str, outcome: str, cause: Any) -> None:
        if self._canary in owner:
            return
        if phase == "tearDown":
            self._events.emit(owner, "stray", "failed", message_of(cause))
            self._events.has_failure = True
            return
        for test in self._tests:
            if owner in (type(test).__module__, f"{type(test).__module__}.{type(test).__qualname__}"):
                self._events.emit(self._id(test), "start", "passed")
                self._outcome(test, "setup", outcome, cause, {})
                self._events.emit(self._id(test), "finish", "passed")

    def _outcome(self, test: Any, phase: str, outcome: str, cause: Any, case: Any) -> None:
        place = whereabouts(cause[2], file_of(type(test)), case) if isinstance(cause, tuple) else ""
        self._events.emit(self._id(test), phase, outcome, message_of(cause), place)
        self._events.has_failure |= outcome == "failed" and self._canary not in test.id()


def set_up_databases(set_up: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    with quick_migrations():
        return set_up(*arguments, **options)


def is_suite(test: object) -> bool:
    return isinstance(test, unittest.BaseTestSuite)


def file_of(kind: type) -> str:
    path = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return os.path.abspath(path) if path else ""


def is_own(kind: type) -> bool:
    return file_of(kind).startswith(f"{WORKSPACE}/")


def message_of(cause: Any) -> str:
    """Of an exception's details, or the reason for a skip."""
    return "".join(traceback.format_exception_only(*cause[:2])).strip() if isinstance(cause, tuple) else str(cause)


def module_name(file: Path) -> str:
    """The name under which the program would import a file. Django refuses a model that is loaded under a second."""

    def from_folder(top: Path) -> str:
        return ".".join(file.relative_to(top).with_suffix("").parts)

    def likelihood(top: Path) -> tuple[bool, bool, int]:
        package = from_folder(top).partition(".")[0]
        is_loaded = str(top / package) in map(os.path.abspath, getattr(sys.modules.get(package), "__path__", ()))
        return is_loaded, not (top / "__init__.py").exists(), len(top.parts)

    tops = [folder for folder in map(Path, map(os.path.abspath, sys.path)) if folder in file.parents]
    if not (tops := [top for top in tops if "." not in "".join(file.parent.relative_to(top).parts)]):
        tops = [next(folder for folder in file.parents if not (folder / "__init__.py").exists())]
        sys.path.insert(0, str(tops[0]))
    return from_folder(max(tops, key=likelihood))


def canaries(name: str, tests: list[Any]) -> Iterator[unittest.TestSuite]:
    """Tests that have to fail, of each library's class that the real tests are of. They run after those."""

    def test_1(self: unittest.TestCase) -> None:
        self.assertEqual(name, "")

    def test_2(self: unittest.TestCase) -> None:
        self.assertTrue("")

    def test_3(self: unittest.TestCase) -> None:
        with self.assertRaises(KeyError):
            pass

    def test_4(self: unittest.TestCase) -> None:
        with self.subTest():
            raise KeyError(name)

    members = {each.__name__: each for each in (test_1, test_2, test_3, test_4)}
    bases = dict.fromkeys([unittest.TestCase, *(library_class(type(test)) for test in tests)])
    for number, base in enumerate(bases):
        kind = type(f"Test{name}{number}", (base,), {**members, "__module__": name, "databases": set()})
        with suppress(Exception):  # it may take other arguments
            yield unittest.TestSuite([kind(method) for method in members if kind(method).id()])


def library_class(kind: type) -> type:
    return next(each for each in kind.__mro__ if issubclass(each, unittest.TestCase) and not is_own(each))


def start(program: list[str], options: list[str]) -> None:
    """Runs a script or `-m MODULE` as Python would."""
    is_module = program[0] == "-m"
    home = os.getcwd() if is_module else os.path.dirname(os.path.abspath(program[0]))
    sys.path[:] = [home if entry == str(JOB) else entry for entry in sys.path]
    sys.argv[:] = [program[-1], *options]
    if is_module:
        runpy.run_module(program[1], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(os.path.abspath(program[0]), run_name="__main__")


def labels_for(program: list[str], files: list[str]) -> list[str]:
    """The test modules, for a script that lies above them and takes a list: it may set up only what they need."""
    script = Path(program[0]).absolute()
    if not (script.is_file() and re.search(rb"""nargs=["']\*""", script.read_bytes())):
        return []
    inside = [Path(file) for file in files if script.parent in Path(file).parents]
    return [".".join(file.relative_to(script.parent).with_suffix("").parts) for file in inside]


def main() -> int:
    request = json.loads((JOB / "request.json").read_bytes())
    files, program, events = request["files"], request["program"], Events(request["report"])
    run, problem = Run(files, request["skip"], request["canary"], events), ""
    run.install()
    try:
        start(program, [*request["options"], *labels_for(program, files)])
    except (Exception, SystemExit) as error:
        if not run.has_run_all:
            print_databases()
            raise
        if not isinstance(error, SystemExit):
            problem = traceback.format_exc()
        elif error.code and not events.has_failure:
            problem = f"After the tests, {program[-1]} ended with status {error.code}."
    if not run.has_run_all:
        print(f"{program[-1]} did not run the tests to their end, or ran them in another process.", file=sys.stderr)
        return 2
    return events.end(problem)


if __name__ == "__main__":
    sys.exit(main())
