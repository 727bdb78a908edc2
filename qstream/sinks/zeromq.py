"""A PUB or PUSH socket as a sink of qstream's own messages."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Literal, TypeAlias

import zmq
import zmq.backend

from qstream.alarms.frames import AlarmFrame
from qstream.alarms.state import AlarmName
from qstream.core.frame import Frame
from qstream.engine.results import Results
from qstream.formats.batches import encode_batch
from qstream.net.background import running
from qstream.net.link import BATCH_BYTES, SinkSettings
from qstream.net.outbox import Outbox, is_repeat
from qstream.net.queue import pieces
from qstream.net.zeromq import (
    MORE,
    NOW,
    POLL_SECONDS,
    SEND_QUEUE,
    Endpoint,
    Parts,
    Socket,
    opened,
    write_parts,
)

log = logging.getLogger(__name__)

Encode: TypeAlias = Callable[[Sequence[Frame]], Sequence[Parts]]
"""A message for each frame, of one or two parts. One with none is counted as missed."""

_BLOCKED_SECONDS = 0.01
_PATIENCE_SECONDS = 0.1
"""How long a slow subscriber may hold up the others."""
_RESEND_SECONDS = 60.0
_REPEATS_A_SECOND = 1000


def write_messages(frames: Sequence[Frame]) -> list[Parts]:
    if not isinstance(frames, Results):
        return list(map(write_parts, frames))
    messages = [write_parts(event.frame) for event in frames.events]
    for batch in frames.batches:
        messages += zip(map(str.encode, batch.streams), encode_batch(batch), strict=True)
    return messages


class ZeroMQSink(Endpoint, SinkSettings):
    """Sends results as qstream's own messages."""

    type: Literal["zeromq"]
    socket: Literal["pub", "push"] = "pub"
    """`pub` serves any number of readers; `push` queues for one."""

    def describe(self) -> str:
        return f"ZeroMQ {self.socket.upper()} {super().describe()}"

    def sending(self, outbox: Outbox) -> AbstractAsyncContextManager[None]:
        return sending(self, self.socket, outbox, write_messages)


@asynccontextmanager
async def sending(
    endpoint: Endpoint, kind: Literal["pub", "push"], outbox: Outbox, encode: Encode
) -> AsyncIterator[None]:
    sender = (_Broadcaster if kind == "pub" else _Pusher)(outbox, encode)
    async with (
        opened(endpoint, sender.kind, outbox.link, sender.on_peers) as sender.socket,
        running(sender.run()),
    ):
        outbox.send_now = sender.send
        try:
            yield
        finally:
            outbox.send_now, outbox.has_sure_reader = None, False


