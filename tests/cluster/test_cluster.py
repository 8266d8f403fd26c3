"""A real Dask scheduler and two workers on loopback. Each worker has its own cache, and its own key."""

import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from distributed import LocalCluster

from helpers import Repo, StudyFolder, wait_until, write
from model_server import KEY, ModelServer
from shell_projects import add_project, shell_fix
from small_agent import AGENT, FIX, PRICES, has_layer

NO_KEY = {"TEST_MODEL_KEY": ""}
WORKER_CACHE = "grep -o '/worker[0-9]*/' /proc/self/mountinfo | sort -u"
TIMED = ("agent_seconds", "attempts", "input_tokens", "cached_tokens", "output_tokens", "tokens", "cost", "cache_share")


@pytest.fixture(scope="module")
def cluster(mined, tmp_path_factory):
    # Where it can, a worker gets an empty folder in place of the coordinator's repository and study.
    hide = [
        "unshare",
        "--mount",
        "sh",
        "-ec",
        'mount -t tmpfs none "$0"; exec "$@"',
        str(mined("auto").repo.path.parent),
    ]
    hide *= os.geteuid() == 0 and bool(shutil.which("unshare"))
    with LocalCluster(n_workers=0, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None) as local:
        workers = []
        for _ in range(2):
            folder = tmp_path_factory.mktemp("worker")
            command = [sys.executable, "-m", "distributed.cli.dask_worker", local.scheduler_address, "--nthreads=1"]
            command += ["--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
            variables = os.environ | {"TWOARM_CACHE": str(folder), "TEST_MODEL_KEY": KEY}
            workers.append(subprocess.Popen([*hide, *command], cwd=folder, env=variables, stderr=subprocess.DEVNULL))
        try:
            wait_until(lambda: len(local.scheduler.workers) == 2)
            yield SimpleNamespace(option=("--scheduler", local.scheduler_address), workers=workers)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_mining_on_workers_gives_the_same_tasks(origin, cluster, tmp_path):
    study = StudyFolder.of(origin.repo, tmp_path / "study", sandbox="auto")
    tasks = study.mined(*cluster.option)
    for expected in (origin.old, origin.new):
        assert {**tasks[expected["commit"]], "id": ""} == {**expected, "id": ""}
    assert "Tests with the fix" in study.run("tasks", origin.new["commit"]).stdout


def test_workers_mine_and_run_a_further_project(study, cluster, tmp_path):
    repo = Repo(tmp_path / "other")
    repo.commit("Start", {"AGENTS.md": "Its own layer\n"})
    shell_fix(repo, "other")
    add_project(study, repo.path, "other")
    study.run("mine", "--project", "other", *cluster.option)
    study.runner("agent", f"{WORKER_CACHE}; grep -q 'Its own' AGENTS.md && sed -i s/1/2/ other_value.sh")
    study.protocol(projects=["other"], repeats=2)
    study.run("freeze", "p")
    study.run("run", "p", *cluster.option)
    study.run("report", "p")
    assert {row["arm"]: row["resolved"] for row in study.trials()} == {"with": "1", "without": "0"}
    seen = [{path.read_text() for path in study.path.glob(f"results/p/*/*-repeat{n}-*/stdout.txt")} for n in (0, 1)]
    assert [len(seen[0]), len(seen[1]), len(seen[0] | seen[1])] == [1, 1, 2]  # a worker for each pair
    assert study.events()[0]["cluster"]["cpus"] == 2


def test_a_pair_is_split_where_one_worker_would_get_more_than_its_share(study, cluster):
    study.runner("agent", f"{WORKER_CACHE}; sleep 2")
    study.run("freeze", "p")
    study.run("run", "p", "--jobs", 2, *cluster.option)
    assert study.artifact("with", "stdout.txt") != study.artifact("without", "stdout.txt")


def freeze(study, server, **settings):
    write(study.path, {"runners/api/agent.py": AGENT})
    study.gateway_runner("api", server, command=["python3", "/runner/agent.py"], files="api", api="openai")
    study.protocol(runner="api", model="m", prices=PRICES, **settings)
    study.run("freeze", "p")


def test_the_budget_holds_across_workers(study, cluster):
    with ModelServer(lambda request: ["true"] * 50) as server:
        freeze(study, server, limits={"spend": 0.5})
        assert "limits.spend" in study.run("run", "p", *cluster.option, status=3, variables=NO_KEY).stderr
    assert 4 <= len(server.requests) <= 6  # a call costs about 0.1, and each worker may have one under way
    assert sum(event["model_use"]["calls"] for event in study.events() if event["kind"] == "fault") == len(
        server.requests
    )


def test_a_worker_that_is_killed_loses_no_trial_and_no_cost(study, cluster, tmp_path):
    def kill_one_at_work(request):
        """Once each worker has been paid for one call, and waits for its second."""
        if "BEGIN CHANGE" in request.text:
            message = {"role": "assistant", "content": "no" if "Nothing was changed" in request.text else "yes"}
            return 200, {"choices": [{"message": message}], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}
        if request.step == 1 and not is_killed and not is_local:
            waiting.append(request)
            wait_until(lambda: len(waiting) >= 4)  # an agent needs no thread of a worker's
            if request is waiting[0]:
                cluster.workers[0].kill()
                cluster.workers[0].wait()
                is_killed.append(True)
            wait_until(lambda: is_killed)  # any call may be the doomed worker's
        return None

    waiting, is_killed, is_local = [], [], True
    with ModelServer(lambda request: [FIX if has_layer(request) else "true"], kill_one_at_work) as server:
        checks = {"edited": {"command": "! git diff --quiet"}, "focused": {"ask": "Is it?"}}
        freeze(study, server, repeats=2, checks=checks)
        local = study.copy(tmp_path / "local")
        expected = local.finish()
        is_local = False
        study.run("run", "p", "--jobs", 4, *cluster.option, variables=NO_KEY)
    study.run("report", "p")
    assert [{**row, **dict.fromkeys(TIMED)} for row in study.trials()] == [
        {**row, **dict.fromkeys(TIMED)} for row in expected
    ]
    assert all(row["check_edited"] == row["check_focused"] == row["resolved"] for row in expected)
    faults = [(event["cause"], event["model_use"]["calls"]) for event in study.events() if event["kind"] == "fault"]
    assert faults == [("interrupted", 1)] * 2
    assert (study.kinds()["attempt"], study.kinds()["agent"], study.kinds()["score"]) == (6, 4, 4)
    study.run("verify", "p")


def test_a_missing_certificate_is_named(study):
    command, variable = ("mine", "--scheduler", "tls://127.0.0.1:1"), "DASK_DISTRIBUTED__COMM__TLS__CA_FILE"
    assert f"Set {variable}" in study.run(*command, status=2).stderr
    assert "gone.pem, which is not a file" in study.run(*command, status=2, variables={variable: "gone.pem"}).stderr
