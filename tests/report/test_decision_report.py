"""The decision and the checks in a registered study's report, from scripted ledgers."""

import json
import shutil

import pytest

from scripted_ledger import enlarged, write_ledger
from studies import stored_study
from twoarm.agents.gateway.usage import Price
from twoarm.core.text import money
from twoarm.protocol.files import ProtocolFiles
from twoarm.protocol.frozen import open_frozen
from twoarm.protocol.lock import LockedCheck
from twoarm.registration.document import registration
from twoarm.report.numbers.summary import summarise
from twoarm.report.pages.content import study_content
from twoarm.report.write import public_report
from twoarm.stats.sequential import sequential_design
from twoarm.study.study import Study
from twoarm.trials.events import Fault, Trial
from twoarm.trials.schedule import required_trials

KINDS = {"log": "changed", "lint": "command", "test": "builtin", "focus": "ask"}
DESIGN = {
    "registered_checks": {name: LockedCheck(kind=kind, content=name) for name, kind in KINDS.items()},
    "primary": "log",
    "no_worse": {"resolved": 0.1},
    "population": "these_tasks",
    "repeats": 5,
}


def answers(trial, check):
    return {"log": trial.arm == "with", "lint": True, "test": False, "focus": trial.repeat > 0 or None}[check]


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    study = stored_study("frozen", tmp_path_factory.mktemp("frozen") / "study")
    return open_frozen(ProtocolFiles(Study(study.path), "p"))


@pytest.fixture
def scripted(real):
    """A study of 8 tasks, in which only "with" writes the changelog."""

    def make(arm="R" * 40, tokens=lambda trial: 1000, **changes):
        shutil.rmtree(real.files.results, ignore_errors=True)
        frozen = enlarged(real, 8, **DESIGN | changes)
        letters = {"with": arm, "without": "R" * len(arm)}
        return frozen.lock, write_ledger(frozen, letters, tokens, has_files=lambda trial: False, answers=answers)

    return make


def said(lock, ledger):
    summary = summarise(lock, "0" * 64, ledger)
    return summary, study_content("p", summary, lock, {}, [])


def test_the_decision_leads_every_page_and_each_rule_is_shown_by_arm(scripted):
    lock, ledger = scripted()
    report = public_report("p", lock, "0" * 64, ledger)
    summary, page = json.loads(report.files["summary.json"]), report.files["report.md"].decode()
    verdict = {"arm": "with", "direction": "better_on_these_tasks", "margin": None, "decision": "adopt"}
    assert summary["verdicts"] == [verdict | {"no_worse": {"resolved": "holds"}}]
    (found,), (resolving,) = summary["checks"]["log"], summary["comparisons"]
    assert (summary["population"], found["tasks"], found["wins"]) == ("these_tasks", 8, 40)
    assert (resolving["margin"], resolving["interval"][1]) == ("equivalent", pytest.approx(1 - 0.025 ** (1 / 40)))
    assert resolving["pairs"]["interval_for_similar_tasks"][1] == pytest.approx(1 - 0.025 ** (1 / 8))
    assert next(line for line in page.splitlines() if line.startswith("**")) == (
        '**Adopt "with": on these 8 tasks only, it passes the check "log" more often than "without", and in resolve '
        'rate it is less than 10 points worse than "without", if at all.** '
        'In check "log", it is probably between 82.4 and 100.0 points better. '
        "It was not shown that this holds for any other task."
    )
    assert b"<h2>Adopt " in report.files["report.html"]
    for expected in (
        "  +0.0 points (-8.8 to +8.8)\n    with, similar tasks ",
        "  -36.9 to +36.9 points\n",
        "| log | obeyed more often on these tasks | 40 of 40 (100%) | 0 of 40 (0%) |",
        "| lint | followed anyway |",
        "| test | ignored |",
        "| focus (model-labelled) | followed anyway | 32 of 32 (100%), and 8 missing |",
    ):
        assert expected in page
    (statistics,) = (each for each in report.content.sections if each.key == "statistics")
    row = ["equivalent on these tasks", "40", "+0.0 points", "-8.8 to +8.8 points", "-36.9 to +36.9 points"]
    assert statistics.tables[0].rows[0][1:-1] == row
    posted = registration("p", lock, "0" * 64).decode()
    for expected in (
        "these tasks only",
        'is the check "log": whether',
        "With a margin of 0.1: whether the agent's patch",
    ):
        assert expected in posted


