"""The events that wait for one sink, and the newest state of each alarm."""

import time
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qstream.frame import Frame
from qstream.transports.counters import Link
from qstream.transports.pieces import detached

MOST_EVENTS = 10_000


def is_repeat(event: Frame) -> bool:
    """Whether an event of one row says an alarm's state again."""
    return event.is_alarm and bool(event.fields["repeat"][0])


class EventQueue:
    """Events in order, a row each, and then the repeats that are due.

    So the last that leaves for an alarm is its newest state. A repeat is queued by its name alone,
    and is made from that state when it leaves.
    """

    def __init__(self, link: Link) -> None:
        self.repeats = True
        """Whether the sink takes repeats, or only changes."""
        self._link = link
        self._states: OrderedDict[str, Frame] = OrderedDict()
        self._events: deque[Frame] = deque()
        self._spared: OrderedDict[str, Frame] = OrderedDict()
        """Events from beyond the limit that are their alarm's newest. They are the oldest."""
        self._due: OrderedDict[str, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._spared) + len(self._events) + len(self._due)

    def put(self, frame: Frame) -> None:
        """Queue a frame's events. An alarm's frame with none says that it is no longer ours."""
        if not len(frame):
            self._forget(frame.stream)
        for row in range(len(frame)):
            event = detached(frame.cut(row, row + 1))
            if event.is_alarm:
                self._remember(event)
            if is_repeat(event):
                self.announce(event.stream)
            else:
                self._due.pop(event.stream, None)
                self._drop_spared(event.stream)
                self._events.append(event)
        self._trim()

    def put_back(self, event: Frame) -> None:
        """Return an event that was not delivered to the front."""
        if is_repeat(event):
            self.announce(event.stream)
            return
        self._events.extendleft([*reversed(self._spared.values()), event])
        self._spared.clear()
        self._trim()

    def pop(self) -> Frame | None:
        if self._spared:
            return self._spared.popitem(last=False)[1]
        if self._events:
            return self._events.popleft()
        if self._due:
            state = self._states[self._due.popitem(last=False)[0]]
            marked = np.ones_like(state.fields["repeat"])
            return replace(state, fields=state.fields | {"repeat": marked})
        return None

    def announce(self, alarm: str) -> None:
        """Queue a repeat of an alarm's state."""
        if self.repeats and alarm in self._states:
            self._due[alarm] = None

    def announce_all(self, prefixes: tuple[bytes, ...] = (b"",)) -> None:
        """Queue repeats for a new reader.

        An expired state is left out, since its alarm may have moved to another worker, whose newer
        state it must not overwrite. But unknown is what any expired state means, so that is said.
        """
        now = time.time()
        for alarm, state in self._states.items():
            holds = state.fields["state"][0] < 0 or not state.fields["expires"][0] < now
            if holds and alarm.encode().startswith(prefixes):
                self.announce(alarm)

    def narrow(self, wanted: Callable[[str], object], *, repeats: bool) -> None:
        """Follow a sink's new settings."""
        self.repeats = repeats
        self._due.clear()  # The sink announces them all when it connects.
        self._states = OrderedDict(item for item in self._states.items() if wanted(item[0]))

    def _remember(self, state: Frame) -> None:
        self._states[state.stream] = state
        self._states.move_to_end(state.stream)
        # Live alarms are repeated at intervals, so the least recently heard is one that has gone.
        if len(self._states) > self._link.most_names:
            self._forget(next(iter(self._states)))

    def _forget(self, alarm: str) -> None:
        self._states.pop(alarm, None)
        self._due.pop(alarm, None)
        self._drop_spared(alarm)

    def _trim(self) -> None:
        while len(self._events) > MOST_EVENTS:
            oldest = self._events.popleft()
            state = self._states.get(oldest.stream)
            if state is not None and state.seq == oldest.seq:
                self._drop_spared(oldest.stream)
                self._spared[oldest.stream] = oldest
            else:
                self._link.miss(oldest)

    def _drop_spared(self, alarm: str) -> None:
        if alarm in self._spared:
            self._link.miss(self._spared.pop(alarm))
