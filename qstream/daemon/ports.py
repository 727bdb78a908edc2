"""The open sources and sinks, each in a task of its own so that a reload can replace just one."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias, TypeVar

from qstream.alarms.frames import AlarmFrame, as_frame
from qstream.alarms.state import REMOVED
from qstream.alarms.table import AlarmTable, Update
from qstream.config import Config
from qstream.core.errors import InputError
from qstream.core.frame import Frame
from qstream.core.settings import compile_patterns
from qstream.engine.results import Results
from qstream.monitoring.status import Status
from qstream.net.background import retry, until
from qstream.net.link import Link, Received, SinkSettings, SourceSettings, TransportSettings
from qstream.net.outbox import Outbox
from qstream.net.queue import detached

log = logging.getLogger(__name__)

P = TypeVar("P", bound="Port")
Take: TypeAlias = Callable[[Received], Awaitable[None]]
"""Accepts a source's batch. The source waits meanwhile, which is its back-pressure."""

BACKLOG_SECONDS = 30.0
"""How long a closing source or sink may work off its queue."""
DRAIN_SECONDS = 1.0
"""How long a closing source goes on with messages that keep coming."""
STALL_SECONDS = 1.5
"""A closing sink that delivers nothing for so long is given up."""
_BRIEF_SECONDS = 2.0
_QUIET_SECONDS = 0.05


class Ports:
    """A daemon's sources and sinks. The sources are read once `ready` is set."""

    def __init__(self, status: Status) -> None:
        self.ready = asyncio.Event()
        self.hurried = False
        """Once set, whatever closes waits for no backlog."""
        self._status = status
        self._inlets: dict[str, Inlet] = {}
        self._outlets: dict[str, Outlet] = {}
        status.alarms.subscribers.append(self._tell)

    def offer(self, results: Sequence[Frame]) -> None:
        """Alarms' states go to the table, and reach the sinks from there."""
        if not isinstance(results, Results) or results.events:
            alarms = [each for each in results if isinstance(each, AlarmFrame)]
            self._status.alarms.update(state for each in alarms for state in each.states)
            results = [each for each in results if not isinstance(each, AlarmFrame)]
        for outlet in self._outlets.values() if results else ():
            outlet.offer(results)

    def _tell(self, update: Update) -> None:
        for outlet in self._outlets.values():
            outlet.tell(update)

    async def configure(
        self, config: Config, intake: Callable[[SourceSettings, Link], Take]
    ) -> None:
        """Open those of `config`, and leave alone those that are open already.

        If one can't be opened, that is raised, and the former configuration can be given again.
        """
        inlets, outlets, status = self._inlets, self._outlets, self._status
        sources = {n: s for n, s in config.sources.items() if not _serves(inlets.get(n), s)}
        changed = {n: s for n, s in config.sinks.items() if not _serves(outlets.get(n), s)}
        for role, tables in (("source", sources), ("sink", changed)):
            for name, settings in tables.items():
                with _named(role, name):
                    settings.check()
        ours = {n: s for n, s in config.sinks.items() if isinstance(s, SinkSettings)}
        sinks = {name: sink for name, sink in ours.items() if name in changed}

        # All close before any opens, since two may be trading addresses.
        stale = [name for name in inlets if name in sources or name not in config.sources]
        await self._close(inlets, stale)
        await self._close(outlets, outlets.keys() - ours.keys())
        await _all(outlets[name].suspend() for name in outlets.keys() & sinks.keys())

        status.sources = {name: status.sources.get(name) or Link(name) for name in config.sources}
        status.sinks = {name: status.sinks.get(name) or Link(name) for name in config.sinks}
        for link in (*status.sources.values(), *status.sinks.values()):
            link.limits = config.limits
        for name, sink in sinks.items():
            if name in outlets:
                outlets[name].resume(sink)
            else:
                outlets[name] = Outlet(sink, status.sinks[name], status.alarms)
            with _named("sink", name):
                await outlets[name].opened()
        for name, source in sources.items():
            link = status.sources[name]
            inlets[name] = Inlet(source, link, intake(source, link), self.ready)
            with _named("source", name):
                await inlets[name].opened()

    async def close_sources(self) -> None:
        await self._close(self._inlets, self._inlets)

    async def close_sinks(self) -> None:
        await self._close(self._outlets, self._outlets)

    async def _close(self, ports: dict[str, P], names: Iterable[str]) -> None:
        """They stay in `ports` until closed, so that a stop during a reload still finds them."""
        closing = list(names)
        await _all(ports[name].close(lambda: self.hurried) for name in closing)
        for name in closing:
            del ports[name]


