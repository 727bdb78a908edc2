"""Publishing results to a broker."""

import asyncio
import itertools
import logging
import socket
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager
from typing import Annotated, Any, Literal, NamedTuple

from paho.mqtt.client import Client
from pydantic import AfterValidator, PrivateAttr, model_validator

from qstream.alarms.frames import AlarmFrame
from qstream.alarms.state import UNKNOWN
from qstream.core.frame import Frame
from qstream.formats import message
from qstream.formats.columns import columns, json_rows, layout
from qstream.net.background import running
from qstream.net.link import BATCH_BYTES, Context, SinkSettings
from qstream.net.mqtt import (
    Broker,
    Connection,
    check_prefix,
    check_topic,
    keep_connected,
    note_published,
    topic_of,
)
from qstream.net.outbox import Outbox
from qstream.net.queue import footprint
from qstream.sinks.discovery import Discovery
from qstream.toolkit.outputs import Output
from qstream.toolkit.task import outputs_of

log = logging.getLogger(__name__)

_WINDOWS = (256, 256, 20)
"""Unconfirmed messages, by QoS. At 2, Mosquitto allows a client no more than 20."""
_WINDOW_BYTES = 32 * BATCH_BYTES
"""More than the stages make in the few turns of the loop that a confirmation takes."""
_ATTEMPTS = 3
"""A message that the broker answers by hanging up must not block those behind it for ever."""


class MqttSink(Broker, SinkSettings):
    """Publishes each result on the topic `<stage>/<stream>`."""

    type: Literal["mqtt"]
    format: Literal["msgpack", "json"] = "msgpack"
    """`msgpack` blocks, or a flat `json` object for each row."""
    prefix: Annotated[str, AfterValidator(check_prefix)] = ""
    """Levels to put before each topic."""
    retain: bool = False
    """Has the broker keep each topic's last result."""
    retain_alarms: bool = True
    """Has the broker keep each alarm's state."""
    status_topic: Annotated[str, AfterValidator(check_topic)] | None = None
    """Keeps `online` or `offline`; `""` turns it off. By default `<prefix>/qstream/<name>/status`,
    where the name is `client_id` or `<host>-<sink>`."""
    discovery: bool = False
    """Announces results and alarms to Home Assistant, 2025.4 or later, and sends JSON. Set `every`
    too, or it records each row."""
    discovery_prefix: Annotated[str, AfterValidator(check_prefix)] = "homeassistant/"
    """Where Home Assistant looks for announcements."""
    _outputs: dict[str, dict[str, Output]] = PrivateAttr(default={})
    """Those of each stage."""

    @model_validator(mode="before")
    @classmethod
    def _discovery_reads_json(cls, table: Any) -> Any:
        wanted = isinstance(table, dict) and table.get("discovery") is True
        return {"format": "json"} | table if wanted else table

    def attach(self, context: Context) -> None:
        if not self.discovery:
            return
        if self.format != "json" or self.status_topic == "":
            raise ValueError('discovery needs format = "json", and a status topic')
        self._outputs = {name: outputs_of(task) for name, task in context.stages.items()}

    def describe(self) -> str:
        return f"MQTT {self.prefix}# as {self.format} at {super().describe()}"

    def status_topic_of(self, sink: str) -> str:
        """By default each sink has its own, so that a live daemon never speaks for a dead one."""
        if self.status_topic is not None:
            return self.status_topic
        name = self.client_id or f"{socket.gethostname()}-{sink}"
        return f"{self.prefix}qstream/{topic_of(name).replace('/', '%2F')}/status"

    def sending(self, outbox: Outbox) -> AbstractAsyncContextManager[None]:

        return publishing(self, outbox)


class _Message(NamedTuple):
    frame: Frame
    start: int
    rows: int
    payload: bytes | str


def publishing(settings: MqttSink, outbox: Outbox) -> AbstractAsyncContextManager[None]:
    status = settings.status_topic_of(outbox.link.name)
    publish = _Publisher(settings, outbox, status).publish
    return running(keep_connected(settings, outbox.link, publish, status_topic=status))


