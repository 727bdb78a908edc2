"""The two loops of QLMS and AQLMS, which every quaternion rule of the LMS kind shares.

Equation numbers are those of "A General Quaternion-valued Gradient Operator and Its Applications to
Computational Fluid Dynamics and Adaptive Beamforming". A quaternion is a + bi + cj + dk, and a
vector of them is four real vectors: xa, xb, xc and xd.

    QLMS     y = Σ w x             e = d − y     w += μ e x*                  (15), (16), (26)
    AQLMS    y = Σ w x + g x*      e = d − y     w += μ e x*,  g += μ e x     (27), (28)

So AQLMS is these same loops on the regressor [x; x*], with the weights [w; g].
"""

from typing import TypeAlias

import numpy as np

from qstream.core.arrays import Floats
from qstream.core.compiler import compiled
from qstream.core.native import restrict

Quaternions: TypeAlias = tuple[Floats, Floats, Floats, Floats]


def qlms_output(w: Floats, x: Quaternions, y: Floats) -> float:
    """y = Σ w x, (15). Gives |x|²."""
    xa, xb, xc, xd = x
    ya = yb = yc = yd = za = zb = zc = zd = energy = 0.0  # Two half sums wait less than one.
    for m in range(np.uint64(w.shape[1])):
        wa, wb, wc, wd = w[0, m], w[1, m], w[2, m], w[3, m]
        a, b, c, d = xa[m], xb[m], xc[m], xd[m]
        ya, za = ya + wa * a - wb * b, za - wc * c - wd * d
        yb, zb = yb + wa * b + wb * a, zb + wc * d - wd * c
        yc, zc = yc + wa * c - wb * d, zc + wc * a + wd * b
        yd, zd = yd + wa * d + wb * c, zd - wc * b + wd * a
        energy += a * a + b * b + c * c + d * d
    y[0], y[1], y[2], y[3] = ya + za, yb + zb, yc + zc, yd + zd
    return energy


def qlms_update(w: Floats, mu: float, e: Floats, x: Quaternions) -> None:
    """w += μ e x*, (26)."""
    _add((w[0], w[1], w[2], w[3]), mu * e[0], mu * e[1], mu * e[2], mu * e[3], x)


@compiled
def _add(w: Quaternions, ea: float, eb: float, ec: float, ed: float, x: Quaternions) -> None:
    restrict()
    (wa, wb, wc, wd), (xa, xb, xc, xd) = w, x
    for m in range(np.uint64(len(wa))):
        a, b, c, d = xa[m], -xb[m], -xc[m], -xd[m]  # x*
        wa[m] += ea * a - eb * b - ec * c - ed * d
        wb[m] += ea * b + eb * a + ec * d - ed * c
        wc[m] += ea * c - eb * d + ec * a + ed * b
        wd[m] += ea * d + eb * c - ec * b + ed * a
