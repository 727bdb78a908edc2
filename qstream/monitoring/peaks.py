"""Recent values at three resolutions, in bounded memory. Thinning keeps each lowest and highest.

A trace is three circular buffers in one arena. An entry is a time, then a (lowest, highest) pair of
32-bit floats for each line. Only intervals that had a row take an entry, so a slow stream reaches
further back than `SPANS`.
"""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from qstream.arrays import Array, Floats, Integers
from qstream.compiler import compiled, kernel
from qstream.pipeline.slots import Slots

SPANS = (300.0, 3600.0, 86400.0)
"""The seconds that each buffer covers. Each divides the next."""
MOST_BYTES = 2**26
FINE, COARSE = 600, 75
"""The entries in a buffer: many until an eighth of the arena is taken, and then few."""
TRACE = np.dtype(
    [
        ("start", np.int64),
        ("entries", np.int64),  # 0 if the arena had no room.
        ("lines", np.int64),
        ("written", np.int64, len(SPANS)),
        # Of the last row:
        ("flag", np.int64),
        ("value", np.float64),  # On the first line.
        ("dt", np.float64),
        ("arrival", np.float64),
    ]
)


class PeakStore:
    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self._times = np.zeros(most_bytes // 8)  # Zeros take no memory until they are written.
        self._pairs = self._times.view(np.float32).reshape(-1, 2)
        self._traces = Slots(np.zeros((), TRACE))
        self._end = 0
        self._free: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        """For each count of lines, the start and the entries of traces that were removed."""

    def add(self, lines: int) -> int:
        """A new trace."""
        start, entries = self._end, FINE if self._end < len(self._times) // 8 else COARSE
        if self._free[lines]:
            start, entries = self._free[lines].pop()
        elif (end := start + len(SPANS) * entries * (1 + lines)) <= len(self._times):
            self._end = end
        else:
            entries = 0
        trace = self.header(slot := self._traces.add())
        trace["start"], trace["entries"], trace["lines"] = start, entries, lines
        return slot

    def remove(self, slot: int) -> None:
        trace = self.header(slot)
        if trace["entries"]:
            self._free[int(trace["lines"])].append((int(trace["start"]), int(trace["entries"])))
        self._traces.remove(slot)

    def header(self, slot: int) -> Any:
        return self._traces.arrays[slot]

    def write(
        self,
        slots: Integers,
        segments: Array,
        t: Floats,
        flag: Integers,
        values: Floats,
        newest_only: Array,
    ) -> None:
        """Add each segment's rows to its trace. `values` has a row for each line."""
        store = self._traces.arrays, self._times, self._pairs
        _write(*store, slots, segments, t, flag, values, newest_only)

    def newest(self, slot: int, count: int) -> list[list[float]]:
        """The first line's last lowest and highest values, at the finest resolution."""
        start, entries, lines, (written, *_), *_ = self.header(slot).item()
        pairs = self._pairs[start + 1 : start + entries * (1 + lines) : 1 + lines]
        last = np.arange(max(written - count, 0), written) % max(entries, 1)
        newest: list[list[float]] = pairs[last].T.tolist()
        return newest

    def read(self, slot: int, span: int) -> tuple[Floats, Array]:
        """One buffer's times, in order, and its pairs as (lines, 2, times)."""
        start, entries, lines, written, *_ = self.header(slot).item()
        last = np.arange(max(written[span] - entries, 0), written[span]) % max(entries, 1)
        places = start + (span * entries + last) * (1 + lines)
        # After a clock is set back, what it stamped too late is left out.
        t = self._times[places]
        places = places[t <= np.minimum.accumulate(t[::-1])[::-1]]
        pairs = self._pairs[places[:, None] + 1 + np.arange(lines)]
        return self._times[places], pairs.transpose(1, 2, 0)


@kernel
def _write(
    traces: Array,
    times: Floats,
    pairs: Array,
    slots: Integers,
    segments: Array,
    t: Floats,
    flag: Integers,
    values: Floats,
    newest_only: Array,
) -> None:
    for index in range(len(segments)):
        segment, trace = segments[index], traces[slots[index]]
        first, stop = segment.first, segment.first + segment.count
        trace.flag, trace.arrival = 0, segment.arrival
        trace.dt = segment.dt or segment.dt_settled or segment.dt_estimate
        trace.value = values[0, stop - 1] if trace.lines else math.nan
        for node in range(flag.shape[1]):
            trace.flag |= flag[stop - 1, node]
        while first < stop and trace.entries:
            # Rows that share an entry of the finest buffer share one in each of the others.
            rate, last = trace.entries / SPANS[0], first + 1
            began = np.floor(t[first] * rate)
            while last < stop and 0 <= t[last] * rate - began < 1:
                last += 1
            places = (
                _entry(trace, times, pairs, 0, t[first]),
                _entry(trace, times, pairs, 1, t[first]),
                _entry(trace, times, pairs, 2, t[first]),
            )
            for line in range(trace.lines):
                low, high = math.inf, -math.inf
                for row in range(last - 1 if newest_only[line] else first, last):
                    value = values[line, row]  # NaN fails both comparisons.
                    low, high = value if value < low else low, value if value > high else high
                for place in places:
                    pair = pairs[place + 1 + line]
                    replaces = newest_only[line] and low <= high
                    pair[0] = low if replaces or low < pair[0] else pair[0]
                    pair[1] = high if replaces or high > pair[1] else pair[1]
            first = last


@compiled
def _entry(trace: Any, times: Floats, pairs: Array, span: int, t: float) -> int:
    """Where a buffer holds the time `t`: its newest entry, or an empty one after that."""
    rate, size = trace.entries / SPANS[span], 1 + trace.lines
    start, written = trace.start + span * trace.entries * size, trace.written[span]
    place: int = start + (written - 1) % trace.entries * size
    if not written or np.floor(times[place] * rate) != np.floor(t * rate):
        place, trace.written[span] = start + written % trace.entries * size, written + 1
        times[place] = t
        for line in range(1, size):
            pairs[place + line, 0], pairs[place + line, 1] = math.inf, -math.inf
    return place
