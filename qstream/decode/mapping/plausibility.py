"""Whether a column's values can be the wind that its role and unit say."""

import numpy as np

from qstream.core.arrays import Array, Floats
from qstream.core.errors import InputError
from qstream.decode.roles.quantity import RARE, USUAL_CODES, WIND_CODES, may_be_radians
from qstream.decode.roles.role import ASSUMED, GIVEN, Role

_ENOUGH = 5
"""Values, before anything is concluded from them."""
_MANY = 30
"""Rows, beside which one odd value stands out."""
_HURRICANE = 40.0
"""In m/s. No record is mostly above this."""
_STUCK = 50.0
"""In m/s. One value over this, again and again, may be a converter's full scale."""
_SMALLEST_CODE = 70
_VARIABLE = 99
"""A variable wind, where directions are in tens of degrees."""
RUN = 3
"""Rows that make a round number, far from all others, a code."""


class ValueCounts:
    """What one column has held, in m/s or degrees."""

    def __init__(self, role: Role, name: str) -> None:
        self._role, self._name = role, name
        self._count = self._impossible = self._hurricanes = self._under_speed = 0
        self._low, self._high = np.inf, -np.inf
        self._whole = self._radians = True

    def add(self, sound: Floats, impossible: list[float]) -> None:
        # One number again and again is a dead sensor's code, and no sign of a wrong unit.
        wild = len(impossible) * (len(set(impossible)) > 2)
        self._count += len(sound) + wild
        self._impossible += wild
        self._whole &= bool(np.all(sound == np.rint(sound)))
        if self._role.name == "speed":
            self._hurricanes += int(np.sum(sound > _HURRICANE))
        elif self._role.name == "direction":
            sound = sound[sound != _VARIABLE]
            self._low, self._high = sound.min(initial=self._low), sound.max(initial=self._high)
            self._radians &= bool(np.all(may_be_radians(sound)))

    def compare(self, gust: Floats, speed: Floats) -> None:
        self._under_speed += int(np.sum((gust > 0) & (gust < 0.9 * speed)))

    def check(self) -> None:
        role, count = self._role, self._count
        if count < _ENOUGH or role.unit is None:
            return
        assumed = role.unit_evidence == ASSUMED
        unlikely = f"is no likely {role.name} in {role.unit.name}"
        if role.name != "direction":
            if self._impossible > count / (20 if assumed else 2):
                raise self._refusal(unlikely, "0.1m/s", "cm/s", "km/h")
            doubted = assumed or (self._whole and role.unit_evidence != GIVEN)
            if doubted and self._hurricanes > count / 2:
                raise self._refusal(unlikely, "0.1m/s", "km/h", "m/s")
        elif self._impossible > count / 4:
            raise self._refusal(unlikely, "0.1deg", *["deg"] * (not assumed))
        elif assumed and self._low < self._high:
            if self._radians and not self._whole:
                raise self._refusal("never passes 6.3, so may be in radians", "rad", "deg")
            if self._high <= 36:
                sectors = [f"{360 / points:g}deg" for points in (16, 8) if self._high <= points]
                raise self._refusal("never passes 36, so may be in tens", "10deg", *sectors, "deg")
        if self._under_speed > count / 2 and role.evidence != GIVEN:
            raise InputError(
                f"the gust {self._name} is mostly below the speed; see --units, or name the right "
                "columns with --columns speed=A,gust=B"
            )

    def _refusal(self, cause: str, *units: str) -> InputError:
        options = " or ".join(f"--units {self._role.name}={unit}" for unit in units)
        return InputError(f"{self._name} {cause}; state its unit, as with {options}")


def far_codes(numbers: Floats, role: Role, ask: bool) -> Array:
    """Which numbers are round or stuck, and far beyond the others. That holds whatever their scale.

    A run of 99 km/h could be a code or a storm. With `ask`, it is refused.
    """
    if role.name == "direction":
        outside = (numbers < 0) | (numbers * (role.unit.scale if role.unit else 1) > 360.5)
        distinct, counts = np.unique(numbers[outside], return_counts=True)
        # A vane that is signed, or counts on past north, gives many such values.
        telling = (counts >= RUN) | (len(numbers) >= _MANY)
        return np.isin(numbers, distinct[telling] if len(distinct) <= 2 else [])
    size, scale = abs(numbers), role.unit.scale if role.unit else 0.0
    large = (size > _SMALLEST_CODE) | (size * scale > _STUCK)
    if not large.any():
        return np.asarray(large)
    codes = np.isin(numbers, USUAL_CODES)
    distinct, counts = np.unique(numbers[large], return_counts=True)
    known = np.isin(abs(distinct).astype(np.float32), np.array([*WIND_CODES], np.float32))
    runs = np.flatnonzero(counts >= RUN)
    known[runs] |= np.array([_is_round(number) for number in distinct[runs].tolist()], bool)
    if len(distinct) <= 2:  # A wind that strong takes many values.
        known |= abs(distinct) * scale > np.where(counts >= RUN, _STUCK, RARE)
    if not known.any():
        return codes
    others = size[np.isfinite(size) & ~np.isin(numbers, distinct[known])]
    far = known & (
        abs(distinct) > 3 * (np.quantile(others, 0.99, method="lower") if len(others) else 0)
    )
    possible = (distinct > 0) & (distinct * (scale or 1) <= RARE)
    if ask and len(others) and np.any(doubted := far & possible & (counts >= RUN)):
        code = distinct[doubted][0]
        raise InputError(
            f"the {role.name} stays at {code:g}, far from its other values; if that is a code, add "
            f"--missing {code:g}, and if it is the wind, --missing none"
        )
    return np.asarray(codes | np.isin(numbers, distinct[far & ~possible]))


def _is_round(number: float) -> bool:
    """Such as 1000, -100 or 77.77. A storm could stand at 100 of some unit."""
    digits = f"{abs(number):.6g}".replace(".", "")
    hundreds = number % 100 == 0 and not 0 < number < 1000
    return hundreds or (len(digits) > 2 and len(set(digits)) == 1)
