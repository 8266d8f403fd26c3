"""Plans and pilots."""

import pytest

from helpers import StudyFolder
from made_up import opened
from twoarm.core.errors import BadInput, Refused
from twoarm.protocol.schema import Protocol
from twoarm.registration.plan import power_plan
from twoarm.registration.verify import verify


def test_bare_numbers_need_no_study(tmp_path):
    plan = StudyFolder(tmp_path).json("plan", "--tasks", 20, "--margin", 0.1, "--cost", 1.5)
    assert plan["power"] == pytest.approx(0.0318, abs=5e-5)
    assert [plan[key] for key in ("tasks_needed", "detectable_effect", "can_answer")] == [168, None, False]
    assert 225 < plan["tasks_needed_for_equivalence"] < 245
    assert (plan["expected_spend"], plan["expected_seconds"]) == (60, None)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"tasks": 168, "can_answer": True}),
        ({"tasks": 168, "arms": 3}, {"can_answer": False}),
        ({"tasks": 168, "margin": 0.1}, {"can_answer": False}),
        ({"tasks": 50, "repeats": 3, "seconds": 60}, {"can_answer": None, "expected_seconds": 4500}),
        ({"tasks": 5, "repeats": 100}, {"can_answer": False}),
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
        ({"sequential": True, "margin": 0.1}, "cannot have a margin"),
    ],
)
def test_impossible_numbers_are_refused(given, message):
    with pytest.raises(BadInput, match=message):
        power_plan(None, given, 1)


def test_a_protocol_is_sequential_or_has_a_margin_but_not_both():
    arms = {"a": {"layer": "keep"}, "b": {"layer": "remove"}}
    protocol = {"hypothesis": "It helps.", "runner": "r", "control": "a", "arms": arms}
    assert Protocol(**protocol, sequential=True).sequential
    assert Protocol(**protocol, margin=0.1).margin
    with pytest.raises(ValueError, match="cannot have a margin"):
        Protocol(**protocol, sequential=True, margin=0.1)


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
