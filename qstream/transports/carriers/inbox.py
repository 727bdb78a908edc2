"""A carrier's bytes, cut into messages as they come, and read when the stages have time."""

import asyncio
import math
import time
from bisect import bisect_left
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

from qstream.errors import InputError, RefusalError
from qstream.formats.payloads.payload import Parser, Payload
from qstream.frame import Frame
from qstream.transports.carriers.pacing import Pacer
from qstream.transports.link import BATCH_MESSAGES, Batches, Link, Received
from qstream.transports.queue import BoundedQueue
from qstream.transports.saved import Saved

T = TypeVar("T")

MOST_SENDERS = 1024
_LINE_BYTES = 48
"""What Python adds to each line in the queue."""


class _Delivery(NamedTuple):
    topic: str
    messages: list[bytes]
    arrival: float
    t: float
    follows: bool
    doubtful: bool
    """The first message may lack its beginning."""
    place: Saved | None
    written: float | None


class Inbox:
    def __init__(self, payload: Payload, link: Link, *, is_live: bool = True) -> None:
        self.payload, self.link, self._is_live = payload, link, is_live
        self.queue: BoundedQueue[_Delivery] = BoundedQueue(link)
        self._parsers: OrderedDict[str, Parser] = OrderedDict()
        self._pacers: OrderedDict[str, Pacer] = OrderedDict()
        self._in_hand = 0
        """Messages that have left the queue, have yet to be given, and can't be read again."""

    def topic_of(self, sender: str | None) -> str:
        """Each machine that sends to a listener has a stream of its own."""
        return f"{self.link.name}/{sender}" if sender else self.link.name

    def put_whole(self, sender: str, data: bytes) -> bool:
        """Take a datagram or a request, unless there is no room."""
        topic = self.topic_of(sender)
        if self.queue.is_full:
            self.put(topic, [RefusalError("overflow", "the queue is at limits.queue_bytes")])
            return False
        self.put(topic, self.payload.messages_in(data))
        return True

    def put(
        self,
        topic: str,
        messages: list[bytes | RefusalError],
        *,
        follows: bool = True,
        doubtful: bool = False,
        place: Saved | None = None,
        written: float | None = None,
    ) -> None:
        """`place` becomes the link's once the stages have taken these messages."""
        kept = []
        for message in filter(None, messages):
            self.link.messages += 1
            if isinstance(message, RefusalError):
                self.link.reject(message, topic)
            else:
                kept.append(message)
        if kept or place:
            doubtful = doubtful and kept[:1] == messages[:1]
            times = time.monotonic(), time.time()
            size = sum(map(len, kept)) + _LINE_BYTES * len(kept)
            self.queue.put(_Delivery(topic, kept, *times, follows, doubtful, place, written), size)

    def resume(self, place: Saved, start: bytes) -> None:
        """Go on from a place in a file, whose `start` may hold a header."""
        for stream, seq in place.content.get("seq", {}).items():
            self._pacers[stream] = Pacer(seq, is_live=False)
        for message in self.payload.framing().feed(start):
            if message and isinstance(message, bytes):
                list(self._outcomes(self.topic_of(None), message, 0.0))

    async def batches(self) -> Batches:
        while True:
            await self.queue.wait()
            delivery, read = self.queue.pop(), list[tuple[int, Frame]]()
            self._in_hand = 0 if delivery.place else len(delivery.messages)
            for first in range(0, len(delivery.messages), BATCH_MESSAGES):
                if first:
                    await asyncio.sleep(0)
                read += self._read(delivery, first)
            frames = [frame for _, frame in read]
            self._pace(frames, delivery)
            lasts = list({at: n for n, (at, _) in enumerate(read)}.values())  # Of each message.
            for first in range(0, len(frames), BATCH_MESSAGES):
                end = first + BATCH_MESSAGES
                self._in_hand = 0 if delivery.place else len(lasts) - bisect_left(lasts, end)
                yield Received(frames[first:end], delivery.arrival, delivery.written)
            self._in_hand = 0
            if place := delivery.place:
                counts = {stream: pacer.seq for stream, pacer in self._pacers.items()}
                self.link.place = Saved(place.path, place.content | {"seq": counts})

    def close(self) -> None:
        queued = (len(each.messages) for each in self.queue.take(math.inf) if not each.place)
        if unread := sum(queued) + self._in_hand:
            self.link.rejected["closed"] += unread

    def _read(self, delivery: _Delivery, first: int) -> Iterator[tuple[int, Frame]]:
        """Frames, each with the index of its message."""
        for at, message in enumerate(delivery.messages[first : first + BATCH_MESSAGES], first):
            cut = delivery.doubtful and not at and not self.payload.shows_its_start(message)
            for outcome in self._outcomes(delivery.topic, message, delivery.arrival):
                if cut:
                    outcome = RefusalError("cut_line", "a line may have lost its beginning")
                if isinstance(outcome, Frame):
                    yield at, outcome
                else:
                    self.link.reject(outcome, delivery.topic)

    def _outcomes(self, topic: str, message: bytes, at: float) -> Iterator[Frame | RefusalError]:
        try:
            new = partial(self.payload.parser, topic, self.link.limits)
            yield from _recent(self._parsers, topic, new, MOST_SENDERS)(message, at)
        except RefusalError as refusal:
            yield refusal
        except InputError as error:
            yield RefusalError("field", str(error))
        except Exception as error:  # A parser's fault costs one message, and not the connection.
            yield RefusalError("malformed", f"reading it fails with {type(error).__name__}")

    def _pace(self, frames: list[Frame], delivery: _Delivery) -> None:
        unplaced = defaultdict(list)
        for frame in frames:
            if frame.seq is None and (frame.t is None or self.payload.has_coarse_times):
                unplaced[frame.stream].append(frame)
        for stream, own in unplaced.items():
            most = self.link.limits.streams
            pacer = _recent(self._pacers, stream, lambda: Pacer(is_live=self._is_live), most)
            pacer.place(own, delivery.arrival, delivery.t, follows=delivery.follows)


class Connection:
    """One unbroken run of bytes. If it was joined `midway`, its first line may be half of one."""

    def __init__(self, inbox: Inbox, sender: str | None = None, *, midway: bool = False) -> None:
        self._inbox, self._topic = inbox, inbox.topic_of(sender)
        self.framing, self._midway, self._begun = inbox.payload.framing(), midway, False

    def feed(self, data: bytes) -> bool:
        """Whether that ended a message."""
        if messages := self.framing.feed(data):
            doubtful = self._midway and not self._begun
            self._inbox.put(self._topic, messages, follows=self._begun, doubtful=doubtful)
            self._begun = True
        return bool(messages)

    def close(self) -> None:
        if self.framing.held.strip():
            self._inbox.put(self._topic, [RefusalError("cut_line", "a message was cut short")])


def _recent(known: OrderedDict[str, T], name: str, make: Callable[[], T], most: int) -> T:
    """A cache that forgets the least recently used."""
    if name not in known:
        known[name] = make()
        if len(known) > most:
            known.popitem(last=False)
    known.move_to_end(name)
    return known[name]
