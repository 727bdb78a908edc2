"""A partition's pipeline as a function of its log: no clock, no I/O, and no trace of batching."""

import logging
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from qstream.alarms.frames import AlarmFrame
from qstream.alarms.state import CLEARED, RAISED, REMOVED, AlarmState
from qstream.cluster.entries import ANNOUNCE, EntryDecoder
from qstream.cluster.log import LogEntry
from qstream.config import Config
from qstream.config.placement import Partitioning, digest_of
from qstream.core.clock import SMALLEST_STEP
from qstream.core.frame import Frame
from qstream.daemon.engine import TICK_SECONDS
from qstream.engine.results import Event, Results
from qstream.engine.router import Router
from qstream.engine.snapshot import Key, Snapshot
from qstream.formats import checkpoint
from qstream.monitoring.status import ClusterStatus
from qstream.net.queue import pieces

log = logging.getLogger(__name__)

_KEPT_SECONDS = 86400.0

SWEEP_SECONDS = 10.0
_OUTAGE_SECONDS = 5.0
"""While any worker has a partition with alarms, its log has an entry more often than this."""
_ROWS = 256
"""Ends a batch. Long frames are cut to it, since cuts made by the clock could not be replayed."""


class Disturbances:
    """Which of a partition's alarms were lately other than cleared.

    A new owner's notifier can't know what the last one told people. This says whose calm may be
    news.
    """

    def __init__(self, saved: dict[str, float] | None = None) -> None:
        self._ends = saved or {}
        """By topic, on the log's clock. One that goes on has no end."""

    def mark(self, events: Iterable[Event], now: float, *, after_outage: bool) -> None:
        """Follow the alarms' states, and set `disturbed_until` in each.

        What went stale in an outage of the whole cluster is told as a count, and so is left out.
        """
        for frame in (event.frame for event in events):
            if isinstance(frame, AlarmFrame):
                frame.states = [self._marked(state, now, after_outage) for state in frame.states]

    def _marked(self, state: AlarmState, now: float, after_outage: bool) -> AlarmState:
        topic = state.name.topic
        if state.reason == REMOVED:
            self._ends.pop(topic, None)
        elif state.state == CLEARED:
            if topic in self._ends:
                self._ends[topic] = min(self._ends[topic], now)
        elif state.state == RAISED or not (state.repeat or after_outage):
            self._ends[topic] = math.inf
        return state._replace(disturbed_until=self._ends.get(topic, -math.inf))

    def save(self, now: float) -> dict[str, float]:
        self._ends = {topic: end for topic, end in self._ends.items() if end > now - _KEPT_SECONDS}
        return self._ends


class EntryId(NamedTuple):
    """Time leads, so that ids rise even if a server loses data and reuses positions."""

    clock: float
    """The latest time of any entry so far."""
    position: int


Step: TypeAlias = list[tuple[EntryId, Frame]]
"""The results of one short piece of work, each with the entry that caused it."""


