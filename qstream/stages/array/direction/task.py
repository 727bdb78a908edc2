"""The `direction` task's settings, and its rows of results."""

import math
from collections.abc import Iterator
from typing import ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from qstream.stages.array.direction.music import (
    FEWEST_A_SENSOR,
    Estimate,
    Moments,
    Music,
    search_step,
)
from qstream.stages.array.direction.summary import DirectionSummary
from qstream.stages.array.direction.tracker import LATEST, PROGRESS, Sums, Tracker, gather
from qstream.stages.array.geometry import ArrayTask, whole_degrees
from qstream.stages.array.snapshots import HELD, polarisations
from qstream.toolkit import (
    RESTART,
    Axis,
    Column,
    Columns,
    Complexes,
    Flag,
    Floats,
    Frame,
    Layout,
    Line,
    Output,
    Panel,
    Segment,
)

MOST_ALIASES = 4
"""In a row of results. A replay's summary names them all."""
_MOST_LIVE = 4
_EVERY, _ROWS_A_SECOND, _ROWS_REMEMBERED = 100, 50, 5


class Finder(NamedTuple):
    """A stage's settings, for one layout."""

    task: "Direction"
    music: Music
    gains: Complexes

    def estimate(self, sums: Sums, tracker: Tracker) -> Estimate | None:
        """None while the snapshots are too few to tell signal from noise."""
        if sums.snapshots < FEWEST_A_SENSOR * len(self.gains):
            return None
        moments = self.moments(sums, tracker)
        return self.music.estimate(moments, self.task.sources, self.task.remove_mean)

    def moments(self, sums: Sums, tracker: Tracker) -> Moments:
        means, latest = (
            polarisations(floats, len(self.gains)) / self.gains
            for floats in (sums.total / sums.weights[0], tracker.latest_in_order())
        )
        return Moments(sums.covariance(self.gains), means, latest, sums.snapshots)


class Direction(ArrayTask):
    """Count the sources that an array hears, and track their directions."""

    gauges: ClassVar[dict[str, str]] = {
        "sources": "The count of sources that an array hears.",
        "direction_degrees": "A source's direction, anticlockwise from straight ahead.",
    }

    sources: int | None = Field(default=None, ge=1)
    """Their count, if it is known."""
    every: int | None = Field(default=None, ge=1)
    """Snapshots from one row of results to the next."""
    memory: int | None = Field(default=None, ge=1)
    """Snapshots after which one counts 1/e as much."""
    remove_mean: bool | None = None
    """Whether to take each channel's DC offset off. By default it stays only if it fits a
    direction, as a carrier tuned to 0 Hz does."""
    known_angle: float | None = Field(default=None, ge=-360, le=360)
    """That of the one source in a recording from which `replay` is to learn the calibration."""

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
        half = -float(whole_degrees(self._places(2))[0]) if self.has_geometry else 180.0
        angle = Output("directions", "direction", "°", each, (-half, half), is_measured=True)
        return (
            Output("sources", "sources", axes=(), gauge="sources", is_measured=True),
            angle._replace(gauge="direction_degrees"),
            Output("snr_db", unit="dB", axes=each, is_measured=True),
            Output("aliases", unit="°"),
            Output("spectrum", unit="dB"),
            "flag",
        )

    def layout(self, frame: Frame) -> Layout:
        sensors, parts = self.snapshot_shape(frame)
        if parts == 1:
            raise self.misfit(sensors, "they are real, and directions need complex (IQ) samples")
        if sensors <= (count := self.sources or 1):
            raise self.misfit(sensors, f"finding {count} source(s) takes {count + 1} or more")
        if self.memory and self.memory < 2 * sensors:
            raise self.misfit(sensors, f"'memory' is {self.memory}: it must be twice their count")
        return sensors, parts

    def columns(self, layout: Layout) -> Columns:
        sensors, parts = layout
        most = self.sources or sensors - 1
        x = Column((sensors, 4)) if parts == 4 else Column((sensors,), complex)
        outputs = {
            "directions": Column((most,)),
            "sources": Column(),
            "snr_db": Column((most,)),
            "aliases": Column((most, MOST_ALIASES)),
            "spectrum": Column(whole_degrees(self._places(sensors)).shape),
            "block": Column((sensors, sensors), complex, published=False),
            "total": Column((sensors * parts,), published=False),
            "snapshots": Column(published=False),
            "seq": Column(dtype=int),
            "t": Column(),
            "flag": Column(dtype=int),
        }
        return Columns({self.input: x}, outputs, rows=(1 / (self.every or _EVERY), 2))

    def constants(self, layout: Layout) -> Finder:
        places = self._places(layout[0])
        music = Music(places, self.elevation, whole_degrees(places))
        return Finder(self, music, self.gains(len(places)))

    def state_bytes(self, layout: Layout) -> int:
        sensors = int(layout[0])
        points = math.ceil(360 / search_step(self._places(sensors)))
        peaks = points // 16
        return 16 * (3 * sensors**2 + 2 * points * sensors + peaks**2 + 2 * LATEST * sensors)

    def start(self, layout: Layout) -> Tracker:
        sensors, parts = layout
        held = np.zeros((sensors * parts, HELD))
        sums = Sums(np.zeros((sensors, sensors), complex), np.zeros(len(held)), np.zeros(2))
        latest = np.zeros((LATEST, len(held)))
        return Tracker(sums, held, sums.copy(), latest, np.zeros(1, PROGRESS))

    def example(self) -> Frame:
        sensors = self.listed_sensors or (self.sources or 1) + 1
        return Frame("", {self.input: np.ones((1, sensors), np.complex128)}, dt=1.0)

    @staticmethod
    def run(finder: Finder, tracker: Tracker, segment: Segment) -> int:
        (x,), progress = segment.inputs, tracker.progress[0]
        every, memory = finder.task.pace(segment.dt, len(finder.gains))
        if segment.gap:
            tracker.forget(segment.gap, memory)
        if segment.gap >= RESTART:
            tracker.block.scale(0.0)
            tracker.held.fill(0.0)
        arrays = *tracker.block, tracker.held, tracker.latest, tracker.progress, segment.counters
        rows = first = 0
        while first < len(x):
            last = min(first + max(every - progress["pending"], 1), len(x))
            gather(x[first:last], every, arrays)
            if progress["pending"] >= every:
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

    def pace(self, dt: float, sensors: int) -> tuple[int, int]:
        """`every` and `memory`. A fast stream gets 50 rows a second, and a memory of five rows."""
        fast = round(min(1 / _ROWS_A_SECOND / dt, RESTART)) if dt else 0
        usual = max(_EVERY, fast)
        every = self.every or usual
        return every, self.memory or _ROWS_REMEMBERED * max(every, usual, 2 * sensors)

    def view(self, layout: Layout) -> Iterator[Panel]:
        ranks = range(self.sources or layout[0] - 1)
        lines = (
            Line(f"Source {k + 1}", "directions", k, "dots", live=k < _MOST_LIVE) for k in ranks
        )
        spectrum = Line("Spectrum, dB", "spectrum", style="image", live=False)
        yield Panel("Directions, strongest first", "°", (*lines, spectrum))
        yield Panel("Sources", "", (Line("Sources", "sources", 0),))

    def summary(self) -> DirectionSummary:
        return DirectionSummary()

    def _places(self, sensors: int) -> Floats:
        return self.coordinates(sensors) / self.wavelength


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
