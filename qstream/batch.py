"""Frames of many streams as one table, so that a whole batch costs one compiled call."""

import functools
import hashlib
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from qstream.arrays import Array, Floats
from qstream.frame import Frame

POSITIONS, NO_TIMES, FIRST_TIME, EACH_TIME = range(-1, 3)
"""Which times a frame stated. With none, its positions or else its arrival stand in."""
SEGMENT = np.dtype(
    [
        ("first", np.int64),
        ("count", np.int64),
        ("seq", np.int64),  # −1 if it has none.
        ("run", np.int64),  # See `run_number`.
        ("stamps", np.int64),
        ("t", np.float64),
        ("dt", np.float64),  # As stated, or 0.
        # The pipeline fills in the rest.
        ("arrival", np.float64),
        ("origin", np.int64),  # The index, among those given, of the frame that it came of.
        ("slot", np.int64),  # The stream's place in whichever table is at work.
        ("numbered", np.int64),  # Whether its `seq` is the producer's own.
        ("gap", np.int64),
        ("late", np.int64),  # Rows before `first` that came late.
        ("trouble", np.int64),  # Why it needs more than the usual care, as bits.
        ("span", np.float64),  # The seconds that its samples cover.
        ("measured", np.float64),  # The interval that the times have settled on, or 0.
        ("pace", np.float64),  # The best guess at the interval so far, or 0.
    ]
)
"""Where a frame's rows lie in a batch, and what else it says."""
_pack = struct.Struct(f"=5q2d{SEGMENT.itemsize - 56}x").pack


@functools.lru_cache(2**14)
def run_number(run: str | int | None) -> int:
    """A producer's `run` as a number that compiled code can compare."""
    digest = hashlib.blake2b(ascii(run).encode(), digest_size=7).digest()
    return 0 if run is None else int.from_bytes(digest) + 1


@dataclass(slots=True)
class Batch:
    """Frames whose fields have the same names and shapes. It iterates as those frames."""

    streams: list[str]
    """One for each segment, like `runs`."""
    runs: list[str | int | None]
    segments: Array
    fields: dict[str, Array]
    t: Floats
    """The time of each row."""
    unpublished: dict[str, Array] = field(default_factory=dict)
    """Columns of results that no sink gets."""
    layout: object = None
    """For results, the layout of the streams that gave them."""

    @classmethod
    def of(cls, frames: Sequence[Frame]) -> Self:
        """Frames of one kind. Only times that were given for each sample are filled in."""
        first, rows, packed, stamped = frames[0], 0, [], []
        main = next(iter(first.fields))
        for frame in frames:
            count, seq, t, stamps = len(frame.fields[main]), frame.seq, frame.t, FIRST_TIME
            if t is None:
                t, stamps = 0.0, NO_TIMES
            elif isinstance(t, np.ndarray):
                stamped.append((rows, t))
                t, stamps = 0.0, EACH_TIME
            seq, run = -1 if seq is None else seq, run_number(frame.run)
            packed.append(_pack(rows, count, seq, run, stamps, t, frame.dt or 0.0))
            rows += count
        times = np.empty(rows)
        for row, each in stamped:
            times[row : row + len(each)] = each
        fields = first.fields
        if len(frames) > 1:
            fields = {name: np.concatenate([f.fields[name] for f in frames]) for name in fields}
        segments = np.frombuffer(bytearray().join(packed), SEGMENT)
        return cls([f.stream for f in frames], [f.run for f in frames], segments, fields, times)

    def __len__(self) -> int:
        return len(self.streams)

    def __iter__(self) -> Iterator[Frame]:
        return map(self.frame, range(len(self)))

    def frame(self, index: int) -> Frame:
        """One segment, without copying it."""
        first, count, seq, _, stamps, _, dt, *_ = self.segments[index].item()
        rows = slice(first, first + count)
        fields = {name: values[rows] for name, values in self.fields.items()}
        t = self.t[rows] if stamps in (EACH_TIME, POSITIONS) else self.t.item(first)
        return Frame(self.streams[index], fields, seq, t, dt or None, self.runs[index])

    def select(self, indices: list[int]) -> "Batch":
        """Some of the segments, over the same rows."""
        streams, runs = [self.streams[i] for i in indices], [self.runs[i] for i in indices]
        return replace(self, streams=streams, runs=runs, segments=self.segments[indices])

    def in_full(self) -> "Batch":
        """With the unpublished columns among its fields."""
        return Batch(self.streams, self.runs, self.segments, self.fields | self.unpublished, self.t)

    def segment_of(self, row: int) -> int:
        """The index of the segment that holds a row."""
        return int(np.searchsorted(self.segments["first"], row, side="right")) - 1
