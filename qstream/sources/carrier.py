"""What every source of an instrument's bytes shares. Its class is a carrier's and a payload's."""

import asyncio
import builtins
import functools
import logging
import math
import pkgutil
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Annotated, Any, ClassVar, Self, cast

from pydantic import AfterValidator, create_model, model_validator

from qstream.core.errors import RefusalError
from qstream.core.frame import Frame
from qstream.core.settings import suggest
from qstream.decode.delivery import Delivery, Peer
from qstream.decode.parsers import PAYLOADS
from qstream.decode.parsers.payload import Payload
from qstream.net.addresses import is_loopback, split_listen
from qstream.net.counters import HARMLESS
from qstream.net.link import BATCH_MESSAGES, Batches, Link, Received, SourceSettings
from qstream.net.queue import BoundedQueue
from qstream.net.saved import StateFile
from qstream.sources.gathering import Gathering

log = logging.getLogger(__name__)

_LINE_BYTES = 48
"""What Python adds to each line in the queue."""
_TOGETHER_SECONDS = 0.004
"""Messages that come within this time have one arrival, whether or not one read brought them."""
_BARREN_SECONDS = 5.0
"""A source that has only passed messages over for so long says why."""
CLOSED = RefusalError("closed", "the source is closing")

READ_BYTES = 2**16
QUIET_SECONDS = 0.7
"""No sender pauses this long within a line, and none has this interval between lines."""


@dataclass(slots=True, eq=False)
class _Queued(Delivery):
    position: StateFile | None = None
    written: float | None = None
    on_taken: Callable[[RefusalError | None], None] | None = None
    ends_connection: bool = False


class Inbox:
    def __init__(
        self, payload: Payload, link: Link, *, is_live: bool = True, is_paced: bool = True
    ) -> None:
        from qstream.decode.feed import Feed  # A library for tables, which others are spared.

        self.payload, self.link = payload, link
        self.queue: BoundedQueue[_Queued] = BoundedQueue(link)
        self.on_room: Callable[[], None] = lambda: None
        self._feed = Feed(payload, link.limits, self._reject, is_live=is_live, is_paced=is_paced)
        self._arrival = -math.inf, 0.0
        self._deliveries: list[_Queued] = []
        """Those that have left the queue, and that the stages have yet to take."""
        self._in_hand = 0
        """Their messages that have yet to be given, and can't be read again."""
        self._has_yielded = self._is_resuming = False
        self._barren: tuple[float, str] = math.inf, ""
        """When to say why there has been no sample, and the last cause."""

    def topic_of(self, sender: str | None) -> str:
        """Each machine that sends to a listener has a stream of its own."""
        return f"{self.link.name}/{sender}" if sender else self.link.name

    def put_whole(
        self,
        sender: str,
        data: bytes,
        on_taken: Callable[[RefusalError | None], None] | None = None,
    ) -> bool:
        """Take a datagram or a request, unless there is no room.

        `on_taken` is called once the stages have its samples, with the cause if any were refused.
        """
        topic = self.topic_of(sender)
        if self.queue.is_full:
            self.put(topic, [RefusalError("overflow", "the queue is at limits.queue_bytes")])
            return False
        self.put(topic, self.payload.messages_in(data), on_taken=on_taken)
        return True

    def put(
        self, topic: str, messages: Sequence[bytes | Frame | RefusalError], **details: Any
    ) -> None:
        """`details` are a delivery's. Its `position` is the link's once the stages have it."""
        if (now := time.monotonic()) - self._arrival[0] > _TOGETHER_SECONDS:
            self._arrival = now, time.time()
        kept: list[bytes | Frame] = []
        delivery, size = _Queued(topic, kept, *self._arrival, **details), 0
        for message in messages:
            if isinstance(message, RefusalError):
                self.link.messages += 1
                self._reject(message, delivery)
            elif isinstance(message, Frame):
                kept.append(message)
                size += sum(values.nbytes for values in message.fields.values())
            elif message:
                kept.append(message)
                size += len(message)
        self.link.messages += len(kept)
        if kept or delivery.position or delivery.on_taken or delivery.ends_connection:
            delivery.is_doubtful &= kept[:1] == messages[:1]
            self.queue.put(delivery, size + _LINE_BYTES * len(kept))

    def resume(self, position: StateFile, start: bytes) -> None:
        """Go on from a position in a file, whose `start` may hold a header."""
        lines = [each for each in self.payload.framing().feed(start) if isinstance(each, bytes)]
        self._is_resuming = True
        for _ in self._feed.read(Delivery(self.topic_of(None), [*filter(None, lines)], -1e6, 0.0)):
            pass
        self._feed.take()
        self._feed.resume(position.content.get("seq", {}))
        self._is_resuming = False

    async def batches(self) -> Batches:
        gathering = Gathering()
        while True:
            await self.queue.wait(min(self._feed.deadline, self._barren[0]))
            self._deliveries = deliveries = self.queue.take()
            self._in_hand = sum(len(each.messages) for each in deliveries if not each.position)
            self.on_room()
            steps = chain.from_iterable(map(self._read, deliveries))
            for _ in islice(steps, BATCH_MESSAGES, None, BATCH_MESSAGES):
                await asyncio.sleep(0)
            if not self.queue:
                self._feed.expire(time.monotonic())
            self._explain_barren(bool(batches := self._feed.take()))
            last = deliveries[-1] if deliveries else _Queued("", (), time.monotonic(), 0.0)
            messages, left = self._in_hand, (rows := sum(map(len, batches)))
            for batch in batches:
                left -= len(batch)
                self._in_hand = math.ceil(messages * left / rows)
                yield Received.of_batches([batch], (deliveries or [last])[0].arrival, last.written)
            if last.position:
                counts = {"seq": self._feed.counts}
                self.link.position = StateFile(last.position.path, last.position.content | counts)
            self._deliveries, self._in_hand = [], 0
            for each in deliveries:
                if each.on_taken:
                    each.on_taken(each.refusal)
            is_awaited = last.on_taken or last.position  # Their senders wait for each to be taken.
            if (pause := gathering.pause(len(deliveries))) and not (self.queue or is_awaited):
                await asyncio.sleep(pause)

    def close(self) -> None:
        queued = self.queue.take(math.inf)
        unread = sum(len(each.messages) for each in queued if not each.position) + self._in_hand
        if unread := unread + self._feed.unfinished:
            self.link.rejected["closed"] += unread
        for each in (*self._deliveries, *queued):
            if each.on_taken:
                each.on_taken(CLOSED)

    def _read(self, delivery: _Queued) -> Iterator[None]:
        yield from self._feed.read(delivery)
        if delivery.ends_connection and delivery.peer:
            delivery.peer.is_open = False

    def _reject(self, refusal: RefusalError, delivery: Delivery) -> None:
        if self._is_resuming:
            return
        self.link.reject(refusal, delivery.topic)
        if refusal.reason not in HARMLESS:
            delivery.refusal = refusal
        elif not self._has_yielded:
            self._barren = min(self._barren[0], time.monotonic() + _BARREN_SECONDS), str(refusal)

    def _explain_barren(self, has_samples: bool) -> None:
        due, cause = self._barren
        if has_samples or time.monotonic() >= due:
            if not has_samples:
                name = self.link.name
                log.warning("source %r has given no sample; its last message was %s", name, cause)
            self._has_yielded, self._barren = True, (math.inf, "")


