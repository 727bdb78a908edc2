"""MQTT: a broker's settings, topics, and paho's client on asyncio's loop."""

import asyncio
import functools
import logging
import secrets
import socket
import ssl
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, Self, cast
from urllib.parse import quote

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode
from pydantic import Field, model_validator

from qstream.net.background import in_thread, retry
from qstream.net.credentials import Credentials
from qstream.net.link import BATCH_MESSAGES, Link

log = logging.getLogger(__name__)

_MOST_LEVELS = 100  # Mosquitto drops a client that goes past 200.
_LONGEST_SETTING = 1024

_published: OrderedDict[str, None] = OrderedDict()

_KEEPALIVE_SECONDS = 30


class Broker(Credentials):
    """The keys that every MQTT source and sink has."""

    host: str = "127.0.0.1"
    """The broker's address."""
    port: int | None = Field(default=None, ge=1, le=65535)
    """By default 1883, or 8883 with TLS."""
    qos: int = Field(default=1, ge=0, le=2)
    """The quality of service. Prefer 1: at 2, a lost connection can lose a message."""
    client_id: str | None = Field(default=None, min_length=1)
    """A unique name, under which the broker keeps a source's messages while it is away. It keeps
    subscriptions too, so change the name when you remove a topic."""

    @model_validator(mode="after")
    def _check_access(self) -> Self:
        if not self.host or set(self.host) & set("/@ ") or self.host.count(":") == 1:
            raise ValueError("host is a name or an address alone, such as broker.example.org")
        self.check_credentials([self.host])
        return self

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port or (8883 if self.tls else 1883)

    def describe(self) -> str:
        host, port = self.address
        return f"{host}:{port}{' with TLS' if self.tls else ''}"


def check_filters(filters: tuple[str, ...]) -> tuple[str, ...]:
    for topic in filters:
        *levels, last = topic.split("/")
        wild = [level for level in levels if level != "+"] + [last] * (last not in ("+", "#"))
        if not topic or not topic.isprintable() or set("".join(wild)) & set("+#*"):
            raise ValueError(
                f"{topic!r} is not a topic filter: + stands for one whole level, "
                "and a last level of # for all the rest"
            )
    return filters


def check_topic(topic: str) -> str:
    if not topic.isprintable() or set(topic) & set("+#") or len(topic) > _LONGEST_SETTING:
        raise ValueError(
            f"it can't hold +, #, a control character or over {_LONGEST_SETTING} characters"
        )
    return topic


def check_prefix(prefix: str) -> str:
    """The prefix as whole levels."""
    return check_topic(prefix).removesuffix("/") + "/" if prefix else ""


@functools.lru_cache(maxsize=2**14)
def topic_of(stream: str) -> str:
    """The name, with what a broker would refuse or act upon written as in a URL.

    >>> topic_of("ahead/mast #1/Tromsø")
    'ahead/mast %231/Tromsø'
    """
    return "/".join(
        "".join(c if c.isprintable() and c not in "+#$%/" else quote(c, safe="") for c in level)
        for level in stream.split("/", _MOST_LEVELS)
    )


def note_published(topic: str, most: int) -> None:
    _published[topic] = None
    _published.move_to_end(topic)
    if len(_published) > most:
        _published.popitem(last=False)


def is_echo(topic: str) -> bool:
    """Whether a message is one of our own results, come back through a wide subscription."""
    return topic in _published


