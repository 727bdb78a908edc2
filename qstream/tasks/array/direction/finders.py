"""From samples to directions: complex snapshots as they are, and real samples in bands."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from qstream.tasks.array.direction.music import FEWEST_A_SENSOR, Estimate, Music, SnapshotMoments
from qstream.tasks.array.direction.tracker import LATEST, PROGRESS, Sums, Tracker, gather
from qstream.tasks.array.direction.wideband import WidebandMusic, onset_weights
from qstream.tasks.array.geometry import Shape, whole_degrees
from qstream.tasks.array.snapshots import HELD, polarisations
from qstream.tasks.array.subbands import Analysis, analyse, screened, smooth
from qstream.toolkit import Array, Floats

if TYPE_CHECKING:
    from qstream.tasks.array.direction.task import Direction

_FRAMES_AT_ONCE = 16


class Finder(ABC):
    """A stage's settings, for one layout."""

    def __init__(self, task: "Direction", layout: Shape) -> None:
        self.task, self.layout, self.gains = task, layout, task.gains(layout.sensors)
        self.angles = whole_degrees(task.coordinates(layout.sensors))

    @abstractmethod
    def gather(self, tracker: Tracker, x: Floats, counters: Array) -> None:
        """Take samples into the tracker's block. Some may be held back."""

    @abstractmethod
    def flush(self, tracker: Tracker, counters: Array) -> None:
        """Add what was held back."""

    def estimate(self, sums: Sums, tracker: Tracker) -> Estimate | None:
        """None while the snapshots are too few to tell signal from noise."""
        if sums.snapshots < FEWEST_A_SENSOR * self.layout.sensors:
            return None
        return self._search(sums, tracker)

    @abstractmethod
    def _search(self, sums: Sums, tracker: Tracker) -> Estimate: ...


class SnapshotFinder(Finder):
    def __init__(self, task: "Direction", layout: Shape) -> None:
        super().__init__(task, layout)
        places = task.coordinates(layout.sensors) / task.wavelength
        self.music = Music(places, task.elevation, self.angles)

    def gather(self, tracker: Tracker, x: Floats, counters: Array) -> None:
        gather(x, (*tracker.block, tracker.held, tracker.latest, tracker.progress, counters))

    def flush(self, tracker: Tracker, counters: Array) -> None:
        self.gather(tracker, tracker.latest[:0], counters)

    def moments(self, sums: Sums, tracker: Tracker) -> SnapshotMoments:
        means, latest = (
            polarisations(floats, self.layout.sensors) / self.gains
            for floats in (sums.total / sums.weights[0], tracker.latest_in_order())
        )
        return SnapshotMoments(sums.covariance(self.gains), means, latest, sums.snapshots)

    def _search(self, sums: Sums, tracker: Tracker) -> Estimate:
        moments = self.moments(sums, tracker)
        return self.music.estimate(moments, self.task.sources, self.task.remove_mean)


class SubbandFinder(Finder):
    """Each frame is a snapshot in every band."""

    def __init__(self, task: "Direction", layout: Shape) -> None:
        super().__init__(task, layout)
        self._size = task.frame_size(layout)
        self._music = WidebandMusic(task.leads(layout, self.angles), self.angles, self._size)

    def gather(self, tracker: Tracker, x: Floats, counters: Array) -> None:
        x, _ = screened(x, tracker.progress["level"][0], counters)
        while len(x):
            room = tracker.analysis.room(self._size)
            tracker.analysis.add(x[:room], self._size)
            if len(x) >= room:
                self.flush(tracker, counters)
            x = x[room:]

    def flush(self, tracker: Tracker, counters: Array) -> None:
        frames = tracker.analysis.take_frames(self._size)
        # Silence says nothing, and the step out of it is a click from no direction.
        frames = frames[frames[..., : self._size // 2].any(axis=(1, 2))]
        spectra = analyse(frames - frames.mean(axis=2, keepdims=True))
        powers = smooth(np.sum(spectra.real**2 + spectra.imag**2, axis=1))
        weights, snapshots = onset_weights(powers, tracker.powers), np.ascontiguousarray(spectra.T)
        conjugates = snapshots.conj().mT
        tracker.block.lower[0] += snapshots @ conjugates
        tracker.block.lower[1] += (snapshots * weights.T[:, None]) @ conjugates
        tracker.block.weights[...] += len(frames)

    def _search(self, sums: Sums, tracker: Tracker) -> Estimate:
        covariances, onsets = sums.covariance(self.gains)
        return self._music.estimate(covariances, onsets, sums.snapshots, self.task.sources)


def start(layout: Shape, size: int) -> Tracker:
    """For frames of this `size`, or with 0 for complex snapshots."""
    bands = (2, size // 2 + 1) if size else ()
    floats = 0 if size else layout.sensors * layout.parts
    lower = np.zeros((*bands, layout.sensors, layout.sensors), np.complex128)
    sums = Sums(lower, np.zeros(floats), np.zeros(2))
    return Tracker(
        block=sums,
        recent=sums.copy(),
        newer=sums.copy(),
        age=np.zeros(1, np.int64),
        held=np.zeros((floats, HELD)),
        latest=np.zeros((LATEST, floats)),
        analysis=Analysis.start(layout.sensors, size, _FRAMES_AT_ONCE),
        powers=np.zeros(bands or 0),
        progress=np.zeros(1, PROGRESS),
    )
