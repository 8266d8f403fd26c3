"""`tasks draft`, against the scripted model."""

import re

import pytest

from helpers import write
from model_server import KEY, ModelServer
from reviewed import FIX_LINE, MARKUP, QUOTING, page_data, statement_path
from small_agent import AGENT, PRICES
from twoarm.review.draft_prompt import Reply, read_reply

REPORT = "The value is one\n\nI read the value and got one. It should be two, as it is everywhere else."


def replying(request, report=REPORT, judgement="They check only the value.\nANSWER: yes"):
    code = re.search(r"BEGIN REPORT (\w+)", request.text)[1]
    return f"BEGIN REPORT {code}\n{report}\nEND REPORT {code}\n\n{judgement}"


def connected(study, server):
    write(study.path, {"runners/api/agent.py": AGENT})
    study.gateway_runner("api", server, command=["python3", "/runner/agent.py"], files="api", api="openai")
    return lambda *more, **options: study.run("tasks", "draft", "--runner", "api", "-j", 1, *more, **options)


def test_a_real_agent_drafts_a_statement_that_is_marked_everywhere_and_lasts(study, ids):
    with ModelServer(lambda request: ["ls -A; env"]) as server:
        server.final = lambda request: replying(request, judgement=f"They pin {MARKUP}.\n**ANSWER: no**")
        study.gateway_runner("codex", server)
        result = study.run("tasks", "draft", ids.first, "--runner", "codex", "--model", "gpt-6.3-astra")
    assert "towards the limit of 10" in result.stderr
    assert "tests of 1 task can fail a right fix" in result.stdout
    told = server.requests[-1].text
    assert all(text in told for text in (FIX_LINE, "testcase name='first'", "everybody expects", "TWOARM_PROMPT_FILE"))
    assert not any(text in told for text in ("MARKER-OF-THE-LAYER", KEY))
    first = page_data(study)["tasks"][0]
    assert (first["id"], first["doubts"], first["statement"]) == (ids.first, ["judged unfair"], REPORT)

    study.run("mine")
    task = study.json("tasks", ids.first)
    assert (task["statement"], task["flags"], task["draft"]["model"]) == (REPORT, [], "gpt-6.3-astra")
    assert task["statement_source"].endswith("+model")
    assert "everybody expects" in task["original"]
    study.protocol(tasks=[ids.first])
    assert "Validating again" not in study.run("freeze", "p").stderr
    assert study.lock()["tasks"][ids.first]["statement_source"] == task["statement_source"]
    study.run("run", "p")
    study.run("report", "p")
    assert "1 written by a model" in (study.path / "analysis/p/report.md").read_text()


def test_drafting_stops_at_the_limit_continues_and_never_pays_twice(study, ids):
    def final(request):
        if "first.sh" in request.text:
            return "I would rather not."
        return replying(request, QUOTING if "second.sh" in request.text else REPORT)

    is_down, mined = True, statement_path(study, ids.second).read_text()
    study.protocol(prices=PRICES)
    with ModelServer(fault=lambda request: (401, {"error": {"message": "Bad key"}}) if is_down else None) as server:
        server.final, draft = final, connected(study, server)
        assert "--model" in draft(status=2).stderr
        assert "above 0" in draft("--model", "m", "--spend", "nan", status=2).stderr
        assert "continues with 3 tasks" in draft("--model", "m", status=3).stderr
        is_down = False
        server.requests.clear()
        for _ in range(2):  # the limit is for all of the study's drafts
            assert "Raise it with --spend" in draft("--model", "m", "--spend", 0.05, status=3).stderr
            assert len(server.requests) == 1
        # As if it had been killed just before its last write.
        next(study.path.glob(f"tasks/{ids.last}/drafts/*/draft.json")).unlink()
        said = draft("--model", "m").stdout
        assert "Drafted 1 statement" in said
        assert f"{ids.second} keeps its statement. The draft fails statement_quotes_fix" in said
        assert "holds no report" in said
        assert "Passed over 3 tasks" in draft("--model", "m").stdout
        assert "Drafted 0" in draft("--model", "m", ids.last).stdout
        assert len(server.requests) == 3
    assert [statement_path(study, task).read_text() for task in (ids.last, ids.second)] == [f"{REPORT}\n", mined]
    assert study.json("tasks", ids.second)["status"] == "accepted"


def test_a_report_is_kept_even_if_the_limit_then_stops_its_agent(study, ids):
    study.protocol(prices=PRICES)
    with ModelServer() as server:
        server.final, draft = replying, connected(study, server)
        # This agent never takes an answer for the last.
        write(study.path, {"runners/api/agent.py": AGENT.replace("or exit(", "or [] and exit(")})  # it asks on and on
        draft("--model", "m", "--spend", 0.05, ids.last, status=3)
        assert "Drafted 1" in draft("--model", "m", "--spend", 0.05, ids.last).stdout
    assert len(server.requests) == 1


def test_a_draft_replaces_neither_an_edit_nor_a_frozen_statement(study, ids):
    def final(request):
        statement_path(study, ids.last).write_text("Written while the model was at work")
        return replying(request)

    study.protocol(tasks=[ids.first])
    lock = study.json("freeze", "p")["sha256"]
    statement_path(study, ids.second).write_text("Mine")
    with ModelServer() as server:
        server.final, draft = final, connected(study, server)
        for task, why in {ids.first: "frozen protocol", ids.second: "you have edited", ids.large: "too_large"}.items():
            assert why in draft("--model", "m", ids.last, task, status=1).stderr
        assert "edited or frozen meanwhile" in draft("--model", "m").stdout
    assert len(server.requests) == 1
    texts = [statement_path(study, task).read_text() for task in (ids.second, ids.last)]
    assert texts == ["Mine", "Written while the model was at work"]
    assert study.json("freeze", "p")["sha256"] == lock


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        ("Well.\r\n**BEGIN REPORT c0**\r\nA\r\nEND REPORT c0\r\nFine.\r\nANSWER: yes", Reply("A", True, "Fine.")),
        ("```\nBEGIN REPORT c0\nA\nEND REPORT c0\n```\nPinned.\nAnswer: No", Reply("A", False, "Pinned.")),
        ("BEGIN REPORT c0\nA\nEND REPORT c0\nBEGIN REPORT c0\nB\x1b\nEND REPORT c0", Reply("B\ufffd")),
        ("BEGIN REPORT c0\nA\nEND REPORT 11\nANSWER: yes\nEND REPORT c0", Reply("A\nEND REPORT 11\nANSWER: yes")),
        ("BEGIN REPORT 11\nQuoted from the repository\nEND REPORT 11\nANSWER: yes", Reply()),
        ("BEGIN REPORT c0\nCut short", Reply()),
        (f"BEGIN REPORT c0\n{'endless ' * 2000}\nEND REPORT c0", Reply()),
    ],
    ids=range(7),
)
def test_only_what_is_marked_with_the_code_is_the_models_own(text, reply):
    assert read_reply(text, "c0") == reply
