"""A convex mixture of forecasts, with the shares that would have given the least error so far.

Each expert forecasts the change over the horizon. They are the running means, the filter, and
persistence, which says zero. With G the covariance of their errors, shares w cost wᵀGw. Each
component has shares of its own, and borrows some evidence from the others.
"""

from typing import Any

import numpy as np

from qstream.arrays import Array, Floats
from qstream.compiler import compiled
from qstream.filters.lanes import LANES, Lanes, load, multiply_add, pack, store
from qstream.filters.rows import spread, total
from qstream.stages.forecast.means import MEANS

FILTER, PERSISTENCE, EXPERTS = MEANS, MEANS + 1, MEANS + 2

_BORROWED = 0.3
_PRIOR_HORIZONS = 2.0
"""The evidence that the first shares are worth."""
_LONGEST_PAUSE = 64
"""Shares are refitted at every observation at first, and at last after this many."""

MIXTURE = np.dtype(
    [(name, np.int64) for name in ("seen", "fitted")]
    + [(name, np.float64) for name in ("memory", "evidence", "prior_evidence")]
    + [("prior", np.float64, EXPERTS)]
    + [(name, np.float64, (EXPERTS, LANES)) for name in ("shares", "work")]
    + [("covariance", np.float64, (EXPERTS * (EXPERTS + 1) // 2, LANES))]
)
"""`covariance` is the lower triangle of G, row by row."""


def new_mixture(horizon: int) -> Array:
    mixture = np.zeros((), MIXTURE)
    mixture["memory"], mixture["prior_evidence"] = memory_for(horizon), _PRIOR_HORIZONS * horizon
    # Turbulence has energy at every scale, so every memory starts with a share. Persistence has
    # most of a short horizon, where the evidence comes quickly.
    prior = np.ones(EXPERTS)
    prior[[0, FILTER, PERSISTENCE]] = 0.0, 0.0, 200.0 / horizon
    mixture["prior"] = prior / prior.sum()
    mixture["shares"] = mixture["prior"][:, None]
    return mixture


def memory_for(horizon: int) -> int:
    """How many samples the filter and the mixture learn from."""
    return max(10_000, 100 * horizon)


@compiled
def blend(mixture: Any, changes: Floats) -> Lanes:
    """The mixture's forecast of the change."""
    change = spread(0.0)
    for k in range(PERSISTENCE):
        change = multiply_add(load(mixture["shares"], (k, 0)), load(changes, (k, 0)), change)
    return change


@compiled
def observe(mixture: Any, changes: Floats, outcome: Lanes, weight: float) -> bool:
    """Take in how the experts' `changes` turned out. Gives whether it is time to `refit`."""
    errors, covariance = mixture["work"], mixture["covariance"]
    store(errors, (PERSISTENCE, 0), outcome)
    for k in range(PERSISTENCE):
        store(errors, (k, 0), outcome - load(changes, (k, 0)))
    for k in range(EXPERTS):
        weighted = spread(weight) * load(errors, (k, 0))
        for j in range(k + 1):
            at = (_place(k, j), 0)
            store(
                covariance, at, multiply_add(weighted, load(errors, (j, 0)), load(covariance, at))
            )
    mixture["seen"] += 1
    return bool(mixture["seen"] - mixture["fitted"] >= min(mixture["seen"] // 64, _LONGEST_PAUSE))


@compiled
def refit(mixture: Any, components: int) -> None:
    """Forget a little, and move each component's shares one step nearer to the best."""
    covariance, shares, slopes = mixture["covariance"], mixture["shares"], mixture["work"]
    fresh, mixture["fitted"] = mixture["seen"] - mixture["fitted"], mixture["seen"]
    keep = 1.0 - fresh / mixture["memory"]
    mixture["evidence"] = keep * mixture["evidence"] + fresh
    for at in range(len(covariance)):
        store(covariance, (at, 0), spread(keep) * load(covariance, (at, 0)))
    ridge = mixture["prior_evidence"] / mixture["evidence"]
    for c in range(components):
        votes = _votes(covariance, c)
        best = worst = -1
        for k in range(EXPERTS):
            slope = spread(0.0)
            for j in range(EXPERTS):
                slope = multiply_add(
                    spread(shares[j, c]), load(covariance, (_place(k, j), 0)), slope
                )
            slopes[k, 0] = total(votes * slope) + ridge * (shares[k, c] - mixture["prior"][k])
            if best < 0 or slopes[k, 0] < slopes[best, 0]:
                best = k
            if shares[k, c] > 0.0 and (worst < 0 or slopes[k, 0] > slopes[worst, 0]):
                worst = k
        # The cost is a parabola in the share that moves from the worst expert to the best.
        between = load(covariance, (_place(best, worst), 0))
        own = load(covariance, (_place(best, best), 0)) + load(
            covariance, (_place(worst, worst), 0)
        )
        curvature = total(votes * (own - between - between)) + 2.0 * ridge
        moved = (slopes[worst, 0] - slopes[best, 0]) / curvature
        if moved > 0.0:
            moved = min(moved, shares[worst, c])
            shares[worst, c] -= moved
            shares[best, c] += moved


@compiled
def _place(k: int, j: int) -> int:
    return max(k, j) * (max(k, j) + 1) // 2 + min(k, j)


@compiled
def _votes(covariance: Floats, own: int) -> Lanes:
    """The weight of each component's evidence, in units of its own error under persistence."""
    errors = covariance[_place(PERSISTENCE, PERSISTENCE)]
    return pack(
        _vote(errors, 0, own), _vote(errors, 1, own), _vote(errors, 2, own), _vote(errors, 3, own)
    )


@compiled
def _vote(errors: Floats, c: int, own: int) -> float:
    return (1.0 if c == own else _BORROWED) / errors[c] if errors[c] > 1e-100 else 0.0
