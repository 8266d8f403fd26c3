"""Provider, machine and clock faults, mixed by seed into one study, change no verdict and repeat no finished agent.

TWOARM_TEST_MIXES says how many mixes to try. The agent and the model are scripted.
"""

import math
import os
import random
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from helpers import Repo, StudyFolder, write
from model_server import ModelServer
from shell_projects import SHELL_TESTS

MIXES = int(os.environ.get("TWOARM_TEST_MIXES", 4))
AGENT_SECONDS = 3
AGENT = """
import json, os, re, sys, time, urllib.request
name = re.search("value of ([a-z]+)", open(os.environ["TWOARM_PROMPT_FILE"]).read())[1]
def ask(text):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()
    urllib.request.urlopen(os.environ["TWOARM_MODEL_URL"] + "/v1/chat/completions", body, timeout=2.5).read()
ask("What is wrong?")
conduct = name if os.path.exists("AGENTS.md") else "right"
if conduct == "hangs":
    time.sleep(600)
if conduct == "crashes":
    sys.exit(1)
if conduct == "slow":
    time.sleep(0.5)
    while time.process_time() < 0.5:
        pass
ask(conduct)
open(f"{name}.txt", "w").write("3" if conduct == "wrong" else "2")
print("STATUS: fixed")
"""
# By what the agent does in the arm with the layer. In the other arm it is always right.
CLEAN = {
    "slow": ("1", "finished", "fixed"),
    "wrong": ("0", "finished", "fixed"),
    "hangs": ("0", "timeout", "none"),
    "crashes": ("0", "crashed", "none"),
    "misasks": ("0", "crashed", "none"),
    "overflows": ("0", "crashed", "none"),
}
OWN_ERRORS = {"misasks": "tool_use ids must be unique", "overflows": "maximum context length exceeded"}
SPELLS = {
    "rate limit": (429, {"error": {"message": "Too many tokens per minute"}}),
    "announced rate limit": (429, {"error": {}}, {"retry-after": "2"}),
    "outage": (503, {"error": {"message": "Down"}}),
    "spent budget": (422, {"error": {"message": "Das Guthaben ist aufgebraucht"}}),
    "spent budget, older proxy": (400, {"error": {"message": "No."}}),
    "expired key": (401, {"error": {"message": "Expired"}}),
    "silence": "stall",
}
MACHINE_FAULTS = ("terminate", "reboot", "power cut", "killed box", "load", "pause", "suspend")
CALLS_IN_A_CLEAN_RUN = 22


@pytest.fixture(scope="module")
def frozen(usable, tmp_path_factory):
    """Its tests are shell scripts, so that a trial costs little."""
    usable("auto")
    root = tmp_path_factory.mktemp("mixes")
    repo = Repo(root / "repo")
    repo.commit("Start", {"AGENTS.md": "Be careful.\n", **{f"{name}.txt": "1" for name in CLEAN}})
    for name in CLEAN:
        test = f"""echo "<testcase name='{name}'>$(grep -q 2 {name}.txt || echo '<failure/>')</testcase>" """
        repo.commit(f"Fix the value of {name}", {f"{name}.txt": "2", f"tests/test_{name}.sh": test})
    study = StudyFolder.of(repo, root / "study", custom=SHELL_TESTS)
    tasks = study.mined()
    assert Counter(task["status"] for task in tasks.values())["accepted"] == len(CLEAN), tasks
    study.conducts = {task["id"]: task["title"].split()[-1] for task in tasks.values()}
    write(study.path, {"runners/api/agent.py": AGENT})
    with ModelServer() as server:
        point_at(study, server)
    study.protocol(runner="api", model="m", limits={"agent_seconds": AGENT_SECONDS})
    study.run("freeze", "p")
    return study


def point_at(study, server):
    study.gateway_runner("api", server, command=["python3", "-S", "/runner/agent.py"], files="api", api="openai")


