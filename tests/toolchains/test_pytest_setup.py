"""pytest runs as the project runs it, and shows the tests nothing of twoarm's."""

import json
from dataclasses import replace
from textwrap import dedent

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import PYPROJECT, Repo, StudyFolder
from twoarm.core.files import File
from twoarm.core.work import Progress
from twoarm.protocol.experiment import load_instance
from twoarm.repository.git import open_repository
from twoarm.repository.trees import with_changes
from twoarm.sandbox.interface import Resources
from twoarm.scoring.hidden_tests import HiddenTests
from twoarm.study.context import open_context
from twoarm.study.study import BuiltInPatterns, Study
from twoarm.study.tasks import TaskStore
from twoarm.toolchains.python.commands import SCRATCH, find_command
from twoarm.toolchains.python.requirements import read_toml
from twoarm.toolchains.python.toolchain import reference_config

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
    study = StudyFolder.of(repo, root / "study")
    study.run("mine", "--rev", "main~1..main")
    with open_context(Study(study.path), Progress()) as context:
        store, repository = TaskStore(context.study), context.repository
        (task,) = store.accepted()
        rules = context.study.projects[0].path_rules(BuiltInPatterns())
        instance = load_instance(store, task, task.validation, rules)
        base = instance.base_in(repository)
        reference = repository.apply(base, instance.reference_patch)

        def run(files, **changed):
            environment = replace(
                instance.environment, dependencies=instance.environment.dependencies.model_copy(update=changed)
            )
            changes = repository.store(File(path, text.encode()) for path, text in files.items())
            hidden = HiddenTests(context.environments, environment, rules, base, reference, task.validation.test_files)
            return hidden.run(changes, Resources(), 120)

        yield study, task.validation, run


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
    assert "ADDED" not in json.dumps(project[1].dependencies.variables)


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
    passed = project[2](source(), hashes={}, command=None, variables={}).passed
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


TOX_INI = """
    [tox]
    envlist = lint, py{39,312}-{sqlite,postgres}
    [base]
    setenv = SHARED = 100%
    [testenv]
    setenv =
        {[base]setenv}
        file|{toxinidir}/.env
        sqlite: DB = sqlite:///{envtmpdir}/db
        postgres,py39: DB = other
        !postgres: PYTHONPATH = {toxinidir}{/}lib{:}{env:PYTHONPATH:}
        SECRET = {env:TEST_MODEL_KEY:none}
        UNSURE = {distshare}
    commands =
        pip install pytest
        {env:RUN:coverage run -m} pytest -m "not slow" \\
            {posargs:{env:DEFAULT:tests}}
    [testenv:lint]
    setenv = LINT = 1
"""
TOX_TOML = """
    [env_run_base]
    set_env = {A = "{tox_root}/a", B = {replace = "env", name = "B", default = "b"}}
    change_dir = "tests"
    commands = [["pytest", "--basetemp={env_tmp_dir}", {replace = "posargs", default = ["-q"], extend = true}]]
"""
HATCH = """
    [tool.hatch.envs.default]
    env-vars = {A = "{root}/a"}
    scripts = {test = "B=b pytest -W error {args:tests} && echo done"}
"""
NOX = """
    import nox
    @nox.session
    def tests(session):
        session.env["A"] = "a"
        session.install("pytest")
        session.run("pytest", "-q", *session.posargs, env={"B": "b", "C": compute()})
"""
MAKEFILE = """
RUN ?= uv run
export A := $(CURDIR)/a
lint:
\tpytest --flake8
test: lint
\t@cd tests && B=b $(RUN) pytest -q
"""
JUSTFILE = """
    export A := "a"
    runner := 'uv run'
    test-all:
        pytest --all
    test *args="-q": lint
        @B=b {{ runner }} pytest {{args}}
"""
PDM = """
    [tool.pdm.scripts]
    _.env_file = ".env"
    test = {cmd = ["pytest", "-k", "a b", "{args:tests}"], env = {B = "b"}, working_dir = "tests"}
"""
POE = """
    [tool.poe]
    env = {A = "a", B.default = "b"}
    tasks = {test = "pytest --mode ${A}"}
"""
SCRIPT = """
    #!/bin/sh -e
    export PREFIX=""  # it's empty in CI
    if [ -d venv ]; then
        export PREFIX=venv/bin/ MAYBE=1
    fi
    export PYTHONPATH="$(pwd)/lib:$PYTHONPATH" NOW=$(date)
    ${PREFIX}coverage run -m pytest --level ${LEVEL:-1} "$@"
"""
WORKFLOW = """
    on: [pull_request]
    env: {A: a, "B=;": b, TOKEN: "${{ secrets.TOKEN }}"}
    jobs:
      database: {services: {db: {}}, steps: [{run: pytest --db}]}
      windows: {runs-on: windows-latest, steps: [{run: pytest --windows}]}
      examples: {steps: [{run: pytest -x, working-directory: examples}, {run: cd tests && pytest -s}]}
      unit:
        runs-on: ${{ matrix.os }}
        steps:
          - run: pip install pytest
          - run: python -m pytest -q -m "not slow"
            env: {B: "${{ github.workspace }}/b"}
"""
CI = {".github/workflows/ci.yml": WORKFLOW}


