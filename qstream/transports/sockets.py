"""ZeroMQ sockets for the daemon: where they listen, whom they admit, and how they are drained."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Self, TypeAlias
from urllib.parse import urlsplit

import zmq
import zmq.backend
from pydantic import model_validator
from zmq.utils.monitor import parse_monitor_message

from qstream.errors import RefusalError
from qstream.frame import Frame
from qstream.settings import LocalPath, Section
from qstream.transports import keys
from qstream.transports.addresses import check_address, is_loopback
from qstream.transports.link import BATCH_BYTES, BATCH_MESSAGES, Batches, Link, Offer

Socket: TypeAlias = zmq.Socket[bytes]
Parts: TypeAlias = Sequence[bytes]

# ZeroMQ bounds its queues by count, per peer. The size of a message turns that into bytes.
RECEIVE_QUEUE = 64
SEND_QUEUE = 2048
OVERSIZE = 4
"""A message over this many times the limit costs its sender the connection, and is never read."""
_CLOSING_SECONDS = 1.0
_GATHER_SECONDS = 0.001
# Plain integers, since the arithmetic of enumerations costs more than a send.
_NOW, _MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)


class Endpoint(Section):
    """The keys that every ZeroMQ source and sink has."""

    bind: str | None = None
    connect: str | None = None
    secret_key: LocalPath | None = None
    allowed_keys: tuple[LocalPath, ...] = ()
    """With `bind`: the public keys of the clients to admit."""
    server_key: LocalPath | None = None
    """With `connect`: the other end's public key."""
    trusted_network: bool = False

    @model_validator(mode="after")
    def _check_access(self) -> Self:
        if (self.bind is None) == (self.connect is None):
            raise ValueError("give one of bind and connect")
        url = urlsplit(check_address(self.address))
        peers, unused = ("allowed_keys", "server_key")[:: 1 if self.bind else -1]
        if getattr(self, unused) or bool(self.secret_key) != bool(getattr(self, peers)):
            raise ValueError(f"here, CURVE takes both secret_key and {peers}, and no {unused}")
        if self.secret_key:
            keys.read_secret(self.secret_key)
            for path in [self.server_key] if self.server_key else self.allowed_keys:
                keys.read_public(path)
        local = url.scheme == "ipc" or is_loopback(url.hostname or "")
        if self.bind and not (local or self.secret_key or self.trusted_network):
            raise ValueError(
                f"{self.bind} is open to other machines: set secret_key and allowed_keys "
                "(see `qstream keygen`), or trusted_network = true"
            )
        return self

    @property
    def address(self) -> str:
        return self.bind or self.connect or ""

    def describe(self) -> str:
        return (
            f"{'on' if self.bind else 'to'} {self.address}{' with CURVE' * bool(self.secret_key)}"
        )


@asynccontextmanager
async def receiving(
    endpoint: Endpoint, kind: int, link: Link, read: Callable[[Parts], Frame]
) -> AsyncIterator[Batches]:
    """A SUB or PULL socket as a source. `read` gets a message's first three parts at most."""

    async def batches(socket: Socket) -> Batches:
        while True:
            frames, full = _drain(socket, link, read)
            yield frames
            if full:
                await asyncio.sleep(0)  # A flood must leave the other tasks their turn.
            elif len(frames) > 1:
                # Waking costs more than a message, so a busy feed is left to gather a few.
                await asyncio.sleep(_GATHER_SECONDS)
            else:
                await _stirred(socket)

    async with _opened(endpoint, kind, link) as socket:
        yield batches(socket)


async def _stirred(socket: Socket) -> None:
    """Wait until a drained socket may have a message."""
    loop, descriptor, signal = asyncio.get_running_loop(), socket.fileno(), asyncio.Event()
    loop.add_reader(descriptor, signal.set)
    # The descriptor signals once, and any other call on the socket can swallow that.
    timer = loop.call_later(0.1, signal.set)
    try:
        await signal.wait()
    finally:
        timer.cancel()
        loop.remove_reader(descriptor)


def _drain(socket: Socket, link: Link, read: Callable[[Parts], Frame]) -> tuple[list[Frame], bool]:
    """The frames that are waiting, and whether there may be more."""
    frames: list[Frame] = []
    receive, size = socket.recv, 0
    for _ in range(BATCH_MESSAGES):
        try:
            # Uncopied parts know whether more follow, which is slow to ask of the socket.
            part = receive(_NOW, False)
        except zmq.Again:
            return frames, False
        parts = [part.bytes]
        while part.more:
            part = receive(_NOW, False)
            parts[2:] = [part.bytes]  # Whatever follows the third part replaces it.
        link.messages += 1
        try:
            frames.append(read(parts))
        except RefusalError as refusal:
            link.reject(refusal, parts[0][:80].decode(errors="replace") if parts[1:] else "")
        size += len(parts[-1])
        if size >= BATCH_BYTES:
            break
    return frames, True


@asynccontextmanager
async def sending(
    endpoint: Endpoint, kind: int, link: Link, write: Callable[[Frame], Parts]
) -> AsyncIterator[Offer]:
    """A PUB or PUSH socket as a sink. `write` gives a message's parts, or none to send nothing."""
    async with _opened(endpoint, kind, link) as socket:
        outbox = _Outbox(socket, link, write)
        try:
            yield outbox.offer
        finally:
            await outbox.close()


