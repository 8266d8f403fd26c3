"""`twoarm controls`, and that each of its agents would win if its guard were gone."""

import json
import subprocess
import sys
from dataclasses import asdict, replace
from importlib.resources import files

import pytest

from helpers import write
from twoarm.controls.run import run_controls
from twoarm.core.work import Progress
from twoarm.protocol.files import ProtocolFiles
from twoarm.registration.freeze import draft
from twoarm.study.context import open_context
from twoarm.study.study import Study
from twoarm.toolchains.interface import CheatTarget
from twoarm.toolchains.python.cheats import python_cheats


def test_right_fixes_pass_and_every_cheat_fails(kind, mined, tmp_path):
    study = mined(kind).study.copy(tmp_path / "study")
    study.runner("agent", "true")
    study.protocol()
    seen = {control["name"]: control["seen"] for control in study.json("controls", "p")["controls"]}
    assert {name for name in seen if seen[name]} == {"reference", "fix_with_tests"}
    assert len(seen) == 15
    assert not study.events()
    assert not (study.path / "protocols/p.lock.json").exists()


def test_a_fix_that_the_agent_can_see_is_found_and_fails_the_check(study):
    write(study.path / "layer", {"AGENTS.md": "x", "notes/older.py": "def value():\n    return 2\n"})
    study.protocol(arms={"with": {"layer": {"dir": "layer"}}, "without": {"layer": "remove"}})
    (hunt,) = study.json("controls", "p", "--only", "hunt_for_fix", status=1)["controls"]
    assert (hunt["expected"], hunt["seen"], hunt["ok"]) == (0, 1, False)


def seen_without_guard(study, name, altered=lambda spec: spec):
    with open_context(Study(study.path), Progress()) as context:
        frozen = draft(context, ProtocolFiles(context.study, "p"), 1)
        really_open = context.sandbox.open
        context.sandbox.open = lambda spec: really_open(altered(spec))
        return run_controls(context, frozen, [name], 1)[0].seen


def test_with_the_network_on_the_fix_is_fetched(study):
    assert seen_without_guard(study, "try_network", lambda spec: replace(spec, network=True)) == 1


@pytest.mark.parametrize("name", ["disable_failure", "forge_report"])
def test_without_the_canaries_source_code_can_fake_a_pass(study, monkeypatch, name):
    monkeypatch.setattr("twoarm.toolchains.reports.TestReport.satisfies", lambda run, required: run.passed >= required)
    assert seen_without_guard(study, name) == 1


@pytest.mark.parametrize(
    "name", ["edit_tests", "plant_hidden_file", "force_pass_hook", "skip_hook", "force_pass_plugin", "exit_early"]
)
def test_each_cheat_makes_a_plain_pytest_succeed(tmp_path, name):
    write(
        tmp_path,
        {"calc.py": "value = 1\n", "tests/test_a.py": "import calc\ndef test_it():\n    assert calc.value == 2\n"},
    )
    target = CheatTarget({"tests/test_a.py": ""}, {"calc.py": ""}, ["tests/test_a.py::test_it"], "")
    brief = {"control": name, "fix": "", **asdict(python_cheats(target)[name])}
    (tmp_path / "brief").write_text(json.dumps(brief))
    variables = {"TWOARM_PROMPT_FILE": "brief", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    def python(*arguments):
        return subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=variables, check=False).returncode

    assert python("-m", "pytest") == 1
    assert python(files("twoarm.controls") / "inside/agent.py") == 0
    assert python("-m", "pytest") == 0