@pytest.mark.parametrize(
    ("files", "folder", "options", "variables"),
    [
        (
            {"tox.ini": TOX_INI, ".env": "# Local\nFILE=f\n"},
            None,
            ("-m", "not slow", "tests"),
            {
                "SHARED": "100%",
                "FILE": "f",
                "DB": f"sqlite:///{SCRATCH}/db",
                "PYTHONPATH": "/workspace/lib:",
                "SECRET": "none",
            },
        ),
        ({"tox.ini": "[testenv]\nsetenv = A=a\ncommands = python -m unittest"}, None, (), {"A": "a"}),
        ({"tox.ini": "[testenv]\ncommands =\n pytest -q -m a\n pytest -m 'not a'"}, None, ("-q",), {}),
        ({"Makefile": "test:\n\tA=a uv run --with pytest pytest -q -m a\n\tpytest -m b\n"}, None, ("-q",), {"A": "a"}),
        ({"tox.toml": TOX_TOML}, "/workspace/tests", (f"--basetemp={SCRATCH}", "-q"), {"A": "/workspace/a", "B": "b"}),
        ({"pyproject.toml": HATCH}, None, ("-W", "error", "tests"), {"A": "/workspace/a", "B": "b"}),
        ({"noxfile.py": NOX}, None, ("-q",), {"A": "a", "B": "b"}),
        ({"Makefile": MAKEFILE}, "/workspace/tests", ("-q",), {"A": "/workspace/a", "B": "b"}),
        ({"Makefile": "test:\n\tA=a pytest -n $(shell nproc)\n", "noxfile.py": "def ("}, None, (), {"A": "a"}),
        ({"Makefile": "test:\n\texport A=a && pytest\n", **CI}, None, (), {"A": "a"}),
        ({"justfile": JUSTFILE}, None, ("-q",), {"A": "a", "B": "b"}),
        ({"pyproject.toml": PDM, ".env": "A='a'\n"}, "/workspace/tests", ("-k", "a b", "tests"), {"A": "a", "B": "b"}),
        ({"pyproject.toml": POE}, None, ("--mode", "a"), {"A": "a", "B": "b"}),
        ({"scripts/test": SCRIPT}, None, ("--level", "1"), {"PREFIX": "", "PYTHONPATH": "/workspace/lib:"}),
        (CI, None, ("-q",), {"A": "a", "B": "/workspace/b"}),
    ],
)
def test_the_test_command_is_read_from_task_runners(repository, files, folder, options, variables):
    command = find_command(repository, tree_of(repository, {**files, "tests/test_a.py": ""}), "", "3.12.1")
    assert (command.folder, command.options, command.variables) == (folder, options, variables)
