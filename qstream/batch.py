"""Frames of many streams as one table, so that a whole batch costs one compiled call."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qstream.arrays import Array, Floats
from qstream.frame import Frame

SEGMENT = np.dtype(
    [(name, np.int64) for name in ("slot", "first", "count", "seq", "gap", "origin")]
    + [(name, np.float64) for name in ("dt", "arrival")]
)
"""Where a frame's rows lie. `dt` is 0 if unknown, and `origin` counts the frames given."""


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

    def __len__(self) -> int:
        return len(self.streams)

    def __iter__(self) -> Iterator[Frame]:
        return map(self.frame, range(len(self)))

    def frame(self, index: int) -> Frame:
        """One segment, without copying it."""
        _, first, count, seq, _, _, dt, _ = self.segments[index].item()
        rows = slice(first, first + count)
        fields = {name: values[rows] for name, values in self.fields.items()}
        return Frame(self.streams[index], fields, seq, self.t[rows], dt or None, self.runs[index])

    def segment_of(self, row: int) -> int:
        """The index of the segment that holds a row."""
        return int(np.searchsorted(self.segments["first"], row, side="right")) - 1
