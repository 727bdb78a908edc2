"""A stage's alarms on all of its streams. `cleared` is a claim that needs fresh evidence."""

import itertools
import logging
import math
from typing import Any

import numpy as np

from qstream.arrays import Array, Floats
from qstream.batch import Batch
from qstream.frame import Frame
from qstream.pipeline import judge
from qstream.pipeline.counters import as_dict, from_dict
from qstream.pipeline.judge import ALARM, CHANGE, CLEARED, RAISED, REASONS, RULE, UNKNOWN
from qstream.pipeline.results import Event, Results
from qstream.pipeline.slots import Slots
from qstream.pipeline.snapshot import AlarmEvent, Key
from qstream.stages.task import Task

log = logging.getLogger(__name__)

STATUS = {RAISED: "raised", CLEARED: "cleared", UNKNOWN: "unknown"}
LONGEST_SILENCE = 60.0
"""A state is repeated this often, or three times before it would expire."""
PAST = 0.0
"""When a state expires that was found in a backlog."""
_REPEATS_AT_ONCE = 200
_WORDS: dict[str, tuple[str, ...]] = {"reason": REASONS}


class Alarm:
    """One alarm of a stage, with a slot for each stream or ring."""

    def __init__(self, name: str, task: Task) -> None:
        self.name, settings = name, task.alarms[name]
        self.settings, self.evidence = settings, task.evidence(settings)
        sign, component, hold = settings.sign, settings.component, settings.hold
        level, clear = settings.levels(self.evidence.unit)
        clear_hold = hold if settings.clear_hold is None else settings.clear_hold
        times = hold, clear_hold, settings.stale or 0.0
        choice = self.evidence.unusable, -1 if component is None else component
        self._rule = np.array([(sign, sign * level, sign * clear, *times, *choice)], RULE)
        self._watches = [settings.field or task.alarm_field, component, sign]

        first = np.zeros((), ALARM)
        first["in_use"], first["state"], first["reason"] = 1, UNKNOWN, judge.NO_SAMPLES
        for name in ("value", "changed", "last_time", "held", "bypass_held", "bypass_time"):
            first[name] = np.nan
        first["last_arrival"] = first["newest"] = first["bypass_raised"] = np.nan
        first["announced"] = -np.inf
        self._slots = Slots(first)
        self._keys: dict[int, Key] = {}
        self._warned = False

    def add(self, key: Key) -> int:
        self._keys[slot := self._slots.add()] = key
        return slot

    def remove(self, slot: int) -> None:
        del self._keys[slot]
        self._slots.arrays[slot]["in_use"] = 0
        self._slots.remove(slot)

    def state(self, slot: int) -> dict[str, Any]:
        """The fields of its record."""
        return as_dict(self._slots.arrays[slot])

    def judge(self, rows: Batch, nodes: int, results: Results, *, bypassed: bool = False) -> None:
        """Take results whose slots are ours. Unless they `bypassed` it, they are the last batch."""
        field, _, measured, _ = self.evidence
        values, flag = _as_floats(rows, field, nodes), rows.fields["flag"].reshape(len(rows.t), -1)
        if not (bypassed or self._warned):
            self._warn_if_blind(rows, values.shape[2])
        changes = np.empty(2 * len(flag), CHANGE)
        columns = rows.t, values, _as_floats(rows, measured, nodes), flag
        records = self._slots.arrays
        count = judge.judge(self._rule, records, rows.segments, *columns, bypassed, changes)
        first = 0
        for index, each in itertools.groupby(changes["segment"][:count].tolist()):
            segment, first, start = rows.segments[index], first + len(list(each)), first
            cause = None if bypassed else (len(results.batches) - 1, index)
            key, frame = self._publish(segment["slot"], changes[start:first], repeat=False)
            results.events.append(Event(int(segment["origin"]), key, self.name, frame, cause))

    def _warn_if_blind(self, rows: Batch, each: int) -> None:
        component = self.settings.component
        if each <= (component or 0):
            self._warned = True
            lack = f"has no component {component}" if each else "is not in the results"
            message = "the alarm %r can't clear on %r, since %r %s"
            log.error(message, self.name, rows.streams[0], self._watches[0], lack)

    def tick(self, now: float, results: Results) -> None:
        """Let stale evidence expire by the driver's clock, and repeat the states that are due."""
        alarms, stale = self._slots.arrays, self.settings.stale
        patience = stale or np.maximum(
            judge.STALE_SECONDS, judge.STALE_INTERVALS * alarms["interval"]
        )
        used = alarms["in_use"] != 0
        for name in ("heard", "announced"):  # Our own clock may have been set back.
            alarms[name][used & (alarms[name] > now + 1)] = now
        known, expires = used & (alarms["state"] != UNKNOWN), alarms["heard"] + patience
        for slot in np.flatnonzero(known & (now > expires)).tolist():
            alarm = alarms[slot]
            silent = not now - alarm["last_arrival"] < (now - alarm["heard"]) / 2
            since = alarm["last_time"] - alarm["blind"] + expires[slot] - alarm["heard"]
            self.withdraw(slot, judge.SILENT if silent else judge.UNUSABLE, now, results, since)

        overdue = now - alarms["announced"] >= np.minimum(patience / 3, LONGEST_SILENCE)
        renewed = known & (alarms["expires"] < np.minimum(now + 1, expires))
        due = np.flatnonzero((used & overdue) | (renewed & (now > alarms["announced"]))).tolist()
        for slot in sorted(due, key=self._keys.__getitem__)[:_REPEATS_AT_ONCE]:
            results.events.append(self.repeat(slot, now))
            alarms[slot]["announced"], alarms[slot]["expires"] = now, self._expiry(slot, now)

    def withdraw(
        self, slot: int, reason: int, now: float, results: Results, t: float = math.nan
    ) -> None:
        """Make a state unknown, with an event unless it was."""
        alarm = self._slots.arrays[slot]
        if alarm["state"] != UNKNOWN:
            alarm["state"], alarm["reason"], alarm["announced"] = UNKNOWN, reason, now
            alarm["held"] = alarm["bypass_held"] = np.nan
            alarm["changed"] = now if math.isnan(t) else t
            alarm["events"] += 1
            results.events.append(self._present(slot, now, repeat=False))

    def repeat(self, slot: int, now: float) -> Event:
        """The present state, under the number and time of the event that began it."""
        return self._present(slot, now, repeat=True)

    def _present(self, slot: int, now: float, *, repeat: bool) -> Event:
        alarm = self.state(slot)
        t = now if math.isnan(alarm["changed"]) else alarm["changed"]
        value = math.nan if alarm["state"] == UNKNOWN else alarm["value"]
        row = 0, alarm["events"] - 1, alarm["state"], alarm["reason"], t, value
        rows = np.array([(*row, self._expiry(slot, now))], CHANGE)
        key, frame = self._publish(slot, rows, repeat=repeat)
        return Event(0, key, self.name, frame)

    def _expiry(self, slot: int, now: float) -> float:
        alarm = self._slots.arrays[slot]
        since = now if alarm["state"] == UNKNOWN else float(alarm["heard"])
        return since + judge.patience(self._rule[0], alarm["interval"])

    def _publish(self, slot: int, changes: Array, *, repeat: bool) -> tuple[Key, Frame]:
        return self._keys[slot], _as_frame(self._keys[slot], self.name, changes, repeat=repeat)

    def save(self, slot: int) -> dict[str, Any]:
        return self.state(slot) | {"watches": self._watches}

    def load(self, slot: int, saved: dict[str, Any], now: float | None, results: Results) -> None:
        """Go on, whatever was edited. With `now`, the state is announced again."""
        alarm, rule = self._slots.arrays[slot], self._rule[0]
        from_dict(alarm, saved)
        if now is None:
            return
        alarm["announced"] = -np.inf
        other = list(saved.get("watches", self._watches)) != self._watches
        doubtful = rule["sign"] * alarm["value"] > rule["level"] and math.isnan(alarm["held"])
        if other or (alarm["state"] == CLEARED and doubtful):
            alarm["latch"] = CLEARED
            self.withdraw(slot, judge.CHANGED, now, results)


