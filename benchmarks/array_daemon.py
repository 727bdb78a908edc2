"""A five-channel beam through the daemon, from and to GNU Radio's sockets.

python -m benchmarks.array_daemon
"""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import zmq

from benchmarks.measure import Row, at_least, show
from sensors.array import AntennaArray
from testbed.live import LiveDaemon
from testbed.load import connected

KRAKEN_RATE = 2.4e6
"""Samples a second on each of a KrakenSDR's five channels."""
VECTORS, MESSAGES, ROUNDS = 4096, 512, 6
PORTS = f"""
[sources.radio]
type = "gnuradio"
connect = "$source"
socket = "pull"
item = "complex"
length = 5
fields = FIELDS
rate = {KRAKEN_RATE}

[sinks.radio]
type = "gnuradio"
bind = "$sink"
socket = "push"
streams = "beam/radio"

[stages.beam]
task = "beamform"
"""
FIVE = PORTS.replace("FIELDS", "{ x = [0, 1, 2, 3, 4] }") + "spacing = 0.5\n"
LOOKING = FIVE + "look = 0\n"
REFERENCE = PORTS.replace("FIELDS", "{ x = [0, 1, 2, 3, 4], d = 5 }").replace("h = 5", "h = 6")
FOLLOWING = FIVE + 'look = "finder"\nnear = 0\n[stages.finder]\ntask = "direction"\nspacing = 0.5\n'


def rates(toml: str, vectors: np.ndarray) -> tuple[float, float]:
    """The daemon's best samples a second, by the clock and by its CPU time."""
    messages = [block.astype(np.complex64).tobytes() for block in np.split(vectors, 16)]
    best = np.full(2, np.inf)
    with contextlib.ExitStack() as stack:
        daemon = LiveDaemon(Path(stack.enter_context(tempfile.TemporaryDirectory())), toml)
        push = stack.enter_context(stack.enter_context(zmq.Context()).socket(zmq.PUSH))
        push.linger = push.sndhwm = 0
        push.bind(daemon.source)
        stack.enter_context(daemon)
        pull = stack.enter_context(connected(zmq.PULL, daemon.sink, 0))
        pull.rcvtimeo = 60_000
        for _ in range(ROUNDS):
            began, used, owed = time.perf_counter(), daemon.cpu_seconds, 8 * VECTORS * MESSAGES
            for k in range(MESSAGES):
                push.send(messages[k % len(messages)], copy=False)
            while owed:
                owed -= len(pull.recv(copy=False))
            best = np.minimum(best, [time.perf_counter() - began, daemon.cpu_seconds - used])
    wall, cpu = VECTORS * MESSAGES / best
    return wall, cpu


def rows() -> Iterator[Row]:
    x, d = AntennaArray(positions=np.arange(5) / 2, dipoles=False, seed=0).read(16 * VECTORS)
    for work, toml, vectors in [
        ("Five antennas and a look direction", LOOKING, x),
        ("Five antennas and a reference", REFERENCE, np.column_stack([x, d])),
        ("Directions, and a beam that follows", FOLLOWING, x),
    ]:
        rate, busy = rates(toml, vectors)
        measured = f"{rate / 1e6:.1f} million samples/s ({busy / 1e6:.1f} by CPU time)"
        yield at_least(work, f"A KrakenSDR's {KRAKEN_RATE / 1e6}", measured, rate, KRAKEN_RATE)


if __name__ == "__main__":
    show(rows())
