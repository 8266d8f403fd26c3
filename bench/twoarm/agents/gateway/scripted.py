"""A stand-in for a model, which answers Chat Completions from a script. No call to it leaves this process."""

import json
from collections.abc import Mapping, Sequence

import httpx
from pydantic import JsonValue

from twoarm.agents.gateway.dialect import Json, text_of
from twoarm.core.storage import Record

ADDRESS = "http://scripted.invalid"
_BYTES_PER_TOKEN = 4


class Turn(Record):
    """One reply: what the model says, and the tool that it calls, if any."""

    say: str
    tool: str | None = None
    arguments: Mapping[str, JsonValue] = {}


class Conversation(Record):
    """The replies to give when the system and user messages hold each text in `when`."""

    when: tuple[str, ...] = ()
    turns: tuple[Turn, ...]


class Script(Record):
    """The first conversation that fits a request answers it."""

    conversations: tuple[Conversation, ...]

    def answer(self, request: httpx.Request) -> httpx.Response:
        body = json.loads(request.content)
        if not request.url.path.endswith("/chat/completions") or body.get("stream"):
            return _refusal("a scripted model answers only Chat Completions, and does not stream")
        messages = body["messages"]
        told = "\n".join(text_of(each.get("content")) for each in messages if each["role"] in ("system", "user"))
        turns = next((each.turns for each in self.conversations if all(text in told for text in each.when)), ())
        replied = [index for index, each in enumerate(messages) if each["role"] == "assistant"]
        if len(replied) >= len(turns):
            return _refusal("the script has no reply to this")
        reply = _message(turns[len(replied)], f"call-{len(replied)}")
        usage = {
            "prompt_tokens": _tokens(messages),
            # As a provider does, it has cached what the last call sent.
            "prompt_tokens_details": {"cached_tokens": _tokens(messages[: max(replied, default=0)])},
            "completion_tokens": _tokens([reply]),
        }
        return httpx.Response(200, json={"model": body["model"], "choices": [{"message": reply}], "usage": usage})


def _message(turn: Turn, call_id: str) -> Json:
    function = {"name": turn.tool, "arguments": json.dumps(turn.arguments)}
    calls = {"tool_calls": [{"id": call_id, "type": "function", "function": function}]} if turn.tool else {}
    return {"role": "assistant", "content": turn.say, **calls}


def _tokens(messages: Sequence[Json]) -> int:
    return sum(len(json.dumps(each)) for each in messages) // _BYTES_PER_TOKEN


def _refusal(why: str) -> httpx.Response:
    return httpx.Response(400, json={"error": {"message": why}})
