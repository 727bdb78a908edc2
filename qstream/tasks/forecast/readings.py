"""The measured wind alone, with no screen and no forecast, for frames that only alarms see."""

import math
from typing import NamedTuple

import numpy as np

from qstream.tasks.forecast.means import SLOTS
from qstream.tasks.forecast.measure import (
    horizontal_speed,
    measure,
    new_sensors,
    resume,
    wind_speed,
    write_measured,
)
from qstream.tasks.forecast.screen import FAR
from qstream.toolkit import Array, Floats, Integers, Segment, compiled


class MeasuredWind(NamedTuple):
    measured_speed: Floats
    measured_gust: Floats
    passed: Floats


class WindReadings(NamedTuple):
    position: Integers
    sensors: Array
    medians: Floats
    """Each node's three-second window."""
    has_speed: Array


def start(nodes: int, window: int) -> WindReadings:
    medians = np.zeros((nodes, 1, SLOTS + window))
    return WindReadings(np.array([FAR]), new_sensors(nodes), medians, np.zeros(nodes, bool))


@compiled
def run(constants: Floats, state: WindReadings, segment: Segment) -> None:
    """The `constants` are the stage's levels."""
    wind, speeds, gusts, _, _, _ = segment.inputs
    out, gap, nodes = MeasuredWind(*segment.outputs), min(segment.gap, FAR), len(state.sensors)
    size, first = wind.shape[1] // nodes, state.position[0] + gap + 1
    for node in range(nodes):
        sensor, medians = state.sensors[node], state.medians[node]
        resume(sensor, medians, state.position[0], gap, segment.dt)
        for row in range(len(wind)):
            u, v = wind[row, node * size], wind[row, node * size + 1] if size > 1 else 0.0
            speed, gust = horizontal_speed(u, v, speeds[row, node]), wind_speed(gusts[row, node])
            state.has_speed[node] |= not math.isnan(speed)
            speed = measure(sensor, medians, first + row, segment.dt, speed)
            write_measured(
                out, row, node, speed if state.has_speed[node] else gust, gust, constants
            )
    state.position[0] = first + len(wind) - 1
