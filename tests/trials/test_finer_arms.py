"""Trials of finer arms: stop checks, pipelines, and the manual's examples."""

import csv
import json
import re
import subprocess
from types import SimpleNamespace

import pytest

from doc_examples import run_examples
from helpers import StudyFolder, write
from model_server import ModelServer
from small_agent import AGENT, FIX
from twoarm.agents.launch import AgentRun
from twoarm.protocol.experiment import Step
from twoarm.protocol.prompt import BuiltInPrompt
from twoarm.protocol.schema import StopCheck
from twoarm.sample.demo import create_sample_study
from twoarm.sandbox.interface import Exit
from twoarm.trials.agent import take_turns


@pytest.mark.parametrize(("command", "runs"), [("false", 3), ("./no-such-check.sh", 1), ("/dev/null", 1)])
def test_a_stop_check_that_cannot_run_costs_no_further_turn(command, runs):
    def run_check(command, seconds):
        return Exit(subprocess.run(["sh", "-c", command], capture_output=True).returncode, None, b"", b"", 0)

    agent = SimpleNamespace(
        run=lambda *_: AgentRun(run_check("true", 1), ""), prepare=lambda *_: 0, run_check=run_check
    )
    arm = SimpleNamespace(steps=[Step("{statement}", None)], stop_check=StopCheck(command=command, turns=2))
    turns = take_turns(agent, arm, "Fix it", BuiltInPrompt(), 60, None)
    assert (len(turns.runs), turns.checks[-1].ok) == (runs, False)


def marks_on_the_page(study):
    """The turns, stop checks, edits and arrivals of layer text on the one task's page."""
    (page,) = study.path.glob("analysis/p/tasks/*")
    marks = r'class="(?:turn"|stop-check".*?<b class="\w+"|arrival"><b|edit"><b)>([^<]+)'
    return re.findall(marks, page.read_text())


def test_a_stop_check_gives_further_turns_and_never_the_hidden_tests(kind, mined, tmp_path):
    study = mined(kind).study.copy(tmp_path / "study")
    study.runner(
        "agent", f"echo x >>turns.log; grep -q 'SAID-BY-CHECK 2' $TWOARM_PROMPT_FILE && {FIX}; echo STATUS: fixed"
    )
    command = "grep -rs test_hidden_[v] .; echo SAID-BY-CHECK $(wc -l <turns.log); grep -q 2 src/calc/newer.py"
    arms = {f"turns{n}": {"layer": "keep", "stop_check": {"command": command, "turns": n}} for n in (1, 5)}
    study.protocol(arms=arms, control="turns1", tasks=[mined(kind).new["id"]])
    assert {row["arm"]: (row["resolved"], row["agent_runs"], row["flags"]) for row in study.finish()} == {
        "turns1": ("0", "2", "stop_check_failed;stop_check_fired"),
        "turns5": ("1", "3", "stop_check_fired"),
    }
    assert study.artifact("turns5", "check-3.txt") == "SAID-BY-CHECK 3\n(exit status 0)"
    assert marks_on_the_page(study) == [
        *("First turn", "failed", "Further turn 1", "failed", "Further turn 2", "passed"),
        *("First turn", "failed", "Further turn 1", "failed"),  # the control's
    ]
    study.protocol(
        arms=arms | {"turns5": {"layer": "keep", "stop_check": {"command": "true", "turns": 5}}},
        control="turns1",
        tasks=[mined(kind).new["id"]],
    )
    assert "stop_check command changed" in study.run("run", "p", status=1).stderr


