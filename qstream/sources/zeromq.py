"""A SUB or PULL socket as a source of qstream's own messages."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, Literal, TypeAlias

import zmq
import zmq.backend

from qstream.core.batch import Batch
from qstream.core.errors import RefusalError
from qstream.formats.batches import Refuse, decode_batches
from qstream.net.link import BATCH_BYTES, Batches, Link, Received, SourceSettings
from qstream.net.zeromq import (
    NOW,
    RECEIVE_QUEUE,
    TWO_PARTS,
    Endpoint,
    Socket,
    opened,
    readable,
)
from qstream.sources.gathering import Gathering

Read: TypeAlias = Callable[[list[bytes], list[bytes], Refuse], list[Batch]]
"""Takes the first part of each message, or b"" where it has only one, and then the last parts."""

_BRIEF_SECONDS = 0.001
"""The pause for gathering, once a producer's queue may be filling."""
_MOST_MESSAGES = 1024
"""About a turn's work."""


class ZeroMQSource(Endpoint, SourceSettings):
    """Receives qstream's own messages."""

    type: Literal["zeromq"]
    socket: Literal["sub", "pull"] = "sub"
    """With `pull` a producer waits for the daemon; with `sub` a plain one discards."""

    def describe(self) -> str:
        return f"ZeroMQ {self.socket.upper()} {super().describe()}"

    def receiving(self, link: Link) -> AbstractAsyncContextManager[Batches]:
        def read(names: list[bytes], payloads: list[bytes], refuse: Refuse) -> list[Batch]:
            def explain(index: int, refusal: RefusalError) -> None:
                refuse(index, refusal if names[index] else RefusalError("parts", TWO_PARTS))

            return decode_batches(names, payloads, link.limits, explain)

        return receiving(self, self.socket, link, read)


@asynccontextmanager
async def receiving(
    endpoint: Endpoint, kind: Literal["sub", "pull"], link: Link, read: Read
) -> AsyncIterator[Batches]:
    async def batches(socket: Socket) -> Batches:
        gathering = Gathering()
        while True:
            read_at, (keys, payloads, full) = time.monotonic(), _drain(socket, link)
            refuse = partial(_refuse, link, keys)
            yield Received.of_batches(read(keys, payloads, refuse) if keys else [], read_at)
            if full:
                await asyncio.sleep(0)  # A flood must leave the other tasks their turn.
            elif pause := gathering.pause(len(keys)):
                await asyncio.sleep(pause if len(keys) < RECEIVE_QUEUE else _BRIEF_SECONDS)
            else:
                await readable(socket)

    async with opened(endpoint, zmq.SUB if kind == "sub" else zmq.PULL, link) as socket:
        yield batches(socket)


def _refuse(link: Link, keys: list[bytes], index: int, refusal: RefusalError) -> None:
    link.reject(refusal, keys[index][:80].decode(errors="replace"))


def _drain(socket: Socket, link: Link) -> tuple[list[bytes], list[bytes], bool]:
    """The first and last parts of the messages that are waiting, and whether there may be more."""
    keys, payloads, size = [], [], 0
    # Uncopied parts know whether more follow, which is slow to ask of the socket.
    receive: Callable[[], Any] = partial(zmq.backend.Socket.recv, socket, NOW, False)
    try:
        for _ in range(_MOST_MESSAGES):
            part, key = receive(), b""
            if part.more:
                key, part = part.bytes, receive()
            if part.more:
                while part.more:
                    part = receive()
                link.messages += 1
                _refuse(link, [key], 0, RefusalError("parts", "expected at most two parts"))
                continue
            keys.append(key)
            payloads.append(payload := part.bytes)
            if (size := size + len(payload)) >= BATCH_BYTES:
                break
    except zmq.Again:
        return keys, payloads, False
    finally:
        link.messages += len(keys)
    return keys, payloads, True
