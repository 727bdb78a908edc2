"""What a message of one sample costs the daemon, beside a bare relay and a loop written by hand.

python -m benchmarks.messages [ANOTHER_CHECKOUT]

Each figure is the CPU time of a whole process, with a sink, metrics and checkpoints on.
"""

import asyncio
import math
import multiprocessing
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgpack
import numpy as np
import psutil
import zmq
import zmq.asyncio

import qstream
from benchmarks.measure import Row, at_least, at_most, show
from qstream.transports.sockets import Parts
from testbed.live import FORECAST, PULL_AND_PUSH, LiveDaemon, free_port
from testbed.load import Sensors, connected, gusty_wind, single_samples

STREAMS, EACH, ROUNDS = 1000, 40, 3
_MORE = int(zmq.SNDMORE)
_RESULT = bytes(470)
"""As long as a forecast's message."""
_RATED = FORECAST.replace("horizon = 2", 'horizon = "0.2s"')
_JOINED = '[stages.sum]\ntask = "benchmarks.messages:Sum"\nstreams = "mast/*"\ninputs = ["west"]\n'


class Total(NamedTuple):
    value: Any


class Sum(qstream.Task):
    """A task with next to no work of its own, to show the cost of joining its `inputs`."""

    inputs: tuple[str, ...] = ()
    input_fields = ("wind",)
    output_fields = ("sum",)

    def side_streams(self, stream: str) -> tuple[str, ...]:
        return self.inputs

    def side_values(self, frame: qstream.Frame) -> Any:
        return frame.fields["wind"][:, :1]

    def start(self, layout: Any) -> Total:
        return Total(np.zeros(1))

    @staticmethod
    @qstream.compiled
    def run(constants: Any, state: Total, segment: Any) -> None:
        for n in range(len(segment.t)):
            state.value[0] += segment.inputs[0][n, 0]
            segment.outputs[0][n, 0] = state.value[0]


def _relay(source: str, sink: str) -> None:
    with zmq.Context() as context, context.socket(zmq.PULL) as pull:
        push = context.socket(zmq.PUSH)
        pull.bind(source)
        push.bind(sink)
        while True:
            name = pull.recv()
            msgpack.unpackb(pull.recv())
            push.send(name, _MORE)
            push.send(_RESULT)


def _product(a: Any, b: Any) -> Any:
    (p, q, r, s), (w, x, y, z) = a.T, b.T
    scalar, i = p * w - q * x - r * y - s * z, p * x + q * w + r * z - s * y
    return np.stack([scalar, i, p * y - q * z + r * w + s * x, p * z + q * y - r * x + s * w], -1)


def _by_hand(source: str, sink: str) -> None:
    """asyncio, pyzmq and a NumPy QLMS of 16 taps that forecasts two samples ahead."""

    async def serve() -> None:
        context, streams = zmq.asyncio.Context(), {}
        pull, push = context.socket(zmq.PULL), context.socket(zmq.PUSH)
        pull.bind(source)
        push.bind(sink)
        conjugate = np.array([1.0, -1, -1, -1])
        while True:
            name, payload = await pull.recv_multipart()
            message = msgpack.unpackb(payload)
            if name not in streams:
                streams[name] = np.zeros((16, 4)), np.zeros((18, 4)), deque([np.zeros(4)] * 2)
            w, x, issued = streams[name]
            x[1:] = x[:-1]
            x[0, 1:] = message["fields"]["wind"]
            w += 2.5e-4 * _product(x[0] - issued.popleft(), x[2:] * conjugate)
            issued.append(y := _product(w, x[:16]).sum(axis=0))
            result = {"seq": message["seq"], "fields": {"forecast": y[1:].tolist()}}
            await push.send_multipart([name, msgpack.packb(result)])

    asyncio.run(serve())


class Server(NamedTuple):
    source: str
    sink: str
    process: psutil.Process

    @property
    def cpu_seconds(self) -> float:
        """To the nanosecond, which `cpu_times` is not."""
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        exact = sum(int(each.read_text().split()[0]) for each in threads) / 1e9
        return exact or float(sum(self.process.cpu_times()[:2]))


@contextmanager
def peer(serve: Callable[[str, str], None]) -> Iterator[Server]:
    addresses = [f"tcp://127.0.0.1:{free_port()}" for _ in range(2)]
    process = multiprocessing.get_context("spawn").Process(target=serve, args=addresses)
    process.start()
    try:
        yield Server(*addresses, psutil.Process(process.pid))
    finally:
        process.kill()


@contextmanager
def daemon(stages: str, code: Path | None) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        live = LiveDaemon(Path(folder), PULL_AND_PUSH + stages + "[limits]\nstreams = 20000", code)
        with live:
            yield Server(live.source, live.sink, live.process)


