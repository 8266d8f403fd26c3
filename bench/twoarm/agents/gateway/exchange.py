"""One try at one model call: sends it, streams the answer back, and records how it went."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass

import httpx

from twoarm.agents.gateway.credentials import NoCredential
from twoarm.agents.gateway.dialect import MALFORMED, Item, Json
from twoarm.agents.gateway.downstream import Caller
from twoarm.agents.gateway.failures import failure_of, retry_after
from twoarm.agents.gateway.policy import ModelRequest
from twoarm.agents.gateway.session import Session
from twoarm.agents.gateway.usage import Call, CallOutcome, Usage
from twoarm.core import clock

_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_CLIENT_ERRORS = set(range(400, 499)) - {408, 409, 425, 429}  # those four ask for another try
_BYTES_PER_TOKEN = 3  # low, so that an estimate errs towards the budget
_CATCH_UP_SECONDS = 0.5  # after a pause, in which the agent may have hung up


@dataclass(frozen=True)
class ProviderError:
    """A provider's error as it came, held back until the gateway has decided what to do about it."""

    status: int
    content_type: str
    content: bytes
    retry_after: float

    def pass_on(self, caller: Caller) -> None:
        if self.status == 200 and self.content_type.startswith("text/event-stream"):
            caller.send_event(self.content_type, self.content)
            caller.end_stream()
        else:
            caller.send_whole(self.status, self.content_type, self.content)


