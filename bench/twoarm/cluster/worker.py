"""A worker's side: its own sandbox, and its cached copy of what coordinators have sent.

Dask only starts the work. Everything else goes this way, so that the coordinator alone decides what is recorded.
"""

import pickle
import subprocess
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from distributed import Client, Queue, get_client, secede

from twoarm.core.cache import cache_folder, own_folder
from twoarm.core.errors import Refused, Unfinished
from twoarm.core.release import code_digest
from twoarm.core.work import Cancelled, Progress, cancelled_by
from twoarm.repository.git import Repository
from twoarm.sandbox.choice import open_sandbox
from twoarm.sandbox.clean import is_trim_due, trim, within_size
from twoarm.sandbox.interface import Platform, SandboxError
from twoarm.sandbox.store import Store
from twoarm.toolchains.manager import Environments

BEAT_SECONDS = 1
SILENCE_SECONDS = 60  # after which the other end counts as gone
BEGIN, BEAT, END = "begin", "beat", "end"
_MOST_KEPT = 256

Value = TypeVar("Value")


class Channel:
    """The two queues through which one piece of work and its coordinator talk."""

    def __init__(self, client: Client, name: str) -> None:
        self._requests, self._replies = (Queue(f"twoarm-{name}-{way}", client) for way in ("requests", "replies"))
        self._asking = threading.Lock()
        self.is_cut = threading.Event()

    def tell(self, service: str, *arguments: object) -> None:
        self._requests.put(pickle.dumps((service, arguments)))

    def ask(self, service: str, *arguments: object) -> Any:
        with self._asking:
            if self.is_cut.is_set():
                raise Cancelled
            self.tell(service, *arguments)
            try:
                answer, error = pickle.loads(self._replies.get(timeout=SILENCE_SECONDS))
            except OSError:
                answer, error = None, Cancelled()
            if isinstance(error, Cancelled):
                self.is_cut.set()
        if error:
            raise error
        return answer

    def has_request(self) -> bool:
        return bool(self._requests.qsize())

    def next_request(self) -> tuple[str, tuple[Any, ...]]:
        service, arguments = pickle.loads(self._requests.get(timeout=SILENCE_SECONDS))
        return service, arguments

    def reply(self, answer: object = None, error: Exception | None = None) -> None:
        self._replies.put(pickle.dumps((answer, error)))

    def close(self) -> None:
        self._requests.close()
        self._replies.close()


_channel: ContextVar[Channel] = ContextVar("channel")


@dataclass(frozen=True)
class Shared(Generic[Value]):
    """Stands for a value that a worker fetches only if it does not have it."""

    sha256: str


@dataclass(frozen=True)
class WorkerSpec:
    """What a worker must be like."""

    code: str
    platform: Platform
    image: str
    hash_name: str


class _Mirror(Repository):
    """Gets a commit's files from the coordinator when they are first asked for. It holds no history."""

    def __init__(self, hash_name: str) -> None:
        path = cache_folder("mirrors") / hash_name
        subprocess.run(["git", "init", "--quiet", "--bare", f"--object-format={hash_name}", path], check=True)
        super().__init__(path, Path(tempfile.mkdtemp(dir=own_folder())))
        self._fetched = path / "fetched"
        self._fetched.mkdir(exist_ok=True)

    def _listing(self, commit: str) -> bytes:
        if not (self._fetched / commit).exists():
            newest = sorted(self._fetched.iterdir(), key=lambda mark: mark.stat().st_mtime)[-4:]
            pack = _channel.get().ask("objects", commit, [mark.name for mark in newest])
            self.git("index-pack", "--stdin", stdin=pack, variables={"GIT_DIR": str(self.path)})
            (self._fetched / commit).touch()
        return super()._listing(commit)

    def nearest_tag(self, commit: str) -> str | None:
        tag: str | None = _channel.get().ask("nearest_tag", commit)
        return tag


