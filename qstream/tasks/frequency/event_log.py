"""A recording's events, as `replay` lists and draws them."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from qstream.tasks.frequency.events import EVENT_FIELDS, KINDS, PHASES
from qstream.tasks.frequency.state import GridState
from qstream.toolkit import Array, Floats, Frame

_KEPT = 1000


class VoltageEvent(NamedTuple):
    kind: str
    start: float
    duration: float
    phases: str
    residual: float
    node: int
    first: str
    """The phases that it began on."""
    open: bool
    """Whether it went on to the end of the recording, and so of its `duration`."""

    @classmethod
    def from_codes(cls, codes: Iterable[Any], *, is_open: bool = False) -> "VoltageEvent":
        kind, start, duration, phases, residual, node, _, first = map(float, codes)
        names = KINDS[int(kind)], PHASES[int(phases)]
        return cls(
            names[0], start, duration, names[1], residual, int(node), PHASES[int(first)], is_open
        )

    @property
    def severity(self) -> tuple[bool, float, float]:
        """An interruption is worst, then whatever went furthest from nominal, then the longest."""
        return self.kind == "interruption", round(abs(self.residual - 1), 2), self.duration

    def __str__(self) -> str:
        length = f"{self.duration:.2f} s" if self.duration >= 1 else f"{1e3 * self.duration:.0f} ms"
        size = f"{self.residual:.0%} {'>' * self.open}{length}"
        return f"{self.kind} {self.phases} {size}{self.origin}"

    @property
    def origin(self) -> str:
        """The phases that it began on, if it spread from them."""
        return f", {self.first} first" if self.first not in ("", self.phases) else ""


class EventLog:
    """Of very many events, it keeps the most severe."""

    def __init__(self) -> None:
        self._ended: list[VoltageEvent] = []
        self.unlisted = 0

    def add(self, events: Frame | None) -> None:
        if events is not None:
            columns = [events.fields.get(name, np.zeros(len(events))) for name in EVENT_FIELDS]
            self._ended += map(VoltageEvent.from_codes, zip(*columns, strict=True))
        if len(self._ended) > _KEPT:
            self.unlisted += len(self._ended) - _KEPT
            self._ended = sorted(self._ended, key=lambda event: event.severity)[-_KEPT:]

    def at_end(self, state: GridState, node: int | None = None) -> list[VoltageEvent]:
        """In order of their starts, with those that no row has carried yet."""
        last = zip(*_unpublished(state), strict=True)
        events = [
            *self._ended,
            *(VoltageEvent.from_codes(e, is_open=bool(is_open)) for e, is_open in last),
        ]
        return sorted((e for e in events if node in (None, e.node)), key=lambda e: e.start)


def as_frame(table: Floats, *, is_ring: bool) -> Frame:
    """Events with the columns `EVENT_FIELDS`, as they are published."""
    fields = dict(zip(EVENT_FIELDS, table.T.copy(), strict=True))
    words = {"kind": KINDS, "phases": PHASES, "first": PHASES}
    fields |= {name: fields[name].astype(np.int64) for name in (*words, "node")}
    if not is_ring:
        del fields["node"]
    seq, t = int(fields.pop("seq")[0]), fields["start"] + fields["duration"]
    return Frame("", fields, seq, t, words=words)


def unpublished_frame(state: GridState) -> Frame | None:
    """The events that no row has carried, with a column that says which are still open."""
    table, is_open = _unpublished(state)
    if not len(table):
        return None
    frame = as_frame(table, is_ring=len(state.levels) > 1)
    return replace(frame, fields=frame.fields | {"open": is_open}, seq=None, is_event=True)


def _unpublished(state: GridState) -> tuple[Floats, Array]:
    clock, levels, at = state.clock[0], state.levels, np.nonzero(state.levels["phases"])
    columns = {name: levels[name][at] for name in ("start", "phases", "residual", "first")}
    columns |= {"node": at[0], "kind": at[1], "seq": np.zeros(len(at[0]))}
    columns["duration"] = clock["rms_time"] - columns["start"]
    still_open = np.column_stack([columns[name] for name in EVENT_FIELDS])
    table = np.vstack([state.ended[: clock["ended"]], still_open])
    return table, np.arange(len(table)) >= clock["ended"]
