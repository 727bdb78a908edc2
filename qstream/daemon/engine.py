"""What stands between the sources and the sinks: here, one router and its checkpoints."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Protocol

from qstream.alarms.frames import as_frame
from qstream.alarms.state import EXPIRED, PAST, REASONS, RESTARTED, STALLED, STOPPED
from qstream.alarms.table import Update
from qstream.config import Config
from qstream.core.clock import ClockSteps, boot_time
from qstream.daemon.checkpointer import Checkpointer
from qstream.daemon.ports import Take
from qstream.daemon.turns import Turns
from qstream.engine.arrivals import BACKLOG
from qstream.engine.results import Event, Results
from qstream.engine.router import Router
from qstream.engine.snapshot import AlarmEvent
from qstream.monitoring.health import Health
from qstream.monitoring.status import Status
from qstream.net.link import Link, Offer, Received, SourceSettings

log = logging.getLogger(__name__)

TICK_SECONDS = 0.1
SLOW_GAUGE_SHARE = 0.03
"""The part of a core that costly gauges may take."""
_CAUGHT_UP_SECONDS = 0.3
_IDLE = frozenset(REASONS) - {"", EXPIRED, STOPPED}
"""The reasons that a stage gives. The others are of a partition that nobody has."""
_ABANDONED_SECONDS = 3600.0
"""A backlog that is older than this is no evidence of the present."""
CATCH_UP_SECONDS = 2.0
"""After a stall, the sources are taken to give old samples for this long at least,"""
_LONGEST_CATCH_UP = 30.0
"""and beyond it for as long as they keep the stages busy, up to this."""


class Engine(Protocol):
    def running(self) -> AbstractAsyncContextManager[None]:
        """Start its background work. Leaving saves what it holds, and makes its alarms unknown."""

    async def start(self) -> None:
        """The kernels are compiled. Return once it can take frames."""

    def intake(self, source: SourceSettings, link: Link) -> Take:
        """Where a source's batches go."""

    def configure(self, config: Config) -> None:
        """Follow a reloaded configuration."""

    def begin_stop(self) -> None:
        """The sources are about to close."""


