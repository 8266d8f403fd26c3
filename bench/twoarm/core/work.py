"""Long work: how it reports progress, runs in parallel, and stops."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from twoarm.core.errors import Refused
from twoarm.core.text import rough_duration

Item = TypeVar("Item")
Result = TypeVar("Result")
_WAKE_SECONDS = 0.1
_SLOW_SECONDS, _REMINDER_SECONDS = 3, 30
_worker = threading.local()


class Progress:
    """Receives news of long work. This base class ignores it."""

    def start(self, title: str, total: int, done: int = 0) -> None: ...

    def advance(self, news: str, steps: int = 1) -> None: ...

    def note(self, message: str) -> None: ...

    def show(self, sentences: Sequence[str]) -> None:
        """Says how the work stands now, in place of what was last shown."""


@dataclass(eq=False)
class _Step:
    activity: str
    thread: int = field(default_factory=threading.get_ident)
    began: float = field(default_factory=time.monotonic)
    said: float | None = None


_steps: list[_Step] = []  # under way in any thread, oldest first


@contextmanager
def doing(activity: str) -> Iterator[None]:
    """Names a step that may be slow, as in "Installing codex". The name is said only if the step does take long."""
    _steps.append(step := _Step(activity))
    try:
        yield
    finally:
        _steps.remove(step)


def _slow_steps() -> list[_Step]:
    """Each thread's innermost step that has taken long. Of several with one name, the oldest."""
    now = time.monotonic()
    innermost = {step.thread: step for step in _steps.copy() if now - step.began >= _SLOW_SECONDS}
    return list({step.activity: step for step in reversed(innermost.values())}.values())


def slow_activities() -> list[str]:
    return [step.activity for step in _slow_steps()]


def saying_slow_steps(say: Callable[[str], None]) -> AbstractContextManager[None]:
    """Until the block ends, says each slow step, and now and then that it still goes on."""

    def look() -> None:
        now = time.monotonic()
        for step in _slow_steps():
            if step.said is None or now - step.said >= _REMINDER_SECONDS:
                so_far = "" if step.said is None else f" ({rough_duration(now - step.began)} so far)"
                say(f"{step.activity}...{so_far}")
                step.said = now

    return repeating(look, _SLOW_SECONDS / 6)


class Cancelled(Exception):
    """Raised inside a worker once the work that it is part of has been stopped."""


def in_parallel(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    width: Callable[[], int],
    done: Callable[[Result], None],
) -> None:
    """Starts items in order, `width()` at a time, until that is 0 or none is left.

    After an error no further item starts, but those under way finish, since they may be paid for.
    Ctrl-C cancels those too.
    """
    stop = threading.Event()
    queue = iter(items)
    running: set[Future[Result]] = set()
    errors: list[Exception] = []
    # The width may grow, and a thread is made only when it is needed.
    with ThreadPoolExecutor(sys.maxsize, initializer=setattr, initargs=(_worker, "stop", stop)) as pool:
        try:
            while True:
                while not errors and len(running) < width() and (item := next(queue, None)) is not None:
                    running.add(pool.submit(work, item))
                if not running:
                    break
                # A signal that the kernel gives to another thread does not wake this one, which alone can act on it.
                finished, running = wait(running, _WAKE_SECONDS, FIRST_COMPLETED)
                for future in finished:
                    try:
                        done(future.result())
                    except Exception as error:
                        errors.append(error)
        finally:
            stop.set()
    if errors:
        raise errors[0]


class Turns:
    """Lets so many threads into a block at once. One that is inside may enter again. A wait can be cancelled."""

    def __init__(self, count: int) -> None:
        self._free = threading.Semaphore(count)
        self._own = threading.local()

    def __enter__(self) -> None:
        depth = getattr(self._own, "depth", 0)
        while not depth and not self._free.acquire(timeout=_WAKE_SECONDS):
            raise_if_cancelled()
        self._own.depth = depth + 1

    def __exit__(self, *_: object) -> None:
        self._own.depth -= 1
        if not self._own.depth:
            self._free.release()


def is_cancelled(within: float = 0) -> bool:
    """Whether the work has been stopped, or is within so many seconds."""
    stop: threading.Event | None = getattr(_worker, "stop", None)
    return bool(stop and stop.wait(within))


def raise_if_cancelled(within: float = 0) -> None:
    if is_cancelled(within):
        raise Cancelled


@contextmanager
def cancelled_by(stop: threading.Event) -> Iterator[None]:
    """Lets `stop` alone cancel this thread's work, in place of the stop of `in_parallel`."""
    outer, _worker.stop = getattr(_worker, "stop", None), stop
    try:
        yield
    finally:
        _worker.stop = outer


@contextmanager
def repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """Calls `action` at this interval, in a thread of its own, until the block ends."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(seconds):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def exclusively(folder: Path, activity: str) -> Iterator[None]:
    """Keeps a second twoarm out of a folder. The system frees the lock if this process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".busy", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise Refused(f"Another twoarm is already {activity}. Wait for it to end, or stop it.") from None
    try:
        yield
    finally:
        lock.release()