class PartitionState:
    def __init__(self, number: int, config: Config, counts: ClusterStatus) -> None:
        self._number, self._counts = number, counts
        self.last, self._now = EntryId(0.0, 0), 0.0
        self._decoder = EntryDecoder(number, counts.link)
        self._evicted: dict[Key, bytes] = {}
        """The checkpoints of idle groups, which no longer count towards `limits.streams`."""
        self._edited = False
        """Whether the checkpoint that is being restored was made under other settings."""
        self._disturbances = Disturbances()
        self.router = Router({}, load=self._load)
        self.configure(config)

    def configure(self, config: Config) -> list[Frame]:
        """Change the settings, and give the alarm events that this causes."""
        self._named_streams = config.named_streams()
        self._partitioning = Partitioning(config.stages, self._counts.partitions)
        self.router.configure(config.stages, config.limits, self._now)
        self._forget_moved()
        return list(self.router.process([], self._now))

    def _forget_moved(self) -> None:
        """A change to a ring or to `inputs` can move a stream to another partition."""
        router = self.router
        for key in [*router.groups, *router.evicted]:
            if not self._is_ours((router.tasks[key.stage].ring or [key.group])[0]):
                log.warning("stage %r starts afresh on %r, which has changed partition", *key)
                if key in router.groups:
                    router.evict(key)
                router.evicted.pop(key, None)

    def _is_ours(self, name: str) -> bool:
        return self._partitioning.of_input(name) == self._number

    def apply(self, entries: Iterable[LogEntry]) -> Iterator[Step]:
        """The results of the next entries. Frames share a batch until the log's time ticks."""
        router, batch, rows = self.router, list[tuple[Frame, float, EntryId]](), 0
        for entry in entries:
            if entry.position <= self.last.position and entry.time <= self.last.clock:
                continue  # A reader may start early.
            self._count_gap(entry.position)
            before, now = self._now, entry.time
            if now < before - SMALLEST_STEP:  # The server's clock has been set back.
                yield self._process(batch)
                batch, rows = [], 0
                router.shift_clock(now - before)
            self.last, self._now = EntryId(max(self.last.clock, now), entry.position), now
            for frame in self._decoder.frames(entry, self._partitioning, router.limits):
                for piece in pieces(frame, len(frame), _ROWS):
                    batch.append((piece, now, self.last))
                    if (rows := rows + len(piece)) >= _ROWS:
                        yield self._process(batch)
                        batch, rows = [], 0
            if now // TICK_SECONDS != before // TICK_SECONDS or entry.data == ANNOUNCE:
                after_outage = now - before > _OUTAGE_SECONDS
                step = self._process(batch, after_outage)
                yield step + self._with_id(router.tick(now), after_outage)
                batch, rows = [], 0
                if now // SWEEP_SECONDS != before // SWEEP_SECONDS:
                    self._evict_idle(now)
                if entry.data == ANNOUNCE:
                    router.expect(now, self._named_streams, wanted=self._is_ours)
                    yield self._with_id(router.process([], now)) + self._with_id(
                        router.announce(now)
                    )
        yield self._process(batch)

    def _process(
        self, batch: list[tuple[Frame, float, EntryId]], after_outage: bool = False
    ) -> Step:
        if not batch:
            return []
        frames, times, ids = zip(*batch, strict=True)
        results = self.router.process(frames, times)
        self._disturbances.mark(results.events, self._now, after_outage=after_outage)
        return [(ids[n], frame) for n, frame in results.by_origin()]

    def _with_id(self, results: Results, after_outage: bool = False) -> Step:
        self._disturbances.mark(results.events, self._now, after_outage=after_outage)
        return [(self.last, frame) for _, frame in results.by_origin()]

    def _count_gap(self, position: int) -> None:
        if (missing := position - self.last.position - 1) > 0:
            self._counts.discarded += missing
            log.error(
                "retention discarded %d unread messages of partition %d", missing, self._number
            )
        elif missing < 0:
            log.error("NATS has lost messages of partition %d that it had confirmed", self._number)

    def _evict_idle(self, now: float) -> None:
        router = self.router
        for key, group in list(router.groups.items()):
            if group.is_idle(now):
                self._evict(key, group.snapshot())
        while len(self._evicted) > router.limits.streams * len(router.tasks):
            key = next(iter(self._evicted))
            log.warning("stage %r forgets %r, the longest idle beyond limits.streams", *key)
            del self._evicted[key]

    def _evict(self, key: Key, saved: Snapshot) -> None:
        self._evicted[key] = checkpoint.encode({"parked": saved})
        if key in self.router.groups:
            self.router.evict(key)

    def _load(self, key: Key) -> Snapshot | None:
        data = self._evicted.pop(key, None)
        return checkpoint.decode(data)["parked"] if data else None

    def save(self) -> Iterator[bytes]:
        """All of its state, in parts. It must take no entry until the last has been given."""
        router, (clock, position) = self.router, self.last
        stages, sides = digest_of(router.tasks), router.save_sides()
        head = {"stages": stages, "now": self._now, "sides": sides}
        yield checkpoint.encode(head | {"disturbances": self._disturbances.save(self._now)})
        yield from (checkpoint.encode({"group": g.snapshot()}) for g in router.groups.values())
        yield from self._evicted.values()
        place, writers = (position, clock, self._now), self._decoder.writers
        yield checkpoint.encode({"place": place, "writers": writers, "streams": router.streams})

    def restore(self, data: bytes) -> None:
        """Take back each part of `save` in turn."""
        part, router = checkpoint.decode(data), self.router
        if "stages" in part:
            self._edited, self._now = part["stages"] != digest_of(router.tasks), part["now"]
            self._disturbances = Disturbances(part.get("disturbances"))
            router.load_sides({} if self._edited else part["sides"])
        elif saved := part.get("group") or part.get("parked"):
            if self._edited:  # As at a reload, an alarm whose meaning has changed becomes unknown.
                router.resume(saved, self._now)
            else:
                router.adopt(saved)
            key = Key(*saved["key"])
            if router.wants(key) and ("parked" in part or key not in router.groups):
                self._evict(key, saved)
        else:
            (position, clock, self._now), self._decoder.writers = part["place"], part["writers"]
            self.last = EntryId(clock, position)
            router.readmit(part["streams"], self._now)
            self._forget_moved()
