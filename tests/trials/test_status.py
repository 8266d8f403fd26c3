"""Watching a run: the figures are right, no outcome shows, and the run is never disturbed."""

import re
import signal
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from faulty_runs import run_with_faults
from helpers import wait_until, write
from made_up import NOON, lines_of, opened
from model_server import ModelServer
from small_agent import AGENT, FIX, PRICES
from studies import stored_study
from twoarm.agents.gateway.session import RunState
from twoarm.agents.gateway.usage import Call, ModelUse
from twoarm.cli.terminal import Terminal
from twoarm.core.work import Progress
from twoarm.trials.events import AttemptBegan, Checked, Fault
from twoarm.trials.ledger import open_ledger
from twoarm.trials.live import Activity, LiveFile, RunningTrial, read_activity
from twoarm.trials.past_runs import PastRun
from twoarm.trials.remote import _paid_services, _RemoteRunState
from twoarm.trials.schedule import schedule
from twoarm.trials.status import status_of

OUTCOME = re.compile("resolved|fixed|passed|stop:")


def figures(status):
    return [status[key] for key in ("is_alive", "trials", "settled", "running", "spend")]


def contents(study):
    return {path: path.is_file() and path.read_bytes() for path in study.path.rglob("*")}


def paid(cost, **more):
    return Call(outcome="answered", cost=cost, budget_cost=cost, **more)


def made_up_run(tmp_path, **changes):
    frozen = opened(stored_study("frozen", tmp_path / "study"))
    lock = frozen.lock.model_copy(update=changes)
    run = PastRun(frozen.files, lock, frozen.sha256, open_ledger(frozen))
    return run, schedule(lock.tasks, lock.arms, lock.repeats, lock.seed)


@pytest.mark.parametrize(("name", "settled", "state"), [("frozen", 0, "has not begun"), ("finished", 2, "is finished")])
def test_status_needs_no_repository_and_writes_nothing(tmp_path, name, settled, state):
    study = stored_study(name, tmp_path / "study")
    before = contents(study)
    assert figures(study.json("status", "p")) == [False, 2, settled, 0, None]
    shown = study.run("status", "p").stdout
    assert state in shown
    assert f"{settled} of 2 trials are done" in shown
    assert contents(study) == before


def test_other_outcomes_give_the_same_status(tmp_path):
    studies = [stored_study(name, tmp_path / name) for name in ("finished", "tied")]
    first, second = (study.run("status", "p", "--json") for study in studies)
    assert (first.stdout, first.stderr) == (second.stdout, second.stderr)


def test_a_torn_line_is_left_alone_and_a_wrong_name_is_explained(tmp_path):
    study = stored_study("finished", tmp_path / "study")
    ledger = study.path / "results/p/ledger.jsonl"
    ledger.write_bytes(torn := ledger.read_bytes()[:-20])
    assert figures(study.json("status", "p")) == [False, 2, 1, 0, None]
    assert ledger.read_bytes() == torn
    assert "protocols are: p" in study.run("status", "other", status=2).stderr
    study.protocol("draft")
    assert "twoarm freeze draft" in study.run("status", "draft", status=1).stderr


def test_spend_counts_each_call_once_whether_or_not_the_ledger_has_it_yet(tmp_path):
    run, trials = made_up_run(tmp_path, prices=PRICES, registered_checks={"asked": None})
    scored, retried = trials
    run.ledger.begin_with(lines_of(run.lock, scored, True, ModelUse.of([paid(1)])))
    failed, asked = ModelUse.of([paid(2), paid(4, is_probe=True)]), ModelUse.of([paid(8)])
    no_answer = {"passed": None, "reason": "no_answer", "is_final": False, "artifacts": {}}
    for event in (
        AttemptBegan(trial=retried, attempt=0),
        Fault(trial=retried, attempt=0, cause="provider", model_use=failed),
        AttemptBegan(trial=retried, attempt=1),
        Checked(trial=scored, attempt=0, check="asked", checked="", model_use=asked, **no_answer),
    ):
        run.ledger.append(event)
    logs = {
        f"{scored.folder(0)}/calls.jsonl": 1,
        f"{retried.folder(0)}/calls.jsonl": 2,
        f"{scored.folder(0)}/check-asked-0-0a1b2c3d-calls.jsonl": 8,
        f"{scored.folder(0)}/check-asked-1-0a1b2c3d-calls.jsonl": 16,
        f"{retried.folder(1)}/calls.jsonl": 32,
    }
    write(run.paths.results, {name: paid(cost).to_line().decode() + '{"torn' for name, cost in logs.items()})
    status = status_of(run, trials)
    assert (status.spend, status.faults, status.settled, status.running) == (63, {"provider": 1}, 0, 0)


