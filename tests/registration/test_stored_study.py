"""A study that format 1 stored has to open, whole, in every later release. Never make its files again."""

import json
import shutil
from pathlib import Path

import pytest

from helpers import StudyFolder, calc_repo
from made_up import opened
from model_server import ModelServer
from small_agent import FIX
from twoarm import api
from twoarm.registration.amend import amendment_of
from twoarm.trials.past_runs import PastRun

STORED = Path(__file__).parents[1] / "data/study-1"
HASHES = {
    "p": "507f3e9f8451197d8e2b856fa74f6cd3869b969b20313c3d3dc835bd96f195e7",
    "p-v2": "92795253b52547f1d06ec7264caef35fcf0a9cd5d58e575ee0739409a4418377",
}


@pytest.fixture
def stored(tmp_path):
    return StudyFolder(STORED).copy(tmp_path / "study")


@pytest.mark.parametrize("name", HASHES)
def test_its_published_hashes_verify(stored, name):
    stored.run("verify", name, "--sha256", HASHES[name])


def test_it_gives_the_numbers_that_it_gave(stored):
    then = json.loads((STORED / "analysis/p-v2/summary.json").read_text())
    now = stored.json("report", "p-v2")
    assert [verdict.pop("decision") for verdict in now["verdicts"]] == ["undecided"]
    assert sum(arm.pop("spend") for arm in now["arms"].values()) == pytest.approx(then["total_cost"])
    assert {key: now[key] for key in then} == then
    assert api.trials(stored.path, "p-v2")["resolved"].notna().sum() == 4
    assert len([task for task in stored.json("tasks") if task["status"] == "accepted"]) == 2


def test_its_public_bundle_verifies_and_a_changed_number_does_not(stored):
    bundle = StudyFolder(stored.path / "exports/p-v2-public")
    bundle.run("verify", "p-v2", "--sha256", HASHES["p-v2"])
    summary = bundle.path / "analysis/p-v2/summary.json"
    summary.write_text(summary.read_text().replace('"wins": 2', '"wins": 1'))
    assert "wins" in bundle.run("verify", "p-v2", status=1).stderr


@pytest.fixture
def half_run(stored):
    """As it was when one trial was scored, one agent had finished, one had been cut off and one was pending."""
    for path in stored.path.glob("protocols/p-v2.*"):
        path.unlink()
    for name in ("results/p-v2", "results/p/t1c3bdaa492", "analysis"):
        shutil.rmtree(stored.path / name)
    ledger = stored.path / "results/p/ledger.jsonl"
    ledger.write_bytes(b"".join(ledger.read_bytes().splitlines(keepends=True)[:7]))
    return stored


def test_locking_it_again_changes_only_the_rules_and_carries_every_result(half_run):
    frozen = opened(half_run, "p")
    again = frozen.experiment.lock(frozen.lock.platform, frozen.lock.trees, frozen.lock.checks)
    amendment = amendment_of(PastRun.at(frozen.files), again, "New rules", False)
    assert (amendment.results, amendment.carried) == (2, 2)
    assert all(change.startswith("twoarm's rules") for change in amendment.changes)


def test_half_run_it_is_finished_without_paying_again(half_run, usable, tmp_path):
    frozen, system = opened(half_run, "p"), usable("bubblewrap").system
    runtimes = {each.runtime for each in frozen.lock.environments.values()}
    if system.platform != frozen.lock.platform or not runtimes <= system.pythons.keys():
        pytest.skip(f"It was frozen on {frozen.lock.platform.system} with Python {', '.join(runtimes)}.")
    repo = calc_repo(tmp_path / "calc", {"AGENTS.md": "# Values\n\nEvery value in this project is meant to be two.\n"})
    for name in ("older", "newer"):
        repo.bug_and_fix(name)
    with ModelServer(lambda request: [FIX] if "meant to be two" in request.text else []) as server:
        half_run.gateway_runner("api", server, command=["python3", "/runner/agent.py"], files="api", api="openai")
        assert 'twoarm amend p --reason "New scoring rules"' in half_run.run("run", "p", status=1).stderr
        shutil.rmtree(repo.path)
        half_run.run("amend", "p", "--reason", "New scoring rules")
        rows = half_run.finish("p-v2")
    assert sorted((row["arm"], row["resolved"]) for row in rows) == [("with", "1")] * 2 + [("without", "0")] * 2
    assert {"value of newer" in request.text for request in server.requests} == {True}
    half_run.run("verify", "p", "--sha256", HASHES["p"])
    half_run.run("verify", "p-v2")
