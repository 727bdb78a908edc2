"""Three-phase voltage waveforms, at one meter or at several on one grid."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

_PHASE_LAGS = 2 * np.pi / 3 * np.arange(3)
_WANDER_SECONDS = 20.0


@dataclass(frozen=True)
class Ramp:
    """The frequency changes steadily for a while, and stays where it arrives."""

    start: float
    duration: float
    hertz_per_second: float


@dataclass(frozen=True)
class Jump:
    """Every phase steps forward by the same angle."""

    start: float
    degrees: float
    every: float = math.inf


@dataclass(frozen=True)
class Sag:
    """Some phases fall to the fraction `retained` of their voltage for a while."""

    start: float
    duration: float
    retained: float
    phases: tuple[int, ...] = (0, 1, 2)
    every: float = math.inf


@dataclass(frozen=True)
class Modulation:
    """The amplitude swings by a share of itself, and the phase by `radians`."""

    hertz: float
    amplitude: float = 0.0
    radians: float = 0.0


class Grid:
    """Voltages of `volts` RMS, sampled `rate` times a second from time 0.

    `unbalance` is the negative sequence over the positive one, complex to give it an angle. One
    value makes samples of shape (n, 3); a list of them, one for each meter, (n, meters, 3).
    `harmonics` maps an order to its size beside the fundamental, and `tones` a frequency in hertz.
    `wander` is the amplitude of a slow swing in frequency, in hertz.

    >>> grid = Grid(events=[Ramp(start=1.0, duration=2.0, hertz_per_second=-0.1)], seed=1)
    >>> grid.read(64).shape, grid.frequency_at([0.0, 2.0, 9.0]).round(3).tolist()
    ((64, 3), [50.0, 49.9, 49.8])
    """

    def __init__(
        self,
        *,
        rate: float = 3200.0,
        frequency: float = 50.0,
        volts: float = 230.0,
        unbalance: complex | Sequence[complex] = 0.02,
        harmonics: Mapping[int, float] | None = None,
        tones: Mapping[float, float] | None = None,
        snr_db: float = 60.0,
        wander: float = 0.0,
        events: Sequence[Ramp | Jump | Sag | Modulation] = (),
        seed: int | None = None,
    ) -> None:
        self.harmonics = dict(harmonics or {})
        self.tones = dict(tones or {})
        highest = max([frequency * max(self.harmonics, default=1), *self.tones])
        if not 0 < 2 * highest < rate:
            raise ValueError(f"a rate of {rate:g} Hz can't carry a component at {highest:g} Hz")
        self.rate = rate
        self.frequency = frequency
        self.volts = volts
        self.wander = wander
        self.events = tuple(events)
        negative = np.asarray(unbalance, dtype=np.complex128)[..., None]
        self._phasors = np.exp(-1j * _PHASE_LAGS) + negative * np.exp(1j * _PHASE_LAGS)
        self._noise = volts * 10 ** (-snr_db / 20)
        self._random = np.random.default_rng(seed)
        self._position = 0

    def read(self, n: int) -> NDArray[np.float64]:
        """The next `n` samples."""
        t = (self._position + np.arange(n)) / self.rate
        self._position += n
        t = t.reshape(n, *[1] * self._phasors.ndim)
        angle = 2 * np.pi * (self._cycles(t) % 1.0)
        wave = np.abs(self._phasors) * np.cos(angle + np.angle(self._phasors))
        for order, size in self.harmonics.items():
            wave += size * np.cos(order * (angle - _PHASE_LAGS))
        for hertz, size in self.tones.items():
            wave += size * np.cos(2 * np.pi * hertz * t - _PHASE_LAGS)
        wave *= self._envelope(t)
        noise = self._noise * self._random.standard_normal(wave.shape)
        return np.asarray(math.sqrt(2) * self.volts * wave + noise)

    def frequency_at(self, times: ArrayLike) -> NDArray[np.float64]:
        """The true frequency, at times in seconds since the first sample."""
        t = np.asarray(times, dtype=np.float64)
        hertz = self.frequency + self.wander * np.sin(2 * np.pi * t / _WANDER_SECONDS)
        for event in self.events:
            if isinstance(event, Ramp):
                hertz += event.hertz_per_second * np.clip(t - event.start, 0, event.duration)
            elif isinstance(event, Modulation):
                hertz += event.radians * event.hertz * np.sin(2 * np.pi * event.hertz * t)
        return hertz

    def phasors_at(self, times: ArrayLike, nominal_hz: float) -> NDArray[np.complex128]:
        """Each phase's true RMS phasor, against a cosine of `nominal_hz` that peaks at time 0."""
        t = np.reshape(times, (-1, *[1] * self._phasors.ndim)).astype(np.float64)
        turn = np.exp(2j * np.pi * (self._cycles(t) - nominal_hz * t))
        return np.asarray(self.volts * self._envelope(t) * self._phasors * turn)

    def _envelope(self, t: NDArray[np.float64]) -> NDArray[np.float64]:
        envelope = np.ones_like(t)
        for event in self.events:
            if isinstance(event, Sag):
                during = (t >= event.start) & ((t - event.start) % event.every < event.duration)
                sagging = during & np.isin(range(3), event.phases)
                envelope = envelope * np.where(sagging, event.retained, 1.0)
            elif isinstance(event, Modulation):
                envelope = envelope * (1 + event.amplitude * np.cos(2 * np.pi * event.hertz * t))
        return envelope

    def _cycles(self, t: NDArray[np.float64]) -> NDArray[np.float64]:
        """The integral of the frequency, and the jumps. A closed form gathers no rounding."""
        swing = 2 * np.pi / _WANDER_SECONDS
        cycles = self.frequency * t + self.wander * (1 - np.cos(swing * t)) / swing
        for event in self.events:
            if isinstance(event, Modulation):
                cycles -= event.radians / (2 * np.pi) * np.cos(2 * np.pi * event.hertz * t)
                continue
            since = t - event.start
            if isinstance(event, Ramp):
                ramping = np.clip(since, 0, event.duration)
                cycles += event.hertz_per_second * ramping * (since - ramping / 2)
            elif isinstance(event, Jump):
                cycles += np.where(since < 0, 0, 1 + since // event.every) * event.degrees / 360
        return np.asarray(cycles)
