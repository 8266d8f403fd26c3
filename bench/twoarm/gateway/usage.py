"""Tokens and their cost, by one definition for every vendor."""

from collections.abc import Iterable, Mapping
from operator import not_
from typing import Self

from pydantic import Field

from twoarm.core.settings_file import Settings
from twoarm.core.storage import Record
from twoarm.core.units import Count

# What a write to a cache costs, in times the price of input. The first is for Anthropic's five minutes and OpenAI's
# thirty alike. Models whose writes cost nothing extra report none.
CACHE_WRITE_FACTORS = {"cache_write": 1.25, "cache_write_1h": 2.0, "cache_write_12h": 2.5}


class Usage(Record):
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
    cached: float = Field(ge=0)
    output: float = Field(ge=0)
    # A lock spells these out. In one from before it did, the first is as `input`, and the others as the first.
    cache_write: float | None = Field(None, ge=0)
    cache_write_1h: float | None = Field(None, ge=0, exclude_if=lambda rate: rate is None)
    cache_write_12h: float | None = Field(None, ge=0, exclude_if=lambda rate: rate is None)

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
