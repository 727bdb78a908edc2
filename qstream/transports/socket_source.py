"""A SUB or PULL socket as a source."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Literal

import zmq

from qstream.errors import RefusalError
from qstream.frame import Frame
from qstream.transports.link import BATCH_BYTES, BATCH_MESSAGES, Batches, Link, Received
from qstream.transports.sockets import NOW, POLL_SECONDS, Endpoint, Parts, Socket, opened

_GATHER_SECONDS = 0.001


@asynccontextmanager
async def receiving(
    endpoint: Endpoint, kind: Literal["sub", "pull"], link: Link, read: Callable[[Parts], Frame]
) -> AsyncIterator[Batches]:
    """`read` gets a message's first three parts at most."""

    async def batches(socket: Socket) -> Batches:
        while True:
            frames = Received((), time.monotonic())
            messages, full = _drain(socket)
            link.messages += len(messages)
            for parts in messages:
                try:
                    frames.append(read(parts))
                except RefusalError as refusal:
                    name = parts[0][:80].decode(errors="replace") if parts[1:] else ""
                    link.reject(refusal, name)
            yield frames
            if full:
                await asyncio.sleep(0)  # A flood must leave the other tasks their turn.
            elif len(frames) > 1:
                # Waking costs more than a message, so a busy feed is left to gather a few.
                await asyncio.sleep(_GATHER_SECONDS)
            else:
                await _readable(socket)

    async with opened(endpoint, zmq.SUB if kind == "sub" else zmq.PULL, link) as socket:
        yield batches(socket)


def _drain(socket: Socket) -> tuple[list[Parts], bool]:
    """The messages that are waiting, and whether there may be more."""
    messages: list[Parts] = []
    receive, size = socket.recv, 0
    try:
        for _ in range(BATCH_MESSAGES):
            # Uncopied parts know whether more follow, which is slow to ask of the socket.
            part = receive(NOW, False)
            parts = [part.bytes]
            while part.more:
                part = receive(NOW, False)
                parts[2:] = [part.bytes]  # Whatever follows the third part replaces it.
            messages.append(parts)
            size += len(parts[0]) + len(parts[-1])
            if size >= BATCH_BYTES:
                break
    except zmq.Again:
        return messages, False
    return messages, True


async def _readable(socket: Socket) -> None:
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
