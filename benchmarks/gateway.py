"""What the gateway adds to a streamed call. The model, the gateways and the agents each have a process."""

import json
import multiprocessing
import socket
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from multiprocessing.queues import Queue

from benchmarks.setting import Setting
from model_server import KEY, ModelServer
from twoarm.agents.gateway.server import Gateway
from twoarm.agents.gateway.session import GatewayConfig, RunState, Session
from twoarm.agents.gateway.upstream import Upstream
from twoarm.sandbox.links import accepting

_STREAMS, _CALLS, _EVENT_SECONDS = 32, 6, 0.1
_MESSAGES = [{"role": ("user", "assistant")[n % 2], "content": f"Line {n} of a talk. " * 50} for n in range(21)]
_BODY = json.dumps({"model": "m", "max_tokens": 1000, "stream": True, "messages": _MESSAGES}).encode()


def first_byte(setting: Setting) -> Iterator[str]:
    context = multiprocessing.get_context("spawn")
    with ExitStack() as running:
        model = context.Process(target=_serve, args=(ports := context.Queue(),), daemon=True)
        model.start()
        running.callback(model.terminate)
        direct, gateways, run_state = ports.get(timeout=60), [], RunState(None, 0)
        config = GatewayConfig(Upstream("anthropic", f"http://127.0.0.1:{direct}", "KEY", KEY), ("m",))
        for _ in range(_STREAMS):  # each trial has its own
            listener = socket.create_server(("127.0.0.1", 0))
            gateways.append(listener.getsockname()[1])
            running.enter_context(accepting(listener, Gateway(Session(config, run_state, lambda _: None))))
        agents = running.enter_context(ProcessPoolExecutor(1, context))
        bare, through = (agents.submit(_waits, each).result() for each in ([direct] * _STREAMS, gateways))
    for name, at in (("Median", 9), ("95th percentile", 18)):
        low, high = (1000 * statistics.quantiles(waits, n=20)[at] for waits in (bare, through))
        yield f"{name} time to the first byte, {_STREAMS} streams: {high:.1f} ms. Direct: {low:.1f} ms."
    yield "Target: under 5 ms added."


def _serve(ports: "Queue[int]") -> None:
    server = ModelServer(fault=lambda request: lambda: time.sleep(_EVENT_SECONDS))
    server.socket.listen(_STREAMS)
    ports.put(server.server_port)
    server.serve_forever()


def _waits(ports: Sequence[int]) -> list[float]:
    def agent(number: int) -> list[float]:
        time.sleep(number * 6 * _EVENT_SECONDS / _STREAMS)  # spread over the length of one answer
        waits = []
        with closing(HTTPConnection("127.0.0.1", ports[number])) as connection:
            for _ in range(_CALLS):
                began = time.perf_counter()
                connection.request("POST", "/v1/messages", _BODY, {"x-api-key": KEY})
                response = connection.getresponse()
                response.read(1)
                waits.append(time.perf_counter() - began)
                assert b"message_stop" in response.read()
        return waits

    with ThreadPoolExecutor(_STREAMS) as pool:
        return [wait for waits in pool.map(agent, range(_STREAMS)) for wait in waits]
