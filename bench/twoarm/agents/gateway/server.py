"""The gateway for one run of an agent: carries its calls, and waits out the provider's faults."""

import math
import random
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

from twoarm.agents.gateway.downstream import Caller, Connection
from twoarm.agents.gateway.exchange import Exchange
from twoarm.agents.gateway.failures import is_rate_limit
from twoarm.agents.gateway.policy import ModelRequest, NotAllowed, check
from twoarm.agents.gateway.probes import CallWatch, Probes, Unanswered
from twoarm.agents.gateway.session import FAULT_PATIENCE, POLL_SECONDS, Session
from twoarm.agents.gateway.upstream import UpstreamClient
from twoarm.agents.gateway.usage import Call
from twoarm.core import clock
from twoarm.core.work import is_cancelled, raise_if_cancelled
from twoarm.sandbox.interface import Exit

# All in seconds.
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 15
_RATE_LIMIT_PATIENCE, _ANNOUNCED_PATIENCE = 15 * 60, 24 * 3600
_SHORT_PATIENCE = 3  # an attempt with no answer yet has nothing to lose, and a refusal does not pass by itself
_DRAIN = 20  # for the counts of calls that are still under way at the end
_TRIES_BEFORE_A_PROBE = 7  # for an error such as 403 or 404, which takes half a minute
_MOST_REFUSALS_RECORDED = 1000
_NEAR_THE_LIMIT = "Waiting for other model calls, which could reach `limits.spend`"


