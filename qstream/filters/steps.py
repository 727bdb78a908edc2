"""One sample's work for any filter, for a task's compiled loop.

`Filter.constants` and `Filter.start` give the first two arguments. Their types are the same for
every rule, so a loop is compiled once. `node` is 0 unless the filter is a ring. `x` is a regressor
in the order (tap, part), and `d` and `y` hold a float for each real output; all are contiguous.
"""

from typing import NamedTuple, TypeAlias

from qstream.arrays import Floats
from qstream.compiler import compiled
from qstream.filters.loop import PREDICT, USABLE
from qstream.filters.native import call, pointer

FilterConstants: TypeAlias = tuple[int, Floats]
"""The address of the rule's loop, and the array that describes the filter to it."""


class FilterState(NamedTuple):
    """What a filter has learned. It starts as zeros."""

    weights: Floats
    """The rule's w: one that the nodes share, or one for each."""
    memory: Floats
    """A row for each node: the input's levels, then the rule's own arrays."""


@compiled
def adapt(
    constants: FilterConstants,
    state: FilterState,
    node: int,
    x: Floats,
    d: Floats,
    y: Floats,
    weight: float,
) -> bool:
    """Write the output into `y`, then learn that x gives d, with this weight in the cost.

    It gives False, and changes nothing, if the sample is not finite or the filter has diverged.
    """
    address, numbers = constants
    own = pointer(numbers), pointer(numbers), pointer(state.weights), pointer(state.memory)
    sample = pointer(x), pointer(d), pointer(y)
    return call(address, (*own, *sample, 1, node, 1, 0, 0, 0, weight)) == USABLE


@compiled
def predict(
    constants: FilterConstants, state: FilterState, node: int, x: Floats, y: Floats
) -> None:
    """Write the output for x into `y`."""
    address, numbers = constants
    own = pointer(numbers), pointer(numbers), pointer(state.weights), pointer(state.memory)
    call(address, (*own, pointer(x), pointer(y), pointer(y), 1, node, 1, 0, 0, 0, PREDICT))


@compiled
def clear(constants: FilterConstants, state: FilterState, node: int) -> None:
    """Forget all that a node has learned, with any weights that it shares."""
    weights, memory = state
    own = min(node, len(weights) - 1)
    for row in range(weights.shape[1]):
        for i in range(weights.shape[2]):
            weights[own, row, i] = 0.0
    for i in range(memory.shape[1]):
        memory[node, i] = 0.0


@compiled
def push(line: Floats, sample: Floats) -> None:
    """Make `sample` tap 0 of a delay line, and let the oldest tap go."""
    parts = len(sample)
    for i in range(len(line) - 1, parts - 1, -1):
        line[i] = line[i - parts]
    for i in range(parts):
        line[i] = sample[i]
