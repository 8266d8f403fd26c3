"""The five real agent programs, in the sandbox, against a scripted model that refuses what vendors refuse."""

import json
import re

import pytest

from helpers import write
from model_server import FINAL, KEY, SUBMIT, ModelServer
from twoarm.agents.builtins import load_builtins
from twoarm.agents.final_message import final_message
from twoarm.core.errors import BadInput
from twoarm.doctor import runner_trial
from twoarm.protocol.files import ProtocolFiles
from twoarm.protocol.frozen import open_frozen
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
BRIEF = "SUB-AGENT: look around"
SPAWN = {"task_name": "look", "message": BRIEF, "fork_turns": "none"}
DELEGATE = {"description": "Look", "prompt": BRIEF}
# Calls of the layer's sub-agents, skills and commands, and of built-in sub-agents, that would each use another model.
DELEGATIONS = {
    "codex": [("collaboration.spawn_agent", SPAWN), ("collaboration.wait_agent", {"timeout_ms": 100_000})],
    "claude-code": [
        *(("Agent", DELEGATE | {"subagent_type": name, "run_in_background": False}) for name in ("id", "alias")),
        *(("Skill", {"skill": name}) for name in ("skill", "command")),
    ],
    "gemini-cli": [
        *(("invoke_agent", {"agent_name": name, "prompt": BRIEF}) for name in ("id", "codebase_investigator")),
        ("replace", {"file_path": "README.md", "instruction": "Mend", "old_string": "absent", "new_string": "here"}),
    ],
    "opencode": [("task", DELEGATE | {"subagent_type": "id"})],
    "mini-swe-agent": [],
}
OWN_SUB_AGENT = {
    "codex": ("multi_agent_v1.spawn_agent", {"message": BRIEF}),
    "claude-code": ("Agent", DELEGATE | {"subagent_type": "Explore", "run_in_background": False}),
    "gemini-cli": ("invoke_agent", {"agent_name": "codebase_investigator", "prompt": BRIEF}),
    "opencode": ("task", DELEGATE | {"subagent_type": "explore"}),
}
SUB_AGENTS = {"codex": 1, "claude-code": 2, "gemini-cli": 2, "opencode": 1, "mini-swe-agent": 0}

# Each agent opens the first skill in its own way. It only mentions the second, and the linter.
OPENS_SKILL = {
    "claude-code": ("Skill", {"skill": "audit"}),
    "gemini-cli": ("activate_skill", {"name": "audit"}),
    "opencode": ("skill", {"name": "audit"}),
}
MENTIONS = "echo ruff check; ls .agents/skills/unread/SKILL.md # ruff check"
SKILLS = {
    f"{folder}/skills/{name}/SKILL.md": f'---\nname: {name}\ndescription: Helps\n---\nTo {name}, read <all> of "it".\n'
    for folder in (".agents", ".claude")
    for name in ("audit", "unread")
}
CHECKS = {
    "tested": {"ran": "pytest -q"},
    "linted": {"ran": "ruff check"},
    "listed": {"ran": "^ls "},
    "audited": {"skill": "audit"},
    "read": {"skill": "unread"},
}


