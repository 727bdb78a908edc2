"""A frame that has left its batch, to wait for its ring or for its stream's rate."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from qstream.core.arrays import Array
from qstream.core.batch import SEGMENT, Batch, by_kind, kind_of
from qstream.core.frame import Frame
from qstream.engine.arrivals import AGE
from qstream.engine.counters import as_dict, from_dict

Count: TypeAlias = Callable[[int, str, int], None]
"""Adds to a counter, by its name in `STREAM_COUNTERS`, of one of a group's streams."""

FRAME_OVERHEAD = 1000
"""The bytes that a waiting frame takes besides its values."""
_CARRIED = ("origin", "arrival", "member", "gap", "dt_estimate", "dt_settled", "upload_interval")
_UNSAVED = ("member", "bank", "slot")


class OrderedFrame(NamedTuple):
    """A frame that has its `seq` and times, beside its record of `SEGMENT`."""

    frame: Frame
    segment: Any
    nodes: tuple[int, ...] = (0,)
    """Those of the group's streams that its samples are of."""

    @classmethod
    def of(cls, batch: Batch, index: int) -> Self:
        nodes = batch.nodes[index] if batch.nodes else (0,)
        return cls(batch.frame(index), batch.segments[index].copy(), nodes)

    def replace(self, frame: Frame, **fields: float) -> "OrderedFrame":
        """Another frame, with a copy of the record in which some fields differ."""
        segment = self.segment.copy()
        for name, value in fields.items():
            segment[name] = value
        return OrderedFrame(frame, segment, self.nodes)

    def with_fields(self, fields: dict[str, Array]) -> "OrderedFrame":
        return self._replace(frame=dataclasses.replace(self.frame, fields=fields))

    @property
    def footprint(self) -> int:
        return FRAME_OVERHEAD + sum(values.nbytes for values in self.frame.fields.values())

    def save(self) -> dict[str, Any]:
        names = "stream", "fields", "seq", "t", "dt", "run"
        segment = {k: v for k, v in as_dict(self.segment).items() if k not in _UNSAVED}
        return {"frame": {name: getattr(self.frame, name) for name in names}, "segment": segment}

    @classmethod
    def load(cls, saved: dict[str, Any], now: float | None) -> Self:
        """With `now`, its wait starts again: nothing could be heard meanwhile."""
        segment: Array = np.zeros(1, SEGMENT)
        from_dict(segment[0], saved["segment"] | ({} if now is None else {"arrival": now}))
        return cls(Frame(**saved["frame"]), segment[0])


def as_batches(frames: Sequence[OrderedFrame]) -> list[Batch]:
    """Frames that have waited, ready to go on."""
    batches = []
    kinds = [kind_of(each.frame.fields) for each in frames]
    for indices in by_kind(kinds, [each.segment["member"] for each in frames]):
        alike = [frames[index] for index in indices]
        batches.append(batch := Batch.of([each.frame for each in alike]))
        records = np.frombuffer(b"".join([each.segment.tobytes() for each in alike]), SEGMENT)
        for name in _CARRIED:
            batch.segments[name] = records[name]
        batch.segments["flags"] = records["flags"] & AGE
        batch.t = np.concatenate([each.frame.times() for each in alike])
        batch.nodes = [each.nodes for each in alike]
    return batches


class RateBuffer:
    """The first frames of a stream that states no rate, until their times have shown it."""

    MOST_FRAMES = 256

    def __init__(self, count: Count) -> None:
        self._count = count
        self._frames: list[OrderedFrame] = []

    def __len__(self) -> int:
        return len(self._frames)

    def add(self, ordered: OrderedFrame) -> None:
        self._frames.append(ordered)
        self._count(0, "queued", len(ordered.frame))

    def release(self, *, flush: bool = False) -> list[OrderedFrame]:
        settled, released = self._frames[-1].segment["dt_settled"] if self._frames else 0.0, []
        while len(self._frames) > (0 if settled or flush else self.MOST_FRAMES):
            ordered = self._frames.pop(0)
            self._count(0, "queued", -len(ordered.frame))
            released.append(ordered.replace(ordered.frame, dt_settled=settled, dt_estimate=settled))
        return released

    def take_unmeasured(self) -> list[OrderedFrame]:
        """Those that alarms have yet to see. Their `late` marks that they have."""
        unmeasured = [each for each in self._frames if not each.segment["late"]]
        for each in unmeasured:
            each.segment["late"] = 1
        return [each.replace(each.frame) for each in unmeasured]

    def save(self) -> dict[str, Any]:
        return {"frames": [each.save() for each in self._frames]}

    def load(self, saved: dict[str, Any], now: float | None) -> None:
        for each in saved["frames"]:
            self.add(OrderedFrame.load(each, now))
