"""The frozen form of a protocol. It can be published: all private text is there only as salted digests."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from pydantic import Field, field_validator

from twoarm.agents.builtins import BuiltIn, load_builtins
from twoarm.agents.gateway.dialect import Api
from twoarm.agents.gateway.session import Retries
from twoarm.agents.gateway.usage import CACHE_WRITE_FACTORS, Price
from twoarm.core.files import File
from twoarm.core.settings_file import Settings, SettingsT
from twoarm.core.storage import Record
from twoarm.core.text import counted
from twoarm.protocol.power import Power
from twoarm.protocol.prompt import BuiltInPrompt
from twoarm.protocol.schema import LayerKind, Limits, Protocol
from twoarm.sandbox.interface import Platform
from twoarm.scoring.outcomes import Outcome
from twoarm.stats.sequential import SequentialDesign
from twoarm.study.study import BuiltInPatterns


class Amendment(Record):
    parent: str
    parent_sha256: str
    parent_head: str  # of its ledger
    reason: str
    changes: tuple[str, ...]
    rescores_all: bool
    # Trials of the parent in which an agent had finished, or that were settled as missing.
    results: int
    carried: int  # of those, how many count here
    rescored: int  # of the carried, how many lose their verdict and are scored again
    previous: "Amendment | None"  # the parent's own

    @property
    def set_aside(self) -> int:
        return self.results - self.carried

    @property
    def history(self) -> "tuple[Amendment, ...]":
        """Every amendment since the first registration, oldest first."""
        return (*(self.previous.history if self.previous else ()), self)


class Pilot(Record):
    protocol: str
    number: int
    sha256: str
    ledger_head: str
    tasks: int
    registered_tasks: int  # of its tasks, how many this lock has too
    trials: int  # that it began itself, and did not take over from the pilot before


class EarlierRun(Record):
    """Another protocol of the study that had results on this lock's tasks."""

    protocol: str
    sha256: str
    ledger_head: str
    shared_tasks: int  # that had a result
    results: int  # trials, on those tasks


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


class LockedCheck(Record):
    command: str
    turns: int


class LockedArm(Record):
    layer: LayerKind
    layer_source: str | None
    runner: str
    runner_content: str
    agent: str | None  # a built-in's name and release
    api: Api | None
    scripted: bool
    model: str | None
    effort: str | None
    prompt: str
    parts: Mapping[str, str]  # of the layer, for each of `keep`, `remove` and `sham` that it uses
    steps: int
    step_models: tuple[str, ...]  # beside `model`
    stop_check: LockedCheck | None
    aa: bool

    @property
    def particulars(self) -> list[str]:
        """In words, what sets it apart from a plain arm."""
        changes = {
            "keep": "only some parts kept",
            "remove": "some parts removed",
            "sham": "neutral text put in its place",
        }
        words = ["an A/A copy of the control, which measures noise"] * self.aa + [
            changes[how] for how in sorted(self.parts)
        ]
        words += [f"a pipeline of {self.steps} steps"] * (self.steps > 1) + [f"a step on {m}" for m in self.step_models]
        check = self.stop_check
        return words + ([f"a stop check with {counted(check.turns, 'further turn')}"] if check else [])


class LockedTask(Record):
    conditions: str
    base: str
    statement: str
    reference: str
    hidden_tests: str
    project_build: str
    environment: str  # a key of `environments`
    statement_source: str
    fail_to_pass: int
    pass_to_pass: int
    flags: tuple[str, ...]
    scope: str  # of the regression tests: changed, package, suite, or whatever a custom command runs


class LockedEnvironment(Record):
    toolchain: str
    runtime: str
    packages: tuple[str, ...]
    # By package, the digest of the hashes that its files may have. The task holds the hashes themselves.
    hashes: Mapping[str, str] = Field(default={}, exclude_if=lambda hashes: not hashes)


LeftOut = Literal["arms_equal", "layer_quotes_fix", "controls_failed", "layer_is_needed"]


class Controls(Record):
    """Whether the reference fix, and an empty change, resolved a task."""

    reference: bool
    empty: bool
    runs: int


class Checks(Record):
    """What `freeze` found."""

    left_out: Mapping[str, LeftOut]
    controls: Mapping[str, Controls]
    layer_postdates_fix: tuple[str, ...]  # tasks
    kept_guidance: int  # files


# What was so at the freeze. It is in the hash, but a study that moves on has not drifted from it.
RECORDED = ("rules", "funnel", "amendment", "pilots", "earlier_runs")


