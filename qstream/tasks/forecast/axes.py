"""Between a sensor's horizontal components and the direction that the wind comes from."""

import math
from typing import Literal, TypeAlias

from qstream.toolkit import compiled

Axes: TypeAlias = Literal[
    "east-north",
    "north-west",
    "west-south",
    "south-east",
    "north-east",
    "east-south",
    "south-west",
    "west-north",
]
"""Where a positive first and second component blow to, if the sensor's north is true north."""

_BEARINGS = {"north": 0.0, "east": 90.0, "south": 180.0, "west": 270.0}


def orient(axes: Axes, north_offset: float) -> tuple[float, float]:
    """Where wind along the first axis comes from, and the degrees per radian toward the second."""
    first, second = (_BEARINGS[name] for name in axes.split("-"))
    clockwise = (second - first) % 360 == 90
    return (first + 180 + north_offset) % 360, math.degrees(1.0 if clockwise else -1.0)


@compiled
def bearing(u: float, v: float, origin: float, turn: float) -> float:
    """Where this wind comes from, given the result of `orient`. A calm has no direction."""
    if u == 0.0 and v == 0.0:
        return math.nan
    direction = origin + turn * math.atan2(v, u)
    direction += 360.0 if direction < 0.0 else 0.0
    return direction - 360.0 if direction >= 360.0 else direction
