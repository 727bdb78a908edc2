"""Kill a busy daemon at random moments, and see what it starts from.

python -m testbed.drills.crash [KILLS]
"""

import random
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import zmq

from qstream import Frame
from qstream.daemon.store import Store
from qstream.transports.zeromq import write_parts
from testbed.live import FORECAST, PULL_AND_PUSH, LiveDaemon, wait_until
from testbed.load import connected, gusty_wind, waiting

INTERVAL, STREAMS = 0.5, 20


def feed(daemon: LiveDaemon, seconds: float) -> None:
    wind, end = gusty_wind(16), time.time() + seconds
    with connected(zmq.PUSH, daemon.source) as push, connected(zmq.PULL, daemon.sink) as pull:
        while time.time() < end:
            for stream in range(STREAMS):
                push.send_multipart(write_parts(Frame(f"mast/{stream}", {"wind": wind})))
            sum(1 for _ in waiting(pull))
            time.sleep(0.005)


def saved_counters(folder: Path) -> list[dict[str, Any]]:
    with Store(folder) as store:
        saved = [store.load(key) for key in store.find()]
    if store.counts.damaged:
        raise AssertionError(f"{store.counts.damaged} checkpoints or files are damaged")
    return [member["counters"] for each in saved if each for member in each["members"].values()]


def checkpoint_ages(folder: Path, kills: int) -> list[float]:
    """The seconds of work that each kill cost. Raises if a start missed a checkpoint."""
    daemon = LiveDaemon(folder, f"{PULL_AND_PUSH}{FORECAST}[state]\ninterval = {INTERVAL}")
    moments, ages, saved_samples = random.Random(0), [], 0
    for kill in range(kills + 1):
        with daemon:
            wait_until(lambda n=saved_samples: daemon.total("received_samples_total") == n)
            began = time.time()
            if kill == kills:
                break
            while not kill and len(saved_counters(daemon.state)) < STREAMS:
                feed(daemon, INTERVAL)
            feed(daemon, moments.uniform(0, 3) * INTERVAL)
            killed = time.time()
            daemon.stop(signal.SIGKILL)
        counters = saved_counters(daemon.state)
        if len(counters) != STREAMS or "damaged" in daemon.log:
            raise AssertionError(f"kill {kill} left {len(counters)} checkpoints:\n{daemon.log}")
        saved_samples = sum(each["received"] for each in counters)
        ages.append(killed - max(min(each["last_seen"] for each in counters), began))
    return ages


if __name__ == "__main__":
    kills = int(sys.argv[1]) if sys.argv[1:] else 100
    with tempfile.TemporaryDirectory() as folder:
        oldest = max(checkpoint_ages(Path(folder), kills))
    print(f"{kills} kills, every start from sound checkpoints")
    print(f"oldest checkpoint: {oldest:.2f} s, with an interval of {INTERVAL} s")
    sys.exit(oldest > INTERVAL)
