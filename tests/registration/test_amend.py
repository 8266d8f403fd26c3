"""Amendments: what carries over, what does not, and what is disclosed."""

import hashlib
import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import Repo, edit, write
from made_up import lines_of, opened
from model_server import ModelServer
from small_agent import AGENT, FIX, PRICES
from twoarm.agents.gateway.usage import Call, ModelUse, Price, Usage
from twoarm.core.errors import Refused
from twoarm.registration.verify import verify
from twoarm.trials.carry import Carry
from twoarm.trials.events import AgentStopped
from twoarm.trials.ledger import Ledger
from twoarm.trials.schedule import schedule


@pytest.fixture(scope="module")
def raised(mined, tmp_path_factory):
    """A run that reached its spend limit in its second trial, and was finished under an amendment."""
    study = mined("auto").study.copy(tmp_path_factory.mktemp("amended") / "study")
    with ModelServer(lambda request: [FIX]) as server:
        write(study.path, {"runners/api/agent.py": AGENT})
        study.gateway_runner("api", server, command=["python3", "/runner/agent.py"], files="api", api="openai")
        study.protocol(runner="api", model="m", prices=PRICES, limits={"spend": 0.3})
        source = study.path / "protocols/p.yaml"
        study.text, study.hash = source.read_text(), study.json("freeze", "p")["sha256"]
        study.stopped = study.run("run", "p", "--jobs", 1, status=3).stderr
        edit(source, "spend: 0.3", "spend: 5")
        study.amended = study.json("amend", "p", "--reason", "The *budget* ran out")
        study.run("run", "p-v2")
        study.calls = len(server.requests)
    return study


def test_raising_the_spend_limit_finishes_the_run_and_pays_for_nothing_twice(raised):
    assert "twoarm amend p --reason" in raised.stopped
    assert raised.calls == 2 + 1 + 2  # the first trial, the attempt that the limit cut off, and the second trial
    amendment = raised.amended["amendment"]
    assert [amendment[key] for key in ("parent_sha256", "results", "carried", "rescored", "changes")] == [
        *(raised.hash, 1, 1, 0),
        ["limits spend was 0.3 and is now 5.0"],
    ]
    assert [event["resolved"] for event in raised.events("p-v2") if event["kind"] == "score"] == [True, True]
    assert r"Reason: The \*budget\* ran out" in (raised.path / "protocols/p-v2.registration.md").read_text()


def test_the_parent_keeps_its_lock_and_text_and_is_closed(raised):
    for name, sha256 in (("p", raised.hash), ("p-v2", raised.amended["sha256"])):
        assert hashlib.sha256((raised.path / f"protocols/{name}.lock.json").read_bytes()).hexdigest() == sha256
    assert (raised.path / "protocols/p.yaml").read_text() == raised.text
    for command in (["run", "p"], ["amend", "p", "--reason", "Again", "--replace-verdicts"]):
        assert "was amended by `p-v2`" in raised.run(*command, status=1).stderr


def test_a_bundle_proves_that_the_carried_results_are_the_parents(raised, tmp_path):
    raised.run("export", "p-v2", "--public", "--out", tmp_path)
    assert "after 1 result: 1 carried over" in next(f.detail for f in verify(tmp_path, "p-v2") if f.name == "amendment")
    path = tmp_path / "results/p-v2/ledger.jsonl"
    lines = Ledger(path, raised.amended["sha256"]).lines
    forged = [line for line in lines if line.carried and line.event.kind != "fault"]
    path.unlink()
    Ledger(path, raised.amended["sha256"]).begin_with(forged)
    with pytest.raises(Refused, match="does not carry over just what"):
        list(verify(tmp_path, "p-v2"))
    parent = tmp_path / "results/p/ledger.jsonl"
    parent.write_bytes(b"".join(parent.read_bytes().splitlines(keepends=True)[:-1]))
    with pytest.raises(Refused, match="has changed since `p-v2` amended it"):
        list(verify(tmp_path, "p-v2"))


def test_rescoring_every_trial_calls_no_agent_and_survives_a_crash_before_the_carry(raised, tmp_path):
    study = raised.copy(tmp_path / "study")
    assert study.json("amend", "p-v2", "--reason", "A bad disk", "--replace-verdicts")["amendment"]["rescored"] == 2
    (study.path / "results/p-v3/ledger.jsonl").unlink()
    assert study.json("run", "p-v3")["pending"] == 0
    lines = map(json.loads, (study.path / "results/p-v3/ledger.jsonl").read_text().splitlines())
    assert [line["event"]["kind"] for line in lines if not line["carried"]] == ["run", "score", "score"]
    assert [f.protocol for f in verify(study.path, "p-v3") if f.name == "amendment"] == ["p-v3", "p-v2"]


