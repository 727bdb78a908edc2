"""A delay line, held as the flat regressor that a filter reads."""

from qstream.arrays import Floats
from qstream.compiler import compiled


@compiled
def push(line: Floats, sample: Floats) -> None:
    """Make `sample` tap 0, and let the oldest tap go."""
    parts = len(sample)
    for i in range(len(line) - 1, parts - 1, -1):
        line[i] = line[i - parts]
    for i in range(parts):
        line[i] = sample[i]
