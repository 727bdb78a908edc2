"""Block RLS, for a reference at a radio's rate.

Least squares sees samples only through the sum of their outer products. A block of (d, x) has the
same sum as the few columns of its Cholesky factor, so RLS learns from those in its place. The
weights are then the least-squares ones at the end of each block, and stand until the next.
"""

import math

from qstream.tasks.array.beamform.state import Beam, BeamConstants
from qstream.tasks.array.snapshots import HELD, accumulate
from qstream.toolkit import Complexes, Floats, adapt, compiled

BLOCK = 64
LONGEST_DT, MOST_SENSORS, LEAST_FORGETTING = 2e-6, 15, 0.998
"""Slower streams, larger arrays and shorter memories learn from each sample."""
AFTER = 1024
"""Samples that are first learned one by one, to converge as soon as RLS can."""
_ROUNDING = 1e-14


@compiled
def learn_in_blocks(constants: BeamConstants, state: Beam, sample: Floats) -> bool:
    """Take a complex sample of (d, x). It gives False if the filter has diverged."""
    schedule, factor = state.schedule[0], state.block
    accumulate(factor, state.held, schedule["pending"] % HELD, sample)
    schedule["pending"] += 1
    if schedule["pending"] < BLOCK:
        return True
    _cholesky(factor)
    size, usable = len(factor), True
    x, d, y = (
        constants.scratch[0, : 2 * size - 2],
        constants.scratch[1, :2],
        constants.scratch[1, 2:4],
    )
    for k in range(size):
        # A Fourier transform across the columns keeps their sum, and gives each a sample's power.
        step = complex(math.cos(2 * math.pi * k / size), math.sin(2 * math.pi * k / size))
        for i in range(size):
            value = 0j
            for j in range(i + 1):
                value = value * step + factor[i, i - j] * (1 / math.sqrt(BLOCK))
            floats, at = (x, 2 * i - 2) if i else (d, 0)
            floats[at], floats[at + 1] = value.real, value.imag
        usable &= adapt(constants.block_filter, state.filter, 0, x, d, y, BLOCK / size)
    factor.fill(0j)
    schedule["pending"] = 0
    return usable


@compiled
def _cholesky(a: Complexes) -> None:
    """In place, on the lower triangle. A column that adds nothing to the rank becomes zero."""
    for j in range(len(a)):
        least = _ROUNDING * a[j, j].real
        for i in range(j, len(a)):
            for k in range(j):
                a[i, j] -= a[i, k] * a[j, k].conjugate()
        scale = 1 / math.sqrt(a[j, j].real) if a[j, j].real > least else 0.0
        for i in range(j, len(a)):
            a[i, j] *= scale
