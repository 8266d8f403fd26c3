"""Anthropic's Messages API."""

import re
from collections.abc import Iterator

from twoarm.agents.gateway.dialect import (
    Dialect,
    Item,
    Json,
    Reply,
    arguments_text,
    objects_in,
    text_of,
    tool_descriptions,
)
from twoarm.agents.gateway.usage import Usage

# Tools that the client runs, and the search among the request's own tools.
_LOCAL_TOOL = re.compile(r"custom|(bash|text_editor|computer|memory)_\d+|tool_search_tool_\w+")


class MessagesReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._counts: Json = {}
        self._blocks: dict[int, Json] = {}
        self._streamed: dict[int, list[str]] = {}

    def take(self, event: Json) -> None:
        match event.get("type"):
            case "error":
                self.error = event["error"]
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                piece = event["delta"].get("text") or event["delta"].get("partial_json") or ""
                self._streamed.setdefault(event["index"], []).append(piece)
            case "message_stop":
                self.is_complete = True
            case "message_delta":
                self._count(event.get("usage"))
            case "message_start":
                self._take_message(event["message"])
            case "message" | None:
                self._take_message(event)
                self.is_complete = "content" in event
        self.has_output = bool(self._blocks or self._streamed)

    def _take_message(self, message: Json) -> None:
        self.model = message.get("model")
        self._blocks = dict(enumerate(message.get("content") or []))
        self._count(message.get("usage"))

    def _count(self, latest: Json | None) -> None:
        # A stream's counts are running totals, so each replaces the one before.
        self._counts |= {name: value for name, value in (latest or {}).items() if value is not None}
        if "input_tokens" in self._counts:
            # The top-level counts leave out the tokens of a compaction.
            compactions = [step for step in self._counts.get("iterations", []) if step.get("type") == "compaction"]
            self.usage = Usage.sum(map(_usage, [self._counts, *compactions]))

    def items(self) -> Iterator[Item]:
        for index, block in self._blocks.items():
            streamed = "".join(self._streamed.get(index, []))
            if block.get("type") == "text":
                yield Item("assistant", block.get("text", "") + streamed)
            elif block.get("type") == "tool_use":
                yield Item("tool_call", streamed or arguments_text(block.get("input")), block["name"], block["id"])


def _usage(counts: Json) -> Usage:
    written = counts.get("cache_creation_input_tokens") or 0
    return Usage(
        input=counts["input_tokens"] + written,
        cached=counts.get("cache_read_input_tokens") or 0,
        output=counts.get("output_tokens") or 0,
        cache_write=written,
        cache_write_1h=(counts.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0,
    )


class Messages(Dialect):
    api = "anthropic"
    route = re.compile(r"/messages(?P<free>/count_tokens)?")
    reply = MessagesReply

    def hosted_features(self, body: Json) -> Iterator[str]:
        yield from (key for key in ("mcp_servers", "container", "fallbacks") if body.get(key))
        for tool in body.get("tools") or []:
            if not _LOCAL_TOOL.fullmatch(tool.get("type") or "custom"):
                yield tool["type"]
        for part in objects_in([body.get("messages"), body.get("system")], skip=["input"]):
            if part.get("type") == "url":
                yield "a file given by its address"

    def plain_call(self, model: str, prompt: str) -> tuple[str, Json]:
        return "/messages", {"model": model, "max_tokens": 64, "messages": [{"role": "user", "content": prompt}]}

    def inputs(self, body: Json) -> Iterator[Item]:
        yield from tool_descriptions(body.get("tools"))
        for message in [{"role": "system", "content": body.get("system") or []}, *body["messages"]]:
            content = message["content"]
            if message["role"] == "assistant":
                continue
            for block in [content] if isinstance(content, str) else content:
                if isinstance(block, dict) and block.get("type") == "tool_result":
                    yield Item("tool_result", text_of(block.get("content")), id=block["tool_use_id"])
                else:
                    yield Item("system" if message["role"] == "system" else "user", text_of(block))
