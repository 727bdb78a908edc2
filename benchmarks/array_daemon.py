"""A five-channel beam through the daemon, from and to GNU Radio's sockets, beside the release.

python -m benchmarks.array_daemon
"""

import contextlib
import math
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import zmq

from benchmarks import released
from benchmarks.measure import Row, at_least, show
from sensors.array import AntennaArray
from testbed.live import LiveDaemon
from testbed.load import connected

KRAKEN_RATE = 2.4e6
"""Samples a second on each of a KrakenSDR's five channels."""
VECTORS, MESSAGES, ROUNDS = 4096, 256, 3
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
REFERENCE = PORTS.replace("FIELDS", "{ x = [0, 1, 2, 3], d = 4 }")
FOLLOWING = FIVE + 'look = "finder"\nnear = 0\n[stages.finder]\ntask = "direction"\nspacing = 0.5\n'


def rates(toml: str, vectors: np.ndarray, roots: list[Path]) -> list[tuple[float, float]]:
    """The best samples a second of the daemon in each folder, by the clock and by CPU time."""
    messages = [block.astype(np.complex64).tobytes() for block in np.split(vectors, 16)]
    best = [[math.inf, math.inf] for _ in roots]
    with contextlib.ExitStack() as stack:
        ends = []
        for root in roots:
            daemon = LiveDaemon(Path(stack.enter_context(tempfile.TemporaryDirectory())), toml)
            push = stack.enter_context(stack.enter_context(zmq.Context()).socket(zmq.PUSH))
            push.linger = push.sndhwm = 0
            push.bind(daemon.source)
            with contextlib.chdir(root):  # `python -m qstream` takes the package that is there.
                stack.enter_context(daemon)
            ends.append((daemon, push, stack.enter_context(connected(zmq.PULL, daemon.sink, 0))))
        for _ in range(ROUNDS):
            for (daemon, push, pull), seconds in zip(ends, best, strict=True):
                pull.rcvtimeo = 60_000
                began, used, owed = time.perf_counter(), daemon.cpu_seconds, 8 * VECTORS * MESSAGES
                for k in range(MESSAGES):
                    push.send(messages[k % len(messages)], copy=False)
                while owed:
                    owed -= len(pull.recv(copy=False))
                taken = time.perf_counter() - began, daemon.cpu_seconds - used
                seconds[:] = np.minimum(seconds, taken)
    return [(VECTORS * MESSAGES / wall, VECTORS * MESSAGES / cpu) for wall, cpu in best]


def rows() -> Iterator[Row]:
    x, d = AntennaArray(positions=np.arange(5) / 2, dipoles=False, seed=0).read(16 * VECTORS)
    for work, toml, vectors in [
        ("Five antennas and a look direction", LOOKING, x),
        ("Four antennas and a reference", REFERENCE, np.column_stack([x[:, :4], d])),
    ]:
        (now, busy), (then, was_busy) = rates(toml, vectors, [released.CHECKOUT, released.folder()])
        measured = (
            f"{now / then:.2f} × ({busy / was_busy:.2f} by CPU time): {now / 1e6:.1f} million "
            f"samples/s, where a KrakenSDR gives {KRAKEN_RATE / 1e6}"
        )
        yield at_least(work, "1.5 × the release", measured, now / then, 1.5)
    ((now, busy),) = rates(FOLLOWING, x, [released.CHECKOUT])
    measured = f"{now / 1e6:.1f} million samples/s ({busy / 1e6:.1f} by CPU time)"
    yield at_least(
        "Directions, and a beam that follows", "A KrakenSDR's", measured, now, KRAKEN_RATE
    )


if __name__ == "__main__":
    show(rows())