class _Sender(ABC):
    kind: int
    socket: Socket

    def __init__(self, outbox: Outbox, encode: Encode) -> None:
        self._outbox, self._link, self._encode = outbox, outbox.link, encode
        self._left_queued = outbox.link.queued_bytes

    @abstractmethod
    def on_peers(self, peers: int) -> None:
        """A peer has come or gone, which leaves these many."""

    def send(self, frames: Sequence[Frame]) -> Sequence[Frame]:
        """Send until the socket would block, and return the rest."""
        # Messages this small keep ZeroMQ's own queue within the limit too.
        largest = self._link.limits.queue_bytes // SEND_QUEUE
        send = zmq.backend.Socket.send  # Unwrapped is faster.
        socket, link = self.socket, self._link
        # All are encoded first, so that one waking of ZeroMQ's thread serves many.
        for index, parts in enumerate(self._encode(frames)):
            if not parts:
                link.miss(frames[index])
            elif (size := len(parts[-1])) > largest and (
                len(cut := pieces(frames[index], size, largest * 7 // 8)) > 1
            ):
                if unsent := self.send(cut):
                    return [*unsent, *frames[index + 1 :]]
            else:
                try:
                    if len(parts) > 1:
                        send(socket, parts[0], MORE)
                    send(socket, parts[-1], NOW)
                except zmq.Again:
                    return frames[index:]
                link.messages += 1
        return ()

    def _send_queued(self, budget: int = BATCH_BYTES) -> bool:
        """Send what has been queued since the last time, and a batch more, unless it blocks.

        A turn of the stages can make several batches, so at one a turn a queue would only grow.
        """
        link, goal = self._link, max(self._left_queued - BATCH_BYTES, 0)
        flowing = self._send_batch(budget)
        while flowing and link.queued_bytes > goal and not self._outbox.paused:
            flowing = self._send_batch(budget)
        self._left_queued = link.queued_bytes
        return flowing

    def _send_batch(self, budget: int) -> bool:
        """Returns whether the socket took it all."""
        outbox = self._outbox
        if not self.socket.poll(0, zmq.POLLOUT):
            return False
        frames = outbox.take(budget)
        unsent = self.send(frames)
        outbox.settle(sum(map(len, frames)) - sum(map(len, unsent)))
        outbox.put_back(unsent)
        left = set(unsent)
        for frame in frames:
            if isinstance(frame, AlarmFrame) and frame not in left:
                self._after_state(frame)
        return not unsent

    @abstractmethod
    def _after_state(self, state: AlarmFrame) -> None:
        """See that an alarm's state, just sent, reaches every reader."""

    @abstractmethod
    async def run(self) -> None:
        """Empty the outbox, until cancelled."""


class _Pusher(_Sender):
    """PUSH deals messages to its peers in turn, so a repeat goes out once for each of them."""

    kind = zmq.PUSH
    _peers = 0

    def on_peers(self, peers: int) -> None:
        self._peers, self._outbox.has_sure_reader = peers, peers > 0
        if peers:  # One that has left may have taken a state with it.
            self._outbox.announce()

    async def run(self) -> None:
        while True:
            await self._outbox.wait()
            # A repeat's copies must follow it at once, so among several peers events go singly.
            budget = 1 if self._peers > 1 and self._outbox.events else BATCH_BYTES
            if not self._send_queued(budget):
                await asyncio.sleep(_BLOCKED_SECONDS)

    def _after_state(self, state: AlarmFrame) -> None:
        if is_repeat(state):
            self.send([state] * (self._peers - 1))
        elif self._peers > 1:
            self._outbox.repeat([state.states[0].name])


class _Broadcaster(_Sender):
    """An XPUB socket, which shows subscriptions, and shows when a subscriber's queue is full.

    It is then left to discard for that subscriber. ZeroMQ does not say when the discarding ends,
    so from then on each new state is repeated for a while.
    """

    kind = zmq.XPUB

    def __init__(self, outbox: Outbox, encode: Encode) -> None:
        super().__init__(outbox, encode)
        self._discarding = self._has_discarded = False
        self._resend_until: dict[AlarmName, float] = {}

    def on_peers(self, peers: int) -> None:
        self._has_discarded &= peers > 0

    async def run(self) -> None:
        async with running(self._greet()), running(self._resend()):
            await self._broadcast()

    async def _broadcast(self) -> None:
        while True:
            await self._outbox.wait()
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while self._outbox and not self._outbox.paused:
                if self._send_queued():
                    await asyncio.sleep(0)
                elif time.monotonic() < deadline:
                    await asyncio.sleep(_BLOCKED_SECONDS)
                else:
                    log.warning("a subscriber of sink %r is too slow", self._link.name)
                    self._discarding = self._has_discarded = True
                    self.socket.xpub_nodrop = False
            if self._discarding:
                self._discarding, self.socket.xpub_nodrop = False, True

    def _after_state(self, state: AlarmFrame) -> None:
        name, deadline = state.states[0].name, time.monotonic() + _RESEND_SECONDS
        if self._has_discarded and not is_repeat(state):
            self._resend_until[name] = deadline
        elif self._discarding:
            self._resend_until.setdefault(name, deadline)

    async def _resend(self) -> None:
        while True:
            await asyncio.sleep(max(len(self._resend_until) / _REPEATS_A_SECOND, 1.0))
            now = time.monotonic()
            self._resend_until = {name: t for name, t in self._resend_until.items() if t > now}
            self._outbox.repeat(self._resend_until)

    async def _greet(self) -> None:
        """Announce the states to each new subscriber."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            prefixes = set()
            with suppress(zmq.Again):
                for _ in range(SEND_QUEUE):
                    if (request := self.socket.recv(NOW)).startswith(b"\x01"):
                        prefixes.add(request[1:])
            if prefixes:
                self._outbox.announce(tuple(prefixes))
