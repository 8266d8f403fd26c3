"""What a Python project leaves open: extras and groups, packages that do not build, and the way to run its tests."""

import socket
from dataclasses import replace
from textwrap import dedent

import pytest

from helpers import PYPROJECT, Repo, calc_repo
from python_projects import mine_newest
from twoarm.core.files import File
from twoarm.repository.git import open_repository
from twoarm.toolchains.environment import BuildRequest, TestCommand
from twoarm.toolchains.installer import BuildError
from twoarm.toolchains.python.choices import Choices, Try, settle
from twoarm.toolchains.python.commands import Way, Ways
from twoarm.toolchains.python.mends import Mender, with_build_needs
from twoarm.toolchains.python.requirements import is_in
from twoarm.toolchains.registry import detect
from twoarm.toolchains.stated.reader import read_stated
from twoarm.toolchains.test_run import TestRun

LISTS = """
[project.optional-dependencies]
colour = ["colorama"]
all = ["calc[colour]", "tabulate"]
table = ["tabulate"]
[dependency-groups]
formats = ["PyYAML"]
tooling = ["six"{}]
[tool.uv]
default-groups = ["tooling"]
"""
TESTS = """
import importlib.util, colorama, pytest, calc.a
def test_value():
    pytest.importorskip("yaml")
    assert calc.a.value() == 2
def test_only_what_is_needed():
    assert [bool(importlib.util.find_spec(name)) for name in ("six", "mdurl", "tabulate")] == [True, True, False]
"""


def test_the_tests_get_the_extras_that_they_import_and_only_they_get_what_the_fix_adds(usable, tmp_path):
    usable("auto")
    repo = calc_repo(tmp_path / "repo", {"pyproject.toml": PYPROJECT + LISTS.format(""), "AGENTS.md": "x"})
    repo.bug_and_fix("a", TESTS, extra={"pyproject.toml": PYPROJECT + LISTS.format(', "mdurl"')})
    study, checked = mine_newest(repo)
    assert (checked.fail_to_pass, len(checked.pass_to_pass)) == (("tests/test_a.py::test_value",), 1)
    script = """
        python -c 'import colorama, six, yaml' && find /opt/env/ /opt/project -iname '*mdurl*' && echo done
        sed -i s/1/2/ src/calc/a.py
    """
    study.runner("agent", script)
    study.protocol()
    assert [row["resolved"] for row in study.finish()] == ["1", "1"]
    assert study.artifact("with", "stdout.txt") == "done\n"


@pytest.fixture
def closed_port():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield closed.getsockname()[1]


def test_a_package_that_cannot_be_had_is_left_out_and_a_refused_connection_brings_redis(
    usable, tmp_path, closed_port, monkeypatch
):
    usable("auto")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    # This release has no wheel, and its build is written for Python 2.
    # The project is a workspace's member, and only the workspace lists what its tests need.
    repo = Repo(tmp_path / "repo")
    address = f"http://127.0.0.1:{closed_port}"
    elsewhere = [f"forked @ git+{address}/forked.git", f"packed @ {address}/packed.zip"]
    files = {"requirements-dev.txt": "MySQL-python==1.2.5\nredis\n", "member/pyproject.toml": PYPROJECT}
    files |= {"member/requirements.txt": elsewhere[0], "member/requirements-dev.txt": elsewhere[1]}
    repo.commit("Start", {**files, "member/src/calc/__init__.py": "value = 1\n"})
    tests = """
        import redis, calc
        def test_value():
            assert redis.Redis(port=6390).incr("count") + 1 == calc.value
    """
    repo.commit("Fix the value", {"member/src/calc/__init__.py": "value = 2\n", "member/tests/test_a.py": tests})
    needs = mine_newest(repo)[1].dependencies
    assert [(service.kind, service.port) for service in needs.setup.services] == [("redis", 6390)]
    assert not [pin for pin in needs.packages if "mysql" in pin or "@" in pin]


