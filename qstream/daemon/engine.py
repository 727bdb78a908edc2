"""What stands between the sources and the sinks: here, one router and its checkpoints."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Protocol

from qstream.config import Config
from qstream.daemon.checkpointer import Checkpointer
from qstream.daemon.ports import Take
from qstream.frame import Frame
from qstream.monitoring.status import Status
from qstream.pipeline.alarms import PAST, STATUS
from qstream.pipeline.results import Results
from qstream.pipeline.router import Router
from qstream.transports.link import Link, Offer, Received, SourceSettings

log = logging.getLogger(__name__)

TURN_SECONDS = 0.004
"""How long one source may work before the others, and `/metrics`, have their turn."""
TICK_SECONDS = 0.1
SLOW_GAUGE_SHARE = 0.03
"""The part of a core that costly gauges may take."""
_FIRST_TURN_SAMPLES = 64
_CAUGHT_UP_SECONDS = 0.3
_ABANDONED_SECONDS = 3600.0
"""A backlog that is older than this is no evidence of the present."""


class Engine(Protocol):
    def running(self) -> AbstractAsyncContextManager[None]:
        """Start its background work. Leaving saves what it holds."""

    async def start(self) -> None:
        """The kernels are compiled. Return once it can take frames."""

    def intake(self, source: SourceSettings, link: Link) -> Take:
        """Where a source's batches go."""

    def configure(self, config: Config) -> None:
        """Follow a reloaded configuration."""


class LocalEngine:
    def __init__(self, config: Config, status: Status, offer: Offer) -> None:
        self._status, self._offer = status, offer
        self._checkpointer = Checkpointer(config.state, lambda: status.sources.values())
        self._router = Router(config.stages, config.limits, self._checkpointer.load)
        self._turn_samples: dict[str, float] = {}
        """For each stream, the samples that take about one turn."""
        self._unrecorded: deque[Results] = deque()
        """Events, which are stored before they are published."""
        self._has_events = asyncio.Event()
        self._sure = _sure_streams(config)
        self._backlog_seen = math.inf
        """A backlog's states expire at once, and the last are announced when it has ended."""
        status.add_router(self._router)
        status.checkpoints = self._checkpointer.counts

    def configure(self, config: Config) -> None:
        self._checkpointer.interval = config.state.interval
        self._router.configure(config.stages, config.limits, now := time.time())
        self._router.expect(now, sure=_sure_streams(config))
        self._turn_samples.clear()
        self._deliver(self._router.tick(now))
        self._deliver(self._router.announce(now))  # A new sink has heard of no alarm yet.

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._router.expect(time.time(), sure=self._sure)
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
            await self._checkpointer.close(self._router)

    async def start(self) -> None:
        """It needs nothing from outside."""

    def intake(self, source: SourceSettings, link: Link) -> Take:
        return self.take

    async def take(self, frames: Received) -> None:
        """Process in turns, so that neither a long frame nor a heavy stage holds up the rest."""
        waiting, now, sizes = deque(frames), time.time(), self._turn_samples
        if frames.written is not None and now - frames.written > _ABANDONED_SECONDS:
            now = frames.written
        while waiting:
            turn, share = self._next_turn(waiting)
            began = time.perf_counter()
            results = self._router.process(turn, now)
            taken = (time.perf_counter() - began) / TURN_SECONDS
            if frames.written is not None:
                self._backlog_seen = time.monotonic()
                for event in results.events:
                    if event.alarm:
                        event.frame.fields["expires"][:] = PAST
            self._deliver(results)
            self._status.observe_latency(results, time.monotonic() - frames.read_at)
            if max(share, taken) > 0.5:
                if len(sizes) > self._router.limits.streams:
                    sizes.clear()
                factor = min(max(share / taken, 0.25), 4.0)
                for stream in {frame.stream for frame in turn}:
                    sizes[stream] = max(sizes.get(stream, _FIRST_TURN_SAMPLES) * factor, 1.0)
            if waiting:
                await asyncio.sleep(0)

    def _next_turn(self, waiting: deque[Frame]) -> tuple[list[Frame], float]:
        """The next frames, and the share of a turn that they should take."""
        turn, share, sizes = [], 0.0, self._turn_samples
        while waiting and share < 1:
            frame = waiting.popleft()
            rows, most = len(frame), sizes.get(frame.stream, _FIRST_TURN_SAMPLES)
            if rows > most and frame.can_be_cut:
                waiting.appendleft(frame.cut(rows := int(most)))
                frame = frame.cut(0, rows)
            turn.append(frame)
            share += rows / most
        return turn, share

    def _deliver(self, results: Results) -> None:
        if results.events:
            self._unrecorded.append(Results(events=results.events))
            self._has_events.set()
        if results.batches:
            self._offer(Results(results.batches))

    async def _keep_publishing(self) -> None:
        while await self._has_events.wait():
            self._has_events.clear()
            await self._publish_events()

    async def _publish_events(self) -> None:
        if count := len(self._unrecorded):
            events = Results(
                events=[each for results in self._unrecorded for each in results.events]
            )
            if changes := events.alarm_events():
                await self._checkpointer.record(changes)
            log_alarms(events)
            self._offer(events)
            for _ in range(count):  # Only now, so that a stop meanwhile loses none.
                self._unrecorded.popleft()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._deliver(self._router.tick(time.time()))
            if time.monotonic() - self._backlog_seen > _CAUGHT_UP_SECONDS:
                self._backlog_seen = math.inf
                self._deliver(self._router.announce(time.time()))


def _sure_streams(config: Config) -> list[str]:
    return list(filter(None, (each.sure_stream(name) for name, each in config.sources.items())))


def log_alarms(results: Results) -> None:
    for event in results.alarm_events():
        detail = event.reason or f"{event.value:.6g}"
        place = f"{event.stage}/{event.group}"
        log.info("alarm %r on %r is %s: %s", event.alarm, place, STATUS[event.state], detail)


async def refresh_slow_gauges(status: Status) -> None:
    """Refresh the costly gauges of each live group in turn, until cancelled."""
    while True:
        await asyncio.sleep(1.0)
        keys = (key for router in status.routers for key in (*router.groups, *router.evicted))
        status.history.keep_only(set(map("/".join, keys)))
        for router in list(status.routers):
            for key in list(router.groups):
                group = router.groups.get(key)
                if group is None or group.bank is None or group.is_silent(time.time()):
                    continue
                began = time.thread_time()
                try:
                    group.refresh_slow_gauges()
                    status.history.record_errors(group, time.time())
                except Exception:
                    log.exception("stage %r can't read its slow gauges on %r", *key)
                # The cap keeps a first call, which loads libraries, from delaying all the rest.
                await asyncio.sleep(min(time.thread_time() - began, 0.1) / SLOW_GAUGE_SHARE)
