"""The engine of a cluster's worker: sources into NATS, and its share of the partitions out."""

import asyncio
import functools
import logging
import math
import secrets
import socket
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence, Set
from contextlib import AsyncExitStack, asynccontextmanager

from nats.aio.client import Client

from qstream.alarms.state import EXPIRED, STALLED, STOPPED, AlarmName, AlarmState
from qstream.alarms.table import AlarmTable
from qstream.cluster.connection import connected
from qstream.cluster.feeds import FrameWriter, SharedFeed
from qstream.cluster.layout import declare, logs_of
from qstream.cluster.lease import Assignment, Lease, LeaseLostError
from qstream.cluster.membership import Member, Membership
from qstream.cluster.partition import Partition, WorkerContext
from qstream.cluster.state import SWEEP_SECONDS
from qstream.config import Config
from qstream.config.cluster import ClusterSettings
from qstream.config.placement import Partitioning, digest_of, shared_feed
from qstream.core.frame import Frame
from qstream.daemon.engine import CATCH_UP_SECONDS, refresh_slow_gauges
from qstream.daemon.ports import Take
from qstream.engine.router import Router
from qstream.formats.checkpoint import NewerFormatError
from qstream.monitoring.status import CheckpointCounts, ClusterStatus, Status
from qstream.net.background import running, until
from qstream.net.link import Link, Offer, SourceSettings

log = logging.getLogger(__name__)

HANDOVER_SECONDS = 1.0
"""How long a partition that was let go may be nobody's before its alarms are unknown."""


class Custody:
    """A worker says nothing of a partition that another has. Of one that nobody has, it does."""

    def __init__(self, alarms: AlarmTable, partition_of: Callable[[AlarmName], int | None]) -> None:
        self._alarms, self._partition_of = alarms, partition_of
        self.untaken: set[int] = set()
        """Partitions that it had, and that no other worker has been seen with since."""
        self._offered: dict[int, tuple[float, list[AlarmState]]] = {}
        """Those of them that others are about to take: since when, and their last states."""

    def take(self, number: int) -> None:
        self.untaken.discard(number)
        self._reclaim(number, EXPIRED)

    def leave(self, number: int, *, to_peers: bool) -> None:
        """Unless it goes `to_peers`, its states stay until they expire."""
        self.untaken.add(number)
        if to_peers:
            self._offered[number] = time.monotonic(), self.forget({number})

    def review(self, held_by_peers: Set[int]) -> None:
        taken = self.untaken & held_by_peers
        self.untaken -= taken
        self.forget(taken)
        for number, (since, _) in list(self._offered.items()):
            if number in taken:
                del self._offered[number]
            elif time.monotonic() > since + HANDOVER_SECONDS:
                self._reclaim(number, EXPIRED)

    def close(self) -> None:
        self._alarms.interrupt(STOPPED)
        for number in list(self._offered):
            self._reclaim(number, STOPPED)

    def forget(self, partitions: Set[int]) -> list[AlarmState]:
        if not partitions:
            return []
        return self._alarms.forget(lambda last: self._partition_of(last.name) in partitions)

    def _reclaim(self, number: int, reason: str) -> None:
        _, states = self._offered.pop(number, (0.0, []))
        self._alarms.update(state.as_unknown(reason, time.time()) for state in states)


def shares(held: Mapping[str, set[int]], partitions: int) -> dict[str, set[int]]:
    """What each worker should hold next: an even share, of those it has and those that are free.

    >>> shares({"a": {0, 1, 2, 3}, "b": set()}, 5)
    {'a': {0, 1, 2}, 'b': {4}}
    """
    free = sorted(set(range(partitions)).difference(*held.values()))
    wanted = {}
    for rank, name in enumerate(sorted(held)):
        quota = len(range(rank, partitions, len(held)))
        lacking = max(quota - len(held[name]), 0)
        wanted[name], free = {*sorted(held[name])[:quota], *free[:lacking]}, free[lacking:]
    return wanted


