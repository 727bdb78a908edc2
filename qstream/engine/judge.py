"""The compiled half of an alarm: a threshold with hysteresis and hold times, row by row.

"Below" is "above" for the negated values, so that every comparison here is one way.
"""

import math
from typing import Any

import numpy as np

from qstream.alarms import state as states
from qstream.alarms.state import CLEARED, RAISED, STALE_SECONDS, UNKNOWN
from qstream.core.arrays import Array, Floats, Integers
from qstream.core.batch import NO_TIMES
from qstream.core.compiler import compiled, kernel
from qstream.engine.arrivals import BACKLOG, OLD
from qstream.toolkit.counters import Flag
from qstream.toolkit.task import RESTART

STALE_INTERVALS = 3.0
"""Unless told otherwise, evidence lasts for so many of its intervals, or for `STALE_SECONDS`."""
KNOWN = 0
NO_SAMPLES, WARMING_UP, SILENT, UNUSABLE, NO_SIGNAL = (
    states.REASONS.index(reason)
    for reason in (
        states.NO_SAMPLES,
        states.WARMING_UP,
        states.SILENT,
        states.UNUSABLE,
        states.NO_SIGNAL,
    )
)

RULE = np.dtype(
    [(name, np.float64) for name in ("sign", "level", "clear", "hold", "clear_hold", "stale")]
    + [("longest_outage", np.float64), ("unusable", np.int64), ("component", np.int64)]
)
ALARM = np.dtype(
    [
        ("in_use", np.int64),
        ("state", np.int64),
        ("reason", np.int64),
        ("events", np.int64),  # So far, and so the number of the next.
        ("changed", np.float64),  # The time of the last event.
        ("latch", np.int64),  # The last state that was known.
        ("value", np.float64),  # The latest evidence,
        ("measured", np.int64),  # 1 if it is measured, 0 if it is the field's, or else −1;
        ("received_at", np.float64),  # when it arrived,
        ("evidence_age", np.float64),  # and the stream's own time since then.
        ("last_time", np.float64),
        ("newest", np.float64),  # The latest stamp on any evidence,
        ("newest_received_at", np.float64),  # and when that arrived.
        ("row_interval", np.float64),  # How far apart the rows with evidence are,
        ("interval", np.float64),  # and how often they are due, if they come in batches.
        # A field that only some rows have: the rows without it, between the last two with it, and
        # between any two if that has been regular.
        ("rows_without", np.int64),
        ("rows_between", np.int64),
        ("rows_apart", np.int64),
        # A crossing: how long it has lasted (NaN if there is none), and when it first arrived.
        ("held", np.float64),
        ("crossed", np.float64),
        ("by_field", np.int64),  # Whether it rests on more than measured values.
        # The same for measured values that bypassed the task, and the last of those.
        ("bypass_held", np.float64),
        ("bypass_crossed", np.float64),
        ("bypass_time", np.float64),
        ("bypass_raised", np.float64),  # The time of the last that raised it, and its arrival.
        ("bypass_received_at", np.float64),
        # The last announcement, and when it said that the state expires.
        ("announced", np.float64),
        ("expires", np.float64),
    ]
)
CHANGE = np.dtype(
    [(name, np.int64) for name in ("segment", "number", "state", "reason", "measured")]
    + [(name, np.float64) for name in ("t", "value", "expires", "stale")]
)
ARRIVALS = (
    "received_at",
    "newest_received_at",
    "crossed",
    "bypass_crossed",
    "bypass_received_at",
    "expires",
)
"""The fields of `ALARM` that go by the driver's clock."""
_WARMING_UP, _NO_SIGNAL = int(Flag.WARMING_UP), int(Flag.NO_SIGNAL)
_CLOCK_SLACK = 1.0
"""By how many seconds a sensor's clock may lag ours before ours ends a hold."""


