"""The widely linear model of a sinusoid, fitted by weighted least squares.

However unbalanced, complex voltages a hop apart obey

    v[k+1] = h v[k] + g v*[k]        v[k−1] = h* v[k] − g v*[k]        Re h = cos ω

Their sum, v[k+1] + v[k−1] = 2 cos ω · v[k], holds for each phase of every meter on a grid, and
gives the frequency. Their difference holds the unbalance: it is each phase's quadrature.

Here `v` is (phases, hops), and goes back in time from `newest`. A window is the `span` hops that
follow that one. Its weights are a parabola, so the fit is that of a straight line to the phase.
`phases` has a bit for each that is fitted.
"""

import math

import numpy as np

from qstream.toolkit import Floats, compiled

SHORTEST_SPAN = 9
"""Hops in about two cycles."""


@compiled
def fit(v: Floats, phases: int, newest: int, span: int) -> tuple[float, float]:
    """2 cos ω at the middle of the window, and its change in a hop. NaN for silence."""
    power = power_age = power_age2 = cross = cross_age = 0.0
    for p in range(len(v)):
        x = v[p, newest:]
        for k in range(span if phases >> p & 1 else 0):
            age, weight = _age(k, span), _weight(k, span)
            square = weight * x[k + 1] * x[k + 1]
            product = weight * x[k + 1] * (x[k] + x[k + 2])
            power += square
            power_age += square * age
            power_age2 += square * age * age
            cross += product
            cross_age += product * age
    mean_age = power_age / power
    slope = (cross * mean_age - cross_age) / (power_age2 - power_age * mean_age)
    return cross / power + slope * mean_age, slope


@compiled
def misfit(v: Floats, phases: int, newest: int, span: int, h: float, slope: float) -> float:
    """The share of power in a window that a line through its middle leaves unexplained."""
    error = power = 0.0
    for p in range(len(v)):
        x = v[p, newest:]
        for k in range(span if phases >> p & 1 else 0):
            error += (x[k] + x[k + 2] - (h - slope * _age(k, span)) * x[k + 1]) ** 2
            power += x[k + 1] ** 2
    return error / power


@compiled
def sharpest_bend(v: Floats, phases: int, newest: int, span: int) -> float:
    """The largest second difference of 2 cos ω in a window, between short fits a cycle apart."""
    sharpest, newer, middle = 0.0, math.nan, math.nan
    for k in range(0, span - SHORTEST_SPAN + 1, SHORTEST_SPAN // 2):
        older = fit(v, phases, newest + k, SHORTEST_SPAN)[0]
        bend = abs(newer - 2 * middle + older)
        sharpest, newer, middle = bend if bend > sharpest else sharpest, middle, older
    return sharpest


@compiled
def find_phasor(x: Floats, span: int, omega: float) -> complex:
    """One phase's phasor at the window's first hop; `omega` is in radians a hop."""
    turn, phasor = complex(math.cos(omega), math.sin(omega)), 0j
    quadrature = 0.5 / turn.imag
    for k in range(span - 1, -1, -1):
        weight, sine = _weight(k, span), (x[k + 2] - x[k]) * quadrature
        phasor = phasor * turn + complex(weight * x[k + 1], weight * sine)
    return phasor * (6 / (span * (span + 1) * (span + 2)))


@compiled
def hertz(h: float, hop_seconds: float) -> float:
    """The frequency at which 2 cos ω is `h`; NaN if there is none."""
    return float(np.arccos(h / 2) / (2 * math.pi * hop_seconds))


@compiled
def rocof(h: float, slope: float, hop_seconds: float) -> float:
    """The rate of change of frequency, given that of `h` in a hop."""
    return float(-slope / (2 * math.pi * hop_seconds**2 * np.sqrt(4 - h * h)))


@compiled
def _age(k: int, span: int) -> float:
    return k - (span - 1) / 2


@compiled
def _weight(k: int, span: int) -> float:
    return (k + 1.0) * (span - k)
