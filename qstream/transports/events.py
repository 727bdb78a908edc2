"""The events that wait for one sink, and the alarms whose present state it is to say again."""

from collections import OrderedDict, deque

from qstream.alarms.frames import AlarmFrame, as_frame
from qstream.alarms.state import AlarmName
from qstream.alarms.table import AlarmTable
from qstream.frame import Frame
from qstream.transports.counters import Link
from qstream.transports.pieces import detached

MOST_EVENTS = 10_000


def is_repeat(event: Frame) -> bool:
    """Whether an event of one row says an alarm's state again."""
    return isinstance(event, AlarmFrame) and event.states[0].repeat


class EventQueue:
    """Events in order, a row each, and then the repeats that are due.

    So the last that leaves for an alarm is its newest state. A repeat is queued by its name alone,
    and is read from the table when it leaves.
    """

    def __init__(self, link: Link, alarms: AlarmTable) -> None:
        self._link, self._alarms = link, alarms
        self._events: deque[Frame] = deque()
        self._spared: OrderedDict[str, Frame] = OrderedDict()
        """Each alarm's newest event from beyond the limit. They are the oldest."""
        self._due: OrderedDict[AlarmName, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._spared) + len(self._events) + len(self._due)

    def put(self, frame: Frame) -> None:
        if isinstance(frame, AlarmFrame):
            self._due.pop(frame.states[0].name, None)
            self._events.append(frame)
        else:
            self._events.extend(detached(frame.cut(row, row + 1)) for row in range(len(frame)))
        self._trim()

    def put_back(self, event: Frame) -> None:
        """Return an event that was not delivered to the front."""
        if isinstance(event, AlarmFrame) and is_repeat(event):
            self.repeat(event.states[0].name)
            return
        self._events.extendleft([*reversed(self._spared.values()), event])
        self._spared.clear()
        self._trim()

    def pop(self) -> Frame | None:
        if self._spared:
            return self._spared.popitem(last=False)[1]
        if self._events:
            return self._events.popleft()
        while self._due:
            if state := self._alarms.get(self._due.popitem(last=False)[0]):
                return as_frame(state._replace(repeat=True))
        return None

    def repeat(self, alarm: AlarmName) -> None:
        self._due[alarm] = None

    def drop_repeats(self) -> None:
        self._due.clear()

    def _trim(self) -> None:
        while len(self._events) > MOST_EVENTS:
            oldest = self._events.popleft()
            if not oldest.is_alarm:
                self._link.miss(oldest)
                continue
            if oldest.stream in self._spared:
                self._link.miss(self._spared.pop(oldest.stream))
            self._spared[oldest.stream] = oldest
            if len(self._spared) > self._link.most_names:
                self._link.miss(self._spared.popitem(last=False)[1])
