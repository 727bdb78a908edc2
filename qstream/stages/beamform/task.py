"""The state of the `beamform` task, and what it reports."""

import contextlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from qstream.arrays import Array, Floats, State
from qstream.errors import InputError
from qstream.frame import Frame
from qstream.stages.beamform.loop import NO_MAIN, PROGRESS, Wiring, combine
from qstream.stages.beamform.steering import LOADING, split_beams, steer
from qstream.stages.counters import TALLY, Flag
from qstream.stages.recent import Recent
from qstream.stages.task import Gauge, Task

if TYPE_CHECKING:
    from qstream.stages.beamform.settings import BeamformSettings


class BeamformTask(Task):
    """One array of `sensors`, each giving a number of `parts` floats."""

    def __init__(self, settings: "BeamformSettings", sensors: int, parts: int) -> None:
        self._settings, self._sensors, self._parts = settings, sensors, parts
        self._taps, delay = settings.span
        self.positions = settings.geometry(sensors) if parts > 1 else None
        """In wavelengths, if they are known and the samples have a phase."""
        main = NO_MAIN if settings.main is None else settings.main
        beams, loading = np.empty((0, 0), np.complex128), 0.0
        if settings.look is not None and self.positions is not None:
            aim = settings.look, settings.elevation, settings.tolerance
            beams, main, loading = split_beams(self.positions, *aim), 0, LOADING * sensors
        channels = (len(beams) or sensors) - settings.blind
        self.filter = settings.filter_for(parts).build(taps=channels * self._taps)
        self._progress = np.zeros(1, PROGRESS)
        self._progress["status"] = 0 if self.filter.frozen else Flag.WARMING_UP
        self._wiring = Wiring(
            np.ascontiguousarray(beams),
            main,
            loading,
            float(settings.min_coherence),
            channels=np.zeros(self.filter.inputs),
            targets=np.zeros((delay + 1) * parts),
            scratch=np.zeros(self.filter.inputs),
            progress=self._progress,
        )
        self._recent = Recent((channels + 1) * parts, extra=self._taps - 1)
        self._no_reference = np.empty((0, parts))
        self._truth: Array | None = None
        self._msd: Gauge | None = None

    @property
    def state(self) -> State:
        lines = {"channels": self._wiring.channels, "targets": self._wiring.targets}
        return self.filter.state | lines | {"progress": self._progress}

    def run(self, frame: Frame, tally: Array) -> Frame:
        settings, parts = self._settings, self._parts
        x = frame.fields[settings.input].view(np.float64).reshape(-1, self._sensors, parts)
        reference = None if settings.blind else frame.fields.get(settings.reference)
        d = self._no_reference if reference is None else _as_parts(reference, parts)
        results: Array = np.empty((2, len(x), parts))
        flags = np.empty(len(x), np.int64)
        combine(self.filter.core, self._wiring, x, d, self._recent.rows, tally, results, flags)
        if parts < 4:
            results = results.view(np.complex128 if parts == 2 else np.float64)[..., 0]
        if settings.blind:
            fields = {"output": results[0], "flag": flags}
        else:
            fields = {"output": results[0], "error": results[1], "flag": flags}
            self._truth = frame.truth.get("weights") if frame.truth else self._truth
        return Frame("", fields, frame.seq, frame.t, frame.dt)

    def skip(self, positions: int) -> None:
        self._wiring.channels.fill(0.0)
        self._wiring.targets.fill(0.0)
        self._progress["clean"] = 0

    def pattern(self, angles: ArrayLike) -> Floats:
        """The power gain towards a carrier from each angle, at the stage's elevation.

        For crossed dipoles, the carrier is polarised vertically.
        """
        if self.positions is None:
            raise InputError("a beam pattern needs complex samples, and 'spacing' or 'positions'")
        probe = BeamformTask(self._settings, self._sensors, self._parts)
        probe.filter.weights, probe.filter.frozen = self.filter.weights, True
        taps, delay = self._settings.span
        filling = max(taps, delay + 1)
        x: Array = steer(self.positions, angles, self._settings.elevation).repeat(filling, axis=0)
        if self._parts == 4:
            x = _as_parts(x.ravel(), 4)
        result = probe.run(Frame("", {self._settings.input: x}), np.zeros(1, TALLY))
        squares = np.abs(result.fields["output"][filling - 1 :: filling]) ** 2
        return np.asarray(squares.reshape(len(squares), -1).sum(axis=1))

    def gauges(self) -> Iterator[Gauge]:
        if gain := self._gain():
            yield Gauge("beamformer_gain_ratio", gain)
        if not self._settings.blind:
            yield Gauge(
                "reference_mismatch", float(self._progress["status"][0] == Flag.BAD_REFERENCE)
            )
        if self._msd is not None:
            yield self._msd

    def survey(self) -> None:
        if self._truth is not None:
            with contextlib.suppress(InputError):  # It is the truth of another kind of filter.
                self._msd = Gauge("msd", self.filter.msd(self._truth), reference="truth")
                return
        rows, parts = self._recent.ordered(), self._parts
        if len(rows) > self._taps:
            lines = sliding_window_view(rows[:, parts:], self._taps, axis=0)
            x = lines[..., ::-1].transpose(0, 2, 1)
            msd = self.filter.wiener_msd(x, rows[self._taps - 1 :, :parts])
            self._msd = Gauge("msd", msd, reference="wiener") if math.isfinite(msd) else None

    def summary(self) -> dict[str, float | str]:
        progress, reference = self._progress[0], self._settings.reference
        if not progress["learned"] and not self._settings.blind and progress["clean"]:
            return {
                "refusal": f"nothing says what is wanted: send a reference as {reference!r}, "
                "or set 'look' or 'main'"
            }
        found: dict[str, float | str] = {}
        if gain := self._gain():
            found["gain_db"] = 10 * math.log10(gain)
        if progress["status"] == Flag.BAD_REFERENCE:
            found["finding"] = (
                f"the reference {reference!r} does not correlate with the array, so the output is "
                "nulled: check its timing ('taps', 'delay') and its frequency"
            )
        return found

    def _gain(self) -> float | None:
        """The target's recent power over the error's."""
        progress = self._progress[0]
        return float(progress["target"] / progress["error"]) if progress["error"] > 0 else None


def _as_parts(series: Array, parts: int) -> Floats:
    """Any narrower kind of number as (n, parts). The complex unit is the quaternion j."""
    floats: Floats = np.ascontiguousarray(series).view(np.float64).reshape(len(series), -1)
    if floats.shape[1] == parts:
        return floats
    wider = np.zeros((len(series), parts))
    wider[:, :: parts // floats.shape[1]] = floats
    return wider
