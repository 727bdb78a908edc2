"""Which of a partition's alarms were lately other than cleared.

A new owner's notifier can't know what the last one told people. This says whose calm may be news.
"""

import math
from collections.abc import Iterable

from qstream.alarms.frames import AlarmFrame
from qstream.alarms.state import CLEARED, RAISED, REMOVED, AlarmState
from qstream.pipeline.results import Event

_KEPT_SECONDS = 86400.0


class Disturbances:
    def __init__(self, saved: dict[str, float] | None = None) -> None:
        self._ends = saved or {}
        """By topic, on the log's clock. One that goes on has no end."""

    def mark(self, events: Iterable[Event], now: float, *, after_outage: bool) -> None:
        """Follow the alarms' states, and set `disturbed_until` in each.

        What went stale in an outage of the whole cluster is told as a count, and so is left out.
        """
        for frame in (event.frame for event in events):
            if isinstance(frame, AlarmFrame):
                frame.states = [self._marked(state, now, after_outage) for state in frame.states]

    def _marked(self, state: AlarmState, now: float, after_outage: bool) -> AlarmState:
        topic = state.name.topic
        if state.reason == REMOVED:
            self._ends.pop(topic, None)
        elif state.state == CLEARED:
            if topic in self._ends:
                self._ends[topic] = min(self._ends[topic], now)
        elif state.state == RAISED or not (state.repeat or after_outage):
            self._ends[topic] = math.inf
        return state._replace(disturbed_until=self._ends.get(topic, -math.inf))

    def save(self, now: float) -> dict[str, float]:
        self._ends = {topic: end for topic, end in self._ends.items() if end > now - _KEPT_SECONDS}
        return self._ends
