"""One array's covariance, followed in blocks of snapshots with exponential forgetting."""

import math
from typing import Any, NamedTuple

import numpy as np

from qstream.tasks.array.snapshots import HELD, accumulate, add_held, count_drop, despike, power
from qstream.tasks.array.subbands import Analysis
from qstream.toolkit import RESTART, Array, Complexes, Floats, Integers, kernel

LATEST = 512
"""Snapshots that are kept as they came, to measure the bandwidth of their noise."""
_HORIZON = 2
"""Snapshots are let go after once to twice this many memories. By fading alone, a source 60 dB
above the noise would be heard for 14 memories after it ends."""
PROGRESS = np.dtype(
    [
        ("rows", np.int64),
        ("pending", np.int64),  # Snapshots since the last row, usable or not.
        ("kept", np.int64),  # Snapshots that have entered `latest`.
        ("level", np.float64, 2),  # See `despike`.
    ]
)


class Sums(NamedTuple):
    """Weighted sums over snapshots, before calibration."""

    lower: Complexes
    """Of their outer products, in the lower triangle. Real samples have two for each band: plain,
    and weighted for onsets."""
    total: Floats
    """Of their floats."""
    weights: Floats
    """Of the weights, and of their squares."""

    def add(self, other: "Sums") -> None:
        self.lower[...] += other.lower
        self.total[...] += other.total
        self.weights[...] += other.weights

    def copy(self) -> "Sums":
        return Sums(self.lower.copy(), self.total.copy(), self.weights.copy())

    def scale(self, factor: float) -> None:
        self.lower[...] *= factor
        self.total[...] *= factor
        self.weights[...] *= factor, factor**2

    @property
    def snapshots(self) -> float:
        """The count of equally weighted snapshots that would be as precise."""
        total, squares = self.weights.tolist()
        return float(total**2 / squares) if squares else 0.0

    def covariance(self, gains: Complexes) -> Complexes:
        """The whole Hermitian matrix, calibrated. The mean is still in it."""
        whole = np.tril(self.lower) + np.tril(self.lower, -1).conj().mT
        return np.asarray(whole / (np.outer(gains, gains.conj()) * self.weights[0]))


class Tracker(NamedTuple):
    block: Sums
    """Since the last row."""
    recent: Sums
    newer: Sums
    """The later part of `recent`, which takes its place at the `_HORIZON`."""
    age: Integers
    """Samples since `newer` began."""
    held: Floats
    """Complex snapshots that are in the block's weights, and have yet to join its `lower`."""
    latest: Floats
    """A ring of complex snapshots."""
    analysis: Analysis
    """Of real samples."""
    powers: Floats
    """Those of each band in their last two frames."""
    progress: Array

    def close_block(self, memory: int) -> bool:
        """Move the block into the other sums. Gives whether it held a usable snapshot."""
        usable = bool(self.block.weights[0])
        self.forget(int(self.progress["pending"][0]), memory)
        self.newer.add(self.block)
        self.recent.add(self.block)
        if self.age[0] >= _HORIZON * memory:
            self.recent.scale(0.0)
            self.recent.add(self.newer)
            self.newer.scale(0.0)
            self.age[0] = 0
        self.block.scale(0.0)
        self.progress["pending"] = 0
        return usable

    def skip(self, samples: int, memory: int) -> None:
        """Pass over samples that never came."""
        self.forget(samples, memory)
        if samples >= RESTART:
            self.block.scale(0.0)
            self.held.fill(0.0)
            self.analysis.clear()

    def forget(self, snapshots: int, memory: int) -> None:
        self.age[0] += snapshots
        for sums in (self.recent, self.newer):
            sums.scale(math.exp(-snapshots / memory))
            if sums.weights[0] < 1:  # Less than one snapshot is left.
                sums.scale(0.0)

    def latest_in_order(self) -> Floats:
        kept = int(self.progress["kept"][0])
        return np.roll(self.latest[:kept], -(kept % LATEST), axis=0)


@kernel
def gather(x: Floats, arrays: tuple[Any, ...]) -> None:
    """Add complex snapshots to a block. Those that are silent say nothing.

    Given none, it adds those that are held.
    """
    lower, total, weights, held, latest, records, counters = arrays
    progress = records[0]
    for n in range(len(x)):
        energy = power(x[n])
        flag = despike(energy, progress["level"])
        count_drop(counters[0], flag)
        if not flag and energy > 0:
            accumulate(lower, held, int(weights[0]) % HELD, x[n])
            place = progress["kept"] % LATEST
            for i in range(len(total)):
                total[i] += x[n, i]
                latest[place, i] = x[n, i]
            progress["kept"] += 1
            weights[0] += 1
            weights[1] += 1
    if not len(x):
        add_held(lower, held)
