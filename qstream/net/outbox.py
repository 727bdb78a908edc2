"""What waits for one sink. It outlives the sink's connections, and a reload that reopens it."""

import asyncio
import logging
import math
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Sequence

from qstream.alarms.frames import AlarmFrame, as_frame
from qstream.alarms.state import AlarmName
from qstream.alarms.table import AlarmTable
from qstream.core.frame import Frame
from qstream.engine.results import Results
from qstream.net.background import wait_for_event
from qstream.net.counters import Link
from qstream.net.queue import BATCH_BYTES, BoundedQueue, detached, footprint, pieces

log = logging.getLogger(__name__)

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


class Outbox:
    """Events first, then rows. Every row that is offered ends as delivered, or in `link.missed`.

    A sink calls `wait` and `take`, and then `settle` or `put_back` for all that it took. Whenever
    it has a new reader, it calls `announce`.
    """

    def __init__(self, link: Link, alarms: AlarmTable | None = None) -> None:
        self.link, self.alarms = link, alarms or AlarmTable()
        self.events = EventQueue(link, self.alarms)
        self.repeats: Callable[[str], object] = bool
        """Whether the sink is told an alarm's state again, by the alarm's topic."""
        self.rows: BoundedQueue[Frame] = BoundedQueue(link)
        self.in_flight = 0
        """Rows that the sink has taken, and has neither settled nor put back."""
        self.paused = False
        """While its sink closes, it hands out nothing."""
        self.has_sure_reader = False
        """Whether a reader is there that takes everything, though it may seem still for long."""
        self.send_now: Callable[[Sequence[Frame]], Sequence[Frame]] | None = None
        """A way past the empty queue, for a sink that never waits. It returns what is unsent."""
        self._ready = asyncio.Event()

    def __len__(self) -> int:
        return len(self.events) + len(self.rows)

    def offer(self, frames: Sequence[Frame]) -> None:
        only_rows = isinstance(frames, Results) and not frames.events  # Known without any frame.
        if not only_rows and (events := [frame for frame in frames if frame.is_event]):
            frames = [frame for frame in frames if not frame.is_event]
            for event in events:
                self.events.put(event)
        if self.send_now and not (self or self.paused):
            frames = self.send_now(frames)
        missed = self.link.missed
        for frame in filter(len, frames):
            if self.rows.is_full:
                self.link.miss(frame)
            elif (size := footprint(frame)) <= BATCH_BYTES:
                self.rows.put(detached(frame), size)
            else:
                # Small pieces keep each turn of the work on them short.
                for piece in pieces(frame, size, BATCH_BYTES):
                    self.rows.put(detached(piece), footprint(piece))
        if self.link.missed > missed:
            log.warning("sink %r is dropping rows, since its queue is full", self.link.name)
        self._wake()

    def announce(self, prefixes: tuple[bytes, ...] = (b"",)) -> None:
        """Repeat the state of each alarm whose name, in UTF-8, has one of `prefixes`."""
        names = (state.name for state in self.alarms)
        self.repeat(name for name in names if name.topic.encode().startswith(prefixes))

    def repeat(self, alarms: Iterable[AlarmName]) -> None:
        """Repeat the states of these alarms."""
        for alarm in alarms:
            if self.repeats(alarm.topic):
                self.events.repeat(alarm)
        self._wake()

    async def wait(self, deadline: float = math.inf) -> None:
        """Wait for something to take, or for `deadline` on `time.monotonic()`. It always yields."""
        if self and not self.paused:
            await asyncio.sleep(0)
        else:
            self._ready.clear()
            await wait_for_event(self._ready, deadline)

    def pop(self) -> Frame | None:
        """The next event, which has one row; or else the oldest frame."""
        if self.paused:
            return None
        frame = self.events.pop() or (self.rows.pop() if self.rows else None)
        self.in_flight += len(frame or ())
        return frame

    def take(
        self, budget: float = BATCH_BYTES, size: Callable[[Frame], int] = footprint
    ) -> list[Frame]:
        """The next frames, until their `size` fills `budget` bytes."""
        frames = []
        while budget > 0 and (frame := self.pop()):
            frames.append(frame)
            budget -= size(frame)
        return frames

    def settle(self, rows: int) -> None:
        """These many of the rows taken have been delivered, or counted by `link.miss`."""
        self.in_flight -= rows

    def put_back(self, frames: Sequence[Frame]) -> None:
        """Return frames that were not delivered, to be taken next."""
        for frame in reversed(frames):
            self.in_flight -= len(frame)
            if frame.is_event:
                self.events.put_back(frame)
            else:
                self.rows.put(frame, footprint(frame), front=True)
        self._wake()

    def discard(self) -> None:
        """Count what is still queued as missed."""
        self.events.drop_repeats()
        while frame := self.events.pop():
            self.link.miss(frame)
        self.link.missed += sum(map(len, self.rows.take(math.inf)))

    def _wake(self) -> None:
        if self:
            self._ready.set()
