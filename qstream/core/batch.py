"""Frames of many streams as one table, so that a whole batch costs one compiled call."""

import functools
import hashlib
import struct
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from qstream.core.arrays import Array, Floats, Integers
from qstream.core.frame import Frame

T = TypeVar("T")
Kind: TypeAlias = tuple[tuple[str, tuple[int, ...], str], ...]
"""The name, the shape of a sample and the type of each field."""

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
        ("origin", np.int64),  # The index, among those given, of the frame that it came of.
        # The router fills in these,
        ("arrival", np.float64),
        ("member", np.int64),  # The stream's slot among a stage's members.
        # the stream's clock these,
        ("numbered", np.int64),  # Whether its `seq` is the producer's own.
        ("gap", np.int64),
        ("late", np.int64),  # Rows before `first` that came late.
        ("flags", np.int64),  # What is wrong with its times or its order, as bits.
        ("dt_estimate", np.float64),  # The best guess at the interval so far, or 0.
        ("dt_settled", np.float64),  # The interval that the times have settled on, or 0.
        ("upload_interval", np.float64),  # That of a logger which sends in batches, or 0.
        # and the stage these.
        ("bank", np.int64),  # The `id` of the bank that is to run it, or 0.
        ("slot", np.int64),  # The stream's place in that bank, and then among the alarms.
    ]
)
"""Where a frame's rows lie in a batch, and what else it says."""
_BYTES = np.dtype((np.void, SEGMENT.itemsize))
_pack = struct.Struct(f"=5q2dq{SEGMENT.itemsize - 64}x").pack


PLAYED = "/played"
"""Ends the `run` of a recording that is sent as if live, whose old stamps are meant."""


@functools.lru_cache(2**14)
def run_number(run: str | int | None) -> int:
    """A producer's `run` as a number that compiled code can compare. A played one's is negative."""
    digest = hashlib.blake2b(ascii(run).encode(), digest_size=7).digest()
    number = 0 if run is None else int.from_bytes(digest) + 1
    return -number if isinstance(run, str) and run.endswith(PLAYED) else number


def kind_of(fields: dict[str, Array]) -> Kind:
    return tuple([(name, a.shape[1:], a.dtype.char) for name, a in fields.items()])


def copy_of(segments: Array) -> Array:
    """As bytes, since NumPy copies records field by field."""
    return segments.view(_BYTES).copy().view(SEGMENT)


