"""Compiled steps on one snapshot of an array, held as floats in the order (sensor, part).

A crossed dipole's quaternion holds two complex numbers, in its parts (0, 2) and (1, 3).
"""

from typing import Any

import numpy as np

from qstream.toolkit import LARGEST_SAMPLE, Complexes, Flag, Floats, compiled

MISSING, SPIKE = int(Flag.MISSING), int(Flag.SPIKE)
POWER_SAMPLES = 256
HELD = 32
"""Snapshots that join a covariance at once, which is three times as fast as one by one."""
# One wild sample would rule a least-squares fit for many times its memory.
_SPIKE_POWER, _LONGEST_SPIKE = 1e6, 3


def polarisations(floats: Floats, sensors: int) -> Complexes:
    """Snapshots (..., floats) as complex numbers, (polarisations, ..., sensors)."""
    parts = floats.reshape(*floats.shape[:-1], sensors, 2, floats.shape[-1] // sensors // 2)
    return np.moveaxis(parts[..., 0, :] + 1j * parts[..., 1, :], -1, 0)


@compiled
def power(values: Floats) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i] * values[i]
    return total


@compiled
def despike(energy: float, level: Floats) -> int:
    """The flag of a sample that is missing or wild; else 0.

    `level` holds the usual energy, and the count of spikes in a row.
    """
    if not energy <= LARGEST_SAMPLE**2:
        return MISSING
    if energy > _SPIKE_POWER * level[0]:
        if level[0] > 0 and level[1] < _LONGEST_SPIKE:
            level[1] += 1
            return SPIKE
        level[0] = energy
    if energy > 0:  # Silence says nothing of the scale.
        level[0] += (energy - level[0]) / POWER_SAMPLES
    level[1] = 0
    return 0


@compiled
def count_drop(counters: Any, flag: int) -> None:
    if flag:
        counters["missing"] += flag == MISSING
        counters["spike"] += flag == SPIKE


@compiled
def accumulate(covariance: Complexes, held: Floats, place: int, x: Floats) -> None:
    """Hold a snapshot in a place of (floats, `HELD`), and add them all once the last is taken."""
    for i in range(len(x)):
        held[i, place] = x[i]
    if place == HELD - 1:
        add_held(covariance, held)


@compiled
def add_held(covariance: Complexes, held: Floats) -> None:
    """R += Σ x xᴴ in the lower triangle, and empty `held`. Crossed dipoles add both signals."""
    parts = len(held) // len(covariance)
    half = parts // 2
    for p in range(half):
        for m in range(len(covariance)):
            a, b = held[m * parts + p], held[m * parts + p + half]
            for k in range(m + 1):
                c, d = held[k * parts + p], held[k * parts + p + half]
                real = imag = 0.0
                for n in range(HELD):
                    real += a[n] * c[n] + b[n] * d[n]
                    imag += b[n] * c[n] - a[n] * d[n]
                covariance[m, k] += complex(real, imag)
    for i in range(len(held)):
        for n in range(HELD):
            held[i, n] = 0.0
