"""The Python toolchain: builds with uv, and runs pytest with the reference's configuration and our canaries."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from string import Template
from typing import Any, ClassVar

import tomlkit

from twoarm.core.files import File, Mode, parent_folders
from twoarm.repository.git import Repository
from twoarm.repository.trees import Changes, Tree, changes_between
from twoarm.sandbox.interface import WORKSPACE
from twoarm.toolchains.environment import JOB, PROJECT, REPORTS, BuildRequest, Environment, TestCommand, inside_file
from twoarm.toolchains.installer import ENVIRONMENT, BuildError, IndexUnreachable
from twoarm.toolchains.interface import (
    IMAGE_CONTEXT,
    UNPACK_WORKSPACE,
    ImageRecipe,
    Installation,
    TestPlan,
    TestRequest,
    Toolchain,
)
from twoarm.toolchains.python.build import Builder, PythonSettings
from twoarm.toolchains.python.cheats import python_cheats
from twoarm.toolchains.python.commands import SCRATCH
from twoarm.toolchains.python.requirements import project_at, read_toml
from twoarm.toolchains.python.venvs import LINK_PROJECT, PYTHON, ensure_venv, pin_lists
from twoarm.toolchains.settings import ProjectSettings

_TEMPLATE = """\
# python:
#   version: null       # such as 3.11; by default, one that suits each commit's date
#   requirements: []    # packages that the tests need and the project does not declare
#   as_of_commit: true  # false for an index that gives no upload dates
"""
_READ_BY_PYTEST = "conftest.py tox.ini pytest.toml .pytest.toml pytest.ini .pytest.ini"
_READ_BY_PYTHON = "sitecustomize sitecustomize.* usercustomize usercustomize.* *.dist-info/ *.egg-info/"
_TEST_FUNCTION = re.compile(r"^\s*(?:async\s+)?def\s+[tT]est", re.M)
# Tests that have to fail, in each of the ways that pytest tests do.
_CANARIES = Template("""import unittest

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
_TEST_MODULE = re.compile(r"test_.*\.py|.*_test\.py|tests\.py")
_DECLARES_BUILD = ("pyproject.toml", "setup.py", "setup.cfg")
_PROBE = """
version=$({python} -I -S -c 'import platform; print(platform.python_version())')
[ "$version" = {wanted} ] || {{ echo "Python is $version, and has to be {wanted}."; exit 1; }}
"""
_ONLY_FOR_TESTS = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini", "tox.ini")
_SECTION = "[tool:pytest"


