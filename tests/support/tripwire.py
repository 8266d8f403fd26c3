"""Stands in for the sandboxes and the package indexes, and notes each attempt to use one."""

import os
import shlex
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

_INDEXES = ("UV_DEFAULT_INDEX", "PIP_INDEX_URL", "npm_config_registry", "GOPROXY", "TWOARM_CONDA_CHANNEL")


class Tripwire:
    """It works through the environment, so it also catches the programs that a test starts."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()
        self._log = log = Path(self._folder.name, "log")
        # Once and for all, since fixtures that outlive a test add to PATH too.
        os.environ["PATH"] = f"{self._folder.name}{os.pathsep}{os.environ['PATH']}"

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with log.open("a") as stream:
                    print("a package index" if self.path.startswith("/index") else "Docker", file=stream)
                self.send_error(404)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    @contextmanager
    def armed(self):
        address, bwrap = f"127.0.0.1:{self._server.server_port}", Path(self._folder.name, "bwrap")
        bwrap.write_text(f"#!/bin/sh\necho bubblewrap >>{shlex.quote(str(self._log))}\nexit 1\n")
        bwrap.chmod(0o755)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DOCKER_HOST", f"tcp://{address}")
            for name in _INDEXES:
                patch.setenv(name, f"http://{address}/index")
            yield
        bwrap.unlink()

    def tripped(self):
        """What was used since the last call."""
        used = sorted(set(self._log.read_text().splitlines())) if self._log.exists() else []
        self._log.unlink(missing_ok=True)
        return used

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        self._folder.cleanup()
