"""A quick, coarse frequency in any band, from as little as a cycle of raw samples.

It sizes the RMS window before there is an estimate, and says what is there when none comes.
"""

import math

from qstream.tasks.frequency.meter import moments
from qstream.tasks.frequency.model import hertz
from qstream.toolkit import Floats, compiled

_LARGEST_MISFIT = 0.2  # A harmonic of 10% leaves about half as much.
_FEWEST_CYCLES = 0.6  # Less could be a drift.


@compiled
def coarse_hertz(raw: Floats, newest: int, n: int, dt: float) -> float:
    """The frequency of the sinusoid in `n` samples of each raw line; NaN if there is none.

    This fits x[k+m] + x[k−m] = 2 cos ω · x[k] to differences, which have no offset. Zero crossings
    choose m near a quarter of a cycle, so that no frequency is taken for its alias.
    """
    lag = max(n // max(2 * _zero_crossings(raw, newest, n), 4), 1)
    power = cross = outer = points = 0.0
    for p in range(len(raw)):
        x = raw[p, newest : newest + n]
        if math.isnan(moments(x)[0]):
            continue
        points += n - 3 * lag
        for k in range(n - 3 * lag):
            middle = x[k + lag] - x[k + 2 * lag]
            sides = x[k] - x[k + 3 * lag] - middle
            power += middle * middle
            cross += middle * sides
            outer += sides * sides
    power = power or math.nan
    h = cross / power
    frequency = hertz(h, lag * dt)
    # Noise can fit a few points by chance.
    limit = min(_LARGEST_MISFIT, (points / 100) ** 2)
    fits = outer / power - h * h < limit and frequency * n * dt > _FEWEST_CYCLES
    return frequency if fits else math.nan


@compiled
def _zero_crossings(raw: Floats, newest: int, n: int) -> int:
    """Those of the strongest phase about its mean, with hysteresis."""
    strongest, centre, power = 0, 0.0, 0.0
    for p in range(len(raw)):
        mean, variance = moments(raw[p, newest : newest + n])
        if variance > power:
            strongest, centre, power = p, mean, variance
    count, margin = 0, 0.5 * math.sqrt(power)
    side = math.copysign(1.0, raw[strongest, newest] - centre)
    for k in range(newest, newest + n):
        if side * (raw[strongest, k] - centre) < -margin:
            count, side = count + 1, -side
    return count
