"""The record of each request that an agent made, and what they add up to."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from twoarm.core.storage import Record
from twoarm.gateway.failures import Failure
from twoarm.gateway.usage import Usage

# `refused` never left the gateway. `abandoned` was under way when the agent stopped or hung up.
Outcome = Literal["answered", "refused", "abandoned"] | Failure


class Call(Record):
    format: Literal[1] = 1
    outcome: Outcome
    detail: str = ""
    status: int | None = None
    model: str | None = None
    returned_model: str | None = None
    seconds: float = 0
    usage: Usage | None = None
    estimate: Usage | None = None  # from the bytes sent and received, where the model read it and gave no counts
    is_whole: bool = False  # the answer came to its end, even if the agent had gone by then
    is_probe: bool = False  # sent by the gateway, to see whether the provider works
    cost: float | None = None
    # What budgets count.
    budget_tokens: int = 0
    budget_cost: float = 0

    def to_line(self) -> bytes:
        return json.dumps(self.model_dump(mode="json")).encode() + b"\n"

    @property
    def summary(self) -> str:
        return f"HTTP {self.status}, {self.detail}" if self.status not in (None, 200) else self.detail


class ModelUse(Record):
    """One attempt's calls. Unknown is null."""

    calls: int
    refused: int
    faults: int
    usage: Usage | None
    is_usage_partial: bool  # a stream ended before its final counts
    cost: float | None
    budget_cost: float
    probes: int = 0
    probe_cost: float = 0  # in `budget_cost`, and not in `cost`
    returned_models: tuple[tuple[str, str], ...]  # pairs of asked for and returned
    # The model and the counts of each call in `cost`, so that an amendment can price them again.
    metered: tuple[tuple[str | None, Usage], ...] | None = Field(None, exclude_if=lambda calls: calls is None)

    @classmethod
    def of(cls, calls: Sequence[Call]) -> "ModelUse":
        probes, own = [call for call in calls if call.is_probe], [call for call in calls if not call.is_probe]
        answered = [call for call in own if call.outcome == "answered"]
        counted = [call for call in own if call.usage or call.outcome == "answered"]
        paid = [call for call in own if call.usage or call.estimate or call.outcome == "answered"]
        usages = [call.usage for call in counted if call.usage]
        costs = [call.cost for call in paid if call.cost is not None]
        is_partial = any(c.budget_tokens and c.outcome != "answered" and not (c.is_whole and c.usage) for c in own)
        return cls(
            calls=len(answered),
            refused=sum(call.outcome == "refused" for call in own),
            faults=sum(call.outcome in ("fault", "dead_key") for call in own),
            usage=Usage.sum(usages) if (counted or not is_partial) and len(usages) == len(counted) else None,
            is_usage_partial=is_partial,
            cost=round(sum(costs), 8) if (paid or not is_partial) and len(costs) == len(paid) else None,
            probes=len(probes),
            probe_cost=round(sum(call.budget_cost for call in probes), 8),
            budget_cost=round(sum(call.budget_cost for call in calls), 8),
            metered=tuple((call.model, used) for call in paid if (used := call.usage or call.estimate)),
            returned_models=tuple(
                sorted({(c.model, c.returned_model) for c in answered if c.model and c.returned_model})
            ),
        )


def parse_calls(content: bytes, source: Path) -> list[Call]:
    """Text after the last newline is a write that a crash cut short."""
    return [Call.from_json(line, source) for line in content.split(b"\n")[:-1]]
