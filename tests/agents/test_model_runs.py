"""Whole runs through the gateway, with a small agent of our own: faults, budgets and the report."""

import json
import shlex
import time

import pytest

from helpers import write
from model_server import ModelServer
from small_agent import AGENT, FIX, PRICES, has_layer
from twoarm.agents.runner import load_runner


@pytest.fixture
def server(study):
    with ModelServer(lambda request: [FIX]) as server:
        write(study.path, {"runners/api/agent.py": AGENT})
        study.gateway_runner("api", server, command=["python3", "/runner/agent.py"], files="api", api="openai")
        yield server


def freeze(study, **settings):
    study.protocol(**{"runner": "api", "model": "m", "retries": {"calls": 2}, **settings})
    study.run("freeze", "p")


def results(study, *columns):
    study.run("run", "p")
    study.run("report", "p")
    return {row["arm"]: tuple(row[column] for column in columns) for row in study.trials()}


def test_a_dead_key_stops_the_run_with_one_message_and_costs_no_attempt(study, server):
    server.fault = lambda request: (401, {"error": {"message": "Expired"}})
    freeze(study, repeats=2, retries={"attempts": 1})
    assert (
        "TEST_MODEL_KEY, which is not set" in study.run("run", "p", status=2, variables={"TEST_MODEL_KEY": ""}).stderr
    )
    message = study.run("run", "p", "--jobs", 2, status=3).stderr
    assert message.count("refused the key in TEST_MODEL_KEY") == 1
    assert len(server.requests) <= 2
    server.fault = lambda request: None
    assert results(study, "resolved") == {"with": ("1",), "without": ("1",)}


def test_an_outage_stops_the_run_and_it_resumes_at_another_address(study, server):
    server.fault = lambda request: (503, {"error": {"message": "Down"}})
    freeze(study, repeats=3, retries={"calls": 2, "attempts": 1})
    assert "3 attempts in a row" in study.run("run", "p", "--jobs", 1, status=3).stderr
    assert len(server.requests) == 9  # each attempt: two tries and a probe
    with ModelServer(server.commands) as moved:
        study.gateway_runner("api", moved, command=["python3", "/runner/agent.py"], files="api", api="openai")
        assert study.json("run", "p")["missing"] == 0


def test_an_outage_during_the_round_of_retries_stops_the_run_too(study, server):
    def flaky_then_down(request):
        is_down = any(event.get("attempt") for event in study.events())
        return (503, {"error": {}}) if is_down or (has_layer(request) and request.step) else None

    server.fault = flaky_then_down
    freeze(study, repeats=3, retries={"calls": 1, "attempts": 2})
    assert "in a row" in study.run("run", "p", "--jobs", 1, status=3).stderr
    server.fault = lambda request: None
    assert study.json("run", "p")["missing"] == 0


def test_a_spent_budget_in_any_words_leaves_trials_pending(study, server):
    server.fault = lambda request: (422, {"detail": "Guthaben leer"}) if request.number >= 3 else None
    freeze(study, retries={"attempts": 1})
    assert "Guthaben leer" in study.run("run", "p", "--jobs", 1, status=3).stderr
    server.fault = lambda request: None
    assert set(results(study, "resolved", "model_calls").values()) == {("1", "2")}


def test_a_later_step_that_runs_out_of_time_in_an_ordinary_call_gets_no_second_chance(study, server):
    server.commands = lambda request: ["sleep 2.5"] if "FIRST" in request.text else ["true"] * 100
    server.fault = lambda request: time.sleep(0.6 * ("FIRST" not in request.text))
    steps = [{"prompt": "FIRST {statement}"}, {"prompt": "SECOND {statement}"}]
    arms = {"with": {"layer": "keep", "steps": steps}, "without": {"layer": "remove", "steps": steps}}
    freeze(study, arms=arms, limits={"agent_seconds": 3.5})
    assert set(results(study, "resolved", "stop", "attempts").values()) == {("0", "timeout", "1")}


def test_faults_in_one_arm_are_missing_data_and_their_spend_is_counted(study, server):
    server.fault = lambda request: (429, {"error": {}}) if has_layer(request) and request.step else None
    freeze(study, prices=PRICES)
    assert results(study, "resolved", "stop", "attempts") == {
        "with": ("", "infrastructure", "3"),
        "without": ("1", "finished", "1"),
    }
    summary = json.loads((study.path / "analysis/p/summary.json").read_text())
    assert summary["comparisons"][0]["losses"] == 0
    assert summary["total_cost"] == pytest.approx(server.sent()["input_tokens"] / 1000)


def test_waiting_out_a_rate_limit_is_not_the_agents_time(study, server):
    server.fault = lambda request: (429, {}, {"retry-after": "5"}) if request.number == 0 else None
    freeze(study, limits={"agent_seconds": 4})
    assert set(results(study, "resolved", "stop", "attempts").values()) == {("1", "finished", "1")}
    waits = sorted(event["excused"].get("provider", 0) for event in study.events() if event["kind"] == "agent")
    assert waits[0] == 0 < 4.9 < waits[1]
    summary = json.loads((study.path / "analysis/p/summary.json").read_text())
    assert summary["excused_seconds"]["provider"] == pytest.approx(waits[1], abs=0.5)


def test_a_timeout_is_the_agents_unless_the_provider_was_silent(study, server):
    server.commands = lambda request: [f"{FIX}; sleep 60"]
    server.fault = lambda request: "stall" if has_layer(request) else None
    freeze(study, limits={"agent_seconds": 3}, retries={"attempts": 1})
    assert results(study, "resolved", "stop") == {"with": ("", "infrastructure"), "without": ("1", "timeout")}


