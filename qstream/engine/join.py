"""Gives each row the newest sample of each side stream that is stamped at or before it.

Rows wait in the batch that they came in. Only their places are queued.
"""

import dataclasses
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from qstream.core.arrays import Array, Floats, Integers
from qstream.core.batch import Batch, concatenated, kind_of
from qstream.engine.arrivals import AGE
from qstream.engine.waiting import FRAME_OVERHEAD, Count, OrderedFrame, as_batches
from qstream.toolkit.task import SIDE

FEWEST_KEPT, MOST_KEPT = 256, 2**14
"""Samples from before the newest frame."""
SAME_TIME = 1e-6

_serials = itertools.count()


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


class Held:
    """A batch in which rows wait."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.serial = batch, next(_serials)
        self.row_bytes = sum(values[:1].nbytes for values in batch.fields.values())


class Piece(NamedTuple):
    """Some rows of one segment."""

    held: Held
    segment: int
    first: int
    rows: int
    t: float
    """That of its first row."""
    arrival: float


class Released(NamedTuple):
    piece: Piece
    origin: int
    views: Sequence[SideView]
    """The side streams when it was released."""


def pieces_of(batch: Batch) -> Iterator[Piece]:
    """One for each segment of a batch that a clock has seen."""
    segments = batch.segments
    times = batch.t[np.minimum(segments["first"], len(batch.t) - 1)]
    columns = segments["first"], segments["count"], times, segments["arrival"]
    rows = zip(itertools.repeat(Held(batch)), range(len(batch)), *(c.tolist() for c in columns))
    return map(Piece._make, rows)


class Join:
    """Holds a stream's rows until each side stream has caught up with them, or `wait` is over."""

    def __init__(
        self, sides: Mapping[str, Side], count: Count, wait: float, most_bytes: int
    ) -> None:
        self.names, self._sides = list(sides), list(sides.values())
        self._count, self._wait, self._most_bytes = count, wait, most_bytes
        self._pieces: deque[Piece] = deque()
        self._bytes = self._unmeasured = 0
        self._given_up = [-1] * len(sides)
        """Each side's `heard` when the wait for it last ran out. It is awaited once that moves."""
        self.needed = -math.inf
        """The time from which side samples are still needed."""

    def __len__(self) -> int:
        return len(self._pieces)

    def add(self, piece: Piece) -> None:
        self._pieces.append(piece)
        self._bytes += FRAME_OVERHEAD + piece.rows * piece.held.row_bytes
        self._unmeasured += 1

    def release(self, now: float, origin: int, into: list[Released], flush: bool = False) -> None:
        """Pass on what is ready, or can wait no longer. With `flush`, nothing waits."""
        pieces, views, until = self._pieces, [], math.inf
        for side, given_up in zip(self._sides, self._given_up, strict=False):
            views.append(view := side.view)
            if view.known_until < until and side.heard != given_up:
                until = view.known_until
        while pieces:
            head = pieces[0]
            self.needed = head.t
            if head.t <= until:
                into.append(Released(self._pop(until), origin, views))
            elif flush or now - head.arrival >= self._wait or self._bytes > self._most_bytes:
                until = self._give_up(head.t)
            else:
                return

    def _pop(self, until: float) -> Piece:
        """The first rows, as far as they are stamped no later than `until`."""
        piece = head = self._pieces.popleft()
        if head.rows > 1:
            t = head.held.batch.t[head.first : head.first + head.rows]
            rows = int(np.argmin(np.append(t <= until, False)))
            piece, self.needed = head._replace(rows=rows), t.item(rows - 1)
            if rows < head.rows:
                rest = head._replace(first=head.first + rows, rows=head.rows - rows, t=t.item(rows))
                self._pieces.appendleft(rest)
                self._bytes += FRAME_OVERHEAD
        self._bytes -= FRAME_OVERHEAD + piece.rows * head.held.row_bytes
        return piece

    def _give_up(self, t: float) -> float:
        """Stop waiting for the sides that are behind `t`. Gives the time of the rest."""
        until = math.inf
        for k, side in enumerate(self._sides):
            if side.view.known_until < t:
                self._given_up[k] = side.heard
            elif side.heard != self._given_up[k]:
                until = min(until, side.view.known_until)
        return until

    def take_unmeasured(self) -> list[Piece]:
        """Those that wait, and that alarms have yet to see."""
        count, self._unmeasured = min(self._unmeasured, len(self._pieces)), 0
        return list(itertools.islice(reversed(self._pieces), count))[::-1]

    def shift_clock(self, step: float) -> None:
        self._pieces = deque(each._replace(arrival=each.arrival + step) for each in self._pieces)

    def save(self) -> dict[str, Any]:
        frames, measured = [], len(self._pieces) - self._unmeasured
        for number, piece in enumerate(self._pieces):
            ordered = OrderedFrame.of(batch := _selected([piece], [0]), 0)
            ordered.frame.t = batch.t  # Worked out again, they could differ in the last bit.
            ordered.segment["late"] = number < measured
            frames.append(ordered.save())
        sides = {}
        for name, side, given_up in zip(self.names, self._sides, self._given_up, strict=True):
            rows = side.rows
            rows = rows[max(np.searchsorted(rows[:, 0], self.needed) - 10, 0) :]
            sides[name] = {
                "rows": rows,
                "interval": side.interval,
                "absent": side.heard == given_up,
            }
        return {"frames": frames, "sides": sides}

    def load(self, saved: dict[str, Any], now: float | None, member: int) -> None:
        for ordered in (OrderedFrame.load(each, now) for each in saved["frames"]):
            ordered.segment["member"] = member
            (batch,) = as_batches([ordered])
            batch.segments["stamps"] = ordered.segment["stamps"]
            (piece,) = pieces_of(batch)
            self.add(piece)
            self._count(0, "queued", piece.rows)
            self._unmeasured *= not ordered.segment["late"]
            self.needed = self._pieces[0].t
        for k, (name, side) in enumerate(zip(self.names, self._sides, strict=True)):
            if each := saved.get("sides", {}).get(name):
                side.restore(each["rows"], each["interval"])
                if each["absent"] and now is None:
                    self._given_up[k] = side.heard


