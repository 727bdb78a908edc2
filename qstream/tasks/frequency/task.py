"""The `frequency` task: its settings, columns, alarms and gauges."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import BeforeValidator, Field, field_validator, model_validator

from qstream.tasks.frequency import readings
from qstream.tasks.frequency.bandpass import Band
from qstream.tasks.frequency.event_log import as_frame
from qstream.tasks.frequency.events import EVENT_FIELDS, KINDS
from qstream.tasks.frequency.model import SHORTEST_SPAN
from qstream.tasks.frequency.outputs import COLUMNS, declared
from qstream.tasks.frequency.sequences import SEQUENCE_FIELDS
from qstream.tasks.frequency.state import (
    GridConstants,
    GridState,
    load,
    new_state,
    newest_first,
    save,
)
from qstream.tasks.frequency.summary import FrequencySummary
from qstream.tasks.frequency.tracker import skip, track
from qstream.toolkit import (
    DEVIATION_GAUGES,
    AlarmSettings,
    Array,
    Batch,
    Column,
    Columns,
    Deviation,
    Floats,
    Frame,
    Gauge,
    Line,
    Names,
    Output,
    Panel,
    RefusalError,
    Seconds,
    StateMismatchError,
    Stream,
    Task,
    outputs_of,
    read_field,
    read_level,
    recent,
    wiener_gauges,
)

_PHASE = re.compile(r"(?:(\d+):)?([abc])", re.IGNORECASE)
_FASTEST_RATE = 1e8
_SAME_RATE = 1e-3  # A rate that is measured from times differs a little each time.
_MOST_LIVE, _MOST_PLOTTED = 4, 10
"""Meters of a ring."""
_RECOVERY = 0.5
"""Seconds on a 50 Hz grid, within which the estimate is back after any one step or short loss."""
_CLEAR_HOLD = 0.06
"""Seconds on a 50 Hz grid: longer than one step or phase jump can bend an RMS value or a phasor."""
_Volts = Annotated[float, BeforeValidator(lambda level: read_level(level, "V")), Field(gt=0)]
_Hertz = Annotated[float, BeforeValidator(lambda level: read_level(level, "Hz"))]


class Meters(NamedTuple):
    """A stream's layout. Two `channels` are line voltages, which make three phases."""

    nodes: int
    channels: int
    dt: float

    @property
    def phases(self) -> int:
        return 1 if self.channels == 1 else 3


