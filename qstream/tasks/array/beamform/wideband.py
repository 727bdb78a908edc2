"""A look direction on real samples. Phases align the sensors in each band.

By default each band then has the narrowband solver. With another filter, `taps` or a `delay`, the
aligned sensors go back to the time domain, and the filter's own rule learns there.
"""

import functools
import math
from typing import TYPE_CHECKING

import numpy as np

from qstream.tasks.array.beamform.follow import follow
from qstream.tasks.array.beamform.loop import LOADING, run_filter
from qstream.tasks.array.beamform.solver import solve_bands
from qstream.tasks.array.beamform.state import Beam, BeamConstants, Subbands
from qstream.tasks.array.geometry import Shape
from qstream.tasks.array.subbands import (
    Analysis,
    analyse,
    band_steering,
    overlap_add,
    screened,
    smooth,
)
from qstream.toolkit import Array, Complexes, Flag, Floats, Integers, Segment, kernel, score

if TYPE_CHECKING:
    from qstream.tasks.array.beamform.task import Beamform

FORGETTING = 0.9975
"""For each frame, so that speech is remembered for about three seconds."""
_INTERVAL = 8
"""Frames from one solution to the next."""
_POWER_FRAMES = 128
_LEAST_ERROR = 0.05
"""The share of `phase_error` that is left in the lowest bands."""
_NO_BEAMS = np.zeros((0, 0), np.complex128)


