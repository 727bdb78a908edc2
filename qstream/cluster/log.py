"""A JetStream stream, called a log here since a stream is a sensor's."""

import asyncio
import json
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import quote

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy, Header, RawStreamMsg
from nats.js.errors import APIError, NotFoundError

from qstream.cluster.connection import MESSAGE_BYTES, REQUEST_SECONDS, TRANSIENT
from qstream.core.errors import InputError
from qstream.net.background import wait_for_event
from qstream.net.link import BATCH_BYTES

WRONG_SEQUENCE = 10071
"""The `err_code` of a compare-and-set that lost."""
_PERMANENT = {10023, 10028, 10039, 10047, 10065, 10074, 10076}
"""No room, JetStream not enabled, subjects taken, or too few servers for the replicas."""
_PULL_MESSAGES, _PULL_SECONDS = 256, 1.0
_PULL = json.dumps(
    {
        "batch": _PULL_MESSAGES,
        "max_bytes": MESSAGE_BYTES + 2**13,
        "expires": round(1e9 * _PULL_SECONDS),
    }
).encode()
_CONSUMER_SECONDS = 300.0
"""The server drops a dead worker's consumer after this. A heavy stage can idle one for long."""
_PRECISION = 1e-5
"""Of a stored time in seconds, which nats-py rounds to microseconds in more than one way."""


def subject_token(text: str) -> str:
    """Any text as one part of a subject. `urllib.parse.unquote` gives it back.

    >>> subject_token("mast/a.b *")
    'mast/a%2Eb%20%2A'
    """
    return quote(text).replace(".", "%2E")


@contextmanager
def declaring(name: str) -> Iterator[None]:
    """Turns a refusal that no retry would mend into an `InputError`."""
    try:
        yield
    except APIError as error:
        if error.err_code not in _PERMANENT:
            raise
        raise InputError(
            f"NATS can't keep {name}: {error.description}; check the server's "
            "jetstream settings against replicas and retention_bytes"
        ) from None


class LogEntry(NamedTuple):
    subject: str
    data: bytes
    position: int
    time: float
    """When the server stored it, which every reader sees alike."""
    following: int
    """Entries after it at the time of reading."""


class JetStreamLog:
    """Holds the messages sent to `subject` and below."""

    def __init__(self, client: Client, subject: str) -> None:
        self.client, self.subject, self.name = client, subject, subject.replace(".", "-")
        self._jetstream = client.jetstream(timeout=REQUEST_SECONDS)

    async def declare(self, replicas: int, **limits: Any) -> None:
        """Create it, or bring its limits up to date."""
        subjects = [self.subject, f"{self.subject}.>"]
        own = {"subjects": subjects, "num_replicas": replicas, "max_msg_size": MESSAGE_BYTES}
        wanted: dict[str, Any] = limits | own
        with declaring(self.name):
            try:
                present = (await self._jetstream.stream_info(self.name)).config
            except NotFoundError:
                await self._jetstream.add_stream(name=self.name, **wanted)
                return
            if any(getattr(present, key) != value for key, value in wanted.items()):
                await self._jetstream.update_stream(present, **wanted)

    async def append(
        self, data: bytes, subject: str | None = None, headers: dict[str, str] | None = None
    ) -> int:
        """Store a message, and give its position."""
        return (await self._jetstream.publish(subject or self.subject, data, headers=headers)).seq

    async def get(self, position: int) -> RawStreamMsg | None:
        try:
            return await self._jetstream.get_msg(self.name, position)
        except NotFoundError:
            return None

    async def last(self) -> tuple[int, RawStreamMsg | None]:
        """The last position, and its message if that is still kept."""
        state = (await self._jetstream.stream_info(self.name)).state
        return state.last_seq, await self.get(state.last_seq) if state.messages else None

    async def trim(self, before: int) -> None:
        if before > 1:  # To the server, 1 means everything.
            await self._jetstream.purge_stream(self.name, seq=before)

    async def time_of(self, position: int) -> float | None:
        """When a message was stored, if it is still kept."""
        message = await self.get(position)
        return message.time.timestamp() if message and message.time else None

    @asynccontextmanager
    async def reading(self, after: int, stored: float = math.inf) -> AsyncIterator["LogReader"]:
        """Read on from the entry at `after`, which was stored at the time `stored`.

        A server that lost its newest data gives their positions to other messages, and from 2.11
        waits for a position past the log's end. So reading then starts just before that time.
        """
        end = (await self._jetstream.stream_info(self.name)).state.last_seq
        found = await self.time_of(after) if 0 < after <= end else None
        if stored < math.inf and (after > end or (found or 0.0) > stored + _PRECISION):
            opening = self.reading_since(stored - _PRECISION)
        else:
            start = min(after, end) + 1
            opening = self._consume(DeliverPolicy.BY_START_SEQUENCE, opt_start_seq=start)
        async with opening as reader:
            yield reader

    def reading_since(self, stored: float) -> AbstractAsyncContextManager["LogReader"]:
        start = datetime.fromtimestamp(max(stored, 0.0), UTC)
        return self._consume(DeliverPolicy.BY_START_TIME, opt_start_time=start)

    @asynccontextmanager
    async def _consume(self, policy: DeliverPolicy, **start: Any) -> AsyncIterator["LogReader"]:
        """A consumer of its own, since a shared one would reorder."""
        config = ConsumerConfig(
            deliver_policy=policy,
            ack_policy=AckPolicy.NONE,
            inactive_threshold=_CONSUMER_SECONDS,
            mem_storage=True,
            num_replicas=1,
            **start,
        )
        consumer = await self._jetstream.add_consumer(self.name, config)
        name = f"{self.name}.{consumer.name}"
        reader = LogReader(self.client, f"$JS.API.CONSUMER.MSG.NEXT.{name}")
        subscription = await self.client.subscribe(reader.inbox, cb=reader.receive)
        try:
            yield reader
        finally:
            with suppress(*TRANSIENT):
                await subscription.unsubscribe()
                # No answer is awaited, since the server may be what went wrong.
                await self.client.publish(f"$JS.API.CONSUMER.DELETE.{name}", reply=reader.inbox)


