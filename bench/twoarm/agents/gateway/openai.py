"""OpenAI's Responses and Chat Completions APIs, which most proxies and local servers speak too."""

import re
from collections.abc import Iterator
from typing import Any

from twoarm.agents.gateway.dialect import (
    Dialect,
    Item,
    Json,
    Reply,
    Role,
    arguments_text,
    is_remote,
    objects_in,
    text_of,
    tool_descriptions,
)
from twoarm.agents.gateway.usage import Usage

_LOCAL_TOOLS = {"function", "custom", "namespace", "local_shell", "apply_patch", "tool_search"}
# A stored prompt can bring tools of its own. The rest are how OpenAI and compatible services turn on search.
_HOSTED_KEYS = ("prompt", "background", "web_search_options", "search_parameters", "plugins", "data_sources", "models")


def _usage(counts: Json | None, input_name: str, output_name: str) -> Usage | None:
    if not counts:
        return None
    details = counts.get(f"{input_name}_details") or {}
    cached = details.get("cached_tokens") or 0
    # The second name in each pair is LiteLLM's.
    written = details.get("cache_write_tokens") or details.get("cache_creation_tokens") or 0
    lifetimes = details.get("cache_write_tokens_details") or details.get("cache_creation_token_details") or {}
    return Usage(
        input=counts[input_name] - cached,
        cached=cached,
        # Gemini's compatible endpoint counts thinking only in the total.
        output=max(counts[output_name], (counts.get("total_tokens") or 0) - counts[input_name]),
        cache_write=written,
        cache_write_1h=lifetimes.get("ephemeral_1h_input_tokens") or 0,
        cache_write_12h=lifetimes.get("ttl_12h_tokens") or lifetimes.get("ephemeral_12h_input_tokens") or 0,
    )


def _role(message: Json) -> Role:
    return "system" if message.get("role") in ("system", "developer") else "user"


def _hosted_tools(tools: Any) -> Iterator[str]:
    for tool in tools or []:
        kind = tool.get("type", "function")
        is_local_shell = kind == "shell" and (tool.get("environment") or {}).get("type") == "local"
        if kind not in _LOCAL_TOOLS and not is_local_shell:
            yield str(kind)
        yield from _hosted_tools(tool.get("tools"))


def _hosted_features(body: Json, conversation: Any) -> Iterator[str]:
    yield from (key for key in _HOSTED_KEYS if body.get(key) not in (None, False, []))
    yield from _hosted_tools(body.get("tools"))
    for part in objects_in(conversation, skip=["tools", "arguments"]):
        yield from _hosted_tools(part.get("tools"))
        for key in ("image_url", "file_url", "video_url", "audio_url"):
            if is_remote(part[key].get("url") if isinstance(part.get(key), dict) else part.get(key)):
                yield "a file given by its address"


class ResponsesReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._output: list[Json] = []

    def take(self, event: Json) -> None:
        kind = event.get("type")
        self.has_output |= any(key in event for key in ("item", "delta", "output_index"))
        if kind == "error":
            self.error = event.get("error") or event
        elif kind == "response.output_item.done":
            self._output.append(event["item"])
        elif response := event.get("response") if kind else event:
            self.model = response.get("model") or self.model
            self.error = response.get("error") or ({"code": "server_error"} if kind == "response.failed" else None)
            self._output = self._output or response.get("output") or []
            self.has_output |= bool(self._output)
            self.is_complete = kind in ("response.completed", "response.incomplete") or (not kind and "output" in event)
            self.usage = _usage(response.get("usage"), "input_tokens", "output_tokens")

    def items(self) -> Iterator[Item]:
        for item in self._output:
            if item.get("type") == "message":
                yield Item("assistant", text_of(item.get("content")))
            elif "call_id" in item:
                arguments = next(
                    (item[key] for key in ("arguments", "input", "action", "operation") if key in item), ""
                )
                name = item.get("name") or item["type"].removesuffix("_call")
                yield Item("tool_call", arguments_text(arguments), name, item["call_id"])


class Responses(Dialect):
    api = "openai"
    route = re.compile(r"/responses(/compact|(?P<free>/input_tokens))?")
    reply = ResponsesReply

    def hosted_features(self, body: Json) -> Iterator[str]:
        return _hosted_features(body, body.get("input"))

    def plain_call(self, model: str, prompt: str) -> tuple[str, Json]:
        return "/responses", {"model": model, "input": [{"role": "user", "content": prompt}]}

    def inputs(self, body: Json) -> Iterator[Item]:
        yield Item("system", text_of(body.get("instructions")))
        yield from tool_descriptions(body.get("tools"))
        given = body.get("input") or []
        for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
            yield from tool_descriptions(item.get("tools"))
            if item.get("type", "").endswith("_output"):
                yield Item("tool_result", text_of(item.get("output")), id=item.get("call_id") or "")
            elif item.get("role") not in (None, "assistant"):
                yield Item(_role(item), text_of(item.get("content")))


class ChatReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._text: list[str] = []
        self._calls: dict[int, dict[str, str]] = {}

    def take(self, event: Json) -> None:
        self.error = event.get("error") or self.error
        self.model = event.get("model") or self.model
        for choice in (event.get("choices") or [])[:1]:
            self.error = choice.get("error") or self.error  # OpenRouter's place for it
            self.is_complete |= bool(choice.get("finish_reason")) or "message" in choice
            message = choice.get("message") or choice.get("delta") or {}
            self.has_output |= any(value for key, value in message.items() if key != "role")
            self._text.append(text_of(message.get("content")))
            for position, call in enumerate(message.get("tool_calls") or []):
                parts = {**(call.get("function") or call.get("custom") or {}), "id": call.get("id")}
                joined = self._calls.setdefault(call.get("index", position), {"id": "", "name": "", "arguments": ""})
                joined["arguments"] += arguments_text(parts.get("arguments") or parts.get("input") or "")
                joined |= {key: parts[key] for key in ("id", "name") if parts.get(key)}
        self.usage = _usage(event.get("usage"), "prompt_tokens", "completion_tokens") or self.usage
        # Counts with no choice are a stream's last event. Snowflake gives no `finish_reason` before it.
        self.is_complete |= bool(self._text and event.get("usage") and not event.get("choices"))

    def items(self) -> Iterator[Item]:
        yield Item("assistant", "".join(self._text))
        for call in self._calls.values():
            yield Item("tool_call", call["arguments"], call["name"], call["id"])


class Chat(Dialect):
    api = "openai"
    route = re.compile(r"/chat/completions")
    reply = ChatReply

    def hosted_features(self, body: Json) -> Iterator[str]:
        return _hosted_features(body, body.get("messages"))

    def plain_call(self, model: str, prompt: str) -> tuple[str, Json]:
        return "/chat/completions", {"model": model, "messages": [{"role": "user", "content": prompt}]}

    def inputs(self, body: Json) -> Iterator[Item]:
        yield from tool_descriptions(body.get("tools"))
        for message in body["messages"]:
            if message["role"] == "tool":
                yield Item("tool_result", text_of(message.get("content")), id=message.get("tool_call_id") or "")
            elif message["role"] != "assistant":
                yield Item(_role(message), text_of(message.get("content")))

    def ask_for_usage(self, body: Json) -> bool:
        options = body.get("stream_options") or {}
        if not body.get("stream") or options.get("include_usage"):
            return False
        body["stream_options"] = {**options, "include_usage": True}
        return True
