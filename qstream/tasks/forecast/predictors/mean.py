"""The baseline: the mean of the last ten minutes' usable samples."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qstream.tasks.forecast.means import SLOTS, empty, slide
from qstream.tasks.forecast.predictors.interface import Now
from qstream.tasks.forecast.screen import RESET, UNUSABLE
from qstream.tasks.forecast.track import Sizes, Track
from qstream.toolkit import Floats, compiled


class State(NamedTuple):
    windows: Floats


def start(tracks: Sequence[Track], sizes: Sizes) -> State:
    outputs = max((track.outputs for track in tracks), default=0)
    windows = np.zeros((len(tracks), sizes.nodes, outputs, SLOTS + sizes.mean_window))
    windows[..., SLOTS:] = math.nan
    return State(windows)


@compiled
def step(windows: Floats, now: Now, work: Any) -> None:
    for c in range(min(now.size, len(windows))):
        if now.verdict & RESET:
            empty(windows[c])
        value = math.nan if now.verdict & UNUSABLE else now.x[c]
        mean = slide(windows[c], windows.shape[1] - SLOTS, now.position, value)
        if not now.verdict & UNUSABLE:
            work["forecast"][c] = mean
