"""A stage's alarms on all of its streams. `cleared` is a claim that needs fresh evidence."""

import itertools
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qstream.alarms.frames import as_frame
from qstream.alarms.state import (
    CHANGED,
    CLEARED,
    REASONS,
    REMOVED,
    RESTARTED,
    SILENT,
    STALE_SECONDS,
    UNKNOWN,
    UNUSABLE,
    AlarmName,
    AlarmState,
)
from qstream.core.arrays import Floats
from qstream.core.batch import Batch
from qstream.engine import judge
from qstream.engine.counters import as_dict, from_dict
from qstream.engine.judge import ALARM, CHANGE, RULE
from qstream.engine.results import Event, Results
from qstream.engine.slots import Slots
from qstream.engine.snapshot import AlarmEvent, Key
from qstream.toolkit.task import Task, alarms_of

log = logging.getLogger(__name__)

LONGEST_SILENCE = 60.0
"""A state is repeated this often, or three times before it would expire."""
_REPEATS_AT_ONCE = 200
"""Besides those that would otherwise expire."""
_RESTARTED = REASONS.index(RESTARTED)


class Alarm:
    """One alarm of a stage, with a slot for each stream or ring."""

    def __init__(self, name: str, task: Task) -> None:
        self.name, settings = name, task.alarms[name]
        self.settings, self.evidence = settings, alarms_of(task)[name]
        sign, component, hold = settings.sign, settings.component, settings.hold
        levels = sign * self.evidence.threshold, sign * self.evidence.clear
        times = hold, self.evidence.clear_hold, settings.stale or 0.0, self.evidence.longest_outage
        choice = self.evidence.unusable, -1 if component is None else component
        self._rule = np.array([(sign, *levels, *times, *choice)], RULE)
        self._watches = [self.evidence.field, component, sign]

        first = np.zeros((), ALARM)
        first["in_use"], first["state"], first["reason"] = 1, UNKNOWN, judge.NO_SAMPLES
        for name in ("value", "changed", "last_time", "held", "bypass_held", "bypass_time"):
            first[name] = np.nan
        first["newest"] = first["bypass_raised"] = np.nan
        first["announced"], first["measured"] = -np.inf, -1
        self._slots = Slots(first)
        self._keys: dict[int, Key] = {}
        self._last_seen: dict[int, Callable[[], float]] = {}
        self._warned = False

    def add(self, key: Key, last_seen: Callable[[], float]) -> int:
        """`last_seen` gives the arrival of the stream's newest frame, whether usable or not."""
        self._keys[slot := self._slots.add()], self._last_seen[slot] = key, last_seen
        return slot

    def remove(self, slot: int) -> None:
        del self._keys[slot], self._last_seen[slot]
        self._slots.arrays[slot]["in_use"] = 0
        self._slots.remove(slot)

    def state(self, slot: int) -> dict[str, Any]:
        """The fields of its record."""
        return as_dict(self._slots.arrays[slot])

    def note_refusal(self, slot: int) -> None:
        alarm = self._slots.arrays[slot]
        if alarm["reason"] == judge.NO_SAMPLES:
            alarm["reason"] = judge.UNUSABLE

    def judge(self, rows: Batch, nodes: int, results: Results, *, bypassed: bool = False) -> None:
        """Take results whose slots are ours. Unless they `bypassed` it, they are the last batch."""
        field, measured = self.evidence.judged, self.evidence.measured
        if bypassed and self.evidence.measured_alike:
            field = measured  # The rows may lack the field, by whose shape a component is chosen.
        values, flag = _as_floats(rows, field, nodes), rows.fields["flag"].reshape(len(rows.t), -1)
        if not (bypassed or self._warned):
            self._warn_if_absent(rows, values.shape[2])
        changes = np.empty(2 * len(flag), CHANGE)
        columns = rows.t, values, _as_floats(rows, measured, nodes), flag
        records = self._slots.arrays
        count = judge.judge(self._rule, records, rows.segments, *columns, bypassed, changes)
        first = 0
        for index, each in itertools.groupby(changes["segment"][:count].tolist()):
            segment, first, start = rows.segments[index], first + len(list(each)), first
            cause = None if bypassed else (len(results.batches) - 1, index)
            event = self._event(segment["slot"], changes[start:first].tolist(), repeat=False)
            results.events.append(event._replace(origin=int(segment["origin"]), cause=cause))

    def _warn_if_absent(self, rows: Batch, each: int) -> None:
        component = self.settings.component
        if each <= (component or 0):
            self._warned = True
            lack = f"has no component {component}" if each else "is not in the results"
            message = "the alarm %r can't clear on %r, since %r %s"
            log.error(message, self.name, rows.streams[0], self._watches[0], lack)

    def tick(self, now: float, results: Results) -> None:
        """Let stale evidence expire by the driver's clock, and repeat the states that are due."""
        alarms = self._slots.arrays
        stale = judge.stale_after(self._rule[0], alarms["interval"])
        stale = np.broadcast_to(stale, len(alarms))
        self._expire(now, stale, results)
        self._repeat_due(now, stale, results)

    def _expire(self, now: float, stale: Floats, results: Results) -> None:
        alarms = self._slots.arrays
        awaited = (alarms["state"] != UNKNOWN) | (alarms["reason"] == _RESTARTED)
        expired = (alarms["in_use"] != 0) & awaited & (now > alarms["received_at"] + stale)
        for slot in np.flatnonzero(expired).tolist():
            alarm = alarms[slot]
            silent = not 0 <= now - self._last_seen[slot]() < (now - alarm["received_at"]) / 2
            since = alarm["last_time"] - alarm["evidence_age"] + stale[slot]
            self.withdraw(slot, SILENT if silent else UNUSABLE, now, results, since)

    def _repeat_due(self, now: float, stale: Floats, results: Results) -> None:
        alarms = self._slots.arrays
        used, age = alarms["in_use"] != 0, now - alarms["announced"]
        renewed = alarms["expires"] < np.minimum(now + 1, alarms["received_at"] + stale)
        urgent = used & (alarms["state"] != UNKNOWN) & renewed & (age > 0)
        due = used & ~urgent & (age >= np.minimum(stale / 3, LONGEST_SILENCE))
        for slot in self._in_order(urgent) + self._in_order(due)[:_REPEATS_AT_ONCE]:
            alarm = alarms[slot]
            # A sensor can also die while its stage warms up, which would then never end.
            if alarm["reason"] == judge.WARMING_UP and now - self._last_seen[slot]() > stale[slot]:
                alarm["reason"] = judge.SILENT
            results.events.append(event := self.repeat(slot, now))
            alarm["announced"], alarm["expires"] = now, event.states[0].expires

    def _in_order(self, chosen: Any) -> list[int]:
        """Slots by their keys, since their numbers differ between a run and its replay."""
        return sorted(np.flatnonzero(chosen).tolist(), key=self._keys.__getitem__)

    def shift_clock(self, step: float) -> None:
        alarms = self._slots.arrays
        for name in judge.ARRIVALS:
            alarms[name] += step
        # The samples' times may come from the same clock, so theirs is no backlog.
        alarms["newest"] = alarms["bypass_raised"] = np.nan
        alarms["announced"] = -np.inf

    def withdraw(
        self, slot: int, reason: str, now: float, results: Results, t: float = math.nan
    ) -> None:
        """Make a state unknown with an event; or, if it was, repeat it with this reason."""
        alarm = self._slots.arrays[slot]
        is_event = alarm["state"] != UNKNOWN
        alarm["state"], alarm["reason"], alarm["announced"] = UNKNOWN, REASONS.index(reason), now
        if is_event:
            alarm["held"] = alarm["bypass_held"] = np.nan
            alarm["changed"] = now if math.isnan(t) else t
            alarm["events"] += 1
        results.events.append(self._present(slot, now, repeat=not is_event))

    def repeat(self, slot: int, now: float) -> Event:
        """The present state, under the number and time of the event that began it."""
        return self._present(slot, now, repeat=True)

    def _present(self, slot: int, now: float, *, repeat: bool) -> Event:
        alarm = self.state(slot)
        t = now if math.isnan(alarm["changed"]) else alarm["changed"]
        value, since = (
            (math.nan, now) if alarm["state"] == UNKNOWN else (alarm["value"], alarm["received_at"])
        )
        stale = float(judge.stale_after(self._rule[0], alarm["interval"]))
        codes = alarm["events"] - 1, alarm["state"], alarm["reason"], alarm["measured"]
        return self._event(slot, [(0, *codes, t, value, since + stale, stale)], repeat=repeat)

    def _event(self, slot: int, changes: Sequence[tuple[Any, ...]], *, repeat: bool) -> Event:
        """`changes` have the fields of `CHANGE`."""
        key = self._keys[slot]
        name = AlarmName(*key, self.name)
        states = (
            AlarmState(
                name=name,
                state=state,
                reason=REASONS[reason],
                number=number,
                t=t,
                value=value,
                measured=None if measured < 0 else bool(measured),
                expires=expires,
                stale=stale,
                repeat=repeat,
                level=self.evidence.level,
            )
            for _, number, state, reason, measured, t, value, expires, stale in changes
        )
        return Event(0, key, self.name, as_frame(*states))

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
            if alarm["state"] != UNKNOWN:
                self.withdraw(slot, CHANGED, now, results)

    def restart(self, slot: int, now: float, boot_time: float, results: Results) -> None:
        """Go on from a state that an earlier daemon saved, without trusting its all-clear.

        The age of its evidence is known only if that came since the machine started, since a
        machine with no clock of its own starts with the time at which it stopped.
        """
        alarm = self._slots.arrays[slot]
        is_timed = boot_time <= alarm["received_at"] <= now
        is_stale = now - alarm["received_at"] > judge.stale_after(self._rule[0], alarm["interval"])
        # Not by its uploads: a fast sensor's backlogs after earlier outages look like those.
        is_slow = judge.STALE_INTERVALS * alarm["row_interval"] > STALE_SECONDS
        if alarm["state"] == UNKNOWN:
            holds = alarm["reason"] != _RESTARTED
        elif alarm["state"] == CLEARED:
            holds = is_slow and is_timed and not is_stale
        else:
            holds = True
        if not is_timed:
            alarm["newest"] = alarm["bypass_raised"] = np.nan
        if is_stale or not (holds and is_timed):
            alarm["received_at"] = now  # The sensor has its `stale` from now.
        if holds:
            results.events.append(self.repeat(slot, now))
        else:
            self.withdraw(slot, RESTARTED, now, results)


def removal(last: AlarmEvent, now: float) -> Event:
    """The end of an alarm that left the configuration while no daemon ran."""
    end = last.as_state().as_unknown(REMOVED, now)._replace(number=last.number + 1, repeat=False)
    return Event(0, Key(last.stage, last.group), last.alarm, as_frame(end))


def _as_floats(rows: Batch, name: str, nodes: int) -> Floats:
    """A column as (rows, nodes or 1, components); a complex one by its size."""
    values = rows.fields.get(name, rows.unpublished.get(name))
    if values is None:
        return np.empty((len(rows.t), 1, 0))
    real = np.abs(values) if values.dtype.kind == "c" else values
    nodes = nodes if real.shape[1:2] == (nodes,) else 1
    return np.ascontiguousarray(real, float).reshape(len(real), nodes, real[0].size // nodes)