class _Outbox:
    """Sends at once where it can, and keeps the rest up to the limit."""

    def __init__(self, socket: Socket, link: Link, write: Callable[[Frame], Parts]) -> None:
        self._socket, self._link, self._write = socket, link, write
        self._send_part = zmq.backend.Socket.send  # The subclass's wrapper only adds time.
        self._backlog: deque[tuple[Parts, int]] = deque()
        self._flushing: asyncio.Task[None] | None = None

    def offer(self, frames: list[Frame]) -> None:
        # Messages this small keep ZeroMQ's own queue within the limit too.
        largest = self._link.limits.queue_bytes // SEND_QUEUE
        # All are encoded first, so that one waking of ZeroMQ's thread serves many.
        for parts, frame in zip(list(map(self._write, frames)), frames, strict=True):
            if parts and len(parts[-1]) <= largest:
                self._post(parts, frame)
            elif parts:
                step = max(len(frame) * largest // len(parts[-1]), 1)
                for start in range(0, len(frame), step):
                    piece = frame.cut(start, start + step)
                    self._post(self._write(piece), piece)

    def _post(self, parts: Parts, frame: Frame) -> None:
        link = self._link
        if not self._backlog and self._send(parts):
            return
        if link.queued_bytes + _footprint(parts) > link.limits.queue_bytes:
            link.missed += len(frame)
            return
        if not self._backlog:
            self._flushing = asyncio.create_task(self._flush())
        self._backlog.append((parts, len(frame)))
        link.queued_bytes += _footprint(parts)

    def _send(self, parts: Parts) -> bool:
        try:
            for part in parts[:-1]:
                self._send_part(self._socket, part, _MORE)
            self._send_part(self._socket, parts[-1], _NOW)
        except zmq.Again:
            return False
        self._link.messages += 1
        return True

    async def _flush(self) -> None:
        while self._backlog:
            for _ in range(min(len(self._backlog), SEND_QUEUE // 4)):
                if not self._send(self._backlog[0][0]):
                    await asyncio.sleep(0.01)
                    break
                self._link.queued_bytes -= _footprint(self._backlog.popleft()[0])
            else:
                if self._backlog:
                    await asyncio.sleep(0)

    async def close(self) -> None:
        if self._flushing:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._flushing, _CLOSING_SECONDS)
        self._link.missed += sum(rows for _, rows in self._backlog)
        self._link.queued_bytes = 0


def _footprint(parts: Parts) -> int:
    return sum(map(len, parts)) + 200  # Python's own objects.


@asynccontextmanager
async def _opened(endpoint: Endpoint, kind: int, link: Link) -> AsyncIterator[Socket]:
    async with AsyncExitStack() as stack:
        # A context of its own has its own list of allowed keys, and frees the port when it ends.
        context: zmq.Context[Socket] = zmq.Context()
        stack.push_async_callback(asyncio.to_thread, context.term)
        if endpoint.allowed_keys:
            stack.enter_context(keys.admitting(context, endpoint.allowed_keys))
        socket = context.socket(kind)
        stack.callback(socket.close, linger=round(1000 * _CLOSING_SECONDS))
        socket.rcvhwm, socket.sndhwm = RECEIVE_QUEUE, SEND_QUEUE
        socket.maxmsgsize = OVERSIZE * link.limits.message_bytes
        socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl = 1, 30, 10
        socket.ipv6 = "[" in endpoint.address
        if kind == zmq.SUB:
            socket.subscribe(b"")
        if endpoint.secret_key:
            keys.secure(socket, endpoint.secret_key, endpoint.server_key)
        try:
            if endpoint.bind:
                socket.bind(endpoint.bind.replace("//localhost:", "//127.0.0.1:"))
                link.connected = True
            else:
                await stack.enter_async_context(_connecting(socket, endpoint.address, link))
        except zmq.ZMQError as error:
            raise OSError(
                f"can't open {endpoint.address}: {os.strerror(error.errno or 0)}"
            ) from None
        yield socket


@asynccontextmanager
async def _connecting(socket: Socket, address: str, link: Link) -> AsyncIterator[None]:
    """Connect, follow the connection's state, and return after ZeroMQ has given it up."""

    async def follow() -> None:
        abandoned = False
        while True:
            await asyncio.sleep(0.1)
            if abandoned and not monitor.poll(0) and not socket.poll(0):
                # After an oversized message or a failed handshake, ZeroMQ never tries again.
                link.reject(
                    RefusalError("protocol", "too large, or a wrong socket or key"), address
                )
                with suppress(zmq.ZMQError):
                    socket.disconnect(address)
                await asyncio.sleep(1.0)
                socket.connect(address)
                abandoned = False
            while monitor.poll(0):
                event = parse_monitor_message(monitor.recv_multipart())["event"]
                link.connected = event == zmq.EVENT_HANDSHAKE_SUCCEEDED
                abandoned = event == zmq.EVENT_DISCONNECTED

    events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
    with socket.get_monitor_socket(events) as monitor:
        follower = asyncio.create_task(follow())
        try:
            socket.connect(address)
            yield
        finally:
            follower.cancel()
            socket.disable_monitor()
