"""Runners and their endpoints: addresses, headers, tokens and secrecy. Every service here is a mock on loopback."""

import json
import os
import re
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier
from urllib.parse import quote

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import sleepers, unique_duration, wait_until, write
from model_server import KEY, ModelServer
from small_agent import AGENT, FIX
from twoarm.agents.gateway import credentials
from twoarm.agents.gateway.credentials import NoCredential, scrubbed
from twoarm.agents.gateway.policy import check
from twoarm.agents.runner import load_runner
from twoarm.core.errors import BadInput
from twoarm.doctor import runner_trial

EXAMPLES = Path(__file__).parents[2] / "examples/runners"
BEARER, VERTEX = {"authorization": f"Bearer {KEY}"}, "projects/my-project/locations/global/publishers"
# For each example: a model, and the path and headers that the service documents for it.
SERVICES = {
    "azure": ("gpt-5.5", "/openai/responses?api-version=2025-04-01-preview", BEARER),
    "azure-key": ("gpt-5.5", "/openai/v1/responses", {"api-key": KEY}),
    "bedrock": (
        "anthropic.claude-sonnet-4-6",
        "/anthropic/v1/messages?beta=true",
        BEARER | {"anthropic-version": "2023-06-01"},
    ),
    "vertex-claude": (
        "claude-sonnet-4-5@20250929",
        f"/v1/{VERTEX}/anthropic/models/claude-sonnet-4-5@20250929:streamRawPredict",
        BEARER,
    ),
    "vertex-gemini": (
        "gemini-2.5-pro",
        f"/v1beta1/{VERTEX}/google/models/gemini-2.5-pro:streamGenerateContent?alt=sse",
        BEARER,
    ),
    "openrouter": ("qwen/qwen3-coder", "/api/v1/chat/completions", BEARER | {"x-title": "twoarm"}),
    "litellm": ("claude-sonnet-4-6", "/v1/messages?beta=true", BEARER | {"x-litellm-tags": "twoarm,payments"}),
}


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.iterdir()))
def test_each_example_takes_its_real_agent_to_a_mock_of_its_service(name, usable, tmp_path, monkeypatch):
    model, path, headers = SERVICES[name]
    for program in "az", "gcloud":
        write(tmp_path, {f"bin/{program}": f"#!/bin/sh\necho {KEY}\n"})
        (tmp_path / "bin" / program).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("TEAM", "payments")
    for variable in "AZURE_OPENAI_API_KEY", "AWS_BEARER_TOKEN_BEDROCK", "OPENROUTER_API_KEY", "LITELLM_API_KEY":
        monkeypatch.setenv(variable, KEY)
    with ModelServer(lambda request: ["echo Hello >greeting.txt"]) as server:
        text = (EXAMPLES / f"{name}.yaml").read_text()
        text, moved = re.subn(r"(?m)^upstream: https://[^/\n]+", f"upstream: {server.address}", text)
        assert moved == 1
        write(tmp_path, {f"runners/{name}.yaml": text})
        checks = {each.name: each for each in runner_trial(tmp_path, name, model, None)(usable("auto"))}
    assert {"model", "tokens", "runner", "edit", "claim"} <= {key for key in checks if checks[key].ok}, checks
    for request in server.requests:
        assert request.path == path
        assert {key: request.headers[key] for key in headers} == headers
        assert sum(KEY in value for value in request.headers.values()) == 1
        assert request.body.get("model") == (None if "vertex" in name else model)
        assert request.body.get("anthropic_version") == ("vertex-2023-10-16" if name == "vertex-claude" else None)


CALLS = {
    "anthropic": ("/v1/messages", {"model": "m", "messages": []}),
    "openai": ("/v1/chat/completions", {"model": "m", "messages": []}),
    "gemini": ("/v1beta/models/m:generateContent", {}),
}
HOST = "http://127.0.0.1:1"  # requests to it are built, and never sent
CLIENT = httpx.Client(trust_env=False)


def upstream_of(folder, api="anthropic", **settings):
    write(folder, {"a.yaml": json.dumps({"command": ["sh"], "api": api, "upstream": HOST, **settings})})
    return load_runner(folder, "a", None).upstream()


