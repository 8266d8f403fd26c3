"""Decides whether a request may leave: only model calls do, for the registered models."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from urllib.parse import SplitResult, parse_qsl, urlsplit

from twoarm.agents.gateway.anthropic import Messages
from twoarm.agents.gateway.dialect import MALFORMED, Api, Dialect, Item, Json
from twoarm.agents.gateway.gemini import Generate
from twoarm.agents.gateway.openai import Chat, Responses

_DIALECTS = (Messages(), Responses(), Chat(), Generate())
_VERSIONED_PATH = re.compile(r"(?:/(v1(?:beta|alpha)?))?(/.*)")
_QUERY_KEYS = ("alt", "beta")
# A list of what passes, since proxies take orders in headers, such as where else to send a request.
_HEADERS = re.compile(
    r"anthropic-(version|beta)|openai-beta|user-agent|originator|(session|thread)[-_]id|x-app"
    r"|x-(codex|openai|claude-code|stainless)-[\w-]+|x-goog-api-client|x-client-request-id"
)


class NotAllowed(Exception):
    """The gateway refuses a request. The agent is told the message."""


@dataclass(frozen=True)
class ModelRequest:
    """A model call that may leave, as it was checked."""

    dialect: Dialect
    version: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    body: bytes
    model: str
    inputs: tuple[Item, ...]
    is_free: bool  # it only counts tokens
    hides_usage: bool  # the agent did not ask for the counts that the response will have

    def greeting(self) -> "ModelRequest":
        """The smallest sound call to the same model, by the same API and with the same headers."""
        path, body = self.dialect.plain_call(self.model, "Say OK.")
        return check(self.dialect.api, (), "POST", f"/{self.version}{path}", self.headers, encoded(body))


def encoded(body: Json) -> bytes:
    return json.dumps(body, separators=(",", ":"), allow_nan=False).encode()


def check(
    api: Api, models: Collection[str], method: str, target: str, headers: Mapping[str, str], content: bytes
) -> ModelRequest:
    """The request as it may leave, or raises `NotAllowed`. With no `models`, any model is allowed."""
    address = urlsplit(target)
    dialect, version, route = _route(api, method, address)
    try:
        body = json.loads(content)
        model = dialect.model(route[0], body)
        if models and model not in models:
            raise NotAllowed(f"the model {model[:100]} is not registered")
        if feature := next(dialect.hosted_features(body), None):
            raise NotAllowed(f"{feature[:100]} would have the provider act outside the sandbox")
        hides_usage = dialect.ask_for_usage(body)
        is_free = bool(route.groupdict().get("free"))
        return ModelRequest(
            dialect=dialect,
            version=version,
            path=route[0],
            query={key: value for key, value in parse_qsl(address.query) if key in _QUERY_KEYS},
            headers={
                k: v for k, v in headers.items() if _HEADERS.fullmatch(k.lower()) and v.isascii() and v.isprintable()
            },
            # Written anew, so that the provider reads exactly what was checked.
            body=encoded(body),
            model=model,
            inputs=() if is_free else tuple(dialect.inputs(body)),
            is_free=is_free,
            hides_usage=hides_usage,
        )
    except MALFORMED as error:
        raise NotAllowed(f"the body is not a well-formed request ({type(error).__name__})") from error


def _route(api: Api, method: str, address: SplitResult) -> tuple[Dialect, str, re.Match[str]]:
    """The dialect that a path belongs to, the API's version, and the rest of the path."""
    if method == "POST" and not address.netloc and (versioned := _VERSIONED_PATH.fullmatch(address.path)):
        for dialect in _DIALECTS:
            if dialect.api == api and (route := dialect.route.fullmatch(versioned[2])):
                return dialect, versioned[1] or dialect.default_version, route
    raise NotAllowed(f"{method} {address.path[:100]} is not a model call of the {api} API")
