"""Recursive least squares. P, the inverse of the input's weighted covariance, is `core.memory`."""

import math

from qstream.arrays import Floats
from qstream.compiler import compiled
from qstream.filters.core import Core
from qstream.filters.equations import TINY, flush
from qstream.filters.lanes import LANES, load, multiply_add, store
from qstream.filters.rows import add_scaled, dot, dots, erase, four_rows, scatter, spread

HEADROOM = 1e6
"""How far P may rise above 1 / |x|², the size at which one sample decides a weight."""


@compiled
def correct_rls(core: Core, x: Floats, d: Floats, y: Floats, energy: float, weight: float) -> None:
    """Take in the equations as written, one at a time, and forget once."""
    weight *= core.settings.redundancy
    if not weight * energy > TINY**2:
        return  # Silence teaches nothing, so nothing is forgotten.
    p, equations, gain = core.memory, core.equations, core.work
    forgetting = core.settings.forgetting
    _prepare(core, 1.0 / (weight * energy))
    for row in range(len(equations)):
        for first in range(0, len(p), LANES):
            scatter(gain[0, : len(p)], first, dots(p, first, equations, row))
        variance = dot(gain, 0, equations, row)
        if not variance >= 0:  # Rounding has ruined P.
            erase(p)
            return
        scale = weight / (forgetting + weight * variance)
        for output in range(len(core.weights)):
            now = y[output] if row == 0 else dot(core.weights, output, equations, row)
            add_scaled(core.weights, output, scale * flush(d[row + output] - now), gain, 0)
        _downdate(p, gain, scale, 1.0 / forgetting if row == len(equations) - 1 else 1.0)


@compiled
def _prepare(core: Core, unit: float) -> None:
    """Start P if it is zero, and stop it from winding up where the input says nothing.

    A weight whose variance passes the ceiling is observed to be what it is. That halves the
    variance and moves no weight. Unlike a cap on the trace, it lets the other weights track.
    """
    p, g, settings = core.memory, core.work, core.settings
    first = (unit if settings.scale_free else 1.0) / settings.delta
    first = min(first, HEADROOM**2 * unit)
    ceiling = 2.0 * first if settings.bounded else max(2.0 * first, HEADROOM * unit)
    for i in range(len(p)):
        variance = p[i, i]
        if 0 < variance <= ceiling:
            continue
        if not 0 < variance < HEADROOM * ceiling:  # New, or learned from a far fainter input.
            erase(p)
            for k in range(len(p)):
                p[k, k] = first
            return
        for k in range(p.shape[1]):
            g[0, k] = p[i, k]
        _downdate(p, g, (1.0 - 0.5 * ceiling / variance) / variance, 1.0)


@compiled
def _downdate(p: Floats, g: Floats, scale: float, growth: float) -> None:
    """P = growth (P − scale g gᵀ), exactly symmetric: forgetting would amplify any asymmetry."""
    root = spread(math.sqrt(scale))
    for k in range(0, p.shape[1], LANES):
        store(g, (0, k), root * load(g, (0, k)))
    for first in range(0, len(p), LANES):
        i0, i1, i2, i3 = four_rows(p, first)
        g0, g1, g2, g3 = spread(g[0, i0]), spread(g[0, i1]), spread(g[0, i2]), spread(g[0, i3])
        for k in range(0, p.shape[1], LANES):
            term = -load(g, (0, k))
            p0 = multiply_add(g0, term, load(p, (i0, k)))
            p1 = multiply_add(g1, term, load(p, (i1, k)))
            p2 = multiply_add(g2, term, load(p, (i2, k)))
            p3 = multiply_add(g3, term, load(p, (i3, k)))
            store(p, (i0, k), spread(growth) * p0)
            store(p, (i1, k), spread(growth) * p1)
            store(p, (i2, k), spread(growth) * p2)
            store(p, (i3, k), spread(growth) * p3)
