"""`freeze`: which tasks it leaves out, and which protocols it refuses."""

import pytest

from helpers import StudyFolder, calc_repo, write


def test_tasks_on_which_the_arms_are_equal_are_left_out_and_listed(study, origin):
    assert f"Left out {origin.old['id']}" in study.run("freeze", "p").stdout
    assert (list(study.lock()["tasks"]), list(study.lock()["checks"]["left_out"])) == (
        [origin.new["id"]],
        [origin.old["id"]],
    )


@pytest.mark.parametrize(
    ("settings", "status", "message"),
    [
        ({"arms": {"with": {"layer": "remove"}, "without": {"layer": "remove"}}}, 1, "{from: REV}"),
        ({"arms": {"with": {"layer": {"from": "main~3"}}, "without": {"layer": "remove"}}}, 1, "which has none"),
        ({"arms": {"with": {"layer": {"dir": "code"}}, "without": {"layer": "remove"}}}, 1, "src/calc/older.py"),
        ({"arms": {"with": {"layer": {"dir": "."}}, "without": {"layer": "remove"}}}, 2, "holds the study itself"),
        ({"merged_after": "2030-01-01"}, 1, "`merged_after` excludes"),
        ({"statements": "issue"}, 1, "`statements: issue` excludes"),
        ({"tasks": ["t0000"]}, 2, "No task has the id"),
        ({"sequential": True, "repeats": 2}, 2, "two arms, one repeat"),
        ({"primary": "tokens"}, 2, "has no `api`"),
        ({"no_worse": {"tokens": 0.2}}, 2, "`no_worse: tokens` cannot be measured"),
        ({"runner": "absent"}, 2, "no runner named `absent`"),
        ({"runner": "unstartable"}, 2, "which the sandbox does not have"),
    ],
)
def test_a_protocol_that_cannot_work_is_not_frozen(study, settings, status, message):
    write(study.path, {"code/src/calc/older.py": "", "runners/unstartable.yaml": "command: [no-such-program]"})
    study.protocol(**settings)
    assert message in study.run("freeze", "p", status=status).stderr
    assert not (study.path / "protocols/p.lock.json").exists()


def test_naming_a_task_on_which_the_arms_are_equal_is_refused(study, origin):
    study.protocol(tasks=[origin.old["id"], origin.new["id"]])
    assert "names a task that it cannot use" in study.run("freeze", "p", status=1).stderr


def test_results_cannot_be_given_a_new_lock(study):
    study.finish()
    (study.path / "protocols/p.lock.json").unlink()
    assert "holds results" in study.run("freeze", "p", status=1).stderr


def test_the_controls_are_run_again_only_under_other_limits(study):
    study.protocol("same")
    study.protocol("other", limits={"cpus": 1})
    study.protocol("tight", limits={"memory": "12MB"}, aa=True)
    for name in ("same", "other"):
        study.run("freeze", name)
        assert list(study.lock(name)["checks"]["controls"].values()) == [{"reference": True, "empty": False, "runs": 1}]
    assert "reference fix does not resolve it" in study.run("freeze", "tight", status=1).stderr


def test_a_later_layer_is_flagged_and_left_out_where_it_gives_the_answer_away(study, origin):
    layer = {"AGENTS.md": "See tests/test_newer.py::test_hidden_value"}
    write(study.path / "layer", layer)
    study.protocol(arms={"with": {"layer": {"dir": "layer"}}, "without": {"layer": "remove"}})
    assert "gives away `test_hidden_value`" in study.run("freeze", "p").stdout
    checks = study.lock()["checks"]
    assert (checks["left_out"], checks["layer_postdates_fix"]) == (
        {origin.new["id"]: "layer_quotes_fix"},
        [origin.old["id"]],
    )


def test_a_layer_that_has_only_the_expression_of_the_fix_gives_it_away(usable, tmp_path):
    usable("auto")
    repo, call = calc_repo(tmp_path / "repo"), "len(dict.fromkeys(letter for letter in 'abba'))"
    repo.bug_and_fix("a", after=f"def value():\n    return {call}\n")
    repo.commit("docs: guide agents", {"AGENTS.md": f"We write `{call}` everywhere."})
    study = StudyFolder.of(repo, tmp_path / "study")
    study.run("mine")
    study.runner("agent", "true")
    study.protocol(arms={"with": {"layer": {"from": "HEAD"}}, "without": {"layer": "remove"}})
    assert f"gives away `return {call}`" in study.run("freeze", "p", status=1).stderr


def test_a_package_that_needs_a_layer_file_and_guidance_that_the_control_keeps(usable, tmp_path):
    usable("auto")
    files = {"CLAUDE.md": "@docs/rules.md", "docs/rules.md": "Rules", "src/calc/AGENTS.md": "A template"}
    repo = calc_repo(tmp_path / "repo", {**files, "src/calc/__init__.py": "open(__path__[0] + '/AGENTS.md').close()"})
    repo.bug_and_fix("a")
    study = StudyFolder.of(repo, tmp_path / "study")
    study.run("mine")
    study.runner("agent", "true")
    study.protocol()
    assert "lacks src/calc/AGENTS.md" in study.run("freeze", "p", status=1).stderr
    study.configure(layer={"exempt": ["src/"]})
    assert "guidance that the control keeps: docs/rules.md" in study.run("freeze", "p").stdout
