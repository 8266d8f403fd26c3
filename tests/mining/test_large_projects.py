"""What validation spares a large tree and slow tests changes no verdict."""

import json
from types import SimpleNamespace

from helpers import StudyFolder, calc_repo, write
from twoarm.sandbox.interface import Exit, Resources
from twoarm.scoring.hidden_tests import HiddenTests
from twoarm.toolchains.test_run import TestRun

OLD_TESTS = """
import os, pathlib, subprocess, time
from calc.slow import other, value
def git(*words):
    return subprocess.run(["git", *words], capture_output=True, text=True, check=True).stdout
def test_the_checkout_is_new():
    assert git("status", "--porcelain", "--untracked-files=no") == "" and git("rev-list", "--all", "--count") == "1\\n"
    assert git("show", "HEAD:src/calc/slow.py") == pathlib.Path("src/calc/slow.py").read_text()
    assert pathlib.Path("data/1.txt").read_text() == "1" and not os.path.exists("litter")
    pathlib.Path("data/1.txt").write_text("2")
    os.mkdir("litter")
    git("commit", "-am", "Left behind")
def test_quick_and_unstable():
    assert os.environ["PYTHONHASHSEED"] != "2"
def test_slow():
    time.sleep(2.05 if os.environ["PYTHONHASHSEED"] == "0" else 0)
    assert os.environ["PYTHONHASHSEED"] != "2" and other() == 1
"""
NEW_TEST = "def test_value():\n    assert value() == 2\n"
SOURCE = "def value():\n    return {}\ndef other():\n    return {}\n"


def mined(root, old_tests, new_tests=NEW_TEST):
    data = {f"data/{number}.txt": str(number) for number in range(500)}
    repo = calc_repo(root / "repo", {"AGENTS.md": "Be careful.", **data})
    repo.commit("Add slow", {"src/calc/slow.py": SOURCE.format(1, 1), "tests/test_slow.py": old_tests})
    fixed = {"src/calc/slow.py": SOURCE.format(2, 1), "tests/test_slow.py": old_tests + new_tests}
    repo.commit("Fix: value() gives the wrong number", fixed)
    study = StudyFolder.of(repo, root / "study", validation={"passes": 3})
    study.run("mine", "--limit", 1)
    (path,) = study.path.glob("tasks/*/task.json")
    return study, json.loads(path.read_text())["validation"]


def names(tests):
    return {test.partition("::")[2] for test in tests}


def test_a_slow_old_test_gets_its_later_passes_before_it_costs_a_trial(usable, tmp_path):
    usable("auto")
    study, validation = mined(tmp_path, OLD_TESTS)
    assert names(validation["pass_to_pass"]) == {"test_the_checkout_is_new", "test_slow"}
    assert names(validation["run_once"]) == {"test_slow"}
    assert validation["left_out"] == {"tests/test_slow.py::test_quick_and_unstable": "unstable"}

    study.runner("agent", "[ ! -f AGENTS.md ] || cp /runner/slow.py src/calc")
    write(study.path / "runners/agent", {"slow.py": SOURCE.format(2, 0)})
    study.protocol()
    rows = {row["arm"]: row for row in study.finish()}
    assert (rows["with"]["resolved"], rows["without"]["resolved"]) == ("1", "0")
    assert "flaky_test" in rows["with"]["flags"]
    assert "test_slow" in study.artifact("with", "flaky.json")


def test_a_test_that_needs_a_slow_one_to_run_first_is_kept(usable, tmp_path):
    usable("auto")
    old_tests = """
import os, time, calc.slow
def value():
    raise NotImplementedError
def test_slow():
    time.sleep(2.05 if os.environ["PYTHONHASHSEED"] == "0" else 0)
    globals()["value"] = calc.slow.value
"""
    wavering = """
def test_wavers():
    assert calc.slow.value() == 2 and (os.environ["PYTHONHASHSEED"] != "2" or value is calc.slow.value)
"""
    _, validation = mined(tmp_path, old_tests, NEW_TEST + wavering)
    assert validation["left_out"] == {"tests/test_slow.py::test_wavers": "unstable"}
    assert (names(validation["fail_to_pass"]), names(validation["pass_to_pass"])) == ({"test_value"}, {"test_slow"})
    assert "run_once" not in validation


def test_a_crash_is_no_loss_if_a_slow_test_sometimes_crashes_with_the_reference(usable, tmp_path):
    usable("auto")
    old_tests = """
import os, time
from calc.slow import other, value
def test_slow():
    time.sleep(2.05 if os.environ["PYTHONHASHSEED"] == "0" and other() else 0)
    if os.environ["PYTHONHASHSEED"] == "1" or not other():
        os.abort()
"""
    study, _ = mined(tmp_path, old_tests)
    study.runner("agent", "[ -f AGENTS.md ] || exit; cp /runner/slow.py src/calc")
    write(study.path / "runners/agent", {"slow.py": SOURCE.format(2, 0)})
    study.protocol()
    assert {row["arm"]: row["resolved"] for row in study.finish()} == {"with": "", "without": "0"}


def test_a_failure_in_a_disturbed_pass_excuses_no_test():
    def run_of(outcome, paused):
        return TestRun(outcomes={"old": outcome}, completed=True, exit=Exit(1, None, b"", b"", 1, paused))

    def unstable(*runs):
        given = iter(runs)
        tests = SimpleNamespace(reference_fix={}, run=lambda *_: next(given))
        return HiddenTests.unstable_among(tests, ["old"], 2, Resources(), 10)

    passed, failed, paused = run_of("passed", 0), run_of("failed", 0), run_of("failed", 5)
    assert unstable(paused, passed, passed) == unstable(paused, paused, passed) == set()
    assert unstable(paused, failed, passed) == {"old"}
