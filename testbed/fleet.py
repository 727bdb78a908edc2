"""Real NATS servers on loopback, and what the cluster's benchmarks and tests do with them."""

import asyncio
import shutil
import signal
import socket
import subprocess
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import unquote

import psutil

from qstream import Frame
from qstream.cluster.connection import connected, retry_request
from qstream.cluster.layout import PartitionLogs, logs_of
from qstream.cluster.log import JetStreamLog, subject_token
from qstream.config import Config
from qstream.config.placement import Partitioning
from qstream.engine.router import Router
from qstream.formats import message
from testbed.live import LiveDaemon, free_port, wait_until


class Server:
    """The `nats-server` that is first on the path."""

    def __init__(self, folder: Path, *lines: str) -> None:
        self.port, self.folder = free_port(), folder
        self.url = f"nats://127.0.0.1:{self.port}"
        folder.mkdir(parents=True)
        own = f"listen: 127.0.0.1:{self.port}", f"server_name: s{self.port}"
        store = f'jetstream {{ store_dir: "{folder / "store"}" }}'
        (folder / "nats.conf").write_text("\n".join((*own, store, *lines)))

    def start(self) -> Self:
        program = shutil.which("nats-server") or "/usr/sbin/nats-server"
        command = [program, "-c", self.folder / "nats.conf", "-l", self.folder / "nats.log"]
        self.process = psutil.Popen(command, stdin=subprocess.DEVNULL)
        wait_until(self._is_listening)
        return self

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self, how: signal.Signals = signal.SIGKILL) -> None:
        if self.process.poll() is None:
            self.process.send_signal(how)
            self.process.wait()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()


def servers(folder: Path, count: int) -> list[Server]:
    """One server, or a cluster of them."""
    if count == 1:
        return [Server(folder / "nats")]
    ports = [free_port() for _ in range(count)]
    routes = [f"nats://127.0.0.1:{port}" for port in ports]
    return [
        Server(
            folder / f"nats{port}",
            f"cluster {{ name: fleet, listen: 127.0.0.1:{port}, routes: {routes} }}",
        )
        for port in ports
    ]


def owned(worker: LiveDaemon) -> set[int]:
    """The partitions that a worker has restored."""
    marks = (each for each in worker.samples() if each.name == "qstream_partition_owned")
    return {int(mark.labels["partition"]) for mark in marks if mark.value}


def is_balanced(workers: Iterable[LiveDaemon], partitions: int) -> bool:
    shares = list(map(owned, workers))
    sizes = list(map(len, shares))
    once = sum(sizes) == len(set().union(*shares)) == partitions
    return once and max(sizes) - min(sizes) <= 1


class Stored(NamedTuple):
    payload: bytes
    time: float


class Outside:
    """A producer that publishes straight to NATS, and a reader of the results there."""

    def __init__(self, logs: list[PartitionLogs], partitioning: Partitioning) -> None:
        self.logs, self.partitioning = logs, partitioning

    async def send(self, frame: Frame) -> None:
        log = self.logs[self.partitioning.of(frame.stream)].frames
        subject, payload = f"{log.subject}.{subject_token(frame.stream)}", message.encode(frame)
        await retry_request("send", lambda: log.append(payload, subject))

    async def count(self) -> int:
        """Results stored so far."""
        return sum([(await retry_request("count", logs.results.last))[0] for logs in self.logs])

    async def wait_for(self, results: int) -> None:
        async with asyncio.timeout(60):
            while await self.count() < results:  # noqa: ASYNC110
                await asyncio.sleep(0.05)

    async def results(self) -> dict[str, list[Stored]]:
        found: dict[str, list[Stored]] = defaultdict(list)
        for logs in self.logs:
            await _read_into(found, logs.results)
        return dict(found)


async def _read_into(found: dict[str, list[Stored]], log: JetStreamLog) -> None:
    position, (end, _) = 0, await retry_request("count", log.last)

    async def read() -> None:
        nonlocal position
        async with log.reading(position) as reader:
            while position < end:
                for subject, payload, at, time, _ in await reader.read(1.0):
                    found[unquote(subject.rpartition(".")[2])].append(Stored(payload, time))
                    position = at

    await retry_request("read", read)


@asynccontextmanager
async def outside(config: Config) -> AsyncIterator[Outside]:
    assert config.cluster
    async with connected(config.cluster) as client:
        partitioning = Partitioning(config.stages, config.cluster.partitions)
        yield Outside(logs_of(client, config.cluster), partitioning)


def alone(config: Config, frames: Iterable[Frame]) -> dict[str, list[bytes]]:
    """The messages that a single process would send."""
    expected = defaultdict(list)
    for _, result in Router(config.stages, config.limits).process(frames, 0.0).by_origin():
        expected[result.stream].append(message.encode(result))
    return dict(expected)
