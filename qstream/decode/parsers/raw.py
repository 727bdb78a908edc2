"""Interleaved binary numbers at a stated rate, as from `arecord`, `sox` or `rtl_sdr`."""

import struct
from collections.abc import Iterator
from typing import Literal

import numpy as np
from pydantic import Field

from qstream.core.errors import RefusalError
from qstream.core.frame import Frame
from qstream.core.settings import Limits
from qstream.decode.parsers.payload import Framing, Parser, Payload, Warn

_TYPES = {"u8": "u1", "s8": "i1", "s16_le": "<i2", "s16_be": ">i2", "s32_le": "<i4"}
_TYPES |= {"s32_be": ">i4", "float_le": "<f4", "float_be": ">f4", "float64_le": "<f8"}
_LONGEST_HEADER = 4096


class Raw(Payload):
    """Interleaved binary samples, with or without a WAV header. Not for a serial port."""

    rate: float = Field(gt=0)
    """Samples a second. A frequency is only as accurate as the sender's clock."""
    format: Literal[
        "u8", "s8", "s16_le", "s16_be", "s32_le", "s32_be", "float_le", "float_be", "float64_le"
    ] = "s16_le"
    """The type of number."""
    channels: int = Field(default=1, ge=1, le=4096)
    """Values in each sample."""
    field: str = "voltage"
    """The field to make."""
    scale: float = 1.0
    """The value of full scale."""

    @property
    def sample_bytes(self) -> int:
        return np.dtype(_TYPES[self.format]).itemsize * self.channels

    def framing(self) -> Framing:
        return _Samples(self)

    def messages_in(self, data: bytes) -> list[bytes | RefusalError]:
        samples = self.framing()
        messages = samples.feed(data)
        return [RefusalError("size", "not a whole number of samples")] if samples.held else messages

    def parser(self, limits: Limits, warn: Warn) -> Parser:
        return _RawParser(self)


class _RawParser(Parser):
    serves_all = True

    def __init__(self, settings: Raw) -> None:
        self._settings, self._kind = settings, np.dtype(_TYPES[settings.format])

    def parse(self, topic: str, message: bytes, arrival: float) -> Iterator[Frame]:
        own, kind = self._settings, self._kind
        full = 1.0 if kind.kind == "f" else 2.0 ** (8 * kind.itemsize - 1)
        counts = np.frombuffer(message, kind).astype(float).reshape(-1, own.channels)
        values = (counts - full * (kind.kind == "u")) * (own.scale / full)
        yield Frame(own.stream.replace("{topic}", topic), {own.field: values}, dt=1 / own.rate)


class _Samples:
    """Whole samples, after any WAV header. Recorders write one unless told otherwise."""

    def __init__(self, settings: Raw) -> None:
        self.held, self._settings, self._begun = b"", settings, False
        self._mismatch = ""

    def feed(self, data: bytes) -> list[bytes | RefusalError]:
        data, self.held = self.held + data, b""
        if not self._begun and b"RIFF".startswith(data[:4]):
            header, found, rest = data.partition(b"data")
            if len(rest) < 4 and len(data) < _LONGEST_HEADER:
                self.held = data
                return []
            if found:
                self._compare(header)
                data = rest[4:]
        self._begun = True
        if self._mismatch:
            return [RefusalError("shape", self._mismatch)]
        whole = len(data) - len(data) % self._settings.sample_bytes
        self.held = data[whole:]
        return [data[:whole]] if whole else []

    def _compare(self, header: bytes) -> None:
        own, stated = self._settings, header.partition(b"fmt ")[2].ljust(18, b"\0")
        tag, channels, rate, _, size = struct.unpack_from("<HHIIH", stated, 4)
        other_kind = tag == (1 if own.format.startswith("float") else 3) or "_be" in own.format
        if other_kind or (channels, rate, size) != (
            own.channels,
            round(own.rate),
            own.sample_bytes,
        ):
            self._mismatch = (
                f"its WAV header disagrees with rate, channels or format: it says {rate} Hz, "
                f"{channels} channels, and {size} bytes to a sample of them all"
            )
