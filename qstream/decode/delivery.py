"""What a source gives its feed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from qstream.core.errors import RefusalError
from qstream.core.frame import Frame
from qstream.decode.parsers.payload import Parser


@dataclass(slots=True, eq=False)
class Peer:
    """A connection to a listener. It may be an old sensor's new one, or a second sensor's."""

    is_open: bool = True
    parser: Parser | None = None
    numbers: dict[str, int] = field(default_factory=dict)
    """For each stream that another connection has, which of its sensors this one is, from 2."""


@dataclass(slots=True, eq=False)
class Delivery:
    """Messages that came together: at `arrival` on a steady clock, and at Unix time `t`."""

    topic: str
    messages: Sequence[bytes | Frame]
    arrival: float
    t: float
    peer: Peer | None = None
    follows: bool = True
    """They go on from the last, on one connection."""
    is_doubtful: bool = False
    """The first may lack its beginning."""
    refusal: RefusalError | None = None
    """Why some of them were not used."""