@dataclass(slots=True)
class Batch:
    """Frames whose fields are of one `Kind`. It iterates as those frames."""

    streams: list[str]
    """One for each segment, like `runs`, `truths` and `nodes`."""
    runs: list[str | int | None]
    segments: Array
    fields: dict[str, Array]
    t: Floats
    """The time of each row. Until a clock has seen them, only those that were sent are there."""
    unpublished: dict[str, Array] = field(default_factory=dict)
    """Columns of results that no sink gets."""
    layout: object = None
    """For results, the layout of the streams that gave them."""
    truths: list[dict[str, Array] | None] | None = None
    nodes: list[tuple[int, ...]] | None = None
    """For the rounds of a ring, the nodes that each has samples of."""

    @classmethod
    def of(cls, frames: Sequence[Frame], origins: Iterable[int] | None = None) -> Self:
        """Frames of one kind."""
        first, rows, packed, stamped = frames[0], 0, [], []
        main = next(iter(first.fields))
        for frame, origin in zip(frames, origins or range(len(frames)), strict=True):
            count, seq, t, stamps = len(frame.fields[main]), frame.seq, frame.t, FIRST_TIME
            if t is None:
                t, stamps = 0.0, NO_TIMES
            elif isinstance(t, np.ndarray):
                stamped.append((rows, t))
                t, stamps = 0.0, EACH_TIME
            seq, run = -1 if seq is None else seq, run_number(frame.run)
            packed.append(_pack(rows, count, seq, run, stamps, t, frame.dt or 0.0, origin))
            rows += count
        fields, times = first.fields, np.empty(rows)
        if len(frames) > 1:
            fields = {name: np.concatenate([f.fields[name] for f in frames]) for name in fields}
            for row, each in stamped:
                times[row : row + len(each)] = each
        elif stamped:
            times = np.asarray(stamped[0][1], float)
        segments = np.frombuffer(bytearray().join(packed), SEGMENT)
        streams, runs = [f.stream for f in frames], [f.run for f in frames]
        truths = [f.truth for f in frames]
        return cls(streams, runs, segments, fields, times, truths=truths if any(truths) else None)

    def __len__(self) -> int:
        return len(self.streams)

    def __iter__(self) -> Iterator[Frame]:
        return map(self.frame, range(len(self)))

    def frame(self, index: int) -> Frame:
        """One segment that a clock has seen, without copying it."""
        first, count, seq, _, stamps, _, dt, *_ = self.segments[index].item()
        rows = slice(first, first + count)
        fields = {name: values[rows] for name, values in self.fields.items()}
        t = self.t[rows] if stamps in (EACH_TIME, POSITIONS) else self.t.item(first)
        truth = self.truths[index] if self.truths else None
        return Frame(self.streams[index], fields, seq, t, dt or None, self.runs[index], truth)

    def as_sent(self, index: int) -> Frame:
        """One segment that no clock has seen."""
        frame, (_, _, seq, _, stamps, t, *_) = self.frame(index), self.segments[index].item()
        frame.seq = None if seq < 0 else seq
        frame.t = frame.t if stamps == EACH_TIME else t if stamps == FIRST_TIME else None
        return frame

    def copy(self) -> "Batch":
        """With segments and times of its own."""
        return replace(self, segments=copy_of(self.segments), t=self.t.copy())

    def select(
        self, indices: Sequence[int] | Integers, **changes: Sequence[float] | Array
    ) -> "Batch":
        """Some of the segments, after `changes` to their fields, with just their rows."""
        segments = self.segments.take(indices)
        for name, values in changes.items():
            segments[name] = values
        first, count = segments["first"], segments["count"]
        starts = count.cumsum() - count
        rows: Any = slice(first[0], first[0] + count[0])
        if len(segments) > 1:
            rows = (first - starts).repeat(count) + np.arange(starts[-1] + count[-1])
        segments["first"] = starts
        chosen = indices.tolist() if isinstance(indices, np.ndarray) else indices

        def pick(items: list[T]) -> list[T]:
            return list(map(items.__getitem__, chosen))

        return Batch(
            streams=pick(self.streams),
            runs=pick(self.runs),
            segments=segments,
            fields={name: values[rows] for name, values in self.fields.items()},
            t=self.t[rows].copy(),
            unpublished={name: values[rows] for name, values in self.unpublished.items()},
            layout=self.layout,
            truths=self.truths and pick(self.truths),
            nodes=self.nodes and pick(self.nodes),
        )

    def in_full(self) -> "Batch":
        """With the unpublished columns among its fields."""
        return Batch(self.streams, self.runs, self.segments, self.fields | self.unpublished, self.t)

    def as_input(self) -> "Batch":
        """Results, as if they had been sent to the next stage."""
        ours, segments = self.segments, np.zeros(len(self), SEGMENT)
        for name in ("first", "count", "seq", "run", "dt", "origin", "arrival"):
            segments[name] = ours[name]
        each_time = np.isin(ours["stamps"], (EACH_TIME, POSITIONS))
        segments["stamps"] = np.where(each_time, EACH_TIME, FIRST_TIME)
        segments["t"] = self.t[ours["first"]]
        return Batch(self.streams, self.runs, segments, self.fields, self.t)

    def segment_of(self, row: int) -> int:
        """The index of the segment that holds a row."""
        return int(np.searchsorted(self.segments["first"], row, side="right")) - 1


def concatenated(batches: Sequence[Batch]) -> Batch:
    """Batches of samples of one kind, as one."""
    if len(batches) == 1:
        return batches[0]
    segments = np.concatenate([each.segments.view(_BYTES) for each in batches]).view(SEGMENT)
    starts = np.cumsum([0, *(len(each.t) for each in batches[:-1])])
    segments["first"] += starts.repeat(list(map(len, batches)))
    truths = [truth for each in batches for truth in each.truths or [None] * len(each)]
    return Batch(
        streams=[stream for each in batches for stream in each.streams],
        runs=[run for each in batches for run in each.runs],
        segments=segments,
        fields={n: np.concatenate([each.fields[n] for each in batches]) for n in batches[0].fields},
        t=np.concatenate([each.t for each in batches]),
        truths=truths if any(truths) else None,
    )


def by_kind(kinds: Sequence[Hashable], streams: Sequence[Hashable]) -> list[Sequence[int]]:
    """The indices of frames of one kind. Taken in turn, they keep each stream's frames in order.

    >>> by_kind("xyxyx", "abcbb")
    [[0, 2], [1, 3], [4]]
    """
    if kinds and kinds.count(kinds[0]) == len(kinds):
        return [range(len(kinds))]
    lists: list[list[int]] = []
    latest: dict[Hashable, int] = {}
    reached: dict[Hashable, int] = {}
    for index, (kind, stream) in enumerate(zip(kinds, streams, strict=True)):
        if latest.get(kind, -1) < reached.get(stream, 0):
            latest[kind] = len(lists)
            lists.append([])
        reached[stream] = latest[kind]
        lists[latest[kind]].append(index)
    return list(lists)


def batches_of(frames: Iterable[Frame]) -> list[Batch]:
    """Each segment's `origin` is the index of its frame. Empty frames are left out."""
    frames = list(frames)
    kinds = [kind_of(frame.fields) if len(frame) else None for frame in frames]
    return [
        Batch.of([frames[index] for index in alike], alike)
        for alike in by_kind(kinds, [frame.stream for frame in frames])
        if kinds[alike[0]]
    ]
