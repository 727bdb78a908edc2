"""Wind as a series of gusts, whose forecast is the peak of the coming horizon.

The peak of the last horizon, one horizon from now, is the peak of the coming one. So any predictor
forecasts gusts, and persistence is the repeat of the last peak.
"""

import numpy as np

from qstream.arrays import Array, Floats, Integers, State
from qstream.compiler import kernel
from qstream.stages.forecast.baselines import TrailingMean
from qstream.stages.forecast.screen import RESET, UNUSABLE, WARMING_UP, node_at

GUST_SECONDS = 3.0

_QUEUE = np.dtype(
    [(name, np.int64) for name in ("head", "tail", "position", "whole_from")]
    + [("latest", np.float64, (2, 2))]
)
_CANDIDATE = np.dtype([("position", np.int64), ("gust", np.float64)])


class Gusts:
    """A gust is the mean horizontal speed over `window` samples."""

    def __init__(self, nodes: int, horizon: int, window: int) -> None:
        self._mean = TrailingMean(nodes, 3, window)
        self._overlap = 1.0 - 1.0 / window
        self._queues = np.zeros(nodes, _QUEUE)
        self._candidates = np.zeros((nodes, horizon), _CANDIDATE)

    @staticmethod
    def state_bytes(nodes: int, horizon: int, window: int) -> int:
        return nodes * horizon * _CANDIDATE.itemsize + TrailingMean.state_bytes(nodes, 3, window)

    @property
    def state(self) -> State:
        speeds = self._mean.state["windows"]
        return {"speeds": speeds, "queues": self._queues, "candidates": self._candidates}

    def measure(self, wind: Floats, flags: Integers, notes: Array) -> tuple[Floats, Floats]:
        """Rows of (peak, gust), and of the gust's mean wind. An unusable row repeats the last."""
        samples, means = np.zeros((2, len(wind), 3))
        samples[:, 1 : 1 + wind.shape[1]] = wind
        np.hypot(samples[:, 1], samples[:, 2], out=samples[:, 0])
        self._mean.predict(samples, flags, notes, means)
        measures = np.empty((2, len(wind), 2))
        _find_peaks(self._queues, self._candidates, means, flags, notes, measures)
        return measures[0], measures[1]

    def raise_to_present(self, forecasts: Floats, series: Floats) -> None:
        """The next gust shares all but one sample with the present one, so no peak is far less."""
        np.fmax(forecasts, series[:, 1:] * self._overlap, out=forecasts)


@kernel
def _find_peaks(
    queues: Array, candidates: Array, means: Floats, flags: Integers, notes: Array, measures: Floats
) -> None:
    """A sliding maximum: each node queues, in falling order, the gusts that may yet be the peak."""
    horizon = candidates.shape[1]
    for row in range(len(means)):
        node = node_at(row, len(queues))
        queue, waiting, position = queues[node], candidates[node], notes[row]["position"]
        latest = queue["latest"]
        if not flags[row] & UNUSABLE:
            gust, head, tail = means[row, 0], queue["head"], queue["tail"]
            if flags[row] & RESET or position - queue["position"] > horizon:
                head, queue["whole_from"] = tail, position + horizon - 1
            while head < tail and waiting[head % horizon]["position"] <= position - horizon:
                head += 1
            while head < tail and waiting[(tail - 1) % horizon]["gust"] <= gust:
                tail -= 1
            waiting[tail % horizon]["position"], waiting[tail % horizon]["gust"] = position, gust
            queue["head"], queue["tail"], queue["position"] = head, tail + 1, position
            latest[0, 0], latest[0, 1] = waiting[head % horizon]["gust"], gust
            latest[1, 0], latest[1, 1] = means[row, 1], means[row, 2]
        if position < queue["whole_from"]:
            flags[row] |= WARMING_UP
        for c in range(2):
            measures[0, row, c], measures[1, row, c] = latest[0, c], latest[1, c]
