"""Lines up the streams of a ring, and passes over those that keep the others waiting."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from qstream.core.arrays import Array
from qstream.core.batch import NO_TIMES
from qstream.core.errors import RefusalError
from qstream.core.frame import Frame
from qstream.engine.waiting import Count, OrderedFrame
from qstream.toolkit.task import RESTART, Task

_FARTHEST = 2.0**61
_SAVED = ("offset", "end", "steady_end", "heard")


class _Waiting(NamedTuple):
    position: int
    ordered: OrderedFrame

    @property
    def rows(self) -> int:
        return len(self.ordered.frame)

    @property
    def arrival(self) -> float:
        return float(self.ordered.segment["arrival"])

    def after(self, rows: int) -> "_Waiting":
        return _Waiting(self.position + rows, self.ordered.replace(self.ordered.frame.cut(rows)))


@dataclass(slots=True)
class _Node:
    index: int
    waiting: deque[_Waiting] = field(default_factory=deque)
    offset: int = 0
    """The ring's position, less the stream's `seq`."""
    end: int | None = None
    steady_end: int = 0
    """The end of its last frame that did not jump ahead, and so can't have been an outlier."""
    heard: float = 0.0
    awaited: bool = True
    behind: bool = False


class Aligner:
    """Holds each node's samples until all have arrived, then stacks them as (n, nodes, ...)."""

    def __init__(self, task: Task, count: Count, most_bytes: int) -> None:
        self._task, self._count, self._most_bytes = task, count, most_bytes
        self._nodes = [_Node(index) for index in range(len(task.ring))]
        self._bytes = 0
        self._clock: tuple[float, float] | None = None
        """With alignment by time: the time of position 0, and the interval."""
        self._cursor: int | None = None
        self._gap = 0
        self._leaders = 0
        self._advanced = 0.0
        self.late: list[OrderedFrame] = []
        """Frames that missed their round, in the ring's shape, for alarms to see."""

    def add(self, member: int, ordered: OrderedFrame) -> None:
        node, frame, segment = self._nodes[member], ordered.frame, ordered.segment
        node.heard = now = float(segment["arrival"])
        if all(each.end is None for each in self._nodes):
            self._choose_clock(ordered)
        if self._clock is not None:
            self._anchor_by_time(node, frame, *self._clock)
        elif gap := segment["gap"]:
            self._anchor_by_seq(node, frame.seq or 0, gap == RESTART)
        fields = {
            name: each for name, each in frame.fields.items() if name in self._task.input_fields
        }
        new = _Waiting((frame.seq or 0) + node.offset, ordered.with_fields(fields))
        if node.end is None or new.position <= node.end:
            node.steady_end = new.position + new.rows
        node.end, node.awaited = new.position + new.rows, True
        while node.waiting and node.waiting[-1].position >= new.position:
            self._leave(node, node.waiting.pop(), "misaligned")

        node.behind = self._cursor is not None and node.end <= self._cursor
        stalled = now - self._advanced > self._task.wait
        if node.behind and stalled and sum(each.behind for each in self._nodes) >= self._leaders:
            # Resynchronise when as many nodes agree on an earlier position as led the ring on.
            self._cursor, self._gap, node.behind = None, RESTART, False
        free = node.waiting[-1].position + node.waiting[-1].rows if node.waiting else self._cursor
        if free is not None and new.position < free:
            late = min(free - new.position, new.rows)
            self._count(member, "dropped_late", late)
            self.late.append(
                self.alone(member, new.ordered.replace(new.ordered.frame.cut(0, late)))
            )
            new = new.after(late)
        if new.rows:
            self._enter(node, new)

    def alone(self, member: int, ordered: OrderedFrame) -> OrderedFrame:
        """One node's frame in the ring's shape."""
        return ordered.with_fields(self._stack({member: ordered.frame}))

    def _choose_clock(self, ordered: OrderedFrame) -> None:
        frame, segment = ordered.frame, ordered.segment
        timed = not segment["numbered"] or (segment["stamps"] > NO_TIMES and frame.dt is not None)
        if self._task.align == "time" or (self._task.align is None and timed):
            if not (dt := frame.dt or float(segment["dt_settled"])):
                raise RefusalError("rate", "aligning by time needs `dt`, or the stage's `rate`")
            self._clock = (float(frame.times()[0]), dt)

    @staticmethod
    def _anchor_by_time(node: _Node, frame: Frame, origin: float, dt: float) -> None:
        if frame.dt and abs(frame.dt / dt - 1) > 0.01:
            raise RefusalError("rate", f"the ring runs at {1 / dt:g} Hz, not {1 / frame.dt:g}")
        seq = frame.seq or 0
        exact = min(max((float(frame.times()[0]) - origin) / dt, -_FARTHEST), _FARTHEST)
        if node.end is None or abs(exact - (seq + node.offset)) > 0.75:  # Less is jitter.
            node.offset = round(exact) - seq

    def _anchor_by_seq(self, node: _Node, seq: int, new_run: bool) -> None:
        """After a jump, count as the others do if that fits; a restarted count joins the front."""
        offsets = [node.offset, 0, *(each.offset for each in self._nodes)]
        node.offset = min(offsets, key=lambda offset: abs(seq + offset - node.steady_end))
        if new_run and seq + node.offset < node.steady_end:
            node.offset = max(node.steady_end, self._cursor or 0) - seq

    def release(self, now: float, *, flush: bool = False) -> Iterator[OrderedFrame]:
        while ready := [node for node in self._nodes if node.waiting]:
            absent = [node for node in self._nodes if node.awaited and not node.waiting]
            if absent and not flush and self._bytes <= self._most_bytes:
                oldest = min(ready, key=lambda node: node.waiting[0].arrival)
                arrival = oldest.waiting[0].arrival
                if now - arrival < self._task.wait:
                    return
                trailing = [node for node in absent if node.heard > arrival and not node.behind]
                if len(trailing) > len(ready):  # Most are alive and elsewhere: this one is wrong.
                    self._leave(oldest, oldest.waiting.popleft(), "misaligned")
                    continue
            for node in absent:
                node.awaited = False
            self._advanced = now
            yield self._next_round(ready, now)

    def _next_round(self, ready: list[_Node], now: float) -> OrderedFrame:
        heads = [node.waiting[0] for node in ready]
        start = min(head.position for head in heads)
        rows = min(head.position - start or head.rows for head in heads)
        taken = {n.index: self._take(n, rows) for n in ready if n.waiting[0].position == start}
        usual = Counter(_shapes(each.frame) for each in taken.values()).most_common(1)[0][0]
        for index, (frame, *_) in list(taken.items()):
            if any(dict(usual).get(name, shape) != shape for name, shape in _shapes(frame)):
                self._count(index, "dropped_shape", len(taken.pop(index).frame))

        frames = {index: each.frame for index, each in taken.items()}
        gap = self._gap if self._cursor is None else min(start - self._cursor, RESTART)
        self._cursor, self._gap, self._leaders = start + rows, 0, len(taken)
        first = next(iter(taken.values()))
        dt = first.frame.dt if self._clock is None else self._clock[1]
        truth = first.frame.truth and first.frame.truth | self._own_truth(frames)
        stacked = Frame("", self._stack(frames), start % 2**62, first.frame.t, dt, None, truth)
        return first.replace(stacked, gap=gap, arrival=now)._replace(nodes=tuple(taken))

    def _stack(self, frames: dict[int, Frame]) -> dict[str, Array]:
        """The fields that any of them has, with NaN for the other nodes."""
        fields = {}
        for name in self._task.input_fields:
            if given := {
                k: frame.fields[name] for k, frame in frames.items() if name in frame.fields
            }:
                rows, *shape = next(iter(given.values())).shape
                kind = np.result_type(float, *given.values())
                fields[name] = stack = np.full((rows, len(self._nodes), *shape), np.nan, kind)
                for index, values in given.items():
                    if values.shape == stack[:, index].shape:
                        stack[:, index] = values
        return fields

    def _own_truth(self, taken: dict[int, Frame]) -> dict[str, Array]:
        """Nodes share their true weights, but each has its own noise: NaN where it sent none."""
        noise = np.full(len(self._nodes), np.nan)
        for index, frame in taken.items():
            sent = (frame.truth or {}).get("noise_variance")
            if sent is not None and sent.size == 1:
                noise[index] = sent.item().real
        return {"noise_variance": noise}

    def _take(self, node: _Node, rows: int) -> OrderedFrame:
        head = node.waiting.popleft()
        self._leave(node, head)
        if rows == head.rows:
            return head.ordered
        self._enter(node, head.after(rows), front=True)
        return head.ordered.replace(head.ordered.frame.cut(0, rows))

    def _enter(self, node: _Node, waiting: _Waiting, *, front: bool = False) -> None:
        (node.waiting.appendleft if front else node.waiting.append)(waiting)
        self._count(node.index, "queued", waiting.rows)
        self._bytes += waiting.ordered.footprint

    def _leave(self, node: _Node, waiting: _Waiting, reason: str | None = None) -> None:
        self._count(node.index, "queued", -waiting.rows)
        self._bytes -= waiting.ordered.footprint
        if reason:
            self._count(node.index, f"dropped_{reason}", waiting.rows)

    def shift_clock(self, step: float) -> None:
        self._advanced += step
        for node in self._nodes:
            node.heard += step
            for waiting in node.waiting:
                waiting.ordered.segment["arrival"] += step

    def save(self) -> dict[str, Any]:
        nodes = [
            {name: getattr(node, name) for name in (*_SAVED, "awaited", "behind")}
            | {
                "waiting": [
                    each.ordered.save() | {"position": each.position} for each in node.waiting
                ]
            }
            for node in self._nodes
        ]
        place = {"cursor": self._cursor, "gap": self._gap, "leaders": self._leaders}
        return place | {"clock": self._clock, "advanced": self._advanced, "nodes": nodes}

    def load(self, saved: dict[str, Any], now: float | None) -> None:
        self._clock, self._cursor = saved["clock"], saved["cursor"]
        self._gap, self._leaders = saved["gap"], saved["leaders"]
        self._advanced = saved["advanced"] if now is None else now
        for node, state in zip(self._nodes, saved["nodes"], strict=True):
            for name in (*_SAVED, "awaited", "behind") if now is None else _SAVED:
                setattr(node, name, state[name])
            for each in state["waiting"]:
                self._enter(node, _Waiting(each["position"], OrderedFrame.load(each, now)))


def _shapes(frame: Frame) -> tuple[tuple[str, tuple[int, ...]], ...]:
    return tuple((name, values.shape[1:]) for name, values in frame.fields.items())
