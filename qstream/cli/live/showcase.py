"""The demo: a daemon on the event loop, and a thread for each simulator that sends to it."""

import asyncio
import itertools
import multiprocessing
import signal
import socket
import threading
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from multiprocessing.process import BaseProcess

from qstream.cli import feeds
from qstream.cli.live.display import follow, run_until_stopped
from qstream.cli.terminal import busy, say
from qstream.config import Config, parse
from qstream.daemon.service import Daemon
from qstream.daemon.warmup import rehearse
from qstream.frame import Frame
from qstream.logs import configure_logs
from qstream.settings import Limits
from qstream.stages.task import Task
from qstream.transports.addresses import split_listen
from qstream.transports.client import Publisher, pace
from sensors.squall import Squalls

_PUBLISHED = {"taps": 16, "mu": 2.5e-4}
_STOP = {"field": "upper", "above": "35 knots", "clear": "30 knots"}
STAGES = {
    "gusts": {"task": "forecast", "streams": "crane", "target": "gust", "horizon": "5s"}
    | {"levels": ["35 knots"], "alarms": {"stop_crane": _STOP}},
    "forecast": {"task": "forecast", "streams": "mast/*"},
    "qlms": {"task": "forecast", "streams": "mast/*", "filter": {"type": "qlms", **_PUBLISHED}},
    "aqlms": {"task": "forecast", "streams": "mast/*", "filter": {"type": "aqlms", **_PUBLISHED}},
    "beamform": {"task": "beamform", "streams": "array", "spacing": 0.5}
    | {"filter": {"type": "qlms", "mu": 1e-6}},
    "incaapa": {"task": "identify", "streams": "network", "filter": "incaapa"},
    "frequency": {"task": "frequency", "streams": "grid"},
}
_EVERY = 0.5


def _simulators() -> list[Iterator[Frame]]:
    """At rates that let one watch each filter learn."""
    wind = feeds.wind(rate=100, probes=2, points=16)
    others = feeds.array(rate=250), wind, feeds.grid(), feeds.network(rate=50)
    return [_crane(), *(pace(feed.frames()) for feed in others)]


def _crane() -> Iterator[Frame]:
    """It begins with its recent past, so that the gust forecast is ready for the next squall."""
    rate, past = 10, 6850
    squalls, start = Squalls(rate), time.time() - past / rate
    yield Frame("crane", {"wind": squalls.read(past)}, 0, start, 1 / rate)
    yield from pace(
        Frame("crane", {"wind": squalls.read(1)}, seq, start + seq / rate, 1 / rate)
        for seq in itertools.count(past)
    )


def run_demo(listen: str, seconds: float | None) -> None:
    """Run for `seconds` from the first sample, or until interrupted."""
    split_listen(listen)
    address, results = _free_addresses()
    config = parse(
        {
            "metrics": {"listen": listen},
            "sources": {"simulators": {"type": "zeromq", "socket": "pull", "bind": address}},
            "stages": STAGES,
            "sinks": {"results": {"type": "zeromq", "bind": results}},
            "state": {"enabled": False},
        }
    )
    configure_logs("plain", "warning")
    with _compiling(config.stages.values()) as compilers:
        run_until_stopped(_present(config, address, results, compilers, seconds))


async def _present(
    config: Config, address: str, results: str, compilers: list[BaseProcess], seconds: float | None
) -> None:
    async with Daemon(config).opened() as daemon:
        with busy("Compiling the filters, which only the first run waits for"):
            while any(compiler.is_alive() for compiler in compilers):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            await daemon.start()
        say(f"Open http://{config.metrics.listen}/ in a browser, or run: qstream watch {results}")
        async with _sending(_simulators(), address):
            await follow(f"http://{config.metrics.listen}/metrics", _EVERY, seconds)


def _free_addresses() -> list[str]:
    anywhere = ("127.0.0.1", 0)
    with socket.create_server(anywhere) as first, socket.create_server(anywhere) as second:
        return [f"tcp://127.0.0.1:{probe.getsockname()[1]}" for probe in (first, second)]


@contextmanager
def _compiling(stages: Iterable[Task]) -> Iterator[list[BaseProcess]]:
    """Fill the cache of kernels on every core, since one process compiles one at a time."""
    # No thread has started yet, so a fork is safe, and it spares each child the imports.
    fork = multiprocessing.get_context("fork")
    compilers: list[BaseProcess] = []
    try:
        for stage in {stage.task: stage for stage in stages}.values():
            compiler = fork.Process(target=_compile, args=(stage,))
            compiler.start()
            compilers.append(compiler)
        yield compilers
    finally:
        for started in compilers:
            started.kill()
            started.join()


def _compile(stage: Task) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback.
    rehearse(stage.task, stage, Limits())


@asynccontextmanager
async def _sending(simulators: list[Iterator[Frame]], address: str) -> AsyncIterator[None]:
    stop = threading.Event()

    def send(feed: Iterator[Frame]) -> None:
        with Publisher(address) as publisher:
            for frame in feed:
                if stop.is_set():
                    return
                publisher.send_frame(frame)

    with ThreadPoolExecutor(len(simulators)) as threads:
        senders = [asyncio.wrap_future(threads.submit(send, feed)) for feed in simulators]
        try:
            yield
        finally:
            stop.set()
            await asyncio.gather(*senders)
