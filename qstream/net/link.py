"""What the daemon needs from a source or a sink."""

import builtins
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

from qstream.alarms.state import AlarmName
from qstream.core.batch import Batch, batches_of
from qstream.core.frame import Frame
from qstream.core.settings import Names, Seconds, Section
from qstream.net.counters import Link as Link
from qstream.net.outbox import Outbox
from qstream.net.queue import BATCH_BYTES as BATCH_BYTES
from qstream.toolkit.task import Task

BATCH_MESSAGES = 256


class Received(Sequence[Frame]):
    """What a source has read. `read_at` is the `time.monotonic()` of its oldest message.

    Only a backlog, such as what a file held before it was first read, says when it was `written`.
    """

    def __init__(
        self, frames: Iterable[Frame], read_at: float, written: float | None = None
    ) -> None:
        self.batches = batches_of(frames)
        self.read_at, self.written = read_at, written

    @classmethod
    def of_batches(cls, batches: list[Batch], read_at: float, written: float | None = None) -> Self:
        """With no object for each message. The segments' `origin` is the order of arrival."""
        received = cls((), read_at, written)
        received.batches = batches
        return received

    def __len__(self) -> int:
        return sum(map(len, self.batches))

    def __iter__(self) -> Iterator[Frame]:
        frames = {
            origin: batch.as_sent(index)
            for batch in self.batches
            for index, origin in enumerate(batch.segments["origin"].tolist())
        }
        return map(frames.__getitem__, sorted(frames))

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]


Batches: TypeAlias = AsyncIterator[Received]
"""An open source. A batch is what was waiting, up to about `BATCH_BYTES`.

It may be empty, and a full one is soon followed by another. At most one batch is decoded and not
yet taken, and cancelling the wait for the next one loses nothing.
"""
Offer: TypeAlias = Callable[[Sequence[Frame]], None]
"""Where results go. It never waits or raises: what can't be sent or queued is counted as missed."""


class Context(NamedTuple):
    """What a source or a sink may need to know of the rest of the configuration."""

    stages: Mapping[str, Task] = {}
    folder: Path | None = None
    """The state folder, if there is one."""
    peers: str | None = None
    """The table "cluster" or "node", if there is one."""
    alarms: Sequence[AlarmName] = ()
    """Those of the stages, whose streams may be patterns, and the groups."""


class TransportSettings(Section, ABC):
    type: str

    @classmethod
    def for_table(cls, table: Mapping[str, Any]) -> "builtins.type[TransportSettings]":
        """The class that reads this table, where its other keys choose among several."""
        return cls

    def attach(self, context: Context) -> None:
        """Keep what is needed of `context`, or raise a `ValueError` if it can't work there.

        What it keeps counts as its settings, so a reload that changes that reopens it.
        """

    @abstractmethod
    def describe(self) -> str:
        """Where it reads or writes, in a few words and with no secret."""

    def check(self) -> None:
        """Build all that opening builds, short of the network, or raise an `InputError`.

        That is keys, certificates, secrets, folders and mappings. It leaves nothing behind.
        """


class SourceSettings(TransportSettings):
    """A `[sources.NAME]` table."""

    acknowledges: ClassVar[bool] = False
    """Whether it tells its sender that a batch is safe, once that has been taken."""

    def named_streams(self, name: str) -> Iterable[str]:
        """The streams that a source of this name gives, where its settings name them in full."""
        return ()

    def open(self, link: Link) -> AbstractAsyncContextManager[Batches]:
        """Start receiving. A fault that retrying can't mend, such as a port in use, is raised."""
        self.check()
        return self.receiving(link)

    @abstractmethod
    def receiving(self, link: Link) -> AbstractAsyncContextManager[Batches]:
        """The transport's own part of `open`."""


class SinkSettings(TransportSettings):
    """A `[sinks.NAME]` table, unless the notifier serves it."""

    streams: Names = ("*",)
    """The results to take, by name or pattern."""
    every: Seconds = 0.0
    """If not zero, send only each stream's latest row, this often. Alarms still go at once."""
    takes_repeats: ClassVar[bool] = True
    """Whether it is told an alarm's state again, or only the changes."""

    def select(self, frames: Sequence[Frame]) -> Sequence[Frame]:
        """What is worth queueing of the results."""
        return frames

    def open(self, outbox: Outbox) -> AbstractAsyncContextManager[None]:
        """Deliver from `outbox`, until left. A fault that retrying can't mend is raised."""
        self.check()
        return self.sending(outbox)

    @abstractmethod
    def sending(self, outbox: Outbox) -> AbstractAsyncContextManager[None]:
        """The transport's own part of `open`."""
