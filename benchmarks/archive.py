"""What the archive costs a daemon with 1,000 sensors at 20 Hz, and a year's report on ten streams.

python -m benchmarks.archive
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.signal import lfilter

from benchmarks.measure import Row, beside_limit, show, sized
from qstream import Frame
from qstream.archive.recorder import Recorder
from qstream.config import load
from qstream.daemon.store import archive
from qstream.daemon.store.folder import Folder
from qstream.engine.router import Router
from qstream.monitoring.status import CheckpointCounts
from testbed.live import FORECAST, PULL_AND_PUSH, LiveDaemon
from testbed.load import Sensors

SETTLE, SECONDS, ROUNDS, HOURS = sized((8, 30, 2, 8760), (1, 1, 1, 24))
NO_RECORDER = f"from {Recorder.__module__} import Recorder\nRecorder.record = lambda *_: None\n"
GUSTS = """
[sources.in]
type = "zeromq"
bind = "tcp://127.0.0.1:5555"

[stages.gusts]
task = "forecast"
target = "gust"
horizon = "10min"
alarms.stop = { field = "gust", above = "40 knots" }
"""


def load_of(*, recorded: bool) -> tuple[float, float]:
    """The daemon's cores, and the milliseconds within which 99% of results come."""

    def watch() -> tuple[float, float]:
        time.sleep(SETTLE)
        began, cpu = time.perf_counter(), daemon.cpu_seconds
        time.sleep(SECONDS)
        return began, (daemon.cpu_seconds - cpu) / (time.perf_counter() - began)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as thread:
        daemon = LiveDaemon(Path(folder), PULL_AND_PUSH + FORECAST)
        if not recorded:
            Path(folder, "sitecustomize.py").write_text(NO_RECORDER)
            daemon.environment = {"PYTHONPATH": os.pathsep.join([folder, *sys.path])}
        sensors = Sensors(1000, 20, SETTLE + SECONDS + 1)
        with daemon:
            watching = thread.submit(watch)
            sensors.play(daemon.source, daemon.sink)
            (began, cores), (sent, answered) = watching.result(), sensors.times()
    return cores, 1e3 * float(np.nanpercentile((answered - sent)[sent > began], 99))


def fill(config: Path) -> None:
    """A row for every minute, packed each hour as a daemon does."""
    recorder, router = Recorder(), Router(load(config).stages, live=False)
    router.observer = recorder.record
    store = archive.Archive.at(
        Folder(config.parent / "state"), "archive.sqlite", CheckpointCounts()
    )
    noise = np.random.default_rng(0).normal(size=(3, 60 * HOURS, 10))
    east, north = lfilter([0.25], [1, -0.999], noise[:2], axis=1)
    east += 3
    speed = np.hypot(east, north)
    fields = {"speed": speed, "gust": 1.3 * speed + 0.1 * np.abs(noise[2])}
    fields["direction"] = np.degrees(np.arctan2(east, north)) % 360
    with mock.patch.object(archive, "_JOURNAL_WRITES", 1):
        for first in range(0, 60 * HOURS, 60):
            hour = [{n: of[first : first + 60, k] for n, of in fields.items()} for k in range(10)]
            t = 1.7e9 + 60 * first
            router.process([Frame(f"m{k}", own, first, t, 60.0) for k, own in enumerate(hour)], 0)
            store.write(recorder.take())
    store.file.close()


def report() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "site.toml")).write_text(GUSTS)
        fill(config)
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "qstream", "report", config], cwd=folder, check=True)
        seconds = time.perf_counter() - began
        stoppages = Path(folder, "report.html").read_text().count("<td>cleared")
        size = Path(folder, "state", "archive.sqlite").stat().st_size
    work = f"`qstream report` on a year of ten gust streams, with {stoppages:,} stoppages"
    return [Row(work, f"{seconds:.1f} s, from {size / 1e9:.1f} GB of minutes")]


def rows() -> list[Row]:
    runs = [(*load_of(recorded=True), *load_of(recorded=False)) for _ in range(ROUNDS)]
    cores, delay, bare, bare_delay = map(statistics.mean, zip(*runs, strict=True))
    work, other = "1,000 streams at 20 Hz", "with no archive or page"
    return [
        beside_limit(work, 1e3 * cores, other, 1e3 * bare, "ms of CPU a second"),
        beside_limit("Their 99th percentile of delay", delay, other, bare_delay, "ms"),
        *report(),
    ]


if __name__ == "__main__":
    show(rows())
