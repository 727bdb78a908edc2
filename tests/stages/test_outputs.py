"""What follows from a task's declaration of its outputs."""

import pytest

from qstream.stages.settings import read_level


@pytest.mark.parametrize(
    ("level", "unit", "size"),
    [
        *[(f"72 {unit}", "m/s", 20) for unit in ("kmh", "km/hr", "km/h", "kph", "KM/H")],
        *[(f"3600 {unit}", "m/s", 1852) for unit in ("knots", "knot", "kn", "kt", "kts")],
        ("20mps", "m/s", 20),
        ("100 mph", "m/s", 44.704),
        ("100 ft/s", "m/s", 30.48),
        ("11 kV", "V", 11e3),
        ("90 deg", "°", 90),
        ("3 bar", "bar", 3),
    ],
)
def test_a_level_takes_the_units_that_a_file_may_have(level, unit, size):
    assert read_level(level, unit) == pytest.approx(size)


@pytest.mark.parametrize(("level", "unit"), [("0.4 MV", "V"), ("5 V", "m/s"), ("5%", "Hz")])
def test_a_unit_of_something_else_is_refused(level, unit):
    with pytest.raises(ValueError, match="no unit of this field"):
        read_level(level, unit)
