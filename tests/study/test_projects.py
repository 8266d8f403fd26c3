"""One study of three projects: two folders of one repository, and a repository of its own. Its agent is a script."""

import json
import shutil
from collections import Counter
from types import SimpleNamespace

import pytest
import yaml

from helpers import Repo, StudyFolder, edit, write
from shell_projects import SHELL_TESTS, add_project, shell_fix

NAMES = ("apiside", "webside", "toolside")
# It says which layer it was given, and whether it can see a clone. It fixes the bug only with a layer.
AGENT = """
cat AGENTS.md RULES.txt
ls -d {} 2>/dev/null
[ -f AGENTS.md ] && find . -name '*_value.sh' -exec sed -i s/1/2/ {{}} +
"""


def accepted(study):
    return {task["title"].split()[-1]: task for task in study.json("tasks") if task["status"] == "accepted"}


@pytest.fixture(scope="module")
def grown(usable, tmp_path_factory):
    """`p` was frozen and run on the first project alone. Then the others were added and mined, and `p-v2` pools all."""
    usable("auto")
    root = tmp_path_factory.mktemp("projects")
    large, small = Repo(root / "large"), Repo(root / "small")
    large.commit("Start", {"AGENTS.md": "## Large\nA\n## Both\nB\n", "RULES.txt": "Not layer here\n"})
    small.commit("Start", {"AGENTS.md": "## Small\nC\n## Both\nD\n", "RULES.txt": "Layer here\n"})
    for name in ("old", "web"):
        shell_fix(large, name, "webside")
    shared = shell_fix(large, "shared", "apiside", "webside")
    shell_fix(small, "tool")
    study = StudyFolder(root / "study")
    study.run("init", large.path / "apiside")
    study.configure(custom=SHELL_TESTS, validation={"passes": 1})
    study.run("mine")
    study.runner("agent", AGENT.format(f"{large.path} {small.path} {study.path}"))
    study.protocol(arms={"with": {"layer": {"from": "HEAD"}}, "without": {"layer": "remove"}})
    study.finish()
    frozen = study.lock()

    add_project(study, large.path / "webside", "webside")
    add_project(study, f"file://{small.path}", "toolside", layer={"add": ["RULES.txt"]})
    study.run("mine", "--limit", 3)
    at_three, undisturbed = accepted(study), study.json("verify", "p")
    write(study.path, {"web layer/AGENTS.md": "Web\n"})
    arms = {"with": {"layer": {"from": "HEAD"}, "layer_by_project": {"webside": {"dir": "web layer"}}}}
    study.protocol(arms=arms | {"without": {"layer": "remove"}})
    amended = study.json("amend", "p", "--new-tasks", "--reason", "More projects")
    rows = study.finish("p-v2")
    found = {"at_three": at_three, "undisturbed": undisturbed, "amended": amended, "rows": rows}
    return SimpleNamespace(root=root, study=study, shared=shared, frozen=frozen, **found)


@pytest.fixture
def study(grown, tmp_path):
    return grown.study.copy(tmp_path / "study")


def test_mining_shares_its_limit_and_counts_a_shared_commit_once(grown, study):
    assert {name: task["project"] for name, task in grown.at_three.items()} == dict(
        zip(("shared", "web", "tool"), NAMES, strict=True)
    )
    twins = {task["project"]: task for task in study.json("tasks") if task["commit"] == grown.shared}
    assert {name: task["reason"] for name, task in twins.items()} == {"apiside": None, "webside": "duplicate"}
    assert study.json("tasks", grown.shared)["id"] == twins["apiside"]["id"] != twins["webside"]["id"]
    assert study.json("mine", "--project", "toolside", "--limit", 2)["accepted"] == 1
    assert study.json("mine", "--limit", 4)["accepted"] == 4  # what the others cannot give, one does
    assert "give --project" in study.run("mine", "--issues", "issues.csv", status=2).stderr


def test_a_commit_that_was_mined_again_under_another_name_does_not_count_twice(study):
    projects = yaml.safe_load((study.path / "study.yaml").read_text())["projects"]
    study.configure(projects={"renamed": projects["webside"]})
    assert study.json("mine", "--project", "renamed", "--limit", 1)["accepted"] == 1
    study.configure(projects={**projects, "renamed": projects["webside"]})
    study.protocol("q")
    assert "one commit in two projects" in study.run("freeze", "q", status=1).stderr


def test_new_projects_disturb_no_frozen_protocol_and_an_amendment_keeps_its_results(grown):
    assert grown.undisturbed["ok"]
    assert grown.study.lock() == grown.frozen
    assert "project" not in json.dumps(grown.frozen).replace("project_build", "")
    assert [grown.amended["amendment"][key] for key in ("results", "carried", "rescored")] == [2, 2, 0]


