"""Means of a series: over a sliding window, and running ones with six memories."""

import math
from typing import Any

import numpy as np

from qstream.tasks.forecast.screen import FAR, MOST_COMPONENTS
from qstream.toolkit import Floats, compiled

MEANS = 6
RUNNING_MEANS = np.dtype(
    [("position", np.int64), ("samples", float, MEANS), ("values", float, (MOST_COMPONENTS, MEANS))]
)
SUM, COUNT, SLOTS = range(3)
"""The places in a window. Its slots hold NaN for a sample that is absent."""

_FLUSH = 1e-100
"""An offset below this is taken as zero: denormal numbers are slow."""


@compiled
def advance(
    means: Any, memories: Floats, position: int, step: bool, x: Floats, size: int, offsets: Floats
) -> None:
    """Write how far each mean lies from the sample, by component, then take the sample in.

    A mean holds through a gap shorter than its memory. A young one is a plain average.
    """
    gap = FAR if step else position - means["position"] - 1
    means["position"] = position
    samples, values = means["samples"], means["values"]
    for k in range(MEANS):
        samples[k] = 1.0 if gap > memories[k] else min(samples[k] + 1.0, memories[k])
    for c in range(min(size, MOST_COMPONENTS)):
        value = x[c]
        for k in range(MEANS):
            offset = values[c, k] - value
            offset = offsets[c, k] = 0.0 if gap > memories[k] or abs(offset) < _FLUSH else offset
            values[c, k] = value + (offset - offset / samples[k])


@compiled
def slide(window: Floats, size: int, position: int, value: float) -> float:
    """The mean of the known values at the last `size` positions, each of which must be given."""
    slot = SLOTS + position % size
    old, window[slot] = window[slot], value
    if slot == SLOTS:  # Sum afresh once a lap, so that rounding never builds up.
        window[SUM] = window[COUNT] = 0.0
        for each in range(SLOTS, SLOTS + size):
            _count(window, window[each], 1.0)
    else:
        _count(window, old, -1.0)
        _count(window, value, 1.0)
    return float(window[SUM] / window[COUNT]) if window[COUNT] else math.nan


@compiled
def empty(window: Floats) -> None:
    """Forget a window's values."""
    for place in range(len(window)):
        window[place] = 0.0 if place < SLOTS else math.nan


@compiled
def toward(mean: float, value: float, rate: float) -> float:
    """One step of a running mean, which never ends in slow, denormal arithmetic."""
    mean += rate * (value - mean)
    return mean if abs(mean) > 1e-290 else 0.0


@compiled
def _count(window: Floats, value: float, sign: float) -> None:
    if not math.isnan(value):
        window[COUNT] += sign
        window[SUM] = window[SUM] + sign * value if window[COUNT] else 0.0