class Python(Toolchain):
    """A project whose tests run under pytest."""

    name = "python"
    settings_model = PythonSettings
    settings_template = _TEMPLATE
    test_paths = r"(^|/)(test_[^/]*|[^/]*_test|tests|tests?/[^/]*)\.py$"
    source_paths = r"\.py$"
    loaded_by_name = (*_READ_BY_PYTEST.split(), *_READ_BY_PYTHON.split())
    test_patterns = ("test_*.py", "*_test.py", "tests.py", *loaded_by_name)
    read_by_build = _DECLARES_BUILD
    extensions: ClassVar = {"py": "dotted", "pyi": "dotted"}
    load_command = "python -m pytest --collect-only -q"
    cheats = staticmethod(python_cheats)

    def test_modules(self, tree: Tree, tests: Sequence[str]) -> Mapping[str, str]:
        return {
            path: text
            for path, text in self.repository.texts(tree, [path for path in tests if path.endswith(".py")]).items()
            if _TEST_MODULE.fullmatch(name := posixpath.basename(path))
            or (name not in ("conftest.py", "__init__.py") and _TEST_FUNCTION.search(text))
        }

    def root_among(self, tree: Tree, folders: Sequence[str]) -> str | None:
        outside_tests = [folder for folder in folders if {"test", "tests"}.isdisjoint(folder.split("/"))]
        projects = {folder: project_at(self.repository, tree, folder) for folder in outside_tests}
        installable = [folder for folder, project in projects.items() if project.is_installable]
        return next(
            iter(installable or [folder for folder, project in projects.items() if project.needs(None).required]), None
        )

    @cached_property
    def _builder(self) -> Builder:
        return Builder(self.sandbox, self.repository)

    def build(self, request: BuildRequest, settings: ProjectSettings, log: list[str]) -> Environment:
        return self._builder.build(request, settings.section(PythonSettings), log)

    def rebuilt(
        self, request: BuildRequest, settings: ProjectSettings, environment: Environment, log: list[str]
    ) -> Environment | None:
        changed = changes_between(request.base, request.fixed)
        if not environment.generated and not any(posixpath.basename(path) in _DECLARES_BUILD for path in changed):
            return None
        try:
            fixed = self.build(replace(request, base=request.fixed), settings, log)
        except IndexUnreachable:
            raise
        except BuildError:
            return None
        rebuilt = replace(environment, installed=fixed.installed, generated=fixed.generated)
        return rebuilt if rebuilt != environment else None

    def install(self, environment: Environment, log: list[str]) -> Installation:
        needs = environment.dependencies

        def declared() -> str:
            if not any("://" in pin for pin in needs.packages):
                return ""
            return "\n".join(project_at(self.repository, self.base_tree(environment), needs.root).texts.values())

        return Installation(
            [ensure_venv(self.sandbox, needs, log, declared)],
            _variables(needs.variables, self.sandbox.system.path),
            script=_make_scratch(needs.variables),
            probe=_PROBE.format(python=PYTHON, wanted=shlex.quote(needs.runtime)),
        )

    def put_back(self, environment: Environment, tree: Tree, reference: Tree, test_files: Sequence[str]) -> Changes:
        needs = environment.dependencies
        command = needs.command or TestCommand()
        # pytest also looks for its configuration from where it starts, and from the paths among its options.
        places = (
            posixpath.join(command.folder or needs.folder, word.split("=")[-1]) for word in (".", *command.options)
        )
        named = [posixpath.relpath(place, WORKSPACE) for place in places]
        # Bytecode could stand in for a test module.
        compiled = (path for path in tree if "__pycache__/" in path and path not in reference)
        return {
            **dict.fromkeys(compiled),
            **{
                path: reference[path]
                for path in named
                if path in reference
                and path.endswith((".ini", ".toml", ".cfg"))
                and posixpath.basename(path) not in _DECLARES_BUILD
            },
            **reference_config(self.repository, tree, reference, [*test_files, *(f"{path}/" for path in named)]),
        }

    def plan(self, request: TestRequest) -> TestPlan:
        needs = request.environment.dependencies
        command = needs.command or TestCommand()
        # A task from before pins had hashes was validated from the repository's top, and may require a linter's items.
        is_older = not needs.hashes
        settings = {
            "files": [f"{WORKSPACE}/{path}" for path in request.test_files],
            "options": ("--rootdir", WORKSPACE, "--confcutdir", WORKSPACE) if is_older else command.options,
            "lint": is_older,
            "report": f"{REPORTS}/pytest.jsonl",
            "skip": sorted(request.skip),
            "canary": request.canary,
        }
        canaries = File(f"test_{request.canary}.py", _CANARIES.substitute(name=request.canary).encode())
        job = [
            inside_file("run_pytest.py"),
            inside_file("python_events.py"),
            File("request.json", json.dumps(settings).encode()),
        ]
        lines = [f"mkdir -p {SCRATCH}"] if needs.command else []
        lines += [f"unset {name}" for name in needs.variables if name not in (*command.variables, "PATH")]
        for name, value in command.variables.items():
            lines.append(f"export {name}=" + '"$PATH"'.join(map(shlex.quote, value.split("$PATH"))))
        start = shlex.join([PYTHON, *command.python_options, f"{JOB}/run_pytest.py"])
        lines.append(f"cd {shlex.quote(command.folder or needs.folder)} && exec {start}")
        return TestPlan("\n".join(lines), "pytest", job=[*job, canaries])

    def for_agent(self, environment: Environment) -> Environment:
        """With a hook, so that the tests that an agent runs in a worktree see the code there."""
        script = inside_file("follow_checkout.py").content.decode()
        hook = File("checkouts.pth", f"import sys; exec({script!r}, {{}})\n".encode())
        return replace(environment, installed=[*environment.installed, hook])

    def declared_releases(self, package: str, environment: Environment, base: Tree) -> Iterable[str]:
        for file in environment.installed:
            if file.path.endswith(".dist-info/METADATA"):
                yield from re.findall(r"^Version: (\S+)", file.content.decode(errors="replace"), re.M)[:1]

    def image_recipe(self, environment: Environment) -> ImageRecipe:
        needs = environment.dependencies
        script = [
            f"python3 -m venv {ENVIRONMENT}",
            *(f"{PYTHON} -m pip install --no-deps --requirement {IMAGE_CONTEXT}/{f.path}" for f in pin_lists(needs)),
            shlex.join(["sh", "-ec", LINK_PROJECT, "sh", *needs.modules]),
            f"unpack installed {PROJECT}",
            _make_scratch(needs.variables),
            UNPACK_WORKSPACE,
        ]
        image = f"python:{needs.runtime.rpartition('.')[0]}-bookworm"
        return ImageRecipe(image, _variables(needs.variables, "$PATH"), script, pin_lists(needs))


