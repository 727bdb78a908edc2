"""One stage's work on a batch: order, then the task, then the alarms, each in one compiled call.

A frame that needs more, such as a stream's first, a late one or a ring's, is taken out of its batch
after ordering. Those go on one by one, and are batched again for the same task and alarms.
"""

import dataclasses
import logging
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from qstream.batch import NO_TIMES, POSITIONS, Batch
from qstream.errors import RefusalError
from qstream.frame import Frame
from qstream.pipeline import order
from qstream.pipeline.alarms import Alarm
from qstream.pipeline.aligner import Aligner
from qstream.pipeline.bank import Bank
from qstream.pipeline.banks import Banks, Signature, signature
from qstream.pipeline.group import Group, Tables
from qstream.pipeline.members import Members
from qstream.pipeline.queues import Placed, rebatched
from qstream.pipeline.results import Event, Results
from qstream.pipeline.sides import Join, Side
from qstream.pipeline.snapshot import ANY_STREAM, Key
from qstream.settings import Limits
from qstream.stages.task import Task

log = logging.getLogger(__name__)

_LONGEST_INTERVAL = 1e9
_CAUSES = {
    order.WRONG_TIMES: "stage %r ignores the times of %r: are they milliseconds, not seconds?",
    order.ERRATIC: "stage %r finds %r mostly out of order: do two devices share that name, "
    "or is its rate wrong?",
}


class Arrival(NamedTuple):
    """A frame for one of a group's streams; or, with no group, of a side stream."""

    group: Group | None
    member: int
    frame: Frame
    origin: int
    time: float


