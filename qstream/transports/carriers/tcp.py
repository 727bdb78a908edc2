"""TCP: a connection to an instrument or a serial server, or a listener for those that call in."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from functools import partial
from typing import Literal, Self

from pydantic import model_validator

from qstream.transports.addresses import split_listen
from qstream.transports.carriers.carrier import READ_BYTES, Address, Carrier, check_exposure
from qstream.transports.carriers.inbox import Connection, Inbox
from qstream.transports.link import Context
from qstream.transports.retry import retry
from qstream.transports.tasks import running

log = logging.getLogger(__name__)

MOST_CLIENTS = 256
_CONNECT_SECONDS = 10.0
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
"""A path that has died is noticed within 30 s, where the system has these options."""


class TcpSource(Carrier):
    type: Literal["tcp"]
    connect: Address | None = None
    bind: Address | None = None
    trusted_network: bool = False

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
            call = partial(_call, self.connect, inbox)
            return running(retry(f"keep {inbox.link.name!r} connected to {self.connect}", call))
        return _listening(str(self.bind), inbox)


async def _call(address: str, inbox: Inbox) -> None:
    async with asyncio.timeout(_CONNECT_SECONDS):
        reader, writer = await asyncio.open_connection(*split_listen(address))
    log.info("source %r is connected to %s", inbox.link.name, address)
    inbox.link.connected = True
    try:
        # A serial server passes on whatever its port is in the middle of.
        await _drain(reader, writer, inbox, Connection(inbox, midway=True))
    finally:
        inbox.link.connected = False
        inbox.link.disconnections += 1
    raise ConnectionError("the peer has closed the connection")


@asynccontextmanager
async def _listening(address: str, inbox: Inbox) -> AsyncIterator[None]:
    clients: set[asyncio.Task[None]] = set()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        sender = writer.get_extra_info("peername")[0]
        try:
            await _drain(reader, writer, inbox, Connection(inbox, sender))
        except OSError as error:
            inbox.link.disconnections += 1
            log.warning("source %r has lost %s: %s", inbox.link.name, sender, error)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(clients) >= MOST_CLIENTS:
            log.warning("source %r turns a client away: it has %d", inbox.link.name, len(clients))
            writer.close()
        else:
            clients.add(task := asyncio.create_task(serve(reader, writer)))
            task.add_done_callback(clients.discard)

    with closing(await asyncio.start_server(accept, *split_listen(address))):
        inbox.link.connected = True
        try:
            yield
        finally:
            for task in clients:
                task.cancel()
            await asyncio.gather(*clients, return_exceptions=True)


async def _drain(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, inbox: Inbox, connection: Connection
) -> None:
    with closing(writer), closing(connection):
        raw = writer.get_extra_info("socket")
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in _KEEPALIVE.keys() & vars(socket).keys():
            raw.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE[name])
        while data := await reader.read(READ_BYTES):
            connection.feed(data)
            await inbox.queue.wait_for_room()
