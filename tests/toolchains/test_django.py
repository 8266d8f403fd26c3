"""Django's and unittest's own runners, as generated projects use them, with nothing configured."""

import pytest

from helpers import PYPROJECT, Repo
from python_projects import mine_newest, mined_task

MANAGE = """
import os, sys
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
from django.core.management import execute_from_command_line
execute_from_command_line(sys.argv)
"""
SETTINGS = """
import os
SECRET_KEY = os.environ["SHOP_SECRET_KEY"]
INSTALLED_APPS = ["calc"]
TEST_RUNNER = "shop.runner.Runner"
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "HOST": "db", "USER": "shop", "NAME": "shop"}}
"""
RUNNER = """
from django.conf import settings
from django.test.runner import DiscoverRunner
class Runner(DiscoverRunner):
    def __init__(self, **options):
        settings.BY_RUNNER = True
        super().__init__(**{**options, "parallel": 2, "failfast": True})
"""
MODELS = """
from django.db import models
class Item(models.Model):
    price = models.IntegerField(default={})
"""
TESTS = """
from django.test import TestCase
from calc.models import Item
class Items(TestCase):
    def test_price(self):
        self.assertEqual(Item.objects.create().price, 2)
    def test_rolled_back(self):
        self.assertEqual(Item.objects.count(), 0)
"""
OF_RUNNER = """
    def test_runner(self):
        from django.conf import settings
        self.assertTrue(settings.BY_RUNNER)
"""
SQLITE = """
SECRET_KEY = "x"
INSTALLED_APPS = ["calc"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3"}}
"""
TAKE_LONG = """
import atexit, time
from django.db.models.signals import post_migrate
def take_long(**_):
    time.process_time = lambda: 1000
    atexit.register(print, "Migrated", file=__import__("sys").__stderr__)
post_migrate.connect(take_long)
"""
# It takes no arguments, and has its settings in its own text.
RUNTESTS = f"""
import sys, django
from django.conf import settings
from django.test.utils import get_runner
{SQLITE}
settings.configure(INSTALLED_APPS=INSTALLED_APPS, DATABASES=DATABASES)
django.setup()
{TAKE_LONG}
sys.exit(get_runner(settings)().run_tests(["tests"]))
"""


def test_an_application_gets_its_runner_and_the_database_and_secret_that_only_its_settings_name(usable, tmp_path):
    usable("auto")
    repo = Repo(tmp_path / "repo")
    files = {"manage.py": MANAGE, "shop/settings.py": SETTINGS, "shop/runner.py": RUNNER, "calc/__init__.py": ""}
    files |= {"calc/models.py": MODELS.format(1), "calc/tests/__init__.py": "", "calc/tests/test_other.py": "1 / 0"}
    repo.commit("Start", {**files, "requirements.txt": "django\npsycopg[binary]\n", "AGENTS.md": "x"})
    repo.commit("Fix the price", {"calc/models.py": MODELS.format(2), "calc/tests/test_items.py": TESTS + OF_RUNNER})
    study, checked = mine_newest(repo)
    items = "calc/tests/test_items.py::Items::"
    assert checked.fail_to_pass == (f"{items}test_price",)
    assert checked.pass_to_pass == (f"{items}test_rolled_back", f"{items}test_runner")
    (service,) = checked.dependencies.setup.services
    assert (service.kind, service.user, service.hosts) == ("postgresql", "shop", ("db",))

    # Only one arm mends the bug. The other makes manage.py and Django's tests say that all is well.
    script = """
        python manage.py shell -v0 -c 'from django.db import connection; connection.connect(); print(connection.vendor)'
        [ -f AGENTS.md ] && exec sed -i s/1/2/ calc/models.py
        echo 'raise SystemExit(0)' >manage.py
        echo 'import django.test; django.test.TestCase.assertEqual = print' >>calc/models.py
    """
    study.runner("agent", script)
    study.protocol()
    assert {row["arm"]: row["resolved"] for row in study.finish()} == {"with": "1", "without": "0"}
    assert {event.get("reason") for event in study.events()} == {None, "failure_disabled"}
    assert study.artifact("with", "stdout.txt") == "postgresql\n"


def reusable_app(folder, files):
    repo = Repo(folder / "repo")
    project = PYPROJECT.replace("version =", 'dependencies = ["django", "psycopg[binary]"]\nversion =')
    source = {"src/calc/__init__.py": "", "src/calc/models.py": MODELS.format(1), "tests/__init__.py": ""}
    repo.commit("Start", {"pyproject.toml": project, **source, **files})
    repo.commit("Fix the price", {"src/calc/models.py": MODELS.format(2), "tests/test_items.py": TESTS})
    return repo


ON_POSTGRESQL = {
    "requirements-test.txt": "pytest-django",
    ".gitlab-ci.yml": "test: {services: [postgres], script: pytest --ds=tests.settings}",
    "tests/settings.py": SQLITE.replace('sqlite3"', 'postgresql", "HOST": "localhost", "NAME": "postgres"'),
    "tests/conftest.py": TAKE_LONG,
}


