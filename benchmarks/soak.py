"""A billion samples in half an hour, on streams that come and go. Does memory grow, or a row go?

python -m benchmarks.soak [MINUTES]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import zmq

from qstream import Frame
from qstream.net.zeromq import write_parts
from testbed.live import FORECAST, PULL_AND_PUSH, LiveDaemon
from testbed.load import connected, gusty_wind, waiting

RATE, ROWS, STREAMS, LIFETIME = 1.01e9 / 1800, 1024, 200, 120.0
SETTINGS = "[limits]\nidle = 20\n[state]\ninterval = 10\n"


def soak(daemon: LiveDaemon, seconds: float) -> bool:
    wind, positions, names = gusty_wind(2**18), [0] * STREAMS, [""] * STREAMS
    memory: list[float] = []
    frames, streams, began = 0, 0, time.monotonic()
    # The reader's queue has no limit, so that it takes results even while sending blocks.
    with connected(zmq.PUSH, daemon.source) as push, connected(zmq.PULL, daemon.sink, 0) as pull:
        while (due := frames * ROWS / RATE) < seconds:
            if due > time.monotonic() - began:
                time.sleep(0.02)
            slot = frames % STREAMS
            name = f"mast/{slot}/{int(due / LIFETIME + slot / STREAMS)}"
            if name != names[slot]:
                names[slot], positions[slot], streams = name, 0, streams + 1
            seq = positions[slot]
            samples = wind[seq % len(wind) :][:ROWS]
            push.send_multipart(write_parts(Frame(name, {"wind": samples}, seq)))
            positions[slot], frames = seq + ROWS, frames + 1
            sum(1 for _ in waiting(pull))
            if due >= 15 * len(memory):
                daemon.get("/metrics")
                memory.append(daemon.megabytes)
        while pull.poll(2000):
            sum(1 for _ in waiting(pull))

    sixth = max(len(memory) // 6, 1)
    warm, last = statistics.mean(memory[sixth : 2 * sixth]), statistics.mean(memory[-sixth:])
    received, imbalance = daemon.total("received_samples_total"), daemon.imbalance()
    missed = daemon.total("sink_missed_rows_total")
    print(f"{frames * ROWS:,} samples on {streams} streams in {time.monotonic() - began:.0f} s")
    print(f"received {received:,.0f}; accounts out of balance by {imbalance}")
    print(f"rows missed by the sink: {missed:,.0f}")
    print(f"memory: {warm:.1f} MB in the second sixth of the run, {last:.1f} MB in the last")
    print(f"growth: {last / warm - 1:+.1%}; by the minute:", *map(round, memory[::4]))
    return last < 1.05 * warm and received == frames * ROWS and imbalance == missed == 0


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        LiveDaemon(Path(folder), PULL_AND_PUSH + FORECAST + SETTINGS) as daemon,
    ):
        sys.exit(not soak(daemon, 60 * float(sys.argv[1] if sys.argv[1:] else 30)))
