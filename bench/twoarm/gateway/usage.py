"""Tokens and their cost, by one definition for every vendor."""

from collections.abc import Iterable

from pydantic import Field

from twoarm.core.settings_file import Settings
from twoarm.core.storage import Record


class Usage(Record):
    input: int = Field(0, ge=0)  # not read from a cache
    cached: int = Field(0, ge=0)  # read from a cache
    output: int = Field(0, ge=0)  # reasoning included
    cache_write: int = Field(0, ge=0)  # the part of `input` that was written to a cache

    @property
    def total(self) -> int:
        return self.input + self.cached + self.output

    @classmethod
    def sum(cls, parts: Iterable["Usage"]) -> "Usage":
        parts = list(parts)
        return cls(**{name: sum(getattr(part, name) for part in parts) for name in cls.model_fields})


class Price(Settings):
    """For a million tokens, in any one currency."""

    input: float = Field(ge=0)
    cached: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_write: float | None = Field(None, ge=0)  # by default, as `input`

    def of(self, usage: Usage) -> float:
        surcharge = 0 if self.cache_write is None else self.cache_write - self.input
        plain = usage.input * self.input + usage.cached * self.cached + usage.output * self.output
        return (plain + usage.cache_write * surcharge) / 1e6
