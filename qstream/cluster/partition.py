"""One epoch of one partition: restore it, follow its log, save it, and hand it on."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgpack

from qstream.cluster.connection import TRANSIENT, retry_request
from qstream.cluster.entries import ANNOUNCE
from qstream.cluster.layout import PartitionLogs
from qstream.cluster.lease import Lease
from qstream.cluster.log import JetStreamLog, LogEntry
from qstream.cluster.results import ResultWriter
from qstream.cluster.state import SWEEP_SECONDS, PartitionState
from qstream.config import Config
from qstream.core.errors import InputError
from qstream.daemon.turns import Scheduler
from qstream.engine.router import Router
from qstream.monitoring.status import CheckpointCounts, ClusterStatus, Ownership, Status
from qstream.net.link import Offer

log = logging.getLogger(__name__)

_PIECE_BYTES = 2**19
_ATTEMPTS = 3
"""A newly chosen leader may not yet show what its peers hold."""

_QUIET_SECONDS = 0.25
_STORE_BYTES = 2**18
# A takeover replays the work since the last checkpoint, so one is due once that work is many times
# its own cost. This bounds both the replay and the share of time that saving takes.
_WORK_PER_SAVE, _LEAST_WORK, _LEAST_SECONDS = 20, 0.05, 1.0
_READING_SECONDS = 5e-5


async def write_checkpoint(
    state: PartitionState, log: JetStreamLog, scheduler: Scheduler
) -> tuple[list[int], float]:
    """Store the pieces, and give their positions and the processor time of encoding them."""
    parts = map(msgpack.packb, state.save())
    positions, pending, cost, more = [], bytearray(), 0.0, True
    while more:
        encoded, seconds = await scheduler.take(parts)
        pending += b"".join(encoded)
        cost, more = cost + seconds, bool(encoded)
        while len(pending) >= (_PIECE_BYTES if more else 1):
            positions.append(await log.append(bytes(pending[:_PIECE_BYTES])))
            del pending[:_PIECE_BYTES]
    return positions, cost


async def read_checkpoint(
    state: PartitionState, log: JetStreamLog, positions: list[int], scheduler: Scheduler
) -> None:
    """Restore a partition, or raise an `InputError` that says what is wrong with its checkpoint."""
    unpacker = msgpack.Unpacker(max_buffer_size=0)

    def restore() -> Iterator[None]:
        try:
            for data in unpacker:
                state.restore(data)
                yield
        except (ValueError, TypeError) as error:
            raise InputError(str(error)) from None

    for position in positions:
        unpacker.feed(await _fetch(log, position))
        steps = restore()
        while (await scheduler.take(steps))[0]:
            pass
    if positions and not state.last.position:
        raise InputError("it is cut short")


async def _fetch(log: JetStreamLog, position: int) -> bytes:
    for attempt in range(_ATTEMPTS):
        await asyncio.sleep(attempt)
        if piece := await retry_request("read a checkpoint", lambda: log.get(position)):
            return piece.data or b""
    raise InputError(f"its piece {position} is missing")


@dataclass(slots=True)
class WorkerContext:
    """What the partitions of one worker share."""

    config: Config
    status: Status
    counts: ClusterStatus
    checkpoints: CheckpointCounts
    offer: Offer
    totals: Router
    """Takes no frames. It keeps the counts that belong to no stream, as partitions come and go."""
    scheduler: Scheduler = field(default_factory=Scheduler)


class Partition:
    def __init__(
        self, number: int, logs: PartitionLogs, lease: Lease, context: WorkerContext
    ) -> None:
        self.leaving = False
        self._number, self._logs, self._lease, self._context = number, logs, lease, context
        self._config, self._ownership = context.config, Ownership(lease.epoch)
        self._state = PartitionState(number, self._config, context.counts)
        self._results = ResultWriter(logs.results, lease, context.counts.link)
        self._must_announce, self._saved = True, self._state.last
        self._tried_at = self._entry_at = time.monotonic()
        self._work = self._save_cost = 0.0

    async def run(self) -> None:
        """Work until `leaving` is set, or raise a `LeaseLostError`."""
        context = self._context
        context.counts.owned[self._number] = self._ownership
        try:
            await self._restore()
            await self._results.locate()
            await retry_request("read frames", self._follow)
            await self._save(release=True)
        finally:
            del context.counts.owned[self._number]
            if self._ownership.router:
                context.status.routers.remove(self._ownership.router)

    async def _restore(self) -> None:
        context, pieces = self._context, self._lease.record.checkpoint
        try:
            await read_checkpoint(self._state, self._logs.state, pieces, context.scheduler)
        except InputError as error:
            # A newer owner may have trimmed it.
            await retry_request("confirm a lease", self._lease.confirm)
            log.error("partition %d relearns, its checkpoint being bad: %s", self._number, error)
            context.checkpoints.damaged += 1
            self._state = PartitionState(self._number, self._config, context.counts)
        self._saved = self._state.last

    async def _follow(self) -> None:
        await self._lease.confirm()
        state, frames = self._state, self._logs.frames
        async with frames.reading(state.last.position, state.last.clock) as reader:
            while not self.leaving:
                if self._must_announce and any(t.alarms for t in self._config.stages.values()):
                    await frames.append(ANNOUNCE)
                self._must_announce = False
                # It joins the metrics after the replay, so that no counter is seen to fall.
                if state.last >= self._results.stored.entry and not self._ownership.router:
                    self._ownership.router = state.router
                    self._context.status.add_router(state.router)
                entries = await reader.read(_QUIET_SECONDS)
                await self._lease.hold()
                await (self._process(entries) if entries else self._mark_time())
                if self._config is not self._context.config and self._ownership.router:
                    self._config, self._must_announce = self._context.config, True
                    self._results.add_after_last(state.configure(self._config))
                    await self._deliver(time.time())
                    await self._save()  # So that no replay crosses the change.
                elif self._is_save_due():
                    await self._save()

    async def _process(self, entries: list[LogEntry]) -> None:
        owned, results, oldest = self._ownership, self._results, entries[0].time
        owned.behind_since, owned.backlog = oldest, len(entries) + entries[-1].following
        steps, more = map(results.add, self._state.apply(entries)), True
        while more:
            done, seconds = await self._context.scheduler.take(steps)
            self._work, more = self._work + seconds, bool(done)
            if results.waiting_bytes > _STORE_BYTES or not more:
                await self._deliver(oldest)
        self._work += _READING_SECONDS * len(entries)
        self._entry_at = owned.processed_at = time.monotonic()
        owned.backlog = entries[-1].following
        owned.behind_since = entries[-1].time if owned.backlog else None

        router, totals = self._state.router, self._context.totals
        if owned.router:  # Otherwise an earlier owner has counted them.
            totals.unmatched += router.unmatched
            totals.over_limit += router.over_limit
        router.unmatched = router.over_limit = 0

    async def _deliver(self, stored_at: float) -> None:
        if frames := await self._results.store():
            self._context.offer(frames)
            seconds = max(time.time() - stored_at, 0.0)
            stages = Counter(f.stream.partition("/")[0] for f in frames if not f.is_event)
            for stage, count in stages.items():
                self._context.status.latency[stage].observe(seconds, count)

    async def _mark_time(self) -> None:
        """Time passes only in the log, so a quiet one gets empty entries."""
        groups = self._state.router.groups.values()
        waited = time.monotonic() - self._entry_at > SWEEP_SECONDS
        if waited or any(group.queue is not None or group.task.alarms for group in groups):
            self._entry_at = time.monotonic()
            await self._logs.frames.append(b"")

    def _is_save_due(self) -> bool:
        if self._state.last == self._saved:
            self._ownership.saved_at = time.time()
            return False
        waited = time.monotonic() - self._tried_at
        worth = self._work > max(_WORK_PER_SAVE * self._save_cost, _LEAST_WORK)
        return waited > self._config.state.interval / 2 or (worth and waited > _LEAST_SECONDS)

    async def _save(self, *, release: bool = False) -> None:
        """A failure is counted, and only lengthens the next owner's replay."""
        state, store, context = self._state, self._logs.state, self._context
        try:
            pieces: list[int] = []
            if state.last.position:
                pieces, self._save_cost = await write_checkpoint(state, store, context.scheduler)
            await self._lease.commit(pieces, release=release)
            context.checkpoints.written += 1
            self._saved, self._work, self._ownership.saved_at = state.last, 0.0, time.time()
            if pieces:
                await store.trim(before=pieces[0])
        except TRANSIENT as error:
            context.checkpoints.failed += 1
            log.error("can't save partition %d, and filtering goes on: %s", self._number, error)
        self._tried_at = time.monotonic()