def removal(last: AlarmEvent, now: float) -> Event:
    """The end of an alarm that left the configuration while no daemon ran."""
    key, expires = Key(last.stage, last.group), now + judge.STALE_SECONDS
    rows = np.array([(0, last.number + 1, UNKNOWN, judge.REMOVED, now, math.nan, expires)], CHANGE)
    return Event(0, key, last.alarm, _as_frame(key, last.alarm, rows, repeat=False))


def _as_frame(key: Key, alarm: str, changes: Array, *, repeat: bool) -> Frame:
    fields = {name: changes[name].copy() for name in ("state", "value", "reason", "expires")}
    fields["repeat"] = np.full(len(changes), int(repeat))
    name, number = f"{key.stage}/{key.group}/alarms/{alarm}", int(changes["number"][0])
    seq, t = number if number >= 0 else None, changes["t"].copy()
    return Frame(name, fields, seq, t, is_event=True, is_alarm=True, words=_WORDS)


def _as_floats(rows: Batch, name: str | None, nodes: int) -> Floats:
    """A column as (rows, nodes or 1, components); a complex one by its size."""
    values = rows.fields.get(name or "", rows.unpublished.get(name or ""))
    if values is None:
        return np.empty((len(rows.t), 1, 0))
    real = np.abs(values) if values.dtype.kind == "c" else values
    nodes = nodes if real.shape[1:2] == (nodes,) else 1
    return np.ascontiguousarray(real, float).reshape(len(real), nodes, real[0].size // nodes)
