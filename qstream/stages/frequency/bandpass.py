"""The filter that keeps the fundamental of any grid, and drops offsets and harmonics.

Its output is needed only once a *hop*, about a quarter of a cycle, so its cost per sample is the
same at every sampling rate.
"""

import numpy as np

from qstream.arrays import Floats
from qstream.compiler import compiled

LOWEST_HZ, HIGHEST_HZ = 40.0, 70.0
CENTRE_HZ = (LOWEST_HZ + HIGHEST_HZ) / 2
SLOWEST_RATE = 360.0
_SECONDS = 0.048  # Puts the first null near 97 Hz, among the second harmonics.


def samples_per_hop(dt: float) -> int:
    return round(1 / (4 * CENTRE_HZ * dt))


def length(dt: float) -> int:
    return round(_SECONDS / dt) - 1


def design(dt: float) -> Floats:
    """A sine under a Hann window. Being odd, it has a fixed delay and no gain at 0 Hz."""
    t = (np.arange(length(dt)) - (length(dt) - 1) / 2) * dt
    window = np.cos(np.pi * t / ((length(dt) + 1) * dt)) ** 2
    return np.asarray(2 * window * np.sin(2 * np.pi * CENTRE_HZ * t) / window.sum())


@compiled
def gain(hertz: float, seconds: float) -> float:
    """The gain within the band, of a filter whose window lasts `seconds`."""
    return _hann((hertz - CENTRE_HZ) * seconds) - _hann((hertz + CENTRE_HZ) * seconds)


@compiled
def _hann(bins: float) -> float:
    return float(np.sinc(bins) + (np.sinc(bins - 1) + np.sinc(bins + 1)) / 2)
