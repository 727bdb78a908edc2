"""A narrowband beam's weights from the covariance: dominant mode rejection, with shrinkage.

Least squares would also cancel the wanted signal, with the part of it that channel errors let past
the blocking. That leak is faint, so only the blocked channels' eigenvectors that it can't explain
are used. With none of them the beam is plain delay-and-sum.
"""

import math
from typing import Any

import numpy as np

from qstream.tasks.array.beamform.follow import null_others
from qstream.tasks.array.beamform.state import Beam, BeamConstants
from qstream.tasks.array.snapshots import add_held
from qstream.toolkit import Complexes, Floats, allocating, compiled, kernel

FIRST_INTERVAL, LONGEST_INTERVAL = 32, 1024
_MARGIN = 8.0
"""A mode is an interferer if it has this many times the power that a leak is expected to have."""
_SIDELOBE = 0.1
"""Or if it is twice the noise, and the main beam hears less than this share of it."""
_SHRINKAGE = 4.0
"""A weight is kept only beyond two standard deviations of what the leak would give it."""
_STRAY, _LEAST_STRAY = 1.5, 0.03
"""A mean is a DC offset if its share outside the signals is this many times the look direction's,
and this much more."""
_SURGE, _SURGE_SAMPLES = 3.0, 16


@compiled
def is_due(schedule: Any, output: float, usual: float) -> bool:
    """Solve at doubling intervals, which start again when the output's power jumps."""
    schedule["pending"] += 1
    schedule["surge"] += (output - schedule["surge"]) / _SURGE_SAMPLES
    if schedule["surge"] > _SURGE * usual:
        schedule["interval"] = min(schedule["interval"], FIRST_INTERVAL)
    return bool(schedule["pending"] >= schedule["interval"])


@allocating
def solve(forgetting: float, constants: BeamConstants, state: Beam) -> None:
    """Set the filter's weights, unless they are frozen, and the combiner that they make."""
    weights, beams, combiner = state.filter.weights[0], state.beams, state.combiner
    parts, channels, sensors = len(weights), len(beams) - 1, beams.shape[1]
    half, w = parts // 2, np.zeros(channels, np.complex128)
    if forgetting:
        if len(constants.following.positions):
            null_others(constants.following, state.aim[0], beams, w)
        _adapt(forgetting, constants.leak, state, w)
        weights.fill(0.0)
        for k in range(channels):
            weights[0, k], weights[half, k] = w[k].real, w[k].imag
    combiner.fill(0.0)
    for m in range(sensors):
        whole = beams[0, m]
        for k in range(channels):
            whole -= complex(weights[0, k], weights[half, k]) * beams[k + 1, m]
        for row, value in enumerate((whole, beams[0, m])):
            for p in range(half):  # Each dipole gets the same complex weight.
                y, x = row * parts + p, m * parts + p
                combiner[y, x] = combiner[y + half, x + half] = value.real
                combiner[y + half, x], combiner[y, x + half] = value.imag, -value.imag


@allocating
def _adapt(forgetting: float, leak: float, state: Beam, w: Complexes) -> None:
    """Add to w what the covariance calls for, and let that forget."""
    schedule, covariance, beams = state.schedule[0], state.covariance, state.beams.copy()
    sensors, pending = len(covariance), schedule["pending"]
    total, squares = schedule["weight"] + pending, schedule["squares"] + pending
    add_held(covariance, state.held)
    if total >= 2 * sensors:
        # Nulls that a direction stage has placed are moved only on strong evidence.
        doubt = 1.0 if math.isnan(state.aim[0]["look"]) else _SHRINKAGE
        lower = _without_offset(state, total)
        for m in range(sensors):
            for k in range(len(w)):
                beams[0, m] -= w[k] * beams[k + 1, m]
        c = _transformed(lower, beams)
        if c[0, 0].real > 0:
            _reject(c, w, sensors, total * total / squares, (leak, leak), doubt)

    decay = math.exp(pending * math.log(forgetting))
    for m in range(sensors):
        for k in range(m + 1):
            covariance[m, k] *= decay
    for i in range(state.means.shape[1]):
        state.means[0, i] *= decay
    schedule["weight"], schedule["squares"] = decay * total, decay * decay * squares
    # A short memory must not be lost between two solutions.
    longest = min(LONGEST_INTERVAL, 0.25 / max(1 - forgetting, 1e-9))
    schedule["interval"] = max(min(2 * schedule["interval"], int(longest)), FIRST_INTERVAL)
    schedule["pending"] = 0


