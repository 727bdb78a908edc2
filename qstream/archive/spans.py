"""For how long each alarm held each state, by its stream's own times.

A known state lasts only as far as samples bear it out, so the time in which no daemon ran, or
which a clock skipped, is in no such span.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from qstream.alarms.state import (
    RAISED,
    RESTARTED,
    STALLED,
    STOPPED,
    UNKNOWN,
    AlarmName,
    AlarmState,
    Level,
)

_OF_THE_DAEMON = ("", RESTARTED, STALLED, STOPPED)


@dataclass(slots=True)
class AlarmSpan:
    """A restart or a step of the clock cuts one state into several spans with the same `since`."""

    name: AlarmName
    state: int
    since: float
    start: float
    stop: float
    level: Level
    value: float
    reason: str
    ending: str = ""
    """The state that followed, or its reason if it was unknown. Empty if none has yet."""
    peak: float = math.nan
    """While it was raised: the highest value, or for an alarm `below` the lowest."""
    peak_unit: str = ""
    skipped: float = 0.0
    """Only for one of `episodes`: the seconds between its spans."""

    @property
    def seconds(self) -> float:
        return self.stop - self.start - self.skipped

    def reach(self, low: float, high: float, unit: str) -> None:
        """Take the extremes of some rows."""
        is_below = self.level.side == "below"
        if math.isfinite(value := low if is_below else high):
            is_worse = not (value >= self.peak if is_below else value <= self.peak)
            if is_worse or unit != self.peak_unit:
                self.peak, self.peak_unit = value, unit


def episodes(spans: Iterable[AlarmSpan]) -> list[AlarmSpan]:
    """One span for each time that an alarm took a state, in order of their starts.

    Samples that were read again after a crash raise an alarm again, and that counts once. So does
    an alarm that is raised both before and after a time in which no daemon worked.
    """
    found: list[AlarmSpan] = []
    latest: dict[tuple[AlarmName, int], AlarmSpan] = {}
    last_known: dict[AlarmName, int] = {}
    for span in sorted(spans, key=lambda each: each.start):
        last = latest.get((span.name, span.state))
        is_still_raised = span.state == RAISED == last_known.get(span.name)
        is_resumed = last and is_still_raised and last.ending in _OF_THE_DAEMON
        if span.state != UNKNOWN:
            last_known[span.name] = span.state
        if last and (span.since == last.since or span.start < last.stop or is_resumed):
            last.skipped += max(span.start - last.stop, 0.0)
            last.stop, last.ending = max(last.stop, span.stop), span.ending
            last.reach(span.peak, span.peak, span.peak_unit)
        else:
            latest[span.name, span.state] = last = replace(span)
            found.append(last)
    return found


Changes = dict[tuple[AlarmName, int, float], AlarmSpan]
"""Spans that have yet to be stored."""


class AlarmTimeline:
    """One alarm's present span."""

    span: AlarmSpan

    def __init__(self, first: AlarmState, changes: Changes) -> None:
        self._changes = changes
        self._begin(first)

    def note(self, state: AlarmState) -> None:
        """Take an event, or a repeat."""
        span = self.span
        if state.state == span.state and (state.state == UNKNOWN or state.number == self._number):
            self._stale = state.stale
            if state.reason != span.reason:
                span.reason = state.reason
                self._store()
            return
        is_near = span.state == UNKNOWN or abs(state.t - span.stop) <= self._stale + 1
        if is_near and span.start <= state.t and not state.repeat:
            span.stop = state.t
        span.ending = state.reason or state.status
        self._store()
        self._begin(state)

    def cover(self, intervals: Iterable[tuple[float, float]]) -> None:
        """Take the start and end of the stream's next rows."""
        if self.span.state == UNKNOWN:
            return
        for start, stop in intervals:
            if not abs(start - self.span.stop) <= self._stale:
                self._store()
                self.span = replace(self.span, start=start, stop=start)
            self.span.stop = max(self.span.stop, stop)
        self._store()

    def _begin(self, state: AlarmState) -> None:
        self._number, self._stale = state.number, state.stale
        # A state that was known to an earlier daemon goes on only from the next sample.
        start = math.nan if state.repeat and state.state != UNKNOWN else state.t
        times = state.t, start, start
        self.span = AlarmSpan(
            state.name, state.state, *times, state.level, state.value, state.reason
        )
        if state.state == RAISED and state.measured:  # It may have come too late for any row.
            self.span.reach(state.value, state.value, state.level.unit or "")
        self._store()

    def _store(self) -> None:
        if not math.isnan((span := self.span).start):
            self._changes[span.name, span.state, span.start] = span
