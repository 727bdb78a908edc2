"""The peak of the last horizon: the value that a gust's forecast is scored against."""

import math
from typing import Any

from qstream.stages.forecast.screen import RESET
from qstream.toolkit import Array, Floats, compiled


@compiled
def slide_peak(pending: Array, peaks: Floats, slot: int, gust: float) -> float:
    """The greatest gust of the last horizon, by van Herk's method, or NaN if there was none.

    `peaks[0]` is that of this lap so far, and `peaks[i]` that of the last lap from slot i on.
    """
    if slot == 0:
        for i in range(len(pending) // 2 - 1, 0, -1):
            peaks[i] = max(pending[2 * i + 1]["sample"], peaks[i + 1])
    peaks[0] = max(peaks[0], gust) if slot else gust
    peak = max(peaks[0], peaks[slot + 1])
    return peak if peak > -math.inf else math.nan


@compiled
def note_gust(track: Any, horizon: int, position: int, verdict: int) -> None:
    """At the start, and after an outage, the peak is not whole until a horizon has passed."""
    if verdict & RESET or position - track["seen_at"] > horizon:
        track["whole_from"] = position + horizon - 1
    track["seen_at"] = position
