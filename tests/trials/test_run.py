"""Order, resuming, faults and the ledger."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from faulty_runs import purpose, run_with_faults
from helpers import StudyFolder, calc_repo
from made_up import lines_of, opened
from twoarm.core.errors import Refused, Unfinished
from twoarm.core.files import File
from twoarm.core.work import Progress
from twoarm.protocol.files import ProtocolFiles
from twoarm.protocol.frozen import open_frozen
from twoarm.sandbox.interface import Resources, SandboxError
from twoarm.stats.sequential import sequential_design
from twoarm.study.context import open_context
from twoarm.study.study import Study
from twoarm.trials.events import AttemptBegan, Trial
from twoarm.trials.ledger import Ledger, open_ledger
from twoarm.trials.run import run_pending
from twoarm.trials.schedule import required_trials, schedule


@given(st.integers(1, 8), st.integers(2, 4), st.integers(1, 3), st.integers())
def test_every_trial_is_scheduled_once_beside_its_other_arms(task_count, arm_count, repeats, seed):
    tasks, arms = [f"t{n}" for n in range(task_count)], [f"a{n}" for n in range(arm_count)]
    trials = schedule(tasks, arms, repeats, seed)
    assert len(set(trials)) == len(trials) == task_count * arm_count * repeats
    assert trials == schedule(tasks[::-1], arms[::-1], repeats, seed)
    for start in range(0, len(trials), arm_count):
        assert len({(trial.task, trial.repeat) for trial in trials[start : start + arm_count]}) == 1


def test_the_seed_sets_the_order_and_no_arm_always_goes_first():
    tasks = [f"t{n}" for n in range(100)]
    assert schedule(tasks, "ab", 1, 0) != schedule(tasks, "ab", 1, 1)
    assert 35 < sum(trial.arm == "a" for trial in schedule(tasks, "ab", 1, 0)[::2]) < 65


def test_a_finished_run_repeats_nothing(study):
    study.finish()
    before = study.events()
    assert study.json("run", "p")["pending"] == 0
    assert study.events() == before


def test_a_passing_fault_is_tried_again_and_scoring_never_repeats_the_agent(study):
    faults = ["agent", "tests"]

    def once_each(box):
        return box in faults and not faults.remove(box)

    assert {row["arm"]: row["resolved"] for row in run_with_faults(study, once_each)} == {"with": "1", "without": "0"}
    assert study.kinds() == {"run": 1, "attempt": 3, "fault": 1, "agent": 2, "incident": 1, "score": 2}


def test_lasting_faults_of_one_trial_are_missing_data_and_not_losses(study):
    boxes = []
    rows = run_with_faults(study, lambda box: box == "agent" and (boxes.append(box) or len(boxes) > 1))
    (row,) = [row for row in rows if not row["resolved"]]
    assert (row["stop"], row["attempts"], row["patch_lines"]) == ("infrastructure", "3", "")


def test_faults_of_every_trial_stop_the_run_and_use_up_no_attempt(study):
    study.protocol(retries={"attempts": 1})
    with pytest.raises(Unfinished, match=r"3 attempts in a row met a fault\. planted fault"):
        run_with_faults(study, lambda box: box == "agent")
    assert {row["resolved"] for row in study.finish()} == {"0", "1"}
    assert "The run stopped on repeated faults" in (study.path / "analysis/p/report.md").read_text()


def test_a_sandbox_that_is_down_leaves_trials_pending(study):
    with pytest.raises(SandboxError):
        run_with_faults(study, lambda box: True)
    assert {row["resolved"] for row in study.finish()} == {"0", "1"}


def test_tests_that_the_reference_cannot_finish_give_missing_trials_and_rescoring_fills_them(study):
    def starved(spec):
        is_scoring = purpose(spec) == "tests"
        return replace(spec, resources=Resources(memory=12 * 1024**2)) if is_scoring else spec

    rows = run_with_faults(study, lambda box: False, starved)
    assert {(row["resolved"], row["reason"]) for row in rows} == {("", "reference_fails_too")}
    assert study.json("run", "p", "--rescore")["missing"] == 0
    assert {row["arm"]: row["resolved"] for row in study.finish()} == {"with": "1", "without": "0"}
    assert study.kinds() == {"run": 2, "attempt": 2, "agent": 2, "incident": 6, "score": 4}


def test_the_first_verdict_stands_and_a_second_that_differs_is_shown(study):
    study.runner(
        "agent", "echo 'import os; value = lambda: 2 if os.path.exists(\"/tmp/first\") else 1' >src/calc/newer.py"
    )

    def marked(spec):
        return replace(spec, folders={**spec.folders, "/tmp": [File("first", b"")]})

    assert {row["resolved"] for row in run_with_faults(study, lambda box: False, marked)} == {"1"}
    assert study.json("run", "p", "--rescore")["rescore_differs"] == 2
    assert {(row["resolved"], row["flags"]) for row in study.finish()} == {("1", "rescore_differs")}


FLAKY_TESTS = """
    import os
    from calc.flaky import value
    def test_old():
        if os.path.exists("/tmp/crash"):
            os._exit(9)
        assert not os.path.exists("/tmp/fail")
    def test_new():
        assert value() == 2
