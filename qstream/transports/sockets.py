"""ZeroMQ sockets for the daemon: where they listen, whom they admit, and how they reconnect."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Self, TypeAlias
from urllib.parse import urlsplit

import zmq
from pydantic import model_validator
from zmq.utils.monitor import parse_monitor_message

from qstream.errors import InputError, RefusalError
from qstream.settings import LocalPath, Section
from qstream.transports import keys
from qstream.transports.addresses import check_address, check_folder, is_loopback
from qstream.transports.connections import Connections
from qstream.transports.link import Link
from qstream.transports.socket_peers import HANDSHAKE_SECONDS, POLICY, Peers
from qstream.transports.tasks import in_thread, running

log = logging.getLogger(__name__)

Socket: TypeAlias = zmq.Socket[bytes]
Parts: TypeAlias = Sequence[bytes]

# ZeroMQ bounds its queues by count, per peer. The size of a message turns that into bytes.
RECEIVE_QUEUE = 64
SEND_QUEUE = 2048
OVERSIZE = 4
"""A message over this many times the limit costs its sender the connection, and is never read."""
POLL_SECONDS = 0.1
# Plain integers, since the arithmetic of enumerations costs more than a send.
NOW, MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)
_LINGER_MILLISECONDS, _PUSH_LINGER_MILLISECONDS = 1000, 60_000
_EVENTS_AT_ONCE = 512
_OPENED = zmq.EVENT_ACCEPTED | zmq.EVENT_CONNECTED
_CHANGED = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED


class Endpoint(Section):
    """The keys that every ZeroMQ source and sink has."""

    bind: str | None = None
    """A `tcp://` or `ipc://` address to listen on."""
    connect: str | None = None
    """Or one to connect to."""
    secret_key: LocalPath | None = None
    """This end's CURVE key, from `qstream keygen`."""
    allowed_keys: tuple[LocalPath, ...] = ()
    """With `bind`: the public keys of the clients to admit."""
    server_key: LocalPath | None = None
    """With `connect`: the other end's public key."""
    trusted_network: bool = False
    """Allows a `bind` that other machines can reach, with no authentication."""

    @model_validator(mode="after")
    def _check_access(self) -> Self:
        if (self.bind is None) == (self.connect is None):
            raise ValueError("give one of bind and connect")
        url = urlsplit(check_address(self.address))
        peers, unused = ("allowed_keys", "server_key")[:: 1 if self.bind else -1]
        if getattr(self, unused) or bool(self.secret_key) != bool(getattr(self, peers)):
            raise ValueError(f"here, CURVE takes both secret_key and {peers}, and no {unused}")
        local = url.scheme == "ipc" or is_loopback(url.hostname or "")
        if self.bind and not (local or self.secret_key or self.trusted_network):
            raise ValueError(
                f"{self.bind} is open to other machines: set secret_key and allowed_keys "
                "(see `qstream keygen`), or trusted_network = true"
            )
        return self

    def check(self) -> None:
        if self.secret_key:
            keys.read_secret(self.secret_key)
            for path in [self.server_key] if self.server_key else self.allowed_keys:
                keys.read_public(path)
        place = self.address.partition("://")[2]
        if self.connect and place.startswith("*:"):
            raise InputError(f"{self.connect} is for bind; connect takes the other end's address")
        if self.address.startswith("ipc://") and len(place.encode()) > zmq.IPC_PATH_MAX_LEN:
            raise InputError(f"the path in {self.address} is over {zmq.IPC_PATH_MAX_LEN} bytes")
        if self.bind and self.bind.startswith("ipc://") and not place.startswith("@"):
            check_folder(Path(place).parent)

    @property
    def address(self) -> str:
        return self.bind or self.connect or ""

    def describe(self) -> str:
        return (
            f"{'on' if self.bind else 'to'} {self.address}{' with CURVE' * bool(self.secret_key)}"
        )


def keep_alive(socket: Socket) -> None:
    """Have TCP find a dead path within 30 s of silence, so that ZeroMQ reconnects.

    ZeroMQ's own heartbeats wait behind messages, so they would take back-pressure for death.
    """
    socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, 15
    socket.tcp_keepalive_intvl, socket.tcp_keepalive_cnt = 5, 3


