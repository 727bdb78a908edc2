"""A recording's events, as `replay` lists and draws them."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from qstream.stages.frequency.events import EVENT_FIELDS, KINDS, PHASES
from qstream.stages.frequency.state import State
from qstream.toolkit import Frame

_KEPT = 1000


class Event(NamedTuple):
    kind: str
    start: float
    duration: float
    phases: str
    residual: float
    node: int
    open: bool
    """Whether it went on to the end of the recording, and so of its `duration`."""

    @classmethod
    def from_codes(cls, codes: Iterable[Any], *, is_open: bool = False) -> "Event":
        kind, start, duration, phases, residual, node, *_ = map(float, codes)
        names = KINDS[int(kind)], PHASES[int(phases)]
        return cls(names[0], start, duration, names[1], residual, int(node), is_open)

    @property
    def severity(self) -> tuple[bool, float, float]:
        """An interruption is worst, then whatever went furthest from nominal, then the longest."""
        return self.kind == "interruption", round(abs(self.residual - 1), 2), self.duration

    def __str__(self) -> str:
        length = f"{self.duration:.2f} s" if self.duration >= 1 else f"{1e3 * self.duration:.0f} ms"
        return f"{self.kind} {self.phases} {self.residual:.0%} {'>' * self.open}{length}"


class EventLog:
    """Of very many events, it keeps the most severe."""

    def __init__(self) -> None:
        self._ended: list[Event] = []
        self.unlisted = 0

    def add(self, events: Frame | None) -> None:
        if events is not None:
            fields = {"node": np.zeros(len(events))} | events.fields
            columns = [fields[name] for name in EVENT_FIELDS if name in fields]
            self._ended += map(Event.from_codes, zip(*columns, strict=True))
        if len(self._ended) > _KEPT:
            self.unlisted += len(self._ended) - _KEPT
            self._ended = sorted(self._ended, key=lambda event: event.severity)[-_KEPT:]

    def at_end(self, state: State, node: int | None = None) -> list[Event]:
        """In order of their starts, with those that no row has carried yet."""
        events = [*self._ended, *_unpublished(state)]
        return sorted((e for e in events if node in (None, e.node)), key=lambda e: e.start)


def unpublished_frame(state: State) -> Frame | None:
    """The events that no row has carried, with a column that says which are still open."""
    if not (events := list(_unpublished(state))):
        return None
    coded = (e._replace(kind=KINDS.index(e.kind), phases=PHASES.index(e.phases)) for e in events)  # type: ignore[arg-type]
    fields = dict(zip(Event._fields, map(np.array, zip(*coded, strict=True)), strict=True))
    if len(state.levels) == 1:
        del fields["node"]
    t, words = fields["start"] + fields["duration"], {"kind": KINDS, "phases": PHASES}
    return Frame("", fields, t=t, is_event=True, words=words)


def _unpublished(state: State) -> Iterator[Event]:
    clock = state.clock[0]
    yield from map(Event.from_codes, state.ended[: clock["ended"]])
    for node, kind in np.argwhere(state.levels["phases"]):
        start, phases, residual = (
            state.levels[node][f][kind] for f in ("start", "phases", "residual")
        )
        codes = kind, start, clock["rms_time"] - start, phases, residual, node
        yield Event.from_codes(codes, is_open=True)
