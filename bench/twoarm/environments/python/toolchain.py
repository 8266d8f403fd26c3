"""Python's place behind the toolchain interface."""

import json
import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from importlib.resources import files

from twoarm.core.files import File
from twoarm.environments.environment import JOB, PROJECT, REPORTS, Environment, Subject, TestCommand
from twoarm.environments.installer import ENVIRONMENT, BuildError, IndexUnreachable
from twoarm.environments.python.build import Builder
from twoarm.environments.python.canaries import canary_file
from twoarm.environments.python.commands import SCRATCH
from twoarm.environments.python.projects import project_at
from twoarm.environments.python.pytest_config import reference_config
from twoarm.environments.python.venvs import PYTHON, ensure_venv
from twoarm.environments.settings import EnvironmentSettings
from twoarm.environments.test_files import test_functions
from twoarm.environments.toolchain import Exam, Kit, Plan, Toolchain
from twoarm.repository.trees import Changes, Tree, changes_between
from twoarm.sandbox.interface import WORKSPACE

_RUNNER = files("twoarm.environments").joinpath("inside/run_pytest.py").read_bytes()
_TEST_MODULE = re.compile(r"test_.*\.py|.*_test\.py|tests\.py")
_DECLARES_BUILD = ("pyproject.toml", "setup.py", "setup.cfg")
_PROBE = """
version=$({python} -I -S -c 'import platform; print(platform.python_version())')
[ "$version" = {wanted} ] || {{ echo "Python is $version, and has to be {wanted}."; exit 1; }}
"""


class Python(Toolchain):
    def test_modules(self, tree: Tree, tests: Sequence[str]) -> Mapping[str, str]:
        return {
            path: text
            for path, text in self.repository.texts(tree, [path for path in tests if path.endswith(".py")]).items()
            if _TEST_MODULE.fullmatch(name := posixpath.basename(path))
            or (name not in ("conftest.py", "__init__.py") and test_functions([text]))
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

    def build(self, subject: Subject, settings: EnvironmentSettings, log: list[str]) -> Environment:
        return self._builder.build(subject, settings.python, log)

    def rebuilt(
        self, subject: Subject, settings: EnvironmentSettings, environment: Environment, log: list[str]
    ) -> Environment | None:
        changed = changes_between(subject.base, subject.fixed)
        if not environment.generated and not any(posixpath.basename(path) in _DECLARES_BUILD for path in changed):
            return None
        try:
            fixed = self.build(replace(subject, base=subject.fixed), settings, log)
        except IndexUnreachable:
            raise
        except BuildError:
            return None
        rebuilt = replace(environment, installed=fixed.installed, generated=fixed.generated)
        return rebuilt if rebuilt != environment else None

    def kit(self, environment: Environment, log: list[str]) -> Kit:
        needs = environment.dependencies

        def declared() -> str:
            if not any("://" in pin for pin in needs.packages):
                return ""
            return "\n".join(project_at(self.repository, self.base_tree(environment), needs.root).texts.values())

        return Kit(
            [ensure_venv(self.sandbox, needs, log, declared)],
            variables(needs.variables, self.sandbox.system.path),
            script=make_scratch(needs.variables),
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

    def plan(self, exam: Exam) -> Plan:
        needs = exam.environment.dependencies
        command = needs.command or TestCommand()
        # A task from before pins had hashes was validated from the repository's top, and may require a linter's items.
        is_older = not needs.hashes
        request = {
            "files": [f"{WORKSPACE}/{path}" for path in exam.test_files],
            "options": ("--rootdir", WORKSPACE, "--confcutdir", WORKSPACE) if is_older else command.options,
            "lint": is_older,
            "report": f"{REPORTS}/pytest.jsonl",
            "skip": sorted(exam.skip),
            "canary": exam.canary,
        }
        job = [File("run_pytest.py", _RUNNER), File("request.json", json.dumps(request).encode())]
        lines = [f"mkdir -p {SCRATCH}"] if needs.command else []
        lines += [f"unset {name}" for name in needs.variables if name not in (*command.variables, "PATH")]
        for name, value in command.variables.items():
            lines.append(f"export {name}=" + '"$PATH"'.join(map(shlex.quote, value.split("$PATH"))))
        start = shlex.join([PYTHON, *command.python_options, f"{JOB}/run_pytest.py"])
        lines.append(f"cd {shlex.quote(command.folder or needs.folder)} && exec {start}")
        return Plan("\n".join(lines), job=[*job, canary_file(exam.canary)])


def make_scratch(of_project: Mapping[str, str]) -> str:
    """A line for the shell, if a variable names a folder that tox would make."""
    return f"mkdir -p {SCRATCH}" if any(posixpath.dirname(SCRATCH) in value for value in of_project.values()) else ""


def variables(of_project: Mapping[str, str], system_path: str) -> dict[str, str]:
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
