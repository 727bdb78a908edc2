"""One array's covariance, followed in blocks of snapshots with exponential forgetting."""

import math
from typing import Any, NamedTuple

import numpy as np

from qstream.toolkit import (
    HELD,
    MISSING,
    SPIKE,
    Array,
    Complexes,
    Floats,
    accumulate,
    add_held,
    despike,
    kernel,
    power,
)

PROGRESS = np.dtype(
    [
        ("rows", np.int64),
        ("pending", np.int64),  # Snapshots since the last row, usable or not.
        ("level", np.float64, 2),  # See `despike`.
    ]
)


class Sums(NamedTuple):
    """A weighted sum of snapshots' outer products, before calibration."""

    lower: Complexes
    weights: Floats
    """The sum of the weights, and of their squares."""

    @classmethod
    def empty(cls, sensors: int) -> "Sums":
        return cls(np.zeros((sensors, sensors), np.complex128), np.zeros(2))

    def add(self, other: "Sums") -> None:
        self.lower[...] += other.lower
        self.weights[...] += other.weights

    def scale(self, factor: float) -> None:
        self.lower[...] *= factor
        self.weights[...] *= factor, factor**2

    @property
    def snapshots(self) -> float:
        """The count of equally weighted snapshots that would be as precise."""
        total, squares = self.weights.tolist()
        return float(total**2 / squares) if squares else 0.0

    def covariance(self, gains: Complexes) -> Complexes:
        """The whole Hermitian matrix, calibrated, up to a factor."""
        whole = self.lower + self.lower.conj().T - np.diag(self.lower.diagonal())
        return np.asarray(whole / np.outer(gains, gains.conj()))


class Tracker(NamedTuple):
    block: Sums
    """Since the last row."""
    held: Floats
    """Snapshots that are in its weights, and have yet to join its sum."""
    recent: Sums
    progress: Array

    def close_block(self, memory: int) -> bool:
        """Move the block into the other sums. Gives whether it held a usable snapshot."""
        usable = bool(self.block.weights[0])
        self.forget(int(self.progress["pending"][0]), memory)
        self.recent.add(self.block)
        self.block.scale(0.0)
        self.progress["pending"] = 0
        return usable

    def forget(self, snapshots: int, memory: int) -> None:
        self.recent.scale(math.exp(-snapshots / memory))
        if self.recent.weights[0] < 1:  # Less than one snapshot is left.
            self.recent.scale(0.0)


@kernel
def gather(x: Floats, every: int, arrays: tuple[Complexes, Floats, Floats, Any, Any]) -> None:
    """Add snapshots to a block, which is whole after `every`. Those that are silent say nothing."""
    lower, weights, held, progress, counters = arrays
    for n in range(len(x)):
        energy = power(x[n])
        flag = despike(energy, progress[0]["level"])
        if flag:
            counters[0]["missing"] += flag == MISSING
            counters[0]["spike"] += flag == SPIKE
        elif energy > 0:
            accumulate(lower, held, int(weights[0]) % HELD, x[n])
            weights[0] += 1
            weights[1] += 1
    progress[0]["pending"] += len(x)
    if progress[0]["pending"] >= every:
        add_held(lower, held)