@pytest.mark.parametrize(
    ("arm", "changes", "decision", "words"),
    [
        ("RF" * 20, {}, "reject", 'in resolve rate it is more than 10 points worse than "without"'),
        ("R" * 39 + "M", {}, "undecided", "inconclusive on whether in resolve rate it is less than 10 points"),
        ("R" * 40, {"population": "similar_tasks"}, "undecided", "on tasks like these 8, it passes"),
        ("RF" * 20, {"no_worse": {}}, "adopt", 'significantly fewer of these tasks than "without", which the'),
        ("R" * 40, {"primary": "lint", "margin": 0.1}, "no_difference", "it is within 10 points"),
        ("R" * 40, {"primary": "focus"}, "undecided", 'on whether it passes the model-labelled check "focus"'),
        ("RF" * 20, {"no_worse": {"false_fixed": 0.1}}, "reject", 'in false "fixed" rate it is more than'),
    ],
)
def test_what_was_and_was_not_shown(scripted, arm, changes, decision, words):
    summary, content = said(*scripted(arm, **changes))
    assert summary.verdicts[0].decision == decision
    assert words in " ".join([content.verdicts[0].sentence, *content.warnings])


@pytest.mark.parametrize(("tokens", "found"), [(1100, "holds"), (1200, "not_shown"), (1300, "fails")])
def test_an_amount_has_to_stay_under_its_margin(scripted, tokens, found):
    summary, content = said(*scripted(tokens=lambda t: tokens if t.arm == "with" else 1000, no_worse={"cost": 0.2}))
    assert summary.verdicts[0].no_worse == {"cost": found}
    assert (summary.ratios["cost"][0].losses, content.plots[1].rows[1].label) == (40, "with, similar tasks")


def test_opening_a_skill_is_not_passed_off_as_its_worth(scripted):
    checks = DESIGN["registered_checks"] | {"lint": LockedCheck(kind="skill", content="audit")}
    _, content = said(*scripted(registered_checks=checks))
    assert 'a gain on "lint" shows only that the skill gets opened' in content.sections[1].tables[0].note


def test_a_copy_of_the_control_that_wins_on_the_primary_check_is_called_chance_or_a_fault(scripted):
    lock, ledger = scripted()
    copied = lock.arms | {"with": lock.arms["with"].model_copy(update={"aa": True})}
    _, content = said(lock.model_copy(update={"arms": copied}), ledger)
    assert 'significantly from it in check "log". That is chance, or a fault' in content.warnings[0]
    assert content.verdicts[0].sentence == (
        'Nothing to decide on "with": it is a copy of the control, and differed from it on 40 of 40 pairs.'
    )
    assert "measures only noise" in content.next_step


def test_a_sequential_run_goes_round_by_round_until_it_can_decide(scripted):
    design = {"repeats": 15, "sequential": sequential_design(8, 0.5, 0.55, rounds=15, has_no_worse=True)}
    lock, ledger = scripted("R" * 50, **design)
    required = required_trials(lock, ledger)
    assert (required.decision.rounds, {trial.repeat for trial in required.due}) == (9, {6, 7, 8})
    summary, content = said(lock, ledger)
    assert (summary.checks, summary.verdicts, "after 9 rounds" in content.next_step) == ({}, (), True)

    summary, content = said(*scripted("R" * 72 + "FF", **design))
    assert (summary.sequential.action, summary.pending, summary.trials_past_stop) == ("stop_for_difference", 0, 4)
    assert (summary.level, summary.comparisons[0].pairs.complete, summary.verdicts[0].decision) == (0.01, 72, "adopt")


def test_an_arms_spend_includes_its_failed_attempts(scripted):
    lock, ledger = scripted(prices={"model": Price(input=1, cached=1, output=1)})
    trial = Trial(task="t00000", arm="with", repeat=0)
    use = ledger.trials[trial].agent.model_use.model_copy(update={"cost": 5})
    ledger.append(Fault(trial=trial, attempt=0, cause="provider", model_use=use))
    summary, content = said(lock, ledger)
    assert content.cost.startswith("Spend, failed attempts included, was 5.80")
    assert '5.40 on "with" (13.50' in content.cost
    each = [f'{money(arm.model.cost_per_resolved)} on "{name}"' for name, arm in summary.arms.items()]
    assert content.cost.endswith(f"Cost per resolved trial: {' and '.join(each)}.")
    _, unfinished = said(*scripted("R" * 8, prices=lock.prices))
    assert ("Spend" in unfinished.cost, "resolved" in unfinished.cost) == (True, False)  # which would show an outcome
    assert ([arm.spend for arm in summary.arms.values()], summary.total_cost) == ([5.4, 0.4], 5.8)