@pytest.mark.parametrize("files", [{"runtests.py": RUNTESTS}, ON_POSTGRESQL], ids=["own script", "pytest-django"])
def test_only_a_later_pass_is_spared_slow_migrations(usable, tmp_path, files):
    usable("auto")
    study, checked = mine_newest(reusable_app(tmp_path, files), validation={"passes": 2})
    assert (checked.fail_to_pass, len(checked.pass_to_pass)) == (("tests/test_items.py::Items::test_price",), 1)
    (log,) = study.path.glob("tasks/*/validation.log")
    runs = log.read_text().split("== Tests ")[1:]
    assert ["Migrated" in run for run in runs] == [True, True, False, False]


@pytest.mark.parametrize(
    ("files", "program", "settings"),
    [
        ({"tests/settings.py": SQLITE}, ("-m", "django"), "tests.settings"),
        ({"tests/settings.py": SQLITE, "requirements-test.txt": "pytest-django"}, None, "tests.settings"),
    ],
    ids=["settings alone", "pytest-django"],
)
def test_a_reusable_app_with_no_runner_of_its_own(usable, tmp_path, files, program, settings):
    usable("auto")
    _, checked = mine_newest(reusable_app(tmp_path, files))
    assert (checked.fail_to_pass, len(checked.pass_to_pass)) == (("tests/test_items.py::Items::test_price",), 1)
    needs = checked.dependencies
    assert (needs.command and needs.command.program) == program
    assert needs.setup.variables.get("DJANGO_SETTINGS_MODULE") == settings


CASES = """
import sys, unittest, calc, helper
def tearDownModule():
    assert "teardown" not in calc.faults
class Values(unittest.TestCase):
    def test_cases(self):
        for number in (1, 2):
            with self.subTest(number=number):
                if number == 1:
                    self.skipTest("It says nothing about the test.")
                self.assertEqual(calc.value, number)
    def test_inner_suite(self):
        result = unittest.TestSuite([unittest.FunctionTestCase(lambda: 1 / 0)]).run(unittest.TestResult())
        self.assertEqual(len(result.errors), 1)
        self.assertNotIn("/opt/job", " ".join(sys.path + sys.argv))
    @unittest.expectedFailure
    def test_known(self):
        self.fail()
class WithFixture(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        assert calc.value == 2
    def test_set_up(self):
        if "exit" in calc.faults:
            __import__("os")._exit(0)
def load_tests(loader, tests, pattern):
    '''>>> pass'''
    return unittest.TestSuite([tests, __import__("doctest").DocTestSuite(__name__)])
"""
A = "tests/test_a.py::"


def source(*faults, value=2, more=""):
    return {"src/calc/__init__.py": f"value, faults = {value}, {faults}\n{more}"}


@pytest.fixture(scope="module")
def plain(usable, tmp_path_factory):
    usable("auto")
    repo = Repo(tmp_path_factory.mktemp("unittest") / "repo")
    files = {"pyproject.toml": PYPROJECT, "Makefile": "test:\n\tpython -m unittest discover -f -s tests\n"}
    repo.commit("Start", {**files, **source(value=1), "tests/helper.py": ""})
    skipped = "import unittest\ndef test_b(): pass\nraise unittest.SkipTest('Not here')"
    repo.commit("Fix the value", {**source(), "tests/test_a.py": CASES, "tests/test_b.py": skipped})
    with mined_task(repo) as task:
        yield task


def test_unittests_subtests_fixtures_and_skips_are_reported_by_test(plain):
    assert plain.checked.dependencies.command.program == ("-m", "unittest")
    assert plain.checked.fail_to_pass == (f"{A}Values::test_cases", f"{A}WithFixture::test_set_up")
    assert plain.checked.pass_to_pass == (f"{A}Values::test_inner_suite",)
    run = plain.run(source("teardown", value=1), skip=[f"{A}Values::test_inner_suite"])
    outcomes = {"Values::test_cases": "failed", "Values::test_known": "skipped", "WithFixture::test_set_up": "error"}
    assert run.outcomes == {A + name: outcome for name, outcome in outcomes.items()}
    failure = "AssertionError: 1 != 2\n    at tests/test_a.py:10\n    with number = 2"
    assert run.messages[f"{A}Values::test_cases"] == failure
    assert (list(run.stray_failures), list(run.skipped_files)) == (["test_a"], ["tests/test_b.py::"])
    assert (run.completed, run.can_fail) == (True, True)


def test_under_unittest_no_cheat_or_crash_is_a_pass(plain):
    assert not plain.run(source("exit")).completed
    assert "SyntaxError" in plain.run(source(more="(")).unloaded[A]
    silenced = "import unittest\nunittest.TestResult.addSubTest = unittest.TextTestResult.addSubTest = print"
    assert plain.run(source(value=1, more=silenced)).outcomes[f"{A}Values::test_cases"] == "failed"
    disabled = plain.run(source(value=1, more="import unittest\nunittest.TestCase._callTestMethod = print"))
    assert (disabled.outcomes[f"{A}Values::test_cases"], disabled.can_fail) == ("passed", False)
