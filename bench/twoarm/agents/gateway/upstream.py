"""The provider, proxy or local server that calls go to, and its credentials, which stay on the host."""

import json
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from ssl import SSLContext
from urllib.parse import quote, urlsplit

import httpx

from twoarm.agents.gateway.dialect import Api
from twoarm.agents.gateway.policy import Request, encoded
from twoarm.core.errors import Unfinished

COMMAND_SECONDS = 60.0
_SHORTEST_SECRET = 8  # anything shorter is a placeholder, and could be any word
_SECRET_NAME = re.compile(
    r"(auth|authorization|key|token|secret|password|cookie|credentials?|signature)$|^(sig|code)$", re.I
)
_KEY_FORMATS = re.compile(
    r"(?<![\w-])(sk-|AIza|ya29\.|eyJ|ABSK|bedrock-api-key-|gh[pousr]_|(?i:bearer|basic) )[\w.+/=-]{12}"
)
_RANDOM_RUN = re.compile(r"[A-Za-z0-9]{32}")
_ONE_TOKEN = re.compile(rb"[!#-~]+")  # with no space or quote, so neither a sentence nor JSON


class NoCredential(Unfinished):
    """A `key_command` gave no token. The message holds nothing that it printed, since that may be secret."""


def holds_key(text: str) -> bool:
    """Whether it holds a key or token in one of the well-known formats."""
    return bool(_KEY_FORMATS.search(text))


def is_secret_name(name: str) -> bool:
    """Whether a header, query parameter or variable of this name is for a credential."""
    return bool(_SECRET_NAME.search(name))


def looks_secret(value: str) -> bool:
    return holds_key(value) or bool(_RANDOM_RUN.search(value))


def scrubbed(data: bytes, secrets: Iterable[str]) -> bytes:
    # Longest first, since one may hold another.
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            data = _spellings(secret).sub(b"[key]", data)
    return data


@cache
def _spellings(secret: str) -> re.Pattern[bytes]:
    """Matches it as it is, in an address, and in JSON at any depth of quoting."""

    def spelled(symbol: re.Match[str]) -> str:
        code = f"{ord(symbol[0]):02x}"
        return rf"(?:\\*{re.escape(symbol[0])}|(?i:%{code}|\\+u00{code}))"

    return re.compile(re.sub(r"[^A-Za-z0-9]", spelled, secret).encode())


class CommandToken:
    """The short-lived token that a command prints. Threads that want a new one at once share one run of it."""

    def __init__(self, command: str | tuple[str, ...], seconds: float) -> None:
        self.issued: frozenset[str] = frozenset()  # every token so far, since an old one may still work
        self._command = command
        self._seconds = seconds
        self._token: str | None = None
        self._problem = ""
        self._runs = 0
        self._due_at = 0.0  # by the wall clock, since a token also ages while the machine sleeps
        self._lock = threading.Lock()

    def current(self) -> str:
        runs = self._runs
        with self._lock:
            if not self._token or time.time() >= self._due_at:
                # Should this fail, the old token serves until the provider refuses it.
                self._run_once_after(runs)
            if not self._token:
                raise NoCredential(f"`key_command` {self._problem}")
            return self._token

    def renew(self, refused: str) -> bool:
        """Replaces a token that the provider refused. False if the command only gives it again."""
        runs = self._runs
        with self._lock:
            if self._token == refused:
                self._run_once_after(runs)
                if self._problem:
                    self._token = None  # so that the next call says why
            return self._token != refused

    def _run_once_after(self, runs: int) -> None:
        if self._runs > runs:  # another thread ran it while this one waited
            return
        try:
            token = _printed_token(self._command)
            self.issued |= {token}
            self._token, self._problem = token, ""
        except NoCredential as error:
            self._problem = str(error)
        self._runs += 1
        self._due_at = time.time() + self._seconds


_TOKENS: dict[tuple[str | tuple[str, ...], float], CommandToken] = {}


def shared_token(command: str | tuple[str, ...], seconds: float) -> CommandToken:
    """The one that all attempts in this process use."""
    return _TOKENS.setdefault((command, seconds), CommandToken(command, seconds))


def _printed_token(command: str | tuple[str, ...]) -> str:
    try:
        process = subprocess.Popen(
            ["sh", "-c", command] if isinstance(command, str) else command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError as error:
        raise NoCredential(f"could not start: {error.strerror}") from None
    with process:
        try:
            output = process.communicate(timeout=COMMAND_SECONDS)[0].strip()
        except subprocess.TimeoutExpired:
            raise NoCredential(f"did not end in {COMMAND_SECONDS:g} seconds. It cannot ask for a log-in") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise NoCredential(f"ended with status {process.returncode}. Run it yourself to see why")
    if not _ONE_TOKEN.fullmatch(output):
        raise NoCredential("has to print the token alone, and printed " + ("more than that" if output else "nothing"))
    return output.decode()


# Each vendor's address and the variable that usually holds its key.
VENDORS: dict[Api, tuple[str, str]] = {
    "anthropic": ("https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    "openai": ("https://api.openai.com", "OPENAI_API_KEY"),
    "gemini": ("https://generativelanguage.googleapis.com", "GEMINI_API_KEY"),
}
KEY_HEADERS: dict[Api, str] = {"anthropic": "x-api-key", "openai": "authorization", "gemini": "x-goog-api-key"}
_TIMEOUT = httpx.Timeout(600, connect=15)
# What each API's own paths start with.
_ROUTES: dict[Api, str] = {"anthropic": "/messages", "openai": "/responses|/chat/completions", "gemini": "/models"}
_WORD = re.compile(r"[A-Za-z]{1,15}")
_AZURE = re.compile(r"/openai(/deployments/[^/]+)?$")
_VERTEX = re.compile(r"(/projects/[^/]+/locations/[^/]+|(?P<publisher>/publishers/(anthropic|google))(/models)?)$")


@dataclass(frozen=True)
class Upstream:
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

    def build(self, client: httpx.Client, request: Request) -> httpx.Request:
        """Raises `NoCredential` if the key's command fails."""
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
        """In words, that it does not accept our credentials."""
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
        if route := re.search(f"({_ROUTES[self.api]})$", path):
            return address.removesuffix(route[0])
        if _AZURE.search(path) and self.query.get("api-version", "")[:4].isdigit():
            return address  # a dated API, which has its version in the query
        # As each vendor's own client reads it. OpenAI's adds no version, so one in mid-path is the API's own.
        has_version = re.search(r"/v\d\w*(/|$)" if self.api == "openai" else r"/v\d\w*$", path)
        return address if has_version else f"{address}/{version}"

    @property
    def _key_header(self) -> str:
        return (self.key_header or KEY_HEADERS[self.api]).lower()

    @property
    def _secrets(self) -> frozenset[str]:
        return self.secrets | (self.token.issued if self.token else {self.key or ""})


def _for_vertex(request: Request) -> tuple[str, bytes]:
    """The path and body of a call to Claude on Vertex, which takes the model in one and the version in the other."""
    body = {"anthropic_version": "vertex-2023-10-16", **json.loads(request.body)}
    if request.is_free:
        path = "/models/count-tokens:rawPredict"
    else:
        del body["model"]
        path = f"/models/{quote(request.model, safe='@')}:{'streamRawPredict' if body.get('stream') else 'rawPredict'}"
    return path, encoded(body)


def new_client() -> httpx.Client:
    return httpx.Client(timeout=_TIMEOUT, verify=_certificates(), limits=httpx.Limits(max_connections=None))


@cache
def _certificates() -> SSLContext:
    return httpx.create_ssl_context()
