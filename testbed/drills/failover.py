"""Three workers and 200 streams go through a kill, a pause, a join, a server's death and a stop.

python -m testbed.drills.failover [--short] [--servers 3]

It exits with 0 if every result is on NATS once, equal to the bit to a single process's, and each
takeover took under 5 s. A lone server is killed and started again; one of three stays dead.
"""

import argparse
import asyncio
import itertools
import logging
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import zmq

from qstream import Frame
from qstream.config import load
from qstream.core.settings import Limits
from qstream.formats import message
from qstream.net.zeromq import Socket, write_parts
from testbed import fleet
from testbed.live import LiveDaemon
from testbed.load import connected, gusty_wind

STREAMS, PARTITIONS, DT = 200, 16, 0.05
TAKEOVER_SECONDS, LEASE = 5.0, 2.0
WORKER = """
[cluster]
servers = {servers}

[sources.in]
type = "zeromq"
socket = "pull"
bind = "$source"

[stages.ahead]
task = "forecast"
streams = "mast/*"
alarms.windy = {{ field = "forecast", above = 3.5, stale = "1h" }}

[stages.sites]
task = "forecast"
ring = ["mast/0", "mast/1", "mast/2"]
wait = "1h"
"""


class Outcome(NamedTuple):
    results: int
    wrong: int
    """Results that are missing, repeated, out of order or different."""
    outages: dict[str, float]
    """From each event until every stream had a result for a sample taken after it."""

    @property
    def longest_takeover(self) -> float:
        """The outage of the server is the time without one, and no takeover."""
        return max(seconds for event, seconds in self.outages.items() if event != "server")


class Sensors:
    """Half go through the first worker's source, and half straight to NATS."""

    def __init__(self, rows: int) -> None:
        self.sent: list[Frame] = []
        self.ending = False
        self._rows = rows

    async def run(self, push: Socket, cluster: fleet.Outside) -> None:
        start = time.time()
        for frames in self._rounds(start):
            await asyncio.sleep(frames[0].times()[-1] - time.time())
            for frame in frames[::2]:
                push.send_multipart(write_parts(frame))
            await asyncio.gather(*map(cluster.send, frames[1::2]))
            self.sent += frames
            if self.ending:
                return

    def _rounds(self, start: float) -> Iterator[list[Frame]]:
        winds = [gusty_wind(400 * self._rows, seed) for seed in range(STREAMS)]
        for seq in itertools.count(0, self._rows):
            rows = slice(first := seq % len(winds[0]), first + self._rows)
            yield [
                Frame(f"mast/{number}", {"wind": wind[rows]}, seq, start + seq * DT, DT)
                for number, wind in enumerate(winds)
            ]


async def disturb(
    workers: list[LiveDaemon], servers: list[fleet.Server], calm: float
) -> dict[str, float]:
    """Bring on each event once the cluster has got over the last, and give its time."""
    gateway, killed, paused, joiner = workers
    times = {}

    async def settle(*alive: LiveDaemon) -> None:
        async with asyncio.timeout(120):
            while not await asyncio.to_thread(is_well, alive):  # noqa: ASYNC110
                await asyncio.sleep(0.5)
        await asyncio.sleep(calm)

    def is_well(alive: tuple[LiveDaemon, ...]) -> bool:
        late = {"qstream_partition_lag_seconds": 1.0, "qstream_source_queued_bytes": 1e5}
        samples = (sample for worker in alive for sample in worker.samples())
        keeping_up = all(each.value <= late[each.name] for each in samples if each.name in late)
        return keeping_up and fleet.is_balanced(alive, PARTITIONS)

    await settle(gateway, killed, paused)
    times["kill -9"] = time.time()
    killed.stop(signal.SIGKILL)
    await settle(gateway, paused)

    times["pause"] = time.time()
    paused.process.suspend()
    await settle(gateway)
    paused.process.resume()
    times["wake"] = time.time()
    await settle(gateway, paused)

    await asyncio.to_thread(joiner.start)
    times["join"] = time.time()
    await settle(gateway, paused, joiner)

    times["server"] = time.time()
    servers[0].kill()
    await asyncio.sleep(1.5 * LEASE)
    if len(servers) == 1:
        await asyncio.to_thread(servers[0].start)
    await asyncio.sleep(LEASE if len(servers) == 1 else 10 * LEASE)
    await settle(gateway, paused, joiner)

    times["stop"] = time.time()
    await asyncio.to_thread(paused.stop)
    await settle(gateway, joiner)
    return times