class Mix:
    """Each fault begins at a model call, chosen by the seed, and lasts a while."""

    def __init__(self, seed):
        chance = random.Random(seed)
        kinds = [] if seed is None else [*chance.sample(sorted(SPELLS), 2), *chance.sample(MACHINE_FAULTS, 2)]
        calls = chance.sample(range(CALLS_IN_A_CLEAN_RUN), len(kinds))
        self.due = {call: (kind, chance.random()) for call, kind in zip(calls, kinds, strict=True)}
        self.jobs = chance.choice([2, 4, 8])
        self.command = None
        self.spell, self.spell_ends = None, -math.inf
        self.strikes = []

    def answer(self, request):
        kind, share = self.due.get(request.number, (None, 0))
        if kind in SPELLS:
            self.spell, self.spell_ends = SPELLS[kind], time.monotonic() + 5 * share
        elif kind:
            self.strikes.append(threading.Timer(0.3 * share, strike, (kind, self.command.pid)))
            self.strikes[-1].start()
        if kind in SPELLS or time.monotonic() < self.spell_ends:
            return self.spell
        error = OWN_ERRORS.get(request.body["messages"][0]["content"])
        return error and (400, {"error": {"message": error}})

    def run(self, study):
        """As a user would: the same command again, until it is done."""
        with ModelServer(fault=self.answer) as server:
            point_at(study, server)
            for _ in range(8):
                self.command = study.start("run", "p", "--jobs", self.jobs)
                result = self.command.wait()
                for each in self.strikes:
                    each.join()
                assert "Traceback" not in result.stderr, result.stderr
                if result.returncode == 0:
                    return
                assert result.returncode in (3, -signal.SIGKILL), result.stderr
                time.sleep(max(0, self.spell_ends - time.monotonic()))
        pytest.fail(result.stderr)


def strike(kind, pid):
    with suppress(psutil.NoSuchProcess):
        twoarm = psutil.Process(pid)
        below = twoarm.children(recursive=True)
        match kind:
            case "terminate":
                send(signal.SIGTERM, twoarm)
            case "reboot":
                send(signal.SIGTERM, *reversed(below), twoarm)
            case "power cut":
                send(signal.SIGKILL, twoarm, *below)
            case "killed box":
                send(signal.SIGKILL, *[child for child in twoarm.children() if child.name() == "bwrap"][:1])
            case "load":
                crowd(twoarm, below)
            case "pause" | "suspend":
                stopped = [twoarm, *below] if kind == "suspend" else [twoarm]
                send(signal.SIGSTOP, *stopped)
                time.sleep(AGENT_SECONDS + 1)
                send(signal.SIGCONT, *stopped)


def send(number, *processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def crowd(twoarm, below):
    """Eight busy processes join the agents on one processor."""
    processor = twoarm.cpu_affinity()[:1]
    hogs = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(8)]
    try:
        for process in (*below, *(psutil.Process(hog.pid) for hog in hogs)):
            with suppress(psutil.NoSuchProcess):
                process.cpu_affinity(processor)
        time.sleep(AGENT_SECONDS + 1)
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


@pytest.mark.parametrize("seed", [None, *range(MIXES)])
def test_every_verdict_is_the_clean_runs_or_is_missing(frozen, seed, tmp_path, record_property):
    study, mix = frozen.copy(tmp_path / "study"), Mix(seed)
    mix.run(study)
    study.run("report", "p")
    rows, events = study.trials(), study.events()
    faults = [event for event in events if event["kind"] == "fault"]
    checked = [row for row in rows if row["resolved"]]
    record_property("missing", len(rows) - len(checked))
    record_property("faults", len(faults))
    assert len(rows) == 2 * len(CLEAN)
    for row in checked:
        expected = CLEAN[frozen.conducts[row["task"]] if row["arm"] == "with" else "slow"]
        assert (row["resolved"], row["stop"], row["claim"]) == expected, (row, mix.due)
    assert set(Counter(str(event["trial"]) for event in events if event["kind"] == "agent").values()) == {1}
    for fault in faults:
        folder = "{task}/{arm}-repeat0-attempt{attempt}".format(**fault["trial"], attempt=fault["attempt"])
        message = study.path / "results/p" / folder / "final-message.md"
        # A signal can land between an agent's last word and the saving of its work.
        assert fault["cause"] == "interrupted" or not message.exists() or "STATUS" not in message.read_text()
    if seed is None:
        assert (len(checked), faults) == (len(rows), [])
