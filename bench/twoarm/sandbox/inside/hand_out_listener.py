"""Opens a port on the box's loopback and hands the socket out through stdin. Nothing stays running."""

import array
import socket
import sys

if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])), backlog=128)
    descriptors = array.array("i", [listener.fileno()])
    socket.socket(fileno=0).sendmsg([b"\n"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors)])
