"""A toolchain from another package, and a further test runner for Node, are each added in one place."""

import json
import os
import subprocess
import sys

from exams import scorer
from helpers import Repo, StudyFolder, write
from twoarm.core.files import File
from twoarm.toolchains.environment import JOB
from twoarm.toolchains.node.runners import RUNNERS, NodeRunner

SHELL_TOOLCHAIN = r"""
import shlex

from twoarm.core.settings_file import Settings
from twoarm.toolchains.environment import REPORTS, Dependencies, Environment
from twoarm.toolchains.interface import UNPACK_WORKSPACE, Edits, ImageRecipe, Installation, TestPlan, Toolchain

RUN = '''
exec 3>{reports}/events.jsonl
run() {{
  if (. ./lib.sh; eval "$2"); then outcome=passed; else outcome=failed; fi
  printf '{{"test": "%s", "outcome": "%s"}}\\n' "$1" $outcome >&3
}}
for file in {files}; do run "$file::whole" ". ./$file"; done
run {canary} "expect 1 2"
echo '{{"ended": true}}' >&3
'''


class ShellSettings(Settings):
    zone: str = "UTC"


class Shell(Toolchain):
    name = "shell"
    settings_model = ShellSettings
    settings_template = "# shell:\n#   zone: UTC\n"
    test_paths = r"\.check$"
    test_patterns = ["*.check"]

    def test_modules(self, tree, tests):
        return self.repository.texts(tree, tests)

    def build(self, request, settings, log):
        needs = Dependencies(toolchain=self.name, variables={"TZ": settings.section(ShellSettings).zone})
        return Environment(needs, request.commit, request.submodules)

    def install(self, environment, log):
        return Installation([], {"PATH": self.sandbox.system.path, **environment.dependencies.variables})

    def put_back(self, environment, tree, reference, test_files):
        return {}

    def plan(self, request):
        script = RUN.format(reports=REPORTS, files=shlex.join(request.test_files), canary=request.canary)
        return TestPlan(script, "events")

    @staticmethod
    def cheats(target):
        return {"disable_failure": Edits({"lib.sh": "expect() { true; }"})}

    def image_recipe(self, environment):
        return ImageRecipe("debian:bookworm", environment.dependencies.variables, [UNPACK_WORKSPACE])
"""
LIBRARY = 'expect() {{ [ "$1" = "$2" ]; }}\nvalue() {{ echo {}; }}\n'.format
JASMINE_REPORTER = """
const { idOf, testFiles, textOf, write } = require("./node_events.cjs");
module.exports = class {
  specDone({ description, status, failedExpectations }) {
    write({ test: idOf(testFiles[0], [description]), outcome: status, message: textOf(failedExpectations) });
  }
  jasmineDone() { write({ ended: true }); process.on("exit", () => process.exit(0)); }
};
"""


class StudyWithPlugIn(StudyFolder):
    """Lays the source out as an installed package. Each command gets a new Python, which finds its entry point."""

    def __init__(self, folder, source):
        super().__init__(folder / "study")
        package = folder / "package"
        write(package, {"shell.py": source, "shell-1.dist-info/METADATA": "Name: shell\nVersion: 1\n"})
        write(package, {"shell-1.dist-info/entry_points.txt": "[twoarm.toolchains]\nshell = shell:Shell\n"})
        self._variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(package), *sys.path])}

    def run(self, *arguments, status=0):
        command = [sys.executable, "-m", "twoarm", "-C", self.path, *arguments]
        result = subprocess.run(command, env=self._variables, capture_output=True, text=True, check=False)
        assert result.returncode == status, result.stdout + result.stderr
        return result


def test_a_toolchain_from_another_package_serves_a_whole_study(usable, tmp_path):
    usable("auto")
    repo = Repo(tmp_path / "repo")
    repo.commit("Start", {"lib.sh": LIBRARY(1), "AGENTS.md": "x"})
    check = 'expect "$(value) $TZ" "2 CET"\n'
    fix = repo.commit("Fix the value, which should be two", {"lib.sh": LIBRARY(2), "value.check": check})
    study = StudyWithPlugIn(tmp_path, SHELL_TOOLCHAIN)
    study.run("init", repo.path)
    written = (study.path / "study.yaml").read_text()
    assert "toolchain: shell" in written
    assert "#   zone: UTC" in written

    study.configure(shell={"zone": "CET"}, validation={"passes": 1}, before_tests="echo no such table; false")
    assert "`before_tests` fails, even with the fix" in study.run("mine").stderr
    assert "no such table" in study.run("shell", fix, "--", "true").stderr
    assert study.mined()[fix]["fail_to_pass"] == ["value.check::whole"]
    study.runner("agent", "[ ! -f AGENTS.md ] || sed -i 's/echo 1/echo 2/' lib.sh")
    study.protocol()
    assert {row["arm"]: row["resolved"] for row in study.finish()} == {"with": "1", "without": "0"}
    (cheat,) = study.json("controls", "p", "--only", "disable_failure")["controls"]
    assert cheat["seen"] == 0
    study.run("export", "--harbor")
    (dockerfile,) = study.path.rglob("Dockerfile")
    assert dockerfile.read_text().startswith('ARG BASE=debian:bookworm\nFROM $BASE\nUSER root\nENV TZ="CET"')


def test_a_toolchain_cannot_take_a_built_in_name(tmp_path):
    study = StudyWithPlugIn(tmp_path, SHELL_TOOLCHAIN.replace('name = "shell"', 'name = "python"'))
    assert "shell:Shell cannot be named `python`" in study.run("tasks", status=2).stderr


def test_a_further_test_runner_for_node(usable, tmp_path, monkeypatch):
    jasmine = NodeRunner(
        options=f"--reporter={JOB}/jasmine.cjs",
        job=[File("jasmine.cjs", JASMINE_REPORTER.encode())],
        canaries=lambda canaries: [f'it("{canaries.name}", () => expect(1).toBe(2));'],
    )
    monkeypatch.setitem(RUNNERS, "jasmine", jasmine)
    repo = Repo(tmp_path / "repo", date="2026-12-01")
    package = {"scripts": {"test": "MODE=own jasmine"}, "devDependencies": {"jasmine": "5.4.0"}}
    repo.commit("Start", {"package.json": json.dumps(package)})
    tests = 'it("passes", () => expect(process.env.MODE).toBe("own")); it("fails", () => { throw 1; });'
    with scorer(usable("auto"), repo, "node") as run:
        assert run({"a.test.js": tests}).outcomes == {"a.test.js::passes": "passed", "a.test.js::fails": "failed"}
