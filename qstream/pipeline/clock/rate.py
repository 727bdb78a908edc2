"""The interval of a stream that states none: a running median of the steps in its times."""

import math
from typing import Any

import numpy as np

from qstream.compiler import compiled

_STEPS = 9
RATE = [
    ("anchor_time", np.float64),
    ("anchor_position", np.int64),
    ("step_count", np.int64),
    ("recent_steps", np.float64, (_STEPS,)),
    ("dt_estimate", np.float64),
    ("dt_settled", np.float64),
    ("doubts", np.int64),
]
"""Fields of a stream's record. `dt_estimate` is the median, and `dt_settled` the value that it
settled on, which then stays put, since a task's layout may depend on it."""

_SHORTEST = 0.005
"""A waveform's frequency is only as good as its rate, so a fast stream must state it."""
_DOUBTS_TO_CHANGE = 64


@compiled
def measure_rate(rate: Any, t: float, position: int) -> None:
    """Take a sample's time. Samples that share one, as under a coarse clock, share its step."""
    if t == rate.anchor_time:
        return
    elapsed, samples = t - rate.anchor_time, position - rate.anchor_position
    rate.anchor_time, rate.anchor_position = t, position
    if not (elapsed > 0 and samples > 0):
        return
    steps, step = rate.recent_steps, elapsed / samples
    regular = abs(step - steps[(rate.step_count - 1) % _STEPS]) <= 0.01 * step
    steps[rate.step_count % _STEPS] = step
    rate.step_count += 1
    rate.dt_estimate = _lower_median(steps, min(rate.step_count, _STEPS))

    if rate.dt_settled:
        differs = abs(rate.dt_estimate - rate.dt_settled) > 0.2 * rate.dt_settled
        rate.doubts = rate.doubts + 1 if differs else 0
        settled = rate.doubts >= _DOUBTS_TO_CHANGE
    else:
        settled = regular or rate.step_count >= _STEPS
    if settled and rate.dt_estimate >= _SHORTEST:
        rate.dt_settled, rate.doubts = _rounded(rate.dt_estimate), 0


@compiled
def _lower_median(values: Any, count: int) -> float:
    median = math.inf
    for i in range(count):
        at_most = 0
        for k in range(count):
            at_most += values[k] <= values[i]
        if 2 * at_most >= count:
            median = min(median, values[i])
    return median


@compiled
def _rounded(interval: float) -> float:
    """To one digit if that is within 2%, so that like sensors agree; otherwise to three."""
    unit = 10.0 ** math.floor(math.log10(interval))
    digits = round(100 * interval / unit)
    first = 100 * round(digits / 100)
    return float((first if abs(digits - first) <= 0.02 * first else digits) * unit / 100)
