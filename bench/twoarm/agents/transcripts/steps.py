"""A transcript as the steps that a reader follows. They look the same for every agent."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal

from twoarm.agents.gateway.dialect import MALFORMED, Item, Json
from twoarm.agents.transcripts.commands import Purpose, actions_of, purpose_of, result_positions
from twoarm.agents.transcripts.exposure import Arrival

_PURPOSES: tuple[Purpose, ...] = ("edit", "test", "command", "read")  # a call with several is known by the first
# Some agents wrap a command's output in a JSON object: the whole of a result, or lines of it.
_OBJECT = re.compile(r'\A\{\s*"(?s:.*)\}\Z|^\{".*\}$', re.M)
_OUTPUT_KEYS = ("output", "stdout")


@dataclass(slots=True, eq=False)
class TranscriptStep:
    """A message, or a tool call with its result."""

    position: int  # in the transcript
    kind: Literal["system", "user", "assistant", "tool"] | Purpose
    text: str  # the message, the command, or the tool's name and paths
    arguments: str = ""  # of a tool, if `text` does not say it all
    result: str | None = None
    arrivals: list[Arrival] = field(default_factory=list)  # of layer text, in the message or the result

    @property
    def is_call(self) -> bool:
        return self.kind not in ("system", "user", "assistant")


@dataclass
class Conversation:
    """Steps in order. A sub-agent's conversation stands among its parent's steps, at the point where it began."""

    entries: list["TranscriptStep | Conversation"] = field(default_factory=list)

    @property
    def steps(self) -> Iterator[TranscriptStep]:
        """Its steps, with those of its sub-agents."""
        for entry in self.entries:
            yield from entry.steps if isinstance(entry, Conversation) else [entry]

    @property
    def preamble(self) -> list[TranscriptStep]:
        """What the agent's program says of its own before the first reply: all but the prompt and layer text."""
        opening = [entry for entry in takewhile(_is_told, self.entries) if isinstance(entry, TranscriptStep)]
        prompt = next((step for step in reversed(opening) if step.kind == "user"), None)
        return [step for step in opening if step is not prompt and not step.arrivals]

    @property
    def has_calls(self) -> bool:
        return any(step.is_call for step in self.steps)


def _is_told(entry: TranscriptStep | Conversation) -> bool:
    return isinstance(entry, TranscriptStep) and entry.kind in ("system", "user")


def parse_transcript(content: bytes) -> list[Item]:
    return [Item(**fields) for fields in json.loads(b"[%s]" % content.strip().replace(b"\n", b","))]


def conversations_by_run(transcript: Sequence[Item], arrivals: Iterable[Arrival]) -> dict[int, list[Conversation]]:
    """For each run of the agent, its own conversations. There are several if it began anew, as after a compaction."""
    results, steps = result_positions(transcript), {}
    answers = set(results.values())
    members: dict[int, dict[int, list[TranscriptStep]]] = {}
    for position, item in enumerate(transcript):
        if position in answers:
            continue
        steps[position] = step = _step(position, item)
        if position in results:
            step.result = _unwrapped(transcript[results[position]].text)
            steps[results[position]] = step
        members.setdefault(item.run, {}).setdefault(item.conversation, []).append(step)
    for arrival in arrivals:
        steps[arrival.position].arrivals.append(arrival)
    return {run: _nested(list(conversations.values()), results) for run, conversations in members.items()}


def _nested(conversations: Sequence[list[TranscriptStep]], results: dict[int, int]) -> list[Conversation]:
    """One that begins while another waits for a tool, or is yet to go on, is that one's sub-agent or helper."""
    own: list[Conversation] = []
    parent: list[TranscriptStep] = []
    for steps in conversations:
        start = steps[0].position
        if parent and _end(parent[-1], results) > start:
            before = sum(_start(entry) < start for entry in own[-1].entries)
            own[-1].entries.insert(before, Conversation(list(steps)))
        else:
            own.append(Conversation(list(parent := steps)))
    return own


def _start(entry: TranscriptStep | Conversation) -> int:
    return _start(entry.entries[0]) if isinstance(entry, Conversation) else entry.position


def _end(last: TranscriptStep, results: dict[int, int]) -> float:
    return results.get(last.position, float("inf")) if last.is_call else last.position


def _step(position: int, item: Item) -> TranscriptStep:
    if item.role == "tool_result":  # of a call that the agent's program made up
        return TranscriptStep(position, "tool", "", result=_unwrapped(item.text))
    if item.role != "tool_call":
        return TranscriptStep(position, item.role, item.text)
    actions = list(actions_of(item))
    purposes = {purpose_of(action) for action in actions}
    kind = next((purpose for purpose in _PURPOSES if purpose in purposes), None)
    is_command = bool(actions) and all(action.is_shell for action in actions)
    text = "\n".join(action.text for action in actions) or item.tool
    return TranscriptStep(position, kind or "tool", text, "" if is_command else _arguments(item.text))


def _arguments(text: str) -> str:
    with suppress(*MALFORMED):
        return _fields(json.loads(text))
    return text


def _unwrapped(result: str) -> str:
    """A tool's result, with any output that it holds as a JSON string written out in lines."""

    def written_out(match: re.Match[str]) -> str:
        with suppress(*MALFORMED):
            fields = json.loads(match[0])
            if any(key.startswith(_OUTPUT_KEYS) and isinstance(fields[key], str) for key in fields):
                return _fields(fields)
        return match[0]

    return _OBJECT.sub(written_out, result) if any(f'"{key}' in result for key in _OUTPUT_KEYS) else result


def _fields(fields: Json) -> str:
    return "\n".join(_field(key, value) for key, value in fields.items())


def _field(key: str, value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"{key}:\n{text}" if "\n" in text else f"{key}: {text}"
