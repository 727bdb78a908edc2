"""One row of readings: it is screened and measured, and becomes a sample of each series."""

import math

import numpy as np

from qstream.stages.forecast.axes import bearing
from qstream.stages.forecast.measure import (
    GUST,
    NO_GUST,
    PEAK,
    SPEED,
    VECTOR,
    average,
    horizontal_speed,
    measure,
    read,
    write_measured,
)
from qstream.stages.forecast.results import Outputs
from qstream.stages.forecast.screen import MISSING, MOST_COMPONENTS, SPIKE, STEP, STUCK
from qstream.stages.forecast.state import Constants, State
from qstream.toolkit import Array, Segment, compiled


@compiled
def observe(
    constants: Constants,
    state: State,
    segment: Segment,
    at: tuple[int, int],
    position: int,
    samples: Array,
) -> None:
    """Fill in the `samples` of a row and node, and write the results that are measured."""
    (row, node), options, out = at, constants.options[0], Outputs(*segment.outputs)
    sensor, windows, screens = state.sensors[node], state.windows[node], state.screens[node]
    wind, speeds, gusts, directions, _, _ = segment.inputs
    size, x = options["components"], samples[VECTOR]["x"]
    for c in range(MOST_COMPONENTS):
        x[c] = wind[row, node * size + c] if c < size else 0.0
    speed = horizontal_speed(x[0], x[1], speeds[at])
    readings = speeds[at], gusts[at], directions[at]
    flag = read(options, screens, samples, position, segment.dt, readings)
    out.sample[at] = samples[SPEED]["x"][0]
    if out.measured_direction.shape[1]:
        out.measured_direction[at] = bearing(x[0], x[1], options["origin"], options["turn"])

    speed, gust = measure(sensor, windows, position, segment.dt, speed), samples[GUST]["x"][0]
    if not math.isnan(speed):
        sensor["speed"], sensor["u"], sensor["v"] = speed, x[0], x[1]
    if not math.isnan(gust):
        sensor["gust"] = gust
    # Its gust is all that a sensor of gusts alone can tell of the speed.
    told = gust if math.isnan(speed) and not screens[SPEED]["readings"] else speed
    watched = write_measured(out, row, node, told, gust, constants.levels)

    peak = samples[PEAK]
    if options["peaks"]:
        mean, u, v = average(options, sensor, windows, samples, position)
        if options["gusts"]:
            if not (options["slow"] or math.isnan(watched)):
                sensor["gust"] = watched
                if peak["verdict"] & (SPIKE | STUCK):  # Results hold what alarms saw.
                    peak["x"][0], mean, u, v = watched, np.fmax(speed, mean), x[0], x[1]
            out.speed[at], out.gust[at] = mean, peak["x"][0]
            if size > 1:
                out.direction[at] = bearing(u, v, options["origin"], options["turn"])

    verdict = peak["verdict"]
    if verdict & MISSING and options["gusts"] and not samples[SPEED]["verdict"] & MISSING:
        verdict = NO_GUST | samples[SPEED]["verdict"]
    segment.flag[at] = flag | (verdict & ~STEP)