class SubbandBeam:
    """A stage's settings, for one layout."""

    def __init__(self, task: "Beamform", layout: Shape, constants: BeamConstants) -> None:
        self.size, self._constants = task.frame_size(layout), constants
        self._task, self._layout = task, layout
        self.alignment = functools.lru_cache(1)(self._alignment)
        # An error of position or of angle is one of time, so its phase falls with the frequency.
        # It is `phase_error` from where the array is half a wavelength across.
        half_waves = 2 * task.crossing(layout) * np.fft.rfftfreq(self.size)
        self._leaks = constants.leak * np.clip(half_waves, _LEAST_ERROR, 1) ** 2
        if constants.forgetting:  # So that it is compiled with the stage, and not in mid-stream.
            solve_bands(np.zeros((0, 0, 0), complex), _NO_BEAMS, 1.0, self._leaks, constants.leak)

    def run(self, state: Beam, segment: Segment) -> None:
        (x, d, side), (outputs, errors, looks) = segment.inputs, segment.outputs
        bands = _subbands(state)
        if segment.gap:
            bands.analysis.clear()
            bands.output.fill(0.0)
            bands.clean.fill(0)
        x, flags = screened(x, bands.level, segment.counters)
        delayed = np.empty((len(x), len(bands.output)))
        first = 0
        while first < len(x):
            rows = slice(first, min(first + bands.analysis.room(self.size), len(x)))
            delayed[rows] = bands.output[:, bands.analysis.waiting[0] :].T[: rows.stop - first]
            looks[rows], segment.flag[rows] = state.aim["look"], state.progress["status"]
            bands.analysis.add(x[rows], self.size)
            if not bands.analysis.room(self.size):
                self._take_frame(state, side[rows.stop - 1], segment.counters)
            first = rows.stop

        if self._constants.forgetting is None:
            nothing = np.zeros((len(x), 0))
            aligned = segment._replace(
                inputs=(delayed, d, nothing), outputs=(outputs, errors, nothing)
            )
            _run_filter(self._constants, state._replace(subbands=()), aligned)
        else:
            outputs[:] = delayed
        segment.flag[_is_refilling(bands.clean, flags, self.size)] = Flag.WARMING_UP
        segment.flag[np.isnan(looks).any(axis=1)] = Flag.WARMING_UP
        dropped = flags != 0
        segment.flag[dropped, 0], outputs[dropped] = flags[dropped], 0.0

    def _alignment(self, look: float) -> Complexes:
        """The factors (band, sensor) that make a wave from `look` that of the first sensor."""
        leads = self._task.leads(self._layout, look)[0]
        leads -= leads[0]
        # A shift within a frame misaligns the two windows, whose overlap is this cosine.
        gains = self._task.gains(len(leads)) * np.cos(np.pi * leads / self.size)
        return np.asarray(band_steering(-leads, self.size) / gains)

    def beams(self, state: Beam) -> Complexes:
        """For each band, the sensors to the main beam and the blocked channels."""
        return np.asarray(state.beams * self.alignment(self._look(state))[:, None])

    def _look(self, state: Beam) -> float:
        look = float(state.aim["look"][0]) if isinstance(self._task.look, str) else self._task.look
        return self._task.near or 0.0 if look is None or math.isnan(look) else look

    def _take_frame(self, state: Beam, side: Floats, counters: Array) -> None:
        bands, forgetting = _subbands(state), self._constants.forgetting
        (frame,) = bands.analysis.take_frames(self.size)
        if len(side):
            follow(self._constants.following, state.aim[0], side, _NO_BEAMS)
        spectra = analyse(frame).T
        aligned = spectra * self.alignment(self._look(state))
        if forgetting is None:
            overlap_add(bands.output, aligned.T)
        else:
            channels = aligned @ state.beams.T
            output = channels[:, 0] - np.einsum("bk,bk->b", bands.weights, channels[:, 1:])
            overlap_add(bands.output, output[None])
            left, main = np.abs([output, channels[:, 0]]) ** 2
            if main.any():
                self._score(state, counters, left, main)
                if forgetting:
                    self._learn(state, spectra, left, forgetting)
        if not frame[:, : self.size // 2].any():  # Silence stays silence, without rounding in it.
            bands.output[:, : self.size // 2] = 0.0

    def _learn(self, state: Beam, spectra: Complexes, left: Floats, forgetting: float) -> None:
        """Each snapshot counts inversely to the output's power near its band, as in the
        maximum-likelihood distortionless beam (MLDR). So the pauses of the wanted voice decide the
        weights, and its echoes do not cancel it."""
        bands, schedule = _subbands(state), state.schedule[0]
        powers = smooth(left) + 1e-9 * np.abs(spectra).max() ** 2
        snapshots = spectra / np.sqrt(powers + 1e-300)[:, None]
        bands.covariance[...] *= forgetting
        bands.covariance[...] += snapshots[:, :, None] * snapshots[:, None].conj()
        schedule["weight"] = forgetting * schedule["weight"] + 1
        schedule["squares"] = forgetting**2 * schedule["squares"] + 1
        schedule["pending"] += 1
        if schedule["pending"] >= _INTERVAL and schedule["weight"] >= 2 * self._layout.sensors:
            beams, frames = self.beams(state), schedule["weight"] ** 2 / schedule["squares"]
            covariances = beams @ bands.covariance @ beams.conj().mT
            solve_bands(covariances, bands.weights, frames, self._leaks, self._constants.leak)
            schedule["pending"] = state.progress["status"] = 0

    def _score(self, state: Beam, counters: Array, left: Floats, main: Floats) -> None:
        """Follow the powers of the output, of the main beam, and of the response to a leak."""
        progress, weights, unit = state.progress[0], _subbands(state).weights, 4 / self.size**2
        norms = self._layout.sensors * np.sum(np.abs(weights) ** 2, axis=1)
        powers = {
            "error": left.sum(),
            "target": main.sum(),
            "probe": LOADING * self._leaks * norms @ left,
        }
        score(counters[0], unit * powers["error"], unit * powers["target"], self.size // 2)
        progress["learned"] += 1
        for name, value in powers.items():
            progress[name] += (unit * value - progress[name]) / min(
                progress["learned"], _POWER_FRAMES
            )


def start(sensors: int, size: int, *, solves: bool) -> Subbands:
    bands = (size // 2 + 1) * solves
    return Subbands(
        Analysis.start(sensors, size, frames=1),
        output=np.zeros((1 if solves else sensors, size)),
        covariance=np.zeros((bands, sensors, sensors), np.complex128),
        weights=np.zeros((bands, sensors - 1), np.complex128),
        level=np.zeros(2),
        clean=np.zeros(1, np.int64),
    )


def _subbands(state: Beam) -> Subbands:
    assert state.subbands
    return state.subbands


def _is_refilling(clean: Integers, flags: Integers, size: int) -> Array:
    """Which rows come within a frame of a sample that was dropped. It updates `clean`."""
    rows = np.arange(len(flags))
    since = rows - np.maximum.accumulate(np.where(flags, rows, -1 - clean[0]))
    clean[:] = since[-1] if len(since) else clean
    return np.asarray(since <= size)


@kernel
def _run_filter(constants: BeamConstants, state: Beam, segment: Segment) -> None:
    run_filter(constants, state, segment)
