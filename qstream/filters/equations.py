"""What all rules do with a sample: write it as real equations, judge it, and weigh it."""

from qstream.arrays import Floats
from qstream.compiler import compiled
from qstream.filters.core import POWER, SAMPLES, Core
from qstream.filters.lanes import LANES, Lanes, load, multiply_add, pack, store, unpack
from qstream.filters.rows import dots, gather, scatter, spread, total

HUGE = 1e100
"""An error or an input beyond this could overflow a sum of squares, so it is not used."""
TINY = 1e-140
"""Anything smaller is taken for zero, before its square becomes a slow, denormal number."""
POWER_SAMPLES = 1000


@compiled
def evaluate(core: Core, x: Floats, y: Floats) -> float:
    """Write a sample's equations, and their output into y. Gives |x|²."""
    energy = _write_real(core.equations, x)
    rows, factor = core.weights, core.equations
    if len(core.equations) > 1:
        _expand(core.equations)
        rows, factor = factor, rows
    for first in range(0, len(rows), LANES):
        scatter(y, first, dots(rows, first, factor, 0))
    return energy


@compiled
def _write_real(equations: Floats, x: Floats) -> float:
    """The regressor of a real or widely linear filter is its one equation."""
    whole, squares = len(x) & -LANES, spread(0.0)
    for i in range(0, whole, LANES):
        part = load(x, i)
        store(equations, (0, i), part)
        squares = multiply_add(part, part, squares)
    if whole < len(x):
        part = gather(x, whole)
        store(equations, (0, whole), part)
        squares = multiply_add(part, part, squares)
    return total(squares)


@compiled
def _expand(rows: Floats) -> None:
    """From x in the first row, give each part of Σ w x as a row that multiplies the parts of w."""
    for i in range(0, rows.shape[1], LANES):
        a, b, c, d = unpack(load(rows, (0, i)))
        if len(rows) == 2:  # Two complex taps.
            store(rows, (0, i), pack(a, -b, c, -d))
            store(rows, (1, i), pack(b, a, d, c))
        else:
            store(rows, (0, i), pack(a, -b, -c, -d))
            store(rows, (1, i), pack(b, a, d, -c))
            store(rows, (2, i), pack(c, -d, a, b))
            store(rows, (3, i), pack(d, c, -b, a))


@compiled
def usable(d: Floats, y: Floats, weight: float) -> bool:
    """Whether a sample can be learned from. Any NaN or infinity in its input has spread to y."""
    squares = spread(0.0)
    for i in range(0, len(y), LANES):
        e = gather(d, i) - gather(y, i)
        squares = multiply_add(e, e, squares)
    return 0.0 <= weight < HUGE**3 and total(squares) < HUGE**2


@compiled
def flush(value: float) -> float:
    """Zero in place of a negligible value."""
    return value if abs(value) > TINY else 0.0


@compiled
def flush_lanes(values: Lanes) -> Lanes:
    """`flush` for four, by rounding. A value above 1e-100 keeps every bit."""
    return values + spread(1e16 * TINY) - spread(1e16 * TINY)


@compiled
def weigh(core: Core, energy: float, weight: float) -> float:
    """A sample's weight beside delta. Without a delta, the input's power is the unit."""
    if not core.settings.scale_free:
        return float(weight * core.settings.redundancy)
    running = core.running
    if energy > TINY**2:  # Silence says nothing of the scale.
        running[SAMPLES] = min(running[SAMPLES] + 1, POWER_SAMPLES)
        running[POWER] += (energy - running[POWER]) / running[SAMPLES]
    return float(weight / running[POWER]) if running[POWER] > 0 else 0.0


@compiled
def leak(core: Core) -> None:
    """w = (1 − leakage) w."""
    if core.settings.leakage > 0:
        keep, weights = 1.0 - core.settings.leakage, core.weights
        for output in range(weights.shape[0]):
            for i in range(weights.shape[1]):
                weights[output, i] = flush(keep * weights[output, i])
