"""Carries connections to a port on the box's loopback over stdin and stdout.

A packet is a connection's number, a length and the data. The first packet opens a connection, and an
empty one closes it. Number 0 says that the port is open.
"""

from __future__ import annotations

import asyncio
import itertools
import struct
import sys
from contextlib import suppress

HEADER = struct.Struct(">LL")


def send(number: int, data: bytes) -> None:
    sys.stdout.buffer.write(HEADER.pack(number, len(data)) + data)
    sys.stdout.buffer.flush()


async def main(port: int) -> None:
    clients: dict[int, asyncio.StreamWriter] = {}
    numbers = itertools.count(1)

    async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        number = next(numbers)
        clients[number] = writer
        with suppress(OSError):
            while data := await reader.read(65536):
                send(number, data)
        send(number, b"")

    await asyncio.start_server(forward, "127.0.0.1", port, backlog=128)
    packets = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(packets), sys.stdin)
    send(0, b"")
    while True:
        number, size = HEADER.unpack(await packets.readexactly(HEADER.size))
        if size:
            clients[number].write(await packets.readexactly(size))
        elif number in clients:
            clients.pop(number).close()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
