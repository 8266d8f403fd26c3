"""The gateway as one attempt meets it: its budget, its clock, and the record of its calls."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal

from pydantic import Field

from twoarm.agents.gateway.conversations import Conversations
from twoarm.agents.gateway.dialect import Item
from twoarm.agents.gateway.policy import ModelRequest
from twoarm.agents.gateway.upstream import Upstream
from twoarm.agents.gateway.usage import Call, Price
from twoarm.core import clock
from twoarm.core.settings_file import Settings

Halt = Literal["dead_key", "spend"]  # why a whole run must stop
EndReason = Halt | Literal["tokens", "provider"]  # why the gateway ends one agent
FAULT_PATIENCE = 60  # seconds for which a provider may fail before a running attempt is given up
POLL_SECONDS = 0.05
_NEWS_SECONDS = 60
_FIRST_PRICE_SECONDS = 10  # until a call's cost is known, another waits this long for each that is under way


class Retries(Settings):
    calls: int | None = Field(None, ge=1, le=20)
    """The most tries for one model call. By default there is no fixed number, and a rate limit is waited out."""
    attempts: int = Field(3, ge=1, le=10)
    """The most attempts for one trial, after which it is missing. A fault that would have met any trial uses none."""


@dataclass(frozen=True)
class AnsweredRequest:
    """A request that the provider has answered, and how long it kept silent before it did."""

    request: ModelRequest
    silence: float


class RunState:
    """What all the attempts of a run share: its spend, a key that is dead, and the requests that worked."""

    def __init__(
        self,
        limit: float | None,
        spent: float,
        note: Callable[[str], None] = lambda _: None,
        dearest_call: float | None = None,
    ) -> None:
        self.limit = limit
        self.spent = spent
        self.dead_key: str | None = None  # the message for the user
        self.worked: dict[tuple[str, str], AnsweredRequest] = {}  # by address and model
        self.answered_at: dict[tuple[str, str], float] = {}
        self.sound_runners: set[tuple[str, str]] = set()  # with the model that has answered each
        self._reserved: set[str] = set()  # the calls under way
        self._dearest_call = dearest_call
        self._waits: list[str] = []
        self._note, self._noted_at = note, -math.inf
        self._lock = threading.Lock()

    def charge(self, amount: float) -> None:
        with self._lock:
            self.spent += amount
            self._dearest_call = max(amount, self._dearest_call or 0)

    def reserve(self, call: str, waited: float) -> bool:
        """Lets a call begin, unless those under way may reach the limit. So it is passed by one call at any jobs."""
        with self._lock:
            if self._has_to_wait(waited):
                return False
            self._reserved.add(call)
            return True

    def _has_to_wait(self, waited: float) -> bool:
        if self.limit is None or self.spent >= self.limit:  # then `Session.admit` refuses it
            return False
        if self._dearest_call is None:
            return waited < _FIRST_PRICE_SECONDS * len(self._reserved)
        return self.spent + len(self._reserved) * self._dearest_call >= self.limit

    def release(self, call: str) -> None:
        """Ends a call's reservation, once it has been charged."""
        with self._lock:
            self._reserved.discard(call)

    def refuse_key(self, message: str) -> None:
        self.dead_key = message

    def say_why_waiting(self, message: str) -> None:
        with self._lock:
            if clock.now() - self._noted_at >= _NEWS_SECONDS:
                self._noted_at = clock.now()
                self._note(message)

    @contextmanager
    def waiting_because(self, message: str) -> Iterator[None]:
        """Lists a wait in `waits` for as long as it lasts."""
        self._waits.append(message)
        try:
            yield
        finally:
            self._waits.remove(message)

    @property
    def waits(self) -> tuple[str, ...]:
        """What attempts are waiting for this moment."""
        return tuple(dict.fromkeys(self._waits))

    @property
    def halt(self) -> Halt | None:
        if self.limit is not None and self.spent >= self.limit:
            return "spend"
        return "dead_key" if self.dead_key else None


@dataclass(frozen=True)
class GatewayConfig:
    """Where an attempt's calls go, which models it may ask for, and its prices and limits."""

    upstream: Upstream
    models: tuple[str, ...]
    prices: Mapping[str, Price] = field(default_factory=dict)
    tokens: int | None = None
    retries: Retries = field(default_factory=Retries)
    runner: str = ""  # its digest


