"""One sample's work for any filter, for a task's compiled loop.

`Filter.constants` and `Filter.start` give the first two arguments. Their types are the same for
every rule, so a loop is compiled once. `node` is 0 unless the filter is a network, whose nodes must
each `adapt` once a round, in order. `x` is a regressor in the order (tap, part), and `d` and `y`
hold a float for each real output; all are contiguous.
"""

from qstream.core.arrays import Floats
from qstream.core.compiler import compiled
from qstream.filters.layout import FilterConstants, FilterState
from qstream.filters.runtime import PREDICT, adapt, clear, take_holds

__all__ = ["FilterConstants", "FilterState", "adapt", "clear", "predict", "push", "take_holds"]


@compiled
def predict(
    constants: FilterConstants, state: FilterState, node: int, x: Floats, y: Floats
) -> None:
    """Write the output for x into `y`."""
    adapt(constants, state, node, x, y, y, PREDICT)


@compiled
def push(line: Floats, sample: Floats) -> None:
    """Make `sample` tap 0 of a delay line, and let the oldest tap go."""
    parts = len(sample)
    for i in range(len(line) - 1, parts - 1, -1):
        line[i] = line[i - parts]
    for i in range(parts):
        line[i] = sample[i]
