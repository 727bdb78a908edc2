"""A threshold on any field of any stage's results, with hysteresis and a hold time."""

import math
from typing import Literal, Self, TypeAlias

import numpy as np
from pydantic import Field, model_validator

from qstream.arrays import Array, Floats, State
from qstream.compiler import compiled, kernel
from qstream.frame import Frame
from qstream.settings import Seconds, Section
from qstream.stages.counters import Flag

Status: TypeAlias = Literal["raised", "cleared", "unknown"]
RAISED, CLEARED, UNKNOWN = 1, 0, -1
STATUS: dict[int, Status] = {RAISED: "raised", CLEARED: "cleared", UNKNOWN: "unknown"}
"""The meaning of an event's `state`."""

# Unless told otherwise, an alarm is stale after this many of the stream's intervals, or seconds.
_STALE_INTERVALS, _STALE_SECONDS = 3.0, 30.0
_WARMING_UP = int(Flag.WARMING_UP)

# The entries of the rule, in which "below" is "above" for the negated field.
_SIGN, _RAISE_AT, _CLEAR_AT, _RAISE_HOLD, _CLEAR_HOLD, _STALE = range(6)
# The entries of the memory. The latch is the last known state; the first four are sample times.
_CROSSED, _LAST_USABLE, _LAST_ROW, _INTERVAL, _HEARD, _PAUSE, _STATE, _LATCH, _EVENTS = range(9)


class AlarmSettings(Section):
    """A `[stages.STAGE.alarms.NAME]` table."""

    field: str
    component: int | None = Field(default=None, ge=0)
    """Which of a field's values to watch, from 0; otherwise the worst of them."""
    above: float | None = None
    below: float | None = None
    clear: float | None = None
    """The level at which a raised alarm clears; otherwise the threshold."""
    hold: Seconds = 0.0
    """How long the threshold must stay crossed before the alarm is raised."""
    clear_hold: Seconds | None = None
    """The same for clearing; otherwise `hold`."""
    stale: Seconds | None = Field(default=None, gt=0)
    """The time without a usable result after which the state is unknown."""

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        if (self.above is None) == (self.below is None):
            raise ValueError("an alarm needs either 'above' or 'below'")
        if self.clear is not None and self.sign * (self.clear - self.threshold) > 0:
            side = "at most 'above'" if self.below is None else "at least 'below'"
            raise ValueError(f"'clear' must be {side} ({self.threshold:g}), got {self.clear:g}")
        return self

    @property
    def sign(self) -> float:
        return 1.0 if self.below is None else -1.0

    @property
    def threshold(self) -> float:
        return next(level for level in (self.above, self.below) if level is not None)


class Alarm:
    """One alarm on one group. Its events have the fields `state` and `value`."""

    def __init__(self, settings: AlarmSettings) -> None:
        self.settings = settings
        sign, threshold, hold = settings.sign, settings.threshold, settings.hold
        clear = threshold if settings.clear is None else settings.clear
        clear_hold = hold if settings.clear_hold is None else settings.clear_hold
        stale = settings.stale or 0.0
        self._rule = np.array([sign, sign * threshold, sign * clear, hold, clear_hold, stale])
        self._memory = np.zeros(_EVENTS + 1)
        self._memory[[_CROSSED, _LAST_USABLE, _LAST_ROW, _HEARD]] = np.nan
        self._memory[_STATE] = UNKNOWN

    @property
    def state(self) -> State:
        return {"memory": self._memory}

    @property
    def status(self) -> Status:
        return STATUS[int(self._memory[_STATE])]

    def update(self, result: Frame, now: float) -> Frame | None:
        """Judge each row at its own time, and give a row for each change of state."""
        values = result.fields.get(self.settings.field)
        if values is None or not len(values):
            return None
        flags = result.fields["flag"].reshape(len(values), -1).astype(np.int64, copy=False)
        events = np.empty((2 * len(values), 3))
        watched = self._watched(values, nodes=flags.shape[1])
        count = _judge(self._rule, self._memory, watched, flags, result.times(), now, events)
        return self._publish(events[:count]) if count else None

    def expire(self, now: float) -> Frame | None:
        """Become unknown if no usable result has come for too long by the driver's clock."""
        memory = self._memory
        # A logger that sends every ten minutes is not stale in between, whatever its sample rate.
        silence = _patience(self._rule, max(memory[_INTERVAL], memory[_PAUSE]))
        if memory[_STATE] == UNKNOWN or now - memory[_HEARD] <= silence:
            return None
        memory[_STATE], memory[_CROSSED] = UNKNOWN, np.nan
        since = memory[_LAST_USABLE] + _patience(self._rule, memory[_INTERVAL])
        return self._publish(np.array([[since, UNKNOWN, np.nan]]))

    def _watched(self, values: Array, nodes: int) -> Floats:
        """The field as real numbers, shaped (n, nodes, components)."""
        real = np.abs(values) if values.dtype.kind == "c" else values
        real = real.reshape(len(real), nodes if real[0].size % nodes == 0 else 1, -1)
        if (component := self.settings.component) is not None:
            real = real[:, :, component : component + 1]
        return np.ascontiguousarray(real, dtype=np.float64)

    def _publish(self, events: Floats) -> Frame:
        seq = int(self._memory[_EVENTS])
        self._memory[_EVENTS] += len(events)
        times, states, values = events.T.copy()
        return Frame(
            "", {"state": states.astype(np.int64), "value": values}, seq, times, is_event=True
        )


