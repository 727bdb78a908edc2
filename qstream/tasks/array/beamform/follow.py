"""A beam that follows one of the sources which a direction stage reports."""

import math
from typing import Any

import numpy as np

from qstream.tasks.array.beamform.state import MOST_SOURCES, Following
from qstream.toolkit import Complexes, Floats, allocating, compiled

_GATE = 10.0
"""The most degrees that a source may move between two reports, and still be the same one."""
_STRONGER, _NEARER = 2.0, 3.0
"""Another source takes over if it has this many times the power, or is these degrees nearer."""


@compiled
def follow(following: Following, aim: Any, side: Floats, beams: Complexes) -> bool:
    """Take a row of `SIDE`. If its report is new, choose a source, steer there, and say so."""
    heard, snr = aim["heard"], 1 + MOST_SOURCES
    if math.isnan(side[1]) or (side[1] == heard[0] and side[snr] == heard[MOST_SOURCES]):
        return False
    for i in range(len(heard)):
        heard[i] = side[1 + i]
    same, _ = _nearest(heard, aim["look"], _GATE)
    if math.isnan(following.near):
        if same < 0 or heard[MOST_SOURCES] > _STRONGER * heard[MOST_SOURCES + same]:
            same = 0
    else:
        rival, miss = _nearest(heard, following.near, following.reach)
        if rival >= 0 and (same < 0 or miss < aim["miss"] - _NEARER):
            same, aim["miss"] = rival, miss
    aim["followed"] = same
    if same >= 0:
        aim["look"] = heard[same]
        turn(following, heard[same], beams)
    return True


@compiled
def turn(following: Following, angle: float, beams: Complexes) -> None:
    """Bring a signal from this angle into phase, ahead of the aligned beams."""
    for m in range(beams.shape[1]):
        response = _response(following, m, angle)
        inverse = response.conjugate() * (1 / abs(response) ** 2)
        for k in range(len(beams)):
            beams[k, m] = following.aligned[k, m] * inverse


@allocating
def null_others(following: Following, aim: Any, beams: Complexes, w: Complexes) -> None:
    """The best weights against the other sources as reported, by one step of RLS for each.

    Unlike weights from the covariance, these owe nothing to the wanted signal.
    """
    heard, size = aim["heard"], len(w)
    p = np.zeros((size, size), np.complex128)
    z, g = np.zeros(size + 1, np.complex128), np.zeros(size, np.complex128)
    for i in range(size):
        p[i, i] = 1.0
    for source in range(MOST_SOURCES):
        if source == aim["followed"] or not heard[MOST_SOURCES + source] > 0:
            continue
        z.fill(0j)
        for m in range(beams.shape[1]):
            response = _response(following, m, heard[source])
            for k in range(size + 1):
                z[k] += beams[k, m] * response
        error, variance = z[0], 1 / heard[MOST_SOURCES + source]
        g.fill(0j)
        for i in range(size):
            for j in range(size):
                g[i] += p[i, j] * z[j + 1]
            error -= w[i] * z[i + 1]
            variance += (g[i] * z[i + 1].conjugate()).real
        for i in range(size):
            w[i] += error * (1 / variance) * g[i].conjugate()
            for j in range(size):
                p[i, j] -= g[i] * (1 / variance) * g[j].conjugate()


@compiled
def _nearest(heard: Floats, angle: float, reach: float) -> tuple[int, float]:
    """The place of the nearest source within reach, or -1; and its distance."""
    found = -1
    for k in range(MOST_SOURCES):
        apart = abs((heard[k] - angle + 180) % 360 - 180)
        if apart <= reach:
            found, reach = k, apart
    return found, reach


@compiled
def _response(following: Following, sensor: int, angle: float) -> complex:
    at, a = following.positions[sensor], math.radians(angle)
    phase = 2 * math.pi * (at[1] * math.cos(a) - at[0] * math.sin(a) + at[2])
    return complex(math.cos(phase), math.sin(phase)) * following.gains[sensor]  # type: ignore[no-any-return]