def built(upstream, target=None, headers=(), **body):
    path, usual = CALLS[upstream.api]
    request = check(upstream.api, (), "POST", target or path, dict(headers), json.dumps(usual | body).encode())
    return upstream.build(CLIENT, request)


@pytest.mark.parametrize(
    ("api", "given", "sent"),
    [
        ("anthropic", "/v1/account/gateway/anthropic", "/v1/account/gateway/anthropic/v1/messages"),
        ("anthropic", "/api/v2/cortex/v1/", "/api/v2/cortex/v1/messages"),
        ("anthropic", "/v1/team/messages", "/v1/team/messages"),
        ("anthropic", f"/v1/{VERTEX}/anthropic/models", f"/v1/{VERTEX}/anthropic/models/m:rawPredict"),
        ("gemini", "/v1/account/gateway/studio", "/v1/account/gateway/studio/v1beta/models/m:generateContent"),
        ("gemini", "/v1/publishers/google", "/v1/publishers/google/models/m:generateContent"),
        ("gemini", "/v1", "/v1/models/m:generateContent"),
        ("openai", "/v1beta/openai/", "/v1beta/openai/chat/completions"),
        ("openai", "/v1/account/gateway/openai", "/v1/account/gateway/openai/chat/completions"),
        ("openai", "/openai", "/openai/v1/chat/completions"),
        ("openai", "/v1/chat/completions", "/v1/chat/completions"),
        ("openai", "/team/responses", "/team/chat/completions"),
    ],
)
def test_an_address_is_completed_as_its_service_expects(tmp_path, api, given, sent):
    assert built(upstream_of(tmp_path, api, upstream=HOST + given)).url == HOST + sent


@pytest.mark.parametrize(
    ("api", "target"),
    [
        ("anthropic", "/v1/messages/count_tokens"),
        ("openai", "/v1/responses/compact"),
        ("openai", "/v1/chat/completions"),
        ("gemini", "/v1beta/models/m:streamGenerateContent?alt=sse"),
    ],
)
def test_a_greeting_is_a_whole_call_to_the_same_model(tmp_path, api, target):
    greeting = check(api, (), "POST", target, {}, b'{"model": "m", "messages": [], "stream": true}').greeting()
    with ModelServer() as server:
        response = CLIENT.send(upstream_of(tmp_path, api, upstream=server.address).build(CLIENT, greeting))
    reply = greeting.dialect.reply()
    reply.take(response.json())
    assert (reply.is_complete, reply.model, greeting.inputs[-1].text) == (True, "m-snapshot", "Say OK.")


def test_an_azure_deployment_has_its_version_in_the_query(tmp_path):
    address, query = f"{HOST}/openai/deployments/d", {"api-version": "2024-10-21"}
    request = built(upstream_of(tmp_path, "openai", upstream=address, query=query))
    assert request.url == f"{address}/chat/completions?api-version=2024-10-21"


def test_vertex_counts_tokens_by_its_own_path_and_a_model_cannot_leave_the_path(tmp_path):
    upstream = upstream_of(tmp_path, upstream=f"{HOST}/v1/{VERTEX}/anthropic")
    counting = built(upstream, "/v1/messages/count_tokens?beta=true")
    assert counting.url == f"{upstream.address}/models/count-tokens:rawPredict"
    assert json.loads(counting.content)["model"] == "m"
    assert built(upstream, model="../x?y").url == f"{upstream.address}/models/..%2Fx%3Fy:rawPredict"


def test_the_runners_headers_outrank_the_agents_and_an_empty_one_is_left_out(tmp_path, monkeypatch):
    monkeypatch.setenv("PROXY_TOKEN", "a&b=c d")
    headers = {"User-Agent": "$$5", "anthropic-beta": None, "Authorization": "Bearer ${PROXY_TOKEN}"}
    upstream = upstream_of(tmp_path, headers=headers, query={"code": "$PROXY_TOKEN"})
    request = built(upstream, "/v1/messages?beta=true", {"user-agent": "agent", "anthropic-beta": "b"})
    assert [request.headers.get(name) for name in headers] == ["$5", None, "Bearer a&b=c d"]
    assert dict(request.url.params) == {"beta": "true", "code": "a&b=c d"}


