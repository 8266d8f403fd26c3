"""Runs an attempt's agent, or its scoring, on a cluster. The same steps run there as here."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from twoarm.agents.gateway.session import Account, Halt
from twoarm.agents.launch import runner_mounts
from twoarm.cluster.coordinator import Cluster, WorkerLost
from twoarm.cluster.worker import Shared, Site
from twoarm.core.files import File
from twoarm.core.work import Cancelled
from twoarm.layer.arms import arm_tree
from twoarm.protocol.experiment import Arm, Case, terms_of
from twoarm.protocol.lock import Lock
from twoarm.protocol.prompt import BuiltInPrompt
from twoarm.scoring.paths import PathRules, Patterns
from twoarm.trials.agent import Ending, run_agent, saved_ending
from twoarm.trials.attempt import Artifacts, Attempt
from twoarm.trials.events import AgentStopped, Scored, Trial
from twoarm.trials.score import reference_passes, score

Write = Callable[[Path, bytes], None]


@dataclass(frozen=True)
class _Order:
    trial: Trial
    number: int
    lock: Lock  # with this task alone
    patterns: tuple[Patterns, Patterns]
    wording: BuiltInPrompt
    case: Shared[Case]
    arm: Shared[Arm]
    layer: Shared[list[File]]


class Remote:
    """The coordinator's side."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def prepare(self, arms: Sequence[Arm], lock: Lock) -> None:
        """Every worker shows that it has the keys and the agents before anything is spent."""
        shared = [self._cluster.share(arm) for arm in arms]
        for worker in self._cluster.threads:
            with suppress(WorkerLost):
                self._cluster.call(_prepare, worker=worker, arms=shared, lock=_for_tasks(lock, []))

    def run_agent(self, attempt: Attempt, account: Account, write: Write, check_runner: bool) -> Ending:
        services: dict[str, Callable[..., object]] = {
            "save": lambda contents: attempt.artifacts.save(contents, write),
            "append": attempt.artifacts.append,
            "charge": account.charge,
            "halt": lambda: (account.halt, account.dead_key),
            "refuse_key": account.refuse_key,
        }
        try:
            return self._cluster.call(_run_agent, services, order=self._order(attempt), check_runner=check_runner)
        except WorkerLost:
            if ending := saved_ending(attempt.artifacts):
                return ending
            raise

    def score(self, attempt: Attempt, stopped: AgentStopped, number: int) -> Scored:
        services: dict[str, Callable[..., object]] = {"save": attempt.artifacts.save, "read": attempt.artifacts.read}
        return self._cluster.call(_score, services, order=self._order(attempt), stopped=stopped, number=number)

    def reference_passes(self, attempt: Attempt) -> bool:
        return self._cluster.call(_reference_passes, order=self._order(attempt))

    def _order(self, attempt: Attempt) -> _Order:
        share, layer = self._cluster.share, list(attempt.repository.files(attempt.tree.layer))
        lock, trial = _for_tasks(attempt.lock, [attempt.trial.task]), attempt.trial
        shared = (share(attempt.case), share(attempt.arm), share(layer))
        return _Order(trial, attempt.number, lock, attempt.rules.patterns, attempt.wording, *shared)


def _for_tasks(lock: Lock, tasks: Sequence[str]) -> Lock:
    kept = {name: {task: getattr(lock, name)[task] for task in tasks} for name in ("tasks", "trees")}
    return lock.model_copy(update={**kept, "environments": {}, "checks": None})


class _FarArtifacts(Artifacts):
    def __init__(self, site: Site) -> None:
        self._site = site

    def save(self, contents: Mapping[str, bytes], write: Write | None = None) -> dict[str, str]:
        return dict(self._site.ask("save", contents))

    def append(self, name: str, content: bytes) -> None:
        with suppress(Cancelled):
            self._site.ask("append", name, content)

    def read(self, name: str, seals: Mapping[str, str]) -> bytes:
        return bytes(self._site.ask("read", name, seals))


class _FarAccount(Account):
    """The coordinator keeps the one account, and is asked before every call."""

    def __init__(self, site: Site) -> None:
        super().__init__(None, 0)
        self._site = site

    def charge(self, amount: float) -> None:
        with suppress(Cancelled):
            self._site.ask("charge", amount)

    def refuse_key(self, message: str) -> None:
        super().refuse_key(message)
        with suppress(Cancelled):
            self._site.ask("refuse_key", f"On a worker, {message}")

    @property
    def halt(self) -> Halt | None:
        try:
            answer: tuple[Halt | None, str | None] = self._site.ask("halt")
        except Cancelled:
            return "spend"  # nobody would count it
        halt, self.dead_key = answer
        return halt


def _attempt(site: Site, order: _Order) -> Attempt:
    repository, rules = site.environments.repository, PathRules(*order.patterns)
    layer = repository.store(site.fetch(order.layer))
    return Attempt(
        site.environments,
        order.lock,
        rules,
        order.wording,
        site.fetch(order.case),
        site.fetch(order.arm),
        order.trial,
        order.number,
        _FarArtifacts(site),
        lambda base: arm_tree(repository, base, layer, rules.layer),
    )


def _prepare(site: Site, arms: Sequence[Shared[Arm]], lock: Lock) -> None:
    for arm in map(site.fetch, arms):
        terms_of(arm, lock)
        site.environments.check_volumes(partial(runner_mounts, site.environments.sandbox, arm.runner))


def _run_agent(site: Site, order: _Order, check_runner: bool) -> Ending:
    attempt = _attempt(site, order)
    site.environments.check(attempt.case.environment)  # a worker's cache outlasts any one run
    return run_agent(attempt, terms_of(attempt.arm, order.lock), _FarAccount(site), check_runner=check_runner)


def _score(site: Site, order: _Order, stopped: AgentStopped, number: int) -> Scored:
    attempt = _attempt(site, order)
    site.environments.check(attempt.case.environment)
    return score(attempt, stopped, number)


def _reference_passes(site: Site, order: _Order) -> bool:
    return reference_passes(_attempt(site, order))
