"""Twice the load that a daemon can take, from a plain PUB socket, with a dead sink.

A quiet stream on a second source shows whether the flood starves it.

python -m benchmarks.overload [SECONDS]
"""

import itertools
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import zmq

from qstream import Frame, Publisher, Subscriber
from qstream.net.zeromq import Socket, write_parts
from testbed.live import FORECAST, PULL_AND_PUSH, LiveDaemon, free_port, wait_until
from testbed.load import connected, gusty_wind

ROWS, STREAMS = 1024, 10
FLOODED = """streams = "ahead/mast/quiet"

[sources.flooded]
type = "zeromq"
bind = "{flooded}"

[sinks.dead]
type = "zeromq"
socket = "push"
bind = "tcp://127.0.0.1:{dead}"
"""


class Flood:
    def __init__(self, socket: Socket) -> None:
        self._socket, self._wind, self.frames = socket, gusty_wind(ROWS), 0

    def send(self, frames: int) -> None:
        for _ in range(frames):
            turn, stream = divmod(self.frames, STREAMS)
            frame = Frame(f"mast/{stream}", {"wind": self._wind}, turn * ROWS)
            self._socket.send_multipart(write_parts(frame))
            self.frames += 1

    def pour(self, rate: float, seconds: float) -> None:
        first, began = self.frames, time.monotonic()
        while (elapsed := time.monotonic() - began) < seconds:
            self.send(first + int(elapsed * rate / ROWS) - self.frames)
            time.sleep(0.002)


def overload(daemon: LiveDaemon, flood: Flood, seconds: float) -> bool:
    def received() -> float:
        return daemon.total("received_samples_total")

    time.sleep(1.0)  # A plain PUB socket discards until it is connected.
    flood.send(STREAMS)
    flood.pour(2e7, 2.0)
    before, began = received(), time.monotonic()
    flood.pour(2e7, 5.0)
    capacity = (received() - before) / (time.monotonic() - began)

    scrapes, delays, memory, imbalance = [], [], [], 0.0
    with Publisher(daemon.source) as quiet, Subscriber(daemon.sink) as results:
        before, sent_before = received(), flood.frames
        with ThreadPoolExecutor() as pool:
            pouring = pool.submit(flood.pour, 2 * capacity, seconds)
            for n in itertools.takewhile(lambda _: not pouring.done(), itertools.count()):
                began = time.monotonic()
                imbalance += daemon.imbalance()
                scrapes.append(time.monotonic() - began)
                quiet.send("mast/quiet", {"wind": [n, 1.0, 0.0]})
                results.receive(timeout=30)
                delays.append(time.monotonic() - began - scrapes[-1])
                memory.append(daemon.megabytes)
                time.sleep(1.0)
        load = (flood.frames - sent_before) * ROWS / (received() - before)

    time.sleep(3.0)
    flood.send(STREAMS)  # A gap shows only when the next frame comes.
    sent = flood.frames * ROWS + len(delays)
    wait_until(lambda: received() + daemon.total("lost_samples_total") == sent, 30)
    fifth = len(memory) // 5
    early, late = statistics.mean(memory[fifth : 2 * fifth]), statistics.mean(memory[-fifth:])
    print(f"capacity {capacity:,.0f} samples/s; offered {load:.2f} times what was taken")
    print(f"sent {sent:,} = received {received():,.0f} + counted as lost in gaps")
    print(f"accounts out of balance by {imbalance:g} over {len(scrapes)} scrapes")
    print(f"slowest scrape {max(scrapes):.3f} s; slowest quiet result {max(delays):.3f} s")
    print(f"memory: {early:.1f} MB in the second fifth of the run, {late:.1f} MB in the last")
    return imbalance == 0 and max(scrapes) < 1 and late < 1.02 * early


if __name__ == "__main__":
    address = f"tcp://127.0.0.1:{free_port()}"
    toml = PULL_AND_PUSH + FLOODED.format(flooded=address, dead=free_port()) + FORECAST
    with (
        tempfile.TemporaryDirectory() as folder,
        LiveDaemon(Path(folder), toml) as daemon,
        connected(zmq.PUB, address) as socket,
    ):
        sys.exit(not overload(daemon, Flood(socket), float(sys.argv[1] if sys.argv[1:] else 300)))
