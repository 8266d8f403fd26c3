"""Google's Gemini API."""

import re
from collections.abc import Iterator
from typing import Any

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


def _field(value: Json, name: str) -> Any:
    """A field by its camelCase or its snake_case name, since the API takes both."""
    return value.get(name) or value.get(re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name))


def _listed(value: Any) -> list[Json]:
    """The value as a list, since the API takes one object in place of one."""
    return [value] if isinstance(value, dict) else value or []


class GenerateReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._parts: list[Json] = []

    def take(self, event: Json) -> None:
        self.error = event.get("error") or self.error
        self.model = event.get("modelVersion") or self.model
        self.is_complete |= bool((event.get("promptFeedback") or {}).get("blockReason"))
        for candidate in (event.get("candidates") or [])[:1]:
            self.is_complete |= bool(candidate.get("finishReason"))
            parts = (candidate.get("content") or {}).get("parts") or []
            self.has_output |= any(value for part in parts for value in part.values())
            self._parts += parts
        counts = event.get("usageMetadata") or {}
        if "promptTokenCount" in counts:
            cached = counts.get("cachedContentTokenCount", 0)
            self.usage = Usage(
                input=counts["promptTokenCount"] + counts.get("toolUsePromptTokenCount", 0) - cached,
                cached=cached,
                output=counts.get("candidatesTokenCount", 0) + counts.get("thoughtsTokenCount", 0),
            )

    def items(self) -> Iterator[Item]:
        yield Item("assistant", "".join(part.get("text", "") for part in self._parts if not part.get("thought")))
        for call in filter(None, (part.get("functionCall") for part in self._parts)):
            yield Item("tool_call", arguments_text(call.get("args", {})), call["name"], call.get("id", ""))


class Generate(Dialect):
    api = "gemini"
    route = re.compile(r"/models/(?P<model>[\w.-]+):(generateContent|streamGenerateContent|(?P<free>countTokens))")
    default_version = "v1beta"
    reply = GenerateReply

    def model(self, path: str, body: Json) -> str:
        return path.removeprefix("/models/").partition(":")[0]

    def hosted_features(self, body: Json) -> Iterator[str]:
        for tool in _listed(body.get("tools")):
            yield from (key for key in tool if key not in ("functionDeclarations", "function_declarations"))
        if _field(body, "cachedContent"):  # which can hold tools
            yield "cachedContent"
        if any(_field(part, "fileData") for part in objects_in(body, skip=["tools", "args", "response"])):
            yield "a file given by its address"

    def plain_call(self, model: str, prompt: str) -> tuple[str, Json]:
        return f"/models/{model}:generateContent", {"contents": [{"role": "user", "parts": [{"text": prompt}]}]}

    def inputs(self, body: Json) -> Iterator[Item]:
        yield Item("system", text_of(_field(body, "systemInstruction")))
        yield from tool_descriptions(body.get("tools"))
        for content in _listed(body.get("contents")):
            if content.get("role") == "model":
                continue
            for part in _listed(content.get("parts")):
                if result := _field(part, "functionResponse"):
                    response = result.get("response")
                    yield Item("tool_result", text_of(response) or arguments_text(response), id=result.get("id", ""))
                else:
                    yield Item("user", text_of(part))
