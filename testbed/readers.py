"""The ends of a site for the alarm drill and the tests: anemometers, a relay, a webhook and
a wrong clock."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple, Self

import msgpack
import numpy as np
import zmq

from testbed.load import Socket, connected

CALM, STORM = 4.0, 25.0
INTERVAL = 0.25
"""Between stamped samples."""


class Anemometers:
    """Send `wind`, by stream, to a PULL source. A speed of None is a dead sensor.

    They send 1 Hz samples twenty times faster than life; or, with a `clock`, stamped ones at 4 Hz.
    """

    field = "speed"

    def __init__(
        self, address: str, wind: dict[str, float | None], clock: Callable[[], float] | None = None
    ) -> None:
        self.wind, self.address, self._clock = wind, address, clock
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._send)

    @contextmanager
    def _socket(self) -> Iterator[Socket]:
        with connected(zmq.PUSH, self.address, queue=50_000) as push:
            push.immediate = True  # While no daemon runs, samples are lost.
            yield push

    def _send(self) -> None:
        random, seq = np.random.default_rng(0), 0
        with self._socket() as socket:
            while not self._stop.wait(INTERVAL if self._clock else 0.05):
                place = {"seq": seq, "dt": 1.0}
                if self._clock:
                    place = {"t": self._clock(), "dt": INTERVAL}
                for stream, mean in self.wind.copy().items():
                    if mean is not None:
                        message = place | {"fields": {self.field: mean + 0.2 * random.normal()}}
                        with suppress(zmq.Again):
                            parts = stream.encode(), msgpack.packb(message)
                            socket.send_multipart(parts, zmq.DONTWAIT)
                seq += 1

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()


class GustFeed(Anemometers):
    """Publishes to every source that connects. A gust is past a level from its first sample."""

    field = "gust"

    @contextmanager
    def _socket(self) -> Iterator[Socket]:
        with zmq.Context() as context, context.socket(zmq.PUB) as socket:
            socket.linger = 0
            socket.bind(self.address)
            yield socket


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


class Webhook:
    """`posts` has the time and JSON of each that `answer` took; `gets` the time of each GET."""

    def __init__(
        self, port: int, delay: float = 0.0, answer: Callable[[dict[str, str]], int] = lambda _: 200
    ) -> None:
        self.port, self.delay, self.answer = port, delay, answer
        self.url = f"json://127.0.0.1:{port}/hook/S3CRET"
        self.posts: list[tuple[float, dict[str, str]]] = []
        self.gets: list[float] = []

    def __enter__(self) -> Self:
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                post = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if (status := hook.answer(post)) == 200:
                    hook.posts.append((time.monotonic(), post))
                time.sleep(hook.delay)
                with suppress(OSError):
                    self.send_response(status)
                    self.end_headers()

            def do_GET(self) -> None:
                hook.gets.append(time.monotonic())
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    @property
    def texts(self) -> list[str]:
        return [post["message"] for _, post in self.posts]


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
