"""What each source and sink reports about itself."""

import logging
from collections import Counter
from dataclasses import dataclass, field

from qstream.core.errors import RefusalError
from qstream.core.frame import Frame
from qstream.core.settings import Limits
from qstream.net.saved import StateFile

log = logging.getLogger(__name__)

HARMLESS = ("retained", "echo", "filtered", "repeat")
"""Reasons that are counted but not logged."""


@dataclass(slots=True)
class ConnectionCounts:
    """A listener's."""

    open: int = 0
    closed: Counter[str] = field(default_factory=Counter)
    """By the listener itself: idle, evicted, refused or unfinished."""


@dataclass(slots=True)
class Link:
    """The counters and condition of one source or sink."""

    name: str
    limits: Limits = field(default_factory=Limits)
    connected: bool = False
    disconnections: int = 0
    """Times that a source lost its port or its peer."""
    connections: ConnectionCounts | None = None
    """If it has listened."""
    closing: bool = False
    """A source that is closing leaves new messages with their sender, where that keeps them."""
    messages: int = 0
    """Received by a source, whether usable or not; sent by a sink."""
    rejected: Counter[str] = field(default_factory=Counter)
    missed: int = 0
    """Rows of results that a sink could not deliver, events included."""
    missed_events: int = 0
    disk_error: OSError | None = None
    """Why a file sink's last write failed."""
    queued_bytes: int = 0
    position: StateFile | None = None
    """How far the stages have taken a source's input. It is written after their checkpoints."""
    takeovers: int = 0
    """Times that streams have come to a sink from another worker's."""

    @property
    def accepted(self) -> int:
        return self.messages - self.rejected.total()

    @property
    def most_names(self) -> int:
        """The bound on whatever a sink remembers by the names of results."""
        return max(8 * self.limits.streams, 10_000)

    def count_connections(self) -> ConnectionCounts:
        self.connections = self.connections or ConnectionCounts()
        return self.connections

    def reject(self, refusal: RefusalError, place: str = "") -> None:
        """Count a message that gave no frame. `place` is its stream or topic."""
        self.rejected[refusal.reason] += 1
        if refusal.reason not in HARMLESS:
            log.warning("source %r refused a message on %.80r: %s", self.name, place, refusal)

    def miss(self, frame: Frame) -> None:
        """Count a result that will never be delivered."""
        self.missed += len(frame)
        if frame.is_event:
            self.missed_events += len(frame)
            log.error("sink %r dropped an event on %.80r", self.name, frame.stream)
