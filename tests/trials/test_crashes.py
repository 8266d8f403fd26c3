"""Whatever stops a run, no finished trial is lost, no finished agent runs again, and none is left running."""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from helpers import sleepers, unique_duration, wait_until
from twoarm.sandbox.bubblewrap import Bubblewrap
from twoarm.sandbox.interface import BoxSpec, Resources, SandboxError

FIX = "[ -f AGENTS.md ] && sed -i s/1/2/ src/calc/newer.py\n"


def cut_ledger(study, lines_kept, torn=0):
    """As a crash at that moment would have left the study."""
    ledger = study.path / "results/p/ledger.jsonl"
    lines = ledger.read_bytes().splitlines(keepends=True)
    ledger.write_bytes(b"".join(lines[:lines_kept]) + lines[lines_kept][:torn])
    begun = {event["trial"]["arm"] for event in study.events() if event["kind"] == "attempt"}
    for folder in study.path.glob("results/p/*/*-attempt0"):
        if folder.name.partition("-")[0] not in begun:
            shutil.rmtree(folder)


def test_fifty_kills_at_random_moments_change_no_result(study, tmp_path):
    study.protocol(aa=True, repeats=4)
    study.run("freeze", "p")
    moments, kills, disturbed = random.Random(4), 0, [study.copy(tmp_path / "0")]
    while kills < 50:
        if disturbed[-1].kinds()["score"] == 16:  # on a quick machine, one study is not enough
            disturbed.append(study.copy(tmp_path / str(len(disturbed))))
        current = disturbed[-1]
        runs = current.kinds()["run"]
        command = current.start("run", "p", "--jobs", 2)
        wait_until(lambda: current.kinds()["run"] > runs)  # noqa: B023
        time.sleep(moments.uniform(0, 0.6))
        kills += command.end(moments.choice([signal.SIGKILL] * 4 + [signal.SIGINT])).returncode != 0

    def table(study):
        return [{**row, "agent_seconds": "", "attempts": ""} for row in study.finish()]

    undisturbed = table(study)
    for each in disturbed:
        assert table(each) == undisturbed
        assert (each.kinds()["agent"], each.kinds()["score"]) == (16, 16)
        assert len(list(each.path.glob("results/p/*/*/ending.json"))) == 16
    assert disturbed[0].kinds()["fault"] > 0


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_a_stopped_run_leaves_no_agent_and_keeps_a_second_run_out(study, ending):
    duration = unique_duration()
    study.runner("agent", f"sleep {duration}")
    study.run("freeze", "p")
    command = study.start("run", "p")
    wait_until(lambda: sleepers(duration))
    assert "Another twoarm is already running" in study.run("run", "p", status=1).stderr
    assert command.end(ending).returncode == (-ending if ending == signal.SIGKILL else 3)
    wait_until(lambda: not sleepers(duration), seconds=5)
    partial = study.json("report", "p", status=3)
    assert (partial["pending"], partial["comparisons"]) == (2, [])


@pytest.mark.parametrize("lines_kept", [2, 3])
def test_after_a_torn_line_a_saved_patch_is_scored_without_its_agent(study, lines_kept):
    study.run("freeze", "p")
    study.run("run", "p", "--jobs", 1)
    first = study.events()[2]
    cut_ledger(study, lines_kept, torn=40)
    study.run("run", "p")
    assert [e for e in study.events() if e["kind"] == "agent" and e["trial"] == first["trial"]] == [first]
    assert (study.kinds()["attempt"], study.kinds()["score"]) == (2, 2)


def test_an_edited_patch_or_a_deleted_ledger_gives_no_second_chance(study):
    study.run("freeze", "p")
    study.run("run", "p", "--jobs", 1)
    cut_ledger(study, -1)
    for patch in study.path.glob("results/p/*/*/patch.diff"):
        patch.write_text("edited")
    assert "is not the file that the ledger recorded" in study.run("run", "p", status=1).stderr
    (study.path / "results/p/ledger.jsonl").unlink()
    assert "cut short or deleted" in study.run("run", "p", status=1).stderr


@contextmanager
def small_disk(folder, size):
    folder.mkdir(parents=True, exist_ok=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "none", folder], check=False).returncode:
        pytest.skip("making a small disk needs root")

    def fill():
        with suppress(OSError), (folder / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))

    try:
        yield fill
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def waiting_agent(study):
    """It finishes when the test ends its `sleep`."""
    duration = unique_duration()
    study.runner("agent", f"{FIX}[ -f AGENTS.md ] && sleep {duration}\necho 'STATUS: fixed'")
    study.run("freeze", "p")

    def waiting():
        wait_until(lambda: sleepers(duration))
        return sleepers(duration)[0]

    return waiting


def test_a_disk_that_fills_while_an_agent_works_does_not_cost_its_run(study):
    waiting = waiting_agent(study)
    with small_disk(study.path / "results", "8m") as fill:
        fill()
        assert "is full" in study.run("run", "p", status=3).stderr.replace("No space left", "is full")
        (study.path / "results/filler").unlink()
        command = study.start("run", "p", "--jobs", 1)
        sleeper = waiting()
        fill()
        sleeper.terminate()
        assert command.wait().returncode in (0, 3)
        (study.path / "results/filler").unlink()
        assert {(row["arm"], row["resolved"], row["attempts"]) for row in study.finish()} == {
            ("with", "1", "1"),
            ("without", "0", "1"),
        }


def test_a_box_on_a_disk_that_others_filled_is_a_fault_and_not_a_failure(usable, tmp_path, monkeypatch):
    usable("bubblewrap")
    with small_disk(tmp_path / "cache", "128m") as fill:
        monkeypatch.setenv("TWOARM_CACHE", str(tmp_path / "cache"))
        sandbox, spec = Bubblewrap(), BoxSpec(resources=Resources(disk=1024**3))
        with sandbox.open(spec) as box:
            assert box.run(["sh", "-c", "cat /dev/zero >own; sleep 20"], 30).limit == "disk"
        with sandbox.open(spec) as box:
            fill()
            with pytest.raises(SandboxError, match="is full"):
                box.run(["sh", "-c", "echo x >file"], 30)


@contextmanager
def cuttable(path, engine):
    """A socket that leads to the engine until the test cuts every connection, as the engine's death does."""
    connections = []

    def carry(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept():
        with suppress(OSError):
            while True:
                pair = [listener.accept()[0], socket.socket(socket.AF_UNIX)]
                connections.extend(pair)
                pair[1].connect(engine)
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=carry, args=ends, daemon=True).start()

    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield
        for each in (listener, *connections):
            with each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


def test_losing_the_docker_engine_stops_the_run_and_costs_no_trial(mined, tmp_path):
    study = mined("docker").study.copy(tmp_path / "study")
    engine = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
    if not engine.startswith("unix://"):
        pytest.skip("needs an engine on a Unix socket")
    study.protocol()
    waiting = waiting_agent(study)
    with tempfile.TemporaryDirectory() as short, cuttable(f"{short}/engine", engine.removeprefix("unix://")):
        command = study.start("run", "p", "--jobs", 1, variables={"DOCKER_HOST": f"unix://{short}/engine"})
        sleeper = waiting()
    assert command.wait().returncode == 3
    wait_until(lambda: not sleeper.is_running())
    command = study.start("run", "p")
    waiting().terminate()
    assert command.wait().returncode == 0
    assert {row["arm"]: row["resolved"] for row in study.finish()} == {"with": "1", "without": "0"}
    assert study.kinds()["agent"] == 2