def test_a_vendors_usual_key_is_not_wanted_beside_another_credential(tmp_path, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    assert upstream_of(tmp_path, upstream=None, headers={"Authorization": "Bearer $TEST_MODEL_KEY"}).key is None
    assert upstream_of(tmp_path, upstream=None, key_command="echo from-a-vault").key_header == "x-api-key"


SECRET = "hunter2-hunter2"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (f"headers: {{Authorization: Bearer {SECRET}}}", "`headers.Authorization` looks like a secret"),
        (f"headers: {{Ocp-Apim-Subscription-Key: {SECRET}}}", "looks like a secret"),
        (f"headers: {{X-Team: sk-{SECRET}}}", "looks like a secret"),
        (f"headers: {{X-Team: {'hunter2' * 5}}}", "looks like a secret"),
        (f"headers: {{Authorization Bearer {SECRET}}}", "`Name: value`"),
        (f"headers: 'Authorization: Bearer {SECRET}'", "expected keys and values"),
        (f'headers: {{X-Team: "a\\r\\nX-Other: {SECRET}"}}', "one line"),
        ("headers: {X-Team: $NOT_THERE}", "the value of `X-Team` in the variable NOT_THERE, which is not set"),
        ("headers: {Content-Length: 1}", "which the gateway sets"),
        ("headers: {x-api-key: $TEST_MODEL_KEY}\nkey_env: TEST_MODEL_KEY", "Keep one"),
        (f"query: {{key: {SECRET}}}", "`query.key` looks like a secret"),
        (f"upstream: {HOST}/v1?key={SECRET}", "`query:"),
        (f"upstream: http://me:{SECRET}@127.0.0.1:1", "cannot hold a password"),
        (f"upstream: http://me:{SECRET}/@127.0.0.1:1", "should be an address"),
        (f"upstream: {HOST}/sk-{SECRET}/v1", "cannot hold a password"),
        (f"key_command: echo sk-{SECRET}", "holds a key itself"),
        ("key_command: echo a\nkey_env: A", "Keep one"),
        ("key_header: bearer", "Authorization for a bearer token"),
        (f"key_header: Bearer {SECRET}", "a header's name"),
        (f"api_key: {SECRET}", "unknown key"),
        (f"key_command: echo {SECRET}; echo {SECRET} >&2; exit 4", "ended with status 4"),
        (f"key_command: echo token {SECRET}", "the token alone, and printed more"),
        ("key_command: 'true'", "printed nothing"),
        ("key_command: [no-such-program]", "could not start"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_printed(tmp_path, monkeypatch, lines, message):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    write(tmp_path, {"a.yaml": f"command: [sh]\napi: anthropic\n{lines}"})
    with pytest.raises(BadInput, match=message) as raised:
        load_runner(tmp_path, "a", None).upstream()
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@given(st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=8))
def test_a_secret_is_scrubbed_however_it_is_quoted(secret):
    in_json = json.dumps(secret)[1:-1]
    escaped = "".join(letter if letter.isalnum() else f"\\u{ord(letter):04X}" for letter in secret)
    for form in secret, in_json, json.dumps(in_json)[1:-1], in_json.replace("/", "\\/"), escaped, quote(secret):
        assert re.fullmatch(rb" \[key\](25|u005C)? ", scrubbed(f" {form} ".encode(), [secret]))


def test_an_error_loses_every_value_from_the_host_and_an_answer_only_the_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("TEAM", "team-pay")
    monkeypatch.setenv("OTHER", SECRET)
    upstream = upstream_of(tmp_path, headers={"X-Team": "$TEAM", "X-Auth": "$OTHER"}, key_env="TEST_MODEL_KEY")
    echo = f"team-pay {SECRET} {KEY}".encode()
    assert upstream.without_key(echo) == b"[key] [key] [key]"
    assert upstream.answer_without_key(echo) == b"team-pay [key] [key]"
    assert not re.search(f"team-pay|{SECRET}|{KEY}", repr(upstream))
    monkeypatch.setenv("OTHER", "anything")
    assert upstream_of(tmp_path, key_env="OTHER").answer_without_key(b"Not anything") == b"Not anything"


def test_an_amendment_pins_an_agent_that_the_frozen_release_lacked(study):
    study.run("freeze", "p")
    pins = json.loads((study.path / "protocols/p.private.json").read_text())
    del pins["builtins"]["codex"]
    write(study.path, {"protocols/p.private.json": json.dumps(pins)})
    study.protocol(runner="codex", model="m")
    assert "frozen before twoarm had codex" in study.run("run", "p", status=1).stderr
    study.run("amend", "p", "--reason", "A newer agent")
    assert "codex" in json.loads((study.path / "protocols/p-v2.private.json").read_text())["builtins"]


def minting(folder):
    """A command that prints a new token each time, and fails while the file `broken` exists."""
    return f"cd '{folder}'; echo >>runs; [ ! -e broken ] && echo short-lived-$(grep -c '' runs)."


def token_in(request):
    return request.headers["authorization"].removeprefix("Bearer short-lived-")


def test_threads_and_attempts_share_one_token_and_one_renewal(tmp_path):
    upstreams, together = [upstream_of(tmp_path, key_command=minting(tmp_path)) for _ in range(8)], Barrier(8)

    def refused_once(upstream):
        first = built(upstream)
        together.wait()
        return token_in(first), upstream.renew_key(first), token_in(built(upstream))

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(refused_once, upstreams)) == {("1.", True, "2.")}
    assert upstreams[0].without_key(b"short-lived-1. short-lived-2.") == b"[key] [key]"


