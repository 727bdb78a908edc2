"""The entries of a partition's log of frames.

On the log's own subject: a worker's bundle of frames; nothing, which marks the time; or `ANNOUNCE`.
Below it: one message from a producer, with the stream's name as the rest of the subject.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self, TypeAlias
from urllib.parse import unquote_to_bytes

import msgpack

from qstream.cluster.connection import MESSAGE_BYTES, PAYLOAD_BYTES
from qstream.cluster.log import LogEntry
from qstream.config.placement import Partitioning
from qstream.core.errors import RefusalError
from qstream.core.frame import Frame
from qstream.core.settings import Limits
from qstream.formats import message
from qstream.net.link import Link
from qstream.net.queue import encoded_pieces

Message: TypeAlias = tuple[str, bytes]
"""A stream's name and an encoded frame."""
ANNOUNCE = b"announce"
"""Has every alarm's state repeated. A new owner appends it, so that it follows any backlog."""
_WRITERS_REMEMBERED = 4096


class FrameBundle(NamedTuple):
    """A writer numbers its bundles, so that a partition can drop one that was sent twice."""

    writer: str
    serial: int
    messages: list[Message]

    def encode(self) -> bytes:
        data: bytes = msgpack.packb(self)
        return data

    @classmethod
    def decode(cls, data: bytes) -> Self:
        try:
            writer, serial, pairs = msgpack.unpackb(data)
            messages = [(stream, payload) for stream, payload in pairs]
            kinds = {(type(stream), type(payload)) for stream, payload in messages}
            if (type(writer), type(serial)) == (str, int) and kinds <= {(str, bytes)}:
                return cls(writer, serial, messages)
        except (ValueError, TypeError):
            pass
        raise RefusalError("malformed", "the subject must end with the stream's name")


class EntryDecoder:
    """Gives the frames in one partition's entries, and counts what it refuses."""

    def __init__(self, number: int, link: Link) -> None:
        self._number, self._link = number, link
        self.writers: dict[str, int] = {}
        """The highest serial of each, least recent first."""

    def frames(
        self, entry: LogEntry, partitioning: Partitioning, limits: Limits
    ) -> Iterator[Frame]:
        link, name = self._link, ".".join(entry.subject.split(".")[3:])
        try:
            if name:
                messages = [(message.stream_name(unquote_to_bytes(name), limits), entry.data)]
            else:  # Its source has applied the limit on size, and encoding may have added to it.
                messages = self._unbundle(entry.data)
                limits = limits.model_copy(update={"message_bytes": MESSAGE_BYTES})
        except RefusalError as refusal:
            link.messages += 1
            link.reject(refusal, entry.subject)
            return
        for stream, payload in messages:
            link.messages += 1
            try:
                if (proper := partitioning.of(stream)) != self._number:
                    raise RefusalError("partition", f"it belongs in {proper}, not {self._number}")
                yield message.decode(stream, payload, limits)
            except RefusalError as refusal:
                link.reject(refusal, stream)

    def _unbundle(self, data: bytes) -> list[Message]:
        if data in (b"", ANNOUNCE):
            return []
        writer, serial, messages = FrameBundle.decode(data)
        last = self.writers.pop(writer, 0)
        self.writers[writer] = max(last, serial)
        if len(self.writers) > _WRITERS_REMEMBERED:
            del self.writers[next(iter(self.writers))]
        return messages if serial > last else []


def payloads(frame: Frame) -> Iterator[bytes]:
    """A frame as messages that NATS can carry."""
    for _, payload in encoded_pieces(frame, message.encode, PAYLOAD_BYTES):
        if len(payload) > PAYLOAD_BYTES:
            most = f"a cluster takes {PAYLOAD_BYTES} bytes"
            raise RefusalError("size", f"{most} a sample, or a frame with no seq or dt")
        yield payload
