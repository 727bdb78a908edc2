"""Directions from the covariances of many bands, by normalised MUSIC.

Each band's pseudo-spectrum is scaled to a peak of 1, so that all bands have the same vote. A room
fills every eigenvector, so sources are counted by the share of the bands that agree on each.
A lone source's angle is then taken from its onsets, which arrive ahead of their echoes.
"""

import math
from collections.abc import Callable

import numpy as np

from qstream.tasks.array.direction.music import Estimate, Source, live_channels
from qstream.tasks.array.subbands import band_steering
from qstream.toolkit import Array, Complexes, Flag, Floats, Integers

_FEWEST_BANDS = 2
_INDEPENDENT = 0.5
"""The share of overlapping frames that count as independent."""
_MARGIN = 1.5
"""On the largest eigenvalue that noise alone gives a band, by Marchenko and Pastur."""
_MISFIT, _AGREEING = 0.45, 0.25
"""A band agrees with an angle whose misfit is below this share of the usual one. A source needs
this share of the bands."""
_DISTINCT = 0.05
"""Steering vectors that differ less, as a squared sine, are one source's."""
_GAP, _STRONG = 2.0, 4.0
"""Ratios of an eigenvalue to the next."""
_BEYOND_DIFFUSE = 1.25
_SAME_SOURCE = 20.0
"""Degrees by which echoes may move a source's peak from that of its onsets."""
_LEADING, _LEADING_FIT, _COHERENT = 0.035, 0.8, 0.07
"""A peak is an echo unless it fits the onsets best, and this well, in this share of the bands; or
unless its squared coherence with each other peak is lower than this."""
_RESOLVED = 0.3
"""The squared sine from which a band can tell one peak's sound from the others'."""
_ONSET_SHARPNESS = 8
_ROUNDING = 1e-6
_RIDGE = 0.01
"""Keeps the powers of sources finite in the low bands, where they sound alike."""