class Frequency(Task):
    """A grid's frequency, RMS voltages, phasors and events, from its waveforms."""

    task: str = "frequency"
    input: str = "voltage"
    """The field of voltages: (n, 3), (n, 1), (n, 2) for ab and bc, or (n, meters, phases)."""
    window: Seconds | None = Field(default=None, gt=0, le=10)
    """The longest time that an estimate spans; by default 0.2 s, or ten cycles of another grid.
    Longer is quieter, and later."""
    invert: Names = ()
    """Phases that are wired backwards: "b", or "2:b" for node 2 of a ring alone."""
    nominal: _Volts | None = None
    """The RMS voltage that events are measured against, as each channel reads it: `"6.35 kV"` for
    the phases of an 11 kV grid. Otherwise each phase's recent level."""
    nominal_hz: _Hertz | None = Field(default=None, ge=5, le=2000)
    """The grid's frequency, if it is neither 50 nor 60 Hz."""
    reports: float | None = Field(default=None, ge=1, le=1000)
    """Rows a second, at whole multiples of their interval, so that two meters can be compared.
    Otherwise there is one each cycle."""
    bandpass: Literal["wide", "narrow"] = "wide"
    """The narrow filter rejects interharmonics, and takes twice as long to settle."""

    roles: ClassVar[str] = "voltage"
    gauges: ClassVar[dict[str, str]] = {
        "frequency_hertz": "Grid frequency.",
        "rocof_hertz_per_second": "Rate of change of the grid frequency.",
        "voltage_rms_volts": "A phase's RMS voltage over the last cycle.",
        "unbalance_ratio": "Negative-sequence over positive-sequence voltage.",
        "reversed_phase": "The phase, from 1 to 3, that is wired backwards; otherwise 0.",
    } | DEVIATION_GAUGES

    run = staticmethod(track)

    @field_validator("invert")
    @classmethod
    def _check_phases(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if not _PHASE.fullmatch(name):
                raise ValueError(f"expected a, b or c, or a node's phase such as 2:b, got {name!r}")
        return names

    @field_validator("alarms")
    @classmethod
    def _watch_volts(cls, alarms: dict[str, AlarmSettings]) -> dict[str, AlarmSettings]:
        """A level in volts needs no `field`."""
        return {
            name: alarm.model_copy(update={"field": alarm.field or "rms"})
            if str(alarm.level).rstrip().endswith(("v", "V"))
            else alarm
            for name, alarm in alarms.items()
        }

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        shortest = 0.05 / self.band.scale
        if self.window and self.window < shortest:
            raise ValueError(f"'window' must be at least {shortest:.3g} s, got {self.window:g}")
        return self

    @property
    def band(self) -> Band:
        return Band.around(self.nominal_hz, self.bandpass)

    @property
    def input_fields(self) -> tuple[str, ...]:
        return (self.input,)

    @property
    def output_fields(self) -> tuple[Output, ...]:
        # A step also flags the rows that lagged behind it, by half a window.
        outage = _RECOVERY / min(self.band.scale, 1) + self._window / 2
        hold = _CLEAR_HOLD / self.band.scale
        is_slow = self.reports and self.reports * hold < 1  # One row's RMS values then span it.
        return declared(self.band, outage, 0.0 if is_slow else hold)

    @property
    def _window(self) -> float:
        return self.window or 0.2 / self.band.scale

    @property
    def _lag(self) -> float:
        """The most seconds by which rows can be behind the samples."""
        return (self._window + self.band.seconds) / 2 + 2 / self.band.lowest

    def example(self) -> Frame:
        nodes = max([len(self.ring), 1, *((node or 0) + 1 for node, _ in self._inverted())])
        return Frame("", {self.input: np.zeros((1, nodes, 3))}, dt=1e-3 / self.band.scale)

    def layout(self, frame: Frame) -> Meters:
        voltage = read_field(frame, self.input)
        if voltage.dtype.kind == "c":
            detail = f"{self.input!r} is complex: frequency needs the waveform, not phasors"
            raise RefusalError("phasors", detail)
        nodes, shape = 1, voltage.shape[1:]
        if self.ring or len(shape) > 1:
            nodes, shape = shape[0], shape[1:]
        if shape not in ((), (1,), (2,), (3,)) or not nodes:
            expected = "one phase, three, or two line voltages"
            detail = f"{self.input!r} must hold {expected}, got {voltage.shape[1:]} a sample"
            raise RefusalError("shape", detail)
        channels = math.prod(shape)
        for name, (node, phase) in zip(self.invert, self._inverted(), strict=True):
            if (node or 0) >= nodes or phase >= channels:
                raise RefusalError("shape", f"'invert' names {name!r}, which the stream lacks")
        return Meters(nodes, channels, 1 / self._rate(frame.dt))

    def _rate(self, dt: float | None) -> float:
        if not dt:
            advice = "the samples have neither times nor a dt, so set 'rate' (--rate in replay)"
            raise RefusalError("rate", f"frequency needs the sampling rate: {advice}")
        rate = round(1 / dt, 4)  # So that rounding in dt does not make a new layout.
        if rate < self.band.slowest_rate:
            raise RefusalError(
                "rate",
                f"a sampling rate of {rate:g} Hz is too slow: frequency needs the waveform at "
                f"{self.band.slowest_rate:g} Hz or more, not RMS readings or phasors",
            )
        if rate > _FASTEST_RATE:
            raise RefusalError("rate", f"a sampling rate of {rate:g} Hz is too fast")
        if rate < (self.reports or 0):
            raise RefusalError("rate", f"'reports' is over the sampling rate of {rate:g} Hz")
        return rate

    def columns(self, layout: Meters) -> Columns:
        each = (layout.nodes,) if layout.nodes > 1 else ()
        sizes = {"node": each, "phase": (layout.phases,)}
        ended = Column((self._events_a_row(layout), len(EVENT_FIELDS)), published=False)
        made = {name: output.column(sizes) for name, output in outputs_of(self).items()}
        made |= {"seq": Column(dtype=int), "t": Column(), "ended": ended}
        if layout.phases == 1:
            made |= dict.fromkeys(SEQUENCE_FIELDS, Column((0,))) | {"magnitude": Column(each)}
        ordered = {name: made[name] for name in COLUMNS}
        inputs = {self.input: Column((layout.nodes, layout.phases))}
        # A row comes each cycle. More fill a short gap, and the lag when rows catch up with a step.
        most = self.reports or 2 * self.band.highest
        rows = most * layout.dt, math.ceil(most * (self._lag + self.band.seconds / 2)) + 2
        return Columns(inputs, ordered, layout.nodes, rows)

    def prepare(self, layout: Meters, fields: dict[str, Array]) -> dict[str, Array]:
        voltage = fields[self.input].reshape(-1, layout.nodes, layout.channels)
        if self.invert:
            voltage = voltage * self.signs(layout)
        if layout.channels == 2:
            with np.errstate(all="ignore"):  # What is not finite is counted as missing.
                voltage = np.dstack([voltage, -voltage[..., 0] - voltage[..., 1]])
        return {self.input: voltage}

    def signs(self, layout: Meters) -> Floats:
        """(nodes, channels): −1 for each that is inverted, and otherwise 1."""
        signs = np.ones((layout.nodes, layout.channels))
        for node, phase in self._inverted():
            signs[slice(None) if node is None else node, phase] = -1
        return signs

    def _inverted(self) -> list[tuple[int | None, int]]:
        parts = (name.lower().rpartition(":") for name in self.invert)
        return [(int(node) if node else None, "abc".index(phase)) for node, _, phase in parts]

    def constants(self, layout: Meters) -> GridConstants:
        band, dt = self.band, layout.dt
        optional = (self.nominal or 0.0, self.nominal_hz or 0.0, self.reports or 0.0)
        basis = np.zeros((2, band.length(dt)))
        sizes = band.hop(dt), band.longest_loss(dt), self._span(dt)
        return GridConstants(band, band.taps(dt), dt, *sizes, *optional, basis)

    def _span(self, dt: float) -> int:
        return max(round(self._window / (self.band.hop(dt) * dt)), SHORTEST_SPAN)

    def _lines(self, dt: float) -> tuple[int, int]:
        """The raw samples, and the filtered hops, that each phase keeps."""
        hops = max(self._span(dt), math.ceil(recent.WINDOW / self.band.hop(dt)))
        pending = 2 * self.band.hop(dt) + self.band.longest_loss(dt)
        return self.band.length(dt) + pending, hops + 2

    def _events_a_row(self, layout: Meters) -> int:
        cycles = math.ceil(self.band.highest / self.reports) if self.reports else 1
        return layout.nodes * len(KINDS) * cycles

    def state_bytes(self, layout: Meters) -> int:
        return 16 * layout.nodes * layout.phases * sum(self._lines(layout.dt))

    def start(self, layout: Meters) -> GridState:
        windows = math.ceil(self._lag * 4 * self.band.highest)
        ended = (self._events_a_row(layout), len(EVENT_FIELDS))
        lines = ((layout.nodes, layout.phases, 2 * size) for size in self._lines(layout.dt))
        return new_state(self.band, layout.dt, *lines, windows=windows, ended=ended)

    def measure(self) -> Task:
        plain = self.model_copy(update={"reports": None})  # Which could refuse a slow rate.
        return VoltageMeasure(stage=plain, ring=self.ring, rate=self.rate)

    def events(self, results: Batch) -> Iterator[tuple[int, Frame]]:
        ended = results.fields["ended"]
        rows = np.flatnonzero(~np.isnan(ended[:, 0, 0]))
        for index in dict.fromkeys(map(results.segment_of, rows.tolist())):
            first, count = results.segments[["first", "count"]][index].item()
            table = ended[first : first + count].reshape(-1, len(EVENT_FIELDS))
            frame = as_frame(table[~np.isnan(table[:, 0])], is_ring=results.fields["rms"].ndim > 2)
            yield index, replace(frame, stream=results.streams[index], run=results.runs[index])

    def read_gauges(self, stream: Stream) -> Iterator[Gauge]:
        """The last steady estimate, which stands through a disturbance."""
        clock = stream.state.clock[0]
        if clock["locked"] and stream.state.meters["span"].any():
            yield Gauge("frequency_hertz", clock["hertz"])
            yield Gauge("rocof_hertz_per_second", clock["rocof"])

    def read_slow_gauges(self, stream: Stream) -> Iterator[Gauge]:
        """The one weight, 2 cos ω, beside the recent samples' least-squares one, in Hz²."""
        state, hop = stream.state, stream.constants.hop
        lines = newest_first(state.filtered, state.clock[0]["samples"] // hop)
        v = lines[state.meters["span"] > 0, :, : math.ceil(recent.WINDOW / hop) + 2]
        x, d = v[..., 1:-1], v[..., :-2] + v[..., 2:]
        x, d = x[np.isfinite(x + d)], d[np.isfinite(x + d)]
        if state.clock[0]["locked"] and x @ x > 0:
            wiener = x @ d / (x @ x)
            msd, least = (state.clock[0]["h"] - wiener) ** 2, np.sum((d - wiener * x) ** 2)
            excess = float(msd * (x @ x) / (least or math.nan))
            # The weight hardly moves with the frequency, so its own square would be near -130 dB.
            omega = np.arccos(np.clip(state.clock[0]["h"] / 2, -0.999999, 0.999999))
            hertz_per_weight = state.clock[0]["hertz"] / (2 * omega * np.sin(omega))
            yield from wiener_gauges(Deviation(float(msd * hertz_per_weight**2), excess))

    def view(self, layout: Meters) -> Iterator[Panel]:
        yield Panel("Frequency", "Hz", (Line("Frequency", "frequency_hz", 0),))
        names = ("ab", "bc") if layout.channels == 2 else "abc"[: layout.channels]
        waves = (Line(name, self.input, k, live=False) for k, name in enumerate(names))
        yield Panel(f"Waveform{' at node 0' * (layout.nodes > 1)}", "V", tuple(waves))
        nodes = range(min(layout.nodes, _MOST_PLOTTED))
        for node in nodes:
            place, live = f" at node {node}" * (layout.nodes > 1), node < _MOST_LIVE
            phases = enumerate("abc"[: layout.phases], node * layout.phases)
            lines = tuple(Line(f"Phase {name}", "rms", k, live=live) for k, name in phases)
            yield Panel(f"RMS voltage{place}", "V", lines)
        if layout.phases > 1:
            labels = [f"Node {node}" for node in nodes] if layout.nodes > 1 else ["Unbalance"]
            lines = tuple(Line(labels[k], "unbalance", k, live=k < _MOST_LIVE) for k in nodes)
            yield Panel("Unbalance", "ratio", lines)

    def summary(self) -> FrequencySummary:
        return FrequencySummary(self)

    def meaning(self, layout: Meters) -> dict[str, Any]:
        lines = {"dt": layout.dt, "bandpass": self.bandpass, "signs": self.signs(layout).tolist()}
        return {"grid": [layout.nodes, layout.channels, self.band.scale], "lines": lines}

    def save(self, stream: Stream) -> dict[str, Array]:
        return save(stream.constants, stream.state)

    def load(self, stream: Stream, saved: Mapping[str, Array], meaning: dict[str, Any]) -> None:
        now = self.meaning(stream.layout)
        if meaning["grid"] != now["grid"]:
            raise StateMismatchError("it was learned on other meters, phases or 'nominal_hz'")
        if not math.isclose(meaning["lines"]["dt"], stream.layout.dt, rel_tol=_SAME_RATE):
            raise StateMismatchError("it was learned at another sampling rate")
        same_lines = meaning["lines"] == now["lines"]
        load(stream.constants, stream.state, saved, lines=same_lines)
        if not same_lines:  # The levels stand, and the lines fill again as after a gap.
            skip(stream.constants, stream.state, 1)


class VoltageMeasure(Task):
    """A stage's one-cycle RMS voltages, and any frequency that is outside its band."""

    task: str = "voltage measure"
    stage: Frequency

    output_fields = readings.MeasuredVoltage._fields
    run = staticmethod(readings.run)

    @property
    def input_fields(self) -> tuple[str, ...]:
        return self.stage.input_fields

    def layout(self, frame: Frame) -> Meters:
        return self.stage.layout(frame)

    def columns(self, layout: Meters) -> Columns:
        inputs, made, nodes, _ = self.stage.columns(layout)
        # Windows are half a cycle apart, less rounding, at up to twice the band's top.
        rows = 5 * self.stage.band.highest * layout.dt, 2
        return Columns(inputs, {name: made[name] for name in self.output_fields}, nodes, rows)

    def prepare(self, layout: Meters, fields: dict[str, Array]) -> dict[str, Array]:
        return self.stage.prepare(layout, fields)

    def constants(self, layout: Meters) -> tuple[Band, float, int, int]:
        band, dt = self.stage.band, layout.dt
        return band, dt, band.hop(dt), band.longest_loss(dt)

    def state_bytes(self, layout: Meters) -> int:
        return 16 * layout.nodes * layout.phases * self.stage.band.length(layout.dt)

    def start(self, layout: Meters) -> readings.VoltageReadings:
        return readings.start(layout.nodes, layout.phases, self.stage.band.length(layout.dt))

    def example(self) -> Frame:
        return self.stage.example()