def gathered(released: Sequence[Released]) -> Iterator[tuple[Batch, Integers]]:
    """Batches with the field `SIDE`, and for each segment the side samples that were missing."""
    by_batch = defaultdict[tuple[int, int], list[Released]](list)
    for each in released:
        by_batch[each.piece.held.serial, len(each.views)].append(each)

    def kind(alike: list[Released]) -> object:
        return kind_of(alike[0].piece.held.batch.fields), len(alike[0].views)

    # A stream's batches were made in its own order.
    for _, run in itertools.groupby(map(by_batch.__getitem__, sorted(by_batch)), kind):
        parts = [list(zip(*alike, strict=True)) for alike in run]
        batch = concatenated([_selected(pieces, origins) for pieces, origins, _ in parts])
        yield _with_sides(batch, [views for *_, all_views in parts for views in all_views])


def _selected(pieces: Sequence[Piece], origins: Sequence[int]) -> Batch:
    """Pieces of one held batch, as a batch."""
    held, indices, first, rows, _, arrival = zip(*pieces, strict=True)
    source, chosen = held[0].batch, np.array(indices)
    passed = np.array(first) - source.segments["first"][chosen]
    batch: Batch = source.select(chosen, first=first, count=rows, origin=origins, arrival=arrival)
    segments = batch.segments
    segments["seq"] += passed
    segments["gap"] *= passed == 0
    segments["late"] = 0
    segments["flags"] &= AGE
    return batch


def _with_sides(batch: Batch, views: Sequence[Sequence[SideView]]) -> tuple[Batch, Integers]:
    """`views` has those of each segment."""
    t, counts = batch.t, batch.segments["count"]
    missing = np.zeros(len(t), np.int64)
    if views[0]:
        samples, behind = zip(
            *(_look_up(t, counts, of_side) for of_side in zip(*views, strict=True)), strict=True
        )
        # Stacking would copy a lone side, which costs as much as finding it.
        joined = np.stack(samples, axis=1) if len(samples) > 1 else samples[0][:, None]
        missing += sum(behind)
        batch = dataclasses.replace(batch, fields=batch.fields | {SIDE: joined})
    return batch, np.add.reduceat(missing, batch.segments["first"])


def _look_up(t: Floats, counts: Integers, views: Sequence[SideView]) -> tuple[Floats, Array]:
    """Each row's side sample, with its age first; and whether the side was behind."""
    distinct = {id(view): view for view in views}
    numbers = {identity: number for number, identity in enumerate(distinct)}
    of_row = np.array(list(map(numbers.__getitem__, map(id, views)))).repeat(counts)
    all_times, all_values, *columns = zip(*distinct.values(), strict=True)
    start, end, known_until = (np.array(column)[of_row] for column in columns)
    in_time, buffers = t <= known_until, np.array(list(map(id, all_times)))[of_row]
    # The samples in use go in one table, so that each row is written once. The first is for none.
    table = [np.full((1, 1 + all_values[0].shape[1]), np.nan)]
    places, size = np.zeros(len(t), np.int64), 1
    for times, values in {
        id(a): (a, b) for a, b in zip(all_times, all_values, strict=True)
    }.values():
        rows = np.flatnonzero(in_time & (buffers == id(times)))
        newest = np.minimum(times.searchsorted(t[rows] + SAME_TIME), end[rows]) - 1
        found = newest >= start[rows]
        rows, newest = rows[found], newest[found]
        if len(rows):
            first, stop = newest.min(), newest.max() + 1
            table.append(np.column_stack([times[first:stop], values[first:stop]]))
            places[rows] = newest + (size - first)
            size += stop - first
    joined = np.concatenate(table).take(places, axis=0)
    joined[:, 0] = np.maximum(t - joined[:, 0], 0.0)
    return joined, ~in_time
