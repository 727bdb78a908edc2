"""Affine projection, and so the update that each node of incAAPA makes.

Equation numbers are those of "Analysis of incremental augmented affine projection algorithm for
distributed estimation of complex signals". X holds a node's last T regressors, and d its targets.

    e = d − Xᵀh − Xᴴg                   (10)
    B = (XᴴX + XᵀX* + δI)⁻¹             (9)
    h += μ X* B e,   g += μ X B e       (6), (7)

B is real. Let Z have the rows [Re x; Im x], and θ = [h + g; j(h − g)]. Then XᴴX + XᵀX* = 2 Z Zᵀ,
and the real and imaginary parts of θ are the two outputs of one real filter:

    e = d − Z θ                         (10)
    2 B = (Z Zᵀ + (δ / 2) I)⁻¹          (9)
    θ += μ Zᵀ (2 B) e                   (6), (7)

That 2 is the `weight` of a widely linear complex sample. Any other model has a real form too.
"""

import numpy as np

from qstream.core.arrays import Floats
from qstream.core.compiler import inlined
from qstream.filters.algebra import Regressor, leak, real_form
from qstream.filters.filter import Filter
from qstream.filters.limits import TINY, flush
from qstream.filters.lms import check_normalised, regulariser
from qstream.filters.matrices import add_rows, multiply
from qstream.filters.rule import Fixed

DEPENDENT = 1e-13
"""An equation is left out if no more than this share of its energy is new."""
_UNROLLED = 8
"""Up to this many equations, their count is compiled in. That halves the time of incAAPA."""


class APA(Filter):
    """Affine projection: NLMS on the last few samples at once, which is quicker on coloured input.

    Parameters
    ----------
    taps
        The length of the regressor.
    mu
        The step, between 0 and 2.
    order
        How many samples each update takes.
    delta, leakage
        As for `NLMS`.
    outputs, weights
        As for `Filter`.

    Examples
    --------
    >>> apa = APA(taps=2, mu=1, order=2, delta=0)
    >>> apa.run([[1, 0], [1, 1]], [2, 5]).error, apa.weights
    (array([2., 3.]), array([2., 3.]))
    """

    mu: float = 0.1
    order: int = 2
    delta: float | None = None
    leakage: float = 0.0

    def update(
        self,
        w: Floats,
        x: Regressor,
        e: Floats,
        d: Floats,
        power: float,
        weight: float,
        Z: Floats,
        D: Floats,
        gram: Floats,
        oldest: Floats,
        new: Floats,
        L: Floats,
        E: Floats,
    ) -> None:
        """θ = (1 − leakage) θ + μ Zᵀ (Z Zᵀ + δI)⁻¹ (d − Z θ), for each output."""
        theta, new = real_form(w, x, new)
        _remember(new, d, Z, D, gram, oldest)
        for o in range(len(theta)):  # (10)
            multiply(Z, theta[o], E[o])
            for t in range(len(Z)):
                E[o, t] = self.mu * flush(D[o, t] - E[o, t])
        _factorise(gram, regulariser(self.delta, power, weight), L)  # (9)
        leak(w, self.leakage)
        for o in range(len(theta)):  # (6), (7)
            _solve(L, E[o])
            add_rows(theta[o], E[o], Z)

    def memory(self) -> dict[str, tuple[int, ...]]:
        """Z, each output's targets, Z Zᵀ, and the row of Z to replace next."""
        (rows, columns), planes = self.shape, self.model.planes
        T = self.order * planes
        T = Fixed(T) if T <= _UNROLLED else T
        return {
            "Z": (T, columns * planes),
            "D": (rows // planes, T),
            "gram": (T, T),
            "oldest": (1,),
        }

    def scratch(self) -> dict[str, tuple[int, ...]]:
        kept = self.memory()
        return {"new": (Fixed(self.model.planes), kept["Z"][1]), "L": kept["gram"], "E": kept["D"]}

    def check(self) -> None:
        self.require("order", self.order > 0, "be a positive integer")
        check_normalised(self, self.mu, self.delta, self.leakage)


@inlined
def _remember(new: Floats, d: Floats, Z: Floats, D: Floats, gram: Floats, oldest: Floats) -> None:
    """Put each new equation in place of the oldest, since their order does not matter."""
    for row in range(len(new)):
        t = np.uint64(oldest[0] if 0 <= oldest[0] < len(Z) else 0)
        oldest[0] = t + 1
        for i in range(np.uint64(Z.shape[1])):
            Z[t, i] = new[row, i]
        for o in range(len(D)):
            D[o, t] = d[row + o]
        multiply(Z, new[row], gram[t])
        for s in range(len(Z)):
            gram[s, t] = gram[t, s]


@inlined
def _factorise(gram: Floats, delta: float, L: Floats) -> None:
    """gram + δI = L Δ Lᵀ. L goes below the diagonal, 1 / Δ on it, and Δ Lᵀ above it."""
    for t in range(len(L)):
        pivot = gram[t, t] + delta
        for s in range(t):
            total = gram[t, s]
            for k in range(s):
                total -= L[k, t] * L[s, k]
            L[s, t], L[t, s] = total, total * L[s, s]
            pivot -= total * L[t, s]
        L[t, t] = 1 / pivot if pivot > DEPENDENT * gram[t, t] + TINY**2 else 0.0


@inlined
def _solve(L: Floats, u: Floats) -> None:
    """u = (L Δ Lᵀ)⁻¹ u."""
    for t in range(len(L)):
        for s in range(t):
            u[t] -= L[t, s] * u[s]
    for t in range(len(L) - 1, -1, -1):
        total = u[t] * L[t, t]
        for s in range(t + 1, len(L)):
            total -= L[s, t] * u[s]
        u[t] = total
