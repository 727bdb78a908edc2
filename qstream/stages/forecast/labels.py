"""What a reader needs beside a forecast: its speed, its direction and the time it is for."""

import math
from typing import Literal, TypeAlias

import numpy as np

from qstream.arrays import Floats
from qstream.compiler import compiled, kernel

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
LAST_TIME, _INTERVAL, _STEPS = range(3)


def orient(axes: Axes, north_offset: float) -> tuple[float, float]:
    """Where wind along the first axis comes from, and the degrees per radian toward the second."""
    first, second = (_BEARINGS[name] for name in axes.split("-"))
    clockwise = (second - first) % 360 == 90
    return (first + 180 + north_offset) % 360, math.degrees(1.0 if clockwise else -1.0)


def new_pace() -> Floats:
    return np.array([np.nan, 0.0, 0.0])


@kernel
def label(
    wind: Floats,
    orientation: tuple[float, float],
    pace: Floats,
    times: Floats,
    start: float,
    dt: float,
    horizon: int,
    nodes: int,
    labels: Floats,
) -> None:
    """Fill `labels` with (speed, direction, valid time); the last has one entry per sample.

    Samples are at `times`, or if that is empty `dt` apart from `start`. A `dt` of 0 is estimated.
    """
    origin, turn = orientation
    for row in range(len(wind) if wind.shape[1] > 1 else 0):
        u, v = wind[row, 0], wind[row, 1]
        direction = origin + turn * math.atan2(v, u)
        direction += 360.0 if direction < 0.0 else 0.0
        labels[0, row] = math.sqrt(u * u + v * v)
        labels[1, row] = direction - 360.0 if direction >= 360.0 else direction
    for row in range(len(wind) // nodes):
        t = times[row] if len(times) else start + row * dt
        labels[2, row] = t + horizon * (dt if dt else _mean_interval(pace, t))


@compiled
def _mean_interval(pace: Floats, t: float) -> float:
    interval, latest = pace[_INTERVAL], t - pace[LAST_TIME]
    pace[LAST_TIME] = t
    if not math.isnan(latest):
        # An outage or a wild stamp moves the mean only a little.
        bound = 20.0 * interval
        latest = min(max(latest, -bound), bound) if interval > 0 else max(latest, 0.0)
        pace[_STEPS] += 1.0
        pace[_INTERVAL] += (latest - interval) / min(pace[_STEPS], 1000.0)
    return float(pace[_INTERVAL])
