"""How soon qstream is at work: with its kernels cached, and after an install.

python -m benchmarks.start
"""

import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import zmq

from benchmarks.measure import Row, show, sized
from qstream.cli.live.showcase import STAGES
from qstream.monitoring.readings import read_page
from testbed.live import PULL_AND_PUSH, LiveDaemon, free_port, fresh_daemon, wait_until
from testbed.load import connected, single_samples
from testbed.readers import STORM, Anemometers, Relay

_QSTREAM = [sys.executable, "-m", "qstream"]
GUSTS = """
[stages.gusts]
task = "forecast"
target = "gust"
horizon = "10s"
alarms.high = {{ above = "30 knots" }}

[sinks.relay]
type = "command"
command = [{relay}]
"""


def storm(folder: Path) -> Row:
    """From the launch until a relay is set, with the storm already blowing."""
    relay = Relay(folder / "relay")
    daemon = LiveDaemon(folder, PULL_AND_PUSH + GUSTS.format(relay=json.dumps(str(relay.path))))
    daemon.environment = {"NUMBA_CACHE_DIR": str(folder / "daemon")}
    with Anemometers(daemon.source, {"mast": STORM}):
        began = time.perf_counter()
        daemon.launch()
        try:
            wait_until(lambda: relay.status() == "raised")
            seconds = time.perf_counter() - began
        finally:
            daemon.stop()
    return Row("Empty cache: from the launch until a storm sets a relay", f"{seconds:.1f} s")


def demo(folder: Path) -> Row:
    """From the launch until every stage of the demo has an error and an MSD."""
    listen = f"127.0.0.1:{free_port()}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def shows_all() -> bool:
        time.sleep(0.25)
        with suppress(OSError), opener.open(f"http://{listen}/metrics") as response:
            readings = read_page(response.read().decode()).readings
            whole = {key.stage for key, each in readings.items() if {"mse", "msd"} <= each.keys()}
            return whole == STAGES.keys()
        return False

    command = [*_QSTREAM, "demo", "--metrics", listen]
    environment, began = os.environ | {"NUMBA_CACHE_DIR": str(folder / "demo")}, time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(shows_all)
            seconds = time.perf_counter() - began
        finally:
            process.send_signal(signal.SIGINT)
    return Row("Empty cache: until the demo shows every error and MSD", f"{seconds:.1f} s")


def compile_all(folder: Path) -> Row:
    environment = os.environ | sized({"NUMBA_CACHE_DIR": str(folder / "all")}, {})
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([*_QSTREAM, "compile"], env=environment, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Row("Empty cache: `qstream compile`, for every task", f"{seconds:.0f} s of CPU")


def first_result(folder: Path) -> float:
    daemon, began = LiveDaemon(folder), time.perf_counter()
    daemon.launch()
    with connected(zmq.PUSH, daemon.source) as push, connected(zmq.PULL, daemon.sink) as pull:
        try:
            push.send_multipart(single_samples(1, 1)[0])
            pull.rcvtimeo = 60_000
            pull.recv()
            return time.perf_counter() - began
        finally:
            daemon.stop()


def rows() -> list[Row]:
    with fresh_daemon(), tempfile.TemporaryDirectory() as scratch:  # That fills the cache.
        folder = Path(scratch)
        seconds = min(first_result(folder / str(n)) for n in range(sized(3, 1)))
        cached = Row("From the launch until a result", f"{seconds:.1f} s")
        return [cached, storm(folder), demo(folder), compile_all(folder)]


if __name__ == "__main__":
    show(rows())
