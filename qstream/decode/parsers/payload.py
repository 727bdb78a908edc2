"""What a carrier needs from a payload: how to cut bytes into messages, and how to read one."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, Self, TypeAlias

from pydantic import Field

from qstream.core.errors import RefusalError
from qstream.core.frame import Frame
from qstream.core.settings import Limits, Section
from qstream.decode.mapping.header import Header
from qstream.decode.options import Options

Row: TypeAlias = tuple[Header, str, Sequence[Any]]
"""A header, a stream's name, and a cell for each column."""
Outcome: TypeAlias = Row | Frame | RefusalError
"""Binary samples have no columns to map, so they are a frame at once."""
Warn: TypeAlias = Callable[[str], None]


class Parser(ABC):
    """Reads one sender's messages in order. Times are seconds on any steady clock."""

    serves_all = False
    """Whether one keeps every sender's messages apart by itself."""

    @abstractmethod
    def parse(self, topic: str, message: bytes, arrival: float) -> Iterable[Outcome]:
        """`topic` names the sender. It may also raise a refusal."""

    @property
    def unfinished(self) -> int:
        """Messages that it holds until it can read them."""
        return 0

    @property
    def deadline(self) -> float:
        """When `expire` will next have something to give."""
        return math.inf

    def expire(self, now: float) -> Iterable[Outcome]:
        """What has waited long enough for later messages."""
        return ()

    def fork(self) -> Self:
        """For another connection from the same sender: one that knows what this has learned."""
        return self if self.serves_all else copy.deepcopy(self)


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
    """The format of the bytes."""
    stream: str = Field(default="{topic}", min_length=1)
    """The stream's name. `{topic}` is the MQTT topic or the source's name, followed with `bind` by
    `/` and the sender's address. `{address}` is a Gill's or Young's."""
    payload_bytes: int = Field(default=2**16, ge=1)
    """The longest line."""

    @abstractmethod
    def parser(self, limits: Limits, warn: Warn) -> Parser: ...

    def options(self) -> Options:
        """For the mapper."""
        return Options()

    @property
    def repeat_window(self) -> float:
        """The same values again within this time are the same reading."""
        return 0.0

    def framing(self) -> Framing:
        return Lines(self.payload_bytes)

    def messages_in(self, data: bytes) -> list[bytes | RefusalError]:
        """The messages in a datagram or a request, whose end also ends the last one."""
        return self.framing().feed(data + b"\n")

    def shows_its_start(self, message: bytes) -> bool:
        """Whether the parser would refuse this message if its beginning were lost."""
        return False


def decode_text(message: bytes, encoding: str) -> str:
    # Python's own codec for UTF-8 with a mark is ten times slower.
    codec = "utf-8" if encoding == "utf-8-sig" else encoding
    return message.decode(codec, "backslashreplace").removeprefix("\ufeff")
