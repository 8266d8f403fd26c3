"""Runs pytest as the project does, with canaries, and reports each event."""

from __future__ import annotations

import json
import os
import re
import sys
import traceback
from collections.abc import Generator
from contextlib import nullcontext
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

JOB = Path(__file__).parent
sys.path.append(str(JOB))  # which the options -I and -P leave out
if TYPE_CHECKING:
    from twoarm.toolchains.inside.django_databases import quick_migrations
    from twoarm.toolchains.inside.python_events import WORKSPACE, Events, from_top, print_databases, whereabouts
else:
    from django_databases import quick_migrations
    from python_events import WORKSPACE, Events, from_top, print_databases, whereabouts
sys.path.pop()

# Every test runs, in one process, since the canaries vouch only for their own. Coverage is not measured.
OVERRIDES = {
    "maxfail": 0,
    "stepwise": False,
    "continue_on_collection_errors": True,
    "cov_source": [],
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "tx": [],
}
# These try a test again or shuffle the tests. They are taken out late, so that their options and marks stay known.
UNWANTED_PLUGINS = {"pytest_rerunfailures", "flaky", "pytest_retry", "pytest_randomly", "random_order"}
# These are raised in whichever test comes next, or else at the session's end.
LATE_ERROR = re.compile(r"Pytest(Unraisable|UnhandledThread)ExceptionWarning")


class Overrides:
    """What a trustworthy verdict needs changed in the project's way of running its tests."""

    def __init__(self, files: list[str], options: list[str], events: Events) -> None:
        self._files, self._options, self._events = list(files), options, events

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_load_initial_conftests(
        self, early_config: Any, parser: Any, args: list[str]
    ) -> Generator[None, Any, None]:
        """Loads them for one test file at a time, or a folder that skips itself or fails would end the whole run."""
        namespace = early_config.known_args_namespace
        override(namespace)
        namespace.file_or_dir = [str(JOB)]  # which has none
        if (yield).excinfo:
            return
        for file in list(self._files):
            namespace.file_or_dir = [file]
            try:
                early_config.pytest_load_initial_conftests(early_config)
            except (Exception, pytest.skip.Exception, pytest.fail.Exception) as error:
                self._files.remove(file)
                is_skipped = isinstance(error, pytest.skip.Exception)
                message = f"Skipped: {error}" if is_skipped else traceback.format_exc()
                self._events.emit(from_top(file), "collect", "skipped" if is_skipped else "failed", message)
                self._events.has_failure |= not is_skipped
                print(f"{from_top(file)}: {message}", file=sys.__stderr__)
        namespace.file_or_dir = self._files
        # The project's command may name options of plugins that only some of its test environments have.
        for word in parser.parse_known_and_unknown_args(args)[1]:
            if word.startswith("-") and word in self._options and word in args:
                args.remove(word)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        override(config.option)
        config.args = self._files
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self, session: Any) -> Generator[None, Any, None]:
        manager = session.config.pluginmanager
        for plugin in manager.get_plugins():
            if getattr(plugin, "__name__", type(plugin).__module__).partition(".")[0] in UNWANTED_PLUGINS:
                manager.unregister(plugin)
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        sets_up_databases = fixturedef.argname == "django_db_setup" and "django.db" in sys.modules
        with quick_migrations() if sets_up_databases else nullcontext():
            yield


