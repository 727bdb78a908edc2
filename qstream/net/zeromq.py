"""ZeroMQ sockets: where they listen, whom they admit, and how they reconnect."""

import asyncio
import logging
import math
import os
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self, TypeAlias
from urllib.parse import urlsplit

import zmq
from pydantic import model_validator
from zmq.utils.monitor import parse_monitor_message

from qstream.core.errors import InputError, RefusalError
from qstream.core.frame import Frame
from qstream.core.settings import Limits, LocalPath, Section
from qstream.formats import message
from qstream.net import keys
from qstream.net.addresses import check_address, check_folder, is_loopback
from qstream.net.background import in_thread, running
from qstream.net.connections import Client, Connections, Policy
from qstream.net.link import Link

log = logging.getLogger(__name__)

HANDSHAKE_SECONDS = 10
"""After which ZeroMQ closes a connection that has not greeted it."""
POLICY = Policy(math.inf, math.inf, math.inf, math.inf)
"""A thousand sensors may have a connection each, and a subscriber never sends."""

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

TWO_PARTS = "expected two parts: the stream's name, then a msgpack map"


class Peers:
    """Follows a monitor's events. The event of a handshake does not say whose it was."""

    def __init__(self, connections: Connections, bind: str) -> None:
        self._connections, self._bind = connections, bind
        self._clients: dict[int, Client] = {}
        """By descriptor."""
        self._new: dict[int, Client] = {}
        """Those that may have yet to greet, oldest first."""
        self._handshakes = 0
        """Among the new."""

    def __len__(self) -> int:
        return len(self._clients)

    def take(self, event: int, descriptor: int) -> None:
        if event == zmq.EVENT_ACCEPTED:
            peer = self._peer_of(descriptor)
            address = peer[0] if isinstance(peer, tuple) else ""
            client = self._connections.admit(address, partial(self._hang_up, descriptor, peer))
            self._clients[descriptor] = self._new[descriptor] = client
        elif event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self._handshakes += 1
        elif event == zmq.EVENT_DISCONNECTED and descriptor in self._clients:
            client = self._clients.pop(descriptor)
            timed_out = self._new.pop(descriptor, None) and _age(client) > 0.9 * HANDSHAKE_SECONDS
            self._connections.remove(client, "idle" if timed_out else None)

    def settle(self) -> None:
        """Find who has greeted: all, if the counts agree; or else those that outlast the limit."""
        while self._new:
            descriptor, client = next(iter(self._new.items()))
            if self._handshakes < len(self._new) and _age(client) < HANDSHAKE_SECONDS + 1:
                return
            del self._new[descriptor]
            self._handshakes = max(self._handshakes - 1, 0)
            self._connections.note_message(client)
            client.is_exempt = True
        self._handshakes = 0

    def _peer_of(self, descriptor: int) -> object:
        """None if ZeroMQ has closed the descriptor, which may be some other file's by now."""
        with suppress(OSError), _borrowed(descriptor) as connection:
            own = connection.getsockname()
            if isinstance(own, tuple):
                is_ours = self._bind.startswith("tcp:") and own[1] == urlsplit(self._bind).port
            else:
                is_ours = self._bind == "ipc://" + os.fsdecode(own).replace("\0", "@")
            return connection.getpeername() if is_ours else None
        return None

    def _hang_up(self, descriptor: int, peer: object) -> None:
        """ZeroMQ has no call for this. It finds the connection ended, and closes the descriptor."""
        if peer is not None and self._peer_of(descriptor) == peer:
            with suppress(OSError), _borrowed(descriptor) as connection:
                connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    connection = socket.socket(fileno=descriptor)
    try:
        yield connection
    finally:
        connection.detach()


def _age(client: Client) -> float:
    return time.monotonic() - client.heard_at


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


def read_parts(parts: Parts, limits: Limits, *, widen: bool = True) -> Frame:
    if len(parts) != 2:
        raise RefusalError("parts", TWO_PARTS)
    return message.decode(message.stream_name(parts[0], limits), parts[1], limits, widen=widen)


def write_parts(frame: Frame) -> Parts:
    return frame.stream.encode(), message.encode(frame)
