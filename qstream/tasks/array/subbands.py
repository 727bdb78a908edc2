"""The front end for real samples: a short-time Fourier transform, whose bands are narrow enough
to be steered by phases. Frames overlap by half, under a sine window both ways."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from qstream.tasks.array.snapshots import count_drop, despike, power
from qstream.toolkit import RESTART, Array, Complexes, Floats, Integers, kernel

_FRAME_SECONDS = 0.016
_SHORTEST, _LONGEST = 64, 1024
_CROSSINGS = 16
"""A frame lasts at least about this many times as long as a wave takes to cross the array."""


def frame_size(crossing: float, dt: float) -> int:
    """In samples, as `crossing` is: a power of two."""
    usual = min(max(_FRAME_SECONDS / dt, _SHORTEST), _LONGEST)
    needed = min(_CROSSINGS * crossing, RESTART)
    return 1 << round(math.log2(max(usual, needed)))


@functools.cache
def window(size: int) -> Floats:
    return np.sin(np.pi * (np.arange(size) + 0.5) / size)


def band_steering(leads: Floats, size: int) -> Complexes:
    """Steering vectors (band, ...) for sensors that hear a wave `leads` samples early."""
    return np.asarray(np.exp(2j * np.pi * np.multiply.outer(np.fft.rfftfreq(size), leads)))


class Analysis(NamedTuple):
    """Samples on their way into frames."""

    samples: Floats
    """(sensors, time). It starts with the half of a frame that the last one shares."""
    waiting: Integers
    """The count of samples after that half."""

    @classmethod
    def start(cls, sensors: int, size: int, frames: int) -> "Analysis":
        """With room for this many frames."""
        return cls(np.zeros((sensors, (frames + 1) * size // 2)), np.zeros(1, np.int64))

    def room(self, size: int) -> int:
        return int(self.samples.shape[1] - size // 2 - self.waiting[0])

    def add(self, x: Floats, size: int) -> None:
        """Take samples (time, sensors), no more than there is `room` for."""
        first = size // 2 + self.waiting[0]
        self.samples[:, first : first + len(x)] = x.T
        self.waiting[0] += len(x)

    def take_frames(self, size: int) -> Floats:
        """Each whole frame, as (frames, sensors, time)."""
        hop = size // 2
        count, self.waiting[0] = divmod(self.waiting[0], hop)
        halves = self.samples.reshape(len(self.samples), -1, hop).swapaxes(0, 1)
        frames = np.concatenate([halves[:count], halves[1 : count + 1]], axis=2)
        rest = halves[count : count + 2]
        halves[: len(rest)] = rest
        return frames

    def clear(self) -> None:
        self.samples.fill(0.0)
        self.waiting.fill(0)


def analyse(frames: Floats) -> Complexes:
    """Frames (..., time) as spectra (..., bands)."""
    return np.fft.rfft(frames * window(frames.shape[-1]))


def smooth(powers: Floats) -> Floats:
    """Each band's power (..., bands), summed with that of two neighbours on either side."""
    total = powers.copy()
    for apart in (1, 2):
        total[..., apart:] += powers[..., :-apart]
        total[..., :-apart] += powers[..., apart:]
    return total


def overlap_add(output: Floats, spectra: Complexes) -> None:
    """Move `output` (channels, time) on by a frame. Its first half is then complete."""
    size = output.shape[1]
    frame = np.fft.irfft(spectra) * window(size)
    frame[:, : size // 2] += output[:, size // 2 :]
    output[...] = frame


def screened(x: Floats, level: Floats, counters: Array) -> tuple[Floats, Integers]:
    """The samples, with zeros for those that are missing or wild; and their flags."""
    flags = np.zeros(len(x), np.int64)
    _flag(x, level, counters, flags)
    return np.where(flags[:, None], 0.0, x) if flags.any() else x, flags


@kernel
def _flag(x: Floats, level: Floats, counters: Any, flags: Integers) -> None:
    for n in range(len(x)):
        flags[n] = despike(power(x[n]), level)
        count_drop(counters[0], flags[n])
