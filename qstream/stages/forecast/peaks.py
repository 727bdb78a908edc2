"""The peak of the last horizon: the value that a gust's forecast is scored against."""

import math
from typing import Any

from qstream.stages.forecast.screen import RESET, WARMING_UP
from qstream.toolkit import Array, Floats, compiled


@compiled
def slide(maxima: Floats, past: Array, slot: int, gust: float, verdict: int, hidden: int) -> float:
    """The greatest gust of the last horizon that is not `hidden`, or NaN. It is van Herk's method.

    `maxima[0]` is that of this lap of `past`, and `maxima[i]` that of the last lap from slot i on.
    They are worked out again if the first is NaN.
    """
    horizon = len(past)
    if slot == 0 or math.isnan(maxima[0]):
        later = earlier = -math.inf
        for i in range(horizon - 1, slot, -1):
            later = maxima[i] = _greater(
                later, past[i, 1]["sample"], past[i, 0]["verdict"] & hidden
            )
        for i in range(slot):
            earlier = _greater(earlier, past[i, 1]["sample"], past[i, 0]["verdict"] & hidden)
        maxima[0] = earlier
    maxima[0] = _greater(maxima[0], gust, verdict & hidden)
    peak = max(maxima[0], maxima[slot + 1] if slot + 1 < horizon else -math.inf)
    return peak if peak > -math.inf else math.nan


@compiled
def warming_up(track: Any, horizon: int, position: int, verdict: int, seen: bool) -> int:
    """That flag, until a horizon has been `seen` since the start or an outage."""
    if seen:
        if verdict & RESET or position - track["seen_at"] > horizon:
            track["whole_from"] = position + horizon - 1
        track["seen_at"] = position
    return WARMING_UP if position < track["whole_from"] else 0


@compiled
def _greater(peak: float, gust: float, is_hidden: int) -> float:
    return gust if gust > peak and not is_hidden else peak
