"""Keeps a frozen protocol on the defaults of the release that froze it."""

from collections.abc import Mapping
from typing import Any

from twoarm.core.settings_file import Settings, SettingsT
from twoarm.gateway.usage import CACHE_WRITE_FACTORS, Price

Defaults = Mapping[str, Any]


def defaults_of(schema: type[Settings]) -> Defaults:
    return {**_single_values(schema), "cache_write_factors": CACHE_WRITE_FACTORS}


def _single_values(schema: type[Settings]) -> Defaults:
    """The defaults that are one value. Lists and tables start empty."""
    defaults: dict[str, Any] = {}
    for name, field in schema.model_fields.items():
        if isinstance(field.default, Settings):
            defaults[name] = _single_values(type(field.default))
        elif field.default is None or isinstance(field.default, int | float | str):
            defaults[name] = field.default
    return defaults


def with_defaults(settings: SettingsT, defaults: Defaults) -> SettingsT:
    """Keys that the user left out take these values."""
    update = {}
    for name, value in settings:
        if isinstance(value, Settings) and isinstance(defaults.get(name), Mapping):
            update[name] = with_defaults(value, defaults[name])
        elif name in defaults and name not in settings.model_fields_set:
            update[name] = defaults[name]
    return settings.model_copy(update=update)


def locked_prices(prices: Mapping[str, Price], defaults: Defaults) -> dict[str, Price]:
    """Prices with those of cache writes spelled out. The first release had no factors, and charged writes as input."""
    return {model: price.with_cache_writes(defaults.get("cache_write_factors", {})) for model, price in prices.items()}
