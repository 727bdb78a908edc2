"""The cells of one role, to values in m/s, degrees or volts. What is not known is NaN."""

import math
import re
import sys
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from qstream.core.arrays import Array, Floats
from qstream.core.units import Dimension, Unit
from qstream.decode.roles import spelling

SPEEDS = ("speed", "gust", "deviation")
COMPONENTS = ("u", "v", "w")
FASTEST = 120.0
"""In m/s. The strongest gust on record is 113."""
RARE = 90.0
"""In m/s. Below this, a number such as 99 (km/h) is a wind and no code."""
USUAL_CODES = (-9999.0, -99999.0, -999999.0)
WIND_CODES = frozenset(
    [
        *(99, 99.9, 99.99, 255, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999),
        *(888, 888.8, 8888, 6999, 7999),
        *(full / scale for full in (32767, 32768, 65535) for scale in (1, 10, 100)),
    ]
)
"""What instruments write for "no value", with either sign."""
_DIRECTION_CODES = (-1, -9, -9.9, -99, -99.9, -99.99)
_BEARINGS = (-180.0, 540.0)
"""Some vanes are signed, and some count on past north so as not to jump there."""
_NO_DIRECTION = re.compile(r"vrb|var(?:iable)?", re.IGNORECASE)


def dimension_of(role: str) -> Dimension | None:
    """Of the roles of wind; None for any other."""
    return "angle" if role == "direction" else "speed" if role in SPEEDS + COMPONENTS else None


class Quantity:
    """With no `unit`, values keep their scale, and have no physical limits."""

    def __init__(self, role: str, unit: Unit | None, missing: Collection[float] = ()) -> None:
        self.role, self.unit = role, unit
        self._dimension = dimension_of(role)
        self._missing = {*missing, *(USUAL_CODES if self._dimension else ())}
        self.low, self.high = -1e30, 1e30
        if self._dimension == "angle":
            self._missing.update(_DIRECTION_CODES)
            self.low, self.high = _BEARINGS
        elif self._dimension and unit:
            self.low, self.high = 0.0 if role in SPEEDS else -FASTEST, FASTEST
        elif not self._dimension:
            self.low, self.high = -sys.float_info.max, sys.float_info.max
        self._scale, self._usual = unit.scale if unit else 1.0, (self.low, self.high)
        if self._dimension == "speed":
            self._usual = max(self.low, -RARE), RARE
        elif self._dimension == "angle":
            self._usual = 0.0, math.nextafter(360, 0)

    def read(self, cell: object) -> float | None:
        """One number or piece of text. None if it is not understood.

        >>> from qstream.core.units import METRES_A_SECOND
        >>> speed = Quantity("speed", METRES_A_SECOND)
        >>> [speed.read(cell) for cell in (4, "5,7", "18 km/h", "Calm", 999.9, "unavailable", "x")]
        [4.0, 5.7, 5.0, 0.0, nan, nan, None]
        """
        if cell is None:
            return math.nan
        if isinstance(cell, bool) or not isinstance(cell, str | int | float):
            return None
        try:
            return self._value(float(cell), self.unit)
        except (ValueError, OverflowError):
            return self._read_words(cell) if isinstance(cell, str) else None

    def read_each(self, cells: Iterable[Any]) -> list[float | None]:
        """As `read` gives for each, and sooner for the usual numbers."""
        (low, high), scale, missing = self._usual, self._scale, self._missing
        values: list[float | None] = []
        for cell in cells:
            try:
                number = float(cell)
            except (TypeError, ValueError, OverflowError):
                number = math.nan
            value = number * scale
            is_usual = low <= value <= high and number not in missing and type(cell) is not bool
            values.append(value if is_usual else self.read(cell))
        return values

    def convert(self, numbers: Floats) -> Floats:
        """As `read` gives for each. Only the few unusual numbers are looked at one by one."""
        values = numbers * self._scale
        usual = (values >= self._usual[0]) & (values <= self._usual[1])
        usual &= ~np.isin(numbers, list(self._missing))
        if usual.all():
            return values
        distinct, which = np.unique(numbers[~usual], return_inverse=True)
        values[~usual] = np.array([self._value(n, self.unit) for n in distinct.tolist()])[which]
        return values

    def is_code(self, number: float, unit: Unit | None) -> bool:
        if number in self._missing:
            return True
        if self._dimension == "angle":
            return number < 0 and float(f"{number:.6g}") in self._missing
        rare = self._dimension == "speed" and abs(number) * (unit.scale if unit else 1.0) > RARE
        return rare and float(f"{abs(number):.6g}") in WIND_CODES  # Rounded, as from 32 bits.

    def _value(self, number: float, unit: Unit | None) -> float:
        value = number * unit.scale if unit else number
        if not self.low <= value <= self.high or self.is_code(number, unit):
            return math.nan
        return value % 360 if self._dimension == "angle" else value

    def _read_words(self, cell: str) -> float | None:
        text, unit = spelling.split_unit(cell := cell.strip())
        if (number := spelling.read_number(text)) is not None:
            fits = unit is None or self._dimension in (None, unit.dimension)
            return self._value(number, unit or self.unit) if fits else None
        if self._dimension and spelling.CALM.fullmatch(cell):
            return math.nan if self._dimension == "angle" else 0.0
        if spelling.is_missing(cell) or _NO_DIRECTION.fullmatch(cell):
            return math.nan
        return spelling.read_compass(cell) if self._dimension == "angle" else None


def may_be_radians(degrees: Floats) -> Array:
    """Which directions lie from -π to 2π. Those below zero have come round to under 360."""
    return (degrees <= 6.3) | (degrees >= 356.8)


def to_components(speed: Floats, degrees: Floats) -> Floats:
    """East and north on a last axis, from a speed and the bearing that the wind comes from.

    >>> to_components(np.array([4.0, 0.0]), np.array([270.0, np.nan])).tolist()
    [[4.0, 0.0], [0.0, 0.0]]
    """
    angle = np.radians(degrees)
    heading = -np.stack([np.sin(angle), np.cos(angle)], axis=-1)
    heading[np.abs(heading) < 1e-15] = 0.0  # The points of the compass are exact.
    return np.where((speed == 0)[..., None], 0.0, speed[..., None] * heading)
