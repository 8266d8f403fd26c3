"""The scripted model refuses what the vendors refuse. Each rule is seen to fail here."""

import httpx
import pytest

from api_rules import FIELDS, RULES, refusal
from model_server import ModelServer

USER = {"role": "user", "content": "Hello"}
ASKED = {"role": "user", "parts": [{"text": "Hello"}]}
SOUND = {
    "messages": ("/v1/messages", {"messages": [USER], "max_tokens": 2000}),
    "responses": ("/v1/responses", {"input": [USER]}),
    "chat": ("/v1/chat/completions", {"messages": [USER]}),
    "gemini": ("/v1beta/models/m:generateContent", {"contents": [ASKED]}),
}
CHAT_TOOLS = [{"type": "function", "function": {"name": "bash"}}]
CALLED = {"role": "model", "parts": [{"functionCall": {"name": "f"}}]}
ANSWERED = {"role": "user", "parts": [{"functionResponse": {"name": "f"}}]}


def replied(*blocks):
    return {"messages": [USER, {"role": "assistant", "content": list(blocks)}, USER]}


def thinking(**config):
    return {"generationConfig": {"thinkingConfig": config}}


# A model, what is added to the sound request, and a part of the refusal.
BROKEN = {
    "messages": [
        ("m", {"reasoning_effort": "low"}, "unknown field reasoning_effort"),
        ("m", {"max_tokens": None}, "missing field max_tokens"),
        ("m", {"thinking": {"type": "enabled"}}, "missing field budget_tokens"),
        ("m", {"tools": [{"name": "f"}]}, "missing field input_schema"),
        ("m", replied({"type": "text", "text": "a", "id": "1"}), "unknown field id"),
        ("m", {"messages": []}, "messages must not be empty"),
        ("m", replied({"type": "text", "text": " "}), "blocks must not be empty"),
        ("m", replied({"type": "tool_use", "id": "1", "name": "f", "input": {}}), "needs its tool_result"),
        ("m", replied({"type": "tool_result", "tool_use_id": "1"}), "needs its tool_result"),
        ("m", {"tools": [{"name": "f", "input_schema": {}}] * 2}, "tool names"),
        ("m", replied(*[{"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}] * 5), "at most 4"),
        ("m", replied({"type": "thinking", "thinking": "", "signature": "other"}), "invalid signature"),
        ("m", {"thinking": {"type": "enabled", "budget_tokens": 2000}}, "less than max_tokens"),
        ("claude-haiku-4-5", {"output_config": {"effort": "low"}}, "this effort"),
        ("claude-sonnet-4-6", {"output_config": {"effort": "xhigh"}}, "this effort"),
        ("claude-opus-4-5-20251101", {"thinking": {"type": "adaptive"}}, "adaptive"),
        ("claude-opus-5", {"thinking": {"type": "enabled", "budget_tokens": 1024}}, "a thinking budget"),
        ("claude-fable-5", {"thinking": {"type": "disabled"}}, "turn thinking off"),
        ("claude-opus-4-7", {"temperature": 0}, "temperature"),
        ("claude-opus-4-6", {"messages": [USER, {"role": "assistant", "content": "So"}]}, "prefill"),
        ("claude-haiku-4-5", {"max_tokens": 128_000}, "above this model's"),
    ],
    "responses": [
        ("m", {"max_tokens": 100}, "unknown field max_tokens"),
        ("m", {"input": [USER | {"extra": 1}]}, "unknown field extra"),
        ("m", {"tools": CHAT_TOOLS}, "unknown field function"),
        ("gpt-5.5", {"reasoning": {"effort": "minimal"}}, "this effort"),
        ("gpt-6.3-astra", {"reasoning": {"effort": "none"}}, "this effort"),
        ("gpt-5.5", {"temperature": 0}, "temperature"),
        ("m", {"tools": [{"type": "function", "name": "a b"}]}, "tool names"),
        ("gpt-5.5", {"max_output_tokens": 200_000}, "above this model's"),
        ("m", {"input": [{"type": "function_call_output", "call_id": "1", "output": ""}]}, "each output its call"),
        ("m", {"max_output_tokens": 1}, "at least 16"),
        ("m", {"store": False, "input": [{"type": "reasoning", "id": "1", "summary": []}]}, "not kept"),
        ("m", {"input": [USER | {"status": None}]}, "cannot be null"),
        ("m", {"input": [{"role": "assistant", "content": [{"type": "input_text", "text": "a"}]}]}, "output_text"),
    ],
    "chat": [
        ("m", {"effort": "low"}, "unknown field effort"),
        ("gpt-4o", {"reasoning_effort": "low"}, "this effort"),
        ("gpt-5.5", {"temperature": 0}, "temperature"),
        ("m", {"tools": CHAT_TOOLS * 2}, "tool names"),
        ("gpt-4o", {"max_tokens": 32_000}, "above this model's"),
        ("m", {"messages": [{"role": "assistant", "tool_calls": [{"id": "1"}]}, USER]}, "its tool message"),
        ("m", {"messages": [USER, {"role": "tool", "tool_call_id": "1", "content": ""}]}, "its tool message"),
        ("m", {"stream_options": {"include_usage": True}}, "needs stream"),
        ("gpt-5.5", {"max_tokens": 100}, "not max_tokens"),
        ("gpt-5.4", {"tools": CHAT_TOOLS, "reasoning_effort": "low"}, "need /v1/responses"),
        ("gpt-5.6", {"tools": CHAT_TOOLS}, "need /v1/responses"),
    ],
    "gemini": [
        ("m", thinking(effort="low"), "unknown field effort"),
        ("m", {"contents": [{"parts": []}]}, "must not be empty"),
        ("m", {"contents": [ASKED | {"role": "assistant"}]}, "user or model"),
        ("m", {"contents": [ASKED, ANSWERED]}, "as many calls"),
        ("m", {"tools": [{"functionDeclarations": [{"name": "1st"}]}]}, "tool names"),
        ("gemini-3.8-flash", {"contents": [ASKED, CALLED, ANSWERED]}, "thought signature"),
        ("gemini-3.8-flash", thinking(thinkingLevel="LOW", thinkingBudget=1024), "only one of"),
        ("gemini-2.5-pro", thinking(thinkingLevel="LOW"), "this thinking level"),
        ("gemini-3.1-pro-preview", thinking(thinkingLevel="MINIMAL"), "this thinking level"),
        ("gemini-3.1-pro-preview", thinking(thinkingBudget=0), "this thinking budget"),
    ],
}


def refusal_of(api, model, extra):
    path, body = SOUND[api]
    return refusal(api, path, model, body | extra | ({"model": model} if "model!" in FIELDS[api] else {}))


@pytest.mark.parametrize("api", RULES)
def test_every_rule_refuses_a_request_and_a_sound_one_passes(api):
    met = set()
    for model, extra, reason in BROKEN[api]:
        assert refusal_of(api, model, {}) is None
        found = refusal_of(api, model, extra) or ""
        assert reason in found
        met.add(found)
    assert met >= RULES[api]("m", SOUND[api][1]).keys()


def test_the_server_answers_a_refusal_with_400_and_counts_no_tokens():
    with ModelServer() as server:
        body = {"model": "m", "messages": [USER]}
        response = httpx.post(f"{server.address}/v1/messages", json=body, trust_env=False)
    assert (response.status_code, response.json()["error"]["message"]) == (400, "messages: missing field max_tokens")
    assert server.sent() == {}
