"""The gateway by itself, between a real HTTP client and the scripted model."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import wait_until
from model_server import FINAL, KEY, ModelServer
from twoarm.agents.gateway.anthropic import MessagesReply
from twoarm.agents.gateway.exchange import _events
from twoarm.agents.gateway.failures import failure_of, retry_after
from twoarm.agents.gateway.policy import NotAllowed, check
from twoarm.agents.gateway.server import Gateway
from twoarm.agents.gateway.session import GatewayConfig, Retries, RunState, Session
from twoarm.agents.gateway.upstream import Upstream, UpstreamClient
from twoarm.agents.gateway.usage import ModelUse, Price, Usage, parse_calls
from twoarm.core import clock
from twoarm.sandbox.interface import Exit
from twoarm.sandbox.links import accepting

USER = [{"role": "user", "content": "Hello"}]
CALLS = {
    "messages": ("anthropic", "/v1/messages", {"model": "m", "max_tokens": 100, "messages": USER}),
    "responses": ("openai", "/v1/responses", {"model": "m", "input": USER}),
    "chat": ("openai", "/v1/chat/completions", {"model": "m", "messages": USER}),
    "gemini": ("gemini", "/v1beta/models/m:generateContent", {"contents": [{"parts": [{"text": "Hello"}]}]}),
}


@pytest.fixture
def connect(tmp_path):
    @contextmanager
    def connected(name="messages", suffix="", run_state=None, config=(), **script):
        api, path, body = CALLS[name]
        with ModelServer(**script) as server, socket.create_server(("127.0.0.1", 0)) as listener:
            upstream = Upstream(api, server.address + suffix, "THE_KEY", KEY)
            logged = []
            session = Session(
                GatewayConfig(upstream, ("m",), **dict(config)), run_state or RunState(None, 0), logged.append
            )
            gateway, address = Gateway(session), f"http://127.0.0.1:{listener.getsockname()[1]}"
            with accepting(listener, gateway), httpx.Client(base_url=address, trust_env=False, timeout=30) as client:

                def request(stream=False, **options):
                    if name == "gemini":
                        target = path.replace(":generate", ":streamGenerate") + "?alt=sse" if stream else path
                        return client.build_request("POST", target, json=body, **options)
                    return client.build_request("POST", path, json={**body, "stream": stream}, **options)

                def ask(**options):
                    return client.send(request(**options))

                yield SimpleNamespace(
                    logged=logged,
                    ask=ask,
                    request=request,
                    client=client,
                    server=server,
                    session=session,
                    gateway=gateway,
                )
            gateway.close(None, 60)

    return connected


def outcomes(link):
    return [call.outcome for call in link.session.calls]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_every_api_is_counted_and_transcribed_alike(connect, name, stream):
    prices = {"m": Price(input=2, cached=1, output=10, cache_write=4)}
    with connect(name, config={"prices": prices}, commands=lambda request: ["ls 'a b'"]) as link:
        assert link.ask(stream=stream).status_code == 200
    (call,) = link.session.calls
    written = 0 if name == "gemini" else 7
    assert call.usage == Usage(input=107, cached=40, output=14, cache_write=written)
    assert call.cost == pytest.approx((107 * 2 + written * 2 + 40 + 140) / 1e6)
    assert call.returned_model == "m-snapshot"
    first, *_, last = link.session.transcript
    assert (first.role, first.text, last.role) == ("user", "Hello", "tool_call")
    assert list(json.loads(last.text).values()) == ["ls 'a b'"]


def test_a_stream_is_passed_on_before_it_ends(connect):
    go_on, went_on = threading.Event(), []
    with connect(fault=lambda request: lambda: went_on.append(go_on.wait(20))) as link:
        parts = link.client.send(link.request(stream=True), stream=True).iter_bytes()
        assert b"message_start" in next(parts)
        assert not went_on
        go_on.set()
        assert b"message_stop" in b"".join(parts)
    assert link.session.transcript[-1].text == FINAL


def test_counts_that_the_agent_did_not_ask_for_are_kept_from_it(connect):
    with connect("chat") as link:
        assert "usage" not in link.ask(stream=True).text
    assert link.session.calls[0].usage.output == 14


def test_compaction_tokens_are_added():
    reply = MessagesReply()
    steps = [{"type": "compaction", "input_tokens": 900, "output_tokens": 50}, {"type": "message", "input_tokens": 10}]
    reply.take(
        {"type": "message", "content": [], "usage": {"input_tokens": 10, "output_tokens": 1, "iterations": steps}}
    )
    assert reply.usage == Usage(input=910, output=51)


def test_unknown_usage_is_null_but_still_spends_the_budget(connect):
    answer = (200, {"choices": [{"message": {"content": "x" * 300}}]})
    with connect("chat", config={"tokens": 100}, fault=lambda request: answer) as link:
        assert [link.ask().status_code for _ in range(2)] == [200, 402]
    use = ModelUse.of(link.session.calls)
    assert (use.calls, use.usage, use.cost, link.session.ending) == (1, None, None, "tokens")


@pytest.mark.parametrize(
    ("suffix", "path"), [("/", "/v1/messages"), ("/v1", "/v1/messages"), ("/team", "/team/v1/messages")]
)
def test_only_the_real_key_and_known_headers_reach_the_upstream(connect, suffix, path):
    headers = {"x-api-key": "inside", "authorization": "inside", "x-forward-to": "inside", "anthropic-beta": "b"}
    with connect(suffix=suffix) as link:
        link.ask(headers=headers, params={"key": "inside"})
    (request,) = link.server.requests
    assert (request.path, request.headers["x-api-key"], request.headers["anthropic-beta"]) == (path, KEY, "b")
    assert "inside" not in str(request.headers)


def test_a_key_that_the_provider_quotes_goes_no_further(connect, tmp_path):
    with connect(fault=lambda request: (401, {"error": {"message": f"Wrong key {KEY}"}})) as link:
        response = link.ask()
    assert "Wrong key [key]" in response.text
    assert KEY not in b"".join(link.logged).decode() + link.session.run_state.dead_key
    assert (len(link.server.requests), link.gateway.wants_end()) == (1, True)


URL = "https://example.invalid/a"
HOSTED = [
    ("messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
    ("messages", {"tools": [{"type": "web_fetch_20260318"}]}),
    ("messages", {"tools": [{"type": "code_execution_20250825"}]}),
    ("messages", {"tools": [{"type": "a_tool_of_next_year"}]}),
    ("messages", {"mcp_servers": [{"url": URL}]}),
    (
        "messages",
        {"messages": [{"role": "user", "content": [{"type": "document", "source": {"type": "url", "url": URL}}]}]},
    ),
    ("responses", {"tools": [{"type": "web_search"}]}),
    ("responses", {"tools": [{"type": "mcp", "server_url": URL}]}),
    ("responses", {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
    (
        "responses",
        {
            "input": [
                {"type": "additional_tools", "tools": [{"type": "namespace", "tools": [{"type": "code_interpreter"}]}]}
            ]
        },
    ),
    ("responses", {"input": [{"role": "user", "content": [{"type": "input_file", "file_url": URL}]}]}),
    ("responses", {"prompt": {"id": "stored"}}),
    ("chat", {"web_search_options": {}}),
    ("chat", {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": URL}}]}]}),
    ("gemini", {"tools": [{"googleSearch": {}}]}),
    ("gemini", {"tools": {"function_declarations": [], "url_context": {}}}),
    ("gemini", {"tools": [{"codeExecution": {}}]}),
    ("gemini", {"contents": [{"parts": [{"file_data": {"file_uri": URL}}]}]}),
]


def checked(name, extra):
    api, path, body = CALLS[name]
    return check(api, ["m"], "POST", path, {}, json.dumps(body | extra).encode())


@pytest.mark.parametrize(("name", "extra"), HOSTED)
def test_whatever_acts_on_the_providers_side_is_refused(name, extra):
    with pytest.raises(NotAllowed, match="outside the sandbox"):
        checked(name, extra)


def test_an_agents_own_tools_may_have_any_name_and_arguments():
    tool_use = {"type": "tool_use", "id": "1", "name": "web_search", "input": {"type": "url"}}
    assert checked(
        "messages", {"tools": [{"name": "web_search"}], "messages": [{"role": "assistant", "content": [tool_use]}]}
    )
    tool = {"type": "function", "name": "f", "parameters": {"properties": {"file_url": {}, "tools": {"type": "array"}}}}
    image = {"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,AA"}]}
    assert checked("responses", {"input": [{"type": "additional_tools", "tools": [tool]}, image]})


def test_only_model_calls_for_registered_models_leave_and_the_rest_is_recorded(connect, tmp_path):
    body = CALLS["responses"][2]
    with connect("responses") as link:
        statuses = [
            link.client.post("/v1/responses", json=body | {"model": "other"}).status_code,
            link.client.post("/v1/alpha/search", json=body).status_code,
            link.client.post("/v1/messages", json=body).status_code,
            link.client.post("/v1/responses/..%2Ffiles", json=body).status_code,
            link.client.post("/v1/responses", content=b"{").status_code,
            link.client.get("/v1/models").status_code,
        ]
        assert link.client.get("/v1/responses", headers={"upgrade": "websocket"}).status_code == 426
    assert (set(statuses), link.server.requests) == ({403}, [])
    assert [call.outcome for call in parse_calls(b"".join(link.logged), tmp_path)] == ["refused"] * 6


def test_the_provider_reads_what_was_checked(connect):
    twice = b'{"model": "other", "tools": [{"type": "web_search"}], "input": "x", "model": "m", "tools": []}'
    with connect("responses") as link:
        assert link.client.post("/responses", content=iter([twice[:9], twice[9:]])).status_code == 200
    assert link.server.requests[0].text == '{"model":"m","tools":[],"input":"x"}'


JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["m", "user", "tool", "url", "tool_result"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["type", "role", "content", "tools", "parts", "text", "image_url"]), inner, max_size=3
        )
    ),
    max_leaves=8,
)


@given(
    st.sampled_from(list(CALLS)), st.sampled_from(["messages", "input", "contents", "tools", "system", "model"]), JSON
)
def test_a_body_of_any_shape_is_passed_or_refused(name, key, value):
    try:
        assert checked(name, {key: value}).model == "m"
    except NotAllowed as refusal:
        assert str(refusal)  # noqa: PT017


@given(st.lists(st.integers(0, 40)))
def test_events_do_not_depend_on_where_the_network_cuts(cuts):
    stream = b"data: a\n\nevent: b\r\ndata: c\r\n\r\ndata: d"
    edges = [0, *sorted(cuts), len(stream)]
    chunks = [stream[start:end] for start, end in pairwise(edges)]
    assert list(_events(chunks)) == [b"data: a\n\n", b"event: b\r\ndata: c\r\n\r\n", b"data: d"]


def test_a_rate_limit_is_waited_out_off_the_agents_clock(connect):
    limited = (429, {"error": {}}, {"retry-after": "1.2"})
    with connect(fault=lambda request: limited if request.number == 0 else None) as link:
        assert link.ask(stream=True).status_code == 200
    assert outcomes(link) == ["fault", "answered"]
    assert link.gateway.excused_seconds() >= 1.2
    assert ModelUse.of(link.session.calls).usage.output == 15


@pytest.mark.parametrize("fault", [(500, {}), (529, {}), (200, "<html>")])
def test_a_lasting_fault_ends_the_attempt(connect, fault):
    with connect(config={"retries": Retries(calls=2)}, fault=lambda request: fault) as link:
        assert link.ask().status_code == 503
        wait_until(link.gateway.wants_end)
    assert outcomes(link) == ["fault", "fault"]


FINISHED, CRASHED, TIMED_OUT = (Exit(*ending, b"", b"", 1) for ending in ((0, None), (1, None), (None, "time")))
OWN, BUDGET = (400, {"error": {"message": "Bad block"}}), (422, {"error": {"message": "Das Budget ist leer"}})
PRICES = {"m": Price(input=1e6, cached=0, output=0, cache_write=1e6)}  # so a call costs its input tokens


def blame(link, ending, limit=60):
    """Whose fault it is if the agent ends now."""
    link.gateway.close(ending, limit)
    return link.gateway.unanswered.cause if link.gateway.unanswered else "agent"


def at(*faults):
    """The provider's faults, by the number of the request."""
    return lambda request: faults[request.number] if request.number < len(faults) else None


