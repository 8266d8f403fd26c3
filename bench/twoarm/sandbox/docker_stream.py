"""A two-way connection to a process in a container."""

import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_FRAME_HEADER = struct.Struct(">BxxxL")
_STDERR = 2


class Attachment:
    """The SDK's own reader polls the socket, which stalls over TLS, so frames are read here."""

    def __init__(self, connection: Any, timeout: float | None) -> None:
        self._connection = connection
        self._socket: socket.socket = getattr(connection, "_sock", connection)
        self._socket.settimeout(timeout)
        if self._socket.family != socket.AF_UNIX:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = self._socket.makefile("rb")

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def frames(self) -> Iterator[tuple[bool, bytes]]:
        """Each piece of output, and whether it came from stderr."""
        while len(header := self._reader.read(_FRAME_HEADER.size)) == _FRAME_HEADER.size:
            stream, size = _FRAME_HEADER.unpack(header)
            yield stream == _STDERR, self._reader.read(size)

    def close(self) -> None:
        with suppress(OSError):  # the other end may have closed already
            self._socket.shutdown(socket.SHUT_RDWR)
        self._reader.close()
        self._connection._response.close()
        self._socket.close()
