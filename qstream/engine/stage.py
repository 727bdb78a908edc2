"""One stage's work on a batch: the clocks, any queues, the task, then the alarms.

Each is one compiled call for the whole batch. Python looks only at a segment that is unlike its
stream's last, such as a stream's first or a late one, and that segment stays in its batch.
"""

import logging
import sys
from typing import Any

import numpy as np

from qstream.core.batch import NO_TIMES, Batch, kind_of
from qstream.core.errors import TASK_FAILURES, RefusalError
from qstream.core.settings import Limits
from qstream.engine import arrivals, clock
from qstream.engine.alarms import Alarm
from qstream.engine.aligner import Aligner
from qstream.engine.bank import Bank, Banks
from qstream.engine.group import Group, Tables
from qstream.engine.measure import Measurer
from qstream.engine.members import Members, admit_steady
from qstream.engine.queues import Queues
from qstream.engine.results import Event, Results
from qstream.engine.snapshot import ANY_STREAM, Key
from qstream.engine.waiting import OrderedFrame, as_batches
from qstream.toolkit.task import Task

log = logging.getLogger(__name__)

_CAUSES = {
    clock.WRONG_TIMES: "stage %r ignores the times of %r: are they milliseconds, not seconds?",
    clock.ERRATIC: "stage %r finds %r mostly out of order: do two devices share that name, "
    "or is its rate wrong?",
    arrivals.SLOW_CLOCK: "stage %r finds the clock of %r over a day behind, and goes on with it",
}


