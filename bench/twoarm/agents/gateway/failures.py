"""What a provider's error seems to mean. Words only raise a suspicion: an agent is blamed after a probe."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Literal

# `dead_key` and `fault` are the provider's side. `overflow` and `rejected` are answers to what the agent sent.
Failure = Literal["dead_key", "fault", "overflow", "rejected"]

_DEAD_KEY = re.compile(
    r"insufficient_quota|credit balance|billing_error|API_KEY_INVALID|API key (not valid|expired)"
    r"|authentication_error|invalid_api_key|reached your specified.*usage limits|budget_exceeded",
    re.I,
)
_OVERFLOW = re.compile(
    r"context[ _](length|window|size)|prompt is too long|request_too_large|exceeds the maximum number of tokens", re.I
)
_AGENTS_OWN = re.compile(
    r'invalid_(request|prompt|image|argument)|_policy|content_filter|"code": ?"?4(00|13|22)\b', re.I
)
_RATE_LIMIT = re.compile(
    r'rate.?limit|too.many.requests|overloaded|resource.exhausted|throttl|no.capacity|slow.down|"code": "?429', re.I
)
_DELAY_IN_BODY = re.compile(r'(?:"retryDelay":\s*"|try again in )(\d+(?:\.\d+)?) ?s')


def failure_of(status: int, text: str) -> Failure:
    """The kind of an error response, or of an error inside a response whose status was 200."""
    if status in (401, 402, 407) or _DEAD_KEY.search(text):
        return "dead_key"
    if status in (200, 429) and is_rate_limit(status, text):
        return "fault"
    if status == 413 or _OVERFLOW.search(text):
        return "overflow"
    if status in (400, 422) or (status == 200 and _AGENTS_OWN.search(text)):
        return "rejected"
    return "fault"


def is_rate_limit(status: int | None, text: str) -> bool:
    return status in (429, 529) or bool(_RATE_LIMIT.search(text))


def retry_after(headers: Mapping[str, str], text: str) -> float:
    """The seconds that the provider asks us to wait, or 0."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    with suppress(ValueError, TypeError):
        return max(0, (parsedate_to_datetime(headers.get("retry-after", "")) - datetime.now(UTC)).total_seconds())
    found = _DELAY_IN_BODY.search(text)
    return float(found[1]) if found else 0