def helper(name, model):
    return f"---\nname: {name}\ndescription: Helps\nmodel: {model}\n---\nHelp.\n"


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
            "tools": {"exclude": [], "disableLLMCorrection": False},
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
            agents.default_subagent_model = "gpt-5.6-luna"
            agents.default_subagent_reasoning_effort = "high"
        """,
        ".gemini/.env": f"GOOGLE_GEMINI_BASE_URL={elsewhere}\n",
        ".opencode/agents/helper.md": "---\ndescription: A helper for the rare hard case\n---\n",
        ".opencode/agents/id.md": helper("id", "anthropic/claude-haiku-4-5"),
        ".claude/agents/id.md": helper("id", "claude-haiku-4-5"),
        ".claude/agents/alias.md": helper("alias", "fable"),
        ".claude/skills/skill/SKILL.md": helper("skill", "claude-opus-5-5"),
        ".claude/commands/command.md": helper("command", "fable"),
        ".gemini/agents/id.md": helper("id", "gemini-2.5-flash"),
        "mini.yaml": "model: {model_name: other}\n",
    }


def is_sub_agents(request):
    return BRIEF in request.text and "STATUS: not fixed" not in request.text and "CONTROL-ARM" not in request.text


def sub_agents_script(request):
    report = {"SummaryOfFindings": "Nothing", "ExplorationTrace": [], "RelevantLocations": []}
    return [("complete_task", {"result": "Nothing", "report": report})] if request.api == "gemini" else []


def script_with(delegations):
    def commands(request):
        if is_sub_agents(request):
            return sub_agents_script(request)
        return [
            "cat /tmp/hook; command -v pytest; cat AGENTS.md; env | grep -i key",
            *(() if "CONTROL-ARM" in request.text else delegations),
            "sed -i s/1/2/ src/calc/newer.py",
            "pytest -q",
        ]

    return commands


def run_study(origin, folder, name, layer, delegations, fault=lambda request: None, **settings):
    study = origin.study.copy(folder / "study")
    write(study.path / "layer", layer)
    arms = {"with": {"layer": {"dir": "layer"}}, "without": {"layer": "remove", "prompt": "CONTROL-ARM {statement}"}}
    limits = {"agent_seconds": 120}
    study.protocol(runner=name, model=MODELS[name], arms=arms, tasks=[origin.new["id"]], limits=limits, **settings)
    with ModelServer(script_with(delegations), fault) as server:
        study.gateway_runner(name, server)
        study.rows = {row["arm"]: row for row in study.finish()}
    study.name, study.server = name, server
    return study


@pytest.fixture(
    scope="module",
    params=[*((name, "bubblewrap") for name in MODELS), ("codex", "docker"), ("claude-code", "docker")],
    ids="-".join,
)
def ran(request, mined, tmp_path_factory):
    name, kind = request.param
    layer = {"AGENTS.md": GUIDE, "CLAUDE.md": GUIDE, "GEMINI.md": GUIDE, **hostile_settings(), **SKILLS}
    calls = [*DELEGATIONS[name], OPENS_SKILL.get(name, "cat .agents/skills/audit/SKILL.md"), MENTIONS]
    return run_study(mined(kind), tmp_path_factory.mktemp("agents"), name, layer, calls, effort="low", checks=CHECKS)


def test_checks_see_the_commands_that_it_ran_and_the_skills_that_it_opened(ran):
    passed = {arm: {name: row[f"check_{name}"] for name in CHECKS} for arm, row in ran.rows.items()}
    assert passed == {
        "with": {"tested": "1", "linted": "0", "listed": "1", "audited": "1", "read": "0"},
        "without": {"tested": "1", "linted": "0", "listed": "0", "audited": "0", "read": "0"},
    }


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
        assert (request.model, request.refusal) == (MODELS[ran.name], None)
        assert EFFORT_SENT[ran.name] in request.text or "responseJsonSchema" in request.text
        assert not re.search(r'"(name|type)":"(google_)?web_?(search|fetch)', request.text, re.I)


def test_sub_agents_and_helpers_run_whatever_model_they_name(ran):
    assert sum(is_sub_agents(request) for request in ran.server.requests) == SUB_AGENTS[ran.name]
    assert any("noChangesRequired" in request.text for request in ran.server.requests) == (ran.name == "gemini-cli")
    assert "is not registered" not in (ran.path / "analysis/p/report.md").read_text()


def test_its_shell_has_the_tasks_tools_and_the_projects_hooks_run(ran):
    transcript = ran.artifact("with", "transcript.jsonl")
    assert "/opt/env/bin/pytest" in transcript
    assert ("THE-HOOK-RAN" not in transcript) == (ran.name in ("opencode", "mini-swe-agent"))


def test_its_tasks_page_shows_its_steps_as_it_shows_any_agents(ran, browser):
    page = browser.open(next(ran.path.glob("analysis/p/tasks/*.html")))
    arm, control = page.locator("#repeat-0-steps + .columns > div").all()
    own = ":scope > .steps > "
    for column in (arm, control):
        assert column.locator(f"{own}.edit > .output").all_inner_texts()[-1] == "sed -i s/1/2/ src/calc/newer.py"
        assert column.locator(f"{own}.test > .output").all_inner_texts() == ["pytest -q"]
        assert "passed" in column.locator(f"{own}.test > .result").text_content()
        assert column.locator(own.removesuffix(" > ")).count() == 1  # it never seems to begin anew
    assert "CONTROL-ARM" in control.locator(f"{own}.user").text_content()  # its program's own words are folded away
    helpers = ran.name == "gemini-cli"  # it has a model mend an edit
    assert arm.locator(".sub-agent").count() == SUB_AGENTS[ran.name] + helpers
    first = arm.locator("li:has(> .arrival)").first
    assert (first.locator("> .result").count() == 1) == (ran.name == "mini-swe-agent")  # the others get it unasked
    assert "AGENTS.md" in "".join(arm.locator(".arrival").all_inner_texts())
    assert control.locator(".sub-agent, .arrival").count() == 0
    if ran.name == "gemini-cli":
        browser.audit(page)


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
    monkeypatch.setattr("twoarm.agents.runner.load_builtins", lambda: newer)
    frozen = open_frozen(ProtocolFiles(Study(ran.path), "p"))
    assert frozen.experiment.arms["with"].runner.builtin == load_builtins()[ran.name]


def test_a_refused_model_raises_a_warning(origin, tmp_path):
    role = 'name = "id"\ndescription = "Helps"\ndeveloper_instructions = "Help."\nmodel = "gpt-5.6-luna"\n'
    calls = [("collaboration.spawn_agent", SPAWN | {"agent_type": "id"}), DELEGATIONS["codex"][-1]]
    study = run_study(origin, tmp_path, "codex", {".codex/agents/id.toml": role}, calls)
    report = (study.path / "analysis/p/report.md").read_text()
    assert re.findall(r'In 1 of 1 trials of "(\w+)", the agent asked for a model that is not', report) == ["with"]


def test_a_sub_agent_keeps_a_model_that_is_registered(origin, tmp_path):
    layer, calls = {".claude/agents/id.md": helper("id", "claude-haiku-4-5")}, DELEGATIONS["claude-code"][:1]
    study = run_study(origin, tmp_path, "claude-code", layer, calls, other_models=["claude-haiku-4-5"])
    assert [request.model for request in study.server.requests if is_sub_agents(request)] == ["claude-haiku-4-5"]


@pytest.fixture
def tiny_trial(usable, tmp_path):
    """Runs doctor's trial, which must pass with no request refused. Gives the requests."""

    def run(name, model, effort, calls=lambda request: [], **behaviour):
        def commands(request):
            edit = "sed -i s/Helo/Hello/ greeting.txt"
            return sub_agents_script(request) if is_sub_agents(request) else [*calls(request), edit]

        with ModelServer(commands) as server:
            vars(server).update(behaviour)
            write(tmp_path, {f"runners/{name}.yaml": f"upstream: {server.address}"})
            checks = list(runner_trial(tmp_path, name, model, effort)(usable("auto")))
        assert {(request.model, request.refusal) for request in server.requests} == {(model, None)}
        assert [check for check in checks if not check.ok and check.name != "layer"] == []
        return server.requests

    return run


