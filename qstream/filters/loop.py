"""The loop round every rule: output, error, checks, update. Each rule gets a compiled copy.

One array describes a filter: the sizes named here, the rule's parameters, the start and shape of
each of the rule's arrays, and then scratch. The loop sees it as integer `sizes` and as `numbers`.
"""

import math
from typing import Any

from qstream.compiler import compiled
from qstream.filters.algebra import product
from qstream.filters.level import CLEAR, HOLD, LEVEL_FLOATS, bursting, follow, judge
from qstream.filters.limits import HUGE, TINY
from qstream.filters.native import Pointer, advance, carray, pointer, restrict

ROWS, COLUMNS = 0, 1  # Of w.
FORMS = 2  # 2 if the regressor is [x; x*].
WEIGHTS_APART, MEMORY_APART = 3, 4  # Floats from one node's to the next's.
SCRATCH = 5  # Where the loop's own begins.
REDUNDANCY = 6  # A factor on each sample's weight; 0 if the filter is frozen.
SCALE_FREE = 7
OWNER = 8  # The key of a filter whose rule runs in Python.
HEADER = 9

FAILED, UNUSABLE, USABLE = range(3)
"""What became of the last sample. A C function that raises an exception gives 0."""
PREDICT = -1.0
"""As a sample's weight: give the output, and learn nothing."""

# Each rule's copy of `adapt_block` has its own values of these.
PLANES: int = 1
NORMALISED = TAKES_ENERGY = TAKES_WEIGHT = False
regressor: Any = None
update: Any = None


def adapt_block(
    sizes: Pointer,
    numbers: Pointer,
    weights: Pointer,
    memories: Pointer,
    xs: Pointer,
    ds: Pointer,
    ys: Pointer,
    count: int,
    first_node: int,
    nodes: int,
    per_sample: int,
    per_node: int,
    per_plane: int,
    weight: float,
) -> int:
    """Visit `nodes` nodes in turn, `count` times. `ds` and `ys` are in that order.

    The regressors in `xs` lie `per_sample` and `per_node` floats apart, and so may overlap as in a
    delay line. Their planes lie `per_plane` apart; with 0, each tap has its parts side by side.
    """
    restrict()
    rows, columns = sizes[ROWS] if PLANES == 1 else PLANES, sizes[COLUMNS]
    scratch = advance(numbers, sizes[SCRATCH])
    e, copy = carray(scratch, rows), advance(scratch, 2 * rows)
    weighted, scale_free = 0 <= weight < HUGE**3, NORMALISED and sizes[SCALE_FREE] != 0
    weight *= sizes[REDUNDANCY]

    status, n, k = UNUSABLE, 0, 0
    for visit in range(count * nodes):
        w = carray(advance(weights, (first_node + k) * sizes[WEIGHTS_APART]), (rows, columns))
        memory = advance(memories, (first_node + k) * sizes[MEMORY_APART])
        d, y = carray(advance(ds, visit * rows), rows), carray(advance(ys, visit * rows), rows)
        x, apart = advance(xs, n * per_sample + k * per_node), per_plane
        n, k = (n, k + 1) if k + 1 < nodes else (n + 1, 0)
        if PLANES > 1 and not apart:
            if sizes[FORMS] == 1:
                for m in range(columns):
                    for part in range(PLANES):
                        copy[part * columns + m] = x[m * PLANES + part]
            else:
                for m in range(columns):
                    for part in range(PLANES):
                        value = x[(m >> 1) * PLANES + part]
                        copy[part * columns + m] = -value if part and m & 1 else value
            x, apart = copy, columns

        energy = product(w, regressor(x, apart, columns), y)
        if not (NORMALISED or TAKES_ENERGY):
            # Left unused, |x|² costs nothing. A huge x shows in y, unless the weights are zero.
            energy = 0.0 if y[0] else product(w, regressor(x, apart, columns), y)
        status = USABLE if weighted and energy < HUGE**2 else UNUSABLE
        for row in range(rows):
            e[row] = difference = d[row] - y[row]
            if not TINY < abs(difference) < HUGE:  # One test, off the path from y to the next w.
                e[row] = 0.0
                if not abs(difference) < HUGE:
                    status = UNUSABLE
                    break
        learning, power = status == USABLE and weight > 0, math.nan

        if NORMALISED and scale_free and sizes[REDUNDANCY]:
            levels, output, target, error = carray(memory, LEVEL_FLOATS), 0.0, 0.0, 0.0
            for row in range(rows):
                output += y[row] * y[row]
                target += d[row] * d[row]
                error += e[row] * e[row]
            if bursting(levels, energy, output):
                _erase(advance(ys, visit * rows), rows)
            verdict = judge(levels, energy, output, target, error) if learning else HOLD
            if verdict == HOLD:
                continue
            if verdict == CLEAR:
                _erase(pointer(w), w.size)
                _erase(memory, sizes[MEMORY_APART])
                continue
            power = follow(levels, energy)
        if not learning:
            continue

        if not TAKES_WEIGHT and weight != 1:  # Weighting a squared error scales its equation.
            root, scaled = math.sqrt(weight), carray(advance(scratch, rows), rows)
            for part in range(PLANES):
                for i in range(columns):
                    copy[part * columns + i] = root * x[part * apart + i]
            for row in range(rows):
                e[row], scaled[row] = root * e[row], root * d[row]
            x, apart, d, energy = copy, columns, scaled, weight * energy
        update(sizes, numbers, memory, w, regressor(x, apart, columns), e, d, energy, power, weight)
    return status


@compiled
def _erase(start: Pointer, size: int) -> None:
    for i in range(size):
        start[i] = 0.0


def _vector(start: Pointer, apart: int, size: int) -> Any:
    return carray(start, size)


def _pair(start: Pointer, apart: int, size: int) -> Any:
    return carray(start, size), carray(advance(start, apart), size)


def _four(start: Pointer, apart: int, size: int) -> Any:
    b, c, d = advance(start, apart), advance(start, 2 * apart), advance(start, 3 * apart)
    return carray(start, size), carray(b, size), carray(c, size), carray(d, size)


REGRESSORS = {1: _vector, 2: _pair, 4: _four}
"""For each count of planes, how to see a regressor as `update` takes it."""
