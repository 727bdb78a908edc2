"""What a checkpoint holds of one stage on one stream or ring: format 3.

It is a map of plain values and arrays, with no settings. Only "key" is required.

    key       [stage, stream], or [stage, "ring"]
    members   for each stream, by name and in order:
                  order     the fields of `order.ORDER` by name (`run` is a `batch.run_number`)
                  hashes    of its recent samples, indexed by `seq`
                  counters  the fields of `counters.STREAM_COUNTERS` by name
    nodes     an array for each field of `NODE_COUNTERS`
    gap       samples that were refused since the task last ran
    learned   task      its name in the configuration
              fields    the input fields that it was set to read
              frames    the `signature` of the frames that it took, as text
              shapes    those of the input fields in them
              meaning   `Task.meaning`
              state     `Task.save`
              until     only if it is from `history`: the time of the last sample, or None
    alarms    for each, by name: the fields of `judge.ALARM`, and what it `watches`
    queue     the samples that wait for other streams: `Aligner.save` or `Join.save`
    unrated   those that wait for their rate to show: `RateBuffer.save`
    measure, pending_layout   what else a cluster needs, to replay its log exactly

A field that is absent keeps its first value. A task loads what it learned at its next frame, since
that frame gives the layout under the present settings.
"""

from typing import Any, NamedTuple, TypeAlias

from qstream.alarms.state import REASONS, UNKNOWN, AlarmName, AlarmState

Snapshot: TypeAlias = dict[str, Any]
"""Its arrays may be live: encode it before the group takes another frame."""

RING = "ring"
"""The group's name, and so its results', when a stage has a ring of separate streams."""
ANY_STREAM = "(any stream)"
"""Stands for each stream that has no history of its own."""


class Key(NamedTuple):
    stage: str
    group: str


class AlarmEvent(NamedTuple):
    """A change of an alarm's state. `number` counts them from 0, and `reason` is a word."""

    stage: str
    group: str
    alarm: str
    number: int
    t: float
    state: int
    value: float
    reason: str

    @classmethod
    def of(cls, event: AlarmState) -> "AlarmEvent":
        return cls(*event.name, event.number, event.t, event.state, event.value, event.reason)

    def as_state(self) -> AlarmState:
        name = AlarmName(self.stage, self.group, self.alarm)
        return AlarmState(name, self.state, self.reason, self.number, self.t, self.value)


def with_event(saved: Snapshot | None, event: AlarmEvent) -> Snapshot:
    """A snapshot brought up to an event that may have come after it, so that none is renumbered."""
    saved = saved or {"key": [event.stage, event.group]}
    alarm = saved.setdefault("alarms", {}).setdefault(event.alarm, {})
    if event.number >= alarm.get("events", 0):
        alarm |= {"events": event.number + 1, "state": event.state, "changed": event.t}
        alarm |= {"value": event.value, "reason": REASONS.index(event.reason), "held": float("nan")}
        alarm["measured"] = -1
        if event.state != UNKNOWN:
            alarm["latch"] = event.state
    return saved