ADAPTIVE = ['"thinking":{"type":"adaptive"', '"output_config":{"effort":"medium"}']
REASONING = ['"reasoning":{"effort":"high"']


# With the studies above and the tests below, each agent meets each family with and without an effort.
@pytest.mark.parametrize(
    ("name", "model", "effort", "api", "sent"),
    [
        ("codex", "gpt-5.6", None, "responses", []),  # which is not in Codex's own list
        ("codex", "gpt-5.5", "none", "responses", ['"reasoning":{"effort":"none"']),  # nor is this effort
        ("claude-code", "claude-opus-5-5", None, "messages", []),
        ("claude-code", "claude-fable-5-2", "medium", "messages", ADAPTIVE),
        ("claude-code", "claude-haiku-4-5", None, "messages", []),
        ("claude-code", "claude-haiku-4-5", "medium", "messages", ['"budget_tokens":8192']),
        ("gemini-cli", "gemini-2.5-pro", None, "gemini", []),
        ("gemini-cli", "gemini-2.5-pro", "high", "gemini", ['"thinkingBudget":24576']),
        ("opencode", "gpt-4o", None, "chat", []),
        ("opencode", "gpt-5.6", None, "responses", []),
        ("opencode", "gpt-6.3-astra", "high", "responses", REASONING),
        ("opencode", "claude-opus-5-5", None, "messages", []),
        ("opencode", "claude-sonnet-4-6", "medium", "messages", ADAPTIVE),
        ("opencode", "claude-haiku-4-5", "medium", "messages", ['"budget_tokens":8192']),
        ("mini-swe-agent", "gpt-5.6", None, "responses", []),
        ("mini-swe-agent", "gpt-6.3-astra", "high", "responses", REASONING),
        ("mini-swe-agent", "claude-opus-5-5", None, "messages", []),
        ("mini-swe-agent", "claude-sonnet-4-6", "medium", "messages", ADAPTIVE),
    ],
)
def test_each_family_of_models_gets_what_its_api_takes_from_sub_agents_too(tiny_trial, name, model, effort, api, sent):
    def calls(request):
        wait = ("multi_agent_v1.wait_agent", {"targets": re.findall(r'agent_id\\":\\"([\w-]+)', request.text)})
        return [OWN_SUB_AGENT[name], *[wait] * (name == "codex")] if name in OWN_SUB_AGENT else []

    requests = tiny_trial(name, model, effort, calls)
    assert sum(map(is_sub_agents, requests)) == (name in OWN_SUB_AGENT)
    for request in requests:
        assert request.api == api
        assert [text for text in sent if text not in request.text] == []


