"""An array's geometry and calibration, which the tasks `beamform` and `direction` share.

Positions are (sensors, 3): x along the array, y ahead of it, z up. Angles are in degrees,
anticlockwise from straight ahead.
"""

import cmath
from typing import Annotated, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BeforeValidator, Field, field_validator, model_validator

from qstream.tasks.array import subbands
from qstream.toolkit import Complexes, Floats, Frame, RefusalError, Task, read_field

ANGLES = "Degrees anticlockwise from straight ahead"
_SPEED_OF_SOUND = 343.0


def _as_pair(gain: object) -> object:
    """A complex number may also be written as one, such as 1.1 or "0.98+0.17j"."""
    if not isinstance(gain, str | int | float | complex):
        return gain
    try:
        number = complex(str(gain).replace(" ", "").replace("i", "j"))
    except ValueError:
        raise ValueError(f'expected [re, im] or text such as "0.98+0.17j", got {gain!r}') from None
    return number.real, number.imag


Position = float | Annotated[tuple[float, ...], Field(min_length=1, max_length=3)]
Gain = Annotated[tuple[float, float], BeforeValidator(_as_pair)]


class Shape(NamedTuple):
    """A stream's layout."""

    sensors: int
    parts: int
    """The floats from each sensor: 1, 2 if complex, or 4 for crossed dipoles."""
    dt: float = 0.0
    """Only for real samples that are steered."""


class ArrayTask(Task):
    """A task whose samples are the snapshots of an array."""

    roles: ClassVar[str] = "array"

    input: str = "x"
    """The field with the snapshots: (n, sensors), with a last axis of 4 for crossed dipoles."""
    spacing: float | None = Field(default=None, gt=0)
    """The distance between the sensors of an even line."""
    positions: tuple[Position, ...] = ()
    """Each sensor's x, [x, y] or [x, y, z]: x along the array, y ahead of it, and z up."""
    wavelength: float = Field(default=1.0, gt=0)
    """The wavelength of complex samples, in the unit of `spacing` or `positions`."""
    speed: float | None = Field(default=None, gt=0)
    """The wave's speed for real samples, in that unit a second. By default it is 343."""
    elevation: float = Field(default=0.0, ge=-90, le=90)
    """The sources' elevation, in degrees upwards."""
    calibration: tuple[Gain, ...] = ()
    """Each channel's complex gain, by which its samples are divided."""

    @field_validator("calibration")
    @classmethod
    def _check_gains(cls, gains: tuple[Gain, ...]) -> tuple[Gain, ...]:
        for channel, gain in enumerate(gains):
            if not 1e-9 < cmath.polar(complex(*gain))[0] < 1e9:
                raise ValueError(f"the gain of channel {channel} must be from 1e-9 to 1e9 in size")
        return gains

    @model_validator(mode="after")
    def _check_geometry(self) -> Self:
        if self.ring:
            raise ValueError("an array's sensors must share one stream, so it takes no 'ring'")
        if self.spacing and self.positions:
            raise ValueError("set 'spacing' or 'positions', not both")
        if self.positions and len(self.calibration) not in (0, len(self.positions)):
            raise ValueError(f"'calibration' must list {len(self.positions)}, as 'positions' does")
        return self

    @property
    def has_geometry(self) -> bool:
        return bool(self.spacing or self.positions)

    @property
    def listed_sensors(self) -> int:
        """The count of sensors if the settings imply one, or else 0."""
        return len(self.positions or self.calibration)

    def snapshot_shape(self, frame: Frame, *, steered: bool) -> Shape:
        """The layout of such frames, or a `RefusalError`."""
        x = read_field(frame, self.input)
        real = x.dtype.kind != "c"
        if not (x.ndim <= 2 or (real and x.shape[2:] == (4,))) or 0 in x.shape[1:]:
            forms = "(n, sensors), or (n, sensors, 4) for crossed dipoles"
            raise RefusalError("shape", f"{self.input!r} must be {forms}, got {x.shape}")
        sensors = x.shape[1] if x.ndim > 1 else 1
        if self.listed_sensors not in (0, sensors):
            key = "positions" if self.positions else "calibration"
            raise self.misfit(sensors, f"{key!r} lists {self.listed_sensors}")
        parts = 4 if x.ndim == 3 else 1 if real else 2
        if self.speed and parts > 1:
            raise self.misfit(sensors, "they are not real: steer by 'wavelength', not 'speed'")
        if parts > 1 or not steered:
            return Shape(sensors, parts)
        if self.wavelength != 1:
            raise self.misfit(sensors, "they are real: set 'speed', not 'wavelength'")
        if self.gains(sensors).imag.any():
            raise self.misfit(
                sensors, "they are real, so the gains in 'calibration' must be real too"
            )
        if not frame.dt:
            detail = "real samples are steered by true delays, which need their sample rate"
            raise RefusalError(
                "rate", f"{detail}: the samples have no times, and 'rate' is not set"
            )
        # Rounding in a measured interval must not make a new layout.
        return Shape(sensors, parts, float(f"{frame.dt:.7g}"))

    def misfit(self, sensors: int, cause: str) -> RefusalError:
        return RefusalError("shape", f"{self.input!r} has {sensors} sensor(s), but {cause}")

    def coordinates(self, sensors: int) -> Floats:
        """The positions, in the unit in which they were given."""
        given = np.arange(sensors) * self.spacing if self.spacing else self.positions
        return np.array([np.append(position, [0.0, 0.0])[:3] for position in given])

    def gains(self, sensors: int) -> Complexes:
        """The calibration, or ones."""
        return np.array([complex(*gain) for gain in self.calibration] or [1 + 0j] * sensors)

    def leads(self, layout: Shape, angles: ArrayLike) -> Floats:
        """How early each sensor hears each angle: in cycles, or in samples if they are real."""
        return path_leads(self._places(layout), angles, self.elevation)

    def crossing(self, layout: Shape) -> float:
        """The time that a wave takes to cross a circle round the array, in the unit of `leads`."""
        places = self._places(layout)
        return 2 * float(np.linalg.norm(places - places.mean(axis=0), axis=1).max())

    def frame_size(self, layout: Shape) -> int:
        """The samples in a frame of the subband front end, or 0 if there is none."""
        return subbands.frame_size(self.crossing(layout), layout.dt) if layout.dt else 0

    def _places(self, layout: Shape) -> Floats:
        unit = (self.speed or _SPEED_OF_SOUND) * layout.dt or self.wavelength
        return self.coordinates(layout.sensors) / unit


def whole_degrees(positions: Floats) -> Floats:
    """The angles that differ to an array. A line along x hears behind it what it hears ahead."""
    return np.arange(-180.0, 180) if np.ptp(positions[:, 1]) else np.arange(-90.0, 91)


def path_leads(positions: Floats, angles: ArrayLike, elevations: ArrayLike) -> Floats:
    """How much nearer than the origin each sensor is to a distant source: a row a direction."""
    a, e = np.radians(angles), np.radians(elevations)
    x, y, z = positions.T
    level = np.multiply.outer(np.cos(a) * np.cos(e), y) - np.multiply.outer(
        np.sin(a) * np.cos(e), x
    )
    return np.asarray(level + np.multiply.outer(np.sin(e), z)).reshape(-1, len(positions))


def steer(positions: Floats, angles: ArrayLike, elevations: ArrayLike) -> Complexes:
    """Steering vectors, a row for each direction, for positions in wavelengths."""
    return np.asarray(np.exp(2j * np.pi * path_leads(positions, angles, elevations)))
