"""The provider, proxy or local server that calls go to."""

import re
from dataclasses import dataclass, field
from functools import cache
from ssl import SSLContext

import httpx

from twoarm.gateway.dialect import Api
from twoarm.gateway.policy import Request

# Each vendor's address and the variable that usually holds its key.
VENDORS: dict[Api, tuple[str, str]] = {
    "anthropic": ("https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    "openai": ("https://api.openai.com", "OPENAI_API_KEY"),
    "gemini": ("https://generativelanguage.googleapis.com", "GEMINI_API_KEY"),
}
_TIMEOUT = httpx.Timeout(600, connect=15)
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
