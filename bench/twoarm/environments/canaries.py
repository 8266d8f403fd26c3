"""Tests that have to fail. If one passes, something has switched failure off, and no pass means anything.

Their names are new in every run and are never shown to an agent.
"""

import posixpath
import secrets
from string import Template

from twoarm.core.files import File

_MODULE = Template("""import unittest

import pytest


def test_${name}_1():
    assert len("$name") == 0


def test_${name}_2():
    {}["$name"]


def test_${name}_3():
    with pytest.raises(KeyError):
        pass


class Test$name(unittest.TestCase):
    def test_1(self):
        self.assertEqual("$name", "")

    def test_2(self):
        self.assertTrue("")

    def test_3(self):
        with self.assertRaises(KeyError):
            pass
""")


def canary_file(beside: str) -> File:
    name = secrets.token_hex(4)
    return File(posixpath.join(posixpath.dirname(beside), f"test_{name}.py"), _MODULE.substitute(name=name).encode())
