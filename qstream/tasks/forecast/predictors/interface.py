"""What a predictor is given at each sample, and where it leaves its forecast."""

from typing import NamedTuple

import numpy as np

from qstream.tasks.forecast.means import MEANS
from qstream.tasks.forecast.predictors.shares import MEMBERS
from qstream.tasks.forecast.screen import MOST_COMPONENTS, UNUSABLE, WARMING_UP
from qstream.toolkit import Array, Floats, compiled

PAST = np.dtype([("sample", np.float64), ("fitted", np.float32), ("verdict", np.int8)])
"""One component of a recent sample, and the change that the mixture's filter forecast from it."""

WORK = np.dtype(
    [("forecast", np.float64, MOST_COMPONENTS), ("scale", np.float64), ("diverged", np.int64)]
    + [(name, np.float64, MOST_COMPONENTS) for name in ("x", "old", "d", "y")]
    + [("regressor", np.float64, MEANS * MOST_COMPONENTS), ("pooled", np.float64, MEMBERS**2)]
    + [("changes", np.float64, (MOST_COMPONENTS, MEMBERS))]
)
"""A predictor's answer, then scratch.

`forecast` comes as persistence, or NaN if the sample is not known. `scale` is the expected size of
its error, which stays 0 unless the predictor can tell.
"""


class Now(NamedTuple):
    """The new sample x[n] of a track, and x[n − h], whose forecast has come due."""

    position: int
    horizon: int
    size: int
    x: Floats
    verdict: int
    old: Floats
    was: int
    """The verdict on `old`."""
    unbroken: bool
    """Whether the screen has seen no step between the two."""
    scale: float
    """The mean squared change between samples."""
    past: Array
    """The slot that x[n] takes over from x[n − h]."""


@compiled
def teaches(now: Now) -> bool:
    """Whether the change from `old` to x is one to learn from."""
    return now.unbroken and not (now.verdict & UNUSABLE or now.was & (UNUSABLE | WARMING_UP))
