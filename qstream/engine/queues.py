"""A stage's rings and joins: segments wait here for other streams, in their order of arrival."""

import logging
import math
from collections.abc import Callable, Iterator
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from qstream.core.arrays import Floats
from qstream.core.batch import Batch
from qstream.core.errors import TASK_FAILURES, RefusalError
from qstream.core.frame import Frame
from qstream.engine.aligner import Aligner
from qstream.engine.group import Group, Tables
from qstream.engine.join import Join, Piece, Released, Side, gathered, pieces_of
from qstream.engine.snapshot import Key
from qstream.engine.waiting import OrderedFrame, as_batches

log = logging.getLogger(__name__)

_needed = attrgetter("needed")


class Queues:
    """`admit` gets what has done waiting, and `measure` what only alarms are to see."""

    def __init__(
        self, tables: Tables, admit: Callable[[Batch], None], measure: Callable[[Batch], None]
    ) -> None:
        self._tables, self._task, self._members = tables, tables.task, tables.members
        self._admit, self._measure = admit, measure
        self.sides: dict[str, Side] = {}
        self._users: dict[str, dict[Key, Join]] = {}
        """For each side stream."""
        self._waiting: dict[Key, Group] = {}
        """The groups whose queues may hold anything."""
        self._released: list[Released] = []
        self._rounds: list[OrderedFrame] = []

    def side(self, stream: str, is_result: bool) -> Side:
        if stream not in self.sides:
            member = self._members.add()
            self.sides[stream] = Side(self._task.side_width, member, awaited=not is_result)
            self._users[stream] = {}
        return self.sides[stream]

    def open(self, group: Group, sides: dict[str, bool]) -> None:
        """`sides` says of each side stream whether it is another stage's results."""
        task, most_bytes = self._task, self._tables.limits.queue_bytes
        own = {name: self.side(name, is_result) for name, is_result in sides.items()}
        if task.ring:
            group.queue = Aligner(task, group.count, most_bytes)
        else:
            group.queue = Join(own, group.count, task.wait, most_bytes)
            for name in sides:
                self._users[name][group.key] = group.queue
        self._waiting[group.key] = group

    def close(self, group: Group) -> None:
        self._waiting.pop(group.key, None)
        for name in self._task.side_streams(group.key.group):
            self._users[name].pop(group.key, None)
            if not self._users[name] and not self.sides[name].awaited:
                del self._users[name]
                self._members.remove(self.sides.pop(name).member)

    def take(self, own: list[Batch], sides: list[Batch], inspect: Callable[..., None]) -> None:
        """Take the stage's `own` batches, which a clock has seen, and those of side streams.

        `inspect` gets the batch and index of a segment that is late or flagged, in its turn.
        """
        steps: list[tuple[Any, ...]] = []
        # A side stream's sample goes ahead of the row that it came of.
        for batch in sides:
            steps += self._side_steps(batch)
        for batch in own:
            steps += self._own_steps(batch)
        for origin, step, *arguments in sorted(steps, key=itemgetter(0)):
            if step is None:
                self.pass_on()
                inspect(*arguments)
            else:
                step(origin, *arguments)
        self.pass_on()

    def _own_steps(self, batch: Batch) -> Iterator[tuple[Any, ...]]:
        segments, groups = batch.segments, self._tables.groups
        if not self._task.ring:
            np.add.at(self._members.counters["queued"], segments["member"], segments["count"])
        add = self._add_to_ring if self._task.ring else self._add_to_join
        columns = segments["origin"], segments["member"], segments["late"] | segments["flags"]
        for piece, origin, member, is_odd in zip(
            pieces_of(batch), *(each.tolist() for each in columns), strict=True
        ):
            if is_odd:
                yield origin, None, batch, piece.segment
            if piece.rows:
                yield origin, add, groups[member], piece

    def _add_to_join(self, origin: int, group: Group, piece: Piece) -> None:
        join = group.queue
        assert isinstance(join, Join)
        join.add(piece)
        join.release(piece.arrival, origin, self._released)
        if join:
            self._waiting[group.key] = group

    def _add_to_ring(self, origin: int, group: Group, piece: Piece) -> None:
        ordered = OrderedFrame.of(piece.held.batch, piece.segment)
        node = group.members.index(ordered.segment["member"])
        assert isinstance(group.queue, Aligner)
        try:
            group.queue.add(node, ordered._replace(nodes=(node,)))
        except RefusalError as refusal:
            group.refuse(refusal, (node,), piece.rows)
        self._release_ring(group, group.queue, origin, piece.arrival)

    def _release_ring(
        self, group: Group, aligner: Aligner, origin: int, now: float, *, flush: bool = False
    ) -> None:
        for ordered in aligner.release(now, flush=flush):
            ordered.segment["origin"], ordered.segment["member"] = origin, group.members[0]
            self._rounds.append(ordered)
        if aligner.late:
            self.pass_on()
            late, aligner.late = aligner.late, []
            for batch in as_batches(late):
                self._measure(batch)

    def _side_steps(self, batch: Batch) -> Iterator[tuple[Any, ...]]:
        try:
            given = self._task.side_values(Frame(batch.streams[0], batch.fields))
            values = np.asarray(given, float).reshape(len(batch.t), self._task.side_width)
        except TASK_FAILURES as error:
            cause = self._tables.name, batch.streams[0], error
            log.warning("stage %r can't use the input %r: %s", *cause)
            return
        self._members.place(batch, values)
        names = ["origin", "first", "count", "dt_estimate", "arrival"]
        for stream, (origin, first, count, interval, now) in zip(
            batch.streams, batch.segments[names].tolist(), strict=True
        ):
            rows = slice(first, first + count)
            yield origin, self._add_side, stream, batch.t[rows], values[rows], interval, now

    def _add_side(
        self, origin: int, stream: str, t: Floats, values: Floats, interval: float, now: float
    ) -> None:
        joins = self._users[stream].values()
        if len(t):
            self.sides[stream].add(t, values, interval, min(map(_needed, joins), default=-math.inf))
        for join in filter(None, joins):
            join.release(now, origin, self._released)

    def tick(self, now: float, *, flush: bool) -> None:
        """Stop waiting where that has lasted too long, and show alarms what still waits."""
        unmeasured: list[Released] = []
        for key, group in list(self._waiting.items()):
            if isinstance(group.queue, Aligner):
                self._release_ring(group, group.queue, 0, now, flush=flush)
            elif group.queue is not None:
                group.queue.release(now, 0, self._released, flush)
                unmeasured += [Released(each, 0, ()) for each in group.queue.take_unmeasured()]
                if not group.queue:
                    del self._waiting[key]
        self.pass_on()
        for batch, _ in gathered(unmeasured if self._tables.measurer else ()):
            self._measure(batch)

    def pass_on(self) -> None:
        """Admit all that has been released."""
        released, self._released, rounds, self._rounds = self._released, [], self._rounds, []
        for batch, missing in gathered(released):
            counters, members = self._members.counters, batch.segments["member"]
            np.subtract.at(counters["queued"], members, batch.segments["count"])
            np.add.at(counters["events_missing_input"], members, missing)
            self._admit(batch)
        for batch in as_batches(rounds):
            self._admit(batch)

    def shift_clock(self, step: float) -> None:
        for group in self._waiting.values():
            if group.queue is not None:
                group.queue.shift_clock(step)

    def save_sides(self) -> dict[str, Any]:
        """In full, as a group that opens later would find them."""
        return {
            stream: side.save() | {"clock": self._members.save(side.member)}
            for stream, side in self.sides.items()
        }

    def load_sides(self, saved: dict[str, Any]) -> None:
        for stream, each in saved.items():
            side = self.side(stream, not each["awaited"])
            side.heard = each["heard"]
            side.restore(each["rows"], each["interval"])
            if "clock" in each:
                self._members.load(side.member, each["clock"])
