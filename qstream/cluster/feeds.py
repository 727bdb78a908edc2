"""Writes a worker's sources to their partitions, in order and once.

A feed that every worker receives is written to the cluster by one of them: leader election.
The standbys buffer its last seconds. A new leader fences the old one, reads the end of each log to
learn what was written, and goes on from there. So even frames with no position are written once.
"""

import asyncio
import functools
import itertools
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from operator import ge, itemgetter
from typing import NamedTuple

from qstream.cluster.connection import retry_request
from qstream.cluster.entries import FrameBundle, Message, payloads
from qstream.cluster.lease import Assignment
from qstream.cluster.log import JetStreamLog
from qstream.cluster.membership import Membership
from qstream.config.placement import Partitioning
from qstream.core.errors import RefusalError
from qstream.core.frame import Frame
from qstream.net.background import until
from qstream.net.link import BATCH_BYTES, Link
from qstream.net.queue import BoundedQueue

_GATHER_SECONDS = 0.005
"""A bundle costs more than a frame, so a busy partition is left to gather a few."""

_OVERLAP_SECONDS = 1.0
"""How far a leader's writing may lag its heartbeats, and a takeover still lose nothing."""
_SKEW_SECONDS = 0.25
"""How much later a standby may receive a message than the leader stores it."""
_LAST_SERIAL = 2**62
"""After a bundle with this number, a partition takes all of that writer's for repeats."""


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


class Timed(NamedTuple):
    time: float
    """On this worker's monotonic clock."""
    message: Message


def count_written(held: Sequence[Timed], written: Sequence[Timed]) -> int:
    """How many of one stream's buffered messages are in the log: the overlap of the two.

    Where readings repeat, several overlaps fit, and the times choose among them.
    """
    if not written:
        return 0
    ours, theirs = ([each.message for each in side] for side in (held, written))
    likely, most = (
        sum(each.time <= written[-1].time + skew for each in held) for skew in (0, _SKEW_SECONDS)
    )
    for count in sorted(range(1, most + 1), key=lambda count: abs(count - likely)):
        if all(ours[count - n] == theirs[-n] for n in range(1, min(count, len(theirs)) + 1)):
            return count
    return 0


class SharedFeed:
    def __init__(self, name: str, link: Link) -> None:
        self.link, self.term = link, 0
        """Positive while this worker leads, and higher with each change of leader."""
        self._name, self._lock = name, asyncio.Lock()
        self._held = BoundedQueue[Timed](Link(link.name, link.limits))
        self._latest_term = self._lapses = 0
        self._predecessor: str | None = None
        self._covered = 0.0
        """When another leader was last heard."""

    async def take(
        self, frames: list[Frame], members: Membership[Assignment], writer: FrameWriter
    ) -> None:
        now = time.monotonic()
        for message in writer.encode(frames):
            self._held.put(Timed(now, message), len(message[1]))
        await self.flush(members, writer)
        await self._held.wait_for_room()

    async def flush(self, members: Membership[Assignment], writer: FrameWriter) -> None:
        """Write what is buffered, or as a standby drop what the leader has written."""
        async with self._lock:
            if not members.is_current:
                return
            self._elect(members)
            held = self._held
            if not self.term:
                while held and held.first.time < self._covered - _OVERLAP_SECONDS:
                    held.pop()
                return
            pending = held.take(float("inf"))
            if self._predecessor:
                pending = await _take_over(self._predecessor, pending, writer)
                self._predecessor = None
            name = self._writer_name(members.name, self.term)
            await writer.write((each.message for each in pending), name)

    def _writer_name(self, worker: str, term: int) -> str:
        return f"{worker} {self._name} {term}"

    def _elect(self, members: Membership[Assignment]) -> None:
        """The highest term leads, and among standbys the highest name."""
        lapsed, self._lapses = self._lapses != members.lapses, members.lapses
        candidates = [
            (peer.payload.feeds[self._name], name, peer.time)
            for name, peer in members.peers.items()
            if self._name in peer.payload.feeds
        ]
        if self.link.connected or not candidates:
            candidates.append((self.term, members.name, 0.0))
        term, name, heard = max(candidates)
        self._latest_term = max(self._latest_term, term, self.term)
        if name == members.name:
            if lapsed or not self.term:  # While its lease was out, it may have been fenced.
                self.term = self._latest_term + 1
        else:
            self.term = 0
            if term:
                self._covered, self._predecessor = heard, self._writer_name(name, term)


async def _take_over(predecessor: str, held: list[Timed], writer: FrameWriter) -> list[Timed]:
    """Fence the last leader, and give the buffered messages that it did not write."""
    since = (held[0].time if held else time.monotonic()) - _SKEW_SECONDS
    reads = (functools.partial(_fence, log, predecessor, since) for log in writer.logs)
    tails = await asyncio.gather(*(retry_request("take a feed over", read) for read in reads))
    ours, theirs = defaultdict[str, list[Timed]](list), defaultdict[str, list[Timed]](list)
    for side, messages in ((ours, held), *((theirs, tail) for tail in tails)):
        for each in messages:
            side[each.message[0]].append(each)
    rest = (own[count_written(own, theirs[stream]) :] for stream, own in ours.items())
    return sorted((each for own in rest for each in own), key=lambda each: each.time)


async def _fence(log: JetStreamLog, writer: str, since: float) -> list[Timed]:
    """Shut a writer out of a log, and give what it wrote there lately."""
    end = await log.append(FrameBundle(writer, _LAST_SERIAL, []).encode())
    now = time.monotonic()
    offset = (await log.time_of(end) or 0.0) - now  # From this worker's clock to the server's.
    written, position, last = [], 0, 0
    async with log.reading_since(since + offset) as reader:
        while position < end:
            for entry in await reader.read(1.0):
                position = entry.position
                with suppress(RefusalError):
                    name, serial, messages = FrameBundle.decode(entry.data)
                    if name == writer and serial > last:
                        last = serial
                        written += [Timed(entry.time - offset, each) for each in messages]
    return written
