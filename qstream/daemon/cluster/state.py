"""A partition's pipeline as a function of its log: no clock, no I/O, and no trace of batching."""

import logging
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias
from urllib.parse import unquote_to_bytes

from qstream.config import Config
from qstream.daemon.cluster.entries import FrameBundle
from qstream.daemon.engine import TICK_SECONDS
from qstream.errors import RefusalError
from qstream.formats import message
from qstream.frame import Frame
from qstream.monitoring.status import Clustering
from qstream.pipeline.group import Key, Snapshot
from qstream.pipeline.router import Pipeline
from qstream.transports.nats.connection import MESSAGE_BYTES
from qstream.transports.nats.log import LogEntry
from qstream.transports.nats.placement import Partitioning

log = logging.getLogger(__name__)

SWEEP_SECONDS = 10.0
_SLICE = 256
"""Long frames are cut at fixed places, since a cut made by the clock could not be replayed."""
_WRITERS_REMEMBERED = 4096


class ResultId(NamedTuple):
    """A place in a partition's results. Time leads, so marks rise even if a server loses data."""

    clock: float
    position: int
    serial: int
    """Counts the messages that came of one entry."""


Step: TypeAlias = tuple[ResultId, list[Frame]]


class PartitionState:
    def __init__(self, number: int, partitions: int, config: Config, counts: Clustering) -> None:
        self._number, self._partitions, self._counts = number, partitions, counts
        self.position = 0
        self.clock = self._now = 0.0
        """The latest time of any entry so far."""
        self._writers: dict[str, int] = {}
        self._parked: dict[Key, Snapshot] = {}
        """Groups that were idle. They no longer count towards `limits.streams`."""
        self.pipeline = Pipeline({}, recall=lambda key: self._parked.pop(key, None))
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._partitioning = Partitioning(config.stages.values(), self._partitions)
        self._bundle_limits = config.limits.model_copy(update={"message_bytes": MESSAGE_BYTES})
        self.pipeline.configure(config.stages, config.limits, self._now)
        self._forget_strays()

    def _forget_strays(self) -> None:
        """A change to a ring can move a stream to another partition, where it starts afresh."""
        pipeline, partition_of = self.pipeline, self._partitioning.of
        for key, group in list(pipeline.groups.items()):
            if partition_of(group.streams[0]) != self._number:
                log.warning("stage %r starts afresh on %r, which has changed partition", *key)
                pipeline.evict(key)
        for key, reports in list(pipeline.dormant.items()):
            if partition_of(reports[0].stream) != self._number:
                del pipeline.dormant[key]

    def apply(self, entry: LogEntry) -> Iterator[Step]:
        """The results of the next entry, in steps that are each short."""
        if entry.position <= self.position and entry.time <= self.clock:
            return  # A server that lags its peers starts a reader early.
        self._account_for_gap(entry.position)
        before, now = self._now, entry.time
        self.position, self._now, self.clock = entry.position, now, max(self.clock, now)
        mark, pipeline = ResultId(self.clock, self.position, 0), self.pipeline
        for frame in self._frames(entry):
            if len(frame) <= _SLICE or not frame.can_be_cut:
                yield mark, pipeline.process((frame,), now)
                continue
            for start in range(0, len(frame), _SLICE):
                yield mark, pipeline.process((frame.cut(start, start + _SLICE),), now)
        if now // TICK_SECONDS != before // TICK_SECONDS:
            yield mark, pipeline.tick(now)
        if now // SWEEP_SECONDS != before // SWEEP_SECONDS:
            self._park_idle(now)

    def _account_for_gap(self, position: int) -> None:
        if (missing := position - self.position - 1) > 0:
            self._counts.discarded += missing
            log.error(
                "retention discarded %d unread messages of partition %d", missing, self._number
            )
        elif missing < 0:
            log.error("NATS has lost messages of partition %d that it had confirmed", self._number)

    def _frames(self, entry: LogEntry) -> Iterator[Frame]:
        link, limits = self._counts.link, self.pipeline.limits
        name = ".".join(entry.subject.split(".")[3:])
        try:
            if name:
                messages = [(message.stream_name(unquote_to_bytes(name), limits), entry.data)]
            else:
                messages, limits = self._unbundle(entry.data), self._bundle_limits
        except RefusalError as refusal:
            link.messages += 1
            link.reject(refusal, entry.subject)
            return
        for stream, payload in messages:
            link.messages += 1
            try:
                if (proper := self._partitioning.of(stream)) != self._number:
                    raise RefusalError("partition", f"it belongs in {proper}, not {self._number}")
                yield message.decode(stream, payload, limits)
            except RefusalError as refusal:
                link.reject(refusal, stream)

    def _unbundle(self, data: bytes) -> list[tuple[str, bytes]]:
        if not data:
            return []
        writer, serial, messages = FrameBundle.decode(data)
        last = self._writers.pop(writer, 0)
        self._writers[writer] = max(last, serial)
        if len(self._writers) > _WRITERS_REMEMBERED:
            del self._writers[next(iter(self._writers))]
        return messages if serial > last else []

    def _park_idle(self, now: float) -> None:
        pipeline = self.pipeline
        for key, group in list(pipeline.groups.items()):
            if group.is_idle(now):
                self._parked[key] = group.snapshot()
                pipeline.evict(key)
        while len(self._parked) > pipeline.limits.streams * len(pipeline.stages):
            key = next(iter(self._parked))
            log.warning("stage %r forgets %r, the longest idle beyond limits.streams", *key)
            del self._parked[key]

    def snapshots(self) -> Iterator[Snapshot]:
        """All of its state, in parts. It must take no entry until the last is encoded."""
        yield from ({"group": group.snapshot()} for group in self.pipeline.groups.values())
        yield from ({"parked": snapshot} for snapshot in self._parked.values())
        place = self.position, self.clock, self._now
        yield {"place": place, "writers": self._writers, "streams": self.pipeline.streams}

    def restore(self, part: Snapshot) -> None:
        """Take back each of `snapshots` in turn."""
        if "group" in part:
            self.pipeline.adopt(part["group"])
        elif saved := part.get("parked"):
            key = Key(*saved["key"])
            self.pipeline.adopt(saved)  # For its counts, which stay on show.
            if key in self.pipeline.groups:
                self.pipeline.evict(key)
                self._parked[key] = saved
        else:
            (self.position, self.clock, self._now), self._writers = part["place"], part["writers"]
            self.pipeline.readmit(part["streams"], self._now)
            self._forget_strays()