class Worker(Member):
    def __init__(
        self, settings: ClusterSettings, config: Config, status: Status, offer: Offer
    ) -> None:
        super().__init__()
        self._settings = settings
        self._name = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self._counts = status.cluster = ClusterStatus(Link("[cluster]"), settings.partitions)
        status.checkpoints = CheckpointCounts(last_success=time.time())
        totals = Router(config.stages, config.limits)
        status.routers = [totals]
        self._context = WorkerContext(
            config, status, self._counts, status.checkpoints, offer, totals
        )
        self._owned: dict[int, Partition] = {}
        self._alarms = status.alarms
        # So that its notifier has spoken before another worker can take over and speak.
        self._alarms.longest_stall = min(self._alarms.longest_stall, max(settings.lease, 1.0))
        self._custody = Custody(status.alarms, self._partition_of)
        self._has_met_peers = False
        self._feeds: dict[str, SharedFeed] = {}
        self._writer: FrameWriter
        self._membership: Membership[Assignment]
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._settings.check(config.sources, config.stages)
        self._context.config, self._counts.link.limits = config, config.limits
        self._context.totals.configure(config.stages, config.limits, time.time())
        self._partitioning = Partitioning(config.stages, self._settings.partitions)
        if self._joined.is_set():
            self._writer.partitioning = self._partitioning
        self._digest = digest_of(config.stages)
        ours = {*self._owned, *self._custody.untaken}  # An edit can move a stream to another.
        self._custody.forget(set(range(self._settings.partitions)) - ours)
        names = set(map(shared_feed, config.sources.values()))
        self._feeds = {name: feed for name, feed in self._feeds.items() if name in names}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with super().running():
                yield
        finally:
            self._custody.close()

    def begin_stop(self) -> None:
        if not (self._counts.link.connected and self._counts.workers > 1):
            self._alarms.interrupt(STOPPED)

    def intake(self, source: SourceSettings, link: Link) -> Take:
        if (name := shared_feed(source)) is None:
            return self._take_and_confirm if source.acknowledges else self._take
        feed = self._feeds.setdefault(name, SharedFeed(name, link))
        feed.link = link
        return lambda frames: feed.take(list(frames), self._membership, self._writer)

    async def _take(self, frames: Sequence[Frame]) -> None:
        await self._writer.write(self._writer.encode(list(frames)))

    async def _take_and_confirm(self, frames: Sequence[Frame]) -> None:
        await self._take(frames)
        await self._writer.confirm()

    def _assignment(self) -> Assignment:
        return Assignment(
            epochs={number: each.epoch for number, each in self._counts.owned.items()},
            feeds={name: feed.term for name, feed in self._feeds.items() if feed.link.connected},
            stages=self._digest,
        )

    async def _serve(self) -> None:
        settings, link = self._settings, self._counts.link
        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(connected(settings))
            # Heartbeats have a connection to themselves, so that they never queue behind frames.
            heartbeats = await stack.enter_async_context(connected(settings))
            bucket = await declare(client, settings)
            subject = f"{settings.name}.workers"
            self._membership = Membership(
                heartbeats, subject, self._name, settings.lease, self._assignment
            )
            self._logs = logs_of(client, settings)
            self._leases = [Lease(bucket, n, self._membership) for n in range(settings.partitions)]
            self._writer = FrameWriter(
                [logs.frames for logs in self._logs], self._partitioning, link
            )
            stack.callback(self._report_unwritten)
            # Others take its partitions only once its heartbeats have ended.
            stack.push_async_callback(until, self._has_handed_over, HANDOVER_SECONDS)
            for background in (
                self._membership.run,
                self._writer.run,
                self._flush_feeds,
                functools.partial(self._watch, client),
                functools.partial(refresh_slow_gauges, self._context.status),
            ):
                await stack.enter_async_context(running(background()))
            log.info("joined the cluster as %s", self._name)
            self._joined.set()
            async with asyncio.TaskGroup() as tasks:
                while not self._leaving.is_set():
                    if self._membership.is_current:
                        await self._balance(tasks)
                    await asyncio.sleep(self._membership.period / 2)
                await self._writer.drain()
                for partition in self._owned.values():
                    partition.leaving = True

    async def _balance(self, tasks: asyncio.TaskGroup) -> None:
        held = {name: set(peer.payload.epochs) for name, peer in self._membership.peers.items()}
        held[self._name] = set(self._owned)
        wanted = shares(held, self._settings.partitions)[self._name]
        for number in self._owned.keys() - wanted:
            self._owned[number].leaving = True
        free = list(wanted - self._owned.keys())
        claims = await asyncio.gather(*(self._leases[number].claim() for number in free))
        for number in (number for number, won in zip(free, claims, strict=True) if won):
            lease = self._leases[number]
            self._owned[number] = Partition(number, self._logs[number], lease, self._context)
            tasks.create_task(self._own(number))

    async def _own(self, number: int) -> None:
        log.info("took partition %d", number)
        self._note_taken(number)
        to_peers = False
        try:
            await self._owned[number].run()
            log.info("handed on partition %d", number)
            to_peers = bool(self._membership.peers)
        except LeaseLostError:
            log.warning("lost partition %d to another worker", number)
            to_peers = True
        except NewerFormatError:
            raise  # It ends this worker, and leaves the partition to one that can read it.
        except Exception:
            log.exception("partition %d failed, and will start from its checkpoint", number)
            await asyncio.sleep(self._settings.lease / 2)
        finally:
            del self._owned[number]
            self._custody.leave(number, to_peers=to_peers)

    def _note_taken(self, number: int) -> None:
        lease = self._leases[number]
        was_left = lease.record.checkpoint and not self._has_met_peers
        if number not in self._custody.untaken and (was_left or not lease.was_released):
            self._counts.orphans_taken += 1
        self._counts.taken += 1
        self._custody.take(number)
        for link in self._context.status.sinks.values():
            link.takeovers += 1

    def _partition_of(self, name: AlarmName) -> int | None:
        if task := self._context.config.stages.get(name.stage):
            return self._partitioning.of_input(task.ring[0] if task.ring else name.stream)
        return None

    def _has_handed_over(self) -> bool:
        self._custody.review(self._held_by_peers())
        return not (self._custody.untaken and self._membership.peers)

    def _held_by_peers(self) -> set[int]:
        return {n for peer in self._membership.peers.values() for n in peer.payload.epochs}

    def _review_alarms(self) -> None:
        """Let go of those that are now another worker's, and say whether the rest are fed."""
        alarms = self._alarms
        self._has_met_peers |= bool(self._membership.peers)
        self._custody.review(self._held_by_peers())
        # Even a quiet log has an entry every `SWEEP_SECONDS`.
        oldest = min((each.processed_at for each in self._counts.owned.values()), default=math.inf)
        alarms.is_fed = (
            self._counts.link.connected and time.monotonic() < oldest + 2 * SWEEP_SECONDS
        )
        if alarms.is_fed and alarms.interrupted_for > CATCH_UP_SECONDS:
            alarms.resume(STALLED)

    async def _flush_feeds(self) -> None:
        while True:
            await asyncio.sleep(self._membership.period / 2)
            for feed in list(self._feeds.values()):
                await feed.flush(self._membership, self._writer)

    async def _watch(self, client: Client) -> None:
        """Keep the status current, and set up again a server that may have come back empty."""
        counts, membership, reconnects = self._counts, self._membership, 0
        async with asyncio.TaskGroup() as tasks:
            while not client.is_closed:
                counts.link.connected = client.is_connected and membership.is_current
                counts.workers = 1 + len(membership.peers)
                counts.unlike = sum(
                    h.payload.stages != self._digest for h in membership.peers.values()
                )
                self._review_alarms()
                saves = (each.saved_at for each in counts.owned.values())
                self._context.checkpoints.last_success = min(saves, default=time.time())
                if reconnects != client.stats["reconnects"]:
                    reconnects = client.stats["reconnects"]
                    tasks.create_task(declare(client, self._settings))
                await asyncio.sleep(membership.period)
            raise ConnectionError(f"NATS has closed the connection for good: {client.last_error}")

    def _report_unwritten(self) -> None:
        if count := self._writer.unconfirmed:
            log.error("%d frames are lost, since NATS never confirmed them", count)
