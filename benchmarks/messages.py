"""What a message of one sample costs the daemon, beside a bare relay and a loop written by hand.

python -m benchmarks.messages

Each figure is the CPU time of a whole process, with a sink, metrics and checkpoints on.
"""

import asyncio
import math
import multiprocessing
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgpack
import numpy as np
import psutil
import zmq
import zmq.asyncio

import qstream
from benchmarks.measure import Row, beside_limit, beside_peer, rounded, show, sized
from qstream.core.arrays import Floats
from qstream.net.zeromq import Parts
from testbed.live import FORECAST, PULL_AND_PUSH, cpu_seconds, free_port, fresh_daemon
from testbed.load import Sensors, connected, gusty_wind, single_samples

STREAMS, EACH, ROUNDS = sized((1000, 30, 3), (100, 10, 1))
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
def daemon(stages: str) -> Iterator[Server]:
    with fresh_daemon(PULL_AND_PUSH + stages + "[limits]\nstreams = 20000") as live:
        yield Server(live.source, live.sink, live.process)


def microseconds(server: Server, messages: list[Parts], results: int | None = None) -> float:
    """The least CPU time a message, over rounds after one that opens the streams."""
    best, size = math.inf, len(messages) // (ROUNDS + 1)
    with connected(zmq.PUSH, server.source, 0) as push, connected(zmq.PULL, server.sink, 0) as pull:
        pull.rcvtimeo = 120_000
        time.sleep(0.2)
        for number in range(ROUNDS + 1):
            began, part = cpu_seconds(server.process), messages[number * size : (number + 1) * size]
            for name, payload in part:
                push.send(name, _MORE)
                push.send(payload)
            for _ in range(2 * (results or size)):
                pull.recv(copy=False)
            if number:
                best = min(best, (cpu_seconds(server.process) - began) / size)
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


class Load(NamedTuple):
    cores: float
    megabytes: float
    sent: int
    lost: int
    delays: Floats
    """In ms: the median, and the 99th percentile."""


def at_20_hz(server: Server, seconds: int, *, answers: bool = True) -> Load:
    settle, seconds = sized((4, seconds), (1, 1))
    sensors = Sensors(STREAMS, 20, settle + seconds + 1)
    with ThreadPoolExecutor(1) as thread:
        playing = thread.submit(sensors.play, server.source, server.sink)
        time.sleep(settle)
        began, spent = time.perf_counter(), cpu_seconds(server.process)
        time.sleep(seconds)
        cores = (cpu_seconds(server.process) - spent) / (time.perf_counter() - began)
        megabytes = server.process.memory_info().rss / 1e6
        playing.result()
    if not answers:
        return Load(cores, megabytes, 0, 0, np.empty(0))
    sent, answered = sensors.times()
    delays = 1e3 * np.nanpercentile((answered - sent)[sent > began], [50, 99])
    return Load(cores, megabytes, len(sent), int(np.isnan(answered).sum()), delays)


def rows() -> Iterator[Row]:
    steady, work = single_samples(STREAMS, EACH * (ROUNDS + 1)), f"{STREAMS:,} streams"
    with peer(_relay) as server:
        relay, relay_load = microseconds(server, steady), at_20_hz(server, 5, answers=False)
    with peer(_by_hand) as server:
        by_hand = microseconds(server, steady[: len(steady) // 10])
    with daemon(FORECAST) as server:
        ours = microseconds(server, steady)
    yield beside_peer(f"A message, {work}", ours, "asyncio and a NumPy QLMS", by_hand, "µs")
    yield beside_limit(f"A message, {work}", ours, "a bare relay", relay, "µs")

    with daemon(FORECAST) as server:
        load = at_20_hz(server, 20)
    yield beside_limit(f"{work} at 20 Hz", load.cores, "a bare relay", relay_load.cores, "cores")
    yield Row(f"{work} at 20 Hz", f"{load.megabytes:.0f} MB; {load.lost} of {load.sent:,} lost")
    yield Row("Their delay", "{:.1f} ms at the median, and 99% within {:.1f}".format(*load.delays))

    with daemon(FORECAST) as server:
        many = microseconds(server, single_samples(10 * STREAMS, 8 * (ROUNDS + 1)))
        megabytes = server.process.memory_info().rss / 1e6
    measured = f"{megabytes:.0f} MB; {rounded(1e6 / many)} messages a second on a full core"
    yield Row(f"{10 * STREAMS:,} streams", measured)


def harder_messages() -> Iterator[Row]:
    steady = single_samples(STREAMS, EACH * (ROUNDS + 1))
    with daemon(FORECAST) as server:
        usual = microseconds(server, steady)
    for work, stages, messages in [
        ("Two rates and no `dt`", _RATED, stamped(lambda stream: 0.05 * (1 + stream % 2))),
        ("A new stream in each 256 messages", FORECAST, with_new_streams(steady)),
        ("A stage with `inputs`, without a model", _JOINED, stamped(lambda _: 0.05, side=True)),
    ]:
        with daemon(stages) as server:
            cost = microseconds(server, messages, STREAMS * EACH)
        yield beside_limit(work, cost, "a steady message", usual, "µs")


if __name__ == "__main__":
    show([*rows(), *harder_messages()])
