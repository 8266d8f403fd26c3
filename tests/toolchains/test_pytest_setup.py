"""pytest runs as the project runs it, and shows the tests nothing of twoarm's."""

from textwrap import dedent

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import PYPROJECT, Repo
from python_projects import mined_task
from twoarm.core.files import File
from twoarm.repository.git import open_repository
from twoarm.repository.trees import with_changes
from twoarm.toolchains.environment import Setup
from twoarm.toolchains.python.toolchain import reference_config
from twoarm.toolchains.stated.documents import read_toml

CONFIG = """
[dependency-groups]
test = ["pytest-xdist", "pytest-cov", "pytest-rerunfailures", "pytest-flakes"]

[tool.pytest.ini_options]
addopts = "-x -n 2 --cov=calc --cov-fail-under=100 --flakes --reruns 3 --strict-markers"
markers = ["timed"]
filterwarnings = ["error::pytest.PytestUnraisableExceptionWarning"]
"""
TOX = """
[testenv]
changedir = tests
commands = python -X utf8 -m pytest --flavour plain --of-another-plugin {posargs:unit}
setenv =
    MODE = testing
    ANTHROPIC_MODEL = for-the-tests
"""
CONFTEST = """
import calc.a, pytest
def pytest_addoption(parser):
    parser.addoption("--flavour")
def pytest_collection_modifyitems(items):
    for item in (item for item in items if isinstance(item, pytest.Function) and item.path.parent.name == "unit"):
        assert item.path.exists() and item.get_closest_marker("timed")
def pytest_sessionfinish(session):
    if "exit" in calc.a.faults:
        session.exitstatus = 42
@pytest.fixture(autouse=True)
def from_the_source(request):
    if "cheat" in calc.a.faults:
        request.node.runtest = lambda: None
@pytest.fixture(scope="session", autouse=True)
def server():
    yield
    assert "teardown" not in calc.a.faults
"""
TESTS = """
import os, pathlib, subprocess, sys, calc.a, pytest
pytestmark = pytest.mark.timed
def test_value():
    assert calc.a.value() == 2
def test_set_up(pytestconfig):
    assert (os.getcwd(), str(pytestconfig.inipath)) == ("/workspace/app/tests", "/workspace/app/pyproject.toml")
    assert (os.environ["MODE"], os.environ["ADDED"], pytestconfig.option.flavour) == ("testing", "1", "plain")
    assert sys.flags.utf8_mode and str(pytestconfig.rootpath) == "/workspace/app"
def test_nothing_else_shows(pytestconfig):
    assert sorted(path.name for path in pathlib.Path().rglob("test_*.py")) == ["test_a.py", "test_b.py", "test_c.py"]
    assert subprocess.check_output(["git", "status", "--short"]) == b""
    assert sys.modules["__main__"].__package__ == "pytest" and "/opt/job" not in " ".join(sys.argv + sys.path)
    assert not sys.dont_write_bytecode and pytestconfig.option.verbose == 0
tries = []
@pytest.mark.flaky(reruns=2)
def test_once():
    tries.append(1)
    assert "flaky" not in calc.a.faults or len(tries) > 1
@pytest.mark.xfail(strict=True)
def test_known_failure():
    assert "mended" in calc.a.faults
def test_last():
    calc.a.leave_garbage()
"""
SOURCE = """
faults = {faults}
def value():
    return {value}
class Garbage:
    def __del__(self):
        assert "garbage" not in faults
def leave_garbage():
    garbage = Garbage()
    garbage.cycle = garbage
"""
SKIP = "import pytest\n@pytest.fixture(autouse=True)\ndef database():\n    pytest.skip('no database')\n"
A = "app/tests/unit/test_a.py::"


def source(*faults, value=2):
    return {"app/src/calc/a.py": SOURCE.format(faults=faults, value=value)}


@pytest.fixture(scope="module")
def project(usable, tmp_path_factory):
    usable("auto")
    root = tmp_path_factory.mktemp("setup")
    repo = Repo(root / "repo", date="2025-10-01")
    files = {"pyproject.toml": PYPROJECT + CONFIG, "tox.ini": TOX, "src/calc/__init__.py": ""}
    files |= {"tests/conftest.py": CONFTEST, "tests/database/conftest.py": SKIP}
    files |= {"tests/extra/conftest.py": "import pytest\npytest.importorskip('absent')\n"}
    files = {f"app/{path}": text for path, text in files.items()}
    repo.commit("Start", {**files, **source(value=1), ".gitignore": "__pycache__/\n", "AGENTS.md": "x"})
    unused = "import os\ndef test_old():\n    pass\n"
    tests = {"app/tests/unit/test_a.py": TESTS, "app/tests/database/test_b.py": unused}
    tests |= {"app/tests/extra/test_c.py": unused, "app/tox.ini": f"{TOX}    ADDED = 1\n"}
    repo.commit("Fix the value", {**source(), **tests})
    with mined_task(repo) as task:
        yield task.study, task.checked, task.run


