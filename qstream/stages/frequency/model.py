"""The widely linear model of a sinusoid, fitted by weighted least squares.

However unbalanced, complex voltages a hop apart obey

    v[k+1] = h v[k] + g v*[k]        v[k−1] = h* v[k] − g v*[k]        Re h = cos ω

Their sum, v[k+1] + v[k−1] = 2 cos ω · v[k], holds for each phase of every meter on a grid, and
gives the frequency. Their difference holds the unbalance: it is each phase's quadrature.

Here `v` is (phases, hops), newest first, and a window is the `span` hops that follow the newest.
Its weights are a parabola, which makes the fit that of a straight line to the phase.
"""

import cmath
import math

from qstream.arrays import Complexes, Floats
from qstream.compiler import compiled


@compiled
def fit(v: Floats, span: int) -> tuple[float, float]:
    """2 cos ω at the middle of the window, and its change in a hop. NaN for silence."""
    power = power_age = power_age2 = cross = cross_age = 0.0
    for k in range(1, span + 1):
        age, weight = _age(k, span), _weight(k, span)
        for p in range(len(v)):
            square = weight * v[p, k] * v[p, k]
            product = weight * v[p, k] * (v[p, k - 1] + v[p, k + 1])
            power += square
            power_age += square * age
            power_age2 += square * age * age
            cross += product
            cross_age += product * age
    mean_age = power_age / power
    slope = (cross * mean_age - cross_age) / (power_age2 - power_age * mean_age)
    return cross / power + slope * mean_age, slope


@compiled
def misfit(v: Floats, span: int, h: float, slope: float, newest: int) -> float:
    """The share of power in the `newest` hops that a fit leaves unexplained."""
    error = power = 0.0
    for k in range(1, newest + 1):
        for p in range(len(v)):
            error += (v[p, k - 1] + v[p, k + 1] - (h - slope * _age(k, span)) * v[p, k]) ** 2
            power += v[p, k] ** 2
    return error / power


@compiled
def find_phasors(v: Floats, span: int, omega: float, scale: complex, phasors: Complexes) -> None:
    """Each phasor at the window's newest hop, times `scale`; `omega` is in radians a hop."""
    total = span * (span + 1) * (span + 2) / 6
    turn = cmath.exp(1j * omega)
    quadrature = 0.5 / turn.imag
    for p in range(len(v)):
        phasor = 0j
        for k in range(span, 0, -1):
            analytic = complex(v[p, k], (v[p, k + 1] - v[p, k - 1]) * quadrature)
            phasor = phasor * turn + _weight(k, span) * analytic
        phasors[p] = phasor * (scale / total)


@compiled
def hertz(h: float, hop_seconds: float) -> float:
    """The frequency at which 2 cos ω is `h`; NaN if there is none."""
    return math.acos(h / 2) / (2 * math.pi * hop_seconds)


@compiled
def rocof(h: float, slope: float, hop_seconds: float) -> float:
    """The rate of change of frequency, given that of `h` in a hop."""
    return -slope / (2 * math.pi * hop_seconds**2 * math.sqrt(4 - h * h))


@compiled
def _age(k: int, span: int) -> float:
    return k - (span + 1) / 2


@compiled
def _weight(k: int, span: int) -> float:
    return float(k * (span + 1 - k))
