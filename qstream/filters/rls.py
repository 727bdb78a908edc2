"""Recursive least squares. P is the inverse of the input's weighted correlation matrix."""

import math

import numpy as np

from qstream.core.arrays import Floats
from qstream.core.compiler import compiled
from qstream.core.native import restrict
from qstream.filters.algebra import Regressor, real_form
from qstream.filters.filter import Filter
from qstream.filters.level import RELATIVE_DELTA
from qstream.filters.limits import TINY, flush
from qstream.filters.matrices import add_rows, downdate
from qstream.filters.rule import Fixed

HEADROOM = 1e6
"""How far P may rise above 1 / |x|², the size at which one sample decides a weight."""


class RLS(Filter):
    """Recursive least squares.

    Parameters
    ----------
    taps
        The length of the regressor.
    forgetting
        It remembers about 1 / (1 − forgetting) samples.
    delta
        The ridge that it starts from, which is forgotten like a sample. Without one, that is 1% of
        the first |x|² that is not zero, and the filter is guarded against a quiet start.
    bounded
        Whether to keep the ridge for good, by holding each weight's variance below 2 / delta.
    outputs, weights
        As for `Filter`.

    Examples
    --------
    >>> rls = RLS(taps=2, forgetting=1, delta=1e-9)
    >>> rls.run([[1, 0], [1, 1], [3, 2]], [2, 5, 12]).error.round(6), rls.weights.round(6)
    (array([2., 3., 0.]), array([2., 3.]))
    """

    forgetting: float = 0.999
    delta: float | None = None
    bounded: bool = False

    def update(
        self,
        w: Floats,
        x: Regressor,
        e: Floats,
        d: Floats,
        energy: float,
        power: float,
        weight: float,
        P: Floats,
        Z: Floats,
        g: Floats,
    ) -> None:
        """g = P z,  k = g / (λ + zᵀg),  θ += k e,  P = (P − k gᵀ) / λ.

        That is done for each of the sample's real equations z, and it forgets once.
        """
        restrict()
        if not weight * energy > TINY**2:
            return  # Silence teaches nothing, so nothing is forgotten.
        theta, Z = real_form(w, x, Z)
        unit = 1.0 / (weight * energy)
        first = unit / RELATIVE_DELTA if power >= 0 else 1.0 / self.delta  # type: ignore[operator]
        first = min(first, HEADROOM**2 * unit)
        _limit(P, g, first, 2.0 * first if self.bounded else max(2.0 * first, HEADROOM * unit))
        for row in range(len(Z)):
            z, variance = Z[row], 0.0
            for i in range(np.uint64(len(g))):
                g[i] = 0.0
            add_rows(g, z, P)
            for i in range(np.uint64(len(g))):
                variance += z[i] * g[i]
            if not variance >= 0:  # Rounding has ruined P, so the next sample starts it again.
                P[0, 0] = 0.0
                return
            # With g scaled by this root, k gᵀ is g gᵀ.
            root = math.sqrt(weight / (self.forgetting + weight * variance))
            for i in range(np.uint64(len(g))):
                g[i] *= root
            for o in range(len(theta)):
                error = e[o]
                if row:  # The last equation has moved the weights.
                    error = d[row]
                    for i in range(np.uint64(len(g))):
                        error -= theta[o, i] * z[i]
                step = root * flush(error)
                for i in range(np.uint64(len(g))):
                    theta[o, i] += step * g[i]
            downdate(P, g, 1.0 / self.forgetting if row == len(Z) - 1 else 1.0)

    def memory(self) -> dict[str, tuple[int, ...]]:
        inputs = self.shape[1] * self.model.planes
        return {"P": (inputs, inputs)}

    def scratch(self) -> dict[str, tuple[int, ...]]:
        inputs = self.shape[1] * self.model.planes
        return {"Z": (Fixed(self.model.planes), inputs), "g": (inputs,)}

    def check(self) -> None:
        self.require("forgetting", 0 < self.forgetting <= 1, "lie above 0, and be at most 1")
        self.require("delta", self.delta is None or self.delta > 0, "be positive")
        self.require("bounded", not self.bounded or self.delta is not None, "come with a delta")


@compiled
def _limit(P: Floats, g: Floats, first: float, ceiling: float) -> None:
    """Start P if it is zero, and stop it from winding up where the input says nothing.

    A weight whose variance passes the ceiling is observed to be what it is. That halves the
    variance and moves no weight. Unlike a cap on the trace, it lets the other weights track.
    """
    for i in range(np.uint64(len(P))):
        variance = P[i, i]
        if 0 < variance <= ceiling:
            continue
        if not 0 < variance < HEADROOM * ceiling:  # New, or learned from a far fainter input.
            for j in range(len(P)):
                for k in range(len(P)):
                    P[j, k] = 0.0
                P[j, j] = first
            return
        root = math.sqrt((1.0 - 0.5 * ceiling / variance) / variance)
        for j in range(len(P)):
            g[j] = root * P[i, j]
        downdate(P, g, 1.0)