class Port(ABC):
    settings: SourceSettings | SinkSettings
    link: Link

    def _start(self) -> None:
        self._opened = asyncio.get_running_loop().create_future()
        reopening = retry(f"keep {self.link.name!r} open", self._attempt, (Exception,))
        self._task = asyncio.create_task(reopening)

    @abstractmethod
    async def _serve(self) -> None:
        """Open the transport, call `_report_open`, and work until cancelled."""

    @abstractmethod
    async def _finish(self) -> None:
        """Work off the queue."""

    def _report_open(self) -> None:
        if not self._opened.done():
            self._opened.set_result(None)

    async def _attempt(self) -> None:
        try:
            await self._serve()
        except Exception as error:
            if self._opened.done():
                log.exception("%r failed", self.link.name)
                raise
            self._opened.set_exception(error)
        finally:
            self.link.connected = False

    @property
    def is_running(self) -> bool:
        return not self._task.done()

    async def opened(self) -> None:
        """Wait for the first opening, and raise what kept it from succeeding."""
        await self._opened

    async def close(self, hurried: Callable[[], bool] = lambda: False) -> None:
        """Work off the queue, unless that takes too long or it is `hurried`, and then stop."""
        async with asyncio.TaskGroup() as tasks:
            finishing = tasks.create_task(self._finish())
            await asyncio.sleep(0)

            def is_over() -> bool:
                return finishing.done() or hurried()

            await until(is_over, _BRIEF_SECONDS)
            if not is_over():
                log.info("%r works off its queue before it closes", self.link.name)
            await until(is_over, BACKLOG_SECONDS - _BRIEF_SECONDS)
            finishing.cancel()
        await self._stop()

    async def _stop(self, patience: float = 2 * STALL_SECONDS) -> None:
        while self._task.cancel():  # A failure while closing would have it opened again.
            await asyncio.wait([self._task], timeout=patience)


class Inlet(Port):
    """Hands a source's batches to `take`, once `ready` is set."""

    settings: SourceSettings

    def __init__(
        self, settings: SourceSettings, link: Link, take: Take, ready: asyncio.Event
    ) -> None:
        self.settings, self.link, self._take, self._ready = settings, link, take, ready
        self._batches = 0
        self._in_hand = self._is_last = False
        link.closing = False
        self._start()

    async def _serve(self) -> None:
        async with self.settings.open(self.link) as batches:
            self._report_open()
            await self._ready.wait()
            async for frames in batches:
                if frames:
                    self._in_hand = True
                    try:
                        await self._take(frames)
                    finally:
                        self._in_hand, self._batches = False, self._batches + 1
                if self._is_last:
                    await asyncio.Event().wait()  # To read another batch would be to lose it.

    async def _finish(self) -> None:
        """Take what has arrived, and hold the source between two batches."""
        link = self.link
        link.closing = True
        if not self._ready.is_set():
            return
        await until(lambda: not link.queued_bytes)
        deadline = time.monotonic() + DRAIN_SECONDS
        while True:
            accepted, batches = link.accepted, self._batches
            await asyncio.sleep(_QUIET_SECONDS)
            if accepted != link.accepted:
                if time.monotonic() > deadline:
                    break
            elif not (link.queued_bytes or self._in_hand or batches != self._batches):
                break
        self._is_last = True
        await until(lambda: not self._in_hand)

    async def _stop(self, patience: float = 2 * STALL_SECONDS) -> None:
        link, unread = self.link, self.link.rejected["closed"]
        self._is_last = True
        await until(lambda: not self._in_hand, patience)
        if self._in_hand:
            log.warning("source %r closes in the middle of its messages", link.name)
        await super()._stop(patience)
        if unread := link.rejected["closed"] - unread:  # At a stop, only the log can tell.
            log.warning("source %r closes with %d messages unread", link.name, unread)


