"""Samples that are in order but can't go to the task yet, and what such queues share."""

import dataclasses
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from qstream.arrays import Array
from qstream.batch import SEGMENT, Batch
from qstream.frame import Frame
from qstream.pipeline.counters import as_dict, from_dict

Count: TypeAlias = Callable[[int, str, int], None]
"""Adds to a counter, by its name in `STREAM_COUNTERS`, of one of a group's streams."""

_FRAME_OVERHEAD = 1000
_CARRIED = ["gap", "origin", "arrival", "span", "measured", "pace"]


class Placed(NamedTuple):
    """A frame that has its `seq` and times, beside its record of `SEGMENT`."""

    frame: Frame
    segment: Any
    members: tuple[int, ...] = (0,)
    """Those of the group's streams that its samples are of."""

    def but(self, frame: Frame, **fields: float) -> "Placed":
        """Another frame, with a copy of the record in which some fields differ."""
        segment = self.segment.copy()
        for name, value in fields.items():
            segment[name] = value
        return Placed(frame, segment, self.members)

    @property
    def footprint(self) -> int:
        return _FRAME_OVERHEAD + sum(values.nbytes for values in self.frame.fields.values())

    def save(self) -> dict[str, Any]:
        frame = {name: getattr(self.frame, name) for name in ("stream", "fields", "seq", "t", "dt")}
        return {"frame": frame | {"run": self.frame.run}, "segment": as_dict(self.segment)}

    @classmethod
    def load(cls, saved: dict[str, Any], now: float | None) -> Self:
        """With `now`, its wait starts again: nothing could be heard meanwhile."""
        segment: Array = np.zeros(1, SEGMENT)
        from_dict(segment[0], saved["segment"] | ({} if now is None else {"arrival": now}))
        return cls(Frame(**saved["frame"]), segment[0])


class Queue(ABC):
    """Holds a group's samples, and counts them as queued meanwhile."""

    @abstractmethod
    def add(self, member: int, placed: Placed) -> None:
        """Take a frame of one of the group's streams, or raise a `RefusalError`."""

    @abstractmethod
    def release(self, now: float, *, flush: bool = False) -> Iterator[Placed]:
        """What is ready for the task, or can wait no longer. With `flush`, nothing waits."""

    def waiting(self) -> Iterable[Placed]:
        """Frames that alarms should see without waiting."""
        return ()

    @abstractmethod
    def save(self) -> dict[str, Any]: ...

    @abstractmethod
    def load(self, saved: dict[str, Any], now: float | None) -> None: ...


class StreamQueue(Queue):
    """The waiting frames of a single stream, oldest first."""

    def __init__(self, count: Count) -> None:
        self._count = count
        self._frames: deque[Placed] = deque()
        self._bytes = 0

    def add(self, member: int, placed: Placed) -> None:
        self._frames.append(placed)
        self._bytes += placed.footprint
        self._count(0, "queued", len(placed.frame))

    def waiting(self) -> Iterable[Placed]:
        return self._frames

    def _pop(self, rows: int | None = None) -> Placed:
        """The first frame, or its first rows."""
        placed = self._frames.popleft()
        self._bytes -= placed.footprint
        if rows is not None and rows < len(placed.frame):
            rest = placed.but(placed.frame.cut(rows), gap=0)
            self._frames.appendleft(rest)
            self._bytes += rest.footprint
            placed = placed.but(placed.frame.cut(0, rows))
        self._count(0, "queued", -len(placed.frame))
        return placed

    def save(self) -> dict[str, Any]:
        return {"frames": [placed.save() for placed in self._frames]}

    def load(self, saved: dict[str, Any], now: float | None) -> None:
        for each in saved["frames"]:
            self.add(0, Placed.load(each, now))


class RateBuffer(StreamQueue):
    """The first frames of a stream that states no rate, until their times have shown it."""

    MOST_FRAMES = 256

    def release(self, now: float, *, flush: bool = False) -> Iterator[Placed]:
        measured = self._frames[-1].segment["measured"] if self._frames else 0.0
        while len(self._frames) > (0 if measured or flush else self.MOST_FRAMES):
            placed = self._pop()
            yield placed.but(placed.frame, measured=measured, pace=measured)


def with_fields(placed: Placed, fields: dict[str, Array]) -> Placed:
    return placed._replace(frame=dataclasses.replace(placed.frame, fields=fields))


def rebatched(pieces: Sequence[Placed]) -> Batch:
    batch = Batch.of([placed.frame for placed in pieces])
    batch.segments[_CARRIED] = np.array([placed.segment for placed in pieces])[_CARRIED]
    batch.t = np.concatenate([placed.frame.times() for placed in pieces])
    return batch
