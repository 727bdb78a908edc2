"""The entries of a partition's log of frames.

On the log's own subject: a worker's bundle of frames, or nothing, which only marks the time.
Below it: one message from a producer, with the stream's name as the rest of the subject.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self, TypeAlias

import msgpack

from qstream.errors import RefusalError
from qstream.formats import message
from qstream.frame import Frame
from qstream.transports.nats.connection import PAYLOAD_BYTES
from qstream.transports.pieces import encoded_pieces

Message: TypeAlias = tuple[str, bytes]
"""A stream's name and an encoded frame."""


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


def payloads(frame: Frame) -> Iterator[bytes]:
    """A frame as messages that NATS can carry."""
    for _, payload in encoded_pieces(frame, message.encode, PAYLOAD_BYTES):
        if len(payload) > PAYLOAD_BYTES:
            most = f"a cluster takes {PAYLOAD_BYTES} bytes"
            raise RefusalError("size", f"{most} a sample, or a frame with no seq or dt")
        yield payload
