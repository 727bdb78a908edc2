"""A stage's streams in banks of one layout, and the loop that takes a batch through the task."""

import dataclasses
import functools
import itertools
import logging
import math
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from qstream.core import named
from qstream.core.arrays import Array, Floats, Integers
from qstream.core.batch import EACH_TIME, Batch, copy_of, kind_of
from qstream.core.compiler import compiled, is_compiled, is_plain, kernel, plain_python
from qstream.core.errors import TASK_FAILURES, InputError, RefusalError
from qstream.core.frame import Frame
from qstream.engine.slots import Slots, select
from qstream.toolkit.counters import NODE_COUNTERS
from qstream.toolkit.outputs import Column, Gauge, gauges_of
from qstream.toolkit.task import Layout, Segment, Stream, Task, outputs_of

log = logging.getLogger(__name__)

_MOST_GROWTH, _MOST_FLOATS = 64, 2**24
"""Results that are so many times their input are limited, or a small message could fill memory."""
_INDEX, _ROW, _DROPS = 0, 1, 2
"""The places in a loop's `progress`: its segment and row, then each node's drops before them."""

Signature: TypeAlias = tuple[object, ...]

MADE_UP = "(an example)"
"""The `run` of a frame whose rate and shape are no sensor's, and so not worth a remark."""
_MOST_SIGNATURES = 1024


