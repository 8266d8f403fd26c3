"""Sends GraphQL queries to GitHub, one at a time, and obeys its rate limits."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import httpx
from tenacity import RetryCallState, RetryError, Retrying, retry_if_exception, stop_after_attempt

from twoarm.core.errors import Refused, Unfinished
from twoarm.core.work import Progress
from twoarm.repository.github import Location

Json = dict[str, Any]

_MOST_TRIES = 6
_REMEDY = "To mine without GitHub, set `github: off` in study.yaml."
_HEAVY = ("RESOURCE_LIMITS_EXCEEDED", "MAX_NODE_LIMIT_EXCEEDED", "SERVICE_UNAVAILABLE", "timeout", "went wrong")


class _TryAgain(Unfinished):
    """No answer yet. The wait is `backoff` seconds, doubled for each earlier try, or longer if GitHub asks."""

    def __init__(self, problem: str, backoff: float = 1) -> None:
        super().__init__(problem)
        self.backoff = backoff


class TooHeavy(_TryAgain):
    """GitHub gave up on the query. A smaller one may work."""


class Client:
    """A connection to one repository on GitHub."""

    def __init__(
        self, location: Location, token: str, progress: Progress, sleep: Callable[[float], None] = time.sleep
    ) -> None:
        self.location = location
        self.denials = 0  # answers in which something was kept from this token
        self._token = token
        self._progress = progress
        self._sleep = sleep
        self._resume_at = 0.0
        self._context = httpx.create_ssl_context()

    def ask(self, query: str, variables: Mapping[str, object], can_shrink: bool = False) -> Json:
        """The answer's data, with null for what does not exist or the token may not see."""

        def is_worth_repeating(error: BaseException) -> bool:
            return isinstance(error, _TryAgain) and not (can_shrink and isinstance(error, TooHeavy))

        retrying = Retrying(
            retry=retry_if_exception(is_worth_repeating),
            stop=stop_after_attempt(_MOST_TRIES),
            wait=_backoff,
            sleep=self._wait,
        )
        self._wait(0)
        try:
            return retrying(self._try, query, variables)
        except RetryError as error:
            raise Unfinished(
                f"{self.location.host} did not answer in {_MOST_TRIES} tries ({error.last_attempt.exception()}). "
                f"What was fetched is kept, and the same command continues from there. {_REMEDY}"
            ) from error

    def refusal(self, problem: str) -> Refused:
        """The error for a repository that cannot be read."""
        return Refused(
            f"{self.location.host} did not let twoarm read {self.location.repository} ({problem}). Check `github` in "
            f"study.yaml, and that the token may read its contents, pull requests and issues. {_REMEDY}"
        )

    def _try(self, query: str, variables: Mapping[str, object]) -> Json:
        try:
            # Redirects are not followed, so the token stays with this host.
            response = httpx.post(
                self.location.endpoint,
                json={"query": query, "variables": variables},
                headers={"authorization": f"Bearer {self._token}", "user-agent": "twoarm"},
                timeout=httpx.Timeout(60, connect=10),
                verify=self._context,
            )
        except httpx.RequestError as error:
            raise _TryAgain(str(error) or type(error).__name__) from error
        answer = _json_in(response)
        errors = answer.get("errors") or []
        words = [f"{error.get('type', '')} {error.get('message', '')}" for error in errors]
        said = " ".join([f"HTTP {response.status_code}", answer.get("message", ""), *words[:3]])
        said = " ".join(said.replace(self._token, "[token]").split())[:400]
        pause = _pause_asked(response.headers)
        is_throttled = "rate limit" in said.lower().replace("_", " ") or response.status_code == 429
        self._resume_at = time.time() + (pause or 0)
        if is_throttled or (pause is not None and response.status_code == 403):
            raise _TryAgain(said, backoff=60 if pause is None else 0)
        if response.status_code in (502, 504) or any(sign in text for text in words for sign in _HEAVY):
            raise TooHeavy(said)
        if response.is_server_error:
            raise _TryAgain(said)
        kinds = {error.get("type") for error in errors}
        if response.status_code != 200 or not answer.get("data") or kinds - {"NOT_FOUND", "FORBIDDEN"}:
            raise self.refusal(said)
        if "FORBIDDEN" in kinds:
            self.denials += 1
        return dict(answer["data"])

    def _wait(self, at_least: float) -> None:
        seconds, self._resume_at = max(at_least, self._resume_at - time.time()), 0
        if seconds > 5:
            self._progress.note(f"Waiting {seconds:.0f} seconds for {self.location.host}. Ctrl-C loses nothing.")
        if seconds > 0:
            self._sleep(seconds)


def _backoff(state: RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, _TryAgain)
    return error.backoff * 2.0 ** (state.attempt_number - 1)


def _json_in(response: httpx.Response) -> Json:
    try:
        answer = response.json()
    except (ValueError, RecursionError):
        return {}
    return answer if isinstance(answer, dict) else {}


def _pause_asked(headers: httpx.Headers) -> float | None:
    if headers.get("retry-after", "").isdigit():
        return int(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdigit():
        return max(0, int(headers["x-ratelimit-reset"]) - time.time()) + 1
    return None
