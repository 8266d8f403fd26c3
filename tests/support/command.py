"""Runs twoarm's real entry point in a process of its own, forked from one that has done the slow imports."""

import multiprocessing
import os
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from subprocess import CompletedProcess

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "fontTools.subset",
        "matplotlib.backends.backend_pdf",
        "matplotlib.backends.backend_svg",
        "twoarm.cli.backtest",
        "twoarm.cli.layer",
        "twoarm.cli.main",
        "twoarm.cli.sharing",
        "twoarm.cli.whole_study",
        "twoarm.sandbox.docker",
        "twoarm.stats.boundaries",
    ]
)


def _enter(arguments, variables, folder):
    from twoarm.cli.main import main

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # nohup ignores this one
    os.environ.clear()
    os.environ.update(variables)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(Path(folder, name), os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = ["twoarm", *arguments]
    main()


class Command:
    def __init__(self, arguments, variables):
        self._folder = tempfile.TemporaryDirectory()
        self._process = _FORKS.Process(target=_enter, args=(arguments, variables, self._folder.name), daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def end(self, number):
        if self._process.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, number)
        return self.wait()

    def wait(self):
        self._process.join()
        with self._folder as folder:
            stdout, stderr = (
                path.read_text() if path.exists() else "" for path in (Path(folder, "stdout"), Path(folder, "stderr"))
            )
        return CompletedProcess([], self._process.exitcode, stdout, stderr)