class Bank:
    """`slots.arrays` has a slot for each stream: the task's state, its nodes' counters, and the
    newest values of the outputs that have a gauge."""

    def __init__(self, task: Task, layout: Layout, most_bytes: int, stage: Task) -> None:
        """`stage` is the task itself, or the one that it measures for and is compiled with."""
        self.task, self.layout, self._stage = task, layout, stage
        _check_size(task.state_bytes(layout), most_bytes)
        state = task.start(layout)
        if not all(isinstance(each, np.ndarray) and each.ndim for each in named.leaves(state)):
            raise InputError("a task's state must be a named tuple of arrays, each with an axis")
        _check_size(sum(each.nbytes for each in named.leaves(state)), most_bytes)
        self._inputs, outputs, self.nodes, self._rows = task.columns(layout)
        self._flag = outputs.get("flag", Column())
        self.outputs = {name: column for name, column in outputs.items() if name != "flag"}
        self._edges = [0, *itertools.accumulate(map(_width, self.outputs.values()))]
        given, made = (
            sum(map(_width, self._inputs.values())),
            self._edges[-1] * (self._rows or (1,))[0],
        )
        self.most_rows = int(_MOST_FLOATS / made) if made > _MOST_GROWTH * given else sys.maxsize
        self._make_constants()
        self._loop = _loop_for(task.run_for(layout))
        gauged = [o for name, o in outputs_of(task).items() if o.gauge and name in self.outputs]
        self._gauged = np.array([list(self.outputs).index(each.name) for each in gauged], np.int64)
        self._gauges = [g for each in gauged for g in gauges_of(each, self.outputs[each.name])]
        newest = np.full(len(self._gauges), np.nan)
        self.slots = Slots((state, np.zeros(self.nodes, NODE_COUNTERS), newest))

    def _make_constants(self) -> None:
        """They hold the addresses of rules, which differ between plain Python and machine code."""
        plain = is_plain(self._stage)
        with plain_python(plain):
            self._constants, self._plain = self.task.constants(self.layout), plain

    def stream(self, slot: int, truth: dict[str, Array]) -> Stream:
        state, counters = select(self.slots.arrays[:2], slot)
        return Stream(self.layout, self._constants, state, counters, truth)

    def counters(self, slot: int) -> Array:
        counters: Array = self.slots.arrays[1][slot]
        return counters

    def gauges(self, slot: int) -> list[Gauge]:
        """Those of its outputs that have a value."""
        newest = zip(self._gauges, self.slots.arrays[2][slot].tolist(), strict=True)
        return [gauge._replace(value=value) for gauge, value in newest if math.isfinite(value)]

    def read(self, fields: dict[str, Array], rows: int) -> tuple[Floats, ...]:
        """Received fields as the task's input columns, or a `RefusalError`."""
        fields = self.task.prepare(self.layout, fields)
        return tuple(
            _read(name, fields.get(name), self._inputs[name], rows) for name in self._inputs
        )

    def run(self, batch: Batch, failed: Callable[[int], None]) -> Batch:
        """The results of each segment, whose slot is ours. Some may have no rows.

        If the task raises, that stream starts afresh, and `failed` gets the segment's index.
        """
        (share, extra), segments = self._rows or (1.0, 0), copy_of(batch.segments)
        inputs = self.read(batch.fields, len(batch.t))
        if self._plain != is_plain(self._stage):
            self._make_constants()
        room = math.ceil(share * len(batch.t)) + extra * len(segments)
        block = np.full(room * self._edges[-1], np.nan)
        outputs = tuple(
            block[room * start : room * stop].reshape(room, stop - start)
            for start, stop in itertools.pairwise(self._edges)
        )
        flag, t = np.zeros((room, _width(self._flag)), np.int64), np.empty(room)
        progress = np.zeros(_DROPS + 3 * self.nodes, np.int64)
        while progress[_INDEX] < len(segments):
            try:
                work = self._constants, *self.slots.arrays, self._gauged, segments, inputs, batch.t
                with plain_python(self._plain):
                    self._loop(*work, outputs, flag, t, float(share), extra, progress)
                break
            except TASK_FAILURES:
                failed(int(progress[_INDEX]))
                self._recover(segments, progress, outputs, flag)
        return self._results(batch, segments, outputs, flag, t, int(progress[_ROW]))

    def _recover(
        self, segments: Array, progress: Integers, outputs: tuple[Floats, ...], flag: Integers
    ) -> None:
        """Undo the segment that failed, and reset its stream."""
        segment, row = segments[progress[_INDEX]], progress[_ROW]
        counters = self.counters(segment["slot"]).copy()
        counters["missing"], counters["spike"], counters["stuck"] = (
            progress[_DROPS:].reshape(-1, 3).T
        )
        self.slots.reset(segment["slot"])
        self.counters(segment["slot"])[:] = counters
        flag[row:] = 0
        for values in outputs:
            values[row:] = np.nan
        segment["first"], segment["count"] = row, 0
        progress[_INDEX] += 1

    def _results(
        self,
        batch: Batch,
        segments: Array,
        outputs: tuple[Floats, ...],
        flag: Integers,
        t: Floats,
        rows: int,
    ) -> Batch:
        results = Batch(batch.streams, batch.runs, segments, {}, t[:rows], layout=self.layout)
        for (name, (shape, dtype, published)), floats in zip(
            self.outputs.items(), outputs, strict=True
        ):
            values: Array = floats[:rows]
            if dtype is not float:
                values = (
                    values.view(complex) if dtype is complex else np.nan_to_num(values).astype(int)
                )
            fields = results.fields if published and floats.shape[1] else results.unpublished
            fields[name] = values.reshape(rows, *shape)
        results.fields["flag"] = flag[:rows].reshape(rows, *self._flag.shape)
        if self._rows is not None:
            results.t, seq = (
                results.fields.pop(name, results.unpublished.pop(name, t)) for name in ("t", "seq")
            )
            segments["seq"] = seq[np.minimum(segments["first"], rows - 1)] if rows else 0
            segments["stamps"], segments["dt"] = EACH_TIME, 0.0
        return results