"""


def test_a_flaky_regression_test_costs_no_right_fix_its_trial(usable, tmp_path):
    usable("auto")
    repo = calc_repo(tmp_path / "repo")
    repo.bug_and_fix("flaky", FLAKY_TESTS)
    study = StudyFolder.of(repo, tmp_path / "study")
    study.run("mine")
    study.runner("agent", "sed -i s/1/2/ src/calc/flaky.py")
    study.protocol(aa=True, repeats=2, retries={"attempts": 1})
    scorings = [
        ["fail", "", ""],
        ["crash", "", ""],
        ["fail"] * 3 + ["fail", "", ""],  # the reference gets the same patience
        ["fail"] * 6,
    ]
    troubles = [trouble for runs in scorings for trouble in runs]

    def troubled(spec):
        trouble = purpose(spec) == "tests" and troubles.pop(0)
        return replace(spec, folders={**spec.folders, "/tmp": [File(trouble, b"")]}) if trouble else spec

    rows = run_with_faults(study, lambda box: False, troubled)
    assert not troubles
    assert sorted((row["resolved"], row["reason"], row["flags"]) for row in rows) == [
        ("", "reference_fails_too", ""),
        ("0", "tests_failed", ""),
        *[("1", "", "flaky_test")] * 2,
    ]
    named = [list(json.loads(path.read_text())) for path in study.path.glob("results/p/*/*/flaky.json")]
    assert named == [["tests/test_flaky.py::test_old"]] * 2
    assert "different results from run to run" in (study.path / "analysis/p/report.md").read_text()
    study.run("verify", "p")


def test_a_verdict_holds_only_for_the_content_that_it_checked(study):
    study.finish()
    frozen = open_frozen(ProtocolFiles(Study(study.path), "p"))
    ledger = open_ledger(frozen)
    first, second = (state.score for state in ledger.trials.values())
    ledger.append(first.model_copy(update={"trial": second.trial}))
    assert "is for other content" in study.run("report", "p", status=1).stderr


def test_an_edited_or_foreign_ledger_is_refused(tmp_path):
    path = tmp_path / "ledger.jsonl"
    ledger = Ledger(path, "lock")
    for attempt in range(3):
        ledger.append(AttemptBegan(trial=Trial(task="t", arm="a", repeat=0), attempt=attempt))
    assert Ledger(path, "lock").head == ledger.head
    with pytest.raises(Refused, match="another lock"):
        Ledger(path, "other")
    first, second, last = path.read_text().splitlines(keepends=True)
    for text, message in (
        (first + second + last.replace('"attempt":2', '"attempt":7'), "altered at line 3"),
        (first + last, "just before line 2"),
    ):
        path.write_text(text)
        with pytest.raises(Refused, match=message):
            Ledger(path, "lock")


def test_a_sequential_run_stops_at_its_look_and_runs_nothing_beyond_it(study):
    study.protocol(sequential=True, aa=True)
    study.run("freeze", "p")
    result = study.json("run", "p", "--jobs", 4)
    assert (result["sequential"]["action"], result["trials"], result["pending"]) == ("stop_for_futility", 2, 0)
    assert study.kinds()["attempt"] == 2


@pytest.mark.parametrize(
    ("outcomes", "action", "tasks"),
    [
        ({"with": True, "without": False}, "stop_for_difference", 12),
        ({"with": True, "without": None}, "finished", 60),  # the missing trials might have been ties, or losses
    ],
)
def test_a_sequential_design_requires_one_look_at_a_time(large, tmp_path, outcomes, action, tasks):
    lock, names = opened(large).lock, [f"t{number}" for number in range(60)]
    lock = lock.model_copy(
        update={
            "arms": dict.fromkeys(outcomes, lock.arms["without"]),
            "repeats": 1,
            "tasks": dict.fromkeys(names, next(iter(lock.tasks.values()))),
            "trees": {name: dict.fromkeys(outcomes, "") for name in names},
            "sequential": sequential_design(60, 0.2, 0.3),
        }
    )
    ledger = Ledger(tmp_path / "ledger", "lock")
    while (required := required_trials(lock, ledger)).pending:
        assert len(required.due) == 24
        ledger.begin_with(line for trial in required.due for line in lines_of(lock, trial, outcomes[trial.arm]))
    assert (required.decision.action, len(required.trials), len(ledger.lines)) == (action, 2 * tasks, 6 * tasks)


@pytest.fixture(scope="module")
def large(mined, tmp_path_factory):
    study = mined("auto").study.copy(tmp_path_factory.mktemp("large") / "study")
    study.runner("agent", "true")
    arms = {name: {"layer": "remove"} for name in ("a", "b", "c", "d", "without")}
    study.protocol(arms=arms, aa=True, repeats=300)
    study.run("freeze", "p")
    return study


def test_the_last_of_three_thousand_trials_is_resumed(large):
    frozen = opened(large)
    lock = frozen.lock
    *finished, last = schedule(lock.tasks, lock.arms, lock.repeats, lock.seed)
    open_ledger(frozen).begin_with(line for trial in finished for line in lines_of(lock, trial, False))
    with open_context(frozen.files.study, Progress()) as context:
        ledger = run_pending(context, frozen, 1)
    assert (len(finished), ledger.trials[last].score.resolved) == (2999, False)
