"""Kill a busy daemon at random moments, and see what it starts from.

python -m testbed.drills.crash [KILLS]
"""

import random
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import zmq

from qstream import Frame
from qstream.daemon.store import Store
from qstream.net.zeromq import write_parts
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


class Kill(NamedTuple):
    """What a `kill -9` left, and what the next start made of it."""

    checkpoints: int
    damaged: int
    saved_samples: int
    resumed_samples: float
    age: float
    """The seconds of work that it cost."""

    @property
    def is_sound(self) -> bool:
        is_whole = self.checkpoints == STREAMS and not self.damaged
        return is_whole and self.resumed_samples == self.saved_samples


def saved_counters(folder: Path) -> tuple[list[dict[str, Any]], int]:
    """Those of each checkpoint, and the count of checkpoints or files that are damaged."""
    with Store(folder) as store:
        saved = list(filter(None, map(store.load, store.find())))
    members = (member for each in saved for member in each["members"].values())
    return [member["counters"] for member in members], store.counts.damaged


def drill(folder: Path, kills: int) -> list[Kill]:
    toml, moments = f"{PULL_AND_PUSH}{FORECAST}[state]\ninterval = {INTERVAL}", random.Random(0)
    with LiveDaemon(folder, toml) as daemon:
        while len(saved_counters(daemon.state)[0]) < STREAMS:
            feed(daemon, INTERVAL)
        return [_kill(daemon, moments.uniform(0, 3) * INTERVAL) for _ in range(kills)]


def _kill(daemon: LiveDaemon, after: float) -> Kill:
    began = time.time()
    feed(daemon, after)
    killed = time.time()
    daemon.stop(signal.SIGKILL)
    counters, damaged = saved_counters(daemon.state)
    saved = sum(each["received"] for each in counters)
    oldest = min((each["last_seen"] for each in counters), default=began)
    daemon.start()
    with suppress(TimeoutError):
        wait_until(lambda: daemon.total("received_samples_total") == saved)
    resumed = daemon.total("received_samples_total")
    return Kill(len(counters), damaged, saved, resumed, killed - max(oldest, began))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        outcome = drill(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 100)
    sound, age = sum(each.is_sound for each in outcome), max(each.age for each in outcome)
    print(f"after {sound} of {len(outcome)} kills, it resumed every stream from a sound checkpoint")
    print(f"oldest checkpoint: {age:.2f} s, with an interval of {INTERVAL} s")
    sys.exit(sound < len(outcome) or age > INTERVAL)
