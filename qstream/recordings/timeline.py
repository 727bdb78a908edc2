"""A recorded stream's rate, from all its stamps; and its rows, cut into frames at every gap,
restart and change of rate.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from qstream.core.arrays import Array, Floats, Integers
from qstream.recordings.sheet import SheetRows

_BINS_AN_OCTAVE = 32
_PRECISION = 5e-7
"""Of a difference between two Unix times."""
_STEADY = 16
"""This many equal steps show a rate."""

_COUNTER_SIZES = (2**8, 2**16, 2**24, 2**32)
_LONGEST_GAP = 2**32
"""In samples. A longer one starts a new run."""


class Spacing(NamedTuple):
    dt: float = np.nan
    longest: float = np.inf
    """The longest step between stamps that is no gap."""


class _Steps:
    """A histogram. A bin sums its steps, their seconds, their samples, and those with several."""

    def __init__(self) -> None:
        self._bins: defaultdict[int, Array] = defaultdict(lambda: np.zeros(4))

    def add(self, steps: Floats, samples: Integers) -> None:
        size = np.rint(_BINS_AN_OCTAVE * np.log2(abs(steps).clip(1e-15) / 1e-16))
        bins, which = np.unique(size * np.sign(steps), return_inverse=True)
        sums = [np.bincount(which, weights) for weights in (None, steps, samples, samples > 1)]
        for key, row in zip(bins.tolist(), np.transpose(sums), strict=True):
            self._bins[key] += row

    def __len__(self) -> int:
        return int(sum(row[0] for row in self._bins.values()))

    def pace(self) -> Spacing:
        if max(self._bins, default=0) <= 0:
            return Spacing()
        count, seconds, samples, shared = np.transpose([self._bins[k] for k in sorted(self._bins)])
        step = seconds / count
        rank = np.cumsum(count * (step > 0))
        median, long = step[np.searchsorted(rank, [0.5 * rank[-1], 0.9 * rank[-1]])]

        # An exact clock steps by multiples of one tick, and a double step is a gap. A jittery
        # clock also takes double steps, but gives itself away by others that fit no multiple.
        ticks = step / median
        strays = count[(abs(ticks - np.rint(ticks).clip(1)) > 0.15) & (abs(ticks) < 4)].sum()
        crowded = shared[abs(ticks) < 1.5].sum()
        strays += crowded if crowded < rank[-1] / 2 else 0
        longest = 1.5 * median if strays <= 0.01 * rank[-1] else 4 * min(long, 3 * median)

        used = abs(step) <= longest
        span = seconds[used].sum()
        if span <= 0:
            return Spacing(median, longest)
        dt = span / samples[used].sum()
        spread = np.sqrt(
            np.average((step - span / count[used].sum())[used] ** 2, weights=count[used])
        )
        blur = 2 * spread + _PRECISION * (median > 10 * _PRECISION)
        blur += dt * (crowded > 0)
        return Spacing(_rounded(dt, blur * np.sqrt(1 + count[~used].sum()) / span), longest)


def _rounded(dt: float, tolerance: float) -> float:
    """The roundest interval or rate that the stamps can't tell from `dt`.

    >>> _rounded(0.031251, 1e-4), _rounded(0.031251, 1e-8)
    (0.03125, 0.031251)
    """
    for digits in range(1, 6):
        for candidate in (1 / float(f"{1 / dt:.{digits}g}"), float(f"{dt:.{digits}g}")):
            if abs(candidate / dt - 1) <= min(tolerance + 1e-12, 0.02):
                return candidate
    return float(dt)


class RateSurvey:
    """Takes all of a stream's stamps, in bounded memory, and finds where its rate changes."""

    def __init__(self) -> None:
        self._starts = [0]
        self._runs = [_Steps()]
        self._steady = np.nan
        # The last stamps, and the positions at which each was first seen.
        self._ticks: Floats = np.empty(0)
        self._positions: Integers = np.empty(0, np.int64)
        self._begun = False

    def add(self, time: Floats, positions: Integers) -> None:
        ticks, positions = np.r_[self._ticks, time], np.r_[self._positions, positions]
        new = np.diff(ticks, prepend=np.nan) != 0
        ticks, positions = ticks[new], positions[new]
        if not self._begun and len(ticks) > 2:
            self._begun = True
            if positions[2] - positions[1] > 1 and ticks[2] - ticks[1] < 1.5 * (
                ticks[1] - ticks[0]
            ):
                ticks, positions = ticks[1:], positions[1:]  # A coarse clock starts in mid-tick.
        steps, samples = np.diff(ticks), np.diff(positions)
        done = 0
        for start, interval in self._changes(steps / samples):
            self._runs[-1].add(steps[done:start], samples[done:start])
            done = start
            if len(self._runs[-1]) >= _STEADY / 2 and _differ(
                self._runs[-1].pace().dt, interval, 0.15
            ):
                self._starts.append(int(positions[start]))
                self._runs.append(_Steps())
        held = max(done, len(steps) - _STEADY + 1)
        self._runs[-1].add(steps[done:held], samples[done:held])
        self._ticks, self._positions = ticks[held:].copy(), positions[held:].copy()

    def _changes(self, intervals: Floats) -> list[tuple[int, float]]:
        """Where a steady stretch begins that is unlike the last one."""
        breaks = np.flatnonzero(_differ(intervals[1:], intervals[:-1], 0.04)) + 1
        edges = np.r_[0, breaks, len(intervals)]
        starts = edges[:-1][np.diff(edges) >= _STEADY]
        starts = starts[intervals[starts] > 0]
        steady = np.r_[self._steady, intervals[starts]]
        self._steady = steady[-1]
        changed = starts[_differ(steady[1:], steady[:-1], 0.1)]
        return list(zip(changed.tolist(), intervals[changed].tolist(), strict=True))

    def finish(self) -> dict[int, Spacing]:
        """The position at which each run starts, and its pace."""
        self._runs[-1].add(np.diff(self._ticks), np.diff(self._positions))
        return {start: run.pace() for start, run in zip(self._starts, self._runs, strict=True)}


