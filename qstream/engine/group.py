"""One stage on one stream or ring: its places in the stage's tables, and all that is saved."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from qstream.alarms.state import NO_SAMPLES, REASONS, RESTARTED
from qstream.core.arrays import Array
from qstream.core.errors import TASK_FAILURES, RefusalError, StateMismatchError
from qstream.core.frame import Frame
from qstream.core.settings import Limits
from qstream.engine import counters
from qstream.engine.alarms import Alarm
from qstream.engine.aligner import Aligner
from qstream.engine.bank import Bank, Banks, signature
from qstream.engine.join import Join
from qstream.engine.measure import Measurer
from qstream.engine.members import Members
from qstream.engine.results import Results
from qstream.engine.snapshot import Key, Snapshot
from qstream.engine.waiting import OrderedFrame, RateBuffer
from qstream.toolkit.counters import NODE_COUNTERS
from qstream.toolkit.outputs import Gauge, checked
from qstream.toolkit.task import RESTART, Stream, Task

log = logging.getLogger(__name__)

FRAMES_TO_RESHAPE = 3
_LONGEST_OVERLAP = 256
"""A live feed that begins more samples than this before its history ends has another clock."""


class Tables(NamedTuple):
    """What the groups of one stage share."""

    name: str
    task: Task
    limits: Limits
    members: Members
    groups: Mapping[int, "Group"]
    """By the slots of their members."""
    banks: Banks
    measurer: Measurer | None
    alarms: list[Alarm]


class Group:
    def __init__(self, key: Key, tables: Tables) -> None:
        self.key, self.task, self._tables = key, tables.task, tables
        self.name = f"{key.stage}/{key.group}"
        """That of its results."""
        self.streams = self.task.ring or (key.group,)
        self.members = [tables.members.add() for _ in self.streams]
        # All of a stage's alarms add and remove the same groups, and so give the same slot.
        self.alarm_slot = max((each.add(key, self._last_seen) for each in tables.alarms), default=0)
        tables.members.admissions["alarm_slot"][self.members] = self.alarm_slot
        self.bank: Bank | None = None
        self.slot = 0
        self.truth: dict[str, Array] = {}
        self.slow_gauges: list[Gauge] = []
        self.refusal: RefusalError | None = None
        """Why the last refused frame was refused."""
        self.failure: BaseException | None = None

        self.unrated = RateBuffer(self.count)
        self.queue: Aligner | Join | None = None

        self._nodes: Array = np.zeros(len(self.streams), NODE_COUNTERS)
        """The nodes' counters, while it has no bank."""
        self._learned: dict[str, Any] | None = None
        """What a snapshot had of the task, until a frame gives the layout to load it into."""
        self.removed_alarms: dict[str, Any] = {}
        """Kept so that one that is put back goes on with its event numbers."""
        self._frames = ""
        self._shapes: dict[str, list[int]] = {}
        """Of the input fields that it came to its bank with."""
        self._pending_layout: tuple[str, int] = ("", 0)
        self._gap = 0

    def close(self) -> None:
        tables = self._tables
        for slot in self.members:
            tables.members.remove(slot)
        for alarm in tables.alarms:
            alarm.remove(self.alarm_slot)
        if tables.measurer:
            tables.measurer.close(self.key)
        if self.bank:
            tables.banks.release(self.bank, self.slot)

    @property
    def unsaved(self) -> bool:
        return bool(self._tables.members.orders[self.members[0]]["unsaved"]) or (
            len(self.members) > 1
            and bool(self._tables.members.orders["unsaved"][self.members].any())
        )

    @unsaved.setter
    def unsaved(self, changed: bool) -> None:
        self._tables.members.orders["unsaved"][self.members] = changed

    def count(self, member: int, name: str, samples: int) -> None:
        self._tables.members.counters[self.members[member]][name] += samples

    def pass_over(self, present: Sequence[int], rows: int) -> None:
        """Count rounds of a ring that went without its other nodes."""
        for node in set(range(len(self.members))).difference(present):
            self.count(node, "passed_over", rows)

    def refuse(self, refusal: RefusalError, nodes: Sequence[int], rows: int) -> None:
        """Count a frame that the task can't use."""
        self.refusal = refusal
        reason = refusal.reason if refusal.reason in counters.REFUSALS else "field"
        for node in nodes:
            self.count(node, f"dropped_{reason}", rows)
        for alarm in self._tables.alarms:
            alarm.note_refusal(self.alarm_slot)
        log.warning("stage %r refused a frame of %r: %s", *self.key, refusal)

    def settle(self, kind: int, segment: Any) -> None:
        """Let segments like this one go straight to its bank."""
        assert self.bank
        like = kind, segment["dt"], segment["dt_settled"], self.bank.most_rows
        record = id(self.bank), self.slot, *like, self.alarm_slot
        self._tables.members.admissions[self.members[0]] = record

    def unsettle(self) -> None:
        self._tables.members.admissions["bank"][self.members[0]] = 0

    def start_from(self, history: dict[str, Any] | None, ordered: OrderedFrame) -> OrderedFrame:
        """Take what was learned from recordings, unless it has learned more. Gives the part of its
        first live frame that is new, after the gap since they end."""
        self._learned = self._learned or history
        if "until" not in (self._learned or ()):
            return ordered
        t, dt = ordered.frame.times(), ordered.frame.dt or float(ordered.segment["dt_estimate"])
        until = (self._learned or {})["until"]
        steps = (t[0] - until) / dt if until and dt else 1 if until else math.inf
        if not -_LONGEST_OVERLAP < steps < RESTART:
            return ordered.replace(ordered.frame, gap=RESTART)
        known = int(np.searchsorted(t, until + dt / 2, side="right"))
        for member in ordered.nodes:
            self.count(member, "dropped_repeat", known)
        return ordered.replace(ordered.frame.cut(known), gap=max(round(steps) - 1, 0))

    def completed(self, ordered: OrderedFrame) -> OrderedFrame:
        """The frame, with NaN for any field that comes and goes, such as an hourly gust."""
        rows, fields = len(ordered.frame), ordered.frame.fields
        absent = {name: np.full((rows, *shape), np.nan) for name, shape in self._shapes.items()}
        return ordered.with_fields(absent | fields)

    def skip(self, ordered: OrderedFrame) -> None:
        """To the task, a frame that was refused becomes a gap."""
        self._gap = min(self._gap + int(ordered.segment["gap"]) + len(ordered.frame), RESTART)

    def take_gap(self, ordered: OrderedFrame) -> int:
        """The samples that the task has not seen before these."""
        gap, self._gap = min(self._gap + int(ordered.segment["gap"]), RESTART), 0
        self.truth = {} if gap == RESTART else self.truth
        self._pending_layout = ("", 0)
        return gap

    def move(self, bank: Bank, ordered: OrderedFrame) -> None:
        """Go on in another bank with what can be kept, or refuse the frame that asks for it."""
        if len(self.streams) > 1 and bank.nodes != len(self.streams):
            raise RefusalError("shape", f"these fields give {bank.nodes} nodes, not one a stream")
        learned, slot = self._save_learned(), bank.slots.add()
        try:
            if learned is not None:
                self._load_learned(bank.stream(slot, {}), learned)
        except TASK_FAILURES as cause:
            bank.slots.reset(slot)
            if not self._may_start_afresh(
                bank, ordered.frame, learned or {}, ordered.segment["gap"]
            ):
                bank.slots.remove(slot)
                raise RefusalError(
                    "shape", "its shape or rate differs from the frames before"
                ) from None
            log.warning("stage %r starts afresh on %r: %s", *self.key, cause)
            self.count_reset()
            self._gap = 0
        nodes = self.nodes.copy()
        if self.bank is not None:
            self._tables.banks.release(self.bank, self.slot)
        self.bank, self.slot, self._learned, self.slow_gauges = bank, slot, None, []
        self._frames, fields = repr(signature(ordered.frame)), ordered.frame.fields
        self._shapes = {n: list(fields[n].shape[1:]) for n in self.task.input_fields if n in fields}
        if len(nodes) == bank.nodes:
            bank.counters(slot)[:] = nodes
        else:  # Each node's counts start again, and the stream's must balance with them.
            self.count(0, "received", -int(nodes["given"][0]))

    def _may_start_afresh(
        self, bank: Bank, frame: Frame, learned: dict[str, Any], gap: int
    ) -> bool:
        """One odd frame must not cost what was learned, nor a real change lock the stream out."""
        edited = self.bank is None and learned.get("frames") == repr(signature(frame))
        before, frames = self._pending_layout
        self._pending_layout = (repr(bank.layout), 1 + frames * (before == repr(bank.layout)))
        return edited or self._pending_layout[1] >= FRAMES_TO_RESHAPE or self._gap + gap >= RESTART

    def _save_learned(self) -> dict[str, Any] | None:
        if (stream := self.stream()) is None:
            return self._learned
        task = self.task
        return {
            "task": task.task,
            "fields": list(task.input_fields),
            "frames": self._frames,
            "shapes": self._shapes,
            "meaning": task.meaning(stream.layout),
            "state": task.save(stream),
        }

    def _load_learned(self, stream: Stream, learned: dict[str, Any]) -> None:
        task = self.task
        before, now = set(learned.get("fields", ())), set(task.input_fields)
        if learned["task"] != task.task or not (before <= now or now <= before):
            raise StateMismatchError("its task or input has changed")
        task.load(stream, learned["state"], learned["meaning"])

    def count_reset(self) -> None:
        for member in range(len(self.members)):
            self.count(member, "events_reset", 1)

    @property
    def nodes(self) -> Array:
        """A record of `NODE_COUNTERS` for each."""
        return self._nodes if self.bank is None else self.bank.counters(self.slot)

    def stream(self) -> Stream | None:
        """Its state, once it has run."""
        return None if self.bank is None else self.bank.stream(self.slot, self.truth)

    def reports(self) -> Iterator[counters.Report]:
        """The counts of each node, in order."""
        records = map(self._tables.members.counters.__getitem__, self.members)
        return counters.reports(
            self.key.stage, dict(zip(self.streams, records, strict=True)), self.nodes
        )

    def alarms(self) -> dict[str, dict[str, Any]]:
        """The record of each alarm, by name."""
        return {alarm.name: alarm.state(self.alarm_slot) for alarm in self._tables.alarms}

    def gauges(self) -> list[Gauge]:
        if self.bank is None:
            return []
        own = checked(self.task.read_gauges(self.bank.stream(self.slot, self.truth)))
        return [*self.bank.gauges(self.slot), *own, *self.slow_gauges]

    def refresh_slow_gauges(self) -> None:
        if (stream := self.stream()) is not None:
            self.slow_gauges = checked(self.task.read_slow_gauges(stream))

    def _last_seen(self) -> float:
        return float(self._tables.members.counters["last_seen"][self.members].max())

    def silence(self, now: float) -> Iterator[tuple[float, float]]:
        """For each of its streams: the seconds since a frame came, and the usual interval."""
        for slot in self.members:
            record = self._tables.members.counters[slot]
            yield now - record["last_seen"], record["interval"]

    def is_silent(self, now: float) -> bool:
        return all(age > counters.silent_after(usual) for age, usual in self.silence(now))

    @property
    def received(self) -> int:
        return int(self._tables.members.counters["received"][self.members].sum())

    @property
    def is_unheard(self) -> bool:
        """Whether it is open only so that its alarms can say that no sample has come."""
        return not self.received and self._reasons() == {NO_SAMPLES}

    def is_idle(self, now: float) -> bool:
        """Whether it may be evicted: not between a slow sensor's samples, nor before its alarms
        have found it silent."""
        idle = self._tables.limits.idle
        if not all(age > max(idle, 10 * usual) for age, usual in self.silence(now)):
            return False
        return not (self._reasons() & {"", RESTARTED} or self.is_unheard)

    def _reasons(self) -> set[str]:
        """Why its alarms are unknown. One that is known has an empty reason."""
        return {REASONS[alarm["reason"]] for alarm in self.alarms().values()}

    def snapshot(self) -> Snapshot:
        tables, nodes = self._tables, self.nodes
        alarms = {alarm.name: alarm.save(self.alarm_slot) for alarm in tables.alarms}
        return {
            "key": list(self.key),
            "members": dict(zip(self.streams, map(tables.members.save, self.members), strict=True)),
            "nodes": {name: nodes[name] for name in NODE_COUNTERS.names or ()},
            "gap": self._gap,
            "learned": self._save_learned(),
            "alarms": self.removed_alarms | alarms,
            "queue": None if self.queue is None else self.queue.save(),
            "measure": tables.measurer and tables.measurer.save(self.key),
            "pending_layout": self._pending_layout,
            "unrated": self.unrated.save(),
        }

    def restore_alarms(self, saved: Snapshot, now: float | None, results: Results) -> None:
        self.removed_alarms = dict(saved.get("alarms", {}))
        for alarm in self._tables.alarms:
            if state := self.removed_alarms.pop(alarm.name, None):
                alarm.load(self.alarm_slot, state, now, results)

    def restore(self, saved: Snapshot, now: float | None) -> None:
        """Go on from a snapshot. Without `now`, exactly as it was; with it, after a pause."""
        self._learned, self._gap = saved.get("learned"), saved.get("gap", 0)
        if now is None:
            if self._tables.measurer:
                self._tables.measurer.load(self.key, saved.get("measure"))
            self._pending_layout = tuple(saved.get("pending_layout", ("", 0)))
        self._shapes = (self._learned or {}).get("shapes", {})
        if list(saved.get("members", ())) != list(self.streams):  # The ring has been edited.
            self._gap = RESTART * bool(self._learned)
            return
        self._nodes = np.zeros(len(saved["nodes"]["given"]), NODE_COUNTERS)
        for name, values in saved["nodes"].items():
            self._nodes[name] = values
        queued = []
        for member, (slot, each) in enumerate(
            zip(self.members, saved["members"].values(), strict=True)
        ):
            self._tables.members.load(slot, each)
            queued.append(each["counters"].get("queued", 0))
            self.count(member, "queued", -queued[-1])
        if isinstance(self.queue, Aligner) and saved.get("queue"):
            self.queue.load(saved["queue"], now)
        elif isinstance(self.queue, Join) and saved.get("queue"):
            self.queue.load(saved["queue"], now, self.members[0])
        if saved.get("unrated"):
            self.unrated.load(saved["unrated"], now)
        for member, report in enumerate(list(self.reports())[: len(queued)]):
            if unqueued := queued[member] - report.queued:  # The stage has no such queue any more.
                self.count(member, "dropped_late", unqueued)
