"""protocols/NAME.private.json: what a protocol's words meant when it was frozen.

A branch moves, and a later twoarm has other defaults, prompts and agents. Pins keep all that from a frozen protocol.
"""

from collections.abc import Mapping
from operator import not_
from typing import Any, Literal

from pydantic import Field

from twoarm.agents.builtins import BuiltIn, load_builtins
from twoarm.agents.gateway.usage import CACHE_WRITE_FACTORS, Price
from twoarm.core.files import File
from twoarm.core.settings_file import Settings, SettingsT
from twoarm.core.storage import Record
from twoarm.protocol.prompt import BuiltInPrompt
from twoarm.protocol.schema import Protocol
from twoarm.study.study import FIRST_PROJECT, BuiltInPatterns

Defaults = Mapping[str, Any]


class Pins(Record):
    """The private half of a lock. As it is constructed, it holds this release's own values."""

    format: Literal[1] = 1
    lock_sha256: str = ""
    commits: Mapping[str, str] = {}  # for each {from: REV}, in the first project
    # Both by a project's id. The names are those that the protocol and the private report use.
    project_commits: Mapping[str, Mapping[str, str]] = Field({}, exclude_if=not_)
    project_names: Mapping[str, str] = {}
    patterns: BuiltInPatterns = BuiltInPatterns()
    prompt: BuiltInPrompt = BuiltInPrompt()
    builtins: Mapping[str, BuiltIn] = Field(default_factory=load_builtins)
    defaults: Defaults = Field(default_factory=lambda: _defaults_of(Protocol))
    # By a folder's path from the study: its files as they were frozen, where copying the study has altered them.
    folders: Mapping[str, tuple[File, ...]] = Field({}, exclude=True)
    source: str = ""  # the protocol's file, a character for each byte, which an amendment puts back

    @property
    def source_bytes(self) -> bytes:
        return self.source.encode("latin-1")

    def commit_of(self, project: str, revision: str) -> str | None:
        """The commit that a revision named in the project with this id."""
        return (self.commits if project == FIRST_PROJECT else self.project_commits.get(project, {})).get(revision)

    def with_commits(self, project: str, commits: Mapping[str, str]) -> "Pins":
        if project == FIRST_PROJECT:
            return self.model_copy(update={"commits": commits})
        return self.model_copy(update={"project_commits": {**self.project_commits, project: commits}})

    def with_source(self, content: bytes) -> "Pins":
        return self.model_copy(update={"source": content.decode("latin-1")})


def _defaults_of(schema: type[Settings]) -> Defaults:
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
    """The settings, with these values for the keys that the user left out."""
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
