"""The anchored regressors: how far each of several running means lies from the newest sample."""

from typing import Any

import numpy as np

from qstream.arrays import Array, Floats
from qstream.compiler import compiled
from qstream.filters.lanes import LANES, Lanes, load, multiply_add, store
from qstream.filters.rows import spread

MEANS = 6
"""The first has a memory of one sample, and so is the sample before."""

_FLUSH = 1e-100
"""Added and taken away, it rounds a vanishing offset to zero: denormal numbers are slow."""

RUNNING_MEANS = np.dtype(
    [("clock", np.int64), ("settled", np.int64)]
    + [(name, np.float64, MEANS) for name in ("memory", "samples", "rate")]
    + [("values", np.float64, (MEANS, LANES))]
)


def new_means(horizon: int) -> Array:
    """Memories run from an eighth of the horizon to many horizons, in equal ratios."""
    means = np.zeros((), RUNNING_MEANS)
    ladder = np.geomspace(max(2, horizon / 8), max(512, 48 * horizon), MEANS - 1)
    means["memory"] = [1, *ladder.round()]
    return means


@compiled
def advance(means: Any, clock: int, x: Lanes, regressors: Floats) -> None:
    """Write one row of `regressors` per mean, then take the sample into the means."""
    gap = clock - means["clock"] - 1
    means["clock"] = clock
    if gap or not means["settled"]:
        _set_rates(means, gap, x)
    for k in range(MEANS):
        mean = load(means["values"], (k, 0))
        offset = (mean - x + spread(_FLUSH)) - spread(_FLUSH)
        store(regressors, (k, 0), offset)
        store(means["values"], (k, 0), multiply_add(spread(-means["rate"][k]), offset, mean))


@compiled
def _set_rates(means: Any, gap: int, x: Lanes) -> None:
    """A mean holds through a gap shorter than its memory. A young one is a plain average."""
    means["settled"] = True
    for k in range(MEANS):
        if gap > means["memory"][k]:
            store(means["values"], (k, 0), x)
            means["samples"][k] = 0.0
        means["samples"][k] = min(means["samples"][k] + 1.0, means["memory"][k])
        means["rate"][k] = 1.0 / means["samples"][k]
        means["settled"] &= means["samples"][k] == means["memory"][k]
