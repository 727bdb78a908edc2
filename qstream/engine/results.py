"""What one call of the pipeline gives."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from qstream.alarms.frames import AlarmFrame
from qstream.alarms.state import AlarmState
from qstream.core.batch import Batch
from qstream.core.frame import Frame, joined
from qstream.engine.snapshot import AlarmEvent, Key


class Event(NamedTuple):
    """An alarm's states, or with no `alarm` a task's own events."""

    origin: int
    """The index of the frame that caused it, among those given."""
    key: Key
    alarm: str | None
    frame: Frame
    cause: tuple[int, int] | None = None
    """The batch and segment of the results that it came of."""

    @property
    def states(self) -> Sequence[AlarmState]:
        return self.frame.states if isinstance(self.frame, AlarmFrame) else ()


class Rows(NamedTuple):
    """One segment's results, with the events that they caused."""

    key: Key
    published: Frame
    in_full: Frame
    alarms: dict[str, Frame]
    events: Frame | None


@dataclass(slots=True)
class Results(Sequence[Frame]):
    """It iterates as frames, events first, since they are the more urgent."""

    batches: list[Batch] = field(default_factory=list)
    """The rows, under the names `<stage>/<stream>`."""
    events: list[Event] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.events) + sum(map(len, self.batches))

    def __iter__(self) -> Iterator[Frame]:
        for event in self.events:
            yield event.frame
        for batch in self.batches:
            yield from batch

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def only(self, wanted: Callable[[str], object]) -> "Results":
        """Those whose names are `wanted`."""
        kept = Results(events=[event for event in self.events if wanted(event.frame.stream)])
        for batch in self.batches:
            indices = list(itertools.compress(range(len(batch)), map(wanted, batch.streams)))
            if indices:
                kept.batches.append(batch if len(indices) == len(batch) else batch.select(indices))
        return kept

    def rows(self) -> Iterator[Rows]:
        caused = defaultdict[object, defaultdict[str | None, list[Frame]]](
            lambda: defaultdict(list)
        )
        for event in self.events:
            # Those that came of no rows go with their stream's first.
            caused[event.cause or "/".join(event.key)][event.alarm].append(event.frame)
        for number, batch in enumerate(self.batches):
            for index, (frame, in_full) in enumerate(zip(batch, batch.in_full(), strict=True)):
                parts = caused.pop(frame.stream, None) or defaultdict(list)
                for name, later in caused.get((number, index), {}).items():
                    parts[name] += later
                events = {name: joined(each) for name, each in parts.items()}
                alarms = {name: each for name, each in events.items() if name is not None}
                yield Rows(
                    Key(*frame.stream.split("/", 1)), frame, in_full, alarms, events.get(None)
                )

    def by_origin(self) -> list[tuple[int, Frame]]:
        """Each frame beside its `origin`, in an order that does not depend on the batching."""
        frames = [(event.origin, event.frame) for event in self.events]
        for batch in self.batches:
            frames += zip(batch.segments["origin"].tolist(), batch, strict=True)
        return sorted(frames, key=lambda each: (each[0], each[1].is_event, each[1].stream))

    def alarm_events(self) -> list[AlarmEvent]:
        """The changes of state, without the repeats."""
        states = (state for event in self.events for state in event.states)
        return [AlarmEvent.of(state) for state in states if not state.repeat]
