"""Real matrix arithmetic. Each loop takes four rows at once, so that they share its overhead.

Here and in the other inner loops, indices are unsigned. Numba tests a signed one for its sign, and
where LLVM fails to remove that test, it does not vectorise the loop.
"""

import numpy as np

from qstream.core.arrays import Floats
from qstream.core.compiler import compiled
from qstream.core.native import interleave_twice, restrict


@compiled
def multiply(A: Floats, x: Floats, y: Floats) -> float:
    """y = A x. Gives |x|²."""
    last, energy = len(A) - 1, 0.0
    for first in range(0, len(A), 4):
        # The last row stands in for any beyond it.
        a, b = np.uint64(first), np.uint64(min(first + 1, last))
        c, d = np.uint64(min(first + 2, last)), np.uint64(min(first + 3, last))
        ya = yb = yc = yd = energy = 0.0
        for i in range(np.uint64(len(x))):
            ya += A[a, i] * x[i]
            yb += A[b, i] * x[i]
            yc += A[c, i] * x[i]
            yd += A[d, i] * x[i]
            energy += x[i] * x[i]
            interleave_twice()
        y[a], y[b], y[c], y[d] = ya, yb, yc, yd
    return energy


@compiled
def add_rows(y: Floats, u: Floats, A: Floats) -> None:
    """y += Aᵀ u."""
    restrict()
    whole = len(A) & -4
    for k in range(0, whole, 4):
        Aa, Ab, Ac, Ad = A[k], A[k + 1], A[k + 2], A[k + 3]
        a, b, c, d = u[k], u[k + 1], u[k + 2], u[k + 3]
        for i in range(np.uint64(len(y))):
            y[i] += a * Aa[i] + b * Ab[i] + c * Ac[i] + d * Ad[i]
    for k in range(whole, len(A)):
        Aa, a = A[k], u[k]
        for i in range(np.uint64(len(y))):
            y[i] += a * Aa[i]


@compiled
def downdate(P: Floats, g: Floats, growth: float) -> None:
    """P = growth (P − g gᵀ). It stays exactly symmetric, as growth would amplify any asymmetry."""
    restrict()
    whole = len(g) & -4
    for k in range(0, whole, 4):
        rows, factors = (P[k], P[k + 1], P[k + 2], P[k + 3]), (g[k], g[k + 1], g[k + 2], g[k + 3])
        _downdate_rows(rows, factors, g, growth)
    for k in range(whole, len(g)):
        Pa, a = P[k], g[k]
        for i in range(np.uint64(len(g))):
            Pa[i] = growth * (Pa[i] - a * g[i])


@compiled
def _downdate_rows(
    rows: tuple[Floats, ...], factors: tuple[float, ...], g: Floats, growth: float
) -> None:
    restrict()
    (Pa, Pb, Pc, Pd), (a, b, c, d) = rows, factors
    for i in range(np.uint64(len(g))):
        Pa[i] = growth * (Pa[i] - a * g[i])
        Pb[i] = growth * (Pb[i] - b * g[i])
        Pc[i] = growth * (Pc[i] - c * g[i])
        Pd[i] = growth * (Pd[i] - d * g[i])