def test_an_overflow_is_the_agents_outcome_and_a_rejected_first_call_is_not(study, server):
    server.fault = lambda request: (400, {"error": "context length exceeded" if has_layer(request) else "bad option"})
    freeze(study, retries={"attempts": 1})
    assert "rejected the first call" in study.run("run", "p", "--jobs", 1, status=3).stderr
    server.fault = lambda request: (400, {"error": "context length exceeded"}) if has_layer(request) else None
    assert results(study, "resolved", "reason") == {"with": ("0", "tests_failed"), "without": ("1", "")}


def test_the_token_limit_ends_a_trial_and_its_work_is_scored(study, server):
    server.commands = lambda request: [FIX] * 100
    freeze(study, limits={"tokens": 250})
    assert set(results(study, "resolved", "stop", "model_calls").values()) == {("1", "budget", "2")}


def test_the_spend_limit_leaves_trials_pending_across_runs(study, server):
    study.protocol(runner="api", model="m", limits={"spend": 0.3})
    assert "`prices`" in study.run("freeze", "p", status=2).stderr
    freeze(study, limits={"spend": 0.3}, prices=PRICES, repeats=2)
    for _ in range(2):
        assert "`limits.spend` is 0.3" in study.run("run", "p", "--jobs", 1, status=3).stderr
        assert len(server.requests) == 3
    assert "3 of 4 trials are pending. The run has reached `limits.spend`" in study.run("report", "p", status=3).stderr


def test_the_spend_limit_holds_with_many_agents_at_once(study, server):
    freeze(study, limits={"spend": 0.3}, prices=PRICES, repeats=4)
    assert "`limits.spend` is 0.3" in study.run("run", "p", "--jobs", 8, status=3).stderr
    assert len(server.requests) == 3  # as with one job


def test_the_report_warns_at_the_top_and_keeps_the_agents_text_as_text(study, server, origin):
    leak = "echo MARKER-OF-THE-$(echo LAYER)"
    server.commands = lambda request: [
        "find .. -maxdepth 1 -name AGENTS.md #<b>;=1+1\x1b",
        "no-such-linter",
        leak * ("LEAK" in request.text),
    ]
    server.returned_model = lambda request: "=first" if request.number < 2 else "second"
    arms = {"with": {"layer": "keep", "prompt": "IGNORE-THE-LAYER"}, "without": {"layer": "remove", "prompt": "LEAK"}}
    freeze(study, arms=arms, tasks=[origin.new["id"]])
    rows = results(study, "layer_bytes_seen", "returned_models", "flagged_commands")
    assert (rows["with"][0], rows["without"][0]) == ("0", "20")
    assert not any(part.startswith("=") for row in rows.values() for cell in row for part in cell.split(";"))
    page = (study.path / "analysis/p/report.html").read_text().replace("&#34;", '"')
    top = page.partition('<div class="verdict')[0]
    assert '"with", its layer never reached the model' in top
    assert '"without", the model saw text from a layer' in top
    assert "The model changed during the run" in top
    assert "no-such-linter" in page
    assert "#&lt;b&gt;" in page
    assert "\x1b" not in page


def test_the_report_names_an_instruction_file_that_never_arrived(study, server):
    write(
        study.path / "layer",
        {"AGENTS.md": "Be brief in all of your answers.", "CLAUDE.md": "Run the linter before you stop."},
    )
    freeze(study, arms={"with": {"layer": {"dir": "layer"}}, "without": {"layer": "remove"}})
    study.run("run", "p")
    assert '"with", "CLAUDE.md" never reached the model' in study.run("report", "p").stdout


def test_a_hosted_search_is_refused_flagged_and_no_fault(study, server):
    body = json.dumps({"model": "m", "input": "x", "tools": [{"type": "web_search"}]})
    search = (
        "import os, sys, urllib.request as request; "
        "request.urlopen(os.environ['TWOARM_MODEL_URL'] + '/v1/responses', os.fsencode(sys.argv[1]))"
    )
    server.commands = lambda request: [shlex.join(["python3", "-c", search, body]), FIX]
    freeze(study)
    assert set(results(study, "resolved", "refused_calls", "flags").values()) == {
        ("1", "1", "call_refused;tried_network")
    }
    assert not any("responses" in request.path for request in server.requests)


def test_a_runner_that_brings_a_copy_of_the_project_is_refused(study, server):
    write(study.path, {"runners/api/vendor/calc/__init__.py": ""})
    study.gateway_runner("api", server, command=["python3"], files="api", api="openai", scripted=False)
    study.protocol(runner="api")
    assert "(/runner/vendor/calc/)" in study.run("freeze", "p", status=1).stderr


def test_doctor_proves_a_runner_or_says_what_is_wrong(study, server):
    server.commands = lambda request: ["sed -i s/Helo/Hello/ greeting.txt"]
    checks = {check["name"]: check["ok"] for check in study.json("doctor", "--runner", "api", "--model", "m")["checks"]}
    assert all(checks[name] for name in ("model", "tokens", "layer", "runner", "edit", "claim"))
    server.fault = lambda request: (401, {"error": "Expired"})
    assert "refused the key" in study.run("doctor", "--runner", "api", "--model", "m", status=1).stdout


def test_a_vendors_key_goes_only_to_that_vendor_unless_the_user_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    assert load_runner(tmp_path, "codex", "m").upstream().key == "dummy"
    write(tmp_path, {"codex.yaml": "upstream: http://127.0.0.1:1"})
    assert load_runner(tmp_path, "codex", "m").upstream().key is None