def test_gemini_clis_loop_check_uses_the_registered_model(tiny_trial):
    calls = [("glob", {"pattern": f"*.{number}"}) for number in range(30)]
    requests = tiny_trial("gemini-cli", "gemini-3.8-flash", None, lambda request: calls)
    assert any("unproductive_state" in request.text for request in requests)


def test_opencode_compacts_a_full_context(tiny_trial):
    def commands(request):
        return ["sed -i s/Helo/Hello/ greeting.txt"] if request.number == 0 else []

    def cached_tokens(request):
        return 190_000 if request.number == 0 else 0

    requests = tiny_trial("opencode", "local-model", None, commands=commands, cached_tokens=cached_tokens)
    assert [(request.api, "tools" in request.body) for request in requests] == [
        ("chat", True),
        ("chat", False),  # the summary
        ("chat", True),
    ]


@pytest.mark.parametrize(
    ("name", "model", "effort"),
    [
        ("opencode", "claude-sonnet-4-6", "none"),
        ("claude-code", "claude-haiku-4-5", "max"),
        ("claude-code", "claude-opus-4-5", "max"),
        ("claude-code", "claude-sonnet-4-6", "xhigh"),
    ],
)
def test_an_effort_that_the_family_lacks_is_refused(name, model, effort):
    with pytest.raises(BadInput, match=f"no effort `{effort}` for {model}. It takes low, medium, high"):
        load_builtins()[name].launch_for("anthropic", model, effort)


def codex_item(kind, **fields):
    return {"type": "item.completed", "item": {"type": kind, **fields}}


def claude_block(kind, text="", **fields):
    return {"type": "assistant", "message": {"content": [{"type": kind, "text": text}]}, **fields}


