"""The input's level, which stands in for `delta` so that the signals' units don't matter."""

from qstream.arrays import Floats
from qstream.compiler import compiled
from qstream.filters.limits import TINY

RELATIVE_DELTA = 0.01
"""Without a delta, it is this share of the regressor's power."""
LEVELS = ("power", "samples", "peak", "error_power", "target_power")
"""What each node follows."""

_POWER, _SAMPLES, _PEAK, _ERROR, _TARGET = range(len(LEVELS))
_POWER_SAMPLES = 1000


@compiled
def follow(levels: Floats, energy: float) -> float:
    """Take in a sample's |x|², and give its running mean."""
    if energy > TINY**2:  # Silence says nothing of the scale.
        levels[_SAMPLES] = min(levels[_SAMPLES] + 1, _POWER_SAMPLES)
        levels[_POWER] += (energy - levels[_POWER]) / levels[_SAMPLES]
    return float(levels[_POWER])
