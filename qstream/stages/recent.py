"""A stage's last raw samples, from which it solves for the Wiener weights."""

import numpy as np

from qstream.arrays import Floats, State
from qstream.compiler import compiled

WINDOW = 2048


class Recent:
    """The last `WINDOW + extra` rows of `width` floats.

    Kernels get `rows`. Its last row holds only the count of rows written, so that the window is
    one argument. Rows not yet written are never touched, and so take no memory.
    """

    def __init__(self, width: int, extra: int = 0) -> None:
        self.rows = np.zeros((WINDOW + extra + 1, width))

    @property
    def state(self) -> State:
        """The live array."""
        return {"recent": self.rows}

    def skip(self, positions: int) -> None:
        """Mark samples that never arrived with NaN."""
        size, written = len(self.rows) - 1, int(self.rows[-1, 0])
        missing = min(positions, size)
        self.rows[np.arange(written, written + missing) % size] = np.nan
        self.rows[-1, 0] += missing

    def ordered(self) -> Floats:
        """A copy of the rows written, oldest first."""
        window, written = self.rows[:-1], int(self.rows[-1, 0])
        return np.roll(window[:written], -(written % len(window)), axis=0)


@compiled
def next_row(rows: Floats) -> int:
    """The index of the row to fill with the newest sample."""
    size = len(rows) - 1
    written = int(rows[size, 0])
    rows[size, 0] = written + 1
    return written % size
