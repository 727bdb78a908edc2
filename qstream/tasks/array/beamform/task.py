"""The `beamform` task's settings, the frames that it takes, and what it keeps."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field, field_validator, model_validator

from qstream.filters import CRLS, Filter
from qstream.tasks.array.beamform import blocks, loop, report, steering, wideband
from qstream.tasks.array.beamform.follow import turn
from qstream.tasks.array.beamform.solver import FIRST_INTERVAL, LONGEST_INTERVAL
from qstream.tasks.array.beamform.state import (
    AIM,
    MOST_SOURCES,
    NO_MAIN,
    PROGRESS,
    SCHEDULE,
    Beam,
    BeamConstants,
    Following,
)
from qstream.tasks.array.geometry import ArrayTask, Shape
from qstream.tasks.array.snapshots import HELD
from qstream.toolkit import (
    DEVIATION_GAUGES,
    NUMBERS,
    SIDE,
    TRUTH,
    Array,
    Column,
    Columns,
    Complexes,
    FilterChoice,
    Flag,
    Floats,
    Frame,
    Gauge,
    InputError,
    Line,
    Output,
    Panel,
    RefusalError,
    Segment,
    Stream,
    column,
    for_numbers,
    read_field,
    recent,
    wiener_gauges,
)

Angle = Annotated[float, Field(ge=-360, le=360)]

_WIDEBAND_TAPS = 16
# Without a reference the wanted signal is in the error, and only a long memory averages it away.
_FORGETTING, _BLIND_FORGETTING = 0.999, 0.9999
_TOLERANCE, _NEAR_TOLERANCE = 2.0, 30.0
_PHASE_ERROR, _CALIBRATED_PHASE_ERROR = 10.0, 3.0
_WIENER_PER_WEIGHT, _WIENER_INPUTS = 4, 512
_FOR_ANY_AIM = ("covariance", "means", "held", "schedule", "subbands.covariance")
_SOLVER = (*_FOR_ANY_AIM, "combiner", "subbands", "block")
_AIM_KEYS = {
    *("look", "near", "elevation", "tolerance", "speed"),
    *("spacing", "positions", "wavelength", "calibration"),
}


class Beamform(ArrayTask):
    """Combine an array's sensors. It follows a reference unless `look` or `main` is set."""

    gauges: ClassVar[dict[str, str]] = DEVIATION_GAUGES | {
        "beamformer_gain_ratio": "Power of the reference or main beam over what is left of it, "
        "less what the wanted signal may have lost.",
        "reference_mismatch": "1 while a beamformer's reference does not match its array.",
        "look_degrees": "Where a beam looks, anticlockwise from straight ahead.",
    }
    side_width: ClassVar[int] = 2 * MOST_SOURCES

    reference: str = "d"
    """The field with the wanted waveform: (n,), or (n, 4) for crossed dipoles."""
    min_coherence: float = Field(default=0.2, ge=0, lt=1)
    """A reference is reported as bad if the array explains less of its power than this."""
    look: float | str | None = Field(default=None, union_mode="left_to_right")
    """Where to look: degrees anticlockwise from straight ahead, or a `direction` stage's name."""
    near: Angle | None = None
    """Of that stage's sources, follow the one nearest to this angle, not the strongest."""
    tolerance: float | None = Field(default=None, ge=0, le=180)
    """The degrees by which `look` may be wrong, by default 2; or `near`, by default 30."""
    phase_error: float | None = Field(default=None, ge=1, le=45)
    """The RMS degrees by which the channels may be wrong: 10, or with `calibration` 3."""
    main: int | None = Field(default=None, ge=0)
    """The channel, from 0, that holds the wanted signal."""
    taps: int | None = Field(default=None, ge=1)
    """The filter's taps for each sensor: by default 1, or 16 with `main`. With `look` on real
    samples, setting it or `delay` replaces the solver in each band by a time-domain filter."""
    delay: int | None = Field(default=None, ge=0)
    """Samples by which the reference, main beam or main channel is held back: by default none with
    a reference, and otherwise half the taps."""
    filter: FilterChoice = FilterChoice(type="rls")
    """The adaptive filter. A real one's name stands for its rule, on whatever numbers arrive."""

    run = staticmethod(loop.run_filter)

    @field_validator("filter")
    @classmethod
    def _check_filter(cls, choice: FilterChoice) -> FilterChoice:
        if choice.kind.networked:
            raise ValueError(f"this task can't use {choice.type}, which is for a ring of nodes")
        return choice

    @model_validator(mode="after")
    def _check_mode(self) -> Self:
        if self.look is not None and self.main is not None:
            raise ValueError("set 'look' or 'main', not both")
        if self.look is not None and not self.has_geometry:
            raise ValueError("'look' needs the array's geometry: set 'spacing' or 'positions'")
        if isinstance(self.look, float) and (abs(self.look) > 360 or (self.tolerance or 0) > 45):
            raise ValueError("'look' must be from -360 to 360, and its 'tolerance' at most 45")
        if self.near is not None and not self.follows:
            raise ValueError("'near' chooses among the sources of the stage that 'look' names")
        if self.follows and self.tolerance is not None and self.near is None:
            raise ValueError("for a beam that follows a stage, 'tolerance' is that of 'near'")
        if self.look is None and (self.phase_error or self.speed):
            raise ValueError("'phase_error' and 'speed' are for a beam with 'look'")
        if self.calibration and not self.has_geometry:
            raise ValueError("'calibration' needs the array's 'spacing' or 'positions'")
        if self.input == self.reference and not self.blind:
            raise ValueError("'input' and 'reference' must be two fields")
        return self

    @property
    def blind(self) -> bool:
        """Whether it works without a reference."""
        return self.look is not None or self.main is not None

    @property
    def follows(self) -> bool:
        return isinstance(self.look, str)

    @property
    def leak(self) -> float:
        """The share of a signal's power that the channels' errors are expected to scatter."""
        usual = _CALIBRATED_PHASE_ERROR if self.calibration else _PHASE_ERROR
        return math.radians(self.phase_error or usual) ** 2

    @property
    def input_fields(self) -> tuple[str, ...]:
        return (self.input,) if self.blind else (self.input, self.reference)

    @property
    def output_fields(self) -> tuple[Output | str, ...]:
        look = Output("look", "look direction", "°", axes=())
        more = (look,) if self.follows else () if self.blind else ("error",)
        return "output", *more, "flag"

    def side_streams(self, stream: str) -> tuple[str, ...]:
        return (f"{self.look}/{stream}",) if self.follows else ()

    def side_values(self, frame: Frame) -> Floats:
        values = np.full((len(frame), 2, MOST_SOURCES), np.nan)
        angles, snr_db = (read_field(frame, name) for name in ("directions", "snr_db"))
        for place, found in enumerate((angles, 10 ** (snr_db / 10))):
            values[:, place, : found.shape[1]] = found[:, :MOST_SOURCES]
        if "flag" in frame.fields:  # Where nothing fits a direction, the geometry is in doubt.
            unfit = frame.fields["flag"].reshape(len(frame)) == Flag.NO_SIGNAL
            values[unfit & np.isnan(values[:, 0, 1])] = np.nan
        return values.reshape(len(frame), self.side_width)

    def example(self) -> Frame:
        sensors = self.listed_sensors or max(2, (self.main or 0) + 1)
        parts = self.filter.kind.model.parts
        if parts == 1 and not self.speed and for_numbers(self.filter, 2):
            parts = 2
        shape, kind, _ = column((1, sensors), parts)
        return Frame("", {self.input: np.zeros(shape, kind)}, dt=1.0)

    def layout(self, frame: Frame) -> Shape:
        sensors, parts, _ = layout = self.snapshot_shape(frame, steered=self.look is not None)
        d = None if self.blind else frame.fields.get(self.reference)
        if d is not None:
            number = d.shape[1:] in ((), (1,)) and (parts > 1 or d.dtype.kind != "c")
            if not (number or (parts == 4 and d.shape[1:] == (4,) and d.dtype.kind != "c")):
                detail = f"{self.reference!r} must be a series of {NUMBERS[parts]}, like each "
                raise RefusalError("shape", f"{detail}sensor, got {d.dtype} {d.shape}")
        if cause := self._unfit(layout):
            raise self.misfit(sensors, cause)
        return layout

    def _unfit(self, layout: Shape) -> str | None:
        sensors, parts, steered = layout
        if self.blind and sensors < 2:
            return "cancelling takes two or more"
        if (self.main or 0) >= sensors:
            return f"'main' is {self.main}, and counts from 0"
        if for_numbers(self.filter, parts) is None:
            return f"they give {NUMBERS[parts]}, which {self.filter.type} can't take"
        if self.filter.taps not in (None, sensors * self.span(layout)[0]):
            return f"'filter.taps' is {self.filter.taps}: leave it out, and set the stage's 'taps'"
        if steered and self.tolerance is not None and not self.follows:
            return "they are real: set 'phase_error', not 'tolerance'"
        return None

    def span(self, layout: Shape) -> tuple[int, int]:
        """The taps and the delay. A canceller reaches both ways in time unless told otherwise."""
        taps = self.taps or (_WIDEBAND_TAPS if self.main is not None or layout.dt else 1)
        return taps, taps // 2 * self.blind if self.delay is None else self.delay

    def solves(self, layout: Shape) -> bool:
        """Whether least squares comes from the covariance, in place of the recursion of RLS."""
        one_tap = (
            (self.taps, self.delay) == (None, None) if layout.dt else self.span(layout) == (1, 0)
        )
        return self._is_plain_rls and self.look is not None and one_tap

    @property
    def _is_plain_rls(self) -> bool:
        given = self.filter.model_dump(exclude={"type", "taps", "forgetting"}, exclude_none=True)
        return self.filter.type in ("rls", "crls", "qrls") and list(given) == ["frozen"]

    def _block_size(self, layout: Shape) -> int:
        """The rows that stand for a block of a fast stream, or 0 if it learns from each sample."""
        fits = (
            layout.parts == 2
            and layout.sensors <= blocks.MOST_SENSORS
            and self.span(layout) == (1, 0)
        )
        slowly = (self.filter.forgetting or _FORGETTING) >= blocks.LEAST_FORGETTING
        learns = self._is_plain_rls and not self.blind and not self.filter.frozen
        return (layout.sensors + 1) * (learns and fits and slowly)

    def run_for(self, layout: Shape) -> Callable[[Any, Beam, Segment], None]:
        if layout.dt:
            return wideband.SubbandBeam.run
        return loop.run_solver if self.solves(layout) else loop.run_filter

    def build(self, layout: Shape, channels: int) -> Filter:
        """The filter on this many channels."""
        fixed = self.blind and not self.follows
        choice = for_numbers(self.filter, layout.parts) or self.filter
        forgetting = _BLIND_FORGETTING if fixed else _FORGETTING
        if layout.dt and self.solves(layout):
            forgetting = wideband.FORGETTING
        return choice.with_defaults(forgetting=forgetting).build(
            taps=channels * self.span(layout)[0]
        )

    def learned(self, stream: Stream) -> Filter:
        """A stream's filter, on its live arrays."""
        channels = self._channels(stream.layout, stream.state.beams)
        return self.build(stream.layout, channels).on(stream.state.filter)

    def columns(self, layout: Shape) -> Columns:
        number, nothing = column((), layout.parts), Column((0,))
        inputs = {
            self.input: column((layout.sensors,), layout.parts),
            "" if self.blind else self.reference: nothing if self.blind else number,
            SIDE: Column((1, 1 + self.side_width)) if self.follows else nothing,
        }
        outputs = {
            "output": number,
            "error": nothing if self.blind else number,
            "look": Column() if self.follows else nothing,
        }
        return Columns(inputs, outputs)

    def prepare(self, layout: Shape, fields: dict[str, Array]) -> dict[str, Array]:
        d = None if self.blind else fields.get(self.reference)
        if d is None or layout.parts < 4 or d.shape[1:] == (4,):
            return fields
        quaternions = np.zeros((len(d), 4))  # The complex unit is the quaternion j.
        quaternions[:, 0], quaternions[:, 2] = d.real.ravel(), d.imag.ravel()
        return fields | {self.reference: quaternions}

    def constants(self, layout: Shape) -> BeamConstants | wideband.SubbandBeam:
        rule = self.build(layout, self._channels(layout, self._beams(layout)))
        forgetting = 0.0 if rule.frozen else float(getattr(rule, "forgetting", 0.0))
        own = for_blocks = (0, np.zeros(0)) if self.solves(layout) else rule.constants()
        if rows := self._block_size(layout):
            faster = CRLS(taps=layout.sensors, forgetting=forgetting ** (blocks.BLOCK / rows))
            for_blocks = faster.constants()
        constants = BeamConstants(
            own,
            for_blocks,
            main=(self.main or 0) if self.blind else NO_MAIN,
            min_coherence=float(self.min_coherence),
            leak=self.leak,
            forgetting=forgetting if self.solves(layout) else None,
            following=self._following(layout),
            scratch=np.zeros((3, max(rule.inputs, layout.sensors, 4))),
        )
        return wideband.SubbandBeam(self, layout, constants) if layout.dt else constants

    def state_bytes(self, layout: Shape) -> int:
        (sensors, parts, _), (taps, delay) = layout, self.span(layout)
        floats = parts * ((recent.WINDOW + 2 * taps) * (sensors + 1) + delay)
        if self.look is not None:
            floats += 4 * sensors**2
        floats += 4 * sensors**2 * self.frame_size(layout)
        return self.build(layout, sensors).state_bytes + 8 * floats

    def start(self, layout: Shape) -> Beam:
        (sensors, parts, _), (taps, delay), beams = layout, self.span(layout), self._beams(layout)
        channels = self._channels(layout, beams)
        rule, width = self.build(layout, channels), (channels + 1) * parts
        progress, schedule, aim = np.zeros(1, PROGRESS), np.zeros(1, SCHEDULE), np.zeros(1, AIM)
        progress["status"] = 0 if rule.frozen else Flag.WARMING_UP
        schedule["interval"], aim["look"], aim["heard"] = FIRST_INTERVAL, np.nan, np.nan
        size, solves = self.frame_size(layout), self.solves(layout)
        solved = sensors * (solves and not size)
        rows = self._block_size(layout)
        return Beam(
            rule.start(),
            channels=np.zeros(rule.inputs),
            targets=np.zeros((delay + 1) * parts),
            outputs=np.zeros(taps * parts),
            beams=beams,
            covariance=np.zeros((solved, solved), np.complex128),
            means=np.zeros((2, solved * parts)),
            block=np.zeros((rows, rows), np.complex128),
            held=np.zeros(((solved + rows) * parts, HELD)),
            combiner=steering.combiner(beams, rule, 1) if solved else np.zeros((0, 0)),
            progress=progress,
            schedule=schedule,
            aim=aim,
            # The least-squares weights would cancel a look direction, so it keeps no window.
            recent=recent.start(width, taps - 1 if self.look is None else 1 - recent.WINDOW),
            subbands=wideband.start(sensors, size, solves=solves) if size else (),
        )

    def meaning(self, layout: Shape) -> dict[str, Any]:
        """What the channels are, and how they are steered."""
        channels = {"input": self.input, "parts": layout.parts, "span": list(self.span(layout))}
        model = self.build(layout, 1).model.name
        if self.look is None:
            target = self.reference if self.main is None else self.main
            return channels | {"model": model, "target": target}
        aim = self.model_dump(mode="json", include=_AIM_KEYS, exclude_defaults=True)
        if not self.follows and self.tolerance == _TOLERANCE:
            del aim["tolerance"]
        return channels | {"model": model, "dt": layout.dt, "aim": aim}

    def save(self, stream: Stream) -> dict[str, Array]:
        own = super().save(stream).items()
        saved = {name: each for name, each in own if not name.startswith(("filter", "recent"))}
        if not (stream.layout.dt and self.solves(stream.layout)):
            saved |= self.learned(stream).save("filter.")
        # Only a beam that follows has an aim, and beams that the settings don't give.
        unused = () if self.follows else ("aim", "beams")
        return {
            name: each for name, each in saved.items() if each.size and not name.startswith(unused)
        }

    def load(self, stream: Stream, saved: Mapping[str, Array], meaning: dict[str, Any]) -> None:
        layout, state, rule = stream.layout, stream.state, self.learned(stream)
        now, solves = self.meaning(layout), self.solves(layout)
        solved = any(name.endswith("covariance") for name in saved)
        if solves and solved and meaning != now and meaning | {"aim": now["aim"]} == now:
            # The covariance holds for any aim, and the weights are soon solved from it.
            super().load(stream, {n: saved[n] for n in saved if n.startswith(_FOR_ANY_AIM)}, now)
            state.schedule["interval"] = 0
            return
        alike = solves == solved and ("block" in saved) == bool(len(state.block))
        others = ("filter.", *(() if alike else _SOLVER))
        super().load(stream, {n: saved[n] for n in saved if not n.startswith(others)}, meaning)
        if not (solved and layout.dt):
            rule.load(saved, "filter.")
        if solves and not solved:  # These weights stand until there is a covariance.
            if size := self.frame_size(layout):
                state.subbands.weights[...] = steering.band_weights(rule, *self.span(layout), size)
            else:
                state.combiner[...] = steering.combiner(state.beams, rule, 1)
                state.schedule["interval"] = LONGEST_INTERVAL

    def read_gauges(self, stream: Stream) -> Iterator[Gauge]:
        if gain := report.gain(self, stream):
            yield Gauge("beamformer_gain_ratio", gain)
        if (look := self.looking(stream)) is not None:
            yield Gauge("look_degrees", look)
        if not self.blind:
            status = stream.state.progress["status"][0]
            yield Gauge("reference_mismatch", float(status == Flag.BAD_REFERENCE))

    def read_slow_gauges(self, stream: Stream) -> Iterator[Gauge]:
        if self.look is not None:
            return
        rule, parts, (taps, _) = self.learned(stream), stream.layout.parts, self.span(stream.layout)
        if "weights" in stream.truth and not self.blind:
            with contextlib.suppress(InputError):  # It is the truth of another kind of filter.
                yield Gauge("msd", rule.msd(stream.truth["weights"]), labels=TRUTH)
                return
        rows = recent.ordered(stream.state.recent)
        if len(rows) > _WIENER_PER_WEIGHT * rule.taps and rule.inputs <= _WIENER_INPUTS:
            x = sliding_window_view(rows[:, parts:], taps, axis=0)[..., ::-1].transpose(0, 2, 1)
            yield from wiener_gauges(rule.deviation(x, rows[taps - 1 :, :parts]))

    def looking(self, stream: Stream) -> float | None:
        """The present look direction, from −180° to 180°."""
        look = stream.state.aim["look"][0] if isinstance(self.look, str) else self.look
        return None if look is None or math.isnan(look) else math.remainder(look, 360)

    def has_pattern(self, layout: Shape) -> bool:
        return self.has_geometry and (layout.parts > 1 or layout.dt > 0)

    def view(self, layout: Shape) -> Iterator[Panel]:
        error = () if self.blind else (Line("|Error|", "error"),)
        name, first = "First sensor" if self.main is None else "Main channel", self.main or 0
        floats = range(first * layout.parts, (first + 1) * layout.parts)
        lines = Line("|Output|", "output"), *error, Line(name, self.input, floats, live=False)
        yield Panel("Output", "", lines, power=True)
        if self.follows:
            yield Panel("Look direction", "°", (Line("Look", "look", 0, "dots"),))

    def summary(self) -> report.BeamSummary:
        return report.BeamSummary(self)

    def _channels(self, layout: Shape, beams: Complexes) -> int:
        return (len(beams) or layout.sensors) - self.blind

    def _beams(self, layout: Shape) -> Complexes:
        if self.look is None:
            return np.zeros((0, layout.sensors), np.complex128)
        if isinstance(self.look, str) or layout.dt:
            beams = steering.aligned_beams(layout.sensors)
            if self.follows and not layout.dt:
                turn(self._following(layout), self.near or 0.0, beams)
            return beams
        tolerance = _TOLERANCE if self.tolerance is None else self.tolerance
        places = self.coordinates(layout.sensors) / self.wavelength
        beams = steering.split_beams(places, self.look, self.elevation, tolerance)
        return np.ascontiguousarray(beams / self.gains(layout.sensors))

    def _following(self, layout: Shape) -> Following:
        sensors, up = layout.sensors * self.follows, math.radians(self.elevation)
        places = self.coordinates(sensors) if sensors else np.zeros((0, 3))
        return Following(
            places / self.wavelength * [math.cos(up), math.cos(up), math.sin(up)],
            near=math.nan if self.near is None else float(self.near),
            reach=_NEAR_TOLERANCE if self.tolerance is None else float(self.tolerance),
            gains=self.gains(layout.sensors),
            aligned=steering.aligned_beams(sensors or 1),
        )
