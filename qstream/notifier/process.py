"""The notifier's life: follow the daemon's reports, and have the last word when they end."""

import asyncio
import errno
import hashlib
import logging
import os
import socket
import struct
import time
from contextlib import AsyncExitStack, suppress

from qstream.alarms.state import REMOVED, STALLED, STOPPED, AlarmName, AlarmState
from qstream.core.logs import configure_logs
from qstream.net.background import until
from qstream.notifier import protocol
from qstream.notifier.commands import Commands
from qstream.notifier.notifications import Notifications
from qstream.notifier.protocol import LAST_WORD_SECONDS, CommandSetup, Counts, Setup, StatusReport
from qstream.notifier.sink import Sink

log = logging.getLogger("qstream.notifier")

_LONGEST_WAIT = 3.0
_CREDENTIALS = struct.Struct("iII")

_CLOSING_SECONDS = 1.0
"""The part of the last word's time that is kept for saving."""
_RETIRING_SECONDS = 2.0


class Succession:
    """Keeps a dead daemon's notifier from speaking after that of the daemon which replaces it.

    Each binds a name in Linux's abstract namespace, which needs no disk and is freed at its exit.
    The newer one asks for the name by connecting to it.
    """

    def __init__(self, identity: str) -> None:
        digest = hashlib.sha256(os.fsencode(identity)).hexdigest()[:32]
        self._name = f"\0qstream-notifier-{os.getuid()}-{digest}"
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.setblocking(False)
        self._is_bound = False

    async def claim(self) -> None:
        """Wait until any earlier notifier has exited."""
        deadline = time.monotonic() + _LONGEST_WAIT
        while self._is_taken():
            if time.monotonic() > deadline:
                log.warning("an earlier notifier does not give way")
                return
            with socket.socket(socket.AF_UNIX) as request, suppress(OSError):
                request.setblocking(False)
                request.connect(self._name)
            await asyncio.sleep(0.05)

    def _is_taken(self) -> bool:
        try:
            self._socket.bind(self._name)
        except OSError as error:
            return error.errno == errno.EADDRINUSE
        self._socket.listen()
        self._is_bound = True
        return False

    def has_successor(self) -> bool:
        """Whether a newer notifier of the same user has asked for the name."""
        with suppress(BlockingIOError):
            while self._is_bound:
                with self._socket.accept()[0] as request:
                    peer = request.getsockopt(
                        socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size
                    )
                if _CREDENTIALS.unpack(peer)[1] == os.getuid():
                    return True
        return False