class Gateway:
    """The sandbox's `Link` for one run of an agent."""

    def __init__(self, session: Session) -> None:
        self.session = session
        # Known once it is closed.
        self.unanswered: Unanswered | None = None
        self.is_outage = False  # the provider did not answer a probe either
        self.crashed_in_pause = False
        self.reclaimed_seconds = 0.0  # taken off the agent's clock, and then shown to be its own
        self._client = UpstreamClient(session.config.upstream.script)
        self._probes = Probes(session, self._client)
        self._watch = CallWatch(session, self._probes)
        self._faults = 0  # in a row
        self._failing_since: dict[float, float] = {}  # by the patience that each kind of fault gets
        self._refusals = 0
        self._excused_before = session.excused_seconds()

    def serve(self, connection: socket.socket) -> None:
        Connection(connection, self._answer)

    def excused_seconds(self) -> float:
        self._watch.look()
        return self.session.excused_seconds() - self._excused_before

    def wants_end(self) -> bool:
        return self.session.ending is not None

    def close(self, ending: Exit | None, time_limit: float) -> None:
        """Settles every call, and finds any that went unanswered. With no `ending`, nothing is waited for."""
        watch = self._watch
        if ending and not ending.limit:  # or it was we who closed the agent's connections
            watch.look()
        with self.session.lock:
            watch.stop()
            tries = dict(watch.under_way)
            awaited = [exchange for caller, exchange in tries.items() if not (exchange.call or caller.has_left)]
        try:
            if not ending:
                return
            # Its client may have timed out on a call that we never saw, or answered too late.
            self.crashed_in_pause = bool(ending.status and ending.paused_seconds) and watch.has_just_resumed()
            if ending.limit == "time":
                watch.examine_timeout(awaited, time_limit)
                raise_if_cancelled()
            if ending.limit in (None, "time", "link"):
                self.unanswered = watch.never_got_past(ending.ok)
            if self.unanswered and self.unanswered.cause != "paused" and self.session.ending in (None, "provider"):
                self.is_outage = not self._probes.ask_again(self.unanswered.exchange.request).is_answered
                if self.is_outage or not self._was_own_doing(self.unanswered, time_limit):
                    return
                self.unanswered = None
            _drain([*tries.values(), *self._probes.sent])
        finally:
            with self.session.lock:
                for exchange in (*tries.values(), *self._probes.sent):
                    exchange.settle("abandoned")
                self._client.close()

    def _was_own_doing(self, last: Unanswered, time_limit: float) -> bool:
        """Whether the agent is to blame after all for a call that got no answer from a provider that works."""
        session, request = self.session, last.exchange.request
        if last.cause == "runner":
            # A runner that other trials get answers with is not set up wrongly.
            is_sound = (session.config.runner, request.model) in session.run_state.sound_runners
            if is_own := is_sound and self._probes.is_refused_again(request):
                session.own_errors.update(call.detail for call in session.calls if call.outcome == "rejected")
            return is_own
        excused = session.excused_seconds()
        self._watch.examine_hang_up(last.exchange, time_limit)
        self.reclaimed_seconds = max(0, excused - session.excused_seconds())
        return not self._watch.last

    def _answer(self, caller: Caller) -> None:
        session, config, watch = self.session, self.session.config, self._watch
        try:
            if caller.body is None:
                raise NotAllowed("the request is malformed, or larger than 64 MB")
            request = check(
                config.upstream.api, config.models, caller.method, caller.target, caller.headers, caller.body
            )
        except NotAllowed as refusal:
            with session.lock:
                self._refusals += 1
                if self._refusals <= _MOST_REFUSALS_RECORDED and watch.is_running:
                    session.record(Call(outcome="refused", detail=str(refusal)))
            caller.send_error(403, str(refusal))
            return
        watch.look()
        if (last := watch.never_got_past(False)) and last.exchange.request.body == request.body:
            session.excuse(last.at, clock.now())  # the agent's own wait before it asked again
        try:
            self._carry(request, caller)
        finally:
            with session.lock:
                watch.under_way.pop(caller, None)

    def _carry(self, request: ModelRequest, caller: Caller) -> None:
        """Tries a call until it is answered, or its error is shown to be the agent's, or there is no hope."""
        session, may_renew, provider_works = self.session, True, False
        while exchange := self._try(request, caller):
            failed, error = exchange, exchange.error
            if may_renew and exchange.sent and error and error.status in (401, 403):
                may_renew = False
                with session.waiting(exchange.started):
                    if session.config.upstream.renew_key(exchange.sent):
                        continue
            if exchange.is_refusal and exchange.has_sent_output:  # too late to send it once more
                with session.waiting(clock.now()):
                    failed = self._probes.ask_again(request)
                provider_works = failed.is_answered
            if error and self._goes_to_the_agent(exchange, provider_works):
                error.pass_on(caller)
                return
            is_lasting = self._faults + 1 >= min(_TRIES_BEFORE_A_PROBE, session.config.retries.calls or math.inf)
            is_suspect = exchange.is_refusal or (exchange.is_client_error and is_lasting)
            if is_suspect and request.model in session.worked and not exchange.has_sent_output:
                with session.waiting(exchange.started):
                    failed = self._probes.ask_again(request)
                # The call is sent once more, since the provider may only just have recovered.
                if provider_works := failed.is_answered:
                    continue
            provider_works = False
            if not self._wait_out(exchange, failed, caller):
                return

    def _try(self, request: ModelRequest, caller: Caller) -> Exchange | None:
        """Sends a call once. Gives the try only if it failed, and there is still somebody to answer."""
        session, watch = self.session, self._watch
        with self._within_the_spend_limit(request, caller):
            exchange = Exchange(session, request, caller)
            if exchange.listener():
                with session.lock:
                    if not (watch.is_running and session.admit()):
                        caller.send_error(402, "this trial may make no more model calls")
                        return None
                    watch.under_way[caller] = exchange
                exchange.carry(self._client, lambda: self._went_on(exchange))
        if exchange.is_unheard:
            with session.lock:
                watch.hung_up(caller, exchange, exchange.silence)
            # Or an agent that keeps leaving a long thought would never run out of time.
            if watch.is_running and watch.times_given_up(request) > 1:
                watch.examine_hang_up(exchange, 0)
        has_failed = exchange.outcome not in ("answered", "abandoned")
        return exchange if has_failed and watch.is_running and not caller.has_left else None

    @contextmanager
    def _within_the_spend_limit(self, request: ModelRequest, caller: Caller) -> Iterator[None]:
        """Holds a call back, off the agent's clock, while the calls under way could use up the run's money."""
        session, run_state, name, began = self.session, self.session.run_state, secrets.token_hex(8), clock.now()
        if not (request.is_free or run_state.reserve(name, 0)):
            with session.waiting(began), run_state.waiting_because(_NEAR_THE_LIMIT):
                while self._watch.is_running and not run_state.reserve(name, clock.now() - began):
                    if caller.has_hung_up():
                        self._watch.note(Exchange(session, request, caller), "paused", _NEAR_THE_LIMIT)
                        break
                    caller.keep_waiting()
                    time.sleep(POLL_SECONDS)
        try:
            yield
        finally:
            run_state.release(name)

    def _went_on(self, exchange: Exchange) -> None:
        if not exchange.request.is_free:
            self._watch.went_on(exchange)
            self._faults, self._failing_since = 0, {}

    def _goes_to_the_agent(self, exchange: Exchange, provider_works: bool) -> bool:
        """Whether an error is an answer to what the agent sent, as far as a probe could tell."""
        request, call = exchange.request, exchange.call
        assert call
        if request.is_free:  # many proxies cannot count tokens
            return call.outcome != "dead_key" and not is_rate_limit(call.status, call.detail)
        if not (exchange.is_refusal or exchange.is_client_error):
            return False
        if provider_works or call.detail in self.session.own_errors:
            self.session.own_errors.add(call.detail)
        elif request.model in self.session.worked or call.outcome in ("dead_key", "fault") or exchange.has_sent_output:
            return False
        elif call.outcome == "rejected":
            # Some agents find out in this way what the provider supports, and go on.
            self._watch.note(exchange, "runner", f"rejected the first call: {call.summary}")
            return True
        self._went_on(exchange)
        return True

    def _wait_out(self, exchange: Exchange, failed: Exchange, caller: Caller) -> bool:
        """Says whether to try again. `failed` is the try itself, or the probe that failed after it."""
        session, upstream = self.session, self.session.config.upstream
        why = failed.call.summary if failed.call else "no answer to a probe"
        self._watch.note(exchange, "provider", why)
        self._faults += 1
        is_hopeless = self._is_hopeless(failed)
        if is_hopeless and (failed.outcome == "dead_key" or failed.is_refusal):
            refusal = f"{upstream.address} now refuses a request that it answered before"
            session.run_state.refuse_key(f"{upstream.refusal if failed.outcome == 'dead_key' else refusal}: {why}")
            session.end("dead_key")
        elif is_hopeless:
            session.end("provider")
        with session.waiting(exchange.started):
            if not (is_hopeless or exchange.has_sent_output):
                return self._wait(failed, caller, why)
        # Too late to try again unseen. The agent may ask again; if it gives up, the attempt is a fault.
        if exchange.error and (exchange.has_sent_output or session.ending == "dead_key"):
            exchange.error.pass_on(caller)
        elif exchange.has_sent_output:
            caller.is_cut_off = True
        else:
            caller.send_error(503, "the provider keeps failing")
        return False

    def _is_hopeless(self, failed: Exchange) -> bool:
        session, asked = self.session, failed.error.retry_after if failed.error else 0
        if failed.outcome == "dead_key" and not session.worked_before(failed.request.model):
            return True
        if tries := session.config.retries.calls:
            return self._faults >= tries or asked > _ANNOUNCED_PATIENCE
        # While the provider answers other trials, a rate limit has not stopped us for good.
        restarted_at = 0.0
        if failed.outcome == "dead_key":  # a proxy also refuses a good key while it cannot look it up
            patience = _SHORT_PATIENCE
        elif asked > FAULT_PATIENCE:
            patience = _ANNOUNCED_PATIENCE
        elif failed.call and is_rate_limit(failed.call.status, failed.call.detail):
            patience, restarted_at = _RATE_LIMIT_PATIENCE, session.last_answered_at(failed.request.model)
        else:
            patience = FAULT_PATIENCE if (session.worked or asked) and not failed.is_refusal else _SHORT_PATIENCE
        since = max(self._failing_since.setdefault(patience, clock.now()), restarted_at)
        return clock.now() + asked - since > patience

    def _wait(self, failed: Exchange, caller: Caller, why: str) -> bool:
        """Says whether the agent is still there. Calls that were refused together do not all come back together."""
        backoff = min(_LONGEST_WAIT, _FIRST_WAIT * 2 ** min(self._faults - 1, 10)) * random.uniform(0.8, 1)
        seconds = max(backoff, failed.error.retry_after if failed.error else 0)
        message = f"Waiting for {self.session.config.upstream.address}, off the agents' clocks: {why[:200]}"
        if seconds > _SHORT_PATIENCE:
            self.session.run_state.say_why_waiting(message)
        end = clock.now() + seconds
        with self.session.run_state.waiting_because(message):
            while self._watch.is_running and not self.session.ending and not caller.has_hung_up():
                if clock.now() >= end:
                    return True
                caller.keep_waiting()
                time.sleep(POLL_SECONDS)
        return False


def _drain(exchanges: list[Exchange]) -> None:
    """Waits for the calls under way. Each is paid for, and only its answer says how much."""
    end = clock.now() + _DRAIN
    while any(not exchange.call for exchange in exchanges) and clock.now() < end:
        if is_cancelled(within=POLL_SECONDS):
            return
