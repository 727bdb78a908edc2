"""Microphones in simulated rooms, and a synthetic voice. Lengths are in metres."""

import itertools

import numpy as np
from scipy.signal import fftconvolve, lfilter

from qstream.core.arrays import Floats

RATE, SPEED = 16_000, 343.0
RING = 0.045 * np.array([[np.cos(a), np.sin(a)] for a in np.radians(60 * np.arange(6))])
"""Six microphones on a circle, as on a ReSpeaker."""
_OVERSAMPLING, _ORDER = 32, 12


def voice(random: np.random.Generator, seconds: float) -> Floats:
    """Syllables of a gliding pulse train through three formants, with pauses. Its RMS is 1."""
    parts: list[Floats] = []
    while sum(map(len, parts)) < seconds * RATE:
        n = round(RATE * random.uniform(0.12, 0.3))
        cycles = np.cumsum(np.linspace(*random.uniform(100, 200, 2), n)) / RATE
        sound = np.diff(np.floor(cycles), prepend=0) + 0.02 * random.standard_normal(n)
        poles = 0.97 * np.exp(
            2j * np.pi * random.uniform([300, 900, 2300], [800, 2200, 3300]) / RATE
        )
        sound = lfilter([1, -1], np.poly([*poles, *poles.conj()]).real, sound) * np.hanning(n)
        parts += [sound / sound.std(), np.zeros(round(RATE * random.exponential(0.06)))]
    whole = np.concatenate(parts)[: round(seconds * RATE)]
    return np.asarray(whole / whole.std())


def towards(angle: float) -> Floats:
    return np.array([-np.sin(np.radians(angle)), np.cos(np.radians(angle))])


def in_the_open(sound: Floats, angle: float, positions: Floats = RING, rate: int = RATE) -> Floats:
    """What microphones hear of a distant, periodic sound. The first hears it as it is."""
    leads = (positions - positions[0]) @ towards(angle) / SPEED
    phases = np.exp(2j * np.pi * np.outer(np.fft.rfftfreq(len(sound), 1 / rate), leads))
    return np.fft.irfft(np.fft.rfft(sound)[:, None] * phases, len(sound), axis=0)


class Room:
    """A random box with microphones near its middle, by the image method of Allen and Berkley."""

    def __init__(self, random: np.random.Generator, reverberation: float) -> None:
        """`reverberation` is Sabine's time in seconds."""
        self._size = random.uniform([5, 5, 2.6], [8, 7, 3.2])
        self._centre = np.append(self._size[:2] / 2 + random.uniform(-0.5, 0.5, 2), 1.2)
        absorption = 0.161 / (2 * np.sum(1 / self._size) * reverberation)
        self._reflection = np.sqrt(1 - absorption)

    def hear(
        self, sound: Floats, angle: float, distance: float = 1.5, positions: Floats = RING
    ) -> Floats:
        """The direct path has a gain of about 1."""
        source = self._centre + distance * np.append(towards(angle), 0)
        cells = np.array(list(itertools.product(range(-_ORDER, _ORDER + 1), repeat=3)))
        images = cells * self._size + np.where(cells % 2, self._size - source, source)
        strengths, responses = self._reflection ** np.abs(cells).sum(axis=1) * distance, []
        for microphone in self._centre + np.pad(positions, [(0, 0), (0, 1)]):
            paths = np.linalg.norm(images - microphone, axis=1)
            places = np.round(paths / SPEED * RATE * _OVERSAMPLING).astype(int)
            fine = np.bincount(places, strengths / paths)
            spectrum = np.fft.rfft(fine, RATE // 2 * _OVERSAMPLING)[: RATE // 4 + 1]
            spectrum[:30] = 0  # The images all add up below 60 Hz, as no real room's do.
            responses.append(np.fft.irfft(spectrum))
        return np.asarray(
            fftconvolve(sound[:, None], np.transpose(responses), axes=0)[: len(sound)]
        )
