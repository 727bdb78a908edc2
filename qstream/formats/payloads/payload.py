"""What a carrier needs from a payload: how to cut bytes into messages, and how to read one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar, Protocol, TypeAlias

import numpy as np
from pydantic import Field

from qstream.arrays import Array
from qstream.errors import RefusalError
from qstream.formats.message import stream_name
from qstream.formats.roles.quantity import Quantity
from qstream.frame import Frame
from qstream.settings import Limits, Section
from qstream.units import DEGREES, Unit

Parser: TypeAlias = Callable[[bytes, float], Iterator[Frame | RefusalError]]
"""Reads one sender's messages in order, given each one's arrival. It may also raise a refusal."""
Fields: TypeAlias = dict[str, Array]


class Framing(Protocol):
    """Cuts one connection's bytes into messages."""

    held: bytes
    """The start of a message whose end has yet to come."""

    def feed(self, data: bytes) -> list[bytes | RefusalError]: ...


class Lines:
    r"""Lines that end in CR, LF or both. A blank one is a message too.

    >>> lines = Lines(80)
    >>> lines.feed(b"1,2\r3,"), lines.feed(b"4\n")
    ([b'1,2'], [b'3,4'])
    """

    def __init__(self, longest: int) -> None:
        self.held, self._longest = b"", longest

    def feed(self, data: bytes) -> list[bytes | RefusalError]:
        *lines, rest = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        if lines:
            lines[0], self.held = self.held + lines[0], b""
        if len(self.held) <= self._longest:  # Beyond that, it is enough to know that it is long.
            self.held += rest
        return [line if len(line) <= self._longest else self._too_long() for line in lines]

    def _too_long(self) -> RefusalError:
        return RefusalError("size", f"a line is over payload_bytes, {self._longest}")


class Payload(Section, ABC):
    """The keys of a source that say how to read its bytes."""

    payload: str
    stream: str = Field(default="{topic}", min_length=1)
    payload_bytes: int = Field(default=2**16, ge=1)
    """The longest line."""
    has_coarse_times: ClassVar[bool] = False
    """Whether its times can't tell samples apart, so that they must be counted as they come."""

    @abstractmethod
    def parser(self, topic: str, limits: Limits) -> Parser:
        """`topic` names the sender."""

    def framing(self) -> Framing:
        return Lines(self.payload_bytes)

    def messages_in(self, data: bytes) -> list[bytes | RefusalError]:
        """The messages in a datagram or a request, whose end also ends the last one."""
        return self.framing().feed(data + b"\n")

    def shows_its_start(self, message: bytes) -> bool:
        """Whether the parser would refuse this message if its beginning were lost."""
        return False

    def stream_of(self, topic: str, limits: Limits) -> str:
        return stream_name(self.stream.replace("{topic}", topic).encode(), limits)


def polar(speed: str, unit: Unit, direction: str) -> Fields:
    """One sample of a speed and a bearing in degrees. What is no such value is missing."""
    cells = {"speed": (speed, unit), "direction": (direction, DEGREES)}
    return {
        role: np.array([Quantity(role, unit).read(cell)], float)
        for role, (cell, unit) in cells.items()
    }
