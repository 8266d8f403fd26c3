"""Tells a provider's fault from an agent's, by probes that the run pays for and no trial does."""

import math
import statistics
import threading
import time
from dataclasses import dataclass
from typing import Literal

import httpx

from twoarm.agents.gateway.downstream import Caller
from twoarm.agents.gateway.exchange import Exchange
from twoarm.agents.gateway.policy import ModelRequest
from twoarm.agents.gateway.session import FAULT_PATIENCE, POLL_SECONDS, AnsweredRequest, Session
from twoarm.core import clock
from twoarm.core.work import is_cancelled, raise_if_cancelled

# A provider is silent if a probe takes this long, and this many times what it took before.
_LEAST_SILENCE, _SLOWDOWN = 3, 5
_PATIENCE_SECONDS = 10  # for a provider that is slow, but may yet answer
_RETRIAL_RATIO = 4  # a model does not think four times as long about the very same request
# In seconds of silence: the least that can be a stall, and the least that is probed while the agent waits.
_LEAST_STALL, _LEAST_PROBED = 1, 10
_QUEUED_SECONDS = 1.5  # a call that is read this soon after a pause may have been sent during it
Cause = Literal["provider", "runner", "paused"]


class Probes:
    """Sends the gateway's own requests, whose answers show whether the provider works."""

    def __init__(self, session: Session, client: httpx.Client) -> None:
        self.sent: list[Exchange] = []
        self._session, self._client = session, client

    def ask_again(self, request: ModelRequest) -> Exchange:
        """Sends a request that worked before for this one's model, or else a mere greeting."""
        worked = self._session.worked_before(request.model)
        if not worked:
            return self._send(request.greeting(), _PATIENCE_SECONDS)
        return self._send(worked.request, max(_PATIENCE_SECONDS, _SLOWDOWN * worked.silence))

    def is_provider_silent(self, worked: AnsweredRequest) -> bool:
        """Whether a probe meets silence too. An error, such as a rate limit, is not silence."""
        return not self._send(worked.request, max(_LEAST_SILENCE, _SLOWDOWN * worked.silence)).call

    def was_stall(self, exchange: Exchange) -> bool:
        """Whether a silence was not the model's thinking, which it would need again for the same request."""
        most = (exchange.silence - 1) / _RETRIAL_RATIO
        return self._send(exchange.request, most).silence <= most

    def was_thinking(self, exchange: Exchange, longest: float) -> bool:
        """Whether a call that may still be silent is answered in the end, and takes about as long when sent again."""
        again = self._send(exchange.request, 0)
        while not is_cancelled(within=POLL_SECONDS):
            is_far_quicker = again.silence <= (exchange.silence - 1) / _RETRIAL_RATIO
            if exchange.call and not is_far_quicker:
                return exchange.is_answered
            if (again.call and is_far_quicker) or (not exchange.call and exchange.silence > longest):
                break
        return False

    def is_refused_again(self, request: ModelRequest) -> bool:
        return self._send(request, _PATIENCE_SECONDS).is_refusal

    def _send(self, request: ModelRequest, most_silence: float) -> Exchange:
        """Waits until it ends, or is silent for too long, or has plainly been under way for a good while."""
        probe = Exchange(self._session, request, None)
        with self._session.lock:
            if self._client.is_closed:  # the attempt's record is complete
                return probe
            self.sent.append(probe)
        threading.Thread(target=probe.carry, args=(self._client,), daemon=True).start()
        while not probe.call and probe.silence <= most_silence and not is_cancelled():
            if clock.now() - probe.started > most_silence + FAULT_PATIENCE:
                break
            time.sleep(POLL_SECONDS)
        return probe


@dataclass(frozen=True)
class Unanswered:
    """A call that got no answer, for a cause that is not the agent's."""

    exchange: Exchange
    cause: Cause
    why: str
    at: float