def slow(seconds):
    return lambda request: time.sleep(seconds(request))


@pytest.mark.parametrize("asks_again", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_a_stream_dropped_in_mid_answer_is_a_fault_unless_the_agent_asks_again(connect, name, asks_again):
    def drop():
        if len(sent) == {"messages": 2, "responses": 1}.get(name, 0):
            raise ConnectionError
        sent.append(1)

    sent = []
    with connect(name, fault=at(drop)) as link:
        with pytest.raises(httpx.RemoteProtocolError):
            link.ask(stream=True)
        if asks_again:
            link.ask(stream=True)
        assert blame(link, CRASHED) == ("agent" if asks_again else "provider")
    assert ModelUse.of(link.session.calls).is_usage_partial


@pytest.mark.parametrize("name", ["messages", "responses"])
def test_a_stream_dropped_before_any_output_is_tried_again_unseen(connect, name):
    with connect(name, fault=at("drop")) as link:
        text = link.ask(stream=True).text
    assert text.count("event: message_start") + text.count("event: response.created") == 1
    assert outcomes(link) == ["fault", "answered"]


def test_a_rate_limit_inside_a_stream_is_waited_out_and_costs_nothing(connect):
    error = {"code": "rate_limit_exceeded", "message": "Please try again in 0.7s."}
    events = [{"type": "response.created", "response": {}}, {"type": "response.failed", "response": {"error": error}}]
    with connect("responses", fault=at(events, events)) as link:
        text = link.ask(stream=True).text
        assert link.gateway.excused_seconds() >= 1.4
    assert ("response.completed" in text, "response.failed" in text) == (True, False)
    assert [call.budget_tokens > 0 for call in link.session.calls] == [False, False, True]


def test_a_rate_limit_outlasts_the_patience_for_other_faults_and_the_clients_time_out(connect):
    until = time.monotonic() + 5
    with connect(fault=lambda request: (429, {}) if time.monotonic() < until else None) as link:
        assert link.ask(timeout=3).status_code == 200
        assert blame(link, CRASHED) == "agent"


@pytest.mark.parametrize(
    ("headers", "text", "seconds"),
    [
        ({"retry-after": "3600"}, "", 3600),
        ({"retry-after-ms": "1500", "retry-after": "2"}, "", 1.5),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, "", 0),
        ({"retry-after": "soon"}, '{"retryDelay": "41s"}', 41),
    ],
)
def test_how_long_a_provider_asks_us_to_wait(headers, text, seconds):
    assert retry_after(headers, text) == seconds


