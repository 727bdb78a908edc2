"""How long a daemon with many gust streams takes to stop, and the space of their checkpoints.

python -m benchmarks.stop [STREAMS]
"""

import sys
import tempfile
import time
from pathlib import Path

import zmq

from qstream import Frame
from qstream.daemon.store import Store
from qstream.net.zeromq import write_parts
from testbed.live import PULL_AND_PUSH, LiveDaemon
from testbed.load import connected, gusty_wind, waiting

RATE, FRAME = 20, 64
SAMPLES = 20 * FRAME
"""A little over one horizon, so that all its forecasts are pending."""
GUSTS = """
[stages.gusts]
task = "forecast"
target = "gust"
horizon = "60s"

[state]
interval = "1h"
"""
MOST_SECONDS = 5.0
_AT_ONCE = 500


def feed(daemon: LiveDaemon, streams: int) -> None:
    wind, start = gusty_wind(SAMPLES), time.time()
    with connected(zmq.PUSH, daemon.source, 0) as push, connected(zmq.PULL, daemon.sink) as pull:
        for seq in range(0, SAMPLES, FRAME):
            frame = Frame("", {"wind": wind[seq : seq + FRAME]}, seq, start + seq / RATE, 1 / RATE)
            _, payload = write_parts(frame)
            for first in range(0, streams, _AT_ONCE):
                names = [b"mast/%d" % each for each in range(first, min(first + _AT_ONCE, streams))]
                for name in names:
                    push.send_multipart([name, payload])
                answered = 0
                while answered < len(names) and pull.poll(5000):
                    answered += sum(1 for _ in waiting(pull))


def stop(folder: Path, streams: int) -> tuple[float, int]:
    """The seconds from SIGTERM to the exit, and the bytes in the state folder."""
    with LiveDaemon(folder, PULL_AND_PUSH + GUSTS) as daemon:
        feed(daemon, streams)
        began = time.perf_counter()
        status = daemon.stop()
        seconds = time.perf_counter() - began
    size = sum(path.stat().st_size for path in daemon.state.iterdir())
    with Store(daemon.state) as store:
        snapshots = filter(None, map(store.load, store.find()))
        saved = sum(each["nodes"]["given"][0] == SAMPLES for each in snapshots)
    if status or saved != streams:
        raise AssertionError(f"it exited with {status}, and {saved} streams are saved in full")
    return seconds, size


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 10_000
    with tempfile.TemporaryDirectory() as temporary:
        seconds, size = stop(Path(temporary), count)
    print(f"{count} gust streams at {RATE} Hz with a horizon of 60 s stop in {seconds:.1f} s")
    print(f"state: {size / 1e6:.0f} MB, or {size / count / 1e3:.0f} kB a stream")
    sys.exit(seconds > MOST_SECONDS)