@allocating
def _without_offset(state: Beam, total: float) -> Complexes:
    """Set the DC offset, and give the covariance of what is left.

    The mean is an offset if the signals about it explain the look direction far better than they
    explain it. A carrier at 0 Hz stays, even with echoes: either nothing else comes from its
    direction, or its modulation does, by the same paths.
    """
    sums, centred, sensors = state.means[0], state.covariance.copy(), len(state.covariance)
    half = len(sums) // sensors // 2
    # Each polarisation's mean, and then the look direction.
    vectors = np.zeros((half + 1, sensors), np.complex128)
    for m in range(sensors):
        vectors[half, m] = state.beams[0, m].conjugate()
        for p in range(half):
            vectors[p, m] = complex(sums[2 * half * m + p], sums[2 * half * m + p + half])
            for k in range(m + 1):
                centred[m, k] -= vectors[p, m] * vectors[p, k].conjugate() * (1 / total)
    powers, modes = np.linalg.eigh(centred)
    noise = max(powers[0], 1e-12 * powers[-1], 1e-300)
    outside, whole = np.zeros(2), np.zeros(2)
    for k in range(sensors):
        for p in range(half + 1):
            along = 0j
            for m in range(sensors):
                along += modes[m, k].conjugate() * vectors[p, m]
            whole[p // half] += _square(along)
            outside[p // half] += _square(along) * (noise / max(powers[k], noise))
    chance = _SHRINKAGE * sensors * noise  # Even noise has a mean.
    is_offset = outside[0] > chance + (_STRAY * outside[1] / whole[1] + _LEAST_STRAY) * whole[0]
    for i in range(len(sums)):
        state.means[1, i] = sums[i] / total if is_offset else 0.0
    return centred if is_offset else state.covariance


@allocating
def _transformed(lower: Complexes, beams: Complexes) -> Complexes:
    """T R Tᴴ over the trace of R."""
    c, half = np.zeros((len(beams), len(beams)), np.complex128), np.zeros(len(lower), np.complex128)
    trace = 0.0
    for m in range(len(lower)):
        trace += lower[m, m].real
    for i in range(len(beams)):
        half.fill(0j)
        for m in range(len(lower)):
            for k in range(len(lower)):
                half[k] += beams[i, m] * (lower[m, k] if k <= m else lower[k, m].conjugate())
        for j in range(len(beams)):
            for k in range(len(lower)):
                c[i, j] += half[k] * (1 / trace) * beams[j, k].conjugate()
    return c


@allocating
def _reject(
    c: Complexes,
    w: Complexes,
    sensors: int,
    snapshots: float,
    leaks: tuple[float, float],
    doubt: float,
) -> None:
    """Add to w, for c the covariance of the main beam and then the blocked channels.

    `leaks` are those to expect until a mode is used, and after. `doubt` multiplies the variance
    that the finite count of snapshots gives each weight.
    """
    powers, modes = np.linalg.eigh(c[1:, 1:].copy())
    cross, used = np.zeros(len(w), np.complex128), np.zeros(len(w))
    left, floor = c[0, 0].real, 1e-12 * (powers[-1] + c[0, 0].real)
    noise, threshold = max(powers[0], floor), _MARGIN * leaks[0]
    for k in range(len(w) - 1, -1, -1):
        for i in range(len(w)):
            cross[k] += c[0, i + 1] * modes[i, k]
        power = powers[k] = max(powers[k], floor)
        explained = _square(cross[k]) / power
        heard, bar = sensors * explained / power, threshold * sensors * left
        strong = power - min(noise, 2 * bar) > bar
        # The one signal within the main lobe is the wanted one, however wrong the channels are.
        alone = k > 0 and heard > 1 and sensors * (left - explained) < 2 * noise * (1 + heard)
        if (strong and not alone) or (power > 2 * noise and heard < _SIDELOBE):
            used[k], left, threshold = 1.0, max(left - explained, 0.0), _MARGIN * leaks[1]

    # What the other modes share with the main beam is leak, and each mode has about as much.
    leak = others = 0.0
    for k in range(len(w)):
        leak += (1 - used[k]) * (_square(cross[k]) - left * powers[k] / snapshots)
        others += 1 - used[k]
    for k in range(len(w)):
        chance = (
            _SHRINKAGE * max(leak, 0.0) / max(others, 1.0) + doubt * powers[k] * left / snapshots
        )
        if used[k] and _square(cross[k]) > chance:
            share = (1 - chance / _square(cross[k])) / powers[k]
            for i in range(len(w)):
                w[i] += share * cross[k] * modes[i, k].conjugate()


@compiled
def _square(value: complex) -> float:
    return value.real * value.real + value.imag * value.imag


@kernel
def solve_bands(c: Complexes, w: Complexes, frames: float, leaks: Floats, most_leak: float) -> None:
    """Set each band's weights, from the covariance of its main beam and blocked channels.

    A band's own leak holds for its strongest interferer. With that gone, the wanted signal rules
    the output, and even a fault in the channels' gains would be enough to cancel it.
    """
    for band in range(len(c)):
        w[band].fill(0j)
        if c[band, 0, 0].real > 0:
            _reject(c[band], w[band], c.shape[1], frames, (leaks[band], most_leak), 1.0)
