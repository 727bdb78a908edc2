"""Receiving from a broker: qstream's own messages, and those of devices."""

import asyncio
import itertools
import logging
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from paho.mqtt.client import MQTTMessage

from qstream.errors import RefusalError
from qstream.formats import message
from qstream.formats.device_feed import DeviceFeed, Outcomes
from qstream.frame import Frame
from qstream.transports.link import BATCH_MESSAGES, Batches, Link, Received
from qstream.transports.mqtt.connection import Connection, keep_connected
from qstream.transports.mqtt.settings import SourceKeys
from qstream.transports.mqtt.topics import is_echo
from qstream.transports.queue import BoundedQueue
from qstream.transports.tasks import running, wait_for_event

log = logging.getLogger(__name__)

_MSGPACK_MAPS = tuple(bytes([first]) for first in (*range(0x80, 0x90), 0xDE, 0xDF))
_OPENING_SECONDS = 0.5
_EXCESS_BYTES = 2**20


class _Delivery(NamedTuple):
    topic: str
    payload: bytes
    arrival: float


@asynccontextmanager
async def subscribing(settings: SourceKeys, link: Link) -> AsyncIterator[Batches]:
    inbox = _Inbox(settings, link)
    lasting = settings.client_id is not None
    try:
        async with running(keep_connected(settings, link, inbox.subscribe, lasting=lasting)):
            await wait_for_event(inbox.subscribed, time.monotonic() + _OPENING_SECONDS)
            yield inbox.batches()
    finally:
        inbox.close()


class _Inbox:
    """Messages are acknowledged as they enter the queue, since a broker's own is short.

    Once it is full, acknowledgements wait for room, so the broker holds what follows. Messages at
    QoS 0 have none to hold, and are counted as an overflow.
    """

    def __init__(self, settings: SourceKeys, link: Link) -> None:
        self._settings, self._link = settings, link
        self._queue: BoundedQueue[_Delivery] = BoundedQueue(link)
        self._in_hand: deque[_Delivery] = deque()
        self._devices = DeviceFeed(settings, link.limits)
        self._connection: Connection | None = None
        self._unacknowledged: list[tuple[int, int]] = []
        self.subscribed = asyncio.Event()

    async def subscribe(self, connection: Connection) -> None:
        self._connection, self._unacknowledged = connection, []
        connection.on_message = self._receive
        topics = self._settings.topics
        answers = await connection.subscribe(topics, self._settings.qos)
        if refused := [topic for topic, no in zip(topics, answers, strict=True) if no.is_failure]:
            log.error("the broker refuses source %r the topics %s", self._link.name, refused)
        else:
            log.info("source %r is subscribed", self._link.name)
        self._link.connected = not refused
        self.subscribed.set()

    def _receive(self, packet: MQTTMessage) -> None:
        if leaving := self._link.closing and self._settings.client_id:
            self._acknowledge_no_more()
            if packet.qos == 1:
                return  # It comes again in the next session. One at QoS 2 would not.
        topic, payload, limits = packet.topic, packet.payload, self._link.limits
        self._link.messages += 1
        try:
            if packet.retain:  # Set only on a stored message, sent because we subscribed.
                raise RefusalError("retained", "a stored message of unknown age")
            if is_echo(topic):
                raise RefusalError("echo", "one of our own results")
            message.stream_name(topic.encode(), limits)
            if len(payload) > limits.message_bytes:
                raise RefusalError("size", f"{len(payload)} bytes is over limits.message_bytes")
            if not packet.qos and self._queue.is_full:
                raise RefusalError("overflow", "the queue is at limits.queue_bytes")
            delivery = _Delivery(topic, bytes(payload), time.monotonic())
            self._queue.put(delivery, len(topic) + len(payload))
        except RefusalError as refusal:
            self._link.reject(refusal, topic)
        if packet.qos and not leaving:
            self._unacknowledged.append((packet.mid, packet.qos))
        self._control_flow()

    def _acknowledge_no_more(self) -> None:
        """At QoS 2 paho has been acknowledging by itself, even what is listed as waiting."""
        if self._connection and self._settings.qos == 2:
            self._connection.client.manual_ack_set(True)
            self._unacknowledged.clear()

    def _control_flow(self) -> None:
        if (connection := self._connection) is None:
            return
        if not self._queue.is_full:
            for identifier, qos in self._unacknowledged:
                connection.client.ack(identifier, qos)
            self._unacknowledged.clear()
        # A broker that sets no limit to messages in flight sends on, and only TCP can stop it.
        excess = self._link.queued_bytes - self._link.limits.queue_bytes
        connection.set_reading(not self._unacknowledged or excess < _EXCESS_BYTES)

    async def batches(self) -> Batches:
        while True:
            self._in_hand = deliveries = deque(self._queue.take())
            self._control_flow()
            read_at = deliveries[0].arrival if deliveries else time.monotonic()
            steps = self._decode_all(deliveries)
            while batch := list(itertools.islice(steps, BATCH_MESSAGES)):
                yield Received((frame for frame in batch if frame is not None), read_at)
                await asyncio.sleep(0)
            yield Received((), read_at)
            await self._queue.wait(self._devices.deadline)

    def close(self) -> None:
        waiting = len(self._queue.take(math.inf)) + len(self._in_hand)
        if unread := waiting + self._devices.unfinished:
            self._link.rejected["closed"] += unread

    def _decode_all(self, deliveries: deque[_Delivery]) -> Iterator[Frame | None]:
        """A step for each record, usable or not."""
        while deliveries:
            delivery = deliveries.popleft()
            yield from self._count_refusals(self._decode(delivery), delivery.topic)
        if not self._queue:
            yield from self._count_refusals(self._devices.expire(time.monotonic()), "")

    def _decode(self, delivery: _Delivery) -> Outcomes:
        topic, payload, arrival = delivery
        if payload.startswith(_MSGPACK_MAPS):
            try:
                yield message.decode(topic, payload, self._link.limits)
            except RefusalError as refusal:
                yield refusal
        elif self._settings.fields:
            yield from self._devices.read(topic, payload, arrival)
        else:
            yield RefusalError("malformed", "not a msgpack map; to read JSON, set `fields`")

    def _count_refusals(self, outcomes: Outcomes, topic: str) -> Iterator[Frame | None]:
        for outcome in outcomes:
            if isinstance(outcome, RefusalError):
                self._link.reject(outcome, topic)
            yield outcome if isinstance(outcome, Frame) else None