def test_tests_at_the_top_get_the_package_that_their_job_installs_by_its_path(usable, tmp_path):
    usable("auto")
    build = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'
    project = '[project]\nname = "calc"\nversion = "1"\noptional-dependencies = {check = ["six"]}\n'
    steps = "[{run: 'pip install ./calc[check]'}, {run: python -m pytest}]"
    files = {
        "pyproject.toml": build,
        "other/a.py": "",  # with two folders, the top does not build
        "calc/pyproject.toml": build + project,
        "calc/calc/__init__.py": "value = 1\n",
        ".github/workflows/ci.yml": f"on: push\njobs: {{test: {{runs-on: ubuntu-latest, steps: {steps}}}}}",
    }
    repo = Repo(tmp_path / "repo")
    repo.commit("Start", files)
    tests = "import calc, six\ndef test_value():\n    assert calc.value == 2\n"
    repo.commit("Fix the value", {"calc/calc/__init__.py": "value = 2\n", "tests/test_a.py": tests})
    assert mine_newest(repo)[1].dependencies.build.folders == ("calc",)


def test_an_older_test_that_hangs_with_the_fix_is_skipped_without_waiting_for_the_limit(usable, tmp_path):
    usable("auto")
    older = """import time, pytest, calc.a
def test_first(): pass
@pytest.mark.parametrize("case", range(20))
def test_waits(case): time.sleep(600)
"""
    repo = calc_repo(tmp_path / "repo", {"tests/test_a.py": older})
    repo.bug_and_fix("a", older + "def test_value(): assert calc.a.value() == 2\n")
    study, checked = mine_newest(repo, validation={"passes": 1, "test_seconds": 50})
    assert checked.dependencies.command.skipped == ("tests/test_a.py::test_waits",)
    assert checked.fail_to_pass + checked.pass_to_pass == ("tests/test_a.py::test_value", "tests/test_a.py::test_first")
    assert "A test took over 5 s" in next(study.path.glob("tasks/*/validation.log")).read_text()


def test_a_guess_that_cannot_be_built_costs_no_earlier_try():
    def attempt(choices):
        if choices.requirements:
            raise BuildError("No such package")
        passed = dict.fromkeys(choices.way.command.options, "passed")
        return Try(choices, None, TestRun(outcomes=passed, completed=True, can_fail=True))

    def mended(tried):
        return replace(tried.choices, requirements=frozenset({"more"}))

    ways = [Way(TestCommand(options=tuple(tests))) for tests in ("a", "ab", "", "c")]
    assert settle(Choices(ways[0]), ways, attempt, mended, lambda run: False).choices == Choices(ways[1])
    assert settle(Choices(ways[0]), ways, attempt, mended, lambda run: bool(run.passed)).choices == Choices(ways[0])


@pytest.mark.parametrize(
    ("printed", "packages", "needs_headers"),
    [
        ("command 'x86_64-linux-gnu-gcc' failed: No such file or directory", {"build-essential"}, True),
        ("fatal error: Python.h: No such file or directory", set(), True),
        ("Error: pg_config executable not found.", {"libpq-dev"}, False),
    ],
)
def test_a_package_that_was_left_out_is_tried_again_with_what_its_build_missed(printed, packages, needs_headers):
    choices = Choices(Way(TestCommand()), left_out={"fast": printed})
    better = with_build_needs(choices, printed)
    assert (better.system_packages, better.needs_headers, better.left_out) == (packages, needs_headers, {})
    assert with_build_needs(choices, "error: command 'gcc' failed with exit code 1") == choices


@pytest.fixture(scope="module")
def ways_of(tmp_path_factory):
    with open_repository(Repo(tmp_path_factory.mktemp("ways") / "repo").path) as repository:

        def ways(files, test="tests/test_a.py"):
            tree = repository.store(File(path, dedent(text).encode()) for path, text in {**files, test: ""}.items())
            return Ways(repository, tree, read_stated(repository, tree, "", "3.12"), "", [test])

        yield ways


def test_the_tests_of_a_bundled_library_do_not_choose_the_toolchain():
    bundled = [f"src/deps/zlib/test/{name}.c" for name in "abc"]
    assert detect(None, dict.fromkeys(["tests/test_a.py", *bundled]), "") == "python"


