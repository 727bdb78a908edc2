"""The shares of a convex mixture that would have given the least error so far.

With G the covariance of the members' errors, shares w cost wᵀGw. Each component has shares of its
own, and borrows some evidence from the others.
"""

from typing import Any

import numpy as np

from qstream.tasks.forecast.means import MEANS
from qstream.tasks.forecast.screen import MOST_COMPONENTS
from qstream.toolkit import Floats, compiled

FILTER, PERSISTENCE, TWO_STEP, MEMBERS = range(MEANS, MEANS + 4)
"""The members, after the running means."""

_PAIRS = MEMBERS * (MEMBERS + 1) // 2
_BORROWED = 0.3
_PRIOR_HORIZONS = 2.0
"""The evidence that the first shares are worth."""
_LONGEST_PAUSE = 64
"""Shares are refitted at every observation at first, and at last after this many."""

RECORD = np.dtype(
    [
        *[("seen", np.int64), ("fitted", np.int64), ("evidence", np.float64)],
        ("prior", np.float64, MEMBERS),
        ("shares", np.float64, (MOST_COMPONENTS, MEMBERS)),
        ("covariance", np.float64, (MOST_COMPONENTS, _PAIRS)),
    ]
)
"""`covariance` is the lower triangle of G, row by row."""


def first_shares(horizon: int) -> Floats:
    """Turbulence has energy at every scale, so every memory starts with a share. Persistence has
    most of a short horizon, where the evidence comes quickly."""
    prior = np.ones(MEMBERS)
    prior[[0, FILTER, TWO_STEP]], prior[PERSISTENCE] = 0.0, 200.0 / horizon
    return prior / float(prior.sum())


@compiled
def memory_for(horizon: int) -> int:
    """How many samples the filter and the mixture learn from."""
    return max(10_000, 100 * horizon)


@compiled
def blend(mixture: Any, changes: Floats, c: int) -> float:
    """The mixture's forecast of one component's change."""
    change = 0.0
    for k in range(MEMBERS):
        change += mixture["shares"][c, k] * changes[c, k]
    return change


@compiled
def observe(mixture: Any, changes: Floats, c: int, outcome: float, weight: float) -> None:
    """Take in how the members' `changes` of one component turned out."""
    forecasts, covariance = changes[c], mixture["covariance"]
    for k in range(MEMBERS):
        weighted = weight * (outcome - forecasts[k])
        for j in range(k + 1):
            covariance[c, _place(k, j)] += weighted * (outcome - forecasts[j])


@compiled
def refit(mixture: Any, horizon: int, size: int, pooled: Floats) -> float:
    """After an observation, and if it is time: forget a little, and move the shares one step.

    It gives the part of the evidence that was kept, or 0 if it was not time.
    """
    mixture["seen"] += 1
    fresh = mixture["seen"] - mixture["fitted"]
    if fresh < min(mixture["seen"] // 64, _LONGEST_PAUSE):
        return 0.0
    mixture["fitted"] = mixture["seen"]
    covariance, keep = mixture["covariance"], 1.0 - fresh / memory_for(horizon)
    mixture["evidence"] = keep * mixture["evidence"] + fresh
    for c in range(size):
        for pair in range(_PAIRS):
            covariance[c, pair] *= keep
    for own in range(size):
        for pair in range(_PAIRS):
            pooled[pair] = 0.0
        for c in range(size):
            # Each component's evidence is in units of its own error under persistence.
            unit = covariance[c, _place(PERSISTENCE, PERSISTENCE)]
            weight = (1.0 if c == own else _BORROWED) / unit if unit > 1e-100 else 0.0
            for pair in range(_PAIRS):
                pooled[pair] += weight * covariance[c, pair]
        ridge = _PRIOR_HORIZONS * horizon / mixture["evidence"]
        _exchange(mixture["shares"][own], mixture["prior"], ridge, pooled)
    return float(keep)


@compiled
def _exchange(shares: Floats, prior: Floats, ridge: float, g: Floats) -> None:
    """A pairwise Frank–Wolfe step: the cost is a parabola in the share that moves from the worst
    member to the best."""
    best = worst = -1
    least = most = 0.0
    for k in range(MEMBERS):
        slope = ridge * (shares[k] - prior[k])
        for j in range(MEMBERS):
            slope += shares[j] * g[_place(k, j)]
        if best < 0 or slope < least:
            best, least = k, slope
        if shares[k] > 0.0 and (worst < 0 or slope > most):
            worst, most = k, slope
    curvature = g[_place(best, best)] + g[_place(worst, worst)] - 2.0 * g[_place(best, worst)]
    moved = (most - least) / (curvature + 2.0 * ridge)
    if moved > 0.0:
        moved = min(moved, shares[worst])
        shares[worst] -= moved
        shares[best] += moved


@compiled
def _place(k: int, j: int) -> int:
    return max(k, j) * (max(k, j) + 1) // 2 + min(k, j)