def test_each_project_gets_its_own_layer_and_sees_no_clone(grown):
    seen = {
        (row["project"], row["arm"]): next(
            grown.study.path.glob(f"results/p-v2/{row['task']}/{row['arm']}-*/stdout.txt")
        ).read_text()
        for row in grown.rows
    }
    assert seen == {
        ("apiside", "with"): "## Large\nA\n## Both\nB\nNot layer here\n",
        ("webside", "with"): "Web\nNot layer here\n",
        ("toolside", "with"): "## Small\nC\n## Both\nD\nLayer here\n",
        ("apiside", "without"): "Not layer here\n",
        ("webside", "without"): "Not layer here\n",
        ("toolside", "without"): "",
    }
    assert Counter((row["arm"], row["resolved"]) for row in grown.rows) == {("with", "1"): 3, ("without", "0"): 3}


def test_the_report_pools_and_shows_each_and_only_the_private_one_has_names(grown, study):
    summary = study.json("report", "p-v2")
    ids = {task["project_id"] for task in grown.at_three.values()}
    assert summary["comparisons"][0]["wins"] == 3
    assert {name: each["wins"] for name, (each,) in summary["by_project"].items()} == dict.fromkeys(ids, 1)
    bundle = StudyFolder(study.json("export", "p-v2", "--public")["folder"])
    bundle.run("verify", "p-v2", "--sha256", grown.amended["sha256"])
    assert {row["project"] for row in bundle.trials("p-v2")} == ids
    private, public = ((each.path / "analysis/p-v2/report.html").read_text() for each in (study, bundle))
    assert all("these 3 projects only" in page for page in (private, public))
    assert all(name in private for name in NAMES)
    published = [path for path in bundle.path.rglob("*") if path.is_file()]
    text = b"".join(path.read_bytes() for path in [*published, study.path / "analysis/p-v2/summary.json"])
    assert [word for word in (*NAMES, "web layer", "RULES", str(grown.root)) if word.encode() in text] == []


def test_a_change_to_one_project_is_named_and_costs_only_its_results_with_no_clone_at_hand(grown, study):
    settings = yaml.safe_load((study.path / "study.yaml").read_text())
    projects = {
        name: {**each, "repository": "gone", "cloned_from": None} for name, each in settings["projects"].items()
    }
    shutil.rmtree(study.path / "repository-toolside.git")
    study.configure(repository="gone", projects=projects)
    edit(study.path / "web layer/AGENTS.md", "Web", "Other")
    changed = f"project {grown.at_three['web']['project_id']}: the layer of the arm with"
    assert changed in study.run("run", "p-v2", status=1).stderr
    study.configure(projects={"webside": projects["webside"]})
    assert "the project `toolside`, which study.yaml no longer has" in study.run("run", "p-v2", status=1).stderr
    study.configure(projects=projects)
    amendment = study.json("amend", "p-v2", "--reason", "Other words", "--set-aside")["amendment"]
    assert (amendment["results"], amendment["carried"]) == (6, 5)
    assert len(study.finish("p-v3")) == 6


def test_a_protocol_keeps_to_some_projects_and_a_pilot_tries_each(grown, study):
    arms = {"with": {"layer": {"from": grown.shared}}, "without": {"layer": "remove"}}
    study.protocol("q", arms=arms)
    assert "`layer_by_project` gives" in study.run("freeze", "q", status=2).stderr
    study.protocol("q", arms=arms, projects=["websid"])
    assert "no project `websid`" in study.run("freeze", "q", status=2).stderr
    study.run("mine", "--project", "webside")
    study.protocol("q", arms=arms, projects=["webside", "apiside"])
    assert grown.at_three["shared"]["id"] in study.json("run", "q", "--pilot", 2)["tasks"]
    study.protocol("q", arms=arms, projects=["webside"])
    assert set(study.json("freeze", "q")["tasks"]) == {accepted(study)[name]["id"] for name in ("old", "web")}


def test_exported_instances_come_back_to_their_own_projects(grown, study):
    instances = StudyFolder(study.json("export", "p-v2", "--swe-bench")["folder"]).path / "instances.jsonl"
    for name in ("tasks", "protocols", "results"):
        shutil.rmtree(study.path / name)
        (study.path / name).mkdir()
    study.run("import", instances)
    projects = {task["instance_id"].rpartition("-")[2]: task["project"] for task in accepted(study).values()}
    assert projects == {task["id"]: task["project"] for task in grown.at_three.values()}


def test_the_other_commands_know_of_each_project(grown, study):
    assert study.json("backtest", "--trials", "p-v2", "--gate", "silent-revert")["checked"] == 9
    newest = ("--project", "toolside", "--rev", "HEAD", "--limit", 1)
    (commit,) = json.loads(study.run("backtest", *newest, "--json", "--", "ls", "tool_value.sh").stdout)["commits"]
    assert (commit["commit"], commit["outcome"]) == (grown.at_three["tool"]["commit"], "pass")
    assert [each["seen"] for each in study.json("controls", "p-v2", "--only", "reference")["controls"]] == [3]
    assert "Choose one project" in study.run("leave-one-out", "p-v2", status=1).stderr
    arms = study.json("leave-one-out", "p-v2", "--project", "toolside")["arms"]
    assert [each["section"] for each in arms] == ["Small", "Both"]
    assert yaml.safe_load((study.path / "protocols/p-v2-by-section.yaml").read_text())["projects"] == ["toolside"]
