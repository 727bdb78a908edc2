"""The library's kernels, which pass arrays of samples through any rule's loop.

Samples are (time, node, float). An x with fewer floats than the `lines` (node, inputs) is a series,
and passes through them.
"""

import numpy as np

from qstream.arrays import Floats, Integers
from qstream.compiler import always_compiled, compiled
from qstream.filters.loop import FAILED
from qstream.filters.native import Pointer, advance, at, call, pointer

BLOCK = 256
"""Samples that a delay line takes in at once, so that each regressor is a slice and none moves."""


@always_compiled
def run_samples(
    address: int,
    numbers: Floats,
    weights: Floats,
    memory: Floats,
    lines: Floats,
    tape: Floats,
    x: Floats,
    d: Floats,
    y: Floats,
    e: Floats,
    weight: float,
    mu_place: int,
    mus: Floats,
    history: Floats,
) -> bool:
    """Adapt on x and d, and write y and e. It gives False if the rule raised an exception.

    `tape` (node, plane, float) is scratch. Unless they are empty, `mus` has each sample's step
    size, and `history` gets the weights before each sample.
    """
    own = pointer(numbers), pointer(numbers), pointer(weights), pointer(memory)
    (samples, nodes, width), (_, planes, length) = x.shape, tape.shape
    forms = weights.shape[2] * planes // lines.shape[1]
    size, singly = nodes * d.shape[2], len(mus) > 0 or len(history) > 0
    for first in range(0, samples, BLOCK):
        count = min(BLOCK, samples - first)
        if width < lines.shape[1]:
            stride = width // planes * forms
            _fill_tape(tape, x[first : first + count], lines, forms)
            start = advance(pointer(tape), (count - 1) * stride)
            apart = -stride, planes * length, length
        else:
            start, apart = advance(pointer(x), first * nodes * width), (nodes * width, width, 0)
        for n in range(first, first + (count if singly else 1)):
            if len(mus):
                numbers[mu_place] = mus[n]
            for i in range(weights.size if len(history) else 0):
                history.flat[n * weights.size + i] = weights.flat[i]
            xs = advance(start, (n - first) * apart[0])
            block = (
                xs,
                advance(pointer(d), n * size),
                advance(pointer(y), n * size),
                1 if singly else count,
            )
            if call(address, (*own, *block, 0, nodes, *apart, weight)) == FAILED:
                return False
        for i in range(np.uint64(first * size), np.uint64((first + count) * size)):
            e.flat[i] = d.flat[i] - y.flat[i]
    return True


@compiled
def _fill_tape(tape: Floats, x: Floats, lines: Floats, forms: int) -> None:
    """Lay out a block, newest first, and then the line. The line becomes the newest regressor."""
    count, nodes, width = x.shape
    planes, taps = tape.shape[1], lines.shape[1] // width
    stride = width // planes * forms
    for k in range(nodes):
        for part in range(width):
            row = pointer(tape[k, part]) if planes > 1 else advance(pointer(tape[k]), part)
            newest, line = advance(pointer(x[count - 1, k]), part), advance(pointer(lines[k]), part)
            _copy(row, stride, newest, -nodes * width, count, 1.0)
            _copy(advance(row, count * stride), stride, line, width, taps, 1.0)
            _copy(line, width, row, stride, taps, 1.0)
            if forms == 2:  # Each value is followed by that of the conjugate.
                _copy(advance(row, 1), 2, row, 2, count + taps, -1.0 if part else 1.0)


@compiled
def _copy(to: Pointer, to_step: int, source: Pointer, step: int, count: int, sign: float) -> None:
    for n in range(count):
        to[n * to_step] = sign * source[n * step]


@always_compiled
def step_sample(places: Integers, x: Floats, first_target: float) -> float:
    """The same for one time. It gives the first output, or NaN if the rule raised an exception.

    Each array costs time to pass, so `places` has the addresses of all but x: of the loop, its
    numbers, the weights, the memory, the lines and a sample's d, y and x. Then come the counts of
    nodes and inputs, and last is written what became of the sample.
    """
    own = at(places[1]), at(places[1]), at(places[2]), at(places[3])
    lines, d, y, regressors = at(places[4]), at(places[5]), at(places[6]), at(places[7])
    nodes, inputs = places[8], places[9]
    d[0] = first_target
    if len(x) < nodes * inputs:
        regressors, width = lines, len(x) // nodes
        for k in range(nodes):
            line = advance(lines, k * inputs)
            for i in range(inputs - 1, -1, -1):
                line[i] = line[i - width] if i >= width else x[k * width + i]
    else:
        for i in range(len(x)):
            regressors[i] = x[i]
    places[10] = call(places[0], (*own, regressors, d, y, 1, 0, nodes, 0, inputs, 0, 1.0))
    return np.nan if places[10] == FAILED else y[0]