@kernel
def _judge(
    rule: Floats,
    memory: Floats,
    values: Floats,
    flags: Array,
    times: Floats,
    now: float,
    events: Floats,
) -> int:
    """Fill `events` with (time, state, value) for each change, and return how many there are."""
    count = 0
    for row, t in enumerate(times):
        deadline = memory[_LAST_USABLE] + _patience(rule, memory[_INTERVAL])
        if t > deadline:
            memory[_CROSSED] = np.nan
            count = _change(memory, events, count, deadline, UNKNOWN, np.nan)
        memory[_INTERVAL] = _longest(memory[_INTERVAL], t - memory[_LAST_ROW])
        memory[_LAST_ROW] = t

        value, warming_up = _worst(values[row], flags[row], rule[_SIGN])
        if value == -np.inf:
            if warming_up:
                memory[_CROSSED] = np.nan
                count = _change(memory, events, count, t, UNKNOWN, np.nan)
            continue
        memory[_LAST_USABLE] = t
        if now != memory[_HEARD]:
            memory[_PAUSE] = _longest(memory[_PAUSE], now - memory[_HEARD])
            memory[_HEARD] = now

        raised = memory[_LATCH] == RAISED
        if value <= rule[_CLEAR_AT] if raised else value > rule[_RAISE_AT]:
            if not memory[_CROSSED] <= t:
                memory[_CROSSED] = t
            # Unix times are good to a quarter of a microsecond.
            if t - memory[_CROSSED] + 1e-6 < rule[_CLEAR_HOLD if raised else _RAISE_HOLD]:
                continue
            memory[_LATCH] = CLEARED if raised else RAISED
        memory[_CROSSED] = np.nan
        count = _change(memory, events, count, t, int(memory[_LATCH]), rule[_SIGN] * value)
    return count


@compiled
def _worst(values: Floats, flags: Array, sign: float) -> tuple[float, bool]:
    """The highest signed value of the unflagged nodes, and whether any node is warming up."""
    worst, warming_up = -np.inf, False
    for node, flag in enumerate(flags):
        warming_up |= flag & _WARMING_UP != 0
        for value in values[min(node, len(values) - 1)]:
            if flag == 0 and math.isfinite(value):
                worst = max(worst, sign * value)
    return worst, warming_up


@compiled
def _change(memory: Floats, events: Floats, count: int, t: float, state: int, value: float) -> int:
    if memory[_STATE] == state:
        return count
    memory[_STATE] = state
    events[count, 0], events[count, 1], events[count, 2] = t, state, value
    return count + 1


@compiled
def _longest(interval: float, latest: float) -> float:
    """The longest recent interval, so that one outage is soon forgotten."""
    return latest if latest > 0.9 * interval else 0.9 * interval


@compiled
def _patience(rule: Floats, interval: float) -> float:
    return float(rule[_STALE] or max(_STALE_SECONDS, _STALE_INTERVALS * interval))
