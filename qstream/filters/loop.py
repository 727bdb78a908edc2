"""The loop round every rule: output, error, checks, update. It is compiled once for each rule.

It reads all that it needs from one array of numbers: first those named here, then the rule's
parameters, then where the rule's arrays lie, and last the scratch.
"""

import math
from collections.abc import Callable
from typing import Any

from numba import carray

from qstream.arrays import Floats
from qstream.filters.algebra import Regressor, product
from qstream.filters.level import LEVELS, follow
from qstream.filters.limits import HUGE, flush
from qstream.filters.native import Pointer, advance

HEADER = 10
ROWS, COLUMNS, FORMS, SHARED, MEMORY, SCRATCH, REDUNDANCY, FROZEN, SCALE_FREE, RULE = range(HEADER)
FAILED, UNUSABLE, USABLE = range(3)
"""What became of the last sample. A C function that raises an exception gives 0."""
PREDICT = -1.0
"""As a sample's weight: give the output, and learn nothing."""

_LEVELS = len(LEVELS)

# Each rule's copy of `adapt_block` has its own values of these.
PLANES: int
TAKES_WEIGHT: bool
regressor: Callable[[Pointer, int, int], Regressor]
update: Callable[..., None]


def adapt_block(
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
    rows, columns = int(numbers[ROWS]) if PLANES == 1 else PLANES, int(numbers[COLUMNS])
    forms, memory_size = int(numbers[FORMS]), int(numbers[MEMORY])
    own_weights = 0 if numbers[SHARED] else rows * columns
    scale_free = numbers[SCALE_FREE] != 0
    weight *= numbers[REDUNDANCY]
    learning = weight > 0 and not numbers[FROZEN]
    scratch = advance(numbers, int(numbers[SCRATCH]))
    e, copy = carray(scratch, rows), advance(scratch, 2 * rows)

    status = UNUSABLE
    n = k = 0
    for visit in range(count * nodes):
        w = carray(advance(weights, (first_node + k) * own_weights), (rows, columns))
        memory = advance(memories, (first_node + k) * memory_size)
        d, y = carray(advance(ds, visit * rows), rows), carray(advance(ys, visit * rows), rows)
        start, apart = advance(xs, n * per_sample + k * per_node), per_plane
        n, k = (n, k + 1) if k + 1 < nodes else (n + 1, 0)
        if PLANES > 1 and not per_plane:
            for m in range(columns // forms):
                for part in range(PLANES):
                    value = start[m * PLANES + part]
                    copy[part * columns + m * forms + forms - 1] = -value if part else value
                    copy[part * columns + m * forms] = value
            start, apart = copy, columns

        energy = product(w, regressor(start, apart, columns), y)
        squared_error = 0.0
        for row in range(rows):
            error = d[row] - y[row]
            squared_error += error * error
            e[row] = flush(error)
        usable = energy < HUGE**2 and squared_error < HUGE**2 and 0 <= weight < HUGE**3
        status = USABLE if usable else UNUSABLE
        if not (usable and learning):
            continue

        power = follow(carray(memory, _LEVELS), energy) if scale_free else math.nan
        if not TAKES_WEIGHT and weight != 1:  # Weighting a squared error scales its equation.
            root, scaled = math.sqrt(weight), carray(advance(scratch, rows), rows)
            for part in range(PLANES):
                for i in range(columns):
                    copy[part * columns + i] = root * start[part * apart + i]
            for row in range(rows):
                e[row], scaled[row] = root * e[row], root * d[row]
            start, apart, d, energy = copy, columns, scaled, weight * energy
        update(numbers, memory, w, regressor(start, apart, columns), e, d, energy, power, weight)
    return status


def _vector(start: Pointer, apart: int, size: int) -> Floats:
    return carray(start, size)  # type: ignore[no-any-return]


def _pair(start: Pointer, apart: int, size: int) -> tuple[Any, ...]:
    return carray(start, size), carray(advance(start, apart), size)


def _four(start: Pointer, apart: int, size: int) -> tuple[Any, ...]:
    b, c, d = advance(start, apart), advance(start, 2 * apart), advance(start, 3 * apart)
    return carray(start, size), carray(b, size), carray(c, size), carray(d, size)


REGRESSORS = {1: _vector, 2: _pair, 4: _four}
