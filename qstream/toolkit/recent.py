"""A stage's last samples, on which it measures its weights against the least-squares ones.

The window is one array in a task's state. Its last row holds only the count of rows written,
less whole laps after the first.
"""

import numpy as np

from qstream.core.arrays import Floats
from qstream.core.compiler import compiled

WINDOW = 2048


def start(width: int, extra: int = 0) -> Floats:
    """An empty window for `WINDOW + extra` rows of `width` floats."""
    return np.zeros((WINDOW + extra + 1, width))


@compiled
def next_row(rows: Floats) -> int:
    """The index of the row to fill with the newest sample."""
    size = len(rows) - 1
    written = int(rows[size, 0])
    rows[size, 0] = written + 1 if written + 1 < 2 * size else size
    return written % size


@compiled
def skip(rows: Floats, positions: int) -> None:
    """Mark samples that never arrived with NaN."""
    for _ in range(min(positions, len(rows) - 1)):
        row = next_row(rows)
        for i in range(rows.shape[1]):
            rows[row, i] = np.nan


def ordered(rows: Floats) -> Floats:
    """A copy of the rows written, oldest first."""
    window, written = rows[:-1], int(rows[-1, 0])
    return np.roll(window[:written], -(written % len(window)), axis=0)
