"""protocols/NAME.lock.json: the frozen form of a protocol, and its hash.

Whatever can change a result is a field of `Lock`, and `Experiment.lock` fills them in. A lock can be published, since
all private text is there only as salted digests.
"""

from collections.abc import Callable, Iterator, Mapping
from operator import not_
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from twoarm.agents.gateway.dialect import Api
from twoarm.agents.gateway.session import Retries
from twoarm.agents.gateway.usage import Price
from twoarm.core.storage import Record, sha256
from twoarm.core.text import counted
from twoarm.protocol.power import Power
from twoarm.protocol.schema import CheckKind, LayerKind, Limits
from twoarm.sandbox.interface import Platform
from twoarm.scoring.outcomes import Amount, Rate, outcomes_with
from twoarm.stats.criteria import Population
from twoarm.stats.sequential import SequentialDesign
from twoarm.study.study import FIRST_PROJECT
from twoarm.study.tasks import ProjectId

TreeSeals = Mapping[str, Mapping[str, str]]  # of the trees that trials start from, by task and then arm
LeftOut = Literal["arms_equal", "layer_quotes_fix", "controls_failed", "layer_is_needed"]
# What was so at the freeze. It is in the hash, but a study that moves on has not drifted from it.
RECORDED = ("rules", "funnel", "amendment", "pilots", "earlier_runs")
_WORDS = {
    "layer_source": "the layer's revision or folder",
    "runner_content": "the runner's command or files",
    "statement": "statement.md",
    "task_selection": "`tasks`, `projects`, `merged_after` or `statements`",
    "path_patterns": "`layer` or `tests` in study.yaml",
    "trees": "the starting tree of",
    "rules": "twoarm's rules for",
    "power": "plan",
    "arms": "arm",
    "tasks": "task",
    "projects": "project",
    "layers": "the layer of the arm",
    "registered_checks": "check",
}
# Each completes "The primary outcome is". `verify` checks them, so they stay as they were released.
_CHECK_DEFINITIONS: dict[CheckKind, str] = {
    "changed": "whether the agent's change touches a registered path",
    "command": "whether a registered command passes on the agent's change",
    "ran": "whether the agent ran a registered command",
    "skill": "whether the agent opened a registered skill",
    "builtin": "whether a test of the agent's fails on the base and passes with its change",
    "ask": "whether a model that is not told the arm answers yes to a registered question about the change",
}


def lock_hash(content: bytes) -> str:
    """The hash that is published: the SHA-256 of a lock file's bytes, which `Lock.to_json` gives.

    Never take it from a lock that was read and written again, since a later release may spell the same lock otherwise.
    """
    return sha256(content)


class LockedStopCheck(Record):
    command: str
    turns: int


class LockedArm(Record):
    """An arm's public settings, and seals of its private ones."""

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
    stop_check: LockedStopCheck | None
    aa: bool

    @property
    def particulars(self) -> list[str]:
        """In words, what sets it apart from a plain arm."""
        changes = {
            "keep": "only some parts kept",
            "remove": "some parts removed",
            "sham": "neutral text put in its place",
        }
        words = ["an A/A copy of the control, which measures noise"] if self.aa else []
        words += [changes[how] for how in sorted(self.parts)]
        if self.steps > 1:
            words.append(f"a pipeline of {self.steps} steps")
        words += [f"a step on {model}" for model in self.step_models]
        if self.stop_check:
            words.append(f"a stop check with {counted(self.stop_check.turns, 'further turn')}")
        return words


class LockedCheck(Record):
    """A check's kind, the seal of what it asks, and for `ask` who answers."""

    kind: CheckKind
    content: str
    agent: str | None = None  # a built-in's name and release
    model: str | None = None
    scripted: bool = False

    @property
    def definition(self) -> str:
        return _CHECK_DEFINITIONS[self.kind]

    @property
    def is_model_labelled(self) -> bool:
        return self.kind == "ask"


class LockedLayer(Record):
    kind: LayerKind
    source: str | None  # the seal of its commit or files