def only_after(position: int) -> dict[str, str]:
    """The header with which a message is stored only if the log still ends at `position`."""
    return {Header.EXPECTED_LAST_SEQUENCE.value: str(position)}


class LogReader:
    """Pulls entries in order. nats-py's `fetch` has no bound in bytes, and waits to fill up."""

    def __init__(self, client: Client, source: str) -> None:
        self.inbox = client.new_inbox()
        self._client, self._source = client, source
        self._connection = client.stats["reconnects"]
        self._entries: deque[LogEntry] = deque()
        self._readable = asyncio.Event()
        self._delivered = self._outstanding = 0
        self._last_reply = self._pulled_at = 0.0
        self._broken = False

    async def receive(self, message: Msg) -> None:
        self._last_reply = time.monotonic()
        self._readable.set()
        if not message.reply:  # A status, which ends the request: out of time, or of bytes.
            self._outstanding = 0
            self._broken |= (message.headers or {}).get(Header.STATUS) not in ("408", "409")
            return
        about = message.metadata
        self._delivered, self._outstanding = self._delivered + 1, self._outstanding - 1
        self._broken |= about.sequence.consumer != self._delivered
        if not self._broken:
            place = about.sequence.stream, about.timestamp.timestamp(), about.num_pending
            self._entries.append(LogEntry(message.subject, message.data, *place))

    async def read(self, seconds: float) -> list[LogEntry]:
        """The next entries, or none after `seconds`. Once it has raised, open another reader."""
        deadline = time.monotonic() + seconds
        while not self._entries and time.monotonic() < deadline:
            self._readable.clear()
            await self._pull()
            await wait_for_event(self._readable, deadline)
        taken, room = [], BATCH_BYTES
        while self._entries and room > 0:
            taken.append(self._entries.popleft())
            room -= len(taken[-1].data)
        return taken

    async def _pull(self) -> None:
        overdue = (
            self._outstanding > 0
            and time.monotonic() - self._last_reply > _PULL_SECONDS + REQUEST_SECONDS
        )
        if self._broken or overdue or self._connection != self._client.stats["reconnects"]:
            raise ConnectionError("the consumer is gone")
        now = time.monotonic()
        if self._outstanding <= 0:
            self._last_reply = now
        # NATS 2.9 may end a request in silence, if a message comes just as it expires.
        if self._outstanding <= 0 or now - self._pulled_at > 1.2 * _PULL_SECONDS:
            self._outstanding, self._pulled_at = _PULL_MESSAGES, now
            await self._client.publish(self._source, _PULL, reply=self.inbox)
