"""An anemometer in a breeze, through which a squall passes now and then."""

import numpy as np
from scipy.signal import lfilter

from sensors.turbulence import Floats

_INTENSITY, _EDDY_SECONDS = 0.1, 4.0
_FROM_DEGREES, _VEER_DEGREES = 240.0, 50.0


class Squalls:
    """Horizontal wind, east and north, in m/s. Each `period` ends in a squall of `length` seconds.

    The turbulence is a Gauss–Markov process in proportion to the mean speed.

    >>> speed = np.hypot(*Squalls(rate=10).read(1200).T)
    >>> bool(speed[:900].max() < 12 < 20 < speed[900:].max())
    True
    """

    def __init__(
        self,
        rate: float,
        *,
        breeze: float = 8.0,
        peak: float = 23.0,
        period: float = 120.0,
        length: float = 30.0,
        seed: int | None = 0,
    ) -> None:
        self._rate, self._breeze, self._peak = rate, breeze, peak
        self._period, self._length = period, length
        self._random, self._samples = np.random.default_rng(seed), 0
        self._eddies = np.zeros((1, 2))

    def read(self, n: int) -> Floats:
        """The next `n` samples, as (n, 2)."""
        t = (self._samples + np.arange(n)) / self._rate
        self._samples += n
        progress = np.maximum(t % self._period - self._period + self._length, 0) / self._length
        strength = np.sin(np.pi * progress) ** 2
        speed = self._breeze + (self._peak - self._breeze) * strength
        bearing = np.radians(_FROM_DEGREES + _VEER_DEGREES * strength)

        memory = np.exp(-1 / (self._rate * _EDDY_SECONDS))
        noise = _INTENSITY * np.sqrt(1 - memory**2) * self._random.normal(size=(n, 2))
        eddies, self._eddies = lfilter([1.0], [1.0, -memory], noise, axis=0, zi=self._eddies)
        return np.asarray(speed[:, None] * (eddies - np.c_[np.sin(bearing), np.cos(bearing)]))
