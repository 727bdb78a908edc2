"""A five-channel beam through the daemon, from and to GNU Radio's sockets.

python -m benchmarks.array_daemon
"""

import time
from collections.abc import Iterator

import numpy as np
import zmq

from benchmarks.measure import Row, beside_limit, show, sized
from sensors.array import AntennaArray
from testbed.live import fresh_daemon
from testbed.load import connected

KRAKEN_RATE = 2.4e6
"""Samples a second on each of a KrakenSDR's five channels."""
VECTORS, MESSAGES, ROUNDS = sized((4096, 512, 4), (4096, 8, 1))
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


def nanoseconds(toml: str, vectors: np.ndarray) -> float:
    """The least time a sample, by the clock."""
    messages, best = [each.astype(np.complex64).tobytes() for each in np.split(vectors, 16)], []
    with (
        fresh_daemon(toml) as daemon,
        zmq.Context() as context,
        context.socket(zmq.PUSH) as push,
        connected(zmq.PULL, daemon.sink, 0) as pull,
    ):
        push.linger = push.sndhwm = 0
        push.bind(daemon.source)
        pull.rcvtimeo = 60_000
        for _ in range(1 + ROUNDS):
            began, owed = time.perf_counter(), 8 * VECTORS * MESSAGES
            for k in range(MESSAGES):
                push.send(messages[k % len(messages)], copy=False)
            while owed:
                owed -= len(pull.recv(copy=False))
            best.append(time.perf_counter() - began)
    return 1e9 * min(best) / (VECTORS * MESSAGES)


def rows() -> Iterator[Row]:
    x, d = AntennaArray(positions=np.arange(5) / 2, dipoles=False, seed=0).read(16 * VECTORS)
    for work, toml, vectors in [
        ("Five antennas, a look direction", LOOKING, x),
        ("Five antennas, a reference", REFERENCE, np.column_stack([x, d])),
        ("Five antennas, a beam that follows", FOLLOWING, x),
    ]:
        ours = nanoseconds(toml, vectors)
        yield beside_limit(work, ours, "a KrakenSDR's rate", 1e9 / KRAKEN_RATE, "ns")


if __name__ == "__main__":
    show(rows())
