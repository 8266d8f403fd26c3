"""Plans and pilots."""

import pytest
import yaml

from helpers import StudyFolder
from made_up import opened
from twoarm.core.errors import BadInput, Refused
from twoarm.protocol.power import Design
from twoarm.protocol.schema import Protocol
from twoarm.registration.plan import power_plan
from twoarm.registration.questions import answers
from twoarm.registration.verify import verify

ARMS = {"a": {"layer": "keep"}, "b": {"layer": "remove"}}
PROTOCOL = {"hypothesis": "It helps.", "runner": "r", "control": "a", "arms": ARMS}


def test_bare_numbers_need_no_study(tmp_path):
    plan = StudyFolder(tmp_path).json("plan", "--tasks", 20, "--margin", 0.1, "--cost", 1.5)
    assert plan["power"] == pytest.approx(0.0318, abs=5e-5)
    assert [plan[key] for key in ("tasks_needed", "detectable_effect", "can_answer")] == [168, None, False]
    assert 225 < plan["tasks_needed_for_equivalence"] < 245
    assert (plan["expected_spend"], plan["expected_seconds"]) == (60, None)
    rule, joint, *_ = plan["questions"]
    assert (rule["population"], rule["trials"], rule["expected_spend"]) == ("similar_tasks", 40, 60)
    assert (joint["population"], joint["repeats"], joint["expected_spend"]) == ("these_tasks", 9, 540)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"tasks": 168, "can_answer": True}),
        ({"tasks": 168, "arms": 3}, {"can_answer": False}),
        ({"tasks": 168, "margin": 0.1}, {"can_answer": False}),
        ({"tasks": 50, "repeats": 3, "seconds": 60}, {"can_answer": None, "expected_seconds": 4500}),
        ({"tasks": 5, "repeats": 100}, {"can_answer": False}),
        ({"tasks": 42, "repeats": 4, "population": "these_tasks"}, {"can_answer": True, "tasks_needed": 42}),
        ({"tasks": 42, "repeats": 3, "population": "these_tasks"}, {"can_answer": False, "pairs": 126}),
        ({}, {"power_if_missing": pytest.approx({0.01: 0.68, 0.02: 0.54}, abs=0.01)}),
        (
            {"sequential": True, "effect": 0.2, "discordance": 0.3},
            {"tasks": 63, "power": pytest.approx(0.8024, abs=5e-5)},
        ),
    ],
)
def test_whether_a_design_can_answer(given, expected):
    document = power_plan(None, given, 4).document()
    assert {key: document[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"effect": 10}, "--effect"),
        ({"effect": 0.3}, "needs a discordance"),
        ({"effect": 0.001}, "more tasks than"),
        ({"alpha": float("nan")}, "--alpha"),
        ({"cost": -1}, "--cost"),
        ({"tasks": 10**9}, "10,000"),
        ({"sequential": True, "arms": 3}, "two arms"),
        ({"sequential": True, "population": "these_tasks"}, "several repeats"),
        ({"sequential": True, "population": "these_tasks", "tasks": 40, "repeats": 100}, "3,000 at most"),
        ({"sequential": True, "margin": 0.1}, "cannot have a margin"),
    ],
)
def test_impossible_numbers_are_refused(given, message):
    with pytest.raises(BadInput, match=message):
        power_plan(None, given, 1)


def test_a_protocol_is_sequential_or_has_a_margin_but_not_both():
    assert Protocol(**PROTOCOL, sequential=True).sequential
    assert Protocol(**PROTOCOL, margin=0.1).margin
    with pytest.raises(ValueError, match="cannot have a margin"):
        Protocol(**PROTOCOL, sequential=True, margin=0.1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"primary": "lint"}, "`primary` names `lint`, but the outcomes and checks are: resolved"),
        ({"no_worse": {"resolve": 0.1}}, "`no_worse` names `resolve`"),
        ({"no_worse": {"resolved": 10}}, "less than 1"),
        ({"no_worse": {"cost": 0.1}, "sequential": True}, "but not on `cost`"),
    ],
)
def test_a_decision_that_cannot_be_made_is_refused(keys, message):
    with pytest.raises(ValueError, match=message):
        Protocol(**PROTOCOL, **keys)


@pytest.mark.parametrize(
    "keys",
    [
        {"sequential": True},
        {"checks": {"opened": {"skill": "audit"}, "1": {"changed": "NEWS"}}, "margin": 0.2, "no_worse": {"time": 0.1}},
    ],
)
def test_the_lines_that_plan_prints_make_a_protocol_that_can_answer(keys):
    protocol = Protocol(**PROTOCOL, **keys)
    current, checks = Design.of(protocol, 30), {name: check.kind for name, check in protocol.checks.items()}
    found = answers(current, current, checks, has_api=False)
    assert [each.design.primary for each in found[:2]] == ["1" if checks else "real_test"] * 2
    for answer in found:
        design = Design.of(Protocol(**PROTOCOL | keys | yaml.safe_load("\n".join(answer.lines))), 30)
        assert design == answer.design
        assert design.power(None).can_answer is (None if design.primary == "time" else True)


def test_a_pilot_is_kept_apart_resumed_extended_and_disclosed(study, origin):
    study.protocol(aa=True)
    assert study.run("plan", "p").stdout.count("unknown") == 2
    first = study.json("run", "p", "--pilot", 1)
    assert (first["trials"], first["plan"]["trials"], first["plan"]["expected_spend"]) == (2, 4, None)
    assert first["plan"]["expected_seconds"] > 0
    assert study.json("run", "p", "--pilot", 1) == first
    second = study.json("run", "p", "--pilot", 9)
    assert (second["pilot"], second["plan"]["per_trial"]["measured_trials"], second["discordant"]) == (2, 4, 1)

    study.protocol(aa=True, tasks=list({origin.old["id"], origin.new["id"]} - {*first["tasks"]}))
    pilots = study.json("freeze", "p")["pilots"]
    assert [(pilot["tasks"], pilot["registered_tasks"], pilot["trials"]) for pilot in pilots] == [(1, 0, 2), (2, 1, 2)]
    assert "of which 1 is in the registered set" in (study.path / "protocols/p.registration.md").read_text()
    assert not study.events()
    assert "a pilot comes before the freeze" in study.run("run", "p", "--pilot", 1, status=1).stderr
    assert [finding.status for finding in verify(study.path, "p") if finding.name == "pilot"] == ["ok", "ok"]
    assert power_plan(opened(study), {}, 1).forecast.sources == ("pilot 1 of `p`", "pilot 2 of `p`")
    ledger = study.path / "results/p/pilots/2/ledger.jsonl"
    ledger.write_bytes(ledger.read_bytes()[:-1])
    with pytest.raises(Refused, match="is not the ledger that `p` discloses"):
        list(verify(study.path, "p"))
