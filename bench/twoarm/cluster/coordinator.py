"""The coordinator's side: it starts a piece of work, and answers that work's requests until it ends."""

import pickle
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, Future

from twoarm.cluster.worker import (
    BEAT,
    BEGIN,
    END,
    SILENCE_SECONDS,
    Channel,
    Shared,
    Value,
    WorkerSpec,
    serve,
    without_a_thread,
)
from twoarm.core.errors import BadInput, Unfinished
from twoarm.core.release import code_digest
from twoarm.core.storage import sha256
from twoarm.core.work import Cancelled, Result, raise_if_cancelled
from twoarm.repository.git import Repository
from twoarm.sandbox.capacity import Capacity
from twoarm.sandbox.interface import Killed, Platform, Resources

Services = Mapping[str, Callable[..., object]]
_CONNECT_SECONDS, _POLL_SECONDS = 15, 0.1


class WorkerLost(Killed):
    """A worker went away, as at a reboot. That is never a loss, and uses up no attempt."""


@contextmanager
def connect(address: str, repository: Repository, platform: Platform, image: str) -> Iterator["Cluster"]:
    if address.startswith("tls://"):
        _check_certificates()
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (ValueError, TypeError, RuntimeError) as error:
        raise BadInput(f"--scheduler {address}: {error}. Give an address such as tcp://HOST:8786.") from error
    except OSError as error:
        raise Unfinished(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        yield Cluster(client, repository, WorkerSpec(code_digest(), platform, image, repository.hash_name))


def _check_certificates() -> None:
    """Dask itself would report a scheduler that does not answer."""
    for key in ("ca-file", "client.cert", "client.key"):
        variable = f"DASK_DISTRIBUTED__COMM__TLS__{key.upper().replace('-', '_').replace('.', '__')}"
        path = dask.config.get(f"distributed.comm.tls.{key}")
        if not path and key != "client.key":  # the key may be in the certificate's file
            raise BadInput(f"A tls:// scheduler needs a certificate. Set {variable}.")
        if path and not Path(path).is_file():
            raise BadInput(f"{variable} names {Path(path).absolute()}, which is not a file.")


class Cluster:
    def __init__(self, client: Client, repository: Repository, spec: WorkerSpec) -> None:
        self._client, self._repository, self._spec = client, repository, spec
        self._shared: dict[str, bytes] = {}
        self.threads: Mapping[str, int] = client.nthreads()
        if not self.threads:
            raise Unfinished("The Dask scheduler has no workers. Start some, and the same command continues.")
        self._waiting: Counter[str] = Counter()  # pieces of work, by worker
        self._homes: dict[Hashable, str] = {}  # the worker of each group
        self._lock = threading.Lock()

    @property
    def capacity(self) -> Capacity:
        """A thread stands for a processor, and for the default memory limit of a box if its worker has none."""
        # With no argument, some releases of Dask list only five workers.
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        memory = sum(each["memory_limit"] or each["nthreads"] * Resources.memory for each in workers)
        return Capacity(sum(self.threads.values()), memory)

    def call_near(
        self, group: Hashable, work: Callable[..., Result], services: Services, **arguments: object
    ) -> Result:
        """As `call`, and by preference on the worker that has done the group's other work."""
        home = self._homes.get(group)
        return self._call(work, services, arguments, home, may_move=bool(home))

    def call_waiting(
        self, group: Hashable, jobs: int, work: Callable[..., Result], services: Services, **arguments: object
    ) -> Result:
        """As `call_near`, for work that mostly waits. It gives up its thread, so it is we who spread the groups.

        No worker gets more than its share of the `jobs`, since its memory may hold no more.
        """
        threads = self._client.nthreads() or self.threads
        with self._lock:
            home = self._homes.get(group, "")
            if home not in threads or self._waiting[home] >= jobs * threads[home] / sum(threads.values()):
                self._homes[group] = min(threads, key=lambda name: self._waiting[name] / threads[name])
            worker = self._homes[group]
            self._waiting[worker] += 1
        try:
            return self._call(partial(without_a_thread, work), services, arguments, worker, may_move=True)
        finally:
            with self._lock:
                self._waiting[worker] -= 1

    def share(self, value: Value) -> Shared[Value]:
        content = pickle.dumps(value)
        self._shared[key := sha256(content)] = content
        return Shared(key)

    def call(
        self,
        work: Callable[..., Result],
        services: Services | None = None,
        worker: str | None = None,
        **arguments: object,
    ) -> Result:
        """Runs `work(worker, **arguments)` at most once. It may ask for `services`, which run in this thread."""
        return self._call(work, services, arguments, worker, may_move=False)

    def _call(
        self,
        work: Callable[..., Result],
        services: Services | None,
        arguments: Mapping[str, object],
        worker: str | None,
        may_move: bool,
    ) -> Result:
        name = secrets.token_hex(8)
        channel = Channel(self._client, name)
        order = pickle.dumps((work, arguments))
        future = self._client.submit(
            serve, name, self._spec, order, key=f"twoarm-{name}", workers=worker, allow_other_workers=may_move
        )
        own: Services = {"objects": self._objects, "shared": self._shared.get}
        try:
            self._await_start(channel, future)
            result: Result = _answer(channel, {**own, BEAT: lambda: None, **(services or {})})
            return result
        except BaseException:
            with suppress(OSError):
                channel.reply(error=Cancelled())
            raise
        finally:
            with suppress(OSError):
                channel.close()

    def _await_start(self, channel: Channel, future: Future[None]) -> None:
        checked = time.monotonic()
        while not channel.has_request():
            raise_if_cancelled()
            if future.done() and not channel.has_request():
                cause = "it was cancelled" if future.cancelled() else repr(future.exception())
                raise Unfinished(f"A worker could not start the work ({cause}). Is twoarm[dask] installed there?")
            if time.monotonic() - checked > SILENCE_SECONDS:
                if not self._client.nthreads():
                    raise Unfinished(
                        "The Dask cluster has no workers left. Start some, and the same command continues."
                    )
                checked = time.monotonic()
            time.sleep(_POLL_SECONDS)

    def _objects(self, commit: str, known: Sequence[str]) -> bytes:
        """A pack with the commit and its files, less those of the commits that the worker has."""
        trees = [f"{commit}^{{tree}}", *(f"^{other}^{{tree}}" for other in known)]
        listed = self._repository.git("rev-list", "--objects", "--ignore-missing", *trees, "--")
        return self._repository.git("pack-objects", "--stdout", "--quiet", stdin=f"{commit}\n".encode() + listed)


def _answer(channel: Channel, services: Services) -> Any:
    has_begun = False
    while True:
        try:
            service, arguments = channel.next_request()
        except TimeoutError as error:
            raise WorkerLost(f"A worker was silent for {SILENCE_SECONDS} seconds.") from error
        if service == END:
            if arguments[1]:
                raise arguments[1]
            return arguments[0]
        raise_if_cancelled()
        if service == BEGIN and has_begun:
            channel.reply(error=Cancelled())  # one for each run, since the first may only be cut off from the scheduler
            raise WorkerLost("A worker was lost, and Dask offered its work to another.")
        has_begun = True
        channel.reply(None if service == BEGIN else services[service](*arguments))
