"""The Python toolchain: builds with uv, and runs the tests with the reference's configuration and our canaries."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from string import Template
from typing import TYPE_CHECKING, Any, ClassVar

import tomlkit

from twoarm.core.files import File, Mode, parent_folders
from twoarm.core.storage import digest
from twoarm.repository.git import Repository
from twoarm.repository.trees import Changes, Tree
from twoarm.sandbox.interface import WORKSPACE
from twoarm.toolchains.environment import (
    JOB,
    PROJECT,
    REPORTS,
    BuildRequest,
    Dependencies,
    Environment,
    TestCommand,
    inside_file,
)
from twoarm.toolchains.installer import ENVIRONMENT
from twoarm.toolchains.interface import (
    IMAGE_CONTEXT,
    UNPACK_WORKSPACE,
    BuildCache,
    Builds,
    ImageRecipe,
    Installation,
    TestPlan,
    TestRequest,
    Toolchain,
)
from twoarm.toolchains.python.backend import SCRIPT, Rebuilds, in_place, tools_volume
from twoarm.toolchains.python.build import Builder, PythonSettings
from twoarm.toolchains.python.cheats import python_cheats
from twoarm.toolchains.python.commands import test_command
from twoarm.toolchains.python.requirements import DECLARES_BUILD, name_of, project_at
from twoarm.toolchains.python.venvs import BUILD_TOOLS, LINK_PROJECT, PYTHON, ensure_venv, interpreter, pin_lists
from twoarm.toolchains.settings import ProjectSettings
from twoarm.toolchains.stated.documents import read_toml
from twoarm.toolchains.stated.model import StatedCommand
from twoarm.toolchains.stated.tox import SCRATCH

if TYPE_CHECKING:
    from twoarm.toolchains.manager import Environments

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
_PROBE = """
version=$({python} -I -S -c 'import sys; print(sys.version.split()[0])')
[ "$version" = {wanted} ] || {{ echo "Python is $version, and has to be {wanted}."; exit 1; }}
"""
# The first test is spared, since it may set up the databases. The watcher is an orphan, so no test sees it as a child.
_END_IF_STALLED = """
( (while sleep 1; do
  grep -qs '"phase": "finish"' {report} && ! tail -n 1 {report} | grep -q '"phase": "finish"' || continue
  [ $(($(date +%s) - $(stat -c %Y {report}))) -lt {seconds} ] || {{ echo "A test took over {seconds} s."; kill -9 $$; }}
done) & )
"""
_ONLY_FOR_TESTS = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini", "tox.ini")
_SECTION = "[tool:pytest"
_DATABASES = "/opt/databases"
_BUILD_AGAIN = f"{BUILD_TOOLS}/again.sh"  # only in an exported task's image
# With these, an agent's `pip install -e .` compiles the project offline.
_PIP_BUILDS_IN_PLACE = {
    **dict.fromkeys(["PIP_NO_INDEX", "PIP_NO_DEPS", "PIP_UPGRADE", "PIP_DISABLE_PIP_VERSION_CHECK"], "1"),
    "PIP_NO_BUILD_ISOLATION": "0",  # which pip reads backwards
    "PIP_TARGET": PROJECT,
    "PIP_PYTHON": PYTHON,
}


class Python(Toolchain):
    """A project whose tests run under pytest, unittest or Django."""

    name = "python"
    settings_model = PythonSettings
    settings_template = _TEMPLATE
    test_paths = r"(^|/)(test_[^/]*|[^/]*_test|tests|tests?/[^/]*)\.py$"
    source_paths = r"\.py$"
    loaded_by_name = (*_READ_BY_PYTEST.split(), *_READ_BY_PYTHON.split())
    test_patterns = ("test_*.py", "*_test.py", "tests.py", *loaded_by_name)
    read_by_build = DECLARES_BUILD
    extensions: ClassVar = {"py": "dotted", "pyi": "dotted"}
    load_command = "python -m pytest --collect-only -q"
    cheats = staticmethod(python_cheats)
    remedy = "Add what the tests lack to `python.requirements`, or choose another `python.version`."

    @staticmethod
    def is_test_run(command: StatedCommand) -> bool:
        return test_command(command) is not None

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
            iter(installable or [folder for folder, project in projects.items() if project.needs(None).wanted]), None
        )

    @cached_property
    def _builder(self) -> Builder:
        return Builder(self.sandbox, self.repository)

    @cached_property
    def _rebuilds(self) -> Rebuilds:
        return Rebuilds(self.sandbox, self.repository)

    def build(self, request: BuildRequest, settings: ProjectSettings, log: list[str]) -> Environment:
        return self._builder.build(request, settings, log)

    def rebuilt(self, environments: "Environments", environment: Environment, tree: Tree, always: bool) -> Environment:
        return self._rebuilds.of(environments, environment, tree, always)

    def install(self, environment: Environment, log: list[str]) -> Installation:
        needs = environment.dependencies

        def declared() -> str:
            if not any("://" in pin for pin in needs.packages):
                return ""
            return "\n".join(project_at(self.repository, self.base_tree(environment), needs.root).texts.values())

        mounts = [ensure_venv(self.sandbox, needs, log, declared), *interpreter(self.sandbox, needs.runtime, log)[1]]
        # What only other boxes mount is made now too, while the index is sure to be there.
        if needs.base_packages:
            ensure_venv(self.sandbox, _for_agent(needs), log, declared)
        if needs.build:
            tools = tools_volume(self.sandbox, needs, needs.build, log)
            mounts += [tools] if environment.libraries else []
        return Installation(
            mounts,
            _variables(environment, self.sandbox.system.path),
            script=_make_scratch(needs),
            probe=_PROBE.format(python=PYTHON, wanted=shlex.quote(needs.runtime)),
        )

    def build_cache(
        self, environment: Environment, installation: Installation, builds: Builds
    ) -> AbstractContextManager[BuildCache]:
        """Where validation keeps Django's migrated databases from one pass to the next."""
        needs = environment.dependencies
        if "django" not in map(name_of, needs.packages):
            return super().build_cache(environment, installation, builds)
        return self.between_passes(f"databases-{digest(needs, environment.base)[:20]}", _DATABASES, builds)

    def put_back(self, environment: Environment, tree: Tree, reference: Tree, test_files: Sequence[str]) -> Changes:
        needs = environment.dependencies
        command = needs.command or TestCommand()
        # pytest also looks for its configuration from where it starts, and from the paths among its options.
        places = (
            posixpath.join(command.folder or needs.folder, word.split("=")[-1]) for word in (".", *command.options)
        )
        named = [posixpath.relpath(place, WORKSPACE) for place in places]
        script = posixpath.relpath(posixpath.join(command.folder or needs.folder, *command.program), WORKSPACE)
        # Bytecode could stand in for a test module.
        compiled = (path for path in tree if "__pycache__/" in path and path not in reference)
        return {
            **dict.fromkeys(compiled),
            **({script: reference[script]} if script in reference else {}),
            **{
                path: reference[path]
                for path in named
                if path in reference
                and path.endswith((".ini", ".toml", ".cfg"))
                and posixpath.basename(path) not in DECLARES_BUILD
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
            "program": command.program,
            "options": ("--rootdir", WORKSPACE, "--confcutdir", WORKSPACE) if is_older else command.options,
            "lint": is_older,
            "report": f"{REPORTS}/pytest.jsonl",
            "skip": sorted({*request.skip, *command.skipped}),
            "canary": request.canary,
        }
        runner = inside_file("run_unittest.py" if command.program else "run_pytest.py")
        job = [
            runner,
            *map(inside_file, ["python_events.py", "django_databases.py"]),
            File("request.json", json.dumps(settings).encode()),
            File(f"test_{request.canary}.py", _CANARIES.substitute(name=request.canary).encode()),
        ]
        start = shlex.join([PYTHON, *command.python_options, f"{JOB}/{runner.path}"])
        script = f"cd {shlex.quote(command.folder or needs.folder)} && exec {start}"
        if request.stall_seconds:
            script = (
                _END_IF_STALLED.format(report=settings["report"], seconds=round(max(request.stall_seconds, 5))) + script
            )
        again = f"[ ! -f {_BUILD_AGAIN} ] || sh -e {_BUILD_AGAIN}"
        if request.environment.libraries:
            return TestPlan(script, "pytest", job=job, build=again, command=_as_typed(needs, request.test_files))
        return TestPlan(f"{again}\n{script}", "pytest", job=job, command=_as_typed(needs, request.test_files))

    def for_agent(self, environment: Environment) -> Environment:
        """With the base's packages, the tools that compile it, and a hook by which a worktree's tests see its code."""
        needs, script = _for_agent(environment.dependencies), inside_file("follow_checkout.py").content.decode()
        hooks = [File("checkouts.pth", f"import sys; exec({script!r}, {{}})\n".encode())]
        if needs.build and environment.libraries:
            tools = f"{BUILD_TOOLS}/lib/python{needs.runtime.rpartition('.')[0]}/site-packages"
            hooks.append(File("tools.pth", f"import site; site.addsitedir({tools!r})\n".encode()))
            needs = needs.model_copy(update={"variables": _PIP_BUILDS_IN_PLACE})
        return replace(environment, dependencies=needs, installed=[*environment.installed, *hooks])

    def declared_releases(self, package: str, environment: Environment, base: Tree) -> Iterable[str]:
        for file in environment.installed:
            if file.path.endswith(".dist-info/METADATA"):
                yield from re.findall(r"^Version: (\S+)", file.content.decode(errors="replace"), re.M)[:1]

    def image_recipe(self, environment: Environment) -> ImageRecipe:
        needs = environment.dependencies
        files = pin_lists(needs.packages, needs.hashes)
        script = [
            f"python3 -m venv {ENVIRONMENT}",
            *(f"{PYTHON} -m pip install --no-deps --requirement {IMAGE_CONTEXT}/{file.path}" for file in files),
            shlex.join(["sh", "-ec", LINK_PROJECT, "sh", *needs.modules]),
            f"unpack installed {PROJECT}",
            _make_scratch(needs),
            UNPACK_WORKSPACE,
        ]
        if build := needs.build:
            lists = pin_lists(build.tools, needs.hashes, "tools-")
            again = File(
                "again.sh", in_place(self.repository, self.base_tree(environment), environment, build).encode()
            )
            install = f"{PYTHON} -m pip --python {BUILD_TOOLS}/bin/python install --no-deps --no-compile --requirement"
            script += [
                f"python3 -m venv --without-pip {BUILD_TOOLS}",
                *(f"{install} {IMAGE_CONTEXT}/{file.path}" for file in lists),
                f"cp {IMAGE_CONTEXT}/{again.path} {IMAGE_CONTEXT}/{SCRIPT.path} {BUILD_TOOLS}",
            ]
            files += [*lists, again, SCRIPT]
        image = f"python:{needs.runtime.rpartition('.')[0]}-bookworm"
        return ImageRecipe(image, _variables(environment, "$PATH"), script, files)


def _for_agent(needs: Dependencies) -> Dependencies:
    update = {"packages": needs.base_packages or needs.packages, "base_packages": (), "fixed_setup": None}
    return needs.model_copy(update=update)


def _as_typed(needs: Dependencies, test_files: Sequence[str]) -> str:
    """The command with which a user would run these tests."""
    command = needs.command or TestCommand()
    folder = command.folder or needs.folder
    tests = [posixpath.relpath(f"{WORKSPACE}/{path}", folder) for path in test_files]
    if command.program:
        tests = [path.removesuffix(".py").replace("/", ".") for path in tests]
    words = ["python", *command.python_options, *(command.program or ("-m", "pytest")), *command.options, *tests]
    return (f"cd {shlex.quote(folder)} && " if folder != WORKSPACE else "") + shlex.join(words)


def _make_scratch(needs: Dependencies) -> str:
    """A line for the shell, if a variable or an option names a folder that tox would make."""
    words = [*needs.scoring_setup.variables.values(), *(needs.command.options if needs.command else ())]
    return f"mkdir -p {SCRATCH}" if any(posixpath.dirname(SCRATCH) in word for word in words) else ""


def _variables(environment: Environment, system_path: str) -> dict[str, str]:
    tools = [BUILD_TOOLS] if environment.libraries else []
    return {
        "PATH": ":".join([*(f"{folder}/bin" for folder in (PROJECT, ENVIRONMENT, *tools)), system_path]),
        **environment.dependencies.variables,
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