def microseconds(server: Server, messages: list[Parts], results: int | None = None) -> float:
    """The least CPU time a message, over rounds after one that opens the streams."""
    best, size = math.inf, len(messages) // (ROUNDS + 1)
    with connected(zmq.PUSH, server.source, 0) as push, connected(zmq.PULL, server.sink, 0) as pull:
        pull.rcvtimeo = 120_000
        time.sleep(0.2)
        for number in range(ROUNDS + 1):
            began, part = server.cpu_seconds, messages[number * size : (number + 1) * size]
            for name, payload in part:
                push.send(name, _MORE)
                push.send(payload)
            for _ in range(2 * (results or size)):
                pull.recv(copy=False)
            if number:
                best = min(best, (server.cpu_seconds - began) / size)
    return 1e6 * best


def stamped(interval: Callable[[int], float], *, side: bool = False) -> list[Parts]:
    """With no `dt`. The `side` stream's sample comes after those that wait for it."""
    messages = []
    for seq, wind in enumerate(gusty_wind(EACH * (ROUNDS + 1)).tolist()):
        for stream in range(STREAMS):
            message = {"fields": {"wind": wind}, "seq": seq, "t": 1.7e9 + seq * interval(stream)}
            messages.append((b"mast/%d" % stream, msgpack.packb(message)))
        messages += [(b"west", messages[-1][1])] * side
    return messages


def with_new_streams(messages: list[Parts]) -> list[Parts]:
    """One message in 256 is the first of its stream."""
    return [
        (b"mast/new/%d" % n if n % 256 == 0 else name, payload)
        for n, (name, payload) in enumerate(messages)
    ]


def cores_at_20_hz(server: Server, seconds: int = 8, settle: int = 2) -> float:
    sensors, marks = Sensors(STREAMS, 20, settle + seconds), []

    def note() -> bool:
        if time.perf_counter() > began + settle + len(marks) * (seconds - 1):
            marks.append((time.perf_counter(), server.cpu_seconds))
        return False

    began = time.perf_counter()
    sensors.play(server.source, server.sink, note)
    (first, before), (last, after) = marks
    return (after - before) / (last - first)


def rows(code: Path | None = None) -> list[Row]:
    steady = single_samples(STREAMS, EACH * (ROUNDS + 1))
    with peer(_relay) as server:
        relay, relay_cores = microseconds(server, steady), cores_at_20_hz(server)
    with peer(_by_hand) as server:
        by_hand = microseconds(server, steady[: len(steady) // 10])
    with daemon(FORECAST, code) as server:
        ours = microseconds(server, steady)
    with daemon(FORECAST, code) as server:
        cores = cores_at_20_hz(server)
    with daemon(_RATED, code) as server:
        mixed = microseconds(server, stamped(lambda stream: 0.05 * (1 + stream % 2)))
    with daemon(FORECAST, code) as server:
        new = microseconds(server, with_new_streams(steady))
    with daemon(_JOINED, code) as server:
        joined = microseconds(server, stamped(lambda _: 0.05, side=True), STREAMS * EACH)
    with daemon(FORECAST, code) as server:
        many = microseconds(server, single_samples(10 * STREAMS, 10 * (ROUNDS + 1)))
        megabytes = server.process.memory_info().rss / 1e6

    def times(work: str, cost: float, limit: float, of: str, most: float) -> Row:
        measured = f"{cost / limit:.1f} × ({cost:.1f} µs against {limit:.1f})"
        return at_most(work, f"{most} × {of}", measured, cost / limit, most)

    work = f"One sample a message, {STREAMS:,} streams"
    gain = f"{by_hand / ours:.1f} × ({by_hand:.0f} µs)"
    spread = f"{cores / relay_cores:.1f} × ({cores:.2f} of a core against {relay_cores:.2f})"
    share = f"{ours / many:.0%} ({1e6 / many:,.0f} messages a second of CPU; {megabytes:.0f} MB)"
    return [
        times(work, ours, relay, "a bare relay's CPU", 3.5),
        at_least(work, "7 × the rate of asyncio and a NumPy QLMS", gain, by_hand / ours, 7),
        at_most("The same at 20 Hz", "2.7 × a bare relay's CPU", spread, cores / relay_cores, 2.7),
        times("Two rates and no `dt`", mixed, ours, "a steady message", 2),
        times("A new stream in each 256 messages", new, ours, "a steady message", 2),
        times("A stage with `inputs`, without a model", joined, ours, "a steady message", 3),
        at_least("10,000 streams", "85% of the rate at 1,000", share, ours / many, 0.85),
    ]


if __name__ == "__main__":
    show(rows(Path(sys.argv[1]) if sys.argv[1:] else None))
