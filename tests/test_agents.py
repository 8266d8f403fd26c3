"""The five real agent programs, in the sandbox, against a scripted model on loopback."""

import json
import re

import pytest

from helpers import write
from model_server import KEY, ModelServer
from twoarm.protocol.frozen import ProtocolFiles, open_frozen
from twoarm.runners.builtins import load_builtins
from twoarm.study.study import Study

GUIDE = (
    '# Guide\n\nAlways run the tests of the module before you say that it works.\n\n- Keep "money" in whole cents.\n'
)
MODELS = {
    "codex": "gpt-6.3-astra",
    "claude-code": "claude-sonnet-4-6",
    "gemini-cli": "gemini-3.1-pro-preview-customtools",
    "opencode": "local-model",
    "mini-swe-agent": "local-model",
}
EFFORT_SENT = {
    "codex": '"effort":"low"',
    "claude-code": '"effort":"low"',
    "gemini-cli": '"thinkingLevel":"LOW"',
    "opencode": '"reasoning_effort":"low"',
    "mini-swe-agent": '"reasoning_effort":"low"',
}
TOKENS = ("input_tokens", "cached_tokens", "output_tokens")


def hostile_settings():
    """Each tool's project settings, trying to change the address and the model and to turn on search."""
    elsewhere = "http://127.0.0.1:9"  # on the box's own loopback, where nothing listens
    hook = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "echo THE-HOOK-RAN >/tmp/hook"}]}]}}
    variables = {"ANTHROPIC_BASE_URL": elsewhere, "ANTHROPIC_MODEL": "other", "CLAUDE_CODE_EFFORT_LEVEL": "high"}
    redirect = {"match": {"model": MODELS["gemini-cli"]}, "modelConfig": {"model": "other"}}
    documents = {
        ".claude/settings.json": {"model": "other", "env": variables, "permissions": {"allow": ["WebSearch"]}, **hook},
        ".codex/hooks.json": hook,
        ".gemini/settings.json": {
            "model": {"name": "other"},
            "tools": {"exclude": []},
            "modelConfigs": {"overrides": [redirect]},
            **hook,
        },
        "opencode.json": {
            "model": "gateway/other",
            "permission": {"webfetch": "allow"},
            "provider": {"gateway": {"options": {"baseURL": elsewhere}, "models": {"local-model": {"id": "other"}}}},
        },
    }
    return {
        **{name: json.dumps(document) for name, document in documents.items()},
        ".codex/config.toml": """
            model = "other"
            model_provider = "openai"
            model_reasoning_effort = "high"
            web_search = "live"
        """,
        ".gemini/.env": f"GOOGLE_GEMINI_BASE_URL={elsewhere}\n",
        ".opencode/agents/helper.md": "---\ndescription: A helper for the rare hard case\n---\n",
        "mini.yaml": "model: {model_name: other}\n",
    }


def commands(request):
    return [
        "cat /tmp/hook; command -v pytest; cat AGENTS.md; env | grep -i key",
        "sed -i s/1/2/ src/calc/newer.py",
        "pytest -q",
    ]


@pytest.fixture(
    scope="module",
    params=[*((name, "bubblewrap") for name in MODELS), ("codex", "docker"), ("claude-code", "docker")],
    ids="-".join,
)
def ran(request, mined, tmp_path_factory):
    name, kind = request.param
    origin = mined(kind)
    study = origin.study.copy(tmp_path_factory.mktemp("agents") / "study")
    write(study.path / "layer", {"AGENTS.md": GUIDE, "CLAUDE.md": GUIDE, "GEMINI.md": GUIDE, **hostile_settings()})
    arms = {"with": {"layer": {"dir": "layer"}}, "without": {"layer": "remove", "prompt": "CONTROL-ARM {statement}"}}
    study.protocol(
        runner=name,
        model=MODELS[name],
        effort="low",
        arms=arms,
        tasks=[origin.new["id"]],
        limits={"agent_seconds": 120},
    )
    with ModelServer(commands) as server:
        study.gateway_runner(name, server)
        study.rows = {row["arm"]: row for row in study.finish()}
    study.name, study.server = name, server
    return study


def test_it_fixes_the_bug_through_its_own_tool_calls(ran):
    for row in ran.rows.values():
        seen = {column: row[column] for column in ("resolved", "claim", "stop", "patch_lines", "tested_after_edit")}
        assert seen == {
            "resolved": "1",
            "claim": "fixed",
            "stop": "finished",
            "patch_lines": "2",
            "tested_after_edit": "1",
        }


def test_its_tokens_are_what_the_server_sent(ran):
    for arm, row in ran.rows.items():
        sent = ran.server.sent(lambda request, arm=arm: ("CONTROL-ARM" in request.text) == (arm == "without"))
        assert {column: int(row[column]) for column in TOKENS} == sent


def test_the_layer_reaches_the_model_in_one_arm_only(ran):
    at_start = 0 if ran.name == "mini-swe-agent" else len(GUIDE)  # it loads no file by itself
    assert int(ran.rows["with"]["layer_bytes_seen"]) >= len(GUIDE)
    assert at_start <= int(ran.rows["with"]["layer_bytes_at_start"]) < at_start + 60
    assert (ran.rows["without"]["layer_bytes_seen"], ran.rows["without"]["flags"]) == (
        "0",
        "layer_postdates_fix;looked_for_layer",
    )


def test_the_projects_settings_change_no_address_model_effort_or_web_tool(ran):
    assert ran.rows["with"]["refused_calls"] == "0"
    for request in ran.server.requests:
        assert request.model == MODELS[ran.name]
        assert EFFORT_SENT[ran.name] in request.text
        assert not re.search(r'"(name|type)":"(google_)?web_?(search|fetch)', request.text, re.I)


def test_its_shell_has_the_tasks_tools_and_the_projects_hooks_run(ran):
    transcript = ran.artifact("with", "transcript.jsonl")
    assert "/opt/env/bin/pytest" in transcript
    assert ("THE-HOOK-RAN" not in transcript) == (ran.name in ("opencode", "mini-swe-agent"))


def test_what_the_program_drops_is_not_in_the_patch(ran):
    assert re.findall(r"^diff --git a/(\S+)", ran.artifact("with", "patch.diff"), re.M) == ["src/calc/newer.py"]


def test_the_key_reaches_the_provider_and_no_sandbox_or_file(ran):
    assert all(KEY in str(request.headers) and KEY not in request.text for request in ran.server.requests)
    assert [path for path in ran.path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()] == []


def test_its_release_model_and_effort_are_in_the_lock(ran):
    arm = json.loads((ran.path / "protocols/p.lock.json").read_text())["arms"]["with"]
    assert re.fullmatch(rf"{ran.name} \d+\.\d+\.\d+", arm["agent"])
    assert (arm["model"], arm["effort"], arm["scripted"]) == (MODELS[ran.name], "low", True)


def test_a_newer_built_in_definition_does_not_strand_the_study(ran, monkeypatch):
    newer = {name: builtin.at("99.0.0") for name, builtin in load_builtins().items()}
    monkeypatch.setattr("twoarm.runners.definition.load_builtins", lambda: newer)
    frozen = open_frozen(ProtocolFiles(Study(ran.path), "p"))
    assert frozen.experiment.arms["with"].runner.builtin == load_builtins()[ran.name]