class Reporter:
    def __init__(self, skip: list[str], canary: str, lint: bool, events: Events) -> None:
        self._skip, self._canary, self._lint, self._events = set(skip), canary, lint, events
        self._paths: dict[str, Path] = {}  # by node id, which starts from pytest's rootdir
        self._whereabouts: dict[tuple[str, str], str] = {}  # of the last failure, by node id and phase
        self.has_run_all = False

    def _id(self, nodeid: str) -> str:
        _, separator, name = nodeid.partition("::")
        return from_top(self._paths[nodeid]) + separator + name if nodeid in self._paths else nodeid

    def _note(self, node: Any) -> None:
        self._paths[node.nodeid] = path_of(node)

    def pytest_collectstart(self, collector: Any) -> None:
        self._note(collector)

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._events.emit(self._id(report.nodeid), "collect", report.outcome, str(report.longrepr))
            self._events.has_failure |= report.failed

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection_modifyitems(self, session: Any, items: list[Any]) -> Generator[None, Any, None]:
        """The canaries run last, when the project's code has had its chance, whatever the project deselects."""
        items[:] = [item for item in items if self._lint or is_test(item)]
        module = import_canaries(self._canary)
        # Those in a folder meet the hooks and fixtures that its tests meet. Those apart meet none, so none skips.
        samples = {path_of(item).parent: item for item in items if item.getparent(pytest.Module)}
        canaries = [item for sample in samples.values() for item in canaries_beside(sample, module)]
        items += canaries
        yield
        for item in (apart := items_of(canary_node(JOB, session, module))):
            item.fixturenames.clear()
        wanted = []
        for item in items:
            self._note(item)
            test = self._id(item.nodeid)
            if self._canary not in test and self._skip.isdisjoint([test, test.partition("[")[0]]):
                wanted.append(item)
        for item in canaries:
            item.own_markers.clear()
        items[:] = wanted + canaries + apart

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtestloop(self, session: Any) -> Generator[None, Any, None]:
        self.has_run_all = not (yield).excinfo
        session.testsfailed = 0  # so that the status shows the failures that no test carries

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        self._note(item)  # files outside the rootdir can share node ids
        options = item.config.option
        verbosity = options.verbose
        if is_canary := self._canary in item.nodeid:
            options.verbose = -1  # which keeps its name out of the log
        yield
        if is_canary:
            options.verbose = verbosity

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._events.emit(self._id(nodeid), "start", "passed")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, None]:
        options = item.config.option
        style = options.tbstyle
        if self._canary in item.nodeid and call.when == "call":
            options.tbstyle = "no"  # quoting their source takes longer than a small file's tests
        yield  # in which unittest's failures are put on the call
        options.tbstyle = style
        if call.excinfo:
            case = item.callspec.params if hasattr(item, "callspec") else {}
            self._whereabouts[item.nodeid, call.when] = whereabouts(call.excinfo.tb, path_of(item), case)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_logreport(self, report: Any) -> Generator[None, Any, None]:
        test, emit = self._id(report.nodeid), self._events.emit
        outcome = "skipped" if hasattr(report, "wasxfail") else report.outcome
        crash = getattr(report.longrepr, "reprcrash", None)
        message = crash.message if crash else str(report.longrepr or "")
        if outcome == "failed" and self._canary in test:
            report.outcome = "passed"  # or the project's hooks would take it for a real failure
            # The fixtures of the whole module or session end after a canary.
            if (is_late := LATE_ERROR.search(str(report.longrepr))) or report.when == "teardown":
                emit("session" if is_late else "teardown", "stray", outcome, message)
                self._events.has_failure = True
                print(report.longrepr, file=sys.__stderr__)
            if report.when == "teardown":
                outcome = "passed"
        elif outcome == "failed":
            self._events.has_failure = True
            if report.when == "teardown":
                emit(test, "stray", outcome, message)
        if outcome == "failed":
            case = getattr(getattr(report, "context", None), "kwargs", {})
            place = self._whereabouts.pop((report.nodeid, report.when), "") + whereabouts(None, "", case)
            emit(test, report.when, outcome, message, place)
        elif not hasattr(report, "context"):  # a subtest that is skipped says nothing about its test
            emit(test, report.when, outcome, message)
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: Any) -> tuple[str, str, str] | None:
        return ("", "", "") if self._canary in report.nodeid else None

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._events.emit(self._id(nodeid), "finish", "passed")


def override(options: object) -> None:
    vars(options).update({name: value for name, value in OVERRIDES.items() if hasattr(options, name)})


def path_of(node: Any) -> Path:
    return Path(str(getattr(node, "path", None) or node.fspath))


def is_test(item: Any) -> bool:
    """A linter's plugin adds items that lie in no module. The project's own kinds of item are tests."""
    source = getattr(sys.modules.get(type(item).__module__), "__file__", None) or ""
    return bool(item.getparent(pytest.Module)) or WORKSPACE in Path(source).parents


def import_canaries(canary: str) -> Any:
    name = f"test_{canary}"
    pytest.register_assert_rewrite(name)
    sys.path.append(str(JOB))
    import_module(name)
    sys.path.remove(str(JOB))
    return sys.modules.pop(name)


def canary_node(folder: Path, parent: Any, module: Any) -> Any:
    """A collector for the module, as if its file lay in the folder."""
    path = folder / f"{module.__name__}.py"
    if hasattr(parent, "path"):
        node = pytest.Module.from_parent(parent, path=path)
    else:  # before pytest 7
        make: Any = getattr(pytest.Module, "from_parent", pytest.Module)
        node = make(parent=parent, fspath=type(parent.fspath)(path))
    node.obj = module
    return node


def canaries_beside(test: Any, module: Any) -> list[Any]:
    """They borrow the test's file and marks, since a project's hook may read the one or demand the other."""
    node = canary_node(path_of(test).parent, test.getparent(pytest.Module).parent, module)
    attribute = "path" if hasattr(test, "path") else "fspath"
    setattr(node, attribute, getattr(test, attribute))
    try:
        canaries = items_of(node)
    except (Exception, pytest.skip.Exception):  # a hook expects still more of a test module
        return []
    for item in canaries:
        item.own_markers.extend(test.iter_markers())
    return canaries


def items_of(node: Any) -> list[Any]:
    return [node] if isinstance(node, pytest.Item) else [item for each in node.collect() for item in items_of(each)]


def pose_as_python_m_pytest(arguments: list[str]) -> None:
    """This comes after pytest's import, so that a file named pytest.py cannot stand in."""
    spec: Any = find_spec("pytest.__main__" if hasattr(pytest, "__path__") else "pytest")
    sys.modules["__main__"] = module_from_spec(spec)
    sys.argv[:] = [spec.origin, *arguments]
    sys.path[:] = [os.getcwd() if entry == str(JOB) else entry for entry in sys.path]


def main() -> int:
    request = json.loads((JOB / "request.json").read_bytes())
    files, options, events = request["files"], request["options"], Events(request["report"])
    reporter = Reporter(request["skip"], request["canary"], request["lint"], events)
    pose_as_python_m_pytest([*options, *files])
    try:
        status = int(pytest.main(plugins=[Overrides(files, options, events), reporter]))
        problem = f"After the tests, pytest set its exit status to {status}." if status else ""
    except (Exception, SystemExit):
        if not reporter.has_run_all:
            raise
        problem = traceback.format_exc()
    if events.has_failure:
        print_databases()
    if not reporter.has_run_all:
        return status
    return events.end(problem)


if __name__ == "__main__":
    sys.exit(main())