@kernel
def judge(
    rules: Array,
    alarms: Array,
    segments: Array,
    t: Floats,
    values: Floats,
    measured: Floats,
    flag: Integers,
    bypassed: bool,
    changes: Array,
) -> int:
    """Judge results by one rule, and count the `changes`. Rows that `bypassed` can only raise.

    `values` and `measured` are (rows, nodes, components), and `flag` is (rows, nodes or 1).
    """
    rule, count = rules[0], np.int64(0)
    for index in range(len(segments)):
        segment = segments[index]
        alarm, now = alarms[segment.slot], segment.arrival
        alarm.row_interval = segment.dt_estimate * (alarm.rows_apart + 1)
        alarm.interval = max(alarm.row_interval, segment.upload_interval)
        for row in range(segment.first, segment.first + segment.count):
            gap = segment.gap if row == segment.first else 0
            value, seen, flags, partial = _worst(rule, values[row], measured[row], flag[row])
            if partial and rule.longest_outage < math.inf and not _is_past(rule, alarm, value):
                value = -math.inf
            if segment["flags"] & OLD and not _is_past(rule, alarm, max(value, seen)):
                alarm.held = math.nan  # An old calm says nothing of the present.
                alarm.reason = UNUSABLE if alarm.reason == NO_SAMPLES else alarm.reason
                is_later = max(value, seen) > -math.inf and t[row] > alarm.newest
                if segment["flags"] & BACKLOG and is_later and alarm.state == RAISED:
                    alarm.latch, alarm.reason = CLEARED, UNUSABLE  # That storm is over.
                    _change(rule, alarm, changes[count], index, t[row], UNKNOWN, now)
                    count += 1
                continue
            if _is_outdated(rule, alarm, segment, t[row], gap, max(value, seen)):
                continue
            elapsed = t[row] - (alarm.bypass_time if bypassed else alarm.last_time)
            # Positions are steadier than times, which may stand still or jump.
            step = (gap + 1) * segment.dt if segment.dt and gap < RESTART else elapsed
            step = min(step, elapsed) if gap and elapsed > 0 else step if step > 0 else 0.0
            overdue = 0.0 if bypassed else _overdue(rule, alarm, segment.dt_estimate, step)
            if overdue > 0 and alarm.state != UNKNOWN:
                alarm.reason = UNUSABLE if alarm.rows_without else SILENT
                _change(rule, alarm, changes[count], index, t[row] - overdue, UNKNOWN, now)
                count += 1

            if bypassed:
                state = _bypass(rule, alarm, seen, t[row], step, gap, now)
            else:
                state = _update_state(rule, alarm, value, seen, t[row], step, now)
                if value == -math.inf and state != RAISED and flags & (_WARMING_UP | _NO_SIGNAL):
                    state, alarm.reason = UNKNOWN, NO_SIGNAL if flags & _NO_SIGNAL else WARMING_UP
                elif (
                    value == -math.inf
                    and state != UNKNOWN
                    and alarm.evidence_age > rule.longest_outage
                ):
                    state, alarm.reason = UNKNOWN, NO_SIGNAL if flags & _NO_SIGNAL else UNUSABLE
            if state != alarm.state:
                _change(rule, alarm, changes[count], index, t[row], state, now)
                count += 1
            elif alarm.reason == NO_SAMPLES:
                alarm.reason = UNUSABLE
    return int(count)


@compiled
def _is_past(rule: Any, alarm: Any, worst: float) -> bool:
    return bool(worst > (rule.clear if alarm.latch == RAISED else rule.level))


@compiled
def _is_outdated(rule: Any, alarm: Any, segment: Any, t: float, gap: int, worst: float) -> bool:
    """Whether a row is older than the sample that raised the alarm, as in a logger's backlog.

    A clock that was set back is believed once the newer evidence is stale. A replay has no clock
    to wait for, and believes it at once.
    """
    now = segment.arrival
    age = now - alarm.newest_received_at
    fresh = age <= stale_after(rule, alarm.interval) if now else gap < RESTART
    if fresh and segment.stamps > NO_TIMES and t < alarm.newest - _CLOCK_SLACK:
        return bool(alarm.latch == RAISED and not (worst > rule.clear and alarm.state != RAISED))
    if worst > -math.inf:
        alarm.newest, alarm.newest_received_at = t, now
    return False


@compiled
def _update_state(
    rule: Any, alarm: Any, value: float, seen: float, t: float, step: float, now: float
) -> int:
    """The state after a row, given the field's value and the measured one, or −∞ for none."""
    raised, worst = alarm.latch == RAISED, max(value, seen)
    past = _is_past(rule, alarm, worst)
    alarm.last_time = t
    alarm.held += step
    alarm.rows_without += value == -math.inf
    if value > -math.inf:
        alarm.rows_apart = alarm.rows_without * (alarm.rows_without == alarm.rows_between)
        alarm.rows_between, alarm.rows_without = alarm.rows_without, 0
    if value == -math.inf and not past:  # A measured value alone can't clear.
        if seen > -math.inf and not alarm.by_field:
            alarm.held = math.nan
        return int(alarm.state)
    if raised and not past and t <= alarm.bypass_raised and now <= alarm.bypass_received_at:
        return int(alarm.state)  # It is older than what raised the alarm.
    alarm.value, alarm.measured = rule.sign * worst, seen >= value
    alarm.received_at, alarm.evidence_age = now, 0.0
    if past != raised:
        if math.isnan(alarm.held):
            alarm.held, alarm.crossed = 0.0, now
        alarm.by_field = raised or value > rule.level
        hold = rule.clear_hold if raised else rule.hold
        lagging = now - alarm.crossed >= hold + _CLOCK_SLACK and not (raised and step > 0)
        if alarm.held + 1e-6 < hold and not lagging:  # Unix times are good to 0.25 µs.
            return int(alarm.state)
        alarm.latch = CLEARED if raised else RAISED
    alarm.held = math.nan
    return int(alarm.latch)