class _ProcessCache:
    """What outlasts one piece of work in a worker's process."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.environments: dict[WorkerSpec, Environments] = {}
        self.values: OrderedDict[str, Any] = OrderedDict()
        self._for_good = ExitStack()  # is never left
        self._working, self._starting = 0, threading.Lock()

    def environments_for(self, spec: WorkerSpec) -> Environments:
        with self.lock:
            if spec not in self.environments:
                if spec.code != code_digest():
                    raise Refused("A worker has another build of twoarm than this one. Install the same on all.")
                sandbox = open_sandbox(spec.platform.sandbox, spec.image, [Path(__file__).parents[2]], Progress())
                if sandbox.system.platform != spec.platform:
                    raise Refused(f"A worker has {sandbox.system.platform}, and this study needs {spec.platform}.")
                self._for_good.enter_context(within_size(sandbox.store))
                self.environments[spec] = Environments(sandbox, _Mirror(spec.hash_name))
            return self.environments[spec]

    @contextmanager
    def working(self, store: Store) -> Iterator[None]:
        """Around a piece of work. One that begins on an idle worker first trims the cache, if that is due."""
        with self._starting:
            if not self._working and is_trim_due(store):
                trim(store)
            self._working += 1
        try:
            yield
        finally:
            with self._starting:
                self._working -= 1


_PROCESS_CACHE = _ProcessCache()


class Worker:
    """What a piece of work is given: this machine's environments, and a way to ask the coordinator."""

    def __init__(self, environments: Environments, channel: Channel) -> None:
        self.environments = environments
        self.ask = channel.ask

    def fetch(self, shared: Shared[Value]) -> Value:
        with _PROCESS_CACHE.lock:
            value: Value | None = _PROCESS_CACHE.values.pop(shared.sha256, None)
        if value is None:
            value = pickle.loads(self.ask("shared", shared.sha256))
        with _PROCESS_CACHE.lock:
            _PROCESS_CACHE.values[shared.sha256] = value
            if len(_PROCESS_CACHE.values) > _MOST_KEPT:
                _PROCESS_CACHE.values.popitem(last=False)
        return value


def serve(name: str, spec: WorkerSpec, order: bytes) -> None:
    """The function that Dask runs. If it runs it a second time, the coordinator cuts that one off at its first word."""
    channel, ended = Channel(get_client(), name), threading.Event()
    _channel.set(channel)

    def beat() -> None:
        with suppress(Cancelled):
            while not ended.wait(BEAT_SECONDS):
                channel.ask(BEAT)

    try:
        channel.ask(BEGIN)
        (heart := threading.Thread(target=beat, daemon=True)).start()
        with cancelled_by(channel.is_cut):
            outcome = _outcome(spec, channel, order)
        ended.set()
        heart.join()
        channel.tell(END, *outcome)
    except Cancelled:
        pass
    finally:
        ended.set()
        channel.close()


def without_a_thread(work: Callable[..., Value], worker: Worker, **arguments: object) -> Value:
    """Does the work outside the worker's pool of threads, which are left for work that computes."""
    secede()
    return work(worker, **arguments)


def _outcome(spec: WorkerSpec, channel: Channel, order: bytes) -> tuple[object, Exception | None]:
    try:
        environments = _PROCESS_CACHE.environments_for(spec)
    except Exception as error:
        return None, Unfinished(f"On a worker: {error}") if isinstance(error, SandboxError) else error
    try:
        work: Callable[..., object]
        arguments: Mapping[str, object]
        work, arguments = pickle.loads(order)
        with _PROCESS_CACHE.working(environments.sandbox.store):
            return work(Worker(environments, channel), **arguments), None
    except Cancelled:
        raise
    except SandboxError as error:
        # A sandbox that is down stops the run, instead of using up one trial's attempts after another.
        try:
            environments.sandbox.check()
        except SandboxError as lasting:
            return None, Unfinished(f"On a worker: {lasting}")
        return None, error
    except Exception as error:
        return None, error
