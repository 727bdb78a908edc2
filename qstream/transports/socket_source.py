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
from qstream.transports.sockets import NOW, RECEIVE_QUEUE, Endpoint, Parts, Socket, opened, readable

_GATHER_SECONDS = 0.003


@asynccontextmanager
async def receiving(
    endpoint: Endpoint, kind: Literal["sub", "pull"], link: Link, read: Callable[[Parts], Frame]
) -> AsyncIterator[Batches]:
    """`read` gets a message's first three parts at most."""

    async def batches(socket: Socket) -> Batches:
        while True:
            frames, full = _drain(socket, link, read)
            yield frames
            if full:
                await asyncio.sleep(0)  # A flood must leave the other tasks their turn.
            elif len(frames) > 1:
                # Waking costs more than a message, so a busy feed is left to gather a few;
                # only briefly once a producer's queue may be filling.
                await asyncio.sleep(_GATHER_SECONDS if len(frames) < RECEIVE_QUEUE else 0.001)
            else:
                await readable(socket)

    async with opened(endpoint, zmq.SUB if kind == "sub" else zmq.PULL, link) as socket:
        yield batches(socket)


def _drain(socket: Socket, link: Link, read: Callable[[Parts], Frame]) -> tuple[Received, bool]:
    """The frames that are waiting, and whether there may be more.

    Each is decoded as it is read, which gives ZeroMQ's thread the time to refill its short queue.
    """
    frames, receive, size = Received((), time.monotonic()), socket.recv, 0
    for _ in range(BATCH_MESSAGES):
        try:
            # Uncopied parts know whether more follow, which is slow to ask of the socket.
            part = receive(NOW, False)
        except zmq.Again:
            return frames, False
        parts = [part.bytes]
        while part.more:
            part = receive(NOW, False)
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
