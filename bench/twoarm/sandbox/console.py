"""Joins a user to a command in a box of either back end, over the box's link.

The box never holds the user's own terminal, into which it could type. A packet is a kind, a length and the data.
twoarm sends `w` (the window's size) and `0` (input, which ends with an empty one). The box sends `h` (hello), `1` and
`2` (output), and `x` (the exit status).
"""

import os
import select
import socket
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO

from twoarm.sandbox.interface import System
from twoarm.sandbox.links import helper_command

_HEADER = struct.Struct(">cL")
_LARGEST_PACKET = 65536
_LOOK_SECONDS = 0.2
_STDIN = 0


class Console:
    """A `Link` that carries this process's input to one command, and brings back its output and status."""

    def __init__(self, stdout: BinaryIO, stderr: BinaryIO, has_terminal: bool) -> None:
        self._outputs = {b"1": stdout, b"2": stderr}
        self._has_terminal = has_terminal
        self._taken, self._ended = threading.Lock(), threading.Event()
        self.status: int | None = None

    def wrapped(self, system: System, command: Sequence[str]) -> list[str]:
        """What to run in the box, with this as its link."""
        return [*helper_command(system, "console.py"), "terminal" if self._has_terminal else "pipes", *command]

    @contextmanager
    def attached(self) -> Iterator[None]:
        """While the command runs, every key is the box's, Ctrl-C too."""
        if not self._has_terminal:
            yield
            return
        import termios  # Windows has none, and there no command has a terminal
        import tty

        modes = termios.tcgetattr(_STDIN)
        tty.setraw(_STDIN, termios.TCSANOW)
        try:
            yield
        finally:
            # Flushed, so that the terminal's answer to something that the box printed is not taken for typing.
            termios.tcsetattr(_STDIN, termios.TCSAFLUSH, modes)

    def serve(self, connection: socket.socket) -> None:
        if not self._taken.acquire(blocking=False):  # the first connection is made before the command starts
            return
        threading.Thread(target=self._carry_in, args=(connection,), daemon=True).start()
        try:
            with connection.makefile("rb") as packets:
                while self.status is None and len(header := packets.read(_HEADER.size)) == _HEADER.size:
                    kind, size = _HEADER.unpack(header)
                    data = packets.read(min(size, _LARGEST_PACKET))
                    if kind in self._outputs:
                        self._outputs[kind].write(data)
                        self._outputs[kind].flush()
                    elif kind == b"x" and data.isdigit():
                        self.status = int(data[:3])
        finally:
            self._ended.set()

    def _carry_in(self, connection: socket.socket) -> None:
        def send(kind: bytes, data: bytes) -> None:
            connection.sendall(_HEADER.pack(kind, len(data)) + data)

        data, size = b"\n", None
        with suppress(OSError):
            while data and not self._ended.is_set():
                if self._has_terminal:
                    if size != (size := os.get_terminal_size(_STDIN)):
                        send(b"w", struct.pack("4H", size.lines, size.columns, 0, 0))
                    if not select.select([_STDIN], [], [], _LOOK_SECONDS)[0]:
                        continue
                send(b"0", data := os.read(_STDIN, _LARGEST_PACKET))

    def excused_seconds(self) -> float:
        return 0

    def wants_end(self) -> bool:
        return self._ended.is_set()
