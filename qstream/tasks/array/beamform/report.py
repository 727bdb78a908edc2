"""What a beamformer has achieved: its gain, its pattern, and a replay's figures."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from qstream.tasks.array.beamform import steering
from qstream.tasks.array.beamform.loop import LOADING
from qstream.tasks.array.geometry import ANGLES, whole_degrees
from qstream.toolkit import Curve, Figure, Flag, Floats, Frame, InputError, Stream, Summary

if TYPE_CHECKING:
    from qstream.tasks.array.beamform.task import Beamform

_FREQUENCIES, _PASSBAND = 32, 0.43
"""The pattern of real samples is a mean over bands, up to this share of the sample rate."""
_DEEPEST_NULL = 1e-7
"""Of the highest gain."""


def gain(task: "Beamform", stream: Stream) -> float | None:
    """The target's recent power over the error's.

    With a look direction, a fall in power could be the wanted signal's. So the most that channel
    errors could have cost it is taken off, and there is no figure if that can't be bounded.
    """
    progress = stream.state.progress[0]
    if not progress["error"] > 0 or (norm := _norm(task, stream)) > 1:
        return None
    kept = (1 - math.sqrt(task.leak * norm)) ** 2
    return float(kept * progress["target"] / progress["error"])


def _norm(task: "Beamform", stream: Stream) -> float:
    """The squared norm of a look direction's adaptive weights, over that of its main beam."""
    state, error = stream.state, stream.state.progress["error"][0]
    if len(state.covariance):
        return float(stream.layout.sensors * np.square(state.filter.weights).sum())
    return float(state.progress["probe"][0] / (LOADING * task.leak * error)) if error else 0.0


def pattern(task: "Beamform", stream: Stream, angles: ArrayLike) -> Floats:
    """The power gain towards a carrier from each angle, at the stage's elevation.

    For crossed dipoles it is polarised vertically. For real samples it is white noise.
    """
    (sensors, parts, dt), state = stream.layout, stream.state
    if not task.has_pattern(stream.layout):
        raise InputError("a beam pattern needs 'spacing' or 'positions', and 'look' if x is real")
    rule, (taps, delay) = task.learned(stream), task.span(stream.layout)
    leads, gains = task.leads(stream.layout, angles), task.gains(sensors)
    if dt:
        size = stream.constants.size
        solved = state.subbands.weights
        weights = solved if len(solved) else steering.band_weights(rule, taps, delay, size)
        beams = stream.constants.beams(state) * gains
        whole = beams[:, 0] - np.einsum("bk,bkm->bm", weights, beams[:, 1:])
        bands = np.linspace(1, _PASSBAND * size, _FREQUENCIES).astype(int)
        heard = (np.exp(2j * np.pi * band / size * leads) @ whole[band] for band in bands)
        return np.asarray(sum(np.abs(each) ** 2 for each in heard) / len(bands))
    if len(state.combiner):
        whole = state.combiner[:parts]
    elif task.blind:
        beams = state.beams if len(state.beams) else np.eye(sensors, dtype=complex)
        whole = steering.combiner(beams, rule, taps, task.main or 0)[:parts]
    else:
        whole = steering.responses(rule, taps).sum(axis=0)
    x = np.exp(2j * np.pi * leads) * gains
    y = x.real @ whole[:, ::parts].T + x.imag @ whole[:, parts // 2 :: parts].T
    return np.asarray(np.square(y).sum(axis=1))


class BeamSummary(Summary):
    def __init__(self, task: "Beamform") -> None:
        self._task, self._step = task, 1.0
        """The degrees between a pattern's angles."""

    def add(self, results: Frame, alarms: dict[str, Frame], events: Frame | None) -> None:
        self._step = 0.125  # A replay draws it only once, so it can find the depth of each null.

    def curves(self, stream: Stream) -> Iterator[Curve]:
        task, look = self._task, self._task.looking(stream)
        if not task.has_pattern(stream.layout):
            return
        whole = whole_degrees(task.coordinates(stream.layout.sensors))
        first, last = (-180, 179) if abs(look or 0) > 90 else whole[[0, -1]]
        angles = np.arange(first, last + self._step, self._step)
        gains = pattern(task, stream, angles)
        if 0 < gains.max() < math.inf:
            levels = {"Gain": 10 * np.log10(np.maximum(gains, _DEEPEST_NULL * gains.max()))}
            marks = () if look is None else (("Look direction", look),)
            yield Curve("Beam pattern", ANGLES, "dB", angles, levels, marks)

    def figures(self, stream: Stream, node: int | None) -> Iterator[Figure]:
        task, progress = self._task, stream.state.progress[0]
        look = task.looking(stream)
        if not progress["learned"] and not task.blind and progress["clean"]:
            advice = "there is no --reference, and neither 'look' nor 'main' is set"
            yield Figure("refusal", f"nothing says what is wanted: {advice}")
            return
        if ratio := gain(task, stream):
            yield Figure("gain_db", 10 * math.log10(ratio), "z.1f")
        if task.follows:
            yield Figure("look", look, "z.1f")
        if stream.layout.dt:
            delay = 0 if task.solves(stream.layout) else task.span(stream.layout)[1]
            lag = task.frame_size(stream.layout) + delay
            yield Figure("latency", lag, text=f"the output lags the first sensor by {lag} samples")
        finding = ""
        if progress["status"] == Flag.BAD_REFERENCE:
            finding = (
                f"the reference {task.reference!r} does not correlate with the array, so the "
                "output is nulled: check its timing ('taps', 'delay') and its frequency"
            )
        elif task.follows and look is None:
            finding = f"no source came from a direction stage named {task.look!r}"
        elif _norm(task, stream) > 1:
            finding = (
                "a signal within the main lobe is cancelled, so no gain is stated. If it is the "
                "wanted one, check 'look', and set 'calibration' or a larger 'phase_error'"
            )
        if finding:
            yield Figure("finding", finding, text=finding)
