"""Runs a command for twoarm's console, on a terminal of the box's own or on pipes. See `sandbox.console`."""

from __future__ import annotations

import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
import termios
import threading
from contextlib import suppress

HEADER = struct.Struct(">cL")
LINGER_SECONDS = 1  # for the output of what the command left running


def main(port: int, has_terminal: bool, command: list[str]) -> None:
    link, sending = socket.create_connection(("127.0.0.1", port)), threading.Lock()
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    incoming = link.makefile("rb")

    def send(kind: bytes, data: bytes = b"") -> None:
        with sending:
            link.sendall(HEADER.pack(kind, len(data)) + data)

    def receive() -> tuple[bytes, bytes]:
        kind, size = HEADER.unpack(incoming.read(HEADER.size))
        return kind, incoming.read(size)

    def carry_out(kind: bytes, descriptor: int) -> None:
        with suppress(OSError):  # which is how a terminal ends
            while data := os.read(descriptor, 65536):
                idle.discard(kind)
                send(kind, data)
                idle.add(kind)

    def carry_in() -> None:
        with suppress(OSError, struct.error), open(keyboard, "wb", closefd=not has_terminal) as keys:
            while (packet := receive())[1]:
                if packet[0] == b"w":
                    fcntl.ioctl(keyboard, termios.TIOCSWINSZ, packet[1])
                else:
                    keys.write(packet[1])
                    keys.flush()

    for number in (signal.SIGINT, signal.SIGQUIT):  # or the command would ignore them if twoarm's own parent does
        signal.signal(number, signal.SIG_DFL)
    send(b"h")
    if has_terminal:
        keyboard, terminal = os.openpty()
        fcntl.ioctl(keyboard, termios.TIOCSWINSZ, receive()[1])
        theirs, outputs = [terminal] * 3, {b"1": keyboard}
    else:
        (stdin, keyboard), (output, stdout), (errors, stderr) = os.pipe(), os.pipe(), os.pipe()
        theirs, outputs = [stdin, stdout, stderr], {b"1": output, b"2": errors}
    process = subprocess.Popen(
        command,
        stdin=theirs[0],
        stdout=theirs[1],
        stderr=theirs[2],
        start_new_session=True,
        preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if has_terminal else None,
    )
    for descriptor in set(theirs):
        os.close(descriptor)
    idle = set(outputs)
    carriers = {kind: threading.Thread(target=carry_out, args=(kind, outputs[kind]), daemon=True) for kind in outputs}
    for thread in (*carriers.values(), threading.Thread(target=carry_in, daemon=True)):
        thread.start()
    status = process.wait()
    for kind, thread in carriers.items():
        thread.join(LINGER_SECONDS)
        while thread.is_alive() and kind not in idle:  # twoarm's reader is slow
            thread.join(LINGER_SECONDS)
    send(b"x", str(status if status >= 0 else 128 - status).encode())
    threading.Event().wait()  # twoarm ends the box once it has all of the output


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2] == "terminal", sys.argv[3:])
