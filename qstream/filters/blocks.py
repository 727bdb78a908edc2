"""The library's kernels, which pass arrays of samples through any rule's loop.

Samples are (time, node, float). An x with fewer floats than the `lines` (node, inputs) is a series,
and passes through them. Each kernel gives False if the rule raised an exception.
"""

import numpy as np

from qstream.arrays import Floats
from qstream.compiler import borrow, compiled, kernel
from qstream.filters.loop import FAILED
from qstream.filters.native import advance, call

BLOCK = 256
"""Samples that a delay line takes in at once, so that each regressor is a slice and none moves."""


@kernel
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
    weight: float,
    mu_place: int,
    mus: Floats,
    history: Floats,
) -> bool:
    """Adapt on x and d, and write the outputs into y. `tape` (node, plane, float) is scratch.

    Unless they are empty, `mus` has each sample's step size, and `history` gets the weights before
    each sample.
    """
    lines, tape, x = borrow((lines, tape, x))
    own = numbers.ctypes, numbers.ctypes, weights.ctypes, memory.ctypes
    (samples, nodes, width), (_, planes, length) = x.shape, tape.shape
    forms = weights.shape[2] * planes // lines.shape[1]
    singly = len(mus) > 0 or len(history) > 0
    for first in range(0, samples, BLOCK):
        count = min(BLOCK, samples - first)
        if width < lines.shape[1]:
            stride = width // planes * forms
            _fill_tape(tape, x[first : first + count], lines, forms)
            start = advance(tape.ctypes, (count - 1) * stride)
            apart = -stride, planes * length, length
        else:
            start, apart = advance(x.ctypes, first * nodes * width), (nodes * width, width, 0)
        for n in range(first, first + (count if singly else 1)):
            if len(mus):
                numbers[mu_place] = mus[n]
            for i in range(weights.size if len(history) else 0):
                history.flat[n * weights.size + i] = weights.flat[i]
            at = n * nodes * d.shape[2]
            xs = advance(start, (n - first) * apart[0])
            block = xs, advance(d.ctypes, at), advance(y.ctypes, at), 1 if singly else count
            if call(address, (*own, *block, 0, nodes, *apart, weight)) == FAILED:
                return False
    return True


@compiled
def _fill_tape(tape: Floats, x: Floats, lines: Floats, forms: int) -> None:
    """Lay out a block, newest first, and then the line. The line becomes the newest regressor.

    With two forms, each value is followed by that of the conjugate.
    """
    count, nodes, width = x.shape
    planes = tape.shape[1]
    stride = width // planes * forms
    taps = lines.shape[1] // width
    for k in range(nodes):
        line = lines[k]
        for part in range(width):
            row = tape[k, part] if planes > 1 else tape[k, 0, part:]
            sign = -1.0 if part else 1.0
            for n in range(count + taps):
                value = x[count - 1 - n, k, part] if n < count else line[(n - count) * width + part]
                row[np.uint64(n * stride + forms - 1)] = sign * value
                row[np.uint64(n * stride)] = value
            for m in range(taps):
                line[m * width + part] = row[m * stride]


@kernel
def step_sample(
    address: int,
    numbers: Floats,
    weights: Floats,
    memory: Floats,
    lines: Floats,
    sample: Floats,
    width: int,
) -> bool:
    """The same for one time. `sample` is one array, as each costs time to pass: d, y, then x."""
    nodes, inputs = lines.shape
    own = numbers.ctypes, numbers.ctypes, weights.ctypes, memory.ctypes
    size = nodes * weights.shape[1]
    d, y, x = (
        advance(sample.ctypes, 0),
        advance(sample.ctypes, size),
        advance(sample.ctypes, 2 * size),
    )
    if width < inputs:
        for k in range(nodes):
            line = advance(lines.ctypes, k * inputs)
            for i in range(inputs - 1, -1, -1):
                line[i] = line[i - width] if i >= width else x[k * width + i]
        x = advance(lines.ctypes, 0)
    return call(address, (*own, x, d, y, 1, 0, nodes, 0, inputs, 0, 1.0)) != FAILED  # type: ignore[no-any-return]