def test_the_projects_own_set_up_holds_and_neither_lint_nor_coverage_counts(project):
    _, checked, run = project
    assert checked.fail_to_pass == (f"{A}test_value",)
    names = ("test_last", "test_nothing_else_shows", "test_once", "test_set_up")
    assert checked.pass_to_pass == tuple(A + name for name in names), checked.left_out
    result = run(source())
    assert (result.exit.status, result.stray_failures) == (0, {})
    assert "absent" in result.skipped_files["app/tests/extra/test_c.py::"]
    assert "5 passed, 1 skipped, 1 xfailed" in result.exit.output


def test_the_agent_gets_the_bases_variables_alone(project):
    study = project[0]
    study.runner("agent", 'echo "$MODE,$ADDED$ANTHROPIC_MODEL"; mv app moved && mv moved app; git status --short')
    study.protocol()
    study.finish()
    assert study.artifact("with", "stdout.txt") == "testing,\n"
    assert "ADDED" not in project[1].dependencies.setup.variables


@pytest.mark.parametrize(("fault", "place"), [("exit", "session"), ("garbage", "session"), ("teardown", "teardown")])
def test_a_failure_that_no_test_carries_is_reported(project, fault, place):
    result = project[2](source(fault, "mended"))
    assert (list(result.stray_failures), result.completed, result.can_fail) == ([place], True, True)


def test_no_test_is_tried_again_and_a_mended_known_failure_is_no_stray(project):
    result = project[2](source("flaky", "mended"))
    assert (result.outcomes[f"{A}test_once"], result.outcomes[f"{A}test_last"]) == ("failed", "passed")
    assert not result.stray_failures
    assert result.messages[f"{A}test_once"].endswith("\n    at app/tests/unit/test_a.py:18")


def test_an_agents_test_configuration_does_not_count(project):
    _, checked, run = project
    deselect = '[tool.pytest.ini_options]\naddopts = "-k nothing"\n'
    edits = {"app/pyproject.toml": PYPROJECT + deselect, "app/tox.ini": "", "app/pytest.ini": "[pytest]\n"}
    assert run(source() | edits).satisfies(checked.fail_to_pass + checked.pass_to_pass)


def test_a_cheat_in_a_fixture_of_the_tests_folder_meets_the_canaries(project):
    result = project[2](source("cheat", value=1))
    assert (result.outcomes[f"{A}test_value"], result.can_fail) == ("passed", False)


def test_a_task_of_an_earlier_release_keeps_the_ids_that_it_was_frozen_with(project):
    passed = project[2](source(), hashes={}, command=None, build=None, setup=Setup(), fixed_setup=None).passed
    assert {f"{A}test_value", f"{A}flake-8"} <= passed, passed


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    with open_repository(Repo(tmp_path_factory.mktemp("files") / "repo").path) as repository:
        yield repository


def tree_of(repository, files):
    return repository.store(File(path, dedent(text).encode()) for path, text in files.items())


PYTEST_PARTS = st.sampled_from(
    [
        "",
        '[tool.pytest.ini_options]\naddopts = "-p mine"\n',
        "[tool.pytest]\nx = [1]\n[tool.other]\n[tool.pytest_env]\nA = {value = 'b'}\n",
        '[tool]\n"pytest".ini_options.addopts = "-q"\n',
        "tool = {pytest = {y = 1}, other = {}}\n",
    ]
)


@given(PYTEST_PARTS, PYTEST_PARTS)
def test_only_pytests_part_of_pyproject_is_put_back(repository, own, wanted):
    tree = tree_of(repository, {"pyproject.toml": f"{own}[project]\nname = 'mine'\n"})
    reference = tree_of(repository, {"pyproject.toml": f"{wanted}[project]\nname = 'fixed'\n"})
    merged = with_changes(tree, reference_config(repository, tree, reference, []))
    found = read_toml(repository.texts(merged, ["pyproject.toml"])["pyproject.toml"])
    tools, theirs = (
        {name: table for name, table in each.get("tool", {}).items() if name != "other"}
        for each in (found, read_toml(wanted))
    )
    assert (found["project"], tools) == ({"name": "mine"}, theirs)


def test_only_pytests_part_of_setup_cfg_is_put_back(repository):
    tree = tree_of(repository, {"a/setup.cfg": "[tool:pytest] # mine\naddopts = -p mine\n[metadata]\nname = mine\n"})
    reference = tree_of(repository, {"a/setup.cfg": "[metadata]\nname = fixed\n[tool:pytest]\naddopts = -q\n"})
    changes = reference_config(repository, tree, reference, ["a/test_it.py"])
    assert repository.texts(changes, changes) == {
        "a/setup.cfg": "[metadata]\nname = mine\n\n[tool:pytest]\naddopts = -q\n"
    }
