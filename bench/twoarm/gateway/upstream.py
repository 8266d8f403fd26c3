"""The provider, proxy or local server that calls go to, and what its failures mean."""

import re
from dataclasses import dataclass, field
from functools import cache
from ssl import SSLContext
from typing import Literal

import httpx

from twoarm.gateway.dialect import Api
from twoarm.gateway.policy import Request

# Each vendor's address and the variable that usually holds its key.
VENDORS: dict[Api, tuple[str, str]] = {
    "anthropic": ("https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    "openai": ("https://api.openai.com", "OPENAI_API_KEY"),
    "gemini": ("https://generativelanguage.googleapis.com", "GEMINI_API_KEY"),
}
# `dead_key` and `fault` are the provider's side. `overflow` and `rejected` are answers to what the agent sent.
Failure = Literal["dead_key", "fault", "overflow", "rejected"]

_TIMEOUT = httpx.Timeout(600, connect=15)
_DEAD_KEY = re.compile(
    r"insufficient_quota|credit balance|billing_error|API_KEY_INVALID|API key (not valid|expired)"
    r"|authentication_error|invalid_api_key|reached your specified.*usage limits",
    re.I,
)
_OVERFLOW = re.compile(
    r"context[ _](length|window|size)|prompt is too long|request_too_large|exceeds the maximum number of tokens", re.I
)
_AGENTS_OWN = re.compile(r"invalid_(request|prompt|image|argument)|_policy|content_filter", re.I)
_SHORTEST_SECRET = 8


@dataclass(frozen=True)
class Upstream:
    api: Api
    address: str
    key_variable: str | None
    key: str | None = field(repr=False)

    def build(self, client: httpx.Client, request: Request) -> httpx.Request:
        base = self.address.rstrip("/")
        # People give an address with or without its version.
        has_version = re.search(r"/v\d\w*(/|$)", httpx.URL(base).path)
        headers = httpx.Headers({**request.headers, "content-type": "application/json", "accept-encoding": "identity"})
        if self.api == "anthropic":
            headers.setdefault("anthropic-version", "2023-06-01")
        if self.key:
            name = {"anthropic": "x-api-key", "openai": "authorization", "gemini": "x-goog-api-key"}[self.api]
            headers[name] = f"Bearer {self.key}" if self.api == "openai" else self.key
        url = f"{base}{'' if has_version else f'/{request.version}'}{request.path}"
        return client.build_request("POST", url, params=request.query, headers=headers, content=request.body)

    def without_key(self, data: bytes) -> bytes:
        """Some servers quote the key in their errors. A very short one is a placeholder, and could be any word."""
        return data.replace(self.key.encode(), b"[key]") if self.key and len(self.key) >= _SHORTEST_SECRET else data


def new_client() -> httpx.Client:
    return httpx.Client(timeout=_TIMEOUT, verify=_certificates(), limits=httpx.Limits(max_connections=None))


@cache
def _certificates() -> SSLContext:
    return httpx.create_ssl_context()


def failure_of(status: int, text: str) -> Failure:
    """For an error response, or an error inside a response whose status was 200."""
    if status in (401, 402, 407) or _DEAD_KEY.search(text):
        return "dead_key"
    if status != 429 and (status == 413 or _OVERFLOW.search(text)):
        return "overflow"
    if status in (400, 422) or (status == 200 and _AGENTS_OWN.search(text)):
        return "rejected"
    return "fault"