def test_results_that_a_change_could_affect_are_set_aside_only_when_asked(raised, origin, tmp_path):
    study, amend = raised.copy(tmp_path / "study"), ("amend", "p-v2", "--reason", "Clearer", "--as", "q")
    assert "Nothing has changed" in study.run(*amend, status=1).stderr
    write(study.path, {f"tasks/{origin.new['id']}/statement.md": "Return 2"})
    assert "2 of 2 results" in study.run(*amend, status=1).stderr
    assert not list(study.path.glob("protocols/q.*"))
    amendment = study.json(*amend, "--set-aside")["amendment"]
    assert (amendment["results"], amendment["carried"]) == (2, 0)
    assert {event["kind"] for event in study.events("q")} == {"run"}
    assert next(f.status for f in verify(study.path, "p-v2") if f.name == "inputs") == "not_checked"


def test_a_copy_under_a_new_name_discloses_the_runs_before_it(raised, tmp_path):
    study = raised.copy(tmp_path / "study")
    write(study.path, {"protocols/fresh.yaml": raised.text})
    earlier = study.json("freeze", "fresh")["earlier_runs"]
    assert [(run["protocol"], run["results"], run["shared_tasks"]) for run in earlier] == [("p", 1, 1), ("p-v2", 2, 1)]


def test_an_amendment_takes_in_no_later_revision_and_no_later_task_unless_asked(study, origin, tmp_path):
    repo, task = Repo(tmp_path / "repo"), study.path / "tasks" / origin.old["id"]
    repo.git("pull", "-q", str(origin.repo.path), "main")
    study.configure(repository=str(repo.path))
    study.protocol(arms={"with": {"layer": {"from": "main"}}, "without": {"layer": "remove"}}, alpha=0.02)
    shutil.move(task, tmp_path / "later")
    study.run("freeze", "p")
    shutil.move(tmp_path / "later", task)
    repo.commit("Rewrite", {"AGENTS.md": "Later"})
    edit(study.path / "protocols/p.yaml", "alpha: 0.02", "aa: true")
    changes = study.json("amend", "p", "--reason", "Why not")["amendment"]["changes"]
    assert changes == ["aa was False and is now True", "alpha was 0.02 and is now 0.05"]
    changes = study.json("amend", "p-v2", "--reason", "More", "--new-tasks")["amendment"]["changes"]
    assert changes == [f"task {origin.old['id']} was added"]


@pytest.fixture(scope="module")
def made_up(raised, tmp_path_factory):
    lock = opened(raised).lock
    ledger = Ledger(tmp_path_factory.mktemp("made-up") / "ledger", "lock")
    use = ModelUse.of([Call(outcome="answered", model="m", usage=Usage(input=1000), cost=1, budget_cost=1)])
    ledger.begin_with(line for t in schedule(lock.tasks, lock.arms, 1, 0) for line in lines_of(lock, t, True, use))
    return lock, ledger


def changed(value, path, new):
    if not path:
        return new
    if isinstance(value, dict):
        keys = value if path[0] == "*" else path[:1]
        return value | {key: changed(value[key], path[1:], new) for key in keys}
    return value.model_copy(update={path[0]: changed(getattr(value, path[0]), path[1:], new)})


BOTH = {"with", "without"}
# A place in the lock: its new value, the arms whose agents it could affect, and those whose verdicts.
CHANGES = {
    **dict.fromkeys(["alpha", "margin", "limits.spend"], (0.01, set(), set())),
    "no_worse": ({"time": 0.2}, set(), set()),
    "population": ("these_tasks", set(), set()),
    **dict.fromkeys(["seed", "repeats", "retries.attempts", "rules.analysis"], (7, set(), set())),
    **dict.fromkeys(["hypothesis", "arms.with.runner"], ("other", set(), set())),
    **dict.fromkeys(["limits.test_seconds", "rules.scoring"], (7, set(), BOTH)),
    "tasks.*.hidden_tests": ("other", set(), BOTH),
    **dict.fromkeys(["arms.with.model", "arms.with.prompt", "trees.*.with"], ("other", {"with"}, set())),
    "arms.without.runner_content": ("other", {"without"}, set()),
    **dict.fromkeys(["limits.agent_seconds", "limits.tokens", "limits.memory"], (7, BOTH, set())),
    **dict.fromkeys(["tasks.*.statement", "tasks.*.environment", "platform.system"], ("other", BOTH, set())),
}


@given(st.sets(st.sampled_from(sorted(CHANGES)), max_size=3))
def test_a_result_carries_over_exactly_when_no_change_could_affect_it(made_up, places):
    (before, ledger), affected, rescored = made_up, set(), set()
    after = before
    for place in places:
        value, agents, verdicts = CHANGES[place]
        after, affected, rescored = changed(after, place.split("."), value), affected | agents, rescored | verdicts
    carry = Carry(before, ledger, after)
    kept = [(line.event.kind, line.event.trial.arm) for line in carry.lines()]
    assert {arm for kind, arm in kept if kind == "agent"} == BOTH - affected
    assert {arm for kind, arm in kept if kind == "score"} == BOTH - affected - rescored


@pytest.mark.parametrize(("prices", "cost"), [({"m": Price(input=500, cached=0, output=0)}, 0.5), ({}, None)])
def test_carried_costs_take_the_new_prices(made_up, prices, cost):
    lock, ledger = made_up
    lines = Carry(lock, ledger, lock.model_copy(update={"prices": prices})).lines()
    assert [line.event.model_use.cost for line in lines if isinstance(line.event, AgentStopped)] == [cost, cost]
