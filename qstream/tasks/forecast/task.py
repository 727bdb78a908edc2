"""The `forecast` task: its settings, and what follows from them and a stream's first frame."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from qstream.tasks.forecast import loop, outputs, readings, saving, state
from qstream.tasks.forecast.axes import Axes, bearing, orient
from qstream.tasks.forecast.intervals import SCORES
from qstream.tasks.forecast.measure import (
    FASTEST_WIND,
    GUST_SECONDS,
    PEAK,
    SAMPLE,
    SLOWEST_FOR_GUSTS,
    SPEED,
    VECTOR,
)
from qstream.tasks.forecast.outputs import panels
from qstream.tasks.forecast.plan import plans_for, tracks_for, turns_of
from qstream.tasks.forecast.predictors import adaptive, regression
from qstream.tasks.forecast.predictors.interface import WORK
from qstream.tasks.forecast.results import Outputs
from qstream.tasks.forecast.screen import MISSING, MOST_COMPONENTS
from qstream.tasks.forecast.settings import Chosen, Horizons, Levels, samples_in, write_duration
from qstream.tasks.forecast.summary import ForecastSummary
from qstream.tasks.forecast.track import Sizes, Track
from qstream.toolkit import (
    DEVIATION_GAUGES,
    FILTERS,
    LARGEST_SAMPLE,
    SIDE,
    Array,
    Axis,
    Column,
    Columns,
    Floats,
    Frame,
    Gauge,
    Names,
    Output,
    Panel,
    RefusalError,
    Stream,
    Summary,
    Task,
    outputs_of,
    parse_duration,
    read_level,
    recent,
    wiener_gauges,
)

_LOGGED = ("speed", "gust", "direction", "deviation")
_MEAN_SECONDS = 600.0
_LEAST_WINDOW, _LONGEST_WINDOW = 64, 2**16
_FASTEST_SONIC = 0.01
"""An interval, in seconds."""
_MOST_INPUTS = 64
_ROUNDED = "the horizon of {} is rounded to {}: samples are {} apart"


class Forecast(Task):
    """Forecasts of the wind or of its gusts, with bounds, at one site or on a ring of them."""

    task: str = "forecast"
    input: str = "wind"
    """The field of wind components."""
    horizon: Horizons = (2,)
    """How far ahead: a count of samples, a duration, or a list of up to 16. It is rounded to whole
    samples."""
    target: Literal["wind", "gust"] = "wind"
    """The `wind` at the horizon, or the peak `gust` within it."""
    filter: Chosen = "default"
    """`default`, `persistence`, `mean`, or a filter as `NAME`, `anchored-NAME` or
    `increments-NAME`. In a table, write `anchored = true` or `increments = true`."""
    coverage: float = Field(default=0.9, gt=0, lt=1)
    """The share of outcomes that the bounds should hold."""
    levels: Levels = ()
    """Speeds, for each of which `probability` is the chance of passing it within the horizon."""
    inputs: Names = Field(default=(), max_length=_MOST_INPUTS)
    """Other streams, whose speeds help to forecast this one's."""
    screen: bool = True
    """Whether spikes and stuck readings are kept from the weights."""
    axes: Axes = "east-north"
    """Where a positive first and second component blow to, such as `"north-west"`."""
    north_offset: float = 0.0
    """The true bearing of the sensor's north, in degrees."""

    roles: ClassVar[str] = "wind"
    gauges: ClassVar[dict[str, str]] = DEVIATION_GAUGES | {
        "forecast_skill": "1 - MSE / the MSE of repeating the last value",
        "forecast_coverage_ratio": "Share of recent values inside their forecast interval",
        "wind_speed_meters_per_second": "The newest measured speed",
        "wind_gust_meters_per_second": "The newest measured gust",
        "wind_direction_degrees": "Where the newest measured wind came from",
        "forecast_speed_meters_per_second": "The forecast of the speed, or of the peak gust",
        "forecast_upper_meters_per_second": "The upper bound on the speed, or on the peak gust",
        "forecast_probability_ratio": "The chance of passing a level within the horizon",
    }
    run = staticmethod(loop.run)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.ring:
            self._require_network()
        if not all(level > 0 for level in self.speeds):
            raise ValueError(f"levels must be positive speeds, got {list(self.levels)}")
        if self.inputs and (self.ring or self.filter != "default"):
            raise ValueError("inputs need the default filter, and no ring")
        if len(set(self.inputs)) < len(self.inputs) or "*" in "".join(self.inputs):
            raise ValueError("inputs name streams in full, and once each")
        return self

    @property
    def speeds(self) -> list[float]:
        """The `levels` in m/s."""
        return [read_level(level, "m/s") for level in self.levels]

    @property
    def input_fields(self) -> tuple[str, ...]:
        return (self.input, *_LOGGED) if self.input == "wind" else (self.input,)

    @property
    def output_fields(self) -> tuple[Output, ...]:
        horizon = self._horizon_axis
        own = outputs.of_gusts(horizon) if self._gusts else outputs.of_wind(horizon)
        chances = outputs.of_levels(horizon, self._level_axis) if self.levels else ()
        return *own, *chances, *outputs.of_any(horizon)

    def layout(self, frame: Frame) -> Sizes:
        nodes, ring, components = self._shape(frame)
        horizons = tuple(
            each
            if isinstance(each, int)
            else samples_in(parse_duration(each), frame.dt, f"a horizon of {each}")
            for each in self.horizon
        )
        window = mean = 0
        if self._gusts or frame.dt:
            window = samples_in(GUST_SECONDS, frame.dt, "a three-second gust")
        if self.filter == "mean":
            mean = samples_in(_MEAN_SECONDS, frame.dt, "a ten-minute mean")
        slow = frame.dt > SLOWEST_FOR_GUSTS if frame.dt else self.input not in frame.fields
        if slow and self._gusts and not ("gust" in frame.fields and self.input == "wind"):
            raise RefusalError("field", self.no_gusts(frame.dt or 0.0))
        if ring:
            self._require_network()
        is_complex = not isinstance(self.filter, str) and self.filter.kind.model.parts == 2
        if self._gusts or ring or is_complex:
            components = min(components, 2)  # The horizontal wind.
        return Sizes(nodes, ring, components, horizons, _room_for(window), mean, slow)

    def no_gusts(self, dt: float) -> str:
        """Why slow samples can't stand in for a gust."""
        return (
            f"the samples have no gust, and at {write_duration(dt)} apart are too slow to give a "
            "three-second one: name or send the sensor's own `gust`, or make `target` the wind"
        )

    def remarks(self, frame: Frame) -> Iterator[str]:
        """Each horizon that is no whole number of samples."""
        for given in self.horizon:
            if isinstance(given, str) and frame.dt:
                count = samples_in(seconds := parse_duration(given), frame.dt, "")
                if not math.isclose(count * frame.dt, seconds, rel_tol=0.005):
                    spans = write_duration(count * frame.dt), write_duration(frame.dt)
                    yield _ROUNDED.format(given, *spans)

    def columns(self, layout: Sizes) -> Columns:
        sites = (layout.nodes,) if layout.ring else ()
        inputs = {"wind": Column((*sites, layout.components))}
        inputs |= dict.fromkeys(_LOGGED, Column(sites))
        inputs[SIDE] = Column((len(self.inputs), 1 + self.side_width))

        sizes, made = {"node": sites, "component": (layout.components,)}, outputs_of(self)
        columns = dict.fromkeys(Outputs._fields, Column((0,)))
        for name, output in made.items():
            if output.unit != "°" or layout.components > 1:
                columns[name] = output.column(sizes, int if name == "flag" else float)
        scores = layout.nodes, len(self._series), len(layout.horizons), len(SCORES)
        return Columns(inputs, columns | {"scores": Column(scores, published=False)}, layout.nodes)

    def prepare(self, layout: Sizes, fields: dict[str, Array]) -> dict[str, Array]:
        prepared = {name: fields[name] for name in (*self.input_fields[1:], SIDE) if name in fields}
        if (wind := fields.get(self.input)) is not None:
            parts = np.ascontiguousarray(wind).view(float) if wind.dtype.kind == "c" else wind
            each = math.prod(parts.shape[1:]) * (1 + (parts is not wind and wind.ndim == 1))
            parts = parts.reshape(len(wind), layout.nodes, each // layout.nodes)
            prepared["wind"] = parts[..., : layout.components]
        return prepared

    def constants(self, layout: Sizes) -> state.ForecastConstants:
        tracks = self.tracks(layout)
        origin, turn = orient(self.axes, self.north_offset)
        sizes = layout.components, len(layout.horizons), layout.mean_window
        bearings = origin, orient(self.axes, 0.0)[0], turn
        switches = self.screen, layout.slow, self._gusts, PEAK in self._series
        samples = np.zeros((loop.BLOCK + 1, layout.nodes, PEAK + 1), SAMPLE)
        samples["verdict"][-1] = MISSING
        return state.ForecastConstants(
            np.array([(*sizes, *bearings, *switches)], state.OPTIONS),
            plans_for(tracks, layout, self.coverage),
            turns_of(tracks),
            np.array(self.speeds, float),
            adaptive.numbers_of(tracks),
            samples,
            np.zeros(len(tracks), WORK),
            regression.scratch(len(self.inputs)),
        )

    def state_bytes(self, layout: Sizes) -> int:
        return state.size_of(layout, self.tracks(layout))

    def start(self, layout: Sizes) -> state.ForecastState:
        return state.start(layout, self.tracks(layout), bool(self.levels), len(self.inputs))

    def tracks(self, layout: Sizes) -> tuple[Track, ...]:
        return tracks_for(layout, self._series, self.filter, bool(self.inputs))

    def example(self) -> Frame:
        nodes = (len(self.ring),) if self.ring else ()
        longest = max(
            parse_duration(each) if isinstance(each, str) else 0.0 for each in self.horizon
        )
        fields = {self.input: np.ones((2, *nodes, 3)), "gust": np.ones((2, *nodes))}
        dt = max(GUST_SECONDS, longest) if self.input == "wind" or not self._gusts else GUST_SECONDS
        return Frame("example", fields, 0, 0.0, dt)

    def measure(self) -> Task:
        return WindMeasure(stage=self, ring=self.ring, rate=self.rate)

    def side_streams(self, stream: str) -> tuple[str, ...]:
        return self.inputs

    def side_values(self, frame: Frame) -> Floats:
        """A neighbour's speed."""
        if self._shape(frame)[1]:
            raise RefusalError("shape", "an input must be the wind of one site")
        fields = self.prepare(Sizes(1, False, 2, (), 0, 0, False), frame.fields)
        speed = fields.get("speed", np.full(len(frame), np.nan)).reshape(-1, 1)
        speed = np.where((speed >= 0) & (speed <= FASTEST_WIND), speed, np.nan)
        if "wind" in fields:
            length = np.hypot.reduce(fields["wind"], axis=-1, initial=0.0)
            speed = np.where(length <= LARGEST_SAMPLE, length, speed)
        return speed

    def read_gauges(self, stream: Stream) -> Iterator[Gauge]:
        """The measured values stand until there are new ones, as a logger's gust may be rare."""
        layout, own = stream.layout, stream.state
        orientation, count = orient(self.axes, self.north_offset), len(layout.horizons)
        for k, sensor in enumerate(own.sensors):
            values = {
                "wind_speed_meters_per_second": sensor["speed"],
                "wind_gust_meters_per_second": sensor["gust"],
            }
            if layout.components > 1:
                values["wind_direction_degrees"] = bearing(sensor["u"], sensor["v"], *orientation)
            for errors in [each for each in own.tracks["errors"][::count, k] if each["scored"]][:1]:
                values["forecast_coverage_ratio"] = errors["covered"]
                if errors["baseline"] > 0:
                    values["forecast_skill"] = 1 - errors["error"] / errors["baseline"]
            node = k if layout.ring else None
            yield from (Gauge(name, v, node) for name, v in values.items() if math.isfinite(v))

    def read_slow_gauges(self, stream: Stream) -> Iterator[Gauge]:
        built, filters = self.tracks(stream.layout)[0].filter, stream.state.filters
        if built and len(examples := recent.ordered(filters.examples)):
            x, d = examples[:, : built.inputs], examples[:, built.inputs :]
            yield from wiener_gauges(adaptive.live(filters, 0, built).deviation(x, d))

    def view(self, layout: Sizes) -> Iterator[Panel]:
        words = self._horizon_axis.words, self._level_axis.words
        return panels(layout, *words, self.ring, self.coverage, gusts=self._gusts)

    def summary(self) -> Summary:
        return ForecastSummary(self)

    def meaning(self, layout: Sizes) -> dict[str, Any]:
        """A change of `coverage`, `inputs` or the list of tracks keeps what still applies."""
        tracks = {track.name: saving.describe(track) for track in self.tracks(layout)}
        shape = {"input": self.input, "nodes": layout.nodes, "components": layout.components}
        return shape | {
            "tracks": tracks,
            "coverage": self.coverage,
            "inputs": list(self.inputs),
            "axes": self.axes,
        }

    def save(self, stream: Stream) -> dict[str, Array]:
        return saving.save(stream.state, self.tracks(stream.layout))

    def load(self, stream: Stream, saved: Mapping[str, Array], meaning: dict[str, Any]) -> None:
        layout = stream.layout
        saving.load(stream.state, self.tracks(layout), saved, meaning, self.meaning(layout))

    @property
    def _gusts(self) -> bool:
        return self.target == "gust"

    @property
    def _horizon_axis(self) -> Axis:
        words = (f"{h} samples ahead" if isinstance(h, int) else f"{h} ahead" for h in self.horizon)
        return Axis("horizon", tuple(map(str, self.horizon)), tuple(words), len(self.horizon) > 1)

    @property
    def _level_axis(self) -> Axis:
        words = (each if isinstance(each, str) else f"{each:g} m/s" for each in self.levels)
        return Axis("level", tuple(f"{speed:g}" for speed in self.speeds), tuple(words))

    @property
    def _series(self) -> tuple[int, ...]:
        return (PEAK,) if self._gusts else (VECTOR, SPEED, PEAK) if self.levels else (VECTOR, SPEED)

    def _shape(self, frame: Frame) -> tuple[int, bool, int]:
        """The count of nodes, whether they are a ring, and the count of components."""
        name = next((name for name in self.input_fields if name in frame.fields), None)
        if name is None:
            wanted, present = (
                ", ".join(map(repr, each)) for each in (self.input_fields, frame.fields)
            )
            raise RefusalError("field", f"expected one of the fields {wanted}, got {present}")
        values = frame.fields[name]
        shape = values.shape[1:]
        if name != self.input:
            if len(shape) > 1 or not all(shape):
                raise RefusalError(
                    "shape", f"{name!r} must be (n,) or (n, nodes), got {values.shape}"
                )
            return math.prod(shape), bool(self.ring) or math.prod(shape) > 1, 2
        # A complex number is a last axis of two components.
        shape += (2,) if values.dtype.kind == "c" else ()
        ring = bool(self.ring) or len(shape) == 2
        nodes, components = (*shape, 1)[:2] if ring else (1, *shape, 1)[:2]
        if len(shape) > 2 or not nodes or not 0 < components <= MOST_COMPONENTS:
            raise RefusalError(
                "shape",
                f"{name!r} must have the shape (n, components) or (n, nodes, components), "
                f"with one to four components, got {values.shape}",
            )
        return nodes, ring, components

    def _require_network(self) -> None:
        if not isinstance(self.filter, str) and not self.filter.kind.networked:
            names = ", ".join(name for name, kind in FILTERS.items() if kind.networked)
            raise RefusalError("shape", f"a ring can't use {self.filter.type}; choose from {names}")


class WindMeasure(Task):
    """A stage's measured speed and gust. It needs no rate: without one, each sample counts."""

    task: str = "wind measure"
    stage: Forecast

    output_fields = (*readings.MeasuredWind._fields, "flag")
    run = staticmethod(readings.run)

    @property
    def input_fields(self) -> tuple[str, ...]:
        return self.stage.input_fields

    def layout(self, frame: Frame) -> Sizes:
        nodes, ring, components = self.stage._shape(frame)
        window = samples_in(GUST_SECONDS, frame.dt or _FASTEST_SONIC, "")
        room, horizons = _room_for(min(window, _LONGEST_WINDOW)), (1,) * len(self.stage.horizon)
        return Sizes(nodes, ring, min(components, 2), horizons, room, 0, False)

    def columns(self, layout: Sizes) -> Columns:
        inputs, made, nodes, _ = self.stage.columns(layout)
        return Columns(inputs, {name: made[name] for name in self.output_fields}, nodes)

    def prepare(self, layout: Sizes, fields: dict[str, Array]) -> dict[str, Array]:
        return self.stage.prepare(layout, fields)

    def constants(self, layout: Sizes) -> Floats:
        return np.array(self.stage.speeds, float)

    def state_bytes(self, layout: Sizes) -> int:
        return 8 * layout.nodes * layout.window

    def start(self, layout: Sizes) -> readings.WindReadings:
        return readings.start(layout.nodes, layout.window)

    def example(self) -> Frame:
        return self.stage.example()


def _room_for(window: int) -> int:
    """A power of two, so that a rate that wavers keeps its layout."""
    return max(_LEAST_WINDOW, 1 << (window - 1).bit_length())