def test_a_refusal_is_the_agents_only_while_a_request_that_worked_still_does(connect):
    with connect(config={"prices": PRICES}, fault=at(None, OWN, None, OWN, OWN)) as link:
        assert [link.ask().status_code for _ in range(3)] == [200, 400, 400]
        assert blame(link, CRASHED) == "agent"
    use = ModelUse.of(link.session.calls)
    assert (use.probes, use.calls, use.usage.input, use.cost) == (1, 1, 107, 107)
    assert link.session.run_state.spent == use.budget_cost == 107 + use.probe_cost == 107 + 109


@pytest.mark.parametrize(
    "refusals",
    [
        [BUDGET],
        [BUDGET] * 3,
        [(401, {"error": "The keys' database is down"})],
        [(403, {}), (404, {})],
        [(200, {"choices": [{"message": {}, "finish_reason": "error", "error": {"code": 502}}]})],
    ],
)
def test_a_refusal_that_passes_by_itself_never_reaches_the_agent(connect, refusals):
    with connect("chat", fault=at(None, *refusals)) as link:
        assert [FINAL in link.ask().json()["choices"][0]["message"]["content"] for _ in range(2)] == [True, True]


def about(text):
    return {"url": "/v1/messages", "json": {**CALLS["messages"][2], "system": text}}


