"""Tokens and their cost, by one definition for every vendor, and the record of each call that an agent made."""

import json
from collections.abc import Iterable, Mapping, Sequence
from operator import not_
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from twoarm.agents.gateway.failures import Failure
from twoarm.core.settings_file import Count, Settings
from twoarm.core.storage import Record

# What a write to a cache costs, in times the price of input. The first is for Anthropic's five minutes and OpenAI's
# thirty alike. Models whose writes cost nothing extra report none.
CACHE_WRITE_FACTORS = {"cache_write": 1.25, "cache_write_1h": 2.0, "cache_write_12h": 2.5}
# `refused` never left the gateway. `abandoned` was under way when the agent stopped or hung up.
CallOutcome = Literal["answered", "refused", "abandoned"] | Failure


class Usage(Record):
    """Counts of tokens."""

    input: int = Field(0, ge=0)  # not read from a cache
    cached: int = Field(0, ge=0)  # read from a cache
    output: int = Field(0, ge=0)  # reasoning included
    cache_write: int = Field(0, ge=0)  # the part of `input` that was written to a cache
    # The parts of `cache_write` that were written for longer than usual.
    cache_write_1h: int = Field(0, ge=0, exclude_if=not_)
    cache_write_12h: int = Field(0, ge=0, exclude_if=not_)

    @property
    def total(self) -> int:
        return self.input + self.cached + self.output

    @classmethod
    def sum(cls, parts: Iterable["Usage"]) -> "Usage":
        parts = list(parts)
        return cls(**{name: sum(getattr(part, name) for part in parts) for name in cls.model_fields})


class Rates(Settings):
    """Prices for a million tokens, in any one currency."""

    input: float = Field(ge=0)
    """The price of input that was not read from a cache."""
    cached: float = Field(ge=0)
    """The price of input that was read from a cache."""
    output: float = Field(ge=0)
    """The price of output, reasoning included."""
    # A lock spells these out. In one from before it did, the first is as `input`, and the others as the first.
    cache_write: float | None = Field(None, ge=0)
    """The price of input that was written to a cache. By default it is 1.25 times `input`."""
    cache_write_1h: float | None = Field(None, ge=0, exclude_if=lambda rate: rate is None)
    """The price of input that was cached for an hour. By default it is 2 times `input`."""
    cache_write_12h: float | None = Field(None, ge=0, exclude_if=lambda rate: rate is None)
    """The price of input that was cached for 12 hours. By default it is 2.5 times `input`."""

    def of(self, usage: Usage) -> float:
        write = self.input if self.cache_write is None else self.cache_write
        cost = usage.input * self.input + usage.cached * self.cached + usage.output * self.output
        cost += usage.cache_write * (write - self.input)
        for tokens, rate in (usage.cache_write_1h, self.cache_write_1h), (usage.cache_write_12h, self.cache_write_12h):
            if rate is not None:
                cost += tokens * (rate - write)
        return cost / 1e6

    def with_cache_writes(self, factors: Mapping[str, float]) -> Self:
        """Each price for writes that is not stated becomes its factor times `input`."""
        missing = [name for name in factors if getattr(self, name) is None]
        return self.model_copy(update={name: round(factors[name] * self.input, 10) for name in missing})


class Price(Rates):
    """A model's rates. `above` has those for a call with more input tokens than the key, cached ones included."""

    above: dict[Count, Rates] = Field(default_factory=dict, exclude_if=not_)
    """Prices for long calls, such as `{200k: {input: 6, cached: 0.6, output: 22.5}}`. They apply to the whole of a call
    that has more input tokens than the key, cached ones included."""

    def of(self, usage: Usage) -> float:
        """The cost of one call. Anthropic, OpenAI and Google all charge the whole of a long one at the higher rates."""
        threshold = self.threshold_passed(usage)
        return self.above[threshold].of(usage) if threshold else super().of(usage)

    def threshold_passed(self, usage: Usage) -> int | None:
        return max((tokens for tokens in self.above if usage.input + usage.cached > tokens), default=None)

    def with_cache_writes(self, factors: Mapping[str, float]) -> Self:
        """In long calls, writes keep the ratio to `input` that they have in short ones."""
        price = super().with_cache_writes(factors)
        stated = price.model_dump(include=set(CACHE_WRITE_FACTORS), exclude_none=True)
        ratios = {name: rate / self.input for name, rate in stated.items()} if self.input else factors
        above = {tokens: rates.with_cache_writes(ratios) for tokens, rates in self.above.items()}
        return price.model_copy(update={"above": above})


class Call(Record):
    """One line of calls.jsonl: a try at a model call, a probe, or a request that the gateway refused."""

    format: Literal[1] = 1
    outcome: CallOutcome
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

    def priced(self, price: Price | None) -> "Call":
        """The call with its costs. An estimate counts against a budget, but is not taken for an answer's cost."""
        amount = price.of(self.usage or self.estimate or Usage()) if price else 0
        is_known = price and (self.usage or (self.estimate and self.outcome != "answered"))
        return self.model_copy(update={"cost": amount if is_known else None, "budget_cost": float(amount)})

    def to_line(self) -> bytes:
        return json.dumps(self.model_dump(mode="json")).encode() + b"\n"

    @property
    def summary(self) -> str:
        return f"HTTP {self.status}, {self.detail}" if self.status not in (None, 200) else self.detail


class ModelUse(Record):
    """The totals of one attempt's calls. What is unknown is None."""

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
    """The calls in calls.jsonl. Text after the last newline is a write that a crash cut short."""
    return [Call.from_json(line, source) for line in content.split(b"\n")[:-1]]