@compiled
def _bypass(rule: Any, alarm: Any, seen: float, t: float, step: float, gap: int, now: float) -> int:
    """The state after a measured value that was late, refused, or still waits for its turn."""
    alarm.bypass_time = t
    alarm.bypass_held = math.nan if gap else alarm.bypass_held + step
    if seen > rule.level:
        if math.isnan(alarm.bypass_held):
            alarm.bypass_held, alarm.bypass_crossed = 0.0, now
        lagging = now - alarm.bypass_crossed >= rule.hold + _CLOCK_SLACK
        if alarm.bypass_held + 1e-6 >= rule.hold or lagging:
            alarm.latch, alarm.held = RAISED, math.nan
            alarm.bypass_raised, alarm.bypass_received_at = t, now
            ahead = t - alarm.last_time  # The task's next row will count from its last.
            alarm.value, alarm.measured, alarm.received_at = rule.sign * seen, True, now
            alarm.evidence_age = -ahead if ahead > 0 else 0.0
            return RAISED
    elif seen > -math.inf:
        alarm.bypass_held = math.nan
    return int(alarm.state)


@compiled
def _overdue(rule: Any, alarm: Any, dt: float, step: float) -> float:
    """By how much of the stream's own time the evidence has gone stale, as a replay sees it."""
    alarm.evidence_age += step
    overdue: float = alarm.evidence_age - stale_after(rule, dt * (alarm.rows_apart + 1)) - 1e-6
    if overdue <= 0 or not (dt or rule.stale):
        return 0.0
    # After a jump of the clock, only our own may end a hold.
    alarm.held = math.nan if alarm.latch == RAISED or math.isnan(alarm.held) else -step
    return overdue + 1e-6


@compiled
def stale_after(rule: Any, interval: Any) -> Any:
    """The time without evidence after which a state is unknown, for one interval or an array."""
    return rule["stale"] or np.fmax(STALE_SECONDS, STALE_INTERVALS * interval)


@compiled
def _worst(
    rule: Any, values: Floats, measured: Floats, flag: Integers
) -> tuple[float, float, int, bool]:
    """A row's highest signed value where its flags allow, and its highest measured one, or −∞ for
    none; the flags that kept any value out; and whether any was not finite."""
    value, seen, flags, partial = -math.inf, -math.inf, 0, False
    for node in range(len(values)):
        unusable = flag[min(node, len(flag) - 1)] & rule.unusable
        flags |= unusable
        for k in range(0 if unusable else values.shape[1]):
            if rule.component >= 0 and rule.component != k:
                continue
            if abs(values[node, k]) < math.inf:
                value = max(value, rule.sign * values[node, k])
            else:
                partial = True
    every = rule.component < 0 or measured.shape[1] != values.shape[1]
    for node in range(len(measured)):
        for k in range(measured.shape[1]):
            if abs(measured[node, k]) < math.inf and (every or rule.component == k):
                seen = max(seen, rule.sign * measured[node, k])
    return value, seen, flags, partial


@compiled
def _change(
    rule: Any, alarm: Any, change: Any, segment: int, t: float, state: int, now: float
) -> None:
    alarm.reason = alarm.reason if state == UNKNOWN else KNOWN
    alarm.state, alarm.changed, alarm.announced = state, t, now
    change.stale = stale_after(rule, alarm.interval)
    alarm.expires = (now if state == UNKNOWN else alarm.received_at) + change.stale
    change.segment, change.number, change.t = segment, alarm.events, t
    change.state, change.reason, change.expires = state, alarm.reason, alarm.expires
    change.value = math.nan if state == UNKNOWN else alarm.value
    change.measured = alarm.measured
    alarm.events += 1
