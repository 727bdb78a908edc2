"""The one kernel that runs every filter of the library over arrays."""

from qstream.arrays import Floats
from qstream.compiler import compiled, kernel
from qstream.filters.core import Core, node_of
from qstream.filters.lanes import LANES, store, view
from qstream.filters.rows import gather, scatter
from qstream.filters.steps import adapt

BLOCK = 64
"""Samples that a delay line takes in at once, so that each regressor is a slice and none moves."""


@kernel
def run_filter(
    ring: Core, lines: Floats, tape: Floats, x: Floats, d: Floats, y: Floats, e: Floats
) -> None:
    """Adapt on x and d, shaped (n, nodes, floats). An x narrower than the lines is a series.

    `lines` holds each node's last regressor, and `tape` is scratch for a block more than that.
    """
    nodes, inputs, parts, outputs = len(lines), lines.shape[1], x.shape[2], d.shape[2]
    series = parts < inputs
    for start in range(0, len(x), BLOCK):
        end = min(start + BLOCK, len(x))
        if series:
            _wind(lines, tape, x[start:end])
        for n in range(start, end):
            for node in range(nodes):
                if series:
                    regressor = view(tape, (node, (end - 1 - n) * parts), inputs)
                else:
                    regressor = view(x, (n, node, 0), inputs)
                at = (n, node, 0)
                target, output = view(d, at, outputs), view(y, at, outputs)
                adapt(node_of(ring, node), regressor, target, output, 1.0)
        at, size = (start, 0, 0), (end - start) * nodes * outputs
        _subtract(view(d, at, size), view(y, at, size), view(e, at, size))


@compiled
def _wind(lines: Floats, tape: Floats, x: Floats) -> None:
    """Lay out a block, newest first, and then the line. The line becomes the newest regressor."""
    count, nodes, parts = x.shape
    for node in range(nodes):
        for n in range(count):  # Each store's spare lanes are covered by the next.
            sample = view(x, (count - 1 - n, node, 0), parts)
            store(tape, (node, n * parts), gather(sample, 0))
        line, behind = lines[node], view(tape, (node, count * parts), lines.shape[1])
        for i in range(len(line)):
            behind[i] = line[i]
        for i in range(len(line)):
            line[i] = tape[node, i]


@compiled
def _subtract(d: Floats, y: Floats, e: Floats) -> None:
    for i in range(0, len(e), LANES):
        scatter(e, i, gather(d, i) - gather(y, i))
