"""A worker's side: its own sandbox, and its cached copy of what coordinators have sent.

Dask only starts the work. Everything else goes this way, so that the coordinator alone decides what is recorded.
"""

import pickle
import subprocess
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from distributed import Client, Queue, get_client

from twoarm.core.cache import cache_folder, own_folder
from twoarm.core.errors import Refused, Unfinished
from twoarm.core.release import code_digest
from twoarm.core.work import Cancelled, Progress, cancelled_by
from twoarm.repository.git import Repository
from twoarm.sandbox.choice import open_sandbox
from twoarm.sandbox.clean import sweep
from twoarm.sandbox.interface import Platform, SandboxError
from twoarm.toolchains.environments import Environments

BEAT_SECONDS = 1
SILENCE_SECONDS = 60  # after which the other end counts as gone
BEGIN, BEAT, END = "begin", "beat", "end"


class Line:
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


Value = TypeVar("Value")
_MOST_KEPT = 256
_line: ContextVar[Line] = ContextVar("line")


@dataclass(frozen=True)
class Shared(Generic[Value]):
    """Stands for a value that a worker fetches only if it does not have it."""

    sha256: str


@dataclass(frozen=True)
class Needs:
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
            pack = _line.get().ask("objects", commit, [mark.name for mark in newest])
            self.git("index-pack", "--stdin", stdin=pack, variables={"GIT_DIR": str(self.path)})
            (self._fetched / commit).touch()
        return super()._listing(commit)

    def nearest_tag(self, commit: str) -> str | None:
        tag: str | None = _line.get().ask("nearest_tag", commit)
        return tag


class _Equipment:
    """What outlasts one piece of work in a worker's process."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.environments: dict[Needs, Environments] = {}
        self.values: OrderedDict[str, Any] = OrderedDict()

    def environments_for(self, needs: Needs) -> Environments:
        with self.lock:
            if needs not in self.environments:
                if needs.code != code_digest():
                    raise Refused("A worker has another build of twoarm than this one. Install the same on all.")
                sandbox = open_sandbox(needs.platform.sandbox, needs.image, [Path(__file__).parents[2]], Progress())
                if sandbox.system.platform != needs.platform:
                    raise Refused(f"A worker has {sandbox.system.platform}, and this study needs {needs.platform}.")
                sweep([sandbox.store])
                self.environments[needs] = Environments(sandbox, _Mirror(needs.hash_name))
            return self.environments[needs]


_EQUIPMENT = _Equipment()


class Site:
    def __init__(self, environments: Environments, line: Line) -> None:
        self.environments = environments
        self.ask = line.ask

    def fetch(self, shared: Shared[Value]) -> Value:
        with _EQUIPMENT.lock:
            value: Value | None = _EQUIPMENT.values.pop(shared.sha256, None)
        if value is None:
            value = pickle.loads(self.ask("shared", shared.sha256))
        with _EQUIPMENT.lock:
            _EQUIPMENT.values[shared.sha256] = value
            if len(_EQUIPMENT.values) > _MOST_KEPT:
                _EQUIPMENT.values.popitem(last=False)
        return value


def serve(name: str, needs: Needs, order: bytes) -> None:
    """The function that Dask runs. If it runs it a second time, the coordinator cuts that one off at its first word."""
    line, ended = Line(get_client(), name), threading.Event()
    _line.set(line)

    def beat() -> None:
        with suppress(Cancelled):
            while not ended.wait(BEAT_SECONDS):
                line.ask(BEAT)

    try:
        line.ask(BEGIN)
        (heart := threading.Thread(target=beat, daemon=True)).start()
        with cancelled_by(line.is_cut):
            outcome = _outcome(needs, line, order)
        ended.set()
        heart.join()
        line.tell(END, *outcome)
    except Cancelled:
        pass
    finally:
        ended.set()
        line.close()


def _outcome(needs: Needs, line: Line, order: bytes) -> tuple[object, Exception | None]:
    try:
        environments = _EQUIPMENT.environments_for(needs)
    except Exception as error:
        return None, Unfinished(f"On a worker: {error}") if isinstance(error, SandboxError) else error
    try:
        work: Callable[..., object]
        arguments: Mapping[str, object]
        work, arguments = pickle.loads(order)
        return work(Site(environments, line), **arguments), None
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
