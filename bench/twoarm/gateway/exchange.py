"""One try at one model call: sends it, streams the answer back, and records how it went."""

import json
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import Protocol

import httpx

from twoarm.gateway.calls import Call, Outcome
from twoarm.gateway.dialect import MALFORMED, Item, Json
from twoarm.gateway.failures import failure_of
from twoarm.gateway.policy import Request
from twoarm.gateway.session import Session
from twoarm.gateway.usage import Usage

_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_BYTES_PER_TOKEN = 3  # low, so that an estimate errs towards the budget


class Downstream(Protocol):
    """The agent's side of a call."""

    def send_whole(self, status: int, content_type: str, body: bytes) -> None: ...

    def start_stream(self, content_type: str) -> None: ...

    def send_part(self, data: bytes) -> None: ...

    def end_stream(self, is_whole: bool) -> None: ...


class Retryable(Exception):
    """A fault that the agent has seen nothing of."""

    def __init__(self, retry_after: float) -> None:
        self.retry_after = retry_after


class Exchange:
    def __init__(self, session: Session, request: Request) -> None:
        self._session = session
        self._request = request
        self._upstream = session.terms.upstream
        self._reply = request.dialect.reply()
        self._started = self.last_heard = time.monotonic()
        self._status: int | None = None
        self._is_streaming = False
        self._call: Call | None = None

    def carry(self, client: httpx.Client, agent: Downstream) -> None:
        try:
            with closing(client.send(self._upstream.build(client, self._request), stream=True)) as response:
                self._status = response.status_code
                content_type = response.headers.get("content-type", "application/json")
                if response.is_success and content_type.startswith("text/event-stream"):
                    self._carry_stream(response, content_type, agent)
                else:
                    self._carry_whole(response, content_type, agent)
        except httpx.HTTPError as error:
            self._end_stream(agent, f"{type(error).__name__}: {error}")
        finally:
            self.settle()

    def _carry_whole(self, response: httpx.Response, content_type: str, agent: Downstream) -> None:
        body = self._upstream.without_key(response.read())
        if response.is_success:
            self._take(body)
        if response.is_success and (self._request.is_free or (self._reply.is_complete and not self._reply.error)):
            self._finish("answered")
        else:
            text = body.decode(errors="replace")
            if self._finish(failure_of(response.status_code, text), text) == "fault" and not self._request.is_free:
                raise Retryable(_retry_after(response, text))
        agent.send_whole(response.status_code, content_type, body)

    def _carry_stream(self, response: httpx.Response, content_type: str, agent: Downstream) -> None:
        for raw in _events(response.iter_bytes()):
            self.last_heard = time.monotonic()
            event = self._upstream.without_key(raw)
            data = self._take(b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:")))
            if self._reply.error and not self._is_streaming and self._error_outcome() == "fault":
                break
            if not self._is_streaming:
                agent.start_stream(content_type)
                self._is_streaming = True
            if not (self._request.hides_usage and data.get("usage") and not data.get("choices")):
                agent.send_part(event)
        self._end_stream(agent, "the stream ended early")

    def _end_stream(self, agent: Downstream, problem: str) -> None:
        is_whole = bool(self._reply.is_complete or self._reply.error)
        self.settle(None if is_whole else problem)
        if not self._is_streaming:
            raise Retryable(0)
        # Too late to try again unseen. The agent may ask again; if it gives up, the attempt is a fault.
        agent.end_stream(is_whole)

    def _take(self, data: bytes) -> Json:
        with self._session.lock, suppress(*MALFORMED):
            parsed = json.loads(data)
            for event in parsed if isinstance(parsed, list) else [parsed]:
                self._reply.take(event)
            return dict(parsed)
        return {}

    def _error_outcome(self) -> Outcome:
        return failure_of(200, json.dumps(self._reply.error))

    def settle(self, fault: str | None = None) -> None:
        """Records the call as far as it has got, unless it is recorded already."""
        if self._reply.error:
            self._finish(self._error_outcome(), json.dumps(self._reply.error))
        elif self._reply.is_complete:
            self._finish("answered")
        else:
            self._finish("fault" if fault else "abandoned", fault or "")

    def _finish(self, outcome: Outcome, detail: str = "") -> Outcome:
        session, request, now = self._session, self._request, time.monotonic()
        with session.lock:
            if self._call or (request.is_free and outcome != "dead_key"):
                return outcome
            items: list[Item] = []
            with suppress(*MALFORMED):
                items = list(self._reply.items())
            was_read = outcome in ("answered", "abandoned") or self._is_streaming
            usage, price = self._reply.usage, session.terms.prices.get(request.model)
            estimate = Usage(
                input=len(request.body) // _BYTES_PER_TOKEN,
                output=sum(len(item.text) for item in items) // _BYTES_PER_TOKEN,
            )
            budgeted = usage or (estimate if was_read else Usage())
            self._call = Call(
                outcome=outcome,
                detail=self._upstream.without_key(" ".join(detail.split()).encode(errors="replace")).decode()[:500],
                status=self._status,
                model=request.model,
                returned_model=self._reply.model and str(self._reply.model)[:200],
                seconds=round(now - self._started, 3),
                usage=usage,
                cost=price.of(usage) if price and usage else None,
                budget_tokens=budgeted.total,
                budget_cost=price.of(budgeted) if price else 0,
            )
            if outcome == "fault":
                session.clock.pause(self._started, now)
            session.record(self._call, request if was_read else None, items if outcome == "answered" else ())
        return outcome


def _events(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Server-sent events, each with the blank line that ends it."""
    pending = b""
    for chunk in chunks:
        pending += chunk
        start = 0
        for end in _EVENT_END.finditer(pending):
            yield pending[start : end.end()]
            start = end.end()
        pending = pending[start:]
    if pending.strip():
        yield pending


def _retry_after(response: httpx.Response, text: str) -> float:
    """From the header or, as Gemini gives it, from the body."""
    header = re.fullmatch(r"(\d+(?:\.\d+)?)", response.headers.get("retry-after", ""))
    found = header or re.search(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"', text)
    return float(found[1]) if found else 0
