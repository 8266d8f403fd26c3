"""Finds the final message in each built-in agent's output. Tokens and faults come from the gateway instead."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress

from twoarm.gateway.dialect import MALFORMED, Json, text_of


def final_message(builtin: str, stdout: bytes, output_file: bytes) -> str:
    with suppress(*MALFORMED):
        return str(_READERS[builtin](list(_events(stdout)), output_file))
    return ""


def _events(stdout: bytes) -> Iterator[Json]:
    for line in stdout.splitlines():
        with suppress(*MALFORMED):
            yield dict(json.loads(line))


def _codex(events: list[Json], _: bytes) -> object:
    items = [event["item"] for event in events if event.get("type") == "item.completed"]
    return [item["text"] for item in items if item.get("type") == "agent_message"][-1]


def _claude_code(events: list[Json], _: bytes) -> object:
    return [event["result"] for event in events if event.get("type") == "result"][-1]


def _gemini_cli(events: list[Json], _: bytes) -> object:
    """The pieces that came after its last tool call."""
    last_call = max((i for i, event in enumerate(events) if event.get("type") == "tool_use"), default=0)
    return "".join(event["content"] for event in events[last_call:] if event.get("role") == "assistant")


def _opencode(events: list[Json], _: bytes) -> object:
    return [event["part"]["text"] for event in events if event.get("type") == "text"][-1]


def _mini_swe_agent(_: list[Json], output_file: bytes) -> object:
    """It ends with a command, so its last words are beside that command or in its output."""
    trajectory = json.loads(output_file)
    said = [text_of(message.get("content")) for message in trajectory["messages"] if message.get("role") == "assistant"]
    return "\n".join([*[text for text in said if text][-1:], trajectory["info"].get("submission") or ""])


_READERS: dict[str, Callable[[list[Json], bytes], object]] = {
    "codex": _codex,
    "claude-code": _claude_code,
    "gemini-cli": _gemini_cli,
    "opencode": _opencode,
    "mini-swe-agent": _mini_swe_agent,
}
