"""What the gateway has to know about one vendor's API."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from twoarm.agents.gateway.usage import Usage

Api = Literal["anthropic", "openai", "gemini"]
Json = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool_call", "tool_result"]
# What reading JSON of an unexpected shape raises.
MALFORMED = (ValueError, KeyError, TypeError, AttributeError, IndexError, RecursionError)


@dataclass(frozen=True)
class Item:
    """One step of a conversation, whoever the vendor."""

    role: Role
    text: str  # for a tool call, its arguments
    tool: str = ""
    id: str = ""  # joins a result to its call
    # Where it stands in a transcript. Both count from 0.
    run: int = 0  # of the agent: a step of its pipeline, or a further turn after a stop check
    conversation: int = 0  # within the run


class Reply(ABC):
    """Takes a response's events one by one, or its whole body."""

    def __init__(self) -> None:
        self.usage: Usage | None = None
        self.model: str | None = None
        self.has_output = False  # the model has begun to think, write or call a tool
        self.is_complete = False
        self.error: Json | None = None

    @abstractmethod
    def take(self, event: Json) -> None: ...

    @abstractmethod
    def items(self) -> Iterable[Item]: ...


class Dialect(ABC):
    """One kind of model call: its path, and how its requests and responses are read."""

    api: ClassVar[Api]
    # Matches a path without its version. The group `free` marks a call that only counts tokens.
    route: ClassVar[re.Pattern[str]]
    default_version: ClassVar[str] = "v1"
    reply: ClassVar[type[Reply]]

    def model(self, path: str, body: Json) -> str:
        return str(body["model"])

    @abstractmethod
    def hosted_features(self, body: Json) -> Iterator[str]:
        """Whatever would have the provider search, fetch or run something. Unknown tools count too."""

    @abstractmethod
    def inputs(self, body: Json) -> Iterator[Item]:
        """All that the request tells the model, less the model's own earlier turns."""

    @abstractmethod
    def plain_call(self, model: str, prompt: str) -> tuple[str, Json]:
        """The path and body of a call with nothing optional in it, since a server could refuse any option."""

    def ask_for_usage(self, body: Json) -> bool:
        """Changes the request if it would get no token counts. Says whether it did."""
        return False


def objects_in(value: Any, skip: Iterable[str] = ()) -> Iterator[Json]:
    """Every JSON object at any depth, except under the keys in `skip`."""
    if isinstance(value, dict):
        yield value
        value = [inner for key, inner in value.items() if key not in skip]
    if isinstance(value, list):
        for inner in value:
            yield from objects_in(inner, skip)


def text_of(content: Any) -> str:
    """The text of a message's content, which may be a string or nested parts."""
    if isinstance(content, str):
        return content
    keys = ("text", "content", "output", "stdout", "stderr", "error")
    return "\n".join(part[key] for part in objects_in(content) for key in keys if isinstance(part.get(key), str))


def tool_descriptions(tools: Any) -> Iterator[Item]:
    """The tools' descriptions as one item. Some agents list a layer's skills and sub-agents there."""
    if texts := [tool["description"] for tool in objects_in(tools) if isinstance(tool.get("description"), str)]:
        yield Item("system", "\n".join(texts), tool="tool descriptions")


def arguments_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def is_remote(address: Any) -> bool:
    return isinstance(address, str) and not address.startswith("data:")
