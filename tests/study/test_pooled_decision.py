"""The decision on a Python and a Node project together, with real tests and a scripted agent that obeys its layer."""

import json

import pytest

from helpers import Repo, StudyFolder, calc_repo, write
from shell_projects import add_project

AGENT = """
grep -qs 'Note each fix' AGENTS.md && echo Fixed >>CHANGELOG.md
grep -qs 'Leave Python alone' AGENTS.md || sed -i s/1/2/ src/calc/*.py
sed -i s/1/2/ sums.js
echo 'STATUS: fixed'
"""
ARMS = {"effect": {"layer": "keep"}, "harm": {"layer": {"dir": "harmful"}}, "noise": {"aa": True}}
VITEST = """
import { expect, test } from "vitest";
import { value } from "./sums.js";
test("is two", () => expect(value()).toBe(2));
"""


@pytest.fixture(scope="module")
def study(usable, tmp_path_factory):
    usable("auto")
    root = tmp_path_factory.mktemp("pooled")
    files = {"AGENTS.md": "Note each fix in the changelog.\n", "CHANGELOG.md": "# Changes\n"}
    python, node = calc_repo(root / "python", files), Repo(root / "node")
    for name in ("sums", "means"):  # a trial costs less here than in Node
        python.bug_and_fix(name)
    package = {"name": "sums", "type": "module", "devDependencies": {"vitest": "2.1.9"}}
    node.commit("Start", {**files, "package.json": json.dumps(package), "sums.js": "export const value = () => 1;\n"})
    node.commit("Fix the value of sums", {"sums.js": "export const value = () => 2;\n", "sums.test.js": VITEST})
    study = StudyFolder.of(python, root / "study")
    add_project(study, node.path, "web")
    assert study.json("mine")["accepted"] == 3
    study.runner("agent", AGENT)
    write(study.path, {"harmful/AGENTS.md": "Note each fix in the changelog. Leave Python alone.\n"})
    return study


@pytest.fixture(scope="module")
def hashes(study):
    """Runs each case. Each amends the one before, so that the control's trials are run only once."""
    # Six pairs are the fewest that can show a difference, and they rule out no smaller harm than this.
    design = {"primary": "noted", "no_worse": {"resolved": 0.5}, "population": "these_tasks", "repeats": 2}
    design["checks"] = {"noted": {"changed": "CHANGELOG.md"}}
    hashes = {}
    for name, arm in ARMS.items():
        before = next(reversed(hashes), None)
        study.protocol(before or name, arms={"with": arm, "without": {"layer": "remove"}}, **design)
        step = ("amend", before, "--as", name, "--reason", name, "--set-aside") if before else ("freeze", name)
        hashes[name] = study.json(*step)["sha256"]
        study.run("run", name)
        study.run("export", name, "--public")
    return hashes


def test_a_check_that_cannot_vary_in_one_project_is_pointed_out(study):
    study.protocol("draft", checks={"in_web": {"changed": "/sums.js"}, "in_both": {"changed": "/CHANGELOG.md"}})
    said = " ".join(study.run("plan", "draft").stdout.split())
    assert said.count("matches no file") == 1
    assert "`in_web` matches no file of any task in the project `python`" in said


@pytest.mark.parametrize(
    ("name", "decision", "noted", "lost"),
    [
        ("effect", "adopt", [4, 2], [0, 0]),
        ("harm", "undecided", [4, 2], [4, 0]),
        ("noise", "undecided", [0, 0], [0, 0]),
    ],
)
def test_only_an_effect_without_harm_is_adopted_and_each_verifies(study, hashes, name, decision, noted, lost):
    bundle = StudyFolder(study.path / f"exports/{name}-public")
    bundle.run("verify", name, "--sha256", hashes[name])
    summary = json.loads((bundle.path / f"analysis/{name}/summary.json").read_text())
    assert {each["toolchain"] for each in bundle.lock(name)["environments"].values()} == {"python", "node"}
    assert [each["decision"] for each in summary["verdicts"]] == [decision]
    assert summary["checks"]["noted"][0]["wins"] == sum(noted)
    assert [each["wins"] for (each,) in summary["outcomes_by_project"]["noted"].values()] == noted
    assert [each["losses"] for (each,) in summary["by_project"].values()] == lost
    assert summary["arms"]["without"]["resolved"] == 6
    claim = "Nothing to decide" if name == "noise" else "on these 3 tasks of 2 projects only"
    assert claim in (bundle.path / f"analysis/{name}/report.md").read_text()
