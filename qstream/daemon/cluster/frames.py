"""Writes the frames of this worker's sources to their partitions, in order and once."""

import asyncio
import functools
import itertools
import secrets
from collections.abc import Iterable, Iterator
from operator import ge, itemgetter

from qstream.daemon.cluster.entries import FrameBundle, Message, payloads
from qstream.errors import RefusalError
from qstream.frame import Frame
from qstream.transports.link import BATCH_BYTES, Link
from qstream.transports.nats.connection import retry_request
from qstream.transports.nats.log import JetStreamLog
from qstream.transports.nats.placement import Partitioning
from qstream.transports.queue import BoundedQueue
from qstream.transports.tasks import until

_GATHER_SECONDS = 0.005
"""A bundle costs more than a frame, so a busy partition is left to gather a few."""


class FrameWriter:
    """Keeps frames until NATS confirms them. Past `limits.queue_bytes`, the sources wait."""

    def __init__(self, logs: list[JetStreamLog], partitioning: Partitioning, link: Link) -> None:
        self.logs, self.partitioning = logs, partitioning
        self.unconfirmed = 0
        self._link, self._name = link, secrets.token_hex(8)
        self._queues = [BoundedQueue[tuple[str, Message]](link) for _ in logs]
        self._written, self._stored = [0] * len(logs), [0] * len(logs)

    def encode(self, frames: list[Frame]) -> Iterator[Message]:
        for frame in filter(len, frames):
            try:
                yield from [(frame.stream, payload) for payload in payloads(frame)]
            except RefusalError as refusal:
                self._link.reject(refusal, frame.stream)

    async def write(self, messages: Iterable[Message], writer: str | None = None) -> None:
        for stream, payload in messages:
            item = writer or self._name, (stream, payload)
            partition = self.partitioning.of(stream)
            self._queues[partition].put(item, 4 * len(stream) + len(payload))
            self.unconfirmed += 1
            self._written[partition] += 1
        await self._queues[0].wait_for_room()

    async def confirm(self) -> None:
        """Wait until NATS has all that was written before, whatever is written meanwhile."""
        written = self._written.copy()
        await until(lambda: all(map(ge, self._stored, written)))

    async def drain(self) -> None:
        await until(lambda: not self.unconfirmed)

    async def run(self) -> None:
        await asyncio.gather(*map(self._send, range(len(self.logs))))

    async def _send(self, partition: int) -> None:
        """One bundle at a time, since a second could overtake a first that was lost."""
        queue, log, serials = self._queues[partition], self.logs[partition], itertools.count(1)
        while True:
            await queue.wait()
            for writer, items in itertools.groupby(queue.take(), itemgetter(0)):
                bundle = FrameBundle(writer, next(serials), [message for _, message in items])
                await retry_request("store frames", functools.partial(log.append, bundle.encode()))
                self.unconfirmed -= len(bundle.messages)
                self._stored[partition] += len(bundle.messages)
            if sum(size for _, size in itertools.islice(queue, 256)) < BATCH_BYTES // 8:
                await asyncio.sleep(_GATHER_SECONDS)
