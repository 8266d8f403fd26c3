"""Tests that have to fail, in each of the ways that pytest tests do."""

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


def canary_file(name: str) -> File:
    return File(f"test_{name}.py", _MODULE.substitute(name=name).encode())
