"""The two ways that connections to a box's LINK_PORT reach twoarm. Neither opens a port on this machine."""

import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files

from twoarm.core.errors import BadInput
from twoarm.sandbox.interface import LINK_PORT, Link, System

_PACKET_HEADER = struct.Struct(">LL")
_MOST_CONNECTIONS = 128


def require_helper(system: System) -> None:
    if not system.pythons:
        raise BadInput("The way to the model gateway needs Python 3.8 or later. Add python3 to the sandbox's image.")


def helper_command(system: System, script: str) -> list[str]:
    """The command that runs one of the programs in the folder `inside`."""
    require_helper(system)
    code = files(__package__).joinpath("inside", script).read_text("utf-8")
    return [next(iter(system.pythons.values())), "-I", "-S", "-c", code, str(LINK_PORT)]


def _in_background(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


class _Dispatcher:
    """Bounded, so that a box cannot use up twoarm's threads."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._places = threading.Semaphore(_MOST_CONNECTIONS)

    def dispatch(self, connection: socket.socket) -> None:
        if self._places.acquire(blocking=False):
            _in_background(self._serve, connection)
        else:
            connection.close()

    def _serve(self, connection: socket.socket) -> None:
        try:
            with connection, suppress(OSError):
                self._link.serve(connection)
        finally:
            self._places.release()


@contextmanager
def accepting(listener: socket.socket, link: Link) -> Iterator[None]:
    """Serves the link on a listening socket that was made inside a box."""
    dispatcher = _Dispatcher(link)

    def accept() -> None:
        with listener, suppress(OSError):
            while True:
                connection, _ = listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                dispatcher.dispatch(connection)

    _in_background(accept)
    try:
        yield
    finally:
        with suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)


class RelayEnd:
    """twoarm's end of inside/relay.py."""

    def __init__(self, link: Link, received: Iterator[bytes], send: Callable[[bytes], None]) -> None:
        self._dispatcher = _Dispatcher(link)
        self._packets = _packets(received)
        self._send, self._sending = send, threading.Lock()
        self.is_alive = True
        if next(self._packets, None) != (0, b""):
            raise ConnectionError("the relay to the model gateway did not start")
        _in_background(self._carry_out)

    def _carry_out(self) -> None:
        connections: dict[int, socket.socket] = {}
        with suppress(OSError, ValueError):
            for number, data in self._packets:
                if number not in connections:
                    connections[number], served = socket.socketpair()
                    self._dispatcher.dispatch(served)
                    _in_background(self._carry_back, number, connections[number].dup())
                with suppress(OSError):  # the gateway has closed its end
                    if data:
                        connections[number].sendall(data)
                    else:
                        _hang_up(connections.pop(number))
        self.is_alive = False
        for connection in connections.values():
            _hang_up(connection)

    def _carry_back(self, number: int, connection: socket.socket) -> None:
        data = b"\n"
        with connection, suppress(OSError):
            while data:
                try:
                    data = connection.recv(65536)
                except ConnectionResetError:
                    data = b""
                with self._sending:
                    self._send(_PACKET_HEADER.pack(number, len(data)) + data)


def _hang_up(connection: socket.socket) -> None:
    with connection, suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _packets(received: Iterator[bytes]) -> Iterator[tuple[int, bytes]]:
    pending = bytearray()
    for data in received:
        pending += data
        while len(pending) >= _PACKET_HEADER.size:
            number, size = _PACKET_HEADER.unpack_from(pending)
            end = _PACKET_HEADER.size + size
            if len(pending) < end:
                break
            yield number, bytes(pending[_PACKET_HEADER.size : end])
            del pending[:end]