def test_a_pipeline_is_metered_as_one_trial_and_the_report_names_what_was_never_read(origin, study):
    told = "## Told\nThis sentence reaches the model at the start.\n"
    layer = {
        "AGENTS.md": told + "## Cut\nThe agent stops reading before this one.\n",
        "docs/AGENTS.md": "Nobody ever opens this file at all.\n",
    }
    write(study.path / "layer", layer)
    write(study.path, {"runners/api/agent.py": AGENT.replace(".read()\nmessages", f".read({len(told)})\nmessages")})
    steps = [{"prompt": "PLAN", "model": "large"}, {"prompt": "CODE {previous}"}]
    arms = {
        "with": {"layer": {"dir": "layer"}, "steps": steps},
        "broken": {"layer": "remove", "steps": [{"prompt": "OTHER"}, {"model": "unknown"}]},
        "without": {"layer": "remove", "prompt": "OTHER"},
    }
    rejected = (400, {"error": {"message": "No such model"}})
    with ModelServer(
        lambda r: [FIX] * ("CODE I made the change" in r.text), lambda r: rejected if r.model == "unknown" else None
    ) as server:
        study.gateway_runner("api", server, command=["python3", "/runner/agent.py"], files="api", api="openai")
        study.protocol(runner="api", model="m", arms=arms, tasks=[origin.new["id"]], retries={"attempts": 1})
        study.run("freeze", "p")
        assert "No such model" in study.run("run", "p", status=3).stderr
        assert study.kinds()["score"] == 2  # the broken arm's trial is pending, and not a loss
        server.fault = lambda request: None
        rows = {row["arm"]: row for row in study.finish()}
    sent = server.sent(lambda request: "PLAN" in request.text or "CODE" in request.text)
    assert {name: int(rows["with"][name]) for name in sent} == sent
    assert (rows["with"]["resolved"], rows["with"]["returned_models"]) == ("1", "large-snapshot;m-snapshot")
    assert "STATUS" not in study.artifact("with", "prompt.md")
    assert marks_on_the_page(study)[:7] == [
        *("Step 1 of 2", "Step 2 of 2"),
        *("Step 1 of 2", "Layer text arrived:", "Step 2 of 2", "Layer text arrived:", "Edit"),
    ]
    with (study.path / "analysis/p/layer.csv").open() as stream:
        parts = {
            (row["file"], row["section"]): (row["trials_reached"], row["median_bytes_seen"])
            for row in csv.DictReader(stream)
        }
    assert parts[("AGENTS.md", "Told")] == ("1", str(len(told)))
    assert parts[("AGENTS.md", "Cut")] == parts[("docs/AGENTS.md", "")] == ("0", "0")
    assert "docs/AGENTS.md" in (study.path / "analysis/p/report.html").read_text().partition("Never reached")[2]


@pytest.fixture(scope="module")
def sample(usable, tmp_path_factory):
    usable("auto")
    study = StudyFolder(create_sample_study(tmp_path_factory.mktemp("sample")).root)
    study.run("mine", "--limit", 1)
    return study


def test_the_example_of_parts(sample):
    *_, report = run_examples("arms.md", "Parts of a layer", sample.path)
    assert '"again": it is a copy of the control, and differed from it on 0 of 1 tasks' in report.stdout
    (trees,) = json.loads((sample.path / "protocols/parts.lock.json").read_text())["trees"].values()
    assert len(set(trees.values())) == 4
    assert trees["again"] == trees["whole"]


def test_the_example_of_leaving_one_out(sample):
    written, _ = run_examples("arms.md", "Leave one out", sample.path)
    assert "Before you finish" in written.stdout
    assert sample.json("freeze", "ablation-by-section")["trials"] == 3
    assert [arm["arm"] for arm in sample.json("leave-one-out", "ablation", "--by", "kind")["arms"]] == [
        "no-instructions",
        "no-skills",
    ]


def test_the_samples_check_stands_in_for_its_prose(sample):
    run_examples("arms.md", "A stop check", sample.path)
    check, prose = sample.trials("prose-or-check")
    assert (check["agent_runs"], check["flags"], prose["agent_runs"]) == ("2", "changed_tests;stop_check_fired", "1")
    assert check["resolved"] == prose["resolved"]


def test_the_example_of_a_pipeline(sample):
    run_examples("arms.md", "A pipeline", sample.path)
    assert [row["agent_runs"] for row in sample.trials("pipeline")] == ["3", "1"]
