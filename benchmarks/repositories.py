"""Generated repositories."""

import subprocess
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

Commit = tuple[str, Mapping[str, str]]  # a message, and the files that it writes
_START = 1741600000
_MODULES, _FUNCTIONS, _GO_PACKAGES = 24, 150, 205
_PYPROJECT = """[project]
name = "calc"
version = "1.0"
description = "Sums"

[build-system]
requires = ["flit_core>=3.2,<4"]
build-backend = "flit_core.buildapi"
"""


def add_commits(repository: Path, commits: Iterable[Commit], branch: str, parent: str = "") -> str:
    """Returns the last one."""
    stream = []
    for number, (message, files) in enumerate(commits):
        stream.append(f"commit refs/heads/{branch}\ncommitter Bench <bench@example.invalid> {_START + number} +0000\n")
        stream.append(f"data {len(message)}\n{message}\n" + f"from {parent}\n" * bool(parent and not number))
        stream += [f"M 100644 inline {path}\ndata {len(text)}\n{text}\n" for path, text in files.items()]
    subprocess.run(["git", "-C", repository, "fast-import", "--quiet"], input="".join(stream), text=True, check=True)
    return subprocess.check_output(["git", "-C", repository, "rev-parse", branch], text=True).strip()


def project(folder: Path, changes: int = _MODULES, functions: int = _FUNCTIONS) -> Path:
    """A Python package. Each of its last 24 changes fixes a bug. Before those, one in four does."""
    return _repository(folder, _history(changes, functions))


def _history(changes: int, functions: int) -> Iterator[Commit]:
    def module(number: int, step: int) -> dict[str, str]:
        body = "def f{0}(values):\n    return sum(value * {0} for value in values if value)\n\n\n"
        test = "def test_{0}():\n    assert m.f{0}([1, 0, 2]) == 3 * {0}\n    assert not m.f{0}([])\n\n\n"
        source, tests = ("".join(map(text.format, range(functions))) for text in (body, test))
        return {
            f"src/calc/m{number}.py": f"{source}def step():\n    return {step}\n",
            f"tests/test_m{number}.py": f"from calc import m{number} as m\n\n\n{tests}"
            f"def test_step():\n    assert m.step() == {step}\n",
        }

    imports = "".join(f"from calc import m{number}\n" for number in range(_MODULES))
    files = {path: text for number in range(_MODULES) for path, text in module(number, 0).items()}
    yield "Start", {"pyproject.toml": _PYPROJECT, "src/calc/__init__.py": imports, **files}
    for step in range(1, changes + 1):
        is_fix, number = step > changes - _MODULES or step % 4 == 0, step % _MODULES
        message = f"fix: the step of m{number} is too small" if is_fix else f"feat: add a longer step to m{number}"
        yield message, module(number, step)


def go_project(folder: Path, fixes: int) -> Path:
    """A Go module of a million lines, in chains of five packages. Each change fixes a bug at the end of a chain."""

    def package(number: int, step: int) -> dict[str, str]:
        uses = f'import below "large/p{number - 1}"\n\nvar _ = below.F0\n\n' if number % 5 else ""
        body = "func F{0}(values []int) (sum int) {{\n\tfor _, value := range values {{\n\t\tsum += value * {0}\n\t}}\n"
        source = "".join(f"{body}\treturn\n}}}}\n\n".format(each) for each in range(100))
        test = f"func TestStep(t *testing.T) {{\n\tif Step() != {step} {{\n\t\tt.Fatal(Step())\n\t}}\n}}\n"
        return {
            **{f"p{number}/f{n}.go": f"package p\n\n{source.replace('func F', f'func F{n}x')}" for n in range(6)},
            f"p{number}/p.go": f"package p\n\n{uses}{source}func Step() int {{ return {step} }}\n",
            f"p{number}/p_test.go": f'package p\n\nimport "testing"\n\n{test}',
        }

    files = {path: text for number in range(_GO_PACKAGES) for path, text in package(number, 0).items()}
    fixed = [(5 * step - 1, step) for step in range(1, fixes + 1)]
    commits = [(f"fix: Step in p{number} returns too little", package(number, step)) for number, step in fixed]
    return _repository(folder, [("Start", {"go.mod": "module large\n\ngo 1.22\n", **files}), *commits])


def extension(folder: Path, functions: int) -> Path:
    """A Python package whose one fix is to a C file."""
    body = "long f{0}(long *v, int n) {{ long sum = 0; while (n--) sum += v[n] * {0}; return sum; }}\n"
    source = "".join(map(body.format, range(functions)))
    start = {
        "setup.py": "from setuptools import Extension, setup\n"
        "setup(name='sums', version='1', py_modules=[], ext_modules=[Extension('sums', ['sums.c'])])\n",
        "sums.c": f"{source}int step(void) {{ return 1; }}\n",
    }
    test = "import ctypes, importlib.util\n\n\ndef test_step():\n"
    test += "    assert ctypes.CDLL(importlib.util.find_spec('sums').origin).step() == 2\n"
    fix = {"sums.c": f"{source}int step(void) {{ return 2; }}\n", "tests/test_step.py": test}
    return _repository(folder, [("Start", start), ("fix: the step is too small", fix)])


def wordy_history(folder: Path, fixes: int, paragraphs: int) -> Path:
    """A Python package whose fixes have long messages."""
    told = "\n\nCalling `step()` {0} times returns too little. It should grow. Use `max` in `_step_{0}` instead."
    body = "".join(map(told.format, range(paragraphs)))
    history = ((f"fix: the step is too small{body}", files) for _, files in _history(fixes, 2))
    return _repository(folder, history)


def _repository(folder: Path, commits: Iterable[Commit]) -> Path:
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main", folder], check=True)
    add_commits(folder, commits, "main")
    return folder
