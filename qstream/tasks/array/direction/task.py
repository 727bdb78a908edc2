"""The `direction` task's settings, and its rows of results."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from qstream.tasks.array.direction import finders
from qstream.tasks.array.direction.finders import Finder, SnapshotFinder, SubbandFinder
from qstream.tasks.array.direction.music import FEWEST_A_SENSOR, Estimate, search_step
from qstream.tasks.array.direction.summary import DirectionSummary
from qstream.tasks.array.direction.tracker import LATEST, Tracker
from qstream.tasks.array.geometry import ArrayTask, Shape, whole_degrees
from qstream.toolkit import (
    RESTART,
    Axis,
    Column,
    Columns,
    Flag,
    Floats,
    Frame,
    Line,
    Output,
    Panel,
    Segment,
    column,
)

MOST_ALIASES = 4
"""In a row of results. A replay's summary names them all."""
_MOST_LIVE = 4
_EVERY, _ROWS_A_SECOND, _ROWS_REMEMBERED = 100, 50, 5
_SUBBAND_ROW_SECONDS, _FRAMES_A_ROW = 0.1, 8


class Direction(ArrayTask):
    """Count the sources that an array hears, and track their directions."""

    gauges: ClassVar[dict[str, str]] = {
        "sources": "The count of sources that an array hears.",
        "direction_degrees": "A source's direction, anticlockwise from straight ahead.",
    }

    sources: int | None = Field(default=None, ge=1)
    """The count of sources, if it is known. By default they are counted."""
    every: int | None = Field(default=None, ge=1)
    """Samples from one row of results to the next: by default 100, or 20 ms if that is more; for
    real samples, 100 ms."""
    memory: int | None = Field(default=None, ge=1)
    """Samples after which one counts 1/e as much, by default five rows. After two to four times as
    many, it does not count at all."""
    remove_mean: bool | None = None
    """Whether to take each channel's DC offset off. By default it stays only if it fits a
    direction, as a carrier tuned to 0 Hz does."""
    known_angle: float | None = Field(default=None, ge=-360, le=360)
    """The angle of the one source in a recording from which `replay` learns the calibration."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.has_geometry:
            raise ValueError("directions need the array's geometry: set 'spacing' or 'positions'")
        if self.positions and not np.ptp(self.coordinates(0)[:, :2], axis=0).any():
            raise ValueError("'positions' must differ in x or y")
        return self

    @property
    def input_fields(self) -> tuple[str, ...]:
        return (self.input,)

    @property
    def output_fields(self) -> tuple[Output | str, ...]:
        each = (Axis("source"),)
        half = -float(whole_degrees(self.coordinates(2))[0]) if self.has_geometry else 180.0
        angle = Output("directions", "direction", "°", each, (-half, half), is_measured=True)
        return (
            Output("sources", "sources", axes=(), gauge="sources", is_measured=True),
            angle._replace(gauge="direction_degrees"),
            Output("snr_db", unit="dB", axes=each, is_measured=True),
            Output("aliases", unit="°"),
            Output("spectrum", unit="dB"),
            "flag",
        )

    def layout(self, frame: Frame) -> Shape:
        layout = self.snapshot_shape(frame, steered=True)
        if cause := self._unfit(layout):
            raise self.misfit(layout.sensors, cause)
        return layout

    def _unfit(self, layout: Shape) -> str | None:
        size, count = self.frame_size(layout), self.sources or 1
        if layout.sensors <= count:
            return f"finding {count} source(s) takes {count + 1} or more"
        if self.memory and self.memory < (least := self._least_memory(layout)):
            return f"'memory' is {self.memory}: it must be at least {least}"
        if self.every and self.every < size:
            return f"they are real, so 'every' must be at least their frame of {size} samples"
        if size and (self.known_angle is not None or self.remove_mean is False):
            return "they are real, and 'known_angle' and 'remove_mean' are for complex samples"
        return None

    def columns(self, layout: Shape) -> Columns:
        most, sums = self.sources or layout.sensors - 1, self.start(layout).block
        outputs = {
            "directions": Column((most,)),
            "sources": Column(),
            "snr_db": Column((most,)),
            "aliases": Column((most, MOST_ALIASES)),
            "spectrum": Column(whole_degrees(self.coordinates(layout.sensors)).shape),
            "block": Column(sums.lower.shape, complex, published=False),
            "total": Column(sums.total.shape, published=False),
            "snapshots": Column(published=False),
            "seq": Column(dtype=int),
            "t": Column(),
            "flag": Column(dtype=int),
        }
        every, _ = self.pace(layout, layout.dt)
        x = column((layout.sensors,), layout.parts)
        return Columns({self.input: x}, outputs, rows=(1 / every, 2))

    def constants(self, layout: Shape) -> Finder:
        return (SubbandFinder if layout.dt else SnapshotFinder)(self, layout)

    def state_bytes(self, layout: Shape) -> int:
        sensors = layout.sensors
        if layout.dt:
            return 8 * self.frame_size(layout) * sensors * (6 * sensors + 360)
        points = math.ceil(360 / search_step(self.coordinates(sensors) / self.wavelength))
        peaks = points // 16
        return 16 * (4 * sensors**2 + 2 * (points + LATEST) * sensors + peaks**2)

    def start(self, layout: Shape) -> Tracker:
        return finders.start(layout, self.frame_size(layout))

    def meaning(self, layout: Shape) -> dict[str, Any]:
        """The bands' frequencies."""
        return {"dt": layout.dt} if layout.dt else {}

    def example(self) -> Frame:
        sensors = self.listed_sensors or (self.sources or 1) + 1
        return Frame(
            "", {self.input: np.ones((1, sensors), float if self.speed else complex)}, dt=1.0
        )

    @staticmethod
    def run(finder: Finder, tracker: Tracker, segment: Segment) -> int:
        (x,), progress = segment.inputs, tracker.progress[0]
        every, memory = finder.task.pace(finder.layout, segment.dt)
        if segment.gap:
            tracker.skip(segment.gap, memory)
        rows = first = 0
        while first < len(x):
            last = min(first + max(every - progress["pending"], 1), len(x))
            finder.gather(tracker, x[first:last], segment.counters)
            progress["pending"] += last - first
            if progress["pending"] >= every:
                finder.flush(tracker, segment.counters)
                *found, block, total, snapshots, seq, t = (
                    output[rows] for output in segment.outputs
                )
                block[:] = tracker.block.lower.view(np.float64).ravel()
                total[:], snapshots[0] = tracker.block.total, tracker.block.weights[0]
                usable = tracker.close_block(memory)
                estimate = finder.estimate(tracker.recent, tracker) if usable else None
                seq[0], t[0] = progress["rows"], segment.t[last - 1]
                if estimate is None:
                    segment.flag[rows] = Flag.WARMING_UP if usable else Flag.MISSING
                else:
                    segment.flag[rows] = _write(estimate, *found)
                progress["rows"] += 1
                rows += 1
            first = last
        return rows

    def pace(self, layout: Shape, dt: float) -> tuple[int, int]:
        """`every` and `memory`, or their defaults."""
        if layout.dt:
            seconds, least = _SUBBAND_ROW_SECONDS, _FRAMES_A_ROW * self.frame_size(layout) // 2
        else:
            seconds, least = 1 / _ROWS_A_SECOND, _EVERY
        usual = max(least, round(min(seconds / (layout.dt or dt), RESTART)) if dt else 0)
        every = self.every or usual
        return every, self.memory or _ROWS_REMEMBERED * max(
            every, usual, self._least_memory(layout)
        )

    def _least_memory(self, layout: Shape) -> int:
        return FEWEST_A_SENSOR * layout.sensors * (self.frame_size(layout) // 2 or 1)

    def view(self, layout: Shape) -> Iterator[Panel]:
        ranks = range(self.sources or layout.sensors - 1)
        lines = (
            Line(f"Source {k + 1}", "directions", k, "dots", live=k < _MOST_LIVE) for k in ranks
        )
        spectrum = Line("Spectrum, dB", "spectrum", style="image", live=False)
        yield Panel("Directions, strongest first", "°", (*lines, spectrum))
        yield Panel("Sources", "", (Line("Sources", "sources", 0),))

    def summary(self) -> DirectionSummary:
        return DirectionSummary()


def _write(
    estimate: Estimate,
    directions: Floats,
    count: Floats,
    snr_db: Floats,
    aliases: Floats,
    spectrum: Floats,
) -> int:
    """Fill in one row, and give its flag."""
    spectrum[:] = estimate.spectrum
    count[0] = math.nan if estimate.flag else len(estimate.sources)
    for k, source in enumerate(estimate.sources):
        directions[k], snr_db[k] = source.angle, 10 * math.log10(source.snr)
        named = source.aliases[:MOST_ALIASES]
        aliases[k * MOST_ALIASES :][: len(named)] = named
    return estimate.flag
