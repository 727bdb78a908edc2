"""Affine projection: w += μ Z (ZᵀZ + δI)⁻¹ e, where Z holds the last equations' left-hand sides.

`core.memory` is the blocks [Zᵀ, ZᵀZ] over [0, d], where d has a row of targets for each output.
A new equation overwrites the oldest, since their order does not matter.
"""

from qstream.arrays import Floats
from qstream.compiler import compiled
from qstream.filters.core import CURSOR, Core
from qstream.filters.equations import TINY, flush_lanes, leak, weigh
from qstream.filters.lanes import LANES, load, multiply_add, pack, store
from qstream.filters.rows import dots, spread

DEPENDENT = 1e-13
"""An equation is left out if no more than this share of its energy is new."""


@compiled
def correct_projection(
    core: Core, x: Floats, d: Floats, y: Floats, energy: float, weight: float
) -> None:
    """Remember the equations as written, and move towards satisfying all that are remembered."""
    weights, memory, system = core.weights, core.memory, core.work
    outputs, width = weights.shape
    order = len(memory) - outputs
    _remember(core, d)
    weight = weigh(core, energy, weight)
    if weight == 0:
        return

    # The system is ZᵀZ over e.
    for k in range(0, order, LANES):
        for t in range(order):
            store(system, (t, k), load(memory, (t, width + k)))
        for output in range(outputs):
            e = load(memory, (order + output, width + k)) - dots(memory, k, weights, output)
            store(system, (order + output, k), spread(core.settings.mu) * flush_lanes(e))
    for t in range(order):
        pivot = system[t, t] + core.settings.delta / weight
        independent = pivot > DEPENDENT * memory[t, width + t] + TINY**2
        _eliminate(system, t, 1.0 / pivot if independent else 0.0)

    leak(core)
    for output in range(outputs):
        for k in range(0, width, LANES):
            w = load(weights, (output, k))
            for t in range(order):
                w = multiply_add(spread(system[order + output, t]), load(memory, (t, k)), w)
            store(weights, (output, k), w)


@compiled
def _eliminate(system: Floats, t: int, inverse: float) -> None:
    """A step of Gauss-Jordan on the columns. A positive definite matrix needs no exchanges."""
    own = t & -LANES
    for k in range(0, system.shape[1], LANES):
        if k != own:
            multiples = spread(-inverse) * load(system, (t, k))
            for row in range(t + 1, len(system)):
                column = spread(system[row, t])
                store(system, (row, k), multiply_add(column, multiples, load(system, (row, k))))
    # The pivot's own lanes come last, since they hold the column that the others read.
    unit = pack(t == own, t == own + 1, t == own + 2, t == own + 3)
    rest = spread(1.0) - unit
    multiples = spread(inverse) * (unit - rest * load(system, (t, own)))
    for row in range(t + 1, len(system)):
        kept = rest * load(system, (row, own))
        store(system, (row, own), multiply_add(spread(system[row, t]), multiples, kept))


@compiled
def _remember(core: Core, d: Floats) -> None:
    equations, memory = core.equations, core.memory
    outputs, width = core.weights.shape
    order, new = len(memory) - outputs, int(core.running[CURSOR])
    for row in range(len(equations)):
        new = new if 0 <= new < order else 0
        for k in range(0, width, LANES):
            store(memory, (new, k), load(equations, (row, k)))
        for output in range(outputs):
            memory[order + output, width + new] = d[row + output]
        for k in range(0, order, LANES):
            store(memory, (new, width + k), dots(memory, k, equations, row))
        for t in range(order):
            memory[t, width + new] = memory[new, width + t]
        new += 1
    core.running[CURSOR] = new
