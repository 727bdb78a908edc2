"""Units of speed, angle and voltage, as instruments and people spell them."""

import math
import re
from typing import Literal, NamedTuple, TypeAlias

from qstream.core.errors import InputError

Dimension: TypeAlias = Literal["speed", "angle", "voltage"]


class Unit(NamedTuple):
    name: str
    dimension: Dimension
    scale: float
    """One of it in m/s, degrees or volts."""


_PER = r"(?:\+1)?[ _./·*]*(?:per|p)?[ _]*"
_INVERSE = r"(?:[ ^*]*[-−]1|⁻¹)?"
_SECOND = rf"{_PER}s(?:ec(?:ond)?)?{_INVERSE}"
_HOUR = rf"{_PER}(?:h(?:r|our)?|(?<=/)[ut]){_INVERSE}"
_METRES = r"met(?:er|re)s?(?!s\b)"
"""Not "meter" with its plural for the second."""
_NOT_HEAT = r"(?![ _.]*(?:[cfk]|celsius|fahrenheit|kelvin)(?![a-z]))"

METRES_A_SECOND = Unit("m/s", "speed", 1.0)
DEGREES = Unit("deg", "angle", 1.0)
VOLTS = Unit("V", "voltage", 1.0)
USUAL_SPEEDS = ("m/s", "km/h", "mph", "knots")
_SPELLINGS = {
    Unit("cm/s", "speed", 0.01): rf"(?:cm|centi{_METRES}){_SECOND}",
    Unit("mm/s", "speed", 0.001): rf"mm{_SECOND}",
    Unit("km/h", "speed", 1 / 3.6): rf"(?:km?|kilomet(?:er|re)s?){_HOUR}",
    Unit("mph", "speed", 0.44704): rf"(?:mi?|miles?){_HOUR}",
    Unit("knots", "speed", 1852 / 3600): r"kno(?:ts?|ten|pen|p)|n(?:oe|œ)uds|nudos|kts?|kn",
    Unit("ft/s", "speed", 0.3048): rf"(?:ft?|feet){_SECOND}",
    Unit("ft/min", "speed", 0.3048 / 60): rf"(?:ft|feet){_PER}min|fpm",
    METRES_A_SECOND: rf"(?:m|{_METRES}){_SECOND}",
    Unit("rad", "angle", 180 / math.pi): r"rad(?:ians?)?(?!/)",
    DEGREES: rf"(?:[°º]|\\xb0|deg(?:rees?)?|grad(?:en)?){_NOT_HEAT}[tnm]?",
    Unit("kV", "voltage", 1e3): r"kv|kilovolts?",
    Unit("mV", "voltage", 1e-3): r"mv|millivolts?",
    VOLTS: r"v(?:olts?)?",
}
_PATTERNS = {
    unit: re.compile(rf"(?:(?<![a-z])|(?<=speed)|(?<=gust))(?:{spelling})(?![a-z])", re.IGNORECASE)
    for unit, spelling in _SPELLINGS.items()
}
_FACTORS = {"tenths": 0.1, "tens": 10.0, "hundredths": 0.01}
_FACTOR = re.compile(
    rf"(?<![\w.+-])(?:(1 ?/ ?)?(\d*[.,]?\d+(?:e-?\d)?)(?:'?s)?|({'|'.join(_FACTORS)}))(?: of)? *$",
    re.IGNORECASE,
)
_MULTIPLIED = re.compile(r"\d| *[*x×/^] *\d", re.IGNORECASE)
"""As in "m/s x 10", which is written both for tenths and for tens."""


def find_unit(text: str, dimension: Dimension | None = None, *, whole: bool = False) -> Unit | None:
    """The unit in a label, with any factor before it. If `whole`, the label holds nothing else.

    >>> [find_unit(label).name for label in ("wind_avg_km_h", "[m+1_s-1]", "(10s deg)", "0,1 m/s")]
    ['km/h', 'm/s', '10deg', '0.1m/s']
    """
    text = text[:200].strip()
    for unit, pattern in _PATTERNS.items():
        if dimension not in (None, unit.dimension) or not (match := pattern.search(text)):
            continue
        factor = _FACTOR.search(text[: match.start()])
        if whole and ((factor or match).start() > 0 or match.end() < len(text)):
            continue
        if _MULTIPLIED.match(text, match.end()):
            return None
        if factor is None:
            return unit
        size = _FACTORS[factor[3].lower()] if factor[3] else float(factor[2].replace(",", "."))
        if size == 0:
            return None
        size = 1 / size if factor[1] else size
        return Unit(f"{size:g}{unit.name}", unit.dimension, size * unit.scale)
    return None


def parse_unit(text: str, dimension: Dimension | None = None) -> Unit:
    """The unit that a user named."""
    if unit := find_unit(text, dimension, whole=True):
        return unit
    known = ", ".join(unit.name for unit in _PATTERNS if dimension in (None, unit.dimension))
    raise InputError(f"unknown unit {text!r:.60}; choose from {known}, or a multiple: 0.1m/s")


def size_in(written: str, unit: str) -> float:
    """The size of a unit that a user wrote, in the `unit` of a result.

    >>> size_in("kV", "V"), size_in("hz", "Hz"), size_in("%", "ratio")
    (1000.0, 1.0, 0.01)
    """
    if written.lower() in ("", unit.lower()):
        return 1.0
    if written == "%" and unit in ("", "ratio"):
        return 0.01
    own, known = find_unit(unit, whole=True), ["%" if unit in ("", "ratio") else unit]
    if own and written != "MV":  # A file's heading may be in capitals, but this means megavolts.
        if given := find_unit(written, own.dimension, whole=True):
            return given.scale / own.scale
        known = [each.name for each in _PATTERNS if each.dimension == own.dimension]
    raise InputError(f"{written!r:.60} is no unit of this field; choose from {', '.join(known)}")


def without_speed_unit(name: str) -> str:
    for unit, pattern in _PATTERNS.items():
        if unit.dimension == "speed":
            name = pattern.sub(" ", name)
    return name
