"""Runs an attempt's agent, its scoring or a check on a cluster. The same steps run there as here."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from twoarm.agents.gateway.session import Halt, RunState
from twoarm.agents.launch import runner_mounts
from twoarm.cluster.coordinator import Cluster, Services, WorkerLost
from twoarm.cluster.worker import Shared, Worker
from twoarm.core.files import File
from twoarm.core.storage import write_durably
from twoarm.core.work import Cancelled
from twoarm.layer.arms import arm_tree
from twoarm.protocol.experiment import Arm, Check, TaskInstance, gateway_config, runners_with_keys
from twoarm.protocol.lock import Controls, Lock
from twoarm.protocol.prompt import BuiltInPrompt, fill
from twoarm.repository.trees import Tree
from twoarm.toolchains.installer import BuildError
from twoarm.trials.agent import Ending, run_agent, saved_ending
from twoarm.trials.artifacts import Artifacts, Write
from twoarm.trials.attempt import Attempt
from twoarm.trials.checks.ask import ask
from twoarm.trials.checks.change import Answer
from twoarm.trials.checks.checker import answer_in_sandbox
from twoarm.trials.events import AgentStopped, Scored, Trial
from twoarm.trials.score import reference_passes, score


@dataclass(frozen=True)
class _Order:
    """An attempt in the form in which it is sent."""

    trial: Trial
    number: int
    lock: Lock  # with this task alone
    wording: BuiltInPrompt
    instance: Shared[TaskInstance]
    arm: Shared[Arm]
    layer: Shared[list[File]]
    other_layers: Shared[Sequence[Tree]]  # only their paths are used there


class RemoteSteps:
    """The steps of a trial that need a sandbox, sent to the cluster's workers."""

    def __init__(self, cluster: Cluster, jobs: Callable[[], int]) -> None:
        self._cluster, self._jobs = cluster, jobs

    def prepare(
        self, arms: Sequence[Arm], checks: Sequence[Check], instances: Iterable[TaskInstance], lock: Lock
    ) -> None:
        """Every worker shows that it has the keys and the agents before anything is spent."""
        share = self._cluster.share
        shared = {"arms": [share(arm) for arm in arms], "checks": [share(check) for check in checks]}
        for worker in self._cluster.threads:
            with suppress(WorkerLost):
                self._cluster.call(_prepare, None, worker, **shared, lock=_for_tasks(lock, []))

    def run_agent(self, attempt: Attempt, run_state: RunState, write: Write, check_runner: bool) -> Ending:
        order = self._order(attempt)
        try:
            with _paid_services(attempt, run_state, write) as services:
                return self._cluster.call_waiting(
                    _pair_of(attempt), self._jobs(), _run_agent, services, order=order, check_runner=check_runner
                )
        except WorkerLost:
            if ending := saved_ending(attempt.artifacts):
                return ending
            raise

    def score(self, attempt: Attempt, stopped: AgentStopped, number: int, may_wait: bool) -> Scored:
        services: dict[str, Callable[..., object]] = {"save": attempt.artifacts.save, "read": attempt.artifacts.read}
        arguments = {"order": self._order(attempt), "stopped": stopped, "number": number, "may_wait": may_wait}
        return self._cluster.call_near(_pair_of(attempt), _score, services, **arguments)

    def answer_in_sandbox(
        self, attempt: Attempt, stopped: AgentStopped, check: Check, at_freeze: Controls | None
    ) -> Answer:
        services, order = {"read": attempt.artifacts.read}, self._order(attempt)
        return self._cluster.call_near(
            _pair_of(attempt), _answer, services, order=order, stopped=stopped, check=check, at_freeze=at_freeze
        )

    def ask(self, attempt: Attempt, check: Check, prompt: str, prefix: str, run_state: RunState) -> None:
        order, shared = self._order(attempt), self._cluster.share(check)
        with _paid_services(attempt, run_state, write_durably) as services:
            self._cluster.call_waiting(
                _pair_of(attempt), self._jobs(), _ask, services, order=order, check=shared, prompt=prompt, prefix=prefix
            )

    def reference_passes(self, attempt: Attempt) -> bool:
        return self._cluster.call(_reference_passes, order=self._order(attempt))

    def repair_environment(self, attempt: Attempt) -> bool:
        """Each worker checks its own environment before every step, so there is none to repair here."""
        return False

    def _order(self, attempt: Attempt) -> _Order:
        share, layer = self._cluster.share, list(attempt.repository.files(attempt.tree.layer))
        return _Order(
            trial=attempt.trial,
            number=attempt.number,
            lock=_for_tasks(attempt.lock, [attempt.trial.task]),
            wording=attempt.wording,
            instance=share(attempt.instance),
            arm=share(attempt.arm),
            layer=share(layer),
            other_layers=share(attempt.other_layers),
        )


def _pair_of(attempt: Attempt) -> tuple[str, int]:
    """The trials that stay on one worker, so that they meet the same load and share their base's build."""
    return attempt.trial.task, attempt.trial.repeat