@asynccontextmanager
async def opened(
    endpoint: Endpoint, kind: int, link: Link, on_peers: Callable[[int], None] = lambda _: None
) -> AsyncIterator[Socket]:
    """A socket that is bound or connecting. `on_peers` gets their number as one comes or goes."""
    async with AsyncExitStack() as stack:
        # A context of its own has its own list of allowed keys, and frees the port when it ends.
        context: zmq.Context[Socket] = zmq.Context()
        stack.push_async_callback(_end, context, link)
        if endpoint.allowed_keys:
            stack.enter_context(keys.admitting(context, endpoint.allowed_keys))
        socket = context.socket(kind)
        linger = _PUSH_LINGER_MILLISECONDS if kind == zmq.PUSH else _LINGER_MILLISECONDS
        stack.callback(socket.close, linger=linger)
        socket.rcvhwm, socket.sndhwm = RECEIVE_QUEUE, SEND_QUEUE
        socket.maxmsgsize = OVERSIZE * link.limits.message_bytes
        socket.ipv6 = "[" in endpoint.address
        keep_alive(socket)
        if kind == zmq.SUB:
            socket.subscribe(b"")
        elif kind == zmq.PUSH:
            # With no peer, results wait in the outbox, where they are counted and events overtake.
            socket.immediate = True
        elif kind == zmq.XPUB:
            socket.xpub_verboser = socket.xpub_nodrop = True
        if endpoint.secret_key:
            keys.secure(socket, endpoint.secret_key, endpoint.server_key)
        events = _OPENED | _CHANGED | zmq.EVENT_CONNECT_RETRIED
        monitor = stack.enter_context(socket.get_monitor_socket(events))
        stack.callback(socket.disable_monitor)
        try:
            if endpoint.bind:
                socket.handshake_ivl = round(1000 * HANDSHAKE_SECONDS)
                socket.bind(endpoint.bind.replace("//localhost:", "//127.0.0.1:"))
            else:
                socket.connect(endpoint.address)
        except zmq.ZMQError as error:
            cause = os.strerror(error.errno or 0)
            raise OSError(f"can't open {endpoint.address}: {cause}") from None
        link.connected = bool(endpoint.bind)
        if endpoint.bind:
            connections = Connections(repr(link.name), link.count_connections(), POLICY)
            stack.enter_context(connections.watching())
            following = _follow_clients(monitor, Peers(connections, endpoint.bind), on_peers)
        else:
            following = _follow_server(socket, monitor, endpoint.address, link, on_peers)
        async with running(following):
            yield socket


async def _end(context: zmq.Context[Socket], link: Link) -> None:
    """Wait for ZeroMQ to send what it still holds, which it does not let anyone count."""
    try:
        await in_thread(context.term)
    except asyncio.CancelledError:
        log.warning("%r closes before its readers have its last messages", link.name)
        raise


async def _follow_clients(monitor: Socket, peers: Peers, on_peers: Callable[[int], None]) -> None:
    while True:
        # At once, since ZeroMQ's thread goes on accepting meanwhile.
        await (asyncio.sleep(0) if monitor.poll(0) else readable(monitor))
        seen = 0
        for event, descriptor in _events(monitor):
            peers.take(event, descriptor)
            seen |= event
        peers.settle()
        if seen & _CHANGED:
            on_peers(len(peers))


async def _follow_server(
    socket: Socket, monitor: Socket, address: str, link: Link, on_peers: Callable[[int], None]
) -> None:
    """Follow the connection, and connect again where ZeroMQ has given up."""
    abandoned = False
    while True:
        await asyncio.sleep(POLL_SECONDS)
        if abandoned and not monitor.poll(0) and not socket.poll(0):
            # After an oversized message or a failed handshake, ZeroMQ never tries again.
            link.reject(RefusalError("protocol", "too large, or a wrong socket or key"), address)
            with suppress(zmq.ZMQError):
                socket.disconnect(address)
            await asyncio.sleep(1.0)
            socket.connect(address)
            abandoned = False
        seen = 0
        for event, _ in _events(monitor):
            seen |= event
            abandoned = event == zmq.EVENT_DISCONNECTED
            link.connected = event == zmq.EVENT_HANDSHAKE_SUCCEEDED
        if seen & _CHANGED:
            on_peers(int(link.connected))


def _events(monitor: Socket) -> Iterator[tuple[int, int]]:
    """Those that are waiting, each with the descriptor that it is about."""
    with suppress(zmq.Again):
        for _ in range(_EVENTS_AT_ONCE):
            report = parse_monitor_message(monitor.recv_multipart(NOW))
            yield report["event"], report["value"]


async def readable(socket: Socket) -> None:
    """Wait until a drained socket may have a message."""
    loop, descriptor, signal = asyncio.get_running_loop(), socket.fileno(), asyncio.Event()
    loop.add_reader(descriptor, signal.set)
    # The descriptor signals once, and any other call on the socket can swallow that.
    timer = loop.call_later(POLL_SECONDS, signal.set)
    try:
        await signal.wait()
    finally:
        timer.cancel()
        loop.remove_reader(descriptor)