class CallWatch:
    """Follows the calls of one run of an agent."""

    def __init__(self, session: Session, probes: Probes) -> None:
        self.last: Unanswered | None = None
        self.under_way: dict[Caller, Exchange] = {}  # each call's latest try
        self._ended_at = math.inf
        self._session, self._probes = session, probes
        self._probed: dict[Exchange, float] = {}  # when the silence that was probed began
        self._given_up: dict[Exchange, list[float]] = {}  # silent calls that the agent left, and the time excused
        self._thought_about: set[bytes] = set()  # requests whose silence was shown to be the model's thinking
        self._slowest: Exchange | None = None
        self._went_on_at = -math.inf  # when the latest try that the provider dealt with began

    @property
    def is_running(self) -> bool:
        return clock.now() < self._ended_at

    def stop(self) -> None:
        """Marks the end of the agent's run."""
        self._ended_at = clock.now()

    def note(self, exchange: Exchange, cause: Cause, why: str) -> None:
        self.last = Unanswered(exchange, cause, why, clock.now())

    def went_on(self, exchange: Exchange) -> None:
        """Notes that the provider dealt with a try, so that the agent has got past earlier faults."""
        with self._session.lock:
            self._went_on_at = max(self._went_on_at, exchange.started)
            if exchange.is_answered and self.is_running and not exchange.stall:
                self._session.remember(AnsweredRequest(exchange.request, exchange.silence))
                if not self._slowest or exchange.silence > self._slowest.silence:
                    self._slowest = exchange

    def look(self) -> None:
        """Notices an agent that has hung up, and a call that has been silent for unusually long."""
        with self._session.lock:
            if not self.is_running:
                return
            for caller, exchange in self.under_way.items():
                if exchange.call or caller.has_left:
                    continue
                silence = clock.now() - exchange.last_heard
                if caller.has_hung_up():
                    self.hung_up(caller, exchange, silence)
                elif silence > max(_LEAST_PROBED, 2 * max(self._session.silences, default=0)):
                    worked = self._session.worked_before(exchange.request.model)
                    if worked and self._probed.get(exchange) != exchange.last_heard:
                        self._probed[exchange] = since = exchange.last_heard
                        threading.Thread(target=self._wait_out, args=(exchange, since, worked), daemon=True).start()

    def hung_up(self, caller: Caller, exchange: Exchange, silence: float) -> None:
        """Notes that the agent left a call. Leaving sooner than the provider usually answers is its own affair."""
        if caller.has_left or not self.is_running:
            return
        caller.has_left = True
        usual = statistics.median(self._session.silences or [0])
        if exchange.is_answered and not exchange.is_unheard:
            return
        if clock.resumed_at() > caller.began - _QUEUED_SECONDS:
            self.note(exchange, "paused", "twoarm was paused, and the agent gave up waiting for it")
        elif silence > max(_LEAST_STALL, 1.5 * usual) and exchange.request.body not in self._thought_about:
            span = self._session.excuse(exchange.started, clock.now())
            if not exchange.stall:
                self._given_up[exchange] = span
            self._stalled(exchange, f"no answer for {silence:.0f} seconds, after which the agent gave up")

    def times_given_up(self, request: ModelRequest) -> int:
        return sum(each.request.body == request.body for each in list(self._given_up))

    def examine_hang_up(self, exchange: Exchange, limit: float) -> None:
        """Finds out whether the agent left a model that was only thinking. If so, the time and the end are its own."""
        request, worked = exchange.request, self._session.worked_before(exchange.request.model)
        if exchange not in self._given_up or (worked and self._probes.is_provider_silent(worked)):
            return
        longest = min(max(limit, _LEAST_PROBED), max(FAULT_PATIENCE, _RETRIAL_RATIO * exchange.silence))
        if not self._probes.was_thinking(exchange, longest):
            return
        with self._session.lock:
            self._thought_about.add(request.body)
            for each in [each for each in self._given_up if each.request.body == request.body]:
                span = self._given_up.pop(each)
                span[1] = span[0]
                if self.last and self.last.exchange is each:
                    self.last = None

    def _stalled(self, exchange: Exchange, why: str) -> None:
        exchange.stall = why
        self.note(exchange, "provider", why)

    def _wait_out(self, exchange: Exchange, since: float, worked: AnsweredRequest) -> None:
        """A model that thinks has a provider that still answers other requests. If so, the time stays the agent's."""
        if not self._probes.is_provider_silent(worked):
            return
        exchange.stall = "the provider was silent"
        message = f"Waiting for {self._session.config.upstream.address}, which has gone silent"
        with self._session.waiting(since), self._session.run_state.waiting_because(message):
            while exchange.last_heard == since and not exchange.call and self.is_running:
                if exchange.caller and exchange.caller.has_left:
                    return
                if clock.now() - since > FAULT_PATIENCE:
                    self._stalled(exchange, f"no answer for {FAULT_PATIENCE} seconds, to a probe either")
                    self._session.end("provider")
                    return
                time.sleep(POLL_SECONDS)

    def examine_timeout(self, last_tries: list[Exchange], limit: float) -> None:
        """The agent has run out of time. Finds out whether a silence that was not thinking took that time."""
        silences = sorted(self._session.silences, reverse=True)
        for exchange in last_tries:
            # Only its end can tell, but no model thinks for longer than the agent had in all.
            while self._is_still_silent(exchange) and exchange.silence <= max(limit, _LEAST_PROBED):
                raise_if_cancelled(within=POLL_SECONDS)
            if exchange.outcome in ("fault", "dead_key"):
                if exchange.call and self._ended_at - exchange.started > _LEAST_STALL:
                    self.note(exchange, "provider", exchange.call.summary)
            elif self._is_still_silent(exchange) or self._was_stall(exchange, silences[:1]):
                self._stalled(exchange, f"no answer for {exchange.silence:.0f} seconds")
            else:
                self.went_on(exchange)
        slowest = self._slowest
        if not slowest:
            return
        # A provider that stalls once often does so again, so silences of about the same length count together.
        alike = [each for each in (*silences, *(last.silence for last in last_tries)) if each >= slowest.silence / 2]
        others = [each for each in silences if each not in alike] or silences[1:]
        if sum(alike) > limit / 4 and self._was_stall(slowest, others):
            self._stalled(slowest, f"no answer for {slowest.silence:.0f} seconds")

    def _is_still_silent(self, exchange: Exchange) -> bool:
        return not exchange.call and exchange.last_heard < self._ended_at

    def _was_stall(self, exchange: Exchange, other_silences: list[float]) -> bool:
        is_unusual = exchange.silence > max(_LEAST_STALL, 2 * max(other_silences, default=0))
        return is_unusual and self._probes.was_stall(exchange)

    def has_just_resumed(self) -> bool:
        """Whether twoarm was paused a moment ago, and the agent has not been seen to go on since."""
        resumed_at = clock.resumed_at()
        return clock.now() - resumed_at < FAULT_PATIENCE and self._went_on_at < resumed_at + _QUEUED_SECONDS

    def never_got_past(self, has_finished: bool) -> Unanswered | None:
        """The last unanswered call, unless the agent went on. One that finishes may leave a side call behind."""
        last = self.last
        if not (last and last.exchange.caller):
            return None
        return last if self._went_on_at < (last.exchange.caller.began if has_finished else last.at) else None
