"""Recursive least squares."""

import math

from qstream.arrays import Floats
from qstream.compiler import compiled
from qstream.filters.algebra import Regressor, real_form
from qstream.filters.filter import Filter
from qstream.filters.level import RELATIVE_DELTA
from qstream.filters.limits import TINY, flush

HEADROOM = 1e6
"""How far P may rise above 1 / |x|², the size at which one sample decides a weight."""


class RLS(Filter):
    """Recursive least squares."""

    forgetting: float = 0.999
    delta: float | None = None
    bounded: bool = False

    def memory(self) -> dict[str, tuple[int, ...]]:
        inputs = self.shape[1] * self.model.planes
        return {"P": (inputs, inputs)}

    def scratch(self) -> dict[str, tuple[int, ...]]:
        inputs = self.shape[1] * self.model.planes
        return {"Z": (self.model.planes, inputs), "g": (inputs,)}

    def update(self, w, x, e, d, energy, weight, P, Z, g) -> None:
        if not weight * energy > TINY**2:
            return  # Silence teaches nothing, so nothing is forgotten.
        theta, Z = real_form(w, x, Z)
        unit = 1.0 / (weight * energy)
        first = unit / RELATIVE_DELTA if math.isnan(self.delta) else 1.0 / self.delta
        first = min(first, HEADROOM**2 * unit)
        _limit(P, g, first, 2.0 * first if self.bounded else max(2.0 * first, HEADROOM * unit))
        for row in range(len(Z)):
            variance = 0.0
            for i in range(len(g)):
                total = 0.0
                for j in range(len(g)):
                    total += P[i, j] * Z[row, j]
                g[i] = total
                variance += total * Z[row, i]
            if not variance >= 0:  # Rounding has ruined P, so the next sample starts it again.
                P[0, 0] = 0.0
                return
            scale = weight / (self.forgetting + weight * variance)
            for o in range(len(theta)):
                error = e[o]
                if row:
                    error = d[row]
                    for i in range(len(g)):
                        error -= theta[0, i] * Z[row, i]
                step = scale * flush(error)
                for i in range(len(g)):
                    theta[o, i] += step * g[i]
            _downdate(P, g, scale, 1.0 / self.forgetting if row == len(Z) - 1 else 1.0)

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
    for i in range(len(P)):
        variance = P[i, i]
        if 0 < variance <= ceiling:
            continue
        if not 0 < variance < HEADROOM * ceiling:  # New, or learned from a far fainter input.
            for j in range(len(P)):
                for k in range(len(P)):
                    P[j, k] = first if j == k else 0.0
            return
        for j in range(len(P)):
            g[j] = P[i, j]
        _downdate(P, g, (1.0 - 0.5 * ceiling / variance) / variance, 1.0)


@compiled
def _downdate(P: Floats, g: Floats, scale: float, growth: float) -> None:
    """P = growth (P − scale g gᵀ), exactly symmetric: forgetting would amplify any asymmetry."""
    root = math.sqrt(scale)
    for i in range(len(g)):
        g[i] *= root
    for i in range(len(g)):
        factor = g[i]
        for j in range(len(g)):
            P[i, j] = growth * (P[i, j] - factor * g[j])
