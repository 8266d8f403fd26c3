"""Order, resuming, faults and the ledger."""

import signal
import subprocess
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import sleepers, unique_duration, wait_until
from twoarm.core.errors import Refused
from twoarm.core.work import Progress
from twoarm.protocol.frozen import ProtocolFiles, open_frozen
from twoarm.sandbox.interface import SandboxError
from twoarm.study.study import Study
from twoarm.study.workbench import open_workbench
from twoarm.trials.ledger import Ledger
from twoarm.trials.records import AttemptBegan, Trial
from twoarm.trials.run import run_pending
from twoarm.trials.schedule import schedule


def kinds(study):
    return Counter(event["kind"] for event in study.events())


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


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_continues_and_only_appends(study, ending):
    duration = unique_duration()
    study.runner("agent", f"sleep {duration}; [ -f AGENTS.md ] && sed -i s/1/2/ src/calc/newer.py")
    study.protocol(limits={"agent_seconds": 3})
    study.run("freeze", "p")
    with subprocess.Popen(study.command("run", "p", "--jobs", 1), stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: kinds(study)["score"] == 1 and sleepers(duration))
        process.send_signal(ending)
    assert process.returncode == (3 if ending == signal.SIGINT else -ending)
    wait_until(lambda: not sleepers(duration), seconds=2)
    partial = study.json("report", "p", status=3)
    assert (partial["pending"], partial["comparisons"]) == (1, [])
    before = study.events()
    study.run("run", "p")
    assert study.events()[: len(before)] == before
    assert kinds(study) == {"run": 2, "attempt": 3, "agent": 2, "score": 2}


@pytest.mark.parametrize("lines_kept", [2, 3])
def test_a_saved_patch_is_scored_without_running_the_agent_again(study, lines_kept):
    study.run("freeze", "p")
    study.run("run", "p", "--jobs", 1)
    ledger = study.path / "results/p/ledger.jsonl"
    lines = ledger.read_bytes().splitlines(keepends=True)
    first = study.events()[2]
    ledger.write_bytes(b"".join(lines[:lines_kept]) + lines[lines_kept][:40])
    study.run("run", "p")
    assert [e for e in study.events() if e["kind"] == "agent" and e["trial"] == first["trial"]] == [first]
    assert kinds(study)["score"] == 2


def test_a_patch_that_was_edited_is_not_scored(study):
    study.run("freeze", "p")
    study.run("run", "p", "--jobs", 1)
    ledger = study.path / "results/p/ledger.jsonl"
    ledger.write_bytes(b"".join(ledger.read_bytes().splitlines(keepends=True)[:-1]))
    for patch in study.path.glob("results/p/*/*/patch.diff"):
        patch.write_text("edited")
    assert "is not the file that the ledger recorded" in study.run("run", "p", status=1).stderr


def test_a_second_run_of_one_protocol_is_refused(study):
    duration = unique_duration()
    study.runner("agent", f"sleep {duration}")
    study.run("freeze", "p")
    with subprocess.Popen(study.command("run", "p"), stderr=subprocess.DEVNULL) as first:
        try:
            wait_until(lambda: sleepers(duration))
            assert "Another twoarm is already running" in study.run("run", "p", status=1).stderr
        finally:
            first.terminate()


def test_a_limit_that_the_reference_cannot_meet_gives_missing_trials(study):
    study.protocol(limits={"memory": "12MB"})
    assert {(row["resolved"], row["reason"]) for row in study.finish()} == {("", "reference_fails_too")}
    assert study.json("report", "p")["arms"]["with"]["false_fixed"] == 0


def run_with_faults(study, is_faulty):
    """Runs in this process, on the real sandbox, which fails to open the boxes that `is_faulty` picks."""
    study.run("freeze", "p")
    frozen = open_frozen(ProtocolFiles(Study(study.path), "p"))
    with open_workbench(frozen.files.study, Progress()) as workbench:
        really_open = workbench.sandbox.open

        def faulty_open(spec):
            if is_faulty(
                "agent" if any(m.path == "/runner" for m in spec.mounts) else "tests" if spec.mounts else "probe"
            ):
                raise SandboxError("planted fault")
            return really_open(spec)

        workbench.sandbox.open = faulty_open
        run_pending(workbench, frozen, 1)
    study.run("report", "p")
    return study.trials()


def test_a_passing_fault_is_tried_again_and_scoring_never_repeats_the_agent(study):
    faults = ["agent", "tests"]

    def once_each(box):
        return box in faults and not faults.remove(box)

    assert {row["arm"]: row["resolved"] for row in run_with_faults(study, once_each)} == {"with": "1", "without": "0"}
    assert kinds(study) == {"run": 1, "attempt": 3, "fault": 1, "agent": 2, "score": 2}


def test_lasting_faults_are_missing_data_and_not_losses(study):
    rows = run_with_faults(study, lambda box: box == "agent")
    assert {(row["resolved"], row["stop"], row["attempts"], row["patch_lines"]) for row in rows} == {
        ("", "infrastructure", "3", "")
    }


def test_a_sandbox_that_is_down_leaves_trials_pending(study):
    with pytest.raises(SandboxError):
        run_with_faults(study, lambda box: True)
    assert {row["resolved"] for row in study.finish()} == {"0", "1"}


def test_an_edited_or_foreign_ledger_is_refused(tmp_path):
    path = tmp_path / "ledger.jsonl"
    ledger = Ledger(path, "lock")
    for attempt in range(3):
        ledger.append(AttemptBegan(trial=Trial(task="t", arm="a", repeat=0), attempt=attempt))
    assert Ledger(path, "lock").head == ledger.head
    with pytest.raises(Refused, match="another lock"):
        Ledger(path, "other")
    path.write_text(path.read_text().replace('"attempt":1', '"attempt":7'))
    with pytest.raises(Refused, match="line 3"):
        Ledger(path, "lock")
