"""A series of any length: all of it in a fixed number of bins, and a stretch of it in full."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qstream.arrays import Floats
from qstream.stages.view import Span

BINS = 1024
_MOST_RECENT = 2**21
"""The floats that are kept in full, since a close-up may be chosen after its rows have passed."""
_LOW, _HIGH, _SUM, _COUNT = range(4)
_JOIN = (np.fmin, np.fmax, np.add, np.add)
_EMPTY = np.array([np.nan, np.nan, 0.0, 0.0])[:, None, None]


class Bins(NamedTuple):
    """Each bin's time, and its values as (bins, columns)."""

    t: Floats
    low: Floats
    mean: Floats
    high: Floats
    first: Floats


class Trace:
    """Bins double in width as it grows. `focus` gives the stretch to keep in full, so far."""

    def __init__(self, columns: int, focus: Callable[[], Span | None]) -> None:
        self._bins = np.tile(_EMPTY, (1, BINS, 1 + columns))
        """Each statistic, of each bin, of the time and then each column."""
        self._first = np.full((BINS, 1 + columns), np.nan)
        self._rows, self._width = 0, 1
        self._focus, self._kept = focus, self._first[:0]
        self._recent: deque[Floats] = deque()
        self._recent_floats = 0

    def add(self, times: Floats, values: Floats) -> None:
        """Take rows of real values. Any that is not finite is left out."""
        if not len(times):
            return
        rows = np.column_stack([times, values])
        while self._rows + len(rows) > BINS * self._width:
            self._widen()
        bins, places = np.divmod(np.arange(self._rows, self._rows + len(rows)), self._width)
        starts, known = np.flatnonzero(np.diff(bins, prepend=-1)), np.isfinite(rows)
        rows[~known] = np.nan
        parts = rows, rows, np.where(known, rows, 0.0), known.astype(np.float64)
        reached = self._bins[:, bins[0] : bins[-1] + 1]
        for kept, join, part in zip(reached, _JOIN, parts, strict=True):
            join(kept, join.reduceat(part, starts), out=kept)
        self._first[bins[places == 0]] = rows[places == 0]
        self._rows += len(rows)
        self._remember(rows)

    def whole(self) -> Bins:
        count = -(-self._rows // self._width)
        bins = self._bins[:, :count]
        mean = bins[_SUM] / np.where(bins[_COUNT] > 0, bins[_COUNT], np.nan)
        parts = bins[_LOW], mean, bins[_HIGH], self._first[:count]
        return Bins(mean[:, 0], *(part[:, 1:] for part in parts))

    def close_up(self) -> Bins:
        """A bin for each row around the focus."""
        rows = self._around_focus([self._kept, *self._recent])
        return Bins(rows[:, 0], *[rows[:, 1:]] * 4)

    def _widen(self) -> None:
        for kept, join, empty in zip(self._bins, _JOIN, _EMPTY, strict=True):
            kept[: BINS // 2] = join(kept[0::2], kept[1::2])
            kept[BINS // 2 :] = empty
        self._first[: BINS // 2] = self._first[0::2].copy()
        self._width *= 2

    def _remember(self, rows: Floats) -> None:
        if self._recent_floats > _MOST_RECENT:
            old = [self._recent.popleft() for _ in range(len(self._recent) // 2)]
            self._recent_floats -= sum(each.size for each in old)
            self._kept = self._around_focus([self._kept, *old])
        self._recent.append(rows)
        self._recent_floats += rows.size

    def _around_focus(self, blocks: list[Floats]) -> Floats:
        """With a margin, since a forecast is drawn later than its row."""
        if (focus := self._focus()) is None:
            return self._first[:0]
        margin, rows = (focus.stop - focus.start) / 4, np.concatenate(blocks)
        near: Floats = rows[
            (rows[:, 0] >= focus.start - margin) & (rows[:, 0] <= focus.stop + margin)
        ]
        return near