class Connection:
    """Drives a connected client. It reads nothing until `accepted` is awaited."""

    def __init__(self, client: Client, link: Link) -> None:
        self.client, self._link = client, link
        self.on_message: Callable[[MQTTMessage], None] = lambda message: None
        self._loop = asyncio.get_running_loop()
        self._socket = cast(socket.socket, client.socket())
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._accepted, self._ended = asyncio.Event(), asyncio.Event()
        self._cause = "the connection was lost"
        self._reading, self._arrivals = False, 0
        client.on_connect, client.on_message = self._on_connect, self._on_message
        client.on_socket_register_write = lambda *_: self._start_writing()
        client.on_socket_unregister_write = lambda *_: self._stop_writing()
        client.on_socket_close = lambda *_: self._on_close()
        self._descriptor = self._socket.fileno()

    async def accepted(self) -> None:
        """Wait until the broker has admitted us. paho gives up after the keep-alive."""
        self.set_reading(True)
        await self._accepted.wait()
        log.info("%r is connected to %s:%d", self._link.name, self.client.host, self.client.port)

    async def subscribe(self, topics: tuple[str, ...], qos: int) -> list[ReasonCode]:
        await self.accepted()
        answer: asyncio.Queue[list[ReasonCode]] = asyncio.Queue()
        self.client.on_subscribe = lambda _c, _u, _m, codes, _p: answer.put_nowait(codes)
        self.client.subscribe([(topic, qos) for topic in topics])
        return await answer.get()

    def set_reading(self, reading: bool) -> None:
        if reading == self._reading or self._ended.is_set():
            return
        self._reading = reading
        if reading:
            self._loop.add_reader(self._descriptor, self._read)
            self._loop.call_soon(self._read)  # TLS may hold bytes that the socket no longer shows.
        else:
            self._loop.remove_reader(self._descriptor)

    async def watch(self) -> None:
        """Send pings, and raise a `ConnectionError` when the connection ends."""
        while not self._ended.is_set():
            self.client.loop_misc()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), 1.0)
        raise ConnectionError(self._cause)

    def close(self) -> None:
        """Disconnect cleanly if that takes no waiting. Otherwise the broker sends the will."""
        self.client.disconnect()
        self.client.loop_write()
        self._on_close()
        self._socket.close()

    def _read(self) -> None:
        """Read all that waits: at one message for each turn of a busy loop, a feed starves."""
        for _ in range(4 * BATCH_MESSAGES):
            before = self._arrivals
            try:
                if self._reading:
                    self.client.loop_read()
            except Exception as error:
                self._cause = f"a packet can't be used: {error!r}"
                self._on_close()
            if not self._reading:
                return
            buffered = isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()
            if self._arrivals == before and not buffered:
                break
        else:
            self._loop.call_soon(self._read)
        if hasattr(socket, "TCP_QUICKACK"):
            # Mosquitto leaves Nagle's algorithm on, so a delayed ACK holds its next bytes 40 ms.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def _start_writing(self) -> None:
        if not self._ended.is_set():
            self._loop.add_writer(self._descriptor, self._write)

    def _write(self) -> None:
        """paho sends each packet by itself. Corked, many share one trip through TCP."""
        self._cork(True)
        self.client.loop_write()
        self._cork(False)

    def _cork(self, corked: bool) -> None:
        if hasattr(socket, "TCP_CORK") and not self._ended.is_set():
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, corked)

    def _stop_writing(self) -> None:
        if not self._ended.is_set():  # Afterwards the descriptor may be another socket's.
            self._loop.remove_writer(self._descriptor)

    def _on_connect(self, _c: Client, _u: Any, _f: Any, code: ReasonCode, _p: Any) -> None:
        if code.is_failure:
            self._cause = f"the broker refuses: {code}"
        else:
            self._accepted.set()

    def _on_message(self, _c: Client, _u: Any, message: MQTTMessage) -> None:
        self._arrivals += 1
        self.on_message(message)

    def _on_close(self) -> None:
        self.set_reading(False)
        self._stop_writing()
        self._ended.set()


async def keep_connected(
    broker: Broker,
    link: Link,
    work: Callable[[Connection], Coroutine[Any, Any, None]],
    *,
    lasting: bool = False,
    status_topic: str = "",
) -> None:
    """Start `work` anew on each connection, for ever. A `lasting` session outlives them."""
    # Under one name, a new connection ends a dead one, whose will can then never come after it.
    name = broker.client_id or f"qstream{secrets.token_hex(8)}"
    where = Broker.describe(broker)

    async def attempt() -> None:
        # A mute broker holds a thread for long, so it must not be one of the loop's few.
        client = await in_thread(partial(_dial, broker, name, lasting, status_topic))
        connection = Connection(client, link)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(work(connection))
                await connection.watch()
        finally:
            link.connected = False
            if status_topic:  # A clean end discards the will.
                client.publish(status_topic, "offline", qos=1, retain=True)
            connection.close()

    await retry(f"keep {link.name!r} connected to {where}", attempt, (OSError, ValueError))


def _dial(broker: Broker, name: str, lasting: bool, status_topic: str) -> Client:
    """Connect, reading the password and certificates anew so that they can be renewed."""
    client = Client(
        CallbackAPIVersion.VERSION2,
        name,
        clean_session=not lasting,
        reconnect_on_failure=False,
        # By hand, paho would never finish a QoS 2 exchange that an earlier connection began.
        manual_ack=broker.qos < 2,
    )
    client.max_inflight_messages_set(0)
    if broker.username is not None:
        client.username_pw_set(broker.username, broker.read_password())
    if context := broker.tls_context():
        client.tls_set_context(context)
    if status_topic:
        client.will_set(status_topic, "offline", qos=1, retain=True)
    client.connect(*broker.address, keepalive=_KEEPALIVE_SECONDS)
    return client
