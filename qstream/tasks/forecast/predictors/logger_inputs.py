"""The inputs of the regression on logger data.

Each is a speed, so that results do not depend on the unit. One that is missing is 0.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from qstream.tasks.forecast.means import MEANS, RUNNING_MEANS, advance, toward
from qstream.tasks.forecast.measure import GUST, SPEED, VECTOR, wind_speed
from qstream.tasks.forecast.screen import UNUSABLE
from qstream.toolkit import Array, Floats, Segment, compiled

# The places of the inputs, after the running means less the newest value.
_STEP, _LEVEL, _ROOT, _ROUGHNESS, RECENT_ERROR, _ROUGH_MEANS = range(MEANS, MEANS + 6)
_STRONG_MEAN = _ROUGH_MEANS + 3
_DAY = _STRONG_MEAN + 1
_VECTOR = _DAY + 4
_TURNING = _VECTOR + 10
_MOMENTUM = _TURNING + 4
OTHERS = _MOMENTUM + 5
"""From here each other series has two: its long and its short mean, less itself."""
OWN_SERIES = 2
"""The sensor's gust (for gusts, its speed) and its deviation come before the neighbours."""

SHORT, LONG = 12, 4096
"""Memories, in samples."""
WILD = 20.0
"""An outlier is this many times the usual size."""
_MEMORIES = np.array([2, 6, 24, 96, 512, LONG])

FIELDS = [
    *[(name, np.int64) for name in ("stride", "samples", "deviations")],
    *[(name, np.float64) for name in ("previous", "step", "usual_step")],
    *[(name, np.float64) for name in ("deviation", "mean_deviation")],
    *[("vectors", np.float64, (2, 2)), ("memories", np.float64, MEANS), ("means", RUNNING_MEANS)],
]
"""At a long horizon, memories stretch by the `stride`."""


class Surroundings(NamedTuple):
    """What is known of a row besides the track's own sample."""

    segment: Segment
    row: int
    node: int
    samples: Array
    """The row's sample of each series."""
    gusts: bool
    """Whether the track's own is a gust."""
    error: float
    """That of the forecast that has come due."""
    scratch: Floats


def count(neighbours: int) -> int:
    return OTHERS + 2 * (OWN_SERIES + neighbours)


def memories_for(stride: int) -> Floats:
    return np.asarray(_MEMORIES * stride ** np.array([0, 0.5, 1, 1, 1, 1]))


@compiled
def companion(around: Surroundings) -> float:
    """The gust beside a speed, or the speed beside a gust."""
    other = around.samples[SPEED if around.gusts else GUST]
    return math.nan if other["verdict"] & UNUSABLE else float(other["x"][0])


@compiled
def write(
    own: Any, others: Floats, now: tuple[int, int, float], around: Surroundings, rows: Floats
) -> None:
    """Write the inputs into the first of the `rows`.

    `now` is the position, the horizon and the value. `others` has the count, the long
    mean and the short mean of each other series.
    """
    (position, horizon, value), x = now, rows[0]
    follows = position == own["means"]["position"] + 1
    x[_STEP] = value
    advance(own["means"], own["memories"], position, False, x[_STEP:], 1, rows)
    _of_level(own, value, follows, x)
    _of_day_and_direction(own, around.samples[VECTOR], around.segment.t[around.row], x)
    _, _, _, _, deviations, neighbours = around.segment.inputs
    deviation = wind_speed(deviations[around.row, around.node])
    _of_momentum(own, value, deviation, x)

    for k in range(len(others)):
        if k < OWN_SERIES:
            other = deviation if k else companion(around)
        else:
            side = neighbours[around.row, 2 * (k - OWN_SERIES) :]
            age, speed = side[0], side[1]
            other = math.nan if 0.0 < max(3, horizon) * around.segment.dt < age else speed
        _of_other(others[k], own["memories"], other, x[OTHERS + 2 * k :])