class WidebandMusic:
    """One array's search. `leads` (angles, sensors) are in samples, and `size` is a frame's."""

    def __init__(self, leads: Floats, angles: Floats, size: int) -> None:
        self.angles, self._is_line = angles, angles[0] == -90
        self._steering = band_steering(leads, size).astype(np.complex64)
        # Only a line, whichever way it lies, hears the floor and ceiling at another angle.
        self._hears_echoes = np.linalg.matrix_rank(np.diff(np.diff(leads), axis=0), rtol=0.01) == 1
        crossing = np.ptp(leads, axis=1).max()
        # A band has some width, so one source also fills a second eigenvector up to this share.
        self._spread = (np.pi * crossing / size) ** 2
        # Below this, sound from all sides is coherent too.
        self._is_resolving = crossing * np.fft.rfftfreq(size) > 1 / 3
        coherences = self._steering.mT @ self._steering.conj() / len(angles)
        self._diffuse = np.linalg.eigvalsh(coherences)[:, -1]
        """The largest eigenvalue that sound from all sides gives each band."""
        apart = np.abs(np.arange(-size // 2, size // 2 + 1))
        self._sidelobes = (apart > 1) / (4 * np.maximum(apart - 0.5, 1) ** 2 - 1) ** 2

    def estimate(
        self, covariances: Complexes, onsets: Complexes, frames: float, count: int | None
    ) -> Estimate:
        """Find `count` sources, or as many as there are, up to half as many as the sensors."""
        live = live_channels(covariances.sum(axis=0))
        dead, sensors = tuple(np.flatnonzero(~live).tolist()), int(live.sum())
        covariances, steering = covariances[:, live][:, :, live], self._steering
        steering = steering[..., live] if dead else steering
        values, vectors = np.linalg.eigh(_coherences(covariances))
        most = min(count or sensors // 2, sensors - 1)
        signals = self._are_signals(values, frames)[:, :most]
        signals &= self._are_own(covariances.trace(axis1=1, axis2=2).real)[:, None]
        if signals[:, 0].sum() < _FEWEST_BANDS:
            if not count:
                return Estimate([], 0, np.zeros(len(self.angles)), dead=dead)
            signals[:] = True
        heard = signals[:, 0]
        modes = (vectors[..., : -most - 1 : -1] * signals[:, None])[heard]
        # Sound from all sides has eigenvalues in pairs, and can mimic sources in a few bands.
        gaps = values[:, :0:-1] > _GAP * values[:, -2::-1]
        clear = gaps | (values[:, -1:] > _BEYOND_DIFFUSE * self._diffuse[:, None])
        first = np.linalg.eigh(_coherences(onsets[np.ix_(heard, live, live)]))[1][..., -1:]
        searched = steering[heard]

        def are_sources(misfits: Array, peaks: Integers, found: int) -> bool:
            a = searched[:, peaks].astype(complex)
            if not _agree(misfits, a, peaks, clear[heard, len(peaks) - 1] | (found > 0)):
                return False
            is_safe = len(peaks) == 1 or not self._hears_echoes
            return is_safe or _are_no_echoes(a, covariances[heard], first, frames)

        found, spectrum = self._vote(searched, modes, None if count else are_sources)

        strong = heard & self._is_resolving & (values[:, -1] > _STRONG * values[:, -2])
        flag = Flag.NO_SIGNAL if not found and strong.sum() > _AGREEING * heard.sum() else 0
        peaks = self._peaks(spectrum)[: 1 if flag else found]
        angles = [self._refine(spectrum, place) for place in peaks]
        if found == len(angles) == 1:
            angles = self._from_onsets(first, searched, modes[..., 0], peaks[0]) or angles
        snrs = _snrs(covariances[1:], steering[1:, peaks]).tolist()
        sources = [Source(angle, snr, []) for angle, snr in zip(angles, snrs, strict=True)]
        sources.sort(key=lambda source: -source.snr)
        return Estimate(sources, flag, 10 * np.log10(spectrum / spectrum.max()), dead=dead)

    def _are_signals(self, values: Floats, frames: float) -> Array:
        """Which of each band's eigenvalues, the largest first, stand out from those below them."""
        sensors = values.shape[1]
        below = np.cumsum(values[:, :-1], axis=1) / np.arange(1, sensors)
        edge = _MARGIN * (1 + math.sqrt(sensors / (_INDEPENDENT * frames))) ** 2
        least = np.maximum(edge * below, self._spread * values[:, -1:])
        return np.asarray(values[:, 1:] > least)[:, ::-1]

    def _are_own(self, powers: Floats) -> Array:
        """Which bands hold more than the window's sidelobes bring from others, as from mains hum.

        The first two hold what is left of a DC offset, and the last has no phase.
        """
        own = powers > 4 * np.convolve(self._sidelobes, powers, "valid")
        own[[0, 1, -1]] = False
        return np.asarray(own)

    def _vote(
        self,
        steering: Array,
        modes: Complexes,
        are_sources: Callable[[Array, Integers, int], bool] | None,
    ) -> tuple[int, Floats]:
        """The count of sources, and the spectrum for it. `modes` are (bands, sensors, rank).

        `are_sources` judges the misfits at some peaks, given the count so far. Without it, each
        mode is a source.
        """
        misfits = np.full(steering.shape[:2], steering.shape[2], np.float32)
        found, spectra = 0, list[Floats]()
        for rank, mode in enumerate(modes.conj().astype(np.complex64).transpose(2, 0, 1), 1):
            misfits = np.maximum(
                misfits - np.abs(steering @ mode[..., None])[..., 0] ** 2, _ROUNDING
            )
            spectra.append(np.mean(misfits.min(axis=1, keepdims=True) / misfits, 0, dtype=float))
            peaks = self._peaks(spectra[-1])[:rank]
            if are_sources is None or (len(peaks) == rank and are_sources(misfits, peaks, found)):
                found = rank
            elif found:
                break
        return found, spectra[max(found - 1, 0)]

    def _from_onsets(
        self, modes: Complexes, steering: Array, plain: Complexes, peak: int
    ) -> list[float]:
        """The angle of the onsets' `modes`, if it is near this `peak` of the `plain` ones and fits
        better. A steady sound has no onsets but those of its noise."""
        _, spectrum = self._vote(steering, modes, None)
        return [
            self._refine(spectrum, place)
            for place in self._peaks(spectrum)[:1]
            if abs(math.remainder(self.angles[place] - self.angles[peak], 360)) < _SAME_SOURCE
            and _fit(steering[:, place], modes[..., 0]) > _fit(steering[:, peak], plain)
        ]

    def _padded(self, spectrum: Floats) -> Floats:
        return np.pad(spectrum, 1, "reflect" if self._is_line else "wrap")

    def _peaks(self, spectrum: Floats) -> Integers:
        """Their places, the highest first."""
        padded = self._padded(spectrum)
        places = np.flatnonzero((spectrum > padded[:-2]) & (spectrum >= padded[2:]))
        return places[np.argsort(-spectrum[places], kind="stable")]

    def _refine(self, spectrum: Floats, place: int) -> float:
        """A peak's angle. Near it, the inverse of the spectrum is a parabola."""
        before, at, after = 1 / self._padded(spectrum)[place : place + 3]
        angle = self.angles[place] + (before - after) / (2 * (before - 2 * at + after))
        return math.remainder(angle, 360)


def onset_weights(powers: Floats, before: Floats) -> Floats:
    """For powers (frames, bands): weights that level them, and pick those that have just risen.

    `before` holds the two frames before these, and is moved on.
    """
    series = np.concatenate([before, powers])
    before[...], earlier, now = series[-2:], np.maximum(series[:-2], series[1:-1]), powers + 1e-300
    return np.asarray((earlier > 0) * (now / (now + earlier)) ** _ONSET_SHARPNESS / now)


def _coherences(covariances: Complexes) -> Complexes:
    """With 1 on the diagonal, so that neither the microphones' gains nor their noise count."""
    levels = np.sqrt(covariances.diagonal(axis1=1, axis2=2).real)
    levels += 1e-9 * levels.max() + 1e-150
    return np.asarray(covariances / levels[:, :, None] / levels[:, None])


def _fit(steering: Array, modes: Complexes) -> float:
    return float(np.sum(np.abs(np.vecdot(steering, modes)) ** 2))


def _agree(misfits: Array, a: Complexes, peaks: Integers, voters: Array) -> bool:
    """Whether enough bands agree with every peak. Its misfit must be well below the mean, and well
    below its distance from the span of the other peaks."""
    distances = 1 / _inverse_gram(a).diagonal(0, 1, 2).real
    usual = np.minimum(misfits.mean(axis=1, keepdims=True), distances)
    agreeing = (misfits[:, peaks] < _MISFIT * usual) & (distances > _DISTINCT * a.shape[2])
    return bool((agreeing.T & voters).mean(axis=1).min() > _AGREEING)


def _are_no_echoes(a: Complexes, covariances: Complexes, onsets: Complexes, frames: float) -> bool:
    """Whether each peak is a sound of its own. An echo is never the first to arrive, and is partly
    coherent with its source. `a` is (bands, peaks, sensors), and `onsets` are their first modes."""
    inverse, (_, count, sensors) = _inverse_gram(a), a.shape
    resolved = inverse.diagonal(0, 1, 2).real.max(axis=1) * _RESOLVED * sensors < 1
    if not resolved.any():
        return False
    fits = np.abs(a.conj() @ onsets)[resolved, :, 0] ** 2 / sensors
    leading = (fits == fits.max(axis=1, keepdims=True)) & (fits > _LEADING_FIT)
    beams = (inverse @ a).conj()
    shared = np.abs(_coherences(beams @ covariances @ beams.conj().mT)[resolved]) ** 2
    coherence = (shared.mean(axis=0) - np.eye(count)).max(axis=1) - 1 / frames
    return bool(((leading.mean(axis=0) > _LEADING) | (coherence < _COHERENT)).all())


def _inverse_gram(a: Complexes) -> Complexes:
    return np.asarray(np.linalg.inv(a @ a.conj().mT + _ROUNDING * np.eye(a.shape[1])), complex)


def _snrs(covariances: Complexes, steering: Array) -> Floats:
    """Each source's power by least squares, over all that the sources leave, in the whole band."""
    (_, count, sensors), a = steering.shape, steering.astype(complex).mT
    gram = a.conj().mT @ a
    beams = np.linalg.solve(gram + _RIDGE * sensors * (count > 1) * np.eye(count), a.conj().mT)
    left = np.eye(sensors) - a @ beams
    noise = np.sum(left @ covariances * left.conj(), axis=(1, 2)).real / (sensors - count)
    powers = np.sum(
        (beams @ covariances - noise[:, None, None] * beams) * beams.conj(), axis=(0, 2)
    )
    return np.asarray(np.maximum(powers.real / (noise.sum() + 1e-300), _ROUNDING))
