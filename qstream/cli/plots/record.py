"""What a plot keeps of one stage on one stream, in memory that does not grow with the recording."""

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from qstream.alarms.state import RAISED
from qstream.core.arrays import Array, Floats
from qstream.core.frame import Frame
from qstream.toolkit.counters import Flag
from qstream.toolkit.outputs import Output
from qstream.toolkit.task import LARGEST_SAMPLE, Stream, Task, outputs_of
from qstream.toolkit.view import Line, Panel, Span

BINS = 1024
_MOST_RECENT = 2**21
"""The floats that are kept in full, since a close-up may be chosen after its rows have passed."""
_LOW, _HIGH, _SUM, _COUNT = range(4)
_JOIN = (np.fmin, np.fmax, np.add, np.add)
_EMPTY = np.array([np.nan, np.nan, 0.0, 0.0])[:, None, None]

_MOST_WAITING = 64


class Bins(NamedTuple):
    """Each bin's time, and its values as (bins, columns)."""

    t: Floats
    low: Floats
    mean: Floats
    high: Floats
    first: Floats


class Trace:
    """Bins double in width as it grows. `focus` gives the stretch to keep in full, so far."""

    def __init__(self, columns: int, focus: Callable[[], Span | None]) -> None:
        self._bins = np.tile(_EMPTY, (1, BINS, 1 + columns))
        """Each statistic, of each bin, of the time and then each column."""
        self._first = np.full((BINS, 1 + columns), np.nan)
        self._rows, self._width = 0, 1
        self._focus, self._kept = focus, self._first[:0]
        self._recent: deque[Floats] = deque()
        self._recent_floats = 0

    def add(self, times: Floats, values: Floats) -> None:
        """Take rows of real values. Any that is not finite is left out."""
        if not len(times):
            return
        rows = np.column_stack([times, values])
        while self._rows + len(rows) > BINS * self._width:
            self._widen()
        bins, places = np.divmod(np.arange(self._rows, self._rows + len(rows)), self._width)
        starts, known = np.flatnonzero(np.diff(bins, prepend=-1)), np.isfinite(rows)
        rows[~known] = np.nan
        parts = rows, rows, np.where(known, rows, 0.0), known.astype(np.float64)
        reached = self._bins[:, bins[0] : bins[-1] + 1]
        for kept, join, part in zip(reached, _JOIN, parts, strict=True):
            join(kept, join.reduceat(part, starts), out=kept)
        self._first[bins[places == 0]] = rows[places == 0]
        self._rows += len(rows)
        self._remember(rows)

    def whole(self) -> Bins:
        count = -(-self._rows // self._width)
        bins = self._bins[:, :count]
        mean = bins[_SUM] / np.where(bins[_COUNT] > 0, bins[_COUNT], np.nan)
        parts = bins[_LOW], mean, bins[_HIGH], self._first[:count]
        return Bins(mean[:, 0], *(part[:, 1:] for part in parts))

    def close_up(self) -> Bins:
        """A bin for each row around the focus."""
        rows = self._around_focus([self._kept, *self._recent])
        return Bins(rows[:, 0], *[rows[:, 1:]] * 4)

    def _widen(self) -> None:
        for kept, join, empty in zip(self._bins, _JOIN, _EMPTY, strict=True):
            kept[: BINS // 2] = join(kept[0::2], kept[1::2])
            kept[BINS // 2 :] = empty
        self._first[: BINS // 2] = self._first[0::2].copy()
        self._width *= 2

    def _remember(self, rows: Floats) -> None:
        if self._recent_floats > _MOST_RECENT:
            old = [self._recent.popleft() for _ in range(len(self._recent) // 2)]
            self._recent_floats -= sum(each.size for each in old)
            self._kept = self._around_focus([self._kept, *old])
        self._recent.append(rows)
        self._recent_floats += rows.size

    def _around_focus(self, blocks: list[Floats]) -> Floats:
        """With a margin, since a forecast is drawn later than its row."""
        if (focus := self._focus()) is None:
            return self._first[:0]
        margin, rows = (focus.stop - focus.start) / 4, np.concatenate(blocks)
        near: Floats = rows[
            (rows[:, 0] >= focus.start - margin) & (rows[:, 0] <= focus.stop + margin)
        ]
        return near


class PlotRecord:
    """`traces` has each line's lowest and highest value in a row, or an image's shades."""

    def __init__(self, task: Task) -> None:
        self.task, self.outputs, self.summary = task, outputs_of(task), task.summary()
        self.stream: Stream | None = None
        self.panels: list[Panel] = []
        self.traces: dict[Line, Trace] = {}
        self.lanes = Trace(len(task.alarms) + len(Flag), self.focus)
        """Whether each alarm stood raised at a row, and then whether each flag was set."""
        self.dt = 0.0
        self._raised = dict.fromkeys(task.alarms, False)
        self._samples: deque[Frame] = deque(maxlen=_MOST_WAITING)
        """They wait for the first results, which give the layout and so the panels."""
        self._of_inputs: set[Line] = set()

    def focus(self) -> Span | None:
        return self.summary.focus(self.stream) if self.stream else None

    def observe(self, frame: Frame) -> None:
        """Take the next samples. Of a ring, those of its first stream are drawn."""
        if frame.stream not in self.task.ring[1:]:
            self._samples.append(frame)
        self._draw_samples()

    def add(self, results: Frame, alarms: dict[str, Frame], events: Frame | None) -> None:
        """Take the same as `Summary.add`."""
        self.summary.add(results, alarms, events)
        t = results.times()
        self.dt = results.dt or (float(np.median(np.diff(t))) if len(t) > 1 else self.dt)
        self._add(t, results.fields, inputs=False)
        flags = np.bitwise_or.reduce(results.fields["flag"].reshape(len(t), -1), axis=1)
        raised = [self._was_raised(name, t, alarms.get(name)) for name in self._raised]
        self.lanes.add(t, np.column_stack([*raised, flags[:, None] & list(Flag) != 0]))

    def follow(self, stream: Stream) -> None:
        """Take the stream's state, whose arrays move as other streams are added."""
        if self.stream is None:
            self.panels, made = (
                list(self.task.view(stream.layout)),
                self.task.columns(stream.layout),
            )
            for line in (line for panel in self.panels for line in panel.lines):
                if line.field not in made.outputs:
                    self._of_inputs.add(line)
                width = made.outputs[line.field].shape[-1] if line.style == "image" else 2
                self.traces[line] = Trace(width, self.focus)
        self.stream = stream
        self._draw_samples()

    def _draw_samples(self) -> None:
        while self.stream and self._samples:
            frame = self._samples.popleft()
            positions = (frame.seq or 0) + np.arange(len(frame), dtype=np.float64)
            step = frame.dt or 1 / (self.task.rate or 1.0)
            self._add(
                positions * step if frame.t is None else frame.times(), frame.fields, inputs=True
            )

    def _add(self, t: Floats, fields: Mapping[str, Array], *, inputs: bool) -> None:
        powers = {line: panel.power for panel in self.panels for line in panel.lines}
        for line, is_power in powers.items():
            if (line in self._of_inputs) == inputs:
                # Frames of another shape than the first are left out.
                with suppress(KeyError, IndexError, ValueError), np.errstate(all="ignore"):
                    values = _read(line, fields, self.outputs.get(line.field, Output(line.field)))
                    values = np.where(np.abs(values) <= LARGEST_SAMPLE, values, np.nan)
                    self.traces[line].add(t, values**2 if is_power else values)

    def _was_raised(self, name: str, t: Floats, changes: Frame | None) -> Array:
        if not changes:
            return np.full(len(t), self._raised[name])
        states = np.append(self._raised[name], changes.fields["state"] == RAISED)
        self._raised[name] = states[-1]
        return np.asarray(states[np.searchsorted(changes.times(), t, side="right")])


def _read(line: Line, fields: Mapping[str, Array], output: Output) -> Floats:
    """A measurement reaches to the extremes behind it, so that no dip between rows is lost."""
    column = fields[output.judged_as or line.field]
    if line.style == "image":
        return column
    own = line.values(column)
    low, high = (
        line.values(fields[name]) if name and output.is_measured else own
        for name in (output.measured_low, output.measured_high)
    )
    return np.column_stack([np.fmin(own, low), np.fmax(own, high)])
