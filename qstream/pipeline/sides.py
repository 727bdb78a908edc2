"""A side stream's recent samples, for the rows that are to be joined with them."""

import math
from typing import Any, NamedTuple

import numpy as np

from qstream.arrays import Floats

FEWEST_KEPT, MOST_KEPT = 256, 2**14
"""Samples from before the newest frame."""
SAME_TIME = 1e-6


class SideView(NamedTuple):
    """A side stream at one moment. Later samples are written beyond `end`, so it stays true."""

    times: Floats
    """In order, and infinite where nothing has been written."""
    values: Floats
    start: int
    end: int
    known_until: float
    """The time before which no sample is still to come."""


class Side:
    """One side stream, for all of a stage's groups."""

    def __init__(self, width: int, member: int, *, awaited: bool) -> None:
        self.member = member
        """The slot of its clock."""
        self.awaited = awaited
        """Another stage's results are never behind, so nothing waits for them."""
        self.interval = 0.0
        self.heard = 0
        """A count of its frames."""
        self._show(np.empty(0), np.empty((0, width)), 0, 0)

    def add(self, t: Floats, values: Floats, interval: float, needed: float) -> None:
        """Take samples, and let go of those that are older than what is still `needed`."""
        if len(t) > 1 and t[0] == t[-1]:
            t, values = t[-1:], values[-1:]
        times, kept, start, end, _ = self.view
        later = start + int(times[start:end].searchsorted(t[0]))
        if start < later < end and t[-1] <= times[end - 1]:
            return  # A repeat or a late frame. One from before all that is kept is a new run.
        oldest_needed = start + int(times[start:end].searchsorted(needed)) - 1
        start = max(min(oldest_needed, later - FEWEST_KEPT), later - MOST_KEPT, start)
        if later < end or later + len(t) > len(times):
            times, kept = _with_room(times[start:later], kept[start:later], len(t))
            start, later = 0, later - start
        end = later + len(t)
        times[later:end], kept[later:end] = np.maximum.accumulate(t), values
        self.interval, self.heard = interval or self.interval, self.heard + 1
        self._show(times, kept, start, end)

    def _show(self, times: Floats, values: Floats, start: int, end: int) -> None:
        # A tenth of the interval is left for jitter.
        until = times.item(end - 1) + 0.9 * self.interval + SAME_TIME if end else -math.inf
        self.view = SideView(times, values, start, end, until if self.awaited else math.inf)

    @property
    def rows(self) -> Floats:
        """Each sample's time, then its values."""
        times, values, start, end, _ = self.view
        return np.column_stack([times[start:end], values[start:end]])

    def restore(self, rows: Floats, interval: float) -> None:
        """Put saved samples before those that it has."""
        own = self.rows
        if rows.shape[1] == own.shape[1]:
            rows = np.concatenate([rows[rows[:, 0] < (own[0, 0] if len(own) else math.inf)], own])
            self.interval = self.interval or interval
            self._show(*_with_room(rows[:, 0], rows[:, 1:], 0), 0, len(rows))

    def save(self) -> dict[str, Any]:
        counts = {"interval": self.interval, "heard": self.heard, "awaited": self.awaited}
        return counts | {"rows": self.rows}


def _with_room(times: Floats, values: Floats, more: int) -> tuple[Floats, Floats]:
    size = 2 * len(times) + more
    longer, wider = np.full(size, np.inf), np.empty((size, values.shape[1]))
    longer[: len(times)], wider[: len(times)] = times, values
    return longer, wider
