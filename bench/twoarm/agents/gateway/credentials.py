"""Keys and tokens: how to recognise one, keep it out of text, and get a short-lived one from a command."""

import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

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
    """Whether the text holds a key or token in one of the well-known formats."""
    return bool(_KEY_FORMATS.search(text))


def is_secret_name(name: str) -> bool:
    """Whether a header, query parameter or variable of this name is for a credential."""
    return bool(_SECRET_NAME.search(name))


def looks_secret(value: str) -> bool:
    return holds_key(value) or bool(_RANDOM_RUN.search(value))


def scrubbed(data: bytes, secrets: Iterable[str]) -> bytes:
    """The data with `[key]` in place of each secret."""
    # Longest first, since one may hold another.
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            data = _spellings(secret).sub(b"[key]", data)
    return data


@cache
def _spellings(secret: str) -> re.Pattern[bytes]:
    """A pattern for the secret as it is, in an address, and in JSON at any depth of quoting."""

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
        """The token, from a new run of the command if one is due."""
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
    """The command's token, which all attempts in this process share."""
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
