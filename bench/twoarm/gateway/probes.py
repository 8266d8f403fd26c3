"""Experiments that tell a provider's fault from an agent's. They are paid for by the run, and not by a trial."""

import threading
import time

import httpx

from twoarm.core import clock
from twoarm.core.work import is_cancelled
from twoarm.gateway.exchange import Exchange
from twoarm.gateway.policy import Request
from twoarm.gateway.session import FAULT_PATIENCE, POLL_SECONDS, Session, Worked

# A provider is silent if a probe takes this long, and this many times what it took before.
_LEAST_SILENCE, _SLOWDOWN = 3, 5
_PATIENCE_SECONDS = 10  # for a provider that is slow, but may yet answer
_RETRIAL_RATIO = 4  # a model does not think four times as long about the very same request


class Probes:
    def __init__(self, session: Session, client: httpx.Client) -> None:
        self.sent: list[Exchange] = []
        self._session, self._client = session, client

    def remember(self, exchange: Exchange) -> None:
        """Keeps the quickest request that worked, which is also likely to be a cheap one."""
        session, request = self._session, exchange.request
        worked, source = Worked(request, exchange.silence), (session.terms.upstream.address, request.model)
        with session.lock:
            session.silences.append(worked.silence)
            if worked.silence <= session.worked.get(request.model, worked).silence:
                session.worked[request.model] = session.account.worked[source] = worked
            session.account.answered_at[source] = clock.now()

    def worked_before(self, model: str) -> Worked | None:
        """In this attempt, or else in this run."""
        session = self._session
        return session.worked.get(model) or session.account.worked.get((session.terms.upstream.address, model))

    def ask_again(self, request: Request) -> Exchange:
        """Sends a request that worked before for this one's model, or else a mere greeting."""
        worked = self.worked_before(request.model)
        if not worked:
            return self._send(request.greeting(), _PATIENCE_SECONDS)
        return self._send(worked.request, max(_PATIENCE_SECONDS, _SLOWDOWN * worked.silence))

    def is_provider_silent(self, worked: Worked) -> bool:
        """An error, such as a rate limit that the probe itself met, shows that it is not."""
        return not self._send(worked.request, max(_LEAST_SILENCE, _SLOWDOWN * worked.silence)).call

    def was_stall(self, exchange: Exchange) -> bool:
        """Whether a silence was not the model's thinking, which it would need again for the same request."""
        most = (exchange.silence - 1) / _RETRIAL_RATIO
        return self._send(exchange.request, most).silence <= most

    def _send(self, request: Request, most_silence: float) -> Exchange:
        """Waits until it ends, or is silent for too long, or has plainly been under way for a good while."""
        probe = Exchange(self._session, request, None)
        self.sent.append(probe)
        threading.Thread(target=probe.carry, args=(self._client,), daemon=True).start()
        while not probe.call and probe.silence <= most_silence and not is_cancelled():
            if clock.now() - probe.started > most_silence + FAULT_PATIENCE:
                break
            time.sleep(POLL_SECONDS)
        return probe
