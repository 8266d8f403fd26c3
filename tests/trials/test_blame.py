"""A loss needs evidence: what rots, breaks or runs out around an agent is not charged to it."""

import signal
from dataclasses import replace

import psutil
import pytest

from faulty_runs import purpose, run_with_faults
from helpers import PYPROJECT, StudyFolder, calc_repo, sleepers, unique_duration, wait_until
from twoarm.core.errors import Unfinished
from twoarm.core.files import File
from twoarm.sandbox.interface import OutOfMemory

FIX = "sed -i s/1/2/ src/calc/*.py\necho 'STATUS: fixed'"
EXPIRING = """
    import os
    from calc.{0} import value
    def test_value():
        assert not os.path.exists("/tmp/{0}-expired")
        assert value() == 2
"""


def deviations(study):
    return (study.path / "analysis/p/report.md").read_text().partition("Deviations")[2]


@pytest.fixture(scope="module")
def perishable(usable, tmp_path_factory):
    """Two tasks, whose tests of the bug fail once a mark is in /tmp. Its environment is shared with no other test."""
    usable("bubblewrap")
    root = tmp_path_factory.mktemp("perishable")
    repo = calc_repo(root / "repo", {"pyproject.toml": PYPROJECT.replace('"Sums"', '"Sums"\ndependencies = ["roman"]')})
    for name in ("a", "b"):
        repo.bug_and_fix(name, EXPIRING.format(name))
    study = StudyFolder.of(repo, root / "study", sandbox="bubblewrap")
    study.run("mine")
    study.runner("agent", FIX)
    study.protocol(aa=True, retries={"attempts": 1})
    study.run("freeze", "p")
    return study


def expired(*names):
    marks = [File(f"{name}-expired", b"") for name in names]
    return lambda spec: replace(spec, folders={**spec.folders, "/tmp": marks}) if purpose(spec) == "tests" else spec


def test_a_test_that_has_rotted_since_mining_makes_its_task_missing(perishable, tmp_path):
    study = perishable.copy(tmp_path / "study")
    rows = run_with_faults(study, lambda box: False, expired("a"))
    assert sorted((row["resolved"], row["reason"]) for row in rows) == [
        *[("", "reference_fails_too")] * 2,
        *[("1", "")] * 2,
    ]
    assert "reference fix" in deviations(study)


def test_when_no_reference_passes_the_run_stops_and_later_scores_the_same_work(perishable, tmp_path):
    study = perishable.copy(tmp_path / "study")
    with pytest.raises(Unfinished, match="no task's tests pass even with its reference fix"):
        run_with_faults(study, lambda box: False, expired("a", "b"))
    assert study.kinds()["agent"] < 4
    assert study.json("run", "p", "--rescore")["missing"] == 0
    assert {row["resolved"] for row in study.finish()} == {"1"}
    assert study.kinds()["attempt"] == 4


def test_an_interpreter_that_is_gone_is_back_before_any_agent_runs(perishable, tmp_path, usable):
    study, store = perishable.copy(tmp_path / "study"), usable("bubblewrap").store
    volumes = [path.parents[3] for path in store.root.glob("*/lib/*/site-packages/roman-*-info")]
    for program in (program for volume in volumes for program in volume.glob("bin/python*")):
        program.unlink()
    assert {row["resolved"] for row in study.finish()} == {"1"}
    assert [event["kind"] for event in study.events()[:3]] == ["run", "incident", "attempt"]
    assert "built again" in deviations(study)


def test_when_the_machine_runs_out_of_memory_the_run_goes_on_with_fewer_jobs(study):
    study.protocol(retries={"attempts": 1})
    shortages = [OutOfMemory(), OutOfMemory()]

    def short_of_memory(spec):
        if purpose(spec) == "agent" and shortages:
            raise shortages.pop()
        return spec

    rows = run_with_faults(study, lambda box: False, short_of_memory, jobs=2)
    assert {row["arm"]: (row["resolved"], row["flags"]) for row in rows} == {"with": ("1", ""), "without": ("0", "")}
    assert "memory" in deviations(study)


def test_a_reboot_uses_up_no_attempt(study):
    duration = unique_duration()
    study.runner("agent", f"sleep {duration}\n{FIX}")
    study.protocol(retries={"attempts": 1})
    study.run("freeze", "p")
    command = study.start("run", "p", "--jobs", 2)
    wait_until(lambda: len(sleepers(duration)) == 2)
    for box in psutil.Process(command.pid).children():
        box.terminate()
    assert command.end(signal.SIGTERM).returncode == 3
    wait_until(lambda: not sleepers(duration))
    command = study.start("run", "p", "--jobs", 2)
    wait_until(lambda: len(sleepers(duration)) == 2)
    for sleeper in sleepers(duration):
        sleeper.terminate()
    assert command.wait().returncode == 0
    assert {(row["resolved"], row["stop"]) for row in study.finish()} == {("1", "finished")}
