"""Arms that could not test what they seem to are refused or named."""

import re

import pytest

from twoarm.protocol.schema import ArmSettings


@pytest.mark.parametrize(
    ("arm", "message"),
    [
        ({"layer": "keep", "remove": {"path": "AGENT.md"}}, "Did you mean `AGENTS.md`?"),
        ({"layer": "remove", "sham": True}, "leaves none"),
        ({"layer": "keep", "aa": True}, "takes no other key"),
        ({"layer": "keep", "steps": [{"prompt": "{previous}"}]}, "first step has none"),
        ({"layer": "keep", "stop_check": {"command": "no-such-linter", "turns": 1}}, "cannot run in the sandbox"),
    ],
)
def test_an_arm_that_would_test_something_else_is_refused(study, arm, message):
    study.protocol(arms={"with": arm, "without": {"layer": "remove"}})
    assert message in study.run("freeze", "p", status=2).stderr


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"keep": []}, "lists no part"),
        ({"remove": {"section": "Rules"}, "sham": {"section": "## rules"}}, "nothing for `sham`"),
        ({"remove": {"path": "a.md"}, "sham": [{"kind": "skills"}, {"path": "a.md", "section": "B"}]}, "for `sham`"),
        ({"keep": {"kind": "skills"}, "remove": {"kind": "skills"}}, "all that `keep` lists"),
    ],
)
def test_parts_that_say_nothing_or_cancel_are_refused(parts, message):
    with pytest.raises(ValueError, match=message):
        ArmSettings(layer="keep", **parts)


def test_a_piece_of_a_sham_may_be_removed():
    assert ArmSettings(layer="keep", remove={"path": "a.md", "section": "B"}, sham={"path": "a.md"}).sham


def test_freeze_names_arms_that_are_the_same(study):
    arms = {"one": {"layer": "keep"}, "two": {"layer": "keep", "keep": {"kind": "instructions"}}, "copy": {"aa": True}}
    study.protocol(arms=arms | {"without": {"layer": "remove"}})
    said = study.run("freeze", "p")
    assert re.findall(r"arms `(\w+)` and `(\w+)` have the same", said.stdout + said.stderr) == [("one", "two")]


def test_a_stop_check_that_an_older_base_cannot_run_is_refused(origin, study):
    check = {"command": "test -f src/calc/newer.py || scripts/check.sh", "turns": 1}
    study.protocol(arms={"with": {"layer": "keep", "stop_check": check}, "without": {"layer": "remove"}})
    said = " ".join(study.run("freeze", "p", status=2).stderr.split())
    assert f"cannot run in the sandbox on the task {origin.old['id']}" in said
    assert "merged_after" in said
