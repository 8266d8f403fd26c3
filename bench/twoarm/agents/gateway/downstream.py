"""The agent's side of the gateway: an HTTP connection on which it calls what it takes for its provider."""

import json
import select
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

from twoarm.core import clock

MAX_REQUEST_BYTES = 64 * 1024**2
_MOST_INTERIM_REPLIES = 90  # Python's own client gives up after 100


class Caller:
    """One request of the agent's, and the way back to it. Writing to an agent that has gone does nothing."""

    def __init__(
        self, connection: socket.socket, method: str, target: str, headers: Mapping[str, str], body: bytes | None
    ) -> None:
        self.method, self.target, self.headers = method, target, headers
        self.body = body  # None if it is malformed or too large
        self.began = self._written_at = clock.now()
        self.has_left = False  # the gateway has seen that it hung up
        self.is_streaming = False
        self.is_cut_off = False
        self._connection = connection
        # Python's clients read past an interim reply. Node's take one for an error.
        is_python = any(name.lower() == "user-agent" and "python" in value.lower() for name, value in headers.items())
        self._interim_replies = _MOST_INTERIM_REPLIES if is_python else 0

    def has_hung_up(self) -> bool:
        poller = select.poll()
        try:
            poller.register(self._connection, select.POLLIN)
            return bool(poller.poll(0)) and not self._connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        except (OSError, ValueError):
            return True

    def keep_waiting(self) -> None:
        """Holds off the client's time-out, where that can be done without choosing the answer's status."""
        now = clock.now()
        is_due = now - self._written_at > 1 + (now - self.began) / 40  # ever less often, so that they last
        if is_due and self._interim_replies and not self.is_streaming:
            self._interim_replies, self._written_at = self._interim_replies - 1, now
            self._write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def send_whole(self, status: int, content_type: str, body: bytes) -> None:
        """Sends a whole response, or once a stream has begun, an error event with its body."""
        if self.is_streaming:
            self.send_event(content_type, b"event: error\ndata: %s\n\n" % b" ".join(body.splitlines()))
            self.end_stream()
        else:
            self._write(_head(status, content_type, f"content-length: {len(body)}") + body)

    def send_error(self, status: int, reason: str) -> None:
        """Sends the gateway's own error, in a shape that all three vendors' clients read."""
        error = {"type": "permission_error", "code": status, "message": f"twoarm's gateway: {reason}."}
        self.send_whole(status, "application/json", json.dumps({"type": "error", "error": error}).encode())

    def send_event(self, content_type: str, event: bytes) -> None:
        head = b"" if self.is_streaming else _head(200, content_type, "transfer-encoding: chunked")
        self.is_streaming = True
        self._write(b"%s%x\r\n%s\r\n" % (head, len(event), event))

    def end_stream(self) -> None:
        self._write(b"0\r\n\r\n")

    def _write(self, data: bytes) -> None:
        with suppress(OSError):
            self._connection.sendall(data)


def _head(status: int, content_type: str, framing: str) -> bytes:
    reason = BaseHTTPRequestHandler.responses.get(status, ("",))[0]
    lines = [f"HTTP/1.1 {status} {reason}", f"content-type: {content_type}", framing]
    if status >= 400:
        lines.append("x-should-retry: false")
    return "\r\n".join([*lines, "", ""]).encode(errors="replace")


class Connection(BaseHTTPRequestHandler):
    """Hands each request to `answer`, until the agent hangs up."""

    protocol_version = "HTTP/1.1"

    def __init__(self, connection: socket.socket, answer: Callable[[Caller], None]) -> None:
        self._answer = answer
        super().__init__(connection, ("", 0), None)  # type: ignore[arg-type]

    def do_POST(self) -> None:
        caller = Caller(self.connection, self.command, self.path, dict(self.headers), self._read_body())
        if self.command == "HEAD":  # clients send this to warm up a connection
            caller.send_whole(200, "text/plain", b"")
        elif "websocket" in self.headers.get("upgrade", "").lower():
            # The answer on which clients fall back to plain HTTP at once.
            caller.send_error(426, "websockets are not supported")
        else:
            self._answer(caller)
        self.close_connection |= caller.is_cut_off or caller.body is None

    do_GET = do_HEAD = do_PUT = do_PATCH = do_DELETE = do_CONNECT = do_OPTIONS = do_POST

    def _read_body(self) -> bytes | None:
        with suppress(ValueError):
            if self.headers.get("transfer-encoding", "").lower() != "chunked":
                size = int(self.headers.get("content-length", 0))
                return self.rfile.read(size) if 0 <= size <= MAX_REQUEST_BYTES else None
            body = bytearray()
            while 0 <= (size := int(self.rfile.readline(100).partition(b";")[0], 16)) <= MAX_REQUEST_BYTES - len(body):
                body += self.rfile.read(size)
                self.rfile.readline(100)
                if not size:
                    return bytes(body)
        return None

    def log_message(self, format: str, *args: object) -> None:
        """Requests are recorded by the session."""
