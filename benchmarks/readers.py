"""The ends of a site for the alarm drill and the tests: anemometers, a relay and a wrong clock."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import msgpack
import numpy as np
import zmq

from benchmarks.load import connected

CALM, STORM = 4.0, 25.0


class Anemometers:
    """Send `wind`, by stream, to a PULL source. A speed of None is a dead sensor.

    They send 1 Hz samples twenty times faster than life; or, with a `clock`, stamped ones at 4 Hz.
    """

    def __init__(
        self, address: str, wind: dict[str, float | None], clock: Callable[[], float] | None = None
    ) -> None:
        self.wind, self._address, self._clock = wind, address, clock
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._send)

    def _send(self) -> None:
        random, seq = np.random.default_rng(0), 0
        with connected(zmq.PUSH, self._address, queue=50_000) as push:
            push.immediate = True  # While no daemon runs, samples are lost.
            while not self._stop.wait(0.25 if self._clock else 0.05):
                place = {"t": self._clock(), "dt": 0.25} if self._clock else {"seq": seq, "dt": 1}
                for stream, mean in self.wind.copy().items():
                    if mean is not None:
                        message = place | {"fields": {"speed": mean + 0.2 * random.normal()}}
                        with suppress(zmq.Again):
                            parts = stream.encode(), msgpack.packb(message)
                            push.send_multipart(parts, zmq.DONTWAIT)
                seq += 1

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()


class Run(NamedTuple):
    time: float
    stream: str
    alarm: str
    status: str
    worst: str


class Relay:
    """A script for a `command` sink that notes each run, and then does what `after` says."""

    def __init__(self, path: Path, after: str = "") -> None:
        self.path, self._log = path, path.with_suffix(".log")
        values = "$(date +%s.%N)|$QSTREAM_STREAM|$QSTREAM_ALARM|$QSTREAM_STATUS|$QSTREAM_WORST"
        path.write_text(f'#!/bin/sh\necho "{values}" >> "{self._log}"\n{after}\n')
        path.chmod(0o755)
        self._log.touch()

    @property
    def runs(self) -> list[Run]:
        rows = (line.split("|") for line in self._log.read_text().split("\n")[:-1])
        return [Run(float(moment), *rest) for moment, *rest in rows]

    def status(self, stream: str | None = None) -> str | None:
        """That of the last run, for one stream or for any."""
        return next((run.status for run in self.runs[::-1] if stream in (None, run.stream)), None)


class WrongClock:
    """Unix time for Python processes that have its `environment`, which can be set as they run."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self._file = folder / "offset"
        self.set(0.0)
        (folder / "sitecustomize.py").write_text(
            "import time\nreal = time.time\n"
            f"time.time = lambda: real() + float(open({str(self._file)!r}).read())\n"
        )
        self.environment = {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}

    def set(self, offset: float) -> None:
        self.offset = offset
        (partial := self._file.with_suffix(".new")).write_text(str(offset))
        partial.replace(self._file)

    def time(self) -> float:
        return time.time() + self.offset
