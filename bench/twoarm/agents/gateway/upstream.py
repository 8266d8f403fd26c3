"""The provider, proxy or local server that calls go to, and how a call is addressed and signed for it."""

import json
import re
import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from ssl import SSLContext
from typing import Any
from urllib.parse import quote, urlsplit
from weakref import WeakSet

import httpx

from twoarm.agents.gateway.credentials import CommandToken, scrubbed
from twoarm.agents.gateway.dialect import Api
from twoarm.agents.gateway.policy import ModelRequest, encoded
from twoarm.agents.gateway.scripted import Script

_TIMEOUT = httpx.Timeout(3600, connect=15)  # a model may think in silence for long, and a probe tells that from a stall
_WORD = re.compile(r"[A-Za-z]{1,15}")
_AZURE = re.compile(r"/openai(/deployments/[^/]+)?$")
_VERTEX = re.compile(r"(/projects/[^/]+/locations/[^/]+|(?P<publisher>/publishers/(anthropic|google))(/models)?)$")


@dataclass(frozen=True)
class Vendor:
    """The conventions of an API's maker."""

    address: str
    routes: str  # a pattern for what the API's own paths start with
    key_header: str
    # Where its client looks for the key and the address, and what it expects at the end of that address.
    key_variable: str
    address_variable: str
    address_suffix: str = ""


VENDORS: dict[Api, Vendor] = {
    "anthropic": Vendor(
        address="https://api.anthropic.com",
        routes="/messages",
        key_header="x-api-key",
        key_variable="ANTHROPIC_API_KEY",
        address_variable="ANTHROPIC_BASE_URL",
    ),
    "openai": Vendor(
        address="https://api.openai.com",
        routes="/responses|/chat/completions",
        key_header="authorization",
        key_variable="OPENAI_API_KEY",
        address_variable="OPENAI_BASE_URL",
        address_suffix="/v1",
    ),
    "gemini": Vendor(
        address="https://generativelanguage.googleapis.com",
        routes="/models",
        key_header="x-goog-api-key",
        key_variable="GEMINI_API_KEY",
        address_variable="GOOGLE_GEMINI_BASE_URL",
    ),
}


@dataclass(frozen=True)
class Upstream:
    """Where calls go, with the credentials for them, which stay on the host."""

    api: Api
    address: str
    key_variable: str | None
    key: str | None = field(repr=False)
    token: CommandToken | None = None  # in place of `key`
    key_header: str | None = None  # by default, the API's own
    # An empty header is left out, even if the agent sent it.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    query: Mapping[str, str] = field(default_factory=dict, repr=False)
    # What those two took from the host's variables, and the part of it that is known to be secret.
    host_values: frozenset[str] = field(default=frozenset(), repr=False)
    secrets: frozenset[str] = field(default=frozenset(), repr=False)
    script: Script | None = field(default=None, repr=False)  # which answers in place of `address`

    def build(self, client: httpx.Client, request: ModelRequest) -> httpx.Request:
        """The request as this upstream takes it. Raises `NoCredential` if the key's command fails."""
        base, path, query, body = self._base(request.version), request.path, request.query, request.body
        if self.api == "anthropic" and base.endswith("/publishers/anthropic"):
            path, body = _for_vertex(request)
            query = {}
        headers = httpx.Headers({**request.headers, "content-type": "application/json", "accept-encoding": "identity"})
        if self.api == "anthropic":
            headers.setdefault("anthropic-version", "2023-06-01")
        headers.update(self.headers)
        if key := self.token.current() if self.token else self.key:
            headers[self._key_header] = f"Bearer {key}" if self._key_header == "authorization" else key
        filled = {name: value for name, value in headers.items() if value}
        return client.build_request("POST", base + path, params={**query, **self.query}, headers=filled, content=body)

    def renew_key(self, sent: httpx.Request) -> bool:
        """Gets a new token after `sent` was refused, and says whether a request built now would differ."""
        return bool(self.token and self.token.renew(sent.headers[self._key_header].removeprefix("Bearer ")))

    def without_key(self, data: bytes) -> bytes:
        """Scrubs an error. Some servers quote the key, or the whole request."""
        return scrubbed(data, self._secrets | self.host_values)

    def answer_without_key(self, data: bytes) -> bytes:
        """Scrubs a model's answer. It keeps what a model may well write: a team's name, or a word used as a key."""
        return scrubbed(data, (secret for secret in self._secrets if not _WORD.fullmatch(secret)))

    @property
    def refusal(self) -> str:
        """The message for when it does not accept our credentials."""
        if self.token:
            return f"{self.address} refused the token from `key_command`"
        if self.key_variable:
            return f"{self.address} refused the key in {self.key_variable}"
        if self.host_values:
            return f"{self.address} refused the runner's `headers` or `query`"
        return f"{self.address} wants a key, and the runner has no `key_env`"

    def _base(self, version: str) -> str:
        """What comes before the API's own path. People give an address with or without its version."""
        address = self.address.rstrip("/")
        path = urlsplit(address).path
        if self.api != "openai" and (vertex := _VERTEX.search(path)):
            publisher = "anthropic" if self.api == "anthropic" else "google"
            return address.removesuffix("/models") if vertex["publisher"] else f"{address}/publishers/{publisher}"
        if route := re.search(f"({VENDORS[self.api].routes})$", path):
            return address.removesuffix(route[0])
        if _AZURE.search(path) and self.query.get("api-version", "")[:4].isdigit():
            return address  # a dated API, which has its version in the query
        # As each vendor's own client reads it. OpenAI's adds no version, so one in mid-path is the API's own.
        has_version = re.search(r"/v\d\w*(/|$)" if self.api == "openai" else r"/v\d\w*$", path)
        return address if has_version else f"{address}/{version}"

    @property
    def _key_header(self) -> str:
        return (self.key_header or VENDORS[self.api].key_header).lower()

    @property
    def _secrets(self) -> frozenset[str]:
        return self.secrets | (self.token.issued if self.token else {self.key or ""})


def _for_vertex(request: ModelRequest) -> tuple[str, bytes]:
    """The path and body of a call to Claude on Vertex, which takes the model in one and the version in the other."""
    body = {"anthropic_version": "vertex-2023-10-16", **json.loads(request.body)}
    if request.is_free:
        path = "/models/count-tokens:rawPredict"
    else:
        del body["model"]
        path = f"/models/{quote(request.model, safe='@')}:{'streamRawPredict' if body.get('stream') else 'rawPredict'}"
    return path, encoded(body)


class UpstreamClient(httpx.Client):
    """An HTTP client that hangs up on the calls still under way when it is closed.

    Merely closed, a socket leaves its reader waiting on a number that the next file to be opened takes over.
    """

    def __init__(self, script: Script | None = None) -> None:
        self._sockets: WeakSet[socket.socket] = WeakSet()
        self._sockets_lock = threading.Lock()
        super().__init__(
            transport=httpx.MockTransport(script.answer) if script else None,
            timeout=_TIMEOUT,
            verify=_certificates(),
            limits=httpx.Limits(max_connections=None),
            event_hooks={"request": [lambda request: request.extensions.update(trace=self._note_socket)]},
        )

    def _note_socket(self, event: str, details: Mapping[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            with self._sockets_lock:
                self._sockets.add(details["return_value"].get_extra_info("socket"))

    def close(self) -> None:
        with self._sockets_lock:
            for each in self._sockets:
                with suppress(OSError):  # it is closed already
                    socket.socket.shutdown(each, socket.SHUT_RDWR)  # below TLS, whose state the reader is using
        super().close()


@cache
def _certificates() -> SSLContext:
    return httpx.create_ssl_context()
