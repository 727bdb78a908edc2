"""Raw vectors from GNU Radio's ZeroMQ stream blocks."""

from contextlib import AbstractAsyncContextManager
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from qstream.core.batch import Batch, batches_of
from qstream.core.errors import RefusalError
from qstream.core.frame import Frame
from qstream.formats.batches import Refuse
from qstream.formats.gnuradio import decode_vectors
from qstream.net.link import Batches, Link, SourceSettings
from qstream.net.zeromq import Endpoint
from qstream.sources.zeromq import receiving


class GnuRadioSource(Endpoint, SourceSettings):
    """Reads a ZMQ sink block. Turn Pass Tags on there, so that losses are counted."""

    type: Literal["gnuradio"]
    socket: Literal["sub", "pull"] = "sub"
    """`sub` for a PUB Sink, which drops what is not taken; `pull` for a PUSH Sink, which waits."""
    item: Literal["complex", "float", "int", "short", "byte"]
    """The block's type. Integers are signed, and not scaled."""
    length: int = Field(ge=1)
    """The block's vector length."""
    fields: dict[str, int | list[int] | list[list[int]]] = Field(min_length=1)
    """Each field's places in the vector, from 0. A crossed dipole is four floats in the order Re x,
    Re y, Im x, Im y."""
    stream: str | None = Field(default=None, min_length=1)
    """The stream's name; otherwise the source's."""
    rate: float | None = Field(default=None, gt=0)
    """Vectors a second."""

    @model_validator(mode="after")
    def _check_places(self) -> Self:
        for name, places in self.fields.items():
            try:
                indices = np.array(places)
            except ValueError:
                raise ValueError(f"the lists of fields.{name} differ in length") from None
            if not indices.size or indices.min() < 0 or indices.max() >= self.length:
                raise ValueError(f"fields.{name} takes places from 0 to {self.length - 1}")
        return self

    def describe(self) -> str:
        vectors = f"vectors of {self.length} {self.item}"
        return f"GNU Radio {vectors}, {self.socket.upper()} {super().describe()}"

    def receiving(self, link: Link) -> AbstractAsyncContextManager[Batches]:
        places = {name: np.array(indices) for name, indices in self.fields.items()}
        stream, dt = self.stream or link.name, self.rate and 1 / self.rate

        def as_frame(payload: bytes) -> Frame:
            if len(payload) > link.limits.message_bytes:
                raise RefusalError("size", f"{len(payload)} bytes is over limits.message_bytes")
            vectors, seq = decode_vectors(payload, self.item, self.length)
            fields = {name: vectors.take(indices, axis=1) for name, indices in places.items()}
            return Frame(stream, fields, seq, dt=dt)

        def read(_keys: list[bytes], payloads: list[bytes], refuse: Refuse) -> list[Batch]:
            frames = []
            for index, payload in enumerate(payloads):
                try:
                    frames.append(as_frame(payload))
                except RefusalError as refusal:
                    refuse(index, refusal)
            return batches_of(frames)

        return receiving(self, self.socket, link, read)