class ByteStream:
    """One unbroken run of bytes. If it was joined `midway`, its first line may be half of one."""

    def __init__(
        self,
        inbox: Inbox,
        sender: str | None = None,
        *,
        midway: bool = False,
        peer: Peer | None = None,
    ) -> None:
        self._inbox, self._topic, self._peer = inbox, inbox.topic_of(sender), peer
        self.framing, self.midway, self._begun = inbox.payload.framing(), midway, False

    def feed(self, data: bytes) -> bool:
        """Whether that ended a message."""
        if messages := self.framing.feed(data):
            begun, self._begun = self._begun, True
            doubtful = self.midway and not begun
            self._inbox.put(
                self._topic, messages, peer=self._peer, follows=begun, is_doubtful=doubtful
            )
        return bool(messages)

    def close(self) -> None:
        cut = [RefusalError("cut_line", "a message was cut short")] * bool(
            self.framing.held.strip()
        )
        self._inbox.put(self._topic, cut, peer=self._peer, ends_connection=self._peer is not None)


def _check_address(address: str) -> str:
    split_listen(address)
    return address


Address = Annotated[str, AfterValidator(_check_address)]


def check_exposure(bind: str, guarded: bool, cure: str = "trusted_network = true") -> None:
    if not (guarded or is_loopback(split_listen(bind)[0])):
        raise ValueError(f"other machines could send to {bind}: bind to 127.0.0.1, or set {cure}")


class Carrier(SourceSettings):
    is_live: ClassVar[bool] = True
    """Whether bytes arrive when they were measured, so that a silence is a loss."""
    has_topics: ClassVar[bool] = False

    @model_validator(mode="after")
    def _check_join(self) -> Self:
        if self.model_fields_set & {"join", "join_within"} and not self.has_topics:
            raise ValueError("join is for MQTT's topics")
        return self

    @classmethod
    def for_table(cls, table: Mapping[str, Any]) -> builtins.type[SourceSettings]:
        return combined(cls, table.get("payload"))

    @property
    def reading(self) -> Payload:
        return cast(Payload, self)

    def named_streams(self, name: str) -> Iterable[str]:
        listens = bool(dict(self).get("bind"))  # Then a topic has the sender's address.
        stream = self.reading.stream if listens else self.reading.stream.replace("{topic}", name)
        return [] if "{" in stream or dict(self).get("by") else [stream]

    @abstractmethod
    def carrying(self, inbox: Inbox) -> AbstractAsyncContextManager[object]:
        """Fill `inbox`, until left."""

    def make_inbox(self, link: Link) -> Inbox:
        return Inbox(self.reading, link, is_live=self.is_live)

    @asynccontextmanager
    async def receiving(self, link: Link) -> AsyncIterator[Batches]:
        inbox = self.make_inbox(link)
        try:
            async with self.carrying(inbox):
                yield inbox.batches()
        finally:
            inbox.close()


def combined(carrier: type[Carrier], payload: object) -> type[SourceSettings]:
    """The class of a source with this carrier and this payload."""
    if not isinstance(payload, str):
        raise ValueError(f"expected 'payload', one of {', '.join(PAYLOADS)}")
    if payload not in PAYLOADS:
        raise ValueError(f"unknown payload {payload!r}; {suggest(payload, list(PAYLOADS))}")
    return _combined(carrier, PAYLOADS[payload])


@functools.cache
def _combined(carrier: type[Carrier], payload: str) -> type[SourceSettings]:
    bases = carrier, pkgutil.resolve_name(payload)
    return cast(type[SourceSettings], create_model(carrier.__name__, __base__=bases))
