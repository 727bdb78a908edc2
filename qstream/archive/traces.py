"""The rows that are still in memory: each stream's open minute, and its last moments in detail."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from qstream.archive.rows import MINUTE, SummaryRows, join, wrapped
from qstream.archive.schema import ERRORS, Extraction, Schema
from qstream.core.arrays import Array, Floats, Integers
from qstream.core.batch import Batch
from qstream.core.compiler import compiled, kernel
from qstream.engine.slots import Slots
from qstream.toolkit.counters import Flag

DETAIL_SECONDS = 0.5
LONG, SHORT = 600, 30
"""The rows of detail that a stream has: many until `_LONG_BYTES` are taken, and then few."""
_LONG_BYTES = 2**23
_CLOSED_AT_ONCE = 1024
_GAP_STEPS = 5
_UNUSABLE = int(Flag.MISSING | Flag.STUCK)
_LARGEST = 1e37
"""A cell's floats end soon after this."""
_TRACE = np.dtype(
    [
        ("series", np.int64),
        ("start", np.int64),  # The place of its open minute. A circular buffer follows that.
        ("length", np.int64),
        ("written", np.int64),
        # Of its newest row of results:
        ("flag", np.int64),
        ("run", np.int64),
        ("t", np.float64),
        ("step", np.float64),
        ("dt", np.float64),
        ("arrival", np.float64),
    ]
)


class Newest(NamedTuple):
    """A stream's last row of results."""

    schema: Schema
    values: list[float]
    t: float
    dt: float
    arrival: float = math.nan
    """NaN if that was before this daemon started."""
    flag: int = 0
    run: int = 0


class Traces:
    """Those of the streams that share a schema, with a slot each."""

    def __init__(self, schema: Schema) -> None:
        self.schema, values = schema, len(schema.values)
        self._slots = Slots((np.zeros((), _TRACE), np.full(values, np.nan)))
        self._rows, self._end = SummaryRows.zeros(1, values), 1  # The first is scratch.
        self._closed = SummaryRows.zeros(_CLOSED_AT_ONCE, values)
        self._free: defaultdict[int, list[int]] = defaultdict(list)
        """By length, the starts of traces that were removed."""

    def __len__(self) -> int:
        return len(self._slots)

    def add(self, series: int) -> int:
        length = LONG if self._free[LONG] or self._rows[: self._end].nbytes < _LONG_BYTES else SHORT
        if not self._free[length]:
            self._free[length].append(self._end)
            self._end += 1 + length
        if self._end > len(self._rows):
            old, self._rows = self._rows, SummaryRows.zeros(2 * self._end, len(self.schema.values))
            self._rows.heads[: len(old)], self._rows.cells[: len(old)] = old.heads, old.cells
        slot = self._slots.add()
        trace = self._slots.arrays[0][slot]
        trace["series"], trace["start"], trace["length"] = series, self._free[length].pop(), length
        trace["t"] = math.nan
        return slot

    def remove(self, slot: int) -> None:
        """Its open row must have been closed."""
        trace = self._slots.arrays[0][slot]
        self._free[int(trace["length"])].append(int(trace["start"]))
        trace["start"] = 0
        self._slots.remove(slot)

    def write(
        self, results: Batch, extraction: Extraction, slots: Integers, cuts: list[int]
    ) -> Iterator[SummaryRows | None]:
        """Add results. Gives the rows that they close, and None before each row of `cuts`."""
        t, closed, progress = np.ascontiguousarray(results.t), self._closed, np.zeros(2, np.int64)
        flag = results.fields["flag"].reshape(len(t), -1)
        given = slots, results.segments, t, flag, extraction.columns(results)
        how = extraction.sources, self.schema.origins, extraction.has_own_rows
        traces, newest = self._slots.arrays
        held = traces, newest, self._rows.heads, self._rows.cells, closed.heads, closed.cells
        for number, stop in enumerate([*cuts, len(t)]):
            while progress[1] < stop:
                if count := _write(*held, *given, *how, progress, stop):
                    yield closed[np.arange(count)]
            if number < len(cuts):
                yield None

    def close(self, slots: slice | list[int] = slice(None)) -> SummaryRows:
        """The open rows, even if their minute goes on."""
        starts = self._slots.arrays[0]["start"][slots]
        starts = starts[(starts > 0) & (self._rows.heads["samples"][starts] > 0)]
        rows = self._rows[starts]
        self._rows.heads["samples"][starts] = 0
        return rows

    def hold_errors(self, slot: int, decibels: list[float]) -> None:
        self._slots.arrays[1][slot, -len(ERRORS.lines) :] = decibels

    def newest(self, slot: int) -> Newest:
        traces, values = self._slots.arrays
        *_, flag, run, t, _, dt, arrival = traces[slot].item()
        return Newest(self.schema, values[slot].tolist(), t, dt, arrival, flag, run)

    def detail(self, slot: int, most: int = LONG) -> SummaryRows:
        """Its last rows of detail. After a clock is set back, those it stamped too late go."""
        _, start, length, written, *_ = self._slots.arrays[0][slot].item()
        places = start + 1 + np.arange(max(written - min(length, most), 0), written) % length
        t = self._rows.heads["t"][places]
        return self._rows[places[t <= np.minimum.accumulate(t[::-1])[::-1]]]