def tox(*commands):
    return {"tox.ini": "[testenv]\ncommands =\n" + "".join(f"  {command}\n" for command in commands)}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (tox("pytest -q -m a --splits 4 --group=1", "pytest -m 'not a'"), "python -m pytest -q"),
        ({"Makefile": "test:\n\tpytest -n $(shell nproc) -x\n"}, "python -m pytest -x"),
        (tox("pytest -x other", "pytest -q tests") | {"other/test_b.py": ""}, "python -m pytest -q tests"),
        (tox("django-admin check", "django-admin test --settings=a"), "python -m django test --settings=a"),
        (tox("coverage run ./manage.py test calc") | {"manage.py": "x"}, "python ./manage.py test calc"),
        (tox("python -Wd runtests.py") | {"runtests.py": "import django"}, "python runtests.py"),
        (tox("python runtests.py") | {"runtests.py": "import django, pytest"}, "python -m pytest"),
        (tox("python setup.py test", "python -m pip list"), "python -m pytest"),
        (tox("nosetests -v"), "python -m pytest"),
        (
            {"manage.py": "x", "config/settings/test.py": "from .base import *"},
            "DJANGO_SETTINGS_MODULE=config.settings.test python manage.py test",
        ),
    ],
)
def test_the_likeliest_way(ways_of, files, expected):
    assert str(ways_of(files).likeliest_first[0]).partition(" (")[0] == expected


def test_the_agent_gets_no_value_and_no_settings_that_only_the_fix_has(ways_of):
    manage = {"manage.py": "os.environ.setdefault('DJANGO_SETTINGS_MODULE', 'shop.settings')  # SECRET_KEY"}
    base = ways_of({**manage, ".env.example": "SIZE=20\n"})
    fixed = ways_of({**manage, ".env.example": "SIZE=50\nNEW=1\n", "tests/settings.py": "DATABASES = {}"})
    variables = {
        "SIZE": "50",
        "NEW": "1",
        "SECRET_KEY": "x",
        "NEW_KEY": "x",
        "DJANGO_SETTINGS_MODULE": "tests.settings",
    }
    choices = Choices(fixed.likeliest_first[0], variables=variables)
    assert choices.way.variables == {"DJANGO_SETTINGS_MODULE": "tests.settings"}
    on_base = choices.as_on_base(base, fixed)
    assert on_base.variables == {"SIZE": "20", "SECRET_KEY": "x", "DJANGO_SETTINGS_MODULE": "shop.settings"}
    assert str(on_base.way) == "python manage.py test"


@pytest.mark.parametrize(("address", "expected"), [("localhost:6379", ["redis"]), ("localhost:8000", [])])
def test_the_first_try_has_a_developers_server_if_the_tests_name_its_port(tmp_path, address, expected):
    compose = "services:\n  cache: {image: redis}\n  db: {image: postgres}"
    files = {".gitlab-ci.yml": "test: {script: [pytest]}", "compose.yaml": compose, "tests/conftest.py": address}
    repo = Repo(tmp_path / "repo")
    commit = repo.commit("Start", files)
    with open_repository(repo.path) as repository:
        tree = repository.tree(commit)
        request = BuildRequest(commit, (), tree, tree, repo.date, "", ["tests/unit/test_a.py"])
        stated = read_stated(repository, tree)
        assert not stated.services
        assert list(Mender(repository, request, stated, None).first(Way(TestCommand())).services) == expected


def test_what_a_job_installs_and_prepares(ways_of):
    workflow = """
        on: push
        jobs:
          test:
            runs-on: ubuntu-latest
            steps:
              - run: pip install -U tox -e '.[fast, cli]' -r ci/requirements.txt 'mock>4' git+https://example.invalid/a
              - run: uv sync --group db && cp a.example a && rm -r b && python manage.py collectstatic
              - run: uv run alembic upgrade head && python app/seed_db.py && python serve.py && sudo apt-get upgrade
              - run: uv run --extra more pytest
    """
    way = ways_of({".github/workflows/ci.yml": workflow}).likeliest_first[0]
    assert {"[fast]", "[cli]", "[ci]", "[db]", "[more]", "mock>4"} <= set(way.requirements)
    assert not [each for each in way.requirements if "tox" in each or "://" in each]
    steps = ["cp a.example a", "python manage.py collectstatic", "alembic upgrade head", "python app/seed_db.py"]
    assert way.preparation == "\n".join(f"(cd /workspace && {step})" for step in steps)


@pytest.mark.parametrize(
    ("module", "package", "expected"),
    [
        ("django_filters.rest", "django-filter", True),
        ("PIL", "Pillow", True),
        ("google.protobuf", "protobuf", True),
        ("rest_framework", "djangorestframework", True),
        ("numpy", "py", False),
    ],
)
def test_a_module_is_matched_with_its_package(module, package, expected):
    assert is_in(module, package) == expected