class Notifier:
    def __init__(self, setup: Setup, tasks: asyncio.TaskGroup) -> None:
        self._setup, self._tasks = setup._replace(sinks={}), tasks
        self._states: dict[AlarmName, AlarmState] = {}
        """As the daemon last reported them."""
        self._last = StatusReport([], False, {}, 0)
        self._is_lost = False
        self._sinks: dict[str, Sink] = {}
        self._running: dict[str, asyncio.Task[None]] = {}

    @property
    def patience(self) -> float:
        return self._setup.patience

    async def configure(self, setup: Setup) -> None:
        configure_logs(setup.log_format, setup.log_level)
        before, self._setup = self._setup.sinks, setup
        for name in [name for name in before if before[name] != setup.sinks.get(name)]:
            sink, new = self._sinks[name], setup.sinks.get(name)
            if isinstance(sink, Commands) and getattr(new, "command", ()) != sink.setup.command:
                await self._retire(sink)
            await self._halt(name)
            if isinstance(sink, Commands) and isinstance(new, CommandSetup):
                sink.setup = new
            elif isinstance(sink, Notifications) and isinstance(new, protocol.NotifySetup):
                sink.configure(new)
            else:
                del self._sinks[name]
        for name, wanted in setup.sinks.items():
            if name not in self._sinks and isinstance(wanted, CommandSetup):
                self._sinks[name] = Commands(name, wanted)
            elif name not in self._sinks and isinstance(wanted, protocol.NotifySetup):
                self._sinks[name] = Notifications(name, wanted, setup.folder)
            if name not in self._running:
                sink = self._sinks[name]
                self._remove(sink, [n for n in sink.states if not wanted.alarms.fullmatch(n.topic)])
                self._running[name] = self._tasks.create_task(sink.run())
        self._give_all(list(self._states.values()))

    async def _retire(self, sink: Commands) -> None:
        """A relay that nothing drives any more must not stay at `cleared`."""
        self._remove(sink, list(sink.states))
        await until(lambda: sink.is_done, _RETIRING_SECONDS)

    @staticmethod
    def _remove(sink: Sink, names: list[AlarmName]) -> None:
        for name in names:
            if isinstance(sink, Commands):
                sink.take(sink.states[name].as_unknown(REMOVED, time.time()))
            sink.forget(name)

    async def _halt(self, name: str) -> None:
        (task := self._running.pop(name)).cancel()
        await asyncio.wait([task], timeout=_CLOSING_SECONDS)
        task.cancel()  # Its disk has stalled.

    def follow(self, report: StatusReport) -> dict[str, Counts]:
        for change in report.changes:
            if isinstance(change, AlarmState):
                self._states[change.name] = change
                self._give_all([change])
            elif self._states.pop(change, None):
                for sink in self._sinks.values():
                    if change in sink.states:
                        sink.forget(change)
        if self._is_lost:
            self._is_lost = False
            self._give_all(list(self._states.values()))
        counts = {}
        for name, sink in self._sinks.items():
            if report.takeovers > self._last.takeovers:
                sink.note_takeover()
            sink.review(report)
            counts[name], sink.counts = sink.counts, Counts(sink.counts.connected)
        self._last = report._replace(changes=[])
        return counts

    def lose(self, reason: str) -> None:
        """The daemon has stopped, or stopped answering."""
        self._is_lost, now = True, time.time()
        self._give_all([state.as_unknown(reason, now) for state in self._states.values()])
        for sink in self._sinks.values():
            sink.review(self._last._replace(is_working=False))

    def _give_all(self, states: list[AlarmState]) -> None:
        for name, sink in self._sinks.items():
            wanted = self._setup.sinks[name].alarms.fullmatch
            for state in states:
                if wanted(state.name.topic):
                    sink.take(state)

    @property
    def is_done(self) -> bool:
        return all(sink.is_done for sink in self._sinks.values())

    async def close(self) -> None:
        await asyncio.gather(*map(self._halt, list(self._running)))


async def serve(descriptor: int) -> None:
    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=descriptor))
    if (setup := await protocol.receive(reader)) is None:
        return
    configure_logs(setup.log_format, setup.log_level)
    succession = Succession(setup.identity)
    await succession.claim()
    async with asyncio.TaskGroup() as tasks, AsyncExitStack() as stack:
        notifier = Notifier(setup, tasks)
        stack.push_async_callback(notifier.close)
        await notifier.configure(setup)
        while message := await _next_message(reader, notifier):
            if isinstance(message, Setup):
                await notifier.configure(message)
            else:
                protocol.send(writer, notifier.follow(message))
        notifier.lose(STOPPED)
        last_word = LAST_WORD_SECONDS - _CLOSING_SECONDS
        await until(lambda: notifier.is_done or succession.has_successor(), last_word)
        if not notifier.is_done:
            log.warning("the notifier exits before it has delivered all of its last word")


async def _next_message(
    reader: asyncio.StreamReader, notifier: Notifier
) -> Setup | StatusReport | None:
    message = asyncio.create_task(protocol.receive(reader))
    if not (await asyncio.wait([message], timeout=notifier.patience))[0]:
        log.error("the daemon has not answered for %g s", notifier.patience)
        notifier.lose(STALLED)
    received: Setup | StatusReport | None = await message
    return received
