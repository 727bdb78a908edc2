"""The daemon's side of its notifier: start it, report to it, and start another if it fails."""

import asyncio
import logging
import socket
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from qstream.alarms.state import AlarmName, AlarmState
from qstream.alarms.table import SWEEP_SECONDS, Update
from qstream.config import Config
from qstream.monitoring.status import Status
from qstream.net.background import retry, running, wait_for_event
from qstream.notifier import protocol
from qstream.notifier.protocol import LAST_WORD_SECONDS, Counts, Setup, StatusReport
from qstream.notifier.settings import AlarmSink

log = logging.getLogger(__name__)

_MOST_UNANSWERED = 40
"""Periods without an answer, after which the notifier is replaced. Our own stalls don't count."""
_STARTING_PERIODS = 200


class NotifierProcess:
    """It runs from the first configuration that has a `notify` or `command` sink."""

    def __init__(self, status: Status) -> None:
        self._status = status
        self._setup: Setup | None = None
        self._changes: list[AlarmState | AlarmName] = []
        self._news = asyncio.Event()
        self._unanswered = 0
        self._process: asyncio.subprocess.Process | None = None
        self._writer: asyncio.StreamWriter | None = None
        status.alarms.subscribers.append(self._note)

    def configure(self, config: Config) -> None:
        sinks = {n: sink.setup() for n, sink in config.sinks.items() if isinstance(sink, AlarmSink)}
        if sinks or self._setup:
            self._setup = Setup(
                sinks=sinks,
                folder=config.state_folder,
                identity=str(config.state_folder or config.metrics.listen),
                patience=self._status.alarms.longest_stall,
                log_format=config.log.format,
                log_level=config.log.level,
            )
            self._news.set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Leaving waits for the notifier's last word."""
        try:
            async with running(retry("keep the notifier running", self._supervise)):
                yield
        finally:
            if self._setup and not await self._wait_for_last_word():
                log.warning("the notifier has failed, so another has the last word")
                _, writer = await self._start()
                protocol.send(writer, self._setup)
                await self._wait_for_last_word()

    async def _wait_for_last_word(self) -> bool:
        """Whether the notifier has had it."""
        if self._process and self._writer:
            self._report(self._writer)
            with suppress(OSError):  # Which a timeout is.
                self._writer.write_eof()
                await asyncio.wait_for(self._process.wait(), LAST_WORD_SECONDS + 1)
        return await self._kill() == 0

    def _note(self, update: Update) -> None:
        if self._writer and (update.changed or update.gone):
            self._changes += [update.present] * update.changed + [update.present.name] * update.gone
            self._news.set()

    async def _supervise(self) -> None:
        while not self._setup:
            self._news.clear()
            await self._news.wait()
        reader, writer = await self._start()
        async with running(self._keep_reporting(writer)):
            while (answer := await protocol.receive(reader)) is not None:
                self._count(answer)
        self._count(dict.fromkeys(self._setup.sinks, Counts(connected=False)))
        raise OSError(f"it has ended with status {await self._kill()}")

    async def _start(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        ours, theirs = socket.socketpair()
        # It must not import from a working folder that we don't.
        safe = [] if {"", str(Path.cwd())} & set(sys.path) else ["-P"]
        with theirs:
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, *safe, "-m", "qstream.notifier", str(theirs.fileno())),
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # A signal to our process group must not reach it.
            )
        reader, writer = await asyncio.open_connection(sock=ours)
        self._writer, self._unanswered = writer, -_STARTING_PERIODS
        self._changes = list(self._status.alarms)
        return reader, writer

    async def _keep_reporting(self, writer: asyncio.StreamWriter) -> None:
        sent, period_ends = None, 0.0
        while self._unanswered < _MOST_UNANSWERED:
            self._news.clear()
            if self._setup and self._setup is not sent:
                protocol.send(writer, sent := self._setup)
            self._report(writer)
            if time.monotonic() >= period_ends:
                self._unanswered, period_ends = (
                    self._unanswered + 1,
                    time.monotonic() + SWEEP_SECONDS,
                )
            await asyncio.sleep(0.005)  # Changes that come together share a report.
            await wait_for_event(self._news, period_ends)
        log.error("the notifier has stopped answering")
        writer.transport.abort()

    def _report(self, writer: asyncio.StreamWriter) -> None:
        status = self._status
        is_working = status.alarms.is_working  # First, since it may find a stall.
        changes, self._changes = self._changes, []
        takeovers = status.cluster.orphans_taken if status.cluster else 0
        protocol.send(writer, StatusReport(changes, is_working, status.faults, takeovers))

    def _count(self, answer: dict[str, Counts]) -> None:
        self._unanswered = 0
        for name, counts in answer.items():
            if link := self._status.sinks.get(name):
                link.connected = counts.connected
                link.messages += counts.messages
                link.missed += counts.missed
                link.missed_events += counts.missed

    async def _kill(self) -> int | None:
        process, writer, self._process, self._writer = self._process, self._writer, None, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
        if writer:
            writer.close()
        return await process.wait() if process else None
