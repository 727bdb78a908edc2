"""Side streams: each row gets the newest sample of another stream stamped at or before it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from qstream.arrays import Floats
from qstream.pipeline.queues import Count, Placed, StreamQueue, with_fields
from qstream.stages.task import SIDE

FEWEST_KEPT, MOST_KEPT = 256, 2**14
"""Samples from before the newest frame."""
_SAME_TIME = 1e-6


class Side:
    """The recent samples of a side stream, in order of time, for all of a stage's groups."""

    def __init__(self, width: int, *, awaited: bool) -> None:
        self.rows = np.empty((0, 1 + width))
        """Each sample's time, then its values."""
        self.interval = 0.0
        self.heard = 0
        """A count of its frames."""
        self.awaited = awaited
        """Another stage's results are never behind, so nothing waits for them."""

    def add(self, t: Floats, values: Floats, dt: float | None, needed: float) -> None:
        """Take samples, and let go of those that are older than what is still `needed`."""
        if len(t) > 1 and not dt and t[0] == t[-1]:
            t, values = t[-1:], values[-1:]
        later = np.searchsorted(self.rows[:, 0], t[0])
        if later < len(self.rows) and t[-1] <= self.rows[-1, 0] and later:
            return  # A repeat or a late frame. One from before all that is kept is a new run.
        first = min(np.searchsorted(self.rows[:, 0], needed) - 1, later - FEWEST_KEPT)
        kept = self.rows[max(first, later - MOST_KEPT, 0) : later]
        self.rows = np.concatenate([kept, np.column_stack([np.maximum.accumulate(t), values])])
        steps = np.diff(self.rows[-10:, 0])
        self.interval = dt or (float(np.quantile(steps, 0.25)) if len(steps) else 0.0)
        self.heard += 1

    @property
    def known_until(self) -> float:
        """The time before which no sample of it is still to come. A tenth is left for jitter."""
        if not self.awaited:
            return math.inf
        return self.rows[-1, 0] + 0.9 * self.interval + _SAME_TIME if len(self.rows) else -math.inf


class Join(StreamQueue):
    """Holds a stream's rows until each side stream has caught up with them, or `wait` is over."""

    def __init__(
        self, sides: Mapping[str, Side], count: Count, wait: float, most_bytes: int
    ) -> None:
        super().__init__(count)
        self.names, self._sides = list(sides), list(sides.values())
        self._wait, self._most_bytes = wait, most_bytes
        self._given_up = [-1] * len(sides)
        """Each side's `heard` when the wait for it last ran out. It is awaited once that moves."""
        self._last_time = -math.inf

    @property
    def position(self) -> float:
        """The time from which side samples are still needed."""
        return float(self._frames[0].frame.times()[0]) if self._frames else self._last_time

    def release(self, now: float, *, flush: bool = False) -> Iterator[Placed]:
        while self._frames:
            head = self._frames[0]
            t, sides = head.frame.times(), list(enumerate(self._sides))
            awaited = [(k, side) for k, side in sides if side.heard != self._given_up[k]]
            until = min((side.known_until for _, side in awaited), default=math.inf)
            if rows := int(np.argmin(np.append(t <= until, False))):
                yield self._joined(self._pop(rows))
                continue
            waited = now - head.segment["arrival"] >= self._wait
            if not (waited or flush or self._bytes > self._most_bytes):
                return
            for k, side in awaited:
                if side.known_until < t[0]:
                    self._given_up[k] = side.heard

    def _joined(self, placed: Placed) -> Placed:
        t = placed.frame.times()
        joined = np.full((len(t), len(self._sides), self._sides[0].rows.shape[1]), np.nan)
        for k, side in enumerate(self._sides):
            newest = np.searchsorted(side.rows[:, 0], t + _SAME_TIME) - 1
            in_time = t <= side.known_until
            found = in_time & (newest >= 0)
            joined[found, k] = side.rows[newest[found]]
            self._count(0, "events_missing_input", int(np.sum(~in_time)))
        joined[:, :, 0] = np.maximum(t[:, None] - joined[:, :, 0], 0.0)
        self._last_time = float(t[-1])
        return with_fields(placed, placed.frame.fields | {SIDE: joined})

    def save(self) -> dict[str, Any]:
        sides = []
        for side, given_up in zip(self._sides, self._given_up, strict=True):
            first = max(np.searchsorted(side.rows[:, 0], self.position) - 10, 0)
            rows, is_absent = side.rows[first:], side.heard == given_up
            sides.append({"rows": rows, "interval": side.interval, "absent": is_absent})
        return super().save() | {"sides": dict(zip(self.names, sides, strict=True))}

    def load(self, saved: dict[str, Any], now: float | None) -> None:
        super().load(saved, now)
        for k, (name, side) in enumerate(zip(self.names, self._sides, strict=True)):
            if (each := saved.get("sides", {}).get(name)) is None:
                continue
            rows = each["rows"]
            if rows.shape[1] == side.rows.shape[1]:
                older = rows[:, 0] < (side.rows[0, 0] if len(side.rows) else math.inf)
                side.rows = np.concatenate([rows[older], side.rows])
                side.interval = side.interval or each["interval"]
            if each["absent"] and now is None:
                self._given_up[k] = side.heard
