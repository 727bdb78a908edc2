"""One tenure of one partition: restore it, follow its log, save it, and hand it on."""

import logging
import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain, starmap

from qstream.config import Config
from qstream.daemon.cluster import checkpoints
from qstream.daemon.cluster.layout import PartitionLogs
from qstream.daemon.cluster.lease import Lease
from qstream.daemon.cluster.results import ResultWriter
from qstream.daemon.cluster.scheduler import Scheduler
from qstream.daemon.cluster.state import SWEEP_SECONDS, PartitionState
from qstream.errors import InputError
from qstream.monitoring.status import Checkpointing, Clustering, Status, Tenure
from qstream.pipeline.router import Pipeline
from qstream.transports.link import Offer
from qstream.transports.nats.connection import TRANSIENT, retry_request
from qstream.transports.nats.log import LogEntry

log = logging.getLogger(__name__)

_QUIET_SECONDS = 0.25
_STORE_BYTES = 2**18
# A takeover replays the work since the last checkpoint, so one is due once that work is many times
# its own cost. This bounds both the replay and the share of time that saving takes.
_WORK_PER_SAVE, _LEAST_WORK, _LEAST_SECONDS = 20, 0.05, 1.0
_READING_SECONDS = 5e-5


@dataclass(slots=True)
class WorkerContext:
    """What the partitions of one worker share."""

    config: Config
    status: Status
    counts: Clustering
    checkpoints: Checkpointing
    offer: Offer
    lasting: Pipeline
    """Takes no frames. It keeps the counts that belong to no stream, as partitions come and go."""
    scheduler: Scheduler = field(default_factory=Scheduler)


class Partition:
    def __init__(
        self, number: int, logs: PartitionLogs, lease: Lease, context: WorkerContext
    ) -> None:
        self.leaving = False
        self._number, self._logs, self._lease, self._context = number, logs, lease, context
        self._config, self._tenure = context.config, Tenure(lease.epoch)
        self._replica = self._new_replica()
        self._results = ResultWriter(logs.results, lease, context.counts.link)
        self._saved_position = 0
        self._tried_at = self._entry_at = time.monotonic()
        self._work = self._save_cost = 0.0

    def _new_replica(self) -> PartitionState:
        counts = self._context.counts
        return PartitionState(self._number, counts.partitions, self._config, counts)

    async def run(self) -> None:
        """Work until `leaving` is set, or raise a `LeaseLostError`."""
        status, tenures = self._context.status, self._context.counts.tenures
        tenures[self._number] = self._tenure
        try:
            await self._restore()
            await self._results.locate()
            await retry_request("read frames", self._follow)
            await self._save(release=True)
        finally:
            del tenures[self._number]
            if self._tenure.pipeline:
                status.pipelines.remove(self._tenure.pipeline)

    async def _restore(self) -> None:
        pieces, state = self._lease.record.checkpoint, self._logs.state
        try:
            await checkpoints.read(self._replica, state, pieces, self._context.scheduler)
        except InputError as error:
            await retry_request(
                "confirm a lease", self._lease.confirm
            )  # Or a new owner trimmed it.
            log.error("partition %d relearns, its checkpoint being bad: %s", self._number, error)
            self._context.checkpoints.damaged += 1
            self._replica = self._new_replica()
        self._saved_position = self._replica.position

    async def _follow(self) -> None:
        await self._lease.confirm()
        async with self._logs.frames.reading(self._replica.position, self._replica.clock) as reader:
            while not self.leaving:
                self._show()
                entries = await reader.read(_QUIET_SECONDS)
                await self._lease.hold()
                await (self._process(entries) if entries else self._mark_time())
                if self._config is not self._context.config:
                    self._config = self._context.config
                    self._replica.configure(self._config)
                    await self._save()  # So that no replay crosses the change.
                elif self._is_save_due():
                    await self._save()

    def _show(self) -> None:
        """Join the metrics once the replay is over, so that no counter is seen to fall."""
        replica = self._replica
        replayed = (replica.clock, replica.position) >= self._results.stored[:2]
        if replayed and self._tenure.pipeline is None:
            self._tenure.pipeline = replica.pipeline
            self._context.status.pipelines.append(replica.pipeline)

    async def _process(self, entries: list[LogEntry]) -> None:
        tenure, results, oldest = self._tenure, self._results, entries[0].time
        tenure.behind_since, tenure.backlog = oldest, len(entries) + entries[-1].following
        steps = starmap(results.add, chain.from_iterable(map(self._replica.apply, entries)))
        more = True
        while more:
            done, seconds = await self._context.scheduler.take(steps)
            self._work, more = self._work + seconds, bool(done)
            if results.waiting_bytes > _STORE_BYTES or not more:
                await self._deliver(oldest)
        self._work += _READING_SECONDS * len(entries)
        self._entry_at, tenure.backlog = time.monotonic(), entries[-1].following
        tenure.behind_since = entries[-1].time if tenure.backlog else None

        pipeline, lasting = self._replica.pipeline, self._context.lasting
        if tenure.pipeline:  # Otherwise an earlier owner has counted them.
            lasting.unmatched += pipeline.unmatched
            lasting.over_limit += pipeline.over_limit
        pipeline.unmatched = pipeline.over_limit = 0

    async def _deliver(self, stored_at: float) -> None:
        if frames := await self._results.store():
            self._context.offer(frames)
            seconds = max(time.time() - stored_at, 0.0)
            for stage, count in Counter(f.stream.partition("/")[0] for f in frames).items():
                self._context.status.latency[stage].observe(seconds, count)

    async def _mark_time(self) -> None:
        """Time passes only in the log, so a quiet one gets empty entries."""
        timed = any(stage.ring or stage.alarms for stage in self._config.stages.values())
        waited = time.monotonic() - self._entry_at > SWEEP_SECONDS
        if waited or (timed and self._replica.pipeline.groups):
            self._entry_at = time.monotonic()
            await self._logs.frames.append(b"")

    def _is_save_due(self) -> bool:
        if self._replica.position == self._saved_position:
            self._tenure.saved_at = time.time()
            return False
        waited = time.monotonic() - self._tried_at
        worth = self._work > max(_WORK_PER_SAVE * self._save_cost, _LEAST_WORK)
        return waited > self._config.state.interval / 2 or (worth and waited > _LEAST_SECONDS)

    async def _save(self, *, release: bool = False) -> None:
        """A failure is counted, and only lengthens the next owner's replay."""
        replica, state, counts = self._replica, self._logs.state, self._context.checkpoints
        try:
            pieces: list[int] = []
            if replica.position:
                pieces, self._save_cost = await checkpoints.write(
                    replica, state, self._context.scheduler
                )
            await self._lease.commit(pieces, release=release)
            counts.written += 1
            self._saved_position, self._work = replica.position, 0.0
            self._tenure.saved_at = time.time()
            if pieces:
                await state.trim(before=pieces[0])
        except TRANSIENT as error:
            counts.failed += 1
            log.error("can't save partition %d, and filtering goes on: %s", self._number, error)
        self._tried_at = time.monotonic()
