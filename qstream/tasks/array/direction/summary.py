"""The directions in a whole recording, and the calibration that it teaches."""

import json
from collections.abc import Iterator

import numpy as np

from qstream.tasks.array.direction.music import Estimate, Source, live_channels
from qstream.tasks.array.direction.tracker import Sums, Tracker
from qstream.tasks.array.geometry import ANGLES
from qstream.toolkit import Complexes, Curve, Figure, Flag, Floats, Frame, Stream, Summary, named

_DOMINANT = 4.0
"""To calibrate, the largest eigenvalue must be this many times the next."""
_MOVED = 3.0
"""Degrees."""
_JUMP, _SCATTERS = 10.0, 6.0
"""A step of more degrees is to another source; and noise moves none by this many mean steps."""


class DirectionSummary(Summary):
    """Its directions come from the covariance of all the snapshots, equally weighted."""

    def __init__(self) -> None:
        self._sums: Sums | None = None
        self._steps, self._rows = 0.0, 0
        """The sum of the degrees by which the strongest source moved from row to row."""
        self._last = np.zeros((0, 0))

    def add(self, results: Frame, alarms: dict[str, Frame], events: Frame | None) -> None:
        lower, total, count = (
            results.fields[n].sum(axis=0) for n in ("block", "total", "snapshots")
        )
        rows = Sums(lower, total, np.full(2, count))
        if self._sums and self._sums.lower.shape == rows.lower.shape:
            rows.add(self._sums)
        self._sums = rows
        angles = results.fields["directions"]
        if self._last.shape[1] == angles.shape[1]:
            angles = np.concatenate([self._last, angles])
        steps = np.fmin.reduce(_apart(angles[1:, :1], angles[:-1]), axis=1)
        steps, self._last = steps[steps < _JUMP], angles[-1:]
        self._steps, self._rows = self._steps + steps.sum(), self._rows + len(steps)

    def whole(self, stream: Stream) -> Sums:
        """With the snapshots since the last row."""
        tracker: Tracker = named.transform(np.copy, stream.state)
        stream.constants.flush(tracker, stream.counters)
        if self._sums:
            tracker.block.add(self._sums)
        return tracker.block

    def estimate(self, stream: Stream) -> Estimate | None:
        """Of the whole; but of its end if a source moved, since its path would count as several."""
        whole: Estimate | None = stream.constants.estimate(self.whole(stream), stream.state)
        last: Estimate | None = stream.constants.estimate(stream.state.recent, stream.state)
        if whole and last and 0 < len(last.sources) < len(whole.sources):
            scatter = _SCATTERS * self._steps / max(self._rows, 1)
            apart = _apart(_angles(last)[:, None], _angles(whole)).min(axis=1)
            if apart.max() > max(scatter, _MOVED / 3):
                return last._replace(moved=True)
        return whole

    def curves(self, stream: Stream) -> Iterator[Curve]:
        """MUSIC's spectrum, in dB below its peak."""
        finder = stream.constants
        if (
            estimate := self.estimate(stream)
            if self._sums
            else finder.estimate(stream.state.recent, stream.state)
        ):
            marks = [("Source", source.angle) for source in estimate.sources]
            marks += [("Alias", alias) for source in estimate.sources for alias in source.aliases]
            angles, levels = finder.angles, {"MUSIC": estimate.spectrum}
            yield Curve("Spatial spectrum", ANGLES, "dB", angles, levels, tuple(marks))

    def figures(self, stream: Stream, node: int | None) -> Iterator[Figure]:
        finder, tracker = stream.constants, stream.state
        whole, sensors = self.whole(stream), len(finder.gains)
        if (estimate := self.estimate(stream)) is None:
            unit = "frames" if stream.layout.dt else "snapshots"
            few = f"{whole.snapshots:.0f} usable {unit} are too few: {2 * sensors} are needed"
            yield Figure("refusal", few)
            return
        sources = estimate.sources
        yield Figure("sources", None if estimate.flag else len(sources), "d")
        yield Figure("directions", [each.angle for each in sources], text=_describe(sources))
        yield Figure("snr_db", [10 * float(np.log10(each.snr)) for each in sources])
        yield Figure("aliases", [each.aliases for each in sources])

        findings = []
        last = finder.estimate(tracker.recent, tracker)
        final = [each.angle for each in last.sources] if last else []
        yield Figure("final_directions", final)
        if dead := list(estimate.dead):
            findings.append(f"the channels {dead}, counted from 0, are silent and were left out")
        if estimate.flag == Flag.MAYBE_CARRIER:
            findings.append("the mean may be a DC offset or a carrier at 0 Hz: set 'remove_mean'")
        elif estimate.offset > 1 and finder.task.remove_mean is None:
            findings.append("a DC offset was removed: if it is a carrier, set 'remove_mean' false")
        if (known := finder.task.known_angle) is not None:
            if len(sources) > 1 and np.argmin(_apart(_angles(estimate), known)) > 0:
                other = f"the one at {sources[0].angle:.0f}° is stronger than the known one"
                yield Figure("refusal", f"calibrating takes one source, and {other}")
            moments = finder.moments(whole, tracker)
            # The beacon may be a carrier at 0 Hz, which fits no direction until it is calibrated.
            raw = moments.centred if estimate.offset and sources else moments.covariance
            raw = raw * np.outer(finder.gains, finder.gains.conj())
            yield _calibration(raw, finder.music.steer(np.array([known]))[0])
        elif estimate.flag == Flag.WARMING_UP:
            findings.append("the noise is so narrow that too few snapshots are independent")
        elif estimate.flag == Flag.NO_SIGNAL and stream.layout.dt:
            findings.append(
                "the sound fits no direction: check the geometry, 'speed' and 'elevation'"
            )
        elif estimate.flag == Flag.NO_SIGNAL:
            findings.append(
                "a signal fits no direction, so it has only the nearest: check the geometry, "
                "'wavelength' and 'elevation', and calibrate with 'known_angle'"
            )
        elif estimate.moved:
            findings.append("a source moves, so these are the directions at the end")
        elif last and not last.flag and _differ(_angles(estimate), _angles(last)):
            ended = ", ".join(f"{angle:.1f}°" for angle in final) or "none"
            findings.append(f"the directions change, and at the end were: {ended}")
        if findings:
            yield Figure("finding", "; ".join(findings), text="; ".join(findings))