@compiled
def _of_level(own: Any, value: float, follows: bool, x: Floats) -> None:
    """The last step, the long mean and the roughness, and the short means weighted by those."""
    step = own["previous"] - value if follows else 0.0
    own["previous"] = value
    own["samples"] += 1
    if follows:
        own["step"] = toward(own["step"], abs(step), _rate(own, SHORT))
        own["usual_step"] = toward(own["usual_step"], abs(step), _rate(own, LONG))
    level = own["means"]["values"][0, MEANS - 1]
    x[_STEP], x[_LEVEL], x[_ROOT] = step, level, math.sqrt(max(value * level, 0.0))
    x[_ROUGHNESS] = own["step"]
    rough = math.tanh(own["step"] / own["usual_step"] - 1.0) if own["usual_step"] > 0.0 else 0.0
    for k in range(3):
        x[_ROUGH_MEANS + k] = rough * x[k]
    x[_STRONG_MEAN] = x[0] * math.tanh(value / level - 1.0) if level > 0.0 else 0.0


@compiled
def _of_day_and_direction(own: Any, vector: Any, t: float, x: Floats) -> None:
    angle, level = 2.0 * math.pi * (t % 86400.0) / 86400.0, x[_LEVEL]
    sine, cosine = (0.0, 0.0) if math.isnan(angle) else (math.sin(angle), math.cos(angle))
    x[_DAY], x[_DAY + 1] = level * sine, level * cosine
    x[_DAY + 2], x[_DAY + 3] = 2.0 * level * sine * cosine, level * (cosine**2 - sine**2)

    u, v, means = vector["x"][0], vector["x"][1], own["vectors"]
    known = not vector["verdict"] & UNUSABLE and u * u + v * v > 0.0
    length = math.sqrt(u * u + v * v) if known else 1.0
    u, v = u if known else 0.0, v if known else 0.0
    for axis in range(2):
        part, inputs = v if axis else u, x[_VECTOR + 5 * axis :]
        if known:
            means[0, axis] = toward(means[0, axis], part, _rate(own, SHORT))
            means[1, axis] = toward(means[1, axis], part, _rate(own, 4 * SHORT))
        inputs[0], inputs[1] = part, means[0, axis] - part if known else 0.0
        inputs[2], inputs[3], inputs[4] = part * sine, part * cosine, x[2] * part / length
    # The recent mean wind across the present one shows it veering or backing, as at a front.
    for span in range(2):
        x[_TURNING + span] = (means[span, 0] * v - means[span, 1] * u) / length
    x[_TURNING + 2], x[_TURNING + 3] = 2.0 * u * v / length, (u * u - v * v) / length


@compiled
def _of_momentum(own: Any, value: float, deviation: float, x: Floats) -> None:
    """A mean that rose while its deviation was high goes on rising."""
    sign = math.tanh(x[_STEP] / own["step"]) if own["step"] > 0.0 else 0.0
    known = not math.isnan(deviation)
    before, own["deviation"] = own["deviation"], deviation if known else 0.0
    if known:
        own["deviations"] += 1
        rate = 1.0 / min(own["deviations"], SHORT)
        own["mean_deviation"] = toward(own["mean_deviation"], deviation, rate)
    x[_MOMENTUM], x[_MOMENTUM + 1] = sign * own["deviation"], sign * before
    x[_MOMENTUM + 2] = sign * own["mean_deviation"] if known else 0.0
    x[_MOMENTUM + 3], x[_MOMENTUM + 4] = sign * own["step"], sign * value


@compiled
def _of_other(other: Floats, memories: Floats, value: float, x: Floats) -> None:
    x[0] = x[1] = 0.0
    if not (math.isnan(value) or (other[0] > SHORT and value > WILD * other[1] > 0.0)):
        other[0] += 1.0
        for span in range(2):
            memory = memories[1 if span else MEANS - 1]
            other[1 + span] = toward(other[1 + span], value, 1.0 / min(other[0], memory))
            x[span] = other[1 + span] - value


@compiled
def _rate(own: Any, memory: int) -> float:
    return float(1.0 / min(own["samples"], memory * own["stride"]))
