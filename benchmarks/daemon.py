"""The daemon, timed from outside over TCP, with metrics, checkpoints and a sink on.

python -m benchmarks.daemon
"""

import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zmq

import qstream
from benchmarks.measure import Row, at_least, at_most, best_seconds, show
from qstream.transports.sockets import Parts
from qstream.transports.zeromq import write_parts
from testbed.live import LiveDaemon
from testbed.load import Sensors, connected, gusty_wind, single_samples

ROUNDS = 3
_MORE = int(zmq.SNDMORE)


@contextmanager
def fresh_daemon(code: Path | None = None) -> Iterator[LiveDaemon]:
    with tempfile.TemporaryDirectory() as folder, LiveDaemon(Path(folder), code=code) as daemon:
        yield daemon


def pour(source: str, sink: str, messages: list[Parts], run: int) -> float:
    """Seconds from the first message sent to the result of the last.

    Messages are encoded beforehand and queue without limit, so the sender is always ahead.
    """
    last = b"mast/last/%d" % run, messages[0][1]
    with connected(zmq.PUSH, source, 0) as push, connected(zmq.PULL, sink, 0) as pull:
        time.sleep(0.2)
        began = time.perf_counter()
        for name, payload in (*messages, last):
            push.send(name, _MORE)
            push.send(payload)
        while not pull.recv().endswith(last[0]):
            pull.recv(copy=False)
        return time.perf_counter() - began


def long_frames() -> Row:
    wind = gusty_wind(256 * 4000)
    starts = range(0, len(wind), 256)
    frames = (qstream.Frame("mast/1", {"wind": wind[n : n + 256]}, n) for n in starts)
    messages = list(map(write_parts, frames))
    library = live = math.inf
    for run in range(ROUNDS):
        # The library is at its fastest on a record that fits in the processor's cache.
        (block,) = best_seconds(lambda: qstream.forecast(wind[:16_000], horizon=2))
        library = min(library, block * len(wind) / 16_000)
        with fresh_daemon() as daemon:
            live = min(live, pour(daemon.source, daemon.sink, messages, run))
            assert daemon.total("received_samples_total", stream="mast/1") == len(wind)
    measured = f"{library / live:.0%} ({len(wind) / live / 1e6:.2f} million samples/s)"
    work = "Daemon, frames of 256 samples"
    return at_least(work, "75% of the library's rate", measured, library / live, 0.75)


class Load(NamedTuple):
    megabytes: float
    sent: int
    lost: int
    median: float
    p99: float


def under_load(count: int, rate: int, seconds: int = 30, settle: int = 5) -> Load:
    """For long enough to take in a checkpoint and two scrapes."""
    sensors = Sensors(count, rate, settle + seconds)
    with fresh_daemon() as daemon, ThreadPoolExecutor(1) as thread:
        playing = thread.submit(sensors.play, daemon.source, daemon.sink)
        time.sleep(settle)
        began = time.perf_counter()
        for _ in range(2):
            time.sleep(seconds / 4)
            daemon.get("/metrics")
            time.sleep(seconds / 4)
        megabytes = daemon.megabytes
        playing.result()
    sent, answered = sensors.times()
    delays = 1e3 * np.nanpercentile((answered - sent)[sent > began], [50, 99])
    return Load(megabytes, len(sent), int(np.isnan(answered).sum()), *delays)


def fleet(count: int = 1000, rate: int = 20) -> list[Row]:
    megabytes, sent, lost, median, p99 = under_load(count, rate)
    work, delay = f"{count:,} sensors at {rate} Hz", f"{p99:.1f} ms (median {median:.1f})"
    return [
        at_most(f"{work}: memory", "under 300 MB", f"{megabytes:.0f} MB", megabytes, 300),
        Row(f"{work}: loss", "none", f"{lost} of {sent:,}", float(not lost), not lost),
        at_most(f"{work}: delay", "99% in 20 ms", delay, p99, 20),
    ]


def ten_times_the_streams() -> list[Row]:
    seconds, megabytes = {}, {}
    for streams in (200, 2000):
        messages = single_samples(streams, 100)
        with fresh_daemon() as daemon:
            empty = daemon.megabytes
            seconds[streams] = pour(daemon.source, daemon.sink, messages, 0)
            megabytes[streams] = daemon.megabytes - empty
    slower, larger = seconds[2000] / seconds[200], megabytes[2000] / megabytes[200]
    work = "Ten times the streams (2,000)"
    return [
        at_most(f"{work}: time", "at most 12 ×", f"{slower:.1f} ×", slower, 12),
        at_most(f"{work}: memory", "at most 12 ×", f"{larger:.1f} ×", larger, 12),
    ]


def start_up() -> list[Row]:
    helped = answered = math.inf
    for run in range(5):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "qstream", "--help"], capture_output=True, check=True)
        helped = min(helped, time.perf_counter() - began)
        with tempfile.TemporaryDirectory() as folder:
            daemon, began = LiveDaemon(Path(folder)), time.perf_counter()
            daemon.launch()
            pour(daemon.source, daemon.sink, single_samples(1, 1), run)
            answered = min(answered, time.perf_counter() - began)
            daemon.stop()
    return [
        at_most("`qstream --help`", "under 0.3 s", f"{helped:.2f} s", helped, 0.3),
        at_most("First result, kernels cached", "under 2 s", f"{answered:.2f} s", answered, 2),
    ]


def rows() -> list[Row]:
    qstream.forecast(gusty_wind(10), horizon=2)
    return [long_frames(), *fleet(), *ten_times_the_streams(), *start_up()]


if __name__ == "__main__":
    show(rows())
