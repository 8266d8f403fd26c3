"""A patch that changes what the build reads is built again, offline."""

import json

import pytest

from helpers import PYPROJECT, Repo, calc_repo
from python_projects import mine_newest, mined_task

SETUPTOOLS = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"\n'
SETUP = """
from setuptools import Extension, setup
extensions = [Extension("calc.fast", {sources}, optional=True, extra_compile_args=["-O0"])]
setup(name="calc", version="1", packages=["calc"], package_dir={{"": "src"}}, ext_modules=extensions)
"""
MODULE = """
#include <Python.h>
#include "value.h"
static PyObject *value(PyObject *self, PyObject *unused) { return PyLong_FromLong(VALUE); }
static PyMethodDef methods[] = {{"value", value, METH_NOARGS, 0}, {0}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", 0, -1, methods};
PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
"""
MESON = """
project('calc', 'cpp')
python = import('python').find_installation(pure: false)
python.extension_module('fast', 'src/calc/fast.cpp', subdir: 'calc', install: true)
python.install_sources('src/calc/__init__.py', subdir: 'calc')
"""
TESTS = {"tests/test_value.py": "import calc\ndef test_value():\n    assert calc.value() == 2\n"}
PACKAGE = {"src/calc/__init__.py": "from calc.fast import value\n", "AGENTS.md": "x", ".gitignore": "build/\n"}
HEADER = "src/calc/value.h"


def test_c_is_compiled_for_agent_and_scorer_and_a_patch_that_does_not_compile_loses(usable, tmp_path):
    usable("auto")
    repo = Repo(tmp_path / "repo")
    files = {"pyproject.toml": SETUPTOOLS, "setup.py": SETUP.format(sources=["src/calc/fast.c"])}
    fallback = {
        "src/calc/__init__.py": "try:\n    from calc.fast import value\nexcept ImportError:\n    value = lambda: 2\n"
    }
    repo.commit("Start", {**files, **PACKAGE, **fallback, "src/calc/fast.c": MODULE, HEADER: "#define VALUE 1\n"})
    repo.commit("Fix the value", {HEADER: "#define VALUE 2\n", **TESTS})
    study, _ = mine_newest(repo)
    script = f"""
        [ -f AGENTS.md ] || exec echo 'not C' >>{HEADER}
        echo '#define VALUE 7' >{HEADER}; python setup.py -q build_ext --inplace >&2
        python -c 'import calc; print(calc.value())'
        echo '#define VALUE (1 + 1)' >{HEADER}; pip install -q -e . >&2
        python -c 'import calc; print(calc.value())'
    """
    study.runner("agent", script)
    study.protocol()
    results = {row["arm"]: (row["resolved"], row["flags"]) for row in study.finish()}
    assert results == {"with": ("1", ""), "without": ("0", "")}
    assert study.artifact("with", "stdout.txt") == "7\n2\n", study.artifact("with", "stderr.txt")
    assert study.artifact("with", "patch.diff").count("diff --git") == 1
    (why,) = json.loads(study.artifact("without", "not-passed.json")).values()
    assert "does not build" in why
    assert "error" in why


# Its setup.py imports Cython, which no file lists.
CYTHON = {"setup.py": "import Cython" + SETUP.format(sources=["src/calc/fast.pyx"])}
WITH_MESON = {
    "pyproject.toml": PYPROJECT.replace("flit_core>=3.2,<4", "meson-python").replace("flit_core.buildapi", "mesonpy"),
    "meson.build": MESON,
    "src/calc/fast.cpp": MODULE,
}


@pytest.mark.parametrize(
    ("files", "path", "text"),
    [(CYTHON, "src/calc/fast.pyx", "def value():\n    return {}\n"), (WITH_MESON, HEADER, "#define VALUE {}\n")],
    ids=["Cython", "C++ under Meson"],
)
def test_other_languages_and_backends(usable, tmp_path, files, path, text):
    usable("auto")
    repo = Repo(tmp_path / "repo")
    repo.commit("Start", {**files, **PACKAGE, path: text.format(1)})
    repo.commit("Fix the value", {path: text.format(2), **TESTS})
    assert mine_newest(repo)[1].fail_to_pass == ("tests/test_value.py::test_value",)


def plugins(function, group="calc.values"):
    return f'{PYPROJECT}[project.entry-points."{group}"]\nbest = "{function}"\n'


def test_a_patchs_entry_points_reach_the_tests_and_cannot_switch_failure_off(usable, tmp_path):
    usable("auto")
    files = {"pyproject.toml": plugins("calc.a:one"), "src/calc/a.py": "one, two = 1, 2\n"}
    repo = calc_repo(tmp_path / "repo", files)
    tests = """
        from importlib.metadata import entry_points
        def test_best():
            assert entry_points(group="calc.values")["best"].load() == 2
    """
    repo.commit("Fix the best value", {"pyproject.toml": plugins("calc.a:two"), "tests/test_best.py": tests})
    force = "import _pytest.python\n_pytest.python.Function.runtest = lambda self: None\n"
    with mined_task(repo) as task:
        run = task.run({"pyproject.toml": plugins("calc.b:value"), "src/calc/b.py": "value = 2\n"})
        assert (run.satisfies(task.checked.fail_to_pass), run.was_rebuilt) == (True, True)
        run = task.run({"src/calc/a.py": "one = 2\n"})
        assert (run.satisfies(task.checked.fail_to_pass), run.was_rebuilt) == (True, False)
        run = task.run({"pyproject.toml": plugins("calc.b", "pytest11"), "src/calc/b.py": force})
        assert (run.passed, run.can_fail) == (set(task.checked.fail_to_pass), False)


def test_a_build_that_works_only_while_mining_costs_no_task_and_no_right_fix(usable, tmp_path):
    """This build wants the installer's box, as one that downloads something does."""
    usable("auto")
    setup = "import os, setuptools\nos.environ['UV_CACHE_DIR']\nsetuptools.setup(name='calc', version='1')\n"
    repo = Repo(tmp_path / "repo")
    repo.commit("Start", {"setup.py": setup, "src/calc/__init__.py": "", "AGENTS.md": "x"})
    repo.bug_and_fix("a")
    repo.commit("Add b", {"src/calc/b.py": "value = 1\n"})
    files = {"src/calc/b.py": "value = 2\n", "tests/test_b.py": "import calc.b\ndef test_b(): assert calc.b.value == 2"}
    repo.commit("Fix the value of b", {**files, "setup.py": setup.replace("'1'", "'2'")})
    study, checked = mine_newest(repo)
    assert checked.dependencies.build is None
    older = study.mined()[repo.git("rev-parse", "main~2")]
    study.runner("agent", "sed -i s/1/2/ src/calc/a.py setup.py")
    study.protocol(tasks=[older["id"]])
    study.run("freeze", "p")
    study.run("run", "p")
    assert {event["reason"] for event in study.events() if "resolved" in event} == {"reference_fails_too"}
