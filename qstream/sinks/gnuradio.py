"""Raw vectors to GNU Radio's ZeroMQ stream blocks."""

import logging
from contextlib import AbstractAsyncContextManager
from typing import Literal, Self

from pydantic import model_validator

from qstream.core.frame import Frame
from qstream.formats.gnuradio import encode_vectors
from qstream.net.link import SinkSettings
from qstream.net.outbox import Outbox
from qstream.net.zeromq import Endpoint, Parts
from qstream.sinks.zeromq import sending

log = logging.getLogger(__name__)


class GnuRadioSink(Endpoint, SinkSettings):
    """Feeds one result stream to a ZMQ source block that has Pass Tags off."""

    type: Literal["gnuradio"]
    socket: Literal["pub", "push"] = "pub"
    """`pub` for a SUB Source; `push` for a PULL Source, which keeps it aligned with the input."""
    field: str = "output"
    """The field to send, as complex numbers or floats."""
    takes_repeats = False

    @model_validator(mode="after")
    def _check_one_stream(self) -> Self:
        if len(self.streams) != 1 or "*" in self.streams[0]:
            raise ValueError(
                'raw vectors carry no name, so give one result, as in streams = "beam/radio"'
            )
        return self

    def describe(self) -> str:
        return f"GNU Radio vectors of {self.field}, {self.socket.upper()} {super().describe()}"

    def sending(self, outbox: Outbox) -> AbstractAsyncContextManager[None]:
        link = outbox.link

        def write(frame: Frame) -> Parts:
            if self.field in frame.fields:
                return (encode_vectors(frame.fields[self.field]),)
            present = ", ".join(frame.fields)
            log.warning("sink %r wants the field %r, and got %s", link.name, self.field, present)
            return ()

        return sending(self, self.socket, outbox, lambda frames: list(map(write, frames)))