class Outlet(Port):
    """Queues for a sink the results that it asked for: all, or the latest at an interval."""

    settings: SinkSettings

    def __init__(
        self, settings: SinkSettings, link: Link, alarms: AlarmTable | None = None
    ) -> None:
        self.link, self.outbox = link, Outbox(link, alarms)
        self._latest: dict[str, Frame] = {}
        self.resume(settings)

    def offer(self, results: Sequence[Frame]) -> None:
        if "*" not in self.settings.streams and isinstance(results, Results):
            results = results.only(self._wanted)
        elif "*" not in self.settings.streams:
            results = [result for result in results if self._wanted(result.stream)]
        if self.settings.every:
            for frame in (each for each in results if len(each) and not each.is_event):
                last = len(frame) - 1
                self._latest[frame.stream] = detached(frame.cut(last)) if last else frame
            results = [result for result in results if result.is_event]
        self._queue(results)

    def tell(self, update: Update) -> None:
        present, event = update.present, update.event
        if not self._wanted(present.name.topic):
            return
        if event:
            self._queue([as_frame(event)])
        elif present.reason == REMOVED and self.settings.takes_repeats:
            self._queue([as_frame(present)])  # The table no longer has it.
        if present is not event and not update.gone:
            self.outbox.repeat([present.name])

    def _queue(self, results: Sequence[Frame]) -> None:
        try:
            self.outbox.offer(self.settings.select(results))
        except Exception:
            self.link.missed += sum(map(len, results))
            log.exception("sink %r failed on some results", self.link.name)

    def _queue_latest(self) -> None:
        latest, self._latest = self._latest.values(), {}
        self._queue(list(latest))

    async def _serve(self) -> None:
        try:
            async with self.settings.open(self.outbox):
                self._report_open()
                while True:
                    await asyncio.sleep(self.settings.every or 3600.0)
                    self._queue_latest()
        finally:
            self.link.missed += self.outbox.in_flight
            self.outbox.in_flight = 0

    async def suspend(self) -> None:
        """Close the sink once it has finished what it took. Results go on being queued."""
        self.outbox.paused = True
        await self._while_delivering(lambda: self.outbox.in_flight, 4 * STALL_SECONDS)
        await self._stop()

    def resume(self, settings: SinkSettings) -> None:
        """Open the sink, with all that has been queued for it and with the alarms' states."""
        self.settings, self._wanted = settings, compile_patterns(settings.streams).fullmatch
        self.outbox.repeats = self._wanted if settings.takes_repeats else lambda _: False
        self.outbox.events.drop_repeats()  # The sink announces them all when it connects.
        self.outbox.paused = False
        self._queue_latest()
        self._start()

    async def close(self, hurried: Callable[[], bool] = lambda: False) -> None:
        missed = self.link.missed
        await super().close(hurried)
        self.outbox.discard()
        if rows := self.link.missed - missed:  # At a stop, only the log can tell.
            log.warning("sink %r closes with %d rows undelivered", self.link.name, rows)

    async def _finish(self) -> None:
        self._queue_latest()
        outbox = self.outbox
        await until(lambda: not (outbox and outbox.has_sure_reader))
        await self._while_delivering(lambda: outbox or outbox.in_flight, STALL_SECONDS)
        await self._stop(BACKLOG_SECONDS)  # The transport may have a queue of its own.

    async def _while_delivering(self, left: Callable[[], object], stall: float) -> None:
        """Wait until nothing is `left`, or no message has gone for `stall` seconds."""
        sent = -1
        while sent != self.link.messages and self.is_running and left():
            sent = self.link.messages
            await until(lambda: not (self.is_running and left()), stall)


def _serves(port: Port | None, settings: TransportSettings) -> bool:
    return port is not None and port.is_running and port.settings == settings


@contextmanager
def _named(role: str, name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        kind = InputError if isinstance(error, InputError) else OSError
        raise kind(f"{role} {name}: {error}") from None


async def _all(steps: Iterable[Awaitable[None]]) -> None:
    await asyncio.gather(*steps)