def _make_scratch(of_project: Mapping[str, str]) -> str:
    """A line for the shell, if a variable names a folder that tox would make."""
    return f"mkdir -p {SCRATCH}" if any(posixpath.dirname(SCRATCH) in value for value in of_project.values()) else ""


def _variables(of_project: Mapping[str, str], system_path: str) -> dict[str, str]:
    path = f"{PROJECT}/bin:{ENVIRONMENT}/bin:{system_path}"
    return {
        "PATH": path,
        **{name: value.replace("$PATH", path) for name, value in of_project.items()},
        "VIRTUAL_ENV": ENVIRONMENT,
        # So that a layer's `uv run pytest` works without the network.
        "UV_PROJECT_ENVIRONMENT": ENVIRONMENT,
        "UV_NO_SYNC": "1",
        "UV_OFFLINE": "1",
    }


def reference_config(repository: Repository, tree: Tree, reference: Tree, paths: Iterable[str]) -> Changes:
    """The changes that give the folders above these paths the reference's pytest configuration.

    pyproject.toml and setup.cfg also hold things that a fix may change, so only pytest's parts of them are put back.
    """
    folders = {"", *(folder for path in paths for folder in parent_folders(path))}
    changes = {
        path: reference.get(path)
        for path in (posixpath.join(folder, name) for folder in folders for name in _ONLY_FOR_TESTS)
        if path in tree or path in reference
    }
    for name, merge in (("pyproject.toml", _merged_toml), ("setup.cfg", _merged_ini)):
        for path in (posixpath.join(folder, name) for folder in folders):
            if tree.get(path) != reference.get(path):
                # A link could lead to any configuration.
                is_link = path in tree and tree[path].mode == Mode.SYMLINK
                text = "" if is_link else repository.texts(tree, [path]).get(path, "")
                merged = merge(text, repository.texts(reference, [path]).get(path, ""))
                if is_link or merged != text:
                    changes |= repository.store([File(path, merged.encode())])
    return changes


def _merged_toml(text: str, wanted: str) -> str:
    def tables(tools: Any) -> dict[str, Any]:
        """Plugins have tables too, such as `pytest_env`."""
        return {name: tools[name] for name in tools if name.startswith("pytest")}

    parsed, theirs = read_toml(text), tables(read_toml(wanted).get("tool", {}))
    if not parsed or not isinstance(tools := parsed.get("tool", {}), dict):
        # An older pytest's parser may accept what ours refuses.
        return tomlkit.dumps({"tool": theirs} if theirs else {})
    if tables(tools) == theirs:
        return text
    document = tomlkit.parse(text)
    for name in tables(tools):
        del document["tool"][name]
    merged = tomlkit.dumps(document) + "\n" + tomlkit.dumps({"tool": theirs} if theirs else {})
    whole = {**parsed, "tool": {name: table for name, table in tools.items() if name not in tables(tools)} | theirs}
    # Where `tool` is written inline, no table can be added to it.
    return merged if read_toml(merged) == whole else tomlkit.dumps(whole)


def _merged_ini(text: str, wanted: str) -> str:
    def split(text: str) -> tuple[str, str]:
        """Into pytest's section and the rest."""
        parts, is_inside = {True: "", False: ""}, False
        for line in text.splitlines(keepends=True):
            is_inside = line.startswith(_SECTION) if line.startswith("[") else is_inside
            parts[is_inside] += line
        return parts[True], parts[False]

    (own, rest), (theirs, _) = split(text), split(wanted)
    return text if own == theirs else f"{rest}\n{theirs}"