def test_a_rejection_that_asks_for_a_wait_is_waited_out_though_a_smaller_request_would_pass(connect):
    refusals = [(400, {"message": "Too many tokens"}, {"retry-after": "0.1"})] * 2
    with connect(fault=lambda request: ("large" in request.text and refusals and refusals.pop()) or None) as link:
        link.ask()
        assert link.client.post(**about("large")).status_code == 200


@pytest.mark.parametrize("refusal", [(403, {"error": "Flagged"}), (200, {"type": "error", "error": {"code": 400}})])
def test_a_bad_request_is_the_agents_under_any_status_that_blames_it(connect, refusal):
    with connect(config={"retries": Retries(calls=2)}, fault=lambda r: refusal if "bad" in r.text else None) as link:
        link.ask()
        assert link.client.post(**about("bad")).json() == refusal[1]
        assert blame(link, CRASHED) == "agent"


@pytest.mark.parametrize(("probe", "cause"), [(None, "agent"), (BUDGET, "provider")])
def test_a_refusal_in_mid_answer_needs_a_probe_too(connect, probe, cause):
    begun = {"type": "content_block_start", "index": 0, "content_block": {"type": "text"}}
    events = [begun, {"type": "error", "error": {"type": "invalid_request_error"}}]
    with connect(fault=at(None, events, probe)) as link:
        link.ask(), link.ask(stream=True)
        assert blame(link, CRASHED) == cause