@compiled
def _sum_up_cell(cell: Any, t: Floats, own: Floats, low: Floats, high: Floats, angle: bool) -> None:
    lowest, highest, at, total, count, base = math.inf, -math.inf, 0, 0.0, 0, 0.0
    for row in range(len(t)):
        value = own[row]
        if abs(value) < _LARGEST:
            base = base if count else value
            total += wrapped(value - base, -180.0) if angle else value - base
            count += 1
        for each in (value, low[row]):  # NaN fails every comparison.
            lowest = each if -_LARGEST < each < lowest else lowest
        for each in (value, high[row]):
            if highest < each < _LARGEST:
                highest, at = each, row
    cell.low, cell.high, cell.high_at = lowest, highest, t[at] - t[0]
    cell["mean"], cell.count = base + total / max(count, 1), count


@compiled
def _sum_up_head(head: Any, trace: Any, segment: Any, t: Floats, flag: Integers, own: bool) -> None:
    """With rows of its `own`, a task's interval shows only in their times."""
    trace.dt = segment.dt or segment.dt_settled or segment.dt_estimate
    if own:
        span, step = t[-1] - t[0], t[0] - trace.t
        usual = span / (len(t) - 1) if len(t) > 1 else trace.step
        is_gap = not step > 0 or 0 < _GAP_STEPS * usual < step
        trace.dt = (span + (usual if is_gap else step)) / len(t) or trace.dt
        trace.step = step if step > 0 else 0.0
    trace.t, trace.run, trace.arrival, trace.flag = t[-1], segment.run, segment.arrival, 0
    usable = 0
    for node in range(flag.shape[1]):
        trace.flag |= flag[-1, node]
        for row in range(len(t)):
            usable += flag[row, node] & _UNUSABLE == 0
    head.series, head.t, head.until = trace.series, t[0], t[-1] + trace.dt
    head.samples, head.covered = len(t), usable / flag.shape[1] * trace.dt


@kernel
def _write(
    traces: Array,
    newest: Floats,
    heads: Array,
    cells: Array,
    closed_heads: Array,
    closed_cells: Array,
    slots: Integers,
    segments: Array,
    t: Floats,
    flag: Integers,
    columns: Floats,
    sources: Integers,
    origins: Floats,
    own_rows: bool,
    progress: Integers,
    stop: int,
) -> int:
    """Go on from the segment and row in `progress`, until `stop` or the room for closed rows."""
    closed = 0
    while progress[1] < stop and closed < len(closed_heads):
        segment, slot, first = segments[progress[0]], slots[progress[0]], progress[1]
        trace, end = traces[slot], segment.first + segment.count
        tick, last = np.floor(t[first] / DETAIL_SECONDS), first + 1
        while last < min(end, stop) and 0 <= t[last] / DETAIL_SECONDS - tick < 1:
            last += 1
        progress[0], progress[1] = progress[0] + (last == end), last

        rows = slice(first, last)
        _sum_up_head(heads[0], trace, segment, t[rows], flag[rows], own_rows)
        for k in range(len(origins)):
            if k < len(sources):
                own, low = columns[sources[k, 0], rows], columns[sources[k, 1], rows]
                newest[slot, k], high = own[-1], columns[sources[k, 2], rows]
            else:
                own = low = high = newest[slot, k : k + 1]
            is_angle = not math.isnan(origins[k])
            _sum_up_cell(cells[0, k], t[first : first + len(own)], own, low, high, is_angle)

        minute, detail = trace.start, trace.start + 1 + (trace.written - 1) % trace.length
        if heads[minute].samples and np.floor(heads[minute].t / MINUTE) != np.floor(
            t[first] / MINUTE
        ):
            closed_heads[closed] = heads[minute]
            for k in range(len(origins)):
                closed_cells[closed, k] = cells[minute, k]
            heads[minute].samples, closed = 0, closed + 1
        if not trace.written or np.floor(heads[detail].t / DETAIL_SECONDS) != tick:
            detail, trace.written = minute + 1 + trace.written % trace.length, trace.written + 1
            heads[detail].samples = 0
        for place in (minute, detail):
            join(heads[place], cells[place], heads[0], cells[0], origins)
    return closed
