"""Least mean squares, plain and normalised: w += gain e x*."""

from qstream.arrays import Floats
from qstream.compiler import compiled
from qstream.filters.core import LMS_RULE, Core
from qstream.filters.equations import TINY, flush_lanes, leak, weigh
from qstream.filters.lanes import LANES
from qstream.filters.rows import add_outer, gather, spread


@compiled
def correct_lms(core: Core, x: Floats, d: Floats, y: Floats, energy: float, weight: float) -> None:
    """Move along the equations as written. They are orthogonal, so their steps just add."""
    gain, outputs = spread(step_size(core, energy, weight)), len(core.weights)
    leak(core)
    for row in range(len(core.equations)):
        for first in range(0, outputs, LANES):
            e = flush_lanes(gather(d, row + first) - gather(y, row + first))
            add_outer(core.weights, first, gain * e, core.equations, row)


@compiled
def step_size(core: Core, energy: float, weight: float) -> float:
    """The factor on e x*, for a sample with this |x|²."""
    mu: float = core.settings.mu
    if core.settings.rule == LMS_RULE:
        return float(mu * weight * core.settings.redundancy)
    weight = weigh(core, energy, weight)
    normaliser: float = weight * energy + core.settings.delta
    return mu * weight / normaliser if normaliser > TINY**2 else 0.0