class LockedProject(Record):
    """What each project has of its own: the seal of its path patterns, and the layer that each arm gives it."""

    path_patterns: str
    layers: Mapping[str, LockedLayer]


class LockedTask(Record):
    """A task as seals of its parts, and the few facts about it that are public."""

    project: ProjectId = FIRST_PROJECT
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
    # From conda-forge, under `packages` or a server's name.
    conda: Mapping[str, tuple[str, ...]] = Field(default={}, exclude_if=lambda pins: not pins)


class Controls(Record):
    """Whether the reference fix, and an empty change, resolved a task or passed a check on it."""

    reference: bool
    empty: bool
    runs: int


class Preflight(Record):
    """What `freeze` found when it tried the tasks."""

    left_out: Mapping[str, LeftOut]
    controls: Mapping[str, Controls]
    layer_postdates_fix: tuple[str, ...]  # tasks
    kept_guidance: int  # files
    # By check and then task. A check that reads a transcript, or pays a model, cannot be tried.
    tried: Mapping[str, Mapping[str, Controls]] = Field({}, exclude_if=not_)


class Amendment(Record):
    """What an amending lock discloses of its parent: the changes, and the results that existed by then."""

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
    """A pilot that ran before the freeze."""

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


class Lock(Record):
    """All that the hash covers. A field added after a release needs a default that means what older locks did."""

    format: Literal[1] = 1
    rules: Mapping[str, int]
    hypothesis: str
    control: str
    arms: Mapping[str, LockedArm]
    repeats: int
    seed: int
    alpha: float
    margin: float | None
    primary: str
    no_worse: Mapping[str, float] = Field({}, exclude_if=not_)
    population: Population = Field("similar_tasks", exclude_if=lambda population: population == "similar_tasks")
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
    projects: Mapping[str, LockedProject] = Field({}, exclude_if=not_)  # by id, but for the first: see `project_of`
    environments: Mapping[str, LockedEnvironment]
    trees: TreeSeals
    checks: Preflight
    registered_checks: Mapping[str, LockedCheck] = Field({}, exclude_if=not_)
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

    @model_validator(mode="after")
    def _outcomes_are_known(self) -> Self:
        if unknown := {self.primary, *self.no_worse} - self.outcomes.keys():
            raise ValueError(f"`{min(unknown)}` is neither an outcome nor a check")
        return self

    @property
    def outcomes(self) -> dict[str, Rate | Amount]:
        """The built-in outcomes and its checks, by name."""
        checks = self.registered_checks
        return outcomes_with(sorted(checks), [name for name in checks if checks[name].is_model_labelled])

    @property
    def trials(self) -> int:
        return len(self.tasks) * len(self.arms) * self.repeats

    @property
    def tasks_by_project(self) -> dict[str, list[str]]:
        """By id, the projects that have tasks here."""
        projects = sorted({task.project for task in self.tasks.values()})
        return {each: [name for name, task in self.tasks.items() if task.project == each] for each in projects}

    def layer_kinds(self, arm: str) -> list[LayerKind]:
        """The kinds of layer that an arm gives to the projects."""
        return sorted({self.project_of(tasks[0]).layers[arm].kind for tasks in self.tasks_by_project.values()})

    def project_of(self, task: str) -> LockedProject:
        """A task's project. The first project's parts lie in `path_patterns` and `arms`."""
        if project := self.projects.get(self.tasks[task].project):
            return project
        layers = {name: LockedLayer(kind=arm.layer, source=arm.layer_source) for name, arm in self.arms.items()}
        return LockedProject(path_patterns=self.path_patterns, layers=layers)


def differences(frozen: Lock, now: Lock) -> list[str]:
    """One readable line for each thing that differs."""
    # What a lock leaves out when it is not set, so that a first entry is named as any later one is.
    unset: dict[str, Any] = {"registered_checks": {}, "projects": {}, "no_worse": {}, "population": "similar_tasks"}
    before, after = (unset | lock.model_dump(mode="json") for lock in (frozen, now))
    return list(_differences((), before, after))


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