class Stage:
    def __init__(self, name: str, task: Task, limits: Limits, *, live: bool) -> None:
        self.name, self.task, self._live = name, task, live
        self.alarms = [Alarm(alarm, task) for alarm in task.alarms]
        self._members, self._banks = Members(), Banks(task, limits.filter_bytes)
        self._tables = Tables(task, limits, self._members, self._banks, self.alarms)
        self.history: dict[str, dict[str, Any]] = {}
        """For a group that has no checkpoint, what it is to start from."""
        self.sides: dict[str, Side] = {}
        self._waiting: dict[Key, Group] = {}
        """The groups that have a queue, or frames that wait for their rate."""
        self._joins: dict[str, dict[Key, Group]] = {}
        """For each side stream, the groups that use it."""
        self._ready: list[tuple[Group, Placed]] = []
        """Frames of one kind and bank, to be run together."""
        self._results = Results()

    def open(self, group_name: str, sides: dict[str, bool]) -> Group:
        """A new group. `sides` says of each side stream whether it is another stage's results."""
        key = Key(self.name, group_name)
        group = Group(key, self._tables, {name: self.side(name, sides[name]) for name in sides})
        for name in sides:
            self._joins[name][key] = group
        self._waiting[key] = group
        return group

    def side(self, stream: str, is_result: bool) -> Side:
        if stream not in self.sides:
            self.sides[stream] = Side(self.task.side_width, awaited=not is_result)
            self._joins[stream] = {}
        return self.sides[stream]

    def close(self, group: Group) -> None:
        group.close()
        self._waiting.pop(group.key, None)
        for name in self.task.side_streams(group.key.group):
            del self._joins[name][group.key]
            if not self._joins[name] and not self.sides[name].awaited:
                del self._joins[name], self.sides[name]

    def take(self, arrivals: list[Arrival], results: Results) -> None:
        self._results = results
        singly: list[tuple[Arrival, Placed | None]] = []
        if self.sides:
            singly = [(arrival, None) for arrival in arrivals if arrival.group is None]
            arrivals = [arrival for arrival in arrivals if arrival.group is not None]
        for alike in _by_signature(arrivals):
            singly += self._take_batch(alike)
        if singly:
            # A side stream's sample goes ahead of the row that it came of.
            for arrival, placed in sorted(singly, key=lambda each: (each[0].origin, bool(each[1]))):
                if arrival.group and placed:
                    self._take_one(arrival.group, placed)
                else:
                    self._take_side(arrival)
            self._run_ready()

    def tick(self, now: float, results: Results, *, flush: bool) -> None:
        """Let time pass: queues stop waiting, and alarms go stale."""
        self._results = results
        for key, group in sorted(self._waiting.items()):
            self._release(group, 0, now, flush=flush)
            waiting = _waiting_in(group)
            for placed in waiting:
                if not placed.segment["late"]:
                    placed.segment["late"] = 1  # So that it is measured only once.
                    self._measure(group, placed.but(placed.frame, origin=0))
            if not (waiting or group.queue):
                del self._waiting[key]
        self._run_ready()
        for alarm in () if flush else self.alarms:
            alarm.tick(now, results)

    def shift_clock(self, step: float) -> None:
        self._members.counters["last_seen"][self._members.counters["received"] > 0] += step
        self._members.orders["advanced"] += step
        for group in self._waiting.values():
            for placed in _waiting_in(group):
                placed.segment["arrival"] += step
        for alarm in self.alarms:
            alarm.shift_clock(step)

    def _take_batch(self, arrivals: Sequence[Arrival]) -> list[tuple[Arrival, Placed]]:
        """Order frames of one kind, and run those of steady streams. Gives the others."""
        groups, members, frames, origins, times = zip(*arrivals, strict=True)
        batch, first = Batch.of(frames), frames[0]
        segments = batch.segments
        if first.dt is None or first.dt > _LONGEST_INTERVAL:
            first = dataclasses.replace(first, dt=1 / self.task.rate if self.task.rate else None)
            segments["dt"] = first.dt or 0.0
        if not self._live:
            segments["stamps"][segments["stamps"] == NO_TIMES] = POSITIONS
        segments["origin"], segments["arrival"] = origins, times
        segments["slot"] = [group.members[k] for group, k in zip(groups, members, strict=True)]
        main = next((name for name in self.task.input_fields if name in batch.fields), None)
        self._members.place(batch, None if main is None else batch.fields[main])

        bank = groups[0].steady and self._find(first, float(segments["measured"][0]))
        unusual = segments["trouble"] != 0
        if first.dt is None:
            unusual |= segments["measured"] != segments["measured"][0]
        if isinstance(bank, Bank) and len(batch.t) > bank.most_rows:
            unusual[:] = True
        for index in np.flatnonzero(unusual).tolist():
            groups[index].steady = None
        for frame, group in zip(frames, groups, strict=True):
            if frame.truth or group.steady is not bank:
                group.steady = None
        steady = [index for index, group in enumerate(groups) if group.steady]
        others = [] if len(steady) == len(groups) else self._take_out(batch, arrivals)
        if isinstance(bank, Bank) and steady:
            if others:
                batch, groups = batch.select(steady), tuple(groups[index] for index in steady)
            self._run(bank, batch, groups)
        return others

    @staticmethod
    def _take_out(batch: Batch, arrivals: Sequence[Arrival]) -> list[tuple[Arrival, Placed]]:
        """The frames of groups that are not steady, each with its late rows still in front."""
        found, whole = [], batch.select(list(range(len(batch))))
        whole.segments["first"] -= whole.segments["late"]
        whole.segments["seq"] -= whole.segments["late"]
        whole.segments["count"] += whole.segments["late"]
        for index, arrival in enumerate(arrivals):
            segment = whole.segments[index]
            if arrival.group and not arrival.group.steady and segment["count"]:
                frame = whole.frame(index)
                frame.truth = arrival.frame.truth
                found.append((arrival, Placed(frame, segment, (arrival.member,))))
        return found

    def _take_one(self, group: Group, placed: Placed) -> None:
        frame, segment, (member,) = placed
        for bit, cause in _CAUSES.items():
            if segment["trouble"] & bit:
                log.warning(cause, *group.key)
        if late := int(segment["late"]):
            self._measure(group, placed.but(frame.cut(0, late)))
            if late == len(frame):
                return
            placed = placed.but(frame.cut(late), late=0)
        elif segment["trouble"] & order.ERRATIC and segment["gap"] and len(frame) < order.FEW:
            self._measure(group, placed, follows=True)

        if not any(name in frame.fields for name in self.task.input_fields):
            wanted, given = self.task.input_fields[0], ", ".join(map(repr, frame.fields))
            group.refuse(
                RefusalError("field", f"expected the field {wanted!r}, got {given}"), placed
            )
        elif group.queue is None:
            self._offer(group, placed)
        else:
            try:
                group.queue.add(member, placed)
            except RefusalError as refusal:
                group.refuse(refusal, placed)
            self._release(group, int(segment["origin"]), float(segment["arrival"]))

    def _take_side(self, arrival: Arrival) -> None:
        frame, users = arrival.frame, self._joins[arrival.frame.stream]
        try:
            values = self.task.side_values(frame)
        except Exception as error:
            log.warning("stage %r can't use the input %r: %s", self.name, frame.stream, error)
            return
        dt = frame.dt or (1 / self.task.rate if self.task.rate else None)
        t = frame.t
        if t is None and self._live:
            t = arrival.time - (len(frame) - 1) * (dt or 0.0)
        elif t is None:
            t = np.asarray(((frame.seq or 0) + np.arange(len(frame))) * (dt or 1.0), float)
        times = dataclasses.replace(frame, t=t, dt=dt).times()
        if np.all(np.abs(times) < order.LATEST_TIME):
            joins = (group.queue for group in users.values() if isinstance(group.queue, Join))
            needed = min((join.position for join in joins), default=-math.inf)
            self.sides[frame.stream].add(times, values, dt, needed)
        for _, group in sorted(users.items()):
            self._release(group, arrival.origin, arrival.time)

    def _release(self, group: Group, origin: int, now: float, *, flush: bool = False) -> None:
        """Pass on what the group's queues no longer hold, as the outcome of the frame `origin`."""
        for placed in group.queue.release(now, flush=flush) if group.queue else ():
            placed.segment["origin"], group.unsaved = origin, True
            self._offer(group, placed)
        if isinstance(group.queue, Aligner):
            while group.queue.late:
                self._measure(group, group.queue.late.pop(0), stacked=True)
        for placed in group.unrated.release(now, flush=flush):
            placed.segment["origin"] = origin
            self._admit(group, placed)

    def _offer(self, group: Group, placed: Placed) -> None:
        """Hold a frame if the task needs a rate that its times have yet to show."""
        answer, segment = self._find(placed.frame, 0.0), placed.segment
        needs_rate = isinstance(answer, RefusalError) and answer.reason == "rate"
        may_show = segment["stamps"] > NO_TIMES and not (placed.frame.dt or self.task.ring)
        if not (needs_rate and may_show and (group.unrated.waiting() or not segment["measured"])):
            self._admit(group, placed)
            return
        group.unrated.add(0, placed)
        self._waiting[group.key] = group
        for ready in group.unrated.release(float(segment["arrival"])):
            ready.segment["origin"] = segment["origin"]
            self._admit(group, ready)

    def _admit(self, group: Group, placed: Placed) -> None:
        if group.bank is None:
            history = self.history.get(group.key.group, self.history.get(ANY_STREAM))
            if not len((new := group.start_from(history, placed)).frame):
                self._measure(group, placed, stacked=True)
                return
            placed = new
        bank = self._find(placed.frame, measured := float(placed.segment["measured"]))
        if isinstance(bank, RefusalError) and bank.reason == "field":
            placed = group.completed(placed)
            bank = self._find(placed.frame, measured)
        try:
            if isinstance(bank, RefusalError):
                raise RefusalError(bank.reason, str(bank))
            if len(placed.frame) > bank.most_rows:
                raise RefusalError("size", f"its results limit a frame to {bank.most_rows} samples")
            if bank is not group.bank:
                if group.bank:
                    self._run_ready()
                group.move(bank, placed)
        except RefusalError as refusal:
            group.refuse(refusal.with_traceback(None), placed)
            group.skip(placed)
            self._measure(group, placed, stacked=True)
            return
        if self._ready:
            other, before = self._ready[-1]
            if other.bank is not bank or signature(before.frame) != signature(placed.frame):
                self._run_ready()
        placed.segment["gap"] = group.take_gap(placed)
        self._ready.append((group, placed))
        group.steady = None if group.queue else bank

    def _find(self, frame: Frame, measured: float) -> Bank | RefusalError:
        try:
            return self._banks.find(frame, measured)
        except Exception as error:
            log.exception("stage %r can't start on %r", self.name, frame.stream)
            return RefusalError("error", f"the task failed to start: {error!r}")

    def _run_ready(self) -> None:
        if not self._ready:
            return
        (groups, pieces), self._ready = zip(*self._ready, strict=True), []
        failed = self._run(groups[0].bank, rebatched(pieces), groups, pieces)
        for index, (group, placed) in enumerate(zip(groups, pieces, strict=True)):
            if len(placed.members) < len(group.members) and index not in failed:
                for member in set(range(len(group.members))) - set(placed.members):
                    group.count(member, "passed_over", len(placed.frame))

    def _run(
        self, bank: Bank, batch: Batch, groups: Sequence[Group], pieces: Sequence[Placed] = ()
    ) -> list[int]:
        """Run the task and the alarms. Gives the segments on which the task raised."""
        failed: list[int] = []

        def fail(index: int) -> None:
            failed.append(index)
            group = groups[index]
            group.failure = sys.exception()
            log.exception("stage %r failed on %r, which starts afresh", *group.key)
            group.count_reset()
            for member in pieces[index].members if pieces else (0,):
                group.count(member, "dropped_error", int(batch.segments["count"][index]))

        batch.segments["slot"] = [group.slot for group in groups]
        rows = bank.run(batch, fail)
        rows.streams = [group.name for group in groups]
        if not rows.segments["count"].all():
            kept = np.flatnonzero(rows.segments["count"]).tolist()
            rows, groups = rows.select(kept), [groups[index] for index in kept]
        if groups:
            self._results.batches.append(rows)
            if self.alarms:
                rows.segments["slot"] = [group.alarm_slot for group in groups]
            for alarm in self.alarms:
                alarm.judge(rows, bank.nodes, self._results)
            if type(self.task).events is not Task.events:
                self._publish_events(rows, groups)
        return failed

    def _publish_events(self, rows: Batch, groups: Sequence[Group]) -> None:
        try:
            for index, frame in self.task.events(rows.in_full()):
                frame.stream, frame.is_event = f"{rows.streams[index]}/events", True
                origin, cause = rows.segments["origin"][index], len(self._results.batches) - 1
                event = Event(int(origin), groups[index].key, None, frame, (cause, index))
                self._results.events.append(event)
        except Exception:
            log.exception("stage %r failed to find its events", self.name)

    def _measure(
        self, group: Group, placed: Placed, *, follows: bool = False, stacked: bool = False
    ) -> None:
        """Let alarms see the measured values in a frame that the task does not take, or not yet."""
        if not any(alarm.evidence.measured for alarm in self.alarms):
            return
        self._run_ready()
        if isinstance(group.queue, Aligner) and not stacked:
            placed = group.queue.alone(placed.members[0], placed)
        frame = placed.frame
        bank = self._find(frame, float(placed.segment["measured"]))
        if isinstance(bank, RefusalError):  # At 1 Hz, each sample counts as it is.
            bank = self._find(frame := dataclasses.replace(frame, dt=1.0), 0.0)
        if isinstance(bank, RefusalError):
            return
        rows = group.bypass.run(bank, placed.but(frame), follows=follows)
        rows.segments["slot"] = group.alarm_slot
        for alarm in self.alarms if len(rows.t) else ():
            if alarm.evidence.measured:
                alarm.judge(rows, bank.nodes, self._results, bypassed=True)


def _waiting_in(group: Group) -> list[Placed]:
    return [*group.unrated.waiting(), *(group.queue.waiting() if group.queue else ())]


def _by_signature(arrivals: list[Arrival]) -> Iterable[list[Arrival]]:
    """Lists of frames of one kind. Taken in turn, they keep each stream's frames in order."""
    kinds = [signature(arrival.frame) for arrival in arrivals]
    if kinds and kinds.count(kinds[0]) == len(kinds):
        return [arrivals]
    lists: list[list[Arrival]] = []
    latest: dict[Signature, int] = {}
    reached: dict[str, int] = {}
    for kind, arrival in zip(kinds, arrivals, strict=True):
        if latest.get(kind, -1) < reached.get(arrival.frame.stream, 0):
            latest[kind] = len(lists)
            lists.append([])
        reached[arrival.frame.stream] = latest[kind]
        lists[latest[kind]].append(arrival)
    return lists