@pytest.mark.parametrize(("runner", "cause"), [("same", "agent"), ("another", "runner")])
def test_a_rejected_first_call_is_the_agents_if_its_runner_has_had_answers(connect, runner, cause):
    run_state = RunState(None, 0)
    with connect(run_state=run_state, config={"runner": "same"}) as link:
        link.ask()
    with connect(run_state=run_state, config={"runner": runner}, fault=at(OWN, None, OWN)) as link:
        link.ask()
        assert (blame(link, CRASHED), bool(link.session.own_errors)) == (cause, cause == "agent")


@pytest.mark.parametrize("refusal", [BUDGET, (400, {"error": "Over the context window of your team's plan"})])
def test_a_provider_that_refuses_what_it_answered_before_stops_the_run(connect, refusal):
    with connect(config={"retries": Retries(calls=2)}, fault=lambda request: request.number and refusal) as link:
        link.ask(), link.ask()
    assert link.session.ending == "dead_key"
    assert "now refuses a request that it answered before" in link.session.run_state.dead_key


def test_an_error_that_only_quotes_the_words_of_a_dead_key_stops_nothing(connect):
    quoting = (400, {"error": "Bad tool result: invalid_api_key"})
    with connect(fault=at(None, quoting, None, quoting)) as link:
        assert [link.ask().status_code for _ in range(2)] == [200, 400]
        assert (blame(link, CRASHED), link.session.run_state.halt) == ("agent", None)


@pytest.mark.parametrize(("goes_on", "cause"), [(False, "runner"), (True, "agent")])
def test_a_rejected_first_call_is_a_fault_unless_the_agent_adapts(connect, goes_on, cause):
    with connect(fault=at(OWN)) as link:
        assert link.ask().status_code == 400
        if goes_on:
            link.ask()
        assert blame(link, CRASHED) == cause


@pytest.mark.parametrize(("patience", "cause"), [(1.5, "provider"), (0.1, "agent")])
def test_an_agent_that_gives_up_on_a_silent_provider_is_not_to_blame(connect, patience, cause):
    with connect(fault=slow(lambda request: 2.5 * (request.number == 1))) as link:
        link.ask()
        with pytest.raises(httpx.ReadTimeout):
            link.ask(timeout=patience)
        assert blame(link, CRASHED) == cause


@pytest.mark.parametrize("times", [1, 2])
def test_an_agent_that_leaves_a_thinking_model_gets_no_free_time_and_no_second_chance(connect, times):
    with connect(fault=slow(lambda request: 1.6 * ("hard" in request.text))) as link:
        link.ask()
        for _ in range(times):
            with pytest.raises(httpx.ReadTimeout):
                link.client.post(**about("hard"), timeout=1.2)
        assert link.gateway.excused_seconds() > 1
        if times > 1:
            wait_until(lambda: link.gateway.excused_seconds() < 0.5)
        assert blame(link, CRASHED) == "agent"
        assert (link.gateway.reclaimed_seconds > 1) == (times == 1)


def test_keep_alives_do_not_hide_a_stall(connect):
    def events():
        for _ in range(12):
            yield {"type": "ping"}
            time.sleep(0.2)
        yield {"type": "message_stop"}

    with connect(fault=at(None, events())) as link:
        link.ask(), link.ask(stream=True)
        assert blame(link, TIMED_OUT, limit=3) == "provider"


def test_stalls_of_the_same_length_do_not_pass_for_a_slow_model(connect):
    with connect(fault=slow(lambda request: 2 * (request.number in (1, 2)))) as link, ThreadPoolExecutor() as pool:
        link.ask()
        wait([pool.submit(link.ask) for _ in range(2)])
        assert blame(link, TIMED_OUT, limit=10) == "provider"