async def run(folder: Path, *, short: bool, server_count: int = 1) -> Outcome:
    with ExitStack() as stack:
        servers = [stack.enter_context(each) for each in fleet.servers(folder, server_count)]
        toml = WORKER.format(servers=[server.url for server in servers])
        workers = [LiveDaemon(folder / f"worker{number}", toml) for number in range(4)]
        for worker in workers[:3]:
            stack.enter_context(worker)
        stack.callback(lambda: hasattr(workers[3], "process") and workers[3].__exit__())
        push = stack.enter_context(connected(zmq.PUSH, workers[0].source, queue=0))
        config, sensors = load(workers[0].path), Sensors(rows=20 if short else 4)

        async with fleet.outside(config) as cluster:
            sensing = asyncio.create_task(sensors.run(push, cluster))
            try:
                times = await disturb(workers, servers, calm=0.5 if short else 10.0)
                await asyncio.sleep(1.0)
            finally:
                sensors.ending = True
            await sensing
            expected = await asyncio.to_thread(fleet.alone, config, sensors.sent)
            deadline, wrong = time.monotonic() + 60, -1
            while wrong and time.monotonic() < deadline:
                await asyncio.sleep(2.0)
                stored = await cluster.results()
                wrong = _count_wrong(stored, expected)
        # A replay from the very start would hide a lost checkpoint.
        assert not any("relearns" in worker.log for worker in workers)

    return Outcome(sum(map(len, expected.values())), wrong, _outages(stored, times))


def _count_wrong(stored: dict[str, list[fleet.Stored]], expected: dict[str, list[bytes]]) -> int:
    wrong = 0
    for name in expected.keys() | stored.keys():
        sides = [each.payload for each in stored.get(name, ())], expected.get(name, [])
        compared = map(_changes, sides) if "/alarms/" in name else sides
        wrong += sum(a != b for a, b in itertools.zip_longest(*compared))
    return wrong


def _changes(payloads: list[bytes]) -> Iterator[tuple[object, ...]]:
    """An alarm's events, without the repeats and times of expiry, which follow the clock."""
    for frame in (message.decode("", payload, Limits()) for payload in payloads):
        if not frame.fields["repeat"][0]:
            columns = frame.times(), frame.fields["state"], frame.fields["value"]
            yield frame.seq, *(each.tobytes() for each in columns)


def _outages(stored: dict[str, list[fleet.Stored]], times: dict[str, float]) -> dict[str, float]:
    worst, limits = dict.fromkeys(times, 0.0), Limits()
    for number in range(STREAMS):
        results = stored.get(f"ahead/mast/{number}", [])
        taken = [message.decode("", each.payload, limits).times()[-1] for each in results]
        for event, moment in times.items():
            after = (each.time for each, t in zip(results, taken, strict=True) if t > moment)
            worst[event] = max(worst[event], next(after, float("inf")) - moment)
    return worst


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true")
    parser.add_argument("--servers", type=int, choices=(1, 3), default=1)
    parser.add_argument("--keep", type=Path, help="a new folder, for the logs")
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # The producer's retries are part of the plan.
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        outcome = asyncio.run(run(folder, short=options.short, server_count=options.servers))
    print(f"{outcome.wrong} of {outcome.results} results are missing, repeated or different")
    for event, seconds in outcome.outages.items():
        print(f"Fresh results {seconds:.2f} s after: {event}")
    sys.exit(outcome.wrong > 0 or outcome.longest_takeover > TAKEOVER_SECONDS)