def _differ(first: float | Floats, second: float | Floats, share: float) -> Array:
    allowed = share * np.minimum(first, second) + _PRECISION
    return np.asarray(np.logical_not(np.abs(first - second) <= allowed))


class Stretch(NamedTuple):
    """Consecutive samples."""

    values: Array
    seq: int
    t: float | Floats | None
    dt: float | None
    run: int


class Records:
    """What a logger's record numbers tell, whatever their stride."""

    def __init__(self) -> None:
        self._last = np.nan
        self._stride = np.nan
        self._position = -1

    def follow(self, records: Floats) -> tuple[Integers, Array]:
        """Each row's position, and whether the logger restarted there."""
        steps = np.diff(records, prepend=self._last)
        self._last = records[-1]
        if np.isnan(self._stride) and np.any(steps > 0):
            self._stride = np.quantile(steps[steps > 0], 0.5, method="lower")
        restarts = (steps < 0) & ~np.isin(self._stride - steps, _COUNTER_SIZES)
        strides = np.rint(steps / self._stride)
        advance = np.where((strides > 1) & (strides < _LONGEST_GAP), strides, 1).astype(np.int64)
        positions = self._position + np.cumsum(advance)
        self._position = int(positions[-1])
        return positions, restarts


class Timeline:
    def __init__(self, paces: dict[int, Spacing], rate: float | None) -> None:
        self.setbacks = 0
        """Times that the clock went back, which starts a new run."""
        self._paces = paces
        self._rate = rate
        self._records = Records()
        self._pace: Spacing | None = None
        self._seq = -1
        self._run = 0
        self._position = -1
        self._stamps = np.array([np.nan, np.nan])
        self._tick = 0
        """The position at which the last stamp was first seen."""
        self._time = np.nan

    def place(self, rows: SheetRows) -> Iterator[Stretch]:
        if np.isfinite(rows.dt[0]):
            yield self._place_stated(rows)
            return
        positions, restarts = self._records.follow(rows.record)
        starts = np.array(list(self._paces))
        runs = np.searchsorted(starts, positions, "right") - 1
        for part in _between(np.diff(runs, prepend=-1) != 0):
            pace = self._paces[starts[runs[part.start]]]
            restarts[part.start] |= self._pace is not None and pace is not self._pace
            self._pace = pace
            yield from self._place_stamped(rows.take(part), positions[part], restarts[part], pace)

    def _place_stated(self, rows: SheetRows) -> Stretch:
        """The file states its rate, so only the start of a block says anything."""
        t, dt, count = float(rows.time[0]), float(rows.dt[0]), len(rows.time)
        if self._pace is not None:
            late = t - self._time
            lost = 0 if abs(late) < max(dt / 2, 1e-6) else np.rint(late / dt)
            if dt == self._pace.dt and 0 <= lost < _LONGEST_GAP:
                self._seq += int(lost)
            else:
                self._run += 1
        self._pace, self._time = Spacing(dt), t + count * dt
        seq, self._seq = self._seq + 1, self._seq + count
        if self._rate is not None:
            self._stamps[0] = np.nan_to_num(self._stamps[0], nan=t)
            t, dt = self._stamps[0] + seq / self._rate, 1 / self._rate
        return Stretch(rows.values, seq, t, dt, self._run)

    def _place_stamped(
        self, rows: SheetRows, positions: Integers, restarts: Array, pace: Spacing
    ) -> Iterator[Stretch]:
        stamps = np.r_[self._stamps, rows.time]
        steps = np.nan_to_num(np.diff(stamps), nan=np.nan_to_num(pace.dt))
        counted = np.diff(positions, prepend=self._position) - 1

        # Rows that share a coarse stamp are spread over its tick.
        moved = np.diff(stamps)[1:] != 0
        ticks = np.maximum.accumulate(np.where(moved, positions, self._tick))
        time = rows.time + (positions - ticks) * np.nan_to_num(pace.dt)

        # A stamp that is merely off makes a long step beside a short one. They cancel.
        around = np.r_[steps, pace.dt] - pace.dt
        short = np.minimum(around[:-2], 0) + np.minimum(around[2:], 0)
        long = np.maximum(around[:-2], 0) + np.maximum(around[2:], 0)
        gaps = steps[1:] + short > pace.longest
        setbacks = steps[1:] + np.nan_to_num(long) < -pace.longest
        lost = np.where(gaps, np.rint(np.diff(time, prepend=self._time) / pace.dt) - 1, 0).clip(0)
        if not pace.longest < 2 * pace.dt:  # Record numbers know better than a loose clock.
            lost = np.where(counted > 0, counted, lost)
        wild = (np.minimum(abs(steps[1:-1]), abs(steps[2:])) > pace.longest) & ~(gaps | setbacks)[
            :-1
        ]
        wild &= abs(steps[1:-1] + steps[2:]) <= 2 * pace.longest
        time[:-1][wild] = time[1:][wild] - pace.dt

        self.setbacks += int(setbacks.sum())
        restarts = restarts | setbacks | (lost >= _LONGEST_GAP)
        lost = np.where(restarts, 0, lost).astype(np.int64)
        seq, run = self._seq + np.cumsum(lost + 1), self._run + np.cumsum(restarts)
        self._seq, self._run, self._position = int(seq[-1]), int(run[-1]), int(positions[-1])
        self._stamps, self._tick, self._time = stamps[-2:], int(ticks[-1]), time[-1]

        dt = 1 / self._rate if self._rate else None if np.isnan(pace.dt) else float(pace.dt)
        for part in _between(restarts | (lost > 0)):
            first = int(seq[part.start])
            t = time[part] if np.isfinite(time[0]) else None if dt is None else first * dt
            yield Stretch(rows.values[part], first, t, dt, int(run[part.start]))


def _between(breaks: Array) -> Iterator[slice]:
    """Slices that start at the first row and at each break."""
    edges = [0, *(np.flatnonzero(breaks[1:]) + 1).tolist(), len(breaks)]
    return (slice(*pair) for pair in pairwise(edges))