class Session:
    """One attempt's calls, its transcript, and the time that is kept off its agent's clock."""

    def __init__(self, config: GatewayConfig, run_state: RunState, log: Callable[[bytes], None]) -> None:
        self.config = config
        self.run_state = run_state
        self.calls: list[Call] = []
        self.transcript: list[Item] = []
        self.worked: dict[str, AnsweredRequest] = {}  # by model
        self.silences: list[float] = []  # of the calls that were answered
        self.own_errors: set[str] = set()  # those that a probe has shown to be about what the agent sent
        self.ending: EndReason | None = None
        self.lock = threading.RLock()
        self._log = log
        self._told = Counter[Item]()  # the most times that one request has held each
        self._run, self._conversations = 0, Conversations()
        self._excused: list[list[float]] = []  # from when, until when

    def begin_next_run(self) -> None:
        """Notes that the agent is started again, for its next step or a further turn."""
        self._run, self._conversations = self._run + 1, Conversations()

    def end(self, reason: EndReason) -> None:
        """Has the agent ended. The first reason stands."""
        self.ending = self.ending or reason

    def admit(self) -> bool:
        """Whether the limits allow another call. They are checked first, so a paid answer always reaches the agent."""
        used = sum(call.budget_tokens for call in self.calls if not call.is_probe and call.outcome != "fault")
        if self.config.tokens is not None and used >= self.config.tokens:
            self.end("tokens")
        # A key that another attempt found dead may be another provider's. If not, this one finds out.
        if self.run_state.halt == "spend":
            self.end("spend")
        return not self.ending

    def record(self, call: Call, told: Sequence[Item] = (), replied: Sequence[Item] = ()) -> None:
        """Logs a call, charges the run for it, and adds what is new in it to the transcript."""
        with self.lock:
            self.calls.append(call)
            if call.budget_cost or call.budget_tokens:  # one that the model never read tells nothing of prices
                self.run_state.charge(call.budget_cost)
            new = self._new_in(told)
            conversation = self._conversations.place(told, replied) if told else 0
            self.transcript += [
                replace(item, run=self._run, conversation=conversation)
                for item in (*new, *replied)
                if item.text or item.id or item.tool
            ]
            # At once, so that a killed run still accounts for what it spent.
            self._log(call.to_line())

    def _new_in(self, told: Sequence[Item]) -> list[Item]:
        """What a request adds, since each repeats the conversation so far. The same text may be added twice."""
        counts, new = Counter[Item](), []
        for item in told:
            counts[item] += 1
            if counts[item] > self._told[item]:
                new.append(item)
        self._told |= counts
        return new

    def remember(self, answered: AnsweredRequest) -> None:
        """Keeps for probes the quickest request that worked, which is also likely to be a cheap one."""
        model = answered.request.model
        with self.lock:
            self.silences.append(answered.silence)
            if answered.silence <= self.worked.get(model, answered).silence:
                self.worked[model] = self.run_state.worked[self._source(model)] = answered
            self.run_state.answered_at[self._source(model)] = clock.now()
            self.run_state.sound_runners.add((self.config.runner, model))

    def worked_before(self, model: str) -> AnsweredRequest | None:
        """A request that this model has answered in this attempt, or else in this run."""
        return self.worked.get(model) or self.run_state.worked.get(self._source(model))

    def last_answered_at(self, model: str) -> float:
        """When this model last answered any attempt of the run, or 0."""
        return self.run_state.answered_at.get(self._source(model), 0)

    def _source(self, model: str) -> tuple[str, str]:
        return self.config.upstream.address, model

    def excuse(self, start: float, end: float) -> list[float]:
        """Takes this time off the agent's clock, and gives the span."""
        with self.lock:
            self._excused.append(span := [start, end])
        return span

    @contextmanager
    def waiting(self, since: float) -> Iterator[None]:
        """Keeps the agent's clock stopped. Or the arm that uses more tokens, and so meets more limits, would lose."""
        span = self.excuse(since, math.inf)
        try:
            yield
        finally:
            span[1] = clock.now()

    def excused_seconds(self) -> float:
        """The time taken off the agent's clock so far. Calls that wait at once count once."""
        now, total, reached = clock.now(), 0.0, -math.inf
        with self.lock:
            for start, end in sorted(self._excused):
                total += max(0, min(end, now) - max(start, reached))
                reached = max(reached, min(end, now))
        return total