class Lock(Record):
    """A field added after a release needs a default that means what locks without it did."""

    format: Literal[1] = 1
    rules: Mapping[str, int]
    hypothesis: str
    control: str
    arms: Mapping[str, LockedArm]
    repeats: int
    seed: int
    alpha: float
    margin: float | None
    primary: Outcome
    sequential: SequentialDesign | None
    power: Power
    aa: bool
    limits: Limits
    other_models: tuple[str, ...]
    prices: Mapping[str, Price]
    retries: Retries
    task_selection: str
    path_patterns: str
    platform: Platform
    tasks: Mapping[str, LockedTask]
    environments: Mapping[str, LockedEnvironment]
    trees: Mapping[str, Mapping[str, str]]  # by task, then arm
    checks: Checks
    funnel: Mapping[str, int] = {}  # candidates by the reason they were dropped, or `accepted`
    amendment: Amendment | None = None
    pilots: tuple[Pilot, ...] = ()
    earlier_runs: tuple[EarlierRun, ...] = ()

    @field_validator("limits", mode="wrap")
    @classmethod
    def _null_is_no_limit(cls, given: Any, read: Callable[[Any], Limits]) -> Limits:
        """In a settings file it would be the default, which a later release may change."""
        nulls = {name: None for name, value in given.items() if value is None} if isinstance(given, dict) else {}
        return read(given).model_copy(update=nulls)

    @property
    def trials(self) -> int:
        return len(self.tasks) * len(self.arms) * self.repeats


class Pins(Record):
    """Private, beside the lock: what the protocol's words meant when it was frozen."""

    format: Literal[1] = 1
    lock_sha256: str = ""
    commits: Mapping[str, str] = {}  # for each {from: REV}
    patterns: BuiltInPatterns = BuiltInPatterns()
    prompt: BuiltInPrompt = BuiltInPrompt()
    builtins: Mapping[str, BuiltIn] = Field(default_factory=load_builtins)
    defaults: Defaults = Field(default_factory=lambda: defaults_of(Protocol))
    # By a folder's path from the study: its files as they were frozen, where copying the study has altered them.
    folders: Mapping[str, tuple[File, ...]] = Field({}, exclude=True)
    source: str = ""  # the protocol's file, a character for each byte, which an amendment puts back

    @property
    def source_bytes(self) -> bytes:
        return self.source.encode("latin-1")

    def with_source(self, content: bytes) -> "Pins":
        return self.model_copy(update={"source": content.decode("latin-1")})


_MOST_CHANGES = 40
_WORDS = {
    "layer_source": "the layer's revision or folder",
    "runner_content": "the runner's command or files",
    "statement": "statement.md",
    "task_selection": "`tasks`, `merged_after` or `statements`",
    "path_patterns": "`layer` or `tests` in study.yaml",
    "trees": "the starting tree of",
    "rules": "twoarm's rules for",
    "power": "plan",
    "arms": "arm",
    "tasks": "task",
}


def differences(frozen: Lock, now: Lock) -> list[str]:
    """One readable line for each thing that differs."""
    return list(_differences((), frozen.model_dump(mode="json"), now.model_dump(mode="json")))


def amended_settings(parent: Lock, amended: Lock) -> list[str]:
    """Leaves out what only follows from another change."""
    follows = {*RECORDED, "checks", "environments"} - {"rules"}
    plan = {name: getattr(amended.power, name) for name in ("effect", "discordance", "target")}
    same = {name: getattr(parent, name) for name in follows} | {"power": parent.power.model_copy(update=plan)}
    same["trees"] = {task: amended.trees.get(task, trees) for task, trees in parent.trees.items()}
    lines = differences(parent, amended.model_copy(update=same))
    return lines if len(lines) <= _MOST_CHANGES else [*lines[:_MOST_CHANGES], f"and {len(lines) - _MOST_CHANGES} more"]


def _differences(path: tuple[str, ...], frozen: Any, now: Any) -> Iterator[str]:
    if isinstance(frozen, dict) and isinstance(now, dict):
        for key in sorted({*frozen, *now}):
            yield from _differences((*path, key), frozen.get(key), now.get(key))
    elif frozen != now:
        # Every other part of a path is a name that the user chose.
        words = [part if index % 2 else _WORDS.get(part, part) for index, part in enumerate(path)]
        what = ": ".join(filter(None, [" ".join(words[:2]), " ".join(words[2:])]))
        if isinstance(frozen, dict) or isinstance(now, dict):
            yield f"{what} was {'added' if frozen is None else 'removed'}"
        elif any(isinstance(value, list) or len(str(value)) >= 64 for value in (frozen, now)):
            yield f"{what} changed"
        else:
            yield f"{what} was {frozen} and is now {now}".replace(" None", " not set")
