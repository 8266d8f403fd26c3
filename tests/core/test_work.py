"""Long work: stopping it, and saying what it is doing."""

import queue
import re
import signal
import threading
import time

import pytest

from twoarm.core.work import Turns, doing, in_parallel, is_cancelled, saying_slow_steps, slow_activities


def test_a_thread_that_has_a_turn_enters_again_and_keeps_others_out_until_it_leaves():
    turns, order = Turns(1), []

    def take(name, then=lambda: None):
        with turns:
            then()
            order.append(name)

    def inside():
        take("again")
        other.start()
        other.join(0.2)

    first = threading.Thread(target=take, args=("first", inside), daemon=True)
    other = threading.Thread(target=take, args=("other",), daemon=True)
    first.start()
    first.join(10)
    other.join(10)
    assert order == ["again", "first", "other"]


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


def test_only_the_innermost_slow_step_is_said_and_then_that_it_goes_on(monkeypatch):
    monkeypatch.setattr("twoarm.core.work._SLOW_SECONDS", 0.3)
    monkeypatch.setattr("twoarm.core.work._REMINDER_SECONDS", 0.1)
    said = queue.Queue()
    with saying_slow_steps(said.put):
        with doing("Quick"):
            pass
        with doing("Slow"):
            assert said.get(timeout=10) == "Slow..."
            assert re.fullmatch(r"Slow\.\.\. \(\d+ seconds? so far\)", said.get(timeout=10))
            with doing("Inner"):
                while said.get(timeout=10) != "Inner...":
                    pass
                assert said.get(timeout=10).startswith("Inner... (")
                assert slow_activities() == ["Inner"]
    assert slow_activities() == []
