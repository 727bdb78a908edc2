"""The first seconds after an install, with an empty cache.

python -m benchmarks.cold_start
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

from benchmarks.measure import Row, at_most, show
from qstream.cli.live.showcase import STAGES
from qstream.monitoring.readings import read_page
from testbed.live import PULL_AND_PUSH, LiveDaemon, free_port, wait_until
from testbed.readers import STORM, Anemometers, Relay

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
    return at_most("A storm sets a relay, empty cache", "under 5 s", f"{seconds:.1f} s", seconds, 5)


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

    command = [sys.executable, "-m", "qstream", "demo", "--metrics", listen]
    environment, began = os.environ | {"NUMBA_CACHE_DIR": str(folder / "demo")}, time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(shows_all)
            seconds = time.perf_counter() - began
        finally:
            process.send_signal(signal.SIGINT)
    name = "The demo shows error and MSD, empty cache"
    return at_most(name, "under 10 s", f"{seconds:.1f} s", seconds, 10)


def rows() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        return [storm(Path(folder)), demo(Path(folder))]


if __name__ == "__main__":
    show(rows())