class Exchange:
    """One request to the provider and its response. With no caller it is a probe, whose answer goes nowhere."""

    def __init__(self, session: Session, request: ModelRequest, caller: Caller | None) -> None:
        self.request, self.caller = request, caller
        self.started = self.last_heard = clock.now()
        self.sent: httpx.Request | None = None
        self.call: Call | None = None
        self.error: ProviderError | None = None
        self.has_sent_output = False  # after which it cannot be tried again unseen
        self.is_unheard = False  # the agent went before the answer was whole
        self.stall: str | None = None  # in words, once its silence is known to be the provider's fault
        self._session = session
        self._upstream = session.config.upstream
        self._reply = request.dialect.reply()
        self._status: int | None = None
        self._longest_silence = 0.0
        self._was_read = False  # by the model, so it is paid for

    @property
    def silence(self) -> float:
        """The longest time in which the provider sent nothing but keep-alives."""
        return max(self._longest_silence, 0 if self.call else clock.now() - self.last_heard)

    @property
    def outcome(self) -> CallOutcome:
        return self.call.outcome if self.call else "abandoned"

    @property
    def is_answered(self) -> bool:
        """Whether the provider gave a whole answer, even if the agent had gone by then."""
        return self._reply.is_complete and not self._reply.error

    @property
    def is_refusal(self) -> bool:
        """Whether its error may be about what was sent."""
        return self.outcome in ("rejected", "overflow") or (self.outcome == "dead_key" and self._status in (400, 422))

    @property
    def is_client_error(self) -> bool:
        """Whether its status blames the request. A proxy that is being set up anew gives such errors too."""
        return self.outcome == "fault" and bool(self.error) and self._status in _CLIENT_ERRORS

    def carry(self, client: httpx.Client, on_answer: Callable[[], None] = lambda: None) -> None:
        """Passes on an answer, but not an error. `on_answer` comes before the agent can act on the answer."""
        try:
            # A token's command can take a while.
            is_slow = self.caller and self._upstream.token
            with self._session.waiting(self.started) if is_slow else nullcontext():
                self.sent = self._upstream.build(client, self.request)
            self.started = self.last_heard = clock.now()
            self._was_read = True
            with closing(client.send(self.sent, stream=True)) as response:
                self._status, self._was_read = response.status_code, response.is_success
                content_type = response.headers.get("content-type", "application/json")
                if response.is_success and content_type.startswith("text/event-stream"):
                    self._carry_stream(response, content_type, on_answer)
                else:
                    self._carry_whole(response, content_type, on_answer)
        except NoCredential as error:
            self.settle("dead_key", str(error))
        except httpx.HTTPError as error:
            self._was_read &= not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.WriteError)
            self._end_stream(f"{type(error).__name__}: {error}")
        except RuntimeError:  # the client was closed in the meantime
            pass
        finally:
            self.settle("abandoned")

    def _carry_whole(self, response: httpx.Response, content_type: str, on_answer: Callable[[], None]) -> None:
        body = self._upstream.answer_without_key(b"".join(self._heard(response.iter_bytes())))
        if response.is_success:
            self._take(body)
        if response.is_success and (self.request.is_free or self.is_answered):
            caller = self.listener()
            self._settle_answer()
            if caller:
                on_answer()
                caller.send_whole(response.status_code, content_type, body)
        else:
            self._fail(response, content_type, body, body.decode(errors="replace"))

    def _carry_stream(self, response: httpx.Response, content_type: str, on_answer: Callable[[], None]) -> None:
        has_preamble = bool(self.caller and self.caller.is_streaming)  # from an earlier try
        for raw in _events(response.iter_bytes()):
            event, was_complete = self._upstream.answer_without_key(raw), self._reply.is_complete
            lines = [line[5:] for line in event.splitlines() if line.startswith(b"data:")]
            data = self._take(b"\n".join(lines))
            is_keep_alive = not lines or data.get("type") in ("ping", "keepalive")
            if not is_keep_alive:
                self._hear()
            if self._reply.error:
                self._fail(response, content_type, event, json.dumps(self._reply.error))
                return
            self.has_sent_output |= self._reply.has_output or self._reply.is_complete
            is_repeated = has_preamble and not self.has_sent_output
            is_unasked = self.request.hides_usage and data.get("usage") and not data.get("choices")
            breaks_client = not lines and self._upstream.api == "gemini"  # whose parser stops at a comment
            caller = self.caller if was_complete else self.listener()
            if caller and self.is_answered and not was_complete:
                on_answer()
            if caller and not (is_repeated or is_unasked or breaks_client):
                caller.send_event(content_type, event)
                if not is_keep_alive:
                    self.last_heard = clock.now()  # an agent that is slow to read is no silent provider
        self._end_stream("the stream ended early")

    def _end_stream(self, problem: str) -> None:
        if self.is_answered:
            self._settle_answer()
            if self.caller:
                self.caller.end_stream()
        else:
            self.settle("fault", problem)

    def _heard(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            if chunk.strip():  # blank lines only keep the connection open
                self._hear()
            yield chunk

    def _hear(self) -> None:
        self._longest_silence, self.last_heard = self.silence, clock.now()

    def listener(self) -> Caller | None:
        """The caller, if it is still there. If not, the answer is read to its end all the same, for its cost."""
        clock.catch_up(_CATCH_UP_SECONDS)
        self.is_unheard |= bool(self.caller and self.caller.has_hung_up())
        return None if self.is_unheard else self.caller

    def _take(self, data: bytes) -> Json:
        with self._session.lock, suppress(*MALFORMED):
            parsed = json.loads(data)
            for event in parsed if isinstance(parsed, list) else [parsed]:
                self._reply.take(event)
            return dict(parsed)
        return {}

    def _fail(self, response: httpx.Response, content_type: str, content: bytes, text: str) -> None:
        wait = retry_after(response.headers, text)
        self.error = ProviderError(response.status_code, content_type, self._upstream.without_key(content), wait)
        self._was_read = self._reply.has_output
        failure = failure_of(response.status_code, text)
        self.settle("fault" if wait and failure == "rejected" else failure, text)  # waiting mends no bad request

    def _settle_answer(self) -> None:
        self.settle("abandoned" if self.is_unheard else "answered")

    def settle(self, outcome: CallOutcome, detail: str = "") -> None:
        """Records the call as far as it has got, unless it is recorded already."""
        session, request = self._session, self.request
        with session.lock:
            if self.call:
                return
            if outcome == "abandoned" and self.stall:
                outcome, detail = "fault", self.stall
            items: list[Item] = []
            with suppress(*MALFORMED):
                items = list(self._reply.items())
            usage = self._reply.usage if self._was_read else None
            estimate = None
            if self._was_read and not usage:
                written = sum(len(item.text) for item in items)
                estimate = Usage(input=len(request.body) // _BYTES_PER_TOKEN, output=written // _BYTES_PER_TOKEN)
            self._longest_silence = self.silence
            self.call = Call(
                outcome=outcome,
                detail=self._upstream.without_key(" ".join(detail.split()).encode(errors="replace")).decode()[:500],
                status=self._status,
                model=request.model,
                returned_model=self._reply.model and str(self._reply.model)[:200],
                seconds=round(clock.now() - self.started, 3),
                usage=usage,
                estimate=estimate,
                is_whole=self.is_answered,
                budget_tokens=(usage or estimate or Usage()).total,
                is_probe=not self.caller,
            ).priced(session.config.prices.get(request.model))
            if not request.is_free:
                told = request.inputs if self._was_read and self.caller else ()
                session.record(self.call, told, items if outcome == "answered" and self.caller else ())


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