def _check_size(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise RefusalError("size", f"a filter of {size} bytes is over limits.filter_bytes")


def _width(column: Column) -> int:
    return math.prod(column.shape) * (2 if column.dtype is complex else 1)


def _read(name: str, values: Array | None, column: Column, rows: int) -> Floats:
    width, is_complex = _width(column), column.dtype is complex
    if values is None or not width:
        return np.full((rows, width), np.nan)
    if values.dtype.kind == "c" and not is_complex:
        raise RefusalError("field", f"{name!r} must be real")
    floats = np.ascontiguousarray(values, complex if is_complex else float).view(float)
    if floats.size != rows * width:
        raise RefusalError("shape", f"{name!r} must be {column.shape}, got {values.shape[1:]}")
    return (
        floats.reshape(rows, width)
        if floats.flags.writeable
        else floats.reshape(rows, width).copy()
    )


@functools.cache
def _loop_for(run: Callable[..., int | None]) -> Callable[..., None]:
    """A loop over segments, which is compiled if `run` is."""

    def loop(
        constants: Any,
        states: Any,
        counters: Array,
        newest: Floats,
        gauged: Integers,
        segments: Array,
        inputs: tuple[Floats, ...],
        t: Floats,
        outputs: tuple[Floats, ...],
        flag: Integers,
        times: Floats,
        share: float,
        extra: int,
        progress: Integers,
    ) -> None:
        for index in range(progress[_INDEX], len(segments)):
            entry, row = segments[index], progress[_ROW]
            slot, first, count = entry["slot"], entry["first"], entry["count"]
            nodes = counters[slot]
            progress[_INDEX] = index
            for k in range(len(nodes)):
                progress[_DROPS + 3 * k] = nodes[k]["missing"]
                progress[_DROPS + 3 * k + 1] = nodes[k]["spike"]
                progress[_DROPS + 3 * k + 2] = nodes[k]["stuck"]

            samples = slice(first, first + count)
            room = slice(row, row + int(share * count) + extra)
            dt = entry["dt"] or entry["dt_settled"]
            x, y = select(inputs, samples), select(outputs, room)
            segment = Segment(x, y, flag[room], t[samples], dt, entry["gap"], nodes)
            written = _rows_written(run(constants, select(states, slot), segment), count)

            for k in range(len(nodes)):
                nodes[k]["given"] += count
            for n in range(min(count, written)):
                times[row + n] = t[first + n]
            if written:
                _keep_row(outputs, gauged, row + written - 1, newest[slot])
            entry["first"], entry["count"] = row, written
            progress[_ROW] = row + written

    return kernel(loop, uses=[run]) if is_compiled(run) else loop


@compiled
def _rows_written(returned: int | None, samples: int) -> int:
    if returned is None:
        return samples
    return returned


@compiled
def _keep_row(outputs: tuple[Floats, ...], chosen: Integers, row: int, kept: Floats) -> None:
    """Copy a row of some outputs, end to end."""
    at = 0
    for k in range(len(chosen)):
        values = outputs[chosen[k]]
        for i in range(values.shape[1]):
            kept[at + i] = values[row, i]
        at += values.shape[1]


def signature(frame: Frame) -> Signature:
    """All that a frame's layout may depend on."""
    return frame.dt, *kind_of(frame.fields)


class Banks:
    """Finds the bank for each kind of frame that one stage is sent."""

    def __init__(self, task: Task, most_bytes: int, stage: Task | None = None) -> None:
        self._task, self._most_bytes, self._stage = task, most_bytes, stage or task
        self._by_layout: dict[Layout, Bank] = {}
        self._answers: dict[tuple[Signature, float], Bank | RefusalError] = {}

    def find(self, frame: Frame, dt_settled: float = 0.0) -> Bank | RefusalError:
        """The bank for such frames, or why there is none. `dt_settled` is a last resort."""
        try:
            answer = self._answer(frame, 0.0)
            if dt_settled and isinstance(answer, RefusalError) and answer.reason == "rate":
                return self._answer(frame, dt_settled)
        except TASK_FAILURES as error:
            log.exception("a task can't start on %r", frame.stream)
            return RefusalError("error", f"the task failed to start: {error!r}")
        return answer

    def release(self, bank: Bank, slot: int) -> None:
        """Free a slot, and a bank's memory with its last."""
        bank.slots.remove(slot)
        if not len(bank.slots):
            self._forget_unused()

    def _answer(self, frame: Frame, dt: float) -> Bank | RefusalError:
        key = signature(frame), dt
        if key not in self._answers:
            if len(self._answers) >= _MOST_SIGNATURES:
                self._forget_unused()
            try:
                self._answers[key] = self._open(dataclasses.replace(frame, dt=dt or frame.dt))
            except RefusalError as refusal:
                self._answers[key] = refusal.with_traceback(None)
        return self._answers[key]

    def _open(self, frame: Frame) -> Bank:
        layout = self._task.layout(frame)
        known = self._by_layout.get(layout)
        bank = known or Bank(self._task, layout, self._most_bytes, self._stage)
        bank.read(frame.cut(0, 1).fields, 1)
        is_news = not known and frame.run != MADE_UP
        for remark in self._task.remarks(frame) if is_news else ():
            log.warning("on the stream %r: %s", frame.stream, remark)
        return self._by_layout.setdefault(layout, bank)

    def _forget_unused(self) -> None:
        self._by_layout = {
            layout: bank for layout, bank in self._by_layout.items() if len(bank.slots)
        }
        self._answers = {}