class LocalEngine:
    def __init__(self, config: Config, status: Status, offer: Offer) -> None:
        self._status, self._offer = status, offer
        self._checkpointer = Checkpointer(config.state, lambda: status.sources.values())
        self._router = Router(config.stages, config.limits, self._checkpointer.load)
        self._turns = Turns(config.limits.streams)
        self._unrecorded: deque[Results] = deque()
        """Events, which are stored before they are published."""
        self._has_events = asyncio.Event()
        self._group_events: list[AlarmEvent] = []
        """Those of groups come of publishing, and so are stored just after it."""
        self._config, self._clock_steps = config, ClockSteps()
        self._busy_seconds = 0.0
        """Since the last tick."""
        self._ended_interruption = ""
        self._backlog_seen = math.inf
        """A backlog's states expire at once, and the last are announced when it has ended."""
        self._router.boot_time, self._router.reserved = boot_time(), self._checkpointer.saved_alarms
        for last in self._checkpointer.last_of_groups():
            status.alarms.restore_group(last.as_state())
        if not self._checkpointer.has_resumed_alarms:  # Or a group would lack members.
            status.alarms.interrupt(RESTARTED)
        status.alarms.subscribers.append(self._note_group_event)
        status.add_router(self._router)
        status.checkpoints = self._checkpointer.counts

    def configure(self, config: Config) -> None:
        self._checkpointer.interval = config.state.interval
        self._router.configure(config.stages, config.limits, now := self._now())
        self._router.expect(now, config.named_streams(), config.named_members())
        self._turns = Turns(config.limits.streams)
        self._deliver(self._router.tick(now))
        self._deliver(self._router.announce(now))

    def _now(self) -> float:
        """Unix time. If that has been set, no age in the router changes."""
        if step := self._clock_steps.since_last():
            log.warning("the machine's clock has been set by %+.0f s", step)
            self._router.shift_clock(step)
        return time.time()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._router.expect(self._now(), self._config.named_streams(), self._config.named_members())
        try:
            async with asyncio.TaskGroup() as tasks:
                chores = (
                    self._checkpointer.run(self._router),
                    self._tick(),
                    self._keep_publishing(),
                    refresh_slow_gauges(self._status),
                )
                started = list(map(tasks.create_task, chores))
                yield
                for task in started:
                    task.cancel()
        finally:
            await self._publish_events()
            self._status.alarms.interrupt(STOPPED)
            await self._publish_events()
            await self._checkpointer.close(self._router)

    async def start(self) -> None:
        self._status.alarms.is_fed = True

    def begin_stop(self) -> None:
        self._status.alarms.interrupt(STOPPED)

    def intake(self, source: SourceSettings, link: Link) -> Take:
        return self.take

    async def take(self, received: Received) -> None:
        waiting, now = deque(received.batches), self._now()
        if received.written is not None:
            now = received.written if now - received.written > _ABANDONED_SECONDS else now
            for batch in waiting:
                batch.segments["flags"] = BACKLOG
        while waiting:
            turn, share = self._turns.next(waiting)
            began = time.perf_counter()
            results = self._router.take([turn], now)
            self._busy_seconds += (seconds := time.perf_counter() - began)
            self._turns.learn(turn, share, seconds)
            if received.written is not None:
                self._backlog_seen = time.monotonic()
                results.events = list(map(_as_expired, results.events))
            self._deliver(results)
            self._status.observe_latency(results, time.monotonic() - received.read_at)
            if waiting:
                await asyncio.sleep(0)

    def _deliver(self, results: Results) -> None:
        if results.events:
            self._unrecorded.append(Results(events=results.events))
            self._has_events.set()
        if results.batches:
            self._offer(Results(results.batches))

    def _note_group_event(self, update: Update) -> None:
        if update.event and not update.event.name.stream:
            self._group_events.append(AlarmEvent.of(update.event))
            self._has_events.set()

    async def _keep_publishing(self) -> None:
        while await self._has_events.wait():
            self._has_events.clear()
            ended, self._ended_interruption = self._ended_interruption, ""
            await self._publish_events()
            if ended:  # Only now does the table have all that the router knew then.
                self._status.alarms.resume(ended)

    async def _publish_events(self) -> None:
        count, of_groups = len(self._unrecorded), self._group_events.copy()
        events = Results(events=[each for results in self._unrecorded for each in results.events])
        await self._checkpointer.record(of_groups + events.alarm_events())
        del self._group_events[: len(of_groups)]
        self._offer(events)
        for _ in range(count):  # Only now, so that a stop meanwhile loses none.
            self._unrecorded.popleft()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._deliver(self._router.tick(now := self._now()))
            if time.monotonic() - self._backlog_seen > _CAUGHT_UP_SECONDS:
                self._backlog_seen = math.inf
                self._deliver(self._router.announce(now))
            if self._has_recovered():
                self._ended_interruption = self._status.alarms.interruption
                self._has_events.set()
            self._busy_seconds = 0.0

    def _has_recovered(self) -> bool:
        alarms = self._status.alarms
        if alarms.interruption == STALLED:
            is_busy = self._busy_seconds > TICK_SECONDS / 4
            return alarms.interrupted_for > (_LONGEST_CATCH_UP if is_busy else CATCH_UP_SECONDS)
        return alarms.interruption == RESTARTED and self._checkpointer.has_resumed_alarms


def _as_expired(event: Event) -> Event:
    states = [state._replace(expires=PAST) for state in event.states]
    return event._replace(frame=as_frame(*states)) if states else event


def _forget_departed(status: Status) -> None:
    """Free what is kept of streams that no router has, even among its evicted ones."""
    keys = {key for router in status.routers for key in (*router.groups, *router.evicted)}
    status.recorder.keep_only(set(map("/".join, keys)))
    status.health = {key: health for key, health in status.health.items() if key in keys}
    status.alarms.forget(lambda last: last.reason in _IDLE and last.name[:2] not in keys)


async def refresh_slow_gauges(status: Status) -> None:
    """Refresh the costly gauges of each live group in turn, until cancelled."""
    while True:
        await asyncio.sleep(1.0)
        _forget_departed(status)
        for router in list(status.routers):
            for key in list(router.groups):
                group = router.groups.get(key)
                if group is None or group.bank is None or group.is_silent(time.time()):
                    continue
                began = time.thread_time()
                try:
                    group.refresh_slow_gauges()
                    health = status.health.setdefault(key, Health())
                    health.update(group, time.monotonic())
                    status.recorder.hold_errors(group.name, health.mse, health.msd)
                except Exception:
                    log.exception("stage %r can't read its slow gauges on %r", *key)
                # The cap keeps a first call, which loads libraries, from delaying all the rest.
                await asyncio.sleep(min(time.thread_time() - began, 0.1) / SLOW_GAUGE_SHARE)
