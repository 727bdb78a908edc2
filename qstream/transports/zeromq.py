"""qstream's own messages over ZeroMQ: the stream's name, then a msgpack map."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal

from qstream.batch import Batch
from qstream.errors import RefusalError
from qstream.formats import message
from qstream.formats.message_batches import Refuse, decode_batches
from qstream.formats.templates import encode_batch
from qstream.frame import Frame
from qstream.pipeline.results import Results
from qstream.settings import Limits
from qstream.transports.link import Batches, Link, SinkSettings, SourceSettings
from qstream.transports.outbox import Outbox
from qstream.transports.socket_sink import sending
from qstream.transports.socket_source import receiving
from qstream.transports.sockets import Endpoint, Parts

_TWO_PARTS = "expected two parts: the stream's name, then a msgpack map"


def read_parts(parts: Parts, limits: Limits, *, widen: bool = True) -> Frame:
    if len(parts) != 2:
        raise RefusalError("parts", _TWO_PARTS)
    return message.decode(message.stream_name(parts[0], limits), parts[1], limits, widen=widen)


def write_parts(frame: Frame) -> Parts:
    return frame.stream.encode(), message.encode(frame)


def write_messages(frames: Sequence[Frame]) -> list[Parts]:
    if not isinstance(frames, Results):
        return list(map(write_parts, frames))
    messages = [write_parts(event.frame) for event in frames.events]
    for batch in frames.batches:
        messages += zip(map(str.encode, batch.streams), encode_batch(batch), strict=True)
    return messages


class ZeroMQSource(Endpoint, SourceSettings):
    """Receives qstream's own messages."""

    type: Literal["zeromq"]
    socket: Literal["sub", "pull"] = "sub"
    """With `pull` a producer waits for the daemon; with `sub` a plain one discards."""

    def describe(self) -> str:
        return f"ZeroMQ {self.socket.upper()} {super().describe()}"

    def receiving(self, link: Link) -> AbstractAsyncContextManager[Batches]:
        def read(names: list[bytes], payloads: list[bytes], refuse: Refuse) -> list[Batch]:
            def explain(index: int, refusal: RefusalError) -> None:
                refuse(index, refusal if names[index] else RefusalError("parts", _TWO_PARTS))

            return decode_batches(names, payloads, link.limits, explain)

        return receiving(self, self.socket, link, read)


class ZeroMQSink(Endpoint, SinkSettings):
    """Sends results as qstream's own messages."""

    type: Literal["zeromq"]
    socket: Literal["pub", "push"] = "pub"
    """`pub` serves any number of readers; `push` queues for one."""

    def describe(self) -> str:
        return f"ZeroMQ {self.socket.upper()} {super().describe()}"

    def sending(self, outbox: Outbox) -> AbstractAsyncContextManager[None]:
        return sending(self, self.socket, outbox, write_messages)
