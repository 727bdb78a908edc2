"""The measured wind alone, with no screen and no forecast, for frames that only alarms see."""

import math
from typing import NamedTuple

import numpy as np

from qstream.stages.forecast.means import SLOTS
from qstream.stages.forecast.measure import (
    horizontal_speed,
    measure,
    new_sensors,
    resume,
    wind_speed,
    write_measured,
)
from qstream.stages.forecast.screen import FAR
from qstream.toolkit import Array, Floats, Integers, Segment, compiled


class Measured(NamedTuple):
    measured_speed: Floats
    measured_gust: Floats
    passed: Floats


class Readings(NamedTuple):
    position: Integers
    sensors: Array
    medians: Floats
    """Each node's three-second window."""
    has_speed: Array


def start(nodes: int, window: int) -> Readings:
    medians = np.zeros((nodes, 1, SLOTS + window))
    return Readings(np.array([FAR]), new_sensors(nodes), medians, np.zeros(nodes, bool))


@compiled
def run(constants: Floats, state: Readings, segment: Segment) -> None:
    """The `constants` are the stage's levels."""
    wind, speeds, gusts, _, _, _ = segment.inputs
    out, gap, nodes = Measured(*segment.outputs), min(segment.gap, FAR), len(state.sensors)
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
