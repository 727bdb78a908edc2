"""TCP: a connection to an instrument or a serial server, or a listener for those that call in."""

import asyncio
import logging
import math
import socket
import statistics
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from typing import Literal, Self

from pydantic import model_validator

from qstream.decode.delivery import Peer
from qstream.net.addresses import split_listen
from qstream.net.background import retry, running
from qstream.net.connections import TCP_SENSORS, Client, Connections, listening
from qstream.net.link import Context
from qstream.sources.carrier import (
    QUIET_SECONDS,
    READ_BYTES,
    Address,
    ByteStream,
    Carrier,
    Inbox,
    check_exposure,
)

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 10.0
_SHORTEST_IDLE, _LONGEST_IDLE = 20.0, 3600.0
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
"""A path that has died is noticed within 30 s, where the system has these options."""


class TcpSource(Carrier):
    """Reads TCP connections."""

    type: Literal["tcp"]
    connect: Address | None = None
    """`HOST:PORT` of a sensor. It reconnects after 20 s of silence, or three usual pauses. Not in a
    cluster."""
    bind: Address | None = None
    """Or `HOST:PORT` to listen on."""
    trusted_network: bool = False
    """Allows a `bind` that other machines can reach, with no authentication."""

    @model_validator(mode="after")
    def _check_address(self) -> Self:
        if (self.connect is None) == (self.bind is None):
            raise ValueError("give one of connect and bind")
        if self.bind:
            check_exposure(self.bind, self.trusted_network)
        return self

    def attach(self, context: Context) -> None:
        if self.connect and context.peers == "cluster":
            raise ValueError(
                "in a cluster every worker would connect, and take each sample again; "
                "use bind, or read it with a single daemon"
            )

    def describe(self) -> str:
        place = f"from {self.connect}" if self.connect else f"on {self.bind}"
        return f"{self.reading.payload} by TCP {place}"

    def carrying(self, inbox: Inbox) -> AbstractAsyncContextManager[None]:
        if self.connect:
            call = _Caller(self.connect, inbox).call
            return running(retry(f"keep {inbox.link.name!r} connected to {self.connect}", call))
        return _listening(str(self.bind), inbox)


class _Caller:
    """A gateway may hang with its socket open, so a connection that is idle is made anew."""

    def __init__(self, address: str, inbox: Inbox) -> None:
        self._address, self._inbox = address, inbox
        self._pauses: deque[float] = deque(maxlen=5)
        """The last between two reads, of those that were quiet spells."""
        self._heard, self._least_idle = math.nan, _SHORTEST_IDLE

    async def call(self) -> None:
        link = self._inbox.link
        async with asyncio.timeout(_CONNECT_SECONDS):
            reader, writer = await asyncio.open_connection(*split_listen(self._address))
        log.info("source %r is connected to %s", link.name, self._address)
        link.connected = True
        try:
            # A serial server passes on whatever its port is in the middle of.
            with closing(writer), closing(ByteStream(self._inbox, midway=True)) as connection:
                _keep_alive(writer)
                await self._read(reader, connection)
        finally:
            link.connected = False
            link.disconnections += 1
        raise ConnectionError("the peer has closed the connection")

    async def _read(self, reader: asyncio.StreamReader, connection: ByteStream) -> None:
        opened: float | None = time.monotonic()
        while data := await self._next(reader):
            now = time.monotonic()
            if opened is not None and now - opened > QUIET_SECONDS:
                connection.midway = False
            if now - self._heard > QUIET_SECONDS:
                self._pauses.append(now - self._heard)
            opened, self._heard, self._least_idle = None, now, _SHORTEST_IDLE
            connection.feed(data)
            await self._inbox.queue.wait_for_room()

    async def _next(self, reader: asyncio.StreamReader) -> bytes:
        # One pause may have been an outage.
        usual = statistics.median_low(self._pauses) if len(self._pauses) > 1 else 0.0
        idle = max(self._least_idle, min(3 * usual, _LONGEST_IDLE))
        try:
            async with asyncio.timeout(idle):
                return await reader.read(READ_BYTES)
        except TimeoutError:
            self._least_idle = min(2 * self._least_idle, _LONGEST_IDLE / 10)
            raise ConnectionError(f"it has sent nothing for {idle:.0f} s") from None


@asynccontextmanager
async def _listening(address: str, inbox: Inbox) -> AsyncIterator[None]:
    link, tasks = inbox.link, set[asyncio.Task[None]]()
    name, longest = f"source {link.name!r}", inbox.payload.payload_bytes
    connections = Connections(name, link.count_connections(), TCP_SENSORS, longest)

    async def read(reader: asyncio.StreamReader, client: Client, connection: ByteStream) -> None:
        while data := await reader.read(READ_BYTES):
            if connection.feed(data):
                connections.note_message(client)
            connections.note_unfinished(client, len(connection.framing.held))
            if inbox.queue.is_full:
                client.is_exempt = True
                await inbox.queue.wait_for_room()
                connections.note_message(client)
                client.is_exempt = False

    async def serve(
        reader: asyncio.StreamReader, writer: asyncio.StreamWriter, client: Client
    ) -> None:
        try:
            with (
                closing(writer),
                closing(ByteStream(inbox, client.address, peer=Peer())) as connection,
            ):
                await read(reader, client, connection)
        except OSError as error:
            link.disconnections += 1
            log.warning("%s has lost %s: %s", name, client.address, error)
        finally:
            connections.remove(client)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        _keep_alive(writer)
        client = connections.admit_transport(writer.transport)
        tasks.add(task := asyncio.create_task(serve(reader, writer, client)))
        task.add_done_callback(tasks.discard)

    def protocol() -> asyncio.Protocol:
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), accept)

    with connections.watching():
        try:
            async with listening(address, protocol):
                link.connected = True
                yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


def _keep_alive(writer: asyncio.StreamWriter) -> None:
    raw = writer.get_extra_info("socket")
    raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in _KEEPALIVE.keys() & vars(socket).keys():
        raw.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE[name])
