"""The directions of coherent paths, such as a signal and its echo, by maximum likelihood.

Such paths share an eigenvector, so MUSIC can't part them. The fit minimises the share of the signal
that lies outside the span of their steering vectors. A `signal` is (sensors, rank), and is a square
root of the covariance without its noise.
"""

from collections.abc import Callable, Sequence

import numpy as np

from qstream.toolkit import Complexes, Floats

_MOST_STEPS, _SETTLED = 12, 1e-3
_SLOPE_STEP = 1e-4
"""Degrees."""
_DISTINCT = 0.02
"""The least squared sine between the steering vectors of a pair, or their fit is rounding."""


def misfit(signal: Complexes, steering: Complexes) -> float:
    """The share of the signal's power that these steering vectors, a row each, can't explain."""
    left = _complement(steering) @ signal
    return float(np.vdot(left, left).real / np.vdot(signal, signal).real)


def fit_paths(
    steer: Callable[[Floats], Complexes],
    grid: Floats,
    signal: Complexes,
    count: int,
    known: Sequence[float] = (),
) -> Floats:
    """The angles of two or more paths, starting from up to `count` − 2 that are `known`.

    As in alternating projection (Ziskind and Wax), the newest are fitted beside the rest. That is
    done in pairs, since the best single direction may lie far from either of two paths.
    """
    angles, steering, reach = np.array(known, float), steer(grid), grid[1] - grid[0]
    for step in range(len(known), count - 1 + (count > 2)):
        kept = angles if step == len(known) else angles[1:] if step < count - 1 else angles[2:]
        beyond = _complement(steer(kept))
        pair = grid[_best_pair(steering @ beyond.T, beyond @ signal)]
        angles = _refine(steer, np.append(kept, pair), signal, reach)
    return angles


def _complement(steering: Complexes) -> Complexes:
    """The projection on all that is orthogonal to these rows."""
    basis = np.linalg.qr(steering.T)[0]
    return np.asarray(np.eye(len(basis)) - basis @ basis.conj().T)


def _best_pair(steering: Complexes, signal: Complexes) -> list[int]:
    """The two rows that explain the most: tr (AᴴA)⁻¹ AᴴRA, written out for every pair."""
    unit = steering / np.sqrt(np.sum(np.abs(steering) ** 2, axis=1, keepdims=True) + 1e-6)
    beams = unit.conj() @ signal
    overlaps, cross = unit.conj() @ unit.T, beams @ beams.conj().T
    powers, apart = cross.diagonal().real, 1 - np.abs(overlaps) ** 2
    explained = powers + powers[:, None] - 2 * (overlaps * cross.conj()).real
    explained = np.where(apart > _DISTINCT, explained, 0.0) / np.maximum(apart, _DISTINCT)
    return list(divmod(int(explained.argmax()), len(unit)))


def _refine(
    steer: Callable[[Floats], Complexes], angles: Floats, signal: Complexes, reach: float
) -> Floats:
    """Gauss–Newton steps of at most `reach` degrees, with the amplitudes projected out."""
    for _ in range(_MOST_STEPS):
        at, after = np.split(steer(np.append(angles, angles + _SLOPE_STEP)).T, 2, axis=1)
        inverse, slopes = np.linalg.pinv(at), (after - at) / _SLOPE_STEP
        slopes -= at @ (inverse @ slopes)
        amplitudes = inverse @ signal
        gradient = np.sum(slopes.conj().T @ signal * amplitudes.conj(), axis=1).real
        curvature = (slopes.conj().T @ slopes * (amplitudes.conj() @ amplitudes.T)).real
        step = np.clip(np.linalg.lstsq(curvature, gradient)[0], -reach, reach)
        angles = angles + step
        if np.abs(step).max() < _SETTLED:
            break
    return angles
