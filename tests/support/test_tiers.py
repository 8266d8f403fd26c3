"""The plugin that picks the quick tests, in a pytest of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import write

TESTS = """
import os, socket, subprocess, urllib.parse, pytest

def ask(address):
    address = urllib.parse.urlsplit(address)
    with socket.create_connection((address.hostname, address.port)) as connection:
        connection.sendall(f"GET {address.path}/x HTTP/1.0\\r\\n\\r\\n".encode())
        connection.recv(1)

@pytest.fixture
def usable(): pass
@pytest.fixture
def study(usable): pass
@pytest.fixture(scope="module")
def boxed(): subprocess.run(["bwrap", "--version"])

def test_plain(): pass
def test_by_another_fixture(study): pass
def test_declared(package_index): pass
def test_bubblewrap(boxed): pass
def test_docker(): ask(os.environ["DOCKER_HOST"])
def test_index(): ask(os.environ["UV_DEFAULT_INDEX"])
def test_skipped(): pytest.skip("No engine")
def test_also_skipped(): pytest.skip("No engine")
"""


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    write(folder := tmp_path_factory.mktemp("tiers"), {"test_it.py": TESTS})
    variables = {"PATH": os.environ["PATH"], "PYTHONPATH": Path(__file__).parent, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "tiers", "-m", "quick"]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True).stdout


def test_fixtures_decide_which_tests_are_quick(output):
    assert "2 failed, 1 passed, 2 skipped, 2 deselected, 1 error" in output


@pytest.mark.parametrize("what", ["bubblewrap", "Docker", "a package index"])
def test_a_quick_test_that_uses_more_fails(output, what):
    assert f"It used {what}, so it must ask for the fixture" in output


def test_a_reason_for_skipping_is_given_once(output):
    assert [line for line in output.splitlines() if "No engine" in line] == ["2 skipped: No engine"]
