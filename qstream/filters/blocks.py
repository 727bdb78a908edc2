"""The library's kernel, which passes arrays of samples through any rule's loop."""

import numpy as np

from qstream.arrays import Floats
from qstream.compiler import kernel
from qstream.filters.loop import COLUMNS, FAILED, FORMS, ROWS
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
    e: Floats,
    weight: float,
    mu_place: int,
    mus: Floats,
    history: Floats,
) -> bool:
    """Adapt on flat x and d, in the order (sample, node, float). False if the rule raised an error.

    An x with fewer floats than `lines` (nodes, inputs) is a series, and `tape` (nodes, planes,
    floats) is scratch for it. Unless they are empty, `mus` has each sample's step size, and
    `history` gets the weights before each sample.
    """
    nodes, inputs = lines.shape
    rows, columns, forms = int(numbers[ROWS]), int(numbers[COLUMNS]), int(numbers[FORMS])
    planes, length = tape.shape[1:]
    samples = len(d) // (nodes * rows)
    width = len(x) // (samples * nodes)
    stride = width // planes * forms
    state = advance(numbers.ctypes, 0), advance(weights.ctypes, 0), advance(memory.ctypes, 0)
    xs, ds, ys = advance(x.ctypes, 0), advance(d.ctypes, 0), advance(y.ctypes, 0)
    taped, line = advance(tape.ctypes, 0), advance(lines.ctypes, 0)
    singly = len(mus) > 0 or len(history) > 0

    for first in range(0, samples, BLOCK):
        count = min(BLOCK, samples - first)
        if width < inputs:
            # The tape has the block, newest first, and then the line.
            for k in range(nodes):
                for plane in range(planes):
                    row = advance(taped, (k * planes + plane) * length)
                    kept = advance(line, k * inputs + plane)
                    sign = -1.0 if plane else 1.0
                    for part in range(width // planes):
                        new = advance(xs, (first * nodes + k) * width + plane + part)
                        for n in range(count):
                            at, value = (count - 1 - n) * stride + part, new[n * nodes * width]
                            row[at + forms - 1] = sign * value
                            row[at] = value
                    for m in range(columns // forms):
                        row[count * stride + m * forms + forms - 1] = sign * kept[m * planes]
                        row[count * stride + m * forms] = kept[m * planes]
                    for m in range(columns // forms):
                        kept[m * planes] = row[m * forms]
            start, steps = advance(taped, (count - 1) * stride), (-stride, planes * length, length)
        else:
            start, steps = advance(xs, first * nodes * width), (nodes * width, width, 0)

        for n in range(count if singly else 1):
            if len(mus):
                numbers[mu_place] = mus[first + n]
            if len(history):
                for i in range(weights.size):
                    history[(first + n) * weights.size + i] = state[1][i]
            at = (first + n) * nodes * rows
            block = advance(start, n * steps[0]), advance(ds, at), advance(ys, at)
            visits = 1 if singly else count, 0, nodes
            if call(address, (*state, *block, *visits, *steps, weight)) == FAILED:
                return False
        for i in range(np.uint64(first * nodes * rows), np.uint64((first + count) * nodes * rows)):
            e[i] = d[i] - y[i]
    return True