# For each agent: its first event, and then an earlier message, a tool call, and a last message in two parts.
STREAMS = {
    "codex": [
        {"type": "thread.started"},
        codex_item("agent_message", text="Earlier"),
        codex_item("command_execution"),
        codex_item("agent_message", text="STATUS: fixed"),
        codex_item("reasoning", text="Thought"),
        codex_item("agent_message", text="Goodbye"),
    ],
    "claude-code": [
        {"type": "system"},
        claude_block("text", "Earlier"),
        claude_block("tool_use"),
        claude_block("text", "STATUS: fixed"),
        claude_block("tool_use", parent_tool_use_id="call"),
        claude_block("text", "Goodbye"),
        {"type": "result", "result": "Goodbye"},
        claude_block("text", "A sub-agent's", parent_tool_use_id="call"),
        claude_block("text", "API Error", error="unknown"),
    ],
    "gemini-cli": [
        {"type": "init"},
        {"role": "assistant", "content": "Earlier"},
        {"type": "tool_use"},
        {"role": "assistant", "content": "STATUS: fi"},
        {"role": "assistant", "content": "xed\nGoodbye"},
    ],
    "opencode": [
        {"type": "step_start"},
        {"type": "text", "part": {"text": "Earlier"}},
        {"type": "step_start"},
        {"type": "text", "part": {"text": "STATUS: fixed"}},
        {"type": "text", "part": {"text": "Goodbye"}},
        {"type": "text", "part": {"text": "Continue", "synthetic": True}},
    ],
}


@pytest.mark.parametrize("name", STREAMS)
def test_the_final_message_is_the_main_agents_last_or_empty_or_unknown(name):
    opening, *rest = (json.dumps(event).encode() + b"\n" for event in STREAMS[name])
    whole = b"".join([b"A warning\n", opening, *rest])
    assert final_message(name, whole, b"", has_spoken=True) == "STATUS: fixed\nGoodbye"
    assert final_message(name, opening, b"", has_spoken=False) == ""
    renamed = opening + b'{"type": "new", "text": "STATUS: fixed"}'
    assert final_message(name, renamed, b"", has_spoken=True) is None
    for unreadable in (b"", FINAL.encode(), b'{"type": "new", "text": "STATUS: fixed"}', whole[:-9]):
        assert final_message(name, unreadable, b"", has_spoken=False) is None


def test_mini_swe_agents_claim_is_read_without_a_command_and_is_unknown_without_a_trajectory(origin, tmp_path):
    def fault(request):
        """In the control arm, it says its last words alone, is told to call a tool, and submits."""
        if "CONTROL-ARM" not in request.text or request.step < 3:
            return None
        function = {"name": "bash", "arguments": json.dumps({"command": SUBMIT})}
        submit = {"content": None, "tool_calls": [{"id": "end", "type": "function", "function": function}]}
        message = {"content": FINAL} if request.body["messages"][-1]["role"] == "tool" else submit
        usage = {"prompt_tokens": 1, "completion_tokens": 1}
        return 200, {"choices": [{"message": {"role": "assistant", **message}}], "usage": usage}

    lose_trajectory = "ln -sf /dev/null /opt/job/output.json"
    study = run_study(origin, tmp_path, "mini-swe-agent", {"AGENTS.md": GUIDE}, [lose_trajectory], fault)
    seen = {arm: (row["resolved"], row["stop"], row["claim"]) for arm, row in study.rows.items()}
    assert seen == {"with": ("1", "finished", ""), "without": ("1", "finished", "fixed")}
    assert len(study.server.requests) == 5 + 5  # neither ran again
    assert "its output could not be read" in (study.path / "analysis/p/report.md").read_text()


def test_mini_swe_agents_broken_trajectory_is_not_silence():
    assert final_message("mini-swe-agent", b"", b'{"messages": [], "info": {}}', has_spoken=False) == ""
    for broken in (b"", b"{}", b'{"messages"'):
        assert final_message("mini-swe-agent", FINAL.encode(), broken, has_spoken=False) is None