class Stage:
    def __init__(self, name: str, task: Task, limits: Limits, *, live: bool) -> None:
        self.name, self.task = name, task
        self.alarms = [Alarm(alarm, task) for alarm in task.alarms]
        self._members = Members(1 / task.rate if task.rate else 0.0, live=live)
        self._banks = Banks(task, limits.filter_bytes)
        self._groups: dict[int, Group] = {}
        self._names: dict[int, str] = {}
        """That of each member's results."""
        is_measured = any(alarm.evidence.measured for alarm in self.alarms)
        self._measurer = Measurer(task, limits.filter_bytes) if is_measured else None
        shared = self._members, self._groups, self._banks, self._measurer, self.alarms
        self._tables = Tables(name, task, limits, *shared)
        self.queues = Queues(self._tables, self._admit, self._measure)
        self._has_queues = bool(task.ring or task.side_streams("*"))
        self.history: dict[str, dict[str, Any]] = {}
        """For a group that has no checkpoint, what it is to start from."""
        self._unrated: dict[Key, Group] = {}
        """The groups that may have frames which wait for their rate."""
        self._results = Results()

    def open(self, group_name: str, sides: dict[str, bool]) -> Group:
        """A new group. `sides` says of each side stream whether it is another stage's results."""
        group = Group(Key(self.name, group_name), self._tables)
        for member in group.members:
            self._groups[member], self._names[member] = group, group.name
        if self._has_queues:
            self.queues.open(group, sides)
        self._unrated[group.key] = group
        return group

    def close(self, group: Group) -> None:
        group.close()
        self.queues.close(group)
        self._unrated.pop(group.key, None)
        for member in group.members:
            del self._groups[member], self._names[member]

    def take(self, own: list[Batch], sides: list[Batch], results: Results) -> None:
        """Take batches of its own streams, and of its side streams. It changes their segments."""
        self._results = results
        ordered = filter(self._put_in_order, own)
        if self._has_queues:
            self.queues.take(list(ordered), sides, self._inspect)
        else:
            for batch in ordered:
                self._admit(batch)

    def tick(self, now: float, results: Results, *, flush: bool) -> None:
        """Let time pass: queues stop waiting, and alarms go stale."""
        self._results = results
        self.queues.tick(now, flush=flush)
        for key, group in list(self._unrated.items()):
            self._release_unrated(group, 0, flush=flush)
            for batch in self._as_batches(group, group.unrated.take_unmeasured(), 0):
                self._measure(batch)
            if not group.unrated:
                del self._unrated[key]
        for alarm in () if flush else self.alarms:
            alarm.tick(now, results)

    def shift_clock(self, step: float) -> None:
        self._members.shift_clock(step)
        self.queues.shift_clock(step)
        for alarm in self.alarms:
            alarm.shift_clock(step)

    def _put_in_order(self, batch: Batch) -> bool:
        """Gives whether the batch has a field that the task reads."""
        main = next((name for name in self.task.input_fields if name in batch.fields), None)
        self._members.place(batch, None if main is None else batch.fields[main])
        if main is None:
            wanted, given = self.task.input_fields[0], ", ".join(map(repr, batch.fields))
            refusal = RefusalError("field", f"expected the field {wanted!r}, got {given}")
            for member, rows in batch.segments[["member", "count"]].tolist():
                group = self._groups[member]
                group.refuse(refusal, (group.members.index(member),), rows)
        return main is not None

    def _inspect(self, batch: Batch, index: int) -> None:
        """Log what is wrong with a segment, and let alarms see rows whose place is in doubt."""
        segment = batch.segments[index]
        group, late = self._groups[segment["member"]], segment["late"]
        for bit, cause in _CAUSES.items():
            if segment["flags"] & bit:
                log.warning(cause, *group.key)
        is_scattered = segment["gap"] and segment["count"] < clock.FEW
        if late:
            rows = {"first": [segment["first"] - late], "seq": [segment["seq"] - late]}
            self._measure_alone(group, batch.select([index], count=[late], **rows), follows=False)
        elif segment["flags"] & clock.ERRATIC and is_scattered:
            self._measure_alone(group, batch.select([index]), follows=True)

    def _admit(self, batch: Batch, *, may_wait: bool = True) -> None:
        """Find each segment's bank, and run them."""
        segments, kind = batch.segments, hash(frozenset(kind_of(batch.fields)))
        start = index = 0
        while (index := admit_steady(segments, self._members.admissions, kind, index)) < len(batch):
            if segments["member"][index] in segments["member"][start:index]:
                self._run(batch, start, index)  # What follows may change its stream's bank.
                start = index
            self._admit_one(batch, index, kind, may_wait=may_wait)
            index += 1
        self._run(batch, start, len(batch))

    def _admit_one(self, batch: Batch, index: int, kind: int, *, may_wait: bool) -> None:
        segment = batch.segments[index]
        group = self._groups[segment["member"]]
        group.unsettle()
        self._inspect(batch, index)
        if not segment["count"]:
            return
        given = OrderedFrame.of(batch, index)
        if may_wait and self._lacks_rate(group, given):
            group.unrated.add(given.replace(given.frame, late=0))
            self._unrated[group.key] = group
            self._release_unrated(group, int(segment["origin"]))
            return
        if (found := self._find_bank(group, given)) is None:
            return
        bank, ordered = found
        gap = group.take_gap(ordered)
        if ordered.frame is given.frame:
            group.settle(kind, segment)
        else:  # It has other rows or fields than its batch.
            (batch,) = as_batches([ordered])
            segment = batch.segments[0]
        segment["bank"], segment["slot"], segment["gap"] = id(bank), group.slot, gap
        if ordered.frame is not given.frame:
            self._run(batch, 0, 1)

    def _lacks_rate(self, group: Group, ordered: OrderedFrame) -> bool:
        """Whether the task needs a rate that the frame's times have yet to show."""
        segment = ordered.segment
        if ordered.frame.dt or self.task.ring or segment["stamps"] <= NO_TIMES:
            return False
        answer = self._banks.find(ordered.frame)
        needs_rate = isinstance(answer, RefusalError) and answer.reason == "rate"
        return needs_rate and bool(group.unrated or not segment["dt_settled"])

    def _release_unrated(self, group: Group, origin: int, *, flush: bool = False) -> None:
        for batch in self._as_batches(group, group.unrated.release(flush=flush), origin):
            self._admit(batch, may_wait=False)

    @staticmethod
    def _as_batches(group: Group, frames: list[OrderedFrame], origin: int) -> list[Batch]:
        for each in frames:
            each.segment["origin"], each.segment["member"] = origin, group.members[0]
        return as_batches(frames)

    def _find_bank(self, group: Group, ordered: OrderedFrame) -> tuple[Bank, OrderedFrame] | None:
        """Move a group to the bank for a frame, and give what the task is to get of that frame."""
        if group.bank is None:
            history = self.history.get(group.key.group, self.history.get(ANY_STREAM))
            if not len((new := group.start_from(history, ordered)).frame):
                self._measure(*as_batches([ordered]))
                return None
            ordered = new
        bank = self._banks.find(ordered.frame, settled := float(ordered.segment["dt_settled"]))
        if isinstance(bank, RefusalError) and bank.reason == "field":
            ordered = group.completed(ordered)
            bank = self._banks.find(ordered.frame, settled)
        try:
            if isinstance(bank, RefusalError):
                raise RefusalError(bank.reason, str(bank))
            if len(ordered.frame) > bank.most_rows:
                raise RefusalError("size", f"its results limit a frame to {bank.most_rows} samples")
            if bank is not group.bank:
                group.move(bank, ordered)
        except RefusalError as refusal:
            group.refuse(refusal.with_traceback(None), ordered.nodes, len(ordered.frame))
            group.skip(ordered)
            self._measure(*as_batches([ordered]))
            return None
        return bank, ordered

    def _run(self, batch: Batch, start: int, stop: int) -> None:
        """Run those of some segments that have been given a bank."""
        banks = batch.segments["bank"][start:stop]
        for identity in dict.fromkeys(distinct := banks.tolist()):
            if identity and distinct.count(identity) == len(batch):
                self._run_bank(batch)
            elif identity:
                self._run_bank(batch.select(start + np.flatnonzero(banks == identity)))

    def _run_bank(self, batch: Batch) -> None:
        """Run the task and the alarms on segments of one bank."""
        members, failed = batch.segments["member"], set()
        self._members.orders["unsaved"][members] = 1

        def fail(index: int) -> None:
            failed.add(index)
            group = self._groups[members[index]]
            group.failure = sys.exception()
            log.exception("stage %r failed on %r, which starts afresh", *group.key)
            group.count_reset()
            for node in batch.nodes[index] if batch.nodes else (0,):
                group.count(node, "dropped_error", int(batch.segments["count"][index]))

        bank = self._groups[members[0]].bank
        assert bank
        rows = bank.run(batch, fail)
        if batch.truths or self.task.ring:
            for index, (member, count) in enumerate(batch.segments[["member", "count"]].tolist()):
                group = self._groups[member]
                group.truth = (batch.truths and batch.truths[index]) or group.truth
                if batch.nodes and index not in failed:
                    group.pass_over(batch.nodes[index], count)
        rows.streams = list(map(self._names.__getitem__, members.tolist()))
        if not (counts := rows.segments["count"]).all():
            if not counts.any():
                return
            rows = rows.select(np.flatnonzero(counts))
        self._results.batches.append(rows)
        self._judge(rows, bank.nodes)
        if type(self.task).events is not Task.events:
            self._publish_events(rows)

    def _judge(self, rows: Batch, nodes: int, *, measured_only: bool = False) -> None:
        if self.alarms:
            rows.segments["slot"] = self._members.admissions["alarm_slot"][rows.segments["member"]]
        for alarm in self.alarms:
            if alarm.evidence.measured or not measured_only:
                alarm.judge(rows, nodes, self._results, bypassed=measured_only)

    def _publish_events(self, rows: Batch) -> None:
        try:
            for index, frame in self.task.events(rows.in_full()):
                frame.stream, frame.is_event = f"{rows.streams[index]}/events", True
                segment, cause = rows.segments[index], (len(self._results.batches) - 1, index)
                key = self._groups[segment["member"]].key
                self._results.events.append(Event(int(segment["origin"]), key, None, frame, cause))
        except TASK_FAILURES:
            log.exception("stage %r failed to find its events", self.name)

    def _measure_alone(self, group: Group, batch: Batch, *, follows: bool) -> None:
        """The same as `_measure`, for one segment that has yet to meet the rest of any ring."""
        if self._measurer and isinstance(group.queue, Aligner):
            node = group.members.index(batch.segments["member"][0])
            (batch,) = as_batches([group.queue.alone(node, OrderedFrame.of(batch, 0))])
        self._measure(batch, follows=follows)

    def _measure(self, batch: Batch, *, follows: bool = False) -> None:
        """Let alarms see the measured values of segments that the task has not taken."""
        if self._measurer:
            keys = [self._groups[member].key for member in batch.segments["member"].tolist()]
            for rows, nodes in self._measurer.run(batch, keys, follows=follows):
                self._judge(rows, nodes, measured_only=True)
