"""What a provider's error means."""

import re
from typing import Literal

# `dead_key` and `fault` are the provider's side. `overflow` and `rejected` are answers to what the agent sent.
Failure = Literal["dead_key", "fault", "overflow", "rejected"]

_DEAD_KEY = re.compile(
    r"insufficient_quota|credit balance|billing_error|API_KEY_INVALID|API key (not valid|expired)"
    r"|authentication_error|invalid_api_key|reached your specified.*usage limits",
    re.I,
)
_OVERFLOW = re.compile(
    r"context[ _](length|window|size)|prompt is too long|request_too_large|exceeds the maximum number of tokens", re.I
)
_AGENTS_OWN = re.compile(r"invalid_(request|prompt|image|argument)|_policy|content_filter", re.I)


def failure_of(status: int, text: str) -> Failure:
    """For an error response, or an error inside a response whose status was 200."""
    if status in (401, 402, 407) or _DEAD_KEY.search(text):
        return "dead_key"
    if status != 429 and (status == 413 or _OVERFLOW.search(text)):
        return "overflow"
    if status in (400, 422) or (status == 200 and _AGENTS_OWN.search(text)):
        return "rejected"
    return "fault"
