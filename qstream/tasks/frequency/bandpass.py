"""The filter that keeps a grid's fundamental, and drops offsets and harmonics.

Its output is needed only once a *hop*, about a quarter of a cycle, so its cost per sample is the
same at every sampling rate.
"""

import math
from typing import NamedTuple

import numpy as np

from qstream.toolkit import Floats, compiled

# The first null is near 97 Hz, among the second harmonics; or at 75 Hz, where the out-of-band
# test of IEC/IEEE 60255-118-1 begins.
_SECONDS = {"wide": 0.048, "narrow": 0.1}


class Band(NamedTuple):
    """The frequencies that are measured. One band serves 50 and 60 Hz; others are scaled to it."""

    scale: float
    lowest: float
    centre: float
    highest: float
    seconds: float
    """The length of the filter."""
    slowest_rate: float

    @classmethod
    def around(cls, nominal_hz: float | None, width: str) -> "Band":
        scale = 1.0 if nominal_hz is None or 50 <= nominal_hz <= 60 else nominal_hz / 50
        return cls(scale, 40 * scale, 55 * scale, 70 * scale, _SECONDS[width] / scale, 360 * scale)

    def __str__(self) -> str:
        return f"{self.lowest:.3g} to {self.highest:.3g} Hz"

    def hop(self, dt: float) -> int:
        return round(1 / (4 * self.centre * dt))

    def length(self, dt: float) -> int:
        return round(self.seconds / dt) - 1

    def longest_loss(self, dt: float) -> int:
        """The most lost samples in a row that are interpolated: about 5 ms, and at least one.

        Two values that are half a cycle apart say nothing of the sinusoid between them.
        """
        return int(0.39 / (self.highest * dt)) - 1

    def taps(self, dt: float) -> Floats:
        """A sine under a Hann window. Being odd, it has a fixed delay and no gain at 0 Hz."""
        length = self.length(dt)
        t = (np.arange(length) - (length - 1) / 2) * dt
        window = np.cos(np.pi * t / ((length + 1) * dt)) ** 2
        return np.asarray(2 * window * np.sin(2 * np.pi * self.centre * t) / window.sum())


@compiled
def response(hertz: float, centre: float, seconds: float) -> complex:
    """The response, apart from its delay, of a filter whose window lasts `seconds`."""
    return -1j * (_hann((hertz - centre) * seconds) - _hann((hertz + centre) * seconds))


@compiled
def _hann(bins: float) -> float:
    """The Hann window's transform, kept off its removable poles at 0 and ±1."""
    x = math.pi * bins if abs(bins * (1 - bins * bins)) > 1e-8 else math.pi * (bins + 1e-7)
    return math.sin(x) / (x * (1 - (x / math.pi) ** 2))
