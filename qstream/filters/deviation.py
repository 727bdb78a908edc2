"""How far weights are from the best for some samples, where no true weights are known."""

import math
from typing import NamedTuple

import numpy as np

from qstream.core.arrays import Floats
from qstream.filters.limits import HUGE, TINY
from qstream.filters.models import Model

DAMPING = 0.01
"""A direction of the input with this share of the mean power counts half.

Smooth signals leave most directions nearly empty. Undamped least-squares weights are huge along
those, so that even a good filter would seem far from them.
"""
_NOISELESS = 1e-12
"""An error below this share of the target's power is rounding."""


class Deviation(NamedTuple):
    """What a damped least-squares step from the present weights would change."""

    msd: float
    """The step's squared length: the MSD in the directions that the samples determine."""
    excess: float
    """The weights' mean squared error over that after the step, less 1."""


def deviation(model: Model, weights: Floats, x: Floats, d: Floats) -> Deviation:
    """For a rule's w (sets, rows, columns), on x (n, inputs) and d (n, targets)."""
    whole = (np.abs(x) < HUGE).all(axis=1) & (np.abs(d) < HUGE).all(axis=1)
    x, d = x[whole], d[whole]
    if not np.abs(x).max(initial=0.0) > TINY or not (np.abs(weights) < HUGE).all():
        return Deviation(math.nan, math.nan)
    if not model.complete:
        x, d = model.equations(x).reshape(d.size, -1), d.reshape(-1, 1)
    e = np.hstack([d - x @ w.reshape(d.shape[1], -1).T for w in weights])
    R = x.T @ x
    step = np.linalg.solve(R + DAMPING * R.diagonal().mean() * np.eye(len(R)), x.T @ e)
    before, after = np.square(e).sum(), np.square(e - x @ step).sum()
    msd = np.square(step).sum() / len(weights) / model.redundancy
    floor = _NOISELESS * np.square(d).sum() * len(weights) + TINY**2
    return Deviation(float(msd), max(float(before - after), 0.0) / float(after + floor))
