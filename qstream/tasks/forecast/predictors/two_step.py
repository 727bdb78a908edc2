"""Least squares on one component's last two steps. It follows smooth wind through its turns.

    x̂[n + h] = x[n] + w₁ Δ[n] + w₂ Δ[n − 1],    Δ[n] = x[n] − x[n − 1]

With two weights it is cheaper to sum the normal equations than to update their inverse, as RLS
does, and the weights are the same.
"""

from typing import Any

import numpy as np

from qstream.toolkit import compiled, flush

RECORD = np.dtype(
    [(name, np.float64) for name in ("step", "lagged_step", "w1", "w2")]
    + [(name, np.float64) for name in ("r11", "r12", "r22", "p1", "p2")]
)
"""The last step and that of a horizon ago; the weights; and the sums of R w = p."""
_RIDGE = 0.1
"""In mean squared steps. It can be small, since the mixture holds back a fit that is poor."""


@compiled
def forecast(own: Any, step: float) -> float:
    """The coming change."""
    before, own["step"] = own["step"], step
    return float(own["w1"] * step + own["w2"] * before)


@compiled
def learn(own: Any, step: float, change: float, weight: float) -> float:
    """Take in a step of a horizon ago, and the change that followed. Gives that as forecast."""
    before, own["lagged_step"] = own["lagged_step"], step
    own["r11"] += weight * step * step
    own["r12"] += weight * step * before
    own["r22"] += weight * before * before
    own["p1"] += weight * step * change
    own["p2"] += weight * before * change
    return float(own["w1"] * step + own["w2"] * before)


@compiled
def solve(own: Any, keep: float) -> None:
    """Forget all but a share of the sums, and fit the weights."""
    own["r11"], own["r12"] = flush(keep * own["r11"]), flush(keep * own["r12"])
    own["r22"] = flush(keep * own["r22"])
    own["p1"], own["p2"] = flush(keep * own["p1"]), flush(keep * own["p2"])
    r11, r12, r22 = own["r11"] + _RIDGE, own["r12"], own["r22"] + _RIDGE
    determinant = r11 * r22 - r12 * r12
    own["w1"] = (r22 * own["p1"] - r12 * own["p2"]) / determinant
    own["w2"] = (r11 * own["p2"] - r12 * own["p1"]) / determinant
