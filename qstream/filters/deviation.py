"""How far weights are from the best for some samples, where no true weights are known."""

import math
from typing import NamedTuple

import numpy as np

from qstream.arrays import Floats
from qstream.filters.limits import HUGE
from qstream.filters.models import Model

DAMPING = 0.01
"""A direction of the input with this share of the mean power counts half."""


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
    if not x.any() or not (np.abs(weights) < HUGE).all():
        return Deviation(math.nan, math.nan)
    if not model.complete:
        x, d = model.equations(x).reshape(d.size, -1), d.reshape(-1, 1)
    e = np.hstack([d - x @ w.reshape(d.shape[1], -1).T for w in weights])
    powers, axes = np.linalg.eigh(x.T @ x)
    step = axes @ (axes.T @ (x.T @ e) / (powers + DAMPING * powers.mean())[:, None])
    before, after = np.square(e).sum(), np.square(e - x @ step).sum()
    msd = np.square(step).sum() / len(weights) / model.redundancy
    return Deviation(float(msd), float(before / after - 1) if after else 0.0)
