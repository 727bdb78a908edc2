"""The forecasts to beat: the newest sample, and the mean of the last ones."""

import numpy as np

from qstream.arrays import Array, Floats, Integers, State
from qstream.compiler import compiled, kernel
from qstream.stages.forecast.predictor import Predictor
from qstream.stages.forecast.screen import RESET, UNUSABLE, components, node_at


class Persistence(Predictor):
    """The wind will be as it is."""

    @property
    def state(self) -> State:
        return {}

    def predict(self, series: Floats, flags: Integers, notes: Array, forecasts: Floats) -> None:
        forecasts[:] = series[:, : forecasts.shape[1]]


class TrailingMean(Predictor):
    """The mean of the usable samples among the last `window` positions."""

    def __init__(self, nodes: int, components: int, window: int) -> None:
        # A row is (count, components). The last two hold the window's sums, and its position.
        self._windows = np.zeros((nodes, window + 2, 1 + components))

    @staticmethod
    def state_bytes(nodes: int, components: int, window: int) -> int:
        return 8 * nodes * window * (1 + components)

    @property
    def state(self) -> State:
        return {"windows": self._windows}

    def predict(self, series: Floats, flags: Integers, notes: Array, forecasts: Floats) -> None:
        _average(self._windows, series, flags, notes, forecasts)


@kernel
def _average(windows: Floats, series: Floats, flags: Integers, notes: Array, means: Floats) -> None:
    size = windows.shape[1] - 2
    for row in range(len(series)):
        if flags[row] & UNUSABLE:
            continue
        window = windows[node_at(row, len(windows))]
        position, sums, last = notes[row]["position"], window[size], window[size + 1]
        elapsed = size if flags[row] & RESET else min(position - int(last[0]), size)
        for passed in range(position - elapsed + 1, position + 1):
            _vacate(window, passed % size)
        last[0] = position

        slot = window[position % size]
        slot[0] = 1.0
        sums[0] += 1.0
        for c in components(series[row]):
            slot[1 + c] = series[row, c]
            sums[1 + c] += series[row, c]
        for c in components(means[row]):
            means[row, c] = sums[1 + c] / sums[0]


@compiled
def _vacate(window: Floats, slot: int) -> None:
    size = len(window) - 2
    for c in range(window.shape[1]):
        window[size, c] -= window[slot, c]
        window[slot, c] = 0.0
    # Sum afresh once a lap, so that rounding never builds up; an empty window holds none.
    if slot == 0 or window[size, 0] == 0.0:
        for c in range(1, window.shape[1]):
            window[size, c] = 0.0
            for other in range(size if window[size, 0] else 0):
                window[size, c] += window[other, c]
