"""Finds the final message in each built-in agent's output. Tokens and faults come from the gateway instead."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import groupby

from twoarm.agents.gateway.dialect import MALFORMED, Json, text_of

# What the main agent said, piece by piece, with None wherever a message ends.
_Pieces = Iterator[str | None]
_Reader = Callable[[bytes, bytes], str | None]  # of stdout and of the job's output.json


def final_message(builtin: str, stdout: bytes, output_file: bytes, has_spoken: bool) -> str | None:
    """The main agent's last message. It is empty if the agent said nothing, and None if its output cannot be read.

    `has_spoken` is what the gateway saw. If the output shows none of it, its format is not the one that is read here.
    """
    if builtin not in _READERS:  # it prints plain text, as a user's own agent does
        return stdout.decode(errors="replace")
    try:
        message = _READERS[builtin](stdout, output_file)
    except MALFORMED:
        return None
    return None if has_spoken and not message else message


def _stream_reader(opening: str, pieces_of: Callable[[list[Json]], _Pieces]) -> _Reader:
    """A reader of JSON lines on stdout. An event of the type `opening` shows that the format is the known one."""

    def read(stdout: bytes, _: bytes) -> str | None:
        events = _events(stdout)
        is_known = any(event.get("type") == opening for event in events)
        return _last_message(pieces_of(events)) if is_known else None

    return read


def _events(stdout: bytes) -> list[Json]:
    """The lines that are JSON objects. A last one that is cut short is an error, as it may have been the message."""
    *earlier, last = (line for line in stdout.splitlines() if line.startswith(b"{"))
    events = []
    for line in earlier:
        with suppress(*MALFORMED):
            events.append(json.loads(line))
    return [*events, json.loads(last)]


def _last_message(pieces: _Pieces) -> str:
    messages = ["".join(filter(None, run)).strip() for _, run in groupby(pieces, lambda piece: piece is None)]
    return next(filter(None, reversed(messages)), "")


def _codex(events: list[Json]) -> _Pieces:
    for item in (event["item"] for event in events if event.get("type") == "item.completed"):
        if item["type"] == "agent_message":
            yield item["text"] + "\n"
        elif item["type"] not in ("reasoning", "error"):
            yield None


def _claude_code(events: list[Json]) -> _Pieces:
    """Its closing `result` holds only the last block of a message, and is missing if the agent was stopped."""
    for event in events:
        if event.get("type") == "result":
            yield None
        # It words a sub-agent's messages, and errors of the API, as the assistant's too.
        elif event.get("type") == "assistant" and not (event.get("parent_tool_use_id") or event.get("error")):
            for block in event["message"]["content"]:
                if block["type"] == "text":
                    yield block["text"] + "\n"
                elif block["type"] == "tool_use":
                    yield None


def _gemini_cli(events: list[Json]) -> _Pieces:
    for event in events:
        yield event["content"] if event.get("role") == "assistant" else None


def _opencode(events: list[Json]) -> _Pieces:
    for event in events:
        if event.get("type") == "step_start":
            yield None
        elif event.get("type") == "text" and not event["part"].get("synthetic"):
            yield event["part"]["text"] + "\n"


def _mini_swe_agent(_: bytes, output_file: bytes) -> str:
    """It ends with a command, so its last words are beside that command, before it or in its output."""
    trajectory = json.loads(output_file)

    def pieces() -> _Pieces:
        for message in trajectory["messages"]:
            # A reply with no command is kept only here.
            for choice in message.get("extra", {}).get("response", {}).get("choices", []):
                yield text_of(choice["message"]["content"]) + "\n"
            yield None

    return f"{_last_message(pieces())}\n{trajectory['info'].get('submission') or ''}".strip()


_READERS: dict[str, _Reader] = {
    "claude-code": _stream_reader("system", _claude_code),
    "codex": _stream_reader("thread.started", _codex),
    "gemini-cli": _stream_reader("init", _gemini_cli),
    "mini-swe-agent": _mini_swe_agent,
    "opencode": _stream_reader("step_start", _opencode),
}