class _Publisher:
    """A sliding window of messages. Those left unconfirmed go back to the outbox."""

    def __init__(self, settings: MqttSink, outbox: Outbox, status_topic: str) -> None:
        self._settings, self._outbox, self._link = settings, outbox, outbox.link
        self._status_topic = status_topic
        self._unconfirmed: dict[int, _Message] = {}
        self._bytes = 0
        self._discovery: Discovery | None = None
        self._takeovers = 0
        self._confirmation = asyncio.Event()
        self._failures: Counter[tuple[str, int | None]] = Counter()
        """By stream and `seq`: how many connections have ended with that message unconfirmed."""

    async def publish(self, connection: Connection) -> None:
        outbox, client, window = self._outbox, connection.client, _WINDOWS[self._settings.qos]
        await connection.accepted()
        client.on_publish = self._confirm
        if self._status_topic:
            note_published(self._status_topic, self._link.most_names)
            client.publish(self._status_topic, "online", qos=1, retain=True)
        if self._settings.discovery:  # A broker may have forgotten what was retained.
            self._discovery = Discovery(self._settings, self._status_topic, self._link.most_names)
        self._link.connected = True
        outbox.announce()
        try:
            while True:
                await outbox.wait()
                await self._wait_for_window(window // 2)
                if self._failures:
                    await self._send_after_failure(client)
                else:
                    self._send(client, self._take(window - len(self._unconfirmed)))
        finally:
            frames = [m.frame.cut(m.start, m.start + m.rows) for m in self._unconfirmed.values()]
            self._unconfirmed, self._bytes = {}, 0
            self._failures.update({(frame.stream, frame.seq) for frame in frames})
            outbox.put_back(frames)

    async def _send_after_failure(self, client: Client) -> None:
        """Send the next message: alone if it was unconfirmed, which shows if it is to blame."""
        for frame in self._take(1):
            failures = self._failures[frame.stream, frame.seq]
            if failures >= _ATTEMPTS:
                log.error("the broker hangs up on a message on %.80r", frame.stream)
                self._link.miss(frame)
                self._outbox.settle(len(frame))
            elif failures and self._unconfirmed:
                self._outbox.put_back([frame])
            else:
                self._send(client, [frame])
            if failures:
                await self._wait_for_window(0)
            if not self._outbox or not (failures or frame.is_event):
                self._failures.clear()  # All that was put back has gone.

    async def _wait_for_window(self, most: int) -> None:
        while len(self._unconfirmed) > most or self._bytes > _WINDOW_BYTES:
            self._confirmation.clear()
            await self._confirmation.wait()

    def _take(self, room: int) -> list[Frame]:
        """Frames for at most `room` messages."""
        frames, by_row = [], self._settings.format == "json"
        budget = max(_WINDOW_BYTES - self._bytes, BATCH_BYTES)
        while room > 0 and budget > 0 and (frame := self._outbox.pop()) is not None:
            if self._discovery and _has_expired(frame):  # Home Assistant would act on it.
                self._outbox.settle(len(frame))
                continue
            if by_row and len(frame) > room:
                self._outbox.put_back([frame.cut(room)])
                frame = frame.cut(0, room)
            frames.append(frame)
            if by_row:
                room -= len(frame)
            else:
                room, budget = room - 1, budget - footprint(frame)
        return frames

    def _encode(self, frames: list[Frame]) -> Iterator[_Message]:
        if self._settings.format == "msgpack":
            yield from (_Message(frame, 0, len(frame), message.encode(frame)) for frame in frames)
            return
        for _, group in itertools.groupby(frames, layout):
            alike = list(group)
            texts = iter(json_rows(columns(*alike)))
            for frame in alike:
                yield from (_Message(frame, row, 1, next(texts)) for row in range(len(frame)))

    def _send(self, client: Client, frames: list[Frame]) -> None:
        settings = self._settings
        if self._discovery and self._takeovers != self._link.takeovers:
            self._takeovers = self._link.takeovers
            self._discovery.forget()  # The entities follow their last owner's status topic.
        for item in self._encode(frames):
            topic = settings.prefix + topic_of(item.frame.stream)
            note_published(topic, self._link.most_names)
            for place, entity in self._discovery.news(item.frame, topic) if self._discovery else ():
                note_published(place, self._link.most_names)
                client.publish(place, entity, qos=1, retain=True)
            retain = settings.retain_alarms if item.frame.is_alarm else settings.retain
            self._unconfirmed[client.publish(topic, item.payload, settings.qos, retain).mid] = item
            self._bytes += len(item.payload)

    def _confirm(self, _c: Client, _u: Any, identifier: int, _r: Any, _p: Any) -> None:
        if item := self._unconfirmed.pop(identifier, None):
            self._bytes -= len(item.payload)
            self._link.messages += 1
            self._outbox.settle(item.rows)
            self._confirmation.set()


def _has_expired(frame: Frame) -> bool:
    state = frame.states[0] if isinstance(frame, AlarmFrame) else None
    return bool(state and state.state != UNKNOWN and state.expires < time.time())
