"""Rows that sum up intervals of a stream, and how two become one. No peak is ever thinned away."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from qstream.core.arrays import Array, Floats
from qstream.core.compiler import compiled, kernel

MINUTE, TEN_MINUTES = 60.0, 600.0
HEAD = np.dtype(
    [
        ("series", "<i8"),  # One stage on one stream, under one schema.
        ("t", "<f8"),  # That of the first sample.
        ("until", "<f8"),  # When the sample after the last was due.
        ("covered", "<f4"),  # The seconds that usable samples stand for.
        ("samples", "<f4"),
    ]
)
CELL = np.dtype(
    [
        ("low", "<f4"),  # With no value, ∞,
        ("mean", "<f4"),  # 0,
        ("high", "<f4"),  # and −∞.
        ("high_at", "<f4"),  # Seconds after `t`.
        ("count", "<f4"),
    ]
)
NO_VALUE = np.array((math.inf, 0, -math.inf, 0, 0), CELL)


@dataclass(frozen=True, slots=True)
class SummaryRows:
    heads: Array
    cells: Array
    """For each row, one for each value of the schema."""

    @classmethod
    def zeros(cls, rows: int, values: int) -> Self:
        return cls(np.zeros(rows, HEAD), np.zeros((rows, values), CELL))

    @classmethod
    def from_bytes(cls, parts: Sequence[Sequence[bytes]], values: int) -> Self:
        heads, cells = (bytearray().join([part[k] for part in parts]) for k in (0, 1))
        return cls(np.frombuffer(heads, HEAD), np.frombuffer(cells, CELL).reshape(-1, values))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        # As bytes, since NumPy copies records field by field.
        return cls.from_bytes([part.to_bytes() for part in parts], parts[0].cells.shape[1])

    def to_bytes(self) -> tuple[bytes, bytes]:
        return self.heads.tobytes(), self.cells.tobytes()

    def __len__(self) -> int:
        return len(self.heads)

    def __getitem__(self, chosen: slice | Array) -> "SummaryRows":
        if isinstance(chosen, slice):
            return SummaryRows(self.heads[chosen], self.cells[chosen])
        indices = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return SummaryRows(self.heads.take(indices), self.cells.take(indices, axis=0))

    @property
    def nbytes(self) -> int:
        return self.heads.nbytes + self.cells.nbytes

    def column(self, name: str) -> Floats:
        """One field of the cells, as (rows, values), with NaN where there is no value."""
        values = self.cells[name].astype(float)
        values[self.cells["count"] == 0 if name == "mean" else np.isinf(values)] = np.nan
        return values

    def by_series(self) -> Iterator[tuple[int, "SummaryRows"]]:
        """Each one's rows, in the order in which they were."""
        rows = self[np.argsort(self.heads["series"], kind="stable")] if len(self) > 1 else self
        first = 0
        for series, same in itertools.groupby(rows.heads["series"].tolist()):
            start, first = first, first + len(list(same))
            yield series, rows[start:first]

    def merged(self, seconds: float, origins: Floats) -> "SummaryRows":
        """A row for each interval of so many seconds that has any, in order of time."""
        order = np.argsort(self.heads["t"], kind="stable")
        intervals = self.heads["t"][order] // seconds
        places = np.cumsum(np.diff(intervals, prepend=intervals[:1]) != 0)
        rows = self.zeros(places[-1] + 1 if len(self) else 0, len(origins))
        _merge(rows.heads, rows.cells, places, self.heads, self.cells, order, origins)
        return rows


@compiled
def join(head: Any, cells: Array, other: Any, others: Array, origins: Floats) -> None:
    """Add the other row to the first, which is empty if it has no samples."""
    is_new = head.samples == 0
    if is_new:
        head.series, head.t, head.until, head.covered = other.series, other.t, other.until, 0.0
    head.until = max(head.until, other.until)
    head.covered += other.covered
    head.samples += other.samples
    for k in range(len(cells)):
        cell, more = cells[k], others[k]
        if is_new:
            cell.low, cell["mean"], cell.high, cell.count = math.inf, 0.0, -math.inf, 0.0
        cell.low = min(cell.low, more.low)
        if more.high > cell.high:
            cell.high, cell.high_at = more.high, other.t - head.t + more.high_at
        if more.count:
            cell.count += more.count
            change = np.float64(more["mean"]) - cell["mean"]
            if math.isnan(origins[k]):
                cell["mean"] += change * more.count / cell.count
            else:
                mean = cell["mean"] + wrapped(change, -180.0) * more.count / cell.count
                cell["mean"] = wrapped(mean, origins[k])


@compiled
def wrapped(degrees: float, origin: float) -> float:
    return float(degrees - 360 * np.floor((degrees - origin) / 360))


@kernel
def _merge(
    heads: Array,
    cells: Array,
    places: Array,
    old_heads: Array,
    old_cells: Array,
    order: Array,
    origins: Floats,
) -> None:
    for k in range(len(order)):
        join(heads[places[k]], cells[places[k]], old_heads[order[k]], old_cells[order[k]], origins)
