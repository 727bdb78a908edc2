"""The quaternion products of QLMS and AQLMS.

Equation numbers are those of "A General Quaternion-valued Gradient Operator and Its Applications to
Computational Fluid Dynamics and Adaptive Beamforming". A quaternion is a + bi + cj + dk, and w and
x each have a row for each of a, b, c and d.

AQLMS, (27) and (28), is the same two loops on the regressor [x; x*]. Its second weights g multiply
x*, so that their update is g += μ e x.
"""

from qstream.arrays import Floats

Quaternions = tuple[Floats, Floats, Floats, Floats]


def qlms_output(w: Floats, x: Quaternions, y: Floats) -> float:
    """y = Σ w x, (15). Gives |x|²."""
    xa, xb, xc, xd = x
    ya = yb = yc = yd = energy = 0.0
    for m in range(w.shape[1]):
        wa, wb, wc, wd = w[0, m], w[1, m], w[2, m], w[3, m]
        ya += wa * xa[m] - wb * xb[m] - wc * xc[m] - wd * xd[m]
        yb += wa * xb[m] + wb * xa[m] + wc * xd[m] - wd * xc[m]
        yc += wa * xc[m] - wb * xd[m] + wc * xa[m] + wd * xb[m]
        yd += wa * xd[m] + wb * xc[m] - wc * xb[m] + wd * xa[m]
        energy += xa[m] * xa[m] + xb[m] * xb[m] + xc[m] * xc[m] + xd[m] * xd[m]
    y[0], y[1], y[2], y[3] = ya, yb, yc, yd
    return energy


def qlms_update(w: Floats, mu: float, e: Floats, x: Quaternions) -> None:
    """w += μ e x*, (26), where e = d − y, (16)."""
    xa, xb, xc, xd = x
    ea, eb, ec, ed = mu * e[0], mu * e[1], mu * e[2], mu * e[3]
    for m in range(w.shape[1]):
        a, b, c, d = xa[m], -xb[m], -xc[m], -xd[m]  # x*
        w[0, m] += ea * a - eb * b - ec * c - ed * d
        w[1, m] += ea * b + eb * a + ec * d - ed * c
        w[2, m] += ea * c - eb * d + ec * a + ed * b
        w[3, m] += ea * d + eb * c - ec * b + ed * a