def test_time_left_goes_by_the_finished_trials_and_the_jobs(tmp_path):
    run, trials = made_up_run(tmp_path, repeats=3)
    assert status_of(run, trials).seconds_left is None
    run.ledger.begin_with(lines_of(run.lock, trials[0], False))
    run.ledger.lines[:] = [
        line.model_copy(update={"carried": False, "at": NOON + timedelta(seconds=300 * number)})
        for number, line in enumerate(run.ledger.lines)
    ]
    assert status_of(run, trials).seconds_left == 5 * 600
    since = datetime.now(UTC) - timedelta(seconds=400)
    running = tuple(RunningTrial(trial=trial, since=since) for trial in trials[:2])
    status = status_of(run, trials, Activity(jobs=2, running=running))
    assert (status.running, status.seconds_left) == (1, pytest.approx((200 + 4 * 600) / 2, abs=5))
    assert f"1 running: {trials[1].task} {trials[1].arm} (7 minutes)." in status.sentences()


def test_a_reader_neither_blocks_a_live_run_nor_takes_it_for_dead(tmp_path):
    seen = []
    with closing(LiveFile(tmp_path, Activity(jobs=1))) as live:
        reader = threading.Thread(target=lambda: seen.extend(read_activity(tmp_path) for _ in range(500)))
        reader.start()
        while reader.is_alive():
            live.update(jobs=(jobs := live.activity.jobs + 1))
            assert read_activity(tmp_path).jobs == jobs
    assert len(seen) == 500
    assert None not in seen
    assert not list(tmp_path.iterdir())


def test_with_no_terminal_the_figures_are_a_plain_line_now_and_then(capsys):
    terminal = Terminal()
    terminal.show(["One.", "Two."])
    terminal.show(["Three."])
    assert capsys.readouterr().err == "One. Two.\n"


def test_a_run_is_watched_while_it_waits_after_it_is_killed_and_to_its_end(study):
    def limited(request):
        return (429, {"error": {"message": "Slow down"}}, {"retry-after": "30"}) if request.step else None

    with ModelServer(lambda request: [FIX], limited) as server:
        write(study.path, {"runners/api/agent.py": AGENT})
        study.gateway_runner("api", server, command=["python3", "/runner/agent.py"], files="api", api="openai")
        study.protocol(runner="api", model="m", prices=PRICES, limits={"spend": 5})
        study.run("freeze", "p")
        assert figures(study.json("status", "p")) == [False, 2, 0, 0, 0]
        command = study.start("run", "p", "--jobs", 1)
        wait_until(lambda: study.json("status", "p")["waits"])
        live, shown = study.json("status", "p"), study.run("status", "p").stdout
        killed = command.end(signal.SIGKILL)
        spend = server.sent()["input_tokens"] / 1000
        assert figures(live) == [True, 2, 0, 1, pytest.approx(spend)]
        assert all(text in shown for text in ("is going on", "1 running: ", "Slow down", f"Spend: {spend:.3g} of 5.00"))
        assert re.search(r"0 of 2 trials are done.* Spend: \S+ of 5.00", killed.stderr)
        assert figures(study.json("status", "p")) == [False, 2, 0, 0, live["spend"]]
        server.fault = lambda request: None
        resumed = study.run("run", "p")
    end = study.json("status", "p")
    assert figures(end) == [False, 2, 2, 0, pytest.approx(server.sent()["input_tokens"] / 1000)]
    assert (end["faults"], end["seconds_left"]) == ({"interrupted": 1}, 0)
    assert f"Spend: {end['spend']:.3g} of 5.00" in resumed.stdout
    assert not OUTCOME.search(shown + killed.stderr + resumed.stdout + resumed.stderr)


def test_the_pause_after_a_fault_is_shown_as_a_wait(study, monkeypatch):
    shown, faults = [], [True]
    monkeypatch.setattr("twoarm.core.work._SLOW_SECONDS", 0)
    monkeypatch.setattr("twoarm.trials.run._STATUS_SECONDS", 0.05)
    monkeypatch.setattr(Progress, "show", lambda _, sentences: shown.extend(sentences))
    run_with_faults(study, lambda purpose: purpose == "tests" and faults and faults.pop())
    assert "Waiting to try again after a fault." in shown


def test_a_workers_wait_shows_until_it_ends_or_the_worker_is_lost():
    here = RunState(None, 0)
    with _paid_services(Mock(), here, None) as services:
        there = _RemoteRunState(SimpleNamespace(ask=lambda service, *arguments: services[service](*arguments)))
        with there.waiting_because("A rate limit"):
            assert here.waits == ("A rate limit",)
        assert here.waits == ()
        services["now_waiting"](["A silence"])
    assert here.waits == ()
