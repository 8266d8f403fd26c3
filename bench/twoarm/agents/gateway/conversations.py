"""Tells apart the conversations of one run of an agent: its own, and those of its sub-agents and helpers.

No API says which conversation a call belongs to. But each request repeats its conversation so far, and answers the
tool calls of the reply before.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from twoarm.agents.gateway.dialect import Item


@dataclass(frozen=True)
class _LastCall:
    """Where a conversation stands."""

    told: Sequence[Item]
    replied: Sequence[Item]

    def is_answered_in(self, told: Sequence[Item]) -> bool:
        """Whether a request has the result of one of its tool calls."""
        calls = {item.id for item in self.replied if item.id}
        return any(item.id in calls for item in told)

    def has_grown_into(self, told: Sequence[Item]) -> bool:
        """Whether a request adds to it. A sub-agent that inherits it has no result yet for the call that made it."""
        role = "tool_result" if any(item.role == "tool_call" for item in self.replied) else "user"
        has_more = sum(item.role == role for item in told) > sum(item.role == role for item in self.told)
        return has_more and {item for item in self.told if item.role == "user"} <= set(told)


class Conversations:
    """Numbers conversations from 0, in the order in which they begin."""

    def __init__(self) -> None:
        self._last_calls: list[_LastCall] = []
        self._latest = 0

    def place(self, told: Sequence[Item], replied: Sequence[Item]) -> int:
        """Takes a call's request and reply, and gives the number of its conversation."""
        items = set(told)
        fits = [
            (last.is_answered_in(told), len(items.intersection(last.told)), number)
            for number, last in enumerate(self._last_calls)
            if last.is_answered_in(told) or last.has_grown_into(told) or self._is_tried_again(number, told)
        ]
        self._latest = max(fits)[-1] if fits else len(self._last_calls)
        self._last_calls[self._latest : self._latest + 1] = [_LastCall(told, replied)]
        return self._latest

    def _is_tried_again(self, number: int, told: Sequence[Item]) -> bool:
        last = self._last_calls[number]
        return told == last.told and (number == self._latest or not last.replied)
