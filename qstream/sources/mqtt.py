"""Receiving from a broker: qstream's own messages, and those of devices."""

import asyncio
import builtins
import logging
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Annotated, Any, ClassVar, Literal, Self

from paho.mqtt.client import MQTTMessage
from pydantic import AfterValidator, Field, model_validator

from qstream.core.errors import RefusalError
from qstream.core.frame import Frame
from qstream.core.settings import Names
from qstream.decode.parsers.device import DeviceMapping
from qstream.decode.parsers.document import Document
from qstream.formats import message
from qstream.net.background import running, wait_for_event
from qstream.net.link import Context, Link, SourceSettings
from qstream.net.mqtt import Broker, Connection, check_filters, is_echo, keep_connected
from qstream.sources.carrier import Carrier, Inbox, combined

log = logging.getLogger(__name__)

_MSGPACK_MAPS = tuple(bytes([first]) for first in (*range(0x80, 0x90), 0xDE, 0xDF))
_OPENING_SECONDS = 0.5
_EXCESS_BYTES = 2**20


class MqttCarrier(Broker, Carrier):
    type: Literal["mqtt"]
    topics: Annotated[Names, Field(min_length=1), AfterValidator(check_filters)]
    """The topics, with `+` and `#` as wildcards. One that is named in full has its alarms from the
    start."""
    has_topics: ClassVar[bool] = True
    _is_shared: bool = False

    def attach(self, context: Context) -> None:
        self._is_shared = context.peers == "cluster"

    def describe(self) -> str:
        return f"MQTT {', '.join(self.topics)} at {super().describe()}"

    def named_streams(self, name: str) -> Iterator[str]:
        join = dict(self).get("join")
        for topic in self.topics:
            topic = topic.split("/", 2)[-1] if topic.startswith("$share/") else topic
            if join:
                endings = (f"/{ending}" for ending in join.values())
                topic = next((topic.removesuffix(e) for e in endings if topic.endswith(e)), "#")
            stream = self.reading.stream.replace("{topic}", topic)
            if not set(stream) & set("+#{") and not dict(self).get("by"):
                yield stream

    def make_inbox(self, link: Link) -> Inbox:
        # Workers know a message that another has written by its bytes, so none may add to them.
        return Inbox(self.reading, link, is_paced=not self._is_shared)

    def carrying(self, inbox: Inbox) -> AbstractAsyncContextManager[None]:

        given = self.model_fields_set & {"payload", "fields"}
        return subscribing(self, self.topics, inbox, reads_payloads=bool(given))


class MqttSource(MqttCarrier, Document):
    """Subscribes by MQTT 3.1.1. Without `payload` or `fields`, it takes qstream's own messages."""

    @classmethod
    def for_table(cls, table: Mapping[str, Any]) -> builtins.type[SourceSettings]:
        is_document = table.get("payload", "json") in ("json", "form")
        return cls if is_document else combined(MqttCarrier, table["payload"])

    @model_validator(mode="after")
    def _check_idle_keys(self) -> Self:
        given = self.model_fields_set & DeviceMapping.model_fields.keys()
        if "payload" not in given and not self.fields and (idle := given - {"fields"}):
            raise ValueError(f'{min(idle)} needs fields, such as {{ wind = ["u", "v", "w"] }}')
        return self


@asynccontextmanager
async def subscribing(
    broker: Broker, topics: tuple[str, ...], inbox: Inbox, *, reads_payloads: bool
) -> AsyncIterator[None]:
    subscriber = _Subscriber(broker, topics, inbox, reads_payloads)
    lasting = broker.client_id is not None
    async with running(keep_connected(broker, inbox.link, subscriber.subscribe, lasting=lasting)):
        await wait_for_event(subscriber.subscribed, time.monotonic() + _OPENING_SECONDS)
        yield


class _Subscriber:
    """Messages are acknowledged as they enter the queue, since a broker's own is short.

    Once it is full, acknowledgements wait for room, so the broker holds what follows. Messages at
    QoS 0 have none to hold, and are counted as an overflow.
    """

    def __init__(
        self, broker: Broker, topics: tuple[str, ...], inbox: Inbox, reads_payloads: bool
    ) -> None:
        self._settings, self._topics, self._reads_payloads = broker, topics, reads_payloads
        self._inbox, self._link, self._queue = inbox, inbox.link, inbox.queue
        inbox.on_room = self._control_flow
        self._connection: Connection | None = None
        self._unacknowledged: list[tuple[int, int]] = []
        self.subscribed = asyncio.Event()

    async def subscribe(self, connection: Connection) -> None:
        self._connection, self._unacknowledged = connection, []
        connection.on_message = self._receive
        topics = self._topics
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
            self._inbox.put(topic, self._messages_in(topic, bytes(payload)))
        except RefusalError as refusal:
            self._inbox.put(topic, [refusal])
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

    def _messages_in(self, topic: str, payload: bytes) -> Sequence[bytes | Frame | RefusalError]:
        reading = self._inbox.payload
        if payload.startswith(_MSGPACK_MAPS) and reading.payload != "raw":
            return [message.decode(topic, payload, self._link.limits)]
        if not self._reads_payloads:
            raise RefusalError("malformed", "not a msgpack map; set `payload`, or `fields`")
        # A blank may stand for a value that a device lacks.
        return (
            [b" "]
            if not payload.strip() and reading.payload == "json"
            else reading.messages_in(payload)
        )
