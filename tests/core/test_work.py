"""Stopping work that runs in parallel."""

import signal
import threading
import time

import pytest

from twoarm.core.work import in_parallel, is_cancelled


def test_a_signal_that_reaches_another_thread_stops_the_work_at_once():
    heard = []

    def work(_):
        time.sleep(0.2)  # until the main thread is waiting
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
        heard.append(is_cancelled(within=10))

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            in_parallel(work, [1], lambda: 1, lambda result: None)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert heard == [True]
