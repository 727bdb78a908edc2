"""The fixed half of a generalised sidelobe canceller, and the response of the whole."""

import math

import numpy as np

from qstream.filters import Filter
from qstream.stages.array.geometry import steer
from qstream.toolkit import Array, Complexes, Floats

_FAINT = 0.0025
"""The share of a signal near the look direction that may leak past the blocking, in one shape."""
_HALF_WIDTH, _KAISER = 16, 6.0
PASSBAND = 0.43
"""Of the fractional delays, as a share of the sample rate."""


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


def delay_taps(leads: Floats) -> int:
    """The length of `fractional_delays`."""
    return 2 * _HALF_WIDTH + math.ceil(np.ptp(leads)) + 1


def latency(leads: Floats) -> int:
    """The whole samples by which `fractional_delays` hold back the signal at the first sensor."""
    return _HALF_WIDTH + round(float(leads[0] - leads.min()))


def fractional_delays(leads: Floats) -> Floats:
    """Windowed sincs (tap, sensor) that align a signal which each sensor hears `leads` early."""
    offsets = np.arange(delay_taps(leads))[:, None] - (latency(leads) + leads - leads[0])
    window = np.i0(_KAISER * np.sqrt(np.maximum(1 - (offsets / _HALF_WIDTH) ** 2, 0)))
    taps = np.sinc(offsets) * window * (np.abs(offsets) < _HALF_WIDTH)
    return np.asarray(taps / taps.sum(axis=0))


def transfer(taps: Array, frequency: float) -> Complexes:
    """The response of filters (tap, ...) to a frequency in cycles a sample."""
    phases = np.exp(-2j * np.pi * frequency * np.arange(len(taps)))
    return np.asarray(np.tensordot(phases, taps, 1))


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


def combiner(beams: Complexes, rule: Filter, taps: int, main: int = 0) -> Floats:
    """For a carrier: a snapshot's floats to those of a canceller's output, then of its target."""
    parts = rule.model.parts
    rows = real_form(beams, parts).reshape(len(beams), parts, -1)
    channels = np.concatenate(np.delete(rows, main, axis=0))
    return np.vstack([rows[main] - responses(rule, taps).sum(axis=0) @ channels, rows[main]])
