"""The demo: a daemon on the event loop, and a thread for each simulator that sends to it."""

import asyncio
import itertools
import socket
import threading
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager

from qstream.cli import feeds
from qstream.cli.live.table import follow, run_until_stopped
from qstream.cli.terminal import say
from qstream.client import Publisher, pace
from qstream.config import parse
from qstream.core.frame import Frame
from qstream.core.logs import configure_logs
from qstream.daemon.service import Daemon
from qstream.net.addresses import split_listen
from qstream.net.link import Link
from sensors.squall import Squalls

_ON_STEPS = {"increments": True, "taps": 4, "mu": 4e-3}
"""Short and quick, so that the weights settle while one watches."""
_STOP = {"field": "upper", "above": "35 knots", "clear": "30 knots"}
STAGES = {
    "gusts": {"task": "forecast", "streams": "crane", "target": "gust", "horizon": "5s"}
    | {"levels": ["35 knots"], "alarms": {"stop_crane": _STOP}},
    "forecast": {"task": "forecast", "streams": "mast/*"},
    "qlms": {"task": "forecast", "streams": "mast/*", "filter": {"type": "qlms", **_ON_STEPS}},
    "aqlms": {"task": "forecast", "streams": "mast/*", "filter": {"type": "aqlms", **_ON_STEPS}},
    "beamform": {"task": "beamform", "streams": "array", "spacing": 0.5}
    | {"filter": {"type": "qlms", "mu": 1e-6}},
    "incaapa": {"task": "identify", "streams": "network", "filter": "incaapa"},
    "frequency": {"task": "frequency", "streams": "grid"},
}
_EVERY = 0.5
_MOST_UNREAD = 8
"""Frames that a simulator may be ahead. Plain Python may not keep up, and a stop must be quick."""


def _simulators() -> dict[str, Iterator[Frame]]:
    """At rates that let one watch each filter learn."""
    wind = feeds.wind(rate=100, probes=2, points=16)
    others = {"array": feeds.array(rate=250), "masts": wind, "grid": feeds.grid(disturbed=True)}
    others["network"] = feeds.network(rate=50)
    return {"crane": _crane()} | {name: pace(feed.frames()) for name, feed in others.items()}


def _crane() -> Iterator[Frame]:
    """It begins with its recent past, so that the gust forecast is ready for the next squall."""
    rate, past = 10, 6850
    squalls, start = Squalls(rate), time.time() - past / rate
    whole = Frame("crane", {"wind": squalls.read(past)}, 0, start, 1 / rate)
    yield from (whole.cut(seq, seq + 5 * rate) for seq in range(0, past, 5 * rate))
    yield from pace(
        Frame("crane", {"wind": squalls.read(1)}, seq, start + seq / rate, 1 / rate)
        for seq in itertools.count(past)
    )


def run_demo(listen: str, seconds: float | None) -> None:
    """Run for `seconds` from the first sample, or until interrupted."""
    split_listen(listen)
    simulators = _simulators()
    results, *others = _free_addresses(1 + len(simulators))
    addresses = dict(zip(simulators, others, strict=True))
    config = parse(
        {
            "metrics": {"listen": listen},
            "sources": {
                name: {"type": "zeromq", "socket": "pull", "bind": address}
                for name, address in addresses.items()
            },
            "stages": STAGES,
            "sinks": {"results": {"type": "zeromq", "bind": results}},
            "state": {"enabled": False},
        }
    )
    configure_logs("plain", "warning")

    async def present() -> None:
        async with Daemon(config).opened() as daemon:
            await daemon.start()
            if daemon.status.compiling:
                say("Compiling the filters. Until that is done they run slowly, as plain Python")
            say("The stages qlms and aqlms run the published filters on the wind's increments")
            say(f"Open http://{listen}/ in a browser, or run: qstream watch {results}")
            async with _sending(simulators, addresses, daemon.status.sources):
                await follow(f"http://{listen}/metrics", _EVERY, seconds)

    run_until_stopped(present())


def _free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"tcp://127.0.0.1:{probe.getsockname()[1]}" for probe in probes]


@asynccontextmanager
async def _sending(
    simulators: dict[str, Iterator[Frame]], addresses: dict[str, str], sources: dict[str, Link]
) -> AsyncIterator[None]:
    stop = threading.Event()

    def send(name: str) -> None:
        with Publisher(addresses[name]) as publisher:
            for sent, frame in enumerate(simulators[name]):
                while sent > sources[name].messages + _MOST_UNREAD and not stop.is_set():
                    time.sleep(feeds.FRAME_SECONDS)
                if stop.is_set():
                    return
                publisher.send_frame(frame)

    with ThreadPoolExecutor(len(simulators)) as threads:
        senders = [asyncio.wrap_future(threads.submit(send, name)) for name in simulators]
        try:
            yield
        finally:
            stop.set()
            await asyncio.gather(*senders)
