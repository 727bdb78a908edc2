"""Traffic for a daemon: wind-like samples, and sockets that never make the sender wait."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import msgpack
import numpy as np
import zmq
from scipy.signal import lfilter

from qstream.core.arrays import Floats
from qstream.net.zeromq import Parts, Socket

_NOW, _MORE = int(zmq.DONTWAIT), int(zmq.SNDMORE)


def gusty_wind(samples: int, seed: int = 0) -> Floats:
    """Red noise about a mean, with a little white noise, as from a sonic anemometer."""
    noise = np.random.default_rng(seed).normal(size=(2, samples, 3))
    return np.ascontiguousarray(lfilter([0.2], [1, -0.98], noise[0], axis=0) + 0.05 * noise[1] + 3)


def single_samples(streams: int, each: int) -> list[Parts]:
    """Messages as the five-line producer makes them, from streams that take turns."""
    names = [b"mast/%d" % stream for stream in range(streams)]
    samples = enumerate(gusty_wind(each).tolist())
    payloads = (msgpack.packb({"fields": {"wind": wind}, "seq": seq}) for seq, wind in samples)
    return [(name, payload) for payload in payloads for name in names]


@contextmanager
def connected(kind: int, address: str, queue: int = 1000) -> Iterator[Socket]:
    with zmq.Context() as context, context.socket(kind) as socket:
        socket.linger, socket.sndhwm, socket.rcvhwm = 0, queue, queue
        socket.connect(address)
        yield socket


def waiting(socket: Socket) -> Iterator[bytes]:
    """The payloads of the results that have arrived."""
    with suppress(zmq.Again):
        while True:
            socket.recv(_NOW)
            yield socket.recv()


class Sensors:
    """Evenly staggered sensors that send single samples, and the delay of each one's result."""

    def __init__(self, count: int, rate: int, seconds: int) -> None:
        self._count, self._rate = count, rate
        self.messages = single_samples(count, rate * seconds)
        self._sent: list[float] = []
        self._answers: list[tuple[float, bytes, bytes]] = []

    def play(self, source: str, sink: str, until: Callable[[], bool] = bool) -> None:
        """Send in real time to the end, or `until`."""
        sent, clock = self._sent, time.perf_counter
        with connected(zmq.PUSH, source, 0) as push, connected(zmq.PULL, sink, 0) as pull:
            began = clock()
            while len(sent) < len(self.messages) and not until():
                due = int((clock() - began) * self._count * self._rate)
                for name, payload in self.messages[len(sent) : due]:
                    sent.append(clock())
                    push.send(name, _MORE)
                    push.send(payload)
                time.sleep(0.0005)
                self._collect(pull)
            while pull.poll(1000):
                self._collect(pull)

    def _collect(self, pull: Socket) -> None:
        with suppress(zmq.Again):
            while True:
                name = pull.recv(_NOW)
                self._answers.append((time.perf_counter(), name, pull.recv()))

    def times(self) -> tuple[Floats, Floats]:
        """When each sample was sent, and when its result came; NaN if none did."""
        answered = np.full(len(self._sent), np.nan)
        for moment, name, payload in self._answers:
            result = msgpack.unpackb(payload)
            first = result["seq"] * self._count + int(name.rpartition(b"/")[2])
            answered[first :: self._count][: result["fields"]["flag"]["shape"][0]] = moment
        return np.array(self._sent), answered