@contextmanager
def _paid_services(attempt: Attempt, run_state: RunState, write: Write) -> Iterator[Services]:
    """What a worker asks of the coordinator while it calls a model."""
    calls: set[str] = set()
    waits = ExitStack()

    def reserve(call: str, waited: float) -> bool:
        calls.add(call)
        return run_state.reserve(call, waited)

    def now_waiting(messages: Sequence[str]) -> None:
        waits.close()
        for message in messages:
            waits.enter_context(run_state.waiting_because(message))

    try:
        yield {
            "save": lambda contents: attempt.artifacts.save(contents, write),
            "append": attempt.artifacts.append,
            "reserve": reserve,
            "release": run_state.release,
            "charge": run_state.charge,
            "halt": lambda: (run_state.halt, run_state.dead_key),
            "refuse_key": run_state.refuse_key,
            "now_waiting": now_waiting,
        }
    finally:
        waits.close()
        for call in calls:  # a lost worker releases none
            run_state.release(call)


def _for_tasks(lock: Lock, tasks: Sequence[str]) -> Lock:
    kept = {name: {task: getattr(lock, name)[task] for task in tasks} for name in ("tasks", "trees")}
    return lock.model_copy(update={**kept, "environments": {}, "checks": None})


class _RemoteArtifacts(Artifacts):
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def save(self, contents: Mapping[str, bytes], write: Write | None = None) -> dict[str, str]:
        return dict(self._worker.ask("save", contents))

    def append(self, name: str, content: bytes) -> None:
        with suppress(Cancelled):
            self._worker.ask("append", name, content)

    def read(self, name: str, seals: Mapping[str, str]) -> bytes:
        return bytes(self._worker.ask("read", name, seals))


class _RemoteRunState(RunState):
    """The coordinator keeps the one state, and is asked before every call."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(None, 0)
        self._worker = worker

    def reserve(self, call: str, waited: float) -> bool:
        with suppress(Cancelled):
            return bool(self._worker.ask("reserve", call, waited))
        return True  # `halt` then refuses it

    def release(self, call: str) -> None:
        with suppress(Cancelled):
            self._worker.ask("release", call)

    def charge(self, amount: float) -> None:
        with suppress(Cancelled):
            self._worker.ask("charge", amount)

    def refuse_key(self, message: str) -> None:
        super().refuse_key(message)
        with suppress(Cancelled):
            self._worker.ask("refuse_key", f"On a worker, {message}")

    @contextmanager
    def waiting_because(self, message: str) -> Iterator[None]:
        try:
            with super().waiting_because(message):
                self._tell_waits()
                yield
        finally:
            self._tell_waits()

    def _tell_waits(self) -> None:
        with suppress(Cancelled):
            self._worker.ask("now_waiting", self.waits)

    @property
    def halt(self) -> Halt | None:
        try:
            answer: tuple[Halt | None, str | None] = self._worker.ask("halt")
        except Cancelled:
            return "spend"  # nobody would count it
        halt, self.dead_key = answer
        return halt


def _attempt(worker: Worker, order: _Order) -> Attempt:
    repository = worker.environments.repository
    instance, arm = worker.fetch(order.instance), worker.fetch(order.arm)
    base, layer = instance.base_in(repository), repository.store(worker.fetch(order.layer))
    with suppress(BuildError):  # `check` would build it too, but holds up every other trial meanwhile
        worker.environments.ensure(instance.environment)
    worker.environments.check(instance.environment)  # a worker's cache outlasts any one run
    return Attempt(
        trial=order.trial,
        number=order.number,
        lock=order.lock,
        instance=instance,
        arm=arm,
        prompt=fill(arm.steps[0].prompt, instance.statement),
        wording=order.wording,
        rules=instance.rules,
        base=base,
        tree=arm_tree(repository, base, layer, instance.project_rules.layer),
        other_layers=worker.fetch(order.other_layers),
        environments=worker.environments,
        artifacts=_RemoteArtifacts(worker),
    )


def _prepare(worker: Worker, arms: Sequence[Shared[Arm]], checks: Sequence[Shared[Check]], lock: Lock) -> None:
    for runner in runners_with_keys([*map(worker.fetch, arms)], [*map(worker.fetch, checks)], lock):
        worker.environments.check_volumes(partial(runner_mounts, worker.environments.sandbox, runner))


def _run_agent(worker: Worker, order: _Order, check_runner: bool) -> Ending:
    attempt = _attempt(worker, order)
    return run_agent(
        attempt, gateway_config(attempt.arm, order.lock), _RemoteRunState(worker), check_runner=check_runner
    )


def _score(worker: Worker, order: _Order, stopped: AgentStopped, number: int, may_wait: bool) -> Scored:
    return score(_attempt(worker, order), stopped, number, may_wait)


def _answer(worker: Worker, order: _Order, stopped: AgentStopped, check: Check, at_freeze: Controls | None) -> Answer:
    return answer_in_sandbox(_attempt(worker, order), stopped, check, at_freeze)


def _ask(worker: Worker, order: _Order, check: Shared[Check], prompt: str, prefix: str) -> None:
    ask(_attempt(worker, order), worker.fetch(check), prompt, prefix, _RemoteRunState(worker))


def _reference_passes(worker: Worker, order: _Order) -> bool:
    return reference_passes(_attempt(worker, order))