def _describe(sources: list[Source]) -> str:
    lines = []
    for angle, snr, aliases in sources:
        others = " or ".join(f"{alias:.1f}°" for alias in aliases)
        line = f"a source at {angle:z.1f}°, SNR {10 * np.log10(snr):z.0f} dB"
        lines.append(f"{line}; the array can't tell it from {others}" if others else line)
    return "\n".join(lines)


def _angles(estimate: Estimate) -> Floats:
    return np.array([source.angle for source in estimate.sources])


def _apart(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.abs((first - second + 180) % 360 - 180))


def _differ(angles: Floats, final: Floats) -> bool:
    if not (angles.size and final.size):
        return bool(final.size)
    apart = _apart(angles[:, None], final)
    return bool(max(apart.min(axis=0).max(), apart.min(axis=1).max()) > _MOVED)


def _calibration(covariance: Complexes, steering: Complexes) -> Figure:
    """The principal eigenvector over the steering vector: mean size 1, and channel 0 in phase."""
    values, vectors = np.linalg.eigh(covariance)
    if values[-1] < _DOMINANT * values[-2] or not live_channels(covariance).all():
        need = "one source, in every channel, and 6 dB above all else at the array's output"
        return Figure("refusal", f"calibrating with 'known_angle' takes {need}")
    gains = vectors[:, -1] / steering
    gains *= np.exp(-1j * np.angle(gains[0])) / np.abs(gains).mean()
    pairs = (np.column_stack([gains.real, gains.imag]).round(5) + 0.0).tolist()
    return Figure("calibration", pairs, text=f"calibration = {json.dumps(pairs)}")