def test_a_call_that_the_agent_gave_up_on_is_off_its_clock_paid_for_and_not_sent_again(connect):
    with connect(config={"prices": PRICES}, fault=slow(lambda request: 2.5 * (request.number == 0))) as link:
        with pytest.raises(httpx.ReadTimeout):
            link.ask(timeout=1.5)
        link.ask()
        assert link.gateway.excused_seconds() >= 1.4
        assert blame(link, FINISHED) == "agent"
    use = ModelUse.of(link.session.calls)
    assert (len(link.server.requests), use.is_usage_partial) == (2, False)
    assert use.cost == link.server.sent()["input_tokens"]


@pytest.mark.parametrize(
    ("seconds", "cause", "probes"),
    [
        (lambda request: 1.2, "agent", 0),  # a slow model
        (lambda request: 2.5 * ("hard" in request.text), "agent", 1),  # one long thought, as long when asked again
        (lambda request: 2.5 * (request.number == 1), "provider", 2),  # a stall
    ],
)
def test_time_that_ran_out_in_a_silence_is_the_agents_only_if_the_model_was_thinking(connect, seconds, cause, probes):
    hard = {**CALLS["messages"][2], "system": "hard"}
    with connect(fault=slow(seconds)) as link, ThreadPoolExecutor() as pool:
        link.ask()
        pool.submit(link.client.post, "/v1/messages", json=hard)
        wait_until(lambda: len(link.server.requests) == 2)
        assert blame(link, TIMED_OUT) == cause
    assert ModelUse.of(link.session.calls).probes == probes


@pytest.mark.parametrize("is_down", [False, True])
def test_a_long_silence_is_off_the_clock_only_if_a_probe_meets_it_too(connect, monkeypatch, is_down):
    monkeypatch.setattr("twoarm.agents.gateway.probes._LEAST_PROBED", 0.3)
    monkeypatch.setattr("twoarm.agents.gateway.probes._LEAST_SILENCE", 1)
    slow_requests = (1, 2) if is_down else (1,)
    fault = slow(lambda request: 3 * (request.number in slow_requests))
    with connect(fault=fault) as link, ThreadPoolExecutor() as pool:
        link.ask()
        call = pool.submit(link.ask)
        while not wait([call], 0.05).done:
            excused = link.gateway.excused_seconds()
        assert (excused > 2.5, len(link.server.requests)) == (is_down, 3)


@pytest.mark.parametrize(
    ("status", "text", "failure"),
    [
        (401, "", "dead_key"),
        (429, '{"code": "insufficient_quota"}', "dead_key"),
        (400, "Your credit balance is too low", "dead_key"),
        (400, "API key not valid", "dead_key"),
        (400, "prompt is too long: 210000 tokens", "overflow"),
        (200, '{"code": "context_length_exceeded"}', "overflow"),
        (400, "unknown parameter", "rejected"),
        (200, '{"code": "invalid_prompt"}', "rejected"),
        (200, '{"type": "overloaded_error"}', "fault"),
        (429, "", "fault"),
        (404, "no such model", "fault"),
    ],
)
def test_what_an_error_means(status, text, failure):
    assert failure_of(status, text) == failure


def test_counting_tokens_is_not_a_model_call(connect):
    with connect() as link:
        assert (
            link.client.post("/v1/messages/count_tokens", json={"model": "m", "messages": USER}).json()["input_tokens"]
            == 5
        )
    assert link.session.calls == []


@pytest.mark.parametrize(
    ("ending", "resumed_after_its_call", "is_excused"),
    [(CRASHED, True, True), (CRASHED, False, False), (FINISHED, True, False)],
)
def test_a_crash_just_after_a_pause_is_the_agents_only_if_it_had_gone_on(
    connect, monkeypatch, ending, resumed_after_its_call, is_excused
):
    with connect() as link:
        link.ask()
        resumed_at = clock.now() - (0 if resumed_after_its_call else 20)
        monkeypatch.setattr(clock, "resumed_at", lambda: resumed_at)
        link.gateway.close(replace(ending, paused_seconds=4), 60)
        assert link.gateway.crashed_in_pause == is_excused


def test_closing_the_client_hangs_up_on_a_silent_provider():
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as threads:
        client = UpstreamClient()
        call = threads.submit(client.get, f"http://127.0.0.1:{listener.getsockname()[1]}")
        with listener.accept()[0] as provider:
            provider.recv(65536)
            time.sleep(0.2)  # until the call is waiting for its answer
            client.close()
            assert isinstance(call.exception(timeout=10), httpx.TransportError)