def test_a_token_is_renewed_with_age_and_serves_on_while_the_command_fails(tmp_path):
    upstream = upstream_of(tmp_path, key_command=minting(tmp_path), key_seconds=1)
    wait_until(lambda: token_in(built(upstream)) != "1.")
    write(tmp_path, {"broken": ""})
    runs, last = (tmp_path / "runs").read_text(), token_in(built(upstream))
    wait_until(lambda: built(upstream) and (tmp_path / "runs").read_text() != runs)
    assert token_in(request := built(upstream)) == last
    assert upstream.renew_key(request)
    with pytest.raises(NoCredential, match="status 1"):
        built(upstream)
    (tmp_path / "broken").unlink()
    assert token_in(built(upstream)) != last


@pytest.mark.parametrize("settings", [{"key_command": ["echo", "always-the-same"]}, {"key_env": "TEST_MODEL_KEY"}])
def test_the_same_key_is_not_worth_another_try(tmp_path, settings):
    upstream = upstream_of(tmp_path, **settings)
    assert not upstream.renew_key(built(upstream))


def test_a_command_that_hangs_is_ended_with_its_children(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "COMMAND_SECONDS", 0.3)
    duration = unique_duration()
    with pytest.raises(BadInput, match="did not end"):
        upstream_of(tmp_path, key_command=f"sleep {duration} & exit")
    wait_until(lambda: not sleepers(duration))


def test_a_run_outlives_its_tokens_keeps_no_secret_and_no_report_runs_the_command(study, tmp_path):
    def quoting_every_header(request):
        echo = {"error": {"message": str(request.headers) + request.path}}
        if token_in(request) == "1.":
            return 401, echo
        return (500, echo) if request.number == 2 else None

    settings = {"command": ["python3", "/runner/agent.py"], "files": "api", "api": "openai", "key_env": None}
    settings |= {"key_command": minting(tmp_path), "headers": {"X-Team": "$TEAM"}, "query": {"sig": "$TEST_MODEL_KEY"}}
    write(study.path, {"runners/api/agent.py": AGENT})
    study.protocol(runner="api", model="m")
    with ModelServer(lambda request: [f"env; {FIX}"], quoting_every_header) as server:
        study.gateway_runner("api", server, **settings)
        study.run("freeze", "p")
        assert not (tmp_path / "runs").exists()
        ran = study.run("run", "p", "--jobs", 1, variables={"TEAM": SECRET})
    assert [event["resolved"] for event in study.events() if event["kind"] == "score"] == [True, True]
    assert not study.kinds()["fault"]
    # The endpoint is not in the lock, so this is no drift.
    study.gateway_runner("api", server, **settings | {"key_command": f"touch '{tmp_path}/ran'", "headers": {}})
    for command in "report", "verify", "freeze", "run":
        study.run(command, "p")
    assert not (tmp_path / "ran").exists()
    kept = b"".join(path.read_bytes() for path in study.path.rglob("*") if path.is_file())
    assert b"x-team: [key]" in kept
    assert not re.search(rf"short-lived-\d|{SECRET}|{KEY}".encode(), kept + (ran.stdout + ran.stderr).encode())
