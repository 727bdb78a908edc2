"""The fixed half of a generalised sidelobe canceller, and the response of the whole."""

import math

import numpy as np

from qstream.filters import Filter
from qstream.tasks.array.geometry import steer
from qstream.tasks.array.subbands import band_steering
from qstream.toolkit import Complexes, Floats

_FAINT = 0.0025
"""The share of a signal near the look direction that may leak past the blocking, in one shape."""


def split_beams(positions: Floats, angle: float, elevation: float, tolerance: float) -> Complexes:
    """A beam towards the look direction, then orthonormal beams that are deaf to all near it.

    Blocking the look direction alone would let a signal from 1° away through, to be cancelled.
    """
    look = steer(positions, angle, elevation)[0]
    sensors = len(look)
    offsets = np.linspace(-tolerance, tolerance, 9)
    nearby = steer(positions, angle + offsets, elevation + offsets[:, None])
    beyond_look = nearby - np.outer(nearby @ look.conj(), look) / sensors
    _, sizes, shapes = np.linalg.svd(beyond_look, full_matrices=False)
    # One channel at least is left to cancel with.
    strong = np.count_nonzero(sizes**2 > _FAINT * nearby.size)
    kept = np.vstack([look, shapes[: min(strong, sensors - 2)]])
    blocking = np.linalg.svd(kept)[2][len(kept) :]
    return np.vstack([look / sensors, blocking]).conj()


def aligned_beams(sensors: int) -> Complexes:
    """The same for channels on which the wanted signal is already in phase: a real cosine basis."""
    k, m = np.indices((sensors, sensors))
    beams = math.sqrt(2 / sensors) * np.cos(np.pi * k * (m + 0.5) / sensors)
    beams[0] = 1 / sensors
    return np.asarray(beams, np.complex128)


def real_form(beams: Complexes, parts: int) -> Floats:
    """The same beams as a real matrix, from a snapshot's floats to theirs."""
    unit, turn = np.eye(parts), np.kron([[0, -1], [1, 0]], np.eye(parts // 2))
    return np.asarray(np.kron(beams.real, unit) + np.kron(beams.imag, turn), np.float64)


def responses(rule: Filter, taps: int) -> Floats:
    """A filter's weights as a real matrix (part of y, float of x) for each tap."""
    w = rule.model.to_weights(rule.state["weights"][0, :, : rule.columns])
    w = w.reshape(len(w), taps, -1, rule.model.parts)
    return np.asarray(np.einsum("kaoc,ktla->tolc", rule.model.basis, w)).reshape(
        taps, w.shape[-1], -1
    )


def band_weights(rule: Filter, taps: int, delay: int, size: int) -> Complexes:
    """A real filter's response (band, channel) in frames of this size, with the `delay` undone."""
    return np.asarray(
        band_steering(delay - np.arange(float(taps)), size) @ responses(rule, taps)[:, 0]
    )


def combiner(beams: Complexes, rule: Filter, taps: int, main: int = 0) -> Floats:
    """For a carrier: a snapshot's floats to those of a canceller's output, then of its target."""
    parts = rule.model.parts
    rows = real_form(beams, parts).reshape(len(beams), parts, -1)
    channels = np.concatenate(np.delete(rows, main, axis=0))
    return np.vstack([rows[main] - responses(rule, taps).sum(axis=0) @ channels, rows[main]])
